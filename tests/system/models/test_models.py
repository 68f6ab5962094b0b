"""The example models on small random checkpoints: on the simulator, against the reference and NumPy."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.paths import BUILD, TOP

EXAMPLES = TOP / "examples"

LAYERS, WIDTH, HIDDEN, HEAD, SHARED_HEADS, VOCABULARY, CAPACITY = 2, 64, 96, 16, 2, 101, 32
SIZES = ("-D", f"L={LAYERS}", "-D", f"E={HEAD}", "-D", f"S={CAPACITY}")
PROMPT = [5, 100, 0, 17, 42, 5, 63, 8, 99, 31, 2]  # enough rows for the tensor cores
FOLLOWING = [7, 77, 13]


def random_tensor(random, name, shape):
    """Gains and variances are near 1, and a product keeps the size of its input."""
    if len(shape) == 1 and name.endswith(("weight", "running_var")):
        return random.uniform(0.7, 1.3, shape)
    return random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) if len(shape) > 1 else 25)


def save_checkpoint(shapes):
    random = np.random.default_rng(0)
    tensors = {name: random_tensor(random, name, shape).astype(np.float32) for name, shape in shapes.items()}
    save_file(tensors, "model.safetensors")
    return tensors


def gpt2_shapes():
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (CAPACITY, WIDTH)}
    block = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, HIDDEN),
        "mlp.c_proj": (HIDDEN, WIDTH),
    }
    parts = {f"h.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in block.items()}
    for name, shape in (parts | {"ln_f": (WIDTH,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return shapes


def llama_shapes(width=WIDTH, hidden=HIDDEN, shared_width=SHARED_HEADS * HEAD, layers=LAYERS):
    block = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (shared_width, width),
        "self_attn.v_proj": (shared_width, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    parts = {f"layers.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}
    parts |= {"embed_tokens": (VOCABULARY, width), "norm": (width,)}
    return {f"model.{name}.weight": shape for name, shape in parts.items()}


def resnet_shapes(widths):
    shapes = {"fc.weight": (10, widths[-1]), "fc.bias": (10,)}

    def add(convolution, norm, outputs, inputs, side):
        shapes[f"{convolution}.weight"] = (outputs, inputs, side, side)
        for part in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"{norm}.{part}"] = (outputs,)

    add("conv1", "bn1", widths[0], 3, 7)
    for stage, (before, width) in enumerate(zip(widths[:1] + widths, widths, strict=False), 1):
        for block, inputs in enumerate((before, width)):
            add(f"layer{stage}.{block}.conv1", f"layer{stage}.{block}.bn1", width, inputs, 3)
            add(f"layer{stage}.{block}.conv2", f"layer{stage}.{block}.bn2", width, width, 3)
        if stage > 1:
            add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", width, before, 1)
    return shapes


def run(command, example, *arguments):
    command.run(None, EXAMPLES / example, "-i", "model=model.safetensors", *arguments, "-o", "out.npz")
    return dict(np.load("out.npz"))


def plan(command, example, *arguments):
    words = ("-i", "model=model.safetensors", "--seed", 0, "--emit", "plan", "--arch", "sm_90")
    return command.json(None, EXAMPLES / example, *words, *arguments)


def prefill_and_decode(command, example, *arguments):
    """The outputs after the prompt and after each following token. The cache goes through a file."""
    steps = [run(command, example, *SIZES, *arguments, "-i", f"tokens={PROMPT}")]
    for position, token in enumerate(FOLLOWING, len(PROMPT)):
        inputs = ("-i", "out.npz", "-i", f"tokens=[{token}]", "-i", f"pos={position}")
        steps.append(run(command, example, *SIZES, *arguments, *inputs))
    return steps


# ---- Llama in NumPy


def quantised(matrix):
    groups = matrix.reshape(-1, 32)
    scale = np.take_along_axis(groups, abs(groups).argmax(1, keepdims=True), 1) / -8
    levels = np.divide(groups, scale, out=np.zeros(groups.shape), where=scale != 0).round().clip(-8, 7)
    return (levels * scale).reshape(matrix.shape)


def rotated(x, theta, stretch):
    """Each half of a head is the real or the imaginary part of numbers that turn with the position."""
    frequency = theta ** -np.linspace(0, 1, HEAD // 2, endpoint=False)
    frequency *= np.interp(8192 * frequency / (2 * np.pi), [1, 4], [1 / stretch, 1])
    turns = np.exp(1j * np.arange(len(x))[:, None, None] * frequency)
    numbers = (x[..., : HEAD // 2] + 1j * x[..., HEAD // 2 :]) * turns
    return np.concatenate([numbers.real, numbers.imag], -1)


def attended(q, k, v):
    k, v = (np.repeat(each, q.shape[1] // SHARED_HEADS, 1) for each in (k, v))
    weights = np.tril(np.exp(np.einsum("the,jhe->htj", q, k) / np.sqrt(HEAD)))
    return np.einsum("htj,jhe->the", weights / weights.sum(-1, keepdims=True), v).reshape(len(q), -1)


def llama_logits(tensors, tokens, theta, stretch, int4):
    def linear(x, name):
        matrix = tensors[f"model.{name}.weight"].astype(float)
        return x @ (quantised(matrix) if int4 else matrix).T

    def norm(x, name):
        return x / np.sqrt((x**2).mean(1, keepdims=True) + 1e-5) * tensors[f"model.{name}.weight"]

    x = tensors["model.embed_tokens.weight"][tokens].astype(float)
    for layer in (f"layers.{number}" for number in range(LAYERS)):
        n = norm(x, f"{layer}.input_layernorm")
        q, k, v = (linear(n, f"{layer}.self_attn.{part}_proj").reshape(len(x), -1, HEAD) for part in "qkv")
        mixed = attended(rotated(q, theta, stretch), rotated(k, theta, stretch), v)
        x += linear(mixed, f"{layer}.self_attn.o_proj")
        n = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(n, f"{layer}.mlp.gate_proj"), linear(n, f"{layer}.mlp.up_proj")
        x += linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    return linear(norm(x, "norm"), "embed_tokens")


# ---- What the programs mean


@pytest.mark.parametrize(("theta", "stretch", "int4"), [(100000, 1, 0), (500000, 32, 0), (100000, 1, 1)])
def test_llama_is_the_same_as_in_numpy(tcc, theta, stretch, int4):
    tensors = save_checkpoint(llama_shapes())
    tensors["model.layers.0.mlp.up_proj.weight"][3, :32] = 0  # a group whose scale is 0
    save_file(tensors, "model.safetensors")
    settings = ("-DF=f32", f"-DTHETA={theta}", f"-DSTRETCH={stretch}", f"-DINT4={int4}")
    steps = prefill_and_decode(tcc, "llama.tx", *settings)
    expected = llama_logits(tensors, PROMPT + FOLLOWING, theta, stretch, int4)[len(PROMPT) - 1 :]
    np.testing.assert_allclose([step["logits"] for step in steps], expected, atol=1e-5)
    assert [step["token"] for step in steps] == expected.argmax(1).tolist()


def test_with_no_config_or_a_foreign_one_the_defaults_draw_a_warning(tcc):
    save_checkpoint(llama_shapes())
    for cause in ("there is no ./config.json", "./config.json has none of them"):
        done = tcc.run(
            None, EXAMPLES / "llama.tx", "-i", "model=.", "-DL=1", "-i", f"tokens={PROMPT}", "-DE=16"
        )
        assert f"warning: every setting has the program's default, since {cause}" in done.stderr
        assert "note: the program never uses" in done.stderr
        Path("config.json").write_text('{"port": 80}')


@pytest.mark.parametrize("name", ["lm_head.weight", "model.layers.1.self_attn.q_proj.bias"])
def test_with_no_config_another_model_is_refused(tcc, name):
    save_checkpoint(llama_shapes() | {name: (WIDTH,)})
    arguments = (EXAMPLES / "llama.tx", "-i", "model=.", *SIZES, "-i", f"tokens={PROMPT}")
    assert "needs its config.json" in tcc.run(None, *arguments, status=1).stderr.split("\n")[0]


def test_definitions_override_the_config(tcc):
    tensors = save_checkpoint(llama_shapes())
    settings = {"model_type": "llama", "num_hidden_layers": 7, "tie_word_embeddings": True}
    Path("config.json").write_text(json.dumps(settings | {"rms_norm_eps": 1e-5, "rope_theta": 10.0}))
    found = run(
        tcc, "llama.tx", *SIZES, "-DF=f32", "-DTHETA=500000", "-DSTRETCH=32", "-i", f"tokens={PROMPT}"
    )
    np.testing.assert_allclose(found["logits"], llama_logits(tensors, PROMPT, 500000, 32, 0)[-1], atol=1e-5)


def test_gpt2_decodes_to_where_a_longer_prompt_leads(tcc):
    save_checkpoint(gpt2_shapes())
    decoded = prefill_and_decode(tcc, "gpt2.tx", "-DF=f32")[-1]
    whole = run(tcc, "gpt2.tx", *SIZES, "-DF=f32", "-i", f"tokens={PROMPT + FOLLOWING}")
    for name in ("logits", "keys", "values"):
        np.testing.assert_allclose(decoded[name], whole[name], atol=1e-5)


@pytest.mark.parametrize("varied", ["seed = n, position = 3", "seed = 3, position = n"])
def test_draws_follow_the_softmax(tcc, varied):
    logits, temperature, draws = [0.0, 1.0, -1.0, 2.0, 0.5], 0.7, 1500
    source = f"""import "{EXAMPLES / "sample.tx"}"
        input logits: f32[5]
        count[v < 5] = 0
        for n < {draws} {{ token = sample(logits, {temperature}, {varied}); count[token] += 1 }}
        output count"""
    tcc.run(source, "-i", f"logits={logits}", "-o", "count=count.npy")
    weights = np.exp(np.array(logits) / temperature)
    expected = draws * weights / weights.sum()
    chi_square = ((np.load("count.npy") - expected) ** 2 / expected).sum()
    assert chi_square < 18.5  # fair draws exceed this once in a thousand


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1), (1, 1), (7, 1), (500, 1), (0, 0), (0, 0.6), (20, 0.9)])
def test_the_likeliest_tokens_are_kept(tcc, top_k, top_p):
    logits = np.random.default_rng(0).standard_normal((3, 300)).astype(np.float32)
    np.save("logits.npy", logits)
    source = f"""import "{EXAMPLES / "sample.tx"}"
        input logits: f32[3, 300]; output kept = likeliest(logits, 0.7, {top_k}, {top_p})"""
    tcc.run(source, "-i", "logits=logits.npy", "-o", "kept=kept.npy")
    for row, kept in zip(logits, np.load("kept.npy"), strict=True):
        best = np.argsort(-row)[: top_k or None]
        weights = np.exp(row[best].astype(float) / 0.7)
        best = best[: np.searchsorted(weights.cumsum() / weights.sum(), top_p) + 1]
        np.testing.assert_array_equal(kept, np.where(np.isin(np.arange(300), best), row, -np.inf))


# ---- Their kernels


@pytest.mark.parametrize(
    ("example", "shapes", "settings"),
    [
        pytest.param("gpt2.tx", gpt2_shapes(), (), id="gpt2"),
        pytest.param("llama.tx", llama_shapes(), ("-i", "temperature=0.8", "-i", "top_p=0.7"), id="llama"),
        pytest.param("llama.tx", llama_shapes(), ("-DINT4=1",), id="int4"),
    ],
)
def test_a_language_model_agrees_with_the_reference(sim, example, shapes, settings):
    save_checkpoint(shapes)
    steps = prefill_and_decode(sim, example, *settings, "--check")
    filled = steps[-1]["keys"].any(axis=(0, 1, 3))
    assert filled.tolist() == [position < len(PROMPT + FOLLOWING) for position in range(CAPACITY)]


def test_resnet_agrees_with_the_reference(sim):
    save_checkpoint(resnet_shapes([16] * 4))
    logits = run(sim, "resnet18.tx", "-DB=2", "-DH=37", "-DW=32", "--seed", 0, "--check")["logits"]
    assert logits.shape == (2, 10)
    assert abs(logits[0] - logits[1]).max() > 0.01  # the images matter


def test_resnet_folds_its_norms_at_load_and_convolves_on_the_tensor_cores(tcc):
    shapes = resnet_shapes([64, 128, 256, 512])
    save_checkpoint(shapes)
    found = plan(tcc, "resnet18.tx", "-DB=64")
    convolutions = sum(len(shape) == 4 for shape in shapes.values())
    assert sum(kernel["kind"] == "matmul" for kernel in found["kernels"]) >= convolutions
    assert found["launches"] <= convolutions + 4  # the first windows, two pools and the classifier
    assert found["one_time_bytes"] >= 2 * sum(np.prod(shape) for shape in shapes.values() if len(shape) == 4)


@pytest.mark.parametrize("int4", [0, 1])
def test_a_layer_of_a_step_is_five_launches(tcc, int4):
    save_checkpoint(llama_shapes(width=1024, hidden=2048, shared_width=256, layers=4))
    found = [
        plan(tcc, "llama.tx", f"-DINT4={int4}", "-DT=1", f"-DL={count}")["launches"] for count in (1, 2, 4)
    ]
    assert found[1] - found[0] <= 6  # once layers share RoPE's sines, those are a table
    assert found[2] - found[1] == 2 * 5


@pytest.mark.parametrize("tokens", [1, 2])
def test_a_step_with_int4_reads_packed_weights(tcc, tokens):
    tensors = save_checkpoint(llama_shapes(width=1024, hidden=2048, shared_width=256))
    found = plan(tcc, "llama.tx", *SIZES, "-DINT4=1", f"-DT={tokens}")
    weights = sum(tensor.size for tensor in tensors.values())
    assert 0.5 * weights < found["one_time_bytes"] < 0.7 * weights
    assert sum(kernel["bytes"] for kernel in found["kernels"]) < 0.75 * weights
    products = [
        kernel
        for kernel in found["kernels"]
        if kernel["kind"] == "gemv" or "decoding" in kernel["schedules"][0]
    ]
    assert sum(kernel["bytes"] for kernel in products) > 0.5 * weights


# ---- generate.c


def link_example(name, folder):
    """Linked as tcc-sim is, so that it has a GPU."""
    sources = [path for path in (TOP / "tests/sim").glob("*.c") if not path.stem.endswith("_test")]
    objects = [*(BUILD / "tests/sim" / f"{path.stem}.o" for path in sources), BUILD / "internals.a"]
    libraries = ["-ljansson", "-lz", "-lxxhash", "-ldl", "-lm", "-pthread"]
    words = ["-std=c11", "-I", TOP / "include", EXAMPLES / f"{name}.c", *objects, *libraries]
    subprocess.run(["cc", *words, "-o", folder / name], check=True)
    return folder / name


@pytest.fixture(scope="module")
def generate_binary(tmp_path_factory):
    return link_example("generate", tmp_path_factory.mktemp("generate"))


@pytest.fixture
def generate(tcc, generate_binary):
    save_checkpoint(llama_shapes())
    return type(tcc)(tcc.folder, generate_binary, EXAMPLES / "llama.tx", "model.safetensors", *SIZES)


def tokens_of(done):
    return [int(word) for word in done.stdout.split()]


def test_generate_gives_the_tokens_of_the_reference(tcc, generate):
    options = ("--count", 6, "--temperature", 0.8, "--seed", 4, "--top-k", 9, "--top-p", 0.6)
    done = generate.run(None, *PROMPT, *options, "--device", "cuda", "--tune", "off")
    made = tokens_of(done)
    assert len(made) == 6
    assert "loaded on cuda:0" in done.stderr
    assert "decoded 5 tokens at" in done.stderr
    for count, token in enumerate(made):
        inputs = ("-i", f"tokens={PROMPT + made[:count]}", "-i", "temperature=0.8", "-i", "seed=4")
        inputs += ("-i", "top_k=9", "-i", "top_p=0.6")
        assert run(tcc, "llama.tx", *SIZES, *inputs)["token"] == token


def test_generate_ends_after_the_stop_token(generate):
    options = (1, "--device", "cpu", "--temperature", 1)
    made = tokens_of(generate.run(None, *options))
    assert len(made) == 20
    assert tokens_of(generate.run(None, *options, "--stop", made[4])) == made[: made.index(made[4]) + 1]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((), 2, "usage: generate"),
        (("five",), 2, "`five` is not a whole number"),
        ((1, "--count", 0), 2, "`0` is not a whole number from 1"),
        ((1, "--temperature", "nan"), 2, "`nan` is not a temperature"),
        ((1, "--tune", "fast"), 2, "`fast` is not quick, off or full"),
        ((1, "-D", "L"), 2, "`L` is not NAME=VALUE"),
        ((1, "-D", "L=3"), 1, "has no member `2`"),
        ((VOCABULARY,), 1, f"subscript {VOCABULARY} is out of range"),
        ((1, "--count", CAPACITY + 1), 1, f"subscript {CAPACITY} is out of range"),
    ],
)
def test_generate_refuses(generate, arguments, status, message):
    assert message in generate.run(None, "--device", "cpu", *arguments, status=status).stderr


def test_a_saved_llama_needs_no_nvrtc(sim):
    save_checkpoint(llama_shapes())
    sizes = (*SIZES, "-D", "S=4", "-D", "INT4=1")
    sim.run(None, EXAMPLES / "llama.tx", "-i", "model=model.safetensors", *sizes, "--save", "llama.txp")
    for tokens in ([5], [5, 7, 9]):
        inputs = ("-i", "model=model.safetensors", "-i", f"tokens={tokens}", "-i", "pos=1")
        sim.run(None, "llama.txp", *inputs, "--check", env={"TX_SIM_NO_NVRTC": "1", "TX_CACHE_DIR": ""})

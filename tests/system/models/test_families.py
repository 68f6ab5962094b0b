"""Tiny random checkpoints by transformers: each gives its logits in the examples, or is refused by name."""

import json

import numpy as np
import pytest

import tx
from tests.paths import TOP

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

EXAMPLES = TOP / "examples"
PROMPT, FOLLOWING = [5, 60, 0, 17, 42, 5, 63, 8, 9, 31, 2], [7, 13]

SPECIAL_TOKENS = {"vocab_size": 64, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
LLAMA = SPECIAL_TOKENS | {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2}
GPT2 = SPECIAL_TOKENS | {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 16}

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3 |= {"low_freq_factor": 2.0, "high_freq_factor": 6.0}
LINEAR = {"rope_type": "linear", "factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
BY_TURNS = ["sliding_attention", "full_attention"]
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}
EXPERTS = {"num_experts": 11, "num_experts_per_tok": 3, "moe_intermediate_size": 16, "head_dim": 8}
ABSENT = object()
UP = "model.layers.1.mlp.up_proj"


class Checkpoint:
    """`written` changes the saved config.json, where ABSENT removes a key. `added` are further tensors."""

    def __init__(self, family, *, written=None, added=None, headless=False, example=None, **settings):
        self.family, self.settings, self.headless = family, settings, headless
        self.written, self.added = written or {}, added or {}
        self.example = EXAMPLES / (example or ("gpt2.tx" if family == "gpt2" else "llama.tx"))

    def save(self, folder):
        sizes = GPT2 if self.family == "gpt2" else LLAMA
        configuration = transformers.AutoConfig.for_model(self.family, **sizes | self.settings)
        maker = transformers.AutoModel if self.headless else transformers.AutoModelForCausalLM
        model = maker.from_config(configuration)
        torch.manual_seed(0)
        for tensor in model.parameters():  # as they start, they would hide the gains, biases and positions
            tensor.data.normal_(float(tensor.ndim == 1), 0.25)
        model.save_pretrained(folder)
        settings = json.loads((folder / "config.json").read_text()) | self.written
        kept = {key: value for key, value in settings.items() if value is not ABSENT}
        (folder / "config.json").write_text(json.dumps(kept))
        tensors = safetensors.load_file(folder / "model.safetensors")
        tensors |= {name: torch.randn(shape) for name, shape in self.added.items()}
        safetensors.save_file(tensors, folder / "new", {"format": "pt"})
        (folder / "new").replace(folder / "model.safetensors")

    def logits(self, folder):
        """After the prompt, and after each following token."""
        rows, position = [], 0
        with tx.compile_file(self.example, device="cpu") as program:
            program.define(F="f32", S=16)
            program.bind_file(folder, "model")
            for tokens in (PROMPT, *([token] for token in FOLLOWING)):
                program.bind("tokens", tokens)
                program.bind("pos", position)
                program.run()
                rows.append(program.fetch("logits"))
                position += len(tokens)
        return rows


def in_old_spelling(**written):
    return Checkpoint("llama", written={"rope_parameters": ABSENT} | written)


IMPLEMENTED = {
    "untied": Checkpoint("llama"),
    "tied": Checkpoint("llama", tie_word_embeddings=True),
    "tied, yet with a head": Checkpoint(
        "llama", tie_word_embeddings=True, added={"lm_head.weight": (64, 32)}
    ),
    "wide heads": Checkpoint("llama", head_dim=16, num_key_value_heads=1),
    "eps": Checkpoint("llama", rms_norm_eps=0.1),
    "biases": Checkpoint("llama", attention_bias=True, mlp_bias=True),
    "theta": Checkpoint("llama", rope_parameters={"rope_type": "default", "rope_theta": 50.0}),
    "llama3": Checkpoint("llama", rope_parameters=LLAMA3 | {"rope_theta": 500.0}),
    "linear": Checkpoint("llama", rope_parameters=LINEAR | {"rope_theta": 500.0}),
    "old theta": in_old_spelling(rope_theta=50.0),
    "old llama3": in_old_spelling(rope_theta=500, rope_scaling=LLAMA3),
    "old linear": in_old_spelling(rope_scaling={"type": "linear", "factor": 4.0}),
    "oldest": in_old_spelling(head_dim=ABSENT, rms_norm_eps=ABSENT),
    "fractions": in_old_spelling(rope_theta=20.5, rope_scaling={"type": "linear", "factor": 2.5}),
    "nulls": in_old_spelling(rope_theta=50.0, rope_scaling=None, head_dim=None),
    "both spellings": Checkpoint(
        "llama", rope_parameters=LLAMA3 | {"rope_theta": 50.0}, written={"rope_scaling": LINEAR}
    ),
    "both, the old unscaled": Checkpoint(
        "llama", rope_parameters=LINEAR | {"rope_theta": 50.0}, written={"rope_scaling": {"type": "default"}}
    ),
    "llama3 with a step": in_old_spelling(rope_scaling=LLAMA3 | {"high_freq_factor": 2.0, "factor": 1.5}),
    "usual heads": Checkpoint(
        "llama", hidden_size=128, num_attention_heads=32, written={"num_attention_heads": ABSENT}
    ),
    "usual depth": Checkpoint("llama", num_hidden_layers=32, written={"num_hidden_layers": ABSENT}),
    "swish": Checkpoint("llama", hidden_act="swish"),
    "saved rates": Checkpoint("llama", added={"model.layers.0.self_attn.rotary_emb.inv_freq": (4,)}),
    "mistral": Checkpoint("mistral", sliding_window=None),
    "window": Checkpoint("mistral", sliding_window=4),
    "vast window": Checkpoint("mistral", sliding_window=2**40),
    "windows by turns": Checkpoint("mistral", sliding_window=4, written={"layer_types": BY_TURNS}),
    "ministral": Checkpoint("ministral", sliding_window=4, head_dim=8, layer_types=BY_TURNS),
    "qwen2 with old windows": Checkpoint("qwen2", **QWEN_WINDOW, written={"layer_types": ABSENT}),
    "qwen3 with listed windows": Checkpoint("qwen3", **QWEN_WINDOW, head_dim=8, layer_types=BY_TURNS),
    "qwen2": Checkpoint("qwen2", written={"sliding_window": 4}),
    "qwen3": Checkpoint("qwen3", head_dim=16, tie_word_embeddings=True),
    "qwen3 with biases": Checkpoint("qwen3", head_dim=8, attention_bias=True),
    "experts": Checkpoint("qwen3_moe", **EXPERTS, norm_topk_prob=True),
    "experts in one layer": Checkpoint("qwen3_moe", **EXPERTS, mlp_only_layers=[0]),
    "experts with a window": Checkpoint("qwen3_moe", **EXPERTS, use_sliding_window=True, sliding_window=4),
    "gpt2": Checkpoint("gpt2", headless=True, added={"h.0.attn.bias": (1, 1, 16, 16)}),
    "gpt2 under transformer": Checkpoint("gpt2", layer_norm_epsilon=0.1, n_head=2, n_inner=48),
    "gpt2 with usual heads": Checkpoint("gpt2", n_embd=48, n_head=12, written={"n_head": ABSENT}),
    "gpt2 by other names": Checkpoint("gpt2", written={"n_head": ABSENT, "num_attention_heads": 2}),
    "gpt2 untied": Checkpoint("gpt2", tie_word_embeddings=False),
}

REFUSED = [  # each with what the message must name
    ("gemma", Checkpoint("gemma", head_dim=8)),
    ("granite", Checkpoint("granite", logits_scaling=4.0)),
    ("gpt2", Checkpoint("gpt2", example="llama.tx")),
    ("llama", Checkpoint("llama", example="gpt2.tx")),
    ("model_type", Checkpoint("llama", written={"model_type": ABSENT})),
    ("gelu", Checkpoint("llama", hidden_act="gelu")),
    ("yarn", Checkpoint("qwen2", rope_parameters=YARN | {"rope_theta": 500.0})),
    ("dynamic", in_old_spelling(rope_scaling={"type": "dynamic", "factor": 2.0})),
    ("partial_rotary_factor", Checkpoint("llama", written={"partial_rotary_factor": 0.5})),
    ("is_causal", Checkpoint("llama", written={"is_causal": False})),
    ("chunked", Checkpoint("qwen2", written={"layer_types": ["full_attention", "chunked_attention"]})),
    ("sliding_window", Checkpoint("mistral", written={"sliding_window": 0})),
    ("head_dim", Checkpoint("llama", written={"num_attention_heads": 8})),
    ("num_key_value_heads", Checkpoint("llama", written={"num_key_value_heads": 4})),
    ("hqq", Checkpoint("llama", written={"quantization_config": {"quant_method": "hqq"}})),
    (
        "up_proj.bias",
        Checkpoint(
            "qwen3_moe",
            **EXPERTS,
            added={f"model.layers.0.mlp.experts.{n}.up_proj.bias": (16,) for n in range(11)},
        ),
    ),
    (f"{UP}.weight_scale", Checkpoint("llama", added={f"{UP}.weight_scale": (48, 1)})),
    (f"{UP}.bias", Checkpoint("llama", added={f"{UP}.bias": (48,)})),
    ("model.layers.1", Checkpoint("llama", written={"num_hidden_layers": 1})),
    ("lm_head", Checkpoint("llama", tie_word_embeddings=True, written={"tie_word_embeddings": False})),
    ("relu", Checkpoint("gpt2", activation_function="relu")),
    ("scale_attn_weights", Checkpoint("gpt2", scale_attn_weights=False)),
    ("scale_attn_by_inverse_layer_idx", Checkpoint("gpt2", scale_attn_by_inverse_layer_idx=True)),
    ("crossattention", Checkpoint("gpt2", add_cross_attention=True)),
]


@pytest.mark.filterwarnings("error::tx.Note")
@pytest.mark.parametrize("name", IMPLEMENTED)
def test_the_logits_are_those_of_transformers(tmp_path, name):
    IMPLEMENTED[name].save(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    expected = model(torch.tensor([PROMPT + FOLLOWING])).logits[0, len(PROMPT) - 1 :].detach()
    np.testing.assert_allclose(IMPLEMENTED[name].logits(tmp_path), expected, atol=5e-5)


@pytest.mark.parametrize(("written", "reach"), [(ABSENT, 4096), (None, 5000)], ids=["absent", "null"])
def test_mistral_has_a_window_unless_it_is_null(tmp_path, written, reach):
    """Only values that the last token sees can make its logits NaN."""
    Checkpoint("mistral", num_hidden_layers=1, written={"sliding_window": written}).save(tmp_path)
    assert (transformers.AutoConfig.from_pretrained(tmp_path).sliding_window or 5000) == reach
    with tx.compile_file(EXAMPLES / "llama.tx", device="cpu") as program:
        program.define(F="f32", S=5000)
        program.bind_file(tmp_path, "model")
        program.bind("tokens", [1])
        program.bind("pos", 4999)
        for unseen in (5000 - reach, 5000 - reach + 1):
            values = np.zeros((1, 2, 5000, 8), np.float32)
            values[:, :, :unseen] = np.nan
            program.bind("values", values)
            program.run()
            assert np.isnan(program.fetch("logits")).any() == (unseen > 5000 - reach)


@pytest.mark.parametrize(("cause", "checkpoint"), REFUSED, ids=[cause for cause, _ in REFUSED])
def test_the_rest_is_refused_by_name(tmp_path, cause, checkpoint):
    checkpoint.save(tmp_path)
    with pytest.raises(tx.Error) as raised:
        checkpoint.logits(tmp_path)
    first, _, _, *hints = str(raised.value).split("\n")  # but for the line that it quotes
    assert cause in first.split("error: ")[1] + "".join(hints)


@pytest.mark.parametrize("name", ["biases", "window", "qwen3", "experts", "gpt2 untied"])
def test_the_kernels_agree_with_the_reference(sim, name):
    IMPLEMENTED[name].save(sim.folder)
    sim.run(None, IMPLEMENTED[name].example, "-i", "model=.", "-DS=16", "-i", f"tokens={PROMPT}", "--check")


def save_encoder(folder, **settings):
    sizes = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 48, "max_position_embeddings": 16}
    configuration = transformers.BertConfig(**sizes, num_hidden_layers=2, num_attention_heads=2, **settings)
    model = transformers.BertModel(configuration).eval().requires_grad_(False)
    torch.manual_seed(0)
    for tensor in model.parameters():
        tensor.normal_(float(tensor.ndim == 1), 0.25)
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("device", ["tcc", "sim"])
def test_the_encoder_gives_a_padded_text_the_vector_that_it_has_alone(request, device):
    command, lengths = request.getfixturevalue(device), [11, 1, 6]
    model, tokens = save_encoder(command.folder), [PROMPT, PROMPT[::-1], [7] * 11]
    inputs = ("-i", "model=.", "-i", f"tokens={tokens}", "-i", f"length={lengths}")
    command.run(None, EXAMPLES / "encoder.tx", "-DF=f32", *inputs, "-o", "embedding=found.npy")
    for found, text, length in zip(np.load("found.npy"), tokens, lengths, strict=True):
        pooled = model(torch.tensor([text[:length]])).last_hidden_state[0].mean(0)
        np.testing.assert_allclose(found, pooled / pooled.norm(), atol=1e-5)


@pytest.mark.parametrize(("key", "value"), [("hidden_act", "relu"), ("is_decoder", True)])
def test_another_encoder_is_refused_by_name(tcc, key, value):
    save_encoder(tcc.folder, **{key: value})
    done = tcc.run(None, EXAMPLES / "encoder.tx", "-i", "model=.", "--emit", "plan", "--seed", 0, status=1)
    assert f"`{key}`" in done.stderr.split("\n")[0]

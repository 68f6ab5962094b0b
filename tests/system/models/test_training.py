"""train.c and train_gpt2.tx on a tiny model: beside PyTorch, stopped and resumed, and given bad input."""

import json
import re
import shutil
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.system.models.test_models import EXAMPLES, gpt2_shapes, link_example, save_checkpoint

VOCABULARY, LENGTH = 53, 16
FRESH = ("--layers=2", "--width=32", "--heads=2", f"--positions={LENGTH}", f"--vocabulary={VOCABULARY}")
ON_SIMULATOR = ("--device=cuda", "--tune=off", "--layers=1")


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    return link_example("train", tmp_path_factory.mktemp("train"))


@pytest.fixture
def train(tcc, binary):
    """Each second token follows from the one before. Later options override these."""
    drawn = (VOCABULARY ** np.random.default_rng(0).random(2000)).astype(int)
    np.save("tokens.npy", np.stack([drawn, (7 * drawn + 1) % VOCABULARY], 1).ravel().astype("u2"))
    options = (*FRESH, "--device=cpu", "--batch=2", "--steps=4", "--report=1", "--rate=0.01")
    return type(tcc)(tcc.folder, binary, EXAMPLES / "train_gpt2.tx", "tokens.npy", *options)


def losses_of(done):
    return [float(loss) for loss in re.findall(r"loss (\S+),", done.stdout)]


def tensors_of(checkpoint):
    files = sorted(Path(checkpoint).rglob("*.safetensors"))
    assert len(files) == 4
    return {path.name: zlib.crc32(path.read_bytes()) for path in files}


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


# ---- Beside PyTorch


@pytest.mark.parametrize(
    ("options", "changes", "tolerance"),
    [
        pytest.param(("-DF=f32",), {}, 1e-4, id="f32"),
        pytest.param(
            ("-DF=f32",), {"accumulate": 3, "length": 11, "clip": 0.3, "decay": 1}, 1e-4, id="parts"
        ),
        pytest.param((), {}, 0.01, id="bf16"),
        pytest.param(ON_SIMULATOR, {}, 0.01, id="simulator"),
    ],
)
def test_the_loss_follows_pytorch_for_50_steps(train, options, changes, tolerance):
    pytest.importorskip("transformers")
    pytest.importorskip("torch")
    import train_peers as peers

    recipe = peers.Recipe(**{"batch": 2, "length": LENGTH, "steps": 50, "warmup": 5, "rate": 3e-3} | changes)
    train.run(None, "first", *options, "--device=cpu", "--steps=1", "--rate=0")
    ours = losses_of(train.run(None, "run", "--from=first/step-1", *recipe.options(), *options))
    model = peers.load_model("first/step-1", "cpu")
    theirs = peers.train(model, np.load("tokens.npy"), recipe, autocast=False)
    assert np.mean(ours[-10:]) < 0.9 * ours[0]
    np.testing.assert_allclose(ours, theirs, rtol=tolerance)

    before, after = (peers.load_model(path, "cpu").state_dict() for path in ("first/step-1", "run/step-50"))
    for name, expected in model.state_dict().items():
        # The keys' bias has no gradient but noise, which AdamW magnifies.
        if "c_attn.bias" not in name:
            assert (after[name] - expected).norm() < 20 * tolerance * (expected - before[name]).norm(), name


# ---- Checkpoints


def test_a_fresh_model_starts_as_gpt2_does(train):
    for seed in (0, 1):
        done = train.run(None, f"run{seed}", "--steps=1", "--rate=0", f"--seed={seed}")
        assert done.stderr.startswith("ready on cpu")
    model, other = (load_file(f"run{seed}/step-1/model.safetensors") for seed in (0, 1))
    assert len(model) == 4 + 2 * 12
    for name, tensor in model.items():
        if tensor.ndim == 1:
            assert set(tensor) == {float(name.endswith("weight"))}
            continue
        assert tensor.std() == pytest.approx(0.01 if "c_proj" in name else 0.02, 0.1)
        assert abs(tensor.mean()) < 0.003
        assert (tensor != other[name]).mean() > 0.99


def test_a_checkpoint_is_written_back_as_it_came_and_runs(tcc, train):
    tensors = {f"transformer.{name}": each for name, each in save_checkpoint(gpt2_shapes()).items()}
    tensors["transformer.h.0.attn.bias"] = mask = np.tri(32, dtype="f4")[None, None]
    save_file(tensors, "model.safetensors")
    Path("config.json").write_text(config := json.dumps({"model_type": "gpt2", "n_layer": 2, "n_head": 4}))
    train.run(None, "run", "--from=model.safetensors", "--steps=2")
    trained = load_file("run/step-2/model.safetensors")
    assert Path("run/step-2/config.json").read_text() == config
    assert trained.keys() == tensors.keys()
    assert [name for name in trained if np.array_equal(trained[name], tensors[name])] == [
        "transformer.h.0.attn.bias"
    ]
    np.testing.assert_array_equal(trained["transformer.h.0.attn.bias"], mask)
    tcc.run(None, EXAMPLES / "gpt2.tx", "-i", "model=run/step-2", "-i", "tokens=[1,2]")


@pytest.mark.parametrize(
    "options", [(), ("--accumulate=2",), ON_SIMULATOR, (*ON_SIMULATOR, "--accumulate=2")]
)
def test_a_resumed_run_has_the_same_bits(train, options):
    unbroken = losses_of(train.run(None, "unbroken", "--save=2", *options))
    assert names_in("unbroken") == ["step-2", "step-4"]
    shutil.copytree("unbroken/step-2", "resumed/step-2")
    shutil.copytree("unbroken/step-4", "resumed/draft")  # as a run leaves it that is killed while it saves
    Path("resumed/draft/model.safetensors").write_bytes(b"half")
    without_compiler = {"TX_SIM_NO_NVRTC": "1", "TX_CACHE_DIR": ""}
    done = train.run(None, "resumed", "--save=2", *options, env=without_compiler)
    assert "resuming from resumed/step-2" in done.stderr
    assert "the run had" not in done.stderr
    assert losses_of(done) == unbroken[2:]
    assert tensors_of("resumed/step-4") == tensors_of("unbroken/step-4")
    assert losses_of(train.run(None, "resumed", *options)) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_a_checkpoint(train, number):
    words = train.argv(None, "run", "--steps=100000")
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        said = process.stdout.readline()
        second = train.run(None, "run", status=1)
        process.send_signal(number)
        said += process.stdout.read()
    assert "another run is writing to run" in second.stderr
    assert process.returncode == 128 + number
    last = int(re.findall(r"step (\d+)/", said)[-1])
    assert names_in("run") == [f"step-{last}"]
    done = train.run(None, "run", f"--steps={last + 1}")
    assert done.stdout.startswith(f"step {last + 1}/")
    assert re.search(rf"the run had .*--steps 100000 .*\n.*--steps {last + 1} ", done.stderr)


def test_a_run_that_diverges_is_not_saved(train):
    tensors = save_checkpoint(gpt2_shapes())
    tensors["ln_f.weight"][0] = np.nan
    save_file(tensors, "model.safetensors")
    done = train.run(None, "run", "--from=.", "-DL=2", "-DE=16", "--save=1", status=1)
    assert "diverged" in done.stderr
    assert names_in("run") == []


# ---- What accumulation costs


def test_with_no_accumulation_nothing_is_gathered(tcc):
    save_checkpoint(gpt2_shapes())
    program = (EXAMPLES / "train_gpt2.tx", "-i", "model=.", "-DL=2", "-DE=16", "--emit", "cuda")
    for parts in (1, 2):
        code = tcc.run(None, *program, f"-DPARTS={parts}").stdout
        kernels = code[code.index("// `") :]  # the building blocks before them speak of gathered rows
        assert ("gathered" in kernels) == (parts > 1)


# ---- Bad input


def truncate(path, missing=2):
    Path(path).write_bytes(Path(path).read_bytes()[:-missing])


NOT_TOKENS = "tokens.npy is not a .npy file of uint16"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "cannot read tokens.npy: No such file"),
        (lambda path: (path.unlink(), path.mkdir()), "cannot read tokens.npy: Is a directory"),
        (lambda path: path.write_text(""), NOT_TOKENS),
        (lambda path: path.write_text("To be, or not to be" * 50), NOT_TOKENS),
        (lambda path: np.save(path, np.ones(99, "i4")), NOT_TOKENS),
        (lambda path: np.save(path, np.ones((99, 2), "u2")), NOT_TOKENS),
        (truncate, "tokens.npy is truncated: it should hold 4000 tokens"),
        (lambda path: np.save(path, np.ones(LENGTH, "u2")), "has 16 tokens, but a sequence needs 17"),
        (
            lambda path: np.save(path, np.arange(40, 57, dtype="u2")),
            "token 13 of tokens.npy is 53, but the model's vocabulary has only 53",
        ),
    ],
)
def test_a_bad_file_of_tokens_is_refused(train, spoil, message):
    spoil(Path("tokens.npy"))
    done = train.run(None, "run", status=1)
    assert message in done.stderr
    assert not list(Path().glob("run/*"))


@pytest.mark.parametrize(("parts", "last"), [(1, 3), (2, 1)])
def test_the_steps_before_a_bad_token_are_saved(train, parts, last):
    options = ("--batch=1", f"--accumulate={parts}", "--report=100")
    train.run(None, "unbroken", *options)
    tokens = np.load("tokens.npy")
    spoilt = tokens.copy()
    spoilt[3410] = 60000  # in the fourth sequence
    np.save("tokens.npy", spoilt)
    assert "token 3410 of tokens.npy is 60000" in train.run(None, "run", *options, status=1).stderr
    assert names_in("run") == [f"step-{last}"]
    np.save("tokens.npy", tokens)
    train.run(None, "run", *options)
    assert tensors_of("run/step-4") == tensors_of("unbroken/step-4")


@pytest.mark.parametrize(
    "name", ["model.safetensors", "resume/v.safetensors", "resume/step.safetensors", "resume/program.txp"]
)
def test_a_truncated_checkpoint_is_refused(train, name):
    train.run(None, "run", "--steps=1")
    truncate(f"run/step-1/{name}")
    done = train.run(None, "run", status=1)
    assert re.search(rf"error: .*step-1/{name}", done.stderr)
    assert names_in("run") == ["step-1"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((), 2, "usage: train"),
        (("run", "--steps=0"), 2, "--steps takes a whole number from 1"),
        (("run", "--rate=nan"), 2, "--rate takes a number from 0"),
        (("run", "--memory=8GiB"), 2, "--memory takes a number"),
        (("run", "--tune=fast"), 2, "--tune takes quick, off or full"),
        (("run", "--heads=5"), 2, "a width of 32 cannot be split among 5 heads"),
        (("run", "-DF"), 2, "-D takes NAME=VALUE"),
        (("run", "-DPARTS=2"), 2, "PARTS with --accumulate"),
        (("run", "--length=17"), 1, "longer than the model's positions"),
        (("run", "--from=nowhere"), 1, "nowhere"),
        (("tokens.npy",), 1, "cannot open tokens.npy: Not a directory"),
    ],
)
def test_wrong_calls(train, arguments, status, message):
    assert message in train.run(None, *arguments, status=status).stderr


# ---- From a text


def test_a_text_becomes_tokens_as_if_it_were_read_whole(tcc):
    tokenizers = pytest.importorskip("tokenizers")
    text = "It was the best of times,  it was\r\n\nthe wörst of times. " * 25000
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([text[:999]], special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.save("tokenizer.json")
    Path("long.txt").write_bytes(text.encode())
    Path("short.txt").write_text("times")
    Path("latin.txt").write_bytes(text.encode("latin-1"))
    script = type(tcc)(
        tcc.folder, sys.executable, EXAMPLES / "text_to_tokens.py", "tokenizer.json", "-oout.npy"
    )
    assert "latin.txt is not UTF-8" in script.run(None, "short.txt", "latin.txt", status=1).stderr
    assert not Path("out.npy").exists()
    script.run(None, "long.txt", "short.txt")
    tokens = np.load("out.npy")
    assert tokens.dtype == np.uint16
    assert tokens.tolist() == tokenizer.encode(f"{text}<|endoftext|>times<|endoftext|>").ids

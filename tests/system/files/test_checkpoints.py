"""What a user is told of a checkpoint that does not suit the program, by the command and by the library."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tx

MODEL = """weights model.*
tokens = [0, 4, 1]
def linear(x, p) = x @ p.weight + p.bias
x[t, d] = model.wte.weight[tokens[t], d] + model.wpe.weight[t + 1, d]
for l < 2 {
  p = model.h[l]
  x = x + linear(gelu(linear(layer_norm(x, p.ln_1.weight, p.ln_1.bias), p.up)), p.down)
}
output y = reshape(x @ model.head, 3, 2, 3)"""
LAYER = {"ln_1.weight": 4, "ln_1.bias": 4, "up.weight": (4, 8), "up.bias": 8}
LAYER |= {"down.weight": (8, 4), "down.bias": 4}
SHAPES = {"wte.weight": (5, 4), "wpe.weight": (7, 4), "head": (4, 6)}
SHAPES |= {f"h.{layer}.{name}": shape for layer in range(2) for name, shape in LAYER.items()}


def save(shapes):
    save_file({name: np.ones(shape, np.float32) for name, shape in shapes.items()}, "model.safetensors")


def complaint(tcc, shapes, source=MODEL, name="model", status=1):
    """The command's message, once the library is seen to give the same hints."""
    save(shapes)
    message = tcc.error(status, source, "-i", f"{name}=model.safetensors" if name else "model.safetensors")
    with pytest.raises(tx.Error) as raised:
        program = tx.compile(source, device="cpu", path="program.tx")
        program.bind_file("model.safetensors", name)
        program.prepare()
    assert str(raised.value) in message
    return message


def test_the_whole_checkpoint_is_accepted(tcc):
    save(SHAPES)
    assert tcc.json(MODEL, "-i", "model=model.safetensors")["outputs"][0]["shape"] == [3, 2, 3]


@pytest.mark.parametrize(
    ("old", "new", "wanted", "nearest"),
    [
        ("h.1.up.weight", "h.1.up.wieght", "h.1.up.weight", "h.1.up.wieght"),
        ("h.1.ln_1.weight", "h.1.ln1.weight", "h.1.ln_1.weight", "h.1.ln1.weight"),
        ("h.1.down.", "h.1.dwn.", "h.1.down", "h.1.dwn.bias"),
        ("h.1.", "h.2.", "h.1", "h.0.down.bias"),
        ("head", "lm.output.head", "head", "lm.output.head"),
        ("wte", "transformer.wte", "wte", "transformer.wte.weight"),
        ("head", "he\33d", "head", "he?d"),
    ],
)
def test_a_renamed_tensor_is_named_with_the_nearest(tcc, old, new, wanted, nearest):
    message = complaint(tcc, {name.replace(old, new): shape for name, shape in SHAPES.items()})
    assert f"the checkpoint has no `{wanted}`; the nearest name in it is `{nearest}`" in message
    assert "\33" not in message


@pytest.mark.parametrize("missing", [name for name in SHAPES if not name.startswith(("h.0", "w"))])
def test_a_missing_tensor_is_named(tcc, missing):
    message = complaint(tcc, {name: shape for name, shape in SHAPES.items() if name != missing})
    assert f"the checkpoint has no `{missing}`" in message
    assert message.split("the nearest name in it is `")[1].split("`")[0] in SHAPES


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("wte.weight", [5, 9]),
        ("wte.weight", [20]),
        ("wpe.weight", [7, 9]),
        ("h.1.ln_1.weight", [9]),
        ("h.1.ln_1.bias", [9]),
        ("h.1.up.weight", [8, 4]),
        ("h.1.up.weight", [4, 9]),
        ("h.1.up.weight", []),
        ("h.0.up.bias", [9]),
        ("h.1.down.weight", [9, 4]),
        ("h.1.down.weight", [8, 9]),
        ("head", [4, 9]),
    ],
)
def test_a_misshapen_tensor_is_named_with_its_shape(tcc, name, shape):
    assert f"`{name}` {shape}" in complaint(tcc, SHAPES | {name: shape})


@pytest.mark.parametrize(("extent", "name", "status"), [("2", None, 2), ("N", None, 1), ("2", "bias", 1)])
def test_a_declared_tensor_that_the_file_lacks(tcc, extent, name, status):
    source = f"weights bias: f32[{extent}]\nweights bins: f32[2]\noutput y = bias + bins"
    message = complaint(tcc, {"bins": 2, "layer.bias": 2, "optimiser_state": 1}, source, name, status)
    assert "model.safetensors has no tensor `bias`; the nearest name in it is `layer.bias`" in message


def test_a_lacking_tensor_that_sets_no_size_is_not_blamed_for_another_error(tcc):
    message = complaint(tcc, {"bins": 2}, "weights bias, bins: f32[2]\noutput y = bias + typo", None, 1)
    assert "`typo` is not defined" in message
    assert "has no tensor" not in message


def test_a_misshapen_declared_tensor(tcc):
    assert "`w` is given as [3]" in complaint(tcc, {"w": 3}, "weights w: f32[2]\noutput y = w", None)


def test_layers_that_go_unused_draw_one_note(tcc):
    save(SHAPES | {f"h.{layer}.{name}": shape for layer in range(2, 11) for name, shape in LAYER.items()})
    note = tcc.run(MODEL, "-i", "model=model.safetensors").stderr
    assert note.count("note: ") == 1
    assert "never uses 54 of the 69 tensors in `model`, such as `h.2.down.bias`" in note
    assert "all of `model.h[2]`" in note
    program = tx.compile("size N = 1\n" + MODEL, device="cpu")
    program.bind_file("model.safetensors", "model")
    with pytest.warns(tx.Note) as notes:
        for size in (2, 3):
            program.define(N=size)
            program.run()
    assert len(notes) == 1


@pytest.mark.parametrize("spare", ["h.0.mask", "h.1.ln_1.count", "h.final.weight", "decoder.0.weight", "7"])
def test_other_unused_tensors_draw_none(tcc, spare):
    save(SHAPES | {spare: 1})
    assert tcc.run(MODEL, "-i", "model=model.safetensors").stderr == ""


# ---- Folders, and other formats


def test_one_file_wins_over_a_stale_index(tcc):
    save_file({"w": np.float32([1])}, "model-00001-of-00001.safetensors")
    index = {"weight_map": {"w": "model-00001-of-00001.safetensors"}}
    for name in ("model", "other"):
        Path(f"{name}.safetensors.index.json").write_text(json.dumps(index))
    for value in (1, 2):
        tcc.run("weights model.*\noutput y = model.w", "-i", "model=.", "-o", "y=y.npy")
        assert np.load("y.npy") == [value]
        save_file({"w": np.float32([2])}, "model.safetensors")


def test_a_dangling_link_hides_no_index(tcc):
    save_file({"w": np.float32([1])}, "shard.safetensors")
    Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": "shard.safetensors"}}))
    Path("model.safetensors").symlink_to("gone")
    tcc.run("weights model.*\noutput y = model.w", "-i", "model=.", "-o", "y=y.npy")
    assert np.load("y.npy") == [1]


def test_a_folders_name_is_no_pattern(tcc):
    folder = Path("run [1] {a,b} *?\\")
    folder.mkdir()
    (folder / "weights.pt").touch()
    call = ("weights model.*\noutput y = model.w", "-i", f"model={folder}/", "-o", "y=y.npy")
    assert "`weights.pt` looks like a pickle" in tcc.error(2, *call)
    for name in ("model.safetensors", "other.safetensors"):
        save_file({"w": np.float32([3])}, folder / name)
        tcc.run(*call)
        assert np.load("y.npy") == [3]
        (folder / name).unlink()


def zipped_pickle(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}, 2))


@pytest.mark.parametrize(
    ("name", "write", "kind"),
    [
        ("q4.gguf", lambda path: path.write_bytes(b"GGUF\3\0\0\0" + bytes(16)), "a GGUF file"),
        ("model.onnx", lambda path: path.write_bytes(b"\x08\x08\x12\x07pytorch"), "an ONNX model"),
        ("old.pth", lambda path: path.write_bytes(pickle.dumps({"w": 1}, 2)), "a pickle"),
        ("model.pkl", lambda path: path.write_bytes(pickle.dumps({"w": 1}, 5)), "a pickle"),
        ("pytorch_model.bin", zipped_pickle, "a pickle"),
    ],
)
def test_another_format_is_named(tcc, name, write, kind):
    Path("folder").mkdir()
    write(Path("folder", name))
    write(Path("renamed.safetensors"))
    for path, status in ((f"folder/{name}", 1), ("renamed.safetensors", 1), ("folder", 2)):
        complaint, hint = tcc.error(status, MODEL, "-i", f"model={path}").split("hint: ")
        assert kind in complaint
        assert ".safetensors" in hint


# ---- Settings

SCALED = """weights model.*
size N = setting(model, "count")
require(setting(model, "kind") == "scaled", "another kind")
output y[i < N] = model.w[0] * setting(model, "gain") + i"""


def configure(**settings):
    save({"w": 1})
    Path("config.json").write_text(json.dumps({"kind": "scaled", "count": 2} | settings))


def test_settings_are_read_when_the_checkpoint_is_bound(tcc, anywhere):
    program = anywhere(SCALED)
    for gain, count in ((3, 2), (0.5, 2), (0.5, 3.0)):
        configure(gain=gain, count=count)
        program.bind_file(tcc.folder, "model")
        Path("config.json").unlink()
        program.run()
        assert program.fetch("y").tolist() == [gain + i for i in range(int(count))]
    program.bind("model.w", np.float32([4]))
    program.run()
    assert program.fetch("y").tolist() == [2, 3, 4]
    configure(gain=1, kind="other")
    program.bind_file("model.safetensors", "model")
    with pytest.raises(tx.Error, match="another kind"):
        program.run()


def test_a_saved_program_follows_the_settings_that_it_is_given(sim):
    def run(**options):
        sim.run(None, "scaled.txp", "-i", "model=.", "-o", "y=y.npy", **options)
        return np.load("y.npy").tolist()

    no_compiler = {"TX_SIM_NO_NVRTC": "1", "TX_CACHE_DIR": ""}
    configure(gain=3)
    sim.run(SCALED, "-i", "model=.", "--save", "scaled.txp")
    assert run(env=no_compiler) == [3, 4]
    configure(gain=5)
    assert run() == [5, 6]
    assert "NVRTC" in sim.run(None, "scaled.txp", "-i", "model=.", env=no_compiler, status=3).stderr

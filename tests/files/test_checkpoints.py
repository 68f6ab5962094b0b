"""What a user is told of a checkpoint that does not suit the program, by the command and by the library."""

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

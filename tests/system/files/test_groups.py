"""Training a checkpoint as it is and writing it back, by the command and by the library."""

import ctypes
import json
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import tx

STEP = """state model.*: f32
state m.*: f32[model]
state step: i32
y = model.h[0].w @ model.h[1].w
output loss = total(y * y)
g = grad(loss, model)
m = 0.9 * m + g / max(1, sqrt(total(g * g)))
model = model - 0.1 * m
step += 1"""
METADATA = {"format": "pt", "licence": "né à Zürich"}


def checkpoint(path="model.safetensors", **more):
    tensors = {"h.0.w": np.eye(2, dtype="f4") + 1, "h.1.w": np.array([1, -2], "f4")}
    tensors |= {"h.0.mask": np.tri(3, dtype="f4"), "ids": np.arange(3), "on": np.array([True, False])} | more
    save_file(tensors, path, METADATA)
    return tensors


def trained(tensors, steps):
    a, b, m = tensors["h.0.w"].astype("f8"), tensors["h.1.w"].astype("f8"), [0, 0]
    for _ in range(steps):
        g = [2 * np.outer(a @ b, b), 2 * a.T @ a @ b]
        scale = max(1, np.sqrt(sum((each**2).sum() for each in g)))
        m = [0.9 * old + each / scale for old, each in zip(m, g, strict=True)]
        a, b = a - 0.1 * m[0], b - 0.1 * m[1]
    return tensors | {"h.0.w": a.astype("f4"), "h.1.w": b.astype("f4")}


def assert_holds(path, wanted):
    found = load_file(path)
    assert {name: each.dtype for name, each in found.items()} == {
        name: each.dtype for name, each in wanted.items()
    }
    for name, each in wanted.items():
        np.testing.assert_allclose(found[name], each, rtol=1e-5 if name.endswith(".w") else 0)
    with safe_open(path, "np") as file:
        assert file.metadata() == METADATA


@pytest.mark.parametrize("device", ["tcc", "sim"])
def test_the_command_writes_a_checkpoint_back_over_itself(request, device):
    command = request.getfixturevalue(device)
    tensors = checkpoint()
    words = ("-i", "model=model.safetensors", "-o", "model=model.safetensors", "--steps", 3, "--check")
    command.run(STEP, *words)
    assert_holds("model.safetensors", trained(tensors, 3))


def test_a_mapped_checkpoint_is_replaced_while_it_is_bound(tcc):
    tensors = checkpoint(large=np.arange(5_000_000, dtype="f4"))
    with tx.compile(STEP, device="cpu") as program:
        program.bind_file("model.safetensors", "model")
        for steps in (1, 2):
            program.run()
            program.write_file("model.safetensors", "model")
            assert_holds("model.safetensors", trained(tensors, steps))


def test_shards_become_one_file(tcc):
    tensors = checkpoint()
    Path("hub").mkdir()
    shard_of = {name: f"{at % 2}.safetensors" for at, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        save_file(
            {name: tensors[name] for name in tensors if shard_of[name] == shard}, f"hub/{shard}", METADATA
        )
    Path("hub/model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    tcc.run(STEP, "-i", "model=hub", "-o", "model=new.safetensors")
    assert_holds("new.safetensors", trained(tensors, 1))


def test_an_output_group_converts_a_checkpoint(tcc):
    tensors = checkpoint()
    tcc.run(
        "weights model.*; output half = f16(model)",
        "-i",
        "model=model.safetensors",
        "-o",
        "half=half.safetensors",
    )
    assert_holds(
        "half.safetensors", {k: v.astype("f2") if v.dtype == "f4" else v for k, v in tensors.items()}
    )


@pytest.mark.parametrize("middle", ["all.safetensors", "all.npz"])
def test_a_resumed_command_has_the_same_bits(sim, middle):
    checkpoint()
    sim.run(STEP, "-i", "model=model.safetensors", "--steps", 4, "-o", "model=whole.safetensors")
    sim.run(STEP, "-i", "model=model.safetensors", "--steps", 2, "-o", middle)
    sim.run(STEP, "-i", middle, "--steps", 2, "-o", "model=resumed.safetensors")
    np.testing.assert_equal(load_file("resumed.safetensors"), load_file("whole.safetensors"))


def test_a_saved_program_trains(sim):
    tensors = checkpoint()
    sim.run(STEP, "-i", "model=model.safetensors", "--save", "step.txp")
    sim.run(None, "step.txp", "-i", "model=model.safetensors", "-o", "model=new.safetensors")
    assert_holds("new.safetensors", trained(tensors, 1))


def test_members_may_have_any_name(sim):
    names = ["a/b:0", "x\n*/ y\\", "é", "0", "", "a..b", "float", "a_b", "a.b"]
    save_file({name: np.full(3, at, "f4") for at, name in enumerate(names)}, "model.safetensors")
    source = "state model.*; g = exp(-model); model += g / total(g)"
    sim.json(source, "-i", "model=model.safetensors", "-o", "model=new.safetensors", "--check")
    assert sorted(load_file("new.safetensors")) == sorted(names)


def test_the_library_resumes_from_every_state(tcc, anywhere):
    tensors = checkpoint()
    first, second = anywhere(STEP), anywhere(STEP)
    first.bind_file("model.safetensors", "model")
    first.run()
    first.write_file("all.safetensors")
    assert set(load_file("all.safetensors")) == {
        "step",
        *(f"{g}.{k}" for g in ("model", "m") for k in tensors),
    }
    second.bind("model.h.0.w", np.zeros(7, "f4"))
    second.bind_file("all.safetensors")
    second.run()
    assert second.fetch("step") == 2
    second.write_file("new.safetensors", "model")
    assert_holds("new.safetensors", trained(tensors, 2))
    second.write_file("loss.npy", "loss")
    assert np.load("loss.npy") == second.fetch("loss")


def test_members_are_bound_and_fetched_one_by_one(tcc, anywhere):
    tensors, program = checkpoint(), anywhere(STEP)
    for name in reversed(tensors):
        program.bind(f"model.{name}", tensors[name])
    assert not program.fetch("m.h.1.w").any()
    program.run()
    program.run()
    for name, wanted in trained(tensors, 2).items():
        np.testing.assert_allclose(program.fetch(f"model.{name}"), wanted, rtol=1e-5)
    assert [info.optional for info in program.inputs.values()] == [False, True, True]
    assert program.outputs["m.h.0.w"].role == "state"


def test_members_in_device_memory_are_updated_in_place(tcc, simulator):
    address = simulator.tx_test_device_memory(ctypes.c_size_t(16))
    values = np.ctypeslib.as_array((ctypes.c_float * 4).from_address(address))
    values[:] = 1, 2, 3, 4
    with tx.compile("state model.*; model = model / total(model)", device="cuda", tune="off") as program:
        program.bind("model.w", tx.DeviceArray(address, "f32", (4,)))
        program.run()
        program.write_file("new.safetensors", "model")
    np.testing.assert_allclose([values, load_file("new.safetensors")["w"]], [[0.1, 0.2, 0.3, 0.4]] * 2, 1e-6)


def test_states_outlive_a_new_shape_but_not_their_group(tcc, anywhere):
    program = anywhere(
        "state model.*; state m.*: f32[model]; input x: f32[N]; m += total(x); output y = -model"
    )
    for members, length in (("ab", 1), ("ab", 2), ("a", 3), ("ab", 4)):
        save_file({name: np.ones(2, "f4") for name in members}, "model.safetensors")
        program.bind_file("model.safetensors", "model")
        program.bind("x", np.ones(length, "f4"))
        program.run()
        if "b" not in members:
            with pytest.raises(tx.UsageError, match="no output"):
                program.write_file("b.npy", "y.b")
    assert (program.fetch("m.a")[0], program.fetch("m.b")[0]) == (10, 4)


@pytest.mark.parametrize(
    ("outputs", "complaint"),
    [
        (["model=new.npy"], "`model` is a group, and new.npy cannot hold names"),
        (["model=new.npz", "m=new.npz"], "new.npz would have two tensors named `h.0.mask`"),
        (["model=absent/new.npz"], "cannot write absent/new.npz"),
        (["modle=new.npz"], "did you mean `model`?"),
    ],
)
def test_the_command_refuses_a_wrong_destination(tcc, outputs, complaint):
    checkpoint()
    words = [word for output in outputs for word in ("-o", output)]
    assert complaint in tcc.error(2, STEP, "-i", "model=model.safetensors", *words)


@pytest.mark.parametrize(
    ("path", "name", "complaint"),
    [
        ("new.npy", "model", "end it in .safetensors or .npz"),
        ("new.csv", None, "end it in .safetensors or .npz"),
        ("new.bin", "step", "end it in .safetensors, .npz or .npy"),
        ("absent/new.npz", "model", "cannot write absent/new.npz"),
        ("new.npz", "modle", "did you mean `model`"),
        ("model.safetensors", "loss", "`loss` has no value yet"),
    ],
)
def test_the_library_refuses_a_wrong_destination(tcc, path, name, complaint):
    tensors = checkpoint()
    with tx.compile(STEP, device="cpu") as program, pytest.raises(tx.UsageError, match=complaint):
        program.bind_file("model.safetensors", "model")
        program.write_file(path, name)
    assert [each.name for each in Path().iterdir()] == ["model.safetensors"]
    assert_holds("model.safetensors", tensors)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"h.1.w": None}, "the file of `m` lacks the member `h.1.w`, which `model` has"),
        ({"h.2.w": np.ones(2, "f4")}, "`m` is given the member `h.2.w`, which `model` does not have"),
        ({"h.1.w": np.ones(3, "f4")}, "`m.h.1.w` is given as [3], but in `model` that member is [2]"),
    ],
)
def test_the_moments_of_another_model_are_refused(tcc, change, complaint):
    save_file(
        {name: each for name, each in (checkpoint() | change).items() if each is not None}, "m.safetensors"
    )
    assert complaint in tcc.error(1, STEP, "-i", "model=model.safetensors", "-i", "m=m.safetensors")


def test_many_members_are_lowered_quickly_and_reported_briefly(tcc):
    save_file({f"h.{at}.w": np.ones((4, 4), "f4") for at in range(1000)}, "model.safetensors")
    started = time.monotonic()
    shown = tcc.run(STEP, "-i", "model=model.safetensors").stdout
    assert time.monotonic() - started < 10
    assert "\nmodel.h.999.w: f32[4, 4], min 1, mean 1, max 1\n" in shown

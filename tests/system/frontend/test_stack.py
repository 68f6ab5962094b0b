"""`stack`, both as a checkpoint's weights are loaded and as any other members are joined."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import tx

COUNT = 11  # so that the order of the names is not that of the numbers
LOSS = """input x: f32[4]; input which: i32[5]
    s = stack(p.parts)
    output y[t, i] = sum[k](s.up.w[which[t], i, k] * x[k]) + s.bias[which[t]]
    loss = total(y ** 2) + total(p.parts[2].up.w ** 2)"""
WAYS = {
    "loaded": "weights model.*: f32; p = model",
    "computed": "weights model.*: f32; p = model * 1",
    "state": "state model.*: f32; p = model",
}
X, WHICH = np.float32([1, -2, 0.5, 3]), np.int32([10, 2, 0, 2, 7])


def save(count=COUNT, seed=0, **changed):
    random = np.random.default_rng(seed)
    w, bias = (
        random.standard_normal((count, 6, 4)).astype(np.float16),
        np.float32(random.standard_normal(count)),
    )
    tensors = {f"parts.{n}.up.w": w[n] for n in range(count)} | {
        f"parts.{n}.bias": bias[n, ...] for n in range(count)
    }
    save_file({name: t for name, t in (tensors | changed).items() if t is not None}, f"{seed}.safetensors")
    return np.float32(w), bias


def forward(w, bias):
    return w[WHICH] @ X + bias[WHICH, None]


def bound(source, device="cpu"):
    program = tx.compile(source, device=device, tune="off")
    program.bind_file("0.safetensors", "model")
    program.bind("x", X)
    program.bind("which", WHICH)
    return program


@pytest.mark.usefixtures("tcc", "simulator")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("way", WAYS)
def test_the_values_and_the_gradients_of_the_members(way, device):
    w, bias = save()
    y, dw = forward(w, bias), np.zeros_like(w)
    np.add.at(dw, WHICH, 2 * y[:, :, None] * X)
    dw[2] += 2 * w[2]
    with bound(f"{WAYS[way]}\n{LOSS}\noutput g = grad(loss, p)", device) as program:
        program.run()
        np.testing.assert_allclose(program.fetch("y"), y, atol=1e-5)
        for n in range(COUNT):
            np.testing.assert_allclose(program.fetch(f"g.parts.{n}.up.w"), dw[n], atol=1e-4)
            assert program.fetch(f"g.parts.{n}.bias") == pytest.approx(2 * y[n == WHICH].sum(), abs=1e-4)


@pytest.mark.usefixtures("tcc", "simulator")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_it_follows_a_member_or_a_checkpoint_that_is_bound_again(device):
    (w, bias), other = save(), save(seed=1)
    np.save("w.npy", np.float16(other[0][10]))
    with bound(f"{WAYS['loaded']}\n{LOSS}", device) as program:

        def expect(w, bias):
            program.run()
            np.testing.assert_allclose(program.fetch("y"), forward(w, bias), atol=1e-5)

        expect(w, bias)
        w[7] = other[0][7]
        program.bind("model.parts.7.up.w", np.float16(w[7]))
        expect(w, bias)
        program.bind_file("1.safetensors", "model")
        expect(*other)
        other[0][2] = other[0][10]
        program.bind_file("w.npy", "model.parts.2.up.w")
        expect(*other)


def test_a_checkpoints_weights_are_not_copied(tcc):
    save()
    source = (
        "weights model.*; input e: i32; output y = stack(model.parts).up.w[e] + stack(model.parts).up.w[0]"
    )
    plan = tcc.json(source, "-i", "model=0.safetensors", "--seed", 0, "--emit", "plan")
    assert (plan["launches"], plan["scratch_bytes"], plan["one_time_kernels"]) == (1, 0, [])


@pytest.mark.parametrize("dimension", [0, 1, 2])
def test_each_rank_loads_its_block(sim, dimension):
    w, _ = save(count=4)
    source = f"mesh m; weights model.*: f32; output y = 2 * shard(stack(model.parts).up.w, {dimension}, m)"
    sim.run(source, "--gpus", 2, "-i", "model=0.safetensors", "-o", "y=y.npy", env={"TX_SIM_DEVICES": "2"})
    np.testing.assert_array_equal(np.load("y.npy"), 2 * w)


def test_members_of_several_types_are_promoted(tcc):
    w, _ = save(**{"parts.3.up.w": np.full((6, 4), 0.1, np.float32)})
    w[3] = 0.1
    tcc.run(
        "weights model.*; output y = stack(model.parts).up.w", "-i", "model=0.safetensors", "-o", "y=y.npy"
    )
    np.testing.assert_array_equal(np.load("y.npy"), w)


@pytest.mark.parametrize(
    ("argument", "changed", "message"),
    [
        ("model.parts[0].bias", {}, "`stack` takes a group or a part of one"),
        ("model", {}, "`model` has no part 0"),
        ("model.parts", {"parts.4.bias": None, "parts.4.up.w": None}, "`model.parts` has no part 4"),
        ("model.parts", {"parts.4.bias": None}, "`model.parts[4]` lacks the `bias` of `model.parts[0]`"),
        ("model.parts", {"parts.4.z": X}, "`model.parts[0]` lacks the `z` of `model.parts[4]`"),
        ("model.parts", {"parts.4.bias": X}, "but [4] in `model.parts[4]`"),
    ],
)
def test_refusals(tcc, argument, changed, message):
    save(**changed)
    source = f"weights model.*; output y = stack({argument}).bias"
    assert message in tcc.error(1, source, "-i", "model=0.safetensors")

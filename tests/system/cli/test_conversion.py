"""What `--check` is too coarse to see of operands that are split as they are loaded, on the simulator."""

import numpy as np
import pytest

SIZE = 136
SOURCE = f"input a, b: f32[{SIZE}, {SIZE}]; output c = {{}} @ {{}}"
LARGEST = np.finfo(np.float32).max

in_each_layout = pytest.mark.parametrize("transposed", [False, True])
on_each_side = pytest.mark.parametrize("side", [0, 1])


def multiply(sim, x, other, side, transposed):
    """Gives `x @ other`, with `x` as the left or the right operand of the program."""
    a, b = (other.T, x.T) if side else (x, other)
    np.savez("in.npz", a=(a.T if transposed else a).copy(), b=(b.T if transposed else b).copy())
    source = SOURCE.format(*(f"transpose({name})" if transposed else name for name in "ab"))
    report = sim.json(source, "-i", "in.npz", "-o", "out.npz", "--tune", "off")
    assert [kernel["kind"] for kernel in report["kernels"]] == ["matmul"]
    return np.load("out.npz")["c"].T if side else np.load("out.npz")["c"]


@in_each_layout
@on_each_side
def test_keeps_every_bit(sim, side, transposed):
    random = np.random.default_rng(0)
    x = np.ldexp(random.uniform(-2, 2, (SIZE, SIZE)), random.integers(-120, 120, (SIZE, SIZE))).astype("f4")
    x[5, 7], x[100, 130], x[64, 0] = LARGEST, -LARGEST, np.nextafter(np.float32(2**127), np.float32(0))
    np.testing.assert_array_equal(multiply(sim, x, np.eye(SIZE, dtype="f4"), side, transposed), x)


@in_each_layout
@on_each_side
def test_keeps_infinities_and_nans_apart(sim, side, transposed):
    x, other = np.random.default_rng(0).normal(size=(2, SIZE, SIZE)).astype("f4")
    x[3, 9], x[70, 135], x[135, 40], other[9, 2] = np.inf, -np.inf, np.nan, 0
    with np.errstate(invalid="ignore"):
        expected = np.einsum("ik,kj->ij", x.astype("f8"), other.astype("f8"))
    np.testing.assert_allclose(multiply(sim, x, other, side, transposed), expected, atol=2e-5)

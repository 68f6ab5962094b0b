"""The standard library's random numbers. Bounds on statistics are five standard errors."""

import math

import numpy as np
import pytest

import tx

COUNT = 1 << 18
ERROR = 5 / math.sqrt(COUNT)


def mix(z):
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def expected_uniform(places, seed):
    """The documented sequence, in Python's integers."""
    key = mix(seed % 2**64)
    return [(mix((key + (place + 1) * 0x9E3779B97F4A7C15) % 2**64) >> 40 | 1) / 2**24 for place in places]


def result(source, **inputs):
    with tx.compile(source, device="cpu") as program:
        for name, value in inputs.items():
            program.bind(name, value)
        program.run()
        return program.fetch("y")


def draws(function, seed):
    return result(f"x[i < {COUNT}] = 0; output y = {function}(x, {seed})").astype(float)


def correlation(a, b):
    return abs(np.corrcoef(a, b)[0, 1])


@pytest.mark.parametrize(
    "shape", [(5,), (1,), (2, 2, 2), (1, 3, 1, 2), (3, 0, 2), (0,), (2, 1, 1, 1, 3, 1, 1, 1, 1, 2, 1, 2)]
)
@pytest.mark.parametrize("seed", [0, -7, 2**40])
def test_uniform_follows_row_major_order_at_any_rank(shape, seed):
    source = f"input x: f16{list(shape)}; input seed: i64; output y = uniform(x, seed)"
    y = result(source, x=np.full(shape, np.nan, np.float16), seed=seed)
    assert y.dtype == np.float32 and y.shape == shape
    assert y.ravel().tolist() == expected_uniform(range(y.size), seed)


def test_bounded_sizes_give_the_same_numbers():
    source = "size S <= 9, T <= 9; input x: bool[S, 2, T]; output y = uniform(x, 3)"
    assert result(source, x=np.ones((3, 2, 5), bool)).ravel().tolist() == expected_uniform(range(30), 3)


def test_places_beyond_32_bits(sim):
    source = "x[i < 2 ** 20, j < 2 ** 20] = 0; output y[k < 4, j < 3] = uniform(x, 5)[k * 4096, j]"
    sim.run(source, "-o", "y=y.npy")
    places = [k * 2**32 + j for k in range(4) for j in range(3)]
    assert np.load("y.npy").ravel().tolist() == expected_uniform(places, 5)


def test_uniform_is_flat():
    y = draws("uniform", 0)
    assert y.min() > 0 and y.max() < 1
    assert abs(y.mean() - 1 / 2) < ERROR / math.sqrt(12)
    cells = np.histogram2d(y[::2], y[1::2], 32, [(0, 1), (0, 1)])[0]
    assert abs(((cells - cells.mean()) ** 2).sum() / cells.mean() - 1023) < 5 * math.sqrt(2 * 1023)


def test_normal_has_its_moments_and_tails():
    y = draws("normal", 0)
    for power, moment, variance in ((1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)):
        assert abs((y**power).mean() - moment) < ERROR * math.sqrt(variance)
    for limit in (0.5, 2, 3.5):
        share = math.erfc(limit / math.sqrt(2))
        assert abs((abs(y) > limit).mean() - share) < ERROR * math.sqrt(share)


@pytest.mark.parametrize("function", ["uniform", "normal"])
def test_neighbouring_elements_and_seeds_are_unrelated(function):
    y = draws(function, 0)
    for lag in (1, 2, 3, 32, 4096):
        assert correlation(y[:-lag], y[lag:]) < ERROR
        assert correlation(y[:-lag] ** 2, y[lag:] ** 2) < ERROR
    for seed in (1, 2, -1, 2**32):
        other = draws(function, seed)
        assert max(correlation(y, np.roll(other, shift)) for shift in (-1, 0, 1)) < ERROR


@pytest.mark.parametrize("dtype", ["f8e4m3", "bf16", "f32", "f64"])
@pytest.mark.parametrize("rate", [0, 0.75, 1])
def test_dropout_keeps_the_type_and_scales(dtype, rate):
    source = f"input x: {dtype}[4, 50]; input rate: f32; output y = dropout(x, rate, 9)"
    x = np.arange(200).reshape(4, 50) % 8 + 1.0
    y = result(source, x=x.tolist(), rate=rate)
    kept = np.reshape(expected_uniform(range(200), 9), x.shape) >= rate
    assert y.dtype.itemsize == {"f8e4m3": 1, "bf16": 2, "f32": 4, "f64": 8}[dtype]
    assert y.astype(float).tolist() == (x * kept * {0: 1, 0.75: 4, 1: 0}[rate]).tolist()


def test_the_gradient_of_dropout_is_its_mask():
    source = "input x: f32[99]; input rate: f32; output y = grad(sum[i](dropout(x, rate, 9)[i]), x)"
    kept = np.array(expected_uniform(range(99), 9)) >= 0.5
    assert result(source, x=[1] * 99, rate=0.5).tolist() == (2 * kept).tolist()
    assert result(source, x=[1] * 99, rate=1).tolist() == [0] * 99


def test_kernels_draw_the_same_numbers_and_store_none(tcc, sim):
    source = """input x: f32[7, 300]; input seed: i32 = -3
    output u = uniform(x, seed); output n = normal(x, seed); output d = dropout(x, 0.3, seed) != 0"""
    tcc.run(source, "-o", "cpu.npz")
    sim.run(source, "-o", "sim.npz")
    reference, found = np.load("cpu.npz"), np.load("sim.npz")
    assert (found["u"] == reference["u"]).all() and (found["d"] == reference["d"]).all()
    np.testing.assert_allclose(found["n"], reference["n"], atol=1e-5)
    fused = "input x: bf16[512, 1024]; input seed: i64; output y = softmax(dropout(x, 0.1, seed))"
    assert "1 launch, 0 bytes of scratch" in tcc.run(fused, "--emit", "plan").stdout


def test_mistakes_that_would_not_be_random_are_refused():
    with pytest.raises(tx.ProgramError, match="call it on the whole tensor"):
        result("x = [1.0, 2.0]; output y[i] = dropout(x[i], 0.5, 1)")
    with pytest.raises(tx.ProgramError, match="float"):
        result("output y = dropout([1.0, 2.0], 1, 0.5)")


def test_a_programs_own_functions_win_and_do_not_reach_the_library():
    source = "def normal(x) = x + 1; def _mix(z) = 0; def uniform(x, seed) = 0\n"
    y = result(source + "x[i < 40] = 1.0; output y = normal(dropout(x, 0.5, 9))")
    assert y.tolist() == [3 if each >= 0.5 else 1 for each in expected_uniform(range(40), 9)]

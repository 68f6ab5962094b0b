"""Gradients of seeded random programs against central differences, on the reference evaluator.

TX_SEEDS=1000:3000 runs other seeds.
"""

import os

import numpy as np
import pytest

import tx
from tests.random.gradients import RandomGradient

SEEDS = range(*map(int, os.environ.get("TX_SEEDS", "0:1000").split(":")))
BATCH = 100
STEP = 1e-6
TOLERANCE = 1e-6
KINK = 1e-3  # between the slopes on the two sides of a point


def compile_with(text, inputs):
    program = tx.compile(text, device="cpu")
    for name, array in inputs.items():
        program.bind(name, array)
    return program


def slopes(program, shift, direction):
    """Of the loss, on the left and on the right."""
    losses = []
    for step in (-STEP, STEP, 0):
        shift[...] = step * direction
        program.run()
        losses.append(float(program.fetch("loss")))
    return (losses[2] - losses[0]) / STEP, (losses[1] - losses[2]) / STEP


def compare(seed):
    """For each variable, whether the loss was smooth enough to judge its gradient."""
    case, random = RandomGradient(seed), np.random.default_rng(seed)
    inputs = {tensor.name: random.standard_normal(tensor.lengths) for tensor in case.inputs}
    inputs |= {"ids": random.integers(0, 100, 7, np.int32), "at": np.array(random.integers(100), np.int32)}
    shifts = {f"shift_{tensor.name}": np.zeros(tensor.lengths) for tensor in case.variables}
    with (
        compile_with(case.program(), inputs) as derived,
        compile_with(case.shifted_program(), inputs | shifts) as shifted,
    ):
        for program in (derived, shifted) if case.bounded else ():
            program.define(T=case.bounded.value)
        derived.run()
        for tensor in case.variables:
            gradient, direction = derived.fetch(f"d_{tensor.name}"), random.standard_normal(tensor.lengths)
            assert (gradient.shape, gradient.dtype) == (tensor.lengths, np.float64)
            assert np.isfinite(gradient).all(), f"by {tensor.name}"
            left, right = slopes(shifted, shifts[f"shift_{tensor.name}"], direction)
            scale = 0.01 * (1 + abs(derived.fetch("loss"))) + np.linalg.norm(gradient * direction)
            smooth = abs(right - left) < KINK * scale
            expected = pytest.approx((left + right) / 2, abs=TOLERANCE * scale + abs(right - left))
            assert not smooth or (gradient * direction).sum() == expected, f"by {tensor.name}"
            yield smooth


@pytest.mark.filterwarnings("ignore::tx.Note")
@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_gradients_match_finite_differences(first):
    judged, failures = [], []
    for seed in range(first, min(first + BATCH, SEEDS.stop)):
        try:
            judged += compare(seed)
        except (AssertionError, tx.Error) as error:
            failures.append(f"seed {seed}: {error}\n{RandomGradient(seed).program()}")
    assert not failures, "\n\n".join(failures)
    assert np.mean(judged) > 0.9


@pytest.mark.filterwarnings("ignore::tx.Note")
@pytest.mark.parametrize("condition", ["% 2 == 0", "% 3 == 1", "% 3 != 1", "% 3 == 5", "% 4 < 1"])
@pytest.mark.parametrize("window", [1, 4])
def test_a_read_under_a_condition_on_its_remainder(condition, window):
    """The loss is linear in x, so each element of the gradient is the loss of a unit vector."""
    at, stride, random = "(t + 1 - r)", condition.split()[1], np.random.default_rng(0)
    text = f"""input x: f64[3, 7]; input k: f64[3, 2, {window}]; input g: f64[2, 20]
        y[o, t < 20] = sum[c, r](where({at} {condition}, x[c, {at} // {stride}] ?? 0, 0) * k[c, o, r])
        output loss = sum[o, t](y[o, t] * g[o, t]); output dx = grad(loss, x)"""
    x = np.zeros((3, 7))
    inputs = {"x": x, "k": random.standard_normal((3, 2, window)), "g": random.standard_normal((2, 20))}
    with compile_with(text, inputs) as program:
        for place in np.ndindex(x.shape):
            x[...] = 0
            x[place] = 1
            program.run()
            assert program.fetch("dx")[place] == pytest.approx(float(program.fetch("loss")), abs=1e-12)


@pytest.mark.filterwarnings("ignore::tx.Note")
@pytest.mark.parametrize("window", range(5))
def test_a_term_that_a_bounded_window_lacks_adds_nothing(window):
    text = """size R <= 4; input x: f64[12]; input k: f64[R]
        output dx = grad(sum[i < 8, r < R](where(r == 2, x[i + r], 0)), x)"""
    with compile_with(text, {"x": np.zeros(12), "k": np.zeros(window)}) as program:
        program.run()
        assert program.fetch("dx").tolist() == [window > 2 and 2 <= at < 10 for at in range(12)]

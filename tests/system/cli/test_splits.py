"""Each way of adding up the splits of a product's K, on the simulator."""

import re

import numpy as np
import pytest

DEEP = "input a: bf16[40, 6400]; input b: bf16[64, 6400]; output c = f32(a @ transpose(b))"
TALL = "input a: bf16[896, 1100]; input b: bf16[64, 1100]; output c = f32(a @ transpose(b))"


@pytest.mark.parametrize(
    ("source", "multiprocessors", "words"),
    [
        (DEEP, 40, r"split 2\d$"),
        (DEEP, 40, r"split [3-8], mailed"),
        (TALL, 6, r"last wave$"),
        (TALL, 4, r"last wave, relayed"),
    ],
    ids=["tree", "mailed", "last_wave", "relayed"],
)
def test_gives_the_same_bits_in_any_order(sim, source, multiprocessors, words):
    env = {"TX_SIM_MULTIPROCESSORS": str(multiprocessors)}
    schedules = sim.json(source, "--emit", "plan", env=env)["kernels"][-1]["schedules"]
    number = next(k for k, text in enumerate(schedules) if re.search(words, text))
    results = []
    for seed in "123":
        options = ("--schedule", number, "--seed", 1, "--steps", 2, "--check", "-o", "out.npz")
        sim.run(source, *options, env=env | {"TX_SIM_SEED": seed})
        results.append(np.load("out.npz")["c"])
    assert all(np.array_equal(results[0], other) for other in results[1:])

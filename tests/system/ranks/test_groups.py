"""Random programs on groups give the same with their members cut. TX_SEEDS=FIRST:END runs others."""

import os
import random
from pathlib import Path

import numpy as np
import pytest

from tests.random.groups import RandomGroups

MARKS = (
    "m = shard(m, -1, data)",
    "model = shard(model, 0, data)",
    "m = shard(m, 0, data); model = shard(model, -1, data)",
)


@pytest.mark.parametrize("seed", range(*map(int, os.getenv("TX_SEEDS", "0:2").split(":"))))
def test_members_may_be_cut(machine, tcc, seed):
    program = RandomGroups(seed, extents=(2, 4, 6, 34))
    np.savez("model.npz", **program.checkpoint)
    head, body = program.grouped[:2], program.grouped[2:]
    Path("marked.tx").write_text("\n".join([*head, "mesh data", random.Random(seed).choice(MARKS), *body]))
    options = ("-i", "model=model.npz", "--steps", 2)
    tcc.run("\n".join(program.grouped), *options, "-o", "plain.npz")
    machine.run("gpus", 2, *machine.tcc, "marked.tx", *options, "-o", "marked.npz", env={"TX_SIM_SEED": seed})
    marked = np.load("marked.npz")
    for name, expected in np.load("plain.npz").items():
        np.testing.assert_allclose(marked[name], expected, 1e-9, 1e-9, err_msg=name)

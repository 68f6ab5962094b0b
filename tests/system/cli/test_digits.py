"""The classifier that examples/digits.tx trains."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.paths import BUILD, TOP

pytest.importorskip("sklearn")


def train(*arguments):
    """The number of held-out digits that are right."""
    environment = os.environ | {"PYTHONPATH": str(TOP / "python"), "TX_LIBRARY": str(BUILD / "libtx.so")}
    words = [sys.executable, TOP / "examples/digits.py", *arguments]
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(re.search(r"(\d+) of 359 held-out", done.stdout)[1])


def test_it_reaches_98_percent():
    assert train("--device=cpu") >= 0.98 * 359


def test_a_resumed_run_continues_as_the_unbroken_one(tmp_path):
    options = "--device=cpu", "--steps=20", "--seed=1"
    train(*options, "--save", tmp_path / "unbroken.npz")
    train(*options, "--stop=7", "--save", tmp_path / "broken.npz")
    train(*options, "--resume", tmp_path / "broken.npz", "--save", tmp_path / "resumed.npz")
    unbroken, broken, resumed = (
        np.load(tmp_path / f"{name}.npz") for name in ("unbroken", "broken", "resumed")
    )
    assert (broken["step"], resumed["step"], len(resumed)) == (7, 20, 10)
    for name, state in unbroken.items():
        assert resumed[name].tobytes() == state.tobytes() != broken[name].tobytes()

    # Starting afresh would end in the same place, so show that the file is what a run goes on from.
    np.savez(tmp_path / "altered.npz", **{**broken, "k_m": 2 * broken["k_m"]})
    train(*options, "--resume", tmp_path / "altered.npz", "--save", tmp_path / "astray.npz")
    assert (np.load(tmp_path / "astray.npz")["k"] != unbroken["k"]).any()


def test_its_kernels_agree_with_the_reference(sim):
    """Adam divides a gradient by its size, so a tiny epsilon would magnify the rounding of one near zero."""
    random = np.random.default_rng(0)
    np.savez("in.npz", images=random.integers(0, 17, (50, 8, 8)), labels=random.integers(0, 10, 50))
    source = (TOP / "examples/digits.tx").read_text().replace("+ 1e-8", "+ 1e-5")
    sim.run(source, "-i", "in.npz", "--steps", 2, "--check")

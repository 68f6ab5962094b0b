"""Ctrl-C at a terminal, while the command tunes or runs."""

import os
import pty
import signal
import subprocess

import numpy as np
import pytest

from tests.long_loop import interrupt_a_long_loop

PROGRAM = "output y[i < 200000] = f32(i % 7) + 0.5"
TUNING_RESULT_BYTES = 20


def interrupt(argv, environment, activity):
    """Sends the signal to the whole job, as a terminal does, when the activity first shows."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        argv,
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        env=os.environ | environment | {"TERM": "xterm"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(theirs)
    shown = b""
    while activity not in shown:
        shown += os.read(ours, 4096)
    os.killpg(process.pid, signal.SIGINT)
    status = process.wait(60)
    os.close(ours)
    return status


@pytest.mark.parametrize("activity", [b"compiling [#", b"tuning ["])
def test_an_interrupt_while_tuning_leaves_only_whole_entries(sim, tmp_path_factory, activity):
    cache = tmp_path_factory.mktemp("cache")
    environment = {"TX_CACHE_DIR": str(cache), "TMPDIR": str(tmp_path_factory.mktemp("simulator"))}
    call = (PROGRAM, "--tune", "quick", "-o", "y.npy")
    assert interrupt(sim.argv(*call), environment, activity) == -signal.SIGINT
    assert os.listdir() == ["program.tx"]
    kept = {entry: entry.stat() for entry in cache.iterdir()}
    assert kept
    assert all(
        entry.suffix == ".txc" and facts.st_size > TUNING_RESULT_BYTES for entry, facts in kept.items()
    )

    assert sim.json(*call, env=environment)["tune_ms"] > 0
    np.testing.assert_array_equal(np.load("y.npy"), np.arange(200000) % 7 + 0.5)
    assert all(entry.stat().st_mtime_ns == facts.st_mtime_ns for entry, facts in kept.items()), (
        "one was not whole"
    )
    assert TUNING_RESULT_BYTES in [entry.stat().st_size for entry in cache.iterdir()]


def test_an_interrupt_ends_a_long_loop(sim):
    interrupt_a_long_loop(sim)

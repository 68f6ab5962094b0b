"""A rank's arrays must be on its GPU. Their places and sizes may change, and so may what is free there."""

import sys

import pytest

from tests.paths import TOP

START = f"""
import ctypes, sys
sys.path.append({str(TOP)!r})
import pytest, tx
from tests.system.python.test_dlpack import CudaArray

gpu = tx._library.load()
gpu.tx_test_device_memory.restype = ctypes.c_void_p
"""

MISPLACED = """
program = tx.compile("mesh data; input x: f32[4 in data]; output y = total(x)", tune="off")
program.join_launcher()
own, other = program.rank, 1 - program.rank
program.bind("x", CudaArray(gpu, [1, 2], device=(2, other)))
with pytest.raises(tx.UsageError, match=f"`x` is on cuda:{other}, but the program is for cuda:{own}"):
    program.run()
program.bind("x", CudaArray(gpu, [1, 10 * own], device=(2, own)))
program.run()
assert program.fetch("y") == 12
"""

# As where each rank takes its batch from its own place in one long array.
UNALIGNED = """
program = tx.compile("mesh data; input x: f32[128 in data]; output y = total(x)", tune="off")
program.join_launcher()
for step, skews in enumerate([(0, 0), (0, 4), (8, 0), (4, 4), (0, 0)]):
    array = CudaArray(gpu, [step + program.rank] * 64, device=(2, program.rank), skew=skews[program.rank])
    program.bind("x", array)
    program.run()
    assert program.fetch("y") == 64 * (2 * step + 1)
    array.values[0] += 1
    program.run()
    assert program.fetch("y") == 64 * (2 * step + 1) + 2
"""

# Rank 1 has little free beyond the 3 MiB in which the ranks talk.
CROWDED = """
import numpy as np
from tests.system.cli.test_memory import CHAIN
source = "mesh data; " + CHAIN.replace("f32[64,", "f32[256 in data,")
program, plain = tx.compile(source, tune="off"), tx.compile(source, device="cpu")
program.join_launcher()
if program.rank == 1:
    gpu.tx_test_device_memory(ctypes.c_size_t(5 * 2**20 - int(sys.argv[1])))
x, w = (np.random.default_rng(0).normal(size=shape).astype("f4") for shape in [(256, 48), (6, 48, 48)])
rows = slice(128 * program.rank, 128 * program.rank + 128)
for each, block in (plain, x), (program, x[rows]):
    each.bind("x", block)
    each.bind("w", w)
    each.run()
np.testing.assert_allclose(program.fetch("dx"), plain.fetch("dx")[rows], atol=1e-3)
"""

RESIZED = """
import numpy as np
source = '''mesh data; size T <= 8; input x: f32[T, 8 in data]; y = x
for l < 5 { y[t, j] = y[t, j] + sum[k](y[t, k]) }
output y'''
program = tx.compile(source, tune="off")
program.join_launcher()
for rows in 5, 7, 5:
    program.bind("x", np.full((rows, 4), rows, "f4"))
    for _ in range(10):
        before = gpu.tx_test_call_count(b"cuGraphLaunch")
        program.run()
        np.testing.assert_array_equal(program.fetch("y"), np.full((rows, 4), rows * 9**5))
    assert gpu.tx_test_call_count(b"cuGraphLaunch") == before + 1
"""

RECUT = """
program = tx.compile("mesh a, b = 1; state s: f32[4 in a]; s += 1", tune="off")
program.join_launcher()
program.run()
program.write_file("s.npz")
with pytest.warns(tx.Note, match="`s` are now cut differently"):
    program.define(b=2)
    program.run()
program.bind_file("s.npz")
program.run()
assert program.fetch("s").tolist() == [2] * 4
"""


def test_an_array_on_another_ranks_gpu_is_refused(machine):
    machine.run("as-srun", 2, sys.executable, "-c", START + MISPLACED)


def test_the_ranks_inputs_may_differ_in_alignment_from_run_to_run(machine):
    machine.run("as-srun", 2, sys.executable, "-c", START + UNALIGNED, env={"TX_TIMEOUT": 20})


@pytest.mark.parametrize(("free", "status"), [(260_000, 0), (50_000, 1)])
def test_all_ranks_make_do_with_the_memory_that_one_has_free(machine, free, status):
    words = [sys.executable, "-c", START + CROWDED, free]
    job = machine.run("as-srun", 2, *words, status=status, env={"TX_SIM_MEMORY": 8 * 2**20})
    assert ("GPU has too little memory" if status else "has little free") in job.stderr


def test_runs_are_graphs_again_after_the_size_of_a_collective_has_changed(machine):
    machine.run("as-srun", 2, sys.executable, "-c", START + RESIZED)


def test_a_state_that_a_new_mesh_loses_gets_a_warning(machine):
    machine.run("as-srun", 2, sys.executable, "-c", START + RECUT)

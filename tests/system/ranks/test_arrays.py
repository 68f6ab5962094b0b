"""A rank learns its GPU only when it is prepared, and its arrays must be there."""

import sys

from tests.paths import TOP

SCRIPT = f"""
import ctypes, sys
sys.path.append({str(TOP)!r})
import pytest, tx
from tests.system.python.test_dlpack import CudaArray

gpu = tx._library.load()
gpu.tx_test_device_memory.restype = ctypes.c_void_p
program = tx.compile("mesh data; input x: f32[4 in data]; output y = total(x)", tune="off")
program.join_launcher()
own, other = program.rank, 1 - program.rank
program.bind("x", CudaArray(gpu, [1, 2], device=(2, other)))
with pytest.raises(tx.UsageError, match=f"`x` is on cuda:{{other}}, but the program is for cuda:{{own}}"):
    program.run()
program.bind("x", CudaArray(gpu, [1, 10 * own], device=(2, own)))
program.run()
assert program.fetch("y") == 12
"""


def test_an_array_on_another_ranks_gpu_is_refused(machine):
    machine.run("as-srun", 2, sys.executable, "-c", SCRIPT)

"""The tests of tests/system/ranks again, on real NCCL with two ranks on one GPU."""

import pytest

from tests.conftest import need_gpu
from tests.system.ranks.machine import machine_for_test
from tests.system.ranks.test_running import *  # noqa: F403
from tests.system.ranks.test_running import run_python

BY_COMMUNICATOR = """
import torch, torch.distributed as distributed
os.environ["NCCL_HOSTID"] = f"rank{rank}"
gpu = torch.device("cuda:0")
distributed.init_process_group("nccl", f"file://{Path.cwd()}/store", rank=rank, world_size=2, device_id=gpu)
distributed.barrier()
program.join_communicator(distributed.group.WORLD._get_backend(gpu)._comm_ptr())"""


@pytest.fixture
def machine(tcc, tmp_path_factory):
    need_gpu()
    yield from machine_for_test(False, tmp_path_factory)


@pytest.mark.usefixtures("step")
def test_a_rank_joins_by_the_communicator_of_pytorch(machine):
    pytest.importorskip("torch")
    run_python(machine, BY_COMMUNICATOR)

"""These tests run on the simulator. tests/gpu/test_ranks*.py run them again, on real NCCL."""

import pytest

from tests.system.ranks.machine import machine_for_test


@pytest.fixture
def machine(tcc, tmp_path_factory):
    yield from machine_for_test(True, tmp_path_factory)


@pytest.fixture(params=["as-srun"])
def launcher(request):
    """For the tests that take long on the simulator."""
    return request.param


@pytest.fixture(params=["gpus"])
def way(request):
    return request.param

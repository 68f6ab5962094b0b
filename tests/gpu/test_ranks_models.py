"""GPT-2 and Llama on real NCCL with two ranks on one GPU, started in each way."""

import numpy as np
import pytest

from tests.gpu.test_ranks import machine  # noqa: F401
from tests.system.models import test_models as models
from tests.system.ranks.test_models import *  # noqa: F403
from tests.system.ranks.test_models import GPT2


@pytest.fixture(params=["torchrun", "mpirun", "as-srun"])
def launcher(request):
    return request.param


@pytest.fixture(params=["gpus", "torchrun", "mpirun"])
def way(request):
    return request.param


def test_the_command_trains_gpt2_on_two_ranks_as_on_one(machine):  # noqa: F811
    models.save_checkpoint(models.gpt2_shapes())
    tokens = np.random.default_rng(0).integers(0, models.VOCABULARY, (4, 17), "i4")
    np.savez("batch.npz", tokens=tokens[:, :-1], targets=tokens[:, 1:])
    words = [
        *machine.tcc,
        GPT2,
        "-i",
        "model=model.safetensors",
        "-i",
        "batch.npz",
        "-i",
        "warmup=5",
        "-DL=2",
        "-DE=16",
    ]

    def loss(ranks, steps):
        machine.run("gpus", ranks, *words, "--steps", steps, "-o", "loss=loss.npy")
        return np.load("loss.npy")

    one = [loss(1, steps) for steps in (1, 10, 20)]
    assert one[-1] < 0.9 * one[0]
    np.testing.assert_allclose([loss(2, steps) for steps in (1, 10, 20)], one, rtol=0.02)

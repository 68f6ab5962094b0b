"""GPT-2 trains and Llama runs on two ranks as on one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.system.models import test_models as models
from tests.system.models.test_training import FRESH, losses_of

GPT2, LLAMA = models.EXAMPLES / "train_gpt2.tx", models.EXAMPLES / "llama.tx"


@pytest.fixture
def train(machine):
    """Each second token follows from the one before."""
    drawn = np.random.default_rng(0).integers(0, 8, 2000)
    np.save("tokens.npy", np.stack([drawn, 7 * drawn + 1], 1).ravel().astype("u2"))
    options = (
        *FRESH,
        "--layers=1",
        "--tune=off",
        "--batch=4",
        "--length=8",
        "--steps=20",
        "--report=1",
        "--rate=0.01",
    )
    return [machine.example("train"), GPT2, "tokens.npy", *options]


def test_the_loss_on_two_ranks_follows_that_on_one_and_resumes_there(machine, train, launcher):
    alone = [*train, "--device=cpu" if machine.is_simulated else "--device=cuda"]
    one = losses_of(machine.run("as-srun", 1, *alone, "one"))
    job = machine.run(launcher, 2, *train, "two", "--save=10")
    assert job.stderr.count("ready on 2 GPUs") == 1
    assert len(one) == 20 and one[-1] < 0.7 * one[0]
    np.testing.assert_allclose(losses_of(job), one, rtol=0.01)
    assert sorted(path.name for path in Path("two").iterdir()) == ["step-10", "step-20"]
    for name, moment in load_file("one/step-20/resume/v.safetensors").items():
        other = load_file("two/step-20/resume/v.safetensors")[name]
        assert np.linalg.norm(other - moment) < 0.1 * np.linalg.norm(moment), name

    shutil.rmtree("two/step-20")
    np.testing.assert_allclose(losses_of(machine.run("as-srun", 1, *alone, "two")), one[10:], rtol=0.01)


@pytest.fixture
def llama():
    models.save_checkpoint(models.llama_shapes(layers=1))
    return [*models.SIZES, "-DL=1"]


def test_llama_on_two_ranks_gives_the_logits_and_the_cache_of_one(machine, tcc, llama, way):
    words = [LLAMA, *llama, "-i", "model=model.safetensors", "-i", f"tokens={models.PROMPT}"]
    tcc.run(None, *words, "-o", "one.npz")
    assert "gathers" not in machine.run(way, 2, *machine.tcc, *words, "-o", "two.npz").stderr
    one, two = np.load("one.npz"), np.load("two.npz")
    for name in ("logits", "keys", "values"):
        assert two[name].shape == one[name].shape
        assert np.linalg.norm(two[name] - one[name]) < 0.02 * np.linalg.norm(one[name]), name


def test_generate_prints_the_tokens_of_one_rank_once(machine, tcc, llama, launcher):
    words = [
        machine.example("generate"),
        LLAMA,
        "model.safetensors",
        *llama,
        "-DF=f32",
        "--tune=off",
        "--count=6",
        5,
    ]
    one = machine.run("as-srun", 1, *words, "--device=cpu").stdout
    assert len(set(one.split())) > 2
    assert machine.run(launcher, 2, *words).stdout == one

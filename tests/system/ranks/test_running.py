"""The command and the library on several ranks: starting, disagreeing, dying and resuming."""

import importlib.util
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.system.ranks.machine import await_condition, is_alive

# The batch and the state are both cut.
STEP = """mesh data
size B = 8
input x: f32[B in data, 4]
state w: f32[4 in data]
w[d] += sum[b](x[b, d])
"""
X = np.arange(32, dtype="f4").reshape(8, 4) ** 2

# It takes for ever, and every round needs all ranks.
ENDLESS = """mesh data
input x: f32[8 in data]
y = x
for t < 2000000000 while total(y * y) >= 0 { y = sin(y + 1) }
output y
"""


@pytest.fixture
def step(machine):
    Path("step.tx").write_text(STEP)
    np.save("x.npy", X)
    return [*machine.tcc, "step.tx", "-i", "x=x.npy"]


def names():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("how", ["gpus", "torchrun", "mpirun", "as-torchrun", "as-mpirun", "as-srun"])
def test_each_way_of_starting_gives_one_report_and_one_whole_file(machine, step, how):
    job = machine.run(how, 2, *step, "--check", "-o", "w=w.npy")
    np.testing.assert_array_equal(np.load("w.npy"), X.sum(0))
    assert job.stdout.count("w: f32[4]") == 1
    assert "reduce" in job.stdout
    assert names() == ["step.tx", "w.npy", "x.npy"]


def test_a_checkpoint_of_n_ranks_resumes_on_m(machine, step):
    for done, count in enumerate((2, 4, 1, 2)):
        machine.run(
            "gpus",
            count,
            *step,
            *["-i", "w.safetensors"] * bool(done),
            "-o",
            "w.safetensors",
            "-o",
            "w=w.npy",
        )
        np.testing.assert_array_equal(np.load("w.npy"), (done + 1) * X.sum(0))


def test_ranks_tune_and_time_together(machine, step):
    job = machine.run("gpus", 2, *step, "--tune=quick", "--bench", "--check", "--json")
    assert json.loads(job.stdout)["run_us"] > 0


@pytest.mark.parametrize("how", ["gpus", "as-srun"])
def test_a_range_error_on_one_rank_ends_all_with_no_file(machine, how):
    Path("bad.tx").write_text(
        "mesh data; input at: i32[4 in data]; input x: f32[3]; output y = sum[i](x[at[i]])"
    )
    job = machine.start(how, 2, *machine.tcc, "bad.tx", "-i", "at=[0,1,2,7]", "-o", "y.npz").finish(60)
    assert "subscript 7 " in job.stderr
    assert 0 not in job.statuses and job.statuses[-1] == 1
    assert names() == ["bad.tx"]


def test_a_cut_that_does_not_divide_is_one_error(machine, step):
    job = machine.run("gpus", 3, *step, status=1)
    assert job.stderr.count("error: ") == 1
    assert "has 8 elements, which the 3 ranks of `data` do not divide" in job.stderr


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (STEP.replace("B = 8", "B = 16"), "ranks 0 and 1 have different inputs, shapes"),
        (STEP.replace("(x[", "(2 * x["), "ranks 0 and 1 have different programs"),
    ],
    ids=["shapes", "programs"],
)
def test_ranks_that_differ_all_say_so(machine, other, message):
    Path("0.tx").write_text(STEP)
    Path("1.tx").write_text(other)
    job = machine.run("as-srun", 2, lambda rank: [*machine.tcc, f"{rank}.tx", "-o", "w.npz"], status=2)
    assert job.stderr.count(message) == 2
    assert names() == ["0.tx", "1.tx"]


@pytest.mark.parametrize("absent", [0, 1])
def test_a_rank_that_never_comes_is_given_up(machine, step, absent):
    job = machine.start(
        "as-srun", 2, lambda rank: ["true"] if rank == absent else [*step, "--timeout=1"]
    ).finish(60)
    assert job.statuses[1 - absent] == 3
    assert "within 1 s" in job.stderr
    assert names() == ["step.tx", "x.npy"]


@pytest.mark.parametrize(
    ("how", "victim"),
    [("gpus", 0), ("gpus", 1), ("as-srun", 0), ("as-srun", 1), ("mpirun", 1), ("torchrun", 1)],
)
def test_killing_a_rank_ends_the_other(machine, how, victim):
    if machine.is_simulated and how == "torchrun":
        pytest.skip("it is slow to start, and ends the ranks by itself")
    Path("endless.tx").write_text(ENDLESS)
    timeout = 20
    job = machine.start(how, 2, *machine.tcc, "endless.tx", "-o", "y.npz", f"--timeout={timeout}")
    await_condition(lambda: job.has_ended() or machine.has_connected(job, 2), 120, "no start")
    time.sleep(0.5 if machine.is_simulated else 5)
    ranks = job.ranks()
    assert not job.has_ended(), job.finish().stderr
    os.kill(ranks[victim], signal.SIGKILL)
    job.finish(timeout + 15)
    await_condition(lambda: not any(map(is_alive, ranks)), 5, "a rank did not end")
    assert 0 not in job.statuses
    assert names() == ["endless.tx"]
    if how == "gpus":
        assert job.statuses == [3]
        assert f"rank {victim} was ended by signal 9" in job.stderr
    if how == "as-srun":
        assert job.statuses[1 - victim] == 3
        assert "another rank has ended" in job.stderr or "did not answer" in job.stderr


# ---- The library, through Python

PYTHON = f"""
import os, sys, time
from pathlib import Path
import numpy as np
import tx

rank = int(os.environ["RANK"])
program = tx.compile({STEP!r}, tune="off", timeout=100)
JOIN
assert (program.rank, program.ranks) == (rank, 2)
x, w = program.inputs["x"], program.outputs["w"]
assert (x.shape, x.whole_shape, x.first) == ((4, 4), (8, 4), (4 * rank, 0)), x
assert (w.shape, w.whole_shape, w.first) == ((2,), (4,), (2 * rank,)), w
whole = np.load("x.npy")
program.bind("x", whole[4 * rank :][:4])
program.run()
program.run()
assert program.device == ("cuda:0" if "TX_SHARE_GPU" in os.environ else f"cuda:{{rank}}")
np.testing.assert_array_equal(program.fetch("w"), 2 * whole.sum(0)[2 * rank :][:2])
program.write_file("w.npy", "w")
np.testing.assert_array_equal(np.load("w.npy"), 2 * whole.sum(0))
program.close()
"""

JOINS = {
    "launcher": "program.join_launcher()",
    "id": """
if rank == 0:
    Path("draft").write_bytes(program.make_id())
    Path("draft").rename("id")
while not Path("id").exists():
    time.sleep(0.01)
program.join(rank, 2, Path("id").read_bytes())""",
    "group": """
import torch.distributed
torch.distributed.init_process_group("gloo", f"file://{Path.cwd()}/store", rank=rank, world_size=2)
program.join_group()""",
}


def run_python(machine, join):
    machine.run("as-torchrun", 2, sys.executable, "-c", PYTHON.replace("JOIN", join))


@pytest.mark.parametrize("by", JOINS)
def test_a_python_rank_binds_and_fetches_its_block(machine, step, by):
    if by == "group" and not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    run_python(machine, JOINS[by])

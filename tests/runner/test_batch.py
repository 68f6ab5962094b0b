"""Many programs in one process, on the simulator: each gets its own result, whatever the one before did."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.paths import BUILD, TOP
from tests.runner import batch

COMMAND = (str(BUILD / "tcc-sim-batch"),)


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments, timeout=120, **variables):
        (tmp_path / "program.tx").write_text(source)
        words = [*COMMAND, tmp_path / "program.tx", "--device=cuda", "--tune=off", "--json", *arguments]
        return batch.run(words, os.environ | {"TX_CACHE_DIR": ""} | variables, timeout)

    yield run
    if worker := batch.own_workers().pop(COMMAND, None):
        assert worker.close().returncode == 0


def process():
    return batch.own_workers()[COMMAND].process.pid


def doubled(run, number, **variables):
    done = run("input x: i32; output y = 2 * x", "-i", f"x={number}", **variables)
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert report["outputs"][0]["first_values"] == [2 * number]
    return report


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_programs_and_their_mistakes_share_a_process(run):
    doubled(run, 1)
    first = process()
    mistake, misuse = run("output y = nothing"), run("output y = 1", "--nothing", "")
    assert (mistake.returncode, mistake.stdout, mistake.stderr.count("error: ")) == (1, "", 1)
    assert (misuse.returncode, misuse.stdout, misuse.stderr.count("error: ")) == (2, "", 1)
    doubled(run, 2)
    assert process() == first


def test_each_program_has_its_own_environment(run):
    assert doubled(run, 1, TX_SIM_ARCH="75")["arch"] == "sm_75"
    first = process()
    assert doubled(run, 2)["arch"] == "sm_90"
    assert doubled(run, 3, TX_SIM_ARCH="120")["arch"] == "sm_120"
    assert process() == first


def test_a_crash_is_its_programs(run):
    doubled(run, 1)
    done = run("output y = 1", TX_SIM_ARCH="none")
    assert done.returncode == -signal.SIGABRT and "TX_SIM_ARCH must be a number" in done.stderr
    doubled(run, 2)


def test_a_hang_is_its_programs(run, tmp_path):
    doubled(run, 1)
    first = process()
    script(tmp_path / "c++", "sleep 600")
    with pytest.raises(subprocess.TimeoutExpired):
        run("output y = 1", timeout=0.5, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert not Path(f"/proc/{first}").exists()
    doubled(run, 2)


def test_a_kernels_fault_is_its_programs(run, tmp_path):
    doubled(run, 1)
    plant = 's/const int thread = threadIdx.x;/& tx_sim.fail(1, "planted");/'
    edit = f"""for word; do [ ! -s "$word" ] || sed -i '{plant}' "$word"; done"""
    script(tmp_path / "c++", f'{edit}; exec {shutil.which("c++")} "$@"')
    done = run("output y = 1", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert done.returncode == 3 and "planted" in done.stderr
    doubled(run, 2)


def test_an_error_that_the_program_did_not_see_is_its_too(run):
    doubled(run, 1)
    done = run("output y = 1", "--emit", "plan", TX_SIM_FAIL="cuStreamSynchronize:1:700")
    assert done.returncode == 3 and "left CUDA with error 700" in done.stderr
    doubled(run, 2)


def test_a_wrappers_verdict_fails_the_run_even_if_nobody_asks(tmp_path):
    wrapper = script(tmp_path / "wrapper", '"$@"; echo a hazard; exit 9')
    words = [str(wrapper), *COMMAND, "--version"]
    call = f"from tests.runner import batch; assert batch.run({words}).returncode == 0"
    done = subprocess.run([sys.executable, "-c", call], cwd=TOP, capture_output=True, text=True)
    assert done.returncode == 1 and "a hazard" in done.stdout and not done.stderr

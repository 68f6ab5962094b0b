"""`python3 -m tests`: the suites that it picks, and a rehearsal of the GPU tests from a bundle."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.paths import BUILD, TOP
from tests.runner.test_batch import script

BUNDLE = BUILD / "bundle"
ENTRY = (sys.executable, "-m", "tests", "--jobs=2")


def call(*words, **variables):
    return subprocess.run(words, cwd=TOP, env=os.environ | variables, capture_output=True, text=True)


def from_the_bundle(*arguments, **variables):
    return call(*ENTRY, "--build", BUNDLE, *arguments, **variables)


def listed(*arguments):
    return set(call(*ENTRY, "--list", *arguments).stdout.split())


def test_sanitized_suites_take_the_place_of_their_twins():
    usual, sanitizing = listed(), listed("--sanitize")
    assert {"unit", "gpu/cases"} <= usual and "published" not in usual
    assert sanitizing - usual == listed("sanitized")
    assert {f"sanitized/{name}" for name in usual - sanitizing} == listed("sanitized", "--without=*/seeds")
    assert listed("--sanitize", "unit", "random") == {"sanitized/unit", "random"}


def test_a_filter_that_leaves_no_test_fails():
    done = call(*ENTRY, "cases-cpu", "--only=nothing")
    assert done.returncode == 1 and "it ran no test" in done.stdout


def test_an_interrupt_ends_the_jobs_too(tmp_path):
    script(
        tmp_path / "tcc", f"echo $$ >{tmp_path}/started; mv {tmp_path}/started {tmp_path}/job; exec sleep 600"
    )
    with subprocess.Popen([*ENTRY, "--jobs=1", "--build", tmp_path, "cases-cpu"], cwd=TOP) as runner:
        while runner.poll() is None and not (tmp_path / "job").exists():
            time.sleep(0.05)
        runner.send_signal(signal.SIGTERM)
        assert runner.wait(60) == 130
    assert not Path("/proc", (tmp_path / "job").read_text().strip()).exists()


def test_a_bundle_needs_only_glibc():
    loaded = from_the_bundle("--", "ldd", BUNDLE / "tcc-batch", BUNDLE / "tests/gpu/api").stdout
    outside = {name for name, path in re.findall(r"(\S+)\.so\S* => (.*)", loaded) if str(BUNDLE) not in path}
    assert "libc" in outside and outside <= {"libc", "libm", "libdl", "libpthread"}
    assert (
        sum(path.stat().st_size for path in BUNDLE.rglob("*") if "cache" not in path.parent.name) < 20 << 20
    )


def test_a_rehearsal_passes_and_counts_each_suite(tmp_path):
    script(tmp_path / "compute-sanitizer", f'echo "$2" >>{tmp_path}/tools; shift 4; exec "$@"')
    suites = (
        "gpu/cases",
        "gpu/random",
        "gpu/*check-templates",
        "gpu/products-mma",
        "gpu/overlapped-epilogue",
    )
    done = from_the_bundle("--rehearse", *suites, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(r"(?m)^\S+: [1-9]\d* passed, 0 failed \(\d+ s\)$", done.stdout)) == 6
    assert sorted((tmp_path / "tools").read_text().split()) == ["memcheck", "racecheck"]


def test_a_failure_tells_the_call_the_program_the_message_and_how_to_repeat_it():
    done = from_the_bundle("--rehearse", "gpu/cases", "gpu/products-mma", TX_SIM_DEVICES="0")
    assert done.returncode == 1
    assert re.search(r"FAILED gpu/cases: products/\w+: .*exit status 0, got 3\n.*found no GPU", done.stdout)
    told = r"status 3 from TX_TENSOR_CORES=mma \S+batch .*--check.*\n[\s\S]*output [\s\S]*found no GPU"
    assert re.search(told, done.stdout)
    again = shlex.split(re.search(r"To repeat it: (.*gpu/products-mma.*)", done.stdout)[1])
    assert call(*again, TX_SIM_DEVICES="0").stdout.endswith("\n0 passed, 1 failed\n")

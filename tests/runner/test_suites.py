"""The pool of tests, and a rehearsal of the GPU tests from a bundle."""

import functools
import os
import re
import subprocess
import sys

import pytest

from tests.conftest import BUILD
from tests.kernels import accept
from tests.runner import batch
from tests.runner.suites import Run, Skipped, Suite, jobs_of
from tests.runner.test_batch import script

BUNDLE = BUILD / "bundle"


def skip():
    raise Skipped("for a reason")


def no_jobs():
    yield 1 / 0


def test_a_failure_is_told_and_the_rest_go_on(capsys):
    tests = [("first", lambda: {}["key"]), ("second", skip), ("third", lambda: None)]
    run = Run()
    run.run([Suite("broken", no_jobs()), Suite("mixed", jobs_of(tests, []))], 2)
    assert run.conclude() == 1
    said = capsys.readouterr().out
    assert "ZeroDivisionError" in said and "FAILED mixed: first: KeyError: 'key'" in said
    assert "SKIPPED mixed: second: for a reason" in said and "mixed: 1 passed, 1 failed, 1 skipped" in said
    assert said.endswith("\n1 passed, 2 failed, 1 skipped\n")


def test_what_time_left_out_fails_the_run(capsys):
    run = Run()
    run.run([Suite("early", jobs_of([("test", lambda: None)], []))], 1)
    assert run.conclude() == 0
    run.seconds = 0
    run.run([Suite("late", jobs_of([("test", lambda: None)], []))], 1)
    assert run.conclude() == 1
    assert capsys.readouterr().out.endswith("\n1 passed, 0 failed, 1 not run\n")


@pytest.mark.parametrize(
    ("hazard", "starts", "culprits"),
    [
        ("false", 1, []),
        ("[ -e 2.npy ]", 5, ["2"]),
        ("[ -e 1.npy -a -e 3.npy ]", 5, ["0 and then 1 and then 2 and then 3"]),
    ],
)
def test_a_wrapper_starts_once_and_its_verdict_finds_its_test(
    tcc, tmp_path, capsys, hazard, starts, culprits
):
    verdict = f"if {hazard}; then echo a hazard; status=9; fi; rm ?.npy; exit $status"
    command = [script(tmp_path / "wrapper", f'echo >>starts; "$@"; {verdict}'), BUILD / "tcc-sim-batch"]
    (tmp_path / "one.tx").write_text("output y = 1")

    def write(name):
        batch.run([*command, "one.tx", "--device=cpu", "-o", f"{name}.npy"]).check_returncode()

    run = Run()
    run.run(
        [Suite("watched", jobs_of([(name, functools.partial(write, name)) for name in "0123"], command))], 1
    )
    assert run.conclude() == bool(culprits)
    assert re.findall(r"FAILED watched: (.*): status 9 .*\na hazard", capsys.readouterr().out) == culprits
    assert (tmp_path / "starts").read_text().count("\n") == starts


def test_the_programs_offer_every_skeleton_and_every_kind_of_schedule():
    names = [
        name.split("/")[1]
        for tensor_cores in ("", "mma")
        for name, _ in accept.template_tests(
            accept.parse_options(
                [f"--set=TX_TENSOR_CORES={tensor_cores}", "--", str(BUILD / "tcc"), "--arch=sm_90"]
            )
        )
    ]
    printer = (accept.TOP / "ir/plan/print.c").read_text()
    kinds = {word.replace(" ", "_") for word in re.findall(r'", ([a-z][a-z ]+)"', printer)}
    assert "paired" in kinds and "attention" in accept.skeletons()
    assert set(",".join(names).split(",")) >= kinds | accept.skeletons() | {"warps", "cluster", "split"}


def from_the_bundle(*arguments, **variables):
    words = [sys.executable, "-m", "tests.gpu.run", "--build", BUNDLE, *arguments]
    return subprocess.run(words, env=os.environ | variables, capture_output=True, text=True)


def test_a_bundle_needs_only_glibc():
    listed = from_the_bundle("--", "ldd", BUNDLE / "tcc-batch", BUNDLE / "tests/gpu/api").stdout
    outside = {name for name, path in re.findall(r"(\S+)\.so\S* => (.*)", listed) if str(BUNDLE) not in path}
    assert "libc" in outside and outside <= {"libc", "libm", "libdl", "libpthread"}
    assert (
        sum(path.stat().st_size for path in BUNDLE.rglob("*") if "cache" not in path.parent.name) < 16 << 20
    )


def test_a_rehearsal_passes_and_counts_each_suite(tmp_path):
    script(tmp_path / "compute-sanitizer", f'echo "$2" >>{tmp_path}/tools; shift 4; exec "$@"')
    suites = ("cases", "random", "*check-skeletons", "products-mma", "deferred")
    done = from_the_bundle("--rehearse", *suites, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(r"(?m)^ +\d+ s  \S+: [1-9]\d* passed, 0 failed$", done.stdout)) == 6
    assert sorted((tmp_path / "tools").read_text().split()) == ["memcheck", "racecheck"]


def test_a_rehearsal_that_fails_tells_the_call_the_program_and_the_message():
    done = from_the_bundle("--rehearse", "cases", "products-mma", TX_SIM_DEVICES="0")
    assert done.returncode == 1
    assert re.search(r"FAILED cases: all: status 1 from .*\nFAIL ", done.stdout)
    told = r"status 3 from TX_TENSOR_CORES=mma \S+batch .*--check.*\n[\s\S]*output [\s\S]*found no GPU"
    assert re.search(told, done.stdout)

"""The pool of tests: what it prints, and when a run fails."""

import functools
import re

import pytest

from tests.paths import BUILD
from tests.runner import batch, scripts
from tests.runner.pool import Run, Skipped, Suite, jobs_of
from tests.runner.test_batch import script


def skip():
    raise Skipped("for a reason")


def no_jobs():
    yield 1 / 0


def test_a_failure_is_told_and_the_rest_go_on(capsys):
    tests = [("first", lambda: {}["key"]), ("second", skip), ("third", lambda: None)]
    run = Run()
    run.run([Suite("broken", no_jobs()), Suite("mixed", jobs_of(tests), "again", tells_skips=True)], 2)
    assert run.conclude() == 1
    said = capsys.readouterr().out
    assert (
        "ZeroDivisionError" in said
        and "FAILED mixed: first: KeyError: 'key'\nTo repeat it: again --only first\n" in said
    )
    assert "third" not in said and "these failed: broken mixed" in said
    assert "SKIPPED mixed: second: for a reason" in said and "mixed: 1 passed, 1 failed, 1 skipped" in said
    assert said.endswith("\n1 passed, 2 failed, 1 skipped\n")


def test_a_suite_with_no_test_fails_the_run(capsys):
    run = Run()
    run.run([Suite("sound", jobs_of([("test", lambda: None)])), Suite("empty", [])], 1)
    assert run.conclude() == 1
    assert "FAILED empty: empty: it ran no test" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "count", "counts"),
    [
        ("echo '3 passed, 2 skipped in 0.1s'", scripts.count_reported, (3, 0, 2)),
        ("echo '1 failed, 3 passed, 1 error in 0.1s'; exit 1", scripts.count_reported, (3, 2, 0)),
        ("echo 'passed: one'; echo 'SKIPPED: two'", scripts.count_reported, (1, 0, 1)),
        ("echo 'passed: one'; exit 99", scripts.count_reported, (1, 1, 0)),
        ("echo 'passed: one'; sleep 60", scripts.count_reported, (1, 1, 0)),
        ("true", scripts.count_reported, (0, 1, 0)),
        (
            "echo 'Tested: 4 | Passing: 3' >&2; exit 1",
            functools.partial(scripts.count_criterion, 6),
            (3, 1, 2),
        ),
        ("true", functools.partial(scripts.count_criterion, 6), (0, 1, 0)),
    ],
)
def test_a_script_is_counted_by_what_it_says_and_how_it_ends(text, count, counts):
    (result,) = scripts.script("script", ["sh", "-c", text], 5, count)()
    assert tuple(result.counts[verdict] for verdict in ("passed", "failed", "skipped")) == counts


def test_what_time_left_out_fails_the_run(capsys):
    run = Run()
    run.run([Suite("early", jobs_of([("test", lambda: None)]))], 1)
    assert run.conclude() == 0
    run.seconds = 0
    run.run([Suite("late", jobs_of([("test", lambda: None)]))], 1)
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

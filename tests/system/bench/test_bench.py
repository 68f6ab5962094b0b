"""The benchmarks' summaries, and how they pick and run cases, which need no GPU."""

import time

import pytest

import report
import run
import suite
from tests.system.bench.made_up_run import row


def test_a_topic_counts_the_cases_that_passed_and_those_that_met_their_targets():
    def timed(us, target, wrong=()):
        levels = {"quick": us, "off": 4}
        return row("a", us, {"x": 9, "y": 4}, target=target, wrong=list(wrong), levels_us=levels)

    rows = [timed(1, 3), timed(4, 1.1), timed(2, None), timed(1, 1, ["off"]), {"error": "failed"}]
    assert report.summarise(rows) == {
        "count": 3,
        "targets": 2,
        "met": 1,
        "speedup": pytest.approx(2),
        "lowest": 1,
        "time_ratio": pytest.approx({"off": 2}),
    }


def test_a_case_is_compared_with_its_baseline_if_both_passed():
    rows = {
        "even": row("a", 2, {}),
        "wrong": row("a", 2, {}, wrong=["off"]),
        **{f"over {name}": row("a", 5, {}, baseline=(name, 2)) for name in ("even", "wrong", "absent")},
    }
    assert report.comparisons(rows) == {"over even": {"baseline": "even", "ratio": 2.5, "most": 2}}


def test_cases_are_chosen_by_name_topic_or_pattern():
    topics = {"a_1": "first", "a_2": "second", "b_1": "second"}
    assert run.choose(topics, ["second", "a_*"]) == ["a_2", "b_1", "a_1"]
    with pytest.raises(SystemExit, match="`c`"):
        run.choose(topics, ["b_1", "c"])


def test_a_case_that_hangs_fails_and_the_next_one_runs():
    with suite.Worker(patience=0.2) as worker:
        assert "BrokenProcessPool" in worker.call(time.sleep, 60)["error"]
        assert worker.call(time.sleep, 0) is None

"""The benchmarks' summaries, and how they pick and run cases, which need no GPU."""

import time

import pytest

import run
import suite
import targets


def row(workload, off_us, quick_us, wrong=()):
    ours = {
        level: {"us": us, "speedup": 8 / us, "copy_share": 1 / us, "wrong": list(wrong)}
        for level, us in (("off", off_us), ("quick", quick_us))
    }
    return {"workload": workload, "ours": ours}


def test_the_means_count_only_memory_bound_workloads_that_passed():
    rows = [
        row("softmax", 4, 1),
        row("rope", 4, 4),
        row("heat", 1, 1, ["y is off by 2"]),
        row("matmul", 1, 1),
        {"workload": "cumsum", "error": "failed"},
    ]
    summary = run.summarise(rows, ["off", "quick"])
    assert summary["count"] == 2
    assert summary["speedup"] == pytest.approx({"off": 2, "quick": 4})
    assert summary["copy_share"] == pytest.approx({"off": 0.25, "quick": 0.625})
    assert summary["time_ratio"] == pytest.approx({"off/quick": 2})


def test_a_topic_counts_the_cases_that_passed_and_those_that_met_their_targets():
    def timed(us, target, wrong=()):
        return {"topic": "a", "target": target, "us": us, "peers_us": {"x": 9, "y": 4}, "wrong": list(wrong)}

    rows = [
        timed(1, 3),
        timed(4, 1.1),
        timed(2, None),
        timed(1, 1, ["off"]),
        {"topic": "b", "error": "failed"},
    ]
    summary = targets.summarise(dict(enumerate(rows)))
    assert summary == {"a": {"count": 3, "met": 2, "speedup": pytest.approx(2), "lowest": 1}}


def test_cases_are_chosen_by_name_topic_or_pattern():
    topics = {"a_1": "first", "a_2": "second", "b_1": "second"}
    assert targets.choose(topics, ["second", "a_*"]) == ["a_2", "b_1", "a_1"]
    with pytest.raises(SystemExit, match="`c`"):
        targets.choose(topics, ["b_1", "c"])


def test_a_case_that_hangs_fails_and_the_next_one_runs():
    (_, hung), (_, next_one) = suite.in_worker(time.sleep, [60, 0], patience=0.2)
    assert "BrokenProcessPool" in hung["error"]
    assert next_one is None

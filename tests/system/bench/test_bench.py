"""The arithmetic of the benchmark's summary, which needs no GPU."""

import pytest

import run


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

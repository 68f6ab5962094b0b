"""The report of run.py: a row for each case, and what follows from those."""

import statistics

import suite
from suite import Record

MEAN_TARGETS = {"sweep": 0.95, "convolutions": 1.2}  # of a topic's speedups


def best_peer(row: Record) -> str:
    return str(min(row["peers_us"], key=row["peers_us"].get))


def speedup(row: Record) -> float:
    return float(min(row["peers_us"].values()) / row["us"])


def copy_share(row: Record, report: Record) -> float:
    """Each input counts as read once, each output as written once, and a state as both."""
    return float(row["bytes"] / (report["copy_GBps"] * 1e3) / row["us"])


def by_topic(rows: dict[str, Record]) -> dict[str, list[Record]]:
    topics: dict[str, list[Record]] = {}
    for row in rows.values():
        topics.setdefault(row["topic"], []).append(row)
    return topics


def summarise(rows: list[Record]) -> Record:
    """Over those that passed. Means are geometric, and each level's time is over that of the first."""
    rows = [row for row in rows if suite.passed(row)]
    raced = [row for row in rows if row["peers_us"]]
    levels = list(rows[0]["levels_us"])[1:] if rows else []
    return {
        "count": len(raced),
        "targets": sum(bool(row["target"]) for row in raced),
        "met": sum(speedup(row) >= row["target"] for row in raced if row["target"]),
        "speedup": statistics.geometric_mean(map(speedup, raced)) if raced else None,
        "lowest": min(map(speedup, raced), default=None),
        "time_ratio": {
            level: statistics.geometric_mean(row["levels_us"][level] / row["us"] for row in rows)
            for level in levels
        },
    }


def comparisons(rows: dict[str, Record]) -> dict[str, Record]:
    """The cases that are held to another's time, where both passed."""
    found = {}
    for name, row in rows.items():
        other, most = row["baseline"] or (None, None)
        if other in rows and suite.passed(row) and suite.passed(rows[other]):
            found[name] = {"baseline": other, "ratio": row["us"] / rows[other]["us"], "most": most}
    return found


def assemble(machine: Record, tune: str, topics: dict[str, str], rows: dict[str, Record]) -> Record:
    """`topics` has that of every case, so that a reader can tell which topics were run whole."""
    begun = by_topic(rows)
    return machine | {
        "tune": tune,
        "topics": {topic: [name for name in topics if topics[name] == topic] for topic in begun},
        "cases": rows,
        "summary": {topic: summarise(members) for topic, members in begun.items()},
        "comparisons": comparisons(rows),
    }


def describe(row: Record) -> str:
    if "error" in row:
        return f"FAILED: {row['error']}"
    ours = row["levels_us"] if len(row["levels_us"]) > 1 else {"ours": row["us"]}
    parts = [
        ", ".join(f"{label} {us:.1f} us" for label, us in (ours | row["peers_us"]).items()),
        *([suite.against(speedup(row), row["target"])] if row["peers_us"] else []),
        *([f"without {', '.join(row['peers_left_out'])}"] if row["peers_left_out"] else []),
        f"{row['launches']} launches, {row['scratch_bytes'] / 1e6:.0f} MB, ready in {row['prepare_s']:.1f} s",
        *([f"error {row['error_ratio']:.2f}x"] if "error_ratio" in row else []),
    ]
    return "; ".join(parts + [f"WRONG: {complaint}" for complaint in row["wrong"]])


def print_summary(report: Record) -> None:
    for topic, summary in report["summary"].items():
        if summary["count"]:
            mean = suite.against(summary["speedup"], MEAN_TARGETS.get(topic))
            form = (
                "{}: {met} of {targets} targets met; geometric mean of {count} cases {}, lowest {lowest:.3f}x"
            )
            print(form.format(topic, mean, **summary))
        for level, ratio in summary["time_ratio"].items():
            print(f"{topic}: {level} takes {ratio:.3f} times the time of {report['tune']}")
    for name, each in report["comparisons"].items():
        outcome = "meets" if each["ratio"] <= each["most"] else "MISSES"
        print("{} takes {ratio:.3f} times the time of {baseline} ({} {most})".format(name, outcome, **each))

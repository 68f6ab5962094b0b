#!/usr/bin/env python3
"""Times the workloads beside their PyTorch peers, after checking our outputs against the peer's.

Ours and the peers take turns in one process, as CUDA graphs. The share of the copy rate counts each input
as read once and each output as written once, and a state as both. The status is 1 if a workload fails.
"""

import argparse
import functools
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import suite
from suite import LEVELS, Record

ROW_WORKLOADS = {"softmax": "softmax bf16", "softmax_long": "softmax f32", "layer_norm": "layer_norm bf16"}
ROW_ELEMENTS = 1 << 26
HEADINGS = ("workload", "tune", "us", "best peer", "us", "speedup", "of copy", "launches", "check")
COLUMNS = "{:23} {:5} {:>10} {:>12} {:>9} {:>8} {:>8} {:>8}  {}"


@dataclass
class Case:
    label: str
    workload: str
    sizes: dict[str, int] = field(default_factory=dict)


def measure_in_worker(case: Case, levels: list[str], with_peers: bool) -> Record:
    import measure  # PyTorch takes seconds to load, and only the worker needs it

    return measure.measure(case.workload, case.sizes, levels, with_peers) | {"machine": measure.machine()}


def measurements(cases: list[Case], levels: list[str], with_peers: bool) -> Iterator[tuple[Record, Record]]:
    measure = functools.partial(measure_in_worker, levels=levels, with_peers=with_peers)
    for case, row in suite.in_worker(measure, cases):
        machine = row.pop("machine", {})
        yield {"name": case.label, "workload": case.workload} | row, machine


def print_row(row: Record) -> None:
    if "error" in row:
        print(f"{row['name']:23} FAILED: {row['error']}", flush=True)
        return
    best = row["best_peer"]
    for level, ours in row["ours"].items():
        peer = (best, f"{row['peers_us'][best]:.1f}", f"{ours['speedup']:.2f}x") if best else ("-", "-", "-")
        rest = (f"{ours['copy_share']:.1%}", row["launches"] or "?")
        verdict = "WRONG: " + "; ".join(ours["wrong"]) if ours["wrong"] else "ok"
        print(COLUMNS.format(row["name"], level, f"{ours['us']:.1f}", *peer, *rest, verdict), flush=True)


def passed(row: Record) -> bool:
    return "error" not in row and not any(ours["wrong"] for ours in row["ours"].values())


def summarise(rows: list[Record], levels: list[str]) -> Record:
    """Means over the memory-bound workloads that passed. Those of ratios are geometric."""
    counted = [row["ours"] for row in rows if row["workload"] in suite.MEMORY_BOUND and passed(row)]
    summary: Record = {"count": len(counted), "speedup": {}, "copy_share": {}, "time_ratio": {}}
    if not counted:
        return summary
    for level in levels:
        summary["copy_share"][level] = statistics.mean(ours[level]["copy_share"] for ours in counted)
        if counted[0][level]["speedup"]:
            summary["speedup"][level] = statistics.geometric_mean(ours[level]["speedup"] for ours in counted)
    for lower, higher in pairwise(levels):
        ratios = (ours[lower]["us"] / ours[higher]["us"] for ours in counted)
        summary["time_ratio"][f"{lower}/{higher}"] = statistics.geometric_mean(ratios)
    return summary


def print_summary(summary: Record) -> None:
    if summary["count"]:
        print(f"\nOver the {summary['count']} memory-bound cases that passed:")
    for level, share in summary["copy_share"].items():
        speedup = summary["speedup"].get(level)
        against_peers = f", geometric mean {speedup:.3f}x the best peer" if speedup else ""
        print(f"  {level}: mean {share:.1%} of the copy rate{against_peers}")
    for pair, ratio in summary["time_ratio"].items():
        print(f"  time of {pair}: geometric mean {ratio:.3f}")


def tune_levels(text: str) -> list[str]:
    if not set(text.split(",")) <= set(LEVELS):
        raise argparse.ArgumentTypeError(f"the levels are {', '.join(LEVELS)}")
    return [level for level in LEVELS if level in text.split(",")]


def choose_cases(names: list[str], rows: bool) -> list[Case]:
    if not rows:
        return [Case(name, name) for name in names]
    return [
        Case(f"{label} {length}", name, {"M": round(ROW_ELEMENTS / length), "N": length})
        for name, label in ROW_WORKLOADS.items()
        if name in names
        for length in suite.ROW_LENGTHS
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        type=suite.named,
        metavar="NAME",
        help="workloads, `memory` for the 14 memory-bound, `products` or `attentions`",
    )
    suite.add_json_option(parser, "bench.json")
    add("--tune", type=tune_levels, default=["quick"], metavar="LEVELS", help="such as off,quick,full")
    add("--no-peers", action="store_true", help="check against the first peer, but time only ours")
    add("--rows", action="store_true", help="softmax and layer norm over several row lengths, with no peers")
    options = parser.parse_args()
    names = [name for group in options.names for name in group] or list(suite.NAMES)
    options.cases = choose_cases(names, options.rows)
    if not options.cases:
        parser.error(f"--rows covers only {', '.join(ROW_WORKLOADS)}")
    return options


def main() -> int:
    options = parse_options()
    suite.require_pytorch()
    rows: list[Record] = []
    report: Record = {}
    print(COLUMNS.format(*HEADINGS), flush=True)
    for row, machine in measurements(options.cases, options.tune, not (options.no_peers or options.rows)):
        rows.append(row)
        print_row(row)
        report |= machine | {"workloads": rows, "summary": summarise(rows, options.tune)}
        suite.save(options.json, report)
    print_summary(report["summary"])
    return suite.conclude(report, [passed(row) for row in rows], options.json)


if __name__ == "__main__":
    sys.exit(main())

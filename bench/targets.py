#!/usr/bin/env python3
"""Times the cases of bench/programs against their targets, after checking each against its peer.

A NAME is a case, a topic, or a pattern such as 'attention_64_*'. The topics are:

training  the parts of a transformer's training step
sweep     attention, forward and backward, of many sizes beside cuDNN
long      the same for 131,072 tokens
window    the same with a window and capped scores, beside FlexAttention

All take turns in one process, as CUDA graphs. The status is 1 if a case fails, but not if it is only slow.
"""

import argparse
import fnmatch
import functools
import statistics
import sys

import suite
from suite import Record

MEAN_TARGETS = {"sweep": 0.95}  # of a topic's speedups
COMPILED_PEERS = {"compile", "flex"}


def speedup(row: Record) -> float:
    return float(min(row["peers_us"].values()) / row["us"])


def describe(row: Record) -> str:
    if "error" in row:
        return f"FAILED: {row['error']}"
    parts = [
        suite.against(speedup(row), row["target"]),
        ", ".join(f"{label} {us:.0f} us" for label, us in ({"ours": row["us"]} | row["peers_us"]).items()),
        f"{row['launches']} launches, {row['scratch_bytes'] / 1e6:.0f} MB, ready in {row['prepare_s']:.1f} s",
    ]
    if "error_ratio" in row:
        parts.append(f"error {row['error_ratio']:.2f}x")
    return "; ".join(parts + [f"WRONG: {complaint}" for complaint in row["wrong"]])


def summarise(rows: dict[str, Record]) -> dict[str, Record]:
    """For each topic, over the cases that passed."""
    topics: dict[str, list[Record]] = {}
    for row in filter(suite.passed, rows.values()):
        topics.setdefault(row["topic"], []).append(row)
    return {
        topic: {
            "count": len(members),
            "met": sum(speedup(row) >= (row["target"] or 0) for row in members),
            "speedup": statistics.geometric_mean(map(speedup, members)),
            "lowest": min(map(speedup, members)),
        }
        for topic, members in topics.items()
    }


def choose(topics: dict[str, str], words: list[str]) -> list[str]:
    """The cases that the words stand for, in the words' order."""
    chosen: list[str] = []
    for word in words:
        found = [name for name, topic in topics.items() if word == topic or fnmatch.fnmatch(name, word)]
        if not found:
            sys.exit(f"No case or topic is called `{word}`. The cases are {', '.join(topics)}.")
        chosen += found
    return list(dict.fromkeys(chosen))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], metavar="NAME", help="default: all")
    suite.add_json_option(parser, "targets.json")
    suite.add_tune_option(parser)
    suite.add_patience_option(parser)
    add("--no-compile", action="store_true", help="leave out torch.compile where there is another peer")
    add("--kernels", action="store_true", help="print the time and the schedule of each of our kernels")
    add("--source", action="store_true", help="only print the programs")
    add("--tiny", action="store_true", help="rehearse on the CPU at small sizes; the times mean nothing")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    suite.require_pytorch()
    from programs import CASES, contest

    names = choose({name: case.topic for name, case in CASES.items()}, options.names)
    if options.source:
        for case in map(CASES.__getitem__, names):
            print(*(f"size {size} = {value}" for size, value in case.sizes.items()), case.text(), sep="\n")
        return 0
    if not options.no_compile:
        jobs = [(name, options.tiny) for name in names if CASES[name].labels[-1] in COMPILED_PEERS]
        suite.fill_caches(contest.compile_peer, jobs)
    rows: dict[str, Record] = {}
    machine: Record = {}
    measure = functools.partial(contest.measure_case, options=options)
    for name, row in suite.in_worker(measure, names, options.patience):
        machine |= row.pop("machine", {})
        rows[name] = row | {"topic": CASES[name].topic, "target": CASES[name].target}
        print(f"{name:26} {describe(rows[name])}", *row.get("kernels", []), sep="\n", flush=True)
        suite.save(options.json, machine | {"cases": rows, "summary": summarise(rows)})
    for topic, summary in summarise(rows).items():
        mean = suite.against(summary["speedup"], MEAN_TARGETS.get(topic))
        print(
            "{}: {met} of {count} met; geometric mean {}, lowest {lowest:.3f}x".format(topic, mean, **summary)
        )
    return suite.conclude(machine, [suite.passed(row) for row in rows.values()], options.json)


if __name__ == "__main__":
    sys.exit(main())

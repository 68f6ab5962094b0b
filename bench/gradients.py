#!/usr/bin/env python3
"""Times derived backward passes beside PyTorch's, after checking our results against eager's.

layer_norm, add_rms_norm, softmax, cross_entropy, swiglu
     the workload's outputs, and the gradients of all its float inputs
mlp  one whole training step with AdamW, and the device memory that it takes

All take turns in one process, as CUDA graphs. The status is 1 if a case fails.
"""

import argparse
import functools
import os
import statistics
import sys

import suite
from suite import OPERATORS, Record, passed

CASES = (*OPERATORS, "mlp")


def peer_labels(name: str, options: argparse.Namespace) -> list[str]:
    """The first is the reference. backward.py says what each is."""
    if options.no_peers:
        return ["eager"]
    labels = ["eager", "compile", *(["compile+fused"] if name == "mlp" else [])]
    return labels + (["max-autotune", "joint"] if options.more_peers else [])


def compile_in_worker(name: str, label: str, tiny: bool) -> None:
    import backward  # PyTorch takes seconds to load, and only the workers need it

    backward.compile_peer(name, label, tiny)


def measure_in_worker(name: str, options: argparse.Namespace) -> Record:
    import backward

    return backward.measure_case(name, peer_labels(name, options), options)


def speedup(row: Record) -> float:
    return float(min(row["peers_us"].values()) / row["us"])


def describe(row: Record) -> str:
    if "error" in row:
        return f"FAILED: {row['error']}"
    parts = [f"{row['us']:.1f} us in {row['launches']} launches"]
    if row["peers_us"]:
        times = ", ".join(f"{label} {us:.1f}" for label, us in row["peers_us"].items())
        parts.append(f"{speedup(row):.3f}x the best of {times}")
    if row["memory_MB"]:
        parts.append("MB: " + ", ".join(f"{label} {size:.0f}" for label, size in row["memory_MB"].items()))
    return "; ".join(parts + [f"WRONG: {complaint}" for complaint in row["wrong"]])


def summarise(rows: dict[str, Record]) -> Record:
    """Over the operators that passed and met a peer."""
    speedups = [
        speedup(row) for name, row in rows.items() if name in OPERATORS and passed(row) and row["peers_us"]
    ]
    if not speedups:
        return {}
    return {"count": len(speedups), "speedup": statistics.geometric_mean(speedups), "lowest": min(speedups)}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="default: all")
    suite.add_json_option(parser, "gradients.json")
    suite.add_tune_option(parser)
    add("--no-peers", action="store_true", help="check against eager, but time only ours")
    add("--more-peers", action="store_true", help="also max-autotune, and both passes compiled as one graph")
    add("--kernels", action="store_true", help="print the time and the schedule of each of our kernels")
    add("--jobs", type=int, default=suite.PROCESSES, help="processes that compile peers")
    add("--tiny", action="store_true", help="rehearse on the CPU at small sizes; the times mean nothing")
    options = parser.parse_args()
    if not set(options.names) <= set(CASES):
        parser.error(f"the cases are {', '.join(CASES)}")
    suite.require_pytorch()
    options.names = options.names or list(CASES)
    return options


def main() -> int:
    options = parse_options()
    # A peer has few kernels, so a pool of compilers would take longer to start than it saves.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    jobs = [(name, label) for name in reversed(options.names) for label in peer_labels(name, options)[1:]]
    suite.fill_caches(compile_in_worker, [(*job, options.tiny) for job in jobs], options.jobs)
    rows: dict[str, Record] = {}
    machine: Record = {}
    measure = functools.partial(measure_in_worker, options=options)
    for name, row in suite.in_worker(measure, options.names):
        machine |= row.pop("machine", {})
        rows[name] = row
        print(f"{name:13} {describe(row)}", *row.get("kernels", []), sep="\n", flush=True)
        suite.save(options.json, machine | {"cases": rows, "summary": summarise(rows)})
    if summary := summarise(rows):
        print("Over {count} operators: geometric mean {speedup:.3f}x, lowest {lowest:.3f}x".format(**summary))
    return suite.conclude(machine, [passed(row) for row in rows.values()], options.json)


if __name__ == "__main__":
    sys.exit(main())

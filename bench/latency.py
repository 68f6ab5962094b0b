#!/usr/bin/env python3
"""Times the way from source to loaded kernels, without CUDA's own start-up, as `tcc --json` reports it.

Each figure comes from a fresh process: with a cold cache and no tuning, with a cold cache and quick tuning,
and with the cache that the last left behind. The status is 1 if a workload fails.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import suite

KINDS = ("cold", "quick", "warm")


def milliseconds(tcc: Path, name: str, tune: str, cache: str) -> float:
    arguments = (suite.WORKLOADS / f"{name}.tx", "--device", "cuda", "--tune", tune)
    report = suite.tcc(*arguments, command=tcc, TX_CACHE_DIR=cache)
    return float(report["compile_ms"] + report["tune_ms"])


def measure(tcc: Path, name: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as untuned, tempfile.TemporaryDirectory() as tuned:
        return {
            "cold": milliseconds(tcc, name, "off", untuned),
            "quick": milliseconds(tcc, name, "quick", tuned),
            "warm": milliseconds(tcc, name, "quick", tuned),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", type=suite.named, metavar="NAME", help="default: the 14 memory-bound workloads")
    suite.add_json_option(parser, "latency.json")
    add("--tcc", type=Path, default=suite.BUILD / "tcc", help="default: %(default)s")
    options = parser.parse_args()

    report: dict[str, object] = {}
    failed = False
    print(f"{'ms':20}" + "".join(f"{kind:>10}" for kind in KINDS))
    for name in [name for group in options.names for name in group] or suite.MEMORY_BOUND:
        try:
            times = measure(options.tcc, name)
        except (OSError, RuntimeError) as error:
            report[name], failed = {"error": str(error)}, True
            print(f"{name:20} FAILED: {error}", flush=True)
        else:
            report[name] = {f"{kind}_ms": ms for kind, ms in times.items()}
            cells = (f"{ms:10.1f}" for ms in times.values())
            print(f"{name:20}{''.join(cells)}", flush=True)
        suite.save(options.json, report)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

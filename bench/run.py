#!/usr/bin/env python3
"""Times the cases of bench/cases beside their PyTorch peers, after checking our results against a peer's.

A NAME is a case, a topic, or a pattern such as 'attention_64_*'. The topics are:

memory, products, attentions   the 30 workloads
gradients                      five of them forward and backward, and a perceptron's training step
rows, shapes, forward          other row lengths, other products, and attention of other sizes
shapes_tf32, shapes_f64        those products in TF32 and in f64
sweep, long, window            attention forward and backward
convolutions                   a seeded sweep of 100, against cuDNN
training, irregular, loops, dense, science, serving
                               programs as users write them, with targets
others                         more of those, with none

The status is 1 if a case fails, but not if it is only slow.
"""

import argparse
import contextlib
import fnmatch
import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import report
import suite
from suite import LEVELS, Record, Worker


def contest(function: str, *arguments: object) -> Any:
    """PyTorch takes seconds to load, which the workers spend side by side."""
    import contest

    return getattr(contest, function)(*arguments)


def choose(topics: dict[str, str], words: list[str]) -> list[str]:
    """The cases that the words stand for, in the words' order."""
    chosen: list[str] = []
    for word in words:
        found = [name for name, topic in topics.items() if word == topic or fnmatch.fnmatch(name, word)]
        if not found:
            sys.exit(f"No case or topic is called `{word}`. The cases are {', '.join(topics)}.")
        chosen += found
    return list(dict.fromkeys(chosen))


def measurements(
    workers: list[Worker], names: list[str], options: argparse.Namespace, folder: Path
) -> Iterator[tuple[str, Record]]:
    """The workers prepare and check a case each at once, and then time them one by one."""
    for first in range(0, len(names), len(workers)):
        wave = list(zip(workers, names[first:], strict=False))
        for worker, name in wave:
            worker.submit(contest, "begin", name, options, folder / name)
        rows = [worker.result() for worker, _ in wave]
        for (worker, name), row in zip(wave, rows, strict=True):
            yield name, row if "error" in row else row | worker.call(contest, "finish")


def kernels_of(options: argparse.Namespace, folder: Path, row: Record) -> list[str]:
    level, inputs = options.tune[0], folder / "inputs.safetensors"
    arguments = [folder / "program.tx", *suite.definitions(row["sizes"]), *(["-i", inputs] * inputs.exists())]
    arguments += row["flags"]
    return suite.describe_kernels(
        *arguments, "--seed=0", "--tune", level, patience=options.patience, TX_CACHE_DIR=str(folder / level)
    )


def time_kernels(
    rows: dict[str, Record], options: argparse.Namespace, folder: Path
) -> Iterator[tuple[str, list[str]]]:
    """Timing is little of what the command does, so several seldom disturb one another."""
    names = [name for name, row in rows.items() if "error" not in row]
    with ThreadPoolExecutor(options.jobs) as threads:
        yield from zip(
            names,
            threads.map(lambda name: kernels_of(options, folder / name, rows[name]), names),
            strict=True,
        )


def run(workers: list[Worker], options: argparse.Namespace, folder: Path) -> int:
    from cases import CASES
    from cases.case import COMPILED_PEERS

    topics = {name: case.topic for name, case in CASES.items()}
    names = choose(topics, options.names)
    if not options.no_peers and not options.no_compile:
        jobs = [
            (name, label, options.tiny)
            for name in names
            for label in CASES[name].labels()
            if label in COMPILED_PEERS
        ]
        suite.fill_caches(functools.partial(contest, "compile_peer"), jobs)
    for worker in workers:
        worker.await_start()
    machine = {} if options.tiny else workers[0].call(contest, "machine")
    rows: dict[str, Record] = {}
    assemble = functools.partial(
        report.assemble, machine | {"jobs": len(workers)}, options.tune[0], topics, rows
    )
    for name, row in measurements(workers, names, options, folder):
        rows[name] = row | {key: getattr(CASES[name], key) for key in ("topic", "target", "baseline")}
        print(f"{name:28} {report.describe(rows[name])}", flush=True)
        suite.save(options.json, assemble())
    report.print_summary(assemble())
    for name, kernels in time_kernels(rows, options, folder) if options.kernels else ():
        rows[name]["kernels"] = kernels
        print(name, *kernels, sep="\n", flush=True)
        suite.save(options.json, assemble())
    return suite.conclude(machine, [suite.passed(row) for row in rows.values()], options.json)


def print_sources(words: list[str]) -> int:
    from cases import CASES

    for name in choose({name: case.topic for name, case in CASES.items()}, words):
        print("#", name, *suite.definitions(CASES[name].sizes))
        print(CASES[name].text())
    return 0


def tune_levels(text: str) -> list[str]:
    """The figures are those of the first, so that is `quick` if it is among them."""
    if not set(text.split(",")) <= set(LEVELS):
        raise argparse.ArgumentTypeError(f"the levels are {', '.join(LEVELS)}")
    return [level for level in ("quick", "off", "full") if level in text.split(",")]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], metavar="NAME", help="default: all")
    suite.add_json_option(parser, "bench.json")
    suite.add_patience_option(parser)
    add("--tune", type=tune_levels, default=["quick"], metavar="LEVELS", help="such as off,quick,full")
    add("--no-peers", action="store_true", help="check against a peer, but time only ours")
    add("--no-compile", action="store_true", help="time no peer that torch.compile must build")
    add("--kernels", action="store_true", help="at the end, the time and the schedule of each of our kernels")
    add("--jobs", type=int, default=1, help="cases that are prepared at once, and so are each ready later")
    add("--source", action="store_true", help="only print the programs")
    add("--tiny", action="store_true", help="rehearse on the CPU at small sizes; the times mean nothing")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    suite.require_pytorch()
    if options.source:
        return print_sources(options.names)
    # A peer has few kernels, so a pool of compilers would take longer to start than it saves.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    warm_up = functools.partial(contest, "warm_up", options.tiny)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(Worker(options.patience, warm_up)) for _ in range(max(options.jobs, 1))
        ]
        return run(workers, options, Path(folder))


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Times the models of zoo.py under torch.compile: the back end "tx" beside Inductor, in bf16.

inference  a forward pass with no gradients, replayed as a CUDA graph on both sides
training   a forward and a backward pass, likewise
start      the first call of each, in a new process with empty caches

Our forward pass is checked against eager mode in f32, and may be twice as far from it as Inductor's.
The status is 1 if a case fails, but not if it is only slow.
"""

import argparse
import copy
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import suite
from suite import Record

suite.require_pytorch()
import torch  # noqa: E402

import measure  # noqa: E402
import tx.torch  # noqa: E402
import zoo  # noqa: E402

MODES = ("inference", "training")
TARGETS = {"inference": 1.15, "training": 1.05, "start": 3.0}
LOWEST = 0.9


def step_of(case: zoo.Case, side: str, mode: str, options: argparse.Namespace) -> Callable[[], Any]:
    if side == "tx":
        settings = {"fallback": False, "tune": options.tune}
        function = torch.compile(case.module, backend=tx.torch.backend, options=settings)
    else:
        function = torch.compile(case.module, backend="aot_eager" if options.tiny else "inductor")
    parameters = [each for each in case.module.parameters() if each.requires_grad]

    def step() -> Any:
        with torch.set_grad_enabled(mode == "training"):
            y = zoo.first(function(**case.inputs))
        return torch.autograd.grad(y, parameters, y.detach(), allow_unused=True) if y.requires_grad else y

    return step


def build(name: str, mode: str, options: argparse.Namespace) -> zoo.Case:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    device = "cpu" if options.tiny else "cuda"
    with torch.device(device):
        case = zoo.MODELS[name](options.tiny).to(device, torch.bfloat16)
    case.module.train(mode == "training")
    return case


def errors_of(case: zoo.Case, steps: dict[str, Callable[[], Any]]) -> dict[str, float]:
    exact = copy.deepcopy(case).to("cuda" if next(case.module.parameters()).is_cuda else "cpu", torch.float32)
    with torch.no_grad():
        expected = zoo.first(exact.module(**exact.inputs))
    return {side: float((step() - expected).norm() / expected.norm()) for side, step in steps.items()}


def race(name: str, mode: str, options: argparse.Namespace) -> Record:
    case = build(name, mode, options)
    steps = {side: step_of(case, side, mode, options) for side in ("tx", "peer")}
    for step in steps.values():
        step()
    errors = errors_of(case, steps) if mode == "inference" else {}
    if errors and not errors["tx"] <= 2 * errors["peer"] + 1e-3:
        return {"error": f"the relative errors are {errors}"}
    times = suite.time_once(steps) if options.tiny else measure.race(steps)
    return {"us": times, "errors": errors, "speedup": times["peer"] / times["tx"]}


def first_call(name: str, side: str, folder: str, options: argparse.Namespace) -> Record:
    os.environ.update(dict.fromkeys(("TX_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"), folder))
    step = step_of(build(name, "inference", options), side, "inference", options)
    began = time.perf_counter()
    step().cpu()
    return {"seconds": time.perf_counter() - began}


def in_new_process(options: argparse.Namespace, work: Callable[..., Record], *arguments: object) -> Record:
    with suite.Worker(options.patience) as worker:
        return worker.call(work, *arguments, options)


def start(name: str, options: argparse.Namespace) -> Record:
    seconds = {}
    for side in ("tx", "peer"):
        with tempfile.TemporaryDirectory() as folder:
            row = in_new_process(options, first_call, name, side, folder)
        if "error" in row:
            return row
        seconds[side] = row["seconds"]
    return {"seconds": seconds, "speedup": seconds["peer"] / seconds["tx"]}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"default: {' '.join(zoo.MODELS)}")
    parser.add_argument("--only", choices=TARGETS, action="append", help="default: all three")
    parser.add_argument(
        "--tiny", action="store_true", help="rehearse on the CPU, with no compiler as the peer"
    )
    suite.add_tune_option(parser)
    suite.add_patience_option(parser)
    suite.add_json_option(parser, "backend.json")
    options = parser.parse_args()
    if not set(options.names) <= set(zoo.MODELS):
        parser.error(f"the models are {', '.join(zoo.MODELS)}")
    return options


def main() -> int:
    options = parse_options()
    report: dict[str, dict[str, Record]] = {}
    for part in options.only or TARGETS:
        rows = report[part] = {}
        for name in options.names or zoo.MODELS:
            row = rows[name] = (
                in_new_process(options, race, name, part) if part in MODES else start(name, options)
            )
            print(
                f"{part:10} {name:13} {row.get('error') or suite.against(row['speedup'], None)}", flush=True
            )
            suite.save(options.json, report)
        speedups = [row["speedup"] for row in rows.values() if "error" not in row]
        if speedups:
            mean = suite.against(statistics.geometric_mean(speedups), TARGETS[part])
            lowest = suite.against(min(speedups), LOWEST if part in MODES else None)
            print(f"{part:10} mean {mean}, lowest {lowest}")
    return int(any("error" in row for rows in report.values() for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())

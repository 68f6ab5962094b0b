"""What the benchmarks share: which workloads there are, where the build is, and how cases are run."""

import argparse
import importlib.util
import json
import multiprocessing
import os
import subprocess
import sys
import timeit
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

Case = TypeVar("Case")
Record = dict[str, Any]

TOP = Path(__file__).resolve().parent.parent
WORKLOADS = TOP / "bench" / "workloads"
BUILD = Path(os.environ.get("TX_BUILD", TOP / "build"))
LEVELS = ("off", "quick", "full")

# The benchmarks measure this checkout's package, whatever is installed.
sys.path.insert(0, str(TOP / "python"))

MEMORY_BOUND = (
    "bias_gelu",
    "black_scholes",
    "adamw",
    "transpose_add",
    "rope",
    "heat",
    "softmax",
    "softmax_long",
    "layer_norm",
    "add_rms_norm",
    "cross_entropy",
    "column_stats",
    "cosine",
    "cumsum",
)
PRODUCTS = (
    "matmul",
    "matmul_f32",
    "matmul_fp8",
    "matmul_int8",
    "lm_head",
    "linear_gelu",
    "swiglu",
    "skinny",
    "gemv_int4",
    "conv",
    "nbody",
    "nearest",
)
ATTENTIONS = ("attention", "attention_causal", "attention_window", "attention_decode")
OPERATORS = ("layer_norm", "add_rms_norm", "softmax", "cross_entropy", "swiglu")  # of gradients.py
ROW_LENGTHS = (33, 1000, 4097, 32000, 100003)
GROUPS = {"memory": MEMORY_BOUND, "products": PRODUCTS, "attentions": ATTENTIONS}
NAMES = (*MEMORY_BOUND, *sorted({path.stem for path in WORKLOADS.glob("*.tx")} - set(MEMORY_BOUND)))


def named(word: str) -> tuple[str, ...]:
    """The workloads that a word on the command line stands for."""
    if word in GROUPS:
        return GROUPS[word]
    if word not in NAMES:
        raise argparse.ArgumentTypeError(f"no workload `{word}`; there are {', '.join((*GROUPS, *NAMES))}")
    return (word,)


def add_json_option(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument(
        "--json", type=Path, default=BUILD / name, metavar="FILE", help="default: %(default)s"
    )


def add_tune_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tune", choices=LEVELS, default="quick", help="default: %(default)s")


def require_pytorch() -> None:
    if not importlib.util.find_spec("torch"):
        sys.exit("The benchmark needs a GPU, and PyTorch with CUDA: pip install torch")


def output_of(*command: object, **environment: str) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(words, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{words[0]} ended with status {done.returncode}: {done.stderr.strip()}")
    return done


def tcc(*arguments: object, command: Path = BUILD / "tcc", **environment: str) -> Any:
    """The command's report."""
    return json.loads(output_of(command, *arguments, "--json", **environment).stdout)


def time_once(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """What a rehearsal has in place of a race."""
    return {label: 1e6 * timeit.timeit(call, number=1) for label, call in calls.items()}


def in_worker(measure: Callable[[Case], Record], cases: Iterable[Case]) -> Iterator[tuple[Case, Record]]:
    """A crash or an illegal address ends a process's use of CUDA, so a new worker takes over after one."""
    waiting = list(cases)
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            healthy = True
            while waiting and healthy:
                case = waiting.pop(0)
                try:
                    row = worker.submit(measure, case).result()
                except Exception as error:
                    traceback.print_exception(error)
                    row, healthy = {"error": f"{type(error).__name__}: {error}"}, False
                yield case, row


def save(path: Path, report: object) -> None:
    """Replaces the file whole, so that a run that is cut short leaves all that it had measured."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(report, indent=1) + "\n")
    draft.replace(path)


def conclude(machine: Record, passed: list[bool], path: Path) -> int:
    """Prints the last lines, and gives the exit status."""
    if "gpu" in machine:
        print(f"{machine['gpu']}, PyTorch {machine['torch']}, copy rate {machine['copy_GBps']:.0f} GB/s")
    print(f"{sum(passed)} passed, {passed.count(False)} failed; the figures are in {path}")
    return int(not all(passed))

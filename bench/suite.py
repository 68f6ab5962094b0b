"""What the benchmarks share: which workloads there are, where the build is, and how cases are run."""

import argparse
import contextlib
import faulthandler
import importlib.util
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import timeit
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

Case = TypeVar("Case")
Record = dict[str, Any]

TOP = Path(__file__).resolve().parent.parent
WORKLOADS = TOP / "bench" / "workloads"
BUILD = Path(os.environ.get("TX_BUILD", TOP / "build"))
LEVELS = ("off", "quick", "full")
PROCESSES = len(os.sched_getaffinity(0)) // 2  # that compile peers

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


def add_patience_option(parser: argparse.ArgumentParser) -> None:
    text = "give up on a case after this long; default: %(default)s"
    parser.add_argument("--patience", type=float, default=300, metavar="SECONDS", help=text)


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


def plan_of(path: Path, sizes: dict[str, int]) -> Record:
    plan = tcc(path, "--emit", "plan", *(f"-D{size}={value}" for size, value in sizes.items()))
    return {key: plan[key] for key in ("launches", "scratch_bytes")}


def describe_kernels(*arguments: object) -> list[str]:
    try:
        report = tcc(*arguments, "--bench")
    except RuntimeError as error:
        return [f"  the command failed: {error}"]
    form = "  {name:20} {kind:8} {run_us:8.1f} us {gb_per_s:5.0f} GB/s {tflop_per_s:4.0f} TFLOP/s  {schedule}"
    return [form.format(**kernel) for kernel in report["kernels"]]


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    """Empty, so that the tuning is this run's, and shared, so that the command lists the same schedules."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TX_CACHE_DIR"] = folder
        yield


def time_once(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """What a rehearsal has in place of a race."""
    return {label: 1e6 * timeit.timeit(call, number=1) for label, call in calls.items()}


def fill_caches(
    compile_peer: Callable[..., None], jobs: Sequence[tuple[Any, ...]], most: int = PROCESSES
) -> None:
    """Compiles all the peers at once. One that fails here fails again, and is reported, in its case."""
    if most < 2 or len(jobs) < 2:
        return
    began = time.perf_counter()
    with ProcessPoolExecutor(min(most, len(jobs)), multiprocessing.get_context("spawn")) as workers:
        for job in jobs:
            workers.submit(compile_peer, *job)
    print(f"The peers took {time.perf_counter() - began:.0f} s to compile.", flush=True)


def measure_in_time(measure: Callable[[Case], Record], case: Case, patience: float | None) -> Record:
    """Nothing interrupts the wait for a kernel that hangs, so the process ends, after saying where it was."""
    if patience:
        faulthandler.dump_traceback_later(patience, exit=True)
    try:
        return measure(case)
    finally:
        faulthandler.cancel_dump_traceback_later()


def in_worker(
    measure: Callable[[Case], Record], cases: Iterable[Case], patience: float | None = None
) -> Iterator[tuple[Case, Record]]:
    """A crash or an illegal address ends a process's use of CUDA, so a new worker takes over after one."""
    waiting = list(cases)
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            healthy = True
            while waiting and healthy:
                case = waiting.pop(0)
                try:
                    row = worker.submit(measure_in_time, measure, case, patience).result()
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


def against(speedup: float, target: float | None) -> str:
    verdict = f" ({'meets' if speedup >= target else 'MISSES'} {target})" if target else ""
    return f"{speedup:.3f}x{verdict}"


def passed(row: Record) -> bool:
    return "error" not in row and not row.get("wrong")


def conclude(machine: Record, passed: list[bool], path: Path) -> int:
    """Prints the last lines, and gives the exit status."""
    if "gpu" in machine:
        print(f"{machine['gpu']}, PyTorch {machine['torch']}, copy rate {machine['copy_GBps']:.0f} GB/s")
    print(f"{sum(passed)} passed, {passed.count(False)} failed; the figures are in {path}")
    return int(not all(passed))

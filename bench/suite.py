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
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any, Literal

Level = Literal["off", "quick", "full"]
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
OPERATORS = (
    "layer_norm",
    "add_rms_norm",
    "softmax",
    "cross_entropy",
    "swiglu",
)  # that have a case of their gradients
ROW_WORKLOADS = ("softmax", "softmax_long", "layer_norm")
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


def output_of(
    *command: object, patience: float | None = None, **environment: str
) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=os.environ | environment, capture_output=True, text=True, timeout=patience
    )
    if done.returncode:
        raise RuntimeError(f"{words[0]} ended with status {done.returncode}: {done.stderr.strip()}")
    return done


def tcc(*arguments: object, command: Path = BUILD / "tcc", **options: Any) -> Any:
    """The command's report."""
    return json.loads(output_of(command, *arguments, "--json", **options).stdout)


def definitions(sizes: dict[str, int]) -> list[str]:
    return [f"-D{size}={value}" for size, value in sizes.items()]


def plan_of(path: Path, sizes: dict[str, int], arch: str, *flags: str) -> Record:
    plan = tcc(path, "--emit", "plan", "--arch", arch, *definitions(sizes), *flags)
    return {key: plan[key] for key in ("launches", "scratch_bytes")}


def describe_kernels(*arguments: object, **options: Any) -> list[str]:
    try:
        report = tcc(*arguments, "--bench", **options)
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        return [f"  the command failed: {error}"]
    return [
        "  {name:20} {kind:8} {:8.1f} us {:5.0f} GB/s {:4.0f} TFLOP/s  {schedule}".format(
            *(float(kernel[key]) for key in ("run_us", "gb_per_s", "tflop_per_s")), **kernel
        )
        for kernel in report["kernels"]
    ]


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    """Empty, so that the tuning is this run's, and shared, so that the command lists the same schedules."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TX_CACHE_DIR"] = folder
        yield


def time_once(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """What a rehearsal has in place of a race."""
    return {label: 1e6 * timeit.timeit(call, number=1) for label, call in calls.items()}


def fill_caches(compile_peer: Callable[..., None], jobs: Sequence[tuple[Any, ...]]) -> None:
    """Compiles all the peers at once. One that fails here fails again, and is reported, in its case."""
    if PROCESSES < 2 or len(jobs) < 2:
        return
    began = time.perf_counter()
    with ProcessPoolExecutor(min(PROCESSES, len(jobs)), multiprocessing.get_context("spawn")) as workers:
        for job in jobs:
            workers.submit(compile_peer, *job)
    print(f"The peers took {time.perf_counter() - began:.0f} s to compile.", flush=True)


def in_time(patience: float | None, work: Callable[..., Record], *arguments: object) -> Record:
    """Nothing interrupts the wait for a kernel that hangs, so the process ends, after saying where it was."""
    if patience:
        faulthandler.dump_traceback_later(patience, exit=True)
    try:
        return work(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    """A process. A crash or an illegal address ends its use of CUDA, so after any failure it is replaced."""

    def __init__(self, patience: float | None, warm_up: Callable[[], object] = os.getpid) -> None:
        self.patience, self.warm_up = patience, warm_up
        self.start()

    def start(self) -> None:
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.pending: Future[Any] = self.process.submit(self.warm_up)

    def await_start(self) -> None:
        self.pending.result()

    def submit(self, work: Callable[..., Record], *arguments: object) -> None:
        self.pending = self.process.submit(in_time, self.patience, work, *arguments)

    def result(self) -> Record:
        try:
            row: Record = self.pending.result()
        except Exception as error:
            traceback.print_exception(error)
            self.process.shutdown()
            self.start()
            return {"error": f"{type(error).__name__}: {error}"}
        return row

    def call(self, work: Callable[..., Record], *arguments: object) -> Record:
        self.submit(work, *arguments)
        return self.result()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.shutdown(cancel_futures=True)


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

"""Runs suites through one pool, in the order given, and reports each failure and each suite as it ends."""

import collections
import functools
import shlex
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tests.runner import batch, cores

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
NOT_RUN = "not run"
SHIFT_LENGTH = 12  # tests for each start of a wrapper
MOST_FAILURES = 20  # jobs of a suite, after which the rest would only fill the log
SLOWEST_SHOWN = 8


class Skipped(Exception):
    pass


@dataclass(frozen=True)
class Result:
    name: str
    counts: dict[str, int]  # by verdict; a script has many tests
    detail: str
    seconds: float

    @property
    def verdict(self):
        return next((verdict for verdict in (FAILED, SKIPPED) if self.counts.get(verdict)), PASSED)


@dataclass
class Suite:
    """A job takes no arguments, and gives a list of results. Jobs may be made while others run."""

    name: str
    jobs: Iterable[Callable[[], list[Result]]]
    results: list[Result] = field(default_factory=list)
    unfinished: int = 1  # counting the making of its jobs
    seconds: float = 0

    @property
    def counts(self):
        return sum((collections.Counter(result.counts) for result in self.results), collections.Counter())


def clipped(text, most=4000):
    text = text.strip()
    return text if len(text) <= most else f"{text[: most // 2]}\n[...]\n{text[-most // 2 :]}"


def attempt(name, test):
    """A test fails by raising an exception."""
    began, verdict, detail = time.monotonic(), PASSED, ""
    try:
        test()
    except Skipped as reason:
        verdict, detail = SKIPPED, str(reason)
    except Exception as error:
        verdict, detail = FAILED, f"{type(error).__name__}: {error}"
    return Result(name, {verdict: 1}, detail, time.monotonic() - began)


def run_shift(tests):
    """A wrapper judges its process as a whole, so if anything is wrong, each test gets one to itself."""
    results = [attempt(*test) for test in tests]
    complaints = [
        f"status {ending.returncode} from {shlex.join(ending.args)}\n{clipped(ending.stderr)}"
        for ending in batch.close_wrapped()
        if ending.returncode
    ]
    complaints += [result.detail for result in results if result.verdict == FAILED]
    if not complaints:
        return results
    name = " and then ".join(name for name, _ in tests)
    whole = Result(name, {FAILED: 1}, "\n".join(complaints), sum(result.seconds for result in results))
    if len(tests) == 1:
        return [whole]
    singly = [result for test in tests for result in run_shift([test])]
    return singly if any(result.verdict == FAILED for result in singly) else [*singly, whole]


def jobs_of(tests, command):
    """From pairs of a name and a test. They go in shifts only if a wrapper is to start once for many."""
    tests, length = list(tests), SHIFT_LENGTH if batch.is_wrapped(command) else 1
    shifts = -(-len(tests) // length)
    # Dealt out, since tests of a like cost are neighbours.
    return [functools.partial(run_shift, tests[first::shifts]) for first in range(shifts)]


def tally(counts):
    rare = [f", {counts[verdict]} {verdict}" for verdict in (SKIPPED, NOT_RUN) if counts[verdict]]
    return f"{counts[PASSED]} passed, {counts[FAILED]} failed{''.join(rare)}"


def guarded(name, job):
    try:
        return job()
    except Exception:
        return [Result(name, {FAILED: 1}, traceback.format_exc(), 0)]


class Run:
    def __init__(self, verbose=False, seconds=float("inf")):
        """No job starts after so many seconds."""
        self.verbose, self.seconds, self.began = verbose, seconds, time.monotonic()
        self.suites, self.lock = [], threading.Lock()

    def elapsed(self):
        return time.monotonic() - self.began

    def run(self, suites, jobs):
        self.suites += suites
        with cores.pool(jobs) as pool:
            for suite in suites:
                self.record(suite, guarded(suite.name, functools.partial(self.submit, suite, pool)), 0)

    def submit(self, suite, pool):
        jobs = list(suite.jobs)
        suite.unfinished += len(jobs)
        for job in jobs:
            pool.submit(self.do, suite, job)
        return []

    def do(self, suite, job):
        began = self.elapsed()
        if began > self.seconds or sum(result.verdict == FAILED for result in suite.results) >= MOST_FAILURES:
            results = [Result(suite.name, {NOT_RUN: 1}, "", 0)]
        else:
            results = guarded(suite.name, job)
        self.record(suite, results, self.elapsed() - began)

    def record(self, suite, results, seconds):
        with self.lock:
            for result in results:
                if result.verdict != PASSED:
                    print(
                        f"{result.verdict.upper()} {suite.name}: {result.name}: {result.detail}", flush=True
                    )
                elif self.verbose and result.counts.get(PASSED):
                    print(f"passed {result.name}: {result.seconds:.1f} s", flush=True)
            suite.results += results
            suite.seconds += seconds
            suite.unfinished -= 1
            if not suite.unfinished and len(self.suites) > 1:
                print(f"at {self.elapsed():.0f} s, {suite.name}: {tally(suite.counts)}", flush=True)

    def show_times(self):
        results = [
            (result.seconds, suite.name, result.name) for suite in self.suites for result in suite.results
        ]
        print("\nThe slowest:")
        for seconds, suite, name in sorted(results, reverse=True)[:SLOWEST_SHOWN]:
            print(f"{seconds:6.0f} s  {suite}: {name}")
        print("\nEach suite, with the sum of its jobs' times:")
        for suite in self.suites:
            print(f"{suite.seconds:6.0f} s  {suite.name}: {tally(suite.counts)}")
        print(f"\nIn {self.elapsed():.0f} s: ", end="")

    def conclude(self):
        """The exit status."""
        counts = sum((suite.counts for suite in self.suites), collections.Counter())
        print(tally(counts), flush=True)
        return int(bool(counts[FAILED] or counts[NOT_RUN] or not counts[PASSED]))

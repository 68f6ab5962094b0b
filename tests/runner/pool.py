"""Runs suites through one pool, in the order given, and reports each failure and each suite as it ends."""

import collections
import fnmatch
import functools
import importlib.util
import os
import shlex
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tests.runner import batch, cores

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
NOT_RUN = "not run"
GROUP_LENGTH = 12  # tests for each start of a wrapper
MOST_FAILURES = 20  # jobs of a suite, after which the rest would only fill the log
SLOWEST_SHOWN = 8
AND_THEN = " and then "


class Skipped(Exception):
    pass


def need(*packages):
    for package in packages:
        if not importlib.util.find_spec(package):
            raise Skipped(f"{package} is not installed")


@dataclass(frozen=True)
class Result:
    name: str
    counts: dict[str, int]  # by verdict; a script has many tests
    detail: str
    seconds: float

    @property
    def verdict(self):
        return next((verdict for verdict in (FAILED, SKIPPED, NOT_RUN) if self.counts.get(verdict)), PASSED)


@dataclass
class Suite:
    """A job takes no arguments, and gives a list of results. Jobs may be made while others run."""

    name: str
    jobs: Iterable[Callable[[], list[Result]]]
    repeat: str = ""  # a command that runs it again, and takes --only
    tells_skips: bool = False  # whether each skip is printed with its reason, or only counted
    results: list[Result] = field(default_factory=list)
    unfinished: int = 1  # counting the making of its jobs
    seconds: float = 0

    @property
    def counts(self):
        return sum((collections.Counter(result.counts) for result in self.results), collections.Counter())


def clipped(text, most=4000):
    """For compute-sanitizer, which may say the same of each of a million threads."""
    text = text.strip()
    return text if len(text) <= most else f"{text[: most // 2]}\n[...]\n{text[-most // 2 :]}"


def chosen(tests, patterns):
    """Of pairs that begin with a name. A pattern may match all of it, or any part between slashes."""

    def is_chosen(name):
        return any(fnmatch.filter([name, *name.split("/")], pattern) for pattern in patterns)

    return [test for test in tests if not patterns or is_chosen(test[0])]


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


def run_group(tests):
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
    name = AND_THEN.join(name for name, _ in tests)
    whole = Result(name, {FAILED: 1}, "\n".join(complaints), sum(result.seconds for result in results))
    if len(tests) == 1:
        return [whole]
    singly = [result for test in tests for result in run_group([test])]
    return singly if any(result.verdict == FAILED for result in singly) else [*singly, whole]


def jobs_of(tests, command=()):
    """From pairs of a name and a test. They go in groups only if a wrapper is to start once for many."""
    tests, length = list(tests), GROUP_LENGTH if batch.is_wrapped(command) else 1
    groups = -(-len(tests) // length)
    # Interleaved, since tests of a like cost are neighbours.
    return [functools.partial(run_group, tests[first::groups]) for first in range(groups)]


def tally(counts):
    rare = [f", {counts[verdict]} {verdict}" for verdict in (SKIPPED, NOT_RUN) if counts[verdict]]
    return f"{counts[PASSED]} passed, {counts[FAILED]} failed{''.join(rare)}"


def guarded(name, job):
    try:
        return job()
    except Exception:
        return [Result(name, {FAILED: 1}, traceback.format_exc(), 0)]


class Run:
    def __init__(self, verbose=False, seconds=float("inf"), tells_suites=True):
        """No job starts after so many seconds."""
        self.verbose, self.seconds, self.began = verbose, seconds, time.monotonic()
        self.tells_suites, self.suites, self.lock = tells_suites, [], threading.Lock()

    def elapsed(self):
        return time.monotonic() - self.began

    def run(self, suites, jobs):
        self.suites += suites
        pool = cores.pool(jobs)
        try:
            for suite in suites:
                self.record(suite, guarded(suite.name, functools.partial(self.submit, suite, pool)), 0)
            pool.shutdown()
        except KeyboardInterrupt:
            self.lock.acquire()  # so that no job that is killed is told as a failure
            batch.kill_all()
            os._exit(130)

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
            suite.results += results
            suite.seconds += seconds
            suite.unfinished -= 1
            for result in results:
                self.tell(suite, result)
            if not suite.unfinished:
                self.finish(suite)

    def tell(self, suite, result):
        skips = result.counts.get(SKIPPED) and suite.tells_skips
        if result.verdict == FAILED or skips or self.verbose:
            detail = result.detail and f": {result.detail}"
            print(f"{result.verdict.upper()} {suite.name}: {result.name}{detail}", flush=True)
        if result.verdict == FAILED and suite.repeat:
            names = [] if result.name == suite.name else result.name.split(AND_THEN)
            only = "".join(f" --only {shlex.quote(name)}" for name in names)
            print(f"To repeat it: {suite.repeat}{only}\n", flush=True)

    def finish(self, suite):
        if not suite.counts:
            suite.results.append(Result(suite.name, {FAILED: 1}, "it ran no test", 0))
            self.tell(suite, suite.results[-1])
        if self.tells_suites:
            print(f"{suite.name}: {tally(suite.counts)} ({suite.seconds:.0f} s)", flush=True)

    def show_slowest(self):
        results = [
            (result.seconds, suite.name, result.name) for suite in self.suites for result in suite.results
        ]
        print("\nThe slowest:")
        for seconds, suite, name in sorted(results, reverse=True)[:SLOWEST_SHOWN]:
            print(f"{seconds:6.0f} s  {suite}: {name}")

    def conclude(self):
        """The exit status."""
        counts = sum((suite.counts for suite in self.suites), collections.Counter())
        if self.tells_suites:
            bad = [suite.name for suite in self.suites if suite.counts[FAILED] or suite.counts[NOT_RUN]]
            outcome = f"these failed: {' '.join(bad)}" if bad else "no suite failed"
            print(f"\nIn {self.elapsed():.0f} s, {outcome}")
        print(tally(counts), flush=True)
        return int(bool(counts[FAILED] or counts[NOT_RUN] or not counts[PASSED]))


def run_tests(name, tests, options):
    """A tool's one suite. Gives the exit status."""
    run = Run(options.verbose, tells_suites=False)
    run.run([Suite(name, jobs_of(tests, options.command), tells_skips=True)], options.jobs)
    return run.conclude()

"""Jobs that start a program which has many tests, and read from its output how they went."""

import collections
import contextlib
import functools
import os
import re
import shlex
import subprocess
import time

from tests.runner import batch, cores
from tests.runner.pool import FAILED, PASSED, SKIPPED, Result

PYTEST_FOUND_NONE = 5


def count_reported(stdout, stderr):
    """From a line such as pytest's last, or else from a line for each test."""
    totals = re.findall(r"(?m)^(?:programs: )?\d+ (?:passed|failed|skipped|error|agreed).*", stdout)
    if not totals:
        return {PASSED: stdout.count("passed: "), SKIPPED: stdout.count("SKIPPED: ")}
    found = {word: int(count) for count, word in re.findall(r"(\d+) (\w+)", totals[-1])}
    return {
        PASSED: found.get("passed", 0) + found.get("agreed", 0),
        FAILED: sum(found.get(word, 0) for word in ("failed", "error", "errors", "wrong", "broken")),
        SKIPPED: found.get("skipped", 0),
    }


def count_criterion(asked, stdout, stderr):
    """Its totals leave out the tests that were skipped, and those that crashed in their teardown pass."""
    totals = re.search(r"Tested: (\d+) \| Passing: (\d+)", stderr)
    if not totals:
        return {}
    tested, passed = map(int, totals.groups())
    crashed = stderr.count("during its setup or teardown")
    return {PASSED: passed, FAILED: max(tested - passed, crashed), SKIPPED: asked - tested}


def count_seeds(stdout, stderr):
    return {PASSED: len(re.findall(r"(?m)^Executed ", stderr))}


def outcome(words, timeout):
    try:
        return batch.run_alone(words, os.environ, timeout)
    except subprocess.TimeoutExpired as late:
        said = [(part or b"").decode(errors="replace") for part in (late.stdout, late.stderr)]
        return f"none after {timeout} s", *said


def run_script(name, words, count, timeout, is_pinned):
    began = time.monotonic()
    with contextlib.nullcontext() if is_pinned else cores.unpinned():
        status, stdout, stderr = outcome(words, timeout)
    counts = collections.Counter(count(stdout, stderr))
    all_skipped = "pytest" in words and status == PYTEST_FOUND_NONE and counts[SKIPPED]
    if (status != 0 and not all_skipped) or counts[FAILED] or not any(counts.values()):
        counts[FAILED] = max(counts[FAILED], 1)
        detail = f"status {status} from {shlex.join(words)}\n{stdout}{stderr}".strip()
    else:
        detail = "".join(f"\n    {line}" for line in stdout.splitlines() if line.startswith("SKIPPED"))
    return [Result(name, counts, detail, time.monotonic() - began)]


def script(name, words, timeout, count=count_reported, is_pinned=False):
    return functools.partial(run_script, name, [str(word) for word in words], count, timeout, is_pinned)

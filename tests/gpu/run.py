"""Runs the tests that need a GPU, from a build or from `make bundle`'s folder. It needs no make.

    run                                   the short form, which is `make test-gpu`
    run --long 'attention*' random        some suites of the long form
    run --build build/bundle              on a machine that cannot build
    run --build build/bundle -- bench/all any other command, with that folder's programs and libraries

The status is 1 if a test fails or is not run.
"""

import argparse
import collections
import fnmatch
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.kernels import accept
from tests.runner import batch, cores
from tests.runner.suites import FAILED, PASSED, SKIPPED, Result, Run, Suite, clipped

TOP = Path(__file__).resolve().parents[2]
MMA = "--set TX_TENSOR_CORES=mma"
PRODUCTS = "--only 'matmul*' --only 'attention*'"

# accept.py's arguments in the short form and in the long one. Those with the longest tests come first.
ACCEPTED = {
    "deferred": ("deferred --only plan --only 0", "deferred"),
    "workloads": ("workloads", "workloads"),
    "templates": ("templates", "templates"),
    "templates-mma": (f"templates {MMA} {PRODUCTS}",) * 2,
    "gradients": ("gradients --count 20 --schedules 0,7 -- --tune off", "gradients --count 100"),
    "skeletons": ("skeletons", "skeletons --every-schedule"),
    "attention": ("attention --schedules 0,7", "attention --every-schedule --count 100"),
    "attention-mma": (f"attention {MMA} --schedules 7", f"attention {MMA} --every-schedule"),
    "products": ("products --count 60", "products --every-schedule --count 200"),
    "products-mma": (f"products {MMA} --count 60 --schedules 0,7", f"products {MMA} --count 100"),
    "bundles": ("bundles --count 40", "bundles --count 200"),
    "files": ("files", "files"),
}
SANITIZED = {
    "deferred": (None, "deferred"),
    "templates": ACCEPTED["templates"],
    "templates-mma": ACCEPTED["templates-mma"],
    "attention": ("attention --schedules 0 --count 0 --only 0 --stride 2", "attention --schedules 0"),
    "skeletons": ("skeletons --schedules 0",) * 2,
    "products-mma": (None, f"products {MMA} --schedules 0 --count 40"),
}
RANDOM_PROGRAMS, RANDOM_SHARD = (400, 3000), 50
MODELS = ("llama", "int4", "gpt2", "resnet18")
NEEDS_THE_CARD = ("endurance", "replay")  # they read how much memory is free
TEST_SECONDS, SCRIPT_SECONDS = (200, 900), (280, 1800)

# ---- Scripts, which count their own tests


def counts_in(output):
    """From a line such as pytest's last, or else from a line for each test."""
    totals = re.findall(r"(?m)^(?:programs: )?\d+ (?:passed|failed|skipped|agreed).*", output)
    counts = collections.Counter({PASSED: output.count("passed: "), SKIPPED: output.count("SKIPPED: ")})
    if not totals:
        return counts
    found = {word: int(count) for count, word in re.findall(r"(\d+) (\w+)", totals[-1])}
    return {
        PASSED: found.get("passed", 0) + found.get("agreed", 0),
        FAILED: sum(found.get(word, 0) for word in ("failed", "error", "errors", "wrong", "broken")),
        SKIPPED: found.get("skipped", 0),
    }


def run_script(name, words, options):
    began, limit = time.monotonic(), SCRIPT_SECONDS[options.long]
    try:
        status, *said = batch.run_alone(words, os.environ, limit)
    except subprocess.TimeoutExpired as late:
        status, said = (
            f"none after {limit} s",
            [(part or b"").decode(errors="replace") for part in (late.stdout, late.stderr)],
        )
    counts = counts_in(said[0])
    all_skipped = "pytest" in words and status == 5 and counts[SKIPPED]
    if (status != 0 and not all_skipped) or not any(counts.values()):
        counts[FAILED] = max(counts[FAILED], 1)
        detail = "\n".join(
            [f"status {status} from {shlex.join(words)}", clipped(said[0], 24000), clipped(said[1])]
        )
    else:
        detail = "".join(f"\n    {line}" for line in said[0].splitlines() if line.startswith("SKIPPED"))
    return [Result(name, counts, detail, time.monotonic() - began)]


def script(name, options, *words):
    return functools.partial(run_script, name, [str(word) for word in words], options)


def on_any_core(job):
    """For a long job that now and then has work for many threads."""

    def freed():
        own = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cores.ALL)
        try:
            return job()
        finally:
            os.sched_setaffinity(0, own)

    return freed


# ---- The suites


def c_programs(options, alone):
    names = [
        path.stem for path in sorted(TOP.glob("tests/gpu/*.c")) if (path.stem in NEEDS_THE_CARD) == alone
    ]
    return [on_any_core(script(name, options, options.build / "tests/gpu" / name)) for name in names]


def models(options):
    more = ("--tiny", "--device", "cpu", "--prompt", 3, "--steps", 2) if options.rehearse else ()
    words = (
        sys.executable,
        TOP / "tests/system/models/full_size.py",
        "--tune",
        "quick" if options.long else "off",
    )
    return [on_any_core(script(name, options, *words, *more, name)) for name in MODELS]


def uses_a_gpu(path):
    text = path.read_text()
    return path.parent.name == "gpu" or bool(re.search(r'importorskip\("torch"\)', text) and "cuda" in text)


def pytests(options):
    pytest = (sys.executable, "-m", "pytest", "-n", 2, "-p", "no:cacheprovider", "--tb=short")
    pytest += ("-o", f"faulthandler_timeout={TEST_SECONDS[options.long]}")  # which shows where one hangs
    paths = filter(uses_a_gpu, sorted(TOP.glob("tests/**/test_*.py")))
    return [on_any_core(script(path.name, options, *pytest, path)) for path in paths]


def cases(options):
    words = (sys.executable, "-m", "tests.conformance.run", *["products"] * options.rehearse)
    command = ("--", options.command, "--device", "cuda", "--tune", "off")
    folders = ("cases",) if options.rehearse else ("cases", "large")
    return [
        script(folder, options, *words, "--cases", TOP / "tests/conformance" / folder, *command)
        for folder in folders
    ]


def random_programs(options):
    """The shards' seeds are far enough apart for those that are not counted."""
    total, count = (4, 4) if options.rehearse else (RANDOM_PROGRAMS[options.long], RANDOM_SHARD)
    words = (sys.executable, "-m", "tests.random.run", "--no-shrink", "--jobs", 1, "--count", count)
    return [
        script(f"from seed {first}", options, *words, "--first", first, "--", options.command)
        for first in range(0, 2 * total, 2 * count)
    ]


def accepted(arguments, options, *wrapper):
    own, _, more = arguments.partition(" -- ")
    if options.rehearse:
        own, more = f"{own} --tiny --count 1 --stride 40", "--tune off"
    own += f" --timeout {TEST_SECONDS[options.long]}"
    parsed = accept.parse_options([*shlex.split(own), "--", *wrapper, str(options.command), *more.split()])
    return accept.jobs(parsed.suite, parsed)


def sanitized(tool, arguments, options):
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not program:
        return [lambda: [Result(tool, {SKIPPED: 1}, "compute-sanitizer is not installed", 0)]]
    return accepted(arguments, options, program, "--tool", tool, "--error-exitcode", "9")


def shared_suites(options):
    """The longest jobs first, so that short ones fill the cores at the end."""
    yield Suite("models", models(options))
    yield Suite("pytest", pytests(options))
    yield Suite("programs", c_programs(options, alone=False))
    yield Suite("cases", cases(options))
    plain = [Suite(name, accepted(forms[options.long], options)) for name, forms in ACCEPTED.items()]
    yield from plain[:1]
    for name, forms in SANITIZED.items():
        for tool in ("racecheck", "memcheck") if forms[options.long] else ():
            yield Suite(f"{tool}-{name}", sanitized(tool, forms[options.long], options))
    yield Suite("random", random_programs(options))
    yield from plain[1:]


# ---- The command line


def use_build(build):
    """A bundle's libraries are in `lib`."""
    os.environ.update(TX_BUILD=str(build), TX_LIBRARY=str(build / "libtx.so"), PYTHON=sys.executable)
    os.environ.setdefault("TX_CACHE_DIR", str(build / "cache"))
    if (build / "lib").is_dir():
        os.environ["LD_LIBRARY_PATH"] = ":".join(
            filter(None, [str(build / "lib"), os.getenv("LD_LIBRARY_PATH")])
        )


def share_the_machine():
    """Or JAX takes most of the card, and PyTorch's threads spin on every core."""
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", OMP_NUM_THREADS="2", PYTHONUNBUFFERED="1")


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="may have wildcards; default: all")
    add("--without", action="append", default=[], metavar="SUITE")
    add("--list", action="store_true", help="name the suites, and run nothing")
    add("--long", action="store_true", help="every schedule, and more random programs")
    add("--rehearse", action="store_true", help="a few tests of each suite, on the simulator")
    add("--build", type=Path, default=os.environ.get("TX_BUILD", TOP / "build"), metavar="FOLDER")
    add("--jobs", type=int, default=len(cores.ALL))
    add("--within", type=float, default=float("inf"), metavar="SECONDS", help="start no job later than this")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_intermixed_args(sys.argv[1:end])
    options.other, options.build = sys.argv[end + 1 :], options.build.resolve()
    options.command = options.build / ("tcc-sim-batch" if options.rehearse else "tcc-batch")
    return options


def matching(suites, patterns):
    names = [suite.name for suite in suites]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            sys.exit(f"error: no suite is named {pattern}; there are {', '.join(names)}")
    return {name for pattern in patterns for name in fnmatch.filter(names, pattern)}


def main():
    options = parse_options()
    use_build(options.build)
    if options.other:
        os.execvp(options.other[0], options.other)
    share_the_machine()
    alone, shared = [Suite("alone", c_programs(options, alone=True))], list(shared_suites(options))
    chosen = matching(alone + shared, options.suites or ["*"]) - matching(alone + shared, options.without)
    if options.list:
        print(*(suite.name for suite in alone + shared if suite.name in chosen), sep="\n")
        return 0
    if not options.command.exists():
        sys.exit(f"error: there is no {options.command}; `make bundle` builds all that is needed")
    os.chdir(TOP)
    run = Run(seconds=options.within)
    run.run([suite for suite in alone if suite.name in chosen], 1)
    run.run([suite for suite in shared if suite.name in chosen], options.jobs)
    run.show_times()
    return run.conclude()


if __name__ == "__main__":
    sys.exit(main())

"""Runs the suites of tests/suites.py on a build. It builds nothing; `make test` builds and then calls this.

    python3 -m tests                                     the usual suites, and the GPU's if there is one
    python3 -m tests unit 'cases-*' --only '*softmax*'   some tests of some suites
    python3 -m tests gpu --build build/bundle            on a machine that cannot build
    python3 -m tests --build build/bundle -- bench/all   any command, on that folder's programs and libraries

The status is 1 if a test fails or is not run, or if a suite has no test.
"""

import fnmatch
import os
import shlex
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tests.paths import BUILD, TOP
from tests.runner import arguments
from tests.runner.kinds import Setting
from tests.runner.pool import SKIPPED, Result, Run, Suite
from tests.suites import HOST, SANITIZED, SUITES

# On a GPU, for the usual form and for the long one.
TEST_SECONDS, SCRIPT_SECONDS = (200, 900), (280, 1800)
JOBS_OF_RANKS = 3

# ---- Which suites


def has_gpu():
    return bool(subprocess.run([sys.executable, TOP / "scripts/driver_major.py"], capture_output=True).stdout)


def is_on_gpu(name):
    return name.startswith("gpu/")


def matching(patterns, names):
    """`gpu` stands for `gpu/*`."""
    found = set()
    for pattern in patterns:
        if not (own := fnmatch.filter(names, pattern) + fnmatch.filter(names, f"{pattern}/*")):
            sys.exit(f"error: no suite is named {pattern}; there are {', '.join(names)}")
        found.update(own)
    return found


def chosen_rows(options):
    rows = [row for row in SUITES if row.arguments(options.form) is not None]
    names = [row.name for row in rows]
    usual = ["gpu"] if options.rehearse else ["gpu", *(row.name for row in HOST if row.name in names)]
    wanted = matching(options.suites or usual, names)
    if options.sanitize:
        twins = wanted & {row.name for row in SANITIZED}
        wanted = wanted - twins | matching(
            [f"sanitized/{name}" for name in twins] if options.suites else ["sanitized"], names
        )
    wanted -= matching(options.without, names)
    return [row for row in rows if row.name in wanted]


# ---- How they run


def use_build(build):
    """A bundle's libraries are in `lib`."""
    os.environ.update(TX_BUILD=str(build), TX_LIBRARY=str(build / "libtx.so"))
    os.environ.setdefault("TX_CACHE_DIR", str(build / "cache"))
    if (build / "lib").is_dir():
        paths = [str(build / "lib"), os.getenv("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))


def setting_of(name, options):
    setting = Setting(options.build, options.jobs, options.only, kernel_command="tcc-sim")
    if name.startswith("sanitized/"):
        build = options.build / "sanitized"
        prefix = ("env", f"TX_BUILD={build}", f"TX_CACHE_DIR={build}/cache", "tests/support/sanitized")
        return replace(setting, build=build, prefix=prefix)
    if is_on_gpu(name):
        is_long = options.form == "long"
        return replace(
            setting,
            kernel_command="tcc-sim-batch" if options.rehearse else "tcc-batch",
            test_seconds=TEST_SECONDS[is_long],
            script_seconds=SCRIPT_SECONDS[is_long],
            rehearse=options.rehearse,
        )
    return setting


def repeating(name, options):
    words = [sys.executable, "-m", "tests", name]
    words += ["--build", str(options.build)] * (options.build != (TOP / "build").resolve())
    words += {"usual": [], "sampled": ["--sample"], "long": ["--long"]}[options.form]
    return shlex.join(words + ["--rehearse"] * options.rehearse).replace(f"{TOP}/", "")


def suite_of(row, options):
    def jobs():
        yield from row.kind(shlex.split(row.arguments(options.form)), setting_of(row.name, options))

    # A GPU is seldom at hand, so what was left out there is worth a line.
    return Suite(row.name, jobs(), repeating(row.name, options), tells_skips=is_on_gpu(row.name))


def run_on_gpu(run, suites, jobs):
    # Or JAX takes most of the card, and PyTorch's threads spin on every core.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", OMP_NUM_THREADS="2")
    alone = [suite for suite in suites if suite.name.startswith("gpu/alone")]
    # A rank that waits for another spins through its time slice, which among many processes slows them all.
    of_ranks = [suite for suite in suites if suite.name in ("gpu/ranks", "gpu/cases-mesh", "gpu/marks")]
    run.run(alone, 1)
    run.run([suite for suite in suites if suite not in alone + of_ranks], jobs)
    run.run(of_ranks, min(jobs, JOBS_OF_RANKS))


def run_suites(suites, options):
    run = Run(options.verbose, options.within, tells_suites=len(suites) > 1)
    host, gpu = ([suite for suite in suites if is_on_gpu(suite.name) == side] for side in (False, True))
    if gpu and not (options.suites or options.rehearse or has_gpu()):
        absent = Result("all", {SKIPPED: 1}, "there is no GPU", 0)
        host, gpu = [Suite("gpu", [lambda: [absent]], tells_skips=True), *host], []
    run.run(host, options.jobs)
    run_on_gpu(run, gpu, options.jobs)
    if gpu or options.verbose:
        run.show_slowest()
    return run.conclude()


# ---- The command line


def parse_options():
    parser = arguments.parser("tests", __doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="may have wildcards; `gpu` and `sanitized` are groups")
    add("--without", action="append", default=[], metavar="SUITE")
    add("--only", action="append", default=[], metavar="PATTERN", help="of tests; for pytest, its -k")
    add("--list", action="store_true", help="name the suites, and run nothing")
    add("--sample", dest="form", action="store_const", const="sampled", help="only a part of the longest")
    add(
        "--long",
        dest="form",
        action="store_const",
        const="long",
        help="on a GPU, every schedule and more seeds",
    )
    add("--sanitize", action="store_true", help="the sanitized suites, in place of their plain twins")
    add("--rehearse", action="store_true", help="a few tests of each GPU suite, on the simulator")
    add("--build", type=Path, default=BUILD, metavar="FOLDER")
    add("--within", type=float, default=float("inf"), metavar="SECONDS", help="start no job later than this")
    parser.set_defaults(form="usual")
    options = arguments.parse(parser, sys.argv[1:])
    options.build = options.build.resolve()
    return options


def main():
    options = parse_options()
    use_build(options.build)
    if options.command:
        os.execvpe(options.command[0], options.command, os.environ | {"PYTHON": sys.executable})
    rows = chosen_rows(options)
    if options.list:
        print(*(row.name for row in rows), sep="\n")
        return 0
    if not options.build.is_dir():
        sys.exit(f"error: there is no {options.build}; `make test` or `make bundle` builds what is needed")
    os.chdir(TOP)
    os.environ["PYTHONUNBUFFERED"] = "1"  # so that a script that is killed has said how far it came
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return run_suites([suite_of(row, options) for row in rows], options)


if __name__ == "__main__":
    sys.exit(main())

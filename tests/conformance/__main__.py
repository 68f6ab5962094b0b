"""Runs the conformance cases of the .tx language against any implementation.

    python3 -m tests.conformance -- build/tcc --device cpu
    python3 -m tests.conformance indices 'scan_*' -- build/tcc-batch --device cuda --tune off

Each case runs as `COMMAND TMP/case.tx ARGS -o TMP/out.safetensors`. A NAME is a case or a file of cases,
without `.tx`, and may have wildcards. The exit status is 0 only if some case ran and none failed.
"""

import sys
from pathlib import Path

from tests.conformance import case
from tests.runner import arguments
from tests.runner.pool import chosen, run_tests


def main():
    parser = arguments.parser("tests.conformance", f"{__doc__}\n{case.__doc__}")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--cases", type=Path, default=Path(__file__).with_name("cases"), metavar="FOLDER")
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS")
    options = arguments.parse(parser, sys.argv[1:])
    if not options.command:
        parser.error("give the command after --")
    tests = case.case_tests(options.cases, options.command, options.timeout)
    for name in options.names:
        if not chosen(tests, [name]):
            parser.error(f"no case is named {name}")
    return run_tests("cases", chosen(tests, options.names), options)


if __name__ == "__main__":
    sys.exit(main())

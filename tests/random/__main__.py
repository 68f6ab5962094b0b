"""Compares the kernels of seeded random programs with the reference, and shrinks those that fail.

    python3 -m tests.random --count 3000 -- build/tcc-sim      until so many agree
    python3 -m tests.random --count 3000 -- build/tcc-batch    on a GPU, many to a process
    python3 -m tests.random --marks -- build/tcc               with random marks, on 2 to 6 ranks of one GPU
    python3 -m tests.random --first 17 --count 1 --print       one program
    python3 -m tests.random --file small.tx -- build/tcc       one that was kept

A failure is written to --keep as a small .tx with its data. The command is build/tcc-sim unless one is given.
"""

import collections
import itertools
import random
import re
import sys
from concurrent.futures import FIRST_COMPLETED, wait
from pathlib import Path

from tests.paths import BUILD
from tests.random.judge import AGREED, judge, settings, under_a_limit, write_case
from tests.random.marks import marked_program
from tests.random.programs import random_program
from tests.random.shrink import shrink
from tests.runner import arguments, cores

MOST_UNJUDGED = 0.25  # of the programs, or a fault could hide among them


def likeness(verdict):
    """What a smaller program must show too, so that shrinking does not slip to another fault."""
    return verdict.kind, re.match(r"status -?\d+|", verdict.detail)[0]


def keep(text, verdict, stem, options):
    if options.shrink:
        text = shrink(text, lambda small: likeness(judge(options.command, small)) == likeness(verdict))
    stem.parent.mkdir(parents=True, exist_ok=True)
    variables = [f"{name}={value}" for name, value in settings(text)[0].items()]
    words = [*variables, *options.command, *write_case(text, stem), "--check"]
    again = judge(options.command, text)
    detail = again.detail if again.is_failure else f"only the first time: {verdict.detail}"
    return f"{text}{' '.join(words)}\n{detail}\n"


def try_program(name, text, options):
    verdict = judge(options.command, text)
    if verdict.is_failure:
        print(
            f"{verdict.kind.upper()} {name}\n{keep(text, verdict, options.keep / name, options)}", flush=True
        )
    elif options.verbose:
        print(f"{verdict.kind} {name} {verdict.detail}", flush=True)
    return verdict


def try_seed(seed, options):
    text = options.generate(seed)
    if seed % options.limit_every == 0:
        text = under_a_limit(options.command, text, random.Random(seed).choice((0, 0, 0.2, 0.5, 0.9)))
    return try_program(f"seed{seed}", text, options)


def try_seeds(options):
    """Until enough agree, enough fail, or too many have been tried."""
    last = options.first + round(options.count / (1 - MOST_UNJUDGED))
    seeds, verdicts, running = iter(range(options.first, last)), [], set()
    with cores.pool(options.jobs) as pool:
        while True:
            wanted = options.count - sum(verdict.kind == AGREED for verdict in verdicts)
            if sum(verdict.is_failure for verdict in verdicts) < options.failures:
                for seed in itertools.islice(seeds, min(wanted, options.jobs) - len(running)):
                    running.add(pool.submit(try_seed, seed, options))
            if not running:
                return verdicts
            done, running = wait(running, return_when=FIRST_COMPLETED)
            verdicts += [future.result() for future in done]


def tally(words):
    return ", ".join(f"{count} {word}" for word, count in collections.Counter(words).most_common())


def parse_options():
    parser = arguments.parser("tests.random", __doc__)
    add = parser.add_argument
    add("--first", type=int, default=0, metavar="SEED")
    add("--count", type=int, default=100)
    add("--failures", type=int, default=5, help="stop after so many")
    add("--limit-every", type=int, default=3, metavar="N", help="every Nth seed gets a memory limit")
    add("--marks", dest="generate", action="store_const", const=marked_program, default=random_program)
    add("--file", type=Path, action="append", help="in place of seeds")
    add("--keep", type=Path, default=BUILD / "random", metavar="FOLDER")
    add("--no-shrink", dest="shrink", action="store_false")
    add("--print", action="store_true", help="the programs, and run nothing")
    options = arguments.parse(parser, sys.argv[1:])
    options.command = [*(options.command or [str(BUILD / "tcc-sim")]), "--device", "cuda"]
    return options


def main():
    options = parse_options()
    if options.print:
        print("\n".join(options.generate(options.first + at) for at in range(options.count)), end="")
        return 0
    files = [try_program(path.stem, path.read_text(), options) for path in options.file or []]
    verdicts = files or try_seeds(options)
    agreed = [verdict for verdict in verdicts if verdict.kind == AGREED]
    print("programs:", tally(verdict.kind for verdict in verdicts))
    print("kernels that agreed:", tally(kernel["kind"] for one in agreed for kernel in one.report["kernels"]))
    return int(any(verdict.is_failure for verdict in verdicts) or len(agreed) < (len(files) or options.count))


if __name__ == "__main__":
    sys.exit(main())

"""Calls the command under test. Each test is given `tcc`, which makes such a call, and a folder."""

import functools
import itertools
import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from tests.runner import batch


def definitions(sizes):
    """There may be options among them."""
    return [word for size in sizes.split() for word in ((size,) if size.startswith("--") else ("-D", size))]


def write_program(folder, text):
    (folder / "program.tx").write_text(text)
    return folder / "program.tx"


def call(command, variables, timeout, *arguments):
    """Standard output. A failure tells all that it takes to repeat the call."""
    words, environment = [*command, *map(str, arguments)], dict(each.split("=", 1) for each in variables)
    try:
        done = batch.run(words, os.environ | environment, timeout)
        if done.returncode == 0:
            return done.stdout
        outcome, said = f"status {done.returncode}", [done.stdout, done.stderr]
    except subprocess.TimeoutExpired:
        outcome, said = f"no end after {timeout:g} s", []
    texts = [Path(word).read_text() for word in words if word.endswith("/program.tx")]
    lines = [f"{outcome} from {shlex.join([*variables, *words])}", *(text.strip() for text in texts + said)]
    raise AssertionError("\n".join(lines))


def run_test(test, options):
    with tempfile.TemporaryDirectory() as folder:
        test(functools.partial(call, options.command, options.set, options.timeout), Path(folder))


@functools.cache
def plan_for(command, variables, text, sizes):
    with tempfile.TemporaryDirectory() as folder:
        path = write_program(Path(folder), text)
        return json.loads(
            call(command, variables, 120, path, *definitions(sizes), "--emit", "plan", "--json")
        )


def planner(options):
    """The command without its wrapper, which has nothing to watch."""
    words = itertools.dropwhile(lambda word: not Path(word).name.startswith("tcc"), options.command)
    return functools.partial(plan_for, tuple(words), tuple(options.set))

"""What the command lines of the entry point and of the tools have in common."""

import argparse

from tests.runner import cores


def parser(module, description):
    made = argparse.ArgumentParser(
        f"python3 -m {module}", description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    made.add_argument("--jobs", type=int, default=len(cores.ALL), metavar="N")
    made.add_argument("--verbose", action="store_true", help="a line for each result")
    return made


def parse(parser, words):
    """The words after `--` are the options' `command`."""
    end = words.index("--") if "--" in words else len(words)
    options = parser.parse_intermixed_args(words[:end])
    options.command = words[end + 1 :]
    return options

"""The commands that cannot run as they are written, in a test that is quick and needs no GPU or network."""

import fnmatch
import functools
import importlib.util
import itertools
import re
import shlex
import subprocess
import sys

from tests.paths import TOP

FOR_DEVELOPERS = "is one of the tests' own commands"
BEFORE_THE_NAME = re.compile(r"\w+=.*|sudo|env|time|nice|timeout|\d+|do|then")

# The first that matches gives the reason, or None to run it after all.
NOT_RUN = {
    r"apt(-get)? ": "installs system packages",
    r"pip install ": "downloads packages",
    r"python3 -m venv ": "is only for pip",
    r"make .*PREFIX=/": "installs outside the test's folder",
    r"hf download ": "downloads a checkpoint; a small random one stands in for it",
    r"examples/(chat|text_to_tokens)\.py": "needs the published tokenizer",
    r"(python3 )?bench/\w+\.py .*--tiny|tcc exported/": (
        None if importlib.util.find_spec("torch") else "needs PyTorch"
    ),
    r"make bench|(python3 )?bench/(?!publish)|build/bench/|\S*tcc .*--device cuda": "needs a GPU",
    r"python3 -m tests|(python3 )?tests/|\.ci/|build/(?!tcc |tcc-sim |examples/)": FOR_DEVELOPERS,
    r"make .*\b(BUILD|CC|CFLAGS)=": "builds everything again",
}
QUICK_TARGETS = r"all|run|install|uninstall|build/tcc(-sim)?|build/examples/\w+"

# What is added to a command, after the word that matches.
SMALLER = {
    r"examples/llama\.tx": "-D S=32",
    r"build/examples/train .*": "--steps 2 --batch 1 --layers 1 --width 24 --positions 8 --vocabulary 3000",
    r"examples/digits\.py": "--steps 4",
    r"softmax\.tx(?= .*(--check|--bench))": "-D M=8",
}


def simple_commands(command):
    """The words of each, without what may come before its name."""
    lexer = shlex.shlex(command.replace("\\\n", " ").replace("\n", "\n;"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for is_operator, words in itertools.groupby(lexer, lambda word: word in ("&&", "||", "|", ";", "&")):
        if not is_operator:
            yield list(itertools.dropwhile(BEFORE_THE_NAME.fullmatch, words))


def make_targets(words):
    if words[:1] != ["make"]:
        return []
    pairs = itertools.pairwise(words)
    return [word for before, word in pairs if before != "-C" and not re.match(r"-|\w+=|\d+$", word)]


def reason_to_skip(command):
    for words in simple_commands(command):
        for pattern, reason in NOT_RUN.items():
            if re.match(pattern, " ".join(words) + " "):
                return reason
        if not all(re.fullmatch(QUICK_TARGETS, target) for target in make_targets(words)):
            return FOR_DEVELOPERS
    return None


def smaller(command):
    for pattern, addition in SMALLER.items():
        command = re.sub(pattern, rf"\g<0> {addition}", command)
    return command


@functools.cache
def rules():
    """From make's database, since a dry run would still carry out every line that calls make."""
    database = subprocess.run(["make", "-pq", "Makefile"], cwd=TOP, capture_output=True, text=True).stdout
    return [rule.replace("%", "*") for rule in re.findall(r"(?m)^([^\s#:%][^\s:]*):(?!=)", database)]


def said_by(*arguments):
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=TOP, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_options(words, name, manual):
    for option in re.findall(r"(?<= )--[\w-]+", " ".join(words)):
        assert re.search(rf"{option}(?![\w-])", manual), f"{name} has no option {option}"


def check_make(words):
    targets = make_targets(words)
    for target in targets:
        known = target.startswith("build/") or any(fnmatch.fnmatch(target, rule) for rule in rules())
        assert known, f"the Makefile has no target {target}"
    group = "gpu/" * any(target.startswith("test-gpu") for target in targets)
    for word in words:
        if word.startswith("SUITES="):
            said_by("tests", "--list", *(group + name for name in word.removeprefix("SUITES=").split()))


def check_spelling(words):
    """Without running a command, sees that its targets, scripts, suites and options exist."""
    check_make(words)
    own = words[: words.index("--")] if "--" in words else words
    paths = [word for word in own if re.fullmatch(r"(bench|examples|tests|\.ci)/[\w./-]+", word)]
    for path in paths:
        assert (TOP / path).exists(), f"there is no {path}"
    if own[:3] == ["python3", "-m", "tests"]:
        said_by(*own[2:], "--list")
    elif " ".join(own).startswith("python3 -m tests."):
        check_options(own, own[2], said_by(own[2], "--help"))
    elif paths and paths[0] in own[:2] and own[0] in (paths[0], "python3"):
        script = (TOP / paths[0]).read_text() + (TOP / "bench/suite.py").read_text() * ("bench/" in paths[0])
        check_options(own, paths[0], script)

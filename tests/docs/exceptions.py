"""The commands that cannot run as they are written, in a test that is quick and needs no GPU or network."""

import fnmatch
import functools
import re
import shlex
import subprocess

from pages import TOP

# The first that matches gives the reason.
NOT_RUN = {
    r"(sudo )?apt(-get)? ": "installs system packages",
    r"pip install ": "downloads packages",
    r"python3 -m venv ": "is only for pip",
    r".*PREFIX=/": "installs outside the test's folder",
    r"hf download ": "downloads a checkpoint; a small random one stands in for it",
    r"examples/chat\.py": "needs the published tokenizer",
    r"(python3 )?bench/\w+\.py --tiny": "needs PyTorch",
    r"make bench|(python3 )?bench/(?!publish)|build/bench/|\S*tcc .*--device cuda": "needs a GPU",
    r"(python3 )?tests/|\.ci/|build/(?!tcc |tcc-sim |examples/)": "is a part of the test suite",
}
QUICK_TARGETS = r"all|run|install|uninstall|build/tcc(-sim)?|build/examples/\w+"

# What is added to a command, after the word that matches.
SMALLER = {
    r"examples/llama\.tx": "-D S=32",
    r"examples/digits\.py": "--steps 4",
    r"softmax\.tx(?= .*(--check|--bench))": "-D M=8",
}


def words_of(command):
    """Without the settings of variables before it."""
    words = shlex.split(command.replace("\\\n", " "), comments=True)
    while words and re.match(r"\w+=", words[0]):
        del words[0]
    return words


def make_targets(words):
    found = re.match(r"(sudo )?make\b([^&|;]*)", " ".join(words))
    arguments = re.sub(r"-C \S+|\w+=.*", "", found[2]).split() if found else []
    return [word for word in arguments if not word.startswith("-")]


def reason_to_skip(command):
    words = words_of(command)
    line = " ".join(words) + " "
    reason = next((reason for pattern, reason in NOT_RUN.items() if re.match(pattern, line)), None)
    if not reason and not all(re.fullmatch(QUICK_TARGETS, target) for target in make_targets(words)):
        return "is a part of the test suite"
    return reason


def smaller(command):
    for pattern, addition in SMALLER.items():
        command = re.sub(pattern, rf"\g<0> {addition}", command)
    return command


@functools.cache
def rules():
    """From make's database, since a dry run would still carry out every line that calls make."""
    database = subprocess.run(["make", "-pq", "Makefile"], cwd=TOP, capture_output=True, text=True).stdout
    return [rule.replace("%", "*") for rule in re.findall(r"(?m)^([^\s#:%][^\s:]*):(?!=)", database)]


def check_spelling(command):
    """What can be known of a command without running it: that its targets, scripts and options exist."""
    words = words_of(command)
    for target in make_targets(words):
        known = target.startswith("build/") or any(fnmatch.fnmatch(target, rule) for rule in rules())
        assert known, f"the Makefile has no target {target}"
    own = words[: words.index("--")] if "--" in words else words
    paths = [word for word in own if re.fullmatch(r"(bench|examples|tests|\.ci)/[\w./-]+", word)]
    for path in paths:
        assert (TOP / path).exists(), f"there is no {path}"
    if paths and paths[0] in own[:2] and own[0] in (paths[0], "python3"):
        script = (TOP / paths[0]).read_text() + (TOP / "bench/suite.py").read_text() * ("bench/" in paths[0])
        for option in re.findall(r"(?<= )--[\w-]+", " ".join(own)):
            assert re.search(rf"{option}(?![\w-])", script), f"{paths[0]} has no option {option}"

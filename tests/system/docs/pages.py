"""Finds the examples in the manual."""

import re
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.paths import TOP

PAGES = [TOP / "README.md", *sorted((TOP / "docs").rglob("*.md"))]
MAN_PAGE = TOP / "man/tcc.1.in"
FENCED = re.compile(r"(?ms)^ *(?P<fence>```+|~~~+) *(?P<language>\S*)[^\n]*\n(?P<text>.*?)^ *(?P=fence) *$")


@dataclass(frozen=True)
class Example:
    """A block, or one command of a block."""

    page: Path
    line: int
    language: str
    text: str
    shown: str | None = None  # the output under a command

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def is_whole_command(text):
    done = subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True)
    return not done.stderr and not text.endswith("\\\n")


def commands(page, first_line, text):
    pending = ""
    for line, words in enumerate(text.splitlines(keepends=True), first_line):
        pending += words if pending or words.strip()[:1] not in ("", "#") else ""
        if pending and is_whole_command(pending):
            yield Example(page, line + 1 - pending.count("\n"), "sh", pending.strip())
            pending = ""
    if pending:
        yield Example(page, first_line, "sh", pending)


def transcript(page, first_line, text):
    """Each command follows `$ `, and its output follows it."""
    for match in re.finditer(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text):
        yield Example(page, first_line + text.count("\n", 0, match.start()), "sh", match[1], match[2])


def split(page, line, language, text):
    if language == "sh":
        return commands(page, line, text)
    if language == "console" and text.startswith("$ "):
        return transcript(page, line, text)
    return [Example(page, line, language, text)]


def markdown_examples(page):
    source = page.read_text()
    for block in FENCED.finditer(source):
        line = 1 + source.count("\n", 0, block.start("text"))
        yield from split(page, line, block["language"], textwrap.dedent(block["text"]))


def man_examples(page):
    """A program is named in the sentence before it."""
    source = page.read_text()
    for block in re.finditer(r"(?ms)(?:(\w+\.tx):\n(?:\.\w+\n){2})?^\.EX\n(.*?)^\.EE", source):
        line, text = 1 + source.count("\n", 0, block.start(2)), block[2].replace("\\-", "-")
        if block[1]:
            yield Example(page, line, "tx", f"# {block[1]}\n{text}")
        else:
            yield from commands(page, line, text.replace("@COMMAND@", "tcc"))


def examples(page):
    return list(man_examples(page) if page == MAN_PAGE else markdown_examples(page))


def prose(page):
    return FENCED.sub("", page.read_text())

"""The statements of a program that is being written, and their names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .values import INNER_NAMES, OUTER_NAMES, TYPE_NAMES

_RESERVED = "size type input weights state output def return for import and or not if else while in as"
_TAKEN = f"{_RESERVED} scan mesh inf nan pi true false model"
_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*")
_CALLED = re.compile(r"(\w+)\(")
_DEFINITIONS = {
    match[1]: match[0]
    for match in re.finditer(r"(?m)^def (\w+).*", Path(__file__).with_name("definitions.tx").read_text())
}


@dataclass(frozen=True)
class Statement:
    target: str
    text: str
    origin: object  # what it was written for


class Listing:
    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self._counts = dict.fromkeys([*_TAKEN.split(), *TYPE_NAMES.values()], 1)

    def is_free(self, name: str) -> bool:
        return name not in self._counts

    def new_name(self, wish: str, rank: int) -> str:
        """It is in lower case, so that it is never that of a size. A scalar's is never that of an index."""
        stem = re.sub(r"[^a-z0-9]+", "_", wish.lower()).strip("_")
        name = stem = stem if stem[:1].isalpha() else f"layer_{stem}".rstrip("_")
        while name in self._counts or (not rank and name in [*OUTER_NAMES, *INNER_NAMES]):
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 1
        return name

    def needed_for(self, results: Iterable[str]) -> tuple[list[Statement], set[str]]:
        """The statements that those names depend on, and all the words in them."""
        words, needed = set(results), []
        for statement in reversed(self.statements):
            if statement.target in words:
                needed.append(statement)
                words.update(_WORD.findall(statement.text))
        return needed[::-1], words


def definitions_for(statements: Iterable[Statement]) -> list[str]:
    called = {name for statement in statements for name in _CALLED.findall(statement.text)}
    return [text for name, text in _DEFINITIONS.items() if name in called]

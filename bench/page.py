"""Reads and rewrites the tables and sentences of a Markdown page, and leaves the rest as it is."""

import re
import string
from collections.abc import Iterable, Sequence

Row = dict[str, str]


class PageError(Exception):
    """The page lacks what is asked of it, or the figures are not fit for it."""


def number(cell: str) -> float:
    """The value of a cell such as `1,040` or `1.05x`."""
    return float(cell.replace(",", "").rstrip("x%"))


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip()[1:-1].split("|")]


def table_lines(rows: Iterable[Sequence[str]]) -> str:
    return "".join("|" + "".join(f" {cell} |" if cell else " |" for cell in row) + "\n" for row in rows)


def new_table(columns: dict[str, bool], rows: Iterable[Sequence[str]]) -> str:
    """Each column's name comes with whether it is set to the right."""
    return table_lines([list(columns), ["---" + ":" * right for right in columns.values()], *rows])


def sentence_pattern(form: str) -> str:
    """Matches what the format gives, however it is wrapped."""
    pattern = ""
    for literal, field, _, _ in string.Formatter().parse(form):
        pattern += re.escape(literal).replace(r"\ ", r"\s") + (f"(?P<{field}>[^\n|]+?)" if field else "")
    return pattern


class Page:
    """A table is known by its section and its first column's name, and a sentence by its format."""

    def __init__(self, text: str) -> None:
        self.text = text

    def _find(self, section: str, pattern: str, what: str) -> re.Match[str]:
        extent = re.search(rf"(?ms)^#+ {re.escape(section)}\n.*?(?=^## |\Z)", self.text)
        found = extent and re.compile(pattern, re.M).search(self.text, *extent.span())
        if not found:
            raise PageError(f"the section '{section}' has no {what}")
        return found

    def _find_table(self, section: str, corner: str) -> re.Match[str]:
        pattern = rf"^(?P<head>\| {re.escape(corner)} \|.*)\n\| --.*\n(?P<body>(?:\|.*\n)*)"
        return self._find(section, pattern, f"table of '{corner}'")

    def _find_sentence(self, section: str, form: str) -> re.Match[str]:
        return self._find(section, sentence_pattern(form), f"sentence '{form}'")

    def _replace(self, found: re.Match[str], group: str, text: str) -> None:
        self.text = self.text[: found.start(group)] + text + self.text[found.end(group) :]

    def table(self, section: str, corner: str) -> list[Row]:
        found = self._find_table(section, corner)
        names = cells(found["head"])
        return [dict(zip(names, cells(line), strict=True)) for line in found["body"].splitlines()]

    def set_table(self, section: str, corner: str, rows: Iterable[Sequence[str]]) -> None:
        self._replace(self._find_table(section, corner), "body", table_lines(rows))

    def set_subsection(self, section: str, title: str, body: str) -> None:
        """A new one comes last in its section."""
        found = self._find(section, rf"(?s)(?P<part>^### {re.escape(title)}\n.*?(?=^### |\Z)|\Z)", "end")
        self._replace(found, "part", f"### {title}\n\n{body}\n")

    def update_rows(self, section: str, corner: str, changes: dict[str, Row]) -> None:
        """The changes are by the text of a row's first cell, and then by column."""
        rows = self.table(section, corner)
        if unknown := changes.keys() - {row[corner] for row in rows}:
            raise PageError(f"the section '{section}' has no row for {', '.join(sorted(unknown))}")
        self.set_table(section, corner, [list((row | changes.get(row[corner], {})).values()) for row in rows])

    def sentence(self, section: str, form: str) -> Row:
        return self._find_sentence(section, form).groupdict()

    def set_sentence(self, section: str, form: str, /, **values: object) -> None:
        found = self._find_sentence(section, form)
        # From the last, so that the places of the others hold.
        for _, field, specification, _ in reversed(list(string.Formatter().parse(form))):
            if field:
                self._replace(found, field, format(values[field], specification or ""))

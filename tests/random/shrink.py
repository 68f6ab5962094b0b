"""Makes a failing program small. Most edits give text that does not compile, which is quickly seen."""

import json
import re

from tests.random.judge import run_reference

OPERATOR = re.compile(r",|\?\?| (?:and|or|[-+*/%&|^<>=!@]+) ")
DEFINITION = re.compile(r"(?:output )?(\w+)(?:\[.*?\])? [+:]?= ")


def joined(lines):
    return "".join(line + "\n" for line in lines)


def statements(text):
    """One a line, but for what is within braces."""
    return [part for line in text.splitlines() for part in re.split(r"; (?![^{]*})", line)]


def without_unused(lines):
    """From the last line up, so that a whole chain goes at once."""
    kept = []
    for line in reversed(lines):
        name = re.match(r"(?:input |weights |def |size )?(\w+)", line)
        if not name or name[1] in ("output", "state", "for", "mesh") or is_needed(name[1], kept, lines):
            kept.insert(0, line)
    return kept


def is_needed(name, later, lines):
    is_state = any(line.startswith(f"state {name}:") for line in lines)
    return is_state or re.search(rf"\b{name}\b", joined(later))


def earlier_outputs(lines):
    """The first value that is wrong is nearest to the cause."""
    plain = [re.sub(r"^state ", "input ", line) for line in lines]
    for at, line in enumerate(lines):
        if name := DEFINITION.match(line):
            yield [*(line for line in plain[: at + 1] if not line.startswith("output")), f"output {name[1]}"]


def fewer_lines(lines):
    for at in reversed(range(1, len(lines))):
        yield lines[:at] + lines[at + 1 :]


def values_as_inputs(lines):
    for at in reversed(range(len(lines))):
        if not (name := DEFINITION.match(lines[at])) or re.fullmatch(r"\w+ = \w+", lines[at]):
            continue
        done = run_reference(joined([*lines[: at + 1], f"output probe = {name[1]}"]))
        for output in json.loads(done.stdout)["outputs"] if done.returncode == 0 else []:
            for flavour in ("whole", "real") if output["name"] == "probe" else ():
                given = f"{flavour}{100 + len(joined(lines))}"
                declaration = f"input {given}: {output['type']}{output['shape'] or ''}"
                yield [*lines[:at], declaration, f"{name[1]} = {given}", *lines[at + 1 :]]


def groups(line):
    """Where each call, reduction, read or parenthesis starts, opens and ends. Outer ones come first."""
    found, opened, starts = [], [], {}
    for at, letter in enumerate(line):
        if letter in "([":
            opened.append(at)
        elif letter in ")]" and opened:
            opening = opened.pop()
            starts[at + 1] = starts.get(opening, re.search(r"\w*$", line[:opening]).start())
            found.append((starts[at + 1], opening, at + 1))
    return sorted(found, key=lambda group: group[0] - group[2])


def parts(text):
    """Each operand, and all that stands before or after each operator."""
    flat = text
    for _, opening, end in groups(text):
        flat = flat[:opening] + "_" * (end - opening) + flat[end:]
    cuts = [match.span() for match in OPERATOR.finditer(flat)]
    starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(text)]
    spans = [
        *zip(starts, ends, strict=True),
        *((0, end) for end in ends),
        *((at, len(text)) for at in starts),
    ]
    return list(dict.fromkeys(text[start:end].strip() for start, end in spans))


def simpler_texts(line, first):
    for part in parts(line[first:]):
        yield line[:first] + part
    for start, opening, end in groups(line):
        inside = parts(line[opening + 1 : end - 1])
        if start >= first and line[opening] == "(":
            yield from (line[:start] + part + line[end:] for part in inside)
            yield from (line[: opening + 1] + part + line[end - 1 :] for part in inside)
        if start >= first:
            yield line[:start] + "1" + line[end:]


def simpler_expressions(lines):
    for at in reversed(range(len(lines))):
        if left := DEFINITION.match(lines[at]):
            yield from (
                [*lines[:at], line, *lines[at + 1 :]] for line in simpler_texts(lines[at], left.end())
            )


def smaller_numbers(lines):
    """Everywhere at once, since an extent is written in many places."""
    body = joined(lines[1:])
    for number in sorted(
        {int(digits) for digits in re.findall(r"(?<![\w.])\d+(?![\w.])", body)}, reverse=True
    ):
        for smaller in (size for size in (1, 2, 9, 16, 17, 64, 65, 129, 257) if size < number):
            yield [lines[0], *re.sub(rf"(?<![\w.]){number}(?![\w.])", str(smaller), body).splitlines()]


def plainer_options(lines):
    for option in (r" TX_\S+", " --tf32", r" --memory \d+", r" --steps \d+", r"(?<=--schedule )[1-9]\d*"):
        for match in re.finditer(option, lines[0]):
            rest = "0" * match[0].isdigit() + lines[0][match.end() :]
            yield [lines[0][: match.start()] + rest, *lines[1:]]


EDITS = (
    earlier_outputs,
    fewer_lines,
    values_as_inputs,
    simpler_expressions,
    smaller_numbers,
    plainer_options,
)


def weight(lines):
    """Computing counts for more than declaring."""
    computed = [line for line in lines if not re.match(r"input |weights |state |\w+ = \w+$", line)]
    numbers = re.findall(r"\b\d+\b", joined(lines))
    return len(joined(computed)), len(joined(lines)), sum(map(int, numbers))


def shrink(text, fails):
    """`fails` says whether a text still shows the fault. No edit of the result does."""
    best, tried = statements(text), set()

    def improves(lines):
        if weight(lines) >= weight(best) or joined(lines) in tried:
            return False
        tried.add(joined(lines))
        return fails(joined(lines))

    while True:
        before = best
        for edit in EDITS:
            while better := next(filter(improves, map(without_unused, edit(best))), None):
                best = better
        if best is before:
            return joined(best)

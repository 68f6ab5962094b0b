"""Vim and VS Code colour the words that the compiler knows, and no others."""

import json
import re
import shutil
import subprocess

import pytest

from tests.paths import TOP

VIM, VSCODE = TOP / "editors/vim", TOP / "editors/vscode"


def words(path, pattern):
    found = {word for each in re.findall(pattern, (TOP / path).read_text()) for word in each.split("|")}
    assert found, f"{path} has nothing like {pattern}"
    return found


KEYWORDS = words("frontend/syntax/lexer.l", r"(?m)^([a-z]+) +return ") | {"in"}  # within brackets
REFUSED = words("frontend/syntax/lexer.l", r"(?m)^([a-z|]+) +REFUSE")
TYPES = words("ir/type.c", r'\[TX_\w+\] = \{(?:\.name = )?"(\w+)"')
CONSTANTS = words("frontend/semantics/scope.c", r'\{"(\w+)", TX_')
REDUCTIONS = words("frontend/lower/reduction.c", r'\{"(\w+)", TX_COMBINE')
FUNCTIONS = (
    words("frontend/semantics/operator.c", r'(?:OPERATOR|FUNCTION)\("([a-z]\w*)"')
    | words("frontend/lower/builtin.c", r'\{"(\w+)", \d')
    | words("frontend/lower/call.c", r'tx_calls_builtin\(l, call, "(\w+)"')
    | words("frontend/std.tx", r"(?m)^def ([a-z]\w*)")
) - KEYWORDS

# A line, and the kind of its last word or number.
SAMPLES = {
    **dict.fromkeys(KEYWORDS, "keyword"),
    **dict.fromkeys(REFUSED, "refused"),
    **dict.fromkeys(TYPES, "type"),
    **dict.fromkeys(CONSTANTS, "constant"),
    **{f"{word}[": "builtin" for word in REDUCTIONS},
    **{f"{word}(": "builtin" for word in FUNCTIONS},
    **dict.fromkeys(["3", "1_000", "0xff", "2.", ".5", "1e-5", "2.e3"], "number"),
    **dict.fromkeys(
        ["x1", "sizes", "scan = ", "mesh = ", "my_exp(", "mean = ", "model.output", "h[0].type"], None
    ),
    "x # input": "comment",
    '"a#for"': "string",
}


def last_word(line):
    return re.search(r"\w\W*$", line).start()


def vscode_patterns():
    (grammar,) = json.loads((VSCODE / "package.json").read_text())["contributes"]["grammars"]
    return json.loads((VSCODE / grammar["path"]).read_text())["patterns"]


def test_the_lists_are_the_languages():
    vim = (VIM / "syntax/tx.vim").read_text()
    in_vim = " ".join(re.findall(r"syntax keyword \w+ (.*)", vim) + re.findall(r"Builtin.*%\((.*)\\\)", vim))
    in_vscode = " ".join(
        re.findall(r"\\b\(([\w|]+)\)", " ".join(each["match"] for each in vscode_patterns()))
    )
    for listed in in_vim, in_vscode:
        assert (
            set(re.findall(r"\w+", listed)) == KEYWORDS | REFUSED | TYPES | CONSTANTS | REDUCTIONS | FUNCTIONS
        )


def test_vscode():
    """The earliest match wins, and then the first pattern, in TextMate's grammars as in one alternation."""
    scopes = {
        "keyword.control.tx": "keyword",
        "invalid.illegal.tx": "refused",
        "storage.type.tx": "type",
        "constant.language.tx": "constant",
        "support.function.tx": "builtin",
        "constant.numeric.tx": "number",
        "variable.other.member.tx": None,
        "comment.line.number-sign.tx": "comment",
        "string.quoted.double.tx": "string",
    }
    patterns = vscode_patterns()
    scanner = re.compile("|".join(f"(?P<_{k}>{each['match']})" for k, each in enumerate(patterns)))

    def kind(line):
        for match in scanner.finditer(line):
            if match.start() <= last_word(line) < match.end():
                return scopes[patterns[int(match.lastgroup[1:])]["name"]]
        return None

    assert {line: kind(line) for line in SAMPLES} == SAMPLES


@pytest.mark.skipif(not shutil.which("vim"), reason="needs Vim")
def test_vim(tmp_path):
    (tmp_path / "sample.tx").write_text("\n".join(SAMPLES) + "\n")
    columns = [last_word(line) + 1 for line in SAMPLES]
    (tmp_path / "script").write_text(f"""
        set runtimepath^={VIM}
        filetype plugin on
        syntax on
        edit sample.tx
        call writefile(map({columns}, 'synIDattr(synID(v:key + 1, v:val, 1), "name")'), "groups")
        quit
    """)
    command = ["vim", "-N", "-n", "-es", "-u", "NONE", "-i", "NONE", "-S", "script"]
    subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, check=True, timeout=60)
    groups = (tmp_path / "groups").read_text().splitlines()
    kinds = [None if group in ("", "txMember") else group.removeprefix("tx").lower() for group in groups]
    assert dict(zip(SAMPLES, kinds, strict=True)) == SAMPLES

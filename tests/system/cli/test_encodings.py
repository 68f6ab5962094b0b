"""A program means the same however an editor saved it, or its error names the cause."""

from pathlib import Path

import pytest

PROGRAM = 'import "half.tx"\r\n\t\U0001d465 =\t3.0  # \u00a0\u2212\r\noutput μ = half(\U0001d465)\r\n'


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_every_encoding_gives_the_same_result(tcc, encoding, mark):
    Path("main.tx").write_bytes((mark + PROGRAM).encode(encoding))
    Path("half.tx").write_bytes((mark + "def half(x) = x / 2\r").encode(encoding))
    [output] = tcc.json(None, "main.tx")["outputs"]
    assert (output["name"], output["first_values"]) == ("μ", [1.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("output y = 1".encode("utf-32"), "main.tx: this text is in UTF-32"),
        ("output y = 1".encode("utf-16")[:-1], "half a character at byte 24"),
        ("# \U0001d465".encode("utf-16")[:-2], "half a character at byte 6"),
        (
            "\r\noutput y = \u22121".encode("utf-16"),
            "main.tx:2:12: error: unexpected character U+2212, a typo",
        ),
        ("x = 1\n\ufeffoutput x".encode(), "main.tx:2:1: error: unexpected character U+FEFF, a byte-order"),
    ],
)
def test_the_error_names_the_cause(tcc, text, message):
    Path("main.tx").write_bytes(text)
    assert message in tcc.error(1, None, "main.tx")

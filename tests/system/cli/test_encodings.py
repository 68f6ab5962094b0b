"""A program means the same however an editor saved it, or its error names the cause."""

from pathlib import Path

import numpy as np
import pytest

PROGRAM = 'import "half.tx"\r\n\t\U0001d465 =\t3.0  # \u00a0\u2212\r\noutput μ = half(\U0001d465)\r\n'


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [
        ("utf-8", ""),
        *((name, "\ufeff") for name in ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]),
    ],
)
def test_every_encoding_gives_the_same_result(tcc, encoding, mark):
    Path("main.tx").write_bytes((mark + PROGRAM).encode(encoding))
    Path("half.tx").write_bytes((mark + "def half(x) = x / 2\r").encode(encoding))
    [output] = tcc.json(None, "main.tx")["outputs"]
    assert (output["name"], output["first_values"]) == ("μ", [1.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("output y = 1".encode("utf-16-le"), "main.tx:1:2: error: the byte 0x00 is not valid in UTF-8 text"),
        ("output y = 1".encode("utf-16")[:-1], "main.tx:1:12: error: the byte 0x31 is not valid in UTF-16LE"),
        ("# \U0001d465".encode("utf-16")[:-2], "main.tx:1:3: error: the byte 0x35 is not valid in UTF-16LE"),
        (b"# \xed\xa0\x80", "main.tx:1:3: error: the byte 0xed is not valid"),
        (b"\r\nx\xf4\x90\x80\x80 = 1", "main.tx:2:2: error: the byte 0xf4 is not valid"),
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


SETTING = 'weights model.*\noutput y = setting(model, "size", 0)'


def save_checkpoint(config):
    np.savez("model.npz", w=np.ones(1, "f4"))
    Path("config.json").write_bytes(config)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_decoded_like_a_program(tcc, encoding):
    save_checkpoint('{"name": "é",\r\n"size": 7}'.encode(encoding))
    assert tcc.json(SETTING, "-i", "model=model.npz")["outputs"][0]["first_values"] == [7]


def test_json_in_another_encoding_is_refused(tcc):
    save_checkpoint('{"size": 7,\r\n"name": "é"}'.encode("cp1252"))
    message = tcc.error(1, SETTING, "-i", "model=model.npz")
    assert "line 2: the byte 0xe9 is not valid in UTF-8 text; save the file as UTF-8" in message

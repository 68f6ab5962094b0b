"""Text as NumPy, pandas and spreadsheets write it is read rightly or refused, and ours reads back exactly."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.paths import TOP

NAN, INF = np.nan, np.inf
FRAME = [[1.5, NAN, -INF], [1e-7, 2, 3]]
SERIES = [1.5, NAN, 3]
SQUARE = [[1.5, 2], [-3, 4.25]]
MATRIX, VECTOR = "f64[M, N]", "f64[N]"
NAMES = 'a,"b, c","d ""e""\nf"\n'

# What `to_csv` of pandas 3.1 wrote, under the options that each key names.
PANDAS = {
    "default": (",0,1,2\n0,1.5,,-inf\n1,1e-07,2.0,3.0\n", MATRIX, FRAME),
    "no index": ("0,1,2\n1.5,,-inf\n1e-07,2.0,3.0\n", "f64[2, N]", FRAME),
    "no header": ("0,1.5,,-inf\n1,1e-07,2.0,3.0\n", "f64[M, 3]", FRAME),
    "neither": ("1.5,,-inf\n1e-07,2.0,3.0\n", MATRIX, FRAME),
    "names": (f",{NAMES}0,1.5,,-inf\n1,1e-07,2.0,3.0\n", MATRIX, FRAME),
    "names, no index": (f"{NAMES}1.5,,-inf\n1e-07,2.0,3.0\n", MATRIX, FRAME),
    "quoting": ('"","a","b, c","d ""e""\nf"\n"0","1.5","","-inf"\n"1","1e-07","2.0","3.0"\n', MATRIX, FRAME),
    "semicolons": (';a;b, c;"d ""e""\nf"\n0;1,5;;-inf\n1;1e-07;2,0;3,0\n', MATRIX, FRAME),
    "decimal": (f'{NAMES}"1,5",,-inf\n1e-07,"2,0","3,0"\n', MATRIX, FRAME),
    "tabs": ("\t0\t1\t2\n0\t1.5\t\t-inf\n1\t1e-07\t2.0\t3.0\n", MATRIX, FRAME),
    "spaces": ('a "b, c" "d ""e""\nf"\n1.5 NA -inf\n1e-07 2.0 3.0\n', MATRIX, FRAME),
    "dates": (f",{NAMES}2020-01-01 10:00:00,1.5,,-inf\n2020-01-02 10:00:00,1e-07,2.0,3.0\n", MATRIX, FRAME),
    "series": (",0\n0,1.5\n1,\n2,3.0\n", VECTOR, SERIES),
    "series, no index": ('0\n1.5\n""\n3.0\n', "f64[3]", SERIES),
    "series, no header": ("0,1.5\n1,\n2,3.0\n", VECTOR, SERIES),
    "series, neither": ('1.5\n""\n3.0\n', VECTOR, SERIES),
    "bools": (",p,q\n0,True,False\n1,False,False\n", "bool[M, N]", [[True, False], [False, False]]),
    "missing row": ("p,q\n1.5,2.0\n,\n2.0,3.0\n", "f64[3, N]", [[1.5, 2], [NAN, NAN], [2, 3]]),
}


def copying(declared):
    return f"input x: {declared}\noutput y = x"


def read(tcc, text, declared, *arguments):
    Path("x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    done = tcc.run(copying(declared), "-i", "x=x.csv", "-o", "y.npy", *arguments)
    return np.load("y.npy"), done.stderr


def same(actual, expected):
    np.testing.assert_array_equal(actual, np.array(expected, actual.dtype), strict=True)


@pytest.mark.parametrize("options", PANDAS)
def test_what_pandas_writes(tcc, options):
    text, declared, expected = PANDAS[options]
    same(read(tcc, text, declared)[0], expected)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";", ", "])
def test_what_numpy_writes(tcc, delimiter):
    x = np.array([[0, 1, 2], [1, NAN, -INF], [2, np.pi, 5e-324]])
    np.savetxt("x.txt", x, delimiter=delimiter, header='a; "b, c\n1 2 3', footer="end")
    assert tcc.run(copying(MATRIX), "-i", "x=x.txt", "-o", "y.npy").stderr == ""
    same(np.load("y.npy"), x)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("separator", [";", "\t"])
def test_what_spreadsheets_write(tcc, encoding, separator):
    text = ";;\r\nGröße, m;Preis €;\r\n1,5;2;\r\n\r\n;;\r\n-3;4,25E+00;\r\n".replace(";", separator)
    y, notes = read(tcc, text.encode(encoding), MATRIX)
    same(y, SQUARE)
    assert "x.csv:2:1: this row is taken as a header" in notes
    assert "x.csv:5:1: rows of empty cells are skipped" in notes


@pytest.mark.parametrize(
    ("text", "declared", "expected", "remark"),
    [
        ("sep=|\n1.5|2\n-3|4.25", MATRIX, SQUARE, ""),
        ("  1,5   2\r\u22123 4,25  \r", MATRIX, SQUARE, ""),
        ("\t1.5,2\t\n-3,4.25\t\n", MATRIX, SQUARE, ""),
        ("1.5,2,\n-3,4.25\n", MATRIX, SQUARE, ""),
        ("1.5,2,\n-3,4.25,\n", MATRIX, SQUARE, "the empty cells that end every row are skipped"),
        ("1.5,\n2.5,\n", "f64[M, 2]", [[1.5, NAN], [2.5, NAN]], "1:5: `x` has 2 values missing"),
        ("a,b\n1.5,\n2.5,\n", "f64[M, 2]", [[1.5, NAN], [2.5, NAN]], "2:5: `x` has 2 values missing"),
        ("1,5\n2,25\n", VECTOR, [1.5, 2.25], "`1,5` is read as one number"),
        ("1,5\n2,25\n", "f64[M, 1]", [[1.5], [2.25]], "`1,5` is read as one number"),
        ("1,5\n2,25\n", MATRIX, [[1, 5], [2, 25]], "`1,5` is read as several numbers"),
        ("1,5\n2,25\n", "f64[M, 2]", [[1, 5], [2, 25]], ""),
        ("1,5\n2,25\n", "i32[M, N]", [[1, 5], [2, 25]], ""),
        ("a\n1,5\n2,25\n", MATRIX, [[1.5], [2.25]], "header"),
        ("1,5", "f64", 1.5, "one number"),
        ("1,5", "f64[2]", [1, 5], ""),
        ("1,5", "i32[N]", [1, 5], ""),
        ("0,1,2", VECTOR, [0, 1, 2], "is taken as data"),
        ("1 234\n2 345", MATRIX, [[1, 234], [2, 345]], "not as thousands"),
        ("1,234;5,678", VECTOR, [1.234, 5.678], ""),
        ("1,2340\n5,678", VECTOR, [1.234, 5.678], "one number"),
        ("0,1,2\n3,4,5", "i32[2, 3]", [[0, 1, 2], [3, 4, 5]], ""),
        ("# data\n0\n1\n0", "i32[N]", [0, 1, 0], ""),
        ("0\n0.5\n1", VECTOR, [0, 0.5, 1], "is taken as data"),
        ("t,v\n0,5\n1,6", "i32[M, N]", [[0, 5], [1, 6]], "header"),
        ("t,v\n0,5\n1,6", "i32[N]", [5, 6], "a header and an index"),
        ("a,2020\n5,6", "i32[1, 2]", [[5, 6]], "header"),
        (",7.5\n5,6", MATRIX, [[NAN, 7.5], [5, 6]], "1 value missing"),
        ("1\n#N/A\n3", VECTOR, [1, NAN, 3], "2:1: `x` has 1 value missing"),
        ("1\n\n3", VECTOR, [1, 3], "2:1: blank lines are skipped"),
        ("", "f64[M, 3]", np.zeros((0, 3)), "has no numbers"),
        ("9007199254740993 -9223372036854775808", "i64[N]", [2**53 + 1, -(2**63)], ""),
        ("1.8446744073709551615e+19 1200e-2 -0.0", "u64[N]", [2**64 - 1, 12, 0], ""),
        ("1.00000005960464477539062501", "f32", 1 + 2**-23, ""),
        ("16777217", "f32", 2**24, "1 value whole but rounded by f32"),
        ("1 1e5", "f16[N]", [1, INF], "1:3: `x` has 1 value too large for f16"),
        ("3.1 448 1e3", "f8e4m3[N]", [3, 448, 448], "1:9: `x` has 1 value too large"),
    ],
)
def test_readings(tcc, text, declared, expected, remark):
    y, notes = read(tcc, text, declared)
    same(y, expected)
    assert remark in notes if remark else notes == ""


@pytest.mark.parametrize(
    ("text", "declared", "message"),
    [
        ("1,5", VECTOR, "1:1: `1,5` may be one number or several\nhint: add a header"),
        ("\t1234,5", "f64[1, 2]", "1:2: `1234,5` may be one number or several"),
        ("0,5\n1,7\n2,3", VECTOR, "1:1: `0,5` may be one number or several"),
        (PANDAS["no index"][0], MATRIX, "1:1: this row may be data, or the column numbers"),
        (PANDAS["no header"][0], MATRIX, "1:1: this column may be data, or the row numbers"),
        (PANDAS["series, no index"][0], VECTOR, "1:1: this row may be data"),
        (PANDAS["missing row"][0], MATRIX, "3:1: this row of empty cells may be"),
        (",0,1\n7,1.5,2.5", MATRIX, "1:1: this row may be data"),
        ("1,234\n12,345\n7", VECTOR, "1:1: the `,` in `1,234` may mark decimals or thousands"),
        ('5,"1,234"', VECTOR, "1:4: the `,` in `1,234` may mark"),
        ("5;1.234", VECTOR, "1:3: the `.` in `1.234` may mark"),
        ("1.000\n2.000", "i32[N]", "1:1: the `.` in `1.000` may mark"),
        ("1.234;2,5", VECTOR, "1:7: `2,5` and the earlier `1.234` have different marks"),
        ("2;1.234,5", VECTOR, "1:3: `1.234,5` is not a number\nhint: remove the thousands"),
        ("2;1\u202f234", VECTOR, "remove the thousands"),
        ("1\u00a02", VECTOR, "non-breaking space"),
        ("1,2,3\n4,5\n", MATRIX, "2:3: this row has 2 cells, and those above have 3"),
        ("a,b\n4,5,6\n", MATRIX, "2:5: this row has 3 cells, and those above have 2"),
        ("1x\n2", VECTOR, "1:1: `1x` is not a number"),
        ("1,two\n3,4", MATRIX, "1:3: `two` is not a number"),
        ("a\nb\n1", VECTOR, "2:1: `b` is not a number"),
        ("#DIV/0!\n1", VECTOR, "1:1: `#DIV/0!` is not a number"),
        ("1;2\n###;3", MATRIX, "2:1: `###` is not a number"),
        ('1,"2\n3,4', MATRIX, '1:3: this `"` is never closed'),
        ('1;"2"3', MATRIX, '1:3: `"2"3` is not a number'),
        ("1,,3", "i32[N]", "1:3: this cell has no value"),
        ("1 2.5", "i32[N]", "1:3: `x` is i32, which cannot hold 2.5"),
        ("9007199254740992.5", "i64", "cannot hold"),
        ("18446744073709551616", "u64", "cannot hold"),
        ("-1", "u8", "cannot hold -1"),
        ("2", "bool", "cannot hold 2"),
        ("inf", "i64", "cannot hold inf"),
        ("1 2\n3 4", VECTOR, "`x` is a vector, but the data has 2 rows and 2 columns"),
        ("1 2\n3 4", "f64[2, 3]", "its dimension 1 must be 3"),
        ("1", "f64[1, 1, 1]", "text has at most 2"),
        ("# nothing", "f64", "the file has no numbers"),
        ("12\n\0\n3", VECTOR, "2:1: error: the byte 0x00 is not valid"),
        ("0x10", "i32", "1:1: `0x10` is not a number"),
        ("1.000000000000000000000001", "i32", "cannot hold"),
    ],
)
def test_refusals(tcc, text, declared, message):
    Path("x.csv").write_bytes(text.encode())
    assert message in tcc.error(1, copying(declared), "-i", "x=x.csv", "-o", "y.csv")


@pytest.mark.parametrize(
    ("encoding", "place"),
    [("cp1252", "2:3: error: the byte 0xf6"), ("utf-16-le", "1:2: error: the byte 0x00")],
)
def test_no_encoding_is_guessed(tcc, encoding, place):
    Path("x.csv").write_bytes("# sizes\r\nGröße\r\n1.5\r\n".encode(encoding))
    message = tcc.error(1, copying(VECTOR), "-i", "x=x.csv")
    assert f"x.csv:{place} is not valid in UTF-8 text" in message
    assert "hint: save the file as UTF-8" in message


LABELLED = "input x: f32[N, 2]\ninput labels: i32[N]\noutput y = labels"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("x", ["x.csv", "x.npy", "[[1,2],[3,4],[5,6]]"])
@pytest.mark.parametrize("labels", ["0\n2\n1\n", "0\n0\n2\n1\n"], ids=["data", "under pandas' header"])
def test_another_input_settles_the_length_of_labels(tcc, labels, x, order):
    Path("labels.csv").write_text(labels)
    Path("x.csv").write_text("1.5,2\n3,4\n5,6\n")
    np.save("x.npy", np.ones((3, 2), "f4"))
    one, other = [f"x={x}", "labels=labels.csv"][::order]
    tcc.run(LABELLED, "-i", one, "-i", other, "-o", "y.npy")
    same(np.load("y.npy"), [0, 2, 1])


def test_another_input_only_settles_doubts(tcc):
    Path("labels.csv").write_text("0\n2\n1\n")
    assert "this row may be data" in tcc.error(1, LABELLED, "-i", "x=[[1,2]]", "-i", "labels=labels.csv")
    Path("labels.csv").write_text("# all data\n0\n2\n")
    assert "the size `N` is" in tcc.error(1, LABELLED, "-i", "x=[[1,2]]", "-i", "labels=labels.csv")


def test_definitions_decide_too(tcc):
    same(read(tcc, PANDAS["no index"][0], MATRIX, "-D", "M=2")[0], FRAME)
    Path("x.csv").write_text("1,5")
    tcc.run("type E = f32\n" + copying("E[N]"), "-D", "E=i8", "-i", "x=x.csv", "-o", "y.npy")
    same(np.load("y.npy"), [1, 5])


def test_text_reaches_the_gpu(sim):
    same(read(sim, PANDAS["default"][0], "f32[M, N]")[0], FRAME)


@pytest.mark.parametrize(
    ("declared", "dtype", "end", "delimiter"),
    [
        ("f64", np.float64, "csv", ","),
        ("f32", np.float32, "tsv", "\t"),
        ("f16", np.float16, "txt", " "),
        ("bf16", ml_dtypes.bfloat16, "csv", ","),
        ("i64", np.int64, "csv", ","),
        ("u64", np.uint64, "txt", " "),
    ],
)
def test_any_bits_read_back(tcc, declared, dtype, end, delimiter):
    x = np.frombuffer(np.random.default_rng(0).bytes(9000 * np.dtype(dtype).itemsize), dtype).reshape(-1, 9)
    np.save("x.npy", x)
    tcc.run(copying(f"{declared}[M, N]"), "-i", "x=x.npy", "-o", f"y.{end}", "-o", "y.npy")
    assert tcc.run(copying(f"{declared}[M, N]"), "-i", f"x=y.{end}", "-o", "z.npy").stderr == ""
    y = np.load("y.npy")
    same(np.load("z.npy"), y)
    same(np.loadtxt(f"y.{end}", y.dtype, delimiter=delimiter), y)


@pytest.mark.parametrize(
    ("declared", "literal", "text"),
    [
        ("f32[M, N]", "[[0,1],[-0.0,0.1]]", "0.0,1.0\n-0.0,0.1\n"),
        ("f32[N]", "[nan,-inf,1e30]", "nan\n-inf\n1e+30\n"),
        ("i32[M, N]", "[[0,1],[5,6]]", "+0,1\n5,6\n"),
        ("i32[M, N]", "[[0,7],[1,6]]", "+0,7\n1,6\n"),
        ("i32[M, N]", "[[0,7],[5,6]]", "0,7\n5,6\n"),
        ("bool[N]", "[false,true]", "+0\n1\n"),
        ("u8", "0", "0\n"),
        ("f32[N]", "[]", ""),
    ],
)
def test_what_is_written(tcc, declared, literal, text):
    tcc.run(copying(declared), "-i", f"x={literal}", "-o", "y.csv", "-o", "expected.npy")
    assert Path("y.csv").read_text() == text
    same(read(tcc, text, declared)[0], np.load("expected.npy"))


def test_wrong_calls(tcc):
    Path("x.csv").write_text("1")
    assert "can hold at most 2" in tcc.error(2, copying("f32[1, 1, 1]"), "-o", "y.csv")
    assert "can hold one tensor" in tcc.error(2, copying("f32") + "\noutput z = x", "-o", "y.txt")
    assert "only by name" in tcc.error(2, copying("f32"), "-i", "x.csv")


def test_a_name_like_texts_may_still_hold_a_program_or_an_array(tcc):
    Path("program.txt").write_text(copying(VECTOR))
    with open("x.txt", "wb") as file:
        np.save(file, SERIES)
    tcc.run(None, "program.txt", "-i", "x=x.txt", "-o", "y.npy")
    same(np.load("y.npy"), SERIES)


def test_a_failed_write_leaves_the_old_file(tcc):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    Path("y.csv").write_text("old")
    message = tcc.error(2, "output y[i < 50000] = i", "-o", "y.csv", preexec_fn=limit_files)
    assert "cannot write y.csv" in message
    assert Path("y.csv").read_text() == "old"


HOST = """
import locale, tx
locale.setlocale(locale.LC_ALL, "hosts")
assert locale.localeconv()["decimal_point"] == ","
program = tx.compile("input x: f64[N]\\noutput y = x * 0.5", device="cpu")
program.bind_file("x.csv", "x")
program.run()
print(program.fetch("y").tolist())
"""


@pytest.mark.skipif(
    not (shutil.which("localedef") and Path("/usr/share/i18n/locales/tr_TR").exists()),
    reason="no locale can be built",
)
def test_the_hosts_locale_changes_nothing(tcc):
    """Turkish has decimal commas, and its `I` is not the capital of `i`."""
    subprocess.run(["localedef", "-i", "tr_TR", "-f", "ISO-8859-9", "./hosts"], check=True)
    Path("x.csv").write_text("1.5,INF")
    environment = {"LOCPATH": str(tcc.folder), "PYTHONPATH": str(TOP / "python")}
    done = subprocess.run(
        [sys.executable, "-c", HOST], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.stdout == "[0.75, inf]\n", done.stderr

"""A function that is known from elsewhere gets a spelling that computes it, and no look-alike."""

import re

import numpy as np
import pytest

from tests.paths import TOP

TABLE = (TOP / "frontend/semantics/hint.c").read_text()
NAMES = [name for names in re.findall(r'^    \{"([^"]+)",', TABLE, re.MULTILINE) for name in names.split()]
INPUTS = "input x, z: f64[4]\n"
X, Z = np.array([0.5, -0.75, 0.5, 0.25]), np.array([2.0, 3.0, 1.0, -1.0])
UNARY = [
    "fabs",
    "arccos",
    "arcsinh",
    "arctanh",
    "rint",
    "square",
    "isfinite",
    "sinc",
    "amax",
    "var",
    "std",
]
BINARY = ["arctan2", "remainder", "power", "fmax", "fmin", "logaddexp", "dot", "outer", "isin"]


def hint(tcc, text):
    return tcc.error(1, INPUTS + text).split("\nhint: ")[1].strip()


@pytest.mark.parametrize("name", NAMES)
def test_the_hint_runs(tcc, name):
    spelling = re.fullmatch(r"write it as in `(.*)`", hint(tcc, f"output y = {name}(x)"))[1]
    statements = spelling if " = " in spelling else f"y = {spelling}"
    tcc.run(
        f"{INPUTS}{statements}\noutput y", "-i", f"x={X.tolist()}", "-i", f"z={Z.tolist()}", "-o", "y.npy"
    )
    if name in UNARY + BINARY:
        with np.errstate(invalid="ignore"):
            expected = getattr(np, name)(*([X] if name in UNARY else [X, Z]))
        np.testing.assert_allclose(np.load("y.npy"), expected, rtol=1e-12)


@pytest.mark.parametrize("call", ["erfcx(x)", "nanmedian[i](x[i])", "cov(x)"])
def test_no_look_alike_is_offered(tcc, call):
    assert hint(tcc, f"output y = {call}") == "the language lacks it, so define it with `def`"


def test_a_function_of_ones_own_comes_first(tcc):
    assert hint(tcc, "def sorted2(v) = v\noutput y = sorted(x)") == "did you mean `sorted2`?"


def test_a_sort_takes_an_index_and_a_median_none(tcc):
    assert hint(tcc, "output y = argsort(x)") == "write `y[i] = argsort[i](x[i])`"
    assert hint(tcc, "output y = median[i](x[i])") == "it is a function, which takes no index: `median(...)`"


def test_the_librarys_own_names_are_not_offered(tcc):
    assert "_places" not in tcc.error(1, INPUTS + "output y = places(x)")

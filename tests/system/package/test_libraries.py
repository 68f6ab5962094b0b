"""Both libraries give a program the functions of tx.h, and no other name."""

import re
import subprocess

import pytest

from tests.paths import BUILD, TOP


@pytest.mark.parametrize(("library", "table"), [("libtx.so", "--dynamic"), ("libtx.a", "--extern-only")])
def test_exports_are_the_header(library, table):
    header = re.sub(r"//.*", "", (TOP / "include" / "tx.h").read_text())
    declared = set(re.findall(r"\b(tx_\w+)\((?!\*)", header))
    listing = subprocess.check_output(["nm", "--defined-only", table, BUILD / library], text=True)
    assert declared
    assert set(re.findall(r"(?m)^\w+ \w (\S+)$", listing)) == declared


def test_soname_has_a_version():
    assert "[libtx.so.1]" in subprocess.check_output(["readelf", "--dynamic", BUILD / "libtx.so"], text=True)

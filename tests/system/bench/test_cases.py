"""Each case of the benchmark agrees with its PyTorch at a small size."""

import argparse
import dataclasses
import json
import subprocess
import sys

import pytest

import suite
from tests.paths import TOP
from tests.system.bench import made_up_run

pytest.importorskip("torch")
pytest.importorskip("safetensors")

import contest
from cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::tx.Note", "ignore:Sparse")

OPTIONS = argparse.Namespace(tiny=True, tune=["off"], kernels=False)
# Of the cases that differ only in their full sizes, one is enough.
DISTINCT = {(case.text(), str(case.tiny), name.endswith("skewed")): name for name, case in CASES.items()}


@pytest.fixture
def check(tmp_path):
    yield lambda name: contest.begin(name, OPTIONS, tmp_path)
    contest.end()


@pytest.mark.parametrize("name", DISTINCT.values())
def test_a_case_agrees_with_its_reference(check, name):
    row = check(name)
    assert suite.passed(row), row.get("error") or row["wrong"]


@pytest.mark.parametrize("name", ["softmax", "ml_deltanet_decode", "sci_smith_waterman"])
def test_a_wrong_result_shows(check, monkeypatch, name):
    def off(**inputs):
        return case.reference(**inputs) * 3 // 2

    case = CASES[name]
    monkeypatch.setitem(CASES, name, dataclasses.replace(case, reference=off))
    assert "is off by" in check(name)["wrong"][0]


def test_the_page_and_the_comparisons_name_cases_that_exist():
    named = {name: row["topic"] for name, row in made_up_run.cases()["cases"].items()}
    for name in named.keys() - dict(made_up_run.programs()).keys() - dict(made_up_run.convolutions()).keys():
        assert CASES[name].topic == named[name]
    for case in CASES.values():
        assert not case.baseline or CASES[case.baseline[0]].topic == case.topic


def test_a_rehearsal_reports_each_case_and_its_comparison(tmp_path):
    options = ["--tiny", "--no-compile", "--json", tmp_path / "bench.json"]
    subprocess.run([sys.executable, TOP / "bench/run.py", "sci_histogram*", "adamw", *options], check=True)
    report = json.loads((tmp_path / "bench.json").read_text())
    assert list(report["cases"]) == ["sci_histogram256", "sci_histogram256_skewed", "adamw"]
    assert report["cases"]["adamw"]["peers_left_out"] == ["compile"]
    assert list(report["comparisons"]) == ["sci_histogram256_skewed"]

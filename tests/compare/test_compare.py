"""The comparison of two builds, of which the second is the first with its output edited."""

import subprocess
import sys

import pytest

from tests.paths import BUILD, TOP

TCC = BUILD / "tcc"


def run_compare(other, only, *options):
    words = [TCC, other, "--count", "0", "--only", only, "--keep", other.parent / "kept", *options]
    done = subprocess.run(
        [sys.executable, "-m", "tests.compare", *words], cwd=TOP, capture_output=True, text=True
    )
    return done.returncode, done.stdout


@pytest.fixture
def compare(tmp_path):
    def run(edit, *options, only="bench/workloads/softmax/sm_90-*"):
        other = tmp_path / "other"
        other.write_text(f"#!/usr/bin/env bash\nset -o pipefail\n'{TCC}' \"$@\" | sed -E '{edit}'\n")
        other.chmod(0o755)
        return run_compare(other, only, *options)

    return run


def test_equal_builds_are_the_same(compare):
    assert compare("") == (0, "programs: 3 same\n")


def test_comparing_nothing_fails(compare):
    assert compare("", only="nothing") == (1, "programs: none\n")


def test_a_renamed_word_is_a_difference_unless_that_is_asked_for(compare, tmp_path):
    edit = r"s/\blane\b/element_in_vector/g"
    assert compare(edit)[0] == 1
    assert "element_in_vector" in (tmp_path / "kept/bench/workloads/softmax/sm_90-0.cuda.diff").read_text()
    assert compare(edit, "--renamed") == (0, "renamed: lane to element_in_vector\nprograms: 3 renamed\n")


@pytest.mark.parametrize("edit", [r"s/\b4096\b/4095/", r"s/\blane\b/const/g", "s/ - / + /"])
def test_other_numbers_merged_names_and_operators_are_no_renaming(compare, edit):
    status, said = compare(edit, "--renamed")
    assert status == 1
    assert "3 different" in said


@pytest.mark.parametrize(("size", "verdict"), [("", "compiled alike"), ("-D N=2048", "different")])
def test_cuda_that_differs_is_judged_by_its_instructions(tmp_path, size, verdict):
    other = tmp_path / "other"
    cases = f"cuda) echo other ;; cubin) '{TCC}' \"$@\" {size} ;; *) '{TCC}' \"$@\" ;;"
    other.write_text(f"#!/usr/bin/env bash\ncase $3 in {cases} esac\n")
    other.chmod(0o755)
    assert run_compare(other, "bench/workloads/softmax/sm_90-0", "--compiled")[1].endswith(f"1 {verdict}\n")

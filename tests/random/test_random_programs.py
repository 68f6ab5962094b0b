"""What decides whether random programs can find anything: their coverage, the judge and the shrinker."""

import json
import re
import sys

import numpy as np
import pytest

from tests.paths import TOP
from tests.random import judge
from tests.random.groups import RandomGroups
from tests.random.inputs import inputs_for
from tests.random.plant import BUGS
from tests.random.programs import random_program
from tests.random.shrink import shrink

SIMULATOR = [judge.BUILD / "tcc-sim", "--device", "cuda"]


@pytest.fixture(scope="module")
def programs():
    return [random_program(seed) for seed in range(1500)]


def test_a_seed_gives_one_program():
    assert random_program(7) == random_program(7) != random_program(8)


def test_programs_use_every_type_and_function_of_the_manual(programs):
    manual = (TOP / "docs/language.md").read_text()
    lists = re.findall(
        r"(?m)^(?:The types are|\| (?:Reductions|Scans|Sorts|Element-wise).*?\|) `([\w ]+)`", manual
    )
    library = re.findall(r"(?m)^def ([a-z]\w*)", (TOP / "frontend/std.tx").read_text())
    assert len(lists) == 5
    wanted = {*" ".join(lists).split(), *library, "argmax", "argmin", "grad", "stop_grad", "reshape", "cast"}
    assert wanted - set(re.findall(r"\w+", "".join(programs))) == set()


@pytest.mark.parametrize(
    "mark",
    [
        "state ",
        "weights ",
        " := ",
        "] += ",
        " ?? ",
        " @ ",
        "size T <=",
        "for l <",
        "} else if ",
        "require(",
        "[0]",
        "[1]",
        "[129]",
    ],
)
def test_programs_use_every_form(programs, mark):
    assert sum(mark in text for text in programs) >= 5


def test_programs_reach_every_template(programs):
    kinds = set()
    for text in programs[:150]:
        plain = re.sub(r" --(steps|schedule) \d+", "", text)
        done = judge.run([judge.BUILD / "tcc"], plain, "--emit", "plan", "--json", "--arch", "sm_90")
        kinds |= {kernel["kind"] for kernel in json.loads(done.stdout)["kernels"]}
    assert kinds >= {"map", "row", "column", "scan", "generic", "matmul", "attention", "gemv", "pairs"}


def test_inputs_follow_their_names():
    arrays = inputs_for("# -D T=3\ninput whole_wild1: f16[T, 50]\nstate bits2: u64[200]\ninput other: f32")
    assert arrays.keys() == {"whole_wild1", "bits2"}
    assert arrays["whole_wild1"].shape == (3, 50)
    assert 1 <= np.count_nonzero(~np.isfinite(arrays["whole_wild1"])) <= 3
    assert arrays["bits2"].max() == 2**64 - 1


def lying(tmp_path, **check):
    """A command whose every output has this result of --check."""
    report = {"outputs": [{"name": "y", "check": {"passed": False, "near_ties": 0} | check}], "kernels": []}
    (tmp_path / "liar.py").write_text(f"print({json.dumps(report)!r})")
    return [sys.executable, tmp_path / "liar.py"]


def test_an_error_that_rounding_cannot_cause_is_wrong(tmp_path):
    text = "input real0: f32[64]\noutput y = sin(real0)\n"
    assert judge.judge(SIMULATOR, text).kind == judge.AGREED
    assert judge.judge(lying(tmp_path, error=2e-4), text).kind == judge.WRONG


def test_an_exact_result_is_held_to_more_than_its_type(tmp_path):
    liar = lying(tmp_path, passed=True, error=0.01)
    assert judge.judge(liar, "input whole0: bf16[64]\nt = whole0 * 3\noutput y = t + 1\n").kind == judge.WRONG
    assert judge.judge(liar, "input real0: bf16[64]\nt = real0 * 3\noutput y = t + 1\n").kind == judge.AGREED


def test_a_program_that_amplifies_rounding_is_not_counted():
    text = "input real0: f32[64]\noutput y = sin(real0 * 1234567.8)\n"
    assert judge.judge(SIMULATOR, text).kind == judge.SENSITIVE


def test_only_a_sum_of_8_bit_products_may_be_coarse(tmp_path):
    text = "input real0: {0}[64, 64]\ninput real1: {0}[64, 64]\noutput y = sin(f32(real0 @ real1) * 100)\n"
    liar = lying(tmp_path, error=0.05)
    assert judge.judge(liar, text.format("f8e5m2")).kind == judge.SENSITIVE
    assert judge.judge(liar, text.format("bf16")).kind == judge.WRONG


def test_an_infinite_factor_may_leave_a_sum_but_an_infinite_term_must_stay(tmp_path):
    inputs = "input whole0: bf16[64, 64]\ninput real_wild1: bf16[64, 64]\n"
    text = inputs + "output y[i, j] = sum[k](whole0[i, k] * real_wild1[j, k]"
    assert judge.judge(SIMULATOR, text + " / 0)\n").kind == judge.SENSITIVE
    assert judge.judge(lying(tmp_path, error="inf"), text + ")\n").kind == judge.WRONG


def test_only_a_mask_may_hide_a_term(tmp_path):
    inputs = "input whole0: bf16[64, 64]\ninput real_wild1: bf16[64, 64]\n"
    liar = lying(tmp_path, error="inf")
    assert judge.judge(liar, inputs + "output y = relu(whole0) @ real_wild1\n").kind == judge.SENSITIVE
    assert judge.judge(liar, inputs + "output y = abs(whole0) @ real_wild1\n").kind == judge.WRONG


def test_only_what_the_reference_refuses_too_is_excused():
    assert judge.judge(SIMULATOR, "output y = z\n").kind == judge.REFUSED
    assert judge.judge(["false"], "output y = 1\n").kind == judge.BROKEN


def test_shrinking_leaves_only_the_cause():
    text = """# TX_SIM_SEED=4 --schedule 77 --steps 2
input real0: f32[129, 67]
input real1: f32[67]
state whole2: i32[5]
t3[i < 129, j < 67] = max(real0[i, j] * 2, sin(real1[j])); t3 = softmax(t3)
t4[i < 129] = 1 + sum[j < 67](cos(erf(t3[i, j] - 1) + real1[j]))
whole2 += 1
output t4
"""
    small = shrink(text, lambda text: "erf(" in text and judge.run_reference(text).returncode == 0)
    assert "erf(" in small
    assert len(small) < 70, small


def test_every_bug_can_still_be_planted():
    for file, _, sound, _ in BUGS.values():
        assert (TOP / file).read_text().count(sound) == 1, file


@pytest.mark.parametrize("seed", range(40))
def test_a_group_computes_what_its_members_would(tcc, sim, seed):
    program = RandomGroups(seed)
    np.savez("model.npz", **program.checkpoint)
    command = tcc if seed % 8 else sim
    command.run("\n".join(program.grouped), "-i", "model=model.npz", "--steps", 2, "-o", "grouped.npz")
    tcc.run("\n".join(program.spelled), "-i", "file=model.npz", "--steps", 2, "-o", "spelled.npz")
    with np.load("grouped.npz") as grouped, np.load("spelled.npz") as spelled:
        for group in ("model", "m"):
            for at, name in enumerate(program.checkpoint):
                np.testing.assert_allclose(grouped[f"{group}.{name}"], spelled[f"{group}_{at}"], 1e-9, 1e-9)

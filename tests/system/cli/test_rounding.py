"""--check names a rounding that the program allows, and that would spoil a result at another size."""

import pytest

PRELUDE = """input x: bf16[16, 256]
input w: bf16[256, 16]
input c: bf16[16]
first = x * 0.1
a = bf16(3 + first); b = bf16(1 + 0.01 * w)
"""


def test_a_named_sum_whose_bias_cancels_it_is_named(tcc):
    source = PRELUDE + "z = a @ b\nlater = z - 768\noutput y = layer_norm(later, 1, c)\n"
    done = tcc.run(source, "--check", "--json")
    assert "program.tx:6:1: warning: `z` may be rounded to bf16" in done.stderr
    assert "`y` is then off by" in done.stderr
    (output,) = tcc.json(source, "--check")["outputs"]
    assert output["check"]["passed"]
    assert output["check"]["spoilt_by"].items() >= {"name": "z", "line": 6}.items()


@pytest.mark.parametrize("statements", ["later = a @ b - 768", "z = f32(a @ b); later = z - 768"])
def test_the_remedies_end_the_warning(tcc, statements):
    source = f"{PRELUDE}{statements}\noutput y = layer_norm(later, 1, c)\n"
    assert "warning" not in tcc.run(source, "--check").stderr


def test_an_overflow_is_named(tcc):
    source = "input x: f16[8, 64]\nbig = f16(60 * x) @ transpose(f16(60 * x))\noutput y = big / 4096\n"
    said = tcc.run(source, "--check").stderr
    assert "`big` may be rounded to f16" in said
    assert "infinite or NaN" in said


def test_a_factor_in_a_term_is_named(tcc):
    source = (
        "input x, w: bf16[16, 16]\noutput y[i, j] = sum[k]((x[i, k] + 512) * (k % 2 - 0.5 + 0 * w[k, j]))\n"
    )
    assert "a factor of this sum may be rounded to bf16" in tcc.run(source, "--check").stderr


def test_a_near_tie_is_no_cause_for_a_warning(tcc):
    source = "input x: bf16[4096, 64]\nh = x * 0.3\noutput y[i] = argmax[j](h[i, j] + j / 999)\n"
    assert "warning" not in tcc.run(source, "--check").stderr

"""The notes on a plan that is far slower than the program could be."""

import pytest

MATRICES = "size N = 8192; input a, b, c, d: bf16[N, N]; input v: bf16[N]\n"
BYTES = "size N = 8192; input u: u8[N, N]; input w: i8[N, N]\n"
HEADS = "size N = 8192, D = {}; input q, k, v: bf16[8, N, D]\noutput o = softmax(q @ transpose(k)) @ v"

# A program, a part of its note, and the program as the hint would have it.
MISSES = {
    "difference": (
        MATRICES + "output y[i, j] = sum[k](a[i, k] * b[k, j] - c[i, k] * d[k, j])",
        "a sum of its own",
        MATRICES + "output y[i, j] = sum[k](a[i, k] * b[k, j]) - sum[k](c[i, k] * d[k, j])",
    ),
    "where": (
        MATRICES + "output y[i, j] = sum[k](where(k <= i, a[i, k] * b[k, j], 0))",
        "around one operand",
        MATRICES + "output y[i, j] = sum[k](where(k <= i, a[i, k], 0) * b[k, j])",
    ),
    "bytes": (BYTES + "output y = u @ w", "both `u8`", BYTES + "output y = bf16(u) @ bf16(w)"),
    "order": (MATRICES + "output y = a @ b @ v", "1/4096 of the", MATRICES + "output y = a @ (b @ v)"),
    "order_from_the_left": (
        MATRICES + "output y = v @ (a @ b)",
        "1/4096 of the",
        MATRICES + "output y[j] = sum[i, k](v[i] * a[i, k] * b[k, j])",
    ),
    "attention": (HEADS.format(1024), "more than 576 elements", HEADS.format(256)),
}


def notes(tcc, source, *arguments):
    return tcc.run(source, "--emit", "plan", "--arch", "sm_90", *arguments).stderr


@pytest.mark.parametrize("name", MISSES)
def test_a_miss_has_a_note_whose_remedy_works(tcc, name):
    slow, part, fast = MISSES[name]
    said = notes(tcc, slow)
    assert said.count("note: ") == 1 and said.startswith("program.tx:2:") and part in said
    assert notes(tcc, fast) == ""
    assert ": pairs " not in tcc.run(fast, "--emit", "plan", "--arch", "sm_90").stdout


@pytest.mark.parametrize("name", MISSES)
def test_a_miss_that_costs_little_has_none(tcc, name):
    assert notes(tcc, MISSES[name][0], "-D", "N=256") == ""


@pytest.mark.parametrize(
    "definition",
    [
        "output y[i, j] = sum[k]((a[i, k] - b[k, j]) ** 2)",
        "output y[i, j] = sum[k](where(a[i, k] < b[k, j], a[i, k] * b[k, j], 0))",
        "output y = a @ b @ c",
        "output p = a @ b; output y = p @ v",
    ],
)
def test_what_has_no_better_spelling_has_none(tcc, definition):
    assert notes(tcc, MATRICES + definition) == ""


@pytest.mark.parametrize(
    "definition",
    [
        "output y = a @ b @ v",
        "p[i, j] = sum[k](a[i, k] * b[k, j] - c[i, k] * d[k, j]); output y = p @ v",
    ],
)
def test_what_is_computed_once_from_the_weights_has_none(tcc, definition):
    assert notes(tcc, MATRICES.replace("input a", "weights a") + definition) == ""

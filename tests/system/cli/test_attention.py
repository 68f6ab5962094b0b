"""What `--check` is too coarse to see of the attention kernel, on the simulator."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.paths import TOP

SOURCE = """type T = bf16; input q: T[M, D]; input k, v: T[N, D]; input pos: i32 = 0
s[i, j] = where({mask}, sum[d](q[i, d] * k[j, d]) / sqrt(D), -inf)
output o = softmax(s) @ v; output lse = logsumexp(f32(s))"""

on_both_paths = pytest.mark.parametrize("architecture", [90, 86])


def operands(queries, keys, dtype=bfloat16, scale=1):
    random = np.random.default_rng(0)
    q, k, v = (random.normal(size=(length, 64)) for length in (queries, keys, keys))
    return {name: x.astype(dtype).astype(np.float32) for name, x in {"q": q * scale, "k": k, "v": v}.items()}


def attend(sim, architecture, mask, inputs, *options):
    np.savez("in.npz", **inputs)
    env = {"TX_SIM_ARCH": str(architecture)}
    report = sim.json(SOURCE.format(mask=mask), "-i", "in.npz", "-o", "out.npz", *options, env=env)
    assert [kernel["kind"] for kernel in report["kernels"] if kernel["name"] != "packed"] == ["attention"]
    return np.load("out.npz")


def exactly(inputs, mask, rounded=lambda x: x):
    """In f64, but for the two roundings that any kernel on the tensor cores makes."""
    q, k, v = (inputs[name].astype(np.float64) for name in "qkv")
    scores = np.where(mask, q @ k.T / 8, -np.inf)
    peak = scores.max(1, keepdims=True)
    weights = np.exp(scores - peak)
    total = weights.sum(1, keepdims=True)
    return rounded(rounded(weights) @ v / total), (peak + np.log(total))[:, 0]


@on_both_paths
@pytest.mark.parametrize(("name", "dtype"), [("bf16", bfloat16), ("f16", np.float16)])
@pytest.mark.parametrize(("queries", "scale"), [(200, 1), (4, 3), (200, 300), (4, 1e4)])
def test_has_no_error_but_its_two_roundings(sim, architecture, name, dtype, queries, scale):
    inputs = operands(queries, 1100, dtype, scale)
    i, j = np.ogrid[:queries, :1100]
    results = attend(sim, architecture, "j <= i + 900", inputs, "-D", f"T={name}")
    truth, lse = exactly(inputs, j <= i + 900)
    best, _ = exactly(inputs, j <= i + 900, lambda x: x.astype(dtype).astype(np.float64))
    assert np.linalg.norm(results["o"] - truth) <= 1.2 * np.linalg.norm(best - truth) + 1e-3
    np.testing.assert_allclose(results["lse"], lse, rtol=2e-6, atol=1e-5)


@pytest.mark.parametrize(("options", "bound"), [((), 5e-7), (("--tf32",), 3e-5)])
@pytest.mark.parametrize("size", [1, 1e-30])
def test_f32_has_the_error_of_f32(sim, options, bound, size):
    inputs = operands(70, 1100, np.float32)
    inputs["v"] *= np.float32(size)
    i, j = np.ogrid[:70, :1100]
    result = attend(sim, 90, "j <= i + 900", inputs, "-D", "T=f32", *options)["o"]
    truth, _ = exactly(inputs, j <= i + 900)
    assert np.linalg.norm(result - truth) <= bound * np.linalg.norm(truth)


@pytest.mark.parametrize("kind", ["f32", "bf16"])
def test_split_precision_keeps_infinities(sim, kind):
    inputs = operands(70, 100)
    inputs["q"] = np.abs(inputs["q"])
    inputs["k"][5, 0], inputs["v"][7, 3] = -np.inf, np.inf
    source = f"input q: f32[M, D]; input k, v: {kind}[N, D]; output o = softmax(q @ transpose(k) / 8) @ v"
    np.savez("in.npz", **inputs)
    assert sim.json(source, "-i", "in.npz", "-o", "out.npz")["kernels"][-1]["kind"] == "attention"
    np.testing.assert_allclose(np.load("out.npz")["o"], exactly(inputs, True)[0], atol=1e-5)


@on_both_paths
def test_scores_of_any_finite_size_give_a_finite_result(sim, architecture):
    inputs = operands(20, 300, scale=1e30)
    np.testing.assert_array_equal(attend(sim, architecture, "j >= 0", inputs)["o"], exactly(inputs, True)[0])


@on_both_paths
@pytest.mark.parametrize(
    ("mask", "queries", "position", "needed"),
    [
        ("j <= i", 100, 0, (0, 100)),
        ("j <= pos + i", 4, 500, (0, 504)),
        ("j <= pos + i and pos + i - j < 200", 4, 1000, (801, 1004)),
        ("j <= i or j < pos", 64, 250, (0, 250)),
    ],
)
def test_excluded_keys_change_no_bit(sim, architecture, mask, queries, position, needed):
    inputs = operands(queries, 2048) | {"pos": np.int32(position)}
    clean = attend(sim, architecture, mask, inputs)["o"]
    for name in "kv":
        inputs[name][: needed[0]], inputs[name][needed[1] :] = np.inf, np.nan
    assert np.isfinite(clean).all()
    np.testing.assert_array_equal(attend(sim, architecture, mask, inputs)["o"], clean)


@on_both_paths
def test_never_visits_a_tile_that_the_mask_rules_out(sim, architecture):
    """The first and last values count for other queries, so a weight of zero times their NaN would show."""
    inputs = operands(900, 900)
    inputs["v"][0] = inputs["v"][-1] = np.nan
    result = attend(sim, architecture, "j <= i and i - j < 40", inputs)["o"]
    assert np.isfinite(result[384:768]).all() and np.isnan(result[[0, -1]]).all()


@pytest.mark.parametrize(
    ("architecture", "mask"),
    [(90, "doc[i] == doc[j]"), (86, "j <= i and doc[i] == doc[j]"), (90, "j < 4 or abs(at[i] - at[j]) < 9")],
)
def test_never_visits_a_tile_in_a_gap_or_of_another_document(sim, architecture, mask):
    """The spoiled document's id lies between those of the others, which alternate."""
    inputs = operands(640, 640) | {"doc": np.array([5] * 384 + [1, 9] * 128, np.int32)}
    inputs["at"] = np.arange(640, dtype=np.int32)
    inputs["v"][200] = inputs["q"][200] = np.nan
    np.savez("in.npz", **inputs)
    source = f"input doc, at: i32[M]\n{SOURCE}\noutput dk = grad(sum[...](o[...]), k)".format(mask=mask)
    env = {"TX_SIM_ARCH": str(architecture), "TX_THRESHOLD_DIVISOR": "4096"}
    sim.run(source, "-i", "in.npz", "-o", "out.npz", env=env)
    for name in ("o", "dk"):
        result = np.load("out.npz")[name]
        assert np.isfinite(result[512:]).all() and np.isnan(result[200]).all()


def test_only_a_page_that_counts_must_exist(sim):
    source = (TOP / "docs" / "attention.md").read_text().split("## Paged caches")[1].split("```")[1][2:]
    table, pos = np.full((4, 32), -1, np.int32), np.array([0, 15, 16, 47], np.int32)
    table[:, :3] = [[5, 999, -1], [6, 2**31 - 1, 0], [7, 8, -1], [9, 10, 11]]
    np.savez("in.npz", table=table, pos=pos)
    report = sim.json(source, "-i", "in.npz", "--seed", 1, "--check")
    assert "packed" not in [kernel["name"] for kernel in report["kernels"]]
    table[3, 1] = 200
    np.savez("in.npz", table=table, pos=pos)
    assert "200" in sim.error(1, source, "-i", "in.npz", "--seed", 1)


@on_both_paths
def test_a_position_that_wraps_within_a_tile_is_judged_key_by_key(sim, architecture):
    inputs = operands(8, 256) | {"pos": np.int32(2**31 - 4)}
    i, j = np.ogrid[:8, :256]
    results = attend(sim, architecture, "j <= pos + i or j == 0", inputs)
    np.testing.assert_allclose(results["o"], exactly(inputs, (i < 4) | (j == 0))[0], atol=5e-3)


def test_takes_131072_keys(sim):
    inputs = operands(3, 131072, scale=4)
    np.testing.assert_allclose(attend(sim, 90, "j >= 0", inputs)["o"], exactly(inputs, True)[0], atol=5e-3)


def test_the_manuals_example_is_one_kernel(sim):
    source = (TOP / "docs" / "attention.md").read_text().split("```")[1].removeprefix("tx")
    plan = sim.json(source, "--emit", "plan")
    assert [kernel["kind"] for kernel in plan["kernels"]] == ["attention"]


def test_schedules_agree_where_only_the_weights_are_narrow(sim):
    source = "input q: bf16[20, 32]; input k, v: bf16[300, 32]\noutput y = f32(softmax(q @ transpose(k)) @ v)"
    (kernel,) = sim.json(source, "--tune", "off", "--schedules")["kernels"]
    assert len(kernel["trials"]) > 1
    assert {trial["verdict"] for trial in kernel["trials"]} == {"timed"}


def test_a_projection_of_masked_keys_may_be_nan_where_it_is_taken_for_scores(sim):
    """The gradient by `q` is `ds @ (memory @ w)`, which has the form of an attention with no softmax."""
    source = """input q, known: bf16[130, 32]; input w: bf16[32, 32]; input length: i32
    memory[j, d] = bf16(where(j < length, known[j, d], nan))
    k = memory @ (w / 6)
    s[i, j] = where(j < length, sum[d](q[i, d] * k[j, d]) / 6, -inf)
    output dq = grad(sum[i, e]((softmax(s) @ memory)[i, e] ** 2), q)"""
    env = {"TX_THRESHOLD_DIVISOR": "4096"}
    report = sim.json(source, "-i", "length=90", "--tune", "off", "--check", "-o", "dq=dq.npy", env=env)
    assert report["kernels"][-1]["kind"] == "attention_backward"
    assert np.isfinite(np.load("dq.npy").view(bfloat16).astype(np.float32)).all()

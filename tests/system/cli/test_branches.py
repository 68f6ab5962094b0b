"""Kernels of every kind in a branch, taken or not, on the simulator against the reference."""

import pytest

HEAD = """input x, w: bf16[128, 64]
input n: i32[128]
input k: i32
state s: f32[128, 64]
def attended(x) = softmax(x @ transpose(x) / 8) @ x
def mixed(x, w) = tanh(x @ transpose(w)) @ w / 16
def summed(x) { y[i, j] = cumsum[i](x[i, j]) - max[m](x[m, j]); return y }
def narrow(x, w) = tanh(w @ x[k_of(x)]) @ w * x
def k_of(x) = argmax[i](x[i, 0])
y = x
"""
BRANCHES = {
    "products": "if k > 0 { y = mixed(mixed(x, w), w) } else { y = softmax(summed(x)) }",
    "attention": "if k > 0 { y = attended(attended(x)) }",
    "nested": "if k > 0 { y = mixed(x, w); if any[i](y[i, 0] > 0) { y = narrow(mixed(y, w), w) } }",
    "subscripts": "if k > 0 { y = x[k_of(mixed(x, w)) + 1 - k] * x }",
    "updates": "if k > 0 { s[n[i], j] += mixed(x, w)[i, j] } else if s[0, 0] == 0 { s[0, j] := w[0, j] }",
    "required": 'if k > 0 { y = mixed(mixed(x, w), w); require(all[i, j](abs(y[i, j]) < 99), "small") }',
    "gradient": "if k > 0 { y = mixed(x, w) }; output g = grad(sum[i, j](y[i, j] ** 2), w)",
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_agrees_with_the_reference(sim, tcc, name):
    source = HEAD + BRANCHES[name] + "\noutput y"
    assert "only if" in tcc.run(source, "--emit", "plan", "--arch", "sm_90").stdout
    for k in (0, 1):
        sim.run(source, "-i", f"k={k}", "--steps", 2, "--check")


def test_random_integers_suit_an_update_in_a_branch(tcc):
    tcc.run("input k: i32\nstate s: f32[4]\nif s[0] == 0 { s[k - 3] := 1 }")

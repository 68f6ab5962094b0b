"""Programs that differ little take about as much of the processor's time to compile."""

import os

import pytest

ATTENTION = "input q: f16[M, 72]; input k, v: f16[72, 72]; output o = softmax(q @ transpose(k)) @ v"
SCORED = "input q, k, v: bf16[8, 1024, 64]; s = q @ transpose(k); output o = softmax({}) @ v"
PRODUCT = "input a, b: bf16[1024, 1024]; output c = (a @ b) {} 3"
PAIRS = {
    "one_block_of_attention": (f"size M = 4; {ATTENTION}", f"size M = 4000; {ATTENTION}"),
    "remainders_after_a_product": (PRODUCT.format("%"), PRODUCT.format("*")),
    "sines_in_attention": (SCORED.format("sin(s) + cos(s * s) + tan(s)"), SCORED.format("s")),
    "angles_in_attention": (SCORED.format("atan2(s, atan2(s * s, s))"), SCORED.format("s")),
    "powers_in_attention": (SCORED.format("(s**1.7) ** s"), SCORED.format("s")),
    "quotients_after_a_product": (PRODUCT.format("//"), PRODUCT.format("*")),
}


def seconds(tcc, source):
    before = os.times().children_user
    tcc.run(source, "--emit", "cubin", "--arch", "sm_90", "-o", "kernel.cubin", env={"TX_CACHE_DIR": "cache"})
    return os.times().children_user - before


@pytest.mark.parametrize("name", PAIRS)
def test_there_is_no_cliff(tcc, name):
    unusual, usual = PAIRS[name]
    assert seconds(tcc, unusual) < 5 * seconds(tcc, usual)

"""Training steps under tight memory limits, on the simulator against the reference."""

import re

import numpy as np
import pytest

from tests.paths import TOP

LAYERS = """size B = 4, T = 32, D = 32, V = 1003, L = 3
input tokens, target: i32[B, T]
state table: f32[V, D]
state up: f32[L, D, 4 * D]
state down: f32[L, 4 * D, D]
x[b, t, d] = table[tokens[b, t], d]
for l < L { x += gelu_tanh(bf16(rms_norm(x, 1)) @ bf16(up[l]) / 6) @ bf16(down[l]) / 11 }
logits = f32(bf16(x) @ transpose(bf16(table))) / 6
output loss = mean[b, t](logsumexp(logits)[b, t] - logits[b, t, target[b, t]])
a = grad(loss, table); b = grad(loss, up); c = grad(loss, down)
table = table - a; up = up - b; down = down - c
"""
ATTENTION = """input q, k, v: f64[1, 144, 20]
s[h, i, j] = where(j <= i, sum[e](q[h, i, e] * k[h, j, e]) / 3, -inf)
loss = sum[...]((softmax(s) @ v)[...] ** 2)
output dq = grad(loss, q); output dk = grad(loss, k); output dv = grad(loss, v)
"""
CONTRASTIVE = """input a, b: bf16[320, 16]
z = f32(a @ transpose(b)) / 4
output loss = mean[i](logsumexp(z)[i] + logsumexp(transpose(z))[i] - 2 * z[i, i])
output da = grad(loss, a)
"""
BOUNDED = """size T <= 200
input x: bf16[T, 16]
input w: bf16[300, 16]
input target: i32[T]
z = f32(x @ transpose(w))
output loss = sum[t](logsumexp(z)[t] - z[t, target[t]])
output dw = grad(loss, w)
"""
FIXED = BOUNDED.replace("<=", "=")
CHAIN = """input x: f32[64, 48]
input w: f32[6, 48, 48]
y = x
for l < 6 { y = tanh(rms_norm(y, 1) @ w[l] / 7) }
output dx = grad(sum[i, j](y[i, j] ** 2), x)
"""
WAVE = """input start, speed: f32[12, 12]; input source: f32[130]; input steps: i32 = 101
u = start; v = 0 * start
for t < min(steps, 130) {
  v[i, j] = v[i, j] + 0.1 * sigmoid(speed[i, j]) * ((u[i - 1, j] ?? 0) + (u[i, j + 1] ?? 0) - 2 * u[i, j])
  u = u + v
  u[3, 3] += 0.1 * source[t]
}
loss = total(u * u)
output by_speed = grad(loss, speed); output by_source = grad(loss, source)
"""
RECURRENT = """size T <= 128
input x: f32[T, 4, 8]; input into: f32[8, 32]; input w: f32[32, 32]
scan t { h[t, b, n] = tanh((x @ into)[t, b, n] + sum[k]((h[t - 1, b, k] ?? 0) * w[k, n]) / 8) }
loss = total(h * h)
output by_w = grad(loss, w); output by_into = grad(loss, into)
"""
# Its chunks end within a body of two rounds, and within a stride.
UNTIL = """size T = 203; input start: f32[8, 16]; input w: f32[16, 16]; input stop: i32 = 150
p = start
for t < T while t != stop { p = 0.99 * p + 0.1 * tanh(p @ w / 16) }
output loss = total(p * p); output by_start = grad(loss, start)
"""
MAMBA = (TOP / "examples/mamba.tx").read_text()
CHECKPOINTS = ("rounds are run again from checkpoints",)
UNITS = {"kB": 1e3, "MB": 1e6}


def least_limit(sim, source, *arguments):
    number, unit = re.search(
        r"it needs (\S+) (\w+)", sim.error(1, source, *arguments, "--memory", 1)
    ).groups()
    return round(float(number) * UNITS[unit])


@pytest.mark.parametrize(
    ("source", "arguments", "economies"),
    [
        (LAYERS, (), ("`logits` is computed in", "recomputed by the `matmul` template")),
        (ATTENTION, (), ("`s` is computed in",)),
        (CONTRASTIVE, (), ("`z` is computed in", "recomputed by")),
        (BOUNDED, ("-D", "T=157"), ("`z` is computed in",)),
        (WAVE, (), CHECKPOINTS),
        (UNTIL, (), CHECKPOINTS),
        (UNTIL, ("-D", "T=2011", "-i", "stop=777"), CHECKPOINTS),
        (RECURRENT, ("-D", "T=101"), CHECKPOINTS),
        (MAMBA, ("-D", "L=200", "-D", "D=16"), CHECKPOINTS),
    ],
    ids=["layers", "attention", "contrastive", "bounded", "wave", "while", "strides", "recurrent", "mamba"],
)
def test_the_least_limit_that_it_names_will_do(sim, source, arguments, economies):
    limit = least_limit(sim, source, *arguments)
    assert limit < 0.7 * sim.json(source, *arguments, "--emit", "plan")["memory_bytes"]
    arguments += ("--memory", limit)
    assert sim.json(source, *arguments, "--emit", "plan")["memory_bytes"] <= limit
    plan = sim.run(source, *arguments, "--emit", "plan").stdout
    assert all(words in plan for words in economies), plan
    sim.run(source, *arguments, "--steps", 2, "--check")


def test_recomputing_changes_no_bit(sim):
    limit = sim.json(CHAIN, "--emit", "plan")["memory_bytes"] - 30_000
    plan = sim.run(CHAIN, "--memory", limit, "--emit", "plan").stdout
    assert "recomputed by" in plan and "chunks" not in plan
    sim.run(CHAIN, "--schedule", 3, "-o", "dx=plain.npy")
    sim.run(CHAIN, "--schedule", 3, "-o", "dx=limited.npy", "--memory", limit)
    assert np.load("plain.npy").tobytes() == np.load("limited.npy").tobytes()


def test_the_gradient_of_a_long_loop_needs_far_less_than_all_its_rounds(sim):
    source = WAVE.replace("12, 12", "1024, 1024").replace("130", "2000")
    assert sim.json(source, "--emit", "plan", "--arch", "sm_90")["memory_bytes"] > 20e9
    assert sim.json(source, "--emit", "plan", "--arch", "sm_90", "--memory", "4GB")["memory_bytes"] <= 4e9


def test_a_program_that_cannot_fit_says_what_it_needs(sim):
    message = sim.error(1, LAYERS, "--memory", "100kB")
    assert "does not fit in its memory limit of 100 kB" in message
    assert re.search(
        r"it needs \d+ kB: 1.02 kB of inputs, 227 kB of states, 4 B of outputs, \d+ kB of scratch", message
    )


def test_a_plan_fits_a_small_gpu_unasked(sim):
    small = {"TX_SIM_MEMORY": "200000"}
    assert "chunks" in sim.run(FIXED, "--emit", "plan", env=small).stdout
    sim.run(FIXED, "--check", env=small)


def test_a_saved_program_keeps_to_its_limit_with_no_nvrtc(sim):
    sim.run(FIXED, "--memory", "175kB", "--save", "p.txp")
    assert "chunks" in sim.run(None, "p.txp", "--emit", "plan").stdout
    sim.run(None, "p.txp", "--check", "--bench", env={"TX_SIM_NO_NVRTC": "1", "TX_CACHE_DIR": ""})

"""However many tensors an expression has, its kernels' parameters fit the 4,096 bytes of every driver."""

import re

import pytest


def declare(count, shape, kind="f32"):
    return f"input {', '.join(f'a{k}' for k in range(count))}: {kind}{shape}\n"


def add(count, term="a{k}"):
    return " + ".join(term.format(k=k) for k in range(count))


HEADS = "input q, k, v: bf16[2, 64, 64]\n"
PROGRAMS = {
    "whole": declare(600, [5]) + f"output y = {add(600)}",
    "elements": declare(600, [5], "bf16") + f"output y[i] = {add(600, 'a{k}[i]')}",
    "reduction": declare(600, [3, 5]) + f"output y[i] = max[j]({add(600, 'a{k}[i, j]')})",
    "subscript": declare(600, [5], "u8") + f"input x: f32[7]\noutput y[i] = x[({add(600, 'a{k}[i]')}) % 7]",
    "update": declare(600, [5]) + f"state s: f32[9]\ns[i + 2] += {add(600, 'a{k}[i]')}",
    "inlined": declare(600, [5])
    + "".join(f"t{n}[i] = {' + '.join(f'a{10 * n + k}[i]' for k in range(10))}\n" for n in range(60))
    + f"output y[i] = {add(60, 't{k}[i]')}",
    "scores": declare(600, [64], "bf16")
    + HEADS
    + f"s[h, i, j] = sum[d](q[h, i, d] * k[h, j, d]) / 8 + 0.01 * ({add(600, 'a{k}[j]')})\n"
    + "output o = softmax(s) @ v",
    "results": "input a, b: bf16[128, 64]\nz = a @ transpose(b)\n"
    + "".join(f"output y{k} = z * {k + 2}\n" for k in range(40)),
}


def most_parameter_bytes(sim, source):
    lists = re.findall(r"__global__.*\n\w+\(([^)]*)\)", sim.run(source, "--emit", "cuda").stdout)
    return max(sum(128 if "TensorMap" in each else 8 for each in text.split(",")) for text in lists)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_parameters_fit(sim, name):
    assert most_parameter_bytes(sim, PROGRAMS[name]) <= 4096


@pytest.mark.parametrize("name", ["elements", "subscript", "update", "results"])
def test_the_values_are_right(sim, name):
    sim.run(PROGRAMS[name], "--check")

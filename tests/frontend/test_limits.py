"""Beyond a limit comes a quick refusal. Below them, the cost of compiling follows the program's size."""

import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import save_file

LLAMA = Path(__file__).resolve().parents[2] / "examples/llama.tx"
ATTEMPTS = 3  # a busy machine slows even the processor's own time

# A process inherits its parent's peak memory, so a small one stands between pytest and the command.
METER = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=silence), 0)
print(os.waitstatus_to_exitcode(status), used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    memory: int
    message: str


def measure(tcc, source, *arguments, status=0):
    words = [sys.executable, "-S", "-c", METER, *tcc.argv(source, *arguments)]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    ended, seconds, memory = done.stdout.split()
    assert int(ended) == status, done.stderr[:1000]
    return Cost(float(seconds), int(memory), done.stderr)


def lines(pattern, count, between="\n"):
    return between.join(pattern.format(k=k, next=k + 1) for k in range(count))


# ---- Beyond the limits

SCALAR = "input x: f32\n"
# Growing to the whole limit takes these derivatives too long for a test, so an empty loop uses up most of it.
NEARLY_FULL = SCALAR + "for k < 1_970_000 { }\n"
OPERATIONS, TENSORS = "more than 2000000 operations", "more than 200000 tensors"
REFUSED = {
    "text": ("#" * (16 << 20) + "\n", "16 MiB"),
    "brackets": ("output y = " + "(" * 10**6, "nested too deeply"),
    "loop": (SCALAR + "for k < 10 ** 12 { x += 1 }\noutput x", TENSORS),
    "doubling": (
        SCALAR + lines("def f{k}(v) = f{next}(f{next}(v))", 60) + "\ndef f60(v) = sin(v)\noutput y = f0(x)",
        TENSORS,
    ),
    "parameters": (f"def f({lines('p{k}', 257, ', ')}) = 0\noutput y = 0", "256"),
    "grad_in_a_loop": (SCALAR + "for k < 10 ** 12 { x += grad(sin(x), x) }\noutput x", OPERATIONS),
    "grad_of_itself": (NEARLY_FULL + "y = exp(sin(x))\nfor k < 100 { y = grad(y, x) }\noutput y", OPERATIONS),
    "grad_nested": (NEARLY_FULL + "output y = " + "grad(" * 100 + "exp(sin(x))" + ", x)" * 100, OPERATIONS),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_is_quick(tcc, name):
    source, cause = REFUSED[name]
    for _ in range(ATTEMPTS):
        cost = measure(tcc, source, status=1)
        assert cause in cost.message
        if cost.seconds < 2:
            break
    assert cost.seconds < 2


@pytest.mark.parametrize(
    ("name", "start", "claimed"),
    [
        ("x.npy", b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**20 + 1), 2**20 + 1),
        ("x.safetensors", struct.pack("<Q", 10**8 + 1) + b"{", 10**8 + 1),
    ],
    ids=["npy", "safetensors"],
)
def test_long_header_is_refused(tcc, name, start, claimed):
    with open(name, "wb") as file:
        file.write(start)
        file.truncate(2 * claimed)
    assert f"claims {claimed} bytes" in tcc.error(1, SCALAR + "output y = x", "-i", f"x={name}")


def test_impossible_inflated_size_is_refused(tcc):
    np.savez_compressed("x.npz", x=np.float32(1))
    archive = bytearray(Path("x.npz").read_bytes())
    struct.pack_into("<I", archive, archive.rindex(b"PK\x01\x02") + 24, 1 << 31)
    Path("x.npz").write_bytes(archive)
    assert "sizes disagree" in tcc.error(1, SCALAR + "output y = x", "-i", "x=x.npz")


# ---- Below them


@pytest.mark.parametrize("term", ["x[{k}]", "x[1] * {k}"])
def test_long_sum(tcc, term):
    source = f"input x: f64[20000]\noutput y = {lines(term, 20000, ' + ')}"
    np.save("x.npy", np.arange(20000.0))
    tcc.run(source, "-i", "x=x.npy", "-o", "y=y.npy")
    assert np.load("y.npy") == sum(range(20000))
    measure(tcc, source, "--emit", "cuda")


def test_grad_by_thousands_of_values(tcc):
    count = 3000
    source = f"""
        {lines("input x{k}: f64 = {k}", count)}
        y = {lines("x{k} ** 2", count, " + ")}
        output total = {lines("grad(y, x{k})", count, " + ")}
    """
    tcc.run(source, "-o", "total=total.npy")
    assert np.load("total.npy") == 2 * sum(range(count))
    measure(tcc, source, "--emit", "cuda")


@pytest.mark.parametrize(
    ("reduction", "slope"),
    [
        ("sum", np.ones_like),
        ("prod", lambda terms: terms.prod(-1, keepdims=True) / terms),
        ("max", lambda terms: terms == terms.max(-1, keepdims=True)),
    ],
    ids=["sum", "prod", "max"],
)
def test_grad_at_the_highest_rank(tcc, reduction, slope):
    random = np.random.default_rng(0)
    x, w = random.uniform(1, 2, (3, 4, *[2] * 10)), random.uniform(1, 2, 5)
    np.savez("given.npz", x=x, w=w)
    outer = lines("i{k}", 12, ", ")
    source = f"""
        input x: f64{list(x.shape)}
        input w: f64[5]
        y[{outer}] = {reduction}[j](x[{outer}] + w[j])
        output g = grad(sum[...](y[...]), x)
    """
    tcc.run(source, "-i", "given.npz", "-o", "g=g.npy")
    np.testing.assert_allclose(np.load("g.npy"), slope(x[..., None] + w).sum(-1))
    measure(tcc, source, "--emit", "cuda")


def perceptron(layers):
    return [
        f"""
        input x: bf16[256, 256]
        weights w: bf16[{layers}, 256, 256]
        weights b: bf16[{layers}, 256]
        for l < {layers} {{ x = gelu(x @ w[l] + b[l]) }}
        output x
        """
    ]


def llama(layers, tokens):
    parts = {f"self_attn.{name}_proj": (128, 128) for name in "qkvo"}
    parts |= {f"mlp.{name}_proj": (128, 128) for name in ("gate", "up", "down")}
    parts |= {"input_layernorm": (128,), "post_attention_layernorm": (128,)}
    shapes = {f"layers.{k}.{name}": shape for k in range(layers) for name, shape in parts.items()}
    shapes |= {"embed_tokens": (512, 128), "norm": (128,)}
    path = f"{layers}.safetensors"
    save_file({f"model.{name}.weight": np.zeros(shape, np.float16) for name, shape in shapes.items()}, path)
    return [None, LLAMA, "-i", f"model={path}", f"-DL={layers}", f"-DT={tokens}"]


def training(layers):
    return [
        f"""
        input x: bf16[1024, 1024]
        {lines("state w{k}, m{k}: bf16[1024, 1024]; state b{k}: bf16[1024]", layers)}
        {lines("x = gelu(x @ transpose(w{k}) + b{k})", layers)}
        output loss = mean[i, j](x[i, j] ** 2)
        {lines("m{k} = 0.9 * m{k} + grad(loss, w{k}); w{k} = w{k} - 0.01 * m{k}", layers)}
        {lines("b{k} = b{k} - 0.01 * grad(loss, b{k})", layers)}
        """
    ]


MODELS = {
    "perceptron": (perceptron, 60),
    "prompt": (lambda layers: llama(layers, 256), 10),
    "step": (lambda layers: llama(layers, 1), 10),
    "training": (training, 20),
}


@pytest.mark.parametrize("form", ["plan", "cuda"])
@pytest.mark.parametrize("name", MODELS)
def test_cost_follows_the_layers(tcc, name, form):
    model, layers = MODELS[name]
    for _ in range(ATTEMPTS):
        small, large = (measure(tcc, *model(count), "--emit", form) for count in (layers, 10 * layers))
        assert large.memory <= 15 * small.memory
        if large.seconds <= 15 * small.seconds:
            break
    assert large.seconds <= 15 * small.seconds

"""Beyond a limit comes a quick refusal. Below them, the cost of compiling follows the program's size."""

import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.paths import TOP

LLAMA = TOP / "examples/llama.tx"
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
# Loops this short are unrolled.
SHORT_LOOPS = "for a < 60 {{ for b < 60 {{ for c < 60 {{ for d < 60 {{ {} }} }} }} }}\noutput x"
OPERATIONS, TENSORS = "more than 2000000 operations", "more than 200000 tensors"
DERIVATIVES = "derivatives take more than 500000 operations"


def endless_grad(term):
    """Differentiates the sum of a term, and then that of the same term of its gradient."""
    return f"""
        input x: f32[8, 8]; input n: i32[8]
        y = x
        for k < 100 {{ z[i < 8, j < 8] = {term}; y = grad(sum[...](z[...] ** 2), x) }}
        output y
    """


REFUSED = {
    "text": ("#" * (16 << 20) + "\n", "16 MiB"),
    "brackets": ("output y = " + "(" * 10**6, "nested too deeply"),
    "loop": (SCALAR + SHORT_LOOPS.format("x += 1"), TENSORS),
    "doubling": (
        SCALAR + lines("def f{k}(v) = f{next}(f{next}(v))", 60) + "\ndef f60(v) = sin(v)\noutput y = f0(x)",
        TENSORS,
    ),
    "parameters": (f"def f({lines('p{k}', 257, ', ')}) = 0\noutput y = 0", "256"),
    "grad_in_a_loop": (SCALAR + SHORT_LOOPS.format("x += grad(sin(x), x)"), OPERATIONS),
    "grad_of_itself": (SCALAR + "y = exp(sin(x))\nfor k < 100 { y = grad(y, x) }\noutput y", DERIVATIVES),
    "grad_nested": (SCALAR + "output y = " + "grad(" * 100 + "exp(sin(x))" + ", x)" * 100, DERIVATIVES),
    "grad_of_products": (endless_grad("sum[m](y[i, m] * y[m, j])"), DERIVATIVES),
    "grad_of_extremes": (endless_grad("max[m](y[i, m]) * max(y[i, j], 0.5)"), DERIVATIVES),
    "grad_of_scans": (endless_grad("cumprod[j](y[i, j])"), DERIVATIVES),
    "grad_of_gathers": (endless_grad("y[n[i], j] * (y[i + j - 3, j] ?? 1)"), DERIVATIVES),
    "grad_of_a_long_chain": (
        "input x: f32[4, 4]\ny = x\nfor a < 28 { for b < 50 { for c < 50 { y = sin(y) } } }\n"
        "output g = grad(sum[...](y[...]), x)",
        DERIVATIVES,
    ),
}


def expect_quick_refusal(tcc, source, cause, *arguments):
    for _ in range(ATTEMPTS):
        cost = measure(tcc, source, *arguments, status=1)
        assert cause in cost.message
        if cost.seconds < 2:
            break
    assert cost.seconds < 2


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_is_quick(tcc, name):
    expect_quick_refusal(tcc, *REFUSED[name])


@pytest.mark.parametrize(
    ("name", "start", "claimed", "limit"),
    [
        ("x.npy", b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**20 + 1), 2**20 + 1, "1 MiB"),
        ("x.safetensors", struct.pack("<Q", 10**8 + 1) + b"{", 10**8 + 1, "100000000"),
    ],
    ids=["npy", "safetensors"],
)
def test_long_header_is_refused(tcc, name, start, claimed, limit):
    with open(name, "wb") as file:
        file.write(start)
        file.truncate(2 * claimed)
    cause = f"claims {claimed} bytes, and at most {limit} are supported"
    expect_quick_refusal(tcc, SCALAR + "output y = x", cause, "-i", f"x={name}")


def test_impossible_inflated_size_is_refused(tcc):
    np.savez_compressed("x.npz", x=np.float32(1))
    archive = bytearray(Path("x.npz").read_bytes())
    struct.pack_into("<I", archive, archive.rindex(b"PK\x01\x02") + 24, 1 << 31)
    Path("x.npz").write_bytes(archive)
    expect_quick_refusal(tcc, SCALAR + "output y = x", "at most 1032 times", "-i", "x=x.npz")


def npy_header(elements, padding=0):
    text = f"{{'descr': '|u1', 'fortran_order': False, {' ' * padding}'shape': ({elements},)}}".encode()
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(text)) + text


def write_zeros(path, header, mebibytes):
    """An archive whose member `x` does inflate to the header and so many zeros, though its checksum is wrong.

    After a full flush deflate starts afresh, so one compressed piece can be repeated.
    """
    packer = zlib.compressobj(wbits=-15)
    start, piece = (
        packer.compress(data) + packer.flush(zlib.Z_FULL_FLUSH) for data in (header, bytes(1 << 20))
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", start + piece * mebibytes + packer.flush())
        member = archive.getinfo("x.npy")
        member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, len(header) + (mebibytes << 20)
        archive.writestr("small.npy", npy_header(2) + bytes([3, 4]))


BYTES = "input x: u8[N]\noutput y = x + 1"


@pytest.mark.parametrize(
    ("elements", "mebibytes", "cause"),
    [
        (17 << 30, 17 << 10, "17.0 GiB, and a compressed member may have at most 16 GiB"),
        (1, 3 << 10, "at most 1 MiB may follow"),
    ],
    ids=["tensor", "surplus"],
)
def test_large_inflated_size_is_refused(tcc, elements, mebibytes, cause):
    write_zeros("x.npz", npy_header(elements), mebibytes)
    expect_quick_refusal(tcc, BYTES, cause, "-i", "x.npz")
    tcc.run("input small: u8[2]\noutput y = small", "-i", "x.npz", "-o", "y=y.npy")
    assert np.load("y.npy").tolist() == [3, 4]


def test_many_long_headers_are_refused(tcc):
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for k in range(34):
            archive.writestr(f"x{k}.npy", npy_header(0, padding=10**6))
    expect_quick_refusal(tcc, BYTES, "at most 32 MiB in all", "-i", "x.npz")


# ---- Below them


@pytest.mark.parametrize("term", ["x[{k}]", "x[1] * {k}"])
def test_long_sum(tcc, term):
    source = f"input x: f64[20000]\noutput y = {lines(term, 20000, ' + ')}"
    np.save("x.npy", np.arange(20000.0))
    tcc.run(source, "-i", "x=x.npy", "-o", "y=y.npy")
    assert np.load("y.npy") == sum(range(20000))
    measure(tcc, source, "--emit", "cuda")


def test_large_tensor_that_compresses_well(tcc):
    x = np.zeros(1 << 24, np.float64)
    x[-1] = 7
    np.savez_compressed("x.npz", x=x)
    tcc.run("input x: f64[N]\noutput y = x[N - 1]", "-i", "x.npz", "-o", "y=y.npy")
    assert np.load("y.npy") == 7


def test_tenth_derivative(tcc):
    tcc.run("input x: f64 = 0\ny = exp(sin(x))\nfor k < 10 { y = grad(y, x) }\noutput y", "-o", "y=y.npy")
    assert np.load("y.npy") == pytest.approx(-2951)


@pytest.mark.parametrize(("layers", "order"), [(500, 1), (150, 2), (50, 3)])
def test_derivatives_of_a_deep_transformer(tcc, layers, order):
    source = f"""
        input x: f32[8, 64, 128]
        weights w: f32[{layers}, 6, 128, 128]
        weights g, b: f32[{layers}, 128]
        h = x
        for l < {layers} {{
          n = layer_norm(h, g[l], b[l]); q = n @ w[l, 0]; k = n @ w[l, 1]
          s[p, i, j] = where(j <= i, sum[e](q[p, i, e] * k[p, j, e]), -inf)
          h = h + (softmax(s) @ (n @ w[l, 2])) @ w[l, 3]
          h = h + gelu(layer_norm(h, g[l], b[l]) @ w[l, 4]) @ w[l, 5]
        }}
        for r < {order} {{ h = grad(sum[...](h[...] ** 2), x) }}
        output h
    """
    assert "d_h" in tcc.run(source, "--emit", "ir").stdout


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


def siblings(shared):
    """Sums that cannot be fused, and that all read the same tensors."""
    return [
        f"""
        input {lines("a{k}", shared, ", ")}: f32[1 << 24]
        input total: f32
        for l < 50 {{ total = sum[i](max(total, {lines("a{k}[i]", shared, " + ")})) }}
        output total
        """
    ]


MODELS = {
    "perceptron": (perceptron, 60),
    "prompt": (lambda layers: llama(layers, 256), 10),
    "step": (lambda layers: llama(layers, 1), 10),
    "training": (training, 20),
    "siblings": (siblings, 12),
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


RECURRENT = """input x: f16[T, 64, 256]; input w: f16[256, 256]
h[b < 64, n < 256] = f16(0)
for t < T { h = f16(tanh(x[t] + h @ w)) }
output dw = grad(total(f32(h)), w)"""


def test_cost_does_not_follow_the_rounds(tcc):
    for _ in range(ATTEMPTS):
        few, many = (measure(tcc, f"size T = {n}\n{RECURRENT}", "--emit", "cuda") for n in (100, 100000))
        assert many.memory <= 2 * few.memory and few.memory <= 2 * many.memory
        if many.seconds <= 2 * few.seconds:
            break
    assert many.seconds <= 2 * few.seconds

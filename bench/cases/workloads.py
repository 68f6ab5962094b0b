"""The 30 workloads: the operators that frameworks are tuned for."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from cases.case import EAGER, Call, Case, Tensors, below, constant
from suite import GROUPS, WORKLOADS

sdpa = functional.scaled_dot_product_attention


def black_scholes(
    spot: Tensor, strike: Tensor, years: Tensor, rate: Tensor, vol: Tensor
) -> tuple[Tensor, ...]:
    def cdf(z: Tensor) -> Tensor:
        return 0.5 * (1 + torch.erf(z / math.sqrt(2)))

    s, k, t = 1 + spot.abs(), 1 + strike.abs(), 0.1 + years.abs()
    d1 = (torch.log(s / k) + (rate + vol**2 / 2) * t) / (vol * t.sqrt())
    paid = k * torch.exp(-rate * t)
    call = s * cdf(d1) - paid * cdf(d1 - vol * t.sqrt())
    return call, call - s + paid


def adamw(g: Tensor, lr: Tensor, w: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    m.mul_(0.9).add_(0.1 * g)
    v.mul_(0.999).add_(0.001 * g * g)
    w.mul_(1 - lr * 0.01).sub_(lr * m / (v.sqrt() + 1e-8))
    return w, m, v


def rope(x: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    t, d = torch.arange(x.shape[1], device=x.device), torch.arange(2 * half, device=x.device)
    angle = (t[:, None] * 10000 ** (-(d % half) / half))[:, None]
    return x * angle.cos().to(x.dtype) + torch.cat([-x[..., half:], x[..., :half]], -1) * angle.sin().to(
        x.dtype
    )


def heat(u: Tensor) -> Tensor:
    p = functional.pad(u, (1, 1, 1, 1))
    return u + 0.2 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)


def add_rms_norm(x: Tensor, r: Tensor, w: Tensor) -> tuple[Tensor, ...]:
    h = x + r
    return h, functional.rms_norm(h, w.shape, w, 1e-6)


def cosine(a: Tensor, b: Tensor) -> Tensor:
    s = a + b
    return (a * s).sum() / ((a * a).sum() * (s * s).sum()).sqrt()


def nbody(p: Tensor, mass: Tensor) -> Tensor:
    d = p[None] - p[:, None]
    return (d * (mass.abs() * torch.rsqrt((d * d).sum(-1) + 0.01) ** 3)[..., None]).sum(1)


def nearest(x: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    distance, label = ((x[:, None] - c[None]) ** 2).sum(-1).min(1)
    return label, distance


def nearest_by_product(x: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    distance, label = torch.addmm((c * c).sum(1), x, c.T, alpha=-2).min(1)
    return label, distance + (x * x).sum(1)


def gemv_int4(x: Tensor, packed: Tensor, scale: Tensor) -> Tensor:
    q = torch.stack([packed & 15, packed >> 4], -1).reshape(*scale.shape, 128)
    return ((q.to(x.dtype) - 8) * scale[..., None] * x.view(-1, 128)).sum((1, 2))


def tinygemm(x: Tensor, packed: Tensor, scale: Tensor) -> Call:
    w = torch.ops.aten._convert_weight_to_int4pack(packed << 4 | packed >> 4, 8)
    scales_and_zeros = torch.stack([scale.T, torch.zeros_like(scale.T)], -1).contiguous()
    return lambda: torch.ops.aten._weight_int4pack_mm(x[None], w, 128, scales_and_zeros)[0]


def conv(x: Tensor, k: Tensor, bias: Tensor) -> Tensor:
    return (
        functional.conv2d(x.permute(0, 3, 1, 2), k.permute(0, 3, 1, 2), bias, padding=1)
        .relu()
        .permute(0, 2, 3, 1)
    )


def conv_cudnn_fused(x: Tensor, k: Tensor, bias: Tensor) -> Call:
    x, k = x.permute(0, 3, 1, 2), k.permute(0, 3, 1, 2)
    return lambda: torch.cudnn_convolution_relu(x, k, bias, (1, 1), (1, 1), (1, 1), 1).permute(0, 2, 3, 1)


def attention_window(q: Tensor, k: Tensor, v: Tensor, window: int = 1024) -> Tensor:
    k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
    i = torch.arange(q.shape[2], device=q.device)
    s = 50 * torch.tanh(q @ k.mT / math.sqrt(q.shape[-1]) / 50)
    return s.masked_fill((i > i[:, None]) | (i[:, None] - i >= window), -math.inf).softmax(-1) @ v


def flex_window(q: Tensor, k: Tensor, v: Tensor, window: int = 1024) -> Call:
    def cap(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return 50 * torch.tanh(s / 50)

    mask = create_block_mask(
        lambda b, h, i, j: (j <= i) & (i - j < window), None, None, q.shape[2], q.shape[2]
    )
    flex = torch.compile(flex_attention)
    return lambda: flex(q, k, v, score_mod=cap, block_mask=mask, enable_gqa=True)


def on_backend(backend: SDPBackend, reference: Callable[..., Tensor], **inputs: Tensor) -> Call:
    def call() -> Tensor:
        with sdpa_kernel(backend):
            return reference(**inputs)

    return call


def workload(name: str, reference: Callable[..., Any], tiny: dict[str, int], **options: Any) -> Case:
    topic = next(topic for topic, names in GROUPS.items() if name in names)
    return Case(name, topic, reference, tiny, source=WORKLOADS / f"{name}.tx", strict=True, **options)


def attention(name: str, reference: Callable[..., Tensor], tiny: dict[str, int]) -> Case:
    backends = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
    others = {label: functools.partial(on_backend, backend, reference) for label, backend in backends.items()}
    return workload(name, reference, tiny, peers=(), others=others)


def distance_to(label: Tensor, inputs: Tensors) -> Tensor:
    return ((inputs["x"] - inputs["c"][label]) ** 2).sum(1)


VECTOR, ROWS, PRODUCT = {"N": 1031}, {"M": 5, "N": 264}, {"M": 32, "N": 32, "K": 32}
HEADS = {"B": 1, "H": 2, "S": 9, "D": 8}
CASES = (
    workload("bias_gelu", lambda x, r, b: functional.gelu(x + b) + r, ROWS),
    workload("black_scholes", black_scholes, VECTOR, recipes={"rate": constant(0.02), "vol": constant(0.3)}),
    workload(
        "adamw", adamw, VECTOR, recipes={"lr": constant(1e-3)} | dict.fromkeys("wmv", lambda x, _: x.abs())
    ),
    workload("transpose_add", lambda a, b: a + b.T, {"N": 67}),
    workload("rope", rope, {"B": 2, "T": 5, "H": 3, "D": 16}),
    workload("heat", heat, {"H": 19, "W": 36}),
    workload("softmax", lambda x: x.softmax(-1), ROWS),
    workload("softmax_long", lambda x: x.softmax(-1), ROWS),
    workload("layer_norm", lambda x, w, b: functional.layer_norm(x, w.shape, w, b), ROWS),
    workload("add_rms_norm", add_rms_norm, ROWS),
    workload(
        "cross_entropy",
        lambda logits, target: functional.cross_entropy(logits.float(), target, reduction="none"),
        {"M": 3, "V": 1031},
        recipes={"target": below(lambda earlier: earlier["logits"].shape[1])},
    ),
    workload("column_stats", lambda x: torch.var_mean(x, 0, correction=0)[::-1], ROWS),
    workload("cosine", cosine, VECTOR),
    workload("cumsum", lambda x: x.abs().cumsum(1), ROWS),
    workload("matmul", lambda a, b: a @ b, PRODUCT, peers=EAGER),
    workload(
        "matmul_f32",
        lambda a, b: a @ b,
        PRODUCT,
        peers=EAGER,
        exact=lambda a, b: (a.double() @ b.double(),),
        error_ratio=1,
    ),
    workload(
        "matmul_fp8",
        lambda a, b, sa, sb: torch._scaled_mm(a, b.T, sa[:, None], sb[None], out_dtype=torch.bfloat16),
        PRODUCT,
        peers=EAGER,
    ),
    workload("matmul_int8", lambda a, b: torch._int_mm(a, b.T), PRODUCT, peers=EAGER),
    workload("lm_head", lambda x, w: x @ w.T, {"M": 5, "V": 37, "K": 16}),
    workload(
        "linear_gelu",
        lambda x, w, b: functional.gelu(torch.addmm(b, x, w), approximate="tanh"),
        PRODUCT,
        peers=("eager", "compile", "max-autotune"),
        others={"cublaslt": lambda x, w, b: lambda: torch._addmm_activation(b, x, w, use_gelu=True)},
    ),
    workload("swiglu", lambda x, gate, up: functional.silu(x @ gate.T) * (x @ up.T), PRODUCT),
    workload("skinny", lambda x, w: x @ w.T, PRODUCT, peers=EAGER),
    workload(
        "gemv_int4",
        gemv_int4,
        {"N": 8, "K": 256},
        peers=("compile",),
        others={"tinygemm": tinygemm},
        checked_by="compile",
    ),
    workload("conv", conv, {"B": 1, "H": 5, "W": 4, "C": 3, "O": 5}, others={"cudnn": conv_cudnn_fused}),
    workload("nbody", nbody, {"N": 37}, peers=("compile",), checked_by="compile"),
    workload(
        "nearest",
        nearest,
        {"N": 37, "K": 11, "D": 4},
        peers=("compile",),
        others={"product": lambda x, c: lambda: nearest_by_product(x, c)},
        checked_by="compile",
        selected={"label": distance_to},
    ),
    attention("attention", lambda q, k, v: sdpa(q, k, v), HEADS),
    attention("attention_causal", lambda q, k, v: sdpa(q, k, v, is_causal=True), HEADS),
    workload(
        "attention_window",
        attention_window,
        HEADS | {"G": 1},
        peers=(),
        others={"flex": flex_window},
        checked_by="flex",
    ),
    attention(
        "attention_decode",
        lambda q, k, v: sdpa(q[:, :, None], k, v, enable_gqa=True)[:, :, 0],
        HEADS | {"G": 1},
    ),
)
BY_NAME = {case.name: case for case in CASES}

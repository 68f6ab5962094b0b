"""Decoding for many users: ragged, paged and latent caches, quantised weights and adapters."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from cases.case import Call, Case, below, by_fan_in, near_one, steps

sdpa = functional.scaled_dot_product_attention


def decode(q: Tensor, k: Tensor, v: Tensor, length: Tensor) -> Tensor:
    """k, v: [B, G, S, D]. The heads that share keys are the rows of one query tile."""
    mask = torch.arange(k.shape[2], device=q.device) < length[:, None]
    return sdpa(q.unflatten(1, (k.shape[1], -1)), k, v, mask[:, None, None]).flatten(1, 2)


def paged(q: Tensor, kpool: Tensor, vpool: Tensor, table: Tensor, length: Tensor) -> Tensor:
    k, v = (pool[table].flatten(1, 2).transpose(1, 2) for pool in (kpool, vpool))
    return decode(q, k, v, length)


def lengths(most: int, like: Tensor) -> Tensor:
    """Mostly short, and the same for every kind of cache."""
    return 1 + torch.rand(like.shape, generator=torch.Generator().manual_seed(1)) ** 2 * (most - 1)


def ragged(q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor, pos: Tensor) -> Tensor:
    rows = torch.arange(len(q), device=q.device)
    keys[rows, :, pos], values[rows, :, pos] = (k, v)
    return decode(q, keys, values, pos + 1)


def mla(q: Tensor, cache: Tensor, length: Tensor) -> Tensor:
    s = (q @ cache.mT).float() / math.sqrt(192)
    s = s.masked_fill(torch.arange(cache.shape[1], device=q.device) >= length[:, None, None], -math.inf)
    return s.softmax(-1).to(q.dtype) @ cache[..., : cache.shape[2] * 8 // 9]


def rope(x: Tensor, pos: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    angle = pos[:, None, None] * 500000 ** (-(steps(2 * half, pos) % half) / half)
    turned = torch.cat([-x[..., half:], x[..., :half]], -1)
    return (x * angle.cos() + turned * angle.sin()).to(x.dtype)


def serve_step(
    tokens: Tensor, pos: Tensor, slot: Tensor, keys: Tensor, values: Tensor, **w: Tensor
) -> Tensor:
    x = w["embedding"][tokens]
    for layer in range(len(keys)):
        n = functional.rms_norm(x, x.shape[1:], w["n1"][layer], 1e-6)
        q, k, v = ((n @ w[name][layer].T).unflatten(1, (-1, keys.shape[-1])) for name in ("wq", "wk", "wv"))
        keys[layer][slot, :, pos], values[layer][slot, :, pos] = rope(k, pos), v
        attended = decode(rope(q, pos), keys[layer][slot], values[layer][slot], pos + 1)
        x = x + attended.flatten(1) @ w["wo"][layer].T
        n = functional.rms_norm(x, x.shape[1:], w["n2"][layer], 1e-6)
        x = x + (functional.silu(n @ w["gate"][layer].T) * (n @ w["up"][layer].T)) @ w["down"][layer].T
    return x @ w["head"].T


def int4_unpacked(x: Tensor, packed: Tensor, scale: Tensor) -> Tensor:
    levels = torch.stack([packed & 15, packed >> 4], -1).view(len(packed), -1, 128)
    return x @ ((levels.to(x.dtype) - 8) * scale[..., None]).flatten(1).T


def start_int4(x: Tensor, packed: Tensor, scale: Tensor) -> Call:
    w = torch._convert_weight_to_int4pack(packed << 4 | packed >> 4, 8)
    scales_and_zeros = torch.stack([scale.T, torch.zeros_like(scale.T)], -1).contiguous()
    return lambda: torch._weight_int4pack_mm(x, w, 128, scales_and_zeros)


def fp8_unpacked(x: Tensor, xs: Tensor, w: Tensor, ws: Tensor) -> Tensor:
    rows = x.view(len(x), -1, 128).bfloat16() * xs[..., None].bfloat16()
    blocks = w.view(len(ws), 128, -1, 128).bfloat16() * ws[:, None, :, None].bfloat16()
    return rows.view(x.shape) @ blocks.view(w.shape).T


def start_block_scaled(x: Tensor, xs: Tensor, w: Tensor, ws: Tensor) -> Call:
    """cuBLAS has it from CUDA 12.9 on."""
    xs = xs.T.contiguous().T
    return lambda: torch._scaled_mm(x, w.T, xs, ws.T, out_dtype=torch.bfloat16)


# An eighth of the layers and of the vocabulary, so that there is room for the reference's copy of the caches.
SERVE_STEP = Case(
    "ml_serve_step",
    "irregular",
    serve_step,
    tiny={"B": 3, "SLOTS": 3, "L": 2, "S": 12, "H": 4, "G": 2, "E": 8, "I": 24, "V": 20},
    sizes={"B": 32, "L": 4, "V": 128256 // 8},
    recipes=dict.fromkeys(("n1", "n2"), near_one)
    | dict.fromkeys(("head", "wq", "wk", "wv", "wo", "gate", "up", "down"), by_fan_in)
    | {
        "tokens": below(lambda earlier: len(earlier["embedding"])),
        "pos": lambda x, _: torch.full_like(x, len(x) ** 2 - 1),  # 1,024 tokens for each of 32 users
        "slot": lambda x, _: torch.randperm(len(x)),
    },
    peers=(),
    baseline=("ml_serve_step_dense", 1.05),
)
INT4 = Case(
    "ml_int4_batch64",
    "serving",
    int4_unpacked,
    tiny={"M": 3, "K": 256, "N": 8},
    target=4,
    recipes={"scale": lambda x, _: 0.002 + 0.002 * x.abs()},
)
FP8 = Case(
    "ml_fp8_block_prefill",
    "serving",
    fp8_unpacked,
    tiny={"M": 3, "K": 256, "N": 128},
    target=0.95,
    recipes={"xs": lambda x, _: 0.5 + x.abs(), "ws": lambda x, _: 0.01 + 0.01 * x.abs()},
    peers=("compile",),
    others={"cublas": start_block_scaled},
)
CASES = (
    Case(
        "ml_paged_decode",
        "irregular",
        paged,
        tiny={"B": 3, "H": 4, "G": 2, "D": 16, "PAGE": 4, "MAXP": 5, "POOL": 16},
        target=4.5,
        recipes={
            "table": lambda x, earlier: torch.randperm(len(earlier["kpool"]), device=x.device)[
                : x.numel()
            ].view(x.shape),
            "length": lambda x, earlier: lengths(earlier["table"].shape[1] * earlier["kpool"].shape[1], x),
        },
        baseline=("ml_dense_decode", 1.3),
    ),
    Case(
        "ml_dense_decode",
        "irregular",
        decode,
        tiny={"B": 3, "H": 4, "G": 2, "D": 16, "S": 20},
        recipes={"length": lambda x, earlier: lengths(earlier["k"].shape[2], x)},
        peers=(),
    ),
    SERVE_STEP,
    replace(
        SERVE_STEP,
        name="ml_serve_step_dense",
        source=SERVE_STEP.text().replace("slot[b]", "b").replace("B <= 32", "B = 32"),
        recipes=SERVE_STEP.recipes | {"slot": lambda x, _: steps(len(x), x)},
        baseline=None,
    ),
    Case(
        "ml_ragged_decode",
        "others",
        ragged,
        tiny={"B": 3, "H": 4, "G": 2, "D": 16, "S": 20},
        recipes={"pos": lambda x, earlier: torch.rand_like(x) ** 2 * (earlier["keys"].shape[2] - 1)},
    ),
    Case(
        "ml_mla_decode",
        "serving",
        mla,
        tiny={"B": 2, "H": 4, "C": 32, "R": 4, "S": 20},
        target=2.2,
        recipes={"length": lambda x, earlier: 1 + torch.rand_like(x) * (earlier["cache"].shape[1] - 1)},
    ),
    INT4,
    replace(
        INT4,
        name="ml_int4_batch16",
        target=3.5,
        source=INT4.text(),
        sizes={"M": 16},
        peers=(),
        others={"tinygemm": start_int4},
    ),
    FP8,
    replace(FP8, name="ml_fp8_block_batch32", target=1.0, source=FP8.text(), sizes={"M": 32, "N": 18432}),
    replace(FP8, name="ml_fp8_block_unpacked", topic="others", target=None),
    Case(
        "ml_multi_lora_decode",
        "others",
        lambda x, w, a, b, which: x @ w.T + (b[which] * (a[which] * x[:, None]).sum(-1)[:, None]).sum(-1),
        tiny={"M": 4, "K": 16, "N": 8, "R": 4, "A": 3},
        recipes={
            "w": by_fan_in,
            "a": by_fan_in,
            "b": by_fan_in,
            "which": below(lambda earlier: len(earlier["a"])),
        },
    ),
)

"""A mixture of experts in the shape of Qwen3-30B-A3B, whole and in its parts."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from cases.case import Call, Case, Tensors, below, by_fan_in, constant


def route(logits: Tensor) -> tuple[Tensor, ...]:
    value, index = logits.topk(8)
    return (value.softmax(-1), index)


def permute(x: Tensor, expert: Tensor) -> Tensor:
    order = expert.flatten().argsort(stable=True)
    return x[order // expert.shape[1]]


def grouped(a: Tensor, w: Tensor, ends: Tensor) -> Tensor:
    """a [M, K] sorted by expert, w [E, N, K], ends [E]."""
    return torch._grouped_mm(a, w.mT, ends.int())


def ends_of(sorted_experts: Tensor, experts: int) -> Tensor:
    return torch.searchsorted(
        sorted_experts,
        torch.arange(experts, device=sorted_experts.device, dtype=sorted_experts.dtype),
        right=True,
    )


def start_grouped(x: Tensor, w: Tensor, expert: Tensor) -> Call:
    """Each expert is that of a row of `x`, or of a tile of rows."""
    ends = (ends_of(expert, len(w)) * math.prod(x.shape[1:-1])).int()
    return lambda: grouped(x.flatten(0, -2), w, ends).unflatten(0, x.shape[:-1])


def sorted_experts(x: Tensor, earlier: Tensors) -> Tensor:
    return torch.randint(len(earlier["w"]), x.shape, device=x.device).sort().values


def moe(x: Tensor, logits: Tensor, up: Tensor, down: Tensor) -> Tensor:
    gate, expert = route(logits)
    experts, order = expert.flatten().sort()
    ends = ends_of(experts, len(up))
    a, b = grouped(x[order // 8], up, ends).chunk(2, -1)
    out = grouped(functional.silu(a) * b, down, ends)
    back = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (out[back].unflatten(0, gate.shape) * gate[..., None]).sum(1).to(x.dtype)


GROUPED = Case(
    "ml_moe_grouped",
    "irregular",
    lambda **inputs: start_grouped(**inputs)(),
    tiny={"M": 24, "K": 16, "N": 16, "E": 4},
    target=1.0,
    recipes={"w": by_fan_in, "expert": sorted_experts},
    peers=(),
    others={"eager": start_grouped},
)
CASES = (
    GROUPED,
    GROUPED.skewed(expert=constant(3)),
    replace(GROUPED, name="ml_moe_grouped_tiles", tiny={"TILES": 5, "ROWS": 8, "K": 16, "N": 16, "E": 4}),
    Case("ml_moe_route", "others", route, tiny={"T": 9, "E": 16}),
    Case(
        "ml_moe_permute",
        "irregular",
        permute,
        tiny={"T": 9, "D": 8},
        target=1.2,
        recipes={"expert": below(lambda _: 128)},
    ),
    Case(
        "ml_moe_layer",
        "irregular",
        moe,
        tiny={"T": 6, "D": 16, "I": 16, "E": 12},
        target=1.3,
        recipes={"up": by_fan_in, "down": by_fan_in},
    ),
    Case(
        "ml_moe_decode",
        "others",
        moe,
        tiny={"T": 3, "D": 16, "I": 16, "E": 12},
        recipes={"up": by_fan_in, "down": by_fan_in},
    ),
    Case(
        "ml_moe_combine",
        "others",
        lambda out, place, gate, residual: (residual + (out[place] * gate[..., None]).sum(1)).bfloat16(),
        tiny={"T": 5, "D": 8},
        recipes={
            "place": lambda x, _: torch.randperm(x.numel(), device=x.device).view(x.shape),
            "gate": lambda x, _: x.softmax(1),
        },
    ),
)

"""Attention, forward and backward: many sizes beside cuDNN, and a window with a cap beside FlexAttention."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from programs.case import Case

TOKENS, MODEL_WIDTH = 16384, 2048  # of the sweep: batch times length, and heads times their size
WINDOW, CAP = 1024, 50
EXACT_QUERIES = 2048  # at a time, since the scores of one long head would not fit

SOURCE = """input q, dout: bf16[B, H, S, D]
input k, v: bf16[B, G, S, D]
raw[b, h, i, j] = sum[d](q[b, h, i, d] * k[b, h // (H // G), j, d]) / sqrt(D)
s[b, h, i, j] = {scores}
output o[b, h, i, e] = sum[j](softmax(s)[b, h, i, j] * v[b, h // (H // G), j, e])
loss = sum[...](o[...] * dout[...])
output dq = grad(loss, q)
output dk = grad(loss, k)
output dv = grad(loss, v)
"""
UNGROUPED_SOURCE = SOURCE.replace("h // (H // G)", "h").replace("B, G,", "B, H,")

# From the scores, and the positions of their queries and keys.
Change = Callable[[Tensor, Tensor, Tensor], Tensor]


def unchanged(scores: Tensor, *_: Tensor) -> Tensor:
    return scores


def causally_masked(scores: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return scores.where(j <= i, -math.inf)


def in_window(i: Tensor, j: Tensor) -> Tensor:
    return (j <= i) & (i - j < WINDOW)


def capped(scores: Tensor, *_: Tensor) -> Tensor:
    return CAP * torch.tanh(scores / CAP)


def capped_in_window(scores: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return capped(scores).where(in_window(i, j), -math.inf)


def attend(change: Change, q: Tensor, k: Tensor, v: Tensor, first_query: int = 0) -> Tensor:
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    i, j = (torch.arange(x.shape[2], device=x.device) for x in (q, k))
    return change(q @ k.mT / math.sqrt(q.shape[3]), first_query + i[:, None], j).softmax(-1) @ v


def both_passes(forward: Callable[..., Tensor], q: Tensor, dout: Tensor, k: Tensor, v: Tensor) -> Any:
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    o = forward(*leaves)
    return o.detach(), *torch.autograd.grad(o, leaves, dout)


def exactly(change: Change, q: Tensor, dout: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    """For the last group of heads."""
    heads = q.shape[1] // k.shape[1]
    q, dout = (x[-1:, -heads:].double() for x in (q, dout))
    k, v = (x[-1:, -1:].double() for x in (k, v))
    o, dq, dk, dv = (torch.zeros_like(x) for x in (q, q, k, v))
    for first in range(0, q.shape[2], EXACT_QUERIES):
        rows = (..., slice(first, first + EXACT_QUERIES), slice(None))
        forward = functools.partial(attend, change, first_query=first)
        o[rows], dq[rows], dk_part, dv_part = both_passes(forward, q[rows], dout[rows], k, v)
        dk, dv = dk + dk_part, dv + dv_part
    return o, dq, dk, dv


def cudnn(causal: bool, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if q.is_cuda else SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


@functools.cache
def compile_flex(length: int) -> Callable[..., Tensor]:
    mask = create_block_mask(lambda b, h, i, j: in_window(i, j), None, None, length, length)
    compiled = torch.compile(flex_attention, dynamic=False)
    return functools.partial(
        compiled, score_mod=lambda scores, b, h, i, j: capped(scores), block_mask=mask, enable_gqa=True
    )


def flex(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """FlexAttention has no backward pass on the CPU."""
    return compile_flex(q.shape[2])(q, k, v) if q.is_cuda else attend(capped_in_window, q, k, v)


def beside_cudnn(topic: str, target: float | None, causal: bool, **sizes: int) -> Case:
    scores = "where(j <= i, raw[b, h, i, j], -inf)" if causal else "raw[b, h, i, j]"
    return Case(
        f"attention_{sizes['D']}_{sizes['S'] // 1024}k_{'causal' if causal else 'full'}",
        topic,
        target,
        functools.partial(both_passes, functools.partial(cudnn, causal)),
        tiny={"B": 2, "H": 2, "S": 40, "D": 16},
        source=UNGROUPED_SOURCE.format(scores=scores),
        sizes=sizes,
        labels=("cudnn",),
        exact=functools.partial(exactly, causally_masked if causal else unchanged),
    )


CASES = (
    *(
        beside_cudnn("sweep", 0.8, causal, B=TOKENS // length, H=MODEL_WIDTH // size, S=length, D=size)
        for size, length, causal in itertools.product(
            (64, 128), (1024, 2048, 4096, 8192, 16384), (False, True)
        )
    ),
    beside_cudnn("long", None, True, B=1, H=2, S=131072, D=128),
    Case(
        "attention_window_cap",
        "window",
        1.5,
        functools.partial(both_passes, flex),
        tiny={"B": 1, "H": 2, "G": 1, "S": WINDOW + 40, "D": 4},
        source=SOURCE.format(
            scores=f"where(j <= i and i - j < {WINDOW}, {CAP} * tanh(raw[b, h, i, j] / {CAP}), -inf)"
        ),
        sizes={"B": 2, "H": 32, "G": 8, "S": 8192, "D": 128},
        labels=("flex",),
        exact=functools.partial(exactly, capped_in_window),
    ),
)

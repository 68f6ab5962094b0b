"""Attention: many sizes beside cuDNN, forward and backward, and other masks beside FlexAttention."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from cases.case import Call, Case, constant

TOKENS, MODEL_WIDTH = 16384, 2048  # of the sweep: batch times length, and heads times their size
WINDOW, CAP = 1024, 50
CHECKED_QUERIES = 256  # of a forward pass: the last of one head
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
FORWARD_SOURCE = """input q, k, v: {dtype}[B, H, S, D]
s[b, h, i, j] = where({mask}, sum[d](q[b, h, i, d] * k[b, h, j, d]) / sqrt(D), -inf)
output o = softmax(s) @ v
"""
DECODE_SOURCE = """input q: bf16[B, H, D]; input k, v: bf16[B, G, S, D]; input pos: i32
s[b, h, j] = where(j <= pos, sum[d](q[b, h, d] * k[b, h // (H // G), j, d]) / sqrt(D), -inf)
output o[b, h, e] = sum[j](softmax(s)[b, h, j] * v[b, h // (H // G), j, e])
"""

sdpa = torch.nn.functional.scaled_dot_product_attention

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


def last_queries_exactly(change: Change, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    first = max(q.shape[2] - CHECKED_QUERIES, 0)
    q, k, v = (x[-1:, -1:].double() for x in (q[:, :, first:], k, v))
    return (attend(change, q, k, v, first),)


def cudnn(causal: bool, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if q.is_cuda else SDPBackend.MATH):
        return sdpa(q, k, v, is_causal=causal)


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


def decode_early(q: Tensor, k: Tensor, v: Tensor, pos: Tensor) -> Tensor:
    return sdpa(q[:, :, None], k[:, :, : pos + 1], v[:, :, : pos + 1], enable_gqa=True)[:, :, 0]


def documents(x: Tensor, _: object) -> Tensor:
    """About 16, of uneven lengths."""
    cuts = torch.randperm(len(x), generator=torch.Generator().manual_seed(1))[:15].sort().values
    return torch.bucketize(torch.arange(len(x)), cuts)


def packed(q: Tensor, k: Tensor, v: Tensor, doc: Tensor, dout: Tensor | None = None) -> Any:
    def forward(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return sdpa(q[None], k[None], v[None], (doc[:, None] == doc).tril())[0]

    return forward(q, k, v) if dout is None else both_passes(forward, q, dout, k, v)


def start_packed(q: Tensor, k: Tensor, v: Tensor, doc: Tensor, dout: Tensor | None = None) -> Call:
    def forward(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return compiled(q[None], k[None], v[None], block_mask=mask)[0]

    mask = create_block_mask(
        lambda b, h, i, j: (doc[i] == doc[j]) & (j <= i), None, None, len(doc), len(doc), q.device
    )
    compiled = torch.compile(flex_attention, dynamic=False)
    return lambda: forward(q, k, v) if dout is None else both_passes(forward, q, dout, k, v)


def with_sinks(q: Tensor, k: Tensor, v: Tensor, sink: Tensor) -> Tensor:
    k, v = (x.repeat_interleave(len(q) // len(x), 0) for x in (k, v))
    i = torch.arange(q.shape[1], device=q.device)
    scores = causally_masked(q @ k.mT / math.sqrt(q.shape[2]), i[:, None], i)
    return torch.cat([scores, sink[:, None, None].expand(-1, len(i), 1)], 2).softmax(2)[..., :-1] @ v


def start_sinks(q: Tensor, k: Tensor, v: Tensor, sink: Tensor) -> Call:
    def forward(q: Tensor, k: Tensor, v: Tensor, sink: Tensor) -> Tensor:
        o, lse = flex_attention(q[None], k[None], v[None], block_mask=mask, enable_gqa=True, return_lse=True)
        return (o[0] * (lse[0] - sink[:, None]).sigmoid()[..., None]).to(q.dtype)

    mask = create_block_mask(lambda b, h, i, j: j <= i, None, None, q.shape[1], q.shape[1], q.device)
    return functools.partial(torch.compile(forward, dynamic=False), q, k, v, sink)


def name_of(causal: bool, sizes: dict[str, int]) -> str:
    return f"{sizes['D']}_{sizes['S'] // 1024}k_{'causal' if causal else 'full'}"


def forward_case(dtype: str, causal: bool, sizes: dict[str, int]) -> Case:
    return Case(
        f"forward_{name_of(causal, sizes)}_{dtype}",
        "forward",
        functools.partial(cudnn, causal),
        TINY,
        source=FORWARD_SOURCE.format(dtype=dtype, mask="j <= i" if causal else "true"),
        sizes=sizes,
        peers=("cudnn",),
        strict=True,
        exact=functools.partial(last_queries_exactly, causally_masked if causal else unchanged),
    )


def training_case(topic: str, target: float | None, causal: bool, sizes: dict[str, int]) -> Case:
    scores = "where(j <= i, raw[b, h, i, j], -inf)" if causal else "raw[b, h, i, j]"
    return Case(
        f"attention_{name_of(causal, sizes)}",
        topic,
        functools.partial(both_passes, functools.partial(cudnn, causal)),
        TINY,
        target,
        source=UNGROUPED_SOURCE.format(scores=scores),
        sizes=sizes,
        peers=("cudnn",),
        exact=functools.partial(exactly, causally_masked if causal else unchanged),
    )


TINY = {"B": 2, "H": 2, "S": 40, "D": 16}
LONGEST = {"B": 1, "H": 2, "S": 131072, "D": 128}
SWEEP = [
    (causal, {"B": TOKENS // length, "H": MODEL_WIDTH // size, "S": length, "D": size})
    for size, length, causal in itertools.product((64, 128), (1024, 2048, 4096, 8192, 16384), (False, True))
]
CASES = (
    *(forward_case(dtype, *shape) for shape in SWEEP for dtype in ("bf16", "f16")),
    forward_case("bf16", True, LONGEST),
    *(
        Case(
            f"decode_early_in_{length}",
            "forward",
            decode_early,
            tiny={"B": 1, "H": 4, "G": 2, "S": 512, "D": 8},
            source=DECODE_SOURCE,
            sizes={"B": 4, "H": 32, "G": 8, "S": length, "D": 128},
            recipes={"pos": constant(500)},
            peers=(),
            strict=True,
        )
        for length in (32768, 512)
    ),
    *(training_case("sweep", 0.8, *shape) for shape in SWEEP),
    training_case("long", None, True, LONGEST),
    Case(
        "attention_window_cap",
        "window",
        functools.partial(both_passes, flex),
        tiny={"B": 1, "H": 2, "G": 1, "S": WINDOW + 40, "D": 4},
        target=1.5,
        source=SOURCE.format(
            scores=f"where(j <= i and i - j < {WINDOW}, {CAP} * tanh(raw[b, h, i, j] / {CAP}), -inf)"
        ),
        sizes={"B": 2, "H": 32, "G": 8, "S": 8192, "D": 128},
        peers=("flex",),
        exact=functools.partial(exactly, capped_in_window),
    ),
    *(
        Case(
            name,
            "irregular",
            packed,
            tiny={"H": 2, "T": 64, "D": 16},
            target=target,
            recipes={"doc": documents},
            peers=(),
            others={"flex": start_packed},
        )
        for name, target in (("ml_attn_packed", 1.2), ("ml_attn_packed_train", 1.1))
    ),
    Case(
        "ml_attn_sinks",
        "others",
        with_sinks,
        tiny={"H": 4, "G": 2, "S": 24, "D": 16},
        peers=(),
        others={"flex": start_sinks},
    ),
)

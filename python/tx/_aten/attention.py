"""Attention, kept as one operator until it is written as its mathematics.

PyTorch would choose among operators of its own for each device, or break it up and store the scores for the
backward pass. `tx::attention` takes their place before autograd sees them. Its backward operator is written
as a `grad`, from which the compiler derives the fused kernel.
"""

import math
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.nn import functional

from .operation import Operation, rule
from .values import Index, Order, Spec, Value, inner, order_of, reduce, size_text

_TENSORS = "Tensor q, Tensor k, Tensor v, Tensor? mask"
_SETTINGS = "Tensor? seed, float rate, bool is_causal, float? scale"
_LIBRARY = torch.library.Library("tx", "FRAGMENT")
_LIBRARY.define(f"attention({_TENSORS}, {_SETTINGS}) -> Tensor")
_LIBRARY.define(f"attention_backward(Tensor dy, {_TENSORS}, {_SETTINGS}, bool by_mask) -> Tensor[]")
_LIBRARY.define("seed(*, Device device) -> Tensor", tags=(torch.Tag.nondeterministic_seeded,))


def new_seed(device: torch.device) -> torch.Tensor:
    """From PyTorch's generator, so it follows `manual_seed`, and changes with each replay of a graph."""
    return torch.randint(2**47, (), device=device)


def _fits(q: Any, k: Any, v: Any, groups_heads: bool) -> bool:
    """Whether the rule is sure to take it, as it must: the operator has no other implementation."""
    same = 1 if groups_heads else 2
    if q.device.type not in ("cpu", "cuda") or free_unbacked_symbols([*q.shape, *k.shape, *v.shape]):
        return False
    return bool(
        q.dim() == k.dim() == v.dim() == 4
        and q.dtype == k.dtype == v.dtype
        and q.shape[:same] == k.shape[:same]
        and k.shape[:3] == v.shape[:3]
    )


def _attend(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """It has the parameters of `scaled_dot_product_attention`."""
    tensors, device = [query, key, value, attn_mask], query.device
    if torch.is_autocast_enabled(device.type):
        narrow = torch.get_autocast_dtype(device.type)
        floats = (torch.float32, torch.float16, torch.bfloat16)
        tensors = [x.to(narrow) if x is not None and x.dtype in floats else x for x in tensors]
    if not _fits(tensors[0], tensors[1], tensors[2], enable_gqa):
        settings = {"scale": scale, "enable_gqa": enable_gqa}
        return torch.ops.aten._scaled_dot_product_attention_math(
            *tensors[:3], _additive(tensors[3], tensors[0].dtype), dropout_p, is_causal, **settings
        )[0]
    seed = torch.ops.tx.seed(device=device) if dropout_p else None
    return torch.ops.tx.attention(*tensors, seed, float(dropout_p), bool(is_causal), scale and float(scale))


def _attend_in_order(order: Order, *arguments: Any, **keywords: Any) -> Any:
    """The views that follow may count on the layout that PyTorch's kernel would have left."""
    stored = _attend(*arguments, **keywords).permute(order).contiguous()
    return stored.permute([order.index(k) for k in range(len(order))])


def keep_whole(module: torch.fx.GraphModule) -> None:
    """Replaces PyTorch's attentions, also in what is checkpointed. Those within `cond` and its kin stay."""
    theirs = functional.scaled_dot_product_attention, torch.ops.aten.scaled_dot_product_attention.default
    for node in module.graph.nodes:
        if node.target in theirs:
            example = node.meta.get("example_value", node.meta.get("val"))
            if example is not None and not free_unbacked_symbols(example):
                node.target, node.args = _attend_in_order, (order_of(example), *node.args)
        elif node.target is torch.ops.higher_order.tag_activation_checkpoint:
            keep_whole(module.get_submodule(node.args[0].target))
    module.recompile()


def _additive(mask: Any, dtype: torch.dtype) -> Any:
    return (
        torch.where(mask, 0, -math.inf).to(dtype) if mask is not None and mask.dtype == torch.bool else mask
    )


def _result_shape(q: Any, _k: Any, v: Any, *_: Any) -> Any:
    """Heads lie within tokens, as PyTorch's fused kernels leave them, if they do so in the queries."""
    batch, heads, length, _ = q.shape
    if order_of(q)[1:3] == (2, 1):
        return q.new_empty(batch, length, heads, v.shape[3]).transpose(1, 2)
    return q.new_empty(batch, heads, length, v.shape[3])


def _gradient_shapes(_dy: Any, *arguments: Any) -> list[Any]:
    return [torch.empty_like(x) for x in arguments[: 4 if arguments[-1] else 3]]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.settings = inputs[5:]


def _backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
    found = torch.ops.tx.attention_backward(dy, *ctx.saved_tensors, *ctx.settings, ctx.needs_input_grad[3])
    return (*found, *[None] * (8 - len(found)))


_LIBRARY.impl("seed", new_seed, "CompositeExplicitAutograd")
torch.library.register_fake("tx::attention", _result_shape, lib=_LIBRARY)
torch.library.register_fake("tx::attention_backward", _gradient_shapes, lib=_LIBRARY)
torch.library.register_fake(
    "tx::seed", lambda device: torch.empty((), dtype=torch.int64, device=device), lib=_LIBRARY
)
torch.library.register_autograd("tx::attention", _backward, setup_context=_save, lib=_LIBRARY)


@rule("tx::seed")
def _seed(op: Operation, _device: Any) -> Value:
    return op.assign(op.draw_seed())


def _is_visible(at: list[Index], mask: Value | None, is_causal: bool) -> str:
    conditions = [f"{at[3]} <= {at[2]}"] if is_causal else []
    if mask is not None:
        conditions.append(mask.broadcast_at(at) + ("" if mask.dtype == torch.bool else " != -inf"))
    return " and ".join(conditions)


def _scores(op: Operation, q: Value, k: Value, mask: Value | None, is_causal: bool, scale: Any) -> Value:
    def element(at: list[Index]) -> str:
        (d,), (b, h, i, j) = inner(q.shape[3]), at
        text = reduce("sum", [d], f"{q.at([b, h, i, d])} * {k.at([b, _shared_head(h, k), j, d])}")
        text += f" / sqrt({size_text(q.shape[3])})" if scale is None else f" * {scale}"
        if mask is not None and mask.dtype != torch.bool:
            text += f" + {mask.broadcast_at(at, q.dtype)}"
        condition = _is_visible(at, mask, is_causal)
        return f"where({condition}, {text}, -inf)" if condition else text

    return op.define(element, Spec(q.dtype, (*q.shape[:3], k.shape[2])), role="scores")


def _shared_head(head: Index, k: Value) -> str:
    return head if head.extent == k.shape[1] else f"{head} // {size_text(head.extent // k.shape[1])}"


@rule("tx::attention")
def _attention(op: Operation, q: Value, k: Value, v: Value, mask: Value | None, *settings: Any) -> Value:
    """A query that sees no key gives 0, as in PyTorch. Only a mask can leave it none."""
    seed, rate, is_causal, scale = settings
    s, rows = _scores(op, q, k, mask, is_causal, scale), Spec(q.dtype, q.shape[:3])

    def over_keys(kind: str, x: Value, at: list[Index]) -> str:
        keys = inner(k.shape[2])
        return reduce(kind, keys, x.at([*at, *keys]))

    def exponential(at: list[Index]) -> str:
        text = f"exp({s.at(at)} - {top.at(at[:3])})"
        return text if mask is None else f"where({_is_visible(at, mask, is_causal)}, {text}, 0)"

    top = op.define(lambda at: over_keys("max", s, at), rows, role="top")
    weights = op.define(exponential, s, role="weights")
    total = op.define(lambda at: over_keys("sum", weights, at), rows, role="total")
    if rate:
        weights = op.assign(f"dropout({weights.name}, {rate}, {seed.name})", s, role="dropped")

    def element(at: list[Index]) -> str:
        (j,), (b, h, i, e) = inner(k.shape[2]), at
        text = reduce("sum", [j], f"{weights.at([b, h, i, j])} * {v.at([b, _shared_head(h, v), j, e])}")
        text += f" / {total.at(at[:3])}"
        return text if mask is None else f"where({total.at(at[:3])} == 0, 0, {text})"

    return op.define(element, Spec(q.dtype, (*q.shape[:3], v.shape[3])), q.order)


@rule("tx::attention_backward")
def _attention_backward(op: Operation, dy: Value, *arguments: Any) -> list[Value]:
    *arguments, by_mask = arguments  # type: ignore[assignment]
    count = 4 if by_mask else 3
    return op.gradients(lambda *own: _attention(op, *own, *arguments[count:]), arguments[:count], dy)

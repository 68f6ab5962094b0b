"""Reads and writes at places that data chooses."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .elementwise import combine, filled
from .operation import Operation, along_a_dimension, rule
from .values import Index, Size, Spec, Unsupported, Value, constant, indices, replaced, size_text

_UPDATES = {None: ":=", "add": "+=", "sum": "+=", "amax": "max=", "amin": "min="}


@rule("embedding")
def _embedding(op: Operation, table: Value, ids: Value, *_: Any) -> Value:
    return op.define(lambda at: table.at([ids.at(at[:-1]), at[-1]]))


@rule("embedding_dense_backward")
def _embedding_backward(op: Operation, dy: Value, ids: Value, _: Any, padding: Size, by_count: bool) -> Value:
    if by_count:
        raise Unsupported("it scales gradients by frequency")
    at = indices(dy.shape)
    term = dy.at(at) + (f" if {ids.at(at[:-1])} != {size_text(padding)}" if padding != -1 else "")
    return op.update(filled(op, 0), [ids.at(at[:-1]), at[-1]], "+=", term, at)


@rule("index_select.default")
@along_a_dimension
def _index_select(op: Operation, x: Value, dimension: int, chosen: Value) -> Value:
    k = x.dimension(dimension)
    return op.define(lambda at: x.at(replaced(at, k, chosen.at([at[k]]))), order=x.order)


@rule("gather.default")
@along_a_dimension
def _gather(op: Operation, x: Value, dimension: int, chosen: Value, _sparse: bool) -> Value:
    if 0 in chosen.shape:
        return filled(op, 0)
    return op.define(lambda at: x.at(replaced(at, x.dimension(dimension), chosen.at(at))))


def _scatter(op: Operation, x: Value, dimension: int, chosen: Value, source: Any, how: str | None) -> Value:
    if how not in _UPDATES:
        raise Unsupported(f"the language has no update by {how}")
    if 0 in chosen.shape:
        return x
    at = indices(chosen.shape)
    term = source.at(at) if isinstance(source, Value) else constant(source, x.dtype)
    return op.update(x, replaced(at, x.dimension(dimension), chosen.at(at)), _UPDATES[how], term, at)


@rule("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce", "scatter_add.default")
@along_a_dimension
def _plain_scatter(
    op: Operation, x: Value, dimension: int, chosen: Value, source: Any, how: Any = None
) -> Value:
    return _scatter(op, x, dimension, chosen, source, "add" if op.kind == "scatter_add" else how)


@rule("scatter_reduce.two")
@along_a_dimension
def _reducing_scatter(
    op: Operation, x: Value, dimension: int, chosen: Value, source: Value, how: str, includes_old: bool
) -> Value:
    if not includes_old:  # any one of the new values will do as the start of a maximum
        x = _scatter(op, x, dimension, chosen, 0 if how == "sum" else source, None)
    return _scatter(op, x, dimension, chosen, source, how)


# ---- NumPy's advanced indexing


def _layout(x: Value, chosen: Sequence[Value | None]) -> tuple[int, list[Size]]:
    """Where the subscripts' dimensions stand among those of the selection, and their common shape."""
    tensors = {k: each for k, each in enumerate(chosen) if each is not None}
    if any(each.dtype in (torch.bool, torch.uint8) for each in tensors.values()):
        raise Unsupported("the number of elements that a mask selects depends on data")
    rank = max(each.rank for each in tensors.values())
    columns = zip(*((1,) * (rank - each.rank) + each.shape for each in tensors.values()), strict=True)
    are_adjacent = max(tensors) - min(tensors) + 1 == len(tensors)
    return min(tensors) if are_adjacent else 0, [next((n for n in each if n != 1), 1) for each in columns]


def _subscripts(x: Value, chosen: Sequence[Value | None], at: list[Index]) -> list[str]:
    first, shape = _layout(x, chosen)
    own, others = at[first : first + len(shape)], iter([*at[:first], *at[first + len(shape) :]])
    return [
        next(others) if each is None else f"wrapped({each.broadcast_at(own)}, {size_text(extent)})"
        for each, extent in zip([*chosen, *[None] * x.rank], x.shape, strict=False)
    ]


@rule("index.Tensor", "_unsafe_index.Tensor")
def _index(op: Operation, x: Value, chosen: list[Value | None]) -> Value:
    return op.define(lambda at: x.at(_subscripts(x, chosen, at)))


@rule("take")
def _take(op: Operation, x: Value, chosen: Value) -> Any:
    return _index(op, op.reshaped(x, (math.prod(x.shape),)), [chosen])


@rule("index_put", "_unsafe_index_put")
def _index_put(op: Operation, x: Value, chosen: list[Value | None], source: Value, adds: bool) -> Value:
    mask = chosen[0]
    if len(chosen) == 1 and mask is not None and mask.dtype == torch.bool and not source.rank:
        mask = op.reshaped(mask, mask.shape + (1,) * (x.rank - mask.rank))
        form = "where({0}, cast({1} + {2}, {1}), {1})" if adds else "where({0}, cast({2}, {1}), {1})"
        return combine(op, form, [(mask, torch.bool), (x, x.dtype), (source, x.dtype)])
    first, shape = _layout(x, chosen)
    whole = [extent for k, extent in enumerate(x.shape) if k >= len(chosen) or chosen[k] is None]
    selection = Spec(x.dtype, (*whole[:first], *shape, *whole[first:]))
    at, source = (
        indices(selection.shape),
        op.reshaped(source, source.shape[max(source.rank - selection.rank, 0) :]),
    )
    return op.update(x, _subscripts(x, chosen, at), "+=" if adds else ":=", source.broadcast_at(at), at)

"""Matrix products."""

from collections.abc import Sequence
from typing import Any

import torch

from .elementwise import filled
from .operation import Operation, rule
from .values import Index, Spec, Unsupported, Value, indices, inner, literal, reduce, type_name


def _product(a: Value, b: Value, at: Sequence[Index], dtype: torch.dtype) -> str:
    (k,) = inner(a.shape[-1])
    total = reduce("sum", [k], f"{a.at([*at[:-1], k])} * {b.at([*at[: b.rank - 2], k, at[-1]])}")
    return total if a.dtype == dtype and dtype.is_floating_point else f"{type_name(dtype)}({total})"


@rule("mm", "bmm", "_int_mm")
def _multiply(op: Operation, a: Value, b: Value, *_: Any) -> Value:
    return op.define(lambda at: _product(a, b, at, op.result.dtype))


@rule("addmm.default")
def _multiply_and_add(op: Operation, bias: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> Value:
    dtype = op.result.dtype

    def element(at: list[Index]) -> str:
        terms = [(alpha, _product(a, b, at, dtype)), *([(beta, bias.broadcast_at(at))] if beta else [])]
        text = " + ".join(
            term if scale == 1 else f"{literal(scale, dtype)} * {term}" for scale, term in terms
        )
        return text if dtype.is_floating_point else f"{type_name(dtype)}({text})"

    return op.define(element)


@rule("linear")
def _linear(op: Operation, x: Value, weight: Value, bias: Value | None) -> Any:
    if weight.rank != 2:
        raise Unsupported("its weight is no matrix")
    transposed = weight.permuted([1, 0])
    return _multiply(op, x, transposed) if bias is None else _multiply_and_add(op, bias, x, transposed)


@rule("_grouped_mm")
def _grouped(op: Operation, a: Value, b: Value, ends: Value | None, bias: Value | None, _dtype: Any) -> Any:
    """Each group of rows has its own matrix; or each group of terms has its own sum."""
    if bias is not None or ends is None or a.rank != 2:
        raise Unsupported("only rows or terms can be grouped, and with no bias")
    last = ends.shape[0] - 1

    def group_of(at: list[Index]) -> str:
        over = inner(*ends.shape)
        return reduce("sum", over, f"{ends.at(over)} <= {at[0]}")

    group = op.define(group_of, Spec(torch.int64, (a.shape[0 if b.rank == 3 else 1],)), role="group")
    if b.rank == 2:
        (t,), (i, j) = inner(a.shape[1]), indices(op.result.shape[1:])
        term = f"{a.at([i, t])} * {b.at([t, j])} if {group.at([t])} <= {last}"
        return op.update(filled(op, 0), [group.at([t]), i, j], "+=", term, [t, i, j])

    def element(at: list[Index]) -> str:  # what rows beyond the last group get is not specified
        (k,) = inner(a.shape[1])
        chosen = f"min({group.at(at[:1])}, {last})"
        return reduce("sum", [k], f"{a.at([at[0], k])} * {b.at([chosen, k, at[1]])}")

    return op.define(element)

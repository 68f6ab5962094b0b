"""Softmax, and the norms."""

from typing import Any

import torch

from .elementwise import converted, filled
from .operation import Operation, along_a_dimension, rule
from .reductions import Reduction, as_result
from .values import Index, Spec, Value, type_name, wide


@rule("_softmax", "_log_softmax")
@along_a_dimension
def _softmax(op: Operation, x: Value, dimension: int, _widens: bool) -> Value:
    k = x.dimension(dimension)
    x = op.arranged(converted(op, x, op.result.dtype), (*(each for each in x.order if each != k), k))
    return op.assign(f"{op.kind}({x.name})", order=x.order)


def _scaled(text: str, gain: Value | None, shift: Value | None, at: list[Index], dtype: torch.dtype) -> str:
    """Only the result is rounded to `dtype`."""
    for sign, operand in (("*", gain), ("+", shift)):
        text += f" {sign} {operand.broadcast_at(at, wide(dtype))}" if operand else ""
    return text if wide(dtype) == dtype else f"{type_name(dtype)}({text})"


@rule("native_layer_norm")
def _layer_norm(
    op: Operation, x: Value, shape: list[Any], gain: Value | None, shift: Value | None, eps: float
) -> list[Value]:
    rows, dtype = Reduction(op, x, range(-len(shape), 0)), wide(x.dtype)
    mean, variance = rows.moments()
    scale = op.assign(f"rsqrt({variance.name} + {eps})", variance, variance.order, "scale")

    def element(at: list[Index]) -> str:
        normal = f"({x.at(at, dtype)} - {mean.at(rows.kept(at))}) * {scale.at(rows.kept(at))}"
        return _scaled(normal, gain, shift, at, x.dtype)

    y = op.define(element, order=x.order)
    return [y, as_result(op, mean, op.results[1]), as_result(op, scale, op.results[2])]


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(
    op: Operation,
    x: Value,
    gain: Value | None,
    shift: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    eps: float,
) -> list[Value]:
    dtype = wide(x.dtype)
    scale = op.define(
        lambda at: f"rsqrt({variance.at(at, dtype)} + {eps})", Spec(dtype, mean.shape), role="scale"
    )

    def element(at: list[Index]) -> str:
        normal = f"({x.at(at, dtype)} - {mean.at([at[1]], dtype)}) * {scale.at([at[1]])}"
        return _scaled(normal, gain, shift, [at[1]], x.dtype)

    y = op.define(element, order=x.order)
    # Only on a GPU does PyTorch give these two. On the CPU they are empty.
    saved = zip((mean, scale), op.results[1:], strict=True)
    statistics = [
        filled(op, 0, spec) if 0 in spec.shape else as_result(op, each, spec) for each, spec in saved
    ]
    return [y, *statistics]

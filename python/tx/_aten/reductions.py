"""Reductions, scans and sorts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .elementwise import converted
from .operation import Operation, along_a_dimension, rule
from .values import (
    Index,
    Size,
    Spec,
    Unsupported,
    Value,
    inner,
    reduce,
    replaced,
    size_text,
    type_name,
    wide,
)

_Term = Callable[[list[Index]], str]


class Reduction:
    """Of a tensor over some of its dimensions. None, or none, means all."""

    def __init__(self, op: Operation, x: Value, dimensions: Sequence[int] | int | None) -> None:
        listed = [dimensions] if isinstance(dimensions, int) else dimensions or x.row_major
        self._op, self._x = op, x
        self._reduced = [k for k in x.order if k in map(x.dimension, listed)]
        self._kept = [k for k in x.row_major if k not in self._reduced]
        self.count: Size = math.prod(x.shape[k] for k in self._reduced)

    def kept(self, at: Sequence[Index]) -> list[Index]:
        return [at[k] for k in self._kept]

    def define(self, kind: str, term: _Term, dtype: torch.dtype, form: str = "{}", role: str = "") -> Value:
        """The result has only the dimensions that are kept. `form` is what is done to it at once."""

        def element(outer: list[Index]) -> str:
            over = inner(*(self._x.shape[k] for k in self._reduced))
            by_dimension = dict(zip([*self._kept, *self._reduced], [*outer, *over], strict=True))
            return form.format(reduce(kind, over, term([by_dimension[k] for k in self._x.row_major])))

        order = tuple(self._kept.index(k) for k in self._x.order if k in self._kept)
        return self._op.define(element, Spec(dtype, tuple(self._x.shape[k] for k in self._kept)), order, role)

    def moments(self, divisor: str | None = None) -> tuple[Value, Value]:
        """The mean, and the mean square about it or else the sum of those squares over `divisor`."""
        x, dtype = self._x, wide(self._x.dtype)
        mean = self.define("mean", lambda at: x.at(at, dtype), dtype, role="mean")

        def square(at: list[Index]) -> str:
            return f"({x.at(at, dtype)} - {mean.at(self.kept(at))}) ** 2"

        kind, form = ("sum", f"{{}} / {divisor}") if divisor else ("mean", "{}")
        return mean, self.define(kind, square, dtype, form, "variance")


def as_result(op: Operation, x: Value, spec: Spec) -> Value:
    return op.reshaped(converted(op, x, spec.dtype), spec.shape)


def _keeping(dtype: torch.dtype) -> str:
    """A form for a sum or a product, which the language widens if it is of integers."""
    return "{}" if dtype.is_floating_point or dtype == torch.int64 else f"{type_name(dtype)}({{}})"


def _reduced(op: Operation, kind: str, x: Value, dimensions: Any) -> Value:
    dtype = op.result.dtype
    operand = torch.bool if kind in ("any", "all") else dtype
    form = _keeping(dtype) if kind in ("sum", "prod") else "{}"
    found = Reduction(op, x, dimensions).define(kind, lambda at: x.at(at, operand), operand, form)
    return as_result(op, found, op.result)


@rule("sum.dim_IntList", "mean.dim", "prod.dim_int", "amax", "amin", "any.dim", "all.dim")
def _over_dimensions(op: Operation, x: Value, dimensions: Any, *_: Any) -> Value:
    return _reduced(op, {"amax": "max", "amin": "min"}.get(op.kind, op.kind), x, dimensions)


@rule("any.dims", "all.dims")
def _over_listed(op: Operation, x: Value, dimensions: list[int] | None, _keeps: bool) -> Value:
    if dimensions == []:
        return converted(op, converted(op, x, torch.bool), op.result.dtype)
    return _reduced(op, op.kind, x, dimensions)


@rule(*(f"{kind}.default" for kind in ("sum", "mean", "prod", "max", "min", "any", "all")))
def _over_all(op: Operation, x: Value, *_: Any) -> Value:
    return _reduced(op, op.kind, x, None)


@rule("var.correction", "var_mean.correction")
def _variance(op: Operation, x: Value, dimensions: Any, correction: Any, _keeps: bool) -> Any:
    reduction, correction = Reduction(op, x, dimensions), 1 if correction is None else correction
    divisor = f"max({size_text(reduction.count)} - {correction}, 0)" if correction else None
    found = [as_result(op, *pair) for pair in zip(reduction.moments(divisor)[::-1], op.results, strict=False)]
    return found if op.kind == "var_mean" else found[0]


def _position_of_extreme(op: Operation, kind: str, x: Value, dimension: int | None, spec: Spec) -> Value:
    if dimension is None or not x.rank:
        x, dimension = op.reshaped(x, (math.prod(x.shape),)), 0
    return op.reshaped(Reduction(op, x, dimension).define(kind, x.at, torch.int64, role=kind), spec.shape)


@rule("argmax", "argmin")
def _argmax(op: Operation, x: Value, dimension: int | None, _keeps: bool) -> Value:
    return _position_of_extreme(op, op.kind, x, dimension, op.result)


@rule("max.dim", "min.dim")
def _extreme(op: Operation, x: Value, dimension: int, _keeps: bool) -> list[Value]:
    value = _reduced(op, op.kind, x, dimension)
    return [value, _position_of_extreme(op, f"arg{op.kind}", x, dimension, op.results[1])]


# ---- Scans


@rule("cumsum.default", "cumprod.default")
@along_a_dimension
def _scan(op: Operation, x: Value, dimension: int, _dtype: Any) -> Value:
    dtype = op.result.dtype
    return op.define(
        lambda at: _keeping(dtype).format(f"{op.kind}[{at[dimension]}]({x.at(at, dtype)})"), order=x.order
    )


@rule("cummax.default", "cummin.default")
@along_a_dimension
def _running_extreme(op: Operation, x: Value, dimension: int) -> list[Value]:
    best = op.define(lambda at: f"{op.kind}[{at[dimension]}]({x.at(at)})", order=x.order)

    def last_place(at: list[Index]) -> str:
        is_best = f"{x.at(at)} == {best.at(at)} or {x.at(at)} != {x.at(at)}"
        return f"cummax[{at[dimension]}](where({is_best}, i64({at[dimension]}), 0))"

    return [best, op.define(last_place, op.results[1], x.order, "place")]


# ---- Sorts


def _ranked(op: Operation, x: Value, dimension: int, descends: bool) -> list[Value]:
    """Sorted from the last element and read from the last rank, the first of equals still comes first."""
    k = x.dimension(dimension)

    def turned(subscript: str) -> str:
        return f"{size_text(x.shape[k] - 1)} - {subscript}" if descends else subscript

    order = op.define(
        lambda at: f"argsort[{at[k]}]({x.at(replaced(at, k, turned(at[k])))})",
        Spec(torch.int64, x.shape),
        role="order",
    )
    place = op.define(
        lambda at: turned(order.at(replaced(at, k, turned(at[k])))), op.results[1], role="place"
    )
    return [op.define(lambda at: x.at(replaced(at, k, place.at(at)))), place]


@rule("sort.default")
@along_a_dimension
def _sort(op: Operation, x: Value, dimension: int, descends: bool) -> list[Value]:
    return _ranked(op, x, dimension, descends)


@rule("sort.stable")
@along_a_dimension
def _stable_sort(op: Operation, x: Value, _stable: Any, dimension: int, descends: bool) -> list[Value]:
    return _ranked(op, x, dimension, descends)


@rule("topk")
@along_a_dimension
def _topk(op: Operation, x: Value, _count: Size, dimension: int, largest: bool, _sorted: bool) -> list[Value]:
    return _ranked(op, x, dimension, largest)


@rule("histc")
def _histogram(op: Operation, x: Value, bins: int, low: float, high: float) -> Value:
    if low == high:
        raise Unsupported("its range depends on data")

    def count(at: list[Index]) -> str:
        over = inner(*x.shape)
        value = x.at(over, torch.float64 if x.dtype == torch.float64 else torch.float32)
        place = f"min(i64(({value} - {low}) * {bins} / {high - low}), {bins - 1})"
        counts = f"{value} >= {low} and {value} <= {high} and {place} == {at[0]}"
        return f"{type_name(op.result.dtype)}({reduce('sum', over, counts)})"

    return op.define(count)

"""Views, and other operators that only move elements."""

import math
from typing import Any

import sympy

from .elementwise import converted, filled
from .operation import Operation, is_view, rule
from .values import (
    Index,
    Size,
    Spec,
    Unsupported,
    Value,
    affine,
    constant,
    indices,
    is_dense,
    literal,
    order_of,
    replaced,
    size_of,
    size_text,
)


@rule("alias", "detach", "clone", "lift_fresh_copy", "lift_fresh")
def _same(_op: Operation, x: Value, *_: Any) -> Value:
    return x


@rule("view.default", "_unsafe_view", "_reshape_alias")
@rule("unsqueeze", "squeeze.default", "squeeze.dim", "squeeze.dims")
def _view(op: Operation, x: Value, *_: Any) -> Value:
    return op.reshaped(x, op.result.shape)


@rule("permute")
def _permute(_: Operation, x: Value, dimensions: list[int]) -> Value:
    return x.permuted([x.dimension(k) for k in dimensions])


@rule("expand")
def _expand(op: Operation, x: Value, *_: Any) -> Value:
    if x.shape == op.result.shape:
        return x
    return op.define(x.broadcast_at, order=x.order if x.rank == op.result.rank else None)


@rule("copy.default")
def _copy(op: Operation, target: Value, source: Value, *_: Any) -> Any:
    return _expand(op, converted(op, source, target.dtype))


def _position(given: Size, length: Size) -> Size:
    """Counted from the end if it is negative."""
    is_negative = sympy.sympify(given).is_negative
    if is_negative is None:
        raise Unsupported(f"the sign of the position {given} may change")
    return given + length if is_negative else given


def _start(given: Size | None, length: Size) -> Size:
    start = sympy.Max(_position(given or 0, length), 0)
    return int(start) if start.is_number else start


@rule("slice.Tensor")
def _slice(op: Operation, x: Value, dimension: int, start: Size | None, _end: Any, step: Size) -> Value:
    if x.shape == op.result.shape:
        return x
    k = x.dimension(dimension)
    first = _start(start, x.shape[k])
    return op.define(lambda at: x.at(replaced(at, k, affine((step, at[k]), offset=first))), order=x.order)


@rule("select.int")
def _select(op: Operation, x: Value, dimension: int, position: Size) -> Value:
    k = x.dimension(dimension)
    subscript = size_text(_position(position, x.shape[k]))
    order = tuple(each - (each > k) for each in x.order if each != k)
    return op.define(lambda at: x.at([*at[:k], subscript, *at[k:]]), order=order)


@rule("split_with_sizes")
def _split(op: Operation, x: Value, lengths: list[Size], dimension: int) -> list[Value]:
    k = x.dimension(dimension)

    def part(spec: Spec, first: Size) -> Value:
        return op.define(lambda at: x.at(replaced(at, k, affine((1, at[k]), offset=first))), spec, x.order)

    return [part(spec, sum(lengths[:n])) for n, spec in enumerate(op.results)]


@rule("slice_scatter")
def _replace_slice(
    op: Operation, x: Value, part: Value, dimension: int, start: Any, _: Any, step: Size
) -> Value:
    k, part = x.dimension(dimension), converted(op, part, x.dtype)
    if part.shape == x.shape:
        return part
    first = _start(start, x.shape[k])

    def element(at: list[Index]) -> str:
        place = affine((1, at[k]), offset=-first)
        if step == 1:
            return part.padded_at(replaced(at, k, place), x.at(at))
        chosen = part.padded_at(replaced(at, k, f"({place}) // {size_text(step)}"), x.at(at))
        return f"where(({place}) % {size_text(step)} == 0, {chosen}, {x.at(at)})"

    return op.define(element, order=x.order)


@rule("select_scatter")
def _replace_one(op: Operation, x: Value, part: Value, dimension: int, position: Size) -> Value:
    k = x.dimension(dimension)
    place = size_text(_position(position, x.shape[k]))
    return op.define(
        lambda at: f"where({at[k]} == {place}, {part.at([*at[:k], *at[k + 1 :]], x.dtype)}, {x.at(at)})",
        order=x.order,
    )


@rule("cat.default")
def _concatenate(op: Operation, tensors: list[Value], dimension: int) -> Value:
    k = op.result.dimension(dimension)
    parts = [
        converted(op, x, op.result.dtype) for x in tensors if x.rank == op.result.rank and x.shape[k] != 0
    ]
    if len(parts) < 2:
        return parts[0] if parts else filled(op, 0)
    starts = [sum(x.shape[k] for x in parts[:n]) for n in range(len(parts))]

    def element(at: list[Index]) -> str:
        places = (replaced(at, k, affine((1, at[k]), offset=-start)) for start in starts)
        return " ?? ".join(x.at(place) for x, place in zip(parts, places, strict=True))

    return op.define(element, order=max(parts, key=lambda x: x.shape[k] != 1).order)


@rule("constant_pad_nd")
def _pad(op: Operation, x: Value, widths: list[Size], number: Any) -> Value:
    before = [*[0] * (x.rank - len(widths) // 2), *widths[-2::-2]]
    fill = literal(number, x.dtype) if 0 not in x.shape else constant(number, x.dtype)
    return op.define(
        lambda at: x.padded_at([affine((1, i), offset=-n) for i, n in zip(at, before, strict=True)], fill),
        order=x.order,
    )


@rule("flip")
def _flip(op: Operation, x: Value, dimensions: list[int]) -> Value:
    flipped = {x.dimension(k) for k in dimensions}
    return op.define(
        lambda at: x.at(
            [f"{size_text(i.extent - 1)} - {i}" if k in flipped else i for k, i in enumerate(at)]
        ),
        order=x.order,
    )


@rule("roll")
def _roll(op: Operation, x: Value, shifts: list[Size], dimensions: list[int]) -> Value:
    flat = x if dimensions else op.reshaped(x, (math.prod(x.shape),))
    total = [0] * flat.rank
    for shift, k in zip(shifts, dimensions or [0], strict=True):
        total[k] += shift

    def source(index: Index, shift: Size) -> str:
        return f"({affine((1, index), offset=-shift)}) % {size_text(index.extent)}" if shift else index

    return op.reshaped(op.define(lambda at: flat.at([*map(source, at, total)]), flat, flat.order), x.shape)


@rule("repeat")
def _repeat(op: Operation, x: Value, _counts: list[Size]) -> Value:
    def source(index: Index, extent: Size) -> str:
        return index if index.extent == extent else f"{index} % {size_text(extent)}"

    return op.define(lambda at: x.at([*map(source, at[len(at) - x.rank :], x.shape)]))


def _on_diagonal(x: Value, at: list[Index], offset: int, first: int, second: int) -> list[str]:
    starts, others = {x.dimension(first): max(-offset, 0), x.dimension(second): max(offset, 0)}, iter(at)
    return [affine((1, at[-1]), offset=starts[k]) if k in starts else next(others) for k in x.row_major]


@rule("diagonal.default")
def _diagonal(op: Operation, x: Value, *which: int) -> Value:
    return op.define(lambda at: x.at(_on_diagonal(x, at, *which)))


@rule("diagonal_scatter")
def _replace_diagonal(op: Operation, x: Value, part: Value, *which: int) -> Value:
    at = indices(part.shape)
    return op.update(x, _on_diagonal(x, at, *which), ":=", part.at(at), at)


@rule("unfold")
def _unfold(op: Operation, x: Value, dimension: int, _length: Size, step: Size) -> Value:
    if not x.rank:
        return op.define(x.broadcast_at)
    k = x.dimension(dimension)
    return op.define(lambda at: x.at(replaced(at[:-1], k, affine((step, at[k]), (1, at[-1])))))


# ---- Strides. They count in memory, so the tensor must be all of its own, and is laid out as PyTorch would.


def _in_memory(op: Operation, x: Value, offset: Size | None) -> Value:
    source = op.origin.args[0]
    example = source.meta["val"]
    may_start_later = source.op == "placeholder" or size_of(example.storage_offset()) != 0
    if is_view(source) or not is_dense(example) or (may_start_later and offset is not None):
        raise Unsupported("its operand may be a part of a larger tensor")
    return x.permuted(order_of(example))


def _keeps_layout(
    op: Operation, x: Value, shape: list[Size], strides: list[Size], offset: Size | None
) -> bool:
    """As after global pooling, which only changes the strides of dimensions of 1."""
    own = map(size_of, op.origin.args[0].meta["val"].stride())
    is_same = all(extent == 1 or a == b for extent, a, b in zip(shape, own, strides, strict=False))
    return is_same and tuple(shape) == x.shape and not offset


@rule("as_strided")
def _as_strided(
    op: Operation, x: Value, shape: list[Size], strides: list[Size], offset: Size | None
) -> Value:
    stored = _in_memory(op, x, offset)
    if _keeps_layout(op, x, shape, strides, offset):
        return x
    flat = op.reshaped(stored, (math.prod(x.shape),))
    return op.define(lambda at: flat.at([affine(*zip(strides, at, strict=True), offset=offset or 0)]))


@rule("as_strided_scatter")
def _replace_strided(
    op: Operation, x: Value, part: Value, shape: list[Size], strides: list[Size], offset: Size | None
) -> Value:
    stored = _in_memory(op, x, offset)
    if _keeps_layout(op, x, shape, strides, offset):
        return converted(op, part, x.dtype)
    at = indices(shape)
    place = affine(*zip(strides, at, strict=True), offset=offset or 0)
    flat = op.update(op.reshaped(stored, (math.prod(x.shape),)), [place], ":=", part.at(at), at)
    order = order_of(op.origin.args[0].meta["val"])
    return op.reshaped(flat, stored.shape).permuted([order.index(k) for k in x.row_major])

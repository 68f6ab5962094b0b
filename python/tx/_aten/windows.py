"""Convolutions and pooling. A backward operator is the `grad` of its forward one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .elementwise import filled
from .operation import Operation, rule
from .reductions import Reduction
from .values import Index, Size, Spec, Unsupported, Value, affine, indices, inner, reduce, size_text


@dataclass(frozen=True)
class Window:
    """Along one dimension."""

    length: Size
    stride: Size
    padding: Size
    dilation: Size

    def place(self, position: str, tap: str) -> str:
        taps = [(self.dilation, tap)] if self.length != 1 else []
        return affine((self.stride, position), *taps, offset=-self.padding)


def _windows(count: int, *settings: Sequence[Size]) -> list[Window]:
    """A setting with one number holds for all dimensions."""
    return [Window(*(each[k % len(each)] for each in settings)) for k in range(count)]


def _places(windows: list[Window], at: Sequence[str], taps: Sequence[str]) -> list[str]:
    """The subscripts that the taps read for that result."""
    outer = len(at) - len(windows)
    return [*at[:outer], *map(Window.place, windows, at[outer:], taps)]


def _require_floats(x: Value) -> None:
    if not x.dtype.is_floating_point:
        raise Unsupported("it is of integers")


# ---- Convolutions


def _channels_last(spec: Spec) -> tuple[int, ...]:
    return (0, *spec.row_major[2:], 1)


def _convolved(
    op: Operation, x: Value, w: Value, bias: Value | None, windows: list[Window], groups: int, spec: Spec
) -> Value:
    inputs, outputs = w.shape[1], w.shape[0] // groups

    def element(at: list[Index]) -> str:
        *taps, c = over = inner(*w.shape[2:], inputs)
        group = at[1] if outputs == 1 else f"({at[1]} // {size_text(outputs)})"
        channel = c if groups == 1 else group if inputs == 1 else affine((inputs, group), (1, c))
        place = _places(windows, [at[0], channel, *at[2:]], taps)
        pixel = x.padded_at(place, "0") if any(each.padding for each in windows) else x.at(place)
        weight = w.at([at[1], *(each if each.extent != 1 or each is channel else "0" for each in (c, *taps))])
        total = reduce("sum", [each for each in over if each.reads], f"{pixel} * {weight}")
        return f"{total} + {bias.at([at[1]])}" if bias else total

    return op.define(element, spec, _channels_last(spec))


def _transposed(op: Operation, x: Value, w: Value, windows: list[Window], groups: int, spec: Spec) -> Value:
    """It is what a convolution sends back to its image."""
    zeros = op.define(lambda _: f"cast(0, {x.name})", spec, _channels_last(spec), "image")
    return op.gradients(lambda image: _convolved(op, image, w, None, windows, groups, x), [zeros], x)[0]


@rule("convolution")
def _convolution(op: Operation, x: Value, w: Value, bias: Value | None, *settings: Any) -> Value:
    stride, padding, dilation, is_transposed, _, groups = settings
    _require_floats(x)
    windows = _windows(w.rank - 2, w.shape[2:], stride, padding, dilation)
    if not is_transposed:
        return _convolved(op, x, w, bias, windows, groups, op.result)
    y = _transposed(op, x, w, windows, groups, op.result)
    return op.define(lambda at: f"{y.at(at)} + {bias.at([at[1]])}", order=y.order) if bias else y


@rule("convolution_backward")
def _convolution_backward(op: Operation, dy: Value, x: Value, w: Value, *settings: Any) -> list[Value]:
    _, stride, padding, dilation, is_transposed, _, groups, _ = settings
    windows = _windows(w.rank - 2, w.shape[2:], stride, padding, dilation)
    if is_transposed:
        dx = _convolved(op, dy, w, None, windows, groups, x)
        (dw,) = op.gradients(lambda own: _convolved(op, dy, own, None, windows, groups, x), [w], x)
    else:
        dx, dw = op.gradients(
            lambda *own: _convolved(op, own[0], own[1], None, windows, groups, dy), [x, w], dy
        )
    return [
        dx,
        dw,
        Reduction(op, dy, [0, *dy.row_major[2:]]).define("sum", dy.at, dy.dtype, role="bias_grad"),
    ]


# ---- Pooling


def _pool_windows(
    op: Operation, lengths: Any, stride: Any, padding: Any, dilation: Any = (1,)
) -> list[Window]:
    return _windows(3 if "3d" in op.kind else 2, lengths, stride or lengths, padding, dilation)


def _taps(windows: list[Window]) -> list[Index]:
    return inner(*(each.length for each in windows))


def _flat(x: Value, place: Sequence[str], count: int) -> str:
    """The number of a pixel within its channel."""
    return affine(*((math.prod(x.shape[k + 1 :]), f"({place[k]})") for k in x.row_major[-count:]))


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(op: Operation, x: Value, *settings: Any) -> list[Value]:
    _require_floats(x)
    windows = _pool_windows(op, *settings[:4])

    def largest(at: list[Index]) -> str:
        taps = _taps(windows)
        return reduce("max", taps, x.padded_at(_places(windows, at, taps), "-inf"))

    def first_place(at: list[Index]) -> str:
        taps = _taps(windows)
        place = _places(windows, at, taps)
        is_largest = f"{x.padded_at(place, 'nan')} == {y.at(at)} or isnan({x.padded_at(place, '0')})"
        return reduce("min", taps, f"where({is_largest}, i64({_flat(x, place, len(taps))}), 2 ** 62)")

    y = op.define(largest, order=x.order)
    return [y, op.define(first_place, op.results[1], x.order, "place")]


@rule("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward")
def _max_pool_backward(op: Operation, dy: Value, x: Value, *settings: Any) -> Value:
    windows, chosen = _pool_windows(op, *settings[:4]), settings[-1]

    def picked(image: Value, at: list[Index]) -> str:
        taps = _taps(windows)
        place = _places(windows, at, taps)
        is_chosen = f"{chosen.at(at)} == {_flat(x, place, len(taps))}"
        return reduce("sum", taps, f"where({is_chosen}, {image.padded_at(place, '0')}, 0)")

    return op.gradients(lambda image: op.define(lambda at: picked(image, at), dy, x.order), [x], dy)[0]


def _covered(window: Window, position: Index, extent: Size, counts_padding: bool) -> str:
    """How many of the window's taps count towards an average."""
    low, high = (-window.padding, extent + window.padding) if counts_padding else (0, extent)
    last_end = (position.extent - 1) * window.stride - window.padding + window.length
    if (counts_padding or not window.padding) and isinstance(last_end - high, int) and last_end <= high:
        return size_text(window.length)
    start = affine((window.stride, position), offset=-window.padding)
    return f"(min({start} + {size_text(window.length)}, {size_text(high)}) - max({start}, {size_text(low)}))"


def _averaged(op: Operation, x: Value, settings: Sequence[Any], spec: Spec) -> Value:
    _require_floats(x)
    windows, (counts_padding, divisor) = _pool_windows(op, *settings[:3]), settings[4:]

    def element(at: list[Index]) -> str:
        taps, count = _taps(windows), len(windows)
        covered = map(_covered, windows, at[-count:], x.shape[-count:], [counts_padding] * count)
        total = reduce("sum", taps, x.padded_at(_places(windows, at, taps), "0"))
        return f"{total} / ({divisor or ' * '.join(covered)})"

    return op.define(element, spec, x.order)


@rule("avg_pool2d", "avg_pool3d")
def _average_pool(op: Operation, x: Value, *settings: Any) -> Value:
    return _averaged(op, x, settings, op.result)


@rule("avg_pool2d_backward", "avg_pool3d_backward")
def _average_pool_backward(op: Operation, dy: Value, x: Value, *settings: Any) -> Value:
    return op.gradients(lambda image: _averaged(op, image, settings, dy), [x], dy)[0]


def _adaptively_averaged(op: Operation, x: Value, spec: Spec) -> Value:
    count = 3 if "3d" in op.kind else 2

    def element(at: list[Index]) -> str:
        taps, ranges = indices([None] * count, "rst"), []
        for tap, position, extent in zip(taps, at[-count:], map(size_text, x.shape[-count:]), strict=True):
            parts = size_text(position.extent)
            first, last = f"{position} * {extent}", f"(({position} + 1) * {extent} - 1)"
            ranges.append(f"{first} // {parts} <= {tap} < {last} // {parts} + 1")
        return f"mean[{', '.join(ranges)}]({x.at([*at[:-count], *taps])})"

    return filled(op, 0, spec) if 0 in spec.shape else op.define(element, spec, x.order)


@rule("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_pool(op: Operation, x: Value, _shape: Any) -> Value:
    return _adaptively_averaged(op, x, op.result)


@rule("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
def _adaptive_pool_backward(op: Operation, dy: Value, x: Value) -> Value:
    return op.gradients(lambda image: _adaptively_averaged(op, image, dy), [x], dy)[0]

"""What a rule works with: sizes, indices, and tensors that have a name in the program."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from .._memory import TYPES

Size = Any  # an int, or a SymPy expression of the graph's symbols
Shape = tuple[Size, ...]
Order = tuple[int, ...]  # PyTorch's dimensions, from the outermost in memory to the innermost

# PyTorch's 8-bit floats do not saturate, as the language's do.
TYPE_NAMES = {getattr(torch, each.array_name): each.name for each in TYPES if not each.name.startswith("f8")}


class Unsupported(Exception):
    """An operator cannot be written. The text says why."""


def type_name(dtype: torch.dtype) -> str:
    if dtype not in TYPE_NAMES:
        raise Unsupported(f"the language lacks {dtype}")
    return TYPE_NAMES[dtype]


def wide(dtype: torch.dtype) -> torch.dtype:
    """The type that sums of this one are kept in."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


# ---- Sizes. Unlike PyTorch's symbolic integers, expressions can be compared without leaving a guard behind.


def size_of(number: Any) -> Size:
    """Or a float that is computed from sizes."""
    if not isinstance(number, (torch.SymInt, torch.SymFloat)):
        return number
    expression = number.node.expr
    return number.node.pytype(expression) if expression.is_number else expression


def example_of(number: Any) -> int:
    """The value that it had when the graph was traced."""
    hint = number.node.hint if isinstance(number, torch.SymInt) else number
    if hint is None:
        raise Unsupported("its shape depends on data")
    return int(hint)


_INFIX = {"Add": "+", "Mul": "*", "Pow": "**", "PowByNatural": "**", "FloorDiv": "//", "CleanDiv": "//"}
_INFIX |= {"Mod": "%", "PythonMod": "%", "IntTrueDiv": "/", "FloatTrueDiv": "/", "FloatPow": "**"}
_CALLS = {"ToFloat": "(1.0 * {})", "OpaqueUnaryFn_sqrt": "sqrt({})"}


def size_text(size: Size) -> str:
    """As an operand, so in parentheses if need be."""
    if isinstance(size, (int, sympy.Integer)):
        return str(size) if size >= 0 else f"({size})"
    if isinstance(size, sympy.Float):
        return f"({float(size)})"
    if isinstance(size, sympy.Symbol):
        return str(size).upper()
    kind, operands = type(size).__name__, [size_text(each) for each in size.args]
    if kind in _INFIX:
        return "(" + f" {_INFIX[kind]} ".join(operands) + ")"
    if kind in _CALLS:
        return _CALLS[kind].format(*operands)
    if kind in ("Max", "Min"):
        return (
            "".join(f"{kind.lower()}({each}, " for each in operands[:-1])
            + operands[-1]
            + ")" * (len(operands) - 1)
        )
    raise Unsupported(f"the language cannot write the size {size}")


def literal(number: Any, dtype: torch.dtype) -> str:
    """A weak operand that has the value which a tensor of this type would give the number."""
    if isinstance(number, sympy.Expr):
        return size_text(number)
    if not isinstance(number, (int, float)):
        raise Unsupported(f"the language has no number such as {number}")
    if dtype == torch.bool:
        return "true" if number else "false"
    if not dtype.is_floating_point and not math.isfinite(number):
        raise Unsupported(f"{dtype} cannot hold {number}")
    text = repr(float(number) if dtype.is_floating_point else int(number))
    return f"({text})" if text.startswith("-") else text


def constant(number: Any, dtype: torch.dtype) -> str:
    """The same with its type."""
    return f"{type_name(dtype)}({bare(literal(number, dtype))})"


def bare(operand: str) -> str:
    """Without the parentheses that make it an operand."""
    depth = 0
    for place, character in enumerate(operand):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return operand[1:-1] if 0 < place == len(operand) - 1 else operand
    return operand


# ---- Indices


class Index(str):
    """Its name. It notes the dimensions that it reads, and so knows whether its extent can be inferred."""

    extent: Size
    reads: set[Size]

    def __new__(cls, name: str, extent: Size) -> "Index":
        index = super().__new__(cls, name)
        index.extent, index.reads = extent, set()
        return index

    @property
    def binding(self) -> str:
        return str(self) if self.reads == {self.extent} else f"{self} < {bare(size_text(self.extent))}"


OUTER_NAMES, INNER_NAMES = "ijklmnopabcd", "rstuvwefghqz"


def indices(extents: Iterable[Size], names: str = OUTER_NAMES) -> list[Index]:
    extents = list(extents)
    if len(extents) > len(names):
        raise Unsupported(f"a tensor has at most {len(names)} dimensions")
    return [Index(name, extent) for name, extent in zip(names, extents, strict=False)]


def inner(*extents: Size) -> list[Index]:
    """For a reduction."""
    return indices(extents, INNER_NAMES)


def reduce(kind: str, over: Sequence[Index], term: str) -> str:
    return f"{kind}[{', '.join(each.binding for each in over)}]({term})" if over else f"({term})"


def affine(*terms: tuple[Size, str], offset: Size = 0) -> str:
    """A subscript: the sum of multiples of indices. It is the index itself where that is all."""
    parts = [index if scale == 1 else f"{size_text(scale)} * {index}" for scale, index in terms if scale != 0]
    if len(parts) == 1 and offset == 0:
        return parts[0]
    if parts and offset != 0 and sympy.sympify(offset).could_extract_minus_sign():
        return f"{' + '.join(parts)} - {size_text(-offset)}"
    return " + ".join(parts if parts and offset == 0 else [*parts, size_text(offset)])


def replaced(items: Sequence[Any], place: int, item: Any) -> list[Any]:
    return [*items[:place], item, *items[place + 1 :]]


# ---- Tensors


@dataclass(frozen=True)
class Spec:
    """A tensor's type and shape, as PyTorch has them."""

    dtype: torch.dtype
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def row_major(self) -> Order:
        return tuple(range(self.rank))

    def dimension(self, number: int) -> int:
        return number % max(self.rank, 1)


def spec_of(tensor: torch.Tensor) -> Spec:
    type_name(tensor.dtype)
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        raise Unsupported("a tensor is not a plain strided one")
    return Spec(tensor.dtype, tuple(map(size_of, tensor.shape)))


def order_of(tensor: torch.Tensor) -> Order:
    """A dimension that takes no room may stand anywhere, so it stays in its place."""
    strides = [example_of(each) for each in tensor.stride()]
    moving = [k for k, extent in enumerate(tensor.shape) if size_of(extent) != 1 and strides[k]]
    by_stride = iter(sorted(moving, key=lambda k: -strides[k]))
    return tuple(next(by_stride) if k in moving else k for k in range(len(strides)))


def dense_strides(shape: Sequence[Size], order: Order) -> tuple[Size, ...]:
    strides, step = [1] * len(shape), 1
    for k in reversed(order):
        strides[k], step = step, step * (shape[k] or 1)
    return tuple(strides)


def is_dense(tensor: torch.Tensor) -> bool:
    shape = [example_of(each) for each in tensor.shape]
    both = zip(shape, tensor.stride(), dense_strides(shape, order_of(tensor)), strict=True)
    return 0 in shape or all(extent == 1 or example_of(own) == dense for extent, own, dense in both)


@dataclass(frozen=True)
class Value(Spec):
    """The program's tensor `name` has these dimensions in this order. So to permute one is free."""

    name: str
    order: Order
    reshaped_from: "Value | None" = None

    @property
    def stored_shape(self) -> Shape:
        return tuple(self.shape[k] for k in self.order)

    def permuted(self, dimensions: Sequence[int]) -> "Value":
        shape, order = (
            tuple(self.shape[k] for k in dimensions),
            tuple(map(list(dimensions).index, self.order)),
        )
        return dataclasses.replace(self, shape=shape, order=order, reshaped_from=None)

    def converted(self, text: str, dtype: torch.dtype | None) -> str:
        return text if dtype in (None, self.dtype) else f"{type_name(dtype)}({text})"

    def at(self, subscripts: Sequence[str], dtype: torch.dtype | None = None) -> str:
        for subscript, extent in zip(subscripts, self.shape, strict=True):
            if isinstance(subscript, Index):
                subscript.reads.add(extent)
        listed = ", ".join(subscripts[k] for k in self.order)
        return self.converted(f"{self.name}[{listed}]" if self.rank else self.name, dtype)

    def broadcast_at(self, at: Sequence[str], dtype: torch.dtype | None = None) -> str:
        """The element that goes with that one of a tensor which it is broadcast to."""
        pairs = zip(at[len(at) - self.rank :], self.shape, strict=True)
        stretches = [(each, extent == 1 and getattr(each, "extent", None) != 1) for each, extent in pairs]
        return self.at(["0" if stretched else each for each, stretched in stretches], dtype)

    def padded_at(self, subscripts: Sequence[str], fill: str) -> str:
        pairs = zip(subscripts, self.shape, strict=True)
        can_miss = not all(isinstance(each, Index) and each.extent == extent for each, extent in pairs)
        return f"({self.at(subscripts)} ?? {fill})" if can_miss else self.at(subscripts)


def _runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """The shortest runs of dimensions that have as many elements in both shapes. Those of 1 are in none."""
    sources, targets = ([k for k, extent in enumerate(shape) if extent != 1] for shape in (old, new))
    runs = []
    while sources:
        ends = itertools.product(range(1, len(sources) + 1), range(1, len(targets) + 1))
        for m, n in ends:
            if math.prod(old[k] for k in sources[:m]) == math.prod(new[k] for k in targets[:n]):
                break
        else:
            return None
        runs.append((sources[:m], targets[:n]))
        sources, targets = sources[m:], targets[n:]
    return None if targets else runs


def order_after_reshape(x: Value, shape: Shape) -> Order | None:
    """The one in which no element moves, so that channels stay last; or None."""
    stored = [k for k in x.order if x.shape[k] != 1]
    if stored == sorted(stored):
        return tuple(range(len(shape)))
    runs = sorted(_runs(x.shape, shape) or [], key=lambda run: stored.index(run[0][0]))
    if [k for sources, _ in runs for k in sources] != stored:
        return None
    moving = (k for _, targets in runs for k in targets)
    return tuple(k if extent == 1 else next(moving) for k, extent in enumerate(shape))

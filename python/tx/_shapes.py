"""Evaluates a program's shape function, on the symbolic sizes with which PyTorch traces.

Each comparison of such a size becomes a guard of the trace. So the trace is used for just those shapes at
which the formulas hold, and at any other they are asked for again.
"""

import ctypes
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ._handle import Handle

Shape = Sequence[Any]  # of int or SymInt

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "floor_divide": operator.floordiv,
    "modulo": operator.mod,
    "min": torch.sym_min,
    "max": torch.sym_max,
}


def example(extent: Any) -> int:
    """The extent in the call that is being traced. `int` would tie the trace to it."""
    hint = extent.node.hint if isinstance(extent, torch.SymInt) else None
    return int(extent if hint is None else hint)


def _is_known(formula: Any) -> bool:
    if isinstance(formula, int) or formula[0] == "size":
        return True
    return formula[0] in _OPERATIONS and all(map(_is_known, formula[1:]))


def _evaluate(formula: Any, sizes: Sequence[Any]) -> Any:
    if isinstance(formula, int):
        return formula
    kind, *operands = formula
    return (
        sizes[operands[0]]
        if kind == "size"
        else _OPERATIONS[kind](*(_evaluate(each, sizes) for each in operands))
    )


def _sizes(function: Mapping[str, Any], shapes: Mapping[str, Shape]) -> list[Any]:
    sizes = [size["value"] for size in function["sizes"]]
    for name, shape in shapes.items():
        for formula, extent in zip(function["inputs"].get(name, ()), shape, strict=False):
            if not isinstance(formula, int) and formula[0] == "size":
                sizes[formula[1]] = extent
    return sizes


def _apply(function: Mapping[str, Any], shapes: Mapping[str, Shape]) -> list[Shape] | None:
    every_shape = (*function["inputs"].values(), *function["outputs"].values())
    if not all(_is_known(formula) for shape in every_shape for formula in shape):
        return None
    sizes = _sizes(function, shapes)
    holds = [
        size["low"] <= value <= size["high"] for size, value in zip(function["sizes"], sizes, strict=True)
    ]
    for name, shape in shapes.items():
        formulas = function["inputs"].get(name) or map(example, shape)
        holds += [extent == _evaluate(each, sizes) for extent, each in zip(shape, formulas, strict=True)]
    outputs: list[Shape] = [
        [_evaluate(each, sizes) for each in shape] for shape in function["outputs"].values()
    ]
    holds += [extent >= 0 for shape in outputs for extent in shape]
    return outputs if all(holds) else None


def output_shapes(program: Handle, shapes: Mapping[str, Shape]) -> list[Shape] | None:
    """`program` has the example's shapes bound. Gives None if the trace is to be for those alone."""
    symbolic = [extent for shape in shapes.values() for extent in shape if isinstance(extent, torch.SymInt)]
    if not symbolic:
        return None
    program.call("tx_shape_function", text := ctypes.c_char_p())
    outputs = _apply(json.loads(text.value or ""), shapes)
    if outputs is None:
        for extent in symbolic:
            int(extent)
    return outputs

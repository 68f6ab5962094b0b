"""A program as a differentiable PyTorch operator. docs/training.md is the guide.

This turns a call's arguments into the operator's, in Python that torch.compile can trace.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from . import _memory, _operators, _runners
from ._errors import UsageError
from ._handle import Handle, Options, PathLike, Tune, encode

__all__ = ["Function", "backend", "compile", "compile_file", "export"]


def _shape(numbers: Any) -> list[int]:
    return [len(numbers), *_shape(numbers[0] if numbers else 0)] if isinstance(numbers, list) else []


def _checked(name: str, value: Any, declared: str) -> Any:
    """Numbers, or nested lists of them, of which the declared type loses nothing but by rounding."""
    if isinstance(value, (list, tuple, range)):
        rows = [_checked(name, each, declared) for each in value]
        if any(_shape(row) != _shape(rows[0]) for row in rows):
            raise UsageError(f"the lists for `{name}` are not all of one length")
        return rows
    number, dtype = value.item() if isinstance(value, np.generic) else value, _runners.TORCH_TYPES[declared]
    if dtype.is_floating_point:
        fits = isinstance(number, (int, float, torch.SymInt, torch.SymFloat))
    elif dtype == torch.bool:
        fits = isinstance(number, bool)
    else:
        limits = torch.iinfo(dtype)
        fits = isinstance(number, (int, torch.SymInt)) and limits.min <= number <= limits.max
    if not fits:
        raise UsageError(f"`{name}` is {declared}, and cannot hold {number!r}")
    return float(number) if dtype.is_floating_point else number


class Function:
    """Made by `compile` or `compile_file`. It gives the program's output, or a tuple of several."""

    def __init__(self, recipe: str) -> None:
        self._recipe = recipe
        self._runners = _runners.runners_of(recipe, owned=True)
        self._declared = self._runners.declared
        if self._runners.states:
            raise UsageError(
                f"`{self._runners.states[0]}` is a state, which a PyTorch function cannot have\n"
                "hint: take it as an input, and give its new value as an output"
            )

    def __reduce__(self) -> tuple[type["Function"], tuple[str]]:
        return Function, (self._recipe,)

    def _by_name(self, arguments: Sequence[object], keywords: dict[str, object]) -> dict[str, object]:
        listing = ", ".join(self._declared)
        if len(arguments) > len(self._declared):
            raise UsageError(f"{len(arguments)} arguments are too many; the program takes {listing}")
        given = dict(zip(self._declared, arguments, strict=False))
        for name in keywords:
            if name in given:
                raise UsageError(f"`{name}` is given twice")
            if name not in self._declared:
                raise UsageError(f"the program declares no tensor `{name}`; it has {listing}")
        return {**given, **keywords}

    def _flatten(self, given: dict[str, object]) -> Iterator[tuple[str, object]]:
        for name, info in self._declared.items():
            value = given.get(name)
            if value is None:
                if not info.optional:
                    raise UsageError(f"`{name}` is not given, and has no default")
            elif info.role != "group":
                yield name, value
            elif isinstance(value, Mapping) and all(
                isinstance(each, torch.Tensor) for each in value.values()
            ):
                yield from ((f"{name}.{member}", tensor) for member, tensor in value.items())
            else:
                raise UsageError(f"`{name}` is a group, so it takes a dictionary of tensors")

    def _tensor(
        self, name: str, value: Any, given: Mapping[str, torch.Tensor], device: torch.device
    ) -> torch.Tensor:
        if isinstance(value, torch.Tensor):
            return _operators.dense(value).to(device)
        if not isinstance(value, (int, float, list, tuple)) and _memory.is_tensor(value):
            raise UsageError(f"`{name}` needs a PyTorch tensor or numbers, not {type(value).__name__}")
        declared = self._runners.type_of(name, given)
        numbers, dtype = _checked(name, value, declared), _runners.TORCH_TYPES[declared]
        if isinstance(numbers, list):
            return torch.tensor(numbers, dtype=dtype, device=device)
        return torch.full((), numbers, dtype=dtype, device=device)  # unlike a copy, this can be captured

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        """Takes the inputs, weights and groups, in the order declared or by name."""
        values = dict(self._flatten(self._by_name(arguments, keywords)))
        given = {name: each for name, each in values.items() if isinstance(each, torch.Tensor)}
        device = _runners.device_of(given)
        tensors = [self._tensor(name, value, given, device) for name, value in values.items()]
        outputs = _operators.forward(self._recipe, list(values), tensors)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def wait(self) -> None:
        """Waits for the GPU, and raises the range error of any call since the last wait."""
        self._runners.wait()


def compile(
    source: str,
    *,
    define: Mapping[str, int | str] | None = None,
    tune: Tune = "quick",
    tf32: bool = False,
    memory_limit: int | None = None,
    cache_directory: PathLike | None = None,
    path: PathLike | None = None,
) -> Function:
    """Parses a program. `define` sets sizes and type names; the rest is as for `tx.compile`."""
    options, text = Options("cpu", tune, tf32, cache_directory, path, memory_limit), source.encode()
    return Function(
        _runners.write_recipe(Handle(options, "tx_compile", text, len(text)), options, define or {})
    )


def compile_file(
    path: PathLike,
    *,
    define: Mapping[str, int | str] | None = None,
    tune: Tune = "quick",
    tf32: bool = False,
    memory_limit: int | None = None,
    cache_directory: PathLike | None = None,
) -> Function:
    """Parses the program in a file, or the source in a saved one."""
    options = Options("cpu", tune, tf32, cache_directory, None, memory_limit)
    return Function(
        _runners.write_recipe(Handle(options, "tx_compile_file", encode(path)), options, define or {})
    )


# These two import what they need when they are called, since PyTorch's compiler takes seconds to load.


def backend(
    graph: torch.fx.GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """For `torch.compile`, which knows it as "tx". docs/pytorch.md lists the options."""
    from . import _backend

    return _backend.compile_graph(graph, inputs, options or {})


def export(
    module: torch.nn.Module,
    arguments: Sequence[Any],
    folder: PathLike,
    *,
    keywords: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> None:
    """Writes `model.tx` and `model.safetensors`. The other parameters are those of `torch.export.export`."""
    from . import _export

    _export.export(module, arguments, folder, keywords or {}, dynamic_shapes)

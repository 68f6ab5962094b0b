"""A program as a differentiable PyTorch function. docs/training.md is the guide.

Only the arguments of a call are kept for its backward pass, which is a second program that computes again
what it needs. So any number of calls may come before one backward pass.
"""

import ctypes
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from . import _library, _memory, _program
from ._errors import UsageError
from ._program import PathLike, Program, Tune

__all__ = ["Function", "compile", "compile_file"]

_KEPT_SHAPES = 16
_TORCH_TYPES = {each.name: getattr(torch, each.array_name) for each in _memory.TYPES}

_Tensors = dict[str, torch.Tensor]
_Names = tuple[str, ...]


def _name_list(names: _Names) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * (len(names) + 1))(*(name.encode() for name in names))


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_neg().contiguous()


class _Runner:
    """A program that borrows tensors for one launch. Unlike `Program.bind`, it keeps none of them alive.

    Weights are bound anew for each launch too, since an optimiser changes them in place. So a captured launch
    has their one-time work in it, and does not depend on what later launches leave.
    """

    def __init__(self, program: Program, device: torch.device) -> None:
        self.program, self.device = program, device
        self.captured = False
        self._stream: torch.cuda.Stream | None = None
        self._lock = threading.Lock()  # autograd has threads of its own
        self._shapes: list[tuple[int, ...]] | None = None
        self._outputs: list[_program.Info] = []

    def _bind(self, inputs: _Tensors) -> None:
        views = {name: _memory.view(name, tensor) for name, tensor in inputs.items()}
        for name, view in views.items():
            self.program._report(self.program._offer(name, view))
        shapes = [view.shape for view in views.values()]
        if shapes != self._shapes:
            self._outputs, self._shapes = list(self.program.outputs.values()), shapes

    def _new_output(self, info: _program.Info) -> torch.Tensor:
        tensor = torch.empty(info.shape or (), dtype=_TORCH_TYPES[info.dtype or ""], device=self.device)
        memory = _library.DEVICE if tensor.is_cuda else _library.HOST
        self.program._call("tx_bind_output", info.name.encode(), memory, tensor.data_ptr(), tensor.nbytes)
        return tensor

    def _enter_stream(self) -> int:
        """Runs share scratch memory, so each follows the last, whatever stream that was on."""
        stream = torch.cuda.current_stream(self.device)
        with torch.cuda.device(self.device):
            capturing = torch.cuda.is_current_stream_capturing()
        self.captured |= capturing
        if not capturing:
            if self._stream is not None and self._stream != stream:
                stream.wait_stream(self._stream)
            self._stream = stream
        return int(stream.cuda_stream)

    def run(self, inputs: _Tensors) -> _Tensors:
        with self._lock:
            self._bind(inputs)
            outputs = {info.name: self._new_output(info) for info in self._outputs}
            self.program._call("tx_launch", self._enter_stream() if self.device.type == "cuda" else None)
        return outputs

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
            with self._lock:
                self.program._call("tx_wait", None)


@dataclass(frozen=True)
class _Options:
    tune: Tune
    tf32: bool
    cache_directory: PathLike | None

    def runner(
        self, create: Callable[[_library.Options, ctypes.c_void_p], int], device: torch.device
    ) -> _Runner:
        program = Program()._open(create, str(device), self.tune, self.tf32, self.cache_directory, None)
        return _Runner(program, device)


class _Passes:
    """The programs for one set of arguments and shapes on one device."""

    def __init__(self, source: Program, options: _Options, device: torch.device) -> None:
        def copy(settings: _library.Options, handle: ctypes.c_void_p) -> int:
            return int(_library.load().tx_copy(source._live_handle(), settings, handle))

        self._source, self._options = source, options
        self.forward = options.runner(copy, device)
        self._backward: dict[tuple[_Names, _Names], _Runner] = {}

    def backward(self, outputs: _Names, inputs: _Names) -> _Runner:
        def derive(settings: _library.Options, handle: ctypes.c_void_p) -> int:
            lists = _name_list(outputs), _name_list(inputs)
            return int(
                _library.load().tx_differentiate(self._source._live_handle(), *lists, settings, handle)
            )

        if (outputs, inputs) not in self._backward:
            self._backward[outputs, inputs] = self._options.runner(derive, self.forward.device)
        return self._backward[outputs, inputs]

    def runners(self) -> list[_Runner]:
        return [self.forward, *self._backward.values()]


class _Forward(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(context: Any, passes: _Passes, names: _Names, *tensors: torch.Tensor) -> Any:
        outputs = passes.forward.run(dict(zip(names, tensors, strict=True)))
        context.passes, context.inputs, context.outputs = passes, names, tuple(outputs)
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*(each for each in outputs.values() if not each.is_floating_point()))
        return tuple(outputs.values())

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> Any:
        used = {name: each for name, each in zip(context.outputs, gradients, strict=True) if each is not None}
        needs = zip(context.inputs, context.needs_input_grad[2:], strict=True)
        wanted = tuple(name for name, needed in needs if needed)
        found = {}
        if used:
            runner = context.passes.backward(tuple(used), wanted)
            names = (*context.inputs, *(f"{name}.grad" for name in used))
            tensors = map(_dense, (*context.saved_tensors, *used.values()))
            found = dict(zip(wanted, _Backward.apply(runner, names, *tensors), strict=True))
        return None, None, *map(found.get, context.inputs)


class _Backward(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """`once_differentiable` watches only incoming gradients, so it would silently drop a gradient penalty."""

    @staticmethod
    def forward(_: Any, runner: _Runner, names: _Names, *tensors: torch.Tensor) -> Any:
        return tuple(runner.run(dict(zip(names, tensors, strict=True))).values())

    @staticmethod
    def backward(*_: Any) -> Any:
        raise UsageError(
            "a .tx function has no double backward\nhint: make the first derivative an output, with `grad`"
        )


def _device_of(values: Mapping[str, object]) -> torch.device:
    """As in PyTorch's own operators, a scalar on the CPU goes with tensors anywhere."""
    tensors = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    places = {each.device: name for name, each in tensors.items() if each.dim() or not each.is_cpu}
    if len(places) > 1:
        listing = ", ".join(f"`{name}` is on {device}" for device, name in places.items())
        raise UsageError(f"the tensors must be on one device, but {listing}")
    return next(iter(places), torch.device("cpu"))


class Function:
    """Made by `compile` or `compile_file`. It gives the program's output, or a tuple of several."""

    def __init__(self, source: Program, options: _Options, define: Mapping[str, int | str] | None) -> None:
        source.define(**(define or {}))
        self._source, self._options = source, options
        self._declared = source.inputs
        for info in self._declared.values():
            if info.role == "state":
                raise UsageError(
                    f"`{info.name}` is a state, which a PyTorch function cannot have\n"
                    "hint: take it as an input, and give its new value as an output"
                )
        self._bounded: dict[str, int] = {}  # of each input, the dimensions that need no other program
        self._passes: OrderedDict[Hashable, _Passes] = OrderedDict()  # the last one used is last
        self._lock = threading.Lock()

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
        return given | keywords

    def _flatten(self, given: dict[str, object]) -> Iterator[tuple[str, object]]:
        for name, info in self._declared.items():
            value = given.get(name)
            if value is None:
                if not info.optional:
                    raise UsageError(f"`{name}` is not given, and has no default")
            elif info.role != "group":
                yield name, value
            elif isinstance(value, Mapping) and all(map(torch.is_tensor, value.values())):
                yield from ((f"{name}.{member}", tensor) for member, tensor in value.items())
            else:
                raise UsageError(f"`{name}` is a group, so it takes a dictionary of tensors")

    def _tensor(self, name: str, value: Any, device: torch.device) -> torch.Tensor:
        if isinstance(value, torch.Tensor):
            return _dense(value.to(device))
        if _memory.is_tensor(value):
            raise UsageError(f"`{name}` needs a PyTorch tensor or numbers, not {type(value).__name__}")
        declared = self._declared[name].dtype or ""
        dtype = _TORCH_TYPES[declared]
        numbers = _memory.literal(name, value, "f64" if dtype.is_floating_point else declared)
        if numbers.ndim == 0:  # a fill can be captured, which a copy from the host cannot
            return torch.full((), numbers.item(), dtype=dtype, device=device)
        return torch.from_numpy(numbers).to(device, dtype)

    def _key(self, tensors: _Tensors, device: torch.device) -> Hashable:
        def fixed(name: str, shape: torch.Size) -> Hashable:
            bounded = self._bounded.get(name, 0)
            return tuple(None if bounded >> k & 1 else extent for k, extent in enumerate(shape))

        return device, *((name, each.dtype, fixed(name, each.shape)) for name, each in tensors.items())

    def _keep(self, key: Hashable, passes: _Passes) -> None:
        """A graph may be replayed at any time, so what one has captured is never dropped."""
        self._passes[key] = passes
        if len(self._passes) <= _KEPT_SHAPES:
            return
        spare = [key for key, each in self._passes.items() if not any(run.captured for run in each.runners())]
        for oldest in spare[:-_KEPT_SHAPES]:
            del self._passes[oldest]

    def _apply(self, tensors: _Tensors, device: torch.device) -> Any:
        key = self._key(tensors, device)
        if key in self._passes:
            self._passes.move_to_end(key)
            return _Forward.apply(self._passes[key], tuple(tensors), *tensors.values())
        passes = _Passes(self._source, self._options, device)
        outputs = _Forward.apply(passes, tuple(tensors), *tensors.values())
        self._bounded = passes.forward.program._bounded_dimensions()
        self._keep(self._key(tensors, device), passes)
        return outputs

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        """Takes the inputs, weights and groups, in the order declared or by name."""
        values = dict(self._flatten(self._by_name(arguments, keywords)))
        device = _device_of(values)
        tensors = {name: self._tensor(name, value, device) for name, value in values.items()}
        with self._lock:
            outputs = self._apply(tensors, device)
        return outputs[0] if len(outputs) == 1 else outputs

    def wait(self) -> None:
        """Waits for the GPU, and raises the range error of any call since the last wait."""
        with self._lock:
            for passes in self._passes.values():
                for runner in passes.runners():
                    runner.wait()


def compile(
    source: str,
    *,
    define: Mapping[str, int | str] | None = None,
    tune: Tune = "quick",
    tf32: bool = False,
    cache_directory: PathLike | None = None,
    path: PathLike | None = None,
) -> Function:
    """Parses a program. `define` sets sizes and type names; the rest is as for `tx.compile`."""
    program = _program.compile(source, device="cpu", tune=tune, path=path)
    return Function(program, _Options(tune, tf32, cache_directory), define)


def compile_file(
    path: PathLike,
    *,
    define: Mapping[str, int | str] | None = None,
    tune: Tune = "quick",
    tf32: bool = False,
    cache_directory: PathLike | None = None,
) -> Function:
    """Parses the program in a file, or the source in a saved one."""
    program = _program.compile_file(path, device="cpu", tune=tune)
    return Function(program, _Options(tune, tf32, cache_directory), define)

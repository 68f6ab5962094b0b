"""The programs behind a PyTorch function: a forward one for each shape and device, and backward ones."""

import base64
import ctypes
import dataclasses
import json
import os
import threading
import weakref
import zlib
from collections import OrderedDict, deque
from collections.abc import Hashable, Mapping

import torch

from . import _library, _memory, _shapes
from ._errors import UsageError
from ._handle import Handle, Info, Options

TORCH_TYPES = {each.name: getattr(torch, each.array_name) for each in _memory.TYPES}
_KEPT_SHAPES = 16
_NO_MEMORY = 256  # an address for a program that never runs

_Tensors = Mapping[str, torch.Tensor]
_Names = tuple[str, ...]
_Pass = tuple[_Names, _Names] | None  # the outputs and inputs of a backward one


def _name_list(names: _Names) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * (len(names) + 1))(*(name.encode() for name in names))


def _bind_shape(program: Handle, name: str, tensor: torch.Tensor) -> None:
    shape = tuple(map(_shapes.example, tensor.shape))
    view = _memory.View(_library.HOST, _NO_MEMORY, _memory.torch_type(name, tensor), shape, None)
    program.report(program.offer(name, view))


def device_of(tensors: _Tensors) -> torch.device:
    """As in PyTorch's own operators, a scalar on the CPU goes with tensors anywhere."""
    places = {each.device: name for name, each in tensors.items() if each.dim() or not each.is_cpu}
    if len(places) > 1:
        listing = ", ".join(f"`{name}` is on {device}" for device, name in places.items())
        raise UsageError(f"the tensors must be on one device, but {listing}")
    return next(iter(places), torch.device("cpu"))


class _Runner:
    """A program that borrows tensors for one launch. Unlike `Program.bind`, it keeps none of them alive.

    Weights are bound anew for each launch too, since an optimiser changes them in place. So a captured launch
    has their one-time work in it, and does not depend on what later launches leave.
    """

    def __init__(self, program: Handle, device: torch.device) -> None:
        self.program, self.device = program, device
        self.captured = False
        self._stream: torch.cuda.Stream | None = None
        self._shapes: list[torch.Size] | None = None
        self._outputs: list[Info] = []

    def _bind_inputs(self, inputs: _Tensors) -> None:
        for name, tensor in inputs.items():
            self.program.report(self.program.offer(name, _memory.view(name, tensor)))
        shapes = [tensor.shape for tensor in inputs.values()]
        if shapes != self._shapes:
            self._outputs, self._shapes = list(self.program.listing("output").values()), shapes

    def _new_output(self, info: Info) -> torch.Tensor:
        tensor = torch.empty(info.shape or (), dtype=TORCH_TYPES[info.dtype or ""], device=self.device)
        memory = _library.DEVICE if tensor.is_cuda else _library.HOST
        self.program.call("tx_bind_output", info.name.encode(), memory, tensor.data_ptr(), tensor.nbytes)
        return tensor

    def _enter_stream(self) -> int:
        """Runs share scratch memory, so each follows the last, whatever stream that was on."""
        stream = torch.cuda.current_stream(self.device)
        with torch.cuda.device(self.device):
            capturing = torch.cuda.is_current_stream_capturing()
        self.captured |= capturing
        if not capturing:
            self.program.call("tx_poll")
            if self._stream is not None and self._stream != stream:
                stream.wait_stream(self._stream)
            self._stream = stream
        return int(stream.cuda_stream)

    def run(self, inputs: _Tensors) -> dict[str, torch.Tensor]:
        inputs = {name: tensor.contiguous() for name, tensor in inputs.items()}
        self._bind_inputs(inputs)
        outputs = {info.name: self._new_output(info) for info in self._outputs}
        self.program.call("tx_launch", self._enter_stream() if self.device.type == "cuda" else None)
        return outputs

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
            self.program.call("tx_poll")


def write_recipe(program: Handle, options: Options, define: Mapping[str, int | str]) -> str:
    data, length = ctypes.c_void_p(), ctypes.c_size_t()
    program.call("tx_serialize", data, length)
    folder = options.cache_directory
    recipe = {
        "define": {name: str(value) for name, value in define.items()},
        "tune": options.tune,
        "tf32": bool(options.tf32),
        "cache_directory": None if folder is None else os.fspath(folder),
        "program": base64.b64encode(zlib.compress(ctypes.string_at(data, length.value))).decode(),
    }
    return json.dumps(recipe)


class Runners:
    """All the programs of one recipe. Autograd has threads of its own, so calls take turns."""

    def __init__(self, recipe: str) -> None:
        fields = json.loads(recipe)
        saved = zlib.decompress(base64.b64decode(fields["program"]))
        self._options = Options("cpu", fields["tune"], fields["tf32"], fields["cache_directory"])
        self._source = Handle(self._options, "tx_compile", saved, len(saved))
        for name, value in fields["define"].items():
            self._source.define(name, value)
        self.declared = self._source.listing("input")
        self._type_names = {  # of the inputs whose arguments set them
            info.name.decode(): info.type_name.decode()
            for info in self._source.describe("input")
            if info.type_name and info.type_name.decode() not in fields["define"]
        }
        self.states = [name for name, role in self._source.member_roles().items() if role == "state"]
        self.output_names: _Names = ()  # once a call has been run or traced
        self._bounded: dict[str, int] = {}  # of each input, the dimensions that need no other program
        self._by_shape: OrderedDict[Hashable, dict[_Pass, _Runner]] = (
            OrderedDict()
        )  # the last one used is last
        self._lock = threading.RLock()

    def _types(self, tensors: _Tensors) -> dict[str, str]:
        """The first tensor that is declared with a type name sets it."""
        types: dict[str, str] = {}
        for name, type_name in self._type_names.items():
            if name in tensors and type_name not in types:
                types[type_name] = _memory.torch_type(name, tensors[name]).name
        return types

    def type_of(self, name: str, tensors: _Tensors) -> str:
        """Of an input, in a call with these tensors."""
        default = self.declared[name].dtype or ""
        return (
            self._types(tensors).get(self._type_names[name], default) if name in self._type_names else default
        )

    def _derive(self, which: _Pass, inputs: _Tensors, device: torch.device) -> Handle:
        options = dataclasses.replace(self._options, device=str(device))
        if which is None:
            program = Handle(options, "tx_copy", self._source.pointer)
        else:
            program = Handle(options, "tx_differentiate", self._source.pointer, *map(_name_list, which))
        for name, value in self._types(inputs).items():
            program.define(name, value)
        return program

    def _key(self, tensors: _Tensors, device: torch.device) -> Hashable:
        def fixed(name: str, shape: torch.Size) -> Hashable:
            bounded = self._bounded.get(name)
            return (
                tuple(None if bounded >> k & 1 else extent for k, extent in enumerate(shape))
                if bounded
                else shape
            )

        return device, *((name, each.dtype, fixed(name, each.shape)) for name, each in tensors.items())

    def _drop_oldest(self) -> None:
        """A graph may be replayed at any time, so what one has captured is never dropped."""
        spare = [
            key for key, each in self._by_shape.items() if not any(run.captured for run in each.values())
        ]
        for oldest in spare[:-_KEPT_SHAPES]:
            for runner in self._by_shape.pop(oldest).values():
                runner.wait()

    def _run_new(self, which: _Pass, inputs: _Tensors, tensors: _Tensors, device: torch.device) -> _Tensors:
        runner = _Runner(self._derive(which, inputs, device), device)
        outputs = runner.run(tensors)
        self._bounded = {info.name.decode(): info.bounded for info in runner.program.describe("input")}
        self._by_shape.setdefault(self._key(inputs, device), {})[which] = runner
        self._drop_oldest()
        return outputs

    def _run(self, which: _Pass, inputs: _Tensors, gradients: _Tensors) -> _Tensors:
        tensors = {**inputs, **gradients}
        device = device_of(tensors)
        with self._lock:
            key = self._key(inputs, device)
            runner = self._by_shape.get(key, {}).get(which)
            if runner is None:
                return self._run_new(which, inputs, tensors, device)
            self._by_shape.move_to_end(key)
            outputs = runner.run(tensors)
            if runner.captured:
                _captured.add(self)
            return outputs

    def forward(self, inputs: _Tensors) -> list[torch.Tensor]:
        outputs = self._run(None, inputs, {})
        self.output_names = tuple(outputs)
        return list(outputs.values())

    def backward(self, inputs: _Tensors, gradients: _Tensors, wanted: _Names) -> list[torch.Tensor]:
        incoming = {f"{name}.grad": tensor for name, tensor in gradients.items()}
        found = self._run((tuple(gradients), wanted), inputs, incoming)
        # A group may declare another type than its members have.
        return [each.to(inputs[name].dtype) for name, each in zip(wanted, found.values(), strict=True)]

    def empty_outputs(self, inputs: _Tensors) -> list[torch.Tensor]:
        """For tensors that have only shapes, which may be symbolic."""
        program = self._derive(None, inputs, torch.device("cpu"))
        for name, tensor in inputs.items():
            _bind_shape(program, name, tensor)
        outputs = program.listing("output")
        self.output_names = tuple(outputs)
        shapes = {name: tensor.shape for name, tensor in inputs.items()}
        found = _shapes.output_shapes(program, shapes) or [info.shape or () for info in outputs.values()]
        device = device_of(inputs)
        return [
            torch.empty(shape, dtype=TORCH_TYPES[info.dtype or ""], device=device)
            for shape, info in zip(found, outputs.values(), strict=True)
        ]

    def wait(self) -> None:
        with self._lock:
            for passes in self._by_shape.values():
                for runner in passes.values():
                    runner.wait()


# A function keeps its runners alive. So does a CUDA graph, for good, and a traced graph for a while.
_by_recipe: weakref.WeakValueDictionary[str, Runners] = weakref.WeakValueDictionary()
_captured: set[Runners] = set()
_without_function: deque[Runners] = deque(maxlen=64)


def runners_of(recipe: str, *, owned: bool = False) -> Runners:
    runners = _by_recipe.get(recipe)
    if runners is None:
        runners = _by_recipe.setdefault(recipe, Runners(recipe))
        if not owned:
            _without_function.append(runners)
    return runners

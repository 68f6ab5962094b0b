"""Runs one translated program on PyTorch's tensors, at little cost to the host.

All that depends only on the sizes is worked out once, and a tensor is bound again only if it has moved.
"""

import ctypes
import functools
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from . import _library, _memory
from ._aten.translation import Source
from ._aten.values import Value, dense_strides, size_text
from ._errors import Error, ProgramError
from ._handle import Handle, Options

_Sizes = tuple[int, ...]
_LEAST_BOUND = 1024
_VECTOR_BYTES = 16  # a tensor that is not aligned to this would take a second set of kernels
_KEPT_CALLS = 1024


@dataclass(frozen=True)
class _Slot:
    """An input or an output, at certain sizes."""

    name: bytes
    dtype: torch.dtype
    shape: _Sizes
    strides: _Sizes
    order: tuple[int, ...]
    bytes: int
    description: tuple[Any, ...]  # as tx_bind takes it


def _slot(x: Value, known: dict[sympy.Symbol, int]) -> _Slot:
    shape = tuple(n if isinstance(n, int) else int(n.xreplace(known)) for n in x.shape)
    stored = (ctypes.c_int64 * x.rank)(*(shape[k] for k in x.order))
    description = _memory.TYPES.index(_memory.torch_type(x.name, x)), x.rank, stored
    size = torch.Size(shape).numel() * x.dtype.itemsize
    return _Slot(x.name.encode(), x.dtype, shape, dense_strides(shape, x.order), x.order, size, description)


@dataclass(frozen=True)
class _Call:
    """What the calls with the same sizes share."""

    program: Handle
    sizes: _Sizes
    inputs: list[_Slot]
    outputs: list[_Slot]

    @functools.cached_property
    def variant(self) -> Hashable:
        """Bounded sizes that round up to the same powers of two have the same kernels."""
        return self.program, *(size and 1 << (size - 1).bit_length() for size in self.sizes)


def _open(source: Source, relations: Sequence[str], sizes: _Sizes, options: Options) -> Handle:
    """Raises ProgramError unless the compiler takes the program, and agrees with PyTorch on its results."""
    text = source.text(relations).encode()
    program = Handle(options, "tx_compile", text, len(text))
    known = dict(zip(source.symbols, sizes, strict=True))
    for symbol, size in known.items():
        program.define(size_text(symbol), size)
    for x, info in zip(source.outputs, program.listing("output").values(), strict=True):
        slot = _slot(x, known)
        expected = _memory.torch_type(x.name, x).name, tuple(slot.description[2])
        if (info.dtype, info.shape) != expected:
            raise Error(f"`{x.name}` was translated as {info.dtype}{info.shape}, but should be {expected}")
    return program


class Segment:
    """Is called with the values of its symbols, and then its inputs."""

    def __init__(self, source: Source, sizes: _Sizes, device: torch.device, options: Options) -> None:
        self.__name__ = "segment"  # for torch.fx
        self._source, self._device, self._options = source, device, options
        self._memory = _library.DEVICE if device.type == "cuda" else _library.HOST
        self._library = _library.load()
        self._lock = threading.Lock()  # autograd has threads of its own
        self._programs: dict[_Sizes, Handle] = {}  # a CUDA graph may hold any, so all stay
        self._bounds: _Sizes | None = (0,) * len(sizes)
        self._calls: dict[_Sizes, _Call] = {}
        self._scratch_sizes: dict[Hashable, int] = {}
        self._last: _Call | None = None
        self._addresses: list[int | None] = []
        self._stream: torch.cuda.Stream | None = None
        self.text = ""
        self._program_for(sizes)

    def _program_for(self, sizes: _Sizes) -> Handle:
        """Sizes are bounded, unless the program needs to know them or how they relate."""
        if self._bounds is not None and sizes:
            if any(size >= bound for size, bound in zip(sizes, self._bounds, strict=True)):
                wanted = (max(_LEAST_BOUND, 4 << size.bit_length()) for size in sizes)
                self._bounds = tuple(map(max, self._bounds, wanted))
            try:
                return self._opened("<=", self._bounds, sizes)
            except ProgramError:
                self._bounds = None
        return self._opened("=", sizes, sizes)

    def _opened(self, relation: str, numbers: _Sizes, sizes: _Sizes) -> Handle:
        key = (relation == "=", *numbers)
        if key not in self._programs:
            relations = [f"{relation} {number}" for number in numbers]
            self.text = self._source.text(relations)
            self._programs[key] = _open(self._source, relations, sizes, self._options)
        return self._programs[key]

    def _turn_to(self, sizes: _Sizes) -> _Call:
        call = self._calls.get(sizes)
        if call is None:
            if len(self._calls) == _KEPT_CALLS:
                del self._calls[next(iter(self._calls))]
            known = dict(zip(self._source.symbols, sizes, strict=True))
            inputs = [_slot(x, known) for x in self._source.inputs]
            outputs = [_slot(x, known) for x in self._source.outputs]
            call = self._calls[sizes] = _Call(self._program_for(sizes), sizes, inputs, outputs)
        self._last = None
        for symbol, size in zip(self._source.symbols, sizes, strict=True):
            call.program.define(size_text(symbol), size)
        self._last, self._addresses = call, [None] * (len(call.inputs) + len(call.outputs))
        return call

    def _bind_inputs(self, call: _Call, tensors: list[torch.Tensor]) -> None:
        """A tensor that cannot be read where it lies is replaced in the list, which keeps the copy alive."""
        addresses, bind, pointer = self._addresses, self._library.tx_bind, call.program.pointer
        for k, (slot, tensor) in enumerate(zip(call.inputs, tensors, strict=True)):
            if tensor.stride() != slot.strides:
                tensor = tensors[k] = tensor.permute(slot.order).contiguous()
            address = tensor.data_ptr()
            if address != addresses[k]:
                if address % _VECTOR_BYTES or tensor.device != self._device:
                    tensor = tensors[k] = tensor.to(self._device, copy=True)
                    address = tensor.data_ptr()
                addresses[k] = None
                call.program.report(bind(pointer, slot.name, self._memory, *slot.description, address))
                addresses[k] = address

    def _new_outputs(self, call: _Call) -> list[torch.Tensor]:
        addresses, bind, pointer = self._addresses, self._library.tx_bind_output, call.program.pointer
        outputs = []
        for k, slot in enumerate(call.outputs, len(call.inputs)):
            tensor = torch.empty_strided(slot.shape, slot.strides, dtype=slot.dtype, device=self._device)
            address = tensor.data_ptr()
            if address != addresses[k]:
                call.program.report(bind(pointer, slot.name, self._memory, address, slot.bytes))
                addresses[k] = address
            outputs.append(tensor)
        return outputs

    def _scratch_bytes(self, call: _Call, stream: torch.cuda.Stream) -> int:
        """The first time, this compiles and tunes, on a stream that knows nothing of PyTorch's."""
        if call.variant not in self._scratch_sizes:
            stream.synchronize()
            call.program.call("tx_bind_scratch", None, 0)
            call.program.call("tx_scratch_size", size := ctypes.c_size_t())
            self._scratch_sizes[call.variant] = size.value
        return self._scratch_sizes[call.variant]

    def _launch_on_gpu(self, call: _Call) -> None:
        stream = torch.cuda.current_stream(self._device)
        with torch.cuda.device(self._device):
            is_captured = torch.cuda.is_current_stream_capturing()
        if not is_captured:
            call.program.call("tx_poll")
            if self._stream is not None and self._stream != stream:  # runs of a program must not overlap
                stream.wait_stream(self._stream)
            self._stream = stream
        scratch = torch.empty(self._scratch_bytes(call, stream), dtype=torch.uint8, device=self._device)
        call.program.call("tx_bind_scratch", scratch.data_ptr(), scratch.nbytes)
        call.program.call("tx_launch", stream.cuda_stream)

    def __call__(self, sizes: _Sizes, *inputs: torch.Tensor) -> list[torch.Tensor]:
        with self._lock:
            call = self._last if self._last and self._last.sizes == sizes else self._turn_to(sizes)
            tensors = list(inputs)
            self._bind_inputs(call, tensors)
            outputs = self._new_outputs(call)
            if self._memory == _library.DEVICE:
                self._launch_on_gpu(call)
            else:
                call.program.call("tx_run")
            return outputs

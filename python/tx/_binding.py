"""What is bound to a name, and whether the library's idea of it still holds.

The library has only an address. But PyTorch moves a tensor's storage and changes weights in place, and an
array that had to be copied is refilled. So such values are watched: they are looked at again before each run.
"""

import sys
import weakref
from typing import Any

import numpy as np

from . import _library, _memory
from ._errors import UsageError
from ._streams import Stream, framework_of, is_torch_stream

# By their ids. JAX takes its arrays never to change, and so keeps what it has once read of one.
_written_jax_arrays: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Binding:
    def __init__(self, name: str, role: str, value: Any, view: _memory.View) -> None:
        self.name, self.role, self.value, self.view = name, role, value, view
        self.key = role == "output", name  # an output may have the name of an input
        self.on_gpu = view.memory == _library.DEVICE
        self._is_read_once = role == "weights" or (role == "state" and not self.on_gpu)
        self._is_written = role != "input" and not self._is_read_once
        self._is_jax_output = role == "output" and framework_of(value) == "jax"
        self._is_torch = _memory.is_torch(value)
        self._has_counter = self._is_torch and self._is_read_once and not value.is_inference()
        self._is_parameter = self._is_torch and isinstance(value, sys.modules["torch"].nn.Parameter)
        self._stamp = self._look() if self._is_torch else None
        self._recorded_on: set[int] = set()
        self.is_filled_late = self._is_torch and role == "output" and not self.on_gpu
        self._address = view.address
        self._offset = value.storage_offset() * view.type.bytes if self.is_filled_late else 0
        lent = self.on_gpu and view.ordinal is not None and not view.read_only  # by a framework
        self.is_live_weight = role == "weights" and (self._is_torch or lent)
        self.is_watched = (
            self._is_torch or self.is_live_weight or self._is_jax_output or _memory.is_indirect(value, view)
        )

    def _look(self) -> tuple[object, ...]:
        tensor = self.value
        version = tensor._version if self._has_counter else None
        return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), version

    @property
    def changes_unseen(self) -> bool:
        """Fused optimisers and writes through `.data` change a parameter, but not its version counter."""
        return self._is_parameter or not self._has_counter or self.value.requires_grad

    def reallocation(self) -> int | None:
        """Where the tensor's memory is, if it has moved since last asked, and 0 if it is gone."""
        storage: Any = self.view.owner
        address = storage.data_ptr() + self._offset
        if self._address in (address, 0):
            return None
        self._stamp = None
        self._address = address if storage.nbytes() >= self._offset + self.view.bytes else 0
        return self._address

    def refresh(self) -> bool:
        """Gives False if it has to be bound again."""
        if self._is_torch:
            return self._look() == self._stamp
        _memory.refuse_mask(self.name, self.value)
        if self.view.copy is not None:
            np.copyto(self.view.copy, self.value)
        return True

    def check_writable(self) -> None:
        if self._is_jax_output and id(self.value) in _written_jax_arrays:
            raise UsageError(f"the JAX array for `{self.name}` holds an earlier run's result; bind a new one")

    def note_launch(self, stream: Stream, *, started: bool) -> None:
        """Tells PyTorch what its own operators would. A launch that fails may have written too."""
        if started and self._is_read_once:
            self.is_watched = self.is_live_weight
        if started and self._is_jax_output:
            _written_jax_arrays[id(self.value)] = self.value
        if not self._is_torch:
            return
        if self._is_written:
            sys.modules["torch"].autograd.graph.increment_version(self.value)
        if self.on_gpu and is_torch_stream(stream) and stream.cuda_stream not in self._recorded_on:
            self.value.record_stream(stream)
            self._recorded_on.add(stream.cuda_stream)

"""A program, as an object over its handle."""

import ctypes
import functools
import os
import warnings
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _library, _memory
from ._errors import BY_STATUS, Error, Note, UsageError
from ._streams import Stream, Streams, framework_of

PathLike = str | os.PathLike[str]
Tune = Literal["off", "quick", "full"]


@dataclass(frozen=True)
class Info:
    """An input or an output. A group has no `dtype`, and `shape` is None while it is not settled."""

    name: str
    role: str
    dtype: str | None
    shape: tuple[int, ...] | None
    optional: bool


def _encode(text: PathLike | None) -> bytes | None:
    if text is None:
        return None
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise UsageError(f"{text!r} holds a null character")
    return encoded


def _ordinal(device: str | None) -> int:
    number = (device or "").removeprefix("cuda:")
    return int(number) if number.isdecimal() else 0


def _free(library: ctypes.CDLL, handle: ctypes.c_void_p, borrowed: dict[object, object]) -> None:
    library.tx_free(handle)
    handle.value = None
    borrowed.clear()


class Program:
    """Made by `compile` or `compile_file`. It belongs to one thread at a time."""

    def __init__(self) -> None:
        self._handle = ctypes.c_void_p()
        self._notes: list[bytes] = []
        self._borrowed: dict[object, object] = {}  # all that the library points to
        # Of the last run, whose shapes later bindings may change. None while the bindings are still its own.
        self._last_outputs: dict[str, Info] | None = {}
        self._streams = Streams(0)
        self._running = False
        self._replaced: list[object] = []  # what a run under way may still read
        self._jax_outputs: dict[str, bool] = {}  # whether each has been written
        self._finalizer = weakref.finalize(self, _free, _library.load(), self._handle, self._borrowed)

    def _open(
        self,
        parse: Callable[[_library.Options, ctypes.c_void_p], int],
        device: str,
        tune: Tune,
        tf32: bool,
        cache_directory: PathLike | None,
        path: PathLike | None,
    ) -> "Program":
        if tune not in _library.TUNE_LEVELS:
            raise UsageError(f"tune must be 'off', 'quick' or 'full', not {tune!r}")
        self._streams.ordinal = _ordinal(device)
        notes = self._notes  # a callback that held `self` would keep it alive
        self._borrowed["note"] = note = _library.NoteCallback(lambda _, text: notes.append(text))
        options = _library.Options(
            size=ctypes.sizeof(_library.Options),
            device=_encode(device),
            tune=_library.TUNE_LEVELS.index(tune),
            tf32=tf32,
            path=_encode(path),
            cache_directory=_encode(cache_directory),
            note=note,
        )
        self._report(parse(options, self._handle))
        return self

    def _report(self, status: int) -> None:
        # A warning may be set to raise, which it could not do from inside the callback.
        while self._notes:
            warnings.warn(self._notes.pop(0).decode(errors="replace"), Note, stacklevel=4)
        if status:
            message = _library.load().tx_message(self._handle).decode(errors="replace")
            raise BY_STATUS.get(status, Error)(message or "out of memory")

    def _live_handle(self) -> ctypes.c_void_p:
        if not self._handle:
            raise UsageError("the program is closed")
        return self._handle

    def _call(self, function: str, *arguments: object) -> None:
        self._report(getattr(_library.load(), function)(self._live_handle(), *arguments))

    def _describe(self, side: str) -> Iterator[_library.Info]:
        """Each one's shape lasts only until the next."""
        count = ctypes.c_int()
        self._call(f"tx_{side}_count", count)
        for index in range(count.value):
            info = _library.Info(size=ctypes.sizeof(_library.Info))
            self._call(f"tx_{side}_info", index, info)
            yield info

    def _bounded_dimensions(self) -> dict[str, int]:
        return {info.name.decode(): info.bounded for info in self._describe("input")}

    def _list(self, side: str) -> dict[str, Info]:
        found = {}
        for info in self._describe(side):
            name, role = info.name.decode(), _library.ROLES[info.role]
            dtype = None if role == "group" else _memory.TYPES[info.dtype].name
            shape = tuple(info.shape[: info.rank]) if dtype and (info.shape or info.rank == 0) else None
            found[name] = Info(name, role, dtype, shape, bool(info.optional))
        return found

    def _remember_outputs(self) -> None:
        if self._last_outputs is None:
            self._last_outputs = {name: info for name, info in self.outputs.items() if info.role == "output"}

    @staticmethod
    def _output(outputs: dict[str, Info], name: str) -> tuple[str, tuple[int, ...]]:
        info = outputs.get(name)
        if info is None or info.dtype is None or info.shape is None:
            raise UsageError(f"the program has no output or state `{name}`; it has {', '.join(outputs)}")
        return info.dtype, info.shape

    @property
    def inputs(self) -> dict[str, Info]:
        """The inputs, weights, states and groups, in the order declared."""
        return self._list("input")

    @property
    def outputs(self) -> dict[str, Info]:
        """The outputs in order, then the states. This checks the program under the present bindings."""
        return self._list("output")

    @property
    def device(self) -> str | None:
        """Where the program runs, `cpu` or `cuda:N`, once it has been prepared."""
        name: bytes | None = _library.load().tx_device(self._live_handle())
        return name.decode() if name else None

    def define(self, /, **values: int | str) -> None:
        """Sets sizes and type names, like `-D name=value`."""
        self._remember_outputs()
        for name, value in values.items():
            self._call("tx_define", _encode(name), _encode(str(value)))

    def bind(self, name: str, value: object) -> None:
        """Binds an input, a weight, a state or `group.member` to an array, a tensor, or numbers."""
        self._remember_outputs()
        if not _memory.is_tensor(value):
            declared = self.inputs.get(name)
            if declared is None or declared.dtype is None:
                raise UsageError(f"the program declares no tensor `{name}`; it has {', '.join(self.inputs)}")
            value = _memory.literal(name, value, declared.dtype)
        view = self._view(name, value)
        if view.read_only and view.memory == _library.DEVICE and self._is_state(name):
            raise UsageError(f"`{name}` is a state, which a run writes, but its array is read-only")
        self._borrow(("input", name), value, view, self._offer(name, view))

    def _offer(self, name: str, view: _memory.View) -> int:
        shape = (ctypes.c_int64 * len(view.shape))(*view.shape)
        dtype = _memory.TYPES.index(view.type)
        status = _library.load().tx_bind(
            self._live_handle(), _encode(name), view.memory, dtype, len(shape), shape, view.address
        )
        return int(status)

    @functools.cached_property
    def _states(self) -> set[str]:
        return {name for name, info in self.inputs.items() if info.role == "state"}

    def _is_state(self, name: str) -> bool:
        return "." not in name and name in self._states

    def _view(self, name: str, value: object, *, writable: bool = False) -> _memory.View:
        view, own = _memory.view(name, value, writable=writable), self._streams.ordinal
        if view.ordinal not in (None, own):
            raise UsageError(
                f"the array for `{name}` is on cuda:{view.ordinal}, but the program is for cuda:{own}"
            )
        return view

    def _borrow(self, key: tuple[str, str], value: object, view: _memory.View, status: int) -> None:
        if status == 0:
            if self._running and self._streams.frees_out_of_order(key):
                self._replaced.append(self._borrowed[key])
            self._borrowed[key] = view
            self._streams.track(key, value if view.ordinal is not None else None)
        self._report(status)

    def _has_waited(self) -> None:
        self._running = False
        self._replaced.clear()

    def bind_file(self, path: PathLike, name: str | None = None) -> None:
        """Binds a group or one tensor from a file; with no name, every declared tensor that the file has."""
        self._remember_outputs()
        self._call("tx_bind_file", _encode(name), _encode(path))

    def bind_output(self, name: str, value: object) -> None:
        """Has an output written to an array or tensor of its type: of its shape, or flat and long enough."""
        view = self._view(name, value, writable=True)
        dtype, shape = self._output(self.outputs, name)
        if view.type.name != dtype or (view.shape != shape and len(view.shape) != 1):
            raise UsageError(f"`{name}` is {dtype}{list(shape)}, not {view.type.name}{list(view.shape)}")
        status = _library.load().tx_bind_output(
            self._handle, _encode(name), view.memory, view.address, view.bytes
        )
        self._borrow(("output", name), value, view, status)
        self._jax_outputs.pop(name, None)
        if framework_of(value) == "jax":
            self._jax_outputs[name] = False

    def prepare(self) -> None:
        """Compiles, tunes and allocates for the present bindings. A run does this itself if need be."""
        self._call("tx_prepare")

    def save(self, path: PathLike) -> None:
        """Compiles and tunes every variant for the present shapes, into a file that `compile_file` opens."""
        self._call("tx_save", _encode(path))

    def launch(self, stream: Stream = None) -> None:
        """Starts a run, by default on the current stream of the framework whose GPU arrays are bound.

        With all tensors on the device, a prepared run can be captured in a CUDA graph.
        """
        # JAX takes its arrays never to change, and so keeps what it has once read of one.
        for name, written in self._jax_outputs.items():
            if written:
                raise UsageError(f"the JAX array for `{name}` holds an earlier run's result; bind a new one")
        self._call("tx_launch", self._streams.for_launch(stream))
        self._jax_outputs = dict.fromkeys(self._jax_outputs, True)
        self._running = True
        self._last_outputs = None

    def wait(self, stream: Stream = None) -> None:
        """Waits for the stream, and raises the range error of any run since the last wait."""
        for handle in self._streams.for_wait(stream):
            self._call("tx_wait", handle)
        self._has_waited()

    def run(self, stream: Stream = None) -> None:
        """Launches, then waits."""
        self.launch(stream)
        self.wait(stream)

    def fetch(self, name: str) -> NDArray[Any]:
        """A copy of an output of the last run, or of a state."""
        last = self._last_outputs or {}
        dtype, shape = self._output(last if name in last else self.outputs, name)
        array = np.empty(shape, _memory.numpy_type(dtype))
        self._call("tx_fetch", _encode(name), array.ctypes.data, array.nbytes)
        self._has_waited()
        return array

    def close(self) -> None:
        """Frees the program now, and not when it is collected."""
        self._finalizer()
        self._streams.clear()
        self._has_waited()

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def compile(
    source: str,
    *,
    device: str = "auto",
    tune: Tune = "quick",
    tf32: bool = False,
    cache_directory: PathLike | None = None,
    path: PathLike | None = None,
) -> Program:
    """Parses a program. `path` names the source in messages and anchors its imports."""
    text = source.encode()

    def parse(options: _library.Options, handle: ctypes.c_void_p) -> int:
        return int(_library.load().tx_compile(text, len(text), options, handle))

    return Program()._open(parse, device, tune, tf32, cache_directory, path)


def compile_file(
    path: PathLike,
    *,
    device: str = "auto",
    tune: Tune = "quick",
    tf32: bool = False,
    cache_directory: PathLike | None = None,
) -> Program:
    """Parses the program in a file, or opens one that was saved."""

    def parse(options: _library.Options, handle: ctypes.c_void_p) -> int:
        return int(_library.load().tx_compile_file(_encode(path), options, handle))

    return Program()._open(parse, device, tune, tf32, cache_directory, None)


def version() -> str:
    """The version of the library in use."""
    return str(_library.load().tx_version().decode())

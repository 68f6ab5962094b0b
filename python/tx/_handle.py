"""A tx_program: its creation, its calls with their notes and errors, and its end."""

import contextlib
import ctypes
import numbers
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from . import _library, _memory, _streams
from ._errors import BY_STATUS, Error, Note, UsageError

PathLike = str | os.PathLike[str]
Tune = Literal["off", "quick", "full"]


@dataclass(frozen=True)
class Info:
    """An input or an output. A group has no `dtype`, and `shape` is None until it is resolved.

    On several GPUs `shape` is that of this rank's block, which starts at `first` in the whole tensor.
    """

    name: str
    role: str
    dtype: str | None
    shape: tuple[int, ...] | None
    optional: bool
    whole_shape: tuple[int, ...] | None
    first: tuple[int, ...] | None


def encode(text: PathLike | None) -> bytes | None:
    if text is None:
        return None
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise UsageError(f"{text!r} holds a null character")
    return encoded


@dataclass(frozen=True)
class Options:
    device: str
    tune: Tune
    tf32: bool = False
    cache_directory: PathLike | None = None
    path: PathLike | None = None
    memory_limit: int | None = None
    timeout: float | None = None

    def for_library(self, note: object) -> _library.Options:
        if self.tune not in _library.TUNE_LEVELS:
            raise UsageError(f"tune must be 'off', 'quick' or 'full', not {self.tune!r}")
        limit = self.memory_limit
        if limit is not None and not (isinstance(limit, numbers.Integral) and 0 < limit < 2**63):
            raise UsageError(
                f"memory_limit must be a whole number of bytes, such as 8 * 10**9, not {limit!r}"
            )
        if self.timeout is not None and not (isinstance(self.timeout, numbers.Real) and self.timeout > 0):
            raise UsageError(f"timeout must be a number of seconds above 0, not {self.timeout!r}")
        return _library.Options(
            size=ctypes.sizeof(_library.Options),
            device=encode(self.device),
            tune=_library.TUNE_LEVELS.index(self.tune),
            tf32=self.tf32,
            path=encode(self.path),
            cache_directory=encode(self.cache_directory),
            note=note,
            memory_limit=limit or 0,
            timeout=self.timeout or 0,
        )


# To free waits for the GPU, which has no place in a capture. So there it is put off until a later call.
_put_off: list[Callable[[], None]] = []


def _free_soon(free: Callable[[], None]) -> None:
    if _streams.is_thread_capturing():
        _put_off.append(free)
    else:
        free()


def _catch_up() -> None:
    with contextlib.suppress(IndexError):  # another thread took the last
        while _put_off and not _streams.is_thread_capturing():
            _put_off.pop()()


class Handle:
    """Whoever may share one between threads holds `lock` for its calls."""

    def __init__(self, options: Options, function: str, *arguments: object) -> None:
        """`function` is one that makes a program, and `arguments` are those before its options."""
        _catch_up()
        self.lock = lock = threading.RLock()
        self.borrowed: list[object] = []  # holds all that the library points to
        self._library = library = _library.load()
        self._pointer = pointer = ctypes.c_void_p()
        self._notes: list[bytes] = []
        notes, borrowed = self._notes, self.borrowed  # a closure that held `self` would keep it alive
        borrowed.append(note := _library.NoteCallback(lambda _, text: notes.append(text)))

        def free() -> None:
            with lock:
                library.tx_free(pointer)
                pointer.value = None
                borrowed.clear()

        self.close = weakref.finalize(self, _free_soon, free)
        self.report(getattr(library, function)(*arguments, options.for_library(note), pointer))

    @property
    def pointer(self) -> ctypes.c_void_p:
        if not self.close.alive:
            raise UsageError("the program is closed")
        return self._pointer

    def report(self, status: int) -> None:
        error = self._library.tx_message(self._pointer).decode(errors="replace") if status else ""
        # A warning may be set to raise, which it could not do from inside the callback.
        while self._notes:
            warnings.warn(self._notes.pop(0).decode(errors="replace"), Note, stacklevel=5)
        if status:
            raise BY_STATUS.get(status, Error)(error)

    def attempt(self, function: str, *arguments: object) -> int:
        """Gives the status, for `report`."""
        return int(getattr(self._library, function)(self.pointer, *arguments))

    def call(self, function: str, *arguments: object) -> None:
        status = getattr(self._library, function)(self.pointer, *arguments)
        if status or self._notes:
            self.report(status)

    def wait(self, stream: int) -> None:
        self.call("tx_wait", stream)
        _catch_up()

    def offer(self, name: str, view: _memory.View, *, output: bool = False) -> int:
        if output:
            return self.attempt("tx_bind_output", encode(name), view.memory, view.address, view.bytes)
        shape = (ctypes.c_int64 * len(view.shape))(*view.shape)
        dtype = _memory.TYPES.index(view.type)
        return self.attempt("tx_bind", encode(name), view.memory, dtype, len(shape), shape, view.address)

    def define(self, name: str, value: int | str) -> None:
        self.call("tx_define", encode(name), encode(str(value)))

    def device(self) -> str | None:
        name: bytes | None = self._library.tx_device(self.pointer)
        return name.decode() if name else None

    def describe(self, side: str) -> Iterator[_library.Info]:
        """Each one's shape lasts only until the next."""
        count = ctypes.c_int()
        self.call(f"tx_{side}_count", count)
        for index in range(count.value):
            info = _library.Info(size=ctypes.sizeof(_library.Info))
            self.call(f"tx_{side}_info", index, info)
            yield info

    def member_roles(self) -> dict[str, str]:
        """The role of each input, and for a group that of its members."""
        return {info.name.decode(): _library.ROLES[info.member_role] for info in self.describe("input")}

    def listing(self, side: str) -> dict[str, Info]:
        found = {}
        for info in self.describe(side):
            name, role = info.name.decode(), _library.ROLES[info.role]
            dtype = None if role == "group" else _memory.TYPES[info.dtype].name
            is_resolved = dtype and (info.shape or info.rank == 0)
            shape, whole, first = (
                tuple(each[: info.rank]) if is_resolved else None
                for each in (info.shape, info.whole_shape, info.first)
            )
            found[name] = Info(name, role, dtype, shape, bool(info.optional), whole, first)
        return found

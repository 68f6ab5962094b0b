"""Puts a run on the stream of the framework whose arrays it uses, and behind the work that makes them.

PyTorch and CuPy say which stream is current. Any other producer, as JAX is, keeps its streams to itself, and
is asked through DLPack to make ours wait. None is imported here: one that has made an array is loaded.
"""

import functools
import sys
from dataclasses import dataclass
from typing import Any, Protocol, TypeGuard

from . import _dlpack


class TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...


Stream = int | TorchStream | CupyStream | None

_FRAMEWORKS = {"torch": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax"}
_WITH_STREAMS = ("torch", "cupy")  # by preference


@functools.lru_cache
def _framework_of_type(kind: type) -> str | None:
    packages = (each.__module__.partition(".")[0] for each in kind.__mro__)
    return next((_FRAMEWORKS[package] for package in packages if package in _FRAMEWORKS), None)


def framework_of(array: object) -> str | None:
    kind: type = type(array)
    return _framework_of_type(kind)


def is_torch_stream(stream: Stream) -> TypeGuard[TorchStream]:
    return hasattr(stream, "wait_stream")


def handle_of(stream: Any) -> int:
    if stream is None or isinstance(stream, int):
        return stream or 0
    return int(stream.cuda_stream if hasattr(stream, "cuda_stream") else stream.ptr)


def current_stream(framework: str | None, ordinal: int) -> Any:
    if framework == "torch":
        return sys.modules["torch"].cuda.current_stream(ordinal)
    return sys.modules["cupy"].cuda.get_current_stream(ordinal) if framework == "cupy" else None


def for_dlpack(stream: Stream) -> int:
    return handle_of(stream) or _dlpack.LEGACY_DEFAULT_STREAM


def _is_torch_capturing() -> bool:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda is not None and cuda.is_initialized() and cuda.is_current_stream_capturing()


def is_thread_capturing() -> bool:
    """As far as PyTorch knows."""
    try:
        return _is_torch_capturing()
    except RuntimeError:  # CUDA has failed for good, or this is a forked process
        return False


@dataclass
class _Bound:
    array: object
    ready_on: int | None = None  # of one that cannot change


class Streams:
    """The GPU arrays of one program, by framework and then by binding."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._bound: dict[str | None, dict[object, _Bound]] = {}
        self._unwaited: Any = None
        self._unknown_to: set[str] = set()  # the frameworks that know nothing of the stream of some run

    def track(self, key: object, array: object | None) -> None:
        """None is for memory that no framework has on the GPU."""
        for arrays in self._bound.values():
            arrays.pop(key, None)
        if array is not None and hasattr(array, "__dlpack__"):
            self._bound.setdefault(framework_of(array), {})[key] = _Bound(array)

    def frees_out_of_order(self, key: object) -> bool:
        """Whether the array's memory, once dropped, may be used again by a stream that is not behind ours."""
        return any(key in self._bound.get(framework, ()) for framework in ("jax", None, *self._unknown_to))

    def is_being_captured(self, stream: Any) -> bool:
        if not handle_of(stream):
            return False
        if hasattr(stream, "is_capturing"):
            return bool(stream.is_capturing())
        return _is_torch_capturing() and handle_of(stream) == handle_of(current_stream("torch", self.ordinal))

    def _current(self) -> Any:
        leader = next((framework for framework in _WITH_STREAMS if self._bound.get(framework)), None)
        return current_stream(leader, self.ordinal)

    def _await_arrays(self, frameworks: tuple[str | None, ...], stream: Stream) -> None:
        handle = for_dlpack(stream)
        due = [
            (framework, bound)
            for framework in frameworks
            for bound in self._bound.get(framework, {}).values()
            if bound.ready_on != handle
        ]
        # To wait for work from outside a capture would ruin the capture.
        if not due or self.is_being_captured(stream):
            return
        for framework, bound in due:
            _dlpack.capsule_of(bound.array, handle)
            bound.ready_on = handle if framework == "jax" else None

    def _follow_last_run(self, stream: Any) -> None:
        """Runs share scratch memory."""
        last = self._unwaited
        if last is None or handle_of(last) == handle_of(stream) or self.is_being_captured(stream):
            return
        if is_torch_stream(last) and hasattr(stream, "wait_stream"):
            stream.wait_stream(last)
        elif hasattr(last, "record") and hasattr(stream, "record"):  # CuPy's
            stream.wait_event(last.record())

    def for_launch(self, given: Stream) -> Stream:
        """Whoever names a stream orders it after PyTorch's and CuPy's, as those two expect."""
        current = self._current()
        is_current = given is None or (current is not None and handle_of(given) == handle_of(current))
        stream: Stream = current if is_current else given
        beside_torch = bool(self._bound.get("torch"))
        self._await_arrays(("cupy", "jax", None) if is_current and beside_torch else ("jax", None), stream)
        self._follow_last_run(stream)
        if beside_torch or not is_current:
            self._unknown_to |= {"cupy"} if is_torch_stream(stream) else {"cupy", "torch"}
        # A bare handle may be destroyed before the wait.
        self._unwaited = 0 if stream is None or isinstance(stream, int) else stream
        return stream

    def for_wait(self, given: Stream) -> list[int]:
        """The current stream may have changed since the launch, and it is where a graph is replayed."""
        last = self._current() if given is None else given
        streams = (last,) if self._unwaited is None or given is not None else (self._unwaited, last)
        self._unwaited = None
        self._unknown_to.clear()
        return list(dict.fromkeys(map(handle_of, streams)))

    def clear(self) -> None:
        self._bound.clear()

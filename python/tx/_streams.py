"""Puts a run on the stream of the framework whose arrays it uses, and behind the work that makes them.

PyTorch and CuPy say which stream is current. Any other producer, as JAX is, keeps its streams to itself, and
is asked through DLPack to make ours wait. None is imported here: one that has made an array is loaded.
"""

import sys
from dataclasses import dataclass
from typing import Any, Protocol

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


def framework_of(array: object) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(array).__mro__)
    return next((_FRAMEWORKS[package] for package in packages if package in _FRAMEWORKS), None)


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


def _is_being_captured(stream: Any, ordinal: int) -> bool:
    if not handle_of(stream):
        return False
    if hasattr(stream, "is_capturing"):
        return bool(stream.is_capturing())
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized() or not torch.cuda.is_current_stream_capturing():
        return False
    return handle_of(stream) == handle_of(current_stream("torch", ordinal))


@dataclass
class _Bound:
    array: object
    ready_on: int | None = None  # of one that cannot change


class Streams:
    """The GPU arrays of one program, by framework and then by binding."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._bound: dict[str | None, dict[object, _Bound]] = {}
        self._unwaited: Stream = None

    def track(self, key: object, array: object | None) -> None:
        """None is for memory that no framework has on the GPU."""
        for arrays in self._bound.values():
            arrays.pop(key, None)
        if array is not None and hasattr(array, "__dlpack__"):
            self._bound.setdefault(framework_of(array), {})[key] = _Bound(array)

    def frees_out_of_order(self, key: object) -> bool:
        """Whether the array's memory, once dropped, may be used again by a stream that is not behind ours."""
        late = ("jax", None, "cupy") if self._bound.get("torch") else ("jax", None)
        return any(key in self._bound.get(framework, ()) for framework in late)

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
        if not due or _is_being_captured(stream, self.ordinal):
            return
        for framework, bound in due:
            _dlpack.capsule_of(bound.array, handle)
            bound.ready_on = handle if framework == "jax" else None

    def for_launch(self, given: Stream) -> int:
        """Whoever names a stream orders it after PyTorch's and CuPy's, as those two expect."""
        stream = self._current() if given is None else given
        beside_torch = ("cupy",) if given is None and self._bound.get("torch") else ()
        self._await_arrays((*beside_torch, "jax", None), stream)
        # A bare handle may be destroyed before the wait. The default stream follows any that is blocking.
        self._unwaited = 0 if stream is None or isinstance(stream, int) else stream
        return handle_of(stream)

    def for_wait(self, given: Stream) -> list[int]:
        """The current stream may have changed since the launch, and it is where a graph is replayed."""
        if given is not None:
            if handle_of(given) == handle_of(self._unwaited):
                self._unwaited = None
            return [handle_of(given)]
        streams = (self._current(),) if self._unwaited is None else (self._unwaited, self._current())
        self._unwaited = None
        return list(dict.fromkeys(map(handle_of, streams)))

    def clear(self) -> None:
        self._bound.clear()

"""Lets threads share a program.

Their calls take turns. But binding, running and fetching are several calls, so one thread's may come between
another's. Once threads have been seen to compete, a call that would then use the wrong values is refused.
"""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from ._errors import UsageError

_HINT = "hint: give each thread a program of its own, or hold a lock from `bind` to `fetch`"


class _Own(threading.local):
    def __init__(self) -> None:
        self.bound: dict[Hashable, int] = {}
        self.ran: int | None = None


class Turns:
    """Each change of a binding has a number, and a run has that of the last change before it."""

    def __init__(self, lock: "threading.RLock") -> None:
        self.lock = lock
        self.contended = False
        self._changes = self._ran = 0
        self._bound: dict[Hashable, int] = {}
        self._own = _Own()

    def note_binding(self, key: Hashable, *, changed: bool) -> None:
        if changed or key not in self._bound:
            self._bound[key] = self._changes = self._changes + 1
        self._own.bound[key] = self._bound[key]

    def note_launch(self) -> None:
        self._own.ran = self._ran = self._changes

    def check_launch(self) -> None:
        if self.contended and not self._own.bound.items() <= self._bound.items():
            raise UsageError(f"another thread has replaced what this one bound\n{_HINT}")

    def check_fetch(self) -> None:
        if self.contended and self._own.bound and self._own.ran not in (None, self._ran):
            raise UsageError(f"another thread's run has replaced this one's outputs\n{_HINT}")


class _Shared(Protocol):
    _turns: Turns

    def _begin_turn(self) -> None: ...


_Self = TypeVar("_Self", bound=_Shared)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def in_turn(
    method: Callable[Concatenate[_Self, _Arguments], _Result],
) -> Callable[Concatenate[_Self, _Arguments], _Result]:
    @functools.wraps(method)
    def locked(self: _Self, /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        turns = self._turns
        if not turns.lock.acquire(blocking=False):
            turns.contended = True
            turns.lock.acquire()
        try:
            self._begin_turn()
            return method(self, *arguments, **keywords)
        finally:
            turns.lock.release()

    return locked

"""Knows which check each thread works for, and gives the thread that check's function mode.

A thread has at most one of our function modes, that of its innermost watch. So a check inside
another gets its own calls, and the outer one does not get past their failures first.
"""

from __future__ import annotations

import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from types import FrameType
from typing import Any, ContextManager, Iterator, Protocol, Sequence

from torch import overrides
from torch.overrides import TorchFunctionMode

from probe_matrix.tracing.tracer.reading.calls import Args, Function, Kwargs
from probe_matrix.tracing.tracer.watching.helpers import Helpers


class Watcher(Protocol):
    """A `Tracer`, as the patches see it. They are shared, so they find it through the thread."""

    is_script: bool
    skipped_compiling: bool
    helpers: Helpers
    # These are of packages that import this one. The module of each one's patches names its type.
    layers: Any
    models: Any
    recorder: Any
    unwatched: Any

    @property
    def is_active(self) -> bool: ...

    def handle(
        self, function: Function, types: Sequence[type], args: Args, kwargs: Kwargs
    ) -> object: ...

    def aside(self, *, compiles: bool) -> ContextManager[None]: ...

    def needs_every_call(self) -> bool: ...

    def note_unlisted(self, what: str) -> None: ...

    def note_warning(self, category: type, message: str) -> None: ...


class Manner(Enum):
    """How a thread's calls are made. See Note [Code that a mode would change]."""

    WATCHED = auto()
    UNWATCHED = auto()  # For real, with no mode.
    REHEARSED = auto()  # Watched only to list the operators, so a failure is no finding.
    RETRIED = auto()  # Watched to find out why the unwatched call failed.


@dataclass
class Watch:
    tracer: Watcher
    manner: Manner = Manner.WATCHED
    failures: int = 0  # How many calls have failed under it.


THREAD = threading.local()  # Its `watch` is the thread's innermost, and may be None.


def current_watch() -> Watch | None:
    """None if the thread works for no check, or for one that has ended."""
    watch: Watch | None = getattr(THREAD, "watch", None)
    if watch and watch.tracer.is_active:
        return watch
    return None


def current_tracer() -> Watcher | None:
    """The tracer that sees this thread's calls."""
    watch = current_watch()
    if watch and watch.manner is not Manner.UNWATCHED:
        return watch.tracer
    return None


@contextmanager
def watching(watch: Watch | None) -> Iterator[None]:
    """Puts the thread under this watch in place of its own. With None, it works for no check."""
    outer = getattr(THREAD, "watch", None)
    outer_mode, depth = _take_mode()
    THREAD.watch = watch
    if watch and watch.manner is not Manner.UNWATCHED:
        _put_mode(_FunctionMode(watch.tracer), depth=0)
    try:
        yield
    finally:
        _take_mode()
        THREAD.watch = outer
        if outer_mode and outer_mode.tracer.is_active:
            _put_mode(outer_mode, depth)


class _FunctionMode(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, tracer: Watcher) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(
        self, func: Function, types: Sequence[type], args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        if self.tracer.is_active:
            return self.tracer.handle(func, types, args, kwargs or {})
        try:
            return func(*args, **(kwargs or {}))
        finally:
            if sys.getprofile() is None:
                sys.setprofile(self._retire)

    def _retire(self, frame: FrameType, event: str, argument: object) -> None:
        """Takes the mode from a thread that has outlived its check.

        No other thread can, and PyTorch puts a mode back once it has handled a call. So this runs
        as a profile function, for the few events until that has happened.
        """
        if self in overrides._get_current_function_mode_stack():
            _take_mode()
            sys.setprofile(None)


def _take_mode() -> tuple[_FunctionMode | None, int]:
    """Takes our mode out of the thread's stack. Also returns how many modes were above it."""
    for depth, mode in enumerate(reversed(overrides._get_current_function_mode_stack())):
        if isinstance(mode, _FunctionMode):
            with _lifting_modes(depth):
                overrides._pop_mode()
            return mode, depth
    return None, 0


def _put_mode(mode: _FunctionMode, depth: int) -> None:
    height = len(overrides._get_current_function_mode_stack())
    with _lifting_modes(min(depth, height)):
        overrides._push_mode(mode)


@contextmanager
def _lifting_modes(how_many: int) -> Iterator[None]:
    lifted = [overrides._pop_mode() for _ in range(how_many)]
    yield
    for mode in reversed(lifted):
        overrides._push_mode(mode)

"""Knows which check each thread works for, and hands that on to the threads that it gives work.

A thread has at most one of our function modes, that of its innermost watch. So a check inside
another gets its own calls, and the outer one does not get past their failures first.
"""

from __future__ import annotations

import functools
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Iterator

from torch import overrides
from torch.overrides import TorchFunctionMode

from probe_matrix.tracing.tracer.patches import replaced, shared_patch
from probe_matrix.tracing.tracer.tensors import tensors_in


class Manner(Enum):
    """How a thread's calls are made. See Note [Code that a mode would change]."""

    WATCHED = auto()
    UNWATCHED = auto()  # For real, with no mode.
    REHEARSED = auto()  # Watched only to list the operators, so a failure is no finding.
    RETRIED = auto()  # Watched to find out why the unwatched call failed.


@dataclass
class Watch:
    tracer: Any
    manner: Manner = Manner.WATCHED
    failures: int = 0  # How many calls have failed under it.


THREAD = threading.local()  # Its `watch` is the thread's innermost, and may be None.


def current_watch() -> Watch | None:
    """None if the thread works for no check, or for one that has ended."""
    watch: Watch | None = getattr(THREAD, "watch", None)
    return watch if watch and watch.tracer.is_active else None


def current_tracer() -> Any:
    """The tracer that sees this thread's calls, or None."""
    watch = current_watch()
    return watch.tracer if watch and watch.manner is not Manner.UNWATCHED else None


@contextmanager
def watching(watch: Watch | None) -> Iterator[None]:
    outer = getattr(THREAD, "watch", None)
    outer_mode, depth = _take_mode()
    THREAD.watch = watch
    if watch and watch.manner is not Manner.UNWATCHED:
        _put_mode(_FunctionMode(watch.tracer), 0)
    try:
        yield
    finally:
        _take_mode()
        THREAD.watch = outer
        if outer_mode and outer_mode.tracer.is_active:
            _put_mode(outer_mode, depth)


class _FunctionMode(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, tracer: Any) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.tracer.is_active:
            return self.tracer.handle(func, types, args, kwargs or {})
        try:
            return func(*args, **(kwargs or {}))
        finally:
            if sys.getprofile() is None:
                sys.setprofile(self._retire)

    def _retire(self, frame: Any, event: str, argument: Any) -> None:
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
            with _below(depth):
                overrides._pop_mode()
            return mode, depth
    return None, 0


def _put_mode(mode: _FunctionMode, depth: int) -> None:
    with _below(min(depth, len(overrides._get_current_function_mode_stack()))):
        overrides._push_mode(mode)


@contextmanager
def _below(depth: int) -> Iterator[None]:
    above = [overrides._pop_mode() for _ in range(depth)]
    yield
    for mode in reversed(above):
        overrides._push_mode(mode)


@shared_patch
def following_threads() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(replaced(threading.Thread, "start", _start(threading.Thread.start)))
        submit = _submit(ThreadPoolExecutor.submit)
        stack.enter_context(replaced(ThreadPoolExecutor, "submit", submit))
        stack.enter_context(replaced(queue.Queue, "put", _put(queue.Queue.put)))
        yield


def _start(real: Any) -> Any:
    @functools.wraps(real)
    def start(thread: Any) -> None:
        watch = current_watch()
        if watch and thread.ident is None:
            run = thread.run

            def watched_run() -> None:
                del thread.run
                with watching(watch):
                    try:
                        run()
                    except Exception as error:
                        watch.tracer.helpers.note_error(error)
                        raise

            thread.run = watched_run
            watch.tracer.helpers.note_thread(thread)
        real(thread)

    return start


def _submit(real: Any) -> Any:
    """A pool's threads serve whoever gives them a task, and not whoever started them."""

    @functools.wraps(real)
    def submit(pool: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        watch = current_watch()

        def watched_task() -> Any:
            with watching(watch):
                return task(*args, **kwargs)

        future = real(pool, watched_task)
        if watch:
            watch.tracer.helpers.note_task(future)
        return future

    return submit


def _put(real: Any) -> Any:
    @functools.wraps(real)
    def put(self: Any, item: Any, *args: Any, **kwargs: Any) -> Any:
        tracer = current_tracer()
        if tracer and tensors_in(item):
            tracer.helpers.note_handover()
        return real(self, item, *args, **kwargs)

    return put

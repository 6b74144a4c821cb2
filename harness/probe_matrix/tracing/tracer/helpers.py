"""Keeps track of the threads that work for a check, to say what they did out of its sight."""

from __future__ import annotations

import concurrent.futures.thread
import sys
import threading
import traceback
from typing import Any
from weakref import WeakSet

from probe_matrix.tracing.tracer.events import Gap, Raised, Sink
from probe_matrix.tracing.tracer.places import Owner, owner_of
from probe_matrix.tracing.tracer.tracebacks import describe


class Helpers:
    """Holds the threads and pool tasks that were started, and the threads that ran before."""

    def __init__(self, sink: Sink, is_script: bool) -> None:
        self._sink = sink
        self._is_script = is_script
        self._threads: WeakSet[Any] = WeakSet()
        self._tasks: WeakSet[Any] = WeakSet()
        self._lock = threading.Lock()
        self._has_ended = False
        self._strangers = _threads_in_users_code()
        if is_script and self._strangers:
            self._sink(Gap("a thread that ran before torch was imported was not watched"))

    def note_thread(self, thread: Any) -> None:
        # A pool's thread waits for good, and so does a library's, such as a progress bar's.
        code = getattr(thread._target, "__code__", None) or type(thread).run.__code__
        is_pool = thread._target is concurrent.futures.thread._worker
        if not is_pool and (not thread.daemon or owner_of(code.co_filename) is Owner.USER):
            with self._lock:
                self._threads.add(thread)

    def note_task(self, future: Any) -> None:
        if not self._is_script:
            with self._lock:
                self._tasks.add(future)

    def note_error(self, error: Exception) -> None:
        """A script's are reported by its `threading.excepthook`, unless it handles them itself."""
        if not self._is_script and not self._has_ended:
            name = threading.current_thread().name
            self._sink(Raised(f"In the thread {name}:\n{describe(error)}"))

    def note_handover(self) -> None:
        """Tensors were put into a queue."""
        if not self._is_script and any(each.is_alive() for each in self._strangers):
            self._sink(Gap("tensors were queued, and threads that already ran were not watched"))

    def finish(self) -> None:
        with self._lock:
            self._has_ended = True
            is_busy = any(each.is_alive() for each in self._threads)
            is_busy = is_busy or not all(each.done() for each in self._tasks)
        if is_busy and not self._is_script:
            self._sink(Gap("a thread went on after the model had returned, and was not watched"))


def _threads_in_users_code() -> list[threading.Thread]:
    frames = sys._current_frames()
    return [
        thread
        for thread in threading.enumerate()
        if thread is not threading.current_thread() and thread.ident in frames
        if any(
            owner_of(frame.f_code.co_filename) is Owner.USER
            for frame, _ in traceback.walk_stack(frames[thread.ident])
        )
    ]

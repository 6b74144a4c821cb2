"""Keeps track of the threads that work for a check, to say what they did out of its sight.

A script is traced until its interpreter exits, so all of its threads end in sight. `check_model`
ends when the model returns, so it has to ask which are still at work.
"""

from __future__ import annotations

import concurrent.futures.thread
import sys
import threading
from concurrent.futures import Future
from weakref import WeakSet

from probe_matrix.tracing.tracer.events import Gap, Raised, Sink
from probe_matrix.tracing.tracer.shared.owners import Owner, owner_of
from probe_matrix.tracing.tracer.shared.stack import frames_from
from probe_matrix.tracing.tracer.watching.tracebacks import traceback_of


class Helpers:
    """Holds the threads and pool tasks that were started, and the threads that ran before."""

    def __init__(self, sink: Sink, is_script: bool) -> None:
        self._sink = sink
        self._is_script = is_script
        self._threads: WeakSet[threading.Thread] = WeakSet()
        self._tasks: WeakSet[Future[object]] = WeakSet()
        self._lock = threading.Lock()
        self._has_ended = False
        self._earlier_threads = _other_threads_in_users_code()
        if is_script and self._earlier_threads:
            self._sink(Gap("a thread that ran before torch was imported was not watched"))

    def note_thread(self, thread: threading.Thread) -> None:
        if not _waits_for_good(thread):
            with self._lock:
                self._threads.add(thread)

    def note_task(self, future: Future[object]) -> None:
        if not self._is_script:
            with self._lock:
                self._tasks.add(future)

    def note_error(self, error: Exception) -> None:
        """A script's are reported by its `threading.excepthook`, unless it handles them itself."""
        if not self._is_script and not self._has_ended:
            name = threading.current_thread().name
            self._sink(Raised(f"In the thread {name}:\n{traceback_of(error)}"))

    def note_queued_tensors(self) -> None:
        if not self._is_script and any(thread.is_alive() for thread in self._earlier_threads):
            self._sink(Gap("tensors were queued, and threads that already ran were not watched"))

    def finish(self) -> None:
        with self._lock:
            self._has_ended = True
            has_live_thread = any(thread.is_alive() for thread in self._threads)
            has_open_task = not all(task.done() for task in self._tasks)
        if not self._is_script and (has_live_thread or has_open_task):
            self._sink(Gap("a thread went on after the model had returned, and was not watched"))


def _waits_for_good(thread: threading.Thread) -> bool:
    """A pool's thread does, and so does a library's daemon, such as a progress bar's."""
    target = thread._target  # type: ignore[attr-defined]
    if target is concurrent.futures.thread._worker:
        return True
    code = getattr(target, "__code__", None) or type(thread).run.__code__
    return thread.daemon and owner_of(code.co_filename) is not Owner.USER


def _other_threads_in_users_code() -> list[threading.Thread]:
    innermost = sys._current_frames()
    found = []
    for thread in threading.enumerate():
        if thread is threading.current_thread() or thread.ident not in innermost:
            continue
        frames = frames_from(innermost[thread.ident])
        if any(owner_of(frame.f_code.co_filename) is Owner.USER for frame in frames):
            found.append(thread)
    return found

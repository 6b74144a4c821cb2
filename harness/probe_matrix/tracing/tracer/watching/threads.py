"""Hands a thread's watch on to the threads that it gives work, since modes are per thread."""

from __future__ import annotations

import functools
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Iterator

from probe_matrix.tracing.tracer.reading.calls import Function
from probe_matrix.tracing.tracer.shared.trees import tensors_in
from probe_matrix.tracing.tracer.watching.patches import Real, shared_patch, wrapped_by
from probe_matrix.tracing.tracer.watching.watches import (
    Watch,
    current_tracer,
    current_watch,
    watching,
)


@shared_patch
def following_threads() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(wrapped_by(threading.Thread, "start", _following_start))
        stack.enter_context(wrapped_by(ThreadPoolExecutor, "submit", _following_submit))
        stack.enter_context(wrapped_by(queue.Queue, "put", _noticing_put))
        yield


def _following_start(real: Real) -> Function:
    @functools.wraps(real)
    def start(thread: threading.Thread) -> None:
        watch = current_watch()
        if watch and thread.ident is None:
            _put_under(watch, thread)
            watch.tracer.helpers.note_thread(thread)
        real(thread)

    return start


def _put_under(watch: Watch, thread: threading.Thread) -> None:
    run = thread.run

    def watched_run() -> None:
        del thread.run
        with watching(watch):
            try:
                run()
            except Exception as error:
                watch.tracer.helpers.note_error(error)
                raise

    thread.run = watched_run  # type: ignore[method-assign]


def _following_submit(real: Real) -> Function:
    """A pool's threads serve whoever gives them a task, and not whoever started them."""

    @functools.wraps(real)
    def submit(pool: object, task: Function, /, *args: object, **kwargs: object) -> object:
        watch = current_watch()

        def watched_task() -> object:
            with watching(watch):
                return task(*args, **kwargs)

        future = real(pool, watched_task)
        if watch:
            watch.tracer.helpers.note_task(future)
        return future

    return submit


def _noticing_put(real: Real) -> Function:
    """A thread that ran before the check cannot be given a mode, but may be given tensors."""

    @functools.wraps(real)
    def put(self: object, item: object, *args: object, **kwargs: object) -> object:
        tracer = current_tracer()
        if tracer and tensors_in(item):
            tracer.helpers.note_queued_tensors()
        return real(self, item, *args, **kwargs)

    return put

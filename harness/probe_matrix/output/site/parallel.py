"""Shares a list of tasks among forked processes, which get the cells and recipes for nothing.

What a process fails to deliver is done again here, so an error is raised as it would be without.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, TypeVar

from probe_matrix.run.capacity import usable_cores

T = TypeVar("T")
R = TypeVar("R")

_MAX_PROCESSES = 8  # Each holds the cells of its task, in every release.


def in_parallel(work: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
    """The results, in the order of `tasks`."""

    def done(places: range) -> dict[int, R]:
        return {place: work(tasks[place]) for place in places}

    results: dict[int, R] = {}
    processes = min(usable_cores(), len(tasks), _MAX_PROCESSES)
    # A fork is not safe beside a thread.
    if processes > 1 and sys.platform == "linux" and threading.active_count() == 1:
        own, *others = (range(first, len(tasks), processes) for first in range(processes))
        with ExitStack() as stack, suppress(OSError, EOFError, pickle.UnpicklingError):
            pipes = [stack.enter_context(_forked(partial(done, places))) for places in others]
            results |= done(own)
            for pipe in pipes:
                results |= pickle.load(pipe)
    return [results[place] if place in results else work(it) for place, it in enumerate(tasks)]


@contextmanager
def _forked(work: Callable[[], object]) -> Iterator[IO[bytes]]:
    """Gives a pipe with the pickled result. If this process is killed, the write ends the child."""
    reading, writing = os.pipe()
    with open(reading, "rb") as result, open(writing, "wb") as sink:
        with warnings.catch_warnings():
            # A user's test may have left a library's threads behind. The child calls no library.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if not pid:
            try:
                result.close()
                pickle.dump(work(), sink)
                sink.flush()
            finally:
                os._exit(0)
        try:
            sink.close()
            yield result
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

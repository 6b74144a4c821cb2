"""Writes the scripts of a large page on every core, since they take most of the page's time.

No script refers to another shard, so each process takes some of the shards. What a process fails to
deliver is simply missing from the book, and is written when the page asks for it.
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
from itertools import groupby
from typing import IO

from probe_matrix.core.results import Results
from probe_matrix.output.site.numbering import SHARDS, shard_of
from probe_matrix.output.site.scripts import Chapter, ScriptBook, Scriptwriter
from probe_matrix.run.capacity import usable_cores

_CELLS_PER_PROCESS = 500  # A tenth of a second's work, which pays for a fork.


def write_ahead(book: ScriptBook, releases: Sequence[Results]) -> None:
    """`book` is still empty. The page comes out the same with and without this."""
    cells = sum(len(release.cells) for release in releases)
    processes = min(usable_cores(), SHARDS, cells // _CELLS_PER_PROCESS)
    # Only a fork gets the cells and the recipes for nothing, and it is not safe beside a thread.
    if processes < 2 or sys.platform != "linux" or threading.active_count() > 1:
        return
    own, *others = (range(first, SHARDS, processes) for first in range(processes))
    with ExitStack() as stack, suppress(OSError, EOFError, pickle.UnpicklingError):
        works = [partial(_write, book, releases, shards) for shards in others]
        pipes = [stack.enter_context(_forked(work)) for work in works]
        _write(book, releases, own)
        for pipe in pipes:
            for shard, chapter in pickle.load(pipe).items():
                book.chapters[shard] = chapter


def _write(book: ScriptBook, releases: Sequence[Results], shards: range) -> dict[int, Chapter]:
    """In the order of `builds_of`, which decides the numbers."""
    for release in releases:
        for environment in release.environments:
            writer = Scriptwriter(book, environment, release.schemas.get(environment.id, {}))
            own = [cell for cell in release.cells if cell.environment == environment.id]
            own.sort(key=lambda cell: cell.op)
            for op, cells in groupby(own, key=lambda cell: cell.op):
                if shard_of(op) in shards:
                    writer.write_ahead(op, list(cells))
    return {shard: book.chapters[shard] for shard in shards}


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

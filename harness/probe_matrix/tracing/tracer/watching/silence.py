"""Drops one thread's output. `redirect_stdout` would drop that of every other thread too."""

from __future__ import annotations

import sys
import threading
from contextlib import ExitStack, contextmanager
from typing import Iterator, Literal, TextIO

from probe_matrix.tracing.tracer.watching.patches import replaced, shared_patch

StreamName = Literal["stdout", "stderr"]

_STREAMS: tuple[StreamName, ...] = ("stdout", "stderr")
_thread = threading.local()  # Its `streams` are those that are silenced.


@contextmanager
def silenced(*streams: StreamName) -> Iterator[None]:
    before = getattr(_thread, "streams", ())
    _thread.streams = (*before, *streams)
    try:
        with _filtering_output.held():
            yield
    finally:
        _thread.streams = before


def is_silenced(stream: StreamName) -> bool:
    return stream in getattr(_thread, "streams", ())


class _FilteredStream:
    def __init__(self, name: StreamName, stream: TextIO | None) -> None:
        self._name = name
        self._stream = stream

    def write(self, text: str) -> int:
        if self._stream is None or is_silenced(self._name):
            return len(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


# They are never freed, since `print` holds no reference to the stream that it is writing to.
_filters: dict[tuple[StreamName, int], _FilteredStream] = {}


@shared_patch
def _filtering_output() -> Iterator[None]:
    with ExitStack() as stack:
        for name in _STREAMS:
            stream = getattr(sys, name)
            filtered = _filters.setdefault((name, id(stream)), _FilteredStream(name, stream))
            stack.enter_context(replaced(sys, name, filtered))
        yield

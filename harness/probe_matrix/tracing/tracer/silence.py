"""Drops one thread's output. `redirect_stdout` would drop that of every other thread too."""

from __future__ import annotations

import sys
import threading
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator

from probe_matrix.tracing.tracer.patches import replaced, shared_patch

_thread = threading.local()


@contextmanager
def silenced(*streams: str) -> Iterator[None]:
    """`streams` are `stdout`, `stderr` or both."""
    before = getattr(_thread, "streams", ())
    _thread.streams = (*before, *streams)
    try:
        with _filtering_output.held():
            yield
    finally:
        _thread.streams = before


def is_silenced(stream: str) -> bool:
    return stream in getattr(_thread, "streams", ())


class _FilteredStream:
    def __init__(self, name: str, stream: Any) -> None:
        self._name = name
        self._stream = stream

    def write(self, text: str) -> Any:
        is_dropped = is_silenced(self._name) or self._stream is None
        return len(text) if is_dropped else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


# They are never freed, since `print` holds no reference to the stream that it is writing to.
_filters: dict[tuple[str, int], _FilteredStream] = {}


@shared_patch
def _filtering_output() -> Iterator[None]:
    with ExitStack() as stack:
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            filtered = _filters.setdefault((name, id(stream)), _FilteredStream(name, stream))
            stack.enter_context(replaced(sys, name, filtered))
        yield

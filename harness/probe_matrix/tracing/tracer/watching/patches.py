"""Changes to the whole process, which several checks may need at once.

Note [Shared patches]
Checks overlap in threads, and end in any order. If each saved what it found and put that back, the
last to end would put back another's patch. So a patch belongs to no check: the first that needs it
applies it, and the last undoes it. It asks `watches` which check the calling thread works for, and
changes nothing for a thread that works for none.
"""

from __future__ import annotations

import threading
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, ContextManager, Iterator

_INHERITED = object()


class SharedPatch:
    """Keeps a context entered for as long as it has a holder. Any thread may let go of it."""

    def __init__(self, apply: Callable[[], ContextManager[None]]) -> None:
        self._apply = apply
        self._holders: set[object] = set()
        self._undo = ExitStack()
        self._lock = threading.RLock()

    def hold(self, holder: object) -> None:
        with self._lock:
            if not self._holders:
                self._undo.enter_context(self._apply())
            self._holders.add(holder)

    def release(self, holder: object) -> None:
        with self._lock:
            self._holders.discard(holder)
            if not self._holders:
                self._undo.close()

    @contextmanager
    def held(self) -> Iterator[None]:
        holder = object()
        self.hold(holder)
        try:
            yield
        finally:
            self.release(holder)


def shared_patch(apply: Callable[[], Iterator[None]]) -> SharedPatch:
    """Decorates a generator, as `contextmanager` does."""
    return SharedPatch(contextmanager(apply))


@contextmanager
def replaced(owner: object, name: str, replacement: object) -> Iterator[None]:
    """If other code has replaced the attribute again meanwhile, its patch is left in place."""
    original = vars(owner).get(name, _INHERITED)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if vars(owner).get(name) is replacement:
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


Real = Callable[..., Any]  # The function that a patch wraps. Its result is passed on as it is.


def wrapped_by(owner: object, name: str, wrap: Callable[[Real], object]) -> ContextManager[None]:
    """Replaces a function with what `wrap` makes of it."""
    return replaced(owner, name, wrap(getattr(owner, name)))

"""Changes to the whole process, which several checks may need at once.

Note [Shared patches]
Checks overlap in threads, and end in any order. If each saved what it found and put that back, the
last to end would put back another's patch. So a patch belongs to no check: the first that needs it
applies it, and the last undoes it. It asks `watches` which check the calling thread works for, and
changes nothing for a thread that works for none.
"""

from __future__ import annotations

import importlib.util
import sys
import threading
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any, Callable, ContextManager, Iterator

_INHERITED = object()


class SharedPatch:
    """Keeps a context entered for as long as it has a holder. Any thread may let go of it."""

    def __init__(self, apply: Callable[[], ContextManager[Any]]) -> None:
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
def replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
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


@contextmanager
def around_import(name: str, around: Callable[[], ContextManager[Any]]) -> Iterator[None]:
    """Has the module imported inside `around()`. If it is imported already, that is entered now."""
    if name in sys.modules:
        importlib.import_module(name)  # Waits, if another thread is still importing it.
        with around():
            pass
        yield
        return
    hook = _ImportHook(name, around)
    sys.meta_path.insert(0, hook)
    try:
        yield
    finally:
        hook.remove()


class _ImportHook:
    def __init__(self, name: str, around: Callable[[], ContextManager[Any]]) -> None:
        self._name = name
        self._around = around
        self._finding = False

    def remove(self) -> None:
        # A new list, since another thread may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or self._finding:
            return None
        self._finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                if module.__name__ != name or self not in sys.meta_path:
                    execute(module)
                    return
                with self._around():
                    execute(module)
                self.remove()

            spec.loader.exec_module = exec_module
        return spec

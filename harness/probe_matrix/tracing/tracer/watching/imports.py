"""Acts when a module is imported, without importing it any earlier than the script would."""

from __future__ import annotations

import importlib.util
import sys
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Callable, ContextManager, Iterator

Surrounding = Callable[[], ContextManager[None]]


@contextmanager
def around_import(name: str, around: Surrounding) -> Iterator[None]:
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
    """Lets the other finders find the module, and wraps the loader that they chose."""

    def __init__(self, name: str, around: Surrounding) -> None:
        self._name = name
        self._around = around
        self._is_finding = False  # `importlib.util.find_spec` asks this finder again.

    def remove(self) -> None:
        # A new list, since another thread may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec is not None and spec.loader is not None:
            spec.loader.exec_module = self._surrounded(spec.loader.exec_module)  # type: ignore[method-assign,assignment]
        return spec

    def _surrounded(self, execute: Callable[[ModuleType], None]) -> Callable[[ModuleType], None]:
        def exec_module(module: ModuleType) -> None:
            # One loader may serve many modules, and outlive this hook.
            if module.__name__ != self._name or self not in sys.meta_path:
                execute(module)
                return
            with self._around():
                execute(module)
            self.remove()

        return exec_module

"""Finds the C++ extensions that take tensors straight from Python, where no mode sees them."""

from __future__ import annotations

import inspect
import sys
from importlib.machinery import EXTENSION_SUFFIXES

_BINDINGS = b"torch_python"  # The library that they need. Those behind `torch.ops` do not.
_HEADER_BYTES = 8 << 20  # A shared library names those that it needs near its start.


def loaded_extensions() -> list[str]:
    found: set[str] = set()
    # `cpp_extension.load` may keep its modules out of `sys.modules`.
    builder = getattr(sys.modules.get("torch.utils.cpp_extension"), "JIT_EXTENSION_VERSIONER", None)
    if builder:
        found.update(builder.entries)
    for name, module in list(sys.modules.items()):
        if not inspect.ismodule(module) or name.partition(".")[0] in ("torch", "functorch"):
            continue
        if _needs_bindings(str(vars(module).get("__file__"))):
            found.add(name)
    return sorted(found)


def _needs_bindings(path: str) -> bool:
    if not path.endswith(tuple(EXTENSION_SUFFIXES)):
        return False
    try:
        with open(path, "rb") as file:
            return _BINDINGS in file.read(_HEADER_BYTES)
    except OSError:
        return False

"""Imports our own modules as Python does, and not as pytest imports those of a plugin.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_assertion_rewriting() -> Iterator[None]:
    """Where it has no cache yet, as in CI, pytest would compile our modules anew for 0.7 s."""
    hooks = [it for it in sys.meta_path if type(it).__module__.startswith("_pytest.")]
    sys.meta_path[:] = [it for it in sys.meta_path if it not in hooks]
    try:
        yield
    finally:
        sys.meta_path[:0] = hooks

"""Lets one process at a time read a file, change it and write it back.

Replacing a file atomically protects its readers, but of two writers that both read the old file,
the second would undo the first. The lock is a hidden file beside the real one, so that containers
and machines which share a folder also share the lock. The system frees it when its holder dies.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from probe_matrix.core.usage_error import InputError


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Yields the path without its symlinks, which is the one to write: a link has to stay a link.

    `path` need not exist. If another process holds it, `on_wait` is called first, and may raise.
    """
    from filelock import FileLock, Timeout

    real = Path(os.path.realpath(path))
    lock_path = real.parent / f".{real.name}.lock"
    lock = FileLock(lock_path)
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield real
    finally:
        # While it is still held: filelock then sees that it has locked a removed file, and retries.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()

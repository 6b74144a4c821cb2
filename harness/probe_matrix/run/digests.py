"""Digests of code by its content alone, so that they are the same in another checkout."""

from __future__ import annotations

import base64
import csv
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from probe_matrix.core.locations import PACKAGE
from probe_matrix.worker.sources import code_in

# The parts of this package that run in the worker, and so decide what a cell says.
_PROBING = ("core", "errors", "calls", "checks", "worker")
_CHUNK = 1 << 20


def own_digest() -> str:
    tables = map(str, (PACKAGE / "errors").glob("*.json"))
    return digest_of([*(str(PACKAGE / name) for name in _PROBING), *tables])


def digest_of(places: Iterable[str]) -> str:
    """Each place is a file, or the folder of a package."""
    entries = sorted({entry for place in places for entry in _entries(place)})
    return hashlib.sha256(repr(entries).encode()).hexdigest()[:16]


def _entries(place: str) -> Iterator[tuple[str, str]]:
    """The name of each file, from its package down, with the hash of its content."""
    home = os.path.join(os.path.dirname(place), "")
    listed, installed_at = _installed(Path(place))
    for path in code_in(place):
        name = path.removeprefix(home).replace(os.sep, "/")
        try:
            status = os.stat(path)
            hashed, size = listed.get(name, ("", ""))
            is_untouched = size == str(status.st_size) and status.st_mtime_ns <= installed_at
            yield name, hashed if is_untouched else _hashed(path)
        except OSError:
            yield name, "unreadable"


def _installed(package: Path) -> tuple[dict[str, tuple[str, str]], int]:
    """The hashes and sizes that the installer listed, and when. That saves reading gigabytes."""
    for record in package.parent.glob(f"{package.name}-*.dist-info/RECORD"):
        with suppress(OSError, ValueError, csv.Error), record.open(encoding="utf-8") as file:
            rows = csv.reader(file)
            listed = {name: (it, size) for name, it, size in rows if it.startswith("sha256=")}
            return listed, record.stat().st_mtime_ns
    return {}, 0


def _hashed(path: str) -> str:
    """Spelled as in an installer's list."""
    total = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(_CHUNK):
            total.update(chunk)
    return "sha256=" + base64.urlsafe_b64encode(total.digest()).decode().rstrip("=")

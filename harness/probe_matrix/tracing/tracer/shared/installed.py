"""Tells from a file's path whether it is ours, Python's or an installed package's. No torch."""

from __future__ import annotations

import csv
import os
import sysconfig
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from probe_matrix.core.locations import PACKAGE

_OURS = str(PACKAGE) + os.sep
_STANDARD = os.path.realpath(sysconfig.get_path("stdlib")) + os.sep
_SITE_FOLDERS = ("site-packages", "dist-packages")


@lru_cache(maxsize=None)
def is_ours(filename: str) -> bool:
    return os.path.realpath(filename).startswith(_OURS)


def is_standard(filename: str) -> bool:
    """Whether it is under the standard library's folder, as some `site-packages` are too."""
    return os.path.realpath(filename).startswith(_STANDARD)


@lru_cache(maxsize=None)
def installed_path(filename: str) -> Path | None:
    """The path from the installation's folder, such as `timm/models/vgg.py`. None if there is none.

    The folder of `pip install --target` has any name, and may hold the user's own files too. So
    there, only the files that pip recorded count.
    """
    # Some installers link each file from a cache, so the unresolved path counts too.
    for path in (Path(os.path.abspath(filename)), Path(os.path.realpath(filename))):
        for folder in path.parents:
            inside = path.relative_to(folder)
            if folder.name in _SITE_FOLDERS or inside.as_posix() in _recorded_files(folder):
                return inside
    return None


@lru_cache(maxsize=None)
def _recorded_files(folder: Path) -> frozenset[str]:
    files: set[str] = set()
    with suppress(OSError, csv.Error):
        for record in folder.glob("*.dist-info/RECORD"):
            lines = record.read_text("utf-8", "replace").splitlines()
            files.update(row[0] for row in csv.reader(lines) if row)
    return frozenset(files)

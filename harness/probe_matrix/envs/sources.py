"""Notices when a wheel or a source folder on this machine has changed under the same name."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from probe_matrix.envs.indexes import local_path
from probe_matrix.envs.requests import package_name

# What building, importing or probing a package leaves in its folder.
_OUTPUT_AT_THE_TOP = ("build", "dist", "probe-report")
_OUTPUT_SUFFIXES = ("__pycache__", ".egg-info")
_LARGEST_READ = 1_000_000  # A larger file is known by its size and time.


def sources_digest(build: str, index: str | None, packages: Sequence[str]) -> str:
    """A digest of the local files that an environment is made from. Empty if there are none."""
    files = [file for package in packages for file in _package_files(package)]
    if folder := local_path(index or ""):
        other_builds = set(folder.rglob("torch-*.whl")) - set(folder.rglob(f"torch-{build}-*"))
        files += set(folder.rglob("*.whl")) - other_builds
    if not files:
        return ""
    digest = hashlib.sha256()
    for file in sorted(files):
        digest.update(os.fsencode(file) + _state(file))
    return digest.hexdigest()


def _package_files(package: str) -> Iterator[Path]:
    path = local_path(Requirement(package).url or "") if package_name(package) else Path(package)
    if path is None:
        return
    if path.is_file():
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if _is_source(Path(parent, name), path)]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _is_source(folder: Path, top: Path) -> bool:
    if folder.name.startswith(".") or folder.name.endswith(_OUTPUT_SUFFIXES):
        return False
    if folder.parent == top and folder.name in _OUTPUT_AT_THE_TOP:
        return False
    return not os.path.exists(folder / "pyvenv.cfg")


def _state(file: Path) -> bytes:
    """By content where it is cheap, since a build may write the same generated file again."""
    try:
        status = file.stat()
        if status.st_size <= _LARGEST_READ and file.is_file():
            return hashlib.sha256(file.read_bytes()).digest()
    except OSError:
        return b""  # A dangling link, or a file that the build cannot read either.
    return f"{status.st_size} {status.st_mtime_ns}".encode()

"""The environments on disk, the space that they need, and the locks that let runs share them.

envs/NAME/                    a virtual environment
envs/NAME/probe-matrix.json   written last: a folder without it is never used
locks/NAME.lock               held while NAME is built, taken into use or removed
locks/NAME.PID.lease          held by each process that uses NAME, until it ends
"""

from __future__ import annotations

import atexit
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from probe_matrix.core.versions import version_of
from probe_matrix.envs.requests import ProvisionError
from probe_matrix.launch import MANIFEST
from probe_matrix.store.atomic import write_atomically

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT = 1
_NAME = re.compile(r"torch-(.+)-([0-9a-f]{10})")

_UNPACKED_RATIO = 2.1  # Disk space per byte of wheel: wheels unpack to about twice their size.
# For an index that gives no sizes.
_GUESSED_TORCH = 900_000_000
_GUESSED_CPU_TORCH = 200_000_000
_GUESSED_CUDA_LIBRARY = 150_000_000
_GUESSED_OTHER = 10_000_000

_leases: dict[Path, BaseFileLock] = {}


@dataclass(frozen=True)
class Manifest:
    python: str
    index: str | None
    packages: list[str]
    settings: str  # A digest of the user's index settings when it was built.
    torch_file: str  # Relative to the folder.
    temporary: bool  # Made for one job, which removes it when done, or else on its next run.
    format: int = FORMAT
    sources: str = ""  # A digest of the local wheels and source folders that it was made from.


@dataclass(frozen=True)
class EnvFolder:
    """The folder of one environment, which may not be built yet."""

    root: Path
    build: str  # torch's version, as the index spells it.
    digest: str  # A digest of the rest: index, packages, Python, restrictions.

    @property
    def name(self) -> str:
        return f"torch-{self.build}-{self.digest}"

    @property
    def release(self) -> str:
        return self.build.partition("+")[0]

    @property
    def folder(self) -> Path:
        return self.root / "envs" / self.name

    @property
    def python(self) -> Path:
        return self.folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    def manifest(self) -> Manifest | None:
        """The manifest, or None if the environment is incomplete or its Python is gone."""
        try:
            manifest = Manifest(**json.loads((self.folder / MANIFEST).read_bytes()))
            whole = self.python.exists() and (self.folder / manifest.torch_file).exists()
        except (OSError, ValueError, TypeError):
            return None
        return manifest if whole and manifest.format == FORMAT else None

    def seal(self, manifest: Manifest) -> None:
        fields = asdict(manifest)
        if not manifest.sources:
            del fields[
                "sources"
            ]  # Other versions share the cache, and rebuild at an unknown field.
        write_atomically(self.folder / MANIFEST, json.dumps(fields, indent=1))

    def last_used(self) -> float:
        try:
            return (self.folder / MANIFEST).stat().st_mtime
        except OSError:
            return 0.0

    @contextmanager
    def locked(self, on_wait: Callable[[], None]) -> Iterator[None]:
        lock = self._lock("lock")
        if not _try_acquire(lock):
            on_wait()
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def lease(self) -> None:
        """Keeps other processes from removing it. Call it while locked."""
        if self.folder not in _leases:
            _leases[self.folder] = self._lock(f"{os.getpid()}.lease")
            _leases[self.folder].acquire()
            atexit.register(self.end_lease)
        with suppress(OSError):
            (self.folder / MANIFEST).touch()

    def end_lease(self) -> None:
        if lease := _leases.pop(self.folder, None):
            lease.release()
            with suppress(OSError):
                os.unlink(lease.lock_file)

    def busy(self) -> bool:
        """Whether some process is building or using it."""
        lock = self._lock("lock")
        if not _try_acquire(lock):
            return True
        try:
            return self.leased()
        finally:
            lock.release()

    def remove(self) -> bool:
        """Removes the environment. Returns False instead if a process is building or using it."""
        lock = self._lock("lock")
        if not _try_acquire(lock):
            return False
        try:
            if self.leased():
                return False
            self.clear()
            return True
        finally:
            lock.release()

    def clear(self) -> None:
        """Deletes the folder. Call it while locked."""
        try:
            # Delete the manifest first, so that an interrupted removal leaves nothing usable.
            (self.folder / MANIFEST).unlink(missing_ok=True)
            if self.folder.exists():
                shutil.rmtree(self.folder)
        except OSError as error:
            raise ProvisionError(f"cannot remove {self.folder}: {error}") from error

    def leased(self) -> bool:
        """Whether some process is using it. Call it while locked."""
        for path in (self.root / "locks").glob(f"{escape(self.name)}.*.lease"):
            lease = self._lock(path.name.removeprefix(f"{self.name}."))
            if self.folder in _leases or not _try_acquire(lease):
                return True
            lease.release()  # The process that held this lease was killed.
            path.unlink(missing_ok=True)
        return False

    def _lock(self, suffix: str) -> BaseFileLock:
        from filelock import FileLock

        try:
            (self.root / "locks").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise _unwritable(self.root, error) from error
        return FileLock(self.root / "locks" / f"{self.name}.{suffix}", thread_local=False)


def cache_root() -> Path:
    if named := os.environ.get("PROBE_MATRIX_CACHE"):
        return Path(named).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("probe-matrix", appauthor=False)


def env_folders(root: Path) -> list[EnvFolder]:
    names = (_NAME.fullmatch(path.name) for path in root.glob("envs/*") if path.is_dir())
    # Nothing else in the folder is ours to list or remove.
    ours = (name for name in names if name and str(version_of(name[1])) == name[1])
    return [EnvFolder(root, name[1], name[2]) for name in ours]


def _try_acquire(lock: BaseFileLock) -> bool:
    from filelock import Timeout

    try:
        lock.acquire(timeout=0)
    except Timeout:
        return False
    except OSError as error:
        raise _unwritable(Path(lock.lock_file).parent, error) from error
    return True


def _unwritable(folder: Path, error: OSError) -> ProvisionError:
    return ProvisionError(
        f"cannot write in {folder}: {error.strerror}; set PROBE_MATRIX_CACHE to another folder"
    )


def room_needed(packages: Iterable[Mapping[str, Any]]) -> int:
    """The bytes of disk space needed to install the packages of a pylock.toml."""
    return int(_UNPACKED_RATIO * sum(map(_download_size, packages)))


def require_room(needed: int, folders: Iterable[Path]) -> None:
    for folder in folders:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        free = shutil.disk_usage(existing).free
        if free < needed:
            raise ProvisionError(
                f"it needs about {size_text(needed)} in {existing}, where {size_text(free)} is "
                "free; make room with `probe-matrix envs --prune` and `uv cache clean`, or point "
                "PROBE_MATRIX_CACHE and UV_CACHE_DIR at a larger disk"
            )


def folder_size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                total += os.lstat(os.path.join(parent, name)).st_size
            except OSError:
                continue  # Another run is building or removing it.
    return total


def size_text(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def _download_size(package: Mapping[str, Any]) -> int:
    if size := max(map(_wheel_size, package.get("wheels", ())), default=0):
        return size
    if package["name"] == "torch":
        return _GUESSED_CPU_TORCH if "+cpu" in package.get("version", "") else _GUESSED_TORCH
    cuda = package["name"].startswith(("nvidia-", "triton", "pytorch-triton"))
    return _GUESSED_CUDA_LIBRARY if cuda else _GUESSED_OTHER


def _wheel_size(wheel: Mapping[str, Any]) -> int:
    url = wheel.get("url", "")
    path = url2pathname(urlsplit(url).path) if url.startswith("file:") else wheel.get("path", "")
    return int(wheel.get("size") or (os.path.getsize(path) if os.path.isfile(path) else 0))

"""Clearing the executable-stack flag of shared libraries, which glibc 2.41 refuses to load.

Old torch wheels carry the flag by accident: the linker sets it when one assembly file does not say
that it needs no such stack. It is cleared on every glibc, so that an environment and the scripts
that run in it outlive an upgrade of the system.

patchelf reads a whole library to report its flag, and an environment has gigabytes of them. So the
environment keeps a list of those that are known to be clear, and each is read only once.
"""

from __future__ import annotations

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from probe_matrix.envs.requests import ProvisionError

_LIBRARY = re.compile(r"\.so(\.[0-9]+)*$")
_CLEAR_LIST = "probe-matrix-libraries.json"
# What `patchelf --print-execstack` prints.
_FLAGGED, _NO_HEADER = "execstack: X", "execstack: ?"


def clear_executable_stacks(folder: Path) -> None:
    """Clears the flag in every library below `folder`. Call it while the environment is locked."""
    if sys.platform != "linux":
        return
    known = _known_to_be_clear(folder)
    clear = set()
    for library in _libraries(folder):
        if _fingerprint(library, folder) not in known:
            report = _patchelf("--print-execstack", library)
            if report.returncode:
                continue  # No library that could be loaded: a linker script, say.
            if _needs_executable_stack(report.stdout.strip()):
                _clear_flag(library)
        clear.add(_fingerprint(library, folder))
    if clear != known:
        with suppress(OSError):  # Without the list, the next run only takes longer.
            (folder / _CLEAR_LIST).write_text(json.dumps(sorted(clear), indent=1))


def _libraries(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        for name in filter(_LIBRARY.search, names):
            library = Path(parent, name)
            if library.is_file():
                yield library


def _fingerprint(library: Path, folder: Path) -> str:
    """Changes when the user installs another version of the library."""
    status = library.stat()
    return f"{library.relative_to(folder)} {status.st_size} {status.st_mtime_ns}"


def _known_to_be_clear(folder: Path) -> set[str]:
    try:
        return set(json.loads((folder / _CLEAR_LIST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return set()


def _needs_executable_stack(report: str) -> bool:
    if report == _NO_HEADER:
        return platform.machine() == "x86_64"  # There, the loader takes silence for a request.
    return report == _FLAGGED


def _clear_flag(library: Path) -> None:
    """Patches a copy: the file is a link into uv's cache, shared with the user's environments."""
    copy = library.with_name(f".{library.name}.tmp")
    failure = f"cannot clear the executable-stack flag of {library}"
    try:
        reply = _patchelf("--clear-execstack", "--output", copy, library)
        if reply.returncode:
            why = reply.stderr.strip() or f"patchelf ended with code {reply.returncode}"
            raise ProvisionError(f"{failure}: {why}")
        shutil.copymode(library, copy)
        copy.replace(library)
    except OSError as error:
        raise ProvisionError(f"{failure}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            copy.unlink()


def _patchelf(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [_program(), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise ProvisionError(f"cannot run {_program()}: {error.strerror}") from error


@cache
def _program() -> str:
    """The package's own program. PATH may lack it, or have one that is too old for these flags."""
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("patchelf") or ():
            if file.name == "patchelf":
                return str(file.locate())
    raise ProvisionError(
        "patchelf is needed to build environments, and is missing: pip install patchelf"
    )

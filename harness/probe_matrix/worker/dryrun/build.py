"""Builds the stand-in for one build of torch, once, and keeps it in the cache."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple, Sequence

from probe_matrix.core.locations import worker_cache
from probe_matrix.worker.dryrun import functions

_HERE = Path(__file__).parent
# Loaded under the driver's own name, so that no code in the process can reach a real driver.
_DRIVER = "libcuda.so.1"


class Unavailable(Exception):
    """There can be no dry run here. The text says why."""


class Wheel(NamedTuple):
    """A CUDA build of torch, described without importing it."""

    libraries: Sequence[Path]
    cuda: tuple[int, int]

    @property
    def capability(self) -> int:
        """The compute capability of the newest of H100, A100 and V100 that its CUDA knows."""
        if self.cuda >= (11, 8):
            return 9
        return 8 if self.cuda >= (11, 0) else 7


def built(wheel: Wheel) -> list[Path]:
    """The stand-in's shared libraries, in the order in which to load them."""
    root = worker_cache() / "dry-run"
    folder = root / _digest(wheel)
    if not (folder / _DRIVER).is_file():
        try:
            root.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=root) as scratch:
                _compile(wheel, Path(scratch))
                _publish(Path(scratch), folder)
        except OSError as error:
            advice = "set PROBE_MATRIX_CACHE to another folder"
            raise Unavailable(f"cannot write in {root}: {error.strerror}; {advice}") from None
    return sorted(folder.glob("lib*"))


def _digest(wheel: Wheel) -> str:
    digest = hashlib.sha256(repr(wheel.cuda).encode())
    for source in sorted(_HERE.glob("*.*")):
        digest.update(source.read_bytes())
    for library in wheel.libraries:
        digest.update(f"{library.name} {library.stat().st_size}".encode())
    return digest.hexdigest()[:16]


def _publish(scratch: Path, folder: Path) -> None:
    """Workers may build at once. Each file arrives whole, and the one that is looked for last."""
    folder.mkdir(exist_ok=True)
    for library in sorted(scratch.glob("lib*"), key=lambda it: it.name == _DRIVER):
        library.replace(folder / library.name)


def _compile(wheel: Wheel, folder: Path) -> None:
    compiler = _compiler()
    listing = _run(["nm", "--dynamic", "--no-sort", *map(str, wheel.libraries)])
    if " U cudaMalloc" not in listing:
        raise Unavailable("this build of torch has CUDA's runtime linked in, and takes no other")
    # Before 1.13 a wheel has cuBLAS and others inside it (T), and looks them up like the rest (U).
    names = set(filter(functions.FAMILIES.match, re.findall(r" [UT] (\w+)", listing)))
    (folder / "functions.c").write_text(functions.source_of(names))
    major, minor = wheel.cuda
    command = [*compiler, "-shared", "-fPIC", f"-I{_HERE}", str(folder / "functions.c")]
    command += [f"-DCUDA_VERSION={major * 1000 + minor * 10}", f"-DCAPABILITY={wheel.capability}"]
    by_hand = [str(_HERE / "device.c"), str(_HERE / "cudnn.c")]
    _run([*command, *by_hand, "-ldl", f"-Wl,-soname,{_DRIVER}", "-o", str(folder / _DRIVER)])
    # PyTorch opens NVRTC by its name, and asks for symbols that have that name as their version.
    nvrtc = re.search(r"@(libnvrtc\.so[.\d]+)", listing)
    if nvrtc:
        compiling = (name for name in names if name.startswith("nvrtc"))
        (folder / "functions.c").write_text(functions.source_of(compiling))
        _run([*command, f"-Wl,-soname,{nvrtc[1]},--default-symver", "-o", str(folder / nvrtc[1])])


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CC", ""))
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    if named:
        raise Unavailable(f"there is no C compiler {named[0]!r}, which CC names")
    raise Unavailable("there is no C compiler; install gcc, or name one in CC")


def _run(command: Sequence[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise Unavailable(f"cannot run {command[0]}: {error.strerror}") from None
    if done.returncode:
        problem = " ".join(done.stderr.split())[-300:] or f"exit code {done.returncode}"
        raise Unavailable(f"the stand-in for CUDA could not be built with {command[0]}: {problem}")
    return done.stdout

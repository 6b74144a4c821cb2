"""Sets up a worker or child: its streams, its imports, and its cleanup when the run ends."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import shutil
import signal
import sys
import traceback
import warnings
from pathlib import Path
from typing import IO, Any, Sequence

from probe_matrix.worker import sources
from probe_matrix.worker.dryrun import runtime

# Every process that descends from a worker inherits this. Its value is the worker's folder.
WORKER_VARIABLE = "PROBE_MATRIX_WORKER"
# Set for the worker that makes the dry run, and so for the children that it spawns.
DRY_RUN_VARIABLE = "PROBE_MATRIX_DRY_RUN_WORKER"


class StartupError(Exception):
    """This interpreter cannot be probed."""


def start_guardian(lifeline: int, scratch: str) -> None:
    """Forks a small process that ends the worker's whole group once `lifeline` closes.

    The controller holds the other end, so the pipe closes however the controller dies. The worker
    itself could not be relied on: it may hang in an import, or be the one that was killed.
    """
    group = os.getpgrp()
    if os.fork():
        os.close(lifeline)
        return
    try:
        os.setpgid(0, 0)
        os.closerange(0, lifeline)
        os.closerange(lifeline + 1, lifeline + 64)
        os.read(lifeline, 1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
        _kill_strays(scratch)
        shutil.rmtree(scratch, ignore_errors=True)
    finally:
        os._exit(0)


def _kill_strays(scratch: str) -> None:
    """Ends the processes that an operator started outside the group. It needs /proc."""
    mark = os.fsencode(f"{WORKER_VARIABLE}={scratch}")
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_marked = mark in (process / "environ").read_bytes().split(b"\0")
            if is_marked and int(process.name) != os.getpid():
                os.kill(int(process.name), signal.SIGKILL)


def prepare_to_fault() -> None:
    """In a child: a crash writes no core file, and the kernel kills this process before others."""
    with contextlib.suppress(ImportError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        descriptor = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
        os.write(descriptor, b"1000")
        os.close(descriptor)


def resident_bytes(pid: int) -> int:
    """The process's resident memory, or zero on a system without /proc."""
    try:
        with open(f"/proc/{pid}/statm", "rb") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except (OSError, IndexError):
        return 0


def seconds_without_a_core(pid: int) -> float:
    """How long the process could have run, but had to wait for others. Zero without /proc."""
    try:
        with open(f"/proc/{pid}/schedstat", "rb") as file:
            return int(file.read().split()[1]) / 1e9
    except (OSError, IndexError):
        return 0.0


def private_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Reserves standard input and output for the protocol. Anything printed goes to stderr."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams


def send(stream: IO[bytes], message: Any) -> None:
    stream.write(json.dumps(message).encode() + b"\n")
    stream.flush()


def load(imports: Sequence[str]) -> None:
    warnings.simplefilter("ignore")
    if os.environ.get(DRY_RUN_VARIABLE):
        try:
            runtime.load()
        except runtime.Unavailable as reason:
            raise StartupError(str(reason)) from None
    torch = _imported("torch")
    if not hasattr(torch, "_C"):
        raise StartupError(f"{torch!r} is not PyTorch; a file or folder hides it")
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    # After torch, so that a checkout of PyTorch in this folder is not mistaken for it.
    sys.path.append(os.getcwd())
    if imports:
        with sources.watching():
            for name in imports:
                _imported(name)


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except BaseException as error:
        raise StartupError(_describe_import_error(name, error)) from error


def _describe_import_error(name: str, error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == name:
        if name == "torch":
            return "torch is not installed there; install it, or name a release with --probe-torch"
        return f"there is no module {name!r}; install it there, or put its folder on PYTHONPATH"
    cause = "".join(traceback.format_exception_only(type(error), error)).strip()
    return f"`import {name}` failed with {cause[-1500:]}"

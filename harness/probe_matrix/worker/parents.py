"""The ways to start a child: by spawning an interpreter, or by forking the one that has torch."""

from __future__ import annotations

import os
import subprocess
import sys
import traceback
from typing import Callable, Iterable, NamedTuple, NoReturn, Protocol, Sequence

from probe_matrix.core.locations import PACKAGE
from probe_matrix.worker.child import work
from probe_matrix.worker.compat import after_fork


class ChildEnds(NamedTuple):
    """A child's ends of its three pipes."""

    jobs: int
    answers: int
    output: int


class Parent(Protocol):
    """The process that starts children. Only it can learn how they ended."""

    pid: int
    spawns: bool  # Its children import torch themselves, and say when they are ready.

    def start(self, ends: ChildEnds, folder: str, own_ends: Sequence[int]) -> int:
        """Gives the child's process id. `own_ends` are the worker's ends of the same pipes."""

    def status(self, pid: int, block: bool) -> int | None:
        """The exit code, or the negative number of a signal. None while the child lives."""


class Spawner:
    spawns = True

    def __init__(self, imports: Sequence[str]) -> None:
        self.pid, self._imports = os.getpid(), imports
        self._children: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, ends: ChildEnds, folder: str, own_ends: Sequence[int]) -> int:
        launch = [sys.executable, str(PACKAGE / "launch.py"), work.__module__]
        command = [*launch, folder, *self._imports]
        child = subprocess.Popen(command, stdin=ends.jobs, stdout=ends.answers, stderr=ends.output)
        self._children[child.pid] = child
        return child.pid

    def status(self, pid: int, block: bool) -> int | None:
        child = self._children[pid]
        status = child.wait() if block else child.poll()
        if status is not None:
            del self._children[pid]
        return status


class Forker:
    """Forks the worker itself."""

    spawns = False

    def __init__(self, open_descriptors: Callable[[], Iterable[int]]) -> None:
        """No child may keep the worker's `open_descriptors`, or a pipe would never close."""
        self.pid, self._open_descriptors = os.getpid(), open_descriptors

    def start(self, ends: ChildEnds, folder: str, own_ends: Sequence[int]) -> int:
        foreign = [*self._open_descriptors(), *own_ends]
        return os.fork() or become_child(ends, folder, foreign)

    def status(self, pid: int, block: bool) -> int | None:
        return status_of_fork(pid, block)


def status_of_fork(pid: int, block: bool) -> int | None:
    ended, status = os.waitpid(pid, 0 if block else os.WNOHANG)
    if not ended:
        return None
    if os.WIFSIGNALED(status):
        return -os.WTERMSIG(status)
    return os.WEXITSTATUS(status)


def become_child(ends: ChildEnds, folder: str, foreign: Iterable[int]) -> NoReturn:
    """What a fresh fork does. `foreign` are the file descriptors that it must not keep."""
    try:
        for descriptor in foreign:
            os.close(descriptor)
        os.dup2(ends.output, 1)
        os.dup2(ends.output, 2)
        after_fork()
        one_write = 1 << 16  # A buffer that holds any error, which then wakes the worker only once.
        work(os.fdopen(ends.jobs, "rb"), os.fdopen(ends.answers, "wb", one_write), folder)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)

"""Runs jobs in child processes: a fresh one each time, or one that is reused until it faults."""

from __future__ import annotations

import itertools
import os
import sys
from collections import deque
from typing import NamedTuple, Sequence

from probe_matrix.worker import compat, devices
from probe_matrix.worker.child_process import Answer, Child, Limits
from probe_matrix.worker.fork_server import ForkServer
from probe_matrix.worker.jobs import ChildState, Death, Job
from probe_matrix.worker.parents import Forker, Parent, Spawner

_HURRIED_SECONDS = 2

START_METHOD_VARIABLE = "PROBE_MATRIX_START"
_MAX_UNREAPED = 8
_FORKS_WORTH_A_SERVER = 100  # Starting one takes about as long as it saves on so many.
_MAX_JOBS = 5000  # Bounds whatever a reused child leaks.


_INSPECTION_LIMITS = Limits(seconds=180, megabytes=16_384)  # A driver can be slow to start.


class Health(NamedTuple):
    unusable: Sequence[str] = ()  # The devices that a forked child cannot use.
    cpu_capability: str | None = None


class _Checkup:
    """Asks in a child what needs a fork, or what would start a driver in the worker."""

    def run(self, child: ChildState) -> Health:
        return Health(devices.unusable_after_fork(), compat.cpu_capability())


class Isolator:
    def __init__(self, scratch: str, imports: Sequence[str], private: Sequence[int]) -> None:
        """`private` are the worker's own file descriptors, which no child may keep."""
        self.batch = False
        self.absent: Sequence[str] = ()  # Devices that no child will use, whatever is imported.
        self.limits = Limits(60, 4096)
        self.forks = sys.platform == "linux" and os.environ.get(START_METHOD_VARIABLE) != "spawn"
        self._scratch, self._imports, self._private = scratch, imports, private
        self._numbers = itertools.count()
        self._current: Child | None = None
        self._shared: dict[str, Child] = {}
        self._spare: Child | None = None
        self._dismissed: deque[Child] = deque()
        self._spawner, self._forker = Spawner(imports), Forker(self._open_descriptors)
        self._server: ForkServer | None = None
        self._forks = 0  # Since the last import.

    def run(
        self,
        job: Job[Answer],
        lane: str,
        alone: bool = False,
        repeat: bool = True,
        hurry: bool = False,
        time_limit: float = 1.0,
        shared: bool = False,
    ) -> Answer | Death:
        """Runs a job. Jobs up to the next `finish_probe` share a process while it stays usable.

        In batch mode each lane has a process of its own. Starting a backend changes the errors of
        the others, and a crash on the CPU should not cost a new start of a GPU's driver.
        `hurry` cuts the timeout short, for a caller that confirms a hang with the whole timeout.
        `time_limit` multiplies it. `shared` uses the lane's process in every mode.
        """
        seconds = self.limits.seconds
        if hurry and self.forks:
            seconds = min(seconds, _HURRIED_SECONDS)
        limits = Limits(seconds * time_limit, self.limits.megabytes)
        if (self.batch or shared) and not alone:
            child = self._shared[lane] = self._usable(self._shared.pop(lane, None))
            answer = child.run(job, limits)
            # An earlier probe may have caused the fault, so repeat the job in a fresh process.
            if not isinstance(answer, Death) or child.jobs_done == 1 or not repeat:
                return answer
        previous, self._current = self._current, None
        self._current = self._usable(previous)
        return self._current.run(job, limits)

    def run_fresh(self, job: Job[Answer]) -> Answer | Death:
        self.finish_probe()
        self._current = self._usable(None)
        answer = self._current.run(job, _INSPECTION_LIMITS)
        self.finish_probe()
        return answer

    def check_up(self) -> Health:
        """Switches to spawning if forked children cannot use a device. Call it after every import.

        Only a child can tell: `torch.cuda.is_available()` breaks later forks and sets no flag.
        """
        self._forget_earlier_forks()
        answer = self.run_fresh(_Checkup())
        health = Health() if isinstance(answer, Death) else answer
        if set(health.unusable) - set(self.absent):
            self.forks = False
        return health

    def renew_server(self) -> None:
        """For when the worker is about to load what its children would each have to load."""
        self._forks = 0
        if self._server:
            self._forget_earlier_forks()

    def finish_probe(self) -> None:
        if self._current:
            self._dismiss(self._current)
        self._current = None

    def abandon(self, lane: str) -> None:
        """The lane's next job gets a new process."""
        if lane in self._shared:
            self._dismiss(self._shared.pop(lane))

    def prepare(self) -> None:
        """Starts the next probe's process, while the controller is busy with the last answer."""
        if not self.batch and not self._spare:
            self._spare = self._start()

    def _usable(self, child: Child | None) -> Child:
        if child and not child.spent and child.jobs_done < _MAX_JOBS:
            return child
        if child:
            self._dismiss(child)
        fresh, self._spare = self._spare or self._start(), None
        return fresh

    def _start(self) -> Child:
        return Child(self._parent(), os.path.join(self._scratch, str(next(self._numbers))))

    def _parent(self) -> Parent:
        if not self.forks:
            return self._spawner
        self._forks += 1
        if self._server is None and self._forks > _FORKS_WORTH_A_SERVER:
            # An imported module may have replaced the kernels that would be warmed up.
            self._server = ForkServer(self._open_descriptors(), has_only_torch=not self._imports)
        return self._server or self._forker

    def _open_descriptors(self) -> list[int]:
        living = filter(None, (self._current, *self._shared.values(), self._spare))
        return [*self._private, *(it for child in living for it in child.descriptors)]

    def _dismiss(self, child: Child) -> None:
        """The oldest is reaped, by which time it has long ended."""
        child.dismiss()
        self._dismissed.append(child)
        if len(self._dismissed) > _MAX_UNREAPED:
            self._dismissed.popleft().reap()

    def _forget_earlier_forks(self) -> None:
        """They lack what the worker has imported since."""
        self.finish_probe()
        for child in filter(None, (*self._shared.values(), self._spare)):
            self._dismiss(child)
        self._shared, self._spare, self._forks = {}, None, 0
        if self._server:
            while self._dismissed:
                self._dismissed.popleft().reap()
            self._server.close()
            self._server = None

"""Runs jobs in child processes: a fresh one each time, or one that is reused until it faults."""

from __future__ import annotations

import itertools
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
import traceback
from typing import NamedTuple, Sequence, TypeVar, cast

from probe_matrix.core.locations import PACKAGE
from probe_matrix.core.status import Fault
from probe_matrix.core.text import signal_name
from probe_matrix.errors.cleanup import without_clock
from probe_matrix.worker import compat, devices
from probe_matrix.worker.attempt import Attempted
from probe_matrix.worker.child import JobEncoder, decode_answer, work
from probe_matrix.worker.compat import after_fork
from probe_matrix.worker.jobs import CALL_MARK, ChildState, Death, Job
from probe_matrix.worker.pipes import Listener
from probe_matrix.worker.startup import resident_bytes

_STARTUP_SECONDS = 300
_WATCH_SECONDS = 0.05
_HURRIED_SECONDS = 2

START_METHOD_VARIABLE = "PROBE_MATRIX_START"
_ONE_WRITE = 1 << 16  # A buffer that holds any error, which then wakes the worker only once.
_MAX_UNREAPED = 8
_MAX_JOBS = 5000  # Bounds whatever a reused child leaks.


class Limits(NamedTuple):
    seconds: float
    megabytes: int


_INSPECTION_LIMITS = Limits(seconds=180, megabytes=16_384)  # A driver can be slow to start.

_Answer = TypeVar("_Answer")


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
        self._dismissed: list[Child] = []

    def run(
        self,
        job: Job[_Answer],
        lane: str,
        alone: bool = False,
        repeat: bool = True,
        hurry: bool = False,
        time_limit: float = 1.0,
    ) -> _Answer | Death:
        """Runs a job. Jobs up to the next `finish_probe` share a process while it stays usable.

        In batch mode each lane has a process of its own. Starting a backend changes the errors of
        the others, and a crash on the CPU should not cost a new start of a GPU's driver.
        `hurry` cuts the timeout short, for a caller that confirms a hang with the whole timeout.
        `time_limit` multiplies it.
        """
        seconds = self.limits.seconds
        if hurry and self.forks:
            seconds = min(seconds, _HURRIED_SECONDS)
        limits = Limits(seconds * time_limit, self.limits.megabytes)
        if self.batch and not alone:
            child = self._shared[lane] = self._usable(self._shared.pop(lane, None))
            answer = child.run(job, limits)
            # An earlier probe may have caused the fault, so repeat the job in a fresh process.
            if not isinstance(answer, Death) or child.jobs_done == 1 or not repeat:
                return answer
        previous, self._current = self._current, None
        self._current = self._usable(previous)
        return self._current.run(job, limits)

    def run_fresh(self, job: Job[_Answer]) -> _Answer | Death:
        self.finish_probe()
        self._current = self._usable(None)
        answer = self._current.run(job, _INSPECTION_LIMITS)
        self.finish_probe()
        return answer

    def check_up(self) -> Health:
        """Switches to spawning if forked children cannot use a device. Call it after every import.

        Only a child can tell: `torch.cuda.is_available()` breaks later forks and sets no flag.
        """
        for child in filter(None, (*self._shared.values(), self._spare)):
            self._dismiss(child)  # It was forked before the import.
        self._shared, self._spare = {}, None
        answer = self.run_fresh(_Checkup())
        health = Health() if isinstance(answer, Death) else answer
        if set(health.unusable) - set(self.absent):
            self.forks = False
        return health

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
        living = filter(None, (self._current, *self._shared.values(), self._spare))
        inherited = [*self._private, *(it for child in living for it in child.descriptors)]
        folder = os.path.join(self._scratch, str(next(self._numbers)))
        return Child(folder, None if self.forks else self._imports, inherited)

    def _dismiss(self, child: Child) -> None:
        child.dismiss()
        crowded = len(self._dismissed) >= _MAX_UNREAPED
        self._dismissed = [old for old in self._dismissed if not old.reap(block=crowded)] + [child]


class Child:
    def __init__(self, folder: str, spawn_with: Sequence[str] | None, inherited: Sequence[int]):
        """Forks, or spawns an interpreter that imports `spawn_with`. A fork closes `inherited`."""
        self.jobs_done = 0
        self.spent = False
        self._folder = folder
        self._encoder = JobEncoder()
        self._status: int | None = None
        self._spawned: subprocess.Popen[bytes] | None = None
        (jobs, self._jobs), (answers, answers_end), (output, output_end) = (
            os.pipe() for _ in range(3)
        )
        self.descriptors = self._jobs, answers, output
        ends = jobs, answers_end, output_end
        if spawn_with is None:
            self._pid = _fork(ends, [*inherited, *self.descriptors], folder)
        else:
            launch = [sys.executable, str(PACKAGE / "launch.py"), work.__module__]
            command = [*launch, folder, *spawn_with]
            self._spawned = subprocess.Popen(
                command, stdin=jobs, stdout=answers_end, stderr=output_end
            )
            self._pid = self._spawned.pid
        for end in ends:
            os.close(end)
        self._listener = Listener(answers, output, CALL_MARK.encode())

    def run(self, job: Job[_Answer], limits: Limits) -> _Answer | Death:
        try:
            if self._spawned and not self.jobs_done:
                self._listener.line(_STARTUP_SECONDS)  # Importing torch has its own timeout.
            self.jobs_done += 1
            self._listener.forget_output()
            self._write(self._encoder.encode(job))
            called, deadline = False, time.monotonic() + limits.seconds
            while (line := self._listener.line(_WATCH_SECONDS)) is None:
                if self._listener.is_marked and not called:
                    # Restart the timeout: making the arguments may have had to start a driver.
                    called, deadline = True, time.monotonic() + limits.seconds
                breach = self._exceeded_limit(deadline, limits)
                if breach:
                    return self._fault(*breach)
            answer, is_spent = decode_answer(line)
            state = ChildState(is_spent)
            if isinstance(answer, Attempted):
                answer = answer.with_output(self._listener.printed(), state)
            self.spent = state.is_spent
            return cast(_Answer, answer)
        except (EOFError, BrokenPipeError, ValueError, TypeError, pickle.UnpicklingError):
            return self._describe_exit()

    def dismiss(self) -> None:
        """Kills the process without waiting, because freeing a fork's memory is slow."""
        self._kill()
        os.close(self._jobs)
        self._listener.close()

    def reap(self, block: bool) -> bool:
        if not self._has_ended(block):
            return False
        try:
            os.rmdir(self._folder)
        except OSError:
            shutil.rmtree(self._folder, ignore_errors=True)
        return True

    def _write(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._jobs, data) :]

    def _exceeded_limit(self, deadline: float, limits: Limits) -> tuple[Fault, str] | None:
        if self._has_ended(block=False):
            raise EOFError  # A process that it started still holds the pipe open.
        growth = resident_bytes(self._pid) - resident_bytes(os.getpid())
        if growth > limits.megabytes << 20:
            return Fault.MEMORY, f"killed for using more than {limits.megabytes} MB of memory"
        if time.monotonic() > deadline:
            return Fault.HANG, f"no answer within {limits.seconds:g} s"
        return None

    def _describe_exit(self) -> Death:
        # The pipe closes a moment before the process ends, unless the call itself closed it.
        deadline = time.monotonic() + 2
        while not self._has_ended(block=False) and time.monotonic() < deadline:
            time.sleep(0.001)
        if self._status is None:
            return self._fault(Fault.EXIT, "the process closed its pipes")
        if self._status >= 0:
            return self._fault(Fault.EXIT, f"the process exited with code {self._status}")
        name = signal_name(-self._status)
        return self._fault(Fault.SIGNAL, f"killed by {name}")._replace(signal=name)

    def _fault(self, fault: Fault, message: str) -> Death:
        self.spent = True
        self._kill()
        self._has_ended(block=True)
        stderr = without_clock(_call_output(self._listener.last_words())) or None
        killed_by = "SIGKILL" if fault is Fault.MEMORY else None
        return Death(fault, message, self._listener.is_marked, killed_by, stderr)

    def _kill(self) -> None:
        if self._spawned:
            self._spawned.kill()
        elif self._status is None:
            os.kill(self._pid, signal.SIGKILL)

    def _has_ended(self, block: bool) -> bool:
        if self._status is None and self._spawned:
            self._status = self._spawned.wait() if block else self._spawned.poll()
        elif self._status is None:
            pid, status = os.waitpid(self._pid, 0 if block else os.WNOHANG)
            if pid:
                signalled = os.WIFSIGNALED(status)
                self._status = -os.WTERMSIG(status) if signalled else os.WEXITSTATUS(status)
        return self._status is not None


def _fork(ends: tuple[int, int, int], foreign: Sequence[int], folder: str) -> int:
    pid = os.fork()
    if pid:
        return pid
    try:
        jobs, answers, output = ends
        for descriptor in foreign:
            os.close(descriptor)
        os.dup2(output, 1)
        os.dup2(output, 2)
        after_fork()
        work(os.fdopen(jobs, "rb"), os.fdopen(answers, "wb", _ONE_WRITE), folder)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _call_output(output: str) -> str:
    return output.rpartition(CALL_MARK)[2].strip()

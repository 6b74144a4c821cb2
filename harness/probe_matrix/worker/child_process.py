"""The worker's handle on one child: it sends a job, and gets the answer or the cause of death."""

from __future__ import annotations

import contextlib
import os
import pickle
import shutil
import signal
import time
from typing import NamedTuple, TypeVar, cast

from probe_matrix.core.status import Fault
from probe_matrix.core.text import signal_name
from probe_matrix.errors.cleanup import without_clock
from probe_matrix.worker.attempt import Attempted
from probe_matrix.worker.child import JobEncoder, decode_answer
from probe_matrix.worker.jobs import CALL_MARK, ChildState, Death, Job
from probe_matrix.worker.parents import ChildEnds, Parent
from probe_matrix.worker.pipes import Listener
from probe_matrix.worker.startup import resident_bytes, seconds_without_a_core

_STARTUP_SECONDS = 300
_WATCH_SECONDS = 0.05
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # Windows kills with any signal.

Answer = TypeVar("Answer")


class Limits(NamedTuple):
    seconds: float
    megabytes: int


class Child:
    def __init__(self, parent: Parent, folder: str) -> None:
        self.jobs_done = 0
        self.spent = False
        self._parent, self._folder = parent, folder
        self._encoder = JobEncoder()
        self._status: int | None = None
        (jobs, self._jobs), (answers, answers_end), (output, output_end) = (
            os.pipe() for _ in range(3)
        )
        self.descriptors = self._jobs, answers, output
        ends = ChildEnds(jobs, answers_end, output_end)
        self._pid = parent.start(ends, folder, self.descriptors)
        for end in ends:
            os.close(end)
        self._listener = Listener(answers, output, CALL_MARK.encode())

    def run(self, job: Job[Answer], limits: Limits) -> Answer | Death:
        try:
            if self._parent.spawns and not self.jobs_done:
                self._listener.line(_STARTUP_SECONDS)  # Importing torch has its own timeout.
            self.jobs_done += 1
            self._listener.forget_output()
            self._write(self._encoder.encode(job))
            line = self._listener.line(_WATCH_SECONDS) or self._watch(limits)
            if isinstance(line, Death):
                return line
            answer, is_spent = decode_answer(line)
            state = ChildState(is_spent)
            if isinstance(answer, Attempted):
                answer = answer.with_output(self._listener.printed(), state)
            self.spent = state.is_spent
            return cast(Answer, answer)
        except (EOFError, BrokenPipeError, ValueError, TypeError, pickle.UnpicklingError):
            return self._describe_exit()

    def dismiss(self) -> None:
        """Kills the process without waiting, because freeing a fork's memory is slow."""
        self._kill()
        os.close(self._jobs)
        self._listener.close()

    def reap(self) -> None:
        self._has_ended(block=True)
        try:
            os.rmdir(self._folder)
        except OSError:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _write(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._jobs, data) :]

    def _watch(self, limits: Limits) -> bytes | Death:
        """Waits for an answer that takes a while, and kills the child if it exceeds a limit."""
        called, started = False, self._clock()
        while (line := self._listener.line(_WATCH_SECONDS)) is None:
            if self._has_ended(block=False):
                raise EOFError  # A process that it started still holds the pipe open.
            if self._listener.is_marked and not called:
                # Restart the timeout: making the arguments may have had to start a driver.
                called, started = True, self._clock()
            growth = resident_bytes(self._pid) - resident_bytes(self._parent.pid)
            if growth > limits.megabytes << 20:
                message = f"killed for using more than {limits.megabytes} MB of memory"
                return self._fault(Fault.MEMORY, message)
            if self._clock() - started > limits.seconds:
                return self._fault(Fault.HANG, f"no answer within {limits.seconds:g} s")
        return line

    def _clock(self) -> float:
        """It stands still while the child waits for a core, so other workers cause no timeout."""
        return time.monotonic() - seconds_without_a_core(self._pid)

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
        if self._status is None:
            with contextlib.suppress(OSError):  # Windows raises for a process that has ended.
                os.kill(self._pid, _KILL)

    def _has_ended(self, block: bool) -> bool:
        if self._status is None:
            self._status = self._parent.status(self._pid, block)
        return self._status is not None


def _call_output(output: str) -> str:
    return output.rpartition(CALL_MARK)[2].strip()

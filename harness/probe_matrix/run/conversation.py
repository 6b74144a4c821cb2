"""The exchange with one worker, which goes on with a new process when that one dies.

The controller sends its settings, and the worker describes its build in a greeting. After that it
answers one cell after another, so the cell that it died on is the first without an answer.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from probe_matrix.checks.registry import ALL_CHECKS
from probe_matrix.core.cell import CellId, Loss, Probed
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.usage_error import InputError
from probe_matrix.errors.cleanup import scrub
from probe_matrix.run.options import ProbeOptions
from probe_matrix.run.process import WorkerCommand, WorkerLost, WorkerProcess
from probe_matrix.spec.recipes import RecipeData, device_notes

MAX_REPLACEMENTS = 8
_MAX_SENT = 96  # Enough cells to keep a worker busy, and few enough to fit into its pipe.
_STARTUP_SECONDS = 600
# A cell may take several calls, each with its controls and its confirmation.
_CALLS_PER_CELL = 30
_SECONDS_PER_TRANSFORM = 600  # More than the worker itself allows a compiler or an exporter.


class WorkerKeepsDying(Exception):
    """The worker has been replaced too many times, so the run should stop."""


WorkerFailure = InputError | WorkerKeepsDying


@dataclass(frozen=True)
class Refusal:
    """In place of a greeting: why the worker cannot probe."""

    reason: str


class Conversation:
    """Nothing here waits. Whoever holds it calls `exchange` for as long as it `is_waiting`."""

    def __init__(self, command: WorkerCommand, options: ProbeOptions) -> None:
        self.process: WorkerProcess | None = None
        self.greeting: Mapping[str, Any] | Refusal | None = None  # That of the first process.
        self.failure: WorkerFailure | None = None  # Why the cells in `asked` will get no answer.
        self.asked: deque[CellId] = deque()
        self._command, self._options = command, options
        self._recipes: Sequence[RecipeData] = ()
        self._is_introduced = False  # The present process has been sent the settings.
        self._is_ready = False  # And it has greeted us.
        self._sent = 0  # How many of `asked` it has been sent.
        self._silent_since = 0.0
        self._replacements = 0
        self._suspect: CellId | None = None  # The last process died on it.

    @property
    def is_waiting(self) -> bool:
        if self.failure:
            return False
        return bool(self.asked) or (self._is_introduced and not self._is_ready)

    def launch(self) -> WorkerProcess:
        if self.process is None:
            self.process = WorkerProcess(self._command)
        return self.process

    def introduce(self, recipes: Sequence[RecipeData]) -> None:
        if self._is_introduced:
            return
        self._recipes = recipes
        try:
            process = self.launch()
        except InputError as error:
            self._hear_greeting(Refusal(str(error)))
            return
        settings = {**asdict(self._options), "recipes": recipes, "device_notes": device_notes()}
        process.send_settings(settings)
        self._is_introduced, self._silent_since = True, time.monotonic()

    def ask(self, cell_ids: Iterable[CellId]) -> None:
        self.asked.extend(cell_ids)

    def exchange(self) -> list[Probed]:
        """Takes the answers that have arrived, and sends more cells if the worker needs them."""
        if not self.is_waiting:
            return []
        try:
            answers = self._receive()
        except WorkerLost as loss:
            answers = self._replace(str(loss))
        self.send()
        return answers

    def send(self) -> None:
        if self.failure or len(self.asked) == self._sent:
            return
        self.introduce(self._recipes)
        # Each write costs a switch between processes, so the pipe is topped up many at a time.
        if self._is_ready and self._sent <= _MAX_SENT // 2:
            if not self._sent:
                self._silent_since = time.monotonic()
            more = list(islice(self.asked, self._sent, _MAX_SENT))
            self.launch().send(more)
            self._sent += len(more)

    def close(self) -> None:
        """Ends the process. Another one starts if more cells are asked for."""
        self.asked.clear()
        self._end_process()

    def _receive(self) -> list[Probed]:
        if not self._is_introduced:
            return []
        messages = self.launch().answers()
        if not messages:
            self._require_sign_of_life()
            return []
        self._silent_since = time.monotonic()
        if not self._is_ready:
            self._hear_greeting(self._accepted(messages[0]))
            return []
        for _ in messages:
            self.asked.popleft()
        self._sent -= len(messages)
        self._suspect = None
        return [Probed.from_json(message, ALL_CHECKS) for message in messages]

    def _require_sign_of_life(self) -> None:
        if not self._is_ready:
            patience: float = _STARTUP_SECONDS
        elif self._sent:
            patience = 60 + _CALLS_PER_CELL * self._options.timeout
            patience += _SECONDS_PER_TRANSFORM * len(self._options.under)
        else:
            return
        if time.monotonic() > self._silent_since + patience:
            raise WorkerLost(f"the worker gave no answer within {patience:g} s")

    def _accepted(self, greeting: Mapping[str, Any]) -> Mapping[str, Any] | Refusal:
        if "error" in greeting:
            return Refusal(greeting["error"])
        # It would go on without the device, and its cells would be kept as answers.
        if lost := greeting["missing"].get(self._options.required):
            return Refusal(f"{self._options.required} is required, but {lost}")
        return greeting

    def _hear_greeting(self, greeting: Mapping[str, Any] | Refusal) -> None:
        if isinstance(greeting, Refusal):
            self._end_process()
            if self.greeting is not None:
                self.failure = InputError(f"cannot start a worker again: {greeting.reason}")
        else:
            self._is_ready = True
        if self.greeting is None:
            self.greeting = greeting

    def _replace(self, cause: str) -> list[Probed]:
        """Gives up on a cell if two processes in a row die on it. One may die of something else."""
        if not self._is_ready:
            modules = ", ".join(("torch", *self._command.imports))
            self._hear_greeting(Refusal(f"while importing {modules}, {cause}"))
            return []
        self._end_process()
        self._replacements += 1
        if self._replacements > MAX_REPLACEMENTS:
            self.failure = WorkerKeepsDying(
                f"the worker was replaced {MAX_REPLACEMENTS} times, and died again"
            )
        if self._suspect != self.asked[0]:
            self._suspect = self.asked[0]
            return []
        self._suspect = None
        lost = self.asked.popleft()
        cell = lost.cell(
            Status.INCONCLUSIVE,
            Evidence.EXECUTED,
            message=scrub(cause),
            reason=CellReason.WORKER_LOST,
        )
        return [Probed(cell, Loss.WORKER)]

    def _end_process(self) -> None:
        process, self.process = self.process, None
        self._is_introduced = self._is_ready = False
        self._sent = 0
        if process:
            process.close()

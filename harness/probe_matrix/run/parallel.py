"""Probes a list of cells with several workers at once, and can stop between any two cells."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from queue import Empty, SimpleQueue
from typing import Any

from probe_matrix.core.cell import CellId, Probed
from probe_matrix.core.usage_error import InputError
from probe_matrix.run.runner import LOOK_AHEAD, ProbeOptions, Runner, WorkerKeepsDying

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 2  # How long a worker gets to finish its cell. It dies with this process anyway.


@dataclass(frozen=True)
class Crew:
    """How many workers probe, in which interpreter, and what they are told."""

    python: str
    imports: Sequence[str]
    recipes: Sequence[Mapping[str, Any]]
    options: ProbeOptions
    size: int = 1

    def runner(self, slot: int = 0) -> Runner:
        return Runner(self.python, self.imports, replace(self.options, slot=slot))

    def with_options(self, **changes: Any) -> Crew:
        return replace(self, options=replace(self.options, **changes))


class ParallelSweep:
    """Each worker has a thread, which takes the next operator's cells when it has none left.

    An operator's cells stay together, because they share their controls. The threads only wait for
    their workers, and all else happens in the thread that calls `next_cell`.
    """

    def __init__(self, crew: Crew, cell_ids: Sequence[CellId]) -> None:
        self.errors: list[str] = []  # Why a worker gave up. Its operator's other cells are left.
        self._crew = crew
        self._waiting = deque(list(run) for _, run in groupby(cell_ids, key=lambda it: it.op))
        self._answers: SimpleQueue[Probed] = SimpleQueue()
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._work, args=(slot,), daemon=True)
            for slot in range(min(crew.size, len(self._waiting)))
        ]

    @contextmanager
    def running(self) -> Iterator[None]:
        for thread in self._threads:
            thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            end = time.monotonic() + _GRACE_SECONDS
            for thread in self._threads:
                thread.join(max(end - time.monotonic(), 0))

    @property
    def has_ended(self) -> bool:
        return not any(it.is_alive() for it in self._threads) and self._answers.empty()

    def next_cell(self) -> Probed | None:
        """None if no cell arrives within a moment."""
        try:
            return self._answers.get(timeout=_POLL_SECONDS)
        except Empty:
            return None

    def _work(self, slot: int) -> None:
        try:
            with closing(self._crew.runner(slot)) as runner:
                runner.start(self._crew.recipes)
                for cell_id, upcoming in self._agenda():
                    self._answers.put(runner.probe(cell_id, upcoming))
        except (InputError, WorkerKeepsDying) as error:
            self.errors.append(str(error))

    def _agenda(self) -> Iterator[tuple[CellId, Sequence[CellId]]]:
        while True:
            try:
                cell_ids = self._waiting.popleft()
            except IndexError:
                return
            for following, cell_id in enumerate(cell_ids, 1):
                if self._stopping.is_set():
                    return
                yield cell_id, cell_ids[following : following + LOOK_AHEAD]

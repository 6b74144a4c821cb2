"""The one loop that probes cells, for the plugin, `record`, `gpu` and `bisect`.

The cells wait in one line. Whichever worker has the least to do gets the next operator, with all of
its cells, because those share their controls. Each worker is kept some way ahead, so that it does
not stand still while the caller handles an answer. Cells that are compiled or exported take far
longer than their controls, so they are handed out a few at a time, whatever their operator.

There is no thread. The pipes are served whenever the caller comes for a cell, so an interrupt
reaches the caller wherever it is, and nothing goes on behind its back.
"""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from probe_matrix.core.cell import CellId, Probed
from probe_matrix.run.capacity import has_slow_cells, workers_for_cells
from probe_matrix.run.conversation import WorkerFailure
from probe_matrix.run.crew import Crew
from probe_matrix.run.process import wait_for_output
from probe_matrix.run.runner import Runner

MAX_IDLE_CREWS = 6  # Each idle worker keeps torch in memory. A closed one restarts when needed.
STORING_SECONDS = 0.0001  # What a caller spends on a cell that it only writes down.

_MAX_BACKLOG = 128  # The cells that a worker is given in advance.
_MAX_SLOW_BACKLOG = 8
# How far each worker may get beyond a cell that hangs. A run that is stopped loses these answers.
_MAX_UNTAKEN = 1024
_TURN_SECONDS = 0.005  # While the caller is behind, the pipes are served this often.
# While it keeps up, it naps for about this many answers. To be woken for each one would cost more
# than a quick cell does. The long ones among them still fit into a pipe.
_ANSWERS_PER_NAP = 16
_SHORTEST_NAP, _LONGEST_NAP = 0.0005, 0.032
_WAIT_SECONDS = 0.1


class Sweep:
    """No cell is called before it is allowed or taken. The crews are the caller's to close.

    A cell is in one of four places: `_line`, a runner's backlog, `_answers` or `_abandoned`.
    """

    def __init__(
        self,
        crews: Mapping[str, Crew],
        expected: Sequence[CellId],
        workers: int | None,
        handling_seconds: float = STORING_SECONDS,
    ) -> None:
        """`crews` are by environment. The `expected` cells decide which workers are started.

        With None for `workers`, their number is chosen, and the crews have to have been started.
        """
        self.failures: list[WorkerFailure] = []  # Why workers gave up. The others go on.
        self._crews, self._workers, self._handling_seconds = crews, workers, handling_seconds
        self._unstaffed: dict[str, list[CellId]] = defaultdict(list)
        for cell_id in expected:
            self._unstaffed[cell_id.environment].append(cell_id)
        self._line: deque[list[CellId]] = deque()
        self._cells_in_line = 0
        self._allowed: set[CellId] = set()  # Until they are taken.
        self._answers: dict[CellId, Probed] = {}
        self._abandoned: dict[CellId, WorkerFailure] = {}
        self._active: list[Crew] = []  # The last is the one whose cells are being handed out.
        self._seats = 1  # How many runners may be busy at once, in all environments together.
        self._next_turn = 0.0
        self._nap = _SHORTEST_NAP

    @property
    def notes(self) -> list[str]:
        """What a user should know of the workers, although no cell was lost by it."""
        return list(dict.fromkeys(note for crew in self._crews.values() for note in crew.notes))

    def allow(self, cell_ids: Iterable[CellId]) -> None:
        """These cells may be probed from now on, in this order."""
        new = [it for it in dict.fromkeys(cell_ids) if it not in self._allowed]
        self._allowed.update(new)
        self._cells_in_line += len(new)
        for _, cells in groupby(new, key=lambda it: (it.environment, it.op)):
            self._line.append(list(cells))
        self._next_turn = 0.0  # The workers may be idle.

    def take(self, cell_id: CellId) -> Probed:
        """Waits for this cell. Raises the failure of its worker, if that has given up."""
        if cell_id not in self._allowed:
            self._line.appendleft([cell_id])
            self._cells_in_line += 1
            self._allowed.add(cell_id)
        if cell_id not in self._answers or time.monotonic() > self._next_turn:
            self._turn()
        while cell_id not in self._answers:
            if cell_id in self._abandoned:
                raise self._abandoned[cell_id]
            self._wait()
            self._turn(is_awaited=True)
        self._allowed.remove(cell_id)
        return self._answers.pop(cell_id)

    def rounds(self) -> Iterator[list[Probed]]:
        """The allowed cells as they arrive, in any order. A round is brief, and may be empty."""
        while len(self._allowed) > len(self._abandoned):
            self._wait()
            self._turn()
            arrived, self._answers = self._answers, {}
            self._allowed.difference_update(arrived)
            yield list(arrived.values())

    def _runners(self) -> list[Runner]:
        return [runner for crew in self._active for runner in crew.runners]

    def _wait(self) -> None:
        runners = self._runners()
        backlogs = [runner.backlog for runner in runners if runner.backlog]
        if backlogs and min(backlogs) > 2 * _ANSWERS_PER_NAP:
            time.sleep(self._nap)
        wait_for_output([process for it in runners for process in it.awaited()], _WAIT_SECONDS)

    def _turn(self, is_awaited: bool = False) -> None:
        before = len(self._answers)
        for crew in self._active:
            for probed in crew.exchange():
                self._answers[probed.cell.id] = probed
            self._write_off_failed(crew)
        self._adjust_nap(len(self._answers) - before)
        self._retire_idle_crews()
        # Answers that the caller never takes must not hold up the one that it is waiting for.
        is_stuck = is_awaited and not any(it.backlog for it in self._runners())
        if is_stuck or len(self._answers) < _MAX_UNTAKEN * self._seats:
            self._hand_out()
        self._next_turn = time.monotonic() + _TURN_SECONDS

    def _adjust_nap(self, arrived: int) -> None:
        if arrived > _ANSWERS_PER_NAP:
            self._nap = max(self._nap / 2, _SHORTEST_NAP)
        elif arrived:
            self._nap = min(self._nap * 1.25, _LONGEST_NAP)

    def _write_off_failed(self, crew: Crew) -> None:
        for runner in crew.members[:]:
            if failure := runner.failure:
                self.failures.append(failure)
                self._abandoned.update(dict.fromkeys(runner.unanswered(), failure))
                crew.dismiss(runner)

    def _retire_idle_crews(self) -> None:
        for crew in self._active[:-1]:
            if not any(runner.backlog for runner in crew.members):
                self._active.remove(crew)
                crew.shrink()
                if len(self._crews) > MAX_IDLE_CREWS:
                    crew.close()

    def _hand_out(self) -> None:
        while self._line:
            cells = self._line[0]
            crew = self._activate(cells[0].environment)
            if crew.runners:
                runner = self._free_runner(crew)
                if runner is None:
                    break
                portion = max(1, self._share(crew))
                if has_slow_cells(crew.briefing.options) and len(cells) > portion:
                    self._line[0] = cells[portion:]
                    cells = cells[:portion]
                    self._line.appendleft(cells)
                runner.ask(cells)
            else:
                self._abandoned.update(dict.fromkeys(cells, self.failures[-1]))
            self._line.popleft()
            self._cells_in_line -= len(cells)
        for runner in self._runners():
            runner.send()

    def _activate(self, environment: str) -> Crew:
        crew = self._crews[environment]
        if self._active[-1:] == [crew]:
            return crew
        self._active = [*(it for it in self._active if it is not crew), crew]
        if expected := self._unstaffed.pop(environment, None):
            self._staff(crew, expected)
        return crew

    def _staff(self, crew: Crew, expected: Sequence[CellId]) -> None:
        size = self._workers
        if size is None:
            build = crew.first.build()
            size = workers_for_cells(expected, build, crew.briefing.options, self._handling_seconds)
        self._seats = size
        portions = len({cell_id.op for cell_id in expected})
        if has_slow_cells(crew.briefing.options):
            portions = len(expected)
        crew.staff(min(size, portions), any(it.device == "cuda" for it in expected))

    def _free_runner(self, crew: Crew) -> Runner | None:
        # Workers that were asked for by number all take part, even in a short run.
        if not crew.members or (self._workers and crew.is_starting):
            return None
        runner = min(crew.members, key=lambda it: it.backlog)
        if not runner.backlog:
            busy = sum(bool(it.backlog) for it in self._runners())
            return runner if busy < self._seats else None
        return runner if runner.backlog < self._share(crew) else None

    def _share(self, crew: Crew) -> int:
        """A runner with fewer cells than this is given more."""
        share = _MAX_SLOW_BACKLOG if has_slow_cells(crew.briefing.options) else _MAX_BACKLOG
        if len(crew.runners) > 1:
            # The shares shrink towards the end, so that the workers finish together.
            share = min(share, self._cells_in_line // (2 * len(crew.runners)))
        return share


def probe_all(
    crews: Mapping[str, Crew], cell_ids: Sequence[CellId], workers: int | None
) -> Iterator[Probed]:
    """Each cell as it arrives. Raises the failure of the first worker that gives up."""
    sweep = Sweep(crews, cell_ids, workers)
    sweep.allow(cell_ids)
    for arrived in sweep.rounds():
        yield from arrived
        if sweep.failures:
            raise sweep.failures[0]

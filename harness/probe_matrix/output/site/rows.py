"""An operator's cells in every build, column by column.

A call mostly fares the same from one release to the next. So each row is cut into stretches of
builds whose cells are alike, and whatever is worked out of a cell is worked out once for them all.
A set of builds is a number, with a bit for each.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from probe_matrix.checks.registry import Check
from probe_matrix.compare.essence import essence_of_call, essence_of_checks
from probe_matrix.core.cell import Cell
from probe_matrix.lookup.availability import is_absent
from probe_matrix.output.site.numbering import Numbering
from probe_matrix.output.site.survey import SiteColumn, SiteSurvey

_OUTCOME = slice(Cell._fields.index("engine"), None)


class Stretch(NamedTuple):
    cell: Cell  # As the newest of these builds has it, without its environment.
    builds: int
    essence: int  # Within one operator, it is the same for stretches whose cells are alike.


@dataclass(frozen=True)
class CellRow:
    column: SiteColumn
    cells: Sequence[Cell | None]  # For each build.
    stretches: Sequence[Stretch]
    absent: int  # The builds that have the column, and no cell here because they lack the operator.


@dataclass(frozen=True)
class OperatorRows:
    op: str
    cells: Sequence[Sequence[Cell]]  # For each build.
    rows: Sequence[CellRow]
    lacking: int  # The builds that lack the operator.

    @property
    def probed(self) -> int:
        """The builds that have a cell of it."""
        return sum(1 << place for place, cells in enumerate(self.cells) if cells)


def read_operators(survey: SiteSurvey, ops: Sequence[str]) -> Iterator[OperatorRows]:
    cells: dict[str, list[list[Cell]]] = {op: [[] for _ in survey.builds] for op in ops}
    for source in survey.sources:
        places = {
            build.environment.id: place
            for place, build in enumerate(survey.builds)
            if build.source.name == source.name
        }
        for cell in source.cells_of(ops):
            cells[cell.op][places[cell.environment]].append(cell)
    having: dict[tuple[str, str], int] = defaultdict(int)
    for place, build in enumerate(survey.builds):
        for key, dtype, _ in build.targets:
            having[key, dtype] |= 1 << place
    for op in ops:
        yield _operator(survey, op, cells.pop(op), having)


def _operator(
    survey: SiteSurvey, op: str, cells: Sequence[Sequence[Cell]], having: dict[tuple[str, str], int]
) -> OperatorRows:
    lacking = implied = 0
    by_place: dict[tuple[str, str], list[tuple[int, Cell]]] = defaultdict(list)
    for place, own in enumerate(cells):
        if is_absent(own) or (not own and op in survey.absences[place]):
            lacking |= 1 << place
            implied |= 0 if own else 1 << place
        for cell in own:
            by_place[cell.key, cell.dtype].append((place, cell))

    essences, rows = _Essences(), []
    for column in survey.columns:
        chosen: list[Cell | None] = [None] * len(cells)
        for place, cell in by_place.get(column[:2], ()):
            if cell.engine in (None, column.engine or survey.builds[place].default_engine):
                chosen[place] = cell
        if any(chosen):
            absent = implied & having[column[:2]]
            rows.append(CellRow(column, chosen, essences.stretches(chosen), absent))
    return OperatorRows(op, cells, rows, lacking)


class _Essences:
    def __init__(self) -> None:
        self._numbers = Numbering()
        self._by_outcome: dict[Hashable, int] = {}

    def stretches(self, cells: Sequence[Cell | None]) -> list[Stretch]:
        builds: dict[int, int] = defaultdict(int)
        newest: dict[int, Cell] = {}
        for place, cell in enumerate(cells):
            if cell:
                outcome = cell[_OUTCOME]
                essence = self._by_outcome.get(outcome)
                if essence is None:
                    essence = self._by_outcome[outcome] = self._numbers[_essence(cell)]
                builds[essence] |= 1 << place
                newest[essence] = cell
        return [
            Stretch(newest[essence]._replace(environment=""), own, essence)
            for essence, own in builds.items()
        ]


def _essence(cell: Cell) -> Hashable:
    """What a comparison reads, and what a mark says besides."""
    values = cell.check(Check.VALUES) if cell.checks else None
    return essence_of_call(cell), essence_of_checks(cell), cell.works_with, values

"""The marks of the table: for each operator and column, how it looks in every build.

A file has the columns of one key. The page itself has only those of its first view, for the newest
build, so that it does not grow with the number of releases.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

from probe_matrix.compare.check_rules import has_stopped_passing
from probe_matrix.compare.rules import was_never_built
from probe_matrix.compare.transform_rules import judge_transform
from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import base_name, is_python_call, split_op
from probe_matrix.core.status import Status
from probe_matrix.lookup.checked import doubts_from
from probe_matrix.lookup.method import Method, dispatchers_differ
from probe_matrix.output.site import looks
from probe_matrix.output.site.looks import Look
from probe_matrix.output.site.numbering import Numbering, members, runs_of
from probe_matrix.output.site.rows import CellRow, OperatorRows
from probe_matrix.output.site.survey import SiteColumn


class LookHistory(NamedTuple):
    runs: tuple[tuple[int, Look], ...]  # Each look, from the first build that has it.
    changes: tuple[int, ...]  # The builds in which the call fares otherwise than in the one before.
    has_ever_changed: bool  # Since the operator was added.

    def at(self, build: int) -> Look:
        return next(look for first, look in reversed(self.runs) if first <= build)


Histories = dict[SiteColumn, LookHistory]


def histories_of(family: Sequence[OperatorRows]) -> dict[str, Histories]:
    """`family` are the overloads of one operator, or a Python call with its modes."""
    found = {operator.op: _histories(operator) for operator in family}
    default = base_name(family[0].op)
    if is_python_call(default) and default in found and len(found) > 1:
        builds = range(len(family[0].cells))
        for column, history in found[default].items():
            modes = [
                (split_op(op)[2], own[column])
                for op, own in found.items()
                if op != default and column in own
            ]
            combined = (
                looks.beside_modes(history.at(at), [(mode, it.at(at)) for mode, it in modes])
                for at in builds
            )
            found[default][column] = history._replace(runs=runs_of(combined))
    return found


def _histories(operator: OperatorRows) -> Histories:
    histories = {}
    for row in operator.rows:
        histories[row.column] = _in_eager_mode(row)
        tried = {result.transform for it in row.stretches for result in it.cell.under}
        for transform in tried:
            histories[row.column._replace(transform=transform.value)] = _under(row, transform)
    return histories


def _spread(row: CellRow, of_stretches: Iterable[Look]) -> tuple[tuple[int, Look], ...]:
    shown = [looks.NOT_PROBED] * len(row.cells)
    for place in members(row.absent):
        shown[place] = looks.ABSENT
    for stretch, look in zip(row.stretches, of_stretches, strict=True):
        for place in members(stretch.builds):
            shown[place] = look
    return runs_of(shown)


def _in_eager_mode(row: CellRow) -> LookHistory:
    doubts = doubts_from(result for it in row.stretches for result in it.cell.checks)
    runs = _spread(row, [looks.look_of(it.cell, doubts) for it in row.stretches])
    # None stands for a build that lacks the operator.
    known: dict[int, Cell | None] = dict.fromkeys(members(row.absent))
    for stretch in row.stretches:
        cell = None if stretch.cell.status is Status.ABSENT else stretch.cell
        known |= dict.fromkeys(members(stretch.builds), cell)
    changes = [
        new
        for old, new in pairwise(sorted(known))
        if new == old + 1 and known[old] is not known[new] and _differ(known[old], known[new])
    ]
    present = [it.cell for it in row.stretches if it.cell.status is not Status.ABSENT]
    arrival = min((place for place, cell in known.items() if cell), default=len(row.cells))
    is_removed = any(place > arrival and cell is None for place, cell in known.items())
    has_changed = is_removed or any(_differ(*pair) for pair in combinations(present, 2))
    return LookHistory(runs, tuple(changes), has_changed)


def _differ(one: Cell | None, other: Cell | None) -> bool:
    """Whether PyTorch has changed, and not only what is known of it."""
    if one is None or other is None:
        return True
    if was_never_built(one, other) or was_never_built(other, one):
        return False
    if Method.of(one) is not Method.of(other):
        return dispatchers_differ(one, other)
    if (one.status, one.fallback) != (other.status, other.fallback):
        return True
    for result in one.checks:
        twin = other.check(result.check)
        if twin and (has_stopped_passing(result, twin) or has_stopped_passing(twin, result)):
            return True
    return False


def _under(row: CellRow, transform: str) -> LookHistory:
    def look(cell: Cell) -> Look:
        result = cell.result_under(transform)
        return looks.look_under(result) if result else looks.NOT_PROBED

    tried = {
        place: result
        for place, cell in enumerate(row.cells)
        if cell and (result := cell.result_under(transform))
    }
    pairs = [(old, new) for old, new in pairwise(tried) if judge_transform(tried[old], tried[new])]
    changes = tuple(new for old, new in pairs if new == old + 1)
    return LookHistory(_spread(row, [look(it.cell) for it in row.stretches]), changes, bool(pairs))


class HistoryTable:
    """Numbers histories, their looks and the words of those. sheets.js reads it."""

    def __init__(self) -> None:
        self._histories = Numbering({((0, 0), (), False): 0})  # Never probed.
        self._looks = Numbering({looks.NOT_PROBED: 0})

    def number(self, history: LookHistory) -> int:
        runs = [number for first, look in history.runs for number in (first, self._looks[look])]
        return self._histories[tuple(runs), history.changes, history.has_ever_changed]

    def to_json(self) -> dict[str, Any]:
        words = Numbering()
        all_looks: list[Any] = list(self._looks)
        numbered = [[words[text] for text in look] for look in all_looks]
        return {"words": list(words), "looks": numbered, "histories": list(self._histories)}


def sheet(
    ops: Sequence[str], histories: Mapping[str, Histories], columns: Iterable[SiteColumn]
) -> dict[str, Any]:
    table = HistoryTable()
    numbers = {
        column.name: [
            table.number(history) if (history := histories[op].get(column)) else 0 for op in ops
        ]
        for column in columns
    }
    return {**table.to_json(), "columns": numbers}


def only_in(
    build: int, histories: Mapping[str, Histories], columns: Sequence[SiteColumn]
) -> dict[str, Histories]:
    """What a sheet needs for one build. It claims the same of every other."""
    narrowed: dict[str, Histories] = defaultdict(dict)
    for op, own in histories.items():
        for column in columns:
            if column in own:
                narrowed[op][column] = LookHistory(((0, own[column].at(build)),), (), False)
    return narrowed

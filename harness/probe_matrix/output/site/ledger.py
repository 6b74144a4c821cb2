"""The differences between every two builds, by the rules of `diff`.

A cell's row has few stretches, so each of them is compared with each later one. An entry then holds
for any old build of the one set, and any new build of the other. The page only has to choose the
entries for its two builds, and count them. tests/output/site/test_shipped.py holds them to `diff`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from probe_matrix.compare.comparison import NOT_RUN, CellDifference, between
from probe_matrix.compare.essence import essence_of_environment
from probe_matrix.compare.gaps import BlindSpot
from probe_matrix.compare.rules import judge_arrival, was_never_built
from probe_matrix.compare.ruling import Impact
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.results import Environment, absent_cell
from probe_matrix.core.status import Status
from probe_matrix.lookup.method import Method
from probe_matrix.output.site.coverage import BuildPair, Coverage, LedgerTotals, neighbours
from probe_matrix.output.site.differences import DifferenceText, text_of
from probe_matrix.output.site.numbering import Numbering, members
from probe_matrix.output.site.rows import CellRow, OperatorRows, Stretch
from probe_matrix.output.site.survey import Absence, SiteSurvey

# An operator, what is said of it, and the builds before, after, and once it is mended.
_Entry = tuple[str, DifferenceText, int, int, int]


class _Side(NamedTuple):
    """A stretch, or a part of one in whose builds the rules see the same environment."""

    builds: int
    environment: Environment
    absence: Absence | None


def _may_precede(old: int, new: int) -> bool:
    """Whether the first of the builds `old` is older than the last of `new`."""
    return (old & -old).bit_length() < new.bit_length()


class Ledger:
    """Takes some of the operators."""

    def __init__(self, survey: SiteSurvey) -> None:
        self._survey, self._neighbours = survey, neighbours(survey)
        self._alike: dict[Hashable, int] = defaultdict(int)
        self._answered: dict[tuple[str, str], int] = defaultdict(int)
        for place, build in enumerate(survey.builds):
            self._alike[essence_of_environment(build.environment)] |= 1 << place
            for target in build.answered:
                self._answered[target] |= 1 << place
        self._coverage: dict[tuple[int, int], Coverage] = defaultdict(Coverage)
        self._regressions: dict[BuildPair, list[CellDifference]] = defaultdict(list)
        self._entries: dict[_Entry, list[str]] = defaultdict(list)

    def add(self, operator: OperatorRows) -> None:
        everywhere = (1 << len(operator.cells)) - 1
        gone = operator.lacking & ~operator.probed
        asked = sum(
            1 << place for place, ops in enumerate(self._survey.asked) if operator.op in ops
        )
        for row in operator.rows:
            empty = everywhere & ~sum(it.builds for it in row.stretches)
            answered = self._answered[row.column[:2]]
            self._add_row(row, gone, empty & ~gone, answered, asked)

    def _add_row(self, row: CellRow, gone: int, unprobed: int, answered: int, asked: int) -> None:
        """The builds `gone` lack the operator, and those `unprobed` only have no cell here."""
        first = row.stretches[0].cell
        absent = absent_cell(self._survey.builds[0].environment, *first[1:5])
        found: dict[tuple[DifferenceText, int, int], int] = defaultdict(int)

        unanswered: dict[tuple[int, int], Cell] = {}  # A cell counts once for all its checks.

        def note(difference: CellDifference, old: int, new: int) -> None:
            if difference.kind is Impact.CHANGE and difference.has_lost_answer:
                unanswered[old, new] = difference.cell
            wording = text_of(difference)
            self._count(difference, wording.group, old, new)
            is_loss = difference.kind is Impact.REGRESSION
            found[wording, new, self._mended(difference, row) if is_loss else 0] |= old

        own = self._own_stretches(row)
        for new in own:
            for old in row.stretches:
                if _may_precede(old.builds, new.builds):
                    for difference, before, after in self._compared(old, new):
                        note(difference, before, after)
            if _may_precede(gone, new.builds):
                self._coverage[gone, new.builds].compared += not was_never_built(absent, new.cell)
                environment = self._environment(new.builds)
                if ruling := judge_arrival(absent, new.cell, environment):
                    note(CellDifference(*ruling, absent, new.cell, "", ""), gone, new.builds)
            if _may_precede(unprobed, new.builds):
                self._coverage[unprobed, new.builds].uncompared += 1
                self._coverage[unprobed, new.builds].gaps.add(BlindSpot.ONLY_NEW, [new.cell])
        for old in own:
            if _may_precede(old.builds, gone & answered):
                removed = Stretch(absent._replace(engine=old.cell.engine), gone & answered, -1)
                for difference, before, after in self._compared(old, removed):
                    note(difference, before, after)
            left = unprobed & answered & asked
            if _may_precede(old.builds, left) and old.cell.status is not Status.ABSENT:
                self._coverage[old.builds, left].gaps.add(BlindSpot.ONLY_OLD, [old.cell])
                note(CellDifference(*NOT_RUN, old.cell, None, "", ""), old.builds, left)

        for builds, cell in unanswered.items():
            self._coverage[builds].gaps.add(BlindSpot.UNANSWERED, [cell])
        merged: dict[tuple[DifferenceText, int, int], int] = defaultdict(int)
        for (wording, after, mended), before in found.items():
            merged[wording, before, mended] |= after
        for (wording, before, mended), after in merged.items():
            self._entries[first.op, wording, before, after, mended].append(row.column.name)

    def _own_stretches(self, row: CellRow) -> Sequence[Stretch]:
        """The row of another engine also has cells that the default's row has."""
        if not row.column.engine:
            return row.stretches
        builds = self._survey.builds
        others = sum(1 << at for at, it in enumerate(builds) if row.column in it.columns)
        own = (it._replace(builds=it.builds & others) for it in row.stretches if it.cell.engine)
        return [it for it in own if it.builds]

    def _compared(self, old: Stretch, new: Stretch) -> Iterator[tuple[CellDifference, int, int]]:
        coverage = self._coverage[old.builds, new.builds]
        coverage.compared += not was_never_built(old.cell, new.cell)
        coverage.gaps.add_pair(old.cell, new.cell)
        coverage.transform_gaps.add_pair(old.cell, new.cell)
        if old.essence == new.essence:
            return
        for before, after in product(self._sides(old), self._sides(new)):
            if _may_precede(before.builds, after.builds):
                for it in between(old.cell, new.cell, before.environment, after.environment):
                    if after.absence:
                        it = it._replace(**after.absence._asdict())
                    yield it, before.builds, after.builds

    def _sides(self, stretch: Stretch) -> list[_Side]:
        cell, builds, _ = stretch
        if cell.status is Status.ABSENT:
            parts: dict[Absence, int] = defaultdict(int)
            for place in members(builds):
                parts[self._survey.absences[place].get(cell.op, Absence(True))] |= 1 << place
            return [_Side(it, self._environment(it), how) for how, it in parts.items()]
        alike = (1 << it for it in members(builds)) if cell.under else self._alike.values()
        shared = filter(None, (builds & it for it in alike))
        return [_Side(it, self._environment(it), None) for it in shared]

    def _environment(self, builds: int) -> Environment:
        return self._survey.builds[builds.bit_length() - 1].environment

    def _count(self, difference: CellDifference, group: str, old: int, new: int) -> None:
        self._coverage[old, new].groups[group] += 1
        if difference.kind is Impact.REGRESSION:
            for pair in self._neighbours:
                if old >> pair[0] & 1 and new >> pair[1] & 1:
                    release = self._survey.builds[pair[1]].release
                    self._regressions[pair].append(difference._replace(new_release=release))

    def _mended(self, loss: CellDifference, row: CellRow) -> int:
        """The builds that show the call to be as good again as it was before the regression."""
        builds = 0
        for cell, own, _ in row.stretches:
            if _is_good_again(loss, cell):
                environment = self._environment(own)
                differences = between(loss.old, cell, environment, environment)
                losses = [it for it in differences if it.kind is Impact.REGRESSION]
                if not any((it.check, it.under) == (loss.check, loss.under) for it in losses):
                    builds |= own
        return builds

    def totals(self) -> LedgerTotals:
        by_pair: dict[BuildPair, Coverage] = defaultdict(Coverage)
        for (before, after), coverage in self._coverage.items():
            for old, new in product(members(before), members(after)):
                if old < new:
                    by_pair[old, new].update(coverage)
        return LedgerTotals(dict(by_pair), dict(self._regressions))

    def to_json(self, has_regressions: bool) -> dict[str, Any] | None:
        """Those, or else all other entries. ledger.js reads it."""
        values, wordings, entries = Numbering(), Numbering(), []
        for (op, wording, *sets), columns in self._entries.items():
            if (wording.group == Impact.REGRESSION) == has_regressions:
                builds = (values[f"{it:b}"[::-1]] for it in sets)
                entries += [self._survey.op_numbers[op], wordings[wording], *builds]
                entries.append(values[tuple(columns)])
        all_wordings: list[Any] = list(wordings)
        numbered = [[values[it] for it in wording] for wording in all_wordings]
        return (
            {"values": list(values), "wordings": numbered, "entries": entries} if entries else None
        )


def _is_good_again(loss: CellDifference, cell: Cell) -> bool:
    if loss.under:
        before, now = loss.old_under, cell.result_under(loss.under)
        return bool(before and now and (now.outcome, now.reason) == (before.outcome, before.reason))
    if loss.check and loss.new_result:
        result = cell.check(loss.check)
        is_passed = result is not None and result.outcome is Outcome.PASSED
        return bool(result and is_passed and result.could_have_found(loss.new_result))
    if cell.status is Status.OK:
        return True
    # A call that was not executed does not show that one which was is mended.
    if Method.of(loss.cell) is Method.EXECUTED:
        return False
    return Method.of(cell) is Method.of(loss.old) and cell.status is loss.old.status

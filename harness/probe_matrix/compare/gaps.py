"""Says what a comparison did not look at, so that "no regressions" is not taken to cover it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum

from probe_matrix.checks.registry import Check
from probe_matrix.compare.check_rules import is_wrong_in_another_way, summaries_of
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.status import NO_VERDICT, Evidence, Status
from probe_matrix.core.text import count
from probe_matrix.lookup.method import Method


class BlindSpot(Enum):
    """Each value is the sentence for it, where `cells` is their number and an example."""

    ONLY_NEW = "Only in {new}, so not compared: {cells}."
    ONLY_OLD = "Only in {old}, so not compared: {cells}."
    NOT_BUILT_BEFORE = "The backend was not built in {old}, so not compared: {cells}."
    UNANSWERED = (
        "Ran in {old}, but without a verdict in {new}, so a fault there raises no alert: {cells}."
    )
    DRY_RUN_ONLY_OLD = (
        "Tried in a dry run in {old}, but only derived in {new}: {number}. There a lost kernel "
        "raises an alert, but a call that is no longer accepted does not."
    )
    DRY_RUN_ONLY_NEW = (
        "Tried in a dry run in {new}, but only derived in {old}: {number}. There a lost kernel "
        "raises an alert, but a call that is no longer accepted does not."
    )
    CHECKS_ONLY_OLD = "Checks that {old} has were not made in {new}: {cells}."
    CHECKS_ONLY_NEW = "Checks that {new} has were not made in {old}: {cells}."
    OLDER_CHECKS_IN_OLD = (
        "Checked less closely in {old}, so a fault that only the newer checks find is listed as "
        "newly found, and raises no alert: {number}."
    )
    OLDER_CHECKS_IN_NEW = (
        "Checked less closely in {new}, so a fault that only the newer checks find cannot show "
        "there: {number}."
    )
    UNCHECKED = "Neither side made checks, so a wrong result raises no alert: {number}."
    NOT_SUMMARISED = (
        "The numbers that the calls return are not in both {old} and {new}, so a result that "
        "changes together with its reference raises no alert: {number}."
    )
    NO_NUMBERS = (
        "Returns something random, unset or opaque, whose elements were not compared: {cells}."
    )
    OTHER_CALLS = (
        "Called with other arguments than in {old}, so the results were not compared: {cells}."
    )
    STILL_WRONG = (
        "Wrong on both sides, with another result than in {old}. That may be stray memory, so it "
        "raises no alert: {number}."
    )


class Gaps:
    """Counts the cells of each blind spot, and keeps the first of them as its example."""

    def __init__(self) -> None:
        self._counts: Counter[BlindSpot] = Counter()
        self._examples: dict[BlindSpot, Cell] = {}

    def add(self, gap: BlindSpot, cells: Iterable[Cell]) -> None:
        for cell in cells:
            self._counts[gap] += 1
            if gap not in self._examples or cell.order < self._examples[gap].order:
                self._examples[gap] = cell

    def update(self, other: Gaps) -> None:
        """Adds the cells that `other` has counted."""
        for gap, example in other._examples.items():
            self.add(gap, [example])
            self._counts[gap] += other._counts[gap] - 1

    def add_pair(self, old: Cell, new: Cell) -> None:
        """Counts the pair wherever it is compared only in part, or not at all."""
        if old.status is Status.NOT_BUILT:
            if new.status not in (Status.NOT_BUILT, Status.ABSENT):
                self.add(BlindSpot.NOT_BUILT_BEFORE, [new])
        elif old.status is Status.OK and new.status is Status.OK:
            for gap in _gaps_of_results(old, new):
                self.add(gap, [new])
            if old.checks and new.checks and _has_no_numbers(old):
                self.add(BlindSpot.NO_NUMBERS, [old])
        elif old.evidence is Evidence.DRY_RUN and _is_only_derived(new):
            self.add(BlindSpot.DRY_RUN_ONLY_OLD, [new])
        elif new.evidence is Evidence.DRY_RUN and _is_only_derived(old):
            self.add(BlindSpot.DRY_RUN_ONLY_NEW, [new])

    def sentences(self, old_name: str, new_name: str) -> list[str]:
        gaps = [gap for gap in BlindSpot if self._counts[gap] and gap is not BlindSpot.NO_NUMBERS]
        return [self._sentence(gap, old_name, new_name) for gap in gaps]

    def notes(self) -> list[str]:
        """On the calls whose results no run can compare, if there are any."""
        if not self._counts[BlindSpot.NO_NUMBERS]:
            return []
        return [self._sentence(BlindSpot.NO_NUMBERS, "", "")]

    def _sentence(self, gap: BlindSpot, old_name: str, new_name: str) -> str:
        first, cells = self._examples[gap], self._counts[gap]
        number = count(cells, "cell")
        listed = cells_text(cells, first)
        return gap.value.format(old=old_name, new=new_name, number=number, cells=listed)


def cells_text(number: int, first: Cell) -> str:
    example = f"{first.op} on {first.key} with {first.dtype}"
    return f"{count(number, 'cell')}, {'such as ' if number > 1 else ''}{example}"


def has_lost_verdict(old: Cell, new: Cell | None) -> bool:
    """Whether a call ran before, and nothing shows whether it still does."""
    if old.status is not Status.OK or new is None:
        return False
    return new.status in NO_VERDICT or new.evidence is not Evidence.EXECUTED


def _gaps_of_results(old: Cell, new: Cell) -> Iterator[BlindSpot]:
    if not (old.checks or new.checks):
        yield BlindSpot.UNCHECKED
        return
    before, after = ({it.check for it in cell.checks} for cell in (old, new))
    if before - after:
        yield BlindSpot.CHECKS_ONLY_OLD
    if after - before:
        yield BlindSpot.CHECKS_ONLY_NEW
    had, has = _edition(old), _edition(new)
    if had and has and had != has:
        yield BlindSpot.OLDER_CHECKS_IN_OLD if had < has else BlindSpot.OLDER_CHECKS_IN_NEW
    if old.summaries and new.summaries:
        if old.summaries != new.summaries and _has_other_calls(old, new):
            yield BlindSpot.OTHER_CALLS
        if old.summaries != new.summaries and is_wrong_in_another_way(old, new):
            yield BlindSpot.STILL_WRONG
    elif before & after and (old.summaries or new.summaries or _has_verdict(new)):
        yield BlindSpot.NOT_SUMMARISED


def _edition(cell: Cell) -> int | None:
    """That of the checks that made the cell. A failure's own says only which would find it."""
    return max([it.edition for it in cell.checks if not it.failed], default=None)


def _has_other_calls(old: Cell, new: Cell) -> bool:
    """Whether a call that returned in the old run was not made again, in a check that was."""
    after = summaries_of(new)
    checks, calls = {it.check for it in after}, {(it.check, it.call) for it in after}
    returned = (it for it in summaries_of(old) if it.check in checks and it.error is None)
    return any((it.check, it.call) not in calls for it in returned)


def _has_no_numbers(cell: Cell) -> bool:
    if not cell.summaries or cell.device == "meta":
        return False
    ordinary = (it for it in summaries_of(cell) if it.check is Check.VALUES and not it.is_variation)
    parts = [part for it in ordinary for part in it.parts]
    is_made = cell.check(Check.VALUES) is not None
    return is_made and (not parts or any(part.values is None for part in parts))


def _has_verdict(cell: Cell) -> bool:
    """Where a recipe skips every check, no run has summaries, and the checks say why."""
    return any(it.outcome is Outcome.PASSED for it in cell.checks)


def _is_only_derived(cell: Cell) -> bool:
    return Method.of(cell) is Method.DERIVED and cell.status is not Status.ABSENT

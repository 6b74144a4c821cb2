"""Compares two results, for both `probe-matrix diff` and `--probe-baseline`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from probe_matrix.checks.registry import ALL_CHECKS, Check
from probe_matrix.checks.summaries.drift import Drift
from probe_matrix.compare.check_rules import has_stopped_passing, is_newly_found, judge_checks
from probe_matrix.compare.gaps import BlindSpot, Gaps, has_lost_verdict
from probe_matrix.compare.pairing import IndexedResults, Paired, paired
from probe_matrix.compare.processors import processor_note
from probe_matrix.compare.rules import judge, judge_arrival, was_never_built
from probe_matrix.compare.ruling import Impact, Ruling
from probe_matrix.compare.successors import Successors
from probe_matrix.compare.transform_gaps import TransformGaps
from probe_matrix.compare.transform_rules import judge_transforms
from probe_matrix.compare.transform_view import TransformView
from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import key_order
from probe_matrix.core.opnames import base_name
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.results import Environment, Results, asked_for
from probe_matrix.core.status import Status
from probe_matrix.core.transforms import ALL_TRANSFORMS, Transform, TransformResult
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import release_order
from probe_matrix.store.transformed import onnx_changes

NOT_RUN = Ruling(Impact.CHANGE, "not run")


class NothingInCommon(InputError):
    """The two results share no cell, so a report of "no regressions" would be misleading."""


class CellDifference(NamedTuple):
    kind: Impact
    why: str
    warning: str | None
    check: Check | None  # None where the difference is in the call itself, or in a transform.
    drift: Drift | None
    blames_machine: bool
    under: Transform | None
    old: Cell
    new: Cell | None  # None where the cell was not run.
    old_release: str
    new_release: str
    successor: str | None = None  # What a removed overload was renamed to.
    # Whether the removed overload's operator still has overloads. None if the run did not check.
    operator_remains: bool | None = None
    note: str | None = None  # Why a regression is accepted, or that its acceptance has expired.
    packages: str | None = None  # Under `onnx`: how the ONNX packages have changed, if they have.

    @property
    def cell(self) -> Cell:
        """The new cell, or the old one if there is none."""
        return self.new or self.old

    @property
    def old_result(self) -> CheckResult | None:
        return self.old.check(self.check) if self.check else None

    @property
    def new_result(self) -> CheckResult | None:
        return self.cell.check(self.check) if self.check else None

    @property
    def old_under(self) -> TransformResult | None:
        return self.old.result_under(self.under) if self.under else None

    @property
    def new_under(self) -> TransformResult | None:
        return self.cell.result_under(self.under) if self.under else None

    @property
    def has_stopped_passing(self) -> bool:
        """Whether the check passed before, and fails now against its own reference."""
        before, after = self.old_result, self.new_result
        return bool(before and after and has_stopped_passing(before, after))

    @property
    def is_newly_found(self) -> bool:
        """Whether this change is a fault that only the new side's checks look for."""
        before, after = self.old_result, self.new_result
        if self.kind is not Impact.CHANGE or self.drift:
            return False
        return bool(before and after and is_newly_found(before, after))

    @property
    def has_lost_answer(self) -> bool:
        """Whether this change hides whatever may be wrong with the new cell."""
        return self.blames_machine or has_lost_verdict(self.old, self.new)

    @property
    def order(self) -> tuple[Any, ...]:
        cell = self.cell
        where = key_order(cell.key), cell.dtype, cell.engine or ""
        check = ALL_CHECKS.index(self.check) if self.check else -1
        under = ALL_TRANSFORMS.index(self.under) if self.under else -1
        return cell.op, *where, release_order(self.new_release), under, check


@dataclass(frozen=True)
class Comparison:
    old_name: str
    new_name: str
    compared: int  # Cells that both sides have an answer for.
    regressions: Sequence[CellDifference] = ()
    gains: Sequence[CellDifference] = ()
    changes: Sequence[CellDifference] = ()
    accepted: Sequence[CellDifference] = ()
    notes: Sequence[str] = ()
    # What "no regressions" does not cover, because only one side looked there.
    gaps: Sequence[str] = ()
    uncompared: int = 0  # New cells that the old side lacks.
    # How many of the compared cells have lost an answer, as in `3 not under onnx`.
    reservation: str | None = None
    under: Sequence[Transform] = ()  # If it is only about these transforms.

    @property
    def newly_found(self) -> list[CellDifference]:
        """These are among the `changes`."""
        return [each for each in self.changes if each.is_newly_found]


def compare(
    old: Results,
    new: Results,
    names: tuple[str, str] | None = None,
    whole: bool = True,
    only: Callable[[Cell], bool] | None = None,
    under: Collection[Transform] = (),
) -> Comparison:
    """Raises NothingInCommon, naming the two sides by `names`, if no cell can be compared.

    With `whole` off, as for the record, old cells that the new run never asked for are left out
    instead of being listed as not run. `only` chooses the cells to compare. With `under`,
    only those transforms are compared.
    """
    old_name, new_name = names or (_release_names(old), _release_names(new))
    tally = _Tally(IndexedResults(old), IndexedResults(new), TransformGaps(under))
    view = TransformView(under, tally.transform_gaps) if under else None
    for found in paired(tally.old, tally.new, only):
        tally.add(view.narrowed(found) if view else found, with_checks=not under)
    if view and tally.overlaps:
        _require_answers(view, tally, old_name, new_name)
    if not tally.pairs and tally.unbuilt:
        raise NothingInCommon(
            f"the backend of these cells was not built in {old_name}, so nothing was compared"
        )
    if not tally.pairs and not (tally.arrivals and tally.overlaps):
        raise NothingInCommon(
            f"{old_name} ({_extent(old)}) and {new_name} ({_extent(new)}) have no cell in common, "
            "so nothing was compared"
        )
    differences = [*_with_successors(tally.differences, tally.old, tally.new)]
    differences += _not_run(tally, whole)
    by_kind: dict[Impact, list[CellDifference]] = defaultdict(list)
    for difference in sorted(differences, key=lambda difference: difference.order):
        by_kind[difference.kind].append(difference)
    _add_gaps_of_changes(tally.gaps, by_kind[Impact.CHANGE])
    partial = [
        f"{name} is a partial run: it was stopped, or lacks a shard."
        for name, results in ((old_name, old), (new_name, new))
        if results.partial
    ]
    return Comparison(
        old_name,
        new_name,
        tally.pairs + tally.arrivals,
        by_kind[Impact.REGRESSION],
        by_kind[Impact.GAIN],
        by_kind[Impact.CHANGE],
        notes=_processor_notes(tally, old_name, new_name) + tally.gaps.notes(),
        gaps=[
            *partial,
            *tally.gaps.sentences(old_name, new_name),
            *tally.transform_gaps.sentences(old_name, new_name),
        ],
        uncompared=tally.unmatched,
        reservation=tally.transform_gaps.reservation(),
        under=tuple(under),
    )


def _require_answers(view: TransformView, tally: _Tally, old_name: str, new_name: str) -> None:
    if unprobed := view.unprobed(old_name, new_name):
        raise NothingInCommon(unprobed)
    if not tally.pairs:
        gaps = tally.transform_gaps.sentences(old_name, new_name)
        raise NothingInCommon(" ".join(["no cell has an answer on both sides.", *gaps]))


class _Tally:
    """What the operators so far have shown. Of the cells that did not change, it keeps none."""

    def __init__(
        self, old: IndexedResults, new: IndexedResults, transform_gaps: TransformGaps
    ) -> None:
        self.old, self.new, self.transform_gaps = old, new, transform_gaps
        self.pairs = self.arrivals = self.unmatched = self.unbuilt = 0
        self.overlaps = False
        self.differences: list[CellDifference] = []
        self.gaps = Gaps()
        self.left: dict[str, list[Cell]] = defaultdict(list)  # By the release that did not run it.
        self.environments: set[tuple[str, str]] = set()  # The two ids of each pair.

    def add(self, found: Paired, with_checks: bool) -> None:
        before, after = self.old.environments, self.new.environments
        unbuilt = sum(was_never_built(*pair) for pair in found.pairs)
        self.unbuilt += unbuilt
        self.pairs += len(found.pairs) - unbuilt
        self.arrivals += sum(not was_never_built(*pair) for pair in found.arrivals)
        self.unmatched += len(found.unmatched)
        self.overlaps |= found.overlaps
        self.left[found.release] += found.left
        self.gaps.add(BlindSpot.ONLY_NEW, found.unmatched)
        for old, new in found.pairs:
            self.environments.add((old.environment, new.environment))
            if old[1:] != new[1:]:  # Most differ in nothing but their environment.
                earlier, environment = before[old.environment], after[new.environment]
                self.differences += between(old, new, earlier, environment)
            if with_checks:
                self.gaps.add_pair(old, new)
            self.transform_gaps.add_pair(old, new)
        for old, new in found.arrivals:
            earlier, environment = before[old.environment], after[new.environment]
            if ruling := judge_arrival(old, new, environment, earlier):
                releases = earlier.release, environment.release
                self.differences.append(CellDifference(*ruling, old, new, *releases))


def between(
    old: Cell, new: Cell, earlier: Environment, environment: Environment
) -> list[CellDifference]:
    """The differences of one pair of cells: of the call, of its checks and of its transforms."""
    sides = old, new, environment, earlier
    differences = []
    for ruling in filter(None, (judge(*sides), *judge_checks(*sides), *judge_transforms(old, new))):
        difference = CellDifference(*ruling, old, new, earlier.release, environment.release)
        if ruling.under is Transform.ONNX:
            difference = difference._replace(packages=onnx_changes(earlier, environment))
        if _raises_on_another_call(difference):
            why = "passed before with other arguments, since only those ran"
            difference = difference._replace(kind=Impact.CHANGE, why=why)
        differences.append(difference)
    return differences


def _raises_on_another_call(difference: CellDifference) -> bool:
    """Whether a check or a transform raises on arguments with which the call itself used to.

    A wrong result or a crash is worse than that earlier error, so it stays a regression.
    """
    old, new = difference.old, difference.cell
    result = difference.new_result or difference.new_under
    if difference.kind is not Impact.REGRESSION or difference.drift or result is None:
        return False
    is_gained_call = old.recipe == new.recipe and new.variant < old.variant
    return is_gained_call and result.outcome is Outcome.FAILS


def _processor_notes(tally: _Tally, old_name: str, new_name: str) -> list[str]:
    ids = sorted(tally.environments)
    sides = ((tally.old.environments[old], tally.new.environments[new]) for old, new in ids)
    notes = (processor_note(old, new, old_name, new_name) for old, new in sides)
    return list(dict.fromkeys(filter(None, notes)))


def _add_gaps_of_changes(gaps: Gaps, changes: Sequence[CellDifference]) -> None:
    gaps.add(BlindSpot.ONLY_OLD, (each.old for each in changes if each.new is None))
    unanswered = (each.cell for each in changes if each.has_lost_answer)
    gaps.add(BlindSpot.UNANSWERED, dict.fromkeys(unanswered))


def _not_run(tally: _Tally, whole: bool) -> Iterator[CellDifference]:
    for release, cells in tally.left.items():
        for old in cells if whole else _asked_for(cells, tally.new):
            if old.status is not Status.ABSENT:
                earlier = tally.old.environments[old.environment]
                yield CellDifference(*NOT_RUN, old, None, earlier.release, release)


def _asked_for(cells: list[Cell], run: IndexedResults) -> list[Cell]:
    ops = run.all_ops | asked_for({cell.op for cell in cells}, run.results.patterns, run.all_ops)
    targets = {target for name in run.environments for target in run.answered_targets(name)}
    return [cell for cell in cells if cell.op in ops and (cell.key, cell.dtype) in targets]


def _with_successors(
    items: Iterable[CellDifference], old: IndexedResults, new: IndexedResults
) -> Iterable[CellDifference]:
    finders: dict[tuple[str, str], Successors] = {}
    found: dict[tuple[str, str, str], tuple[str | None, bool | None]] = {}
    for item in items:
        if item.new is None or item.new.status is not Status.ABSENT:
            yield item
            continue
        sides = item.old.environment, item.new.environment
        if sides not in finders:
            finders[sides] = Successors(_overloads(old, sides[0]), _overloads(new, sides[1]))
        token = item.old.op, *sides
        if token not in found:
            op = item.old.op
            found[token] = finders[sides].of(op), _remains(op, finders[sides], new.results)
        successor, remains = found[token]
        yield item._replace(successor=successor, operator_remains=remains)


def _remains(op: str, finder: Successors, run: Results) -> bool | None:
    if finder.has_other_overloads(op):
        return True
    asked_for_all = asked_for({f"{base_name(op)}.any_other"}, run.patterns, {op})
    return False if asked_for_all else None


def _overloads(side: IndexedResults, environment: str) -> dict[str, str]:
    """Those that the build has, each with its schema if that is known."""
    schemas = dict(side.results.schemas.get(environment, {}))
    for op in sorted(side.ops[environment] - schemas.keys()):
        if any(cell.status is not Status.ABSENT for cell in side.shelf.cells(environment, op)):
            schemas[op] = ""
    return schemas


def _release_names(results: Results) -> str:
    releases = sorted({each.release for each in results.environments}, key=release_order)
    return f"torch {', '.join(releases)}" if releases else "no release"


def _extent(results: Results) -> str:
    if not results.cells:
        return "no cells"
    first = min(results.cells, key=lambda cell: cell.order)
    count = f"{len(results.cells):,} cells, such as " if len(results.cells) > 1 else "only "
    return f"{count}{first.op} on {first.key} with {first.dtype}"

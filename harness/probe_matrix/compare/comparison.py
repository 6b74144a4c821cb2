"""Compares two results, for both `probe-matrix diff` and `--probe-baseline`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from probe_matrix.checks.registry import ALL_CHECKS, Check
from probe_matrix.checks.summaries.drift import Drift
from probe_matrix.compare.check_rules import judge_checks
from probe_matrix.compare.gaps import (
    BlindSpot,
    gaps_of_pairs,
    has_lost_verdict,
    sentences,
    without_numbers,
)
from probe_matrix.compare.pairing import IndexedResults, Pairing, answered_targets
from probe_matrix.compare.processors import has_narrower_cpu
from probe_matrix.compare.rules import judge, judge_arrival
from probe_matrix.compare.ruling import Impact, Ruling
from probe_matrix.compare.successors import Successors
from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import key_order
from probe_matrix.core.opnames import base_name
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.results import Environment, Results, asked_for
from probe_matrix.core.status import Status
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import release_order

_NOT_RUN = Ruling(Impact.CHANGE, "not run")


class NothingInCommon(InputError):
    """The two results share no cell, so a report of "no regressions" would be misleading."""


@dataclass(frozen=True, slots=True)
class Difference:
    kind: Impact
    why: str
    warning: str | None
    check: Check | None  # None where the difference is in the call itself.
    drift: Drift | None
    blames_machine: bool
    old: Cell
    new: Cell | None  # None where the cell was not run.
    old_release: str
    new_release: str
    successor: str | None = None  # What a removed overload was renamed to.
    # Whether the removed overload's operator still has overloads. None if the run did not check.
    operator_remains: bool | None = None
    note: str | None = None  # Why a regression is accepted, or that its acceptance has expired.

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
    def has_stopped_passing(self) -> bool:
        """Whether the check passed before, and fails now against its own reference."""
        before, after = self.old_result, self.new_result
        return bool(before and after and before.outcome is Outcome.PASSED and after.failed)

    @property
    def order(self) -> tuple[Any, ...]:
        cell = self.cell
        where = key_order(cell.key), cell.dtype, cell.engine or ""
        check = ALL_CHECKS.index(self.check) if self.check else -1
        return cell.op, *where, release_order(self.new_release), check


@dataclass(frozen=True)
class Comparison:
    old_name: str
    new_name: str
    compared: int  # Cells that both sides have an answer for.
    regressions: Sequence[Difference] = ()
    gains: Sequence[Difference] = ()
    changes: Sequence[Difference] = ()
    accepted: Sequence[Difference] = ()
    notes: Sequence[str] = ()
    # What "no regressions" does not cover, because only one side looked there.
    gaps: Sequence[str] = ()
    uncompared: int = 0  # New cells that the old side lacks.


def compare(
    old: Results,
    new: Results,
    names: tuple[str, str] | None = None,
    whole: bool = True,
    only: Callable[[Cell], bool] = lambda cell: True,
) -> Comparison:
    """Raises NothingInCommon, naming the two sides by `names`, if no cell can be compared.

    With `whole` off, as for the record, old cells that the new run never asked for are left out
    instead of being listed as not run. `only` chooses the cells to compare.
    """
    old_name, new_name = names or (_release_names(old), _release_names(new))
    pairing = Pairing(IndexedResults(old), IndexedResults(new), only)
    if not pairing.pairs and not (pairing.arrivals and pairing.overlaps):
        raise NothingInCommon(
            f"{old_name} ({_extent(old)}) and {new_name} ({_extent(new)}) have no cell in common, "
            "so nothing was compared"
        )
    differences = _with_successors(_differences(pairing, whole), old, new)
    by_kind: dict[Impact, list[Difference]] = defaultdict(list)
    for difference in sorted(differences, key=lambda difference: difference.order):
        by_kind[difference.kind].append(difference)
    gaps = [
        f"{name} is a partial run: it was stopped, or lacks a shard."
        for name, results in ((old_name, old), (new_name, new))
        if results.partial
    ]
    gaps += sentences(_gaps(pairing, by_kind[Impact.CHANGE]), old_name, new_name)
    return Comparison(
        old_name,
        new_name,
        len(pairing.pairs) + len(pairing.arrivals),
        by_kind[Impact.REGRESSION],
        by_kind[Impact.GAIN],
        by_kind[Impact.CHANGE],
        notes=_processor_notes(pairing, old_name, new_name) + without_numbers(pairing.pairs),
        gaps=gaps,
        uncompared=len(pairing.unmatched),
    )


def between(
    old: Cell, new: Cell, earlier: Environment, environment: Environment
) -> list[Difference]:
    """The differences of one pair of cells: that of the call, and then those of its checks."""
    sides = old, new, environment, earlier
    return [
        Difference(*ruling, old, new, earlier.release, environment.release)
        for ruling in (judge(*sides), *judge_checks(*sides))
        if ruling
    ]


def _processor_notes(pairing: Pairing, old_name: str, new_name: str) -> list[str]:
    ids = {(old.environment, new.environment) for old, new in pairing.pairs}
    sides = ((pairing.old.environments[a], pairing.new.environments[b]) for a, b in sorted(ids))
    notes = (
        f"{old_name} ran on a processor with {old.cpu_capability}, and {new_name} on one with "
        f"{new.cpu_capability}. Quantized, oneDNN and 16-bit kernels depend on that, so a call "
        "that they reject now is listed as a change, not as a regression."
        for old, new in sides
        if has_narrower_cpu(old, new)
    )
    return list(dict.fromkeys(notes))


def _gaps(pairing: Pairing, changes: Sequence[Difference]) -> dict[BlindSpot, list[Cell]]:
    gaps = gaps_of_pairs(pairing.pairs)
    gaps[BlindSpot.ONLY_NEW] = pairing.unmatched
    gaps[BlindSpot.ONLY_OLD] = [each.old for each in changes if each.new is None]
    unanswered = (
        each.cell for each in changes if each.blames_machine or has_lost_verdict(each.old, each.new)
    )
    gaps[BlindSpot.UNANSWERED] = list(dict.fromkeys(unanswered))
    return gaps


def _differences(pairing: Pairing, whole: bool) -> Iterator[Difference]:
    before, after = pairing.old.environments, pairing.new.environments
    for old, new in pairing.pairs:
        if old[1:] != new[1:]:  # Most differ in nothing but their environment.
            yield from between(old, new, before[old.environment], after[new.environment])
    for old, new in pairing.arrivals:
        earlier, environment = before[old.environment], after[new.environment]
        if ruling := judge_arrival(old, new, environment, earlier):
            yield Difference(*ruling, old, new, earlier.release, environment.release)
    for release, cells in pairing.left.items():
        for old in cells if whole else _asked_for(cells, pairing.new.results):
            if old.status is not Status.ABSENT:
                yield Difference(*_NOT_RUN, old, None, before[old.environment].release, release)


def _asked_for(cells: list[Cell], run: Results) -> list[Cell]:
    probed = {cell.op for cell in run.cells}
    ops = probed | asked_for({cell.op for cell in cells}, run.patterns, probed)
    targets = answered_targets(run.cells)
    return [cell for cell in cells if cell.op in ops and (cell.key, cell.dtype) in targets]


def _with_successors(
    items: Iterable[Difference], old: Results, new: Results
) -> Iterable[Difference]:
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
            found[token] = finders[sides].of(op), _remains(op, finders[sides], new)
        successor, remains = found[token]
        yield replace(item, successor=successor, operator_remains=remains)


def _remains(op: str, finder: Successors, run: Results) -> bool | None:
    if finder.has_other_overloads(op):
        return True
    asked_for_all = asked_for({f"{base_name(op)}.any_other"}, run.patterns, {op})
    return False if asked_for_all else None


def _overloads(results: Results, environment: str) -> dict[str, str]:
    own = (cell for cell in results.cells if cell.environment == environment)
    present = {cell.op: "" for cell in own if cell.status is not Status.ABSENT}
    return {**present, **results.schemas.get(environment, {})}


def _release_names(results: Results) -> str:
    releases = sorted({each.release for each in results.environments}, key=release_order)
    return f"torch {', '.join(releases)}" if releases else "no release"


def _extent(results: Results) -> str:
    if not results.cells:
        return "no cells"
    first = min(results.cells, key=lambda cell: cell.order)
    count = f"{len(results.cells):,} cells, such as " if len(results.cells) > 1 else "only "
    return f"{count}{first.op} on {first.key} with {first.dtype}"

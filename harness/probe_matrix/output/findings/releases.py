"""Says which releases have a finding, and claims nothing of those that were not asked.

A release has it if the same check fails there in the same way. It does not have it only if that
check passed, in an edition that looks for this fault: see Note [Editions of the checks].
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum
from itertools import groupby
from typing import Any, NamedTuple

from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.results import Results
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.transforms import TransformReason, TransformResult
from probe_matrix.core.versions import release_order
from probe_matrix.output.findings.defects import Defect

_DO_NOT_RUN = (Status.ABSENT, Status.NO_KERNEL, Status.REFUSED)


class Presence(Enum):
    """Where a release's cells differ, the first of these counts."""

    HAS_IT = "has-it"
    LACKS_IT = "lacks-it"
    NOT_CHECKED = "not-checked"
    NO_CALL = "no-call"  # The call does not run there at all.


class Timeline(NamedTuple):
    by_release: dict[str, Presence]  # Oldest first. At least one has it.

    @property
    def having(self) -> list[str]:
        return [name for name, it in self.by_release.items() if it is Presence.HAS_IT]

    @property
    def sentences(self) -> str:
        """Such as `In 2.1.2 to 2.6.0. Not in 2.7.1. Older releases were not checked for it.`"""
        names, having = list(self.by_release), self.having
        start, end = names.index(having[0]), names.index(having[-1]) + 1
        older, newer = names[:start][::-1], names[end:]
        lacking = [it for it in names[start:end] if self.by_release[it] is Presence.LACKS_IT]
        without_call, unchecked = [], []
        for side, beyond in (("older", older), ("newer", newer)):
            answered = [it for it in beyond if self.by_release[it] is Presence.LACKS_IT]
            lacking += answered[:1]
            neighbour = self.by_release[beyond[0]] if beyond else Presence.NOT_CHECKED
            if neighbour is Presence.NO_CALL:
                without_call.append(beyond[0])
            elif neighbour is Presence.NOT_CHECKED and answered:
                unchecked.append(self._ranges(beyond[: beyond.index(answered[0])]))
            elif neighbour is Presence.NOT_CHECKED:
                unchecked.append(f"{side} releases")

        sentences = [f"In {self._ranges(having)}."]
        if lacking:
            sentences.append(f"Not in {self._ranges(lacking)}.")
        if without_call:
            sentences.append(f"The call does not run in {' or '.join(without_call)}.")
        if unchecked:
            which = " and ".join(unchecked).replace("older releases and newer", "older and newer")
            sentences.append(f"Not checked in {which}.")
        return " ".join(sentences)

    def _ranges(self, chosen: Sequence[str]) -> str:
        runs = (list(run) for is_in, run in groupby(self.by_release, chosen.__contains__) if is_in)
        return ", ".join(it[0] if len(it) == 1 else f"{it[0]} to {it[-1]}" for it in runs)

    def to_json(self) -> dict[str, Any]:
        return {
            "first_release": self.having[0],
            "last_release": self.having[-1],
            "releases": {name: it.value for name, it in self.by_release.items()},
        }


class OtherReleases:
    """The cells that other releases have for the calls of the findings."""

    def __init__(self, own_release: str, parts: Iterable[Results]) -> None:
        self._own_release = own_release
        self._cells: dict[tuple[str, str, str], list[tuple[str, Cell]]] = defaultdict(list)
        releases = {own_release}
        for part in parts:
            release_of = {it.id: it.release for it in part.environments}
            releases.update(release_of.values())
            for cell in part.cells:
                self._cells[cell.op, cell.key, cell.dtype].append(
                    (release_of[cell.environment], cell)
                )
        self._releases = sorted(releases, key=release_order)

    def timeline(self, witnesses: Iterable[Defect]) -> Timeline:
        """`witnesses` are defects of one finding. A release has it if it has one of them."""
        seen: dict[str, set[Presence]] = defaultdict(set)
        for defect in witnesses:
            own = defect.cell
            for release, cell in self._cells.get((own.op, own.key, own.dtype), ()):
                if _engine_family(cell.engine) == _engine_family(own.engine):
                    seen[release].add(_presence(defect, cell))
        seen[self._own_release] = {Presence.HAS_IT}
        by_release = {}
        for release in self._releases:
            found = (it for it in Presence if it in seen[release])
            by_release[release] = next(found, Presence.NOT_CHECKED)
        return Timeline(by_release)


def _engine_family(engine: str | None) -> str | None:
    """`x86` has taken the place of `fbgemm` as the default, and runs its kernels."""
    return "x86" if engine == "fbgemm" else engine


def _presence(defect: Defect, cell: Cell) -> Presence:
    if defect.under and cell.status not in _DO_NOT_RUN:
        return _presence_under(defect.under, cell.result_under(defect.under.transform))
    failure = defect.result
    if defect.failure is None and cell.evidence is Evidence.EXECUTED:
        if cell.status is defect.cell.status:
            return Presence.HAS_IT
        if cell.status in (Status.OK, Status.REFUSED):
            return Presence.LACKS_IT
    if cell.status in _DO_NOT_RUN:
        return Presence.NO_CALL
    result = cell.check(failure.check) if failure else None
    # An earlier edition's failure is another one, or today's would have reported that.
    if failure is None or result is None or not result.could_have_found(failure):
        return Presence.NOT_CHECKED
    if result.outcome is Outcome.PASSED:
        return Presence.LACKS_IT
    is_alike = (result.outcome, result.reason) == (failure.outcome, failure.reason)
    has_same_inputs = result.trial == failure.trial or None in (result.trial, failure.trial)
    return Presence.HAS_IT if is_alike and has_same_inputs else Presence.NOT_CHECKED


def _presence_under(failure: TransformResult, result: TransformResult | None) -> Presence:
    if result is None or result.reason is TransformReason.VALUES_UNCHECKED:
        return Presence.NOT_CHECKED
    if result.outcome is Outcome.PASSED:
        return Presence.LACKS_IT
    if result.outcome is Outcome.FAILS:
        return Presence.NO_CALL
    return Presence.HAS_IT if result.outcome is failure.outcome else Presence.NOT_CHECKED

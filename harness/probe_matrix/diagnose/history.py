"""How one failure stands over the releases: where it shows, and from when on it is mended.

It takes cells and reads no record, so the site works it out for every error that may be pasted.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from probe_matrix.checks.registry import Check
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.core.status import FAILURES, Evidence
from probe_matrix.core.versions import major_minor
from probe_matrix.diagnose.facts import Symptom
from probe_matrix.diagnose.rulebook import Facts
from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.lookup.availability import (
    PROMISING,
    TURNED_DOWN,
    Availability,
    AvailabilityRange,
    availability_ranges,
    best_availability,
    comparable_states,
)
from probe_matrix.lookup.checked import Doubts, doubts_from, is_too_old
from probe_matrix.lookup.method import Method

# A kernel that is registered mends these kinds of failure, so it need not have been run.
KERNEL_KINDS = (ErrorKind.NO_KERNEL, ErrorKind.NO_OPERATOR, ErrorKind.FALLBACK)

# Every release, oldest first, with some cells of one operator.
ByRelease = Mapping[str, Sequence[Cell]]


class FailureHistory(NamedTuple):
    """Nothing in it depends on the release in which the error arose."""

    spans: tuple[AvailabilityRange, ...]  # On the key and dtype that failed.
    last_release: str | None  # Set where later releases lack the operator.
    last_inner_failure: str | None  # The last release that fails in the operator itself.
    fix: AvailabilityRange | None  # The newest releases, if the failure is mended in them.

    @property
    def newest(self) -> str:
        return self.spans[-1].last

    def fix_for(self, symptom: Symptom) -> AvailabilityRange | None:
        """None if the error's own release has the fix already."""
        own = symptom.release
        if self.fix and own and major_minor(own) >= major_minor(self.fix.first):
            return None
        return self.fix

    def is_removed_later(self, symptom: Symptom) -> bool:
        """Whether the error's release is too old to lack the operator because of its removal."""
        if symptom.kind != ErrorKind.NO_OPERATOR or not (symptom.release and self.last_release):
            return False
        return major_minor(symptom.release) <= major_minor(self.last_release)

    def depends_on_caller(self, symptom: Symptom) -> bool:
        """Whether the operator's own history says nothing of the call that led to it."""
        if symptom.check or (symptom.kind == ErrorKind.NO_OPERATOR and self.last_release):
            return False
        return bool(self.last_release) or symptom.is_allocation

    def facts(self, symptom: Symptom) -> Facts:
        fix = self.fix_for(symptom)
        return {
            "runs_from": fix.first if fix else "",
            "last_release": "" if self.is_removed_later(symptom) else self.last_release or "",
            "recorded": "runs" if last_verdict(self.spans).state is Availability.RUNS else "",
        }


def history_of(
    symptom: Symptom, here: ByRelease, gone: Collection[str], last_having: str
) -> FailureHistory:
    """`here` has the cells on the failing key and dtype. The releases `gone` lack the operator."""
    states = {name: best_availability(cells) for name, cells in here.items()}
    spans = _spans(states, here, gone, symptom)
    # That a dry run rejects one dtype does not explain a kernel that is missing for all.
    failing = [name for name in here if states[name] not in PROMISING]
    inner = [name for name in failing if any(map(_fails_in_itself, here[name]))]
    return FailureHistory(
        spans,
        last_having if spans[-1].state is Availability.ABSENT else None,
        inner[-1] if inner else None,
        _fix(spans, here, gone, symptom),
    )


def _spans(
    states: dict[str, Availability], here: ByRelease, gone: Collection[str], symptom: Symptom
) -> tuple[AvailabilityRange, ...]:
    """`states` are those of the cells `here`."""
    check = symptom.check
    cells = [cell for own in here.values() for cell in own]
    doubts = doubts_from(_results_of(check, cells)) if check else {}
    verdicts = {}
    for name, state in states.items():
        # `registered` says nothing of dtypes, and an absent key does not mean an absent operator.
        is_blind = state is Availability.REGISTERED and symptom.kind not in KERNEL_KINDS
        if name in gone:
            verdicts[name] = Availability.ABSENT
        elif check:
            verdicts[name] = _outcome_of(_results_of(check, here[name]), doubts)
        elif is_blind or state is Availability.ABSENT:
            verdicts[name] = Availability.UNKNOWN
        else:
            verdicts[name] = state
    return availability_ranges(verdicts)


def _results_of(check: Check, cells: Sequence[Cell]) -> list[CheckResult]:
    return [result for cell in cells if (result := cell.check(check))]


def _outcome_of(results: list[CheckResult], doubts: Doubts) -> Availability:
    """A pass that did not look for another release's fault must not promise a fix."""
    if any(it.outcome is Outcome.PASSED and not is_too_old(it, doubts) for it in results):
        return Availability.RUNS
    fails = any(it.failed or it.excuse is CheckReason.DOCUMENTED for it in results)
    return Availability.FAILS if fails else Availability.UNKNOWN


def _fails_in_itself(cell: Cell) -> bool:
    if Method.of(cell) is Method.LISTED:
        return False  # The lists do not say where a call fails.
    return cell.status in FAILURES and cell.failed_op == cell.op


def _fix(
    spans: tuple[AvailabilityRange, ...], here: ByRelease, gone: Collection[str], symptom: Symptom
) -> AvailabilityRange | None:
    """The releases without the failure, if one method shows both the failure and its fix."""
    if symptom.is_allocation:
        return None
    if symptom.kind != ErrorKind.NO_OPERATOR and last_verdict(spans).state in TURNED_DOWN:
        return None
    fix = _recovery(_spans(comparable_states(here), here, gone, symptom), symptom)
    if fix is None and spans[-1].state not in (Availability.FAILS, Availability.ABSENT):
        tried = {
            name: best_availability(cells)
            for name, cells in here.items()
            if any(cell.evidence is Evidence.DRY_RUN for cell in cells)
        }
        fix = _recovery(_spans(tried, here, gone, symptom), symptom) if tried else None
    return fix


def _recovery(spans: tuple[AvailabilityRange, ...], symptom: Symptom) -> AvailabilityRange | None:
    """The last span, if it is a good one and a failure came before it."""
    broken = {Availability.FAILS, Availability.REJECTED}
    if symptom.kind == ErrorKind.NO_OPERATOR:
        broken = {Availability.ABSENT}
    is_good = spans[-1].state in (Availability.RUNS, Availability.ACCEPTED, Availability.REGISTERED)
    return spans[-1] if is_good and any(span.state in broken for span in spans[:-1]) else None


def last_verdict(spans: tuple[AvailabilityRange, ...]) -> AvailabilityRange:
    """A kernel that is merely registered does not overrule an earlier dry run, or list."""
    untried = Availability.REGISTERED, Availability.UNKNOWN
    return next((span for span in reversed(spans) if span.state not in untried), spans[-1])

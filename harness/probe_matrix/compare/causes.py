"""Groups differences by root cause, so that all callers of one failing operator are one alert."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from probe_matrix.checks.caveats import situation
from probe_matrix.checks.registry import INPUTS, Check
from probe_matrix.checks.summaries.drift import Drift, DriftKind
from probe_matrix.compare.check_rules import has_stopped_passing, is_newly_found
from probe_matrix.compare.comparison import CellDifference
from probe_matrix.compare.ruling import Impact
from probe_matrix.core.cell import Cell
from probe_matrix.core.dtypes import dtype_order
from probe_matrix.core.keys import key_order
from probe_matrix.core.opnames import base_name, is_private, split_op
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.reasons import LACKING_A_TARGET
from probe_matrix.core.status import Fault, Status, Word
from probe_matrix.core.text import first_line
from probe_matrix.core.transforms import TransformReason, TransformResult
from probe_matrix.errors.devices import OUT_OF_HOST_MEMORY
from probe_matrix.lookup.support import verdict
from probe_matrix.lookup.transformed import words

_NAMED_TENSORS = re.compile(r"(?i)dimname|(^|_)names?(_|$)")
# For each way to depart from the earlier run: what a table says, and what a sentence says.
_DRIFTS = {
    DriftKind.RAISES: ("raises", "raises"),
    DriftKind.CRASHES: ("crashes", "crashes"),
    DriftKind.OVERWRITES: ("overwrites an input", "overwrites an input"),
    DriftKind.OTHER_FORM: ("another shape or dtype", "gives a {result} of another shape or dtype"),
    DriftKind.NO_GRADIENT: ("no gradient", "has no gradient"),
    DriftKind.RANDOM: ("random", "gives a random {result}"),
    DriftKind.OTHER_VALUES: ("other values", "gives another {result} than before"),
    DriftKind.ALIASES: ("other memory", "has changed what its result shares memory with"),
}
# For a check that is not about a result: what to say if it is wrong, and where the call fails.
_OF_METADATA = {
    Check.SCHEMA: ("does not keep to its schema", "when its schema is checked"),
    Check.FAKE: ("has a wrong fake kernel", "in its fake kernel"),
}


class Harm(Word):
    """What a regression does to a program, the worst first."""

    CRASH = "crash"  # Or a hang.
    WRONG_RESULT = "wrong"
    ERROR = "error"
    REMOVAL = "removal"

    @classmethod
    def of(cls, difference: CellDifference) -> Harm:
        cell, drift = difference.cell, difference.drift
        result = difference.new_result or difference.new_under
        if cell.status is Status.ABSENT:
            return cls.REMOVAL
        if cell.status in (Status.CRASH, Status.TIMEOUT) or cell.fault or cell.signal:
            return cls.CRASH
        if drift and not difference.has_stopped_passing:
            return _HARM_OF_DRIFT.get(drift.kind, cls.WRONG_RESULT)
        return _HARM_OF_OUTCOME.get(result.outcome, cls.ERROR) if result else cls.ERROR


_HARM_OF_DRIFT = {DriftKind.CRASHES: Harm.CRASH, DriftKind.RAISES: Harm.ERROR}
_HARM_OF_OUTCOME = {Outcome.CRASH: Harm.CRASH, Outcome.WRONG: Harm.WRONG_RESULT}


@dataclass(frozen=True)
class Row:
    """The cells of one overload that changed in the same way."""

    op: str
    keys: tuple[str, ...]
    dtypes: tuple[str, ...]
    old: str
    new: str
    remark: str
    check: str = ""  # With a check, `old` and `new` are its outcomes.
    under: str = ""  # Likewise with a transform.

    @property
    def where(self) -> str:
        return f"{', '.join(self.keys)}: {', '.join(self.dtypes)}"


@dataclass(frozen=True)
class Alert:
    cause: str
    differences: Sequence[CellDifference]

    @property
    def ops(self) -> list[str]:
        return sorted({difference.cell.op for difference in self.differences})

    @property
    def cells(self) -> int:
        """A cell counts once, however many of its checks differ."""
        return len({(each.cell.id, each.new_release) for each in self.differences})

    @property
    def is_removal(self) -> bool:
        cell = self.differences[0].new
        return cell is not None and cell.status is Status.ABSENT

    @property
    def message(self) -> str | None:
        """The last line that the child wrote to stderr before it died."""
        cell = self.differences[0].new
        if not cell or cell.status not in (Status.CRASH, Status.INCONCLUSIVE):
            return None
        lines = (cell.stderr or "").strip().splitlines()
        return first_line(lines[-1]) if lines else None

    def rows(self) -> list[Row]:
        several = len({each.new_release for each in self.differences}) > 1
        found: dict[tuple[str, ...], dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
        for each in self.differences:
            subject = str(each.check or ""), str(each.under or "")
            what = each.cell.op, *was_and_is(each), remark_on(each, several), *subject
            found[what][each.cell.key].append(each.cell)
        return [
            Row(op, keys, dtypes, old, new, remark, check, under)
            for (op, old, new, remark, check, under), by_key in found.items()
            for dtypes, keys in _keys_by_dtypes(by_key).items()
        ]


def was_and_is(difference: CellDifference) -> tuple[str, str]:
    if difference.old_under and difference.new_under:
        return words(difference.old_under), words(difference.new_under)
    before, after = difference.old_result, difference.new_result
    if before and after and difference.drift and before.outcome is after.outcome:
        return Status.OK.value, _DRIFTS[difference.drift.kind][0]
    if before and after:
        return before.outcome.value, after.outcome.value
    return verdict(difference.old), verdict(difference.new) if difference.new else "not run"


def group_by_cause(differences: Iterable[CellDifference]) -> list[Alert]:
    """Regressions are sorted by their harm, and all by the number of operators, most first."""
    groups: dict[str, list[CellDifference]] = defaultdict(list)
    for difference in differences:
        groups[cause_of(difference)].append(difference)
    alerts = [Alert(cause, members) for cause, members in groups.items()]
    return sorted(alerts, key=_urgency)


def _urgency(alert: Alert) -> tuple[int, bool, int, str]:
    first = alert.differences[0]
    harm = Harm.of(first) if first.kind is Impact.REGRESSION or alert.is_removal else Harm.ERROR
    is_unimportant = alert.is_removal and all(map(is_private, alert.ops))
    return list(Harm).index(harm), is_unimportant, -len(alert.ops), alert.cause


def cause_of(difference: CellDifference) -> str:
    new = difference.new
    if new is None or difference.kind is Impact.GAIN:
        return difference.why
    if difference.new_under:
        return _transform_cause(difference, difference.new_under)
    result = difference.new_result
    if result and difference.is_newly_found:
        return _check_cause(difference, result)
    if difference.kind is Impact.CHANGE:
        if difference.drift:
            return f"{difference.why}: {first_line(difference.drift.detail)}"
        skipped = result and result.outcome is Outcome.SKIPPED
        said = result.message if result and skipped else difference.warning
        return difference.why if said is None else f"{difference.why}: {first_line(said)}"
    if result and difference.drift and not difference.has_stopped_passing:
        return _drift_cause(new, result.check, difference.drift)
    return _check_cause(difference, result) if result else _call_cause(difference, new)


def _transform_cause(difference: CellDifference, result: TransformResult) -> str:
    """It names the operator that stopped the call, so that all of its callers are one alert."""
    if result.outcome is Outcome.SKIPPED and result.message:
        return f"{difference.why}: {first_line(result.message)}"
    if difference.kind is Impact.CHANGE:
        return difference.why
    op, under = base_name(result.failed_op or difference.cell.op), f"under {result.transform}"
    if result.outcome is Outcome.WRONG:
        return f"{op} gives a wrong result {under}"
    if result.reason is TransformReason.NOT_CORE:
        return f"{op} is not decomposed to Core ATen"
    if result.reason is TransformReason.GRAPH_BREAK:
        return f"{op} breaks the graph {under}"
    verb = "crashes" if result.outcome is Outcome.CRASH else "fails"
    if result.reason is TransformReason.HANG:
        verb = "hangs"
    when = f", {result.stage.doing}" if result.stage else ""
    if result.failed_op is None:  # No operator is the cause, so it must not be given the blame.
        return f"a call {verb} {under}{when}: {first_line(result.message)}".rstrip(": ")
    return f"{op} {verb} {under}{when}"


def _drift_cause(cell: Cell, check: Check, drift: Drift) -> str:
    is_backward = check is Check.BACKWARD
    happens = _DRIFTS[drift.kind][1].format(result="gradient" if is_backward else "result")
    if drift.is_variation:
        happens += f" in the trial {drift.trial}"
    elif check in INPUTS:
        happens += f" {situation(check)}"
    elif drift.kind in (DriftKind.RAISES, DriftKind.CRASHES):
        happens += " in the backward pass" if is_backward else " on ordinary values"
    if drift.kind is DriftKind.RAISES:
        return f"{happens}: {first_line(drift.detail)}"
    return f"{base_name(cell.op)} {happens}"


def _check_cause(difference: CellDifference, result: CheckResult) -> str:
    # A kernel that breaks on ordinary values breaks on other inputs too, and that is one fault.
    before, values = difference.old.check(Check.VALUES), difference.cell.check(Check.VALUES)
    if before and values and values.outcome is result.outcome and result.check not in _OF_METADATA:
        has_turned = is_newly_found if difference.is_newly_found else has_stopped_passing
        result = values if has_turned(before, values) else result
    if result.outcome is Outcome.FAILS and result.message:
        return f"{what_happens(result)}: {first_line(result.message)}"
    return f"{base_name(difference.cell.op)} {what_happens(result)}"


def what_happens(result: CheckResult) -> str:
    """A failed check in a few words, such as `crashes on empty tensors`."""
    where = situation(result.check, " or ".join(result.arguments))
    is_wrong = result.outcome is Outcome.WRONG
    verb = "crashes" if result.outcome is Outcome.CRASH else "fails"
    if result.check in _OF_METADATA:
        wrong, part = _OF_METADATA[result.check]
        happens = wrong if is_wrong else f"{verb} {part}"
    elif result.check is Check.BACKWARD:
        happens = "gives a wrong gradient" if is_wrong else f"{verb} in the backward pass"
    elif is_wrong:
        happens = "gives a wrong result"
    else:
        happens = verb if where else f"{verb} on ordinary values"
    return f"{happens} {where}".rstrip()


def _call_cause(difference: CellDifference, new: Cell) -> str:
    if new.fallback:
        return f"{base_name(new.op)} falls back to the CPU"
    if new.status is Status.OK:
        return f"{base_name(new.op)} runs only with other arguments than before"
    if new.status is Status.ABSENT:
        return first_line(new.message) if new.reason in LACKING_A_TARGET else _removal(difference)
    if new.status is Status.NO_KERNEL:
        return f"no kernel for {new.failed_op or new.op}"
    if new.status is Status.REFUSED:
        if new.failed_op not in (None, new.op):
            return f"refused in {new.failed_op}"
        return f"refused: {first_line(new.message)}" if new.message else f"{new.op} is refused"
    if new.status is Status.INCONCLUSIVE and not (new.fault or new.signal):
        if OUT_OF_HOST_MEMORY.search(f"{new.exception}: {new.message}"):
            return f"{base_name(new.op)} runs out of memory"
        return f"{base_name(new.op)} raises {new.exception}"
    if new.status is Status.TIMEOUT or new.fault is Fault.HANG:
        return f"{base_name(new.op)} hangs"
    if new.fault is Fault.MEMORY:
        return f"{base_name(new.op)} runs out of memory"
    if new.fault is Fault.EXIT:
        return f"{base_name(new.op)} ends its process"
    return f"{base_name(new.op)} crashes" + (f" with {new.signal}" if new.signal else "")


def _removal(difference: CellDifference) -> str:
    op = difference.old.op
    if difference.operator_remains is None:
        return f"{op} was removed"
    if not difference.operator_remains:
        return f"{base_name(op)} was removed"
    if _NAMED_TENSORS.search(split_op(op)[2]):
        return "overloads for named tensors were removed"
    return f"{base_name(op)} lost overloads"


def remark_on(difference: CellDifference, name_release: bool) -> str:
    old, new = difference.old, difference.cell
    remarks = [f"in {difference.new_release}"] if name_release else []
    if difference.successor:
        remarks.append(f"successor: {difference.successor}")
    if old.engine and new.engine and old.engine != new.engine:
        remarks.append(f"default engine was {old.engine}")
    if difference.kind is Impact.REGRESSION and old.recipe and new.recipe not in (None, old.recipe):
        remarks.append("the recipe changed too")
    if difference.packages:
        remarks.append(difference.packages)
    if difference.note:
        remarks.append(difference.note)
    return "; ".join(remarks)


def _keys_by_dtypes(by_key: dict[str, list[Cell]]) -> dict[tuple[str, ...], tuple[str, ...]]:
    found: dict[tuple[str, ...], tuple[str, ...]] = {}
    for key in sorted(by_key, key=key_order):
        cells = sorted(by_key[key], key=lambda cell: (dtype_order(cell.dtype), cell.engine or ""))
        names = (f"{cell.dtype}/{cell.engine}" if cell.engine else cell.dtype for cell in cells)
        dtypes = tuple(dict.fromkeys(names))
        found[dtypes] = (*found.get(dtypes, ()), key)
    return found

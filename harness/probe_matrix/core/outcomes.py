"""What a check found, as a cell keeps it. The checks themselves are in `checks/`."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from enum import EnumMeta
from typing import TYPE_CHECKING, Any, Iterable, Mapping, NamedTuple

from probe_matrix.core.status import Word

if TYPE_CHECKING:

    class _FoundAtRunTime(EnumMeta):
        def __getattr__(cls, name: str) -> CheckName: ...

    class CheckName(Word, metaclass=_FoundAtRunTime): ...

else:

    class CheckName(Word):
        """The base of `checks.registry.Check`, which has a member for each check's module."""


class Outcome(Word):
    PASSED = "passed"
    WRONG = "wrong"  # The call returned, with another result than the reference.
    FAILS = "fails"  # The call raised.
    CRASH = "crash"  # The call killed its process, or did not return.
    SKIPPED = "skipped"


FAILED = frozenset({Outcome.WRONG, Outcome.FAILS, Outcome.CRASH})


class CheckReason(Word):
    """Why a check has its outcome. Code reads this, and only people read the message."""

    # It was skipped.
    NOT_TRIED = "not-tried"  # A rule leaves it out, or the call has no such input.
    INPUTS_RAISED = "inputs-raised"
    REFERENCE_RAISED = "reference-raised"
    INVALID_INPUT = "invalid-input"  # The call raised, and its error blames the check's values.
    NO_REFERENCE = "no-reference"
    REFERENCES_DISAGREE = "references-disagree"
    NO_RESULT = "no-result"
    UNSPECIFIED = "unspecified"  # PyTorch leaves the result's values open.
    RANDOM = "random"
    ROUNDING = "rounding"
    BY_CHANCE = "by-chance"
    FELL_BACK = "fell-back"
    MACHINE = "machine"
    NO_EFFECT = "no-effect"  # No value that was tried for an argument changes the result.
    # It was skipped, although the call did fail. The message says how, and `trial` with what.
    DOCUMENTED = "documented"  # PyTorch documents that the call does not take such an input.
    AT_LIMITS = "at-limits"  # The result differs only for the largest values of its dtype.
    # It was skipped, or the result is wrong.
    UNREADABLE = "unreadable"
    # The result is wrong.
    OTHER_FORM = "other-form"
    OTHER_VALUES = "other-values"
    OTHER_METADATA = "other-metadata"  # Of a fake result, or of what a schema declares.
    # It fails.
    RAISED = "raised"
    NO_GRADIENT = "no-gradient"
    FOR_INFERENCE = "for-inference"  # The operator registers no backward pass at all.
    # It crashes.
    DIED = "died"
    ILLEGAL_INSTRUCTION = "illegal-instruction"
    HANG = "hang"


# The call did fail, but that is no fault of the operator. For the first two, a check is skipped,
# while an older file has it as failed.
SKIPPED_TODAY = frozenset({CheckReason.DOCUMENTED, CheckReason.AT_LIMITS})
EXCUSES = SKIPPED_TODAY | {CheckReason.FOR_INFERENCE}


# Note [Editions of the checks]
# When the checks learn to find more, a fault that was always there starts to show. It must not look
# like a regression, nor like a fault that began in the first release that was asked. So a result
# says which edition of the checks it belongs to. One that passed has the edition that made it, and
# one that failed has the earliest that would have found its fault. A pass speaks against a failure
# only if its edition is at least as high.
FIRST_EDITION, EDITION = 1, 2


@dataclass(frozen=True)
class Difference:
    """How far a wrong result is from its reference.

    JSON has no NaN, infinity or complex number, so such a value is a text, such as `"nan"`. If the
    shapes, the dtypes or the strides differ, `got` and `expected` are those, as text.
    """

    count: int  # How many elements differ.
    of: int
    largest: float | str | None  # The largest absolute difference. None if the forms differ.
    got: float | str  # The element that differs most.
    expected: float | str


class CheckResult(NamedTuple):
    check: CheckName
    outcome: Outcome
    message: str | None = None  # What differed, the error, the reason to skip, or the reference.
    # Older files number the experiment that failed: see checks/numbered_steps.py.
    variant: int = 0
    reason: CheckReason | None = None
    # The name of the inputs behind the outcome, for `repro`. A pass on the first ones has none.
    trial: str | None = None
    reference: str | None = None  # What it was compared with: a `checks.trial.Basis`.
    independent: bool = False  # It passed, and the reference shares no formula with the kernel.
    difference: Difference | None = None  # Of a wrong result.
    arguments: tuple[str, ...] = ()  # Those with which it fails in this way, such as `dim=-1`.
    edition: int = FIRST_EDITION  # See Note [Editions of the checks].
    # The excuse that today's checks would give a failure in an older file, whose own outcome and
    # reason stay as they were stored. store/migrations.py finds it at each reading.
    late_excuse: CheckReason | None = None

    @property
    def failed(self) -> bool:
        return self.outcome in FAILED

    @property
    def excuse(self) -> CheckReason | None:
        """Why it is no fault that the call failed, as one of `EXCUSES`."""
        return self.reason if self.reason in EXCUSES else self.late_excuse

    @property
    def is_fault(self) -> bool:
        """Whether to show it as something that is wrong with the operator."""
        return self.outcome in FAILED and not self.excuse

    def could_have_found(self, failure: CheckResult) -> bool:
        """Whether this result's checks look for that fault. See Note [Editions of the checks]."""
        return self.edition >= failure.edition

    def without_numbers(self) -> CheckResult:
        """What stays the same from run to run, even if a kernel reads unset memory."""
        if self.reason in (CheckReason.OTHER_VALUES, CheckReason.AT_LIMITS):
            return self._replace(message=None, difference=None)
        return self._replace(difference=None)

    @property
    def error(self) -> str:
        """The message, without our words in front of an error that made us skip the check."""
        message = self.message or ""
        return message.partition(": ")[2] if self.reason in _QUOTING else message


_QUOTING = (
    CheckReason.INPUTS_RAISED,
    CheckReason.REFERENCE_RAISED,
    CheckReason.INVALID_INPUT,
    CheckReason.DOCUMENTED,
)
_LEFT_OUT_IF_EMPTY = ("variant", "reason", "trial", "reference", "independent")


def result_to_json(result: Any, optional: Iterable[str]) -> dict[str, Any]:
    """Of a check or a transform. The fields in `optional` are left out while they are empty."""
    entry: dict[str, Any] = {"outcome": result.outcome.value, "message": result.message}
    for name in optional:
        value = getattr(result, name)
        if value:
            entry[name] = getattr(value, "value", value)
    if result.difference:
        entry["difference"] = asdict(result.difference)
    if result.arguments:
        entry["arguments"] = list(result.arguments)
    return entry


def checks_to_json(results: Iterable[CheckResult]) -> dict[str, dict[str, Any]]:
    entries = {}
    for result in results:
        entry = result_to_json(result, _LEFT_OUT_IF_EMPTY)
        if result.edition != FIRST_EDITION:
            entry["edition"] = result.edition
        entries[result.check.value] = entry
    return entries


def checks_from_json(
    entries: Mapping[str, Mapping[str, Any]], checks: Iterable[CheckName]
) -> tuple[CheckResult, ...]:
    """In the order of `checks`. It trusts `entries`: store/decoding.py reads users' files."""
    results = []
    for check in checks:
        if check in entries:
            fields = dict(entries[check])
            fields["outcome"] = Outcome(fields["outcome"])
            if "reason" in fields:
                fields["reason"] = CheckReason(fields["reason"])
            if "difference" in fields:
                fields["difference"] = Difference(**fields["difference"])
            if "arguments" in fields:
                fields["arguments"] = tuple(fields["arguments"])
            results.append(CheckResult(check, **fields))
    return tuple(results)

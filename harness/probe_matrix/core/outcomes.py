"""What a check found, as a cell keeps it. The checks themselves are in `checks/`."""

from __future__ import annotations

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
    # It was skipped, or the result is wrong.
    UNREADABLE = "unreadable"
    # The result is wrong.
    OTHER_FORM = "other-form"
    OTHER_VALUES = "other-values"
    # It fails.
    RAISED = "raised"
    NO_GRADIENT = "no-gradient"
    # It crashes.
    DIED = "died"
    ILLEGAL_INSTRUCTION = "illegal-instruction"
    HANG = "hang"


class CheckResult(NamedTuple):
    check: CheckName
    outcome: Outcome
    message: str | None = None  # What differed, the error, the reason to skip, or the reference.
    # Older files number the experiment that failed: see checks/numbered_steps.py.
    variant: int = 0
    reason: CheckReason | None = None
    # The names of the inputs and of the reference with which it failed, for `repro` to print.
    trial: str | None = None
    reference: str | None = None

    @property
    def failed(self) -> bool:
        return self.outcome in FAILED

    @property
    def error(self) -> str:
        """The message, without our words in front of an error that made us skip the check."""
        message = self.message or ""
        return message.partition(": ")[2] if self.reason in _QUOTING else message


_QUOTING = (CheckReason.INPUTS_RAISED, CheckReason.REFERENCE_RAISED, CheckReason.INVALID_INPUT)
_LEFT_OUT_IF_EMPTY = ("variant", "reason", "trial", "reference")


def checks_to_json(results: Iterable[CheckResult]) -> dict[str, dict[str, Any]]:
    entries = {}
    for result in results:
        entry = {"outcome": result.outcome.value, "message": result.message}
        for name in _LEFT_OUT_IF_EMPTY:
            value = getattr(result, name)
            if value:
                entry[name] = getattr(value, "value", value)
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
            results.append(CheckResult(check, **fields))
    return tuple(results)

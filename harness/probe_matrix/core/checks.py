"""Checks: what more is asked of a call that ran. docs/checks.md describes each of them."""

from __future__ import annotations

import re
from typing import Any, Iterable, Mapping, NamedTuple

from probe_matrix.core import dtypes
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.core.status import Word
from probe_matrix.core.usage_error import InputError, unknown


class Check(Word):
    VALUES = "values"
    BACKWARD = "backward"
    SIGNED = "signed"
    EXTREMES = "extremes"
    NON_CONTIGUOUS = "non-contiguous"
    CHANNELS_LAST = "channels-last"
    EMPTY = "empty"
    PER_CHANNEL = "per-channel"
    MIXED_SCALES = "mixed-scales"
    UNCOALESCED = "uncoalesced"
    HYBRID = "hybrid"
    BATCHED = "batched"
    CSC = "csc"
    BSR = "bsr"


class Outcome(Word):
    PASSED = "passed"
    WRONG = "wrong"  # The call returned, with another result than the reference.
    FAILS = "fails"  # The call raised.
    CRASH = "crash"  # The call killed its process, or did not return.
    SKIPPED = "skipped"


FAILED = frozenset({Outcome.WRONG, Outcome.FAILS, Outcome.CRASH})
ALL_CHECKS = tuple(Check)

# How the reason to skip starts where the kernel may be the cause. Files keep no code for it.
REFERENCE_RAISED = "the reference rejects the input"
CALL_RAISED = "the input is not valid for this call"
IS_RANDOM = "the result is random"
ROUNDING_EXPLAINS = (
    "rounding, overflow or unset memory can explain the difference from the reference"
)
AGREED_BY_CHANCE = "the result agreed once, but differs from call to call, as unset memory does"

# How a sentence names the inputs of each check that is about a kind of input.
INPUTS = {
    Check.SIGNED: "negatives and zeros",
    Check.EXTREMES: "extreme values",
    Check.NON_CONTIGUOUS: "non-contiguous tensors",
    Check.CHANNELS_LAST: "channels-last tensors",
    Check.EMPTY: "empty tensors",
    Check.PER_CHANNEL: "per-channel tensors",
    Check.MIXED_SCALES: "tensors with different scales",
    Check.UNCOALESCED: "uncoalesced tensors",
    Check.HYBRID: "hybrid tensors",
    Check.BATCHED: "batched tensors",
    Check.CSC: "CSC tensors",
    Check.BSR: "BSR tensors",
}

_STRIDED = (TensorKind.DENSE, TensorKind.QUANTIZED)
_ONLY_ON = {
    Check.NON_CONTIGUOUS: (*_STRIDED, TensorKind.NESTED),
    Check.CHANNELS_LAST: _STRIDED,
    Check.PER_CHANNEL: (TensorKind.QUANTIZED,),
    Check.MIXED_SCALES: (TensorKind.QUANTIZED,),
    Check.UNCOALESCED: (TensorKind.SPARSE,),
    Check.HYBRID: (TensorKind.SPARSE, TensorKind.SPARSE_CSR),
    Check.BATCHED: (TensorKind.SPARSE_CSR,),
    Check.CSC: (TensorKind.SPARSE_CSR,),
    Check.BSR: (TensorKind.SPARSE_CSR,),
}


def applies(check: Check, key: Key, dtype: str) -> bool:
    """Whether such tensors can have the check's input. If not, their cells leave the check out."""
    if check is Check.BACKWARD:
        return dtype in dtypes.FLOATING + dtypes.COMPLEX
    if check in (Check.SIGNED, Check.EXTREMES) and key.device == "meta":
        return False
    if check is Check.EXTREMES:
        return dtype != "bool"
    return key.kind in _ONLY_ON.get(check, tuple(TensorKind))


class CheckResult(NamedTuple):
    check: Check
    outcome: Outcome
    message: str | None = None  # What differed, the error, the reason to skip, or the reference.
    variant: int = 0  # Which of the check's trials failed, so that `repro` can print it.

    @property
    def failed(self) -> bool:
        return self.outcome in FAILED


def checks_to_json(results: Iterable[CheckResult]) -> dict[str, dict[str, Any]]:
    return {
        it.check.value: {
            "outcome": it.outcome.value,
            "message": it.message,
            **({"variant": it.variant} if it.variant else {}),
        }
        for it in results
    }


def checks_from_json(data: Mapping[str, Mapping[str, Any]]) -> tuple[CheckResult, ...]:
    """In the order of `Check`, whatever the order of `data`."""
    return tuple(
        CheckResult(check, Outcome(entry["outcome"]), entry.get("message"), entry.get("variant", 0))
        for check in ALL_CHECKS
        if (entry := data.get(check.value))
    )


def parse_check(text: str) -> Check:
    by_letters = {check.value.replace("-", ""): check for check in Check}
    check = by_letters.get(re.sub(r"[-_\s]", "", text.lower()))
    if check is None:
        raise unknown("check", text, [check.value for check in Check])
    return check


def select_checks(words: Iterable[str]) -> tuple[Check, ...]:
    """The checks that `all`, `none` or a list of names stands for."""
    names = [word.strip().lower() for word in words]
    if "none" in names and set(names) != {"none"}:
        raise InputError("'none' cannot be combined with other checks")
    chosen = {parse_check(name) for name in names if name not in ("all", "none")}
    return tuple(check for check in Check if check in chosen or "all" in names)


def caveats(results: Iterable[CheckResult]) -> list[str]:
    """The failed checks in a reader's words, worst first: `not on per-channel tensors`."""
    failed = [it for it in results if it.failed]
    phrases = []
    for outcome, alone, on, in_backward in _PHRASES:
        checks = [it.check for it in failed if it.outcome is outcome]
        inputs = [INPUTS[check] for check in checks if check in INPUTS]
        if Check.VALUES in checks:
            phrases.append(alone)  # It goes wrong on ordinary inputs, so others add nothing.
        elif inputs:
            phrases.append(f"{on} {_joined(inputs)}")
        if Check.BACKWARD in checks:
            phrases.append(in_backward)
    return phrases


_PHRASES = (
    (Outcome.WRONG, "wrong result", "wrong result on", "wrong gradient"),
    (Outcome.CRASH, "crashes on ordinary values", "crashes on", "backward crashes"),
    (Outcome.FAILS, "not on all ordinary values", "not on", "no backward"),
)


def _joined(inputs: list[str]) -> str:
    """`empty or per-channel tensors` for `empty tensors` and `per-channel tensors`."""
    kinds = [it[: -len(" tensors")] for it in inputs if it.endswith(" tensors")]
    others = [it for it in inputs if not it.endswith(" tensors")]
    names = [*others, *kinds[:-1], *(f"{it} tensors" for it in kinds[-1:])]
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))

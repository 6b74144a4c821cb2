"""Says in a few words what a cell's checks found, as the tables print it beside its status."""

from __future__ import annotations

from typing import Iterable, NamedTuple, Sequence

from probe_matrix.checks.registry import INPUTS, Check
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.core.text import first_line
from probe_matrix.core.transforms import TransformResult

RIGHT_RESULT = "right result"
# These trials of `backward` take the gradients of the cell's own call. Older files name none.
PLAIN_BACKWARD = (None, "all", "first")
_MOST_LABELS, _LONGEST_LABEL = 3, 60


class _Phrases(NamedTuple):
    on_ordinary_values: str
    before_inputs: str
    in_backward: str
    of_schema: str
    of_fake_kernel: str


_WORST_FIRST = {
    Outcome.WRONG: _Phrases(
        "wrong result",
        "wrong result",
        "wrong gradient",
        "does not keep to its schema",
        "wrong fake kernel",
    ),
    Outcome.CRASH: _Phrases(
        "crashes on ordinary values",
        "crashes",
        "backward crashes",
        "crashes when its schema is checked",
        "fake kernel crashes",
    ),
    Outcome.FAILS: _Phrases(
        "not on all ordinary values",
        "not",
        "no backward",
        "raises when its schema is checked",
        "no working fake kernel",
    ),
}


def caveats(results: Iterable[CheckResult]) -> list[str]:
    """The faults in a reader's words, worst first: `not on per-channel tensors`."""
    faults = [result for result in results if result.is_fault]
    if not faults:
        return []
    found, of_metadata = [], []
    for outcome, phrases in _WORST_FIRST.items():
        own = {it.check: it for it in faults if it.outcome is outcome}
        if Check.VALUES in own:
            found.append(phrases.on_ordinary_values)  # Other inputs add nothing to that.
        else:
            found += [f"{phrases.before_inputs} {it}" for it in _situations(own.values())]
        if Check.BACKWARD in own:
            found.append(_of_backward(own[Check.BACKWARD], phrases))
        if Check.SCHEMA in own:
            of_metadata.append(phrases.of_schema)
        if Check.FAKE in own:
            of_metadata.append(phrases.of_fake_kernel)
    return found + of_metadata  # These two change no result in eager mode.


def remarks(results: Iterable[CheckResult]) -> list[str]:
    """Where the call fails although that is no fault, such as `for inference only`."""
    excused = [result for result in results if result.excuse]
    if not excused:
        return []
    documented = [it for it in excused if it.excuse is CheckReason.DOCUMENTED]
    found = [f"as documented, not {it}" for it in _situations(documented)]
    if any(it.check not in INPUTS for it in documented):
        found.append("as documented, not on every input")
    if any(it.excuse is CheckReason.AT_LIMITS for it in excused):
        found.append("differs at the dtype's largest values")
    if any(it.excuse is CheckReason.FOR_INFERENCE for it in excused):
        found.append("for inference only")
    return found


def agreement(passed: CheckResult) -> str:
    """What a pass showed, such as `agrees with the float64 call`, without the remarks after it."""
    return first_line((passed.message or "").partition("; ")[0], 90) or f"{passed.check} passed"


def values_words(results: Sequence[CheckResult]) -> str:
    """What a pass of `values` showed. Only an independent reference earns "right result"."""
    values = next((it for it in results if it.check is Check.VALUES), None)
    if values is None or values.outcome is not Outcome.PASSED:
        return ""
    is_right = values.independent and not any(it.is_fault for it in results)
    return RIGHT_RESULT if is_right else agreement(values)


def largest_difference(result: CheckResult | TransformResult) -> str | None:
    """A wrong result's message has the rest of its `difference`."""
    largest = result.difference.largest if result.difference else None
    return None if largest is None else f"largest difference {largest}"


def in_detail(result: CheckResult | TransformResult, length: int = 250) -> str:
    """The first line of the message, with the size of a wrong result's error."""
    return "; ".join(filter(None, (first_line(result.message, length), largest_difference(result))))


def situation(check: Check, arguments: str = "") -> str:
    """Such as `on empty tensors` or `with dim=0`. Empty for a check of no kind of input."""
    if check is Check.OPTIONS:
        return f"with {arguments or INPUTS[check]}"
    inputs = f"on {INPUTS[check]}" if check in INPUTS else ""
    return f"{inputs} with {arguments}".strip() if arguments else inputs


def either(labels: Sequence[str]) -> str:
    """`dim=0 or dim=1`, short enough for a table. The check's `arguments` have them all."""
    shown = [_shortened(label) for label in labels[:_MOST_LABELS]]
    if len(labels) > _MOST_LABELS:
        shown.append(f"{len(labels) - _MOST_LABELS} more")
    return _with_or(shown) if shown else ""


def ways_to_run(works_with: Sequence[str]) -> str:
    """What follows a failing status, such as `, but runs with dim=-1`."""
    return f", but runs with {_with_or(works_with)}" if works_with else ""


def _shortened(label: str) -> str:
    """One of PyTorch's samples may set many arguments at once."""
    end = label.rfind(" and ", 0, _LONGEST_LABEL)
    return f"{label[:end]} and more" if len(label) > _LONGEST_LABEL and end > 0 else label


def _situations(results: Iterable[CheckResult]) -> list[str]:
    """Kinds of input share one phrase, unless the call fails on them only with some arguments."""
    kinds, narrower = [], []
    for result in results:
        if result.check not in INPUTS:
            continue
        if result.arguments or result.check is Check.OPTIONS:
            narrower.append(situation(result.check, either(result.arguments)))
        else:
            kinds.append(INPUTS[result.check])
    return [f"on {_joined(kinds)}", *narrower] if kinds else narrower


def _of_backward(result: CheckResult, phrases: _Phrases) -> str:
    if result.arguments:
        return f"{phrases.in_backward} with {either(result.arguments)}"
    if result.outcome is Outcome.FAILS and result.trial not in PLAIN_BACKWARD:
        return "backward fails in some cases"
    return phrases.in_backward


def _joined(inputs: list[str]) -> str:
    """`empty or per-channel tensors` for `empty tensors` and `per-channel tensors`."""
    kinds = [name[: -len(" tensors")] for name in inputs if name.endswith(" tensors")]
    if kinds:
        kinds[-1] += " tensors"
    return _with_or([name for name in inputs if not name.endswith(" tensors")] + kinds)


def _with_or(words: Sequence[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} or {last}" if first else last

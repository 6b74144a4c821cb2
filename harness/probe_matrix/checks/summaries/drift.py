"""Holds what a call returns against what the same call returned before.

Every allowance is the earlier call's, so that a broken kernel cannot excuse itself by being noisy.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

from probe_matrix.checks.registry import Check
from probe_matrix.checks.summaries.stored import ResultPart, TrialSummary
from probe_matrix.core.status import Word

_MANY_STEPS = 8


class DriftKind(Word):
    RAISES = "raises"
    CRASHES = "crashes"
    OVERWRITES = "overwrites"  # It writes to an input that it left alone before.
    OTHER_FORM = "other-form"  # Another number of results, or another shape, dtype or layout.
    NO_GRADIENT = "no-gradient"
    RANDOM = "random"
    OTHER_VALUES = "other-values"
    ALIASES = "aliases"  # A result has started, or stopped, sharing its memory with another tensor.


class Drift(NamedTuple):
    kind: DriftKind
    trial: str | None  # None where only the outcome of the check is known.
    detail: str  # A sentence with the old and the new numbers, or the error.
    is_variation: bool = False  # The trial is not one of the check's own.


def is_mended(old: TrialSummary, new: TrialSummary) -> bool:
    """Whether the call now returns what the reference did that it differed from before."""
    expected = {part.name: part for part in old.reference}
    shared = [part for part in new.parts if part.name in expected]
    return bool(shared) and all(_agrees(part, expected[part.name]) for part in shared)


def _agrees(part: ResultPart, reference: ResultPart) -> bool:
    if part.is_random or list(part.shape) != list(reference.shape):
        return False
    return not other_numbers(reference._replace(absolute=reference.absolute + part.step), part)


def drift_between(old: TrialSummary, new: TrialSummary) -> Drift | None:
    """The gravest way in which `new` departs from `old`, which is a summary of the same call."""
    if old.error is not None:
        return None
    if new.error is not None:
        return Drift(DriftKind.CRASHES if new.crashed else DriftKind.RAISES, new.trial, new.error)
    before = {part.name: part for part in old.parts}
    after = {part.name: part for part in new.parts}
    if new.check is Check.BACKWARD and _has_gradient(old) and not _has_gradient(new):
        return Drift(DriftKind.NO_GRADIENT, new.trial, "no gradient reaches the inputs any more")
    found = []
    for name in {**before, **after}:
        if name not in before and new.check is Check.BACKWARD and not after[name].is_undeclared:
            continue  # A gradient where there was none breaks nothing.
        difference = _part_difference(before.get(name), after.get(name), old.returns_view)
        if difference:
            found.append(Drift(difference[0], new.trial, f"{name} {difference[1]}"))
    return min(found, key=lambda it: list(DriftKind).index(it.kind), default=None)


def _has_gradient(summary: TrialSummary) -> bool:
    return any(not part.is_undeclared for part in summary.parts)


def _part_difference(
    old: ResultPart | None, new: ResultPart | None, is_view_promised: bool
) -> tuple[DriftKind, str] | None:
    if new is None:
        is_argument = old is not None and old.is_undeclared
        return DriftKind.OTHER_FORM, "is no longer written" if is_argument else "is missing now"
    if old is None:
        if new.is_undeclared:
            return DriftKind.OVERWRITES, "is overwritten, and was left as it was before"
        return DriftKind.OTHER_FORM, "is new"
    has_other_shape = list(old.shape) != list(new.shape)
    # The size of a random result may be random too, as that of a sample without repeats is.
    if old.kind != new.kind or (has_other_shape and not old.is_random):
        return DriftKind.OTHER_FORM, f"was {_form(old)}, and is {_form(new)}"
    if new.is_random and old.values is not None:
        return DriftKind.RANDOM, "was the same in every call, and now differs from call to call"
    if new.values is None and old.values is not None:
        return DriftKind.OTHER_VALUES, "can no longer be read"
    numbers = other_numbers(old, new) or _shifted(old, new) or _other_spread(old, new)
    if numbers:
        return DriftKind.OTHER_VALUES, numbers
    if new.aliases and not old.aliases:
        return DriftKind.ALIASES, f"shares its memory with {new.aliases} now"
    if old.aliases and not new.aliases and is_view_promised:
        return DriftKind.ALIASES, f"no longer shares its memory with {old.aliases}"
    return None


def _shifted(old: ResultPart, new: ResultPart) -> str | None:
    """Rounding moves a few quantized elements by a step. It does not move many the same way."""
    if not old.step or old.values is None or new.values is None:
        return None
    moves = [now - was for was, now in zip(old.values, new.values)]
    places = [place for place, move in enumerate(moves) if abs(move) > old.step / 2]
    # Equal elements all fall on the same side of a tie.
    distinct = len({old.values[place] for place in places})
    if distinct < _MANY_STEPS or abs(sum(moves)) < old.step * len(moves) / 3:
        return None
    return _elements_sentence(old, new, places)


def _other_spread(old: ResultPart, new: ResultPart) -> str | None:
    if not old.spread:
        return None
    if not new.is_random:
        return "was random, and is the same for every seed now"
    if not new.spread or math.inf in old.spread:
        return None
    (low, high), (least, greatest) = old.spread, new.spread
    margin = max(high - low, 0.1 * high) / 2
    if low - margin <= greatest and least <= high + margin:
        return None
    return f"is random, but its mean size was {low} to {high}, and is {least} to {greatest}"


def other_numbers(old: ResultPart, new: ResultPart) -> str | None:
    """How the elements of two parts of one shape differ, if by more than rounding explains."""
    if old.values is None or new.values is None:
        return None
    slack = old.slack or [0.0] * len(old.values)
    places = [
        place
        for place, (was, now, leeway) in enumerate(zip(old.values, new.values, slack))
        if was != now and not _is_close(was, now, old, leeway)
    ]
    if places:
        return _elements_sentence(old, new, places)
    for was, now in zip(old.sums, new.sums):
        if abs(was - now) > old.sums_slack:
            first = len(old.values) // _numbers_per_element(old)
            return (
                f"differs after its first {first} elements: a weighted sum of the others was "
                f"{was}, and is {now}"
            )
    return None


def _is_close(was: Any, now: Any, part: ResultPart, slack: float) -> bool:
    if slack == math.inf:
        return True
    if isinstance(was, str) or isinstance(now, str):
        return False
    if not (math.isfinite(was) and math.isfinite(now)):
        return math.isnan(was) and math.isnan(now)
    return bool(abs(was - now) <= max(part.relative * abs(was), part.absolute, slack))


def _elements_sentence(old: ResultPart, new: ResultPart, places: Sequence[int]) -> str:
    width = _numbers_per_element(old)
    elements = sorted({place // width for place in places})
    change = f"was {_element(old, elements[0])}, and is {_element(new, elements[0])}"
    if not old.shape:
        return change
    compared = len(old.values or ()) // width
    among = f"its first {compared}" if old.sums else f"{compared}"
    index = _index(elements[0], old.shape)
    return f"differs in {len(elements)} of {among} elements: at {index} it {change}"


def _element(part: ResultPart, number: int) -> str:
    values = part.values or ()
    if _numbers_per_element(part) == 2:
        return str(complex(*values[2 * number : 2 * number + 2]))
    return repr(values[number])


def _numbers_per_element(part: ResultPart) -> int:
    return 2 if "complex" in part.kind else 1


def _index(number: int, shape: Sequence[int]) -> list[int]:
    index = []
    for size in reversed(shape):
        number, place = divmod(number, max(size, 1))
        index.append(place)
    return index[::-1]


def _form(part: ResultPart) -> str:
    return f"{part.kind} of shape {list(part.shape)}" if part.shape else part.kind

"""Turns a result into the few numbers of a `ResultPart`, and says how far rounding may move them.

Note [What rounding may change]
Another processor or release adds in another order. That moves a result about as far as rounding
its inputs would, which is little for most calls and much for an ill-conditioned one. So the call is
also made with inputs that are off by a rounding, and each element may move by its dtype's
tolerance, or by `_SLACK` times as far as it moved then.
"""

from __future__ import annotations

import math
import statistics
from typing import Any, Sequence

import torch

from probe_matrix.checks.summaries.elements import Elements
from probe_matrix.checks.summaries.stored import SUMS, ResultPart
from probe_matrix.checks.trial import INFINITE, Special, Trial

_SLACK = 4
_MANY = 16
_LEAST_SCALE = 1 / 16  # In float32, its tolerance is still ten roundings of a 1.
# What stands for these in a sum. Each is far from the others, and from any number's logarithm.
_NAN, _INFINITY, _MINUS_INFINITY = 1000.0, 2000.0, -3000.0


def measured(
    name: str, elements: Elements, nudged: Elements | None, tolerance: float
) -> ResultPart:
    """`nudged` is the same result for inputs that are off by a rounding.

    `tolerance` is the least that the inputs' dtype allows. See Note [What rounding may change].
    """
    part = ResultPart(name, elements.kind, elements.shape, elements.first)
    if elements.first is None:
        return part
    if nudged is None or (nudged.kind, nudged.shape) != (elements.kind, elements.shape):
        nudged = elements
    if not elements.tolerance:
        return _exact(part, elements, nudged)
    relative = max(tolerance, elements.tolerance)
    values = elements.first
    moves = [_distance(one, other) for one, other in zip(values, nudged.first or ())]
    usual_move = _median([it for it in moves if it < math.inf])
    absolute = max(relative * _scale(values, moves, relative), _SLACK * usual_move)
    absolute = _rounded(absolute + elements.step * 1.01, 3)
    slack = []
    for value, move in zip(values, moves):
        is_covered = move < math.inf and _SLACK * move <= max(absolute, relative * abs(value))
        slack.append(0 if is_covered else _rounded(_SLACK * move, 2))
    digits = math.ceil(-math.log10(relative)) + 2
    part = part._replace(
        values=[_rounded(value, digits) for value in values],
        relative=relative,
        absolute=absolute,
        step=_rounded(elements.step, 3),
        slack=slack if any(slack) else (),
    )
    return part if elements.rest is None else _with_sums(part, elements, nudged)


def _exact(part: ResultPart, elements: Elements, nudged: Elements) -> ResultPart:
    """An integer has to stay as it is, unless one rounding of a float input decides it."""
    pairs = zip(elements.first or (), nudged.first or ())
    slack = [0 if one == other else math.inf for one, other in pairs]
    sums = zip(_exact_sums(elements.rest), _exact_sums(nudged.rest))
    return part._replace(
        slack=slack if any(slack) else (),
        sums=[one if one == other else math.nan for one, other in sums],
    )


def for_trial(part: ResultPart, elements: Elements, trial: Trial) -> ResultPart:
    """Frees what an algorithm may choose when its inputs are tiny, huge, infinite or NaN.

    Whether the largest float overflows on the way is its choice, and so is how far a NaN spreads.
    A finite result has to stay finite, and one that is infinite has to stay so, or become NaN.
    """
    is_unbounded = trial.special in (*INFINITE, Special.NAN)
    if trial.special is Special.TIES:
        return part._replace(slack=())  # These inputs are exact, and a tie is what they are for.
    if not (elements.tolerance and part.values):
        return part
    if trial.special is Special.LIMITS and not elements.step:
        return ResultPart(part.name, part.kind, part.shape)
    if trial.is_tiny:
        return part._replace(absolute=max(part.absolute, part.relative))
    if not (is_unbounded or trial.may_overflow):
        return part
    values, slack = list(part.values), list(part.slack or [0] * len(part.values))
    for place, value in enumerate(values):
        if not math.isfinite(value):
            has_to_stay = trial.special is Special.NAN or (is_unbounded and math.isinf(value))
            values[place], slack[place] = math.nan, 0 if has_to_stay else math.inf
    if elements.rest is not None and not elements.rest.abs().max() < math.inf:
        part = part._replace(sums_slack=math.inf)
    return part._replace(values=values, slack=slack if any(slack) else ())


def of_random(name: str, draws: Sequence[Elements], is_seeded: bool) -> ResultPart:
    """Of numbers that torch's generator decides, it keeps how large they are from seed to seed."""
    part = ResultPart(name, draws[0].kind, draws[0].shape, is_random=True)
    numbers = [[it for it in draw.first or () if not isinstance(it, str)] for draw in draws]
    if not is_seeded or not all(numbers):
        return part
    sizes = [sum(abs(it) / len(each) for it in each) for each in numbers]
    if not all(map(math.isfinite, sizes)):
        return part._replace(spread=(math.inf, math.inf))
    return part._replace(spread=(_rounded(min(sizes), 3), _rounded(max(sizes), 3)))


def _scale(values: Sequence[float], moves: Sequence[float], relative: float) -> float:
    """The size that an element near zero is judged by: that of the others, but at least 1.

    Our inputs are about 1, so a far smaller result may be nothing but rounding noise. That is ruled
    out if many elements all follow the inputs steadily, and then their own size counts. A few may
    do so by chance.
    """
    pairs = [(abs(value), move) for value, move in zip(values, moves) if 0 < abs(value) < math.inf]
    typical = _median([size for size, _ in pairs])
    if not 0 < _median([move for _, move in pairs]) < relative * typical:
        return max(typical, 1.0)
    are_all_steady = len(pairs) == len(values) and all(move < size / 4 for size, move in pairs)
    if are_all_steady and len(values) >= _MANY:
        return typical
    return max(typical, _LEAST_SCALE)


def _with_sums(part: ResultPart, elements: Elements, nudged: Elements) -> ResultPart:
    sizes = elements.rest.abs()
    sizes = sizes[sizes < math.inf]
    scale = max(float(sizes.median()) if sizes.numel() else 0.0, 1.0)
    sums, others = (_rounded_sums(it.rest, scale) for it in (elements, nudged))
    moved = max(abs(one - other) for one, other in zip(sums, others))
    # Errors of either sign grow with the square root of their number, and few use up a tolerance.
    growth = max(1.0, math.sqrt(elements.rest.numel() / SUMS) / 4)
    allowed = (part.relative + 4 * elements.step / scale) * growth
    decimals = math.ceil(-math.log10(part.relative)) + 1
    return part._replace(
        sums=[round(it, decimals) for it in sums], sums_slack=_rounded(max(allowed, 2 * moved), 2)
    )


def _rounded_sums(x: Any, scale: float) -> list[float]:
    """Sums of logarithms, so that a large element does not hide a change in a small one."""
    terms = x.sign() * (x.abs() / scale).log1p()
    terms[x == math.inf] = _INFINITY
    terms[x == -math.inf] = _MINUS_INFINITY
    terms[x != x] = _NAN
    weights = _place_numbers(x.numel()).double() / 2**20 - 1  # Between -1 and 1.
    return _by_remainder(terms * (weights + weights.sign()))


def _exact_sums(x: Any) -> list[float]:
    if x is None:
        return []
    # An odd weight loses no bit of an element, even where the product overflows.
    return _by_remainder(x * (2 * _place_numbers(x.numel()) + 1))


def _place_numbers(count: int) -> Any:
    """For each place, a number below 2**21 that looks random, and is the same on every machine."""
    prime = 2_097_143
    places = torch.arange(count, dtype=torch.int64)
    low = places % prime
    return (low * low % prime * 1_296_121 + places * 1_583_219 + 12_345) % prime


def _by_remainder(terms: Any) -> list[float]:
    padding = terms.new_zeros(-terms.numel() % SUMS)
    sums: list[float] = torch.cat([terms, padding]).reshape(-1, SUMS).sum(0).tolist()
    return sums[: terms.numel()]


def _distance(one: float, other: float) -> float:
    if math.isfinite(one) and math.isfinite(other):
        return abs(one - other)
    return 0.0 if repr(one) == repr(other) else math.inf


def _median(numbers: Sequence[float]) -> float:
    return statistics.median_low(numbers) if numbers else 0.0


def _rounded(number: float, digits: int) -> float:
    rounded = float(f"{number:.{digits}g}")
    return number if math.isinf(rounded) else rounded

"""Turns a tensor into the few numbers of a `ResultPart`, and says how far rounding may move them.

Note [What rounding may change]
Another processor or release adds in another order. That moves a result about as far as rounding
its inputs would, which is little for most calls and much for an ill-conditioned one. So the call is
also made with inputs that are off by a rounding, and each element may move by its dtype's
tolerance, or by `_SLACK` times as far as it moved then.
"""

from __future__ import annotations

import math
import statistics
from typing import Any, NamedTuple, Sequence

import torch

from probe_matrix.calls.trials import Special
from probe_matrix.core.summaries import KEPT_FIRST, KEPT_WHOLE, SUMS, ResultPart
from probe_matrix.worker import toolkit

_SLACK = 4
_COARSEST = 0.25  # The tolerance of 8-bit floats.
_MAX_TEXT = 200
# Where `toolkit.with_limits` and `with_infinities` put their values, and which are the largest.
_EXTREME_ELEMENTS, _LARGEST_ELEMENTS = 5, (0, 2)
# What stands for these in a sum. Each is far from the others, and from any number's logarithm.
_NAN, _INFINITY, _MINUS_INFINITY = 1000.0, 2000.0, -3000.0


class Elements(NamedTuple):
    """A value that a call returned, copied to the CPU."""

    kind: str
    shape: list[int]
    first: list[Any] | None  # None on Meta, where a tensor has no values.
    rest: Any = None  # A flat tensor of the elements after `first`, if there are any.
    tolerance: float = 0.0  # That of its dtype. It is 0 for integers, which have to be equal.
    step: float = 0.0  # Between two values of a quantized tensor.


def elements_of(value: Any) -> Elements:
    if isinstance(value, torch.Tensor):
        return _tensor_elements(value)
    kind = type(value).__name__
    if isinstance(value, complex):
        return Elements(kind, [], [value.real, value.imag], None, toolkit.TOLERANCES["float64"])
    if isinstance(value, float):
        return Elements(kind, [], [value], None, toolkit.TOLERANCES["float64"])
    return Elements(kind, [], [value if isinstance(value, int) else str(value)[:_MAX_TEXT]])


def _tensor_elements(tensor: Any) -> Elements:
    dense = toolkit.unnamed(toolkit.plain(tensor)).detach()
    kind, shape = _kind(tensor), list(dense.shape)
    if dense.device.type == "meta":
        return Elements(kind, shape, None)
    if dense.is_complex():
        dense = _as_pairs(dense)
    flat, tolerance = dense.reshape(-1), 0.0
    if flat.is_floating_point():
        tolerance = toolkit.TOLERANCES.get(_short(flat.dtype), _COARSEST)
        flat = flat.double()
    rest = None
    if flat.numel() > KEPT_WHOLE:
        flat, rest = flat[:KEPT_FIRST], flat[KEPT_FIRST:].clone()
    return Elements(kind, shape, flat.tolist(), rest, tolerance, _step(tensor))


def _as_pairs(tensor: Any) -> Any:
    """If one half of a complex number is not finite, the other depends on the processor."""
    pairs = torch.stack([tensor.real, tensor.imag], -1)
    is_finite = (pairs.double().abs() < math.inf).all(-1, keepdim=True)
    return pairs.masked_fill(~is_finite, math.nan)


def _kind(tensor: Any) -> str:
    words = [_short(tensor.dtype)]
    if tensor.layout != torch.strided:
        words.insert(0, _short(tensor.layout))
    if getattr(tensor, "is_nested", False):
        words.insert(0, "nested")
    if tensor.device.type != "cpu":
        words += ["on", tensor.device.type]
    return " ".join(words)


def _short(name: Any) -> str:
    return str(name).rpartition(".")[2]


def _step(tensor: Any) -> float:
    if not tensor.is_quantized:
        return 0.0
    if tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        return float(tensor.q_scale())
    return float(max(tensor.q_per_channel_scales().tolist(), default=0.0))


def are_equal(one: Elements, other: Elements) -> bool:
    """Whether they are the same to the last bit. NaN equals NaN."""
    if one.shape != other.shape or repr(one.first) != repr(other.first):
        return False
    if one.rest is None:
        return True
    both_nan = (one.rest != one.rest) & (other.rest != other.rest)
    return bool(((one.rest == other.rest) | both_nan).all())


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


def at_extremes(
    part: ResultPart, elements: Elements, is_like_input: bool, special: Special
) -> ResultPart:
    """Frees what an algorithm may choose, for an input that starts with extreme values.

    Whether the largest float overflows on the way is its choice. So is how far an infinity spreads
    in a call that mixes its elements, as a sum or a matrix product does.
    """
    if not (elements.tolerance and part.values):
        return part
    width = 2 if "complex" in part.kind else 1
    has_own_places = is_like_input and width == 1 and len(part.values) > _EXTREME_ELEMENTS
    others = part.values[_EXTREME_ELEMENTS if has_own_places else 0 :]
    has_spread = not all(map(math.isfinite, others))
    if has_spread or (elements.rest is not None and not elements.rest.abs().max() < math.inf):
        return part._replace(slack=[math.inf] * len(part.values), sums_slack=math.inf)
    if special is not Special.LIMITS or not is_like_input:
        return part
    slack = list(part.slack or [0] * len(part.values))
    for place in range(len(slack)):
        if place // width in _LARGEST_ELEMENTS:
            slack[place] = math.inf
    return part._replace(slack=slack)


def _scale(values: Sequence[float], moves: Sequence[float], relative: float) -> float:
    """The size that an element near zero is judged by: that of the others, but at least 1.

    Our inputs are about 1, so a far smaller result may be nothing but rounding noise. It is known
    to be more if it follows the inputs steadily, and then its own size counts.
    """
    pairs = [(abs(value), move) for value, move in zip(values, moves) if 0 < abs(value) < math.inf]
    typical = _median([size for size, _ in pairs])
    is_steady = 0 < _median([move for _, move in pairs]) < relative * typical
    return typical if is_steady else max(typical, 1.0)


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
    return _by_remainder(x.long() * (2 * _place_numbers(x.numel()) + 1))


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

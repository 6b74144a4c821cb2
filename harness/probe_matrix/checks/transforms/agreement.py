"""Holds a transformed model's results against eager's, and tells rounding from a wrong result.

A compiler may fuse and reorder, so small differences are no fault. A result that is not close to
eager's is held against the same call in a wider dtype. It may be as far from that as eager's own
result is, or as an error of one rounding in the inputs would move it, times `_ALLOWANCE`.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any, Callable, List, Sequence

import torch

from probe_matrix.checks.differences import count_of, dense_tensor, measured, other_form, said
from probe_matrix.checks.toolkit.closeness import compare_forms
from probe_matrix.checks.toolkit.operands import scattered
from probe_matrix.checks.toolkit.transforming import have_same_mean
from probe_matrix.checks.transforms.definition import TransformFinding, on_input
from probe_matrix.checks.transforms.failures import message_of
from probe_matrix.checks.transforms.subject import (
    Arguments,
    ModelSubject,
    each_tensor,
    is_inexact,
    is_ordinary,
    tensors_in,
)
from probe_matrix.checks.transforms.tolerances import RANDOM_RUNS, tolerance_of
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import TransformReason

Results = List[Any]
# Runs the transformed model on each of the subject's inputs, with a seed.
Runs = Callable[[int], Sequence[Results]]

_ALLOWANCE = 4
_ROUNDINGS, _COARSEST = 32, 1e-3  # A coarser tolerance needs no allowance for so many roundings.
_SEEDS = range(1, RANDOM_RUNS + 1)
_VECTORISED = 33  # From so many elements on, a loop has a vectorised part and a tail in any dtype.


def runs_of(subject: ModelSubject, function: Callable[..., Any]) -> Runs:
    def run_all(seed: int) -> list[Results]:
        results = []
        for number, arguments in enumerate(subject.inputs):
            with on_input(number):
                results.append(subject.results(function, arguments, seed))
        return results

    return run_all


def held_against_eager(subject: ModelSubject, runs: Runs) -> TransformFinding:
    """Raises only what the transformed model raises."""
    first_runs = runs(0)
    try:
        return _judged(subject, runs, first_runs)
    except (RuntimeError, TypeError) as error:  # Few operators take float8 or a subclass, say.
        return unchecked(f"the results could not be read: {message_of(error)}")


def _judged(subject: ModelSubject, runs: Runs, first_runs: Sequence[Results]) -> TransformFinding:
    expectations = [subject.eager(arguments) for arguments in subject.inputs]
    unchecked_inputs = 0
    for number, (got, expected) in enumerate(zip(first_runs, expectations)):
        finding = _wrong_form(got, expected)
        if not finding and not subject.unspecified:
            # This comes first, or the draws of a wider dtype would pass for its rounding.
            differs = _first_difference(subject, got, expected)
            if differs and _is_random(subject, subject.inputs[number]):
                # Another generator draws other values. One set of inputs shows how they vary.
                finding = None if unchecked_inputs else _wrong_randomness(subject, number, runs)
                unchecked_inputs += 1
            elif differs:
                finding = _wrong_values(subject, number, got, expected)
        if finding:
            return finding._replace(input=number)
    if subject.unspecified or not any(count_of(it) for results in expectations for it in results):
        return unchecked(subject.unspecified or "the call returns no values")
    if not any(has_a_number(results) for results in expectations):
        return unchecked("they are all NaN for these inputs")
    if unchecked_inputs:
        return unchecked("they are random")
    return TransformFinding(Outcome.PASSED, f"matches eager{how_far(subject)}")


def has_a_number(results: Results) -> bool:
    return any(bool((it == it).any()) for it in map(dense_tensor, results))


def how_far(subject: ModelSubject) -> str:
    """Says what the inputs could not show, as the end of a sentence."""
    first, *others = (tensors_in(arguments) for arguments in subject.inputs)
    if not first:
        return ""
    limits = []
    if all(_are_same(first, other) for other in others):
        limits.append("on one set of inputs")
    if max(dense_tensor(it).numel() for it in first) < _VECTORISED:
        limits.append("on small tensors")
    return f", though only {' and '.join(limits)}" if limits else ""


def unchecked(why: str) -> TransformFinding:
    message = f"runs, but its values were not compared with eager's: {why}"
    return TransformFinding(Outcome.PASSED, message, TransformReason.VALUES_UNCHECKED)


def _wrong_form(got: Results, expected: Results) -> TransformFinding | None:
    actual, reference = (
        {name: dense_tensor(it) for name, it in named(side).items()} for side in (got, expected)
    )
    try:
        compare_forms(actual, reference, device=None)
    except AssertionError as error:
        message = str(error).replace("the reference", "eager")
        difference = other_form(actual, reference, message).difference
        return TransformFinding(
            Outcome.WRONG, message, TransformReason.OTHER_FORM, difference=difference
        )
    return None


def named(results: Results) -> dict[str, Any]:
    if len(results) == 1:
        return {"result": results[0]}
    return {f"result[{place}]": it for place, it in enumerate(results)}


def _wrong_values(
    subject: ModelSubject, number: int, got: Results, expected: Results
) -> TransformFinding | None:
    """For results that are not close to eager's."""
    arguments = subject.inputs[number]
    try:
        got = subject.read(got, arguments)
    except (IndexError, RuntimeError):  # Its indices are out of range, or its matrix is singular.
        return _first_difference(subject, got, expected)
    expected = subject.read(expected, arguments)
    if not _first_difference(subject, got, expected):
        return None
    got = _without_overflows(subject, arguments, got, expected)
    return _first_difference(subject, got, expected, _witnesses(subject, number))


def _without_overflows(
    subject: ModelSubject, arguments: Arguments, got: Results, expected: Results
) -> Results:
    """`got`, with eager's integers wherever the true ones are past 2^53, as in a long product."""
    sizes = expected
    with contextlib.suppress(Exception):  # Few calls take floats for indices.
        floats = each_tensor(lambda x: x.double() if x.dtype == torch.int64 else x, arguments)
        sizes = subject.read(subject.eager(floats), floats)
    results = list(got)
    for place, (x, y, size) in enumerate(zip(got, expected, sizes)):
        if torch.is_tensor(y) and y.dtype == torch.int64 and size.shape == y.shape:
            results[place] = torch.where(size.double().abs() >= 2.0**53, y, x)
    return results


def _witnesses(subject: ModelSubject, number: int) -> list[Results]:
    """Eager's results in a wider dtype, and then for inputs that are off by one rounding."""
    wider = subject.widened() or subject
    arguments, found = wider.inputs[number], []
    size = rounding_of(subject.inputs[number])
    for nudge in (0.0, size, -size):
        with contextlib.suppress(Exception):  # A nudged input may be out of the call's domain.
            inputs = nudged(arguments, nudge)
            found.append(wider.read(wider.eager(inputs), inputs))
    return found


def rounding_of(arguments: Arguments) -> float:
    inexact = [it for it in tensors_in(arguments) if is_inexact(it)]
    return max((float(torch.finfo(it.dtype).eps) for it in inexact), default=0.0)


def nudged(arguments: Arguments, size: float) -> Arguments:
    """Each floating-point element is multiplied by `1 + size` or by `1 - size`."""
    starts = iter(range(len(tensors_in(arguments))))

    def moved(x: Any) -> Any:
        if not (is_ordinary(x) and is_inexact(x)):
            return x
        signs = scattered(list(x.shape), -1, 1, next(starts) * 0.37).sign().double()
        return x * (1 + size * signs).to(x.device, x.dtype)

    return tuple(each_tensor(moved, arguments))


def _first_difference(
    subject: ModelSubject, got: Results, expected: Results, witnesses: Sequence[Results] = ()
) -> TransformFinding | None:
    for place, (name, result) in enumerate(named(got).items()):
        x, y = dense_tensor(result), dense_tensor(expected[place])
        tolerance = max(subject.tolerance, tolerance_of(str(y.dtype))) if is_inexact(y) else 0.0
        differs = outliers(x, y, tolerance)
        exact = [dense_tensor(it[place]) for it in witnesses if len(it) == len(expected)]
        exact = [it for it in exact if it.shape == y.shape]
        for witness in exact:
            differs &= outliers(x, witness, tolerance)
        if exact and is_inexact(y):
            slack = spread(exact[0], [y, *exact[1:]]) + _of_largest(y, tolerance)
            differs &= outliers(x, exact[0], tolerance, slack)
        if differs.any():
            return wrong_values(name, x, y, differs)
    return None


def _of_largest(expected: Any, tolerance: float) -> float:
    """In a Fourier transform or the like, the roundings of the largest element reach all others."""
    sizes = _in_doubles(expected).abs()
    sizes = sizes[sizes < math.inf]
    if not sizes.numel() or tolerance > _COARSEST:
        return 0.0
    roundings = _ROUNDINGS * torch.finfo(expected.dtype).eps * float(sizes.max())
    return float(min(roundings, 10 * tolerance * float(sizes.median())))


def wrong_values(name: str, got: Any, expected: Any, differs: Any) -> TransformFinding:
    difference = measured(*(it.reshape(-1).tolist() for it in (got, expected, differs)))
    message = said(name, difference)
    return TransformFinding(
        Outcome.WRONG, message, TransformReason.OTHER_VALUES, difference=difference
    )


def outliers(got: Any, expected: Any, tolerance: float, slack: Any = 0.0) -> Any:
    """The elements that differ by more than `tolerance` of their own size and the usual one."""
    if not (is_inexact(got) or is_inexact(expected)):
        return got != expected
    x, y = _in_doubles(got), _in_doubles(expected)
    sizes = y.abs()
    telling = sizes[(sizes > 0) & (sizes < math.inf)]
    usual = 1.0
    if telling.numel():  # The mean counts where most are zero but for rounding, as in `a @ inv(a)`.
        usual = max(float(telling.median()), min(float(telling.mean()), 1.0))
    is_close = ((x - y).abs() <= tolerance * (sizes + usual) + slack) & (sizes < math.inf)
    return ~(is_close | (x == y) | ((x != x) & (y != y)))


def spread(exact: Any, others: Sequence[Any]) -> Any:
    """How far rounding may move each element, judged by where it has moved `others`.

    One element may have escaped by luck, so each gets at least what nine in ten stay below.
    """
    errors = torch.stack([(_in_doubles(it) - _in_doubles(exact)).abs() for it in others])
    errors = torch.where(errors < math.inf, errors, torch.zeros_like(errors)).max(dim=0)[0]
    if not errors.numel():
        return errors
    usual = errors.reshape(-1).kthvalue(math.ceil(errors.numel() * 0.9))[0]
    return _ALLOWANCE * torch.max(errors, usual)


def _in_doubles(x: Any) -> Any:
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def _are_same(one: Results, other: Results) -> bool:
    pairs = [(dense_tensor(x), dense_tensor(y)) for x, y in zip(one, other)]
    return all(x.shape == y.shape and not outliers(x, y, 0.0).any() for x, y in pairs)


def _is_random(subject: ModelSubject, arguments: Arguments) -> bool:
    """It depends on the inputs: `rrelu` draws only for negative ones."""
    first = subject.eager(arguments)
    return any(not _are_same(first, subject.eager(arguments, seed)) for seed in _SEEDS)


def _wrong_randomness(subject: ModelSubject, number: int, runs: Runs) -> TransformFinding | None:
    """The values have to vary from run to run, around eager's mean."""
    ours = [runs(seed)[number] for seed in _SEEDS]
    if all(_are_same(ours[0], it) for it in ours[1:]):
        message = "it gives the same values in every run, while eager's are random"
        return TransformFinding(Outcome.WRONG, message, TransformReason.OTHER_VALUES)
    eagers = [subject.eager(subject.inputs[number], seed) for seed in _SEEDS]
    if not have_same_mean(*([dense_tensor(it[0]) for it in side] for side in (ours, eagers))):
        message = "its random values have another mean than eager's"
        return TransformFinding(Outcome.WRONG, message, TransformReason.OTHER_VALUES)
    return None

"""What the two ways to differentiate share: the function, its point, and finite differences."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Callable, Iterator, List, NamedTuple, Sequence

import torch

from probe_matrix.checks.toolkit.transforming import direction_for, gradients_of, weights_for
from probe_matrix.checks.transforms import tolerances
from probe_matrix.checks.transforms.agreement import (
    named,
    nudged,
    outliers,
    rounding_of,
    spread,
    unchecked,
    wrong_values,
)
from probe_matrix.checks.transforms.definition import TransformFinding
from probe_matrix.checks.transforms.failures import message_of
from probe_matrix.checks.transforms.subject import (
    Arguments,
    ModelSubject,
    copied,
    each_tensor,
    is_inexact,
    leaves,
    tensors_in,
)

Tensors = List[Any]
# Any slope may be off by the tolerance of a slope of this size, as where it underflows.
_NEGLIGIBLE = 1e-3


class ModelFunction(NamedTuple):
    """The model on one of its inputs, as a function of the tensors that are differentiated."""

    subject: ModelSubject
    arguments: Arguments
    places: Sequence[int]

    @property
    def point(self) -> Tensors:
        chosen = tensors_in([self.arguments[place] for place in self.places])
        return [it.detach().clone() for it in chosen if is_inexact(it)]

    @property
    def directions(self) -> Tensors:
        return [direction_for(it, number) for number, it in enumerate(self.point)]

    def __call__(self, point: Tensors) -> Tensors:
        """The floating-point results. A random call draws the same numbers each time."""
        values, arguments = iter(point), list(copied(self.arguments))
        for place in self.places:
            # The model may write to its input, which autograd does not allow for a leaf.
            arguments[place] = each_tensor(
                lambda x: next(values).clone() if is_inexact(x) else x, arguments[place]
            )
        torch.manual_seed(0)
        with self.subject.keeping_buffers():
            results = leaves(self.subject.model(*arguments))
        if self.subject.reading:
            results = leaves(self.subject.reading(results, tuple(arguments)))
        return [it for it in results if is_inexact(it)]


def differentiable_places(subject: ModelSubject) -> list[int]:
    """Those of the arguments that get a gradient from the backward pass.

    Others, such as a norm's running mean or a loss's weights, may not ask for one at all.
    """

    def has_gradient(place: int) -> bool:
        function = ModelFunction(subject, subject.inputs[0], [place])
        point = [it.requires_grad_() for it in function.point]
        try:
            with _without_parameters(subject.model):
                results = function(point)
                gradients_of(results, point, [weights_for(it) for it in results])
        except Exception:
            return False
        return bool(point) and any(it.requires_grad for it in results)

    return [place for place in subject.varied_places if has_gradient(place)]


@contextlib.contextmanager
def _without_parameters(model: Any) -> Iterator[None]:
    trained = [it for it in model.parameters() if it.requires_grad]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


def have_same_sum(
    one: Tensors, its_weights: Tensors, other: Tensors, weights: Tensors, tolerance: float
) -> bool:
    """Whether two weighted sums agree, as u·(Jv) and (uJ)·v do. An infinite one shows nothing."""
    sums, size = [], 0.0
    for tensors, factors in ((one, its_weights), (other, weights)):
        terms = [_real(x) * _real(y) for x, y in zip(tensors, factors)]
        sums.append(sum(float(it.sum()) for it in terms))
        size += sum(float(it.abs().sum()) for it in terms)
    return not math.isfinite(size) or abs(sums[0] - sums[1]) <= tolerance * size + 1e-6


def _real(x: Any) -> Any:
    x = x.detach().to_dense() if x.layout != torch.strided else x.detach()
    return (torch.stack([x.real, x.imag]) if x.is_complex() else x).cpu().double()


def tolerance_for(function: ModelFunction) -> float:
    dtypes = [str(it.dtype) for it in (*function.point, *function(function.point))]
    return max(map(tolerances.of_derivative, dtypes))


class Derivative(NamedTuple):
    """`take` gives the derivative of what `of` computes, along the function's directions."""

    name: str
    of: Callable[[ModelFunction, Tensors], Tensors]
    take: Callable[[ModelFunction], Tensors]


def in_wider_dtype(function: ModelFunction) -> ModelFunction | None:
    subject = function.subject._replace(inputs=[function.arguments]).widened()
    return ModelFunction(subject, subject.inputs[0], function.places) if subject else None


def _draws_other_numbers(function: ModelFunction, wider: ModelFunction) -> bool:
    """The same seed gives `torch.randn` other values in float64."""
    state = torch.manual_seed(0).get_state()
    results = function(function.point)
    if torch.equal(state, torch.get_rng_state()):
        return False
    pairs = zip(results, wider(wider.point))
    return any(outliers(_dense(x), _dense(y), tolerance_for(function)).any() for x, y in pairs)


def has_only_coarse_estimates(function: ModelFunction) -> bool:
    return _is_narrow(in_wider_dtype(function) or function)


def _is_narrow(function: ModelFunction) -> bool:
    return any(it.dtype not in (torch.float64, torch.complex128) for it in function.point)


def against_differences(
    function: ModelFunction, derivative: Derivative, got: Tensors
) -> TransformFinding | None:
    """Says where `got` differs from finite differences, unless a kink or rounding explains it."""
    try:
        return _first_difference(function, derivative, got)
    except Exception as error:
        return unchecked(f"finite differences could not be taken: {message_of(error)}")


def _first_difference(
    function: ModelFunction, derivative: Derivative, got: Tensors
) -> TransformFinding | None:
    wider = in_wider_dtype(function)
    if wider and _draws_other_numbers(function, wider):
        return unchecked("they are random")
    exact = wider or function
    step, tolerance = tolerances.STEP, tolerance_for(function)
    if _is_narrow(exact):
        step, tolerance = tolerances.COARSE_STEP, max(tolerance, tolerances.OF_COARSE_ESTIMATES)

    def moved_by(size: float) -> Tensors:
        point = [x + size * v.to(x.dtype) for x, v in zip(exact.point, function.directions)]
        return [_dense(it) for it in derivative.of(exact, point)]

    below, at, above = moved_by(-step), moved_by(0.0), moved_by(step)
    for place, (name, result) in enumerate(named([_dense(it) for it in got]).items()):
        expected = (above[place] - below[place]) / (2 * step)
        # At a kink or a jump, the slopes on the two sides differ by more than the estimate is off.
        slack = (above[place] - 2 * at[place] + below[place]).abs() / step + tolerance * _NEGLIGIBLE
        differs = outliers(result, expected, tolerance, slack) & (slack < math.inf)
        if differs.any() and wider:
            slack = slack + _rounding(function, exact, derivative, place)
            differs &= outliers(result, expected, tolerance, slack)
        if differs.any() and _is_narrow(exact):
            # A coarse step is too long wherever a third of it gives another slope.
            nearer = (moved_by(step / 3)[place] - moved_by(-step / 3)[place]) / (2 * step / 3)
            differs &= ~outliers(nearer, expected, tolerance) & outliers(result, nearer, tolerance)
        if differs.any():
            return wrong_values(name.replace("result", derivative.name), result, expected, differs)
    return None


def _rounding(
    function: ModelFunction, exact: ModelFunction, derivative: Derivative, place: int
) -> Any:
    """How far the derivative moves if the inputs are off by one rounding of their own dtype."""
    size = rounding_of(function.arguments)
    try:
        own, *others = (
            _dense(derivative.take(exact._replace(arguments=nudged(exact.arguments, it)))[place])
            for it in (0.0, size, -size)
        )
    except Exception:  # A nudged input may be out of the call's domain.
        return 0.0
    return spread(own, others)


def _dense(x: Any) -> Any:
    x = x.detach()
    x = (x if x.layout == torch.strided else x.to_dense()).cpu()
    return x.to(torch.complex128 if x.is_complex() else torch.float64)

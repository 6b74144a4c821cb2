"""Can the call's gradient be differentiated again, as a gradient penalty or a Hessian needs?"""

from __future__ import annotations

from probe_matrix.checks.toolkit.transforming import gradients_of, weights_for
from probe_matrix.checks.transforms import derivatives
from probe_matrix.checks.transforms.definition import (
    TransformFinding,
)
from probe_matrix.checks.transforms.derivatives import Derivative, ModelFunction, Tensors
from probe_matrix.checks.transforms.differentiating import Differentiating
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import TransformReason


class DoubleBackward(Differentiating):
    def take(self, function: ModelFunction) -> Tensors:
        return _second_gradients(function)[0]

    def judge(self, function: ModelFunction, got: Tensors) -> TransformFinding:
        if finding := derivatives.against_differences(function, _SECOND, got):
            return finding
        # The gradient is linear in the one that comes in, which gives a second equation.
        _, by_weights, weights = _second_gradients(function)
        first, tolerance = _gradients(function, function.point), derivatives.tolerance_for(function)
        if derivatives.have_same_sum(by_weights, weights, first, function.directions, tolerance):
            message = "matches finite differences of the first gradient"
            return TransformFinding(Outcome.PASSED, message)
        message = "the derivative by the incoming gradient does not fit the first gradient"
        return TransformFinding(Outcome.WRONG, message, TransformReason.OTHER_VALUES)


def _weights_for(results: Tensors) -> Tensors:
    return [weights_for(it) for it in results]


def _gradients(function: ModelFunction, point: Tensors) -> Tensors:
    point = [it.detach().requires_grad_() for it in point]
    results = function(point)
    return gradients_of(results, point, _weights_for(results))


def _second_gradients(function: ModelFunction) -> tuple[Tensors, Tensors, Tensors]:
    """The gradient's derivatives by the inputs and by the incoming gradient, and that gradient."""
    point = [it.requires_grad_() for it in function.point]
    results = function(point)
    weights = [it.requires_grad_() for it in _weights_for(results)]
    first = gradients_of(results, point, weights, keep=True)
    second = gradients_of(first, [*point, *weights], function.directions)
    return second[: len(point)], second[len(point) :], weights


TRANSFORM = DoubleBackward()
_SECOND = Derivative("the second gradient", _gradients, TRANSFORM.take)

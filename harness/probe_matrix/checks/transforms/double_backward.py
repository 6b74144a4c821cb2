"""Can the call's gradient be differentiated again, as a gradient penalty or a Hessian needs?"""

from __future__ import annotations

from probe_matrix.checks.toolkit.transforming import gradients_of, weights_for
from probe_matrix.checks.transforms import derivatives
from probe_matrix.checks.transforms.agreement import has_a_number, unchecked
from probe_matrix.checks.transforms.definition import (
    Progress,
    TransformDefinition,
    TransformFinding,
    on_input,
)
from probe_matrix.checks.transforms.derivatives import Derivative, ModelFunction, Tensors
from probe_matrix.checks.transforms.subject import ModelSubject
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import TransformReason, TransformStage


class DoubleBackward(TransformDefinition):
    def places(self, subject: ModelSubject) -> list[int]:
        return derivatives.differentiable_places(subject)

    def try_on(self, subject: ModelSubject, progress: Progress) -> TransformFinding:
        places = self.places(subject)
        if not places:
            return derivatives.NOT_DIFFERENTIABLE
        progress(TransformStage.RUN)
        has_numbers = False
        for number, arguments in enumerate(subject.inputs):
            function = ModelFunction(subject, arguments, places)
            with on_input(number):
                first = _gradients(function, function.point)
                by_inputs, by_weights, weights = _second_gradients(function)
            if subject.unspecified:
                return unchecked(subject.unspecified)
            has_numbers |= has_a_number(by_inputs)
            if finding := derivatives.against_differences(function, _SECOND, by_inputs):
                return finding._replace(input=number)
            # The gradient is linear in the one that comes in, which gives a second equation.
            tolerance = derivatives.tolerance_for(function)
            if not derivatives.have_same_sum(
                by_weights, weights, first, function.directions, tolerance
            ):
                message = "the derivative by the incoming gradient does not fit the first gradient"
                return TransformFinding(
                    Outcome.WRONG, message, TransformReason.OTHER_VALUES, input=number
                )
        if not has_numbers:
            return unchecked("they are all NaN for these inputs")
        return TransformFinding(Outcome.PASSED, "matches finite differences of the first gradient")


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


_SECOND = Derivative("the second gradient", _gradients, lambda it: _second_gradients(it)[0])
TRANSFORM = DoubleBackward()

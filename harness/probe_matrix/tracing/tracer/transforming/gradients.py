"""Tells a model without a first derivative from one that has nothing to differentiate.

The transforms skip an input whose backward pass raises, which is fair to an operator: it may be a
loss's weight. Of a model, that error is the answer.
"""

from __future__ import annotations

import torch
from torch.autograd import forward_ad

from probe_matrix.checks.transforms import failures
from probe_matrix.checks.transforms.registry import TransformTry
from probe_matrix.checks.transforms.subject import ModelSubject, is_inexact, tensors_in
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import Transform, TransformReason, TransformResult, TransformStage


def failure_of_first_derivative(transform: Transform, subject: ModelSubject) -> TransformTry | None:
    """The subject's arguments are all tensors."""
    take = _push_forward if transform is Transform.FORWARD_AD else _pull_back
    try:
        with subject.keeping_buffers():
            take(subject)
    except Exception as error:
        result = TransformResult(
            transform,
            Outcome.FAILS,
            failures.message_of(error),
            TransformReason.RAISED,
            TransformStage.RUN,
            failures.operator_named(error),
        )
        return TransformTry(result, error)
    return None


def _push_forward(subject: ModelSubject) -> None:
    with forward_ad.dual_level():
        inputs = [it.clone() for it in subject.inputs[0]]
        duals = [
            forward_ad.make_dual(x, torch.ones_like(x)) if is_inexact(x) else x for x in inputs
        ]
        subject.model(*duals)


def _pull_back(subject: ModelSubject) -> None:
    inputs = [it.detach().requires_grad_(is_inexact(it)) for it in subject.inputs[0]]
    wanted = [it for it in inputs if it.requires_grad]
    results = tensors_in(subject.model(*(it.clone() for it in inputs)))
    results = [it for it in results if it.requires_grad]
    if wanted and results:
        weights = [torch.ones_like(it) for it in results]
        torch.autograd.grad(results, wanted, weights, allow_unused=True)

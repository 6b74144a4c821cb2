"""Does forward-mode AD, as in `torch.func.jvp`, give the call's derivative?"""

from __future__ import annotations

import contextlib
import importlib

import torch

from probe_matrix.checks.toolkit.transforming import gradients_of, weights_for
from probe_matrix.checks.transforms import derivatives
from probe_matrix.checks.transforms.definition import (
    TransformFinding,
    skipped,
)
from probe_matrix.checks.transforms.derivatives import Derivative, ModelFunction, Tensors
from probe_matrix.checks.transforms.differentiating import Differentiating
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import TransformReason

_MODULE = "torch.autograd.forward_ad"


class ForwardAd(Differentiating):
    def why_missing(self) -> TransformFinding | None:
        try:
            importlib.import_module(_MODULE)
        except ImportError:
            return skipped(TransformReason.NOT_IN_RELEASE, "this release has no forward-mode AD")
        return None

    def take(self, function: ModelFunction) -> Tensors:
        return _tangents(function)

    def judge(self, function: ModelFunction, got: Tensors) -> TransformFinding:
        finding = derivatives.against_differences(function, _TANGENT, got)
        if finding is None:
            return TransformFinding(Outcome.PASSED, "matches finite differences")
        if _agrees_with_backward(function, got):
            return TransformFinding(Outcome.PASSED, "matches the backward pass")
        return finding


def _tangents(function: ModelFunction) -> Tensors:
    """A result that has none counts as constant, as it does in `torch.func.jvp`."""
    forward_ad = importlib.import_module(_MODULE)
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(*pair) for pair in zip(function.point, function.directions)]
        pairs = [forward_ad.unpack_dual(it) for it in function(duals)]
        return [torch.zeros_like(value) if it is None else it.clone() for value, it in pairs]


def _agrees_with_backward(function: ModelFunction, tangents: Tensors) -> bool:
    """Some gradients are not the true slope by design, such as that of fake quantization."""
    with contextlib.suppress(Exception):
        point = [it.requires_grad_() for it in function.point]
        results = function(point)
        weights = [weights_for(it) for it in results]
        gradients = gradients_of(results, point, weights)
        tolerance = derivatives.tolerance_for(function)
        is_finite = all(bool(torch.isfinite(it).all()) for it in (*tangents, *gradients))
        return is_finite and derivatives.have_same_sum(
            tangents, weights, gradients, function.directions, tolerance
        )
    return False


_TANGENT = Derivative("the tangent", lambda function, point: function(point), _tangents)
TRANSFORM = ForwardAd()

"""Is the result right if each quantized input has a scale and a zero point of its own?"""

from __future__ import annotations

from typing import TYPE_CHECKING

from probe_matrix.calls.expression import Expression
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import FINE_SCALE, Form, Trial
from probe_matrix.core.keys import TensorKind

if TYPE_CHECKING:
    from probe_matrix.checks.carrier import Carrier


def _with_own_scale(carrier: Carrier) -> Expression | None:
    if carrier.is_per_channel:
        return None
    scale = FINE_SCALE * (1 + 1.5 * carrier.number)
    return carrier.as_usual(scale=scale, zero_point=7 * carrier.number)


_MIXED = Form(
    _with_own_scale, carriers_needed=2, too_few="the call has fewer than two quantized inputs"
)


class MixedScales(CheckDefinition):
    name = "mixed-scales"
    place = 90
    inputs = "tensors with different scales"
    kinds = (TensorKind.QUANTIZED,)
    trials = (Trial(form=_MIXED),)


CHECK = MixedScales()

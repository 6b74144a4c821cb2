"""Does the call take quantized tensors that have a scale for each channel, as weights do?"""

from __future__ import annotations

from typing import TYPE_CHECKING

from probe_matrix.calls.expression import TORCH, Const, Expression, invoke, torch_name
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import Form, Trial
from probe_matrix.core.keys import TensorKind

if TYPE_CHECKING:
    from probe_matrix.checks.carrier import Carrier


def _per_channel(carrier: Carrier) -> Expression | None:
    if not carrier.rank or carrier.is_per_channel:
        return None
    is_single_image = carrier.rank > 2 and carrier.shape[0] == 1
    axis = 1 if is_single_image else 0
    channels = range(carrier.shape[axis])
    steps = [round(0.01 + 0.015 * (channel % 3), 3) for channel in channels]
    scales = invoke(TORCH, "tensor", Const(steps), dtype=torch_name("float64"))
    zero_points = invoke(TORCH, "tensor", Const([0] * len(channels)))
    parameters = carrier.moved(scales), carrier.moved(zero_points), Const(axis)
    floats = carrier.dense(dtype="float32")
    return invoke(TORCH, "quantize_per_channel", floats, *parameters, torch_name(carrier.dtype))


class PerChannel(CheckDefinition):
    name = "per-channel"
    place = 80
    inputs = "per-channel tensors"
    kinds = (TensorKind.QUANTIZED,)
    trials = (Trial(form=Form(_per_channel)),)


CHECK = PerChannel()

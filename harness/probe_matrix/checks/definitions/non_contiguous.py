"""Does the call respect its inputs' strides: transposed, and with gaps between the elements?"""

from __future__ import annotations

from typing import TYPE_CHECKING

from probe_matrix.calls.expression import Const, Expression, invoke
from probe_matrix.checks.definition import STRIDED, CheckDefinition
from probe_matrix.checks.trial import Form, Trial, kit
from probe_matrix.core.keys import TensorKind

if TYPE_CHECKING:
    from probe_matrix.checks.carrier import Carrier


def _transposed(carrier: Carrier) -> Expression | None:
    # The first dimension of a nested tensor lists its components, and cannot be swapped.
    least_rank = 3 if carrier.key.kind is TensorKind.NESTED else 2
    if carrier.rank < least_rank or min(carrier.shape[-2:]) == 1 or carrier.is_per_channel:
        return None
    last_two = Const(-1), Const(-2)
    swapped = invoke(invoke(carrier.values, "transpose", *last_two), "contiguous")
    return invoke(carrier.holding(swapped).as_usual(), "transpose", *last_two)


def _with_gaps(carrier: Carrier) -> Expression | None:
    if carrier.key.kind is TensorKind.NESTED or carrier.is_per_channel or carrier.has_one_element:
        return None
    wide = carrier.holding(kit("doubled", carrier.values)).as_usual()
    return invoke(wide, "select", Const(-1), Const(1))


TRANSPOSED = Form(_transposed, needs_three_dimensions_on=TensorKind.NESTED)


class NonContiguous(CheckDefinition):
    name = "non-contiguous"
    place = 50
    inputs = "non-contiguous tensors"
    kinds = (*STRIDED, TensorKind.NESTED)
    trials = (Trial(form=TRANSPOSED, name="transposed"), Trial(form=Form(_with_gaps), name="gaps"))


CHECK = NonContiguous()

"""Does the call respect its inputs' strides: transposed, with gaps, expanded, and of `out`?"""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator, Sequence

from probe_matrix.calls.expression import Const, Expression, invoke
from probe_matrix.checks.definition import NO_CALLER_GIVES_IT, STRIDED, CheckDefinition
from probe_matrix.checks.trial import LARGE, Form, Strides, Trial, Which, kit
from probe_matrix.core.keys import TensorKind

if TYPE_CHECKING:
    from probe_matrix.checks.carrier import Carrier
    from probe_matrix.checks.sides import CellCall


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


def _expanded(carrier: Carrier) -> Expression | None:
    if not carrier.rank or carrier.shape[0] < 2 or carrier.spec.fill != "ramp":
        return None
    first = carrier.holding(invoke(carrier.values, "narrow", Const(0), Const(0), Const(1)))
    return invoke(first.as_usual(), "expand", Const(list(carrier.shape)))


_TRANSPOSED = Form(_transposed, needs_three_dimensions_on=TensorKind.NESTED, is_of_strides=True)


class NonContiguous(CheckDefinition):
    name = "non-contiguous"
    place = 50
    inputs = "non-contiguous tensors"
    kinds = (*STRIDED, TensorKind.NESTED)
    trials = (
        Trial(form=_TRANSPOSED, name="transposed"),
        Trial(form=Form(_with_gaps, is_of_strides=True), name="gaps"),
    )

    def why_not(self, call: CellCall) -> str | None:
        return NO_CALLER_GIVES_IT if call.strided is not None and not call.strided else None

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        if call.target.key.kind is TensorKind.NESTED:
            return []
        fits_any_shape = not call.variant.has_out or call.has_out_for_any_input
        shape = LARGE if fits_any_shape else None
        trials = [Trial(shape=shape, strides=it, name=name) for name, it in _strides(call)]
        trials = [it for it in trials if it.strides and call.tensor_names(it.strides.of, it)]
        if not call.mutated - {it.name for it in call.schema.outs} and call.strided is None:
            trials.append(Trial(shape=shape, form=Form(_expanded), name="expanded"))
        return trials


def _strides(call: CellCall) -> Iterator[tuple[str, Strides]]:
    """A kernel often takes the strides of one tensor for those of all."""
    if call.has_later_operands:
        yield "first-transposed", Strides(Which.FIRST, "column_major")
        yield "later-transposed", Strides(Which.LATER, "column_major")
    else:
        yield "column-major", Strides(Which.FIRST, "column_major")
    if not call.schema.op.startswith("aten::_foreach_"):  # Their dense tensor lists scalars.
        yield "dense-transposed", Strides(Which.DENSE, "column_major")
        yield "dense-gaps", Strides(Which.DENSE, "with_gaps")
    yield "out-transposed", Strides(Which.OUT, "column_major")
    yield "out-gaps", Strides(Which.OUT, "with_gaps")


CHECK = NonContiguous()

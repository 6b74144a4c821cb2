"""Is the result right for ordinary values, in the cell's own call and in a larger one?"""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import LARGE, SAME_TENSOR, Compared, Special, Trial
from probe_matrix.core import dtypes

if TYPE_CHECKING:
    from probe_matrix.checks.sides import CellCall


class OrdinaryValues(CheckDefinition):
    name = "values"
    place = 10
    trials = (Trial(span=None, name="plain"), Trial(shape=LARGE, name="large"))
    compared = Compared.RESULTS_AND_INPUTS
    question = "Do the result's values, shape, dtype and device match the reference?"

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        """The cell's own scalars are mostly 1, which a kernel could ignore unnoticed."""
        scalars = () if call.rules.private else call.catalogue.scalars_that_tell()
        given = [*call.catalogue.given_samples(), *_with_one_tensor(call)]
        if not scalars:
            return given
        # Some elements are below each scalar, some above it, and some equal to it.
        has_ties = call.ingredients.first and call.target.dtype in dtypes.FLOATING
        special = Special.TIES if has_ties else None
        return [Trial((0.2, 2.4), LARGE, special, arguments=scalars, name="scalars"), *given]


def _with_one_tensor(call: CellCall) -> list[Trial]:
    """As in self-attention. A call that writes to a tensor need not allow for an overlap."""
    is_fair = call.ingredients.any_shape and call.has_later_operands and not call.mutated
    return [SAME_TENSOR] if call.rules.function and is_fair else []


CHECK = OrdinaryValues()

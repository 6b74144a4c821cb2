"""Is the result right for negatives and zeros? The cell's own call has positive values only."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import LARGE, SIGNED, Special, Trial, Which
from probe_matrix.core import dtypes
from probe_matrix.core.keys import Key

if TYPE_CHECKING:
    from probe_matrix.checks.sides import CellCall

_NEGATIVE = Trial((-2.5, -0.1), (3, 3), name="negative")


class Signed(CheckDefinition):
    name = "signed"
    place = 30
    inputs = "negatives and zeros"
    trials = (
        Trial((-0.9, 0.9), special=Special.ZEROS, name="zeros"),
        Trial((-12, 12), LARGE, name="large"),
    )

    def applies(self, key: Key, dtype: str) -> bool:
        return key.device != "meta"  # A Meta tensor has no values.

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        if not call.ingredients.first:
            return []
        trials = [_NEGATIVE] if call.is_of_library else []
        if call.target.dtype in dtypes.FLOATING:
            trials.append(
                Trial(SIGNED, LARGE, Special.TIES, operands=Which.ALL_OF_KEY, name="ties")
            )
        if call.rules.private:  # Its other tensors may be what its forward pass has saved.
            return trials
        if call.has_later_operands:
            trials.append(Trial(SIGNED, LARGE, Special.ZEROS, operands=Which.LATER, name="later"))
        if not {"weight", "bias"}.isdisjoint(call.ingredients.others):
            trials.append(Trial(SIGNED, has_signed_weights=True, name="weights"))
        return trials


CHECK = Signed()

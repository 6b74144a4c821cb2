"""Is the result right for negatives and zeros? The cell's own call has positive values only."""

from __future__ import annotations

from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import LARGE, Special, Trial
from probe_matrix.core.keys import Key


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


CHECK = Signed()

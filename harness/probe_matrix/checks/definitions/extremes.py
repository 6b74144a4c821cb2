"""Is the result right for infinities, and for the largest and smallest values of the dtype?"""

from __future__ import annotations

from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import LARGE, Special, Trial
from probe_matrix.core.keys import Key


class Extremes(CheckDefinition):
    name = "extremes"
    place = 40
    inputs = "extreme values"
    trials = (
        Trial(shape=LARGE, special=Special.INFINITIES, name="infinities"),
        Trial(shape=LARGE, special=Special.LIMITS, name="limits"),
    )

    def applies(self, key: Key, dtype: str) -> bool:
        return key.device != "meta" and dtype != "bool"


CHECK = Extremes()

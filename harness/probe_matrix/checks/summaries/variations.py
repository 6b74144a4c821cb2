"""More trials for a library's own operator, for which nothing says what it should return.

Here they are only summarised, and then held against the same call in an earlier run.
"""

from __future__ import annotations

from probe_matrix.calls.schema import Schema
from probe_matrix.checks.registry import Check
from probe_matrix.checks.trial import SAME_TENSOR, Gradients, Trial, variations

_SQUARE = (3, 3)


def unreferenced_trials(check: Check, schema: Schema) -> list[Trial]:
    if check not in (Check.VALUES, Check.BACKWARD):
        return []
    generators = (it.name for it in schema.inputs if it.type == "Generator")
    trials = [Trial(shape=_SQUARE, generator=it, name=f"{it}=seeded") for it in generators]
    if check is Check.BACKWARD:
        trials.append(Trial(differentiated=Gradients.TWICE, name="second-order"))
    return variations(SAME_TENSOR, *trials)

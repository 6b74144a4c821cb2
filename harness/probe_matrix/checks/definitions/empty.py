"""Does the call take tensors without elements, such as a batch of no samples?"""

from __future__ import annotations

from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import Trial


class Empty(CheckDefinition):
    name = "empty"
    place = 70
    inputs = "empty tensors"
    trials = (
        Trial(shape=(0, 2), name="batch"),
        Trial(shape=(0, 0), is_fallback=True, name="matrix"),  # For calls that need a square one.
    )
    takes_any_out = False


CHECK = Empty()

"""Does the call take tensors without elements, such as a batch of no samples?"""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

from probe_matrix.checks.definition import NO_CALLER_GIVES_IT, CheckDefinition
from probe_matrix.checks.trial import Trial, Validity
from probe_matrix.core.keys import TensorKind

if TYPE_CHECKING:
    from probe_matrix.checks.sides import CellCall


class Empty(CheckDefinition):
    name = "empty"
    place = 70
    inputs = "empty tensors"
    trials = (
        Trial(shape=(0, 2), name="batch"),
        Trial(shape=(0, 0), is_fallback=True, name="matrix"),  # For calls that need a square one.
    )
    takes_any_out = False

    def why_not(self, call: CellCall) -> str | None:
        return NO_CALLER_GIVES_IT if call.rules.private and not call.callers.empty else None

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        if call.target.key.kind is not TensorKind.DENSE:  # It might lack the other shapes instead.
            return []
        samples = call.catalogue.empty_samples()
        if call.target[:2] != ("CPU", "float32"):  # It might lack the other arguments instead.
            samples = [it for it in samples if not it.label]
        return [it._replace(label="", validity=Validity.BY_REFERENCE) for it in samples]


CHECK = Empty()

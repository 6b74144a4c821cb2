"""What the module of a check provides. docs/contributing.md shows how to add one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, Sequence

from probe_matrix.checks.trial import Basis, Compared, Trial
from probe_matrix.core.keys import Key, TensorKind

if TYPE_CHECKING:  # A command that only reads results needs the checks' names, and no planner.
    from probe_matrix.checks.sides import CellCall, PlannedCall, Side

STRIDED = (TensorKind.DENSE, TensorKind.QUANTIZED)
# Why a check is skipped for an operator that only other operators are meant to call.
NO_CALLER_GIVES_IT = "the operator is private, and no caller is known to give it such an input"


class CheckDefinition(Protocol):
    """One check. A class that inherits from this needs only what has no default here."""

    name: str  # As in `--probe-checks=NAME`, and in results files.
    place: int  # Checks are made and listed in the order of this number.
    trials: Sequence[Trial] = ()  # Results files name them, so a trial keeps its name.
    inputs: str | None = None  # For a check of a kind of input, how a sentence names that kind.
    kinds: Sequence[TensorKind] = tuple(TensorKind)  # The tensors that can have its inputs.
    compared: Compared = Compared.RESULTS
    # Whether the recipe's `out` arguments, or those of another key, fit its inputs.
    takes_any_out: bool = True
    time_limit: float = 1.0  # For each experiment, as a multiple of `--probe-timeout`.

    @property
    def question(self) -> str:
        return f"Does it run on {self.inputs}, and match the reference?"

    def applies(self, key: Key, dtype: str) -> bool:
        """Whether it is made on such tensors. If not, their cells leave it out."""
        return key.kind in self.kinds

    def why_not(self, call: CellCall) -> str | None:
        """Why it is skipped for this call."""
        return None

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        """Those that follow `trials`, and depend on the call's schema, recipe or dtype."""
        return ()

    def references(self, call: CellCall, trial: Trial, usual: Sequence[Basis]) -> Sequence[Basis]:
        """What the trial's result is compared with, in the order in which they are asked."""
        return usual

    def wrap(self, call: PlannedCall) -> Side:
        """What runs in place of the bare call. It is asked for the reference's call too."""
        return call.as_it_is()

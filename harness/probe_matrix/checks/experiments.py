"""Plans an experiment: one trial of a check, beside one reference.

The worker runs the source of its two sides, and `repro` prints that same source.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import Outs
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.numbered_steps import numbered_step
from probe_matrix.checks.references import CASTS, reference_side, usual_references
from probe_matrix.checks.registry import definition_of
from probe_matrix.checks.sides import CellCall, Side
from probe_matrix.checks.trial import Basis, Compared, Trial
from probe_matrix.core.outcomes import CheckResult

_ROUNDING = 1 / 8  # How much of the tolerance an input's rounding may use up.


class Experiment(NamedTuple):
    actual: Side
    reference: Side | None
    device: str | None  # Where the result has to be.
    was_cast: bool
    tolerance: float
    compares_values: bool = True  # Otherwise only shapes and dtypes are compared.


def why_not_made(call: CellCall, check: CheckDefinition) -> str | None:
    variant = call.variant
    if variant.op_recipes.first("alone"):
        return "the operator changes global state or writes files"
    if reason := check.why_not(variant):
        return reason
    if variant.has_out and not check.takes_any_out and variant.outs is not Outs.SAME_INPUTS:
        return "no out argument could be made for such an input"
    return call.rules.skip.get(check.name) or call.rules.skip.get("all")


def references_of(call: CellCall, check: CheckDefinition, trial: Trial) -> Sequence[Basis]:
    return check.references(trial, usual_references(call, trial))


def plan_experiment(
    call: CellCall, check: CheckDefinition, trial: Trial, basis: Basis
) -> Experiment:
    """Raises `NoCall` if the call has no such input, or the build lacks the reference."""
    rules, device = call.rules, call.target.key.device
    actual = check.wrap(call.planned(check.compared, trial, basis))
    reference = None
    if basis is not Basis.NONE:
        reference = reference_side(call, check, trial, basis)
    is_computed_by_us = rules.defined_by or check.compared is Compared.GRADIENTS
    # With `out`, the result is a tensor that we made.
    may_be_anywhere = rules.on_host or is_computed_by_us or call.variant.has_out
    return Experiment(
        actual,
        reference,
        device=None if may_be_anywhere else device,
        was_cast=basis in CASTS,
        tolerance=call.tolerance,
        compares_values=device != "meta" and not rules.unspecified,
    )


def nudged_reference(call: CellCall, check: CheckDefinition, trial: Trial, basis: Basis) -> Side:
    """The reference with inputs that are off by about one rounding."""
    return reference_side(call, check, trial, basis, max(call.tolerance, 1e-7) * _ROUNDING)


def experiment_behind(call: CellCall, result: CheckResult) -> tuple[Trial, Basis]:
    """The trial and the reference with which a check failed. If it did not, its first ones."""
    check = definition_of(result.check)
    if not result.failed:
        return check.trials[0], references_of(call, check, check.trials[0])[0]
    trial_name, reference = result.trial, result.reference
    if trial_name is None:
        trial_name, reference = numbered_step(call, result)
    for trial in check.trials:
        for basis in references_of(call, check, trial):
            if (trial.name, basis) == (trial_name, reference):
                return trial, basis
    raise NoCall("the check was made with another recipe than the one installed")

"""Plans an experiment: one trial of a check, beside one reference.

The worker runs the source of its two sides, and `repro` prints that same source.
"""

from __future__ import annotations

import contextlib
from typing import NamedTuple, Sequence

from probe_matrix.calls.binding import NoCall
from probe_matrix.checks.definition import NO_CALLER_GIVES_IT, CheckDefinition
from probe_matrix.checks.formulas import names_a_dtype
from probe_matrix.checks.numbered_steps import numbered_step
from probe_matrix.checks.references import CASTS, describe, reference_side, usual_references
from probe_matrix.checks.registry import definition_of
from probe_matrix.checks.sides import CellCall, Side
from probe_matrix.checks.stand_ins import STAND_INS
from probe_matrix.checks.trial import ESTIMATES, Authority, Basis, Compared, Dtypes, Trial
from probe_matrix.core.outcomes import CheckResult

_ROUNDING = 1 / 8  # How much of the tolerance an input's rounding may use up.
_OF_ESTIMATES = {
    Basis.DIFFERENCES: 1e-3,
    Basis.NARROW_DIFFERENCES: 3e-3,
    Basis.FORWARD: 1e-3,
}  # Their tolerances.
_WITHOUT_A_CALL = (Basis.NONE, Basis.SCHEMA, Basis.REAL_CALL)


class Experiment(NamedTuple):
    actual: Side
    reference: Side | None
    device: str | None  # Where the result has to be.
    dtypes: Dtypes
    tolerance: float
    compares_values: bool = True  # Otherwise only shapes and dtypes are compared.


def why_not_made(call: CellCall, check: CheckDefinition) -> str | None:
    variant = call.variant
    if variant.op_recipes.first("alone"):
        return "the operator changes global state or writes files"
    if reason := check.why_not(call):
        return reason
    if variant.has_out and not check.takes_any_out and not call.has_out_for_any_input:
        return "no out argument could be made for such an input"
    if reason := call.rules.skip.get(check.name) or call.rules.skip.get("all"):
        return reason
    if call.trials(check):
        return None
    return NO_CALLER_GIVES_IT if call.rules.private else "the call has no such input"


def references_of(call: CellCall, check: CheckDefinition, trial: Trial) -> Sequence[Basis]:
    return check.references(call, trial, usual_references(call, trial))


def plan_experiment(
    call: CellCall, check: CheckDefinition, trial: Trial, basis: Basis
) -> Experiment:
    """Raises `NoCall` if the call has no such input, or the build lacks the reference."""
    rules, device = call.rules, call.target.key.device
    actual = check.wrap(call.planned(check.compared, trial, basis).with_room())
    reference = None
    if basis not in _WITHOUT_A_CALL:
        reference = reference_side(call, check, trial, basis)
    is_computed_by_us = rules.defined_by or check.compared is Compared.GRADIENTS
    # With `out`, the result is a tensor that we made.
    may_be_anywhere = rules.on_host or is_computed_by_us or call.variant.has_out
    return Experiment(
        actual,
        reference,
        device=None if may_be_anywhere else device,
        dtypes=_dtypes(call, trial, basis),
        tolerance=max(call.tolerance, trial.tolerance, _OF_ESTIMATES.get(basis, 0.0)),
        compares_values=device != "meta" and not rules.unspecified and basis is not Basis.HOME,
    )


def _dtypes(call: CellCall, trial: Trial, basis: Basis) -> Dtypes:
    if basis is Basis.NUMPY:
        chooses = names_a_dtype(call, trial) or "out_int32" in dict(trial.arguments)
        return Dtypes.SAME if chooses else Dtypes.ANY
    # An in-place comparison writes its answers in the dtype of its input.
    is_written_elsewhere = call.mutated and basis in STAND_INS
    if is_written_elsewhere or basis in (Basis.HOME, Basis.FUNCTION, *ESTIMATES):
        return Dtypes.ANY
    return Dtypes.ALIKE if basis in (*CASTS, Basis.REFS) else Dtypes.SAME


def nudged_reference(call: CellCall, check: CheckDefinition, trial: Trial, basis: Basis) -> Side:
    """The reference with inputs that are off by about one rounding."""
    return reference_side(call, check, trial, basis, max(call.tolerance, 1e-7) * _ROUNDING)


def experiment_behind(call: CellCall, result: CheckResult) -> tuple[Trial, Basis]:
    """The trial and the reference that gave a check its outcome, or else its first ones."""
    check = definition_of(result.check)
    trial_name, reference = result.trial, result.reference
    if result.failed and trial_name is None:
        trial_name, reference = numbered_step(call, result)
    for trial in call.trials_and_retries(check):
        if trial_name is None and not result.failed:
            basis = _reference_named(call, result, references_of(call, check, trial))
            with contextlib.suppress(NoCall):
                plan_experiment(call, check, trial, basis)
                return trial, basis
        elif trial.name == trial_name and reference in list(Basis):
            return trial, Basis(reference)
    raise NoCall("the check was made with another recipe than the one installed")


def _reference_named(call: CellCall, result: CheckResult, bases: Sequence[Basis]) -> Basis:
    """A pass in an older file names its reference only in its message, and is not independent."""
    if result.reference in bases:
        return Basis(result.reference)
    related = [it for it in bases if it.authority is not Authority.INDEPENDENT]
    named = [it for it in related if describe(call, it) in (result.message or "")]
    if Basis.WIDER_IN_LAYOUT in named:  # It reads as `WIDER`, which was asked first and may raise.
        return Basis.WIDER_IN_LAYOUT
    return (named or related or [Basis.NONE])[0]

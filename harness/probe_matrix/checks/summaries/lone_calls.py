"""Plans the call of a trial without a reference. An earlier run's summary of it stands for one."""

from __future__ import annotations

import contextlib
from typing import Iterable, Iterator, NamedTuple

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.expression import TORCH, Const, invoke
from probe_matrix.calls.recipe import digest
from probe_matrix.checks.experiments import experiment_behind, references_of
from probe_matrix.checks.references import reference_side
from probe_matrix.checks.registry import Check, definition_of
from probe_matrix.checks.sides import TOLERANCES, CellCall, PlannedCall, Side, SideCode
from probe_matrix.checks.summaries.variations import variations
from probe_matrix.checks.trial import Basis, Operand, Trial, kit
from probe_matrix.core.opnames import is_of_pytorch
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome

# One rounding in 16 bits, where kernels compute in float32, and a few in the wider dtypes.
_NUDGES = {"bfloat16": 4e-3, "float16": 5e-4, "complex32": 5e-4, "float32": 5e-7}
_NUDGES.update(dict.fromkeys(("float64", "complex128"), 1e-12))


class LoneCall(NamedTuple):
    check: Check
    trial: Trial
    code: SideCode
    digest: str  # Of its source.
    tensors: dict[str, str]  # The variable of each tensor argument.
    read_only: list[str]  # The tensor arguments that the schema does not let it write.
    tolerance: float
    nudge: float  # About one rounding of an input, as a share of its size.
    has_values: bool
    returns_view: bool
    repeats: int  # How often it is made again in any case, to see whether it is random.


def summarised_trials(call: CellCall, check: Check) -> list[Trial]:
    """Those of the check itself and, for a library's operator, their variations."""
    trials = list(definition_of(check).trials)
    if not is_of_pytorch(call.schema.op):
        trials += variations(check, call.schema, call.variant.values, call.target.dtype)
    return trials


def lone_calls(call: CellCall, checks: Iterable[Check]) -> Iterator[LoneCall]:
    """Where the shapes are fixed, several trials come to the same call. It is made once."""
    for check in checks:
        digests = set()
        for trial in summarised_trials(call, check):
            with contextlib.suppress(NoCall):
                lone = lone_call(call, check, trial)
                if lone.digest not in digests:
                    digests.add(lone.digest)
                    yield lone


def disputed_references(call: CellCall, results: Iterable[CheckResult]) -> Iterator[LoneCall]:
    """The references that a result differs from. If it changes to theirs, it has been mended."""
    for result in results:
        if result.outcome is not Outcome.WRONG and result.reason is not CheckReason.ROUNDING:
            continue
        check = definition_of(result.check)
        _, basis = experiment_behind(call, result)
        for trial in check.trials:
            if basis is Basis.NONE or basis not in references_of(call, check, trial):
                continue
            with contextlib.suppress(NoCall):
                code = reference_side(call, check, trial, basis).compiled(call.imports)
                lone = lone_call(call, result.check, trial)
                yield lone._replace(code=code, read_only=[], repeats=0)


def lone_side(call: CellCall, check: Check, trial: Trial) -> Side:
    definition = definition_of(check)
    planned = _with_other_operands(call.planned(definition.compared, trial, Basis.EARLIER_RUN))
    if trial.generator:
        generator = invoke(TORCH, "Generator", Const(call.target.key.device))
        seeded = invoke(generator, "manual_seed", Const(5))
        planned = planned._replace(given={**planned.given, trial.generator: seeded})
    return definition.wrap(planned)


def lone_call(call: CellCall, check: Check, trial: Trial) -> LoneCall:
    side, arguments = lone_side(call, check, trial), call.arguments(trial, call.target)
    source = [*side.argument_lines(), side.call.source(), side.reading.source()]
    tolerance, nudge = call.tolerance, _NUDGES.get(call.target.plain_dtype, _NUDGES["float32"])
    if arguments.is_inexact:
        tolerance, nudge = max(tolerance, TOLERANCES["float32"]), max(nudge, _NUDGES["float32"])
    repeats = 0
    if not is_of_pytorch(call.schema.op):  # It may have its own generator, which no seed shows.
        repeats = 8 if check is Check.VALUES and not trial.is_variation else 1
    return LoneCall(
        check,
        trial,
        side.compiled(call.imports),
        digest("\n".join([*source, call.rules.unspecified or ""])),
        tensors={name: variable.name for name, variable in arguments.tensors.items()},
        read_only=[name for name in arguments.tensors if name not in call.mutated],
        tolerance=tolerance,
        nudge=nudge,
        has_values=not call.rules.unspecified,
        returns_view=call.schema.returns_view,
        repeats=repeats,
    )


def _with_other_operands(planned: PlannedCall) -> PlannedCall:
    """Changes other operands than the first, in a trial that is about them."""
    call, trial = planned.cell_call, planned.trial
    if trial.operand is None:
        return planned
    names = call.of_cells_dtype(trial)
    if trial.operand is Operand.SAME:
        names |= {out.name for out in call.schema.outs}
    operands = [variable for name, variable in planned.tensors.items() if name in names]
    chosen = [operands[place] for place in trial.operands if abs(place) < len(operands)]
    if not chosen:
        raise NoCall("the call has no such operand")
    for variable in chosen:
        if trial.operand is Operand.SAME:
            planned = planned.after(variable.name, operands[0])
        else:
            planned = planned.after(variable.name, kit(trial.operand.value, variable))
    return planned

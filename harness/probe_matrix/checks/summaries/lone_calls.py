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
from probe_matrix.checks.sides import TOLERANCES, CellCall, Side, SideCode
from probe_matrix.checks.summaries.variations import unreferenced_trials
from probe_matrix.checks.trial import ESTIMATES, Basis, Compared, Trial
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
    """For a library's operator, all of a check's. PyTorch has too many operators for that."""
    definition = definition_of(check)
    if definition.compared is Compared.METADATA:
        return []
    if not call.is_of_library:
        return list(definition.trials)
    # Nothing here knows whether the result of the step before has left room for a larger one.
    trials = [it for it in call.trials(definition) if not it.after_at_most]
    trials = [it for it in trials if not it.only_pointwise]
    return [*trials, *unreferenced_trials(check, call.schema)]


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
        if check.compared is Compared.METADATA:
            continue
        failed, basis = experiment_behind(call, result)
        if basis in ESTIMATES:  # It is no exact result.
            basis = Basis.WIDER
        trials = [*check.trials, failed] if call.is_of_library else check.trials
        for trial in dict.fromkeys(trials):
            if basis is Basis.NONE or basis not in references_of(call, check, trial):
                continue
            with contextlib.suppress(NoCall):
                code = reference_side(call, check, trial, basis).compiled(call.imports)
                lone = lone_call(call, result.check, trial)
                yield lone._replace(code=code, read_only=[], repeats=0)


def lone_side(call: CellCall, check: Check, trial: Trial) -> Side:
    definition = definition_of(check)
    planned = call.planned(definition.compared, trial, Basis.EARLIER_RUN).with_room()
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
    if call.is_of_library:  # It may have its own generator, which no seed shows.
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

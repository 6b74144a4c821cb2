"""The scripts of the checks `schema` and `fake`. Each shows the one statement that is untrue."""

from __future__ import annotations

from probe_matrix.calls.expression import Call, Name
from probe_matrix.checks.trial import Basis
from probe_matrix.core.outcomes import Outcome
from probe_matrix.output.mismatch import Aspect, ComparedPart, Mismatch
from probe_matrix.output.script.case import Case, Step, TooParticular
from probe_matrix.output.script.lines import Lines
from probe_matrix.output.script.results import ARGUMENT, RESULT, run_call
from probe_matrix.output.script.sharing import with_outs_merged
from probe_matrix.output.script.source import called_name, parsed, substituted

_FAKE_FACTS = {
    Aspect.SHAPE: "list(it.shape)",
    Aspect.DTYPE: "it.dtype",
    Aspect.FAKE_DEVICE: "it.device.type",
    Aspect.OFFSET: "it.storage_offset()",
    # The stride of a side of 1 is never used.
    Aspect.STRIDES: "[step for step, size in zip(it.stride(), real.shape) if size > 1]",
}


def write_metadata(case: Case, lines: Lines) -> None:
    side = case.experiment.actual
    if not isinstance(side.reading, Call) or side.reading.function == Name("traced_differences"):
        raise TooParticular
    *steps, last = case.steps(side)
    is_of_fakes = case.basis is Basis.REAL_CALL and called_name(parsed(last.value)) == "faked"
    if is_of_fakes and (case.mismatch or case.result.outcome is Outcome.FAILS):
        _write_fake(case, lines, steps, is_symbolic=parsed(last.value).args[1].value)
    elif case.basis is Basis.SCHEMA and case.mismatch:
        lines.assign_all(with_outs_merged(steps))
        _write_effect(case, lines, case.mismatch)
    else:
        raise TooParticular


def _write_effect(case: Case, lines: Lines, mismatch: Mismatch) -> None:
    side, x = case.experiment.actual, _expression(case, mismatch.part)
    if mismatch.aspect is Aspect.MEMORY and mismatch.owner:
        run_call(case, lines, side, RESULT)
        storage = case.call.planner.dialect.storage(Name("it")).source()
        own, other = (
            f"{substituted(storage, {'it': it})}.data_ptr()"
            for it in (x, _expression(case, mismatch.owner))
        )
        lines.add("# By its schema, the result has memory of its own.", f"assert {own} != {other}")
        return
    if mismatch.aspect is Aspect.OVERWRITTEN:
        lines.add(f"before = {x}.clone()")
        check = f"assert (({x} == before) | (before != before) & ({x} != {x})).all(), ({x}, before)"
    elif mismatch.aspect is Aspect.RESHAPED:
        form = f"({x}.shape, {x}.stride(), {x}.data_ptr())"
        lines.add(f"before = {form}")
        check = f"assert {form} == before"
    else:
        raise TooParticular
    run_call(case, lines, side, "")
    lines.add("# By its schema, the call only reads this argument.", check)


def _expression(case: Case, part: ComparedPart) -> str:
    variable = RESULT if part.name == RESULT else case.variables.get(part.name[len(ARGUMENT) :])
    if variable is None:
        raise TooParticular
    return part.of(variable)


def _write_fake(case: Case, lines: Lines, steps: list[Step], is_symbolic: bool) -> None:
    mismatch = case.mismatch
    if mismatch and mismatch.aspect not in _FAKE_FACTS:
        raise TooParticular
    lines.assign_all(with_outs_merged(steps))
    lines.imports["from torch._subclasses.fake_tensor import FakeTensorMode"] = None
    shape_env = ""
    if is_symbolic:
        lines.imports["from torch.fx.experimental.symbolic_shapes import ShapeEnv"] = None
        shape_env = ", shape_env=ShapeEnv()"
    lines.add(f"mode = FakeTensorMode(allow_fallback_kernels=False{shape_env})")

    template = f"mode.from_tensor(it, static_shapes={not is_symbolic})"
    fakes = {}
    for variable in case.variables.values():
        fakes[variable] = f"{variable}_fake"
        lines.add(f"{variable}_fake = {lines.each(parsed(variable), lambda _: template)}")
    call = case.text(case.experiment.actual.call)
    part = mismatch.part if mismatch else ComparedPart(RESULT)
    lines.add("with mode:", f"    fake = {part.of(substituted(call, fakes))}")
    if mismatch is None:
        return
    lines.add(f"real = {part.of(call)}")
    claimed, true = (
        substituted(_FAKE_FACTS[mismatch.aspect], {"it": it}) for it in ("fake", "real")
    )
    if is_symbolic and mismatch.aspect in (Aspect.SHAPE, Aspect.STRIDES):
        claimed = f"known({claimed}, {true})"
    lines.add(f"assert {claimed} == {true}, (fake, real)")

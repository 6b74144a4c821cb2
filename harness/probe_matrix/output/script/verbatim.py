"""Prints the very source that the worker executed. It is long, but fits any check."""

from __future__ import annotations

from collections.abc import Sequence

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.repro import script_header, wait_lines
from probe_matrix.checks.experiments import why_not_made
from probe_matrix.checks.references import describe
from probe_matrix.checks.registry import Check, definition_of
from probe_matrix.checks.sides import CellCall, Side
from probe_matrix.checks.summaries.lone_calls import lone_side, summarised_trials
from probe_matrix.checks.trial import Compared, kit
from probe_matrix.core.cell import Cell
from probe_matrix.core.usage_error import InputError
from probe_matrix.output.escaping import python_comment
from probe_matrix.output.script.case import Case
from probe_matrix.output.script.definitions import WITHOUT_TF32_OVERRIDE, joined


def verbatim_script(case: Case, imports: Sequence[str]) -> str:
    """It compares every part of the result."""
    call, experiment = case.call, case.experiment
    blocks = [_call_function(call, experiment.actual)]
    threads = [f"torch.set_num_threads({case.trial.threads})"] if case.trial.threads > 1 else []
    lines = [*threads, "actual = run_call()"]
    if reference := experiment.reference:
        about = f"The reference is {describe(call, case.basis)}."
        blocks.insert(0, _function("run_reference", about, reference, "cpu"))
        lines = ["reference = run_reference()", *lines, *_comparison(case)]
    elif case.check.compared is Compared.METADATA:
        lines.append("assert not actual, actual")
    else:
        lines.append("plain(list(actual.values()))")
    needed = reference.imports if reference else ()
    return _script(call, imports, needed, blocks, [*lines, 'print("ok")'])


def _comparison(case: Case) -> list[str]:
    experiment = case.experiment
    lines = [
        f"compare_forms(actual, reference, {experiment.device!r}, {experiment.dtypes.value!r})"
    ]
    if not experiment.compares_values:
        return lines
    if not case.is_finite_only:
        return [*lines, f"compare_values(actual, reference, {experiment.tolerance!r})"]
    return [
        *lines,
        "# Any result will do where the reference is not finite.",
        "slack = {name: (plain(torch.as_tensor(y)).detach() * 0).abs() for name, y in parts(reference)}",  # noqa: E501
        f"compare_values(actual, reference, {experiment.tolerance!r}, slack)",
    ]


def trial_script(
    planner: CallPlanner, cell: Cell, check: Check, name: str, imports: Sequence[str] = ()
) -> str:
    """A script that prints what one trial of a check returns, to run before and after a change."""
    target = cell.id.target
    call = CellCall(planner, cell.op, target, cell.variant)
    trials = {trial.name: trial for trial in summarised_trials(call, check)}
    if name not in trials:
        raise InputError(f"the check {check} has no trial {name!r}; it has {', '.join(trials)}")
    if reason := why_not_made(call, definition_of(check)):
        raise NoCall(reason)
    side = lone_side(call, check, trials[name])
    # Its other inputs are printed too, since it may have started to overwrite one.
    tensors = call.arguments(trials[name], target).tensors
    inputs = {f"the argument {it}": tensors[it] for it in tensors if it not in call.mutated}
    side = side._replace(reading=kit("dict", side.reading, **inputs))
    lines = [
        "torch.set_printoptions(precision=10, sci_mode=False, linewidth=160)",
        "found = dict(parts(run_call()))",
        "for name, value in found.items():",
        '    print(f"{name}:", plain(value), *sharing_memory(name, found))',
    ]
    return _script(call, imports, (), [_call_function(call, side)], lines)


def _script(
    call: CellCall,
    modules: Sequence[str],
    import_lines: Sequence[str],
    functions: Sequence[str],
    lines: Sequence[str],
) -> str:
    key = call.target.key
    header = script_header(call.target, modules, call.planner.subclass(key))
    header[1:1] = import_lines
    if key.device == "cuda":
        header = [*WITHOUT_TF32_OVERRIDE, *header]
        lines = ["without_tf32()", *lines]
    return joined(header, [*functions, "\n".join(lines)])


def _call_function(call: CellCall, side: Side) -> str:
    target = call.target
    return _function("run_call", f"The call on {target.key_name}.", side, target.key.device)


def _function(name: str, about: str, side: Side, device: str) -> str:
    lines = [
        python_comment(" ".join(about.split())),
        "torch.manual_seed(0)",
        *side.argument_lines(),
        *side.call_lines(),
        *wait_lines(device),
        f"return {side.reading.source()}",
    ]
    return "\n    ".join([f"def {name}():", *lines])

"""Prints an experiment of a check as a script that needs only torch, and shows both results."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import cache

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.repro import script_header, wait_lines
from probe_matrix.checks import toolkit
from probe_matrix.checks.experiments import experiment_behind, plan_experiment, why_not_made
from probe_matrix.checks.references import describe
from probe_matrix.checks.registry import Check, definition_of
from probe_matrix.checks.sides import CellCall, Side
from probe_matrix.checks.summaries.lone_calls import lone_side, summarised_trials
from probe_matrix.checks.trial import kit
from probe_matrix.core.cell import Cell
from probe_matrix.core.locations import PACKAGE
from probe_matrix.core.outcomes import CheckResult
from probe_matrix.core.usage_error import InputError
from probe_matrix.output.escaping import python_comment

# The variable wins over `without_tf32` in some releases, and torch may read it as it is imported.
_WITHOUT_OVERRIDE = (
    "import os",
    "",
    'os.environ.pop("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", None)',
    "",
)


def check_script(
    planner: CallPlanner, cell: Cell, result: CheckResult, imports: Sequence[str] = ()
) -> str:
    """The script of the experiment that failed, or else of the first. Raises `NoCall`."""
    target, device = cell.id.target, cell.id.target.key.device
    call, check = CellCall(planner, cell.op, target, cell.variant), definition_of(result.check)
    if reason := why_not_made(call, check):
        raise NoCall(reason)
    trial, basis = experiment_behind(call, result)
    experiment = plan_experiment(call, check, trial, basis)
    blocks = [_function("run_call", f"The call on {cell.key}.", experiment.actual, device)]
    lines = ["actual = run_call()", 'print("actual:", actual, flush=True)']
    if experiment.reference:
        about = f"The reference is {describe(call, basis)}."
        blocks.insert(0, _function("run_reference", about, experiment.reference, "cpu"))
        lines = [
            "reference = run_reference()",
            'print("reference:", reference, flush=True)',
            "actual = run_call()",
            'print("actual:", {name: plain(it) for name, it in actual.items()}, flush=True)',
            f"compare_forms(actual, reference, {experiment.device!r}, {experiment.was_cast})",
        ]
        if experiment.compares_values:
            lines.append(f"compare_values(actual, reference, {experiment.tolerance!r})")
    header = script_header(target, imports, planner.subclass(target.key))
    if device == "cuda":
        header = [*_WITHOUT_OVERRIDE, *header]
        lines.insert(0, "without_tf32()")
    blocks.append("\n".join([*lines, 'print("ok")']))
    return _joined(header, blocks)


def trial_script(
    planner: CallPlanner, cell: Cell, check: Check, name: str, imports: Sequence[str] = ()
) -> str:
    """A script that prints what one trial of a check returns, to run before and after a change."""
    target, device = cell.id.target, cell.id.target.key.device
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
    header = script_header(target, imports, planner.subclass(target.key))
    if device == "cuda":
        header = [*_WITHOUT_OVERRIDE, *header]
        lines.insert(0, "without_tf32()")
    blocks = [_function("run_call", f"The call on {cell.key}.", side, device), "\n".join(lines)]
    return _joined(header, blocks)


def _joined(header: Sequence[str], blocks: Sequence[str]) -> str:
    return "\n\n\n".join(["\n".join(header), *_helpers("\n".join(blocks)), *blocks]) + "\n"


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


def _helpers(code: str) -> list[str]:
    """The parts of the toolkit that `code` uses, directly or through each other."""
    used: set[str] = set()
    pending = _toolkit_names_in(code)
    while pending:
        name = pending.pop()
        used.add(name)
        pending |= _used_by(name) - used
    return [source for name, source in _toolkit().items() if name in used]


def _toolkit_names_in(code: str) -> set[str]:
    return _toolkit().keys() & re.findall(r"(?<![.\w])(\w+)(?=\(|\.get\()", code)


@cache
def _used_by(name: str) -> frozenset[str]:
    return frozenset(_toolkit_names_in(_toolkit()[name]))


@cache
def _toolkit() -> dict[str, str]:
    """Its source by name, without annotations. Importing its modules would import torch."""
    files = (PACKAGE / "checks" / "toolkit" / f"{name}.py" for name in toolkit.MODULES)
    module = ast.parse("".join(file.read_text(encoding="utf-8") for file in files))
    found = {}
    for node in module.body:
        if isinstance(node, ast.FunctionDef):
            node.returns = None
            for argument in ast.walk(node.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            node.body = [_without_annotation(it) for it in node.body]
            found[node.name] = ast.unparse(node)
        elif isinstance(line := _without_annotation(node), ast.Assign):
            found[ast.unparse(line.targets[0])] = ast.unparse(line)
    return found


def _without_annotation(line: ast.stmt) -> ast.stmt:
    if isinstance(line, ast.AnnAssign) and line.value:
        return ast.Assign([line.target], line.value, lineno=line.lineno)
    return line

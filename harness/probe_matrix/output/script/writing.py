"""Chooses the kind of script that shows a check's outcome, and gives it its first lines."""

from __future__ import annotations

from collections.abc import Sequence

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.repro import script_header
from probe_matrix.checks.trial import Compared
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import CheckResult
from probe_matrix.output.script.case import Case, TooParticular
from probe_matrix.output.script.definitions import (
    WITHOUT_TF32_OVERRIDE,
    called_in,
    functions_used,
    joined,
)
from probe_matrix.output.script.functions import FUNCTIONS
from probe_matrix.output.script.gradients import write_backward_pass, write_gradient_comparison
from probe_matrix.output.script.lines import Lines
from probe_matrix.output.script.metadata import write_metadata
from probe_matrix.output.script.results import write_call, write_comparison
from probe_matrix.output.script.verbatim import verbatim_script

_SEED = "torch.manual_seed(0)"
_HAS_TF32, _HAS_PRECISION_SWITCHES = (1, 7), (2, 9)


def check_script(
    planner: CallPlanner, cell: Cell, result: CheckResult, imports: Sequence[str] = ()
) -> str:
    """The script of the experiment that failed, or else of the first. Raises `NoCall`.

    It fails as the check did, and runs through where the fault is not there.
    """
    case = Case(planner, cell, result)
    lines = Lines(case)
    try:
        _write(case, lines)
    except TooParticular:
        return verbatim_script(case, imports)
    if case.has_passed:
        lines.add('print("ok")')

    body = "\n".join(lines.lines)
    functions = _own_functions(case, body)
    if case.key.subclass and "DENSE_FORMS" in functions_used("\n".join([*functions, body])):
        body = "\n".join([*case.subclass_lines, body])
    return joined(_header(case, lines, imports), [*functions, body])


def _write(case: Case, lines: Lines) -> None:
    compared = case.check.compared
    compares = (case.differs or case.has_passed) and case.experiment.reference is not None
    if case.differs and not case.mismatch:
        raise TooParticular
    if compared is Compared.METADATA:
        write_metadata(case, lines)
    elif compared is Compared.GRADIENTS and compares:
        write_gradient_comparison(case, lines)
    elif compared is Compared.GRADIENTS:
        write_backward_pass(case, lines)
    elif compares:
        write_comparison(case, lines)
    else:
        write_call(case, lines)


def _own_functions(case: Case, body: str) -> list[str]:
    called = called_in(body)
    if called.isdisjoint(FUNCTIONS):
        return []
    read = case.reader.of_result()
    if "loss" in called:
        called |= called_in(read)
    return [source.replace("READ", read) for name, source in FUNCTIONS.items() if name in called]


def _header(case: Case, lines: Lines, modules: Sequence[str]) -> list[str]:
    target = case.call.target
    header = script_header(target, modules, case.call.planner.subclass(target.key))
    header[1:1] = lines.imports
    if not any(it.may_be_random for it in case.steps(case.experiment.actual)):
        header.remove(_SEED)
    if target.key.device == "cuda" and target.plain_dtype in ("float32", "complex64"):
        header = [*WITHOUT_TF32_OVERRIDE, *header, *_without_tf32(case.release)]
    return header[:-1] if header[-1] == "" else header


def _without_tf32(release: tuple[int, ...]) -> list[str]:
    """The toolkit's function of that name, for one release."""
    if release < _HAS_TF32:
        return []
    cudnn, matmul = "torch.backends.cudnn", "torch.backends.cuda.matmul"
    lines = ["# TF32 would round the operands to 10 bits."]
    lines.append(f"{cudnn}.allow_tf32 = {matmul}.allow_tf32 = False")
    if release >= _HAS_PRECISION_SWITCHES:
        switches = (f"{it}.fp32_precision" for it in (f"{cudnn}.conv", f"{cudnn}.rnn", matmul))
        lines.append(f"{' = '.join(switches)} = 'ieee'")
    return lines

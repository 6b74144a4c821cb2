"""Prints a call under a transform as a script: the worker's model and inputs, in plain PyTorch.

It fails as the transform did. One for a transform that passed only runs it.
"""

from __future__ import annotations

from collections.abc import Sequence

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.repro import script_header
from probe_matrix.checks.sides import CellCall
from probe_matrix.checks.transforms.planning import Choice, plans_for
from probe_matrix.core.cell import Cell
from probe_matrix.core.transforms import Transform, TransformResult
from probe_matrix.output.script import transformed_derivatives, transformed_graphs
from probe_matrix.output.script.definitions import WITHOUT_TF32_OVERRIDE, joined
from probe_matrix.output.script.transformed_case import TransformCase

_WRITERS = {
    Transform.COMPILE: transformed_graphs.under_compile,
    Transform.EXPORT: transformed_graphs.under_export,
    Transform.CORE_ATEN: transformed_graphs.under_core_aten,
    Transform.ONNX: transformed_graphs.under_onnx,
    Transform.VMAP: transformed_graphs.under_vmap,
    Transform.FORWARD_AD: transformed_derivatives.under_forward_ad,
    Transform.DOUBLE_BACKWARD: transformed_derivatives.under_double_backward,
}


def transform_script(
    planner: CallPlanner, cell: Cell, result: TransformResult, imports: Sequence[str] = ()
) -> str:
    """Raises `NoCall` if the transform was skipped, or tried with another recipe."""
    if result.trial is None:
        raise NoCall(f"the transform {result.transform} was not tried on it")
    target, choice = cell.id.target, Choice.parse(result.trial)
    call = CellCall(planner, cell.op, target, cell.variant)
    plan = next((it for it in plans_for(call) if it.trial == choice.trial), None)
    if plan is None or choice.inputs not in plan.inputs:
        raise NoCall("the transform was tried with another recipe than the one installed")
    if not set(result.arguments) <= set(plan.parameters):
        raise NoCall("the transform was tried with other arguments than the call has")

    case = TransformCase(call, plan, choice, result)
    lines = [*case.model_lines(), "", *_WRITERS[result.transform](case), 'print("ok")']
    header = script_header(target, imports, planner.subclass(target.key))
    header[1:1] = case.imports
    if target.key.device == "cuda":
        header, lines = [*WITHOUT_TF32_OVERRIDE, *header], ["without_tf32()", *lines]
    model = "\n".join(plan.class_lines(choice.converts))
    return joined(header, [model, *case.functions, "\n".join(lines)])

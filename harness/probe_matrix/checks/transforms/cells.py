"""Makes a subject of a cell's call, in a child, and tries a transform on it."""

from __future__ import annotations

import contextlib
import linecache
from typing import Any, Callable, NamedTuple, Sequence

import torch

from probe_matrix.checks.rig import toolkit_scope
from probe_matrix.checks.transforms.derivatives import ModelFunction, has_only_coarse_estimates
from probe_matrix.checks.transforms.failures import message_of
from probe_matrix.checks.transforms.planning import TRACED, ZEROS, Choice, ModelPlan
from probe_matrix.checks.transforms.registry import definition_of, try_under
from probe_matrix.checks.transforms.subject import Arguments, ModelSubject, tensors_in
from probe_matrix.checks.trial import RETURNED
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.transforms import (
    DERIVATIVES,
    Transform,
    TransformReason,
    TransformResult,
    TransformStage,
)

Noting = Callable[[TransformResult], None]

_FILE = "<model>"
# Past these, smaller inputs are tried. A graph with an output for each element, as that of `tolist`
# has, takes minutes to compile.
_MOST_RESULTS, _MOST_ELEMENTS = 64, 200_000


class CellModel(NamedTuple):
    """All that a child needs to know of a cell."""

    op: str
    plans: Sequence[ModelPlan]
    unspecified: str | None
    tolerance: float
    has_several_results: bool


def try_cell(
    transform: Transform,
    cell: CellModel,
    in_case_of_crash: Noting | None,
) -> TransformResult:
    """As each stage begins, `in_case_of_crash` gets the result that holds if the process dies."""
    problem, usable = "no model could be written for the call", []
    for plan in cell.plans:
        try:
            usable.append(_subject_of(cell, plan, transform))
        except Exception as error:
            problem = f"as a model, the call fails in eager mode: {message_of(error)}"
        if usable and transform not in DERIVATIVES:
            break
    if not usable:
        return TransformResult(transform, Outcome.SKIPPED, problem, TransformReason.NOT_TRIED)
    is_tracked = any(
        it.requires_grad and it.is_leaf for it in tensors_in(usable[0].subject.inputs[0])
    )
    if transform in DERIVATIVES and is_tracked:
        message = "the call is about autograd itself"
        return TransformResult(transform, Outcome.SKIPPED, message, TransformReason.NOT_TRIED)
    # A backward pass may ask more of the shapes than the call does, as that of `scatter` does.
    made = max(usable, key=lambda it: len(definition_of(transform).places(it.subject)))
    return _tried(transform, made, in_case_of_crash)


class _Made(NamedTuple):
    subject: ModelSubject
    plan: ModelPlan
    sets: Sequence[str]  # The names of the subject's inputs.
    converts: bool


def _tried(transform: Transform, made: _Made, in_case_of_crash: Noting | None) -> TransformResult:
    subject, plan, sets, converts = made

    def for_script(result: TransformResult, number: int) -> TransformResult:
        places = definition_of(transform).places(subject)
        is_estimated = transform in DERIVATIVES and result.outcome is Outcome.WRONG
        is_narrow = is_estimated and has_only_coarse_estimates(
            ModelFunction(subject, subject.inputs[number], places)
        )
        choice = Choice(plan.trial, sets[min(number, len(sets) - 1)], converts, is_narrow)
        arguments = tuple(plan.parameters[place] for place in places)
        return result._replace(trial=str(choice), arguments=arguments)

    progress = None
    if in_case_of_crash:
        crash = for_script(TransformResult(transform, Outcome.CRASH, failed_op=subject.op), -1)

        def progress(stage: TransformStage) -> None:
            in_case_of_crash(crash._replace(stage=stage))

    tried = try_under(transform, subject, progress)
    if tried.result.outcome is Outcome.SKIPPED:
        return tried.result
    return for_script(tried.result, tried.input)


def _subject_of(cell: CellModel, plan: ModelPlan, transform: Transform) -> _Made:
    scope = _executed(plan, TRACED)
    traced = tuple(scope[name] for name in plan.parameters)
    subject = ModelSubject(
        _model(plan, scope, converts=False),
        [traced],
        varied=[plan.parameters.index(name) for name in plan.varied],
        op=cell.op,
        unspecified=cell.unspecified,
        tolerance=cell.tolerance,
    )
    with subject.keeping_buffers():
        converts = not _is_of_tensors(subject.model(*_remade(plan, TRACED)))
    if converts:
        subject = subject._replace(model=_model(plan, scope, converts=True))
    results = tensors_in(subject.eager(traced))
    is_large = len(results) > _MOST_RESULTS or sum(it.numel() for it in results) > _MOST_ELEMENTS
    if is_large and plan is not cell.plans[-1]:
        raise ValueError("its results are too large")

    inputs = {TRACED: traced}
    # At zero, many calls have no derivative.
    for name in plan.inputs.keys() - {TRACED, ZEROS if transform in DERIVATIVES else TRACED}:
        with contextlib.suppress(Exception):  # These values may be out of the call's domain.
            arguments = _remade(plan, name)
            subject.eager(arguments)
            if _forms(arguments) == _forms(traced):
                inputs[name] = arguments
    sets = [name for name in plan.inputs if name in inputs]

    def reading(results: list[Any], arguments: Arguments) -> Any:
        returned = results if cell.has_several_results else results[0]
        names = {**scope, **dict(zip(plan.parameters, arguments)), RETURNED.name: returned}
        return eval(str(plan.reading), names)

    subject = subject._replace(inputs=[inputs[name] for name in sets])
    return _Made(subject._replace(reading=reading if plan.reading else None), plan, sets, converts)


def _executed(plan: ModelPlan, inputs: str) -> dict[str, Any]:
    scope = toolkit_scope()
    torch.manual_seed(0)
    exec("\n".join([*plan.imports, *plan.inputs[inputs]]), scope)
    return scope


def _remade(plan: ModelPlan, inputs: str) -> Arguments:
    scope = _executed(plan, inputs)
    return tuple(scope[name] for name in plan.parameters)


def _model(plan: ModelPlan, scope: dict[str, Any], converts: bool) -> Any:
    source = "\n".join(plan.class_lines(converts)) + "\n"
    # Dynamo and the exporters read the source of what they trace.
    linecache.cache[_FILE] = (len(source), None, source.splitlines(keepends=True), _FILE)
    exec(compile(source, _FILE, "exec", dont_inherit=True), scope)
    model = eval(plan.construction, scope)
    model.training = plan.layer is not None and scope[plan.layer].training
    return model


def _is_of_tensors(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return bool(value) and all(it is None or _is_of_tensors(it) for it in value)
    return bool(torch.is_tensor(value))


def _forms(arguments: Arguments) -> list[Any]:
    """A nested tensor has no one shape."""
    tensors = tensors_in(arguments)
    return [(it.dtype, getattr(it, "is_nested", False) or it.shape) for it in tensors]

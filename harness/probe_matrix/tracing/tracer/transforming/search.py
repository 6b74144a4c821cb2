"""Tries a whole model under a transform, and if that fails, finds every place that stops it.

See Note [Only the whole model decides]. There are three kinds of place, and each is confirmed by
the real transform: a call that fails alone, a line at which Python needs a tensor's values, and
under `torch.compile` a graph break. Then the model is tried once more with all of them pinned.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Callable, Collection, Iterator

import torch

from probe_matrix.checks.transforms import failures
from probe_matrix.checks.transforms.onnx import uses_dynamo
from probe_matrix.core.opnames import base_name
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.text import count
from probe_matrix.core.transforms import (
    DERIVATIVES,
    Transform,
    TransformReason,
    TransformStage,
)
from probe_matrix.tracing.tracer.events import CallSite, Hindered, Hindrance, ModelTransformed
from probe_matrix.tracing.tracer.reading.tensors import dtype_name, key_of, leading
from probe_matrix.tracing.tracer.shared.trees import update_tensors
from probe_matrix.tracing.tracer.transforming.attempts import ModelAttempt, TrialModel, attempt
from probe_matrix.tracing.tracer.transforming.breaks import graph_breaks
from probe_matrix.tracing.tracer.transforming.calls import failing_alone
from probe_matrix.tracing.tracer.transforming.interception import CallLine
from probe_matrix.tracing.tracer.transforming.isolation import AttemptJournal, LostChild
from probe_matrix.tracing.tracer.transforming.judging import (
    got_further,
    hindered,
    innermost,
    is_about_our_inputs,
    kind_of_call,
    kind_of_read,
)
from probe_matrix.tracing.tracer.transforming.keeper import EXPORTERS
from probe_matrix.tracing.tracer.transforming.pinning import EagerResults, PinnedModel
from probe_matrix.tracing.tracer.transforming.runs import ModelInputs, ModelRun
from probe_matrix.tracing.tracer.transforming.steps import ModelStep, list_steps

_SIZE_READS = tuple(
    f"torch.Tensor.{name}" for name in ("shape", "size", "numel", "__len__", "unbind")
)
_NUMPY_READS = ("torch.Tensor.numpy", "torch.Tensor.__array__")


class ModelSearch:
    """Holds what has been found so far for one model, and the lines that it has pinned."""

    def __init__(self, run: ModelRun, transform: Transform, journal: AttemptJournal) -> None:
        self._run = run
        self._transform = transform
        self._journal = journal
        self._steps: list[ModelStep] = []
        self._found: list[tuple[int, Hindered]] = []  # With the step, by which they are sorted.
        self._failing_lines: set[CallLine] = set()
        self._unconfirmed: set[CallLine] = set()  # Calls that need values when they are alone.
        self._notes: list[str] = []

    def answer(self, heading: ModelTransformed) -> ModelTransformed:
        whole = attempt(self._transform, self._whole_model, self._journal)
        result = whole.result
        is_complete = False
        if result.failed:
            self._list_steps()
            self._try_calls(whole)
            self._try_value_reads(whole)
            if self._transform is Transform.COMPILE:
                self._list_breaks(whole)
            is_complete = self._try_the_rest(whole)
        elif result.reason is TransformReason.SLOW_FALLBACK:
            self._list_steps()
            self._try_calls(whole)
        elif result.outcome is Outcome.PASSED and _traces_values(self._transform):
            self._list_steps()
            self._list_frozen_values()
        return replace(
            heading,
            outcome=result.outcome,
            message=result.message,
            reason=result.reason,
            stage=result.stage,
            hindrances=self._counted(),
            is_complete=is_complete,
            notes=tuple(self._notes),
        )

    def _whole_model(self) -> TrialModel:
        model = self._run.fresh_model()
        inputs = [each.copied() for each in self._run.inputs]
        if len(inputs) == 1:
            inputs.append(_with_other_values(inputs[0]))
        return TrialModel(model, inputs, model)

    def _list_steps(self) -> None:
        try:
            torch.manual_seed(0)  # Every child has to find the same steps.
            self._steps = list_steps(self._run.fresh_model(), self._inputs(), self._transform)
        except Exception as error:
            self._notes.append(f"its calls could not be listed: {failures.message_of(error)}")

    def _inputs(self) -> ModelInputs:
        return self._run.inputs[0].copied()

    def _try_calls(self, whole: ModelAttempt) -> None:
        steps = [step for step in self._steps if step.call.can_be_tried_alone]
        steps = [step for step in steps if step.line not in self._failing_lines]
        calls = list(dict.fromkeys(step.call for step in steps))
        answers = failing_alone(calls, whole.result, self._journal)
        untried = set()
        for step in steps:
            answer = answers.get(step.call)
            if answer is None or not self._reaches(step, answer):
                continue
            result = answer.result
            needs_values = result.reason is TransformReason.DATA_DEPENDENT
            if result.reason is TransformReason.SLOW_FALLBACK:
                self._add(Hindrance.SLOW_FALLBACK, answer, step)
            elif got_further(whole.result, result):
                continue
            elif result.outcome is Outcome.SKIPPED or is_about_our_inputs(result, whole.result):
                untried.add(step.call.name)
            elif needs_values and result.stage is TransformStage.CAPTURE:
                self._unconfirmed.add(step.line)  # In the model, the values may be constants.
            elif result.outcome is Outcome.WRONG and "empty" in step.call.name:
                continue
            else:
                self._add(kind_of_call(answer), answer, step)
                self._failing_lines.add(step.line)
        if untried:
            names = ", ".join(sorted(untried))
            self._notes.append(f"{count(len(untried), 'call')} could not be tried alone: {names}")

    def _reaches(self, step: ModelStep, answer: ModelAttempt) -> bool:
        """Whether the model's call gets as far as the stage at which it fails alone."""
        if step.is_needed:
            return True
        if answer.result.outcome is Outcome.WRONG or self._transform is Transform.DOUBLE_BACKWARD:
            return False
        if self._transform in (Transform.VMAP, Transform.FORWARD_AD):
            return True  # These run every call, whatever becomes of its result.
        return answer.result.stage is TransformStage.CAPTURE

    def _try_value_reads(self, whole: ModelAttempt) -> None:
        """Leaves one line at a time as it is, and pins all others that depend on values."""
        transform = self._transform
        if transform in (*EXPORTERS, Transform.COMPILE):
            if whole.result.stage is not TransformStage.CAPTURE:
                return
            transform = Transform.EXPORT  # It is quick, and needs values where the others do.
        suspects: dict[CallLine, ModelStep] = {}
        for step in self._steps:
            is_suspect = step.call.depends_on_values or step.line in self._unconfirmed
            if is_suspect and step.line not in self._failing_lines:
                suspects.setdefault(step.line, step)
        if not suspects:
            return
        pinned = {*self._failing_lines, *suspects}
        without_any = self._attempt_pinned(transform, pinned)
        for line, step in suspects.items():
            if self._transform is Transform.COMPILE and line.name in _NUMPY_READS:
                continue  # Dynamo follows a tensor into NumPy.
            for answer in self._failures_from(step, transform, pinned - {line}, without_any):
                self._failing_lines.add(line)
                for same in self._steps_like(step, answer):
                    self._add(kind_of_read(step, answer), answer, same)

    def _steps_like(self, first: ModelStep, answer: ModelAttempt) -> list[ModelStep]:
        """The transform stopped at one module, but others may run the same line."""
        if answer.place and innermost(answer.place) != innermost(first.place):
            return [first]
        steps = [step for step in self._steps if step.line == first.line]
        return [step for step in steps if step.call.takes_inputs] or [first]

    def _failures_from(
        self,
        step: ModelStep,
        transform: Transform,
        pinned: set[CallLine],
        without_any: ModelAttempt,
    ) -> Iterator[ModelAttempt]:
        """A size that depends on values may be asked for on several lines."""
        seen = set()
        while True:
            answer = self._attempt_pinned(transform, pinned)
            result = answer.result
            is_same = result == without_any.result and answer.place == without_any.place
            if result.outcome is not Outcome.FAILS or is_same or answer.place in seen:
                return
            needs_values = result.reason is TransformReason.DATA_DEPENDENT
            if self._transform is Transform.COMPILE and not needs_values:
                return  # It may be an error that only `torch.export` has.
            if not step.call.gives_python_a_value and not needs_values:
                return
            yield answer
            if not step.call.is_sized_by_values or answer.place is None:
                return
            seen.add(answer.place)
            pinned = pinned | {CallLine(name, *innermost(answer.place)) for name in _SIZE_READS}

    def _list_breaks(self, whole: ModelAttempt) -> None:
        if whole.result.stage is not TransformStage.CAPTURE:
            return
        breaks = self._journal.attempt(
            lambda: graph_breaks(self._run.fresh_model(), self._inputs())
        )
        if isinstance(breaks, LostChild):
            self._notes.append(f"the process that listed its graph breaks {breaks.how}")
            return
        reads = {innermost(step.place) for step in self._steps if step.call.gives_python_a_value}
        for answer in breaks:
            if answer.place is None:
                continue
            if self._is_listed(answer.place):
                self._use_own_words(answer, answer.place)
            else:
                kind = Hindrance.GRAPH_BREAK
                needs_values = answer.result.reason is TransformReason.DATA_DEPENDENT
                if needs_values or innermost(answer.place) in reads:
                    kind = Hindrance.PYTHON_VALUE
                self._add_without_call(kind, answer)

    def _use_own_words(self, answer: ModelAttempt, place: CallSite) -> None:
        """A line that `torch.export` has confirmed gets Dynamo's error, as the user would."""
        for index, (number, found) in enumerate(self._found):
            is_read = found.kind in (Hindrance.PYTHON_VALUE, Hindrance.PYTHON_SIZE)
            if is_read and innermost(found.place) == innermost(place):
                own = replace(found, message=answer.result.message, error=answer.error)
                self._found[index] = number, own

    def _try_the_rest(self, whole: ModelAttempt) -> bool:
        """Lists the error that nothing found so far explains. Says whether none is left."""
        if all(found.kind is Hindrance.SLOW_FALLBACK for _, found in self._found):
            self._add_for_model(whole)
            return False
        if self._transform is Transform.COMPILE:  # Dynamo cannot read a pinned model.
            if whole.place and not self._is_listed(whole.place):
                self._add_for_model(whole)
            return False
        rest = self._attempt_pinned(self._transform, self._failing_lines, tied=False)
        if rest.result.outcome is Outcome.WRONG and whole.result.outcome is not Outcome.WRONG:
            self._try_calls(rest)  # The failures had hidden a call that gives a wrong result.
            rest = self._attempt_pinned(self._transform, self._failing_lines, tied=False)
        if rest.result.outcome is Outcome.PASSED:
            return True
        is_in_python = rest.result.stage in (TransformStage.CAPTURE, TransformStage.RUN)
        if rest.result.outcome is Outcome.FAILS and is_in_python:
            if rest.place is None or not self._is_listed(rest.place):
                self._add_for_model(rest)
        elif rest.result.failed:
            self._notes.append(
                "with the listed calls replaced by their results it still fails:"
                f" {rest.result.message}"
            )
        return False

    def _list_frozen_values(self) -> None:
        for step in self._steps:
            if step.call.gives_python_a_value and step.call.takes_inputs:
                found = Hindered(Hindrance.FROZEN_VALUE, step.place, Outcome.PASSED, step.call.name)
                self._found.append((0, found))

    def _attempt_pinned(
        self, transform: Transform, lines: Collection[CallLine], tied: bool = True
    ) -> ModelAttempt:
        def make() -> TrialModel:
            results = EagerResults(lines)
            torch.manual_seed(0)
            results.record(self._run.fresh_model(), self._inputs(), self._transform)
            model = self._run.fresh_model()
            is_tied = tied or transform in (Transform.VMAP, *DERIVATIVES)
            return TrialModel(PinnedModel(model, results, lines, is_tied), [self._inputs()], model)

        return attempt(transform, make, self._journal)

    def _add(self, kind: Hindrance, answer: ModelAttempt, step: ModelStep) -> None:
        call = step.call
        found = hindered(kind, answer, step.place)
        found = replace(found, call=call.name)
        if call.tensors:
            tensor = leading([argument.value for argument in call.tensors])
            found = replace(found, key=key_of(tensor).name, dtype=dtype_name(tensor.dtype))
        if kind in (Hindrance.PYTHON_VALUE, Hindrance.PYTHON_SIZE):
            if answer.place and innermost(answer.place) != innermost(step.place):
                found = replace(found, place=answer.place, origin=step.place)
        else:
            found = replace(found, op=call.op, failed_op=answer.result.failed_op)
            if kind is Hindrance.OPERATOR and "::" in call.op:
                found = replace(found, failed_op=found.failed_op or call.op)
        self._found.append((self._steps.index(step), found))

    def _add_for_model(self, answer: ModelAttempt) -> None:
        result = answer.result
        if result.reason is TransformReason.DATA_DEPENDENT and answer.place:
            self._add_without_call(Hindrance.PYTHON_VALUE, answer)
            return
        place = answer.place or self._first_step(_calls(result.failed_op))[1] or self._run.place
        found = hindered(Hindrance.MODEL, answer, place)
        # In Python, an operator on the error's stack may only have been given what it cannot take.
        if result.stage is not TransformStage.CAPTURE:
            found = replace(found, failed_op=result.failed_op)
        self._found.append((len(self._steps), found))

    def _add_without_call(self, kind: Hindrance, answer: ModelAttempt) -> None:
        place = answer.place or self._run.place
        number, _ = self._first_step(lambda step: innermost(step.place) == innermost(place))
        self._found.append((number, hindered(kind, answer, place)))

    def _first_step(self, fits: Callable[[ModelStep], bool]) -> tuple[int, CallSite | None]:
        for number, step in enumerate(self._steps):
            if fits(step):
                return number, step.place
        return len(self._steps), None

    def _is_listed(self, place: CallSite) -> bool:
        failing = [found for _, found in self._found if found.kind is not Hindrance.SLOW_FALLBACK]
        return any(innermost(found.place) == innermost(place) for found in failing)

    def _counted(self) -> tuple[Hindered, ...]:
        """One for each module, line and call. Their messages may differ in a size."""
        first: dict[Hindered, Hindered] = {}
        times: Counter[Hindered] = Counter()
        for _, found in sorted(self._found, key=lambda numbered: numbered[0]):
            same = replace(found, message=None, error=None)
            first.setdefault(same, found)
            times[same] += 1
        return tuple(
            replace(found, place=self._with_users_line(found.place), count=times[same])
            for same, found in first.items()
        )

    def _with_users_line(self, place: CallSite) -> CallSite:
        """In a model that is all a library's, that is the line which called it."""
        if place.file:
            return place
        called = self._run.place
        return replace(place, file=called.file, line=called.line, source=called.source)


def _calls(op: str | None) -> Callable[[ModelStep], bool]:
    return lambda step: op is not None and base_name(step.call.op) == base_name(op)


def _with_other_values(inputs: ModelInputs) -> ModelInputs:
    """They show a value that was frozen into the graph. Scaling keeps most inputs valid."""

    def scaled(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_floating_point() and tensor.element_size() > 1:
            return tensor * 0.75
        return tensor

    return ModelInputs(*update_tensors(scaled, tuple(inputs.copied())))


def _traces_values(transform: Transform) -> bool:
    """Before torch 2.9 the default ONNX exporter follows one path, and does not refuse a branch."""
    return transform is Transform.ONNX and not uses_dynamo()

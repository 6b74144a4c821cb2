"""Makes the experiments that the checks of an `ok` cell ask for, and chooses their processes.

What an experiment means is decided in `checks/decision.py`.
"""

from __future__ import annotations

import contextlib
import importlib
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Callable, Sequence

import torch

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.checks.comparing import ExperimentCode
from probe_matrix.checks.decision import (
    CpuQuestion,
    Purpose,
    Question,
    Replies,
    Subject,
    decide,
    first_questions,
    skipped,
    to_repeat_alone,
)
from probe_matrix.checks.endings import Ending, Stage
from probe_matrix.checks.experiments import (
    nudged_reference,
    plan_experiment,
    references_of,
    why_not_made,
)
from probe_matrix.checks.references import describe
from probe_matrix.checks.registry import Check, applies, definition_of
from probe_matrix.checks.sides import RETURNED, CellCall, Side
from probe_matrix.checks.summaries.randomness import unless_by_chance
from probe_matrix.checks.summaries.stored import pack
from probe_matrix.checks.trial import Basis, Special, Trial, kit
from probe_matrix.core import dtypes
from probe_matrix.core.cell import Cell, Target
from probe_matrix.core.keys import HOST
from probe_matrix.core.opnames import split_op
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.core.status import Fault
from probe_matrix.core.verdict import Observation
from probe_matrix.worker import compat
from probe_matrix.worker.check_jobs import Comparing, Setting
from probe_matrix.worker.composites import CAN_FOLLOW
from probe_matrix.worker.executor import lane_of
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.jobs import Death
from probe_matrix.worker.summariser import Summariser

# From this many cells on, the worker imports the compiler. Some decompositions need it, and it
# takes each child that meets one more than a second.
_LONG_RUN = 40
_COMPARABLE = ("Tensor", "Scalar", "int", "float", "bool")


@dataclass
class _Inquiry:
    """One check of one cell, while its questions are being answered."""

    call: CellCall
    subject: Subject
    alone: bool = False  # Each experiment gets a fresh process.
    replies: Replies = field(default_factory=Replies)


class Checker:
    def __init__(
        self,
        planner: CallPlanner,
        isolator: Isolator,
        checks: Sequence[Check],
        engine_of: Callable[[Target], str | None],
        slot: int,
        has_device: bool,
        keeps_summaries: bool,
    ) -> None:
        self._planner, self._isolator, self._checks = planner, isolator, checks
        self._engine_of, self._slot = engine_of, slot
        self._keeps_summaries = keeps_summaries
        self._unreadable: dict[Target, str | None] = {}
        self._has_device, self._checked = has_device, 0

    def checked(self, cell: Cell) -> Cell:
        """The cell with the outcomes of its checks, and the summaries of their trials."""
        target = cell.id.target
        checks = [check for check in self._checks if applies(check, target.key, target.dtype)]
        if not checks:
            return cell
        self._import_ahead()
        try:
            call = CellCall(self._planner, cell.op, target, cell.variant)
            results = self._results(cell, call, checks)
            if self._why_unreadable(target):
                return cell._replace(checks=tuple(results))
            summariser = Summariser(
                self._isolator, call, self._setting(target), self._keeps_summaries
            )
            summaries = summariser.summarise(results)
            earned = tuple(unless_by_chance(result, summaries) for result in results)
            packed = pack(summaries) if self._keeps_summaries else None
            return cell._replace(checks=earned, summaries=packed)
        finally:
            self._isolator.finish_probe()

    def _results(self, cell: Cell, call: CellCall, checks: Sequence[Check]) -> list[CheckResult]:
        results, inquiries = {}, {}
        for check in checks:
            if why_not := why_not_made(call, definition_of(check)):
                results[check] = skipped(check, CheckReason.NOT_TRIED, why_not)
            elif why_not := self._why_unreadable(call.target):
                results[check] = skipped(check, CheckReason.UNREADABLE, why_not)
            else:
                subject = _subject(call, check)._replace(fell_back=bool(cell.fallback))
                inquiries[check] = _Inquiry(call, subject)
        self._answer_first_questions(call, list(inquiries.values()))
        for check, inquiry in inquiries.items():
            results[check] = self._decided(cell, inquiry)
        for check in to_repeat_alone(list(results.values())):
            inquiry = inquiries[check]
            inquiry.alone = True
            inquiry.replies.endings.clear()
            results[check] = self._decided(cell, inquiry)
        return [results[check] for check in checks]

    def _decided(self, cell: Cell, inquiry: _Inquiry) -> CheckResult:
        replies = inquiry.replies
        while True:
            step = decide(inquiry.subject, replies)
            if isinstance(step, CheckResult):
                return step
            if isinstance(step, CpuQuestion):
                check = inquiry.subject.check
                replies.wrong_on_cpu[step] = self._is_wrong_on_cpu(cell, check, step.trial)
            else:
                replies.endings[step] = self._answer(inquiry, step)

    def _answer_first_questions(self, call: CellCall, inquiries: Sequence[_Inquiry]) -> None:
        """Most checks need no other. One job takes them all, and after a crash they go singly."""
        asked, experiments = [], []
        for inquiry in inquiries:
            for question in first_questions(inquiry.subject):
                try:
                    experiments.append(_compiled(inquiry, question))
                except NoCall as reason:
                    inquiry.replies.endings[question] = _unplanned(reason)
                else:
                    asked.append((inquiry, question))
        if not asked:
            return
        # Once no child has a driver to start or a module to import, a slow job probably hangs.
        is_warm = self._checked >= _LONG_RUN and not self._has_device
        answer = self._isolator.run(
            Comparing(experiments, self._setting(call.target)),
            _lane(call.target),
            repeat=False,
            hurry=is_warm,
            time_limit=max(_time_limit(inquiry) for inquiry, _ in asked),
        )
        if not isinstance(answer, Death):
            for (inquiry, question), ending in zip(asked, answer):
                inquiry.replies.endings[question] = ending
        elif answer.fault is Fault.HANG:
            for inquiry in inquiries:  # The one that hangs then waits out one timeout fewer.
                inquiry.alone = True

    def _answer(self, inquiry: _Inquiry, question: Question) -> Ending:
        target = inquiry.call.target
        is_repeat = question.purpose in (Purpose.REPEAT_ERROR, Purpose.REPEAT_DIFFERENCE)
        first = inquiry.replies.endings.get(question._replace(purpose=Purpose.FIRST))
        if first and inquiry.alone and question.purpose is Purpose.REPEAT_ERROR:
            return first  # Its process was fresh.
        try:
            experiment = _compiled(inquiry, question)
        except NoCall as reason:
            return _unplanned(reason)
        ending = self._run(experiment, target, inquiry.alone or is_repeat, _time_limit(inquiry))
        if first and is_repeat and ending.stage is not first.stage:
            self._isolator.abandon(_lane(target))  # The process that checks share is damaged.
        return ending

    def _run(
        self, experiment: ExperimentCode, target: Target, fresh: bool, time_limit: float = 1.0
    ) -> Ending:
        job = Comparing([experiment], self._setting(target), announces=fresh)
        if fresh:
            self._isolator.finish_probe()
        answer = self._isolator.run(job, _lane(target), fresh, repeat=False, time_limit=time_limit)
        if fresh:
            self._isolator.finish_probe()
        if not isinstance(answer, Death):
            return answer[0]
        if not fresh:
            # An earlier check may be the cause, and only a fresh run tells which call crashed.
            return self._run(experiment, target, True, time_limit)
        return Ending(Stage.CALL if answer.called else Stage.REFERENCE, answer.observation)

    def _is_wrong_on_cpu(self, cell: Cell, check: Check, trial: Trial) -> bool:
        """Checks the one trial on the CPU, in a process that starts no driver."""
        key = cell.id.target.key.on("cpu")
        twin = cell._replace(key=key.name, device=key.device)
        call = CellCall(self._planner, twin.op, twin.id.target, twin.variant)
        if why_not_made(call, definition_of(check)):
            return False
        subject = _subject(call, check)
        subject = subject._replace(references={trial: subject.references[trial]})
        return self._decided(twin, _Inquiry(call, subject)).outcome is Outcome.WRONG

    def _setting(self, target: Target) -> Setting:
        key = target.key
        return Setting(key.device, self._engine_of(target), self._slot, bool(key.subclass))

    def _import_ahead(self) -> None:
        """Imports here what each new child would otherwise import again."""
        self._checked += 1
        if self._checked == 1:
            compat.import_for_checks()
        elif self._checked == _LONG_RUN and not self._has_device:  # It would start the driver.
            compat.import_for_meta()
        else:
            return
        self._isolator.check_up()

    def _why_unreadable(self, target: Target) -> str | None:
        """Unless a tensor keeps its values on the way to the device and back, no result counts."""
        if target.key.device not in HOST and target not in self._unreadable:
            host = target._replace(key_name=target.key.on("cpu").name)
            there, here = (
                Side((), self._planner.sample(place), kit("dict", result=RETURNED)).compiled()
                for place in (target, host)
            )
            ending = self._run(ExperimentCode(there, here), target, fresh=False)
            problem = f"a {target} tensor cannot be copied back to the CPU with its values"
            self._unreadable[target] = None if ending.stage is Stage.SAME_VALUES else problem
        return self._unreadable.get(target)


def _lane(target: Target) -> str:
    """No later cell runs in a check's process, so that no damage can reach a status."""
    return f"checks on {lane_of(target)}"


def _time_limit(inquiry: _Inquiry) -> float:
    return definition_of(inquiry.subject.check).time_limit


def _unplanned(reason: NoCall) -> Ending:
    return Ending(Stage.UNPLANNED, Observation(message=str(reason)))


def _compiled(inquiry: _Inquiry, question: Question) -> ExperimentCode:
    call, subject = inquiry.call, inquiry.subject
    check, trial, basis = definition_of(subject.check), question.trial, question.basis
    experiment = plan_experiment(call, check, trial, basis)
    is_decomposed = basis is Basis.DECOMPOSITION
    is_extreme = trial.special in (Special.INFINITIES, Special.LIMITS)
    nudged = None
    if question.purpose is Purpose.NUDGED:
        nudged = nudged_reference(call, check, trial, basis).compiled(call.imports)
    return ExperimentCode(
        experiment.actual.compiled(call.imports),
        experiment.reference.compiled(call.imports) if experiment.reference else None,
        experiment.device,
        experiment.was_cast,
        experiment.tolerance,
        experiment.compares_values,
        avoid=subject.op if is_decomposed else None,
        finite_only=is_extreme and (is_decomposed or not subject.is_exact_at_extremes),
        nudged=nudged,
    )


def _subject(call: CellCall, check: Check) -> Subject:
    """Adds what only torch can say of the operator to what its schema and its recipe say."""
    schema, definition = call.schema, definition_of(check)
    return Subject(
        check,
        schema.op,
        call.target,
        references={trial: references_of(call, definition, trial) for trial in definition.trials},
        describe=partial(describe, call),
        has_result=bool(call.mutated) or any(it.type in _COMPARABLE for it in schema.returns),
        unspecified=call.rules.unspecified,
        has_decomposition=_has_decomposition(schema.op),
        is_exact_at_extremes=_is_exact_at_extremes(call),
    )


def _is_exact_at_extremes(call: CellCall) -> bool:
    if call.target.dtype in dtypes.QUANTIZED:
        return True
    schema = call.schema
    overload = _overload(str(schema.like if schema.is_binding else schema.op))
    is_pointwise = any(str(tag).endswith("pointwise") for tag in getattr(overload, "tags", ()))
    return is_pointwise and call.target.dtype not in dtypes.COMPLEX


def _has_decomposition(op: str) -> bool:
    if not CAN_FOLLOW:  # Nothing could tell whether it ends in the operator's own kernel.
        return False
    return _overload(op) in importlib.import_module("torch._decomp").decomposition_table


@lru_cache(maxsize=8)
def _overload(op: str) -> Any:
    namespace, name, overload = split_op(op)
    with contextlib.suppress(Exception):
        return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")

"""Makes the checks of an `ok` cell, and finds the arguments with which a failing call does run.

What an experiment means is decided in `checks/decision.py`.
"""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Callable, Sequence

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.checks.comparing import ExperimentCode
from probe_matrix.checks.decision import to_repeat_alone
from probe_matrix.checks.endings import Stage
from probe_matrix.checks.experiments import why_not_made
from probe_matrix.checks.inquiry import Question, Subject
from probe_matrix.checks.registry import Check, applies, definition_of
from probe_matrix.checks.sides import CellCall, Side
from probe_matrix.checks.summaries.randomness import unless_by_chance
from probe_matrix.checks.summaries.stored import pack
from probe_matrix.checks.trial import RETURNED, Basis, Trial, kit
from probe_matrix.checks.verdicts import skipped
from probe_matrix.core.cell import Cell, Target
from probe_matrix.core.keys import HOST, TensorKind
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.worker import compat
from probe_matrix.worker.check_jobs import Comparing, Setting
from probe_matrix.worker.experimenter import Company, Experimenter, Inquiry, run_experiment
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.subjects import Subjects
from probe_matrix.worker.summariser import Summariser

# From this many cells on, the worker imports the compiler. Fake tensors and some decompositions
# need it, and it takes each child that meets one more than a second.
_LONG_RUN = 40
_MOST_WAYS = 4  # That `works_with` lists.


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
        self._has_device, self._checked, self._has_compiler = has_device, 0, False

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

    def with_working_arguments(self, cell: Cell) -> Cell:
        """Tries other values for one argument at a time, with the failing call's own tensors."""
        if not self._checks:
            return cell
        try:
            with contextlib.suppress(NoCall):
                call = CellCall(self._planner, cell.op, cell.id.target, cell.variant)
                if not (call.variant.bare or why_not_made(call, definition_of(Check.VALUES))):
                    return cell._replace(works_with=self._working_arguments(call))
            return cell
        finally:
            self._isolator.finish_probe()

    def _working_arguments(self, call: CellCall) -> tuple[str, ...]:
        others = call.catalogue.other_values
        if not others or (call.variant.has_out and not call.has_out_for_any_input):
            return ()
        subjects = Subjects(call)
        experimenter, options = self._experimenter(subjects), subjects.of(Check.OPTIONS)

        def that_run(own: Trial) -> list[Trial]:
            """None, if the call runs on these tensors whatever its arguments."""
            changes = (((it.argument, it.value),) for it in others)
            trials = [
                own._replace(arguments=it, name=other.label) for it, other in zip(changes, others)
            ]
            inquiry = Inquiry(options)
            experimenter.answer_together(
                [(inquiry, Question(it, Basis.NONE)) for it in (own, *trials)]
            )
            endings = inquiry.replies.endings
            ran = [it.trial for it, ending in endings.items() if ending.stage is Stage.NOTHING]
            return [] if own in ran else ran

        ran = that_run(Trial(span=None, is_variation=True))
        # A nested matrix has no dimension but its batch and its ragged one.
        is_nested = call.target.key.subclass or call.target.key.kind is TensorKind.NESTED
        if not ran and is_nested and call.ingredients.any_shape:
            ran = that_run(Trial(shape=(2, 2, 2), is_variation=True))
        if not ran:
            return ()
        # A call that returns is no help if its result is wrong, or if its argument is not valid.
        self._import_ahead(counts=False)
        results = experimenter.decided([Inquiry(options._replace(trials=[it])) for it in ran])
        good = (it.name for it, result in zip(ran, results) if _is_of_help(result))
        return tuple(good)[:_MOST_WAYS]

    def _results(self, cell: Cell, call: CellCall, checks: Sequence[Check]) -> list[CheckResult]:
        results: dict[Check, CheckResult] = {}
        inquiries: dict[Check, Inquiry] = {}
        subjects = Subjects(call)
        for check in checks:
            if why_not := why_not_made(call, definition_of(check)):
                results[check] = skipped(check, CheckReason.NOT_TRIED, why_not)
            elif why_not := self._why_unreadable(call.target):
                results[check] = skipped(check, CheckReason.UNREADABLE, why_not)
            else:
                subject = subjects.of(check)
                if cell.fallback:  # More inputs would only try the CPU's kernel again.
                    trials = [it for it in subject.trials if not it.is_variation]
                    subject = subject._replace(trials=trials or subject.trials[:1], fell_back=True)
                inquiries[check] = Inquiry(subject)
        experimenter = self._experimenter(subjects)
        borrowing = [it for it in inquiries if any(t.source for t in inquiries[it].subject.trials)]
        for some in ([it for it in inquiries if it not in borrowing], borrowing):
            # An input on which the call crashes would only make the other checks crash too.
            crashed = [check for check, it in results.items() if it.outcome is Outcome.CRASH]
            for inquiry in (inquiries[check] for check in some):
                trials = [it for it in inquiry.subject.trials if it.source not in crashed]
                inquiry.subject = inquiry.subject._replace(trials=trials)
            results.update(zip(some, experimenter.decided([inquiries[it] for it in some])))
        for check in to_repeat_alone(list(results.values())):
            again = Inquiry(_first_passed_trial(inquiries[check]), Company.FRESH)
            repeated = experimenter.decided([again])[0]
            if repeated.outcome is not Outcome.PASSED:
                results[check] = repeated
        return [results[check] for check in checks]

    def _experimenter(self, subjects: Subjects) -> Experimenter:
        call = subjects.call
        on_cpu = partial(self._is_wrong_on_cpu, call)
        setting = self._setting(call.target)
        return Experimenter(self._isolator, subjects, setting, self._has_compiler, on_cpu)

    def _is_wrong_on_cpu(self, call: CellCall, subject: Subject, trial: Trial) -> bool:
        """Checks the one trial on the CPU, in a process that starts no driver."""
        twin = call.on_cpu
        if why_not_made(twin, definition_of(subject.check)):
            return False
        subjects = Subjects(twin)
        alone = trial.by_itself
        inquiry = Inquiry(subjects.of(subject.check)._replace(trials=[alone]))
        return self._experimenter(subjects).decided([inquiry])[0].outcome is Outcome.WRONG

    def _setting(self, target: Target) -> Setting:
        key = target.key
        return Setting(key.device, self._engine_of(target), self._slot, bool(key.subclass))

    def _import_ahead(self, counts: bool = True) -> None:
        """Imports here what each new child would otherwise import again."""
        if not counts and self._checked:
            return
        self._checked += 1
        if self._checked == 1:
            compat.import_for_checks()
        elif self._checked == _LONG_RUN and not self._has_device:  # It would start the driver.
            compat.import_for_meta()
            self._has_compiler = True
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
            job = Comparing([ExperimentCode(there, here)], self._setting(target))
            ending = run_experiment(self._isolator, job, target)
            problem = f"a {target} tensor cannot be copied back to the CPU with its values"
            self._unreadable[target] = None if ending.stage is Stage.SAME_VALUES else problem
        return self._unreadable.get(target)


def _first_passed_trial(inquiry: Inquiry) -> Subject:
    """A fresh process for each of its dozens of trials would take too long."""
    subject, endings = inquiry.subject, inquiry.replies.endings
    agreeing = {it.trial for it, ending in endings.items() if ending.stage is Stage.SAME_VALUES}
    trials = [it for it in subject.trials if it in agreeing]
    kept = [it for it in trials if not it.is_variation] or trials[:1]
    return subject._replace(trials=[it.by_itself for it in kept] or subject.trials)


def _is_of_help(result: CheckResult) -> bool:
    unjudged = (CheckReason.NO_REFERENCE, CheckReason.RANDOM, CheckReason.UNSPECIFIED)
    return result.outcome is Outcome.PASSED or result.reason in unjudged

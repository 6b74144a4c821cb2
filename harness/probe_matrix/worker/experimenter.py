"""Answers the questions of a cell's checks, and chooses the processes of their experiments."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Callable, Sequence

from probe_matrix.calls.binding import NoCall
from probe_matrix.checks.comparing import ExperimentCode
from probe_matrix.checks.decision import decide
from probe_matrix.checks.endings import Ending, Stage
from probe_matrix.checks.formulas import Uncovered
from probe_matrix.checks.inquiry import CpuQuestion, Purpose, Question, Replies, Subject
from probe_matrix.checks.registry import definition_of
from probe_matrix.checks.trial import IN_PYTHON, Basis, Trial
from probe_matrix.core.cell import Target
from probe_matrix.core.outcomes import CheckResult
from probe_matrix.core.status import Fault
from probe_matrix.core.verdict import Observation
from probe_matrix.worker.check_jobs import Comparing, Setting
from probe_matrix.worker.executor import lane_of
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.jobs import Death
from probe_matrix.worker.subjects import Subjects

_REPEATS = (Purpose.REPEAT_ERROR, Purpose.REPEAT_DIFFERENCE)


class Company(Enum):
    """With which others the experiments of a check share a job. Each crash moves it on by one."""

    ALL = auto()  # A trip through the pipe takes as long as a call does.
    OWN_CHECK = auto()
    NONE = auto()
    FRESH = auto()  # Each also gets a process of its own.


@dataclass
class Inquiry:
    """One check of one cell, while its questions are being answered."""

    subject: Subject
    company: Company = Company.ALL
    replies: Replies = field(default_factory=Replies)


class Experimenter:
    """Serves one cell."""

    def __init__(
        self,
        isolator: Isolator,
        subjects: Subjects,
        setting: Setting,
        has_compiler: bool,
        is_wrong_on_cpu: Callable[[Subject, Trial], bool],
    ) -> None:
        """`has_compiler` says that the worker has imported it, so that no child has to."""
        self._isolator, self._subjects, self._setting = isolator, subjects, setting
        self._has_compiler, self._is_wrong_on_cpu = has_compiler, is_wrong_on_cpu
        self._target = subjects.call.target

    def decided(self, inquiries: Sequence[Inquiry]) -> list[CheckResult]:
        """Goes in rounds, in each of which every open check gets the answers that it waits for."""
        results: dict[int, CheckResult] = {}
        while len(results) < len(inquiries):
            together: list[tuple[Inquiry, Question]] = []
            for place, inquiry in enumerate(inquiries):
                if place in results:
                    continue
                step = decide(inquiry.subject, inquiry.replies)
                if isinstance(step, CheckResult):
                    results[place] = step
                elif inquiry.company is Company.ALL:
                    together += self._unless_answered(inquiry, step)
                elif inquiry.company is Company.OWN_CHECK:
                    self.answer_together(self._unless_answered(inquiry, step))
                else:
                    self._answer_singly(inquiry, step[0])
            self.answer_together(together)
        return [results[place] for place in range(len(inquiries))]

    def _unless_answered(
        self, inquiry: Inquiry, questions: Sequence[Question | CpuQuestion]
    ) -> list[tuple[Inquiry, Question]]:
        """Answers those that cannot share a job, and gives the others."""
        others = []
        for question in questions:
            is_slow = bool(question.trial.after_at_most)  # It gets the whole timeout for itself.
            if is_slow or isinstance(question, CpuQuestion) or question.purpose in _REPEATS:
                self._answer_singly(inquiry, question)
            else:
                others.append((inquiry, question))
        return others

    def answer_together(self, asked: Sequence[tuple[Inquiry, Question]]) -> None:
        """After a crash or a hang, some stay unanswered, and their checks go on in less company."""
        jobs: dict[bool, list[tuple[Inquiry, Question, ExperimentCode]]] = {}
        for inquiry, question in asked:
            experiment = self._planned(inquiry, question)
            if experiment:
                jobs.setdefault(self._imports_compiler(question), []).append(
                    (inquiry, question, experiment)
                )
        for imports_compiler, job in jobs.items():
            inquiries = list({id(it): it for it, _, _ in job}.values())
            answer = self._isolator.run(
                Comparing([experiment for _, _, experiment in job], self._setting),
                _lane(self._target, imports_compiler),
                repeat=False,
                # Once no child has a driver to start or a module to import, a slow job may hang.
                hurry=self._has_compiler and inquiries[0].company is Company.ALL,
                time_limit=max(map(_time_limit, inquiries)),
                shared=imports_compiler,
            )
            if not isinstance(answer, Death):
                for (inquiry, question, _), ending in zip(job, answer):
                    inquiry.replies.endings[question] = ending
                continue
            # After a hang, going on singly spares a timeout.
            may_share = len(inquiries) > 1 and answer.fault is not Fault.HANG
            for inquiry in inquiries:
                stays_together = may_share and inquiry.company is Company.ALL
                inquiry.company = Company.OWN_CHECK if stays_together else Company.NONE

    def _answer_singly(self, inquiry: Inquiry, question: Question | CpuQuestion) -> None:
        replies = inquiry.replies
        if isinstance(question, CpuQuestion):
            replies.wrong_on_cpu[question] = self._is_wrong_on_cpu(inquiry.subject, question.trial)
            return
        is_fresh, is_repeat = inquiry.company is Company.FRESH, question.purpose in _REPEATS
        first = replies.endings.get(question._replace(purpose=Purpose.FIRST))
        if first and is_fresh and question.purpose is Purpose.REPEAT_ERROR:
            replies.endings[question] = first
            return
        experiment = self._planned(inquiry, question)
        if experiment is None:
            return
        ending = run_experiment(
            self._isolator,
            Comparing([experiment], self._setting),
            self._target,
            fresh=is_fresh or is_repeat,
            time_limit=_time_limit(inquiry),
            imports_compiler=self._imports_compiler(question),
            hurry=self._has_compiler and not question.trial.after_at_most,
        )
        if first and is_repeat and ending.stage is not first.stage:
            for imports_compiler in (False, True):  # The process that checks share is damaged.
                self._isolator.abandon(_lane(self._target, imports_compiler))
        replies.endings[question] = ending

    def _planned(self, inquiry: Inquiry, question: Question) -> ExperimentCode | None:
        """None if there is no such experiment, which answers the question."""
        try:
            return self._subjects.compiled(inquiry.subject, question)
        except NoCall as reason:
            stage = Stage.UNCOVERED if isinstance(reason, Uncovered) else Stage.UNPLANNED
            inquiry.replies.endings[question] = Ending(stage, Observation(message=str(reason)))
            return None

    def _imports_compiler(self, question: Question) -> bool:
        """That takes a second, so one process makes all of these, whatever the isolation."""
        return question.basis in (*IN_PYTHON, Basis.REAL_CALL) and not self._has_compiler


def run_experiment(
    isolator: Isolator,
    job: Comparing,
    target: Target,
    fresh: bool = False,
    time_limit: float = 1.0,
    imports_compiler: bool = False,
    hurry: bool = False,
) -> Ending:
    """Runs a job of one experiment. Only a fresh process, with the whole timeout, shows a hang."""
    if fresh:
        isolator.finish_probe()
    answer = isolator.run(
        job._replace(announces=fresh),
        _lane(target, imports_compiler),
        alone=fresh,
        repeat=False,
        hurry=hurry and not fresh,
        time_limit=time_limit,
        shared=imports_compiler,
    )
    if fresh:
        isolator.finish_probe()
    if not isinstance(answer, Death):
        return answer[0]
    if not fresh:
        # An earlier check may be the cause, and only a fresh run tells which call crashed.
        return run_experiment(isolator, job, target, True, time_limit)
    return Ending(Stage.CALL if answer.called else Stage.REFERENCE, answer.observation)


def _lane(target: Target, imports_compiler: bool) -> str:
    """No later cell runs in a check's process, so that no damage can reach a status."""
    return f"{'compiler ' if imports_compiler else ''}checks on {lane_of(target)}"


def _time_limit(inquiry: Inquiry) -> float:
    return definition_of(inquiry.subject.check).time_limit

"""Hears the references of one trial, and says whether the call is under suspicion.

Note [Who decides]
An independent reference is asked first. If it disagrees, only another independent one can clear the
call: the same operator in another dtype has the same formula, and so may have the same fault. If it
agrees, the call is right whatever the CPU or the dense call says, and their cells get the blame.
Where none answers, the related calls decide, and a result is wrong only if all of them disagree.
Then the laws have to hold too.
"""

from __future__ import annotations

from probe_matrix.checks.endings import Ending, Stage
from probe_matrix.checks.inquiry import Question, Replies, Settled, Subject, Suspicion, Verdict
from probe_matrix.checks.trial import (
    ESTIMATES,
    IN_PYTHON,
    Authority,
    Basis,
    Compared,
    Special,
    Trial,
)
from probe_matrix.checks.verdicts import DIFFERENT, RAISED, agreed, raised, skipped
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.outcomes import CheckReason, Outcome
from probe_matrix.core.verdict import Observation
from probe_matrix.errors.cleanup import brief

# These give the result's shape and dtype exactly, so no wider call can excuse a difference.
_EXACT = (Basis.CPU, Basis.PLAIN, Basis.COUNTERPART)
_UNMADE = (Stage.UNPLANNED, Stage.INPUTS)
_FAILING = (*RAISED, Stage.NO_GRADIENT)


def hear(subject: Subject, replies: Replies, trial: Trial) -> Verdict:
    """Raises `Unanswered`."""
    verdict = _Hearing(subject, replies, trial).verdict()
    of_function = replies.endings.get(Question(trial, Basis.FUNCTION))
    if isinstance(verdict, Suspicion) or not verdict.ending or not of_function:
        return verdict
    if of_function.stage is not Stage.REFERENCE:
        return verdict
    # Its author believes that the result is held against it.
    remark = f"{subject.describe(Basis.FUNCTION)} raised {brief(of_function.seen.error)}"
    result = verdict.result._replace(message=f"{verdict.result.message}; {remark}")
    return verdict._replace(result=result)


class _Hearing:
    def __init__(self, subject: Subject, replies: Replies, trial: Trial) -> None:
        self._subject, self._replies, self._trial = subject, replies, trial
        self._bases = subject.references(trial)
        self._doubts: list[tuple[Question, Ending]] = []  # Of the independent references.
        self._agrees_with_wrong_cpu = False
        self._is_dense = subject.target.key.kind is TensorKind.DENSE

    def verdict(self) -> Verdict:
        if self._subject.target.key.device == "meta":
            return self._on_meta()
        answer = self._ask_independent()
        if answer is None:
            return self._doubted() if self._doubts else self._with_laws(self._ask_related())
        question, ending = answer
        if ending.stage in _UNMADE:
            return self._unmade(ending)
        if ending.stage in _FAILING:
            return self._failed_beside_independent(question, ending)
        return self._cleared(question, ending)

    def _on_meta(self) -> Verdict:
        """There are no values, so an independent reference only settles a dispute with the CPU."""
        verdict = self._ask_related()
        if isinstance(verdict, Suspicion) and _has_other_shape(verdict.ending):
            answer = self._ask_independent()
            if answer and answer[1].stage is Stage.SAME_FORM:
                return Settled(agreed(self._subject, answer[0].basis, Stage.SAME_FORM), answer[1])
        return verdict

    def _ask_independent(self) -> tuple[Question, Ending] | None:
        """The first experiment that gives more than a doubt."""
        agreeing = (
            Stage.SAME_FORM if self._subject.target.key.device == "meta" else Stage.SAME_VALUES
        )
        has_answer = False
        for basis in self._of(Authority.INDEPENDENT):
            is_idle = basis is Basis.WIDER_DECOMPOSITION and not self._is_decomposition_in_doubt()
            if is_idle or (basis is Basis.NARROW_DIFFERENCES and has_answer):
                continue
            question = Question(self._trial, basis)
            ending = self._replies.ending(question)
            if ending.stage is agreeing or ending.stage in (*_UNMADE, *_FAILING):
                return question, ending
            if ending.stage in DIFFERENT:
                self._doubts.append((question, ending))
            elif ending.stage in (Stage.RANDOM, Stage.NOTHING):
                break
            has_answer = ending.stage is not Stage.REFERENCE
        return None

    def _is_decomposition_in_doubt(self) -> bool:
        return any(question.basis is Basis.DECOMPOSITION for question, _ in self._doubts)

    def _cleared(self, question: Question, ending: Ending) -> Verdict:
        subject = self._subject
        result = agreed(subject, question.basis, ending.stage)
        dissent = [it.basis for it, _ in self._doubts if it.basis in (Basis.NUMPY, Basis.FUNCTION)]
        may_overflow = self._trial.special in (Special.LIMITS, Special.INFINITIES)
        if dissent and not may_overflow and result.outcome is Outcome.PASSED:
            # A decomposition may end in the very code that the kernel calls.
            message = f"{result.message}, but not with {subject.describe(dissent[0])}"
            result = result._replace(message=message, independent=False)
        cleared = Settled(result, ending)
        # An estimate is coarse, and NumPy says nothing of the result's dtype.
        is_estimate = question.basis in ESTIMATES
        is_of_values = subject.compared is Compared.RESULTS_AND_INPUTS
        is_subclass = subject.target.key.kind is TensorKind.SUBCLASS  # It makes up its dtypes.
        wants_dtype = (is_of_values or is_subclass) and not set(self._bases).isdisjoint(_EXACT)
        if self._trial.is_variation or not (is_estimate or wants_dtype):
            return cleared
        related = self._ask_related()
        if isinstance(related, Suspicion) and (is_estimate or related.ending.has_other_dtype):
            return related._replace(otherwise=cleared)
        return cleared

    def _doubted(self) -> Verdict:
        """No independent reference agrees, and at least one has disagreed."""
        related = self._ask_related()
        question, ending = self._doubts[0]
        if isinstance(related, Suspicion):
            # Both show the fault, and the related call needs less to be understood.
            return (
                related
                if related.question.basis in _EXACT
                else related._replace(question=question, ending=ending)
            )
        if related.rejected_by in _EXACT or related.result.reason is CheckReason.RANDOM:
            return related
        if self._trial.is_extreme and all(it.basis in IN_PYTHON for it, _ in self._doubts):
            return self._with_laws(related)  # They are written for finite, ordinary values.
        is_old = not self._trial.is_variation and self._is_decomposition_in_doubt()
        has_passed = related.result.outcome is Outcome.PASSED
        shared_with = Basis(related.result.reference) if has_passed else None
        if self._agrees_with_wrong_cpu:
            shared_with = Basis.CPU
        otherwise = related if has_passed else None
        return Suspicion(question, ending, is_old and not has_passed, shared_with, otherwise)

    def _failed_beside_independent(self, question: Question, ending: Ending) -> Verdict:
        """An independent reference takes many invalid inputs, so others have to vouch."""
        subject = self._subject
        related = self._ask_related()
        if isinstance(related, Suspicion):
            return related
        # No input is a reason for a public operator to die. And an estimate has made the call.
        has_died = ending.seen.fault is not None and not subject.is_private
        has_no_gradient = (
            question.basis in ESTIMATES
            and subject.is_of_library
            and (ending.stage is Stage.NO_GRADIENT or self._trial.is_variation)
        )
        if has_died or has_no_gradient:
            return self._suspected(question, ending, is_of_first_edition=False)
        return related

    def _ask_related(self) -> Verdict:
        """The first that agrees passes the trial. A witness is asked if none takes the input."""
        subject = self._subject
        doubt: Suspicion | None = None
        rejection: tuple[Basis, Observation] | None = None
        for basis in (*self._of(Authority.RELATED), *self._of(Authority.WITNESS)):
            # A wider call in the same layout may share the fault that a dense call has shown.
            if doubt and (basis.authority is Authority.WITNESS or basis is Basis.WIDER_IN_LAYOUT):
                continue
            question = Question(self._trial, basis)
            ending = self._replies.ending(question)
            stage = ending.stage
            if stage in _UNMADE:
                return self._unmade(ending)
            if stage in (Stage.REFERENCE, Stage.UNCOVERED):
                if stage is Stage.REFERENCE and not rejection:
                    rejection = basis, ending.seen
                if stage is Stage.REFERENCE and basis is Basis.PLAIN and self._is_dense:
                    break  # The call fails without the layout too, so that is not the cause.
                continue
            if stage in _FAILING:
                return self._suspected(question, ending, not self._trial.is_variation)
            if self._is_against_wrong_cpu(basis, stage):
                continue
            if basis.authority is Authority.WITNESS and stage in DIFFERENT:
                stage = Stage.SAME_FORM
            if stage not in DIFFERENT:
                rejected_by = rejection[0] if rejection else None
                return Settled(agreed(subject, basis, stage), ending, rejected_by)
            doubt = doubt or Suspicion(question, ending, not self._trial.is_variation)
            if stage is not Stage.OTHER_VALUES and basis in _EXACT:
                break
        if doubt:
            return doubt._replace(shared_with=Basis.CPU if self._agrees_with_wrong_cpu else None)
        if rejection:
            result = skipped(subject.check, CheckReason.REFERENCE_RAISED, seen=rejection[1])
            return Settled(result, rejected_by=rejection[0])
        return Settled(skipped(subject.check, CheckReason.NO_REFERENCE))

    def _is_against_wrong_cpu(self, basis: Basis, stage: Stage) -> bool:
        """Whether the comparison was with a result that is wrong itself, and so says nothing."""
        was_compared = stage in DIFFERENT or stage is Stage.SAME_VALUES
        if basis is not Basis.CPU or not was_compared or self._subject.target.key.device == "meta":
            return False
        is_wrong = self._replies.is_wrong_on_cpu(self._trial)
        self._agrees_with_wrong_cpu = is_wrong and stage is Stage.SAME_VALUES
        return is_wrong

    def _with_laws(self, verdict: Verdict) -> Verdict:
        subject = self._subject
        if isinstance(verdict, Suspicion) or not self._is_dense:
            return verdict
        reason = verdict.result.reason
        # A library's kernel may take one dtype only, so that nothing else could be asked.
        is_unheard = reason is CheckReason.REFERENCE_RAISED and subject.is_of_library
        if reason not in (None, CheckReason.NO_REFERENCE) and not is_unheard:
            return verdict
        for basis in self._of(Authority.LAW):
            question = Question(self._trial, basis)
            ending = self._replies.ending(question)
            if ending.stage in DIFFERENT:
                return Suspicion(question, ending, False, otherwise=verdict)
            if ending.stage is Stage.SAME_VALUES and reason is not None:
                verdict = Settled(agreed(subject, basis, ending.stage), ending)
            if ending.stage is Stage.SAME_VALUES:
                break
        return verdict

    def _suspected(self, question: Question, ending: Ending, is_of_first_edition: bool) -> Verdict:
        if ending.stage in RAISED:
            result = raised(self._subject, question, ending)
            if not result.failed:
                return Settled(result, ending)
        return Suspicion(question, ending, is_of_first_edition)

    def _unmade(self, ending: Ending) -> Settled:
        check = self._subject.check
        if ending.stage is Stage.UNPLANNED:
            return Settled(skipped(check, CheckReason.NOT_TRIED, ending.seen.message))
        return Settled(skipped(check, CheckReason.INPUTS_RAISED, seen=ending.seen))

    def _of(self, authority: Authority) -> list[Basis]:
        return [basis for basis in self._bases if basis.authority is authority]


def _has_other_shape(ending: Ending) -> bool:
    return ending.stage is Stage.OTHER_FORM and not ending.has_other_dtype

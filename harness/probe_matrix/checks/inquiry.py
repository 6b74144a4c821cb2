"""What the decision of a check knows, and what it can ask. All of it is plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Callable, Mapping, NamedTuple, Sequence, Union

from probe_matrix.checks.endings import Ending
from probe_matrix.checks.registry import Check
from probe_matrix.checks.trial import Basis, Compared, Trial
from probe_matrix.core.cell import Target
from probe_matrix.core.outcomes import CheckResult


class Subject(NamedTuple):
    """What is known of one check of one cell before any experiment."""

    check: Check
    op: str
    target: Target
    trials: Sequence[Trial]
    references: Callable[[Trial], Sequence[Basis]]  # Only those that this interpreter has.
    describe: Callable[[Basis], str]
    compared: Compared = Compared.RESULTS
    has_result: bool = True  # Its schema returns or writes a tensor or a number.
    has_several_results: bool = False
    unspecified: str | None = None  # Why PyTorch leaves its values open.
    documented: Mapping[str, str] = {}  # What PyTorch's docs say, by a part of the error.
    # Every algorithm gives the same result for extreme values. A sum may overflow on the way.
    is_exact_at_extremes: bool = False
    fell_back: bool = False  # The backend ran the cell's call on the CPU.
    is_private: bool = False
    is_of_library: bool = False
    has_backward: bool = True  # It has a kernel for autograd, even if that only raises.
    # Its kernel for this key works on other numbers than the dense one, so they share no formula.
    has_kernel_apart: bool = False
    lacking: str | None = None  # The package that its formula needs, if that is not installed.


class Purpose(Enum):
    """Why an experiment is made."""

    FIRST = auto()
    NUDGED = auto()  # To see whether rounding explains a difference.
    # An earlier call may have damaged the process, so these two need a fresh one.
    REPEAT_ERROR = auto()
    REPEAT_DIFFERENCE = auto()


class Question(NamedTuple):
    """How does this experiment end?"""

    trial: Trial
    basis: Basis
    purpose: Purpose = Purpose.FIRST


class CpuQuestion(NamedTuple):
    """Is the CPU wrong in this trial? A device often shares a formula with it, and so a fault."""

    trial: Trial


AnyQuestion = Union[Question, CpuQuestion]


class Settled(NamedTuple):
    """The trial has passed, or proves nothing."""

    result: CheckResult
    ending: Ending | None = None  # Of an experiment in which the call was made.
    rejected_by: Basis | None = None  # The first reference that did not take the input.


class Suspicion(NamedTuple):
    """The call failed in an experiment. That has yet to outlast rounding and a fresh process."""

    question: Question
    ending: Ending
    is_of_first_edition: bool  # See Note [Editions of the checks].
    shared_with: Basis | None = None  # A related call that has the same result.
    otherwise: Settled | None = None  # What the trial comes to if rounding explains it.


Verdict = Union[Settled, Suspicion]


class Unanswered(Exception):
    """The decision cannot go on without the answer."""

    def __init__(self, question: AnyQuestion) -> None:
        self.question = question


@dataclass
class Replies:
    """The answers so far."""

    endings: dict[Question, Ending] = field(default_factory=dict)
    wrong_on_cpu: dict[CpuQuestion, bool] = field(default_factory=dict)
    # Those that follow from the answers. Later answers cannot change them, so they are kept.
    verdicts: dict[Trial, Verdict] = field(default_factory=dict)

    def ending(self, question: Question) -> Ending:
        ending = self.endings.get(question)
        if ending is None:
            raise Unanswered(question)
        return ending

    def is_wrong_on_cpu(self, trial: Trial) -> bool:
        if CpuQuestion(trial) not in self.wrong_on_cpu:
            raise Unanswered(CpuQuestion(trial))
        return self.wrong_on_cpu[CpuQuestion(trial)]

"""What a script is to show: one experiment of a check, and how that ended."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.expression import Call, Expression, Name
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.recipe import Counterpart
from probe_matrix.checks.experiments import experiment_behind, plan_experiment, why_not_made
from probe_matrix.checks.registry import definition_of
from probe_matrix.checks.sides import CellCall, Side
from probe_matrix.checks.trial import ESTIMATES, Special
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.output.mismatch import mismatch_of
from probe_matrix.output.script.definitions import toolkit_definitions
from probe_matrix.output.script.functions import FUNCTIONS
from probe_matrix.output.script.reading import Reader
from probe_matrix.output.script.source import substituted

# What scripts call their own variables and functions.
_OWN_NAMES = (
    *("actual", "result", "results", "references", "it", "step", "size", "before"),
    *("total", "mode", "fake", "real", "scales", "os", "itertools", *FUNCTIONS),
)
LIKE_OUT = "like_out"  # The variable of the result that an `out` argument is made like.
_SUBCLASS_READER = "_"  # The variable of the step that tells the toolkit how to read a subclass.
_FORMER_COUNTERPARTS = {"aten::binary_cross_entropy.out": "aten::binary_cross_entropy"}


class TooParticular(Exception):
    """No short script is sure to show this case."""


class Step(NamedTuple):
    variable: str  # Or an attribute of one, as in `layer.weight`.
    value: str

    @property
    def may_be_random(self) -> bool:
        """A layer draws its weights, and another operator may draw what it returns."""
        is_of_out = self.variable == LIKE_OUT or self.value.startswith("spoiled(")
        return not is_of_out and ("nn." in self.value or "torch.ops." in self.value)


class Case:
    """It gives the sides as text, in which no variable hides a name that a script needs."""

    def __init__(self, planner: CallPlanner, cell: Cell, result: CheckResult) -> None:
        """Raises `NoCall`."""
        self.result, self.key = result, cell.id.target.key
        self.release = planner.dialect.release
        self.call = CellCall(planner, cell.op, cell.id.target, cell.variant)
        self.check = definition_of(result.check)
        reason = why_not_made(self.call, self.check)
        if reason and not result.failed:
            raise NoCall(reason)
        if result.failed and (reason or result.trial is None):
            _as_in_the_first_edition(self.call)
        self.trial, self.basis = experiment_behind(self.call, result)
        self.experiment = plan_experiment(self.call, self.check, self.trial, self.basis)

        is_wrong = result.outcome is Outcome.WRONG and result.reason is not CheckReason.UNREADABLE
        self.differs = is_wrong or result.reason is CheckReason.AT_LIMITS
        self.has_passed = result.outcome is Outcome.PASSED
        self.mismatch = mismatch_of(result) if self.differs else None

        sides = filter(None, (self.experiment.actual, self.experiment.reference))
        variables = {name for side in sides for name, _ in side.steps}
        self._renamed = {name: f"{name}_arg" for name in sorted(variables & _taken_names())}
        if "expected" in variables:
            self._renamed["expected"] = LIKE_OUT

    def text(self, expression: Expression) -> str:
        return substituted(expression.source(), self._renamed)

    def steps(self, side: Side) -> list[Step]:
        return [
            Step(self._renamed.get(name, name), self.text(value))
            for name, value in side.steps
            if name != _SUBCLASS_READER
        ]

    @property
    def subclass_lines(self) -> Sequence[str]:
        """What the toolkit's `plain` has to be told first."""
        steps = self.experiment.actual.steps
        return [value.source() for name, value in steps if name == _SUBCLASS_READER]

    @cached_property
    def variables(self) -> dict[str, str]:
        """That of each tensor argument."""
        tensors = self.call.arguments(self.trial, self.call.target).tensors
        return {name: self.text(variable) for name, variable in tensors.items()}

    @cached_property
    def source(self) -> str:
        """All of the call under test, to search for what it uses."""
        actual = self.experiment.actual
        return "\n".join([*actual.argument_lines(), actual.call.source()])

    @cached_property
    def reader(self) -> Reader:
        subclass = self.call.planner.subclass(self.key)
        return Reader(self.key, subclass, self.release, self.call.schema.op, self.source)

    @property
    def is_finite_only(self) -> bool:
        """Whether the result is compared only where the reference is finite.

        At extreme values, only torch can tell if the check did so. But it did not if it reports an
        element that is not finite, and otherwise the finite ones are enough to show the fault.
        """
        special, difference = self.trial.special, self.result.difference
        if self.basis in ESTIMATES or self.trial.is_at_a_pole_of(self.basis):
            return True
        if not self.trial.is_extreme or special is Special.NAN:
            return False
        if difference:
            return not any(word in str(difference.expected) for word in ("nan", "inf"))
        return self.has_passed


def _as_in_the_first_edition(call: CellCall) -> None:
    """A recorded failure keeps its script, although today's checks would ask something else."""
    call.strided = None  # Private operators got any strides too.
    if counterpart := _FORMER_COUNTERPARTS.get(call.schema.op):
        call.rules = call.rules._replace(reference=Counterpart(counterpart, (), (), ()))


def named_parts(side: Side, function: str = "dict") -> dict[str, Expression]:
    """What a side hands by name to the `function` that reads it."""
    reading = side.reading
    if not isinstance(reading, Call) or reading.function != Name(function):
        raise TooParticular
    return dict(reading.kwargs)


@cache
def _taken_names() -> frozenset[str]:
    """A script's variables are global, so its functions would see them."""
    return frozenset({*_OWN_NAMES, *toolkit_definitions(), *dir(builtins)} - {"input", "_"})

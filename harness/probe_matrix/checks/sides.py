"""One side of an experiment: the call under test, or its reference.

`CellCall` writes an `ok` cell's call for any trial. A check may wrap that `PlannedCall`, and the
result is a `Side`: the statements that the worker executes and that `repro` prints.
"""

from __future__ import annotations

from typing import Callable, Mapping, NamedTuple

from probe_matrix.calls.binding import NoCall, carries, specs_in
from probe_matrix.calls.code import Code, Formula, Steps, assignments, compiled, formula, imported
from probe_matrix.calls.dialect import LAYER
from probe_matrix.calls.expression import (
    Call,
    Const,
    Expression,
    Item,
    Items,
    Lambda,
    Name,
    as_value,
    assignment,
)
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.recipe import CheckRules, Values
from probe_matrix.calls.schema import Schema
from probe_matrix.checks.inputs import Surveyor, TrialWriter
from probe_matrix.checks.trial import Basis, Compared, Trial, kit
from probe_matrix.core import dtypes
from probe_matrix.core.cell import Target

RETURNED = Name("returned")
# The two sides find different junk in `out`, or they would agree where neither writes.
JUNK_OF_CALL, JUNK_OF_REFERENCE = 7, 0
TOLERANCES = {"float16": 5e-3, "complex32": 5e-3, "bfloat16": 4e-2}
TOLERANCES.update(dict.fromkeys(("float32", "complex64", *dtypes.QUANTIZED), 2e-5))

Given = Mapping[str, Expression]  # A call's arguments, by their names in its schema.


class SideCode(NamedTuple):
    """A `Side`, compiled for a child."""

    arguments: Code
    call: Code
    reading: Formula


class Side(NamedTuple):
    """One call: its arguments, the call, and what is compared once `RETURNED` holds its result."""

    steps: Steps
    call: Expression
    reading: Expression

    def argument_lines(self) -> list[str]:
        return assignments(self.steps)

    def call_lines(self) -> list[str]:
        return assignment(RETURNED.name, self.call)

    def compiled(self, imports: tuple[str, ...] = ()) -> SideCode:
        arguments = compiled([*imported(imports), *self.argument_lines()])
        return SideCode(arguments, compiled(self.call_lines()), formula(self.reading.source()))


class TrialArguments(NamedTuple):
    steps: Steps
    given: Given
    tensors: Mapping[str, Name]  # The variable of each tensor argument.
    inner: Given  # The arguments of the calls that pack a weight.
    is_inexact: bool  # Its values may differ by a float32 rounding on another processor.


class CellCall:
    """The call that made a cell `ok`. It keeps the arguments of each trial, which sides share."""

    def __init__(self, planner: CallPlanner, op: str, target: Target, variant: int) -> None:
        variants = planner.variants(op, target)
        if not 0 <= variant < len(variants):
            raise NoCall("the cell was probed with another recipe than the one installed")
        self.planner, self.target, self.variant = planner, target, variants[variant]
        self.schema: Schema = planner.schema_index[op]
        self.rules: CheckRules = planner.check_rules(op, target)
        self.tolerance = max(self.rules.tolerance, TOLERANCES.get(target.dtype, 0.0))
        self.mutated = {argument.name for argument in self.schema.arguments if argument.mutated}
        self._subclass = planner.subclass(target.key)
        self.imports = self._subclass.imports if self._subclass else ()
        surveyor = Surveyor(planner.indexes, self.rules.keep)
        planner.arguments(op, target, self.variant, surveyor)
        self._ingredients = surveyor.found
        if self.rules.keep_shape:
            self._ingredients = self._ingredients._replace(any_shape=False)
        self._written: dict[tuple[Trial, Target], TrialArguments] = {}

    def arguments(self, trial: Trial, target: Target) -> TrialArguments:
        """Raises `NoCall` if the call has nothing that the trial could change."""
        written = self._written.get((trial, target))
        if written is None:
            written = self._written[trial, target] = self._write(trial, target)
        return written

    def _write(self, trial: Trial, target: Target) -> TrialArguments:
        writer = TrialWriter(self.planner.indexes, self.rules.keep, trial, self._ingredients)
        variant = self.variant._replace(values=self.values(trial))
        given = self.planner.arguments(self.schema.op, target, variant, writer)
        writer.require_trial()
        steps = writer.steps
        if self._subclass:
            reader = kit("read_as_dense", self._subclass.type, self._subclass.reader)
            steps = (("_", reader), *steps)
        tensors = {}
        for argument in self.schema.arguments:
            value = given.get(argument.name)
            if argument.is_tensor and isinstance(value, Name):
                tensors[argument.name] = value
        is_inexact = writer.has_inexact_values or LAYER in given
        return TrialArguments(steps, given, tensors, writer.inner, is_inexact)

    def values(self, trial: Trial) -> Values:
        return {**self.variant.values, **dict(trial.arguments)}

    def of_cells_dtype(self, trial: Trial) -> set[str]:
        """The tensor arguments that are no indices, masks or packed weights."""
        specs = {name: specs_in(value) for name, value in self.values(trial).items()}
        return {name for name, own in specs.items() if own and not (own[0].dtype or own[0].call)}

    def planned(
        self, what: Compared, trial: Trial, basis: Basis, is_reference: bool = False
    ) -> PlannedCall:
        """The trial's call, to be compared with `basis`. A reference has its tensors on the CPU."""
        target, junk = self.target, JUNK_OF_CALL
        if is_reference:
            target, junk = target._replace(key_name=target.key.on("cpu").name), JUNK_OF_REFERENCE
        steps, given, tensors, inner, _ = self.arguments(trial, target)
        for argument in self.schema.arguments:
            is_out = argument.mutated and (argument.is_out or argument.name == "out")
            if is_out and argument.name in tensors:
                variable = tensors[argument.name]
                steps = (*steps, (variable.name, kit("spoiled", variable, Const(junk))))
        compared = self._compared(what, basis, given, tensors)
        return PlannedCall(
            self, trial, is_reference, steps, given, tensors, inner, compared, self._spell
        )

    def _spell(self, given: Given) -> Expression:
        return self.planner.dialect.call(self.schema, given)

    def _compared(
        self, what: Compared, basis: Basis, given: Given, tensors: Mapping[str, Name]
    ) -> Given:
        """What is read after the call, by the name that a message gives it."""
        rules, returns = self.rules, self.schema.returns
        if rules.defined_by:
            has_default_dim = any(it.name == "dim" and not it.optional for it in self.schema.inputs)
            dim = given.get("dim", Const(-1 if has_default_dim else None))
            return {"result": kit(rules.defined_by, RETURNED, next(iter(tensors.values())), dim)}
        if rules.results and len(returns) > 1:
            places = (place for place in rules.results if place < len(returns))
            return {"result": Items(tuple(Item(RETURNED, place) for place in places))}
        compared: dict[str, Expression] = {"result": RETURNED}
        if basis is Basis.COUNTERPART:
            return compared
        # A summary finds overwritten inputs by itself, without storing those that are not.
        with_inputs = what is Compared.RESULTS_AND_INPUTS and basis != Basis.EARLIER_RUN
        for name, variable in tensors.items():
            if with_inputs or name in self.mutated:
                compared[f"the argument {name}"] = variable
        if rules.statistics and len(returns) > max(rules.statistics):
            self._widen_statistics(compared)
        return compared

    def _widen_statistics(self, compared: dict[str, Expression]) -> None:
        results: list[Expression] = [Item(RETURNED, it) for it in range(len(self.schema.returns))]
        for place in self.rules.statistics:
            results[place] = kit("widened", results[place])
        compared["result"] = Items(tuple(results))
        for place, out in enumerate(self.schema.outs):
            name = f"the argument {out.name}"
            if place in self.rules.statistics and name in compared:
                compared[name] = kit("widened", compared[name])


class PlannedCall(NamedTuple):
    """A trial's call as a check's `wrap` is handed it."""

    cell_call: CellCall
    trial: Trial
    is_reference: bool
    steps: Steps
    given: Given
    tensors: Mapping[str, Name]  # The variable of each tensor argument.
    inner: Given
    compared: Given
    spell: Callable[[Given], Expression]

    @property
    def rules(self) -> CheckRules:
        return self.cell_call.rules

    @property
    def layer(self) -> Expression | None:
        """The variable of the layer, if the call is that of one."""
        return self.given.get(LAYER)

    def mutates(self, argument: str) -> bool:
        return argument in self.cell_call.mutated

    def floating_inputs(self) -> list[str]:
        """The names of the arguments that could have a gradient. Raises `NoCall` if none can."""
        values = self.cell_call.values(self.trial)
        wanted = {name for name, value in values.items() if carries(value)}
        if self.trial.is_variation:
            wanted |= self.cell_call.of_cells_dtype(self.trial)
        names = [name for name in self.tensors if name in wanted]
        if not names:
            raise NoCall("the call has no input that could have a gradient")
        return names

    def after(self, variable: str, value: Expression) -> PlannedCall:
        """The same call, after one more assignment."""
        return self._replace(steps=(*self.steps, (variable, value)))

    def as_it_is(self) -> Side:
        return Side(self.steps, self.spell(self.given), kit("dict", **self.compared))

    def through(self, wrapper: Expression) -> Side:
        """Hands the call, as a function of its tensors, to a wrapper such as `torch.compile`."""
        side, variables = self.as_it_is(), tuple(self.tensors.values())
        function = Lambda(tuple(variable.name for variable in variables), as_value(side.call))
        return side._replace(call=Call(Call(wrapper, (function,)), variables))

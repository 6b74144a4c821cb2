"""One side of an experiment: the call under test, or its reference.

`CellCall` writes an `ok` cell's call for any trial. A check may wrap that `PlannedCall`, and the
result is a `Side`: the statements that the worker executes and that `repro` prints.
"""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import Callable, Mapping, NamedTuple, Sequence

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
from probe_matrix.calls.planner import CallPlanner, Outs
from probe_matrix.calls.recipe import CheckRules, Values
from probe_matrix.calls.schema import Schema
from probe_matrix.checks.catalogue import Catalogue
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.inputs import Surveyor, TrialWriter
from probe_matrix.checks.samples import Callers, callers_of
from probe_matrix.checks.trial import (
    LEFT_OUT,
    RETURNED,
    Basis,
    Compared,
    Strides,
    Trial,
    Which,
    kit,
    variations,
)
from probe_matrix.core import dtypes
from probe_matrix.core.cell import Target
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.opnames import is_of_pytorch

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
    imports: tuple[str, ...] = ()  # The statements, for what it needs besides torch.

    def argument_lines(self) -> list[str]:
        return assignments(self.steps)

    def call_lines(self) -> list[str]:
        return assignment(RETURNED.name, self.call)

    def compiled(self, imports: tuple[str, ...] = ()) -> SideCode:
        arguments = compiled([*imported(imports), *self.imports, *self.argument_lines()])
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
        self._number = variant
        self.schema: Schema = planner.schema_index[op]
        self.rules: CheckRules = planner.check_rules(op, target)
        self.tolerance = max(self.rules.tolerance, TOLERANCES.get(target.dtype, 0.0))
        self.is_of_library = not is_of_pytorch(op)
        self.callers = callers_of(self.schema, planner.schema_index)
        if self.rules.private and target.key.kind is not TensorKind.DENSE:
            self.callers = Callers(strided=self.callers.strided)  # Those calls had dense tensors.
        # The arguments that may have any strides. None stands for all.
        self.strided = self.callers.strided if self.rules.private else None
        self.mutated = {argument.name for argument in self.schema.arguments if argument.mutated}
        self._subclass = planner.subclass(target.key)
        self.imports = self._subclass.imports if self._subclass else ()
        surveyor = Surveyor(planner.indexes, self.rules.keep)
        planner.arguments(self.schema, target, self.variant, surveyor)
        self.ingredients = surveyor.found
        if self.rules.keep_shape:
            self.ingredients = self.ingredients._replace(any_shape=False)
        self._written: dict[tuple[Trial, Target], TrialArguments] = {}
        self._trials: dict[str, Sequence[Trial]] = {}
        self.catalogue = Catalogue(self)

    @cached_property
    def on_cpu(self) -> CellCall:
        target = self.target._replace(key_name=self.target.key.on("cpu").name)
        return CellCall(self.planner, self.schema.op, target, self._number)

    @property
    def first_carrier(self) -> str | None:
        return next((name for name, value in self.variant.values.items() if carries(value)), None)

    @property
    def has_later_operands(self) -> bool:
        """Whether more than one tensor is on the key under test."""
        values = self.variant.values.values()
        return sum(len(specs_in(value)) for value in values if carries(value)) > 1

    @property
    def has_out_for_any_input(self) -> bool:
        return self.variant.outs is Outs.SAME_INPUTS

    def trials(self, check: CheckDefinition) -> Sequence[Trial]:
        if check.name not in self._trials:
            self._trials[check.name] = (*check.trials, *variations(*check.more_trials(self)))
        return self._trials[check.name]

    def trials_and_retries(self, check: CheckDefinition) -> Sequence[Trial]:
        """Only a dense `out` can be counted on to be resized."""
        trials = self.trials(check)
        if not self.has_out_for_any_input or self.target.key.kind is not TensorKind.DENSE:
            return trials
        fit = (it for it in trials if not it.strides and not it.shares_operand)
        return [*trials, *(it.with_empty_out for it in fit)]

    def schema_for(self, trial: Trial) -> Schema:
        """A Python call's schema has an optional parameter only in the trials that pass it."""
        if not self.schema.options:
            return self.schema
        return self.schema.with_options([name for name, _ in trial.arguments])

    def arguments(self, trial: Trial, target: Target) -> TrialArguments:
        """Raises `NoCall` if the call has nothing that the trial could change."""
        written = self._written.get((trial, target))
        if written is None:
            written = self._written[trial, target] = self._write(trial, target)
        return written

    def _write(self, trial: Trial, target: Target) -> TrialArguments:
        indexes, keep = self.planner.indexes, self.rules.keep
        writer = TrialWriter(indexes, keep, trial, self.ingredients, self.strided)
        variant = self.variant
        if trial.arguments:
            # A call that makes one of its arguments, such as a forward pass, follows the changes.
            changes = {name: it for name, it in trial.arguments if it is not LEFT_OUT}
            op_recipes = variant.op_recipes.overridden(changes)
            variant = variant._replace(values=self.values(trial), op_recipes=op_recipes)
        if trial.has_empty_out:
            variant = variant._replace(outs=Outs.RECIPE)
        given = self.planner.arguments(self.schema_for(trial), target, variant, writer)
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
        values = {**self.variant.values, **dict(trial.arguments)}
        return {name: value for name, value in values.items() if value is not LEFT_OUT}

    def of_cells_dtype(self, trial: Trial) -> set[str]:
        """The tensor arguments that are no indices, masks or packed weights."""
        specs = {name: specs_in(value) for name, value in self.values(trial).items()}
        return {name for name, own in specs.items() if own and not (own[0].dtype or own[0].call)}

    def planned(
        self, what: Compared, trial: Trial, basis: Basis, is_reference: bool = False
    ) -> PlannedCall:
        """The trial's call, to be compared with `basis`. A reference has its tensors on the CPU."""
        target = self.target
        junk = math.nan if trial.is_variation else JUNK_OF_CALL  # A kernel may multiply it by 0.
        if is_reference:
            target, junk = target._replace(key_name=target.key.on("cpu").name), JUNK_OF_REFERENCE
        if is_reference and basis is Basis.HOME:
            target = self.variant.op_recipes.home
        steps, given, tensors, inner, _ = self.arguments(trial, target)
        for argument in self.schema.arguments:
            is_out = argument.mutated and (argument.is_out or argument.name == "out")
            if is_out and argument.name in tensors:
                variable = tensors[argument.name]
                steps = (*steps, (variable.name, kit("spoiled", variable, Const(junk))))
        compared = self._compared(what, basis, given, tensors)
        spell = partial(self.planner.dialect.call, self.schema_for(trial))
        planned = PlannedCall(
            self, trial, is_reference, steps, given, tensors, inner, compared, spell
        )
        if trial.strides and not is_reference:
            planned = self._with_strides(planned, trial.strides)
        return self._with_shared_operand(planned) if trial.shares_operand else planned

    def _with_shared_operand(self, planned: PlannedCall) -> PlannedCall:
        names = self.of_cells_dtype(planned.trial) | {out.name for out in self.schema.outs}
        operands = [variable for name, variable in planned.tensors.items() if name in names]
        if len(operands) < 2:
            raise NoCall("the call has no such operand")
        return planned.after(operands[-1].name, operands[0])

    def _with_strides(self, planned: PlannedCall, strides: Strides) -> PlannedCall:
        names = self.tensor_names(strides.of, planned.trial)
        if not names:
            raise NoCall("the call has no such tensor")
        for name in names:
            variable = planned.tensors[name]
            planned = planned.after(variable.name, kit(strides.function, variable))
        return planned

    def tensor_names(self, which: Which, trial: Trial) -> list[str]:
        """Of the tensor arguments that may have other strides, those that are meant."""
        if which is Which.OUT:
            return [] if self.rules.private else [it.name for it in self.schema.outs]
        values = self.values(trial)
        in_call = [it.name for it in self.schema.inputs if it.is_tensor]
        given = [it for it in in_call if it not in (self.schema.constructor or ())]
        given = [name for name in given if specs_in(values.get(name))]
        carriers = [name for name in given if carries(values[name])]
        names = {
            Which.FIRST: carriers[:1],
            Which.LATER: carriers[1:],
            Which.ALL_OF_KEY: carriers,
            Which.DENSE: [name for name in given if name not in carriers],
        }[which]
        return [name for name in names if self.strided is None or name in self.strided]

    def _compared(
        self, what: Compared, basis: Basis, given: Given, tensors: Mapping[str, Name]
    ) -> Given:
        """What is read after the call, by the name that a message gives it."""
        rules, returns = self.rules, self.schema.returns
        if basis is Basis.FORWARD:  # Only the gradient of the first input is estimated.
            return {"result": Item(RETURNED, 0) if len(returns) > 1 else RETURNED}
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
            # The schemas do not say that a norm updates its statistics, and no formula does that.
            is_statistic = basis is Basis.NUMPY and name.startswith("running_")
            if (with_inputs and not is_statistic) or name in self.mutated:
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
    imports: tuple[str, ...] = ()
    step: float = 0.0  # If it is not 0, gradients are to be estimated with steps of this size.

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
        return Side(self.steps, self.spell(self.given), kit("dict", **self.compared), self.imports)

    def with_room(self) -> PlannedCall:
        """See `Trial.has_room`. It comes last, since a conversion would copy the tensors."""
        planned = self
        for variable in self.tensors.values() if self.trial.has_room else ():
            planned = planned.after(variable.name, kit("with_room", variable))
        return planned

    def as_function(self, body: Expression | None = None) -> Lambda:
        """The call, or `body`, as a function of the call's tensors."""
        parameters = tuple(variable.name for variable in self.tensors.values())
        return Lambda(parameters, body or as_value(self.spell(self.given)))

    def through(self, wrapper: Expression) -> Side:
        """Hands the call, as a function of its tensors, to a wrapper such as `torch.compile`."""
        wrapped = Call(wrapper, (self.as_function(),))
        return self.as_it_is()._replace(call=Call(wrapped, tuple(self.tensors.values())))

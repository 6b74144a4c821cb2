"""Plans the calls that a probe tries for one cell."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Iterable, Iterator, NamedTuple

from probe_matrix.calls.binding import (
    NoCall,
    OperatorRecipes,
    as_carrier,
    as_dense,
    bind,
    carries,
    on_subclass,
    recipes_of,
    specs_in,
)
from probe_matrix.calls.dialect import Dialect
from probe_matrix.calls.expression import (
    ELEMENT,
    TORCH,
    Const,
    Each,
    Expression,
    Item,
    Name,
    invoke,
)
from probe_matrix.calls.program import WEIGHT, Program, ProgramWriter
from probe_matrix.calls.recipe import (
    FORWARD,
    CheckRules,
    Recipe,
    RecipeIndex,
    Role,
    Value,
    Values,
    ValueSpec,
    digest,
    value_from_json,
)
from probe_matrix.calls.schema import Schema, SchemaIndex, ancestors
from probe_matrix.calls.subclasses import Operands, Subclass
from probe_matrix.calls.tensors import KINDS, has_rank
from probe_matrix.core.cell import Target
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.core.opnames import is_python_call, split_op
from probe_matrix.core.status import Word

_MAX_LONE_CARRIERS = 3
_ANY_TENSOR = ValueSpec()


class Outs(Word):
    """Where the `out` arguments come from, best first."""

    SAME_INPUTS = "what the functional overload returns for the same inputs"
    HOME = "what the functional overload returns where it runs, converted"
    RECIPE = "the recipe, or else empty tensors for the operator to resize"


class Variant(NamedTuple):
    """One way to make the call. Variants of one `group` differ only in their `out` arguments."""

    group: int
    op_recipes: OperatorRecipes
    values: Values
    outs: Outs
    # A bare variant has guessed tensors, so it can only show that there is no kernel.
    bare: bool = False
    has_out: bool = False
    is_factory: bool = False  # No argument is on the key under test, so the result has to be.


class CallPlanner:
    def __init__(
        self, recipe_index: RecipeIndex, schema_index: SchemaIndex, torch_version: str
    ) -> None:
        self.schema_index = schema_index
        self._recipe_index = recipe_index
        self.dialect = Dialect(torch_version)
        self.indexes = recipe_index, schema_index, self.dialect
        self._op_recipes: dict[str, OperatorRecipes] = {}
        self._variants: dict[tuple[str, str], list[Variant]] = {}

    def has(self, op: str) -> bool:
        return op in self.schema_index

    def op_recipes(self, op: str) -> OperatorRecipes:
        if op not in self._op_recipes:
            schema = self.schema_index[op]
            self._op_recipes[op] = recipes_of(schema, self._recipe_index, self.schema_index)
        return self._op_recipes[op]

    def given_samples(self, op: str) -> list[Values]:
        """Those of the function that its recipe names. Raises `NoCall` if it was not called."""
        function = next((it.samples for it in self._recipe_index.recipes_for(op) if it.samples), "")
        if function and op not in self._recipe_index.samples:
            raise NoCall(
                f"its inputs come from {function}, so leave out --results to probe it again"
            )
        samples = self._recipe_index.samples.get(op, ())
        return [{name: value_from_json(it) for name, it in sample.items()} for sample in samples]

    def subclass(self, key: Key) -> Subclass | None:
        return self._recipe_index.subclasses.get(key.subclass)

    def _recipes_on(self, op: str, key: Key) -> OperatorRecipes:
        if not key.subclass:
            return self.op_recipes(op)
        return on_subclass(self.op_recipes(op), self.schema_index[op], self._recipe_index, key)

    def recipe_digest(self, op: str, key: Key | None = None) -> str:
        subclass = self.subclass(key) if key else None
        op_recipes = self._recipes_on(op, key) if key and subclass else self.op_recipes(op)
        parts = [recipe.digest for recipe in op_recipes.recipes]
        return digest(" ".join([*parts, subclass.source] if subclass else parts))

    def check_rules(self, op: str, target: Target) -> CheckRules:
        schema, key = self.schema_index[op], target.key
        where = key, target.dtype, self.dialect.release
        rules = self._recipe_index.check_rules(self._sharing_checks(op), *where)
        if schema.like and not schema.is_binding:  # Its results may be others than the operator's.
            own = self._recipe_index.check_rules([op], *where)
            return rules._replace(
                results=own.results,
                defined_by=own.defined_by,
                reference=None,
                function=own.function,
                formulas=own.formulas,
                private=False,
            )
        return rules

    def _sharing_checks(self, op: str) -> list[str]:
        schema = self.schema_index[op]
        functional = self.schema_index.functional(schema)
        names = [op, *filter(None, [functional.op if functional else schema.like])]
        # A backward operator takes its forward operator's arguments, but has other results.
        return names + [it for name in names for it in ancestors(name) if "_backward" not in op]

    def why_not_applicable(self, op: str, target: Target) -> str | None:
        schema = self.schema_index[op]
        if schema.takes_tensor:
            return None
        if not schema.takes_device:
            return "the operator takes no tensor and no device"
        if target.key.kind is TensorKind.NESTED:
            return "the operator takes no tensor, and no option selects a nested tensor"
        if target.key.subclass:
            return "the operator takes no tensor, and no option selects a subclass"
        return None

    def variants(self, op: str, target: Target) -> list[Variant]:
        """Raises `NoCall` when the recipes do not suffice, or forbid the call."""
        op_recipes = self.op_recipes(op)
        if op_recipes.first("skip"):
            raise NoCall(f"never called: {op_recipes.first('skip')}")
        kind = target.key.family
        if (op, kind) not in self._variants:
            if len(self._variants) > 64:  # Cells arrive operator by operator.
                self._variants.clear()
            schema = self.schema_index[op]
            op_recipes = _with_sample(self._recipes_on(op, target.key), self.given_samples(op))
            variants = self._enumerate(schema, op_recipes, target.key)
            found = _described(variants, schema)
            if not found:
                raise NoCall(f"no argument of the recipe fits {target.key_name}")
            self._variants[op, kind] = found
        return self._variants[op, kind]

    def carrier_choices(self, op: str, target: Target) -> list[tuple[str, ...]]:
        """For each call that a probe would try, the arguments that are on the target's key."""
        outs = [out.name for out in self.schema_index[op].outs]
        choices = (
            (*(name for name, value in variant.values.items() if carries(value)), *outs)
            for variant in self.variants(op, target)
            if not variant.bare
        )
        return list(dict.fromkeys(choices))

    def program(self, op: str, target: Target, variant: Variant) -> Program:
        writer = self._writer()
        schema = self.schema_index[op]
        given = self.arguments(schema, target, variant, writer)
        for argument in schema.inputs:
            if argument.type == "Storage" and argument.name in given:
                # Its tensor is not to be made within the call, which a dispatch mode may watch.
                given[argument.name] = writer.assign(argument.name, given[argument.name])
        return writer.finish(self.dialect.call(schema, given), given, target.key)

    def arguments(
        self, schema: Schema, target: Target, variant: Variant, writer: ProgramWriter
    ) -> dict[str, Expression]:
        given = writer.arguments(schema, variant.values, variant.op_recipes, target)
        if schema.outs:
            outs = self._outs(writer, schema, given, variant, target)
            given.update(
                {out.name: writer.assign(out.name, it) for out, it in zip(schema.outs, outs)}
            )
        return given

    def sample(self, target: Target) -> Expression:
        """The simplest tensor of a target, to see whether this build can make one."""
        return self._writer().carrier(ValueSpec(), target)

    def sample_program(self, target: Target) -> Program:
        writer = self._writer()
        tensor = writer.assign("x", writer.carrier(ValueSpec(), target))
        return writer.finish(invoke(TORCH, "is_tensor", tensor), {}, target.key)

    def needed_by(self, ops: Iterable[str]) -> set[str]:
        """`ops`, and every overload whose schema is needed to plan their calls."""
        needed: set[str] = set()
        pending = list(ops)
        while pending:
            op = pending.pop()
            if op in needed:
                continue
            needed.add(op)
            op_recipes = self.op_recipes(op)
            related = [self.schema_index.without_writes(self.schema_index[op]), op_recipes.forward]
            names = [*chain(*map(_callees, op_recipes.recipes)), *self._counterparts(op)]
            related += map(self.schema_index.callable_named, names)
            pending += [schema.op for schema in related if schema]
        return needed

    def _counterparts(self, op: str) -> Iterator[str]:
        yield from self._recipe_index.references(self._sharing_checks(op))

    def _writer(self) -> ProgramWriter:
        return ProgramWriter(*self.indexes)

    def _enumerate(
        self, schema: Schema, op_recipes: OperatorRecipes, key: Key
    ) -> Iterator[Variant]:
        kind, subclass = key.kind, self.subclass(key)
        alternatives: list[Values] = [{}, *(op_recipes.first("alternatives") or ())]
        if is_python_call(schema.op):  # A mode that gave way to another would be `ok` untested.
            mode_args = op_recipes.mode_args(split_op(schema.op)[2])
            alternatives = [it for it in alternatives if mode_args.keys().isdisjoint(it)]
        sources = self._out_sources(schema, op_recipes)
        group, values = 0, bind(schema, op_recipes, kind)
        if subclass and subclass.operands is Operands.WEIGHTS:
            weighted = _with_weight_alone(schema, op_recipes, values)
            if weighted:
                yield from (Variant(group, *weighted, outs) for outs in sources)
            group += 1
        for args in alternatives:
            overridden = op_recipes.overridden(args)
            bound = bind(schema, overridden, kind) if args else values
            for arranged in _arrangements(bound, kind, subclass):
                for outs in sources:
                    yield Variant(group, overridden, arranged, outs)
                group += 1
        if is_python_call(schema.op):
            return  # It has no kernel of its own that guesses could show missing.
        guessed = {
            item.name: _guessed(values[item.name], item.is_list)
            if item.is_tensor
            else values[item.name]
            for item in schema.inputs
            if item.name in values
        }
        yield Variant(group, op_recipes, guessed, Outs.RECIPE, bare=True)

    def _out_sources(self, schema: Schema, op_recipes: OperatorRecipes) -> list[Outs]:
        if not self.schema_index.functional(schema) or _recipe_out(schema.outs[0].name, op_recipes):
            return [Outs.RECIPE]
        return list(Outs) if any(item.is_tensor for item in schema.inputs) else list(Outs)[1:]

    def _outs(
        self,
        writer: ProgramWriter,
        schema: Schema,
        given: dict[str, Expression],
        variant: Variant,
        target: Target,
    ) -> list[Expression]:
        functional = self.schema_index.functional(schema)
        if variant.outs is Outs.RECIPE or functional is None:
            return [
                writer.out(out, _out_value(out.name, variant, target), variant.op_recipes, target)
                for out in schema.outs
            ]
        home = variant.op_recipes.home
        if variant.outs is Outs.HOME:
            result = writer.result("expected", functional, variant.op_recipes, home)
        else:
            result = self._same_inputs(writer, functional, given)
        outs: list[Expression] = []
        for index, out in enumerate(schema.outs):
            returned: Expression = Item(result, index) if len(functional.returns) > 1 else result
            tensor = ELEMENT if out.is_list else returned
            if variant.outs is Outs.HOME:
                spec = writer.carrier_like(tensor, home, target)
            else:
                spec = invoke(tensor, "clone")  # A result may alias an input.
            outs.append(Each(spec, returned) if out.is_list else spec)
        return outs

    def _same_inputs(
        self, writer: ProgramWriter, functional: Schema, given: dict[str, Expression]
    ) -> Name:
        shared = {
            item.name: given.get(item.name, Const(None))
            for item in functional.arguments
            if item.name in given or not item.has_default
        }
        return writer.assign("expected", self.dialect.call(functional, shared))


def _with_sample(op_recipes: OperatorRecipes, samples: list[Values]) -> OperatorRecipes:
    """The first sample with our values, which the checks can vary, and else with its own."""
    if not samples:
        return op_recipes

    def opened(value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(map(opened, value))
        return (
            replace(value, data=None) if isinstance(value, ValueSpec) and not value.dtype else value
        )

    args = {name: opened(value) for name, value in samples[0].items()}
    recipe = Recipe(args=args, alternatives=(samples[0],))
    return replace(op_recipes, recipes=(recipe, *op_recipes.recipes))


def _described(variants: Iterable[Variant], schema: Schema) -> list[Variant]:
    has_out = any(item.is_out or item.name == "out" for item in schema.arguments)
    if not (has_out or schema.takes_device):
        return list(variants)
    return [
        it._replace(
            has_out=has_out,
            is_factory=schema.takes_device and not any(map(carries, it.values.values())),
        )
        for it in variants
    ]


def _with_weight_alone(
    schema: Schema, op_recipes: OperatorRecipes, values: Values
) -> tuple[OperatorRecipes, Values] | None:
    """The call as a model with quantized weights makes it. None if it has no matrix of weights."""
    weights = specs_in(values.get(WEIGHT))
    if schema.constructor is None and not (weights and has_rank(weights[0], 2)):
        return None
    dense = {name: as_dense(it) for name, it in values.items()}
    if schema.constructor is None:
        dense[WEIGHT] = as_carrier(values[WEIGHT])
    return replace(op_recipes, recipes=(Recipe(carriers=(WEIGHT,)), *op_recipes.recipes)), dense


def _arrangements(values: Values, kind: TensorKind, subclass: Subclass | None) -> Iterator[Values]:
    """Yields all carriers together, then each alone: special layouts often need dense operands."""
    carriers = [name for name, value in values.items() if carries(value)]
    rank = (subclass or KINDS[kind]).minimum_rank
    able = [name for name in carriers if all(has_rank(it, rank) for it in specs_in(values[name]))]
    choices = [able] if able or not carriers else []
    mixes = not subclass or subclass.operands is not Operands.ALL
    if kind not in (TensorKind.DENSE, TensorKind.QUANTIZED) and mixes and len(able) > 1:
        choices += [[name] for name in able[:_MAX_LONE_CARRIERS]]
    for chosen in choices:
        yield {name: value if name in chosen else as_dense(value) for name, value in values.items()}


def _guessed(value: Value, is_list: bool) -> Value:
    if value is None:
        return None
    spec = _ANY_TENSOR.in_role[Role.CARRIER if carries(value) else Role.DENSE]
    return (spec,) if is_list else spec


def _recipe_out(name: str, op_recipes: OperatorRecipes) -> Value:
    return next((recipe.outs[name] for recipe in op_recipes.recipes if name in recipe.outs), None)


def _out_value(name: str, variant: Variant, target: Target) -> Value:
    resizable = target.key.kind in (TensorKind.DENSE, TensorKind.QUANTIZED) and not variant.bare
    guess = ValueSpec(shape=(0,) if resizable else (2, 2), fill="zeros", role=Role.CARRIER)
    return guess if variant.bare else _recipe_out(name, variant.op_recipes) or guess


@lru_cache(maxsize=256)
def _callees(recipe: Recipe) -> tuple[str, ...]:
    found = []
    pending = [value for group in recipe.value_groups() for value in group.values()]
    while pending:
        for spec in specs_in(pending.pop()):
            if spec.call and spec.call != FORWARD:
                found.append(spec.call)
            pending += [value for _, value in spec.args]
    return tuple(found)

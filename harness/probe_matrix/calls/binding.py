"""Chooses a value for each argument of a schema, from the recipes that apply to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Iterator, Sequence

from probe_matrix.calls.dialect import MEMORY_FORMATS
from probe_matrix.calls.recipe import (
    FORWARD,
    Recipe,
    RecipeIndex,
    Role,
    ShapeOf,
    Value,
    Values,
    ValueSpec,
)
from probe_matrix.calls.schema import Argument, Schema, SchemaIndex, ancestors
from probe_matrix.calls.tensors import LAYOUTS, shape_of
from probe_matrix.core.cell import Target
from probe_matrix.core.dtypes import DTYPES
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.core.opnames import base_name, is_python_call, split_op

CELL, PLAIN, REAL = "cell", "plain", "real"
OTHER_DTYPES = ("quint2x4",)  # A recipe may name these, but no cell has them.
_UNFIT: Any = object()
_LIST_LENGTH = 2  # The length of a list of tensors or scalars that a recipe gives as one value.
SAME_ARGUMENT = {"self": "input", "input": "self"}
_BY_TYPE: dict[str, Value] = {
    "Tensor": ValueSpec(),
    "Storage": ValueSpec(role=Role.DENSE),
    "int": 1,
    "Scalar": 1,
    "complex": 1,
    "float": 0.5,
    "bool": False,
    "str": "probe",  # As a path, it names a file in the probe's scratch folder.
    "Dimname": 0,
    "ScalarType": CELL,
    "Layout": CELL,
    "Device": CELL,
    "MemoryFormat": "contiguous_format",
}
_WORDS = {
    "ScalarType": (CELL, PLAIN, REAL, *DTYPES, *OTHER_DTYPES),
    "Layout": (CELL, *LAYOUTS, "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged"),
    "Device": (CELL, "cpu", "meta"),
    "MemoryFormat": MEMORY_FORMATS,
}
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "Dimname": (int,),
    "float": (int, float),
    "complex": (int, float),
    "Scalar": (int, float, bool),
    "bool": (bool,),
    "str": (str,),
}


class NoCall(Exception):
    """No call can be planned; the message says why."""


@dataclass(frozen=True)
class OperatorRecipes:
    """All the recipes that apply to one operator, highest priority first."""

    recipes: tuple[Recipe, ...]
    forward: Schema | None = None
    takes_options: bool = False  # Its dtype, layout and device arguments can choose the key.
    families: tuple[str, ...] = ()  # On a subclass, the names under `per_key` that apply.

    def first(self, field: str) -> Any:
        return next(filter(None, map(attrgetter(field), self.recipes)), None)

    @property
    def home(self) -> Target:
        """The target it is written for: its first control, and where results for reuse are made."""
        return self.first("home") or Target()

    def mode_args(self, mode: str) -> Values:
        """The arguments that put a Python call into that mode."""
        return next((it.modes[mode] for it in self.recipes if mode in it.modes), {})

    def overridden(self, args: Values) -> OperatorRecipes:
        return replace(self, recipes=(Recipe(args=args), *self.recipes)) if args else self


def recipes_of(
    schema: Schema, recipe_index: RecipeIndex, schema_index: SchemaIndex
) -> OperatorRecipes:
    functional = schema_index.functional(schema)
    names = [schema.op, *filter(None, [functional.op if functional else schema.like])]
    op_recipes = OperatorRecipes(
        recipes_named(names, recipe_index), None, (functional or schema).takes_device
    )
    if is_python_call(schema.op):
        return op_recipes.overridden(op_recipes.mode_args(split_op(schema.op)[2]))
    forward = op_recipes.first("forward")
    if not forward and "_backward" in base_name(schema.op):
        forward = schema.op[: schema.op.index("_backward")]
    return replace(op_recipes, forward=schema_index.callable_named(forward) if forward else None)


def on_subclass(
    op_recipes: OperatorRecipes, schema: Schema, recipe_index: RecipeIndex, key: Key
) -> OperatorRecipes:
    """`op_recipes`, after those that the subclass has for the operator."""
    if key.subclass not in recipe_index.subclasses:
        raise NoCall(f"no recipe says how to make a {key.name}; name its file with --recipes")
    names = [schema.op, *filter(None, [schema.like, op_recipes.first("like")])]
    recipes = (*recipes_named(names, recipe_index.of_subclass(key)), *op_recipes.recipes)
    families = key.subclass, *filter(None, [recipe_index.subclasses[key.subclass].like])
    with_own = replace(op_recipes, recipes=recipes, families=families)
    is_mode = is_python_call(schema.op) and len(recipes) > len(op_recipes.recipes)
    return with_own.overridden(op_recipes.mode_args(split_op(schema.op)[2]) if is_mode else {})


def recipes_named(names: list[str], recipe_index: RecipeIndex) -> tuple[Recipe, ...]:
    """The recipes of these names and of all that they derive from, then the general rules."""
    names = names + [ancestor for name in names for ancestor in ancestors(name)]
    recipes: list[Recipe] = []
    for name in names:  # The list grows as recipes point to other operators.
        for recipe in recipe_index.recipes_for(name):
            if recipe not in recipes:
                recipes.append(recipe)
                names += [other for other in (recipe.like, recipe.forward) if other]
    recipes.sort(key=lambda recipe: not recipe.own)
    return (*recipes, *recipe_index.rules)


def bind(
    schema: Schema, op_recipes: OperatorRecipes, kind: TensorKind, nested: bool = False
) -> dict[str, Value]:
    """Values for the inputs of `schema`, each tensor with its role. Defaults are left out.

    A `nested` call only makes an argument, so it need not dispatch on the key under test.
    """
    values = _values(schema, op_recipes, kind, is_factory=not schema.takes_tensor)
    tensors = _tensor_names(schema, values)
    if not tensors or any(carries(values[name]) for name in tensors):
        return values
    if schema.constructor is not None and kind in (TensorKind.DENSE, TensorKind.SUBCLASS):
        return values  # The layer's weights may be the carriers, as those of an embedding are.
    if op_recipes.takes_options:
        return _values(schema, op_recipes, kind, is_factory=True)
    followers = [name for name in tensors if _follows_cell(values[name])]
    lends_layout = kind not in (TensorKind.DENSE, TensorKind.QUANTIZED) and any(
        spec.layout == CELL for name in tensors for spec in specs_in(values[name])
    )
    if (lends_layout and followers) or (nested and not followers):
        return values
    # A cell must dispatch on the key and dtype that it names, whatever the recipe prefers.
    first = next(it for it in (*followers, *tensors) if it not in (schema.constructor or ()))
    return {**values, first: as_carrier(values[first])}


def _values(
    schema: Schema, op_recipes: OperatorRecipes, kind: TensorKind, is_factory: bool
) -> dict[str, Value]:
    chosen = {item.name: _choose(item, op_recipes, kind, is_factory) for item in schema.inputs}
    values = {name: value for name, value in chosen.items() if value is not _UNFIT}
    return _with_roles(schema, values, op_recipes)


def _tensor_names(schema: Schema, values: Values) -> list[str]:
    return [it.name for it in schema.inputs if it.is_tensor and specs_in(values.get(it.name))]


def specs_in(value: Value) -> list[ValueSpec]:
    if isinstance(value, tuple):
        return [item for item in value if isinstance(item, ValueSpec)]
    return [value] if isinstance(value, ValueSpec) else []


def carries(value: Value) -> bool:
    if isinstance(value, tuple):
        return any(spec.role is Role.CARRIER for spec in specs_in(value))
    return isinstance(value, ValueSpec) and value.role is Role.CARRIER


def as_carrier(value: Value) -> Value:
    """`value` with its tensors on the key and dtype under test, whatever the recipe prefers."""
    if isinstance(value, tuple):
        return tuple(map(as_carrier, value))
    if not isinstance(value, ValueSpec):
        return value
    carrier = value.in_role[Role.CARRIER]
    return replace(carrier, dtype=None, layout=None) if value.dtype or value.layout else carrier


def as_dense(value: Value) -> Value:
    """`value` with dense tensors in place of its carriers."""
    if isinstance(value, tuple):
        return tuple(map(as_dense, value))
    if isinstance(value, ValueSpec) and value.role is Role.CARRIER:
        return value.in_role[Role.DENSE]
    return value


def offers(
    name: str, required: bool, op_recipes: OperatorRecipes, kinds: Sequence[str]
) -> Iterator[Value]:
    """The values that the recipes have for an argument, best first. `kinds` select `per_key`."""
    spellings = (name, SAME_ARGUMENT[name]) if name in SAME_ARGUMENT else (name,)
    for recipe in op_recipes.recipes:
        if recipe.arguments.isdisjoint(spellings):
            continue
        sources = (*(recipe.per_key.get(it, {}) for it in kinds), recipe.args, recipe.defaults)
        for source in sources if required else sources[:-1]:
            for spelling in spellings:
                if spelling in source:
                    yield source[spelling]


def _choose(
    argument: Argument, op_recipes: OperatorRecipes, kind: TensorKind, is_factory: bool
) -> Any:
    required = not (argument.has_default or argument.optional)
    families = op_recipes.families or [kind.value]
    for value in offers(argument.name, required, op_recipes, families):
        if isinstance(value, ShapeOf):
            offered = offers(value.name, True, op_recipes, families)
            value = shape_of(next((spec for it in offered for spec in specs_in(it)), ValueSpec()))
        if not op_recipes.forward and any(spec.call == FORWARD for spec in specs_in(value)):
            continue
        value = _fit(value, argument)
        if value is not _UNFIT:
            return value
    if is_factory and argument.type in ("ScalarType", "Layout", "Device"):
        return CELL
    if argument.has_default:
        return _UNFIT
    if argument.optional:
        return None
    if argument.type not in _BY_TYPE:
        kind_of_value = argument.type.rpartition(".")[2]
        raise NoCall(f"no recipe says how to make the {kind_of_value} argument {argument.name!r}")
    return _fit(_BY_TYPE[argument.type], argument)


def fits(value: Value, argument: Argument) -> bool:
    return _fit((1,) if isinstance(value, ShapeOf) else value, argument) is not _UNFIT


def fitted(value: Value, argument: Argument) -> Iterator[Value]:
    """`value` in the form that `argument` takes, if it is of its type."""
    fit = _fit(value, argument)
    if fit is not _UNFIT:
        yield fit


def _fit(value: Value, argument: Argument) -> Any:
    """`value` in the form that `argument` takes, or `_UNFIT` if it is for another overload."""
    if value is None:
        return None if argument.optional else _UNFIT
    if not argument.is_list:
        return value if _suits(value, argument.type) else _UNFIT
    if isinstance(value, ValueSpec) and value.call and value.call != FORWARD and value.pick is None:
        return value  # The other operator returns the whole list.
    if not isinstance(value, tuple):
        spread = _LIST_LENGTH if argument.type in ("Tensor", "Scalar") else 1
        value = (value,) * (argument.size or spread)
    suited = all(
        _suits(item, argument.type) or (item is None and argument.is_tensor) for item in value
    )
    return value if suited else _UNFIT


def _suits(value: Value, type_name: str) -> bool:
    if isinstance(value, ValueSpec):
        is_object = type_name.startswith(("__torch__", "Module")) and value.call is not None
        return is_object or type_name in ("Tensor", "Storage", "Any")
    if type_name in _WORDS:
        return value in _WORDS[type_name]
    return type(value) in _PYTHON_TYPES.get(type_name, ())


def _with_roles(
    schema: Schema, values: dict[str, Value], op_recipes: OperatorRecipes
) -> dict[str, Value]:
    tensors = _tensor_names(schema, values)
    named = op_recipes.first("carriers") or ()
    chosen = [name for name in tensors if name in named or SAME_ARGUMENT.get(name) in named]
    dense = {name for recipe in op_recipes.recipes for name in recipe.dense}
    for name in tensors:
        if name in chosen:
            values[name] = as_carrier(values[name])
        else:
            role = Role.DENSE if chosen or name in dense else Role.CARRIER
            values[name] = with_role(values[name], role)
    return values


def _follows_cell(value: Value) -> bool:
    return any(spec.role is Role.DENSE and not spec.dtype for spec in specs_in(value))


def with_role(value: Value, role: Role) -> Value:
    """Gives `role` to the tensors whose recipe leaves it open."""
    if isinstance(value, tuple):
        return tuple(with_role(item, role) for item in value)
    if not isinstance(value, ValueSpec) or value.role:
        return value
    if value.dtype or value.layout:
        return value.in_role[Role.DENSE]
    return value if value.call else value.in_role[role]

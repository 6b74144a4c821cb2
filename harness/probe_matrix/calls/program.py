"""Turns bound values into the statements that make them, and the call that takes them."""

from __future__ import annotations

from typing import Any, NamedTuple

from probe_matrix.calls import tensors
from probe_matrix.calls.binding import (
    CELL,
    PLAIN,
    REAL,
    NoCall,
    OperatorRecipes,
    bind,
    recipes_of,
    with_role,
)
from probe_matrix.calls.code import Code, Formula, Steps, assignments, compiled, formula, imported
from probe_matrix.calls.dialect import LAYER, TRAINING, Dialect
from probe_matrix.calls.expression import (
    BUILTINS,
    ELEMENT,
    TORCH,
    Attribute,
    Call,
    Const,
    Each,
    Expression,
    IfEqual,
    Item,
    Items,
    Name,
    Slice,
    assignment,
    invoke,
    is_identifier,
    torch_name,
)
from probe_matrix.calls.recipe import FORWARD, RecipeIndex, Role, Value, Values, ValueSpec
from probe_matrix.calls.schema import Argument, Schema, SchemaIndex
from probe_matrix.calls.subclasses import Operands, Subclass
from probe_matrix.core import dtypes
from probe_matrix.core.cell import Target
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.core.opnames import is_python_call

WEIGHT = "weight"
RESULT = "__result__"
_MAX_NESTING = 6
_TAKEN = frozenset({TORCH.name, ELEMENT.name, *BUILTINS})
_REAL_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
_DIMENSION_NAMES = "ABCDEFGH"


class ProgramCode(NamedTuple):
    """A `Program`, compiled for a child."""

    arguments: Code
    operands: Formula  # A list of the function and of the call's arguments.
    call: Code  # It assigns `RESULT`.
    subclass: Formula | None

    def prepare(self, torch: Any) -> tuple[dict[str, Any], Any, list[Any]]:
        """Makes the arguments. Gives the scope for `call`, what it calls, and with what."""
        scope = self.arguments.run({TORCH.name: torch})
        function, *operands = self.operands.value(scope)
        return scope, function, operands


class Program(NamedTuple):
    steps: Steps
    call: Call
    given: tuple[tuple[str, Expression], ...] = ()  # The call's arguments, by their schema's names.
    subclass: Subclass | None = None  # The class that the call has to dispatch on.

    def compiled(self) -> ProgramCode:
        call, subclass = self.call, self.subclass
        imports = imported(subclass.imports) if subclass else []
        function = Const(None) if call.is_of_member else call.function
        operands = [it for it in call.args if not isinstance(it, Slice)]
        operands += [value for _, value in call.kwargs]
        return ProgramCode(
            compiled([*imports, *assignments(self.steps)]),
            formula(Items((function, *operands)).source()),
            compiled(assignment(RESULT, call)),
            formula(subclass.type.source()) if subclass else None,
        )


class ProgramWriter:
    """Writes one program."""

    reserved: tuple[str, ...] = ()  # Further names that no variable may have.

    def __init__(
        self, recipe_index: RecipeIndex, schema_index: SchemaIndex, dialect: Dialect
    ) -> None:
        self._recipe_index, self._schema_index, self._dialect = recipe_index, schema_index, dialect
        self._steps: dict[str, Expression] = {}
        self._results: dict[tuple[object, ...], Name] = {}
        self._shared: dict[str, Name] = {}
        self._nesting = 0
        self._packages: set[str] = set()  # Those that a subclass's expressions name.

    @property
    def steps(self) -> Steps:
        return tuple(self._steps.items())

    def finish(self, call: Call, given: dict[str, Expression], key: Key) -> Program:
        return Program(self.steps, call, tuple(given.items()), self._subclass(key))

    def _subclass(self, key: Key) -> Subclass | None:
        if not key.subclass:
            return None
        subclass = self._recipe_index.subclasses[key.subclass]
        self._packages.update(module.partition(".")[0] for module in subclass.imports)
        return subclass

    def _share(self, hint: str, expression: Expression) -> Name:
        if expression.source() not in self._shared:
            self._shared[expression.source()] = self.assign(hint, expression)
        return self._shared[expression.source()]

    def _on_key(
        self, tensor: Expression, has: str | None, key: Key, dtype: str, spec: ValueSpec
    ) -> Expression:
        subclass = self._subclass(key)
        if subclass is None:
            return tensors.convert(tensor, has, key, dtype, spec, self._dialect)
        dense = tensors.convert(
            tensor, has, Key(TensorKind.DENSE, "cpu"), dtype, spec, self._dialect
        )
        return subclass.from_dense(dense, tensors.shape_of(spec) if has else None, self._share)

    def _to_dense(self, tensor: Expression, key: Key) -> Expression:
        subclass = self._subclass(key)
        return subclass.as_dense(tensor) if subclass else tensors.KINDS[key.kind].to_dense(tensor)

    def _converts_all(self, key: Key) -> bool:
        subclass = self._subclass(key)
        return subclass is not None and subclass.operands is Operands.ALL

    def _placement(self, spec: ValueSpec, target: Target) -> tuple[Key, str]:
        if spec.role is Role.CARRIER:
            return target.key, _dtype(spec.dtype or CELL, target)
        dtype = _dtype(spec.dtype or PLAIN, target)
        is_free = spec.layout is None and spec.device is None
        if (target.key.subclass and spec.layout == CELL) or (
            is_free and self._converts_all(target.key)
        ):
            return target.key, dtype
        kind = target.key.kind if spec.layout == CELL else tensors.LAYOUTS[spec.layout or "strided"]
        kind = TensorKind.DENSE if kind is TensorKind.QUANTIZED else kind
        return Key(kind, spec.device or target.key.device), dtype

    def assign(self, hint: str, expression: Expression) -> Name:
        stem = "x" if hint == "self" or not is_identifier(hint) else hint
        name, number = stem, 1
        while (
            name in self._steps or name in _TAKEN or name in self.reserved or name in self._packages
        ):
            number += 1
            name = f"{stem}{number}"
        self._steps[name] = expression
        return Name(name)

    def arguments(
        self, schema: Schema, values: Values, op_recipes: OperatorRecipes, target: Target
    ) -> dict[str, Expression]:
        named = any(
            item.type == "Dimname" and values.get(item.name) is not None for item in schema.inputs
        )
        given = {}
        for argument in schema.inputs:
            if argument.name in values:
                value = values[argument.name]
                expression = self._value(value, argument, op_recipes, target, named)
                if argument.type == "MemoryFormat" and is_python_call(schema.op) and value:
                    expression = torch_name(str(value))
                if argument.is_tensor and value is not None and not self._nesting:
                    expression = self.assign(argument.name, expression)
                given[argument.name] = expression
        return (
            given
            if schema.constructor is None
            else self._with_layer(schema, given, op_recipes, target)
        )

    def _with_layer(
        self,
        schema: Schema,
        given: dict[str, Expression],
        op_recipes: OperatorRecipes,
        target: Target,
    ) -> dict[str, Expression]:
        """Makes the layer as its user would: its weights are dense, and never integers."""
        weights = {it.name for it in schema.inputs if it.is_tensor}
        made_from = {
            name: invoke(torch_name("nn"), "Parameter", value) if name in weights else value
            for name, value in given.items()
        }
        layer: Expression = self._dialect.construction(schema, made_from)
        if target.plain_dtype not in ("float32", *dtypes.INTEGRAL):
            layer = invoke(layer, "to", torch_name(target.plain_dtype))
        mode = "train" if given.get(TRAINING) == Const(True) else "eval"
        rest = {name: it for name, it in given.items() if name not in (schema.constructor or ())}
        variable = self.assign(LAYER, invoke(tensors.move(layer, target.key.device), mode))
        subclass = self._subclass(target.key)
        if subclass and subclass.make_layer:
            variable = self.assign(LAYER, subclass.layer_from_dense(variable, self._share))
        elif subclass and WEIGHT in (op_recipes.first("carriers") or ()):
            dense = invoke(Attribute(variable, WEIGHT), "detach")
            weight = subclass.from_dense(dense, None, self._share)
            parameter = invoke(torch_name("nn"), "Parameter", weight, requires_grad=Const(False))
            self._steps[f"{variable.name}.{WEIGHT}"] = parameter
        return {LAYER: variable, **rest}

    def result(
        self, hint: str, schema: Schema, op_recipes: OperatorRecipes, target: Target
    ) -> Name:
        """A variable that holds what `schema` returns on `target`."""
        if self._nesting >= _MAX_NESTING:
            raise NoCall(f"the recipes that call {schema.op} call each other in a circle")
        self._nesting += 1
        values = bind(schema, op_recipes, target.key.kind, nested=True)
        given = self.arguments(schema, values, op_recipes, target)
        self._nesting -= 1
        return self.assign(hint, self._dialect.call(schema, given))

    def out(
        self, argument: Argument, value: Value, op_recipes: OperatorRecipes, target: Target
    ) -> Expression:
        if argument.is_list and not isinstance(value, tuple):
            value = (value, value)
        return self._value(with_role(value, Role.CARRIER), argument, op_recipes, target, False)

    def carrier(self, spec: ValueSpec, target: Target) -> Expression:
        tensor, has = tensors.filled(spec, target.dtype)
        return self._on_key(tensor, has, target.key, target.dtype, spec)

    def carrier_like(self, result: Expression, source: Target, target: Target) -> Expression:
        """Converts a result from `source` to `target`. Indices and masks keep their dtype."""
        dense = self._to_dense(result, source.key)
        carrier = self._on_key(dense, None, target.key, target.dtype, ValueSpec())
        other = self._moved(result, target.key)
        return IfEqual(Attribute(result, "dtype"), torch_name(source.dtype), carrier, other)

    def _moved(self, result: Expression, key: Key) -> Expression:
        """A result that keeps its dtype and layout, where a call on `key` can take it."""
        subclass = self._subclass(key)
        if subclass and subclass.operands is Operands.ALL:
            return subclass.from_dense(result, None, self._share)
        return tensors.move(result, key.device)

    def _value(
        self,
        value: Value,
        argument: Argument,
        op_recipes: OperatorRecipes,
        target: Target,
        named: bool,
    ) -> Expression:
        if isinstance(value, tuple):
            return Items(
                tuple(self._value(it, argument, op_recipes, target, named) for it in value)
            )
        if not isinstance(value, ValueSpec):
            return self._literal(value, argument.type, target)
        if value.call:
            return self._called(value, argument, op_recipes, target)
        tensor = self._tensor(value, argument, *self._placement(value, target))
        if named and value.role is Role.CARRIER:
            names = _DIMENSION_NAMES[: len(tensors.shape_of(value))]
            tensor = invoke(tensor, "refine_names", *map(Const, names))
        return self._dialect.storage(tensor) if argument.type == "Storage" else tensor

    def _tensor(self, spec: ValueSpec, argument: Argument, key: Key, dtype: str) -> Expression:
        if spec.data is None and not key.subclass:
            return tensors.patterned(spec, key, dtype, self._dialect)
        return self._convert(*tensors.filled(spec, dtype), key, dtype, spec)

    def _convert(
        self, tensor: Expression, has: str | None, key: Key, dtype: str, spec: ValueSpec
    ) -> Expression:
        return self._on_key(tensor, has, key, dtype, spec)

    def _literal(self, value: Value, type_name: str, target: Target) -> Expression:
        if isinstance(value, int) and type_name == "Dimname":
            return Const(_DIMENSION_NAMES[value % len(_DIMENSION_NAMES)])
        if isinstance(value, int) and type_name == "float":
            return Const(float(value))
        if not isinstance(value, str) or type_name == "str":
            return Const(value)
        if type_name == "ScalarType":
            return torch_name(_dtype(value, target))
        if type_name == "MemoryFormat":
            return self._dialect.memory_format(value)
        if type_name == "Device":
            return invoke(TORCH, "device", Const(target.key.device if value == CELL else value))
        kind = TensorKind.DENSE if target.key.subclass else target.key.kind
        layout = (tensors.KINDS[kind].layout or "strided") if value == CELL else value
        return torch_name("strided" if layout == "nested" else layout)

    def _called(
        self, spec: ValueSpec, argument: Argument, op_recipes: OperatorRecipes, target: Target
    ) -> Expression:
        schema, inner = self._callee(spec, op_recipes)
        if schema.constructor is not None:  # A layer that is a part of another.
            values = bind(schema, inner, TensorKind.DENSE)
            made_from = {it: values[it] for it in schema.constructor if it in values}
            return self.arguments(schema, made_from, inner, Target())[LAYER]
        source = target if spec.at == CELL else inner.home
        identity = schema.op, spec.args, source
        if identity not in self._results:
            hint = FORWARD if spec.call == FORWARD else argument.name
            self._results[identity] = self.result(hint, schema, inner, source)
        result: Expression = self._results[identity]
        is_list = bool(schema.returns) and schema.returns[0].is_list
        if len(schema.returns) > 1 or (is_list and spec.pick is not None):
            result = Item(result, spec.pick or 0)
            is_list = (
                len(schema.returns) > (spec.pick or 0) > 0
                and schema.returns[spec.pick or 0].is_list
            )
        if not argument.is_tensor:
            return result
        if is_list and not argument.is_list:
            result, is_list = Item(result, 0), False
        placed = self._place(ELEMENT if is_list else result, spec, argument, (source, target))
        return Each(placed, result) if is_list else placed

    def _callee(
        self, spec: ValueSpec, op_recipes: OperatorRecipes
    ) -> tuple[Schema, OperatorRecipes]:
        if spec.call == FORWARD and op_recipes.forward:
            schema: Schema | None = op_recipes.forward
            inner = OperatorRecipes(op_recipes.recipes)
        else:
            schema = self._schema_index.callable_named(str(spec.call))
        if schema is None:
            raise NoCall(f"the recipe calls {spec.call}, which this build does not have")
        if spec.call != FORWARD:
            inner = recipes_of(schema, self._recipe_index, self._schema_index)
        return schema, inner.overridden(dict(spec.args))

    def _place(
        self,
        result: Expression,
        spec: ValueSpec,
        argument: Argument,
        targets: tuple[Target, Target],
    ) -> Expression:
        """Makes `argument` of another call's result. That was made on the first of `targets`."""
        source, target = targets
        key, dtype = self._placement(spec, target)
        if spec.role is None:
            return result if source == target else self._moved(result, key)
        if spec.at == CELL and spec.role is Role.CARRIER:
            return result
        if key == source.key and key.kind is not TensorKind.DENSE and dtype == source.dtype:
            return result
        return self._convert(self._to_dense(result, source.key), None, key, dtype, spec)


def _dtype(name: str, target: Target) -> str:
    real = _REAL_PARTS.get(target.dtype, target.plain_dtype)
    return {CELL: target.dtype, PLAIN: target.plain_dtype, REAL: real}.get(name, name)

"""Finds the Python calls of this build, and writes a schema for each, as an operator has one."""

from __future__ import annotations

import importlib
import inspect
import re
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

import torch

from probe_matrix.calls.binding import (
    SAME_ARGUMENT,
    OperatorRecipes,
    fits,
    offers,
    recipes_named,
)
from probe_matrix.calls.dialect import QUANTIZED_LAYERS, TENSOR, TRAINING, Dialect
from probe_matrix.calls.recipe import Recipe, RecipeIndex, ShapeOf, Value, Values, ValueSpec
from probe_matrix.calls.schema import Argument, Schema, SchemaIndex
from probe_matrix.calls.syntax import SPELLINGS
from probe_matrix.core.opnames import base_name, is_python_call, split_op

# Each module of functions, with the prefix that their operators have.
_FUNCTIONS = {
    "torch": "",
    "torch.nn.functional": "",
    "torch.linalg": "linalg_",
    "torch.fft": "fft_",
    "torch.special": "special_",
}
_USUAL_OVERLOADS = ("self", "", "Tensor", "Tensor_Tensor", "input", "int", "Tensor_mode")
_PLAIN_TYPES = re.compile(r"(?:<class ')?(int|float|bool|str)(?:'>)?")


class _Parameter(NamedTuple):
    name: str
    has_default: bool = False
    keyword_only: bool = False
    annotation: str = ""
    default: Any = None


def python_schemas(recipe_index: RecipeIndex, schema_index: SchemaIndex) -> dict[str, str]:
    """The schema of each public call that takes a tensor or a device, and of each of its modes."""
    writer, found = _SchemaWriter(recipe_index, schema_index), {}
    for name, subject in _public_calls():
        recipes = recipe_index.recipes_for(name)
        modes = dict.fromkeys(mode for recipe in recipes for mode in recipe.modes)
        for op in (name, *(f"{name}({mode})" for mode in modes)):
            text = writer.write(op, subject)
            if text:
                found[op] = text
    return found


def _public_calls() -> Iterator[tuple[str, Any]]:
    for module in _FUNCTIONS:
        for name, value in _members(module):
            if inspect.isroutine(value):
                yield f"{module}.{name}", value
    for name in dir(torch.Tensor):
        value = getattr(torch.Tensor, name, None)
        if name in SPELLINGS or (inspect.isroutine(value) and not name.startswith("_")):
            yield f"{TENSOR}.{name}", value
    for module in ("torch.nn", QUANTIZED_LAYERS):
        for name, value in _members(Dialect(torch.__version__).module_name(module)):
            if _is_layer(value):
                yield f"{module}.{name}", value


def _is_layer(value: Any) -> bool:
    """Containers and base classes are none: they have no `forward` that takes an input."""
    if not (inspect.isclass(value) and issubclass(value, torch.nn.Module)):
        return False
    forward = getattr(value, "forward", None)
    if not forward or forward is torch.nn.Module.forward or value.__name__.endswith("Base"):
        return False
    return len(inspect.signature(forward).parameters) > 1


def _members(module: str) -> list[tuple[str, Any]]:
    """Reads `vars`, because some attributes of `torch` import a large module when asked for."""
    if module == "torch.fft" and callable(vars(torch).get("fft")):
        return []  # Importing that module would replace the function of the same name.
    try:
        members = vars(importlib.import_module(module))
    except ImportError:
        return []
    return sorted((name, it) for name, it in members.items() if not name.startswith("_"))


def _parameters(function: Any) -> list[_Parameter] | None:
    """None for a function written in C++, or one that only passes its arguments on."""
    if not inspect.isfunction(function):
        return None
    named = [
        _Parameter(
            it.name,
            it.default is not it.empty,
            it.kind is it.KEYWORD_ONLY,
            _annotation(it),
            it.default,
        )
        for it in inspect.signature(function).parameters.values()
        if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
    ]
    return named if any(not it.has_default for it in named) else None


def _annotation(parameter: inspect.Parameter) -> str:
    return "" if parameter.annotation is parameter.empty else str(parameter.annotation)


class _SchemaWriter:
    def __init__(self, recipe_index: RecipeIndex, schema_index: SchemaIndex) -> None:
        self._recipe_index, self._schema_index = recipe_index, schema_index
        self._by_letters = {_letters(op): base_name(op) for op in schema_index.schemas}

    def write(self, op: str, subject: Any) -> str | None:
        """None if the call takes no tensor, or if this release lacks its mode."""
        namespace, name, mode = split_op(op)
        own = OperatorRecipes(tuple(self._recipe_index.recipes_for(op)))
        mode_args = own.mode_args(mode)
        own = own.overridden(mode_args)
        listed = own.first("signature")
        is_layer = inspect.isclass(subject)
        overload = self._overload(op, own, is_layer)
        if is_layer:
            method = mode if mode not in ("train", "") and hasattr(subject, mode) else ""
            groups = self._layer_parameters(subject, method, listed)
        elif listed:
            groups, method = [[_Parameter(it) for it in listed]], ""
        else:
            parameters = self._function_parameters(namespace, name, subject, overload)
            if parameters is None:
                return self._as_overload(op, overload, mode_args, subject) if overload else None
            groups, method = [parameters], ""
        names = {it.name for group in groups for it in group}
        if not set(mode_args) <= names or (mode and not (mode_args or method)):
            return None
        inherited = recipes_named([op, *([overload.op] if overload else [])], self._recipe_index)
        typing = _Typing(own, inherited, overload, is_layer)
        lists = [typing.declare(it, is_layer and not place) for place, it in enumerate(groups)]
        is_vouched_for = overload or listed or is_layer or namespace == TENSOR or own.first("like")
        if not (is_vouched_for or any(map(_says_tensor, groups[0]))):
            return None
        spelling = SPELLINGS.get(name) if namespace == TENSOR else None
        in_place = re.search(r"[^_]_$", name) or (spelling and spelling.is_statement)
        if in_place or mode_args.get("inplace"):
            lists[-1] = lists[-1].replace("Tensor ", "Tensor(a!) ", 1)
        joint = f").{method}(" if method else ")("
        text = f"{op}({joint.join(lists)}) -> Tensor"
        options = [typing.options(it, is_layer and not place) for place, it in enumerate(groups)]
        if any(options):
            text += f" with({')('.join(options)})"
        return f"{text} like {overload.op}" if overload else text

    def _function_parameters(
        self, namespace: str, name: str, subject: Any, overload: Schema | None
    ) -> list[_Parameter] | None:
        """None where the operator's schema describes the function."""
        if namespace == TENSOR and name in SPELLINGS:
            return [_Parameter(it) for it in ("self", "other", "value")[: SPELLINGS[name].arity]]
        parameters = _parameters(subject)
        if parameters is None and namespace == TENSOR and not overload:
            return [_Parameter("self")]
        return parameters

    @staticmethod
    def _layer_parameters(layer: Any, method: str, listed: Any) -> list[list[_Parameter]]:
        made_from, takes = (
            (_parameters(getattr(layer, it)) or [])[1:] for it in ("__init__", method or "forward")
        )
        made_from = [_Parameter(it) for it in listed or ()] or made_from
        return [[*made_from, _Parameter(TRAINING, True)], takes or [_Parameter("input")]]

    def _as_overload(
        self, op: str, overload: Schema, mode_args: Values, subject: Any
    ) -> str | None:
        known = {it.name for it in overload.inputs}
        if not (overload.takes_tensor or overload.takes_device) or not set(mode_args) <= known:
            return None
        rest = self._schema_index.schemas[overload.op][len(overload.op) :]
        return f"{op}{rest} {'like' if inspect.isfunction(subject) else 'binds'} {overload.op}"

    def _overload(self, op: str, own: OperatorRecipes, is_layer: bool) -> Schema | None:
        """The overload whose recipes the call reuses: the usual one that takes its arguments."""
        namespace, name, _ = split_op(op)
        like = own.first("like")
        if like and like != base_name(like) and like in self._schema_index:
            return self._schema_index[like]
        operator = like or f"aten::{_FUNCTIONS.get(namespace, '')}{name}"
        if is_layer and not like:
            operator = self._by_letters.get(_letters(operator), "")
        wanted = {it for recipe in own.recipes for it in recipe.args}
        of_mode = own.mode_args(split_op(op)[2])

        def rank(schema: Schema) -> tuple[Any, ...]:
            names, overload = {it.name for it in schema.inputs}, split_op(schema.op)[2]
            usual = (*_USUAL_OVERLOADS, overload).index(overload)
            is_fit = schema.takes_tensor and (namespace != TENSOR or "self" in names)
            unfit = [it for it in schema.inputs if it.name in of_mode]
            unfit = [it for it in unfit if not fits(of_mode[it.name], it)]
            lacking = len(wanted - names) + len(unfit)
            return schema.takes_names, not is_fit, lacking, usual, len(names)

        candidates = self._schema_index.overloads(operator) if not is_python_call(operator) else []
        return min((it for it in candidates if not it.outs), key=rank, default=None)


class _Typing(NamedTuple):
    """Gives types to the parameters of a call that is written in Python."""

    own: OperatorRecipes  # Those that name the call itself.
    inherited: Sequence[Recipe]
    overload: Schema | None
    is_layer: bool

    def declare(self, parameters: Sequence[_Parameter], is_constructor: bool) -> str:
        """An optional parameter is left out, unless it is a tensor or the call's recipe has it."""
        declared, by_name = [], False
        for it in parameters:
            type_name = self._type(it, is_constructor)
            # After a parameter that is left out, the others can only be passed by name.
            by_name = by_name or it.keyword_only or not type_name
            if type_name and by_name and "*" not in declared:
                declared.append("*")
            if type_name:
                default = repr(it.default) if _type_of_option(it) else "None"
                declared.append(f"{type_name} {it.name}{f'={default}' if it.has_default else ''}")
        return ", ".join(declared)

    def options(self, parameters: Sequence[_Parameter], is_constructor: bool) -> str:
        """The parameters that `declare` leaves out, as far as their types can be told."""
        left_out = (it for it in parameters if not self._type(it, is_constructor))
        typed = ((_type_of_option(it), it) for it in left_out if it.name != TRAINING or it.default)
        return ", ".join(f"{kind} {it.name}={it.default!r}" for kind, it in typed if kind)

    def _type(self, parameter: _Parameter, is_constructor: bool) -> str | None:
        name, required = parameter.name, not parameter.has_default
        for value in offers(name, required, self.own, ()):
            # `PoissonNLLLoss` has two parameters called `log_input`, and only one is a tensor.
            is_namesake = is_constructor and not required and _type_of(name, value) == "Tensor"
            return None if is_namesake else _type_of(name, value)
        arguments = self.overload.inputs if self.overload else ()
        same = next((it for it in arguments if it.name in (name, SAME_ARGUMENT.get(name))), None)
        if not required:
            return _declared(same) if same and same.is_tensor and not self.is_layer else None
        if same:
            return _declared(same)
        plain = _PLAIN_TYPES.fullmatch(parameter.annotation)
        if plain or _says_tensor(parameter):
            return plain[1] if plain else "Tensor"
        for value in offers(name, True, OperatorRecipes(tuple(self.inherited)), ()):
            return _type_of(name, value)
        return "int" if is_constructor else "Tensor"


def _type_of_option(parameter: _Parameter) -> str | None:
    default, annotation = parameter.default, parameter.annotation
    if default is None:
        found = re.search(r"\b(bool|float|int|str)\b", annotation)
        return f"{found[1]}?" if found and "Tensor" not in annotation else None
    if type(default) is int and "float" in annotation:
        return "float"
    return type(default).__name__ if type(default) in (bool, int, float, str) else None


def _says_tensor(parameter: _Parameter) -> bool:
    is_annotated = re.fullmatch(r"(<class ')?(torch\.)?Tensor('>)?", parameter.annotation)
    return parameter.name in SAME_ARGUMENT or bool(is_annotated)


def _declared(argument: Argument) -> str:
    size = f"[{argument.size or ''}]" if argument.is_list else ""
    return argument.type + size + ("?" if argument.optional else "")


def _type_of(name: str, value: Value) -> str:
    if isinstance(value, tuple):
        return _type_of(name, value[0] if value else 0) + "[]"
    if isinstance(value, ValueSpec):
        is_layer = is_python_call(value.call or "") and split_op(str(value.call))[1][0].isupper()
        return "Module" if is_layer else "Tensor"
    if isinstance(value, ShapeOf):
        return "int[]"
    words: Mapping[str, str] = {"dtype": "ScalarType", "memory_format": "MemoryFormat"}
    return "Any?" if value is None else words.get(name, type(value).__name__)


def _letters(op: str) -> str:
    """The same for `aten::MaxPool2d` and `aten::max_pool2d`, but not for `aten::relu_`."""
    return re.sub(r"(?<=[^_:])_(?=[^_])", "", base_name(op)).lower()

"""Chooses the formula of probes/references that fits a call, and writes its call.

A formula names the operator's arguments. It fits only if it uses each argument that the call does
not leave at its default, so that none can agree with a kernel by ignoring the same argument.
"""

from __future__ import annotations

import ast
import builtins
import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from probe_matrix.calls.binding import NoCall, specs_in
from probe_matrix.calls.dialect import LAYER
from probe_matrix.calls.expression import Attribute, Call, Const, Expression, Items, Lambda, Written
from probe_matrix.calls.schema import Argument, Schema
from probe_matrix.checks import toolkit
from probe_matrix.checks.trial import Trial, kit
from probe_matrix.core import dtypes
from probe_matrix.core.locations import PACKAGE
from probe_matrix.core.opnames import split_op

if TYPE_CHECKING:
    from probe_matrix.checks.sides import CellCall, Given, PlannedCall

FIRST, CELL_DTYPE = "x", "cell_dtype"
# These decide where a result is, how it is computed or what its gradient is, but not its values.
_IDLE = frozenset(
    """layout device pin_memory memory_format non_blocking copy implicit stable sorted sparse
    sparse_grad masked_grad scale_grad_by_freq grad_factor requires_grad check_errors unsafe
    cudnn_enable cudnn_enabled benchmark deterministic allow_tf32 compute_mode driver inplace
    assume_unique half_to_float momentum running_mean running_var""".split()  # noqa: SIM905
)
# In a formula, these are always arguments, and never Python's functions.
_ARGUMENTS_LIKE_BUILTINS = ("input", "min", "max", "abs", "ord", "pow", "sorted")


class Uncovered(NoCall):
    """A reference says nothing about this call. Others may."""


class _Formula(NamedTuple):
    text: str
    variables: tuple[str, ...]  # In the order of their first use.
    imports: tuple[str, ...]


def packages_needed(formulas: tuple[str, ...]) -> list[str]:
    return ["numpy", "scipy"] if any("scipy." in it for it in formulas) else ["numpy"]


def names_a_dtype(call: CellCall, trial: Trial) -> bool:
    """Whether the call says in which dtype it wants its result."""
    dtype = call.values(trial).get("dtype")
    is_quantizing = dtype in dtypes.QUANTIZED and call.target.dtype not in dtypes.QUANTIZED
    return dtype is not None and not (call.mutated or is_quantizing)


def formula_call(planned: PlannedCall) -> tuple[Call, tuple[str, ...]]:
    """The call, and its import statements. Raises `Uncovered`."""
    call = planned.cell_call
    schema = call.schema_for(planned.trial)
    for text in call.rules.formulas:
        formula = _parsed(text)
        if planned.layer:
            values = _values_of_layer(formula, planned)
        else:
            values = _values(formula, schema, planned.given, call.target.plain_dtype)
        if values is None:
            continue
        function = Lambda(formula.variables, Written(text))
        result = kit("on_each_array" if _is_foreach(schema) else "on_arrays", function, *values)
        if names_a_dtype(call, planned.trial):
            result = kit("in_dtype", result, planned.given["dtype"])
        return result, formula.imports
    raise Uncovered("no formula has the arguments of this call")


def _values(formula: _Formula, schema: Schema, given: Given, dtype: str) -> list[Expression] | None:
    """What each variable stands for. None if the formula is for other arguments."""
    by_name = {it.name: it for it in (*schema.inputs, *schema.options)}
    if FIRST not in by_name:
        tensors = [it.name for it in schema.inputs if it.is_tensor]
        first = next((it for it in ("self", "input", *tensors) if it in by_name), None)
        if first and first not in formula.variables:
            by_name[FIRST] = by_name.pop(first)
    # A formula needs no argument that the call only writes.
    unused = [
        it for name, it in by_name.items() if name not in formula.variables and not it.mutated
    ]
    if _is_foreach(schema):  # They call `other` a `scalar`, and `weight` `weights`.
        unknown = [it for it in formula.variables if it not in (*by_name, CELL_DTYPE)]
        if any(it.name == "scalars" and it.is_tensor for it in unused):
            return None
        for name in unknown[: len(unused)]:
            by_name[name] = unused.pop(0)
    if any(_matters(it, given) for it in unused):
        return None
    try:
        return [
            Const(dtype) if name == CELL_DTYPE else _value(by_name[name], given)
            for name in formula.variables
        ]
    except (KeyError, ValueError):
        return None


def _values_of_layer(formula: _Formula, planned: PlannedCall) -> list[Expression] | None:
    """A variable that `forward` does not take is an attribute of the layer, such as its weight."""
    call = planned.cell_call
    given = {name: it for name, it in planned.given.items() if name != LAYER}
    first = next(iter(given), None)
    if first and first not in formula.variables:
        given[FIRST] = given.pop(first)
    of_mode = call.variant.op_recipes.mode_args(split_op(call.schema.op)[2])
    changed = [name for name, it in planned.trial.arguments if not specs_in(it)]
    if call.schema.method or not {*given, *changed, *of_mode} <= {*formula.variables, *_IDLE}:
        return None
    return [given.get(name, Attribute(planned.layer, name)) for name in formula.variables]


def _matters(argument: Argument, given: Given) -> bool:
    value = given.get(argument.name)
    if value is None or argument.name in _IDLE or argument.name == "dtype":
        return False
    if value == Const(None):
        return False
    try:
        return value.source() != _value(argument, {}).source()
    except ValueError:
        return True


def _value(argument: Argument, given: Given) -> Expression:
    """Raises `ValueError` if the call leaves it out and its default is not known."""
    if argument.name in given:
        return given[argument.name]
    default = argument.default_value
    return Items(tuple(map(Const, default))) if isinstance(default, tuple) else Const(default)


def _is_foreach(schema: Schema) -> bool:
    return schema.op.startswith("aten::_foreach_")


def _is_builtin(name: str) -> bool:
    return hasattr(builtins, name) and name not in _ARGUMENTS_LIKE_BUILTINS


@lru_cache(maxsize=None)
def _parsed(text: str) -> _Formula:
    nodes = list(ast.walk(ast.parse(text, mode="eval")))
    names = sorted((it for it in nodes if isinstance(it, ast.Name)), key=lambda it: it.col_offset)
    bound = {it.id for it in names if isinstance(it.ctx, ast.Store)}
    bound.update(it.arg for it in nodes if isinstance(it, ast.arg))
    known = bound | _helpers() | {"np", "scipy"}
    variables = (it.id for it in names if it.id not in known and not _is_builtin(it.id))
    modules = sorted(set(re.findall(r"\bscipy\.\w+", text)))
    imports = ("import numpy as np", *(f"import {name}" for name in modules))
    return _Formula(text, tuple(dict.fromkeys(variables)), imports)


@lru_cache(maxsize=None)
def _helpers() -> frozenset[str]:
    """The toolkit's functions for formulas. Importing them would import torch."""
    files = (PACKAGE / "checks" / "toolkit" / f"{name}.py" for name in toolkit.WITH_NUMPY)
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    return frozenset(re.findall(r"^def (\w+)", source, re.MULTILINE))

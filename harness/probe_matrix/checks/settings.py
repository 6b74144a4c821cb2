"""Lists the other values that are tried for each argument of a call.

They come from its schema, from its recipes and from the tables in probes/recipes/checks. Nothing
here knows whether a value is valid: a reference has to take it before it counts. A kernel may check
nothing, so no value makes an index or a size larger than the recipe has it.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Iterator, NamedTuple

from probe_matrix.calls.binding import as_dense, carries, fits, fitted, specs_in
from probe_matrix.calls.recipe import Role, Value, ValueSpec
from probe_matrix.calls.schema import Argument
from probe_matrix.calls.subclasses import Operands
from probe_matrix.calls.tensors import shape_of
from probe_matrix.checks.trial import LEFT_OUT, Changes
from probe_matrix.core import dtypes
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.opnames import is_python_call, split_op

if TYPE_CHECKING:
    from probe_matrix.checks.sides import CellCall

_MOST = 32  # For one call.
_VECTORS = ("bias", "weight", "gamma", "beta", "scale")  # These usually have one dimension.
_FOLLOW_THE_CELL = ("Layout", "Device", "MemoryFormat", "Generator", "Dimname")


class OtherValue(NamedTuple):
    argument: str
    value: Value
    label: str  # As a person would write it: `dim=-1`.
    is_tensor: bool = False
    # It is a tensor in place of another. Its result is meant to be the same, or is plainly another.
    replaces_tensor: bool = False


def other_values(call: CellCall) -> list[OtherValue]:
    """The first of every argument comes before any second one."""
    fixed = fixed_arguments(call)
    arguments = [it for it in (*call.schema.inputs, *call.schema.options) if it.name not in fixed]
    if call.rules.private:
        arguments = [it for it in arguments if _is_passed_on(call, it)]
    choices = [_for_argument(call, argument) for argument in arguments]
    ranked = sorted((pair for own in choices for pair in enumerate(own)), key=lambda it: it[0])
    return [other for _, other in ranked[:_MOST]]


def scalars_that_tell(call: CellCall) -> Changes:
    """A number for each `Scalar` that the call has to pass, which is neither 1 nor out of range."""
    scalars = [
        it
        for it in call.schema.inputs
        if it.type == "Scalar" or (it.name == "other" and it.type == "int")
    ]
    given = [it for it in scalars if call.variant.values.get(it.name) is not None]
    given = [it for it in given if it.name not in call.rules.fixed]
    numbers = [0.75, 1.5, 2.25] if _holds_fractions(call) else [3, 5, 2]
    return tuple(
        (argument.name, fit)
        for argument, number in zip(given, numbers)
        for fit in fitted(in_dtype(number, argument, call), argument)
    )


def in_dtype(value: Value, argument: Argument, call: CellCall) -> Value:
    """A `Scalar` that the cell's dtype can hold. A number of another type stays as it is."""
    if isinstance(value, tuple):
        return tuple(in_dtype(it, argument, call) for it in value)
    dtype = call.target.plain_dtype
    if argument.type != "Scalar" or not isinstance(value, (int, float)) or _holds_fractions(call):
        return value
    # An integer would promote a bool tensor, which a factor or an in-place call does not allow.
    own = call.variant.values.get(argument.name, True)
    if dtype == "bool" and (isinstance(own, bool) or argument.has_default):
        return bool(value)
    whole = round(max(-12, min(value, 12)))
    return abs(whole) if dtype in dtypes.UNSIGNED else whole


def label_of(name: str, value: Value) -> str:
    if isinstance(value, tuple):
        return f"{name}={list(value)}"
    return f"{name}={value!r}"


def _holds_fractions(call: CellCall) -> bool:
    return call.target.plain_dtype not in dtypes.INTEGRAL


def _is_passed_on(call: CellCall, argument: Argument) -> bool:
    """Whether a private operator's callers hand it a person's value, as they do a factor."""
    is_number = argument.type in ("Scalar", "float") and not argument.is_list
    is_dimension = _is_dimension(argument) and call.ingredients.any_shape and not argument.is_list
    is_alone = len(call.catalogue.free_tensors) == sum(it.is_tensor for it in call.schema.inputs)
    is_listed = argument.type == "bool" and argument.name in call.rules.options
    return is_number or is_listed or (is_dimension and is_alone)


def fixed_arguments(call: CellCall) -> set[str]:
    """Among them are those that make a Python call the mode that it is. Others have their cells."""
    fixed = set(call.rules.fixed)
    if is_python_call(call.schema.op):
        of_mode = call.variant.op_recipes.mode_args(split_op(call.schema.op)[2])
        fixed.update(name for name, value in of_mode.items() if not specs_in(value))
    return fixed


def _for_argument(call: CellCall, argument: Argument) -> list[OtherValue]:
    name, given = argument.name, call.variant.values.get(argument.name, LEFT_OUT)
    if argument.is_tensor:
        tensors = _other_tensors(call, argument, None if given is LEFT_OUT else given)
        return [
            OtherValue(name, value, label, True, len(specs_in(value)) == len(specs_in(given)))
            for label, value in tensors
        ]
    if argument.type in _FOLLOW_THE_CELL:
        return []
    default = LEFT_OUT
    with contextlib.suppress(ValueError):
        default = argument.default_value
    own = default if given is LEFT_OUT else given
    found = {}
    is_of_factory = argument.type == "ScalarType" and call.variant.is_factory
    if argument.has_default and given is not LEFT_OUT and not is_of_factory:
        is_told = default is not LEFT_OUT and (default is not None or not call.schema.options)
        label = (
            label_of(name, default) if is_told and default is not None else f"the default {name}"
        )
        if given != default:
            found[repr(default)] = OtherValue(name, LEFT_OUT, label)
    for value in _candidates(call, argument, own):
        for fit in fitted(in_dtype(value, argument, call), argument):
            if fit != own and not specs_in(fit):
                is_dtype = argument.type == "ScalarType"
                label = f"{name}=torch.{fit}" if is_dtype else label_of(name, fit)
                found.setdefault(repr(fit), OtherValue(name, fit, label))
    return list(found.values())


def _candidates(call: CellCall, argument: Argument, own: Value) -> Iterator[Value]:
    name, kind = argument.name, argument.type
    if kind == "ScalarType" and name not in call.rules.options:
        yield from _other_dtypes(call)
        return
    for recipe in call.variant.op_recipes.recipes:
        # The first of these is the recipe's own choice, which may have failed and given way.
        choices = [recipe.args, *recipe.alternatives] if recipe.alternatives else []
        yield from (it[name] for it in choices if name in it and len(it) == 1)
    listed = call.rules.options.get(name)
    if isinstance(listed, tuple) and (not listed or any(fits(it, argument) for it in listed)):
        yield from (_for_each_side(it, argument, own, call) for it in listed)
    elif kind == "bool":
        yield from (True, False)
    elif _is_dimension(argument):
        negative = () if call.rules.private else (-1,)  # Its callers count from the front.
        yield from ((0,), (-1,), (1, 0)) if argument.is_list else (0, *negative, 1)
    elif kind == "Scalar":
        yield from (1.5, -2, 0) if _holds_fractions(call) else (3, -2, 0)
    elif kind == "float" and not argument.is_list:
        yield from (0.25, 0.0, -1.5) if call.is_of_library else (0.25,)
    elif kind == "int" and not any(name in it for it in call.callers.calls):
        yield from _other_sizes(argument, own)
    if argument.optional and not argument.has_default:
        yield None


def _for_each_side(value: Value, argument: Argument, own: Value, call: CellCall) -> Value:
    """A kernel may read a number for each side of the image, whatever the length of the list."""
    if not argument.is_list or argument.size or not isinstance(value, (int, float)):
        return value
    sides = max(len(call.ingredients.first_shape) - 2, 1)
    return (value,) * (len(own) if own and isinstance(own, tuple) else sides)


def _other_sizes(argument: Argument, own: Value) -> Iterator[Value]:
    """Any that is above 1 in the recipe may be a size, past which a kernel would read unchecked."""
    if not argument.is_list:
        yield from (2, 0, 1) if own in (None, 0, 1) else ()
        return
    sizes = own if isinstance(own, tuple) else ()
    if set(sizes) <= {0, 1}:
        length = argument.size or max(len(sizes), 2)
        for first in (0, 1):
            yield tuple((first + place) % 2 + 1 for place in range(length))


def _other_dtypes(call: CellCall) -> Iterator[str]:
    """The cell's dtype is that of a factory's result, so there no other is tried."""
    target = call.target
    if call.variant.is_factory or target.dtype in dtypes.QUANTIZED or call.mutated:
        return
    if target.dtype in ("float64", "complex128") or target.key.device == "mps":
        return  # Many calls take no narrower dtype, and MPS has no wider one.
    if target.dtype in dtypes.COMPLEX:
        yield "complex128"
    else:
        yield "float64" if target.dtype == "float32" else "float32"


def _is_dimension(argument: Argument) -> bool:
    words = argument.name.rstrip("0123456789").split("_")
    return argument.type == "int" and not {"dim", "dims", "axis", "axes"}.isdisjoint(words)


def _other_tensors(call: CellCall, argument: Argument, given: Value) -> Iterator[tuple[str, Value]]:
    name = argument.name
    if given is None:
        if not argument.is_list and not any(it.get(name) for it in call.callers.calls):
            yield from _optional_tensors(call, name)
        return
    if argument.optional and not argument.is_list:
        yield f"{name}=None", None
    if isinstance(given, tuple):
        if carries(given) and _is_only_list(call):
            yield f"one tensor in {name}", given[:1]
            yield f"more tensors in {name}", (*given, *given[:1])
    elif carries(given) and may_be_dense(call, name):
        yield f"a dense {name}", as_dense(given)
    elif isinstance(given, ValueSpec) and not given.call and not call.callers.calls:
        yield from _other_indices(name, given)


def _is_only_list(call: CellCall) -> bool:
    """Several lists, such as those of an optimizer, have to stay as long as each other."""
    return sum(it.is_list and it.type in ("Tensor", "Scalar") for it in call.schema.inputs) == 1


def may_be_dense(call: CellCall, name: str) -> bool:
    """Whether people mix a dense tensor in there with the sparse or nested ones before it."""
    key = call.target.key
    subclass = call.planner.subclass(key)
    mixes = key.kind in (TensorKind.SPARSE, TensorKind.SPARSE_CSR) or (
        subclass is not None and subclass.operands is Operands.INPUTS
    )
    carriers = [it for it, value in call.variant.values.items() if carries(value)]
    return mixes and name in carriers[1:]


def _optional_tensors(call: CellCall, name: str) -> Iterator[tuple[str, Value]]:
    shape = call.ingredients.first_shape or ValueSpec().shape
    role = Role.CARRIER if call.target.key.kind is TensorKind.DENSE else Role.DENSE
    if "mask" in name and len(shape) >= 2:
        yield f"a boolean {name}", ValueSpec(shape, "tril", dtype="bool", role=Role.DENSE)
    if name in _VECTORS:
        yield f"a vector as {name}", ValueSpec(shape[-1:], role=role)
    yield f"a tensor as {name}", ValueSpec(shape, role=role)


def _other_indices(name: str, given: ValueSpec) -> Iterator[tuple[str, Value]]:
    shape = shape_of(given)

    def filled(fill: str) -> ValueSpec:
        return replace(given, shape=shape, fill=fill, data=None)

    if given.dtype == "bool":
        yield f"{name} all false", filled("zeros")
        yield f"{name} all true", filled("ones")
        if len(shape) == 2:
            yield f"a triangle as {name}", filled("tril")
    elif given.dtype in dtypes.INTEGRAL and name != "offsets":
        yield f"zeros as {name}", filled("zeros")  # As indices, they repeat one that is in range.
        is_range = given.data is None and given.fill == "arange"
        data = tuple(range(shape[0])) if is_range and shape else given.data
        if data and len(shape) == 1:
            yield f"{name} reversed", replace(given, data=data[::-1])

"""Turns the calls that PyTorch's own tests make into other arguments for a cell's call.

probes/samples.json has a few for each overload; worker/upstream/collecting.py writes it. A sample
gives the shapes, the indices and the other arguments. The values of its floats are still ours.
"""

from __future__ import annotations

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from probe_matrix.calls.binding import SAME_ARGUMENT, NoCall, carries, fitted, specs_in
from probe_matrix.calls.recipe import FORWARD, Role, Value, Values, ValueSpec, value_from_json
from probe_matrix.calls.schema import Argument, Schema, SchemaIndex, ancestors
from probe_matrix.checks.trial import LEFT_OUT, Changes
from probe_matrix.core.locations import PROBES

SAMPLES = PROBES / "samples.json"
_FOLLOW_THE_CELL = ("ScalarType", "Layout", "Device", "MemoryFormat", "Generator")


class Callers(NamedTuple):
    """What the tests, and the operators that they call, give one overload."""

    calls: Sequence[Mapping[str, Any]] = ()
    empty: Sequence[Mapping[str, Any]] = ()  # Those with a tensor that has no elements.
    strided: Sequence[str] = ()  # The arguments that were not always contiguous.


@lru_cache(maxsize=None)
def _file() -> Mapping[str, Any]:
    return json.loads(SAMPLES.read_text(encoding="utf-8"))  # type: ignore[no-any-return]


def callers_of(schema: Schema, schema_index: SchemaIndex) -> Callers:
    """Those of the overload or, for an in-place or `out=` one, of the one that it stands for."""
    # A function that is written in Python often hands its arguments on under the same names.
    if schema.constructor is None and schema.like and schema.like in schema_index:
        schema = schema_index[schema.like]
    functional = schema_index.without_writes(schema)
    names = [functional.op] if functional else []
    names.append(schema.op)
    if "_backward" not in schema.op and "_foreach_" not in schema.op:
        names += ancestors(names[0])
    return next((Callers(**_file()[name]) for name in names if name in _file()), Callers())


def changes_for(sample: Mapping[str, Any], schema: Schema, own: Values) -> Changes:
    """What makes the sample's call of the cell's `own`. Raises `NoCall` if nothing does."""
    names = {it.name for it in schema.inputs}
    sample = {
        name if name in names else SAME_ARGUMENT.get(name, name): it for name, it in sample.items()
    }
    if not sample.keys() <= names:
        raise NoCall("the operator has other arguments in this release")
    changes: list[tuple[str, Value]] = []
    for argument in schema.inputs:
        name = argument.name
        if name in sample:
            changes.append((name, _fitting(sample[name], argument, own.get(name))))
        elif argument.has_default and name in own and argument.type not in _FOLLOW_THE_CELL:
            changes.append((name, LEFT_OUT))
    return tuple(changes)


def changes_for_given(sample: Values, schema: Schema, own: Values) -> Changes:
    """The same for a sample of the operator's author, whose tensors keep their values."""

    def in_role(value: Value, like: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(in_role(it, like) for it in value)
        if not isinstance(value, ValueSpec):
            return value
        is_carrier = carries(like) and not value.dtype
        return value.in_role[Role.CARRIER if is_carrier else Role.DENSE]

    changes: list[tuple[str, Value]] = []
    for argument in schema.inputs:
        name = argument.name
        if name in sample:
            value = in_role(sample[name], own.get(name))
            changes.append((name, next(fitted(value, argument), value)))
        else:
            changes.append((name, LEFT_OUT if argument.has_default else None))
    return tuple(changes)


def _fitting(given: Any, argument: Argument, own: Value) -> Value:
    if argument.is_tensor and isinstance(given, list):
        value: Value = tuple(it and _tensor(it, own) for it in given)
    elif argument.is_tensor:
        value = given and _tensor(given, own)
    else:
        value = value_from_json(given)
    for fit in fitted(value, argument):
        return fit
    raise NoCall(f"the sample's {argument.name} has another type in this release")


def _tensor(given: Mapping[str, Any], own: Value) -> ValueSpec:
    """It stays what the recipe says, such as positive definite, unless it is an index or a mask."""
    shape = tuple(given["shape"])
    spec = next(_templates(own, given))
    if spec.call == FORWARD:
        is_index = "data" in given and spec.role is not Role.CARRIER
        dtype = given["dtype"] if is_index else None
        spec = ValueSpec(role=spec.role or Role.DENSE, dtype=dtype)
    if spec.dtype and "data" in given:
        if 0 in shape:
            return replace(spec, shape=shape, data=None, fill="zeros", dtype=given["dtype"])
        return replace(spec, data=value_from_json(given["data"]), dtype=given["dtype"])
    if spec.call or spec.data is not None or spec.axis is not None:
        raise NoCall("the recipe fixes the values of a tensor")
    return replace(spec, shape=shape)


def _templates(own: Value, given: Mapping[str, Any]) -> Iterator[ValueSpec]:
    yield from specs_in(own)
    yield ValueSpec(role=Role.DENSE, dtype=given.get("dtype"))

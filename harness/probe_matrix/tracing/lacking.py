"""Finds what another release's operator lacks of a call: an argument, or a way to pass one.

The record's test call of an operator uses none of the script's optional arguments, so that it ran
says nothing about them. They are held against that release's schemas.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from probe_matrix.calls.schema import Argument, Schema, SchemaIndex
from probe_matrix.tracing.answers import Verdict
from probe_matrix.tracing.tracer.events import Given, Used, ValueKind

_NUMBERS = ("int", "float", "bool", "Scalar", "complex")


class Lack(NamedTuple):
    verdict: Verdict
    reason: str


def lacking_argument(need: Used, schemas: SchemaIndex) -> Lack | None:
    """None if the release's overload of that name takes the call, or if it has no overload."""
    if not need.is_direct:
        if need.op not in schemas:
            return None
        return _lacking_option(need, schemas[need.op])
    overloads = schemas.overloads(need.op)
    if not overloads:
        return None

    objections: dict[str, Lack] = {}
    takers = []
    for schema in overloads:
        objection = _objection(need.arguments, schema)
        if objection:
            objections[schema.op] = objection
        else:
            takers.append(schema.op)
    if need.op in takers:
        return None
    if takers:
        return Lack(Verdict.UNKNOWN, "that release would take the call by another overload")

    changed = [given for given in need.arguments if not given.is_default]
    if need.place.library_file and any(not _objection(changed, schema) for schema in overloads):
        why = "a library names an argument that the release lacks, and may leave it out there"
        return Lack(Verdict.UNKNOWN, why)
    # The nearest overload gives the reason, but the call fails only if none may take it.
    nearest = min(overloads, key=lambda schema: _distance(need, schema))
    lack = objections[nearest.op]
    if any(other.verdict is Verdict.UNKNOWN for other in objections.values()):
        return Lack(Verdict.UNKNOWN, lack.reason)
    return lack


def _distance(need: Used, schema: Schema) -> tuple[bool, int, int]:
    names = {argument.name for argument in schema.arguments}
    missing = sum(given.name not in names for given in need.arguments)
    return schema.op != need.op, missing, len(names)


def _lacking_option(need: Used, schema: Schema) -> Lack | None:
    """PyTorch's own Python code made the call, and that release's makes one that fits."""
    names = {argument.name for argument in schema.arguments}
    for given in need.arguments:
        if not given.is_required and given.name not in names:
            why = f"that release has no argument {given.name}, which PyTorch passed for you"
            return Lack(Verdict.UNKNOWN, why)
    return None


def _objection(arguments: Sequence[Given], schema: Schema) -> Lack | None:
    """Why the overload would not take the call."""
    taken = set()
    for given in arguments:
        if given.name == "out" and schema.outs:
            continue  # Python calls them all `out`.
        argument = _counterpart(given, arguments, schema)
        if argument is None:
            return Lack(Verdict.FAILS, f"that release has no argument {given.name}")
        if not _fits(given.kind, argument):
            return Lack(Verdict.FAILS, f"that release does not take {given.kind} as {given.name}")
        taken.add(argument.name)
    for argument in schema.inputs:
        if not (argument.has_default or argument.optional or argument.name in taken):
            # The Python bindings have defaults of their own, which no schema shows.
            return Lack(Verdict.UNKNOWN, f"that release also wants the argument {argument.name}")
    return None


def _counterpart(given: Given, others: Sequence[Given], schema: Schema) -> Argument | None:
    """The argument of that name. For one that was passed by position, it may have another name."""
    for argument in schema.arguments:
        if argument.name == given.name:
            return argument
    if given.is_keyword or given.position is None or given.position >= len(schema.arguments):
        return None
    renamed = schema.arguments[given.position]
    if renamed.keyword_only or any(other.name == renamed.name for other in others):
        return None
    return renamed


def _fits(kind: ValueKind, argument: Argument) -> bool:
    is_number = argument.type in _NUMBERS
    match kind:
        case ValueKind.NONE:
            return argument.optional or argument.type == "Generator"
        case ValueKind.TENSOR:
            return argument.is_tensor
        case ValueKind.SCALAR_TENSOR | ValueKind.NUMBER:
            return argument.is_tensor or is_number
        case ValueKind.STRING:
            return argument.type in ("str", "Dimname", "Device")
        case ValueKind.SHORT_LIST:
            return argument.is_list or is_number
        case ValueKind.LIST:
            return argument.is_list and argument.type != "Dimname"
    return not argument.is_tensor

"""Finds what another release lacks of a call: a name, an argument, or a way to pass one.

The record's test call of an operator uses none of the script's optional arguments, so that it ran
says nothing about them. They are held against that release's schemas, and the Python names against
its list of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from probe_matrix.calls.schema import Argument, Schema, SchemaIndex
from probe_matrix.core.status import Status
from probe_matrix.tracing.answers import Answer, Verdict
from probe_matrix.tracing.pythonapi import MODULE, OPAQUE, Names, Parameters
from probe_matrix.tracing.tracer.events import Certainty, Given, Named, Used, ValueKind

_NUMBERS = ("int", "float", "bool", "Scalar", "complex")
_WITH_MEMBERS = ("torch.Tensor", "torch.nn.Module")
_DOUBTS = {
    Certainty.MAYBE: ", but it is not known that your code needs it",
    Certainty.GUARDED: ", but your code may allow for that",
}


class Lack(NamedTuple):
    verdict: Verdict
    reason: str


def lacking_argument(need: Used, schemas: SchemaIndex) -> Lack | None:
    """None if the release's overload of that name takes the call, or if it has no overload."""
    overloads = schemas.overloads(need.op)
    if not need.is_direct:
        return _lacking_option(need, schemas[need.op]) if need.op in schemas else None
    objections = {schema.op: _objection(need.arguments, schema) for schema in overloads}
    if not overloads or (need.op in objections and objections[need.op] is None):
        return None
    if None in objections.values():
        return Lack(Verdict.UNKNOWN, "that release would take the call by another overload")
    changed = [given for given in need.arguments if not given.is_default]
    if need.place.library_file and any(_objection(changed, it) is None for it in overloads):
        why = "a library names an argument that the release lacks, and may leave it out there"
        return Lack(Verdict.UNKNOWN, why)
    nearest = min(overloads, key=lambda schema: _distance(need, schema))
    objection = objections[nearest.op]
    assert objection is not None
    if any(each and each.verdict is Verdict.UNKNOWN for each in objections.values()):
        return objection._replace(verdict=Verdict.UNKNOWN)
    return objection


def _distance(need: Used, schema: Schema) -> tuple[bool, int, int]:
    names = {argument.name for argument in schema.arguments}
    return schema.op != need.op, sum(it.name not in names for it in need.arguments), len(names)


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
    for argument in schema.arguments:
        if argument.name == given.name:
            return argument
    if given.is_keyword or given.position is None or given.position >= len(schema.arguments):
        return None
    renamed = schema.arguments[given.position]
    is_free = not renamed.keyword_only and all(each.name != renamed.name for each in others)
    return renamed if is_free else None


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


def lacking_names(uses: Sequence[Named], own: Names, other: Names) -> Iterator[Answer]:
    """An answer for each use that the other release may not take. `own` is the script's release."""
    guarded = {use.name for use in uses if use.certainty is Certainty.GUARDED}
    for use in uses:
        name = _listed_part(use.name, own)
        lack = _lacking_name(use, name, own, other)
        if lack is None:
            continue
        # A layer is called far from the line that asks whether the release has it.
        is_guarded = name in guarded and name not in other
        certainty = Certainty.GUARDED if is_guarded else use.certainty
        if lack.verdict is Verdict.FAILS and certainty is not Certainty.RAN:
            lack = Lack(Verdict.UNKNOWN, lack.reason + _DOUBTS[certainty])
        status = Status.ABSENT if lack.verdict is Verdict.FAILS else None
        yield Answer(name, "", "", None, lack.verdict, lack.reason, use.place, status)


def unless_guarded(answer: Answer, uses: Sequence[Named]) -> Answer:
    """A line that asks what the release has may do something else in one that lacks its call."""
    if answer.verdict is not Verdict.FAILS or answer.status is not Status.ABSENT:
        return answer
    guarded = {(it.place.file, it.place.line) for it in uses if it.certainty is Certainty.GUARDED}
    if (answer.place.file, answer.place.line) not in guarded or answer.place.library_file:
        return answer
    reason = answer.reason + _DOUBTS[Certainty.GUARDED]
    return replace(answer, verdict=Verdict.UNKNOWN, reason=reason)


def _listed_part(name: str, own: Names) -> str:
    """`torch.float32` for `torch.float32.itemsize`: the attributes of a value are not listed."""
    parts = name.split(".")
    for length in range(2, len(parts)):
        owner = ".".join(parts[:length])
        if own.get(owner) != MODULE and owner not in _WITH_MEMBERS:
            return owner
    return name


def _lacking_name(use: Named, name: str, own: Names, other: Names) -> Lack | None:
    if name not in own:
        # Operators are judged by their schemas, and every module has such as `__version__`.
        last = name.rpartition(".")[2]
        is_setting = name.startswith("torch.backends.")
        if last in ("ops", "classes") or last.startswith("__") or is_setting:
            return None
        if name.startswith("torch.nn.Module."):
            return None
        return Lack(Verdict.UNKNOWN, "the record lists only torch's common public names")
    if name not in other:
        return Lack(Verdict.FAILS, "that release has no such name")
    if name != use.name or own[name] == other[name] or other[name] in (OPAQUE, MODULE):
        return None
    here = Parameters.parse("*args **" if own[name] in (OPAQUE, MODULE) else own[name])
    return _lacking_parameter(use, here, Parameters.parse(other[name]))


def _lacking_parameter(use: Named, here: Parameters, there: Parameters) -> Lack | None:
    for keyword in use.keywords:
        if keyword in there.names:
            continue
        if not there.takes_any_keyword:
            return Lack(Verdict.FAILS, f"that release has no argument {keyword}")
        if keyword in here.names:
            return Lack(Verdict.UNKNOWN, f"that release does not name the argument {keyword}")
    if use.positional > len(there.positional) and not there.takes_any_positional:
        return Lack(Verdict.FAILS, f"that release takes {len(there.positional)} by position")
    for own, theirs in zip(here.positional[: use.positional], there.positional, strict=False):
        if own != theirs and (own in there.names or theirs in here.names):
            return Lack(Verdict.UNKNOWN, f"that release takes {theirs} in the place of {own}")
    missing = sorted(there.required - {*there.positional[: use.positional], *use.keywords})
    if use.is_whole and missing:
        return Lack(Verdict.FAILS, f"that release also wants the argument {missing[0]}")
    if use.is_unpacked and (fewer := sorted(here.names - there.names)):
        why = f"that release has no argument {', '.join(fewer)}, which * or ** may pass"
        return Lack(Verdict.UNKNOWN, why)
    return None

"""Lets the two sides of an experiment share their inputs.

A script makes the shared inputs, then calls the reference on conversions of them, and then makes
the call under test. So the reference must leave the shared inputs as they are.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from probe_matrix.calls.dialect import LAYER
from probe_matrix.output.script.case import LIKE_OUT, Step
from probe_matrix.output.script.source import SCOPES, called_name, names_in, parsed, substituted

_SUFFIX = "_ref"


class Sides(NamedTuple):
    shared: list[Step]
    of_reference: list[Step]
    reference_lines: list[str]  # Those that were given, with the reference's own variables.
    of_call: list[Step]


def shared_sides(
    actual: Sequence[Step],
    reference: Sequence[Step],
    reference_lines: Sequence[str],
    written: Collection[str],
) -> Sides:
    """`reference_lines` use the reference's variables, and may write to those in `written`."""
    actual, reference = with_outs_merged(actual), with_outs_merged(reference)
    first_values = dict(reversed(actual))
    of_call, of_reference = list(actual), []
    shared: dict[str, str] = {}
    same: set[str] = set()  # The shared ones that the call takes as they are.
    seen: set[str] = set()
    for step in reference:
        variable, value = step
        own = first_values.get(variable, "")
        # A layer has state, and is converted in place. Each side has leaves of its own.
        is_own = variable in seen or _is_layer(variable) or value.startswith("tracked(")
        is_candidate = not is_own and seen.intersection(names_in(value)) <= same
        same.discard(variable)
        seen.add(variable)
        if is_candidate and own == value:
            shared[variable] = value
            same.add(variable)
            of_call.remove(step)
        elif is_candidate and own.startswith(f"{value}.to("):  # It is moved to a device.
            shared[variable] = value
            of_call[of_call.index(Step(variable, own))] = Step(
                variable, variable + own[len(value) :]
            )
        else:
            of_reference.append(step)
    of_reference += [Step(it, f"copied({it})") for it in written if it in shared]
    steps, lines = _apart(of_reference, reference_lines)
    return Sides([Step(*it) for it in shared.items()], steps, lines, of_call)


def with_outs_merged(steps: Sequence[Step]) -> list[Step]:
    """Makes each `out` argument in one step, from the result that it is like to its junk."""
    merged: list[Step] = []
    for step in steps:
        if called_name(parsed(step.value)) != "spoiled":
            merged.append(step)
            continue
        place = [it.variable for it in merged].index(step.variable)
        merged[place] = Step(step.variable, substituted(step.value, dict([merged[place]])))
    users = [it for it in merged if LIKE_OUT in names_in(it.value)]
    if len(users) != 1 or not _can_be_inlined(LIKE_OUT, users[0].value):
        return merged
    like_out = {LIKE_OUT: dict(merged)[LIKE_OUT]}
    kept = (it for it in merged if it.variable not in like_out)
    return [Step(it.variable, substituted(it.value, like_out)) for it in kept]


def _apart(steps: Sequence[Step], lines: Sequence[str]) -> tuple[list[Step], list[str]]:
    """Gives the steps variables of their own, and keeps only those that cannot be inlined."""
    current: dict[str, str] = {}
    renamed = []
    for number, (variable, value) in enumerate(steps):
        value = substituted(value, current)
        if variable.isidentifier():
            current[variable] = f"{variable}{_SUFFIX}{number}"
        renamed.append(Step(substituted(variable, current), value))
    lines = [substituted(line, current) for line in lines]

    kept: list[Step] = []
    for variable, value in reversed(renamed):
        later = [*(text for step in kept for text in step), *lines]
        users = [text for text in later if variable in names_in(text)]
        if variable.isidentifier() and not users:
            continue
        is_plain_input = "scattered(" in value or _is_layer(variable)
        if len(users) == 1 and not is_plain_input and _can_be_inlined(variable, users[0]):
            kept = [Step(it.variable, substituted(it.value, {variable: value})) for it in kept]
            lines = [substituted(line, {variable: value}) for line in lines]
        else:
            kept.insert(0, Step(variable, value))
    return _numbered_anew(kept, lines)


def _numbered_anew(steps: Sequence[Step], lines: Sequence[str]) -> tuple[list[Step], list[str]]:
    names, counts = {}, Counter[str]()
    for variable in (it.variable for it in steps if it.variable.isidentifier()):
        stem = variable.rstrip("0123456789")
        counts[stem] += 1
        names[variable] = stem if counts[stem] == 1 else f"{stem}_{counts[stem]}"
    renamed = [Step(*(substituted(text, names) for text in step)) for step in steps]
    return renamed, [substituted(line, names) for line in lines]


def _can_be_inlined(variable: str, user: str) -> bool:
    node = parsed(user)
    if names_in(user).count(variable) != 1 or isinstance(node, ast.stmt):
        return False
    # There it would be computed many times.
    scopes = (it for it in ast.walk(node) if isinstance(it, SCOPES))
    return not any(variable in names_in(ast.unparse(it)) for it in scopes)


def _is_layer(variable: str) -> bool:
    return variable.startswith(LAYER)

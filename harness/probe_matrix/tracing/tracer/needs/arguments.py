"""Describes the arguments of an operator's call, for another release's schema to judge."""

from __future__ import annotations

import torch

from probe_matrix.tracing.tracer.events import Given, ValueKind
from probe_matrix.tracing.tracer.reading.calls import TracedCall


def given_arguments(operator: TracedCall, written: TracedCall | None) -> tuple[Given, ...]:
    """Those that the caller chose. `written` is the script's call, if that named the operator."""
    keywords = written.kwargs if written else {}
    given = []
    for position, argument in enumerate(operator.function._schema.arguments):
        is_required = not argument.has_default_value()
        default = None if is_required else argument.default_value
        if position < len(operator.args):
            value = operator.args[position]
        else:
            value = operator.kwargs.get(argument.name, default)
        is_keyword = argument.name in keywords
        is_default = not is_required and _is_same(value, default)
        # The Python bindings fill in such as `device` and `pin_memory` themselves.
        is_filled_in = written is not None and argument.kwarg_only
        if not is_keyword and (is_default or is_filled_in or value is None):
            continue
        given.append(
            Given(
                name=argument.name,
                position=None if argument.kwarg_only else position,
                kind=_kind_of(value),
                is_required=is_required,
                is_keyword=is_keyword,
                is_default=is_default,
            )
        )
    return tuple(given)


def _is_same(value: object, default: object) -> bool:
    if isinstance(value, (list, tuple)) and isinstance(default, list):
        return len(value) == len(default) and all(map(_is_same, value, default))
    if isinstance(value, (torch.memory_format, torch.layout, torch.dtype)):
        return isinstance(default, int)  # A schema has these as numbers, which Python cannot read.
    return isinstance(value, (type(None), int, float, str)) and bool(value == default)


def _kind_of(value: object) -> ValueKind:
    if value is None:
        return ValueKind.NONE
    if isinstance(value, torch.Tensor):
        if value.dim():
            return ValueKind.TENSOR
        return ValueKind.SCALAR_TENSOR
    if isinstance(value, (list, tuple)):
        if len(value) == 1:
            return ValueKind.SHORT_LIST
        return ValueKind.LIST
    if isinstance(value, str):
        return ValueKind.STRING
    if isinstance(value, (int, float, complex)):
        return ValueKind.NUMBER
    return ValueKind.OTHER

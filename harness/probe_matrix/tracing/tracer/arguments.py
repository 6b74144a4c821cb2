"""Describes the arguments of an operator's call, for another release's schema to judge."""

from __future__ import annotations

from typing import Any

import torch

from probe_matrix.tracing.tracer.events import Given, ValueKind
from probe_matrix.tracing.tracer.tensors import TracedCall


def given_arguments(operator: TracedCall, written: TracedCall | None) -> tuple[Given, ...]:
    """`written` is the script's own call, if that named the operator directly."""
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
        if is_keyword or not (is_default or is_filled_in or value is None):
            place = None if argument.kwarg_only else position
            about = _kind_of(value), is_required, is_keyword, is_default
            given.append(Given(argument.name, place, *about))
    return tuple(given)


def _is_same(value: Any, default: Any) -> bool:
    if isinstance(value, (list, tuple)) and isinstance(default, list):
        return len(value) == len(default) and all(map(_is_same, value, default))
    if isinstance(value, (torch.memory_format, torch.layout, torch.dtype)):
        return isinstance(default, int)  # A schema has these as numbers, which Python cannot read.
    return isinstance(value, (type(None), int, float, str)) and bool(value == default)


def _kind_of(value: Any) -> ValueKind:
    if value is None:
        return ValueKind.NONE
    if isinstance(value, torch.Tensor):
        return ValueKind.TENSOR if value.dim() else ValueKind.SCALAR_TENSOR
    if isinstance(value, (list, tuple)):
        return ValueKind.SHORT_LIST if len(value) == 1 else ValueKind.LIST
    if isinstance(value, str):
        return ValueKind.STRING
    return ValueKind.NUMBER if isinstance(value, (int, float, complex)) else ValueKind.OTHER

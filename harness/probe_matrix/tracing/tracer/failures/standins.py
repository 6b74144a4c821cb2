"""Gets past a failing call by making it again on inputs that PyTorch does support.

A stand-in returns what the fixed call would: the right shape, and the kind of tensor that the
next call expects. Its values are meaningless. That it works also shows what was at fault.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import torch

from probe_matrix.tracing.tracer.events import Sink, StandIn
from probe_matrix.tracing.tracer.failures.changes import InputChange
from probe_matrix.tracing.tracer.failures.reporting import describe_failure
from probe_matrix.tracing.tracer.failures.suggestions import changes_for, parsed_in
from probe_matrix.tracing.tracer.reading.calls import TracedCall
from probe_matrix.tracing.tracer.reading.scope import is_repaired
from probe_matrix.tracing.tracer.shared.support_errors import SUPPORT_ERRORS
from probe_matrix.tracing.tracer.shared.trees import LeafChange, map_leaves

# The changes that may follow a first one, as for a sparse half tensor. Neither undoes the first.
_FOLLOW_UPS = (StandIn.CAST, StandIn.CPU)


class _Rescue(NamedTuple):
    change: InputChange
    result: object


def may_lack_support(call: TracedCall, error: Exception) -> bool:
    """False for an error that is the script's own mistake, whatever PyTorch supports."""
    with torch._C.DisableTorchFunction():
        return bool(parsed_in(call, error) or next(changes_for(call, error), None))


def get_past(call: TracedCall, error: Exception, sink: Sink) -> object:
    """The result of a stand-in. Where none works, the error is raised again."""
    if is_repaired():
        raise error
    rescue = _rescue(call, error, is_follow_up=False)
    if rescue:
        sink(describe_failure(call, error, rescue.change))
        return rescue.result
    if parsed_in(call, error):
        sink(describe_failure(call, error, None))
    raise error


def _rescue(call: TracedCall, error: Exception, is_follow_up: bool) -> _Rescue | None:
    """The first stand-in that works."""
    for change in changes_for(call, error):
        if is_follow_up and change.kind not in _FOLLOW_UPS:
            continue
        with suppress(Exception):
            return _Rescue(change, _run_changed(call, change, is_follow_up))
    return None


def _run_changed(call: TracedCall, change: InputChange, is_follow_up: bool) -> object:
    originals: dict[int, object] = {}  # By the `id` of what each was converted to.

    def convert(value: object) -> object:
        if not change.applies(value):
            return value
        converted = change.convert(value)
        originals[id(converted)] = value
        return converted

    def restore(value: object) -> object:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in originals and _writes(call):
            return _write_back(originals[id(value)], value)
        return change.restore(value)

    with change.within():
        changed = _converted(call, convert, change.arguments)
        if not originals:
            raise LookupError("the change applies to no argument")
        result = changed.run() if is_follow_up else _run_or_follow_up(changed)
    return map_leaves(restore, result)


def _converted(call: TracedCall, convert: LeafChange, how_many: int | None) -> TracedCall:
    """The call with its first arguments converted. For None, with all of them."""
    if how_many is None:
        args, kwargs = map_leaves(convert, (call.args, call.kwargs))
        return replace(call, args=args, kwargs=kwargs)
    head = map_leaves(convert, call.args[:how_many])
    return replace(call, args=(*head, *call.args[how_many:]))


def _run_or_follow_up(call: TracedCall) -> object:
    try:
        return call.run()
    except SUPPORT_ERRORS as error:
        further = _rescue(call, error, is_follow_up=True)
        if further is None:
            raise
        return further.result


def _writes(call: TracedCall) -> bool:
    schema = getattr(call.function, "_schema", None)
    if schema:
        return bool(schema.is_mutable)
    return call.name.endswith("_")


def _write_back(original: torch.Tensor, computed: torch.Tensor) -> torch.Tensor:
    # Only the identity and the shape matter, so keep the old values if `copy_` fails.
    with suppress(Exception):
        if original.shape != computed.shape:
            original.resize_(computed.shape)
        original.copy_(computed)
    return original

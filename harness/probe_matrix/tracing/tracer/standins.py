"""Gets past a failing call by making it again on inputs that PyTorch does support.

A stand-in returns what the fixed call would: the right shape, and the kind of tensor that the
next call expects. Its values are meaningless.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

import torch

from probe_matrix.core.dtypes import QUANTIZED
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.errors.cleanup import without_key_lines
from probe_matrix.tracing.tracer import subclasses
from probe_matrix.tracing.tracer.changes import (
    SUPPORT_ERRORS,
    Change,
    changes_for,
    is_float_layer,
    is_tensor,
    parsed_from,
    parsed_in,
)
from probe_matrix.tracing.tracer.events import (
    CallSite,
    Failed,
    LayerFault,
    Sink,
    StandIn,
)
from probe_matrix.tracing.tracer.places import Owner, current_place, is_repaired, owner_of
from probe_matrix.tracing.tracer.tensors import TracedCall, dtype_name, key_of, leading, map_leaves

_MAX_MESSAGE = 4000

# The changes that may follow a first one, as for a sparse half tensor. Neither undoes the first.
_FOLLOW_UPS = (StandIn.CAST, StandIn.CPU)
_QUANTIZED_DTYPE = re.compile(rf"\btorch\.({'|'.join(QUANTIZED)})\b")


def message_of(error: BaseException) -> str:
    return without_key_lines(str(error))[:_MAX_MESSAGE].strip()


def may_be_gap(call: TracedCall, error: Exception) -> bool:
    with torch._C.DisableTorchFunction():
        return bool(parsed_in(call, error) or next(changes_for(call, error), None))


def get_past(call: TracedCall, error: Exception, sink: Sink) -> Any:
    """The result of a stand-in. Where none works, the error is raised again."""
    if is_repaired():
        raise error
    rescued = rescue(call, error)
    if rescued or parsed_in(call, error):
        sink(describe_failure(call, error, rescued.change if rescued else None))
    if rescued is None:
        raise error
    return rescued.result


def describe_failure(call: TracedCall, error: Exception, change: Change | None) -> Failed:
    parsed = parsed_in(call, error)
    key, dtype = _target(call, change)
    named = next(filter(None, map(subclasses.subclass_key, call.tensors)), None)
    return Failed(
        place=current_place(),
        op=call.name,
        failed_op=(parsed and parsed.op) or call.name,
        key=named or (parsed and parsed.key) or key,
        dtype=(change and change.dtype) or (parsed and parsed.dtype) or dtype,
        exception=type(error).__name__,
        message=message_of(error),
        stand_in=change.kind if change else None,
        float_layer=is_float_layer(call),
    )


def describe_uncaught(error: BaseException, raiser: CodeType, place: CallSite) -> Failed | None:
    """A failure for an error that Python code raised, if its text is about PyTorch's support."""
    message, function = message_of(error), raiser.co_name
    # What the script itself calls unsupported is its own business.
    parsed = parsed_from(error, free_words=owner_of(raiser.co_filename) is Owner.TORCH)
    named = _QUANTIZED_DTYPE.search(message)
    exception = type(error).__name__
    if parsed:
        op = parsed.op or function
        return Failed(place, op, op, parsed.key or "", parsed.dtype or "", exception, message, None)
    if named:
        about = function, function, "QuantizedCPU", named[1], exception, message
        return Failed(place, *about, None, fault=LayerFault.WANTS_FLOAT)
    return None


def _target(call: TracedCall, change: Change | None) -> tuple[str, str]:
    """The key and dtype of the argument at fault."""
    changed = [tensor for tensor in call.tensors if change and change.applies(tensor)]
    if call.tensors:
        lead = leading(changed or call.tensors)
        return key_of(lead).name, dtype_name(lead.dtype)
    device = call.kwargs.get("device") or "cpu"
    dtype = dtype_name(call.kwargs.get("dtype") or torch.get_default_dtype())
    kind = TensorKind.QUANTIZED if dtype in QUANTIZED else TensorKind.DENSE
    return Key(kind, getattr(device, "type", str(device).partition(":")[0])).name, dtype


@dataclass(frozen=True)
class Rescue:
    change: Change
    result: Any


def rescue(call: TracedCall, error: Exception, follow_up: bool = False) -> Rescue | None:
    """The first stand-in that works. Its success shows that the key or dtype was at fault."""
    for change in changes_for(call, error):
        if not follow_up or change.kind in _FOLLOW_UPS:
            with suppress(Exception):
                return Rescue(change, _apply(change, call, follow_up))
    return None


def _apply(change: Change, call: TracedCall, last: bool) -> Any:
    originals: dict[int, Any] = {}

    def convert(value: Any) -> Any:
        if not change.applies(value):
            return value
        converted = change.convert(value)
        originals[id(converted)] = value
        return converted

    def restore(value: Any) -> Any:
        if not is_tensor(value):
            return value
        if id(value) in originals and _writes(call):
            return _write_back(originals[id(value)], value)
        return change.restore(value)

    head = call.args[: change.arguments]
    with change.within():
        changed = replace(
            call,
            args=(*map_leaves(convert, head), *call.args[len(head) :]),
            kwargs=call.kwargs if change.arguments else map_leaves(convert, call.kwargs),
        )
        if not originals:
            raise LookupError("the change applies to no argument")
        result = changed.run() if last else _run_or_rescue(changed)
    return map_leaves(restore, result)


def _run_or_rescue(call: TracedCall) -> Any:
    try:
        return call.run()
    except SUPPORT_ERRORS as error:
        further = rescue(call, error, follow_up=True)
        if further is None:
            raise
        return further.result


def _writes(call: TracedCall) -> bool:
    schema = getattr(call.function, "_schema", None)
    return bool(schema.is_mutable) if schema else call.name.endswith("_")


def _write_back(original: Any, computed: Any) -> Any:
    # Only the identity and the shape matter, so keep the old values if `copy_` fails.
    with suppress(Exception):
        if original.shape != computed.shape:
            original.resize_(computed.shape)
        original.copy_(computed)
    return original

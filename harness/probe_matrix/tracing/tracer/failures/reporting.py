"""Describes an error as a `Failed` event: which operator, key and dtype were at fault."""

from __future__ import annotations

import re
from dataclasses import replace
from types import CodeType

import torch

from probe_matrix.core.dtypes import QUANTIZED
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.errors.cleanup import without_key_lines
from probe_matrix.tracing.tracer.events import CallSite, Failed, LayerFault
from probe_matrix.tracing.tracer.failures.changes import InputChange
from probe_matrix.tracing.tracer.failures.suggestions import is_float_layer, parsed_from, parsed_in
from probe_matrix.tracing.tracer.reading.calls import TracedCall
from probe_matrix.tracing.tracer.reading.places import current_place
from probe_matrix.tracing.tracer.reading.subclasses import subclass_key
from probe_matrix.tracing.tracer.reading.tensors import dtype_name, key_of, leading
from probe_matrix.tracing.tracer.shared.owners import Owner, owner_of

_MAX_MESSAGE = 4000
_QUANTIZED_DTYPE = re.compile(rf"\btorch\.({'|'.join(QUANTIZED)})\b")


def message_of(error: BaseException) -> str:
    return without_key_lines(str(error))[:_MAX_MESSAGE].strip()


def describe_failure(call: TracedCall, error: Exception, change: InputChange | None) -> Failed:
    """`change` is the one that let the call run, if any did."""
    failed_op = call.name
    key, dtype = _argument_at_fault(call, change)
    # Each source below knows better than those before it.
    parsed = parsed_in(call, error)
    if parsed:
        failed_op = parsed.op or failed_op
        key = parsed.key or key
        dtype = parsed.dtype or dtype
    subclass_keys = filter(None, map(subclass_key, call.tensors))
    key = next(subclass_keys, key)
    stand_in = None
    if change:
        stand_in = change.kind
        dtype = change.dtype or dtype
    return Failed(
        place=current_place(),
        op=call.name,
        failed_op=failed_op,
        key=key,
        dtype=dtype,
        exception=type(error).__name__,
        message=message_of(error),
        stand_in=stand_in,
        float_layer=is_float_layer(call),
    )


def _argument_at_fault(call: TracedCall, change: InputChange | None) -> tuple[str, str]:
    """Its key and its dtype."""
    tensors = call.tensors
    if tensors:
        changed = [tensor for tensor in tensors if change and change.applies(tensor)]
        lead = leading(changed or tensors)
        return key_of(lead).name, dtype_name(lead.dtype)
    # A factory, such as `torch.zeros`.
    device = call.kwargs.get("device") or "cpu"
    device_type = getattr(device, "type", str(device).partition(":")[0])
    dtype = dtype_name(call.kwargs.get("dtype") or torch.get_default_dtype())
    kind = TensorKind.QUANTIZED if dtype in QUANTIZED else TensorKind.DENSE
    return Key(kind, device_type).name, dtype


def describe_uncaught(error: BaseException, raiser: CodeType, place: CallSite) -> Failed | None:
    """A failure for an error that Python code raised, if its text is about PyTorch's support."""
    failure = Failed(
        place=place,
        op=raiser.co_name,
        failed_op=raiser.co_name,
        key="",
        dtype="",
        exception=type(error).__name__,
        message=message_of(error),
        stand_in=None,
    )
    # What the script itself calls unsupported is its own business.
    parsed = parsed_from(error, free_words=owner_of(raiser.co_filename) is Owner.TORCH)
    if parsed:
        op = parsed.op or raiser.co_name
        return replace(failure, op=op, failed_op=op, key=parsed.key or "", dtype=parsed.dtype or "")
    named = _QUANTIZED_DTYPE.search(failure.message)
    if named:
        return replace(failure, key="QuantizedCPU", dtype=named[1], fault=LayerFault.WANTS_FLOAT)
    return None

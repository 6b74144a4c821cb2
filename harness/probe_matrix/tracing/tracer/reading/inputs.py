"""Tells which checks are about a call's kind of input, such as `per-channel` or `channels-last`.

A forecast then holds what the record has for those checks against the script's own call.
"""

from __future__ import annotations

from contextlib import suppress

import torch

from probe_matrix.calls.tensors import kind_of
from probe_matrix.checks.registry import ALL_CHECKS, Check
from probe_matrix.core.keys import TensorKind
from probe_matrix.tracing.tracer.reading.calls import TracedCall
from probe_matrix.tracing.tracer.reading.tensors import key_of, leading
from probe_matrix.tracing.tracer.shared.trees import tensors_in

_PER_TENSOR = (torch.per_tensor_affine, torch.per_tensor_symmetric)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}  # By number of dimensions.
_COMPRESSED = {"torch.sparse_csc": Check.CSC, "torch.sparse_bsr": Check.BSR}


def input_checks(call: TracedCall) -> tuple[Check, ...]:
    """Ask before the call runs, as one that works in place may change its tensors' shapes."""
    # An operator takes its `out` tensors by keyword, and they are no input.
    tensors = tensors_in(call.args)
    if not tensors:
        return ()
    key = key_of(leading(tensors))
    on_key = [tensor for tensor in tensors if key_of(tensor) == key]
    found = {check for tensor in on_key for check in traits(tensor)}
    scales = {scale_of(tensor) for tensor in on_key} - {None}
    if len(scales) > 1:
        found.add(Check.MIXED_SCALES)
    return tuple(check for check in ALL_CHECKS if check in found)


def traits(tensor: torch.Tensor) -> tuple[Check, ...]:
    """What is unusual about one tensor. Reads no values, and changes nothing."""
    if not _may_ask(tensor):
        return ()
    found = []
    # Some tensors cannot answer every question, such as those under `vmap`.
    with suppress(RuntimeError):
        if tensor.numel() == 0:
            found.append(Check.EMPTY)
        kind = kind_of(tensor)
        if kind in (TensorKind.SPARSE, TensorKind.SPARSE_CSR):
            found += _sparse_traits(tensor, kind)
        elif not tensor.is_contiguous():
            found.append(_stride_trait(tensor, kind))
        if kind is TensorKind.QUANTIZED and tensor.qscheme() not in _PER_TENSOR:
            found.append(Check.PER_CHANNEL)
    return tuple(found)


def scale_of(tensor: torch.Tensor) -> float | None:
    """None unless the tensor is quantized with one scale."""
    if tensor.is_quantized and _may_ask(tensor):
        # `torch.empty` makes quantized tensors that have no scheme yet.
        with suppress(RuntimeError):
            if tensor.qscheme() in _PER_TENSOR:
                return float(tensor.q_scale())
    return None


def _may_ask(tensor: torch.Tensor) -> bool:
    """False where a question would run a subclass's code, or be recorded in a JIT trace."""
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return is_plain and not torch._C._get_tracing_state()


def _stride_trait(tensor: torch.Tensor, kind: TensorKind) -> Check:
    if kind is not TensorKind.NESTED:
        order = _CHANNELS_LAST.get(tensor.dim())
        if order is not None and tensor.is_contiguous(memory_format=order):
            return Check.CHANNELS_LAST
    return Check.NON_CONTIGUOUS


def _sparse_traits(tensor: torch.Tensor, kind: TensorKind) -> list[Check]:
    found = []
    if tensor.dense_dim():
        found.append(Check.HYBRID)
    if kind is TensorKind.SPARSE:
        if not tensor.is_coalesced():
            found.append(Check.UNCOALESCED)
        return found
    if tensor.dim() - tensor.dense_dim() > 2:
        found.append(Check.BATCHED)
    layout = str(tensor.layout)
    if layout in _COMPRESSED:
        found.append(_COMPRESSED[layout])
    return found

"""Tells which checks are about a call's kind of input, such as `per-channel` or `backward`."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Sequence

import torch

from probe_matrix.calls.tensors import kind_of
from probe_matrix.checks.registry import ALL_CHECKS, Check
from probe_matrix.core.keys import TensorKind
from probe_matrix.tracing.tracer.tensors import TracedCall, key_of, leading, tensors_in

_PER_TENSOR = (torch.per_tensor_affine, torch.per_tensor_symmetric)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_COMPRESSED = {"torch.sparse_csc": Check.CSC, "torch.sparse_bsr": Check.BSR}


def input_checks(call: TracedCall) -> tuple[Check, ...]:
    """Ask before the call runs, as one that works in place may change its tensors' shapes."""
    # An operator takes its `out` tensors by keyword, and they are no input.
    tensors = tensors_in(call.args)
    key = key_of(leading(tensors)) if tensors else None
    tensors = [tensor for tensor in tensors if key_of(tensor) == key]
    found = {check for tensor in tensors for check in traits(tensor)}
    if len({scale_of(tensor) for tensor in tensors} - {None}) > 1:
        found.add(Check.MIXED_SCALES)
    return tuple(check for check in ALL_CHECKS if check in found)


def traits(tensor: Any) -> tuple[Check, ...]:
    """What is unusual about one tensor. Reads no values, and changes nothing."""
    found: list[Check] = []
    if _may_ask(tensor):
        # Some tensors cannot answer every question, such as those under `vmap`.
        with suppress(RuntimeError):
            found += [Check.EMPTY] if tensor.numel() == 0 else []
            kind = kind_of(tensor)
            if kind in (TensorKind.SPARSE, TensorKind.SPARSE_CSR):
                found += _sparse_traits(tensor, kind)
            elif not tensor.is_contiguous():
                found.append(_stride_trait(tensor, kind))
            if kind is TensorKind.QUANTIZED and tensor.qscheme() not in _PER_TENSOR:
                found.append(Check.PER_CHANNEL)
    return tuple(found)


def scale_of(tensor: Any) -> float | None:
    """None unless the tensor is quantized with one scale."""
    if tensor.is_quantized and _may_ask(tensor):
        # `torch.empty` makes quantized tensors that have no scheme yet.
        with suppress(RuntimeError):
            return float(tensor.q_scale()) if tensor.qscheme() in _PER_TENSOR else None
    return None


def _may_ask(tensor: Any) -> bool:
    """False where a question would run a subclass's code, or be recorded in a JIT trace."""
    plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return plain and not torch._C._get_tracing_state()


def _stride_trait(tensor: Any, kind: TensorKind) -> Check:
    order = None if kind is TensorKind.NESTED else _CHANNELS_LAST.get(tensor.dim())
    channels_last = order is not None and tensor.is_contiguous(memory_format=order)
    return Check.CHANNELS_LAST if channels_last else Check.NON_CONTIGUOUS


def _sparse_traits(tensor: Any, kind: TensorKind) -> list[Check]:
    dense = tensor.dense_dim()
    found = [Check.HYBRID] if dense else []
    if kind is TensorKind.SPARSE:
        return found if tensor.is_coalesced() else [*found, Check.UNCOALESCED]
    if tensor.dim() - dense > 2:
        found.append(Check.BATCHED)
    layout = _COMPRESSED.get(str(tensor.layout))
    return [*found, layout] if layout else found


def gradient_nodes(tensors: Sequence[Any]) -> list[Any]:
    """The nodes of the autograd graph that made `tensors`."""
    nodes = []
    for tensor in tensors:
        # Autograd refuses this for some views whose base was modified.
        with suppress(RuntimeError):
            nodes.append(tensor.grad_fn)
    return [node for node in nodes if node is not None]


def nodes_in_graph(roots: Sequence[Any]) -> list[Any]:
    """The nodes, such as a `MulBackward0`, that a backward pass from `roots` runs."""
    waiting = gradient_nodes(roots)
    seen = dict.fromkeys(waiting)
    while waiting:
        for node, _ in waiting.pop().next_functions:
            if node is not None and node not in seen:
                seen[node] = None
                waiting.append(node)
    return list(seen)

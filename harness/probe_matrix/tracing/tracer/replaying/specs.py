"""Describes a tensor without its data, and makes one like it on the CPU or on CUDA.

No kernel runs in a dry run, so values matter only where host code reads them. That is so for
lengths, offsets and scales, which are small. A description keeps such values, and no weights.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto

import torch

from probe_matrix.calls.tensors import kind_of
from probe_matrix.core.keys import TensorKind
from probe_matrix.tracing.tracer.reading.inputs import scale_of
from probe_matrix.tracing.tracer.reading.tensors import is_inexact

ALIGNMENT = 16  # Kernels are chosen by the alignment of the data, in up to this many bytes.
_MAX_INTEGERS = 4096
_MAX_FLOATS = 64
_BY_COLUMN = ("torch.sparse_csc", "torch.sparse_bsc")


class Placement(Enum):
    """Where a dry run puts an argument."""

    DEVICE = auto()
    HOST = auto()
    WHERE_NEEDED = auto()  # The script can choose, so one place that works is enough.
    UNSURE = auto()  # It has to work in both places.


@dataclass(frozen=True, eq=False)
class TensorSpec:
    kind: TensorKind
    dtype: torch.dtype
    placement: Placement = Placement.DEVICE
    requires_grad: bool = False
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    offset: int = 0
    values: list[complex] | None = None  # Of the storage, from the first element to the last.
    is_conj: bool = False
    scale: float | None = None
    zero_point: int = 0
    axis: int = 0
    layout: torch.layout | None = None
    is_coalesced: bool = False
    # A sparse tensor's indices and values, a nested one's components, or scales and zero points.
    parts: tuple[TensorSpec, ...] = ()

    @property
    def span(self) -> int:
        """How many elements of storage lie between the first and the last."""
        if 0 in self.shape:
            return 0
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))

    @property
    def bytes(self) -> int:
        itemsize = torch.empty(0, dtype=self.dtype).element_size()
        return int(self.span * itemsize + sum(part.bytes for part in self.parts))


def spec_of(tensor: torch.Tensor, placement: Placement = Placement.DEVICE) -> TensorSpec:
    spec = TensorSpec(kind_of(tensor), tensor.dtype, placement, tensor.requires_grad)
    tensor = tensor.detach()
    if spec.kind is TensorKind.NESTED:
        return replace(spec, parts=tuple(map(spec_of, tensor.unbind())))

    spec = replace(spec, shape=tuple(tensor.shape), layout=tensor.layout)
    if spec.kind is TensorKind.SPARSE:
        parts = spec_of(tensor._indices()), spec_of(tensor._values())
        return replace(spec, parts=parts, is_coalesced=tensor.is_coalesced())
    if spec.kind is TensorKind.SPARSE_CSR:
        if str(tensor.layout) in _BY_COLUMN:
            indices = tensor.ccol_indices(), tensor.row_indices()
        else:
            indices = tensor.crow_indices(), tensor.col_indices()
        return replace(spec, parts=tuple(map(spec_of, (*indices, tensor.values()))))

    spec = replace(spec, strides=tensor.stride(), offset=tensor.storage_offset() % ALIGNMENT)
    if spec.kind is not TensorKind.QUANTIZED:
        return replace(spec, values=_few_values(tensor, spec.span), is_conj=tensor.is_conj())
    if scale_of(tensor) is not None:
        return replace(spec, scale=tensor.q_scale(), zero_point=tensor.q_zero_point())
    # Host code reads these, so all of their values are kept.
    channels = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    whole = tuple(replace(spec_of(part), values=part.tolist()) for part in channels)
    return replace(spec, parts=whole, axis=tensor.q_per_channel_axis())


def _few_values(tensor: torch.Tensor, span: int) -> list[complex] | None:
    limit = _MAX_FLOATS if is_inexact(tensor) else _MAX_INTEGERS
    if span <= limit:
        with suppress(RuntimeError):  # A Meta tensor has no values, and some dtypes no numbers.
            return list(tensor.as_strided((span,), (1,)).tolist())
    return None


def tensor_like(spec: TensorSpec, device: str) -> torch.Tensor:
    """Tensors with values are made on the CPU and moved, since only copies work on the device."""
    if spec.kind is TensorKind.DENSE:
        dense = _view(_storage(spec, device), spec)
        if spec.is_conj:
            return dense.conj()
        return dense
    if spec.kind is TensorKind.QUANTIZED:
        return _quantized(spec, device)
    parts = [tensor_like(part, "cpu") for part in spec.parts]
    if spec.kind is TensorKind.NESTED:
        return torch.nested.nested_tensor(parts).to(device)
    if spec.kind is TensorKind.SPARSE:
        sparse = torch.sparse_coo_tensor(*parts, spec.shape).to(device)
        return sparse._coalesced_(spec.is_coalesced)
    return torch.sparse_compressed_tensor(*parts, spec.shape, layout=spec.layout).to(device)


def _storage(spec: TensorSpec, device: str) -> torch.Tensor:
    if spec.values is not None:
        return torch.tensor([0] * spec.offset + spec.values, dtype=spec.dtype).to(device)
    length = spec.offset + spec.span
    if device == "cpu":
        return torch.zeros(length, dtype=spec.dtype, device=device)
    # Device memory that nothing writes to takes no real memory, however large the weights are.
    return torch.empty(length, dtype=spec.dtype, device=device)


def _view(storage: torch.Tensor, spec: TensorSpec) -> torch.Tensor:
    return storage.as_strided(spec.shape, spec.strides, spec.offset).detach()


def _quantized(spec: TensorSpec, device: str) -> torch.Tensor:
    if spec.scale is not None:
        storage = torch._empty_affine_quantized(
            [spec.offset + spec.span],
            scale=spec.scale,
            zero_point=spec.zero_point,
            dtype=spec.dtype,
            device=device,
        )
        return _view(storage, spec)
    scales, zero_points = (tensor_like(part, device) for part in spec.parts)
    return torch._empty_per_channel_affine_quantized(
        spec.shape,
        scales=scales,
        zero_points=zero_points,
        axis=spec.axis,
        dtype=spec.dtype,
        device=device,
    )

"""Packs a call so that another process can make it again: a pickle with no tensor in it.

It may refer only to PyTorch and the standard types, so that making the call again imports and runs
none of the script's code.
"""

from __future__ import annotations

import base64
import io
import pickle
from dataclasses import dataclass
from typing import Callable, NamedTuple, Union

import torch
from torch import nn

from probe_matrix.tracing.tracer.reading.calls import Kwargs
from probe_matrix.tracing.tracer.replaying.settings import TorchSettings
from probe_matrix.tracing.tracer.replaying.specs import Placement, TensorSpec, spec_of

_PACKAGES = ("torch", "builtins", "collections", "copyreg", "numpy", "probe_matrix")

Placed = Union[torch.Tensor, torch.device, torch.Generator]  # What is on some device.


class Payload(NamedTuple):
    target: str | nn.Module  # A name such as `torch.ops.aten.add.Tensor`, or a layer of PyTorch's.
    args: tuple[object, ...]
    kwargs: Kwargs
    settings: TorchSettings
    # An extension's operator that has no kernel for the device, so that this is all there is of it.
    schema: str | None = None


@dataclass(frozen=True, eq=False)
class DeviceSpec:
    """A `torch.device` or a `torch.Generator`, which a dry run replaces with one of its own."""

    placement: Placement
    is_generator: bool = False


ArgumentSpec = Union[TensorSpec, DeviceSpec]


def pack(payload: Payload, locate: Callable[[Placed], Placement]) -> str:
    """`locate` says where each tensor, device and generator belongs."""
    specs: dict[int, TensorSpec] = {}  # So that a tensor that is given twice has one spec.

    class Packer(pickle.Pickler):
        def persistent_id(self, value: object) -> ArgumentSpec | str | None:
            if isinstance(value, torch.Tensor):
                if id(value) not in specs:
                    specs[id(value)] = spec_of(value, locate(value))
                return specs[id(value)]
            if isinstance(value, (torch.device, torch.Generator)):
                return DeviceSpec(locate(value), isinstance(value, torch.Generator))
            if isinstance(value, (torch.memory_format, torch.layout)):
                return str(value)  # Older releases cannot pickle these.
            return None

    file = io.BytesIO()
    Packer(file, protocol=4).dump(payload)
    return base64.b64encode(file.getvalue()).decode()


def unpack(packed: str, create: Callable[[ArgumentSpec], object]) -> Payload:
    """`create` makes an argument from its spec. A tensor that was given twice is made once."""
    made: dict[ArgumentSpec, object] = {}

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, spec: ArgumentSpec | str) -> object:
            if isinstance(spec, str):
                return getattr(torch, spec.partition(".")[2])
            if spec not in made:
                made[spec] = create(spec)
            return made[spec]

        def find_class(self, module: str, name: str) -> object:
            if module.partition(".")[0] not in _PACKAGES:
                raise pickle.UnpicklingError(f"it needs {module}.{name}, which is not PyTorch's")
            return super().find_class(module, name)

    payload: Payload = Unpacker(io.BytesIO(base64.b64decode(packed))).load()
    return payload

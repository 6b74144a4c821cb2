"""Packs a call so that another process can make it again: a pickle with no tensor in it.

It may refer only to PyTorch and the standard types, so that making the call again imports and runs
none of the script's code.
"""

from __future__ import annotations

import base64
import io
import pickle
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple

import torch

from probe_matrix.tracing.tracer.settings import TorchSettings
from probe_matrix.tracing.tracer.specs import Placement, TensorSpec, describe

_PACKAGES = ("torch", "builtins", "collections", "copyreg", "numpy", "probe_matrix")


class Payload(NamedTuple):
    target: Any  # A name such as `torch.ops.aten.add.Tensor`, or one of PyTorch's layers.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    settings: TorchSettings
    # An extension's operator that has no kernel for the device, so that this is all there is of it.
    schema: str | None = None


@dataclass(frozen=True, eq=False)
class DeviceSpec:
    """A `torch.device` or a `torch.Generator`, which a dry run replaces with one of its own."""

    location: Placement
    is_generator: bool = False


def pack(payload: Payload, locate: Callable[[Any], Placement]) -> str:
    """`locate` says where each tensor, device and generator belongs."""
    specs: dict[int, TensorSpec] = {}

    class Packer(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                if id(value) not in specs:
                    specs[id(value)] = describe(value, locate(value))
                return specs[id(value)]
            if isinstance(value, (torch.device, torch.Generator)):
                return DeviceSpec(locate(value), isinstance(value, torch.Generator))
            # Older releases cannot pickle these.
            return str(value) if isinstance(value, (torch.memory_format, torch.layout)) else None

    file = io.BytesIO()
    Packer(file, protocol=4).dump(payload)
    return base64.b64encode(file.getvalue()).decode()


def unpack(packed: str, create: Callable[[Any], Any]) -> Payload:
    """`create` makes an argument from its spec. A tensor that was given twice is made once."""
    made: dict[Any, Any] = {}

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, spec: Any) -> Any:
            if isinstance(spec, str):
                return getattr(torch, spec.partition(".")[2])
            if spec not in made:
                made[spec] = create(spec)
            return made[spec]

        def find_class(self, module: str, name: str) -> Any:
            if module.partition(".")[0] not in _PACKAGES:
                raise pickle.UnpicklingError(f"it needs {module}.{name}, which is not PyTorch's")
            return super().find_class(module, name)

    payload: Payload = Unpacker(io.BytesIO(base64.b64decode(packed))).load()
    return payload

"""One way in which a model was called, kept so that the call can be made again later."""

from __future__ import annotations

import copy
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Hashable, Iterator, Mapping, NamedTuple, Sequence

import torch
from torch import nn

from probe_matrix.tracing.tracer.events import CallSite
from probe_matrix.tracing.tracer.reading.calls import Function
from probe_matrix.tracing.tracer.shared.copying import copy_of
from probe_matrix.tracing.tracer.shared.trees import model_items, named_leaves, tensors_in


class ModelInputs(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def copied_from(cls, args: Sequence[object], kwargs: Mapping[str, object]) -> ModelInputs:
        given = (tuple(args), dict(kwargs))
        try:
            # `deepcopy` would copy the whole data set that a batch is a view of.
            clones = {id(it): it.detach().clone() for it in tensors_in(given, model_items)}
            return cls(*copy.deepcopy(given, clones))
        except Exception:
            return cls(*copy_of(given))

    def copied(self) -> ModelInputs:
        return self.copied_from(self.args, self.kwargs)

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors_in((self.args, self.kwargs), model_items)

    def form(self) -> Hashable:
        """The same for calls that probably take one path: they differ only in sizes and numbers."""
        return tuple((path, _form_of(leaf)) for path, leaf in named_leaves(tuple(self)))

    def sizes(self) -> Hashable:
        """Among calls of one form, the same for those that one exported graph can serve."""
        return tuple(_size_of(leaf) for _, leaf in named_leaves(tuple(self)))


def _form_of(leaf: object) -> Hashable:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, leaf.dim(), leaf.layout, leaf.device
    if isinstance(leaf, (bool, str)):
        return leaf
    return type(leaf).__qualname__


def _size_of(leaf: object) -> Hashable:
    if isinstance(leaf, torch.Tensor) and not leaf.is_nested:
        return tuple(leaf.shape)
    if isinstance(leaf, (int, float)):
        return leaf
    return None


class _Function(nn.Module):  # type: ignore[misc]
    """The exporters take only modules."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function
        self.owner = getattr(function, "__self__", None)  # A method's module has the parameters.
        self.training = False

    def forward(self, *args: object, **kwargs: object) -> object:
        return self.function(*args, **kwargs)


@dataclass
class ModelRun:
    """It holds the model itself, which is copied only when it is tried."""

    model: Function
    place: CallSite  # Where it was called.
    inputs: list[ModelInputs]  # The first is traced. A second has the same sizes.
    training: tuple[bool, ...] = ()  # The mode of each of its modules at that time.
    autocast: dict[str, torch.dtype] = field(default_factory=dict)  # By type of device.
    grad_enabled: bool = True
    has_other_sizes: bool = False
    part_of: str | None = None  # The method of another module that called it: `Net.encode`.
    export_options: tuple[str, ...] = ()  # Those with which the script itself exported it.

    @classmethod
    def now(cls, model: Function, place: CallSite, inputs: ModelInputs) -> ModelRun:
        return cls(model, place, [inputs], modes_of(model), autocast_now(), torch.is_grad_enabled())

    @property
    def name(self) -> str:
        if isinstance(self.model, nn.Module):
            return type(self.model).__name__
        return str(getattr(self.model, "__qualname__", type(self.model).__name__))

    @property
    def is_training(self) -> bool:
        return any(self.training)

    def fresh_model(self) -> nn.Module:
        """A copy, in the mode in which it was called. Its buffers are its own to change."""
        model = copy_of(self.model)
        modules = _modules_of(model)
        if len(modules) == len(self.training):
            for module, training in zip(modules, self.training):
                module.training = training
        if isinstance(model, nn.Module):
            return model
        return _Function(model)

    @contextmanager
    def settings(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(self.grad_enabled))
            for device, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(device, dtype))
            yield


def uncompiled(model: Any) -> Any:
    """What was passed to `torch.compile`, or else the model itself."""
    if isinstance(model, nn.Module):
        return model._modules.get("_orig_mod", model)
    while hasattr(model, "_torchdynamo_orig_callable"):
        model = model._torchdynamo_orig_callable
    return model


def modes_of(model: Function) -> tuple[bool, ...]:
    # A frozen TorchScript module has no such attribute.
    return tuple(getattr(module, "training", False) for module in _modules_of(model))


def _modules_of(model: Function) -> list[nn.Module]:
    owner = getattr(model, "__self__", model)
    if isinstance(owner, nn.Module):
        return list(owner.modules())
    return []


def autocast_now() -> dict[str, torch.dtype]:
    if hasattr(torch, "get_autocast_dtype"):
        devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        return {device: torch.get_autocast_dtype(device) for device in devices}
    dtypes = {}
    if torch.is_autocast_cpu_enabled():
        dtypes["cpu"] = torch.get_autocast_cpu_dtype()
    if torch.is_autocast_enabled():
        dtypes["cuda"] = torch.get_autocast_gpu_dtype()
    return dtypes

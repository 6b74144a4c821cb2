"""Handles a model that comes from `prepare` or `prepare_qat`, with observers of its own."""

from __future__ import annotations

from torch import nn
from torch.ao import quantization

from probe_matrix.mending.attention import correct_attention
from probe_matrix.mending.layers import swapped
from probe_matrix.mending.samples import copy_to_cpu

_OBSERVER_NAMES = ("activation_post_process", "weight_fake_quant")  # FX adds a number to them.
_OBSERVERS = (quantization.ObserverBase, quantization.FakeQuantizeBase)


def is_prepared(model: nn.Module) -> bool:
    return any(_observer_names(layer) for layer in model.modules())


def is_calibrated(prepared: nn.Module) -> bool:
    """Whether its observers have seen data. That cannot be told of one that keeps no range."""
    # A fake quantizer holds an observer, and that inner one has the range.
    observers = [
        layer
        for layer in prepared.modules()
        if isinstance(layer, _OBSERVERS) and not layer._modules
    ]
    if not all(hasattr(observer, "min_val") for observer in observers):
        return False
    return any(observer.min_val.isfinite().any() for observer in observers)


def without_observers(prepared: nn.Module) -> nn.Module:
    """The float model that a prepared one was made from, with its present weights."""
    model = copy_to_cpu(prepared)
    for layer in list(model.modules()):
        # An FX graph or a FloatFunctional calls its observers itself, so something has to stay.
        for name in _observer_names(layer):
            layer._modules[name] = nn.Identity()
        _remove_observer_hooks(layer)
    correct_attention(model)
    trained = [layer for layer in model.modules() if hasattr(layer, "weight_fake_quant")]
    return swapped(model, {layer: layer.to_float() for layer in trained}).eval()


def _remove_observer_hooks(layer: nn.Module) -> None:
    for hooks in (layer._forward_hooks, layer._forward_pre_hooks):
        for key, hook in list(hooks.items()):
            if getattr(hook, "__name__", "").startswith("_observer_forward"):
                del hooks[key]
                layer._modules.pop("activation_post_process", None)


def _observer_names(layer: nn.Module) -> list[str]:
    """A FloatFunctional has an Identity as its observer until it is prepared."""
    return [
        name
        for name, child in layer._modules.items()
        if name.startswith(_OBSERVER_NAMES) and not isinstance(child, nn.Identity)
    ]

"""The module that `mend` returns."""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any, Callable

import torch
from torch import nn

from probe_matrix.mending.calibration import Calibration, Repairs
from probe_matrix.mending.repairing import Repairing
from probe_matrix.mending.report import MendReport
from probe_matrix.mending.sites import Stack
from probe_matrix.mending.weights import (
    is_converted_layer,
    packed_weight,
    restore_float_interface,
)


class Mended(nn.Module):  # type: ignore[misc]
    """Runs `module` with its calls repaired. Other attributes and methods are those of `module`."""

    mend_report: MendReport

    def __init__(self, module: Any, repairs: Repairs | None = None, dequantize: bool = True):
        super().__init__()
        self.module = module
        self._repairs = repairs
        self._dequantize = dequantize
        self._calibration: Calibration | None = None
        self._moves_inputs = False
        self._casts_inputs = False
        self.eval()
        self._index()

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self.module, *args, **kwargs)

    def _run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._moves_inputs or self._casts_inputs:
            args, kwargs = self._on_cpu((args, kwargs))
        if self._repairs is None:
            return function(*args, **kwargs)
        # A mode belongs to one thread, and this one to one call, so calls do not share any state.
        stack = Stack(self._paths, sys._getframe())
        mode = Repairing(self._repairs, stack, self._by_path, self._calibration)
        with mode:
            output = function(*args, **kwargs)
        return mode.finish(output, self._dequantize)

    def _on_cpu(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            cast = self._casts_inputs and value.is_floating_point()
            return value.cpu().float() if cast else value.cpu()
        if isinstance(value, dict):
            return type(value)({name: self._on_cpu(item) for name, item in value.items()})
        if isinstance(value, (list, tuple)):
            return getattr(value, "_make", type(value))([self._on_cpu(item) for item in value])
        return value

    def _index(self) -> None:
        self._by_path = dict(self.module.named_modules())
        self._paths = {id(layer): path for path, layer in self._by_path.items()}
        # Held, so that no other object gets their ids when `load_state_dict` replaces them.
        self._packed = {path: packed_weight(layer) for path, layer in self._by_path.items()}
        self._paths.update(
            {id(each): path for path, each in self._packed.items() if each is not None}
        )
        restore_float_interface(self.module)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "module":
                raise
        found = getattr(self.module, name)
        return functools.partial(self._run, found) if inspect.ismethod(found) else found

    def get_extra_state(self) -> dict[str, Any]:
        sites = self._repairs.sites if self._repairs else {}
        return {name: dict(site.qparams) for name, site in sites.items() if site.qparams}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if state.keys() != self.get_extra_state().keys():
            raise RuntimeError(
                "this state_dict is from a model that was mended in another way. Save and load the"
                " whole model instead, with torch.save(model, path)."
            )
        for name, qparams in state.items():
            assert self._repairs is not None
            self._repairs.sites[name].qparams = dict(qparams)
        restore_float_interface(self.module)

    def __getstate__(self) -> dict[str, Any]:
        layers = [layer for layer in self.module.modules() if is_converted_layer(layer)]
        state = {name: value for name, value in vars(self).items() if name not in _NOT_SAVED}
        # First, so that the layers are whole before an FX graph that holds them is rebuilt.
        return {"_layers": _Completed(layers), **state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != "_layers"})
        self._index()


_NOT_SAVED = ("_by_path", "_paths", "_packed", "_compiled_call_impl")


class _Completed:
    """A quantized convolution is unpickled without the fields that every module needs."""

    def __init__(self, layers: list[Any]) -> None:
        self._layers = layers

    def __reduce__(self) -> Any:
        return complete_layers, (self._layers,)


def complete_layers(layers: list[Any]) -> None:
    for layer in layers:
        if "_modules" not in vars(layer):
            vars(layer).update({**vars(nn.Module()), **vars(layer)})

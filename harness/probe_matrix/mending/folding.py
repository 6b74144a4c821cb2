"""Finds the layers that can be fused by watching a float model run, and fuses them.

`fuse_modules` has to be told the names, and removes the ReLU, which a model may use more than once.
Here the ReLU stays, and the batch norm leaves a marker, so that `repairing` can check at run time
that they really come next.
"""

from __future__ import annotations

import sys
import weakref
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Callable, Iterable, NamedTuple

import torch
from torch import nn
from torch.ao import quantization
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

from probe_matrix.mending.calls import ModelCall, describe_function, is_quantized
from probe_matrix.mending.equivalents import METADATA

_NORM_AFTER = {nn.Conv1d: nn.BatchNorm1d, nn.Conv2d: nn.BatchNorm2d, nn.Conv3d: nn.BatchNorm3d}
_RELU, _OTHER = "a ReLU", "another call"  # Uses of a tensor, besides the path of a batch norm.


class Fold(NamedTuple):
    """What is fused into a layer: the path of a batch norm, a ReLU, or both."""

    norm: str | None
    relu: bool


def folded_norm(tensor: Any, marker: FoldedNorm) -> Any:
    return tensor


class FoldedNorm(nn.Module):  # type: ignore[misc]
    """Takes the place of a batch norm that is now part of the layer before it."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.norm = norm
        self.eval()

    def forward(self, tensor: Any) -> Any:
        if has_torch_function((tensor,)):
            return handle_torch_function(folded_norm, (tensor,), tensor, self)
        return tensor

    def inverse(self, tensor: Any) -> Any:
        shape = (1, -1) + (1,) * (tensor.dim() - 2)
        zeros = torch.zeros_like(self.norm.running_mean).view(shape)
        shift = self.norm(zeros)
        return ((tensor - shift) / (self.norm(zeros + 1) - shift)).nan_to_num(0.0, 0.0, 0.0)


@dataclass
class Dataflow:
    """What one forward pass of a float model did."""

    path: set[Any] = field(default_factory=set)  # The lines and the parameters that it used.
    runs: Counter[str] = field(default_factory=Counter)
    uses: defaultdict[str, set[frozenset[str]]] = field(default_factory=lambda: defaultdict(set))
    quantized: bool = False


def watch(model: Any, run: Callable[[Any], Any]) -> tuple[Any, Dataflow]:
    """The output of `run(model)`, and what happened on the way."""
    watcher = _Watcher()
    with ExitStack() as stack:
        for path, layer in model.named_modules():
            if not layer._modules and not isinstance(layer, torch.jit.ScriptModule):
                stack.callback(layer.register_forward_hook(watcher.hook(path)).remove)
                watcher.norms[id(getattr(layer, "running_mean", layer))] = path
        output = run(watcher.watching(model))
    for path, tensor, uses in watcher.results:
        kept = tensor() is not None and id(tensor()) in watcher.followed
        watcher.flow.uses[path].add(frozenset({*uses, _OTHER} if kept else uses))
    return output, watcher.flow


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.flow = Dataflow()
        self.norms: dict[int, str] = {}
        self.results: list[tuple[str, weakref.ref[Any], set[str]]] = []
        self.followed: dict[int, tuple[weakref.ref[Any], set[str]]] = {}

    def watching(self, model: Any) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            with self:
                return model(*args, **kwargs)

        return run

    def hook(self, path: str) -> Callable[..., None]:
        def note(layer: Any, inputs: Any, output: Any) -> None:
            self.flow.runs[path] += 1
            followed = type(layer) in (*_NORM_AFTER, *_NORM_AFTER.values(), nn.Linear)
            if followed and isinstance(output, torch.Tensor):
                self.results.append((path, weakref.ref(output), set()))
                self.followed[id(output)] = self.results[-1][1:]

        return note

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = ModelCall(func, describe_function(func), args, kwargs or {})
        if call.about.name in METADATA:
            return call.run()
        caller = sys._getframe(1)
        while caller.f_back and caller.f_code.co_filename.endswith(("overrides.py", "ional.py")):
            caller = caller.f_back
        self.flow.path.add((caller.f_code, caller.f_lineno, call.about.name))
        use = _RELU if call.about.plain_name == "relu" else _OTHER
        if call.about.name == "batch_norm":
            use = self.norms.get(id(args[1]), _OTHER) if len(args) > 1 else _OTHER
        for value in call.values:
            if isinstance(value, nn.Parameter):
                self.flow.path.add(id(value))
            tensor, uses = self.followed.get(id(value), (None, set()))
            if tensor is not None and tensor() is value:
                uses.add(use)
                if call.target is value:
                    del self.followed[id(value)]
        result = call.run()
        self.flow.quantized |= any(map(is_quantized, [result, *call.values]))
        return result


def find_folds(model: Any, flows: Iterable[Dataflow]) -> dict[str, Fold]:
    """For each layer, what was the only user of its result in every pass."""
    runs: Counter[str] = Counter()
    uses: defaultdict[str, set[frozenset[str]]] = defaultdict(set)
    for flow in flows:
        runs.update(flow.runs)
        for path, seen in flow.uses.items():
            uses[path] |= seen
    layers, folds = dict(model.named_modules()), {}
    only = {path: min(min(seen)) for path, seen in uses.items() if [*map(len, seen)] == [1]}
    for path, use in only.items():
        kind, norm = type(layers[path]), layers.get(use)
        if kind not in (*_NORM_AFTER, nn.Linear):
            continue
        if use == _RELU:
            folds[path] = Fold(None, True)
        elif type(norm) is _NORM_AFTER.get(kind) and runs[use] == runs[path] and is_plain(norm):
            folds[path] = Fold(use, only.get(use) == _RELU)
    return folds


def is_plain(layer: Any) -> bool:
    """Whether a layer has no hooks, which a replacement would lose."""
    return not (layer._forward_hooks or layer._forward_pre_hooks)


def fused(layer: Any, norm: Any, relu: bool) -> Any:
    parts = [layer, *([norm] if norm is not None else []), *([nn.ReLU()] if relu else [])]
    names = [str(index) for index in range(len(parts))]
    return quantization.fuse_modules(nn.Sequential(*parts).eval(), [names])[0]

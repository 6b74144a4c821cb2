"""Finds the layers that can be fused from what a float model did, and fuses them.

`fuse_modules` has to be told the names, and removes the ReLU, which a model may use more than once.
Here the ReLU stays, and the batch norm leaves a marker, a `FoldedNorm`, so that `fusions` can check
at run time that they really come next.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Sequence

import torch
from torch import nn
from torch.ao import quantization

from probe_matrix.mending.dataflow import NORM_AFTER, Dataflow, ResultUse, UsedBy
from probe_matrix.mending.repairs import Fold


def find_folds(model: nn.Module, flows: Sequence[Dataflow]) -> dict[str, Fold]:
    """What can be fused into each convolution and linear layer, by its path."""
    layers = dict(model.named_modules())
    runs: Counter[str] = Counter()
    for flow in flows:
        runs.update(flow.runs)
    sole_uses = _sole_uses(flows)
    folds = {}
    for path, use in sole_uses.items():
        kind = type(layers[path])
        if kind not in (*NORM_AFTER, nn.Linear):
            continue
        if use is UsedBy.RELU:
            folds[path] = Fold(norm=None, relu=True)
        elif isinstance(use, str):
            norm = layers[use]
            serves_no_other_layer = runs[use] == runs[path]
            if type(norm) is NORM_AFTER.get(kind) and serves_no_other_layer and has_no_hooks(norm):
                folds[path] = Fold(norm=use, relu=sole_uses.get(use) is UsedBy.RELU)
    return folds


def _sole_uses(flows: Sequence[Dataflow]) -> dict[str, ResultUse]:
    """The layers whose every result had one use, and the same in every pass."""
    seen: dict[str, set[frozenset[ResultUse]]] = defaultdict(set)
    for flow in flows:
        for path, uses_by_result in flow.uses.items():
            seen[path] |= uses_by_result
    sole = {}
    for path, uses_by_result in seen.items():
        uses, *other_uses = uses_by_result
        if len(uses) == 1 and not other_uses:
            (sole[path],) = uses
    return sole


def has_no_hooks(layer: nn.Module) -> bool:
    """A layer that is fused or converted would lose them."""
    return not (layer._forward_hooks or layer._forward_pre_hooks)


def fused(layer: nn.Module, norm: nn.Module | None, relu: bool) -> nn.Module:
    parts = [layer]
    if norm is not None:
        parts.append(norm)
    if relu:
        parts.append(nn.ReLU())
    names = [str(index) for index in range(len(parts))]
    return quantization.fuse_modules(nn.Sequential(*parts).eval(), [names])[0]


def folded_norm(tensor: torch.Tensor, marker: nn.Module) -> torch.Tensor:
    """The call by which a function mode sees that the model has reached a marker."""
    return tensor


def before_norm(tensor: torch.Tensor, marker: nn.Module | None) -> torch.Tensor:
    """Undoes the marker's batch norm, if there is one. It scales and shifts each channel."""
    if marker is None:
        return tensor
    per_channel = (1, -1) + (1,) * (tensor.dim() - 2)
    zeros = torch.zeros_like(marker.norm.running_mean).view(per_channel)
    shift = marker.norm(zeros)
    scale = marker.norm(zeros + 1) - shift
    return ((tensor - shift) / scale).nan_to_num(0.0, 0.0, 0.0)  # A scale may be zero.

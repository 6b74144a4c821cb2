"""Walks the autograd graph."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Iterable

import torch

if TYPE_CHECKING:
    from torch.autograd.graph import Node


def gradient_nodes(tensors: Iterable[torch.Tensor]) -> list[Node]:
    """The nodes that made `tensors`."""
    nodes = []
    for tensor in tensors:
        # Autograd refuses this for some views whose base was modified.
        with suppress(RuntimeError):
            nodes.append(tensor.grad_fn)
    return [node for node in nodes if node is not None]


def nodes_in_graph(roots: Iterable[torch.Tensor]) -> list[Node]:
    """The nodes, such as a `MulBackward0`, that a backward pass from `roots` runs."""
    waiting = gradient_nodes(roots)
    seen = dict.fromkeys(waiting)
    while waiting:
        for node, _ in waiting.pop().next_functions:
            if node is not None and node not in seen:
                seen[node] = None
                waiting.append(node)
    return list(seen)

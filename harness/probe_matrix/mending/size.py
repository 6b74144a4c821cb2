"""Measures a model's size by saving it, since packed weights are neither parameters nor buffers."""

from __future__ import annotations

import torch
from torch import nn


def saved_bytes(model: nn.Module) -> int:
    """The size of the file that `torch.save(model.state_dict())` writes."""
    counter = _ByteCounter()
    torch.save(model.state_dict(), counter)
    return counter.total


class _ByteCounter:
    """A file that keeps nothing, so that a large model is not held in memory twice."""

    total = 0

    def write(self, data: bytes) -> int:
        self.total += len(data)
        return len(data)

    def flush(self) -> None:
        pass

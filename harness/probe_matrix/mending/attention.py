"""Replaces the attention layer that `prepare` and `convert` put in, which has two faults.

With `batch_first=True` it mixes up its heads, without an error. It also refuses `is_causal`, which
a transformer's layers pass along with a causal mask.
"""

from __future__ import annotations

import torch
from torch import nn
from torch.ao.nn import quantizable, quantized

from probe_matrix.calls.dialect import release_of
from probe_matrix.mending.saved import ObservedAttention, QuantizedAttention

_CORRECTED = {
    quantized.MultiheadAttention: QuantizedAttention,
    quantizable.MultiheadAttention: ObservedAttention,
}


def correct_attention(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) in _CORRECTED:
            layer.__class__ = _CORRECTED[type(layer)]
            # A transformer's layer reads these to decide on its fast path, which they rule out.
            layer.in_proj_weight = layer.in_proj_bias = None


def attention_notes(model: nn.Module) -> tuple[str, ...]:
    """What the report has to say about the layers that were replaced."""
    corrected = {
        path: layer
        for path, layer in model.named_modules()
        if isinstance(layer, (QuantizedAttention, ObservedAttention))
    }
    if corrected and release_of(torch.__version__) < (2, 0):
        return (
            "This torch's prepare forgets batch_first=True in a MultiheadAttention. If yours had"
            " it, the results are wrong: give mend the float model instead.",
        )
    reordered = ", ".join(path for path, layer in corrected.items() if layer.batch_first)
    if not reordered:
        return ()
    return (
        "With batch_first=True, torch's quantized MultiheadAttention mixes up its heads. These"
        f" layers now get the sequence first, which gives the right result: {reordered}.",
    )

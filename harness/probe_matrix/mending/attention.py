"""Works around two faults of the attention layer that `prepare` and `convert` put in.

With `batch_first=True` it mixes up its heads, without an error. It also refuses `is_causal`, which
a transformer's layers pass along with a causal mask.
"""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch.ao.nn import quantizable, quantized

from probe_matrix.calls.dialect import release_of


class _SequenceFirst:
    batch_first: bool

    def forward(self, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("attn_mask") is not None:
            kwargs.pop("is_causal", None)
        forward = quantizable.MultiheadAttention.forward
        if not self.batch_first:
            return forward(self, query, key, value, *args, **kwargs)
        twin = copy.copy(self)  # Other threads may be using this layer.
        twin.batch_first = False
        inputs = [each.transpose(0, 1) for each in (query, key, value)]
        output, weights = forward(twin, *inputs, *args, **kwargs)
        return output.transpose(0, 1), weights


class QuantizedAttention(_SequenceFirst, quantized.MultiheadAttention):  # type: ignore[misc]
    pass


class ObservedAttention(_SequenceFirst, quantizable.MultiheadAttention):  # type: ignore[misc]
    pass


_CORRECTED = {
    quantized.MultiheadAttention: QuantizedAttention,
    quantizable.MultiheadAttention: ObservedAttention,
}


def correct_attention(model: Any) -> None:
    for layer in model.modules():
        if type(layer) in _CORRECTED:
            layer.__class__ = _CORRECTED[type(layer)]
            # A transformer's layer reads these to decide on its fast path, which they rule out.
            layer.in_proj_weight = layer.in_proj_bias = None


def attention_notes(model: Any) -> tuple[str, ...]:
    layers = {
        path: each for path, each in model.named_modules() if isinstance(each, _SequenceFirst)
    }
    if layers and release_of(torch.__version__) < (2, 0):
        return (
            "This torch's prepare forgets batch_first=True in a MultiheadAttention. If yours had"
            " it, the results are wrong: give mend the float model instead.",
        )
    reordered = ", ".join(path for path, layer in layers.items() if layer.batch_first)
    note = (
        "With batch_first=True, torch's quantized MultiheadAttention mixes up its heads. These"
        f" layers now get the sequence first, which gives the right result: {reordered}."
    )
    return (note,) if reordered else ()

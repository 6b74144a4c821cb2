"""Ranks a float model's layers by how much noise quantizing each one adds to the output.

One layer at a time is rounded within the float model. That takes one run for each layer, where
really quantizing it would take a calibration.
"""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from typing import Iterator

import torch
from torch import nn

from probe_matrix.mending.accuracy import outputs_of, sqnr
from probe_matrix.mending.entries import Route
from probe_matrix.mending.folding import find_folds
from probe_matrix.mending.job import MendJob
from probe_matrix.mending.layers import layers_for, with_linear_layers
from probe_matrix.mending.repairs import Fold
from probe_matrix.mending.tensors import is_float, quantized_to_fit
from probe_matrix.tracing.tracer.shared.trees import update_tensors

_NOTHING_FUSED = Fold(norm=None, relu=False)


def most_sensitive_first(route: Route, job: MendJob) -> list[str]:
    model = with_linear_layers(job.model)
    samples = job.samples[:1]
    folds = find_folds(model, job.flows)
    expected = outputs_of(model, samples, watched=True)
    accuracies = {}
    for path in job.progress.each(f"{route}: finding sensitive layers", layers_for(route, job)):
        layer = model.get_submodule(path)
        with ExitStack() as stack:
            stack.enter_context(_rounded_weights(layer))
            stack.callback(layer.register_forward_pre_hook(_round_input).remove)
            if route.is_static:  # A dynamic layer's output is float.
                fold = folds.get(path, _NOTHING_FUSED)
                # The output is rounded after all that would be fused into the layer.
                last = model.get_submodule(fold.norm or path)
                hook = _round_output_after_relu if fold.relu else _round_output
                stack.callback(last.register_forward_hook(hook).remove)
            accuracies[path] = sqnr(expected, outputs_of(model, samples, watched=True))
    return sorted(accuracies, key=accuracies.__getitem__)


@contextmanager
def _rounded_weights(layer: nn.Module) -> Iterator[None]:
    """To eight bits, with a scale for each output channel. A bias stays as it is."""
    weights = [(weight, weight.data) for weight in layer.parameters() if weight.dim() > 1]
    for weight, exact in weights:
        scales = (exact.flatten(1).abs().amax(1) / 127).clamp(min=1e-12)
        zeros = torch.zeros(len(scales), dtype=torch.int32)
        weight.data = torch.fake_quantize_per_channel_affine(exact, scales, zeros, 0, -128, 127)
    try:
        yield
    finally:
        for weight, exact in weights:
            weight.data = exact


def _rounded(tensor: torch.Tensor) -> torch.Tensor:
    if not is_float(tensor):
        return tensor
    return quantized_to_fit(tensor).dequantize()


def _round_input(layer: nn.Module, inputs: object) -> object:
    return update_tensors(_rounded, inputs)


def _round_output(layer: nn.Module, inputs: object, output: object) -> object:
    return update_tensors(_rounded, output)


def _round_output_after_relu(layer: nn.Module, inputs: object, output: torch.Tensor) -> object:
    return _rounded(output.relu())

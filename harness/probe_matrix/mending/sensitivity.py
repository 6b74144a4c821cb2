"""Ranks a float model's layers by how much noise quantizing each one adds to the output."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from typing import Any, Iterator

import torch

from probe_matrix.mending.calls import is_float, map_tensors, quantized_to_fit
from probe_matrix.mending.folding import find_folds
from probe_matrix.mending.measuring import outputs_of, sqnr
from probe_matrix.mending.report import Route
from probe_matrix.mending.routes import Job, layers_for, with_linear_layers


def most_sensitive_first(route: Route, job: Job) -> list[str]:
    """Rounds one layer at a time in the float model, which needs no calibration for each."""
    model, samples = with_linear_layers(job.model), job.samples[:1]
    static = route in (Route.FX, Route.EAGER)
    folds = find_folds(model, job.flows)
    expected = outputs_of(model, samples, watched=True)
    scores = {}
    for path in job.progress.each(f"{route}: finding sensitive layers", layers_for(route, job)):
        layer, fold = model.get_submodule(path), folds.get(path)
        with ExitStack() as stack:
            stack.enter_context(_rounded_weights(layer))
            stack.callback(layer.register_forward_pre_hook(_round_input).remove)
            if static:
                last = model.get_submodule(fold.norm) if fold and fold.norm else layer
                hook = _round_positive_output if fold and fold.relu else _round_output
                stack.callback(last.register_forward_hook(hook).remove)
            scores[path] = sqnr(expected, outputs_of(model, samples, watched=True))
    return sorted(scores, key=scores.__getitem__)


@contextmanager
def _rounded_weights(layer: Any) -> Iterator[None]:
    weights = [(each, each.data) for each in layer.parameters() if each.dim() > 1]
    for weight, exact in weights:
        scales = (exact.flatten(1).abs().amax(1) / 127).clamp(min=1e-12)
        zeros = torch.zeros(len(scales), dtype=torch.int32)
        weight.data = torch.fake_quantize_per_channel_affine(exact, scales, zeros, 0, -128, 127)
    try:
        yield
    finally:
        for weight, exact in weights:
            weight.data = exact


def _rounded(value: Any) -> Any:
    return map_tensors(lambda x: quantized_to_fit(x).dequantize() if is_float(x) else x, value)


def _round_input(layer: Any, inputs: Any) -> Any:
    return _rounded(inputs)


def _round_output(layer: Any, inputs: Any, output: Any) -> Any:
    return _rounded(output)


def _round_positive_output(layer: Any, inputs: Any, output: Any) -> Any:
    return _rounded(output.relu())

"""Fits a model's call to a transform, which takes a module and positional arguments.

An exporter or the compiler gets the model's own arguments and results, since it may refuse their
types. The other transforms are about tensors alone, so they get those, whatever holds them.
"""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import nn

from probe_matrix.checks.transforms.subject import Subject
from probe_matrix.core.transforms import DERIVATIVES, Transform
from probe_matrix.tracing.tracer.shared.trees import model_items, tensors_in, update_tensors
from probe_matrix.tracing.tracer.transforming.runs import ModelInputs

_CONSTANTS = (type(None), bool, int, float, str)  # A tracer writes these into its graph.


def subject_of(model: nn.Module, inputs: Sequence[ModelInputs], transform: Transform) -> Subject:
    if transform in (Transform.VMAP, *DERIVATIVES):
        return Subject(_OfTensors(model, inputs[0]), [tuple(each.tensors) for each in inputs])
    arguments = [tuple(it for it in _values(each) if not _is_constant(it)) for each in inputs]
    if not inputs[0].kwargs and len(arguments[0]) == len(inputs[0].args):
        return Subject(model, arguments)
    return Subject(_Positional(model, inputs[0]), arguments)


def _values(inputs: ModelInputs) -> list[Any]:
    return [*inputs.args, *inputs.kwargs.values()]


def _is_constant(value: object) -> bool:
    return type(value) in _CONSTANTS


class _Positional(nn.Module):  # type: ignore[misc]
    """Its `forward` is plain enough for Dynamo to read."""

    def __init__(self, model: nn.Module, example: ModelInputs) -> None:
        super().__init__()
        self.model = model
        self.training = getattr(model, "training", False)
        values = _values(example)
        self._names = (None,) * len(example.args) + tuple(example.kwargs)
        self._is_given = tuple(not _is_constant(value) for value in values)
        self._constants = tuple(value if _is_constant(value) else None for value in values)

    def forward(self, *given: object) -> object:
        args, kwargs, used = [], {}, 0
        for name, is_given, value in zip(self._names, self._is_given, self._constants):
            if is_given:
                value = given[used]
                used += 1
            if name is None:
                args.append(value)
            else:
                kwargs[name] = value
        return self.model(*args, **kwargs)


class _OfTensors(nn.Module):  # type: ignore[misc]
    def __init__(self, model: nn.Module, example: ModelInputs) -> None:
        super().__init__()
        self.model = model
        self._example = example

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        given = iter(tensors)
        args, kwargs = update_tensors(lambda _: next(given), tuple(self._example.copied()))
        return tensors_in(self.model(*args, **kwargs), model_items)

"""Fits a model's call to a transform, which takes a module and positional arguments.

An exporter or the compiler gets the model's own arguments and results, since it may refuse their
types. The other transforms are about tensors alone, so they get those, whatever holds them.
"""

from __future__ import annotations

from typing import Any, Iterator, Mapping, Sequence, Tuple

import torch
from torch import nn

from probe_matrix.checks.transforms.subject import ModelSubject, copied, leaves
from probe_matrix.core.transforms import DERIVATIVES, Transform
from probe_matrix.tracing.tracer.shared.trees import model_items, tensors_in, update_tensors
from probe_matrix.tracing.tracer.transforming.runs import ModelInputs

_Path = Tuple[
    Tuple[bool, Any], ...
]  # For each level, whether its key is an attribute, and the key.
_CONSTANTS = (type(None), bool, int, float, str)  # A tracer writes these into its graph.


def subject_of(
    model: nn.Module, inputs: Sequence[ModelInputs], transform: Transform
) -> ModelSubject:
    if transform in (Transform.VMAP, *DERIVATIVES):
        return ModelSubject(_OfTensors(model, inputs[0]), [tuple(each.tensors) for each in inputs])
    arguments = [tuple(it for it in _values(each) if not _is_constant(it)) for each in inputs]
    has_constants = len(arguments[0]) < len(inputs[0].args)
    # The ONNX exporter would take a dict at the end for the keyword arguments.
    has_dict = any(isinstance(value, dict) for value in arguments[0])
    if inputs[0].kwargs or has_constants or has_dict:
        model = _Positional(model, inputs[0])
        arguments = [(each,) for each in arguments]
    subject = ModelSubject(model, arguments)
    if transform is Transform.COMPILE:
        return _with_visible_results(subject)
    return subject


def _with_visible_results(subject: ModelSubject) -> ModelSubject:
    """Dynamo lets a model return a dataclass, whose tensors have to be compared too."""
    with subject.keeping_buffers():
        output = subject.model(*copied(subject.inputs[0]))
    paths = tuple(_paths_to_tensors(output))
    if len(paths) <= sum(map(torch.is_tensor, leaves(output))):
        return subject
    return subject._replace(model=_Picking(subject.model, paths))


def _paths_to_tensors(value: object) -> Iterator[_Path]:
    if isinstance(value, torch.Tensor):
        yield ()
    is_attribute = not isinstance(value, (Mapping, list, tuple))
    for key, item in model_items(value) or ():
        for rest in _paths_to_tensors(item):
            yield ((is_attribute, key), *rest)


def _values(inputs: ModelInputs) -> list[Any]:
    return [*inputs.args, *inputs.kwargs.values()]


def _is_constant(value: object) -> bool:
    return type(value) in _CONSTANTS


class _Positional(nn.Module):  # type: ignore[misc]
    """It takes one tuple. Its `forward` is plain enough for Dynamo to read."""

    def __init__(self, model: nn.Module, example: ModelInputs) -> None:
        super().__init__()
        self.model = model
        self.training = getattr(model, "training", False)
        values = _values(example)
        self._names = (None,) * len(example.args) + tuple(example.kwargs)
        self._is_given = tuple(not _is_constant(value) for value in values)
        self._constants = tuple(value if _is_constant(value) else None for value in values)

    def forward(self, given: tuple[object, ...]) -> object:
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


class _Picking(nn.Module):  # type: ignore[misc]
    def __init__(self, model: nn.Module, paths: tuple[_Path, ...]) -> None:
        super().__init__()
        self.model = model
        self._paths = paths

    def forward(self, *given: object) -> list[torch.Tensor]:
        output, tensors = self.model(*given), []
        for path in self._paths:
            value = output
            for is_attribute, key in path:
                value = getattr(value, key) if is_attribute else value[key]
            tensors.append(value)
        return tensors


class _OfTensors(nn.Module):  # type: ignore[misc]
    def __init__(self, model: nn.Module, example: ModelInputs) -> None:
        super().__init__()
        self.model = model
        self._example = example

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        given = iter(tensors)
        args, kwargs = update_tensors(lambda _: next(given), tuple(self._example.copied()))
        return tensors_in(self.model(*args, **kwargs), model_items)

"""Makes a model in which the calls of some lines are not made, but return their eager results.

A transform stops at its first failure. With every other suspect pinned in this way, it gets as far
as the one that is left, and says in its own words whether that stops it. With all the known
failures pinned, it says whether any other remains.
"""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from typing import Any, Collection, NamedTuple

import torch
from torch import nn

from probe_matrix.core.transforms import Transform
from probe_matrix.tracing.tracer.reading.calls import Args, Function, Kwargs
from probe_matrix.tracing.tracer.shared.trees import map_leaves, model_items, tensors_in
from probe_matrix.tracing.tracer.transforming.interception import CallLine, handling_calls
from probe_matrix.tracing.tracer.transforming.runs import ModelInputs
from probe_matrix.tracing.tracer.transforming.steps import as_if_traced


class _Result(NamedTuple):
    value: Any
    is_in_place: bool  # The call returned its first argument.


class EagerResults:
    """Holds what each call of some lines returned, in order."""

    def __init__(self, lines: Collection[CallLine]) -> None:
        self.by_line: dict[CallLine, list[_Result]] = defaultdict(list)
        self._lines = lines

    def record(self, model: nn.Module, inputs: ModelInputs, transform: Transform) -> None:
        with as_if_traced(transform), handling_calls(self._keep):
            model(*inputs.args, **inputs.kwargs)

    def _keep(self, function: Function, args: Args, kwargs: Kwargs) -> object:
        result = function(*args, **kwargs)
        line = CallLine.of(function)
        if line in self._lines:
            is_in_place = bool(args) and result is args[0]
            self.by_line[line].append(_Result(map_leaves(_copy, result), is_in_place))
        return result

    def __deepcopy__(self, memo: object) -> EagerResults:
        return self


class PinnedModel(nn.Module):  # type: ignore[misc]
    """With `tied`, a pinned tensor seems to depend on the inputs, as the real one did."""

    def __init__(
        self, model: nn.Module, results: EagerResults, lines: Collection[CallLine], tied: bool
    ) -> None:
        super().__init__()
        self.model = model
        self.training = getattr(model, "training", False)
        self._results = results
        self._lines = frozenset(lines)
        self._tied = tied

    def forward(self, *args: object, **kwargs: object) -> object:
        made: Counter[CallLine] = Counter()
        inputs = tensors_in((args, kwargs), model_items)

        def stand_in(leaf: object) -> object:
            if not isinstance(leaf, torch.Tensor):
                return _copy(leaf)
            if self._tied and inputs:
                return torch.where((inputs[0] == 0).any(), leaf, leaf)
            return leaf.clone()

        def handle(function: Function, args: Args, kwargs: Kwargs) -> object:
            line = CallLine.of(function)
            results = self._results.by_line.get(line, [])
            if line not in self._lines or made[line] >= len(results):
                return function(*args, **kwargs)
            result = results[made[line]]
            made[line] += 1
            if result.is_in_place:
                return args[0]
            return map_leaves(stand_in, result.value)

        with handling_calls(handle):
            return self.model(*args, **kwargs)


def _copy(leaf: object) -> object:
    if isinstance(leaf, torch.Tensor):
        return leaf.detach().clone()
    return copy.copy(leaf)  # It may be a NumPy array, which shares a tensor's memory.

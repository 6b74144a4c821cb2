"""Reports where code uses a converted layer's `weight` or `bias`, a method, as a tensor."""

from __future__ import annotations

import dis
import sys
from operator import attrgetter
from types import MethodType
from typing import Callable, Mapping, SupportsIndex

import torch
from torch import nn

from probe_matrix.tracing.tracer.events import LayerFault
from probe_matrix.tracing.tracer.failures.faults import LayerWatch
from probe_matrix.tracing.tracer.reading.calls import Args, Function, Kwargs
from probe_matrix.tracing.tracer.shared.packed import PackedWeight
from probe_matrix.tracing.tracer.shared.trees import leaves, map_leaves

CallMaker = Callable[[Function, Args, Kwargs], object]


class WatchedWeight(PackedWeight):
    """Passes for the method. Where it is used as a tensor, it reports that and acts as the tensor.

    Since it lies about its `__class__`, it is told by `type(value) is WatchedWeight`.
    """

    def __init__(self, method: MethodType, watch: LayerWatch) -> None:
        super().__init__(method)
        self._watch = watch

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return MethodType

    def __bool__(self) -> bool:
        return True  # As a method is. Otherwise Python would ask for its length.

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        return self._method.__reduce_ex__(protocol)

    def __getattr__(self, name: str) -> object:
        caller = sys._getframe(1)
        # `hasattr(layer.weight, "dtype")` raises nothing, and must get the method's answer.
        is_spelled_out = dis.opname[caller.f_code.co_code[caller.f_lasti]].startswith("LOAD_")
        if is_spelled_out and hasattr(torch.Tensor, name):
            return self._use_in_call(attrgetter(name), (self,), {})
        return getattr(self._method, name)

    @classmethod
    def _use_in_call(cls, function: Function, args: Args, kwargs: Mapping[str, object]) -> object:
        return call_with_weights(function, args, dict(kwargs), _call)


def call_with_weights(function: Function, args: Args, kwargs: Kwargs, make: CallMaker) -> object:
    """Makes the call with methods, as the script would. If it fails, `make` makes it on tensors."""
    arguments = tuple(args), kwargs
    try:
        return _call(function, *map_leaves(_as_method, arguments))
    except (TypeError, AttributeError) as error:
        first = next(value for value in leaves(arguments) if type(value) is WatchedWeight)
        op = f"{first._layer._get_name()}.{first._method.__name__}"
        first._watch.report(LayerFault.WEIGHT_IS_METHOD, op, first._layer.weight().dtype, error)
    return make(function, *map_leaves(_as_parameter, arguments))


def _call(function: Function, args: Args, kwargs: Kwargs) -> object:
    return function(*args, **kwargs)


def _as_method(value: object) -> object:
    if type(value) is WatchedWeight:
        return value._method
    return value


def _as_parameter(value: object) -> object:
    """As it would be if the layer had stayed in float."""
    if type(value) is not WatchedWeight:
        return value
    tensor = value._in_float()
    if tensor is None:
        return None
    return nn.Parameter(tensor, requires_grad=False)

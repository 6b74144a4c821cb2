"""Runs a model once in eager mode, and lists its calls with their real arguments."""

from __future__ import annotations

import sys
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Hashable, Iterator, NamedTuple, Sequence

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from probe_matrix.core.transforms import DERIVATIVES, Transform
from probe_matrix.tracing.tracer.events import CallSite
from probe_matrix.tracing.tracer.reading.calls import Args, Function, Kwargs, python_call
from probe_matrix.tracing.tracer.reading.places import inside_the_check, live_stack, place_of
from probe_matrix.tracing.tracer.shared.roles import StackRole, plays
from probe_matrix.tracing.tracer.shared.trees import map_leaves, model_items, tensors_in
from probe_matrix.tracing.tracer.transforming.flow import TensorFlow
from probe_matrix.tracing.tracer.transforming.interception import (
    VALUE_READS,
    CallLine,
    handling_calls,
)
from probe_matrix.tracing.tracer.transforming.runs import ModelInputs, autocast_now
from probe_matrix.tracing.tracer.watching.patches import replaced

_DETACHING = ("torch.Tensor.detach", "torch.detach", "torch.Tensor.data")
_HIGHER_ORDER = getattr(torch._ops, "HigherOrderOperator", ())


class TensorArgument(NamedTuple):
    value: torch.Tensor  # As it was before the call.
    varies: bool  # It depends on the model's inputs.
    is_written: bool = False


@dataclass(eq=False)
class DistinctCall:
    """Stands for all calls whose arguments differ only in their tensors' values."""

    name: str  # Its Python name.
    op: str  # Its operator, if it is named after one.
    function: Any
    args: list[Any]  # Each tensor in these two is a `TensorSlot`.
    kwargs: dict[str, Any]
    tensors: list[TensorArgument]
    autocast: dict[str, torch.dtype]
    gives_python_a_value: bool
    has_tensor_result: bool = False
    reads_values: bool = False  # An operator inside it does, as in `x[:n]` with a tensor `n`.
    is_sized_by_values: bool = False  # Its result may be, as that of `nonzero` is.

    @property
    def can_be_tried_alone(self) -> bool:
        if self.gives_python_a_value or isinstance(self.function, _HIGHER_ORDER):
            return False
        return self.has_tensor_result or any(tensor.is_written for tensor in self.tensors)

    @property
    def takes_inputs(self) -> bool:
        return any(tensor.varies for tensor in self.tensors)

    @property
    def depends_on_values(self) -> bool:
        return self.gives_python_a_value or self.reads_values or self.is_sized_by_values


@dataclass(frozen=True)
class TensorSlot:
    """Takes the place of a tensor among a call's arguments."""

    index: int


@dataclass(eq=False)
class ModelStep:
    call: DistinctCall
    line: CallLine
    place: CallSite
    is_needed: bool = True  # The model's output or its state depends on it.


@dataclass(eq=False)
class _Walk:
    """Holds the steps so far. It is the handler of every call."""

    transform: Transform
    flow: TensorFlow
    steps: list[ModelStep] = field(default_factory=list)
    distinct: dict[Hashable, DistinctCall] = field(default_factory=dict)

    def __call__(self, function: Function, args: Args, kwargs: Kwargs) -> object:
        line = CallLine.of(function)
        read = _tensors_among(args, kwargs)
        signature = self._signature(line.name, args, kwargs, read)
        call = self.distinct.get(signature)
        is_new = call is None
        if call is None:
            call = self.distinct[signature] = self._describe(line.name, function, args, kwargs)
        versions = list(map(_version, read))
        is_watched = is_new and not isinstance(function, _HIGHER_ORDER)
        with _NoticingValues(call) if is_watched else nullcontext():
            result = function(*args, **kwargs)

        returned = tensors_in(result)
        changed = [_version(tensor) != before for tensor, before in zip(read, versions)]
        if is_new:
            call.has_tensor_result = bool(returned)
            call.tensors = [it._replace(is_written=flag) for it, flag in zip(call.tensors, changed)]
        if returned or any(changed) or call.depends_on_values:
            number = len(self.steps)
            written = [tensor for tensor, flag in zip(read, changed) if flag]
            self.flow.add(number, read, written, returned, self._passes_on(call, returned))
            if call.gives_python_a_value:
                self.flow.add_effect(number)
            self.steps.append(ModelStep(call, line, _place_in_model()))
        return result

    def _signature(
        self, name: str, args: Args, kwargs: Kwargs, read: list[torch.Tensor]
    ) -> Hashable:
        others = repr(_with_slots((list(args), kwargs), []))
        forms = tuple((_form(tensor), self.flow.varies(tensor)) for tensor in read)
        return name, others, forms, tuple(autocast_now().items())

    def _describe(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> DistinctCall:
        found: list[torch.Tensor] = []
        slotted_args, slotted_kwargs = _with_slots((list(args), kwargs), found)
        tensors = [TensorArgument(_kept(tensor), self.flow.varies(tensor)) for tensor in found]
        return DistinctCall(
            name=name,
            op=python_call(function, args, kwargs).name,
            function=function,
            args=slotted_args,
            kwargs=slotted_kwargs,
            tensors=tensors,
            autocast=autocast_now(),
            gives_python_a_value=name.startswith("torch.") and name.split(".")[-1] in VALUE_READS,
        )

    def _passes_on(self, call: DistinctCall, returned: list[torch.Tensor]) -> bool:
        """Whether the transform follows the inputs through this call."""
        if self.transform not in DERIVATIVES:
            return True
        if call.name in _DETACHING:
            return False
        if self.transform is Transform.DOUBLE_BACKWARD and not torch.is_grad_enabled():
            return False
        return not returned or any(it.is_floating_point() or it.is_complex() for it in returned)


@plays(StackRole.CHECKS)
def list_steps(model: nn.Module, inputs: ModelInputs, transform: Transform) -> list[ModelStep]:
    """It raises whatever the model does."""
    walk = _Walk(transform, TensorFlow(inputs.tensors))
    with as_if_traced(transform), handling_calls(walk):
        output = model(*inputs.args, **inputs.kwargs)
    outputs = tensors_in(output, model_items)
    if outputs:  # If not, it may be an object that we cannot look into.
        needed = walk.flow.needed_for(outputs, with_effects=transform not in DERIVATIVES)
        for number, step in enumerate(walk.steps):
            step.is_needed = number in needed
    return walk.steps


@contextmanager
def as_if_traced(transform: Transform) -> Iterator[None]:
    """Has a model that asks `torch.compiler.is_exporting()` take the path that it would take."""
    flags = []
    if transform not in (Transform.VMAP, *DERIVATIVES):
        flags.append(("torch.compiler", "_is_compiling_flag"))
    if transform in (Transform.EXPORT, Transform.CORE_ATEN, Transform.ONNX):
        flags.append(("torch.compiler", "_is_exporting_flag"))
    if transform is Transform.ONNX:
        flags.append(("torch.onnx._internal.exporter._flags", "_is_onnx_exporting"))
    with ExitStack() as stack:
        for module, name in flags:
            if hasattr(sys.modules.get(module), name):
                stack.enter_context(replaced(sys.modules[module], name, True))
        yield


def _place_in_model() -> CallSite:
    """Without the frames that asked for the search, which have no part in the call."""
    stack = live_stack()
    inside = list(inside_the_check(frame for frame, _ in stack))
    return place_of(stack[: len(inside)])


class _NoticingValues(TorchDispatchMode):  # type: ignore[misc]
    """Learns from the operators' tags whether a call depends on its tensors' values."""

    def __init__(self, call: DistinctCall) -> None:
        super().__init__()
        self._call = call

    def __torch_dispatch__(
        self, func: Any, types: Sequence[type], args: Any = (), kwargs: Kwargs | None = None
    ) -> object:
        tags = getattr(func, "tags", ())
        if torch.Tag.data_dependent_output in tags:
            self._call.reads_values = True
        if func is torch.ops.aten.index.Tensor:
            if any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1])):
                self._call.is_sized_by_values = True
        elif torch.Tag.dynamic_output_shape in tags or not str(func).startswith("aten."):
            # An extension's operator, such as `torchvision::nms`, has no tag to go by.
            self._call.is_sized_by_values = True
        return func(*args, **(kwargs or {}))


def _with_slots(arguments: object, found: list[torch.Tensor]) -> Any:
    """Replaces each tensor, and adds it to `found`. The bounds of a slice may be tensors too."""

    def slot(leaf: object) -> object:
        if isinstance(leaf, slice):
            return slice(slot(leaf.start), slot(leaf.stop), slot(leaf.step))
        if not isinstance(leaf, torch.Tensor):
            return leaf
        found.append(leaf)
        return TensorSlot(len(found) - 1)

    return map_leaves(slot, arguments)


def _tensors_among(args: Args, kwargs: Kwargs) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    _with_slots((list(args), kwargs), found)
    return found


def _form(tensor: torch.Tensor) -> Hashable:
    if tensor.is_nested or tensor.layout is not torch.strided:
        return id(tensor)
    return type(tensor).__name__, tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.device


def _kept(tensor: torch.Tensor) -> torch.Tensor:
    if isinstance(tensor, nn.Parameter):
        return tensor
    return tensor.detach().clone()


def _version(tensor: torch.Tensor) -> int:
    if tensor.is_inference():
        return 0
    return int(tensor._version)

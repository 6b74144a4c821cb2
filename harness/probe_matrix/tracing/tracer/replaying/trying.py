"""Makes one kept call on the stand-in for CUDA, and finds whether an error is a verdict on it.

An error may also come from our own making: from where an argument was put, from a made-up value, or
from a result that no kernel wrote. Each of those is varied before a call counts as rejected.
"""

from __future__ import annotations

import importlib
from contextlib import nullcontext, suppress
from dataclasses import replace
from operator import attrgetter
from typing import Callable, Collection

import torch

from probe_matrix.core.opnames import split_op
from probe_matrix.errors.cleanup import without_trace
from probe_matrix.errors.devices import trouble_in
from probe_matrix.errors.parser import parse_error
from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.tracing.tracer.reading.calls import Function
from probe_matrix.tracing.tracer.reading.tensors import dtype_name
from probe_matrix.tracing.tracer.replaying.payload import (
    ArgumentSpec,
    DeviceSpec,
    Payload,
    Placed,
    unpack,
)
from probe_matrix.tracing.tracer.replaying.replies import Fate, ReplayAnswer, ReplayJob
from probe_matrix.tracing.tracer.replaying.settings import apply_settings
from probe_matrix.tracing.tracer.replaying.specs import Placement, TensorSpec, tensor_like
from probe_matrix.tracing.tracer.shared.trees import tensors_in
from probe_matrix.worker.dryrun.runtime import CudaStandIn

MAX_BYTES = 8 << 30  # Of one call's arguments. A call may copy them, which takes real memory.
_MAX_MESSAGE = 2000
_LIBRARIES = ("torchvision", "torchaudio", "torchao")  # Their namespaces have their names.
_MOVABLE = frozenset({Placement.DEVICE, Placement.WHERE_NEEDED, Placement.UNSURE})

# An operator lasts as long as the library that defined it.
_definitions: list[torch.library.Library] = []


def import_libraries(jobs: list[ReplayJob]) -> None:
    namespaces = {split_op(job.op)[0] for job in jobs}
    for name in namespaces.intersection(_LIBRARIES):
        with suppress(Exception):  # Its calls then say that their operator is missing.
            importlib.import_module(name)


def try_call(job: ReplayJob, stand_in: CudaStandIn) -> ReplayAnswer:
    specs: list[ArgumentSpec] = []
    try:
        unpack(job.payload, specs.append)
    except Exception as error:
        return _reply(Fate.UNMADE, error)
    if sum(spec.bytes for spec in specs if isinstance(spec, TensorSpec)) > MAX_BYTES:
        return ReplayAnswer(Fate.TOO_LARGE)
    placements = {spec.placement for spec in specs}

    reply = _attempt(job, _MOVABLE, stand_in)
    if reply.fate is Fate.REJECTED and Placement.WHERE_NEEDED in placements:
        other = _attempt(job, _MOVABLE - {Placement.WHERE_NEEDED}, stand_in)
        if other.fate is not Fate.REJECTED:
            reply = replace(other, on_host=True)
    if Placement.UNSURE in placements and reply.fate in (Fate.ACCEPTED, Fate.REJECTED):
        reply = _with_unsure_left_behind(job, reply, placements, stand_in)
    if reply.fate is Fate.REJECTED and job.ran and not _names_missing_support(reply):
        # Large tensors hold zeros here, which may be the call's only fault.
        control = _attempt(job, (), stand_in)
        if control.fate is not Fate.ACCEPTED:
            return replace(reply, fate=Fate.UNLIKE)
    return reply


def _with_unsure_left_behind(
    job: ReplayJob, moved: ReplayAnswer, placements: set[Placement], stand_in: CudaStandIn
) -> ReplayAnswer:
    """The verdict `moved` stands only if it is the same with the unsure arguments on the CPU."""
    if Placement.DEVICE not in placements:
        left = ReplayAnswer(Fate.ACCEPTED)  # That is the script's own call.
    elif moved.on_host:
        left = _attempt(job, {Placement.DEVICE}, stand_in)
    else:
        left = _attempt(job, {Placement.DEVICE, Placement.WHERE_NEEDED}, stand_in)
    if left.fate is moved.fate:
        return moved
    # The reply keeps the message of the attempt that failed.
    if moved.fate is Fate.ACCEPTED:
        return replace(left, fate=Fate.UNSURE)
    return replace(moved, fate=Fate.UNSURE)


def _names_missing_support(reply: ReplayAnswer) -> bool:
    parsed = parse_error(reply.message or "")
    return parsed is not None and (parsed.kind is ErrorKind.NO_KERNEL or parsed.says_unsupported)


def _attempt(job: ReplayJob, moved: Collection[Placement], stand_in: CudaStandIn) -> ReplayAnswer:
    """Makes the call with the arguments of those placements on CUDA, and the others on the CPU.

    A count or a flag that no kernel wrote is read as 0, and then as 1. Either may be what a check
    of the values wants, but after a count of 0 a call may return before it looks at its dtype.
    """
    zeros = _call(job, moved, stand_in, reads_ones=False)
    if not zeros.read_blindly:
        return zeros
    ones = _call(job, moved, stand_in, reads_ones=True)
    if ones.fate is Fate.ACCEPTED or (ones.fate is Fate.BLIND and _names_missing_support(ones)):
        return ones
    return zeros


def _call(
    job: ReplayJob, moved: Collection[Placement], stand_in: CudaStandIn, reads_ones: bool
) -> ReplayAnswer:
    arguments = _Arguments(moved)
    try:
        payload = unpack(job.payload, arguments.create)
        function = _function(payload)
    except Exception as error:
        return _reply(Fate.UNMADE, error)
    apply_settings(payload.settings)
    stand_in.reset(reads_ones)
    order = 0
    try:
        with _autocast(payload.settings.autocast, "cuda" if moved else "cpu"):
            results = tensors_in(function(*payload.args, **payload.kwargs))
        returns = tuple(dtype_name(tensor.dtype) for tensor in results)
        while order < job.order:
            order += 1
            results = arguments.differentiate(results, again=order < job.order)
    except Exception as error:
        return _judge_error(error, order, stand_in)
    return ReplayAnswer(Fate.ACCEPTED, read_blindly=stand_in.read_blindly(), returns=returns)


def _judge_error(error: Exception, order: int, stand_in: CudaStandIn) -> ReplayAnswer:
    stuck_at = stand_in.stuck_at(error)
    if stuck_at:
        return ReplayAnswer(Fate.STUCK, message=f"it got as far as {stuck_at}")
    if trouble_in(str(error), type(error).__name__, True):
        fate = Fate.STUCK
    elif stand_in.read_blindly():
        fate = Fate.BLIND
    else:
        fate = Fate.REJECTED
    return replace(_reply(fate, error), order=order, read_blindly=fate is Fate.BLIND)


def _reply(fate: Fate, error: Exception) -> ReplayAnswer:
    return ReplayAnswer(fate, type(error).__name__, without_trace(str(error))[:_MAX_MESSAGE])


def _autocast(dtype: torch.dtype | None, device: str) -> torch.autocast | nullcontext[None]:
    if dtype:
        return torch.autocast(device, dtype)
    return nullcontext()


def _function(payload: Payload) -> Function:
    if not isinstance(payload.target, str):
        layer: Function = payload.target
        return layer
    find: Callable[[object], Function] = attrgetter(payload.target.partition(".")[2])
    try:
        return find(torch)
    except (AttributeError, RuntimeError):
        if payload.schema is None:
            raise LookupError("a dry run loads no extension of PyTorch") from None
    _define_for_cpu(payload.schema)
    return find(torch)


def _define_for_cpu(full_schema: str) -> None:
    """With only a CPU kernel, as in the script, the dispatcher raises what it would on a GPU."""
    namespace, _, schema = full_schema.partition("::")
    library = torch.library.Library(namespace, "FRAGMENT")
    library.define(schema)
    library.impl(schema.partition("(")[0], lambda *args, **kwargs: None, "CPU")
    _definitions.append(library)


class _Arguments:
    """Makes a call's arguments, and collects the gradients that a backward pass gives them."""

    def __init__(self, moved: Collection[Placement]) -> None:
        self._moved = moved
        self._root = torch.zeros((), requires_grad=True)  # Every argument is computed from it.
        self._gradients: list[torch.Tensor | None] = []

    def create(self, spec: ArgumentSpec) -> Placed:
        device = "cuda" if spec.placement in self._moved else "cpu"
        if isinstance(spec, DeviceSpec):
            if spec.is_generator:
                return torch.Generator(device)
            return torch.device(device)
        if not spec.requires_grad:
            return tensor_like(spec, device)
        with torch.enable_grad():
            return _Computed.apply(self._root, lambda: tensor_like(spec, device), self._gradients)

    def differentiate(self, results: list[torch.Tensor], again: bool) -> list[torch.Tensor]:
        """The gradients of the arguments, with a graph if they are to be differentiated `again`."""
        outputs = [tensor for tensor in results if tensor.requires_grad]
        self._gradients.clear()
        if outputs:
            seeds = [torch.empty_like(output).requires_grad_(again) for output in outputs]
            torch.autograd.grad(outputs, self._root, seeds, create_graph=again, allow_unused=True)
        return tensors_in(self._gradients)


class _Computed(torch.autograd.Function):  # type: ignore[misc]
    """Makes a tensor that needs a gradient and is no leaf, so that a call may write to it."""

    @staticmethod
    def forward(
        context: torch.autograd.function.FunctionCtx,
        root: torch.Tensor,
        create: Callable[[], torch.Tensor],
        gradients: list[torch.Tensor | None],
    ) -> torch.Tensor:
        context.gradients = gradients
        context.set_materialize_grads(False)
        return create()

    @staticmethod
    def backward(
        context: torch.autograd.function.FunctionCtx, gradient: torch.Tensor | None
    ) -> tuple[None, None, None]:
        context.gradients.append(gradient)
        return None, None, None

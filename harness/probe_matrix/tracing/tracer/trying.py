"""Makes one kept call on the stand-in for CUDA, and finds whether an error is a verdict on it."""

from __future__ import annotations

import functools
import importlib
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, Collection

import torch

from probe_matrix.core.opnames import split_op
from probe_matrix.errors.cleanup import without_trace
from probe_matrix.errors.devices import trouble_in
from probe_matrix.errors.parser import parse_error
from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.tracing.tracer.payload import DeviceSpec, Payload, unpack
from probe_matrix.tracing.tracer.replies import Fate, ReplayAnswer, ReplayJob
from probe_matrix.tracing.tracer.settings import apply_settings
from probe_matrix.tracing.tracer.specs import Placement, make
from probe_matrix.tracing.tracer.tensors import dtype_name, tensors_in
from probe_matrix.worker.dryrun.runtime import CudaStandIn

MAX_BYTES = 8 << 30  # Of one call's arguments. A call may copy them, which takes real memory.
_MAX_MESSAGE = 2000
_LIBRARIES = ("torchvision", "torchaudio", "torchao")  # Their namespaces have their names.
_MOVED = (Placement.DEVICE, Placement.WHERE_NEEDED, Placement.UNSURE)

_definitions: list[Any] = []  # An operator lasts as long as the library that defined it.


def import_libraries(jobs: list[ReplayJob]) -> None:
    for name in {split_op(job.op)[0] for job in jobs}.intersection(_LIBRARIES):
        with suppress(Exception):  # Its calls then say that their operator is missing.
            importlib.import_module(name)


def try_call(job: ReplayJob, stand_in: CudaStandIn) -> ReplayAnswer:
    specs: list[Any] = []
    try:
        unpack(job.payload, specs.append)
    except Exception as error:
        return _reply(Fate.UNMADE, error)
    if sum(spec.bytes for spec in specs if not isinstance(spec, DeviceSpec)) > MAX_BYTES:
        return ReplayAnswer(Fate.TOO_LARGE)
    locations = {spec.location for spec in specs}

    reply = _attempt(job, _MOVED, stand_in)
    if reply.fate is Fate.REJECTED and Placement.WHERE_NEEDED in locations:
        other = _attempt(job, (Placement.DEVICE, Placement.UNSURE), stand_in)
        if other.fate is not Fate.REJECTED:
            reply = replace(other, on_host=True)
    if Placement.UNSURE in locations and reply.fate in (Fate.ACCEPTED, Fate.REJECTED):
        reply = _with_unsure_left_behind(job, reply, locations, stand_in)
    if reply.fate is Fate.REJECTED and job.ran and not _names_a_gap(reply):
        # Large tensors hold zeros here, which may be the call's only fault.
        control = _attempt(job, (), stand_in)
        if control.fate is not Fate.ACCEPTED:
            return replace(reply, fate=Fate.UNLIKE)
    return reply


def _with_unsure_left_behind(
    job: ReplayJob, moved: ReplayAnswer, locations: set[Placement], stand_in: CudaStandIn
) -> ReplayAnswer:
    """The verdict `moved` stands only if it is the same with the unsure arguments on the CPU."""
    if Placement.DEVICE not in locations:
        left = ReplayAnswer(Fate.ACCEPTED)  # That is the script's own call.
    elif moved.on_host:
        left = _attempt(job, (Placement.DEVICE,), stand_in)
    else:
        left = _attempt(job, (Placement.DEVICE, Placement.WHERE_NEEDED), stand_in)
    if left.fate is moved.fate:
        return moved
    return replace(left if moved.fate is Fate.ACCEPTED else moved, fate=Fate.UNSURE)


def _names_a_gap(reply: ReplayAnswer) -> bool:
    parsed = parse_error(reply.message or "")
    return parsed is not None and (parsed.kind is ErrorKind.NO_KERNEL or parsed.says_unsupported)


def _attempt(job: ReplayJob, moved: Collection[Placement], stand_in: CudaStandIn) -> ReplayAnswer:
    """Makes the call with the arguments of those locations on CUDA, and the others on the CPU.

    A count or a flag that no kernel wrote is read as 0, and then as 1. Either may be what a check
    of the values wants, but after a count of 0 a call may return before it looks at its dtype.
    """
    zeros = _call(job, moved, stand_in, reads_ones=False)
    if not zeros.read_blindly:
        return zeros
    ones = _call(job, moved, stand_in, reads_ones=True)
    meets_a_gap = ones.fate is Fate.BLIND and _names_a_gap(ones)
    return ones if meets_a_gap or ones.fate is Fate.ACCEPTED else zeros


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
        with _autocast(payload, "cuda" if moved else "cpu"):
            results = tensors_in(function(*payload.args, **payload.kwargs))
        returns = tuple(dtype_name(each.dtype) for each in results)
        while order < job.order:
            order += 1
            results = arguments.differentiate(results, again=order < job.order)
    except Exception as error:
        stuck_at = stand_in.stuck_at(error)
        if stuck_at:
            return ReplayAnswer(Fate.STUCK, message=f"it got as far as {stuck_at}")
        if trouble_in(str(error), type(error).__name__, True):
            fate = Fate.STUCK
        else:
            fate = Fate.BLIND if stand_in.read_blindly() else Fate.REJECTED
        return replace(_reply(fate, error), order=order, read_blindly=fate is Fate.BLIND)
    return ReplayAnswer(Fate.ACCEPTED, read_blindly=stand_in.read_blindly(), returns=returns)


def _reply(fate: Fate, error: Exception) -> ReplayAnswer:
    return ReplayAnswer(fate, type(error).__name__, without_trace(str(error))[:_MAX_MESSAGE])


def _autocast(payload: Payload, device: str) -> Any:
    dtype = payload.settings.autocast
    return torch.autocast(device, dtype) if dtype else ExitStack()


def _function(payload: Payload) -> Any:
    if not isinstance(payload.target, str):
        return payload.target
    names = payload.target.split(".")[1:]
    try:
        return functools.reduce(getattr, names, torch)
    except (AttributeError, RuntimeError):
        if payload.schema is None:
            raise LookupError("a dry run loads no extension of PyTorch") from None
    # With only a CPU kernel, as in the script, the dispatcher raises what it would on a GPU.
    namespace, _, schema = payload.schema.partition("::")
    library = torch.library.Library(namespace, "FRAGMENT")
    library.define(schema)
    library.impl(schema.partition("(")[0], lambda *args, **kwargs: None, "CPU")
    _definitions.append(library)
    return functools.reduce(getattr, names, torch)


class _Arguments:
    """Makes a call's arguments, and collects the gradients that a backward pass gives them."""

    def __init__(self, moved: Collection[Placement]) -> None:
        self._moved = moved
        self._root = torch.zeros((), requires_grad=True)
        self._gradients: list[Any] = []

    def create(self, spec: Any) -> Any:
        device = "cuda" if spec.location in self._moved else "cpu"
        if isinstance(spec, DeviceSpec):
            return torch.Generator(device) if spec.is_generator else torch.device(device)
        if not spec.requires_grad:
            return make(spec, device)
        with torch.enable_grad():
            return _Computed.apply(self._root, lambda: make(spec, device), self._gradients)

    def differentiate(self, results: list[Any], again: bool) -> list[Any]:
        """The gradients of the arguments, with a graph if they are to be differentiated `again`."""
        outputs = [each for each in results if each.requires_grad]
        self._gradients.clear()
        if outputs:
            seeds = [torch.empty_like(each).requires_grad_(again) for each in outputs]
            torch.autograd.grad(outputs, self._root, seeds, create_graph=again, allow_unused=True)
        return tensors_in(self._gradients)


class _Computed(torch.autograd.Function):  # type: ignore[misc]
    """Makes a tensor that needs a gradient and is no leaf, so that a call may write to it."""

    @staticmethod
    def forward(context: Any, root: Any, create: Any, gradients: list[Any]) -> Any:
        context.gradients = gradients
        context.set_materialize_grads(False)
        return create()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        context.gradients.append(gradient)
        return None, None, None

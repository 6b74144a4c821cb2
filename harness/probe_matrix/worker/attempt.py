"""The job that makes a cell's call once, and reports all that can be seen of it."""

from __future__ import annotations

import warnings
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Iterator, NamedTuple

import torch

from probe_matrix.calls.program import RESULT, ProgramCode
from probe_matrix.calls.tensors import kind_of
from probe_matrix.core.cell import Target
from probe_matrix.core.keys import HOST, TensorKind
from probe_matrix.core.status import Fallback
from probe_matrix.core.verdict import Observation
from probe_matrix.errors.cleanup import deprecations, without_clock
from probe_matrix.errors.devices import announces_fallback, prints_failure
from probe_matrix.worker import compat, devices
from probe_matrix.worker.dryrun import runtime
from probe_matrix.worker.jobs import (
    CALL_MARK,
    ChildState,
    announce_call,
    guarded,
    reset,
    set_engine,
    tensors_in,
)

_MAX_WARNING, _MAX_WARNINGS = 1000, 20


class Missed(Exception):
    """The arguments would not have dispatched on the cell's key and dtype.

    Results files store this class's name as the cell's `exception`.
    """


class Attempted(NamedTuple):
    """The child's answer. Only the worker can add what the child has printed."""

    seen: Observation
    is_on_device: bool
    early_warnings: list[str]  # While the arguments were made.
    warnings: list[str]

    def with_output(self, printed: str, child: ChildState) -> Attempted:
        early_output, _, output = printed.partition(CALL_MARK)
        seen = self.seen
        if self.is_on_device:
            warned_early = any(map(announces_fallback, [*self.early_warnings, early_output]))
            warned = any(map(announces_fallback, [*self.warnings, output]))
            if warned:
                seen = seen._replace(fallback=Fallback.CPU)
            elif warned_early:
                seen = seen._replace(fallback_hidden=True)
            if not seen.exception and prints_failure(printed):
                text = without_clock(early_output + output)
                seen = seen._replace(exception="RuntimeError", message=text, device_failed=True)
            # Backends warn once per process, so the next call's fallback would go unnoticed.
            if warned or warned_early or seen.device_failed:
                child.is_spent = True
        if not seen.exception and compat.CAN_WARN_ALWAYS:
            seen = seen._replace(warnings=tuple(deprecations(self.warnings, output)))
        return self._replace(seen=seen)


@dataclass
class _Progress:
    """What is known so far, and stays known if the next step raises."""

    called: bool = False
    mixed: bool = False
    fallback: Fallback | None = None
    read_blindly: bool = False
    stuck_at: str | None = None
    early_warnings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Attempt(NamedTuple):
    code: ProgramCode
    target: Target
    engine: str | None
    slot: int
    is_factory: bool = False
    reads_ones: bool = False  # For a dry run: see `CudaStandIn.reset`.

    def run(self, child: ChildState) -> Attempted:
        device, progress = self.target.key.device, _Progress()
        set_engine(self.engine)
        guard = guarded(child, device, bool(self.target.key.subclass))
        with guard as caught, _asking_stand_in(progress, self.reads_ones):
            self._call(progress, child)
        seen = caught.observation(
            called=progress.called,
            mixed=progress.mixed,
            fallback=progress.fallback,
            read_blindly=progress.read_blindly,
            stuck_at=progress.stuck_at,
        )
        return Attempted(seen, device not in HOST, progress.early_warnings, progress.warnings)

    def _call(self, progress: _Progress, child: ChildState) -> None:
        device = self.target.key.device
        with _keeping_warnings(progress.early_warnings):
            reset(device, self.slot)
            scope, function, operands = self.code.prepare(torch)
            tensors = list(tensors_in(operands))
            if not self.is_factory:
                weights = function.parameters() if isinstance(function, torch.nn.Module) else ()
                self._check_dispatch([*tensors, *weights], scope)
            devices.synchronise(device)

        floating = {tensor.dtype for tensor in tensors if tensor.dtype.is_floating_point}
        progress.called, progress.mixed = True, len(floating) > 1
        child.is_spent = compat.may_spoil_process(tensors)
        fallbacks = devices.fallbacks_counted(device)
        announce_call()
        try:
            with _keeping_warnings(progress.warnings):
                self.code.call.run(scope)
                devices.synchronise(device)
        finally:
            if devices.fallbacks_counted(device) > fallbacks:
                progress.fallback = Fallback.CPU

        made = list(tensors_in(scope[RESULT]))[:1]
        if self.is_factory and made:
            progress.called = False  # If it made another kind of tensor, it was not this call.
            self._check_dispatch(made, scope)
            progress.called = True

    def _check_dispatch(self, tensors: list[Any], scope: dict[str, Any]) -> None:
        key, dtype = self.target.key, getattr(torch, self.target.dtype)
        subclass = self.code.subclass.value(scope) if self.code.subclass else ()
        kinds = [key.kind if isinstance(it, subclass) else kind_of(it) for it in tensors]
        for kind in set(kinds) - {TensorKind.DENSE, key.kind}:
            raise Missed(f"a {kind.value} tensor takes the call away from {key.name}")
        places = {(kind, tensor.device.type) for kind, tensor in zip(kinds, tensors)}
        if (key.kind, key.device) not in places or all(it.dtype != dtype for it in tensors):
            raise Missed(f"no tensor has the key {key.name} and the dtype {self.target.dtype}")


@contextmanager
def _asking_stand_in(progress: _Progress, reads_ones: bool) -> Iterator[None]:
    """In a dry run, notes how the stand-in may have led the call astray."""
    stand_in = runtime.loaded()
    if stand_in is None:
        yield
        return
    stand_in.reset(reads_ones)
    try:
        yield
    except BaseException as error:
        progress.stuck_at = stand_in.stuck_at(error)
        raise
    finally:
        progress.read_blindly = stand_in.read_blindly()


@contextmanager
def _keeping_warnings(kept: list[str]) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield
        finally:
            texts = dict.fromkeys(str(item.message)[:_MAX_WARNING] for item in caught)
            kept += list(texts)[:_MAX_WARNINGS]

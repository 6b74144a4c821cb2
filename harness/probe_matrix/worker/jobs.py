"""What a child can be asked to do. Each job reports through `emit`, which takes JSON values."""

from __future__ import annotations

import os
import traceback
import warnings
from contextlib import contextmanager
from typing import Any, Callable, Iterator, NamedTuple

import torch

from probe_matrix.calls.expression import BUILTINS, TORCH, run_steps
from probe_matrix.calls.program import Program
from probe_matrix.calls.tensors import kind_of
from probe_matrix.core.cell import Target
from probe_matrix.core.keys import HOST, TensorKind
from probe_matrix.core.status import Fallback
from probe_matrix.errors.cleanup import deprecations, without_clock
from probe_matrix.errors.devices import announces_fallback, prints_failure, trouble_in
from probe_matrix.worker import compat, devices
from probe_matrix.worker.dryrun import runtime

Emit = Callable[[Any], None]
CALL_MARK = "\0call\0"  # On stderr, it says that the arguments are made and the call begins.
_MAX_MESSAGE = 40_000  # About four times a dispatcher error with its line for each key.
_MAX_WARNING, _MAX_WARNINGS = 1000, 20


class Missed(Exception):
    """The arguments would not have dispatched on the cell's key and dtype.

    Results files store this class's name as the cell's `exception`.
    """


class Inspection(NamedTuple):
    device: str
    slot: int

    def run(self, emit: Emit) -> None:
        emit({**devices.inspect(self.device, self.slot), "spent": True})


class Checkup(NamedTuple):
    """Runs in a child the checks that need a fork, or that would start a driver in the worker."""

    def run(self, emit: Emit) -> None:
        emit({"unusable": devices.unusable_after_fork(), "cpu_capability": compat.cpu_capability()})


class Attempt(NamedTuple):
    """One call. The answer has `spent` set when this process must not be reused."""

    program: Program
    target: Target
    engine: str | None
    slot: int
    is_factory: bool = False
    reads_ones: bool = False  # For a dry run: see `CudaStandIn.reset`.

    def run(self, emit: Emit) -> None:
        device = self.target.key.device
        answer: dict[str, Any] = {"on_device": device not in HOST}
        set_engine(self.engine)
        with guarded(answer, device), _asking_stand_in(answer, self.reads_ones):
            self._call(answer)
        emit(answer)

    def _call(self, answer: dict[str, Any]) -> None:
        device = self.target.key.device
        with _keeping_warnings(answer, "early_warnings"):
            reset(device, self.slot)
            function, args, kwargs = operands(self.program)
            tensors = list(tensors_in([args, list(kwargs.values())]))
            if not self.is_factory:
                weights = function.parameters() if isinstance(function, torch.nn.Module) else ()
                self._check_dispatch([*tensors, *weights])
            devices.synchronise(device)
        floating = {tensor.dtype for tensor in tensors if tensor.dtype.is_floating_point}
        answer.update(called=True, mixed=len(floating) > 1, spent=compat.may_spoil_process(tensors))
        fallbacks = devices.fallbacks_counted(device)
        os.write(2, CALL_MARK.encode())
        try:
            with _keeping_warnings(answer, "warnings"):
                result = function(*args, **kwargs)
                devices.synchronise(device)
        finally:
            if devices.fallbacks_counted(device) > fallbacks:
                answer["fallback"] = Fallback.CPU
        made = list(tensors_in(result))[:1]
        if self.is_factory and made:
            answer["called"] = False
            self._check_dispatch(made)
            answer["called"] = True

    def _check_dispatch(self, tensors: list[Any]) -> None:
        key, dtype = self.target.key, getattr(torch, self.target.dtype)
        subclass = self.program.subclass.evaluate(dict(BUILTINS)) if self.program.subclass else ()
        kinds = [key.kind if isinstance(it, subclass) else kind_of(it) for it in tensors]
        for kind in set(kinds) - {TensorKind.DENSE, key.kind}:
            raise Missed(f"a {kind.value} tensor takes the call away from {key.name}")
        places = {(kind, tensor.device.type) for kind, tensor in zip(kinds, tensors)}
        if (key.kind, key.device) not in places or all(it.dtype != dtype for it in tensors):
            raise Missed(f"no tensor has the key {key.name} and the dtype {self.target.dtype}")


@contextmanager
def guarded(answer: dict[str, Any], device: str) -> Iterator[None]:
    """Puts an exception into `answer`, and whether the process is `spent` afterwards."""
    before = _global_state()
    try:
        yield
    except BaseException as error:
        text, name = str(error)[:_MAX_MESSAGE], type(error).__name__
        failed = device not in HOST and _device_failed(device, error)
        answer.update(exception=name, message=text, device_failed=failed)
        if failed or trouble_in(text, name, device not in HOST):
            answer["spent"] = True
    answer["spent"] = answer.get("spent") or _global_state() != before


def reset(device: str, slot: int) -> None:
    if device in HOST:
        torch.default_generator.manual_seed(0)
    else:
        devices.start(device, slot)
        torch.manual_seed(0)


def with_output(answer: dict[str, Any], printed: str) -> dict[str, Any]:
    """Adds the child's warnings and printed output to an attempt's answer. Runs in the worker."""
    early_output, _, output = printed.partition(CALL_MARK)
    early, raised = answer.pop("early_warnings", []), answer.pop("warnings", [])
    if answer.pop("on_device"):
        warned_early = any(map(announces_fallback, [*early, early_output]))
        warned = any(map(announces_fallback, [*raised, output]))
        if warned:
            answer["fallback"] = Fallback.CPU
        answer["fallback_hidden"] = warned_early and not warned
        if "exception" not in answer and prints_failure(printed):
            text = without_clock(early_output + output)
            answer.update(exception="RuntimeError", message=text, device_failed=True, spent=True)
        # Backends warn once per process, so the next call's fallback would go unnoticed.
        answer["spent"] = answer["spent"] or warned or warned_early
    if "exception" not in answer and compat.CAN_WARN_ALWAYS:
        answer["warnings"] = tuple(deprecations(raised, output))
    return answer


def set_engine(engine: str | None) -> None:
    if engine and torch.backends.quantized.engine != engine:
        torch.backends.quantized.engine = engine


def variables(program: Program) -> dict[str, Any]:
    return run_steps(program.steps, {TORCH.name: torch, **BUILTINS})


def operands(
    program: Program, scope: dict[str, Any] | None = None
) -> tuple[Any, list[Any], dict[str, Any]]:
    """The function of a program's call, and its arguments."""
    scope = scope or variables(program)
    function = program.call.function.evaluate(scope)
    return (function, *program.call.operands(scope))


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


@contextmanager
def _asking_stand_in(answer: dict[str, Any], reads_ones: bool) -> Iterator[None]:
    """In a dry run, notes how the stand-in may have led the call astray."""
    stand_in = runtime.loaded()
    if stand_in is None:
        yield
        return
    stand_in.reset(reads_ones)
    try:
        yield
    except BaseException as error:
        answer["stuck_at"] = stand_in.stuck_at(error)
        raise
    finally:
        answer["read_blindly"] = stand_in.read_blindly()


@contextmanager
def _keeping_warnings(answer: dict[str, Any], field: str) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield
        finally:
            texts = dict.fromkeys(str(item.message)[:_MAX_WARNING] for item in caught)
            answer[field] = list(texts)[:_MAX_WARNINGS]


def _global_state() -> tuple[Any, ...]:
    """Settings that a call might change for later calls. For other state, recipes set `alone`."""
    deterministic = getattr(torch, "are_deterministic_algorithms_enabled", bool)()
    settings = torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_num_threads()
    return (*settings, deterministic, torch.backends.quantized.engine, os.getcwd())


def _device_failed(device: str, error: BaseException) -> bool:
    """Whether the device itself failed. Most errors are argument checks that leave it working."""
    frames = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    if devices.synchronise.__code__ in frames:
        return True
    try:
        devices.synchronise(device)
    except Exception:
        return True
    return False

"""What a child can be asked to do, and what all jobs that make a call have in common."""

from __future__ import annotations

import os
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Iterator, NamedTuple, Protocol, TypeVar

import torch

from probe_matrix.core.keys import HOST
from probe_matrix.core.status import Fault
from probe_matrix.core.verdict import Observation
from probe_matrix.errors.cleanup import unnumbered
from probe_matrix.errors.devices import trouble_in
from probe_matrix.worker import devices

CALL_MARK = "\0call\0"  # On stderr, it says that the arguments are made and the call begins.
_MAX_MESSAGE = 40_000  # About four times a dispatcher error with its line for each key.

Answer_co = TypeVar("Answer_co", covariant=True)


@dataclass
class ChildState:
    is_spent: bool = False  # The process must not get another job.


class Job(Protocol[Answer_co]):
    """It is pickled on its way to a child, and so is its answer on the way back."""

    def run(self, child: ChildState) -> Answer_co: ...


class Death(NamedTuple):
    """What the worker has in place of an answer, if the child died or had to be killed."""

    fault: Fault
    message: str
    called: bool  # The job had announced its call.
    signal: str | None = None
    stderr: str | None = None

    @property
    def observation(self) -> Observation:
        return Observation(**self._asdict())


@dataclass
class Caught:
    """What the block of `guarded` raised, if anything."""

    exception: str | None = None
    message: str | None = None
    device_failed: bool = False

    def observation(self, **others: Any) -> Observation:
        return Observation(**vars(self), **others)


@contextmanager
def guarded(child: ChildState, device: str, on_subclass: bool = False) -> Iterator[Caught]:
    """Catches any exception, and notes if the block has left the process unfit for later jobs."""
    caught, before = Caught(), _global_state()
    try:
        yield caught
    except BaseException as error:
        is_on_device = device not in HOST
        caught.exception, caught.message = type(error).__name__, str(error)[:_MAX_MESSAGE]
        if on_subclass:
            caught.message = unnumbered(caught.message)
        if isinstance(error, RecursionError):
            # Where it struck depends on how deep the stack was when this process was forked.
            caught.message = caught.message.partition(" while ")[0].partition(" in comparison")[0]
        caught.device_failed = is_on_device and _device_failed(device, error)
        if caught.device_failed or trouble_in(caught.message, caught.exception, is_on_device):
            child.is_spent = True
    if not child.is_spent and _global_state() != before:
        child.is_spent = True


def announce_call() -> None:
    os.write(2, CALL_MARK.encode())


def reset(device: str, slot: int) -> None:
    if device in HOST:
        torch.default_generator.manual_seed(0)
    else:
        devices.start(device, slot)
        torch.manual_seed(0)


def set_engine(engine: str | None) -> None:
    if engine and torch.backends.quantized.engine != engine:
        torch.backends.quantized.engine = engine


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def _global_state() -> tuple[Any, ...]:
    """Settings that a call might change for later calls. For other state, recipes set `alone`."""
    deterministic = getattr(torch, "are_deterministic_algorithms_enabled", bool)()
    settings = torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_num_threads()
    # A RecursionError may strike while a dispatch mode is being left.
    modes = getattr(torch._C, "_len_torch_dispatch_stack", int)()
    return (*settings, deterministic, modes, torch.backends.quantized.engine, os.getcwd())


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

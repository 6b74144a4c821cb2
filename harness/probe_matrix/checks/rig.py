"""What the calls of a check need in order to run in a child: its device, and the toolkit."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import sys
from functools import lru_cache
from typing import Any, Callable, Iterator, Protocol

import torch

from probe_matrix.checks import toolkit
from probe_matrix.checks.endings import Stage
from probe_matrix.checks.sides import SideCode
from probe_matrix.checks.toolkit import autograd
from probe_matrix.checks.toolkit.operands import scattered, without_tf32

_MALLOPT = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
_M_PERTURB = -6  # From glibc's malloc.h.
_JUNK = 17  # New memory gets the complement of this byte, which is far from 0 in every dtype.


class Rig(Protocol):
    """The worker's side of an experiment."""

    device: str

    def reset(self) -> None:
        """Starts the device if need be, and seeds its generators."""

    def wait(self) -> None:
        """Waits for the device, which raises the errors of the work that is queued."""

    def reach(self, stage: Stage) -> None:
        """Notes how far the experiment is, in case it raises or dies."""

    def dispatch_mode(self, follow: Callable[[Any, list[Any], dict[str, Any]], Any]) -> Any:
        """A mode that hands each operator, with its arguments, to `follow`."""


@lru_cache(maxsize=None)
def is_installed(package: str) -> bool:
    """Whether it can be imported. A NumPy that does not fit this torch is of no use either."""
    try:
        importlib.import_module(package)
        torch.zeros(1).numpy()
    except Exception:
        return False
    return True


@lru_cache(maxsize=512)
def _first_scattered(shape: tuple[int, ...], *span: float) -> Any:
    return scattered(list(shape), *span)


def _scattered(shape: list[int], *span: float) -> Any:
    """The same few tensors are the inputs of most trials, and a copy is quicker to make."""
    return _first_scattered(tuple(shape), *span).clone()


_MODULES = (*toolkit.MODULES, *(toolkit.WITH_NUMPY if is_installed("numpy") else ()))
_TOOLKIT = [importlib.import_module(f"{toolkit.__name__}.{name}") for name in _MODULES]
_SCOPE = {name: it for module in _TOOLKIT for name, it in vars(module).items()}
_SCOPE["__name__"] = __name__
# The functions of the toolkit that call it get the quicker one too.
for _scope in (_SCOPE, vars(autograd)):
    _scope["scattered"] = _scattered


def prepare(rig: Rig) -> None:
    rig.reset()
    if rig.device == "cuda":
        without_tf32()


def toolkit_scope() -> dict[str, Any]:
    """The names that a call's statements may use."""
    return dict(_SCOPE)


def arguments_of(side: SideCode) -> dict[str, Any]:
    """The variables that the side's call finds."""
    torch.default_generator.manual_seed(0)
    return side.arguments.run(toolkit_scope())


@contextlib.contextmanager
def with_threads(count: int) -> Iterator[None]:
    if count == 1:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(1)


@contextlib.contextmanager
def filling_new_memory() -> Iterator[None]:
    """Since 2.1, this mode fills new tensors with NaN, which shows what a kernel leaves unset."""
    switch = getattr(torch._C, "_set_deterministic_algorithms", None)
    if not switch or not hasattr(torch, "is_deterministic_algorithms_warn_only_enabled"):
        yield
        return
    switch(True, warn_only=True)
    try:
        yield
    finally:
        switch(False, warn_only=False)


@contextlib.contextmanager
def with_junk_in_new_memory(is_wanted: bool) -> Iterator[None]:
    """Unlike `filling_new_memory`, it chooses no other kernels, and it reaches oneDNN's tensors."""
    if not (is_wanted and _MALLOPT):
        yield
        return
    _MALLOPT(_M_PERTURB, _JUNK)
    try:
        yield
    finally:
        _MALLOPT(_M_PERTURB, 0)

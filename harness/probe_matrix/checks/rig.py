"""What the calls of a check need in order to run in a child: its device, and the toolkit."""

from __future__ import annotations

import contextlib
import importlib
from functools import lru_cache
from typing import Any, Callable, Iterator, Protocol

import torch

from probe_matrix.checks import toolkit
from probe_matrix.checks.endings import Stage
from probe_matrix.checks.sides import SideCode
from probe_matrix.checks.toolkit.operands import scattered, without_tf32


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


@lru_cache(maxsize=1024)
def _first_scattered(shape: tuple[int, ...], *span: float) -> Any:
    return scattered(list(shape), *span)


def _scattered(shape: list[int], *span: float) -> Any:
    """The same few tensors are the inputs of most trials, and a copy is quicker to make."""
    return _first_scattered(tuple(shape), *span).clone()


_TOOLKIT = [importlib.import_module(f"{toolkit.__name__}.{name}") for name in toolkit.MODULES]
_SCOPE = {name: it for module in _TOOLKIT for name, it in vars(module).items()}
_SCOPE["scattered"] = _scattered


def prepare(rig: Rig) -> None:
    rig.reset()
    if rig.device == "cuda":
        without_tf32()


def arguments_of(side: SideCode) -> dict[str, Any]:
    """The variables that the side's call finds."""
    torch.default_generator.manual_seed(0)
    return side.arguments.run(dict(_SCOPE))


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

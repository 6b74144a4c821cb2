"""Follows how the tensors of one eager run depend on each other.

That answers two questions about a call: which of its arguments come from the model's inputs, and
whether its result reaches the model's output. A transform treats the others as constants, or drops
them, so a call that is tried alone has to be tried in the same way.
"""

from __future__ import annotations

import weakref
from typing import Iterable, NamedTuple

import torch


class _Origin(NamedTuple):
    tensor: weakref.ref[torch.Tensor]  # It tells a tensor from an earlier one with the same `id`.
    steps: frozenset[int]  # Those that made it, or last wrote to it.
    varies: bool
    is_made: bool  # By the run. If not, it is an input, a parameter, a buffer or a global.


class TensorFlow:
    """Holds where each tensor came from, and for each step the steps that it reads from."""

    def __init__(self, inputs: Iterable[torch.Tensor]) -> None:
        self._origins: dict[int, _Origin] = {}
        self._sources: dict[int, frozenset[int]] = {}
        self._effects: set[int] = set()  # The steps that matter whatever the model returns.
        for tensor in inputs:
            self._set(tensor, frozenset(), varies=True, is_made=False)

    def varies(self, tensor: torch.Tensor) -> bool:
        """Whether it depends on the inputs."""
        return any(origin.varies for origin in self._origins_of(tensor))

    def add(
        self,
        step: int,
        read: list[torch.Tensor],
        written: list[torch.Tensor],
        returned: list[torch.Tensor],
        passes_on: bool,
    ) -> None:
        """Without `passes_on`, the results count as constants, as `detach`'s do in a derivative."""
        self._sources[step] = self._steps_of(read) if passes_on else frozenset()
        varies = passes_on and any(map(self.varies, read))
        for tensor in written:
            whole = tensor if tensor._base is None else tensor._base
            is_made = any(origin.is_made for origin in self._origins_of(whole))
            if not is_made:
                self._effects.add(step)
            steps = self._steps_of([whole]) | {step}
            self._set(whole, steps, varies or self.varies(whole), is_made)
        for tensor in returned:
            if not any(tensor is argument for argument in read):
                self._set(tensor, frozenset({step}), varies, is_made=True)

    def add_effect(self, step: int) -> None:
        self._effects.add(step)

    def needed_for(self, outputs: list[torch.Tensor], with_effects: bool) -> set[int]:
        waiting = list(self._steps_of(outputs))
        if with_effects:
            waiting += self._effects
        needed = set()
        while waiting:
            step = waiting.pop()
            if step not in needed:
                needed.add(step)
                waiting += self._sources.get(step, ())
        return needed

    def _steps_of(self, tensors: list[torch.Tensor]) -> frozenset[int]:
        origins = [origin for tensor in tensors for origin in self._origins_of(tensor)]
        return frozenset(step for origin in origins for step in origin.steps)

    def _origins_of(self, tensor: torch.Tensor) -> list[_Origin]:
        """A view also has the origin of its base, which may have been written to since."""
        found = []
        for each in (tensor, tensor._base):
            origin = self._origins.get(id(each))
            if each is not None and origin is not None and origin.tensor() is each:
                found.append(origin)
        return found

    def _set(
        self, tensor: torch.Tensor, steps: frozenset[int], varies: bool, is_made: bool
    ) -> None:
        self._origins[id(tensor)] = _Origin(weakref.ref(tensor), steps, varies, is_made)

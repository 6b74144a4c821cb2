"""The job that repeats a Python call under a dispatch mode, to see which operators it reaches."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import torch

from probe_matrix.calls.program import ProgramCode
from probe_matrix.core.cell import Target
from probe_matrix.worker import compat
from probe_matrix.worker.composites import dispatch_mode, overload_name, restore_scalars
from probe_matrix.worker.jobs import ChildState, guarded, reset, set_engine

CAN_WATCH = compat.RELEASE >= (1, 13)


class ReachedOperators(NamedTuple):
    operators: tuple[str, ...] = ()
    exception: str | None = None
    raised_in: str | None = None  # The operator that raised it, if one did.


class Reaching(NamedTuple):
    code: ProgramCode
    target: Target
    engine: str | None
    slot: int

    def run(self, child: ChildState) -> ReachedOperators:
        device = self.target.key.device
        reached: set[str] = set()
        running: str | None = None

        def note(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
            nonlocal running
            running = overload_name(function._schema)
            reached.add(running)
            restore_scalars(function._schema, args)
            result = function(*args, **kwargs)
            running = None
            return result

        set_engine(self.engine)
        with guarded(child, device) as caught, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            reset(device, self.slot)
            scope, _, _ = self.code.prepare(torch)
            with dispatch_mode(note):
                self.code.call.run(scope)
        operators = tuple(sorted(op for op in reached if not op.startswith("prim::")))
        return ReachedOperators(operators, caught.exception, running)

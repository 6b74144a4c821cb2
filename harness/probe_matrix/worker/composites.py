"""Follows a composite kernel to the operators that it ends in, without the device.

The call is made on the CPU, under a dispatch mode. Each operator that is a composite on the device
is expanded, even if the CPU has its own kernel for it. Every other operator is recorded and run.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Callable, NamedTuple

import torch

from probe_matrix.calls.code import Formula
from probe_matrix.calls.program import ProgramCode
from probe_matrix.calls.tensors import KINDS, LAYOUTS, kind_of
from probe_matrix.core import dtypes
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.worker import compat
from probe_matrix.worker.jobs import ChildState, set_engine, tensors_in
from probe_matrix.worker.table import Backend, KernelEntry, composite_alias

CAN_FOLLOW = compat.RELEASE >= (2, 1)
_LAYOUTS = {
    **LAYOUTS,
    **dict.fromkeys(("sparse_csc", "sparse_bsr", "sparse_bsc"), TensorKind.SPARSE_CSR),
}


class CallPath(NamedTuple):
    """The operators that a call reached, up to the point where the device may differ."""

    ends: list[tuple[str, str]]  # The operators that are not composites, each with its key.
    is_whole: bool
    branch: str | None  # The composite at which the path stops, as it differs on the device.


class Trace(NamedTuple):
    """A job that follows a composite. `code` makes CPU tensors in place of those of `key`."""

    code: ProgramCode
    engine: str | None
    key: Key
    backend: Backend
    # The arguments that are made dense, although on `key` they would be of another kind.
    stand_ins: Formula

    def run(self, child: ChildState) -> CallPath:
        follower = _Follower(self)
        is_whole = False
        try:
            set_engine(self.engine)
            torch.default_generator.manual_seed(0)
            scope, _, _ = self.code.prepare(torch)
            follower.note_stand_ins(self.stand_ins.value(scope))
            # Autograd would decompose `linear` before the mode could see it.
            with torch._C._AutoDispatchBelowAutograd(), follower.mode:
                self.code.call.run(scope)
            is_whole = follower.branch is None
        except Exception:
            pass  # The part of the path before the error is still valid.
        return CallPath(follower.ends, is_whole, follower.branch)


class _Branched(Exception):
    """Stops the trace: from here on, the CPU and the device call different operators."""


class _Follower:
    def __init__(self, trace: Trace) -> None:
        self.ends: list[tuple[str, str]] = []
        self.branch: str | None = None
        self.mode = dispatch_mode(self._follow)
        self._trace = trace
        self._stand_ins: dict[int, Any] = {}  # Kept alive, so that no other tensor gets their ids.

    def note_stand_ins(self, value: Any) -> None:
        self._stand_ins.update({id(tensor): tensor for tensor in tensors_in(value)})

    def _follow(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        schema, backend = function._schema, self._trace.backend
        op = overload_name(schema)
        key = self._key(args, kwargs).name
        restore_scalars(schema, args)
        if backend.entry(op, key) is not KernelEntry.COMPOSITE:
            self.ends.append((op, key))
            return self._run(function, args, kwargs)
        if op == "aten::detach":  # It calls nothing, but under a mode it would call itself.
            return self._run(function, args, kwargs)
        if backend.branches(op):
            self.branch = op
            raise _Branched
        alias = getattr(torch._C.DispatchKey, composite_alias(op, key))
        with self.mode:
            return function._op_dk(alias, *args, **kwargs)

    def _run(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if any(id(it) in self._stand_ins for it in tensors_in([args, list(kwargs.values())])):
            self.note_stand_ins(result)
        return result

    def _key(self, args: list[Any], kwargs: dict[str, Any]) -> Key:
        trace = self._trace
        kinds = [
            trace.key.kind if id(tensor) in self._stand_ins else kind_of(tensor)
            for tensor in tensors_in([args, list(kwargs.values())])
        ]
        if "layout" in kwargs or not kinds:  # A factory's key comes from its options.
            kinds.append(
                _LAYOUTS.get(str(kwargs.get("layout")).partition(".")[2], TensorKind.DENSE)
            )
            if dtypes.normalise_dtype(str(kwargs.get("dtype"))) in dtypes.QUANTIZED:
                kinds.append(TensorKind.QUANTIZED)
        return Key(max(kinds, key=list(KINDS).index), trace.key.device)


def overload_name(schema: Any) -> str:
    return f"{schema.name}.{schema.overload_name}" if schema.overload_name else str(schema.name)


def restore_scalars(schema: Any, args: list[Any]) -> None:
    """Wraps Python numbers in tensors again: a mode receives them unwrapped."""
    takes_numbers = getattr(torch._C, "_should_allow_numbers_as_tensors", bool)
    if takes_numbers(schema.name.partition("::")[2]):
        return
    for place, (value, argument) in enumerate(zip(args, schema.arguments)):
        if isinstance(value, (int, float, complex)) and "Tensor" in str(argument.type):
            args[place] = torch.tensor(value)


def dispatch_mode(follow: Callable[[Any, list[Any], dict[str, Any]], Any]) -> Any:
    """A mode that hands each operator, with its arguments, to `follow`."""
    mode = _mode_class()()
    mode.follow = follow
    return mode


@lru_cache(maxsize=None)
def _mode_class() -> Any:
    """Made on demand, because old releases have no dispatch modes."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Mode(TorchDispatchMode):  # type: ignore[misc]
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # Or else every child imports torch._dynamo, which takes seconds.

        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            return self.follow(func, list(args), dict(kwargs or {}))

    return Mode

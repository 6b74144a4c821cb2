"""Records the operators that a call makes on the CPU, as a tree, each with its dtypes.

The samples of PyTorch's tests and the call of a cell are recorded in the same way. So a test counts
for the overloads that it really calls, with the dtypes that they really get, whatever its name.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Sequence

import torch

from probe_matrix.calls.program import ProgramCode
from probe_matrix.core.dtypes import normalise_dtype
from probe_matrix.worker.composites import dispatch_mode, overload_name, restore_scalars
from probe_matrix.worker.jobs import ChildState, tensors_in
from probe_matrix.worker.table import Backend, KernelEntry, composite_alias, shared_kernels


class CallNode(NamedTuple):
    op: str
    dtypes: tuple[str, ...]  # Of the tensors that go in and then out, each dtype once.
    takes_tensors: bool
    inner: tuple[CallNode, ...]  # What its composite kernel called.

    @property
    def signature(self) -> str:
        """The same for the functional, in-place and `out=` forms, if they share one kernel."""
        return " ".join((shared_kernels().get(self.op, self.op), *self.dtypes))

    def retyped(self, old: str, new: str) -> CallNode:
        """The call as it would be in a dtype in which the CPU cannot make it."""
        dtypes = dict.fromkeys(new if it == old else it for it in self.dtypes)
        inner = tuple(it.retyped(old, new) for it in self.inner)
        return self._replace(dtypes=tuple(dtypes), inner=inner)


class View(NamedTuple):
    """A tree of calls as one device sees it: nothing under a kernel of its own, or a branch."""

    key: str
    backend: Backend

    def opens(self, op: str) -> bool:
        """Whether the device calls the same operators inside `op` as the CPU did."""
        return _opens(self, op)

    def walk(self, calls: Iterable[CallNode]) -> Iterator[CallNode]:
        for call in calls:
            yield call
            if self.opens(call.op):
                yield from self.walk(call.inner)

    def ends(self, calls: Iterable[CallNode]) -> list[CallNode]:
        return [call for call in self.walk(calls) if not self.opens(call.op)]

    def subjects(self, calls: Sequence[CallNode]) -> Iterator[CallNode]:
        """The calls that a failure can be pinned on: the only one, the only one in that, ..."""
        if len(calls) == 1:
            (call,) = calls
            yield call
            if self.opens(call.op):
                # `abs` makes an empty tensor too, for `abs.out` to fill.
                yield from self.subjects([it for it in call.inner if it.takes_tensors])


@lru_cache(maxsize=None)
def _opens(view: View, op: str) -> bool:
    if op == "aten::detach":  # It calls nothing, but under a mode it would call itself.
        return False
    is_composite = view.backend.entry(op, view.key) is KernelEntry.COMPOSITE
    return is_composite and not view.backend.branches(op)


def record(function: Callable[[], Any], views: Sequence[View]) -> tuple[CallNode, ...]:
    """Calls `function`, and raises what it raises. A composite is opened if any view opens it."""
    levels: list[list[CallNode]] = [[]]

    def note(overload: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        op = _name(overload)
        given = list(tensors_in([args, list(kwargs.values())]))
        restore_scalars(overload._schema, args)
        opening = [view for view in views if view.opens(op)]
        levels.append([])
        try:
            if opening and all(it.layout is torch.strided for it in given):
                with mode:
                    result = overload._op_dk(_alias(op, opening[0].key), *args, **kwargs)
            else:
                result = overload(*args, **kwargs)
        finally:
            inner = levels.pop()
        dtypes = dict.fromkeys(
            _type_name(it.dtype, it.layout) for it in tensors_in([given, result])
        )
        levels[-1].append(CallNode(op, tuple(dtypes), bool(given), tuple(dict.fromkeys(inner))))
        return result

    mode = dispatch_mode(note)
    # Autograd would decompose `linear` before the mode could see it.
    with torch._C._AutoDispatchBelowAutograd(), mode:
        function()
    return tuple(dict.fromkeys(levels[0]))


@lru_cache(maxsize=None)
def _name(overload: Any) -> str:
    return overload_name(overload._schema)


@lru_cache(maxsize=None)
def _alias(op: str, key: str) -> Any:
    return getattr(torch._C.DispatchKey, composite_alias(op, key))


@lru_cache(maxsize=None)
def _type_name(dtype: Any, layout: Any) -> str:
    name = normalise_dtype(str(dtype))
    return name if layout is torch.strided else f"{name}/{layout}"


class Recorded(NamedTuple):
    calls: tuple[CallNode, ...]
    given: tuple[str, ...]  # The dtypes that the arguments have or name.

    def retyped(self, old: str, new: str) -> Recorded:
        calls = tuple(call.retyped(old, new) for call in self.calls)
        return Recorded(calls, tuple(new if it == old else it for it in self.given))


class Recording(NamedTuple):
    """A job that records a cell's call. It has no calls if it fails."""

    code: ProgramCode
    view: View

    def run(self, child: ChildState) -> Recorded:
        try:
            torch.default_generator.manual_seed(0)
            scope, _, operands = self.code.prepare(torch)
            given = [tensor.dtype for tensor in tensors_in(operands)]
            given += [operand for operand in operands if isinstance(operand, torch.dtype)]
            calls = record(lambda: self.code.call.run(scope), [self.view])
        except Exception:
            return Recorded((), ())
        return Recorded(calls, tuple(normalise_dtype(str(dtype)) for dtype in given))

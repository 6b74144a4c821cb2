"""Hands each call that a model makes into PyTorch to one function, in eager mode or in a tracer."""

from __future__ import annotations

import threading
from contextlib import contextmanager
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import torch
from torch.overrides import TorchFunctionMode

from probe_matrix.tracing.tracer.reading.calls import Args, Function, Kwargs, python_call
from probe_matrix.tracing.tracer.shared.owners import Owner, owner_of
from probe_matrix.tracing.tracer.shared.stack import live_frames
from probe_matrix.tracing.tracer.watching.patches import replaced

CallHandler = Callable[[Function, Args, Kwargs], object]

_is_compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", lambda: False)


class CallLine(NamedTuple):
    """A function, and the line that calls it. It is the same in every run of one model."""

    name: str
    file: str | None
    line: int | None

    @classmethod
    def of(cls, function: Function) -> CallLine:
        name = python_name(function)
        for frame in live_frames():
            if owner_of(frame.f_code.co_filename) in (Owner.USER, Owner.LIBRARY):
                return cls(name, frame.f_code.co_filename, frame.f_lineno)
        return cls(name, None, None)


def custom_function_of(function: Function) -> Any:
    """The `torch.autograd.Function` whose `apply` this is, if it is one."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        return owner
    return None


def python_name(function: Function) -> str:
    """As the record spells it, such as `torch.fft.fft2` or `torch.Tensor.add_`."""
    custom = custom_function_of(function)
    if custom:
        return f"{custom.__name__}.apply"
    name = python_call(function, (), {}).name
    if hasattr(function, "_schema") or hasattr(function, "_qualified_op_name"):
        return name
    return str(torch.overrides.resolve_name(function) or name).replace(".__get__", "")


@contextmanager
def handling_calls(handle: CallHandler) -> Iterator[None]:
    """A custom `autograd.Function` is one call, since a transform treats it as one."""
    mode = _HandlingMode(handle)
    real = vars(torch.autograd.Function).get("apply")
    if real is None:  # Before torch 2.0 it is written in C++.
        with mode:
            yield
        return

    def apply(cls: type, *args: object, **kwargs: object) -> object:
        return mode.handle(real.__get__(None, cls), args, kwargs)

    with replaced(torch.autograd.Function, "apply", classmethod(apply)), mode:
        yield


class _HandlingMode(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, handle: CallHandler) -> None:
        super().__init__()
        self._handle = handle
        self._thread = threading.get_ident()
        self._is_inside_a_call = False

    def __torch_function__(
        self, func: Function, types: Sequence[type], args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        return self.handle(func, args, kwargs or {})

    def handle(self, function: Function, args: Args, kwargs: Kwargs) -> object:
        if _is_compiling() or self._is_inside_a_call or threading.get_ident() != self._thread:
            return function(*args, **kwargs)
        self._is_inside_a_call = True
        try:
            return self._handle(function, args, kwargs)
        finally:
            self._is_inside_a_call = False

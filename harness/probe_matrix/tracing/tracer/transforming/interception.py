"""Hands each call that a model makes into PyTorch to one function, in eager mode or in a tracer."""

from __future__ import annotations

import sys
import threading
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import torch
from torch.overrides import TorchFunctionMode

from probe_matrix.tracing.tracer.reading.calls import Args, Function, Kwargs, python_call
from probe_matrix.tracing.tracer.shared.owners import Owner, owner_of
from probe_matrix.tracing.tracer.shared.stack import live_frames
from probe_matrix.tracing.tracer.watching.patches import replaced, wrapped_by

CallHandler = Callable[[Function, Args, Kwargs], object]

# These hand a tensor's values to Python.
VALUE_READS = (
    *("__bool__", "__int__", "__float__", "__complex__", "__index__", "__contains__", "__array__"),
    *("__format__", "__repr__", "item", "tolist", "numpy", "equal", "allclose", "is_nonzero"),
)
# A tracer's tensors have their own versions of some of those, which no mode sees.
_TRACERS_TENSORS = (
    ("torch._subclasses.fake_tensor", "FakeTensor"),
    ("torch._subclasses.functional_tensor", "FunctionalTensor"),
)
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
    resolved = str(torch.overrides.resolve_name(function) or name)
    if resolved.startswith("Tensor."):
        resolved = f"torch.{resolved}"
    return resolved.replace(".__get__", "").replace("torch.functional.", "torch.")


@contextmanager
def handling_calls(handle: CallHandler) -> Iterator[None]:
    """A custom `autograd.Function` is one call, since a transform treats it as one."""
    mode = _HandlingMode(handle)
    real_apply: Any = vars(torch.autograd.Function).get("apply")

    def apply(cls: Any, /, *args: object, **kwargs: object) -> object:
        return mode.handle(real_apply.__get__(None, cls), args, kwargs)

    def handled(method: Function) -> Function:
        return lambda *args, **kwargs: mode.handle(method, args, kwargs)

    with ExitStack() as stack:
        if real_apply:  # Before torch 2.0 it is written in C++.
            stack.enter_context(replaced(torch.autograd.Function, "apply", classmethod(apply)))
        for module, name in _TRACERS_TENSORS:
            kind = getattr(sys.modules.get(module), name, None)
            for method in ("tolist", "numpy"):
                if kind and method in vars(kind):
                    stack.enter_context(wrapped_by(kind, method, handled))
        stack.enter_context(mode)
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

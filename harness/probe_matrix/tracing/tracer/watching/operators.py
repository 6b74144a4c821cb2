"""Passes each operator to a callback as the script called it, before PyTorch decomposes it.

A dispatch mode sits below autograd, where `linear` has already become `t` and `addmm`, and where
composite operators take other paths because a mode is present. So the keys above the mode are
switched off on the way in, and on again around the real call, which then runs as it always does.
"""

from __future__ import annotations

from contextlib import contextmanager, suppress
from typing import Callable, Dict, Iterable, Iterator, Sequence

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from probe_matrix.tracing.tracer.reading.calls import Args, Kwargs, TracedCall, overload_name

OperatorHandler = Callable[[TracedCall], object]
_Exclusions = Dict[object, bool]  # For each dispatch key, whether this thread skips it.


def _keys(names: str) -> list[object]:
    """The named dispatch keys that this release has. Old releases accept some only as strings."""
    found = []
    for name in names.split():
        key = getattr(torch._C.DispatchKey, name, name)
        with suppress(RuntimeError, TypeError):
            torch._C._dispatch_tls_is_dispatch_key_excluded(key)
            found.append(key)
    return found


_ABOVE_THE_MODE = _keys(
    "AutogradFunctionality AutogradOther AutogradNestedTensor ADInplaceOrView"
    " Conjugate Negative ZeroTensor Named"
)
# Autocast runs before the mode, which should see the dtype it chose, and again in composites.
_AUTOCAST = _keys("AutocastCPU AutocastCUDA AutocastMPS AutocastXPU AutocastPrivateUse1")


def can_intercept() -> bool:
    """False under other modes and `torch.func` transforms, which need the usual dispatch order."""
    return not (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch.autograd.forward_ad._current_level >= 0
    )


@contextmanager
def intercepted(handle: OperatorHandler) -> Iterator[None]:
    usual = _read_exclusions(_ABOVE_THE_MODE + _AUTOCAST)
    with _excluding(dict.fromkeys(_ABOVE_THE_MODE, True)), _OperatorMode(handle, usual):
        yield


class _OperatorMode(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, handle: OperatorHandler, usual: _Exclusions) -> None:
        super().__init__()
        self._handle = handle
        self._usual = usual

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Or else the first call imports torch._dynamo, which takes as long as torch itself.
        return False

    def __torch_dispatch__(
        self,
        func: torch._ops.OpOverload,
        types: Sequence[type],
        args: Args = (),
        kwargs: Kwargs | None = None,
    ) -> object:
        name = overload_name(func._schema)
        # Tensor subclasses have already seen this call in `__torch_function__`.
        with _excluding(self._usual), torch._C.DisableTorchFunction():
            result = self._handle(TracedCall(name, func, tuple(args), kwargs or {}))
        if name == "aten::detach" and not isinstance(result, torch.Tensor):
            # Torch 1.13 turns a number that autograd saved into a Python number.
            return torch.tensor(result)
        return result


@contextmanager
def _excluding(wanted: _Exclusions) -> Iterator[None]:
    before = _read_exclusions(wanted)
    _write_exclusions(wanted)
    try:
        yield
    finally:
        _write_exclusions(before)


def _read_exclusions(keys: Iterable[object]) -> _Exclusions:
    return {key: torch._C._dispatch_tls_is_dispatch_key_excluded(key) for key in keys}


def _write_exclusions(exclusions: _Exclusions) -> None:
    for key, is_excluded in exclusions.items():
        torch._C._dispatch_tls_set_dispatch_key_excluded(key, is_excluded)

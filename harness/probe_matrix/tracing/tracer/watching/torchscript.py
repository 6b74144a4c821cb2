"""Routes calls into TorchScript through the function modes, which they would otherwise bypass.

All programs then share one function, `__call__`, whose first argument is the program.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import Iterator

import torch
from torch.overrides import handle_torch_function

from probe_matrix.tracing.tracer.reading.calls import Args, Function
from probe_matrix.tracing.tracer.watching.patches import Real, shared_patch, wrapped_by

_PROGRAM_CLASSES = (torch._C.ScriptMethod, torch._C.ScriptFunction)


@shared_patch
def hooking_torchscript() -> Iterator[None]:
    with ExitStack() as stack:
        for kind in _PROGRAM_CLASSES:
            stack.enter_context(wrapped_by(kind, "__call__", _through_modes))
        yield


def calls_program(args: Args) -> bool:
    """Whether these are the arguments of a call into TorchScript."""
    return bool(args) and type(args[0]) in _PROGRAM_CLASSES


def _through_modes(call: Real) -> Function:
    def __call__(*args: object, **kwargs: object) -> object:
        if torch._C._is_torch_function_mode_enabled():
            return handle_torch_function(call, (), *args, **kwargs)
        return call(*args, **kwargs)

    return __call__

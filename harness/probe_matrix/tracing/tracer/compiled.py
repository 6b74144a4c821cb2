"""Hooks into `torch.compile`. See Note [Code that a mode would change].

A script compiles its functions while we look on, so each gets a wrapper that sends its calls to
`UnwatchedCalls`. A model may have been compiled long before it is checked, so `check_model` watches
it uncompiled, and then calls it again. Both rest on a switch that leaves one thread uncompiled;
Dynamo's own switches are for the whole process.
"""

from __future__ import annotations

import functools
import sys
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator

from probe_matrix.tracing.tracer.patches import around_import, replaced, shared_patch
from probe_matrix.tracing.tracer.tensors import TracedCall
from probe_matrix.tracing.tracer.unwatched import Detour
from probe_matrix.tracing.tracer.watches import THREAD, Manner, current_tracer, current_watch

_DYNAMO = "torch._dynamo"
# A compiled function passes its compiler through the first of these that the release has.
_SWITCHES = ("_callback_from_stance", "_maybe_set_eval_frame", "set_eval_frame")
_FRAME_COUNT = "set_fullgraph_compiled_frame_count"
_CAPTURE = "_fullgraph_capture_frame"  # Newer releases export with this, and compile no function.

# The hooks below are also called inside code that is really being compiled. Dynamo is told to skip
# them, but would trace any function that they call. So they first look at the thread themselves.


@shared_patch
def hooking_dynamo() -> Iterator[None]:
    with ExitStack() as stack:

        @contextmanager
        def hook_afterwards() -> Iterator[None]:
            with _aside():
                yield
                _hook(sys.modules[f"{_DYNAMO}.eval_frame"], stack)

        stack.enter_context(around_import(_DYNAMO, hook_afterwards))
        yield


def _aside() -> Any:
    """Dynamo must not trace our mode, nor get our replacements into its tables of functions."""
    tracer = current_tracer()
    return tracer.aside(True) if tracer else ExitStack()


def _hook(eval_frame: Any, stack: ExitStack) -> None:
    name = next(name for name in _SWITCHES if hasattr(eval_frame, name))
    hooks = [(name, _switch(getattr(eval_frame, name)))]
    if hasattr(eval_frame, _FRAME_COUNT):
        hooks.append((_FRAME_COUNT, _frame_count(getattr(eval_frame, _FRAME_COUNT))))
    for name, hook in hooks:
        eval_frame.skip_code(hook.__code__)
        stack.enter_context(replaced(eval_frame, name, hook))
    context = eval_frame.OptimizeContext
    stack.enter_context(replaced(context, "__call__", _compile(context.__call__, eval_frame)))
    converter = sys.modules[f"{_DYNAMO}.convert_frame"]
    if hasattr(converter, _CAPTURE):
        stack.enter_context(replaced(converter, _CAPTURE, _capture(getattr(converter, _CAPTURE))))


def _capture(real: Any) -> Any:
    @functools.wraps(real)
    def capture(*args: Any, **kwargs: Any) -> Any:
        with _aside():
            return real(*args, **kwargs)

    return capture


def _switch(real: Any) -> Any:
    def switch(callback: Any) -> Any:
        watch = getattr(THREAD, "watch", None)
        if callback and watch and watch.manner is not Manner.UNWATCHED and watch.tracer.is_active:
            watch.tracer.skipped_compiling |= watch.manner is Manner.WATCHED
            callback = None
        return real(callback)

    return switch


def _frame_count(real: Any) -> Any:
    """With `fullgraph=True`, Dynamo raises an error if it counts no compiled frame."""

    def frame_count(value: int) -> Any:
        watch = getattr(THREAD, "watch", None)
        if watch and watch.manner is not Manner.UNWATCHED and watch.tracer.is_active:
            return 1
        return real(value)

    return frame_count


def _compile(real: Any, eval_frame: Any) -> Any:
    def __call__(context: Any, function: Any) -> Any:
        with _aside():
            compiled = real(context, function)
        watch = current_watch()
        is_function = hasattr(compiled, "__code__")  # A module has its `forward` compiled.
        if not (watch and watch.tracer.is_script and is_function):
            return compiled
        wrapper = _detouring(compiled, function, is_export=getattr(context, "export", False))
        eval_frame.skip_code(wrapper.__code__)
        return wrapper

    return __call__


def _detouring(compiled: Any, function: Any, is_export: bool) -> Any:
    name = f"the compiled {getattr(function, '__name__', 'function')}"

    @functools.wraps(compiled)
    def detouring(*args: Any, **kwargs: Any) -> Any:
        watch = getattr(THREAD, "watch", None)
        if not watch or watch.manner is not Manner.WATCHED or not watch.tracer.is_active:
            return compiled(*args, **kwargs)
        if is_export or not watch.tracer.is_script:
            with watch.tracer.aside(True) if is_export else ExitStack():
                return compiled(*args, **kwargs)
        call = TracedCall(name, compiled, args, kwargs)
        return watch.tracer.unwatched.run(Detour(call, compiled, function, is_compiled=True))

    # By this Dynamo knows its own wrappers, and looks through them.
    detouring._torchdynamo_wrapper_id = id(detouring)  # type: ignore[attr-defined]
    return detouring

"""Hooks into `torch.compile`. See Note [Code that a mode would change].

A script compiles its functions while we look on, so each gets a wrapper that sends its calls to
`UnwatchedCalls`. A model may have been compiled long before it is checked, so `check_model` watches
it uncompiled, and then calls it again. Both rest on a switch that leaves one thread uncompiled;
Dynamo's own switches are for the whole process.

Note [Hooks inside compiled code]
Some of these hooks are also called inside code that is really being compiled. Dynamo is told to
skip them, but would trace any function that they call. So they look at the thread themselves, and
not through `current_watch`, and call nothing of ours until they know that the thread is watched.
"""

from __future__ import annotations

import functools
import sys
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import CodeType
from typing import Callable, ContextManager, Iterator

from probe_matrix.tracing.tracer.detours.unwatched import Detour, UnwatchedCalls
from probe_matrix.tracing.tracer.reading.calls import Function, TracedCall
from probe_matrix.tracing.tracer.watching.imports import around_import
from probe_matrix.tracing.tracer.watching.patches import Real, replaced, shared_patch, wrapped_by
from probe_matrix.tracing.tracer.watching.watches import (
    THREAD,
    Manner,
    current_tracer,
    current_watch,
)

_DYNAMO = "torch._dynamo"
# A compiled function passes its compiler through the first of these that the release has.
_SWITCHES = ("_callback_from_stance", "_maybe_set_eval_frame", "set_eval_frame")
_FRAME_COUNT = "set_fullgraph_compiled_frame_count"
_CAPTURE = "_fullgraph_capture_frame"  # Newer releases export with this, and compile no function.


@shared_patch
def hooking_dynamo() -> Iterator[None]:
    with ExitStack() as stack:

        @contextmanager
        def hooking_afterwards() -> Iterator[None]:
            with _aside():
                yield
                _hook(stack)

        stack.enter_context(around_import(_DYNAMO, hooking_afterwards))
        yield


def _aside() -> ContextManager[None]:
    """Dynamo must not trace our mode, nor get our replacements into its tables of functions."""
    tracer = current_tracer()
    if tracer:
        return tracer.aside(compiles=True)
    return nullcontext()


def _hook(stack: ExitStack) -> None:
    eval_frame = sys.modules[f"{_DYNAMO}.eval_frame"]
    convert_frame = sys.modules[f"{_DYNAMO}.convert_frame"]

    def hook_and_skip(name: str, wrap: Callable[[Real], Real]) -> None:
        hook = wrap(getattr(eval_frame, name))
        eval_frame.skip_code(hook.__code__)
        stack.enter_context(replaced(eval_frame, name, hook))

    switch = next(name for name in _SWITCHES if hasattr(eval_frame, name))
    hook_and_skip(switch, _switching_off)
    if hasattr(eval_frame, _FRAME_COUNT):
        hook_and_skip(_FRAME_COUNT, _counting_one_frame)
    wrap = partial(_compiling_detours, skip_code=eval_frame.skip_code)
    stack.enter_context(wrapped_by(eval_frame.OptimizeContext, "__call__", wrap))
    if hasattr(convert_frame, _CAPTURE):
        stack.enter_context(wrapped_by(convert_frame, _CAPTURE, _capturing_aside))


def _capturing_aside(real: Real) -> Real:
    @functools.wraps(real)
    def capture(*args: object, **kwargs: object) -> object:
        with _aside():
            return real(*args, **kwargs)

    return capture


def _switching_off(real: Real) -> Real:
    """Gives a watched thread no compiler. See Note [Hooks inside compiled code]."""

    def switch(callback: object) -> object:
        watch = getattr(THREAD, "watch", None)
        if callback and watch and watch.manner is not Manner.UNWATCHED and watch.tracer.is_active:
            if watch.manner is Manner.WATCHED:
                watch.tracer.skipped_compiling = True
            callback = None
        return real(callback)

    return switch


def _counting_one_frame(real: Real) -> Real:
    """With `fullgraph=True`, Dynamo raises an error if it counts no compiled frame."""

    def frame_count(value: int) -> object:
        watch = getattr(THREAD, "watch", None)
        if watch and watch.manner is not Manner.UNWATCHED and watch.tracer.is_active:
            return 1
        return real(value)

    return frame_count


def _compiling_detours(real: Real, skip_code: Callable[[CodeType], None]) -> Real:
    def __call__(context: object, function: Function) -> object:
        with _aside():
            compiled = real(context, function)
        watch = current_watch()
        is_function = hasattr(compiled, "__code__")  # A module has its `forward` compiled.
        if not (watch and watch.tracer.is_script and is_function):
            return compiled
        wrapper = _detouring(compiled, function, is_export=getattr(context, "export", False))
        skip_code(wrapper.__code__)
        return wrapper

    return __call__


def _detouring(compiled: Function, function: Function, is_export: bool) -> Function:
    """See Note [Hooks inside compiled code]."""
    name = f"the compiled {getattr(function, '__name__', 'function')}"

    @functools.wraps(compiled)
    def detouring(*args: object, **kwargs: object) -> object:
        watch = getattr(THREAD, "watch", None)
        if not watch or watch.manner is not Manner.WATCHED or not watch.tracer.is_active:
            return compiled(*args, **kwargs)
        if is_export:
            with watch.tracer.aside(compiles=True):
                return compiled(*args, **kwargs)
        if not watch.tracer.is_script:
            return compiled(*args, **kwargs)  # A `check_model` inside the script.
        call = TracedCall(name, compiled, args, kwargs)
        unwatched: UnwatchedCalls = watch.tracer.unwatched
        detour = Detour(call, subject=compiled, state=function, is_compiled=True)
        if watch.tracer.models is None:
            return unwatched.run(detour)
        with watch.tracer.models.running(function, args, kwargs):
            return unwatched.run(detour)

    # By this Dynamo knows its own wrappers, and looks through them.
    detouring._torchdynamo_wrapper_id = id(detouring)  # type: ignore[attr-defined]
    return detouring

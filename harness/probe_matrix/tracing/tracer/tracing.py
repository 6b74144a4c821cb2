"""Watches every call into PyTorch, in every thread, and shows it to those who learn from it.

A TorchFunctionMode runs each call unchanged, so that a working script keeps its speed and results.
`Tracer` holds the state of one check, and switches the patches on and off. How a single call is
made is left to `running`.
"""

from __future__ import annotations

import os
import threading
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator, Sequence

import torch

from probe_matrix.core.dtypes import QUANTIZED
from probe_matrix.core.transforms import Transform
from probe_matrix.errors.parser import parse_error
from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.tracing.tracer.detours.compiled import hooking_dynamo
from probe_matrix.tracing.tracer.detours.fused import hooking_fused_layers
from probe_matrix.tracing.tracer.detours.unwatched import UnwatchedCalls
from probe_matrix.tracing.tracer.events import Event, Failed, Gap, Sink, Started, Warned
from probe_matrix.tracing.tracer.failures.calibration import CalibrationWatch
from probe_matrix.tracing.tracer.failures.faults import LayerWatch
from probe_matrix.tracing.tracer.failures.gradients import note_forward
from probe_matrix.tracing.tracer.failures.layers import hooking_finfo, hooking_layers
from probe_matrix.tracing.tracer.failures.survey import ModelSurvey
from probe_matrix.tracing.tracer.failures.weights import WatchedWeight, call_with_weights
from probe_matrix.tracing.tracer.keeping.devicepaths import hooking_device_paths
from probe_matrix.tracing.tracer.keeping.recording import CallRecorder
from probe_matrix.tracing.tracer.needs.names import NamesInUse
from probe_matrix.tracing.tracer.needs.usage import Usage
from probe_matrix.tracing.tracer.reading.calls import BACKWARD, Args, Function, Kwargs
from probe_matrix.tracing.tracer.reading.places import current_place
from probe_matrix.tracing.tracer.reading.tensors import dtype_name
from probe_matrix.tracing.tracer.running import CallRunner, Needs
from probe_matrix.tracing.tracer.shared.roles import StackRole, is_inside
from probe_matrix.tracing.tracer.transforming.keeper import (
    ModelKeeper,
    hooking_exporters,
    hooking_models,
)
from probe_matrix.tracing.tracer.watching.extensions import loaded_extensions
from probe_matrix.tracing.tracer.watching.helpers import Helpers
from probe_matrix.tracing.tracer.watching.threads import following_threads
from probe_matrix.tracing.tracer.watching.torchscript import hooking_torchscript
from probe_matrix.tracing.tracer.watching.warned import hooking_warnings
from probe_matrix.tracing.tracer.watching.watches import Manner, Watch, current_watch, watching

_WARNED_OF = (ErrorKind.FALLBACK, ErrorKind.NO_DERIVATIVE)


class Tracer:
    """One check. It sets nothing for the whole process itself: see Note [Shared patches].

    Failures are always reported. `list_operators` adds what the script needs of another release,
    and `keep_calls` what it would ask of another device. `keep_models` keeps the models that
    it calls, to be tried under a transform.
    """

    def __init__(
        self,
        sink: Sink,
        list_operators: bool,
        keep_calls: bool = False,
        is_script: bool = False,
        keep_models: bool = False,
    ) -> None:
        self.is_script = is_script
        self._sink = sink
        self.skipped_compiling = False  # A compiled function has run only uncompiled.
        self.layers = LayerWatch(self._report)
        self.recorder: CallRecorder | None = None
        if keep_calls:
            self.recorder = CallRecorder(sink)
        self.models: ModelKeeper | None = None
        if keep_models:
            self.models = ModelKeeper()
        self.helpers = Helpers(sink, is_script)
        self.unwatched = UnwatchedCalls(self)
        self._survey = ModelSurvey(sink)
        self._calibration = CalibrationWatch(self._report)
        self._needs: Needs | None = None
        if list_operators:
            self._needs = Needs(Usage(sink), NamesInUse(sink, is_script))
        self._runner = CallRunner(
            self._report, self.note_unlisted, self._calibration, self._needs, self.recorder
        )
        self._pid = os.getpid()
        self._is_tracing = False
        self._has_started = False
        self._has_seen_quantized = False  # A tensor or a dtype.
        self._unlisted: set[str] = set()
        self._compiling_threads = 0
        self._lock = threading.RLock()

    @property
    def is_active(self) -> bool:
        """A forked process has a script's file to report to, but not a model's collector."""
        return self._is_tracing and (self.is_script or self._pid == os.getpid())

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Covers this thread, and those that it gives work."""
        with ExitStack() as stack:
            for patch in (following_threads, hooking_warnings, hooking_torchscript, hooking_dynamo):
                stack.enter_context(patch.held())
            if self.models:
                stack.enter_context(hooking_exporters.held())
            stack.callback(self._finish)
            self._is_tracing = True
            self._update_patches()
            with watching(Watch(self)):
                yield

    @contextmanager
    def aside(self, *, compiles: bool) -> Iterator[None]:
        """Leaves this thread unwatched. For the compiler, PyTorch's classes are put back too."""
        self._note_start()
        self._update_patches(more_compiling=int(compiles))
        try:
            with watching(Watch(self, Manner.UNWATCHED)):
                yield
        finally:
            self._update_patches(more_compiling=-int(compiles))

    def handle(
        self, function: Function, types: Sequence[type], args: Args, kwargs: Kwargs
    ) -> object:
        """Makes a call that the function mode saw."""
        if WatchedWeight in types:
            return call_with_weights(function, args, kwargs, self._make_call)
        return self._make_call(function, args, kwargs)

    def try_models(self, transforms: Sequence[Transform], unwatch: Callable[[], None]) -> None:
        """`unwatch` ends the tracing, so that a transform meets PyTorch as it is."""
        from probe_matrix.tracing.tracer.transforming.trying import try_models

        if self.models:
            self._note_start()
            try_models(self.models, transforms, self._sink, unwatch)

    def needs_every_call(self) -> bool:
        """Whether there is more to learn from a call than that it ran."""
        if self._needs is None and not self._has_seen_quantized:
            return False
        return self._runner.can_see_operators()

    def note_unlisted(self, what: str) -> None:
        """Calls ran unseen. That is a gap only where their operators are wanted."""
        if self._needs and what not in self._unlisted:
            self._unlisted.add(what)
            self._report(Gap(what))

    def note_uncaught(self, error: BaseException) -> None:
        if self.models and error is self.models.exporters_error:
            return  # It is no failure of eager mode, and the transform's report explains it.
        self._survey.report_uncaught(error)

    def note_warning(self, category: type, message: str) -> None:
        parsed = parse_error(message)
        if parsed and parsed.kind in _WARNED_OF:
            self._report(Warned(current_place(), category.__name__, message))

    def note_value(self, value: Any) -> None:
        """A result or an input, which may be the first that is quantized."""
        if type(value) is torch.Tensor:
            with torch._C.DisableTorchFunction():
                is_first = value.is_quantized
        else:
            is_first = type(value) is torch.dtype and dtype_name(value) in QUANTIZED
        if is_first:
            self._has_seen_quantized = True
            self._update_patches()

    def _make_call(self, function: Function, args: Args, kwargs: Kwargs) -> object:
        self._note_start()
        if function in BACKWARD and self.unwatched.is_in_graph(args[:1]):
            self.note_unlisted("a backward pass through compiled code was not watched")
            with self.aside(compiles=True):
                return function(*args, **kwargs)
        if is_inside(StackRole.MENDS):
            return function(*args, **kwargs)
        result = self._runner.run(function, args, kwargs)
        self._calibration.note_call(function, result)
        note_forward(result)
        if not self._has_seen_quantized:
            self.note_value(result)
        return result

    def _note_start(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._report(Started(str(torch.__version__)))

    def _report(self, event: Event) -> None:
        watch = current_watch()
        if watch and isinstance(event, Failed):
            watch.failures += 1
            if watch.manner is Manner.REHEARSED:
                return
        self._survey.report(event)

    def _update_patches(self, more_compiling: int = 0) -> None:
        """Holds the patches of PyTorch's classes, unless a thread is in really compiled code."""
        with self._lock:
            self._compiling_threads += more_compiling
            may_patch = self._is_tracing and not self._compiling_threads
            is_needed = {
                hooking_layers: True,
                hooking_fused_layers: True,
                hooking_device_paths: self.recorder is not None,
                hooking_models: self.models is not None,
                hooking_finfo: self._has_seen_quantized,
            }
            for patch in is_needed:
                if may_patch and is_needed[patch]:
                    patch.hold(self)
                else:
                    patch.release(self)

    def _finish(self) -> None:
        self._is_tracing = False
        self._update_patches()
        self.helpers.finish()
        if self.is_script and self.skipped_compiling:
            self._report(Gap("a function that was compiled out of our sight ran uncompiled"))
        with watching(None):
            self._survey.finish()
            if self._needs:
                self._needs.names.finish()
            if self._needs and self.is_script:
                for name in loaded_extensions():
                    self.note_unlisted(f"what the C++ extension {name} calls was not watched")

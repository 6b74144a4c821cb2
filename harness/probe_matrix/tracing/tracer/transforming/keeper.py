"""Learns which models a script runs, and with what inputs.

A model is a module that is called while no other is running, a function that the script compiled,
or whatever the script hands to an exporter. Each is kept once for each form of its inputs.
"""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Hashable, Iterator

import torch
from torch import nn

from probe_matrix.core.text import count
from probe_matrix.core.transforms import Transform
from probe_matrix.tracing.tracer.reading.calls import Args, Function, Kwargs
from probe_matrix.tracing.tracer.reading.places import current_place
from probe_matrix.tracing.tracer.reading.scope import Scope, current_scope
from probe_matrix.tracing.tracer.shared.roles import StackRole, is_inside
from probe_matrix.tracing.tracer.shared.stack import live_frames
from probe_matrix.tracing.tracer.shared.trees import leaves, map_leaves
from probe_matrix.tracing.tracer.transforming.runs import (
    ModelInputs,
    ModelRun,
    autocast_now,
    modes_of,
    uncompiled,
)
from probe_matrix.tracing.tracer.watching.imports import around_import
from probe_matrix.tracing.tracer.watching.patches import Real, shared_patch, wrapped_by
from probe_matrix.tracing.tracer.watching.watches import current_tracer, watching

EXPORTERS = (Transform.EXPORT, Transform.CORE_ATEN, Transform.ONNX)
_MAX_MODELS = 8
_MAX_FORMS = 4
# These arguments of an exporter cannot change whether a model exports.
_HARMLESS_OPTIONS = ("f", "verbose", "input_names", "output_names", "external_data", "report")


@dataclass
class _KeptModel:
    model: Function
    runs: dict[Hashable, ModelRun] = field(default_factory=dict)  # By mode and form of inputs.
    has_more_forms: bool = False
    is_exported: bool = False


@dataclass
class ModelChoice:
    runs: list[ModelRun] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # On purpose, as no part of the question.
    gaps: list[str] = field(default_factory=list)  # For want of time or memory.


class ModelKeeper:
    """Holds the script's latest models, by `id`, and for each thread whether one is running."""

    def __init__(self) -> None:
        self.exporters_error: Exception | None = None  # The last that the script's own one raised.
        self._models: dict[int, _KeptModel] = {}
        self._gaps: dict[str, None] = {}
        self._thread = threading.local()
        self._lock = threading.RLock()

    @contextmanager
    def running(self, model: Function, args: Args, kwargs: Kwargs) -> Iterator[None]:
        if getattr(self._thread, "is_busy", False):
            yield
            return
        with self._busy():
            if _is_ordinary_call(args, kwargs):
                self._keep(model, args, kwargs)
            yield

    @contextmanager
    def exporting(self, arguments: dict[str, Any]) -> Iterator[None]:
        """`arguments` are the exporter's, by name. The first is the model."""
        model = arguments.pop(next(iter(arguments)))
        args = arguments.pop("args", ())
        kwargs = arguments.pop("kwargs", None) or {}
        if not isinstance(args, (tuple, list)):
            args = (args,)
        if isinstance(model, nn.Module) and not getattr(self._thread, "is_busy", False):
            run = self._keep(model, args, kwargs)
            if run:
                self._models[id(run.model)].is_exported = True
                run.export_options = _options_among(arguments)
        try:
            with self._busy():
                yield
        except Exception as error:
            self.exporters_error = error
            raise

    def choose(self, transform: Transform) -> ModelChoice:
        choice = ModelChoice(gaps=list(self._gaps))
        models = list(self._models.values())
        wanted = [kept for kept in models if kept.is_exported or not _is_accessory(kept.model)]
        if transform in EXPORTERS and any(kept.is_exported for kept in models):
            wanted = [kept for kept in models if kept.is_exported]
        for kept in models:
            runs = list(kept.runs.values())
            if wanted and not any(kept is other for other in wanted):
                choice.left_out.append(runs[0].name)
                continue
            in_eval_mode = [run for run in runs if not run.is_training]
            if transform in EXPORTERS and 0 < len(in_eval_mode) < len(runs):
                choice.left_out.append(f"{runs[0].name} in training mode")
                runs = in_eval_mode
            if kept.has_more_forms:
                forms = count(_MAX_FORMS, "kind")
                choice.gaps.append(f"{runs[0].name} was called with more than {forms} of arguments")
            choice.runs += runs
        return choice

    @contextmanager
    def _busy(self) -> Iterator[None]:
        was_busy = getattr(self._thread, "is_busy", False)
        self._thread.is_busy = True
        try:
            yield
        finally:
            self._thread.is_busy = was_busy

    def _keep(self, model: Function, args: Args, kwargs: Kwargs) -> ModelRun | None:
        with watching(None), torch._C._DisableFuncTorch(), self._lock:
            try:
                given = ModelInputs(*map_leaves(_one_sample, (tuple(args), kwargs)))
                return self._keep_call(uncompiled(model), given)
            except Exception as error:  # The script must go on as it would have.
                self._gaps[f"the inputs of {type(model).__name__} cannot be copied: {error}"] = None
                return None

    def _keep_call(self, model: Function, given: ModelInputs) -> ModelRun | None:
        kept = self._models.get(id(model)) or _KeptModel(model)
        form = any(modes_of(model)), tuple(autocast_now().items()), given.form()
        run = kept.runs.get(form)
        if run is None:
            if len(kept.runs) == _MAX_FORMS:
                kept.has_more_forms = True
                del kept.runs[next(iter(kept.runs))]
            place = replace(current_place(), module=None, module_type=None)
            run = kept.runs[form] = ModelRun.now(model, place, given.copied())
            run.part_of = _calling_method(model)
        elif given.sizes() != run.inputs[0].sizes():
            run.has_other_sizes = True
        elif len(run.inputs) == 1:
            run.inputs.append(given.copied())

        self._models[id(model)] = kept
        if len(self._models) > _MAX_MODELS:
            del self._models[next(iter(self._models))]
            self._gaps[f"only the script's last {_MAX_MODELS} models were kept"] = None
        return run


def _is_ordinary_call(args: Args, kwargs: Kwargs) -> bool:
    """Not one by a constructor, a data loader, a tracer, a backward pass or `mend`."""
    if current_scope() >= Scope.PREPARATION or is_inside(StackRole.MENDS):
        return False
    if torch._C._get_tracing_state() or torch._C._len_torch_dispatch_stack():
        return False
    if getattr(torch._C, "_current_graph_task_id", lambda: -1)() != -1:
        return False  # A checkpoint computes its layers again.
    return not any(isinstance(leaf, torch.fx.Proxy) for leaf in leaves((args, kwargs)))


def _one_sample(leaf: object) -> object:
    """The plain tensor inside one of `torch.vmap` or `torch.func`, which is of no use outside."""
    functorch = torch._C._functorch
    while isinstance(leaf, torch.Tensor) and functorch.is_functorch_wrapped_tensor(leaf):
        inner = functorch.get_unwrapped(leaf)
        if functorch.is_batchedtensor(leaf):
            inner = inner.select(functorch.maybe_get_bdim(leaf), 0)
        leaf = inner
    return leaf


def _calling_method(model: Function) -> str | None:
    """The method that calls the model from outside any call of a module, such as `Net.forward`."""
    for frame in reversed(list(live_frames())):
        code = frame.f_code
        if not code.co_argcount:
            continue
        first = frame.f_locals.get(code.co_varnames[0])
        kind = type(first)
        is_method = issubclass(kind, nn.Module) and hasattr(kind, code.co_name)
        if is_method and uncompiled(first) is not model:
            return f"{kind.__name__}.{code.co_name}"
    return None


def _is_accessory(model: Function) -> bool:
    """A loss, an image transform, a metric, a model being calibrated, or an exporter's result."""
    if not isinstance(model, nn.Module):
        return False
    if isinstance(model, nn.modules.loss._Loss) or hasattr(model, "range_constraints"):
        return True
    if type(model).__module__.startswith(("torchvision.transforms", "torchmetrics")):
        return True
    quantization = torch.ao.quantization
    parts = list(model.modules())
    if any(isinstance(part, quantization.FakeQuantizeBase) for part in parts):
        return False
    return any(isinstance(part, quantization.ObserverBase) for part in parts)


def _options_among(arguments: dict[str, Any]) -> tuple[str, ...]:
    options = []
    for name, value in arguments.items():
        if name in _HARMLESS_OPTIONS or value is None:
            continue
        if isinstance(value, int):
            options.append(f"{name}={value}")
        else:
            options.append(name)
    return tuple(options)


def _current_keeper() -> ModelKeeper | None:
    tracer = current_tracer()
    if tracer is None:
        return None
    keeper: ModelKeeper | None = tracer.models
    return keeper


@shared_patch
def hooking_models() -> Iterator[None]:
    with wrapped_by(nn.Module, "__call__", _keeping_models):
        yield


def _keeping_models(real: Real) -> Real:
    def keep_and_call(module: nn.Module, /, *args: object, **kwargs: object) -> object:
        keeper = _current_keeper()
        if keeper is None:
            return real(module, *args, **kwargs)
        with keeper.running(module, args, kwargs):
            return real(module, *args, **kwargs)

    return keep_and_call


@shared_patch
def hooking_exporters() -> Iterator[None]:
    with ExitStack() as stack:

        @contextmanager
        def hooking_afterwards(name: str) -> Iterator[None]:
            yield
            package = sys.modules[name]
            stack.enter_context(wrapped_by(package, "export", _keeping_exported))

        for name in ("torch.export", "torch.onnx"):
            stack.enter_context(around_import(name, functools.partial(hooking_afterwards, name)))
        yield


def _keeping_exported(real: Real) -> Real:
    """The script's own export is left unwatched, so that it writes what it always would."""

    @functools.wraps(real)
    def export(*args: object, **kwargs: object) -> object:
        tracer, keeper = current_tracer(), _current_keeper()
        if tracer is None or keeper is None:
            return real(*args, **kwargs)
        arguments = dict(inspect.signature(real).bind(*args, **kwargs).arguments)
        with keeper.exporting(arguments), tracer.aside(compiles=True):
            return real(*args, **kwargs)

    return export

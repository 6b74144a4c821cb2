"""The ways to quantize a float model. Each works on a copy, and leaves `keep` in float."""

from __future__ import annotations

import importlib.util
import inspect
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable, Collection, Mapping, Sequence

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn import intrinsic

from probe_matrix.mending.attention import correct_attention
from probe_matrix.mending.calibration import Calibration, Repairs, Sighting
from probe_matrix.mending.folding import Dataflow, FoldedNorm, find_folds, fused, is_plain
from probe_matrix.mending.module import Mended
from probe_matrix.mending.progress import MendProgress
from probe_matrix.mending.report import Repair, Route, RouteEnd
from probe_matrix.mending.samples import Sample, copy_to_cpu, keeping_state, rejected, run_all

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_RECURRENT = (nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, nn.RNNCell)
_FUSED = (intrinsic.ConvReLU1d, intrinsic.ConvReLU2d, intrinsic.ConvReLU3d, intrinsic.LinearReLU)


class NoRoute(Exception):
    """A route cannot be tried at all. The text says why."""

    def __init__(self, end: RouteEnd, reason: str) -> None:
        super().__init__(reason)
        self.end = end


@dataclass
class Job:
    model: Any  # The float model, on the CPU and in eval mode. Routes do not change it.
    samples: Sequence[Sample]
    flows: Sequence[Dataflow]
    progress: MendProgress
    opted_out: Collection[str] = ()  # The layers whose `qconfig` the user set to None.
    prepared: Any = None  # The model with its own observers, if it came with them.
    forced: bool = False


@dataclass
class Quantized:
    model: Mended
    sightings: Sequence[Sighting] = ()


def build(route: Route, job: Job, keep: Collection[str] = ()) -> Quantized:
    if route is Route.TORCHAO and importlib.util.find_spec("torchao") is None:
        raise NoRoute(RouteEnd.MISSING, "torchao is not installed")
    if route is not Route.TORCHAO and torch.backends.quantized.engine == "none":
        engines = [name for name in torch.backends.quantized.supported_engines if name != "none"]
        hint = f"; set torch.backends.quantized.engine to one of {engines}" if engines else ""
        raise NoRoute(RouteEnd.MISSING, f"torch has no quantized engine selected{hint}")
    if route is not Route.REPAIR and not layers_for(route, job):
        kinds = "convolution, linear or recurrent" if route in (Route.FX, Route.EAGER) else "linear"
        raise NoRoute(RouteEnd.UNFIT, f"the model has no {kinds} layer that it can quantize")
    return _BUILDERS[route](job, keep)


def layers_for(route: Route, job: Job) -> list[str]:
    """The paths of the layers that a route quantizes."""
    static = route in (Route.FX, Route.EAGER)
    kinds = (nn.Linear, *_CONVOLUTIONS, *_TRANSPOSED, *_FUSED) if static else (nn.Linear,)
    ran = {path for flow in job.flows for path in flow.runs}
    found: list[str] = []
    for path, layer in job.model.named_modules():
        if path in job.opted_out or not is_plain(layer) or path.rpartition(".")[0] in found:
            continue
        if type(layer) in kinds or _is_transposed_linear(layer):
            # A static layer that never ran has no scale.
            observed = not static or path in ran or f"{path}.0" in ran
            if observed and _has_plain_padding(layer):
                found.append(path)
        elif type(layer) in _RECURRENT and route is not Route.TORCHAO:
            found += [] if getattr(layer, "proj_size", 0) else [path]
    return found


def with_linear_layers(model: Any) -> Any:
    """A copy in which each `Conv1D` of GPT-2 and its kin is the `nn.Linear` that it equals."""
    model, swaps = copy_to_cpu(model), {}
    for layer in filter(_is_transposed_linear, model.modules()):
        linear = swaps[layer] = nn.Linear(*layer.weight.shape, device="meta").eval()
        linear.weight, linear.bias = nn.Parameter(layer.weight.t().contiguous()), layer.bias
    return swapped(model, swaps)


def swapped(model: Any, swaps: Mapping[Any, Any]) -> Any:
    """Replaces layers under every name that they have."""
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            parent._modules[name] = swaps.get(child, child)
    return swaps.get(model, model)


def repaired(
    model: Any,
    samples: Sequence[Sample],
    progress: MendProgress,
    repairs: Repairs | None = None,
    dequantize: bool = True,
) -> Quantized:
    """Finds the calls of a converted model that fail, and observes a scale for each."""
    correct_attention(model)
    repairs = repairs or Repairs()
    mended = Mended(model, repairs, dequantize)
    calibration = mended._calibration = Calibration(_static_qconfig().activation)
    try:
        with keeping_state(mended):
            for sample in progress.each("repairing calls", samples):
                sample.run(mended)
    except Exception as error:
        if repairs.float_dtype or not calibration.dtype_was_read:
            raise rejected(sample, error) from error
        # Code such as `torch.finfo(x.dtype)` fails where no function mode can see it.
        again = Repairs(folds=repairs.folds, float_dtype=True)
        return repaired(model, samples, progress, again, dequantize)
    mended._calibration = None
    calibration.finish(repairs)
    return Quantized(mended, list(calibration.sightings.values()))


def _fx(job: Job, keep: Collection[str]) -> Quantized:
    from torch.ao.quantization import quantize_fx

    parameters = inspect.signature(job.model.forward).parameters.values()
    if not job.forced and any(each.default is None for each in parameters):
        raise NoRoute(
            RouteEnd.UNFIT, "forward has optional arguments, and a trace would keep only one branch"
        )
    mapping = quantization.get_default_qconfig_mapping(torch.backends.quantized.engine)
    for path in (*keep, *job.opted_out):
        mapping.set_module_name(path, None)
    job.progress.say("fx: tracing")
    args, kwargs = job.samples[0].arguments()
    prepared = quantize_fx.prepare_fx(
        with_linear_layers(job.model), mapping, (*args, *kwargs.values())
    )
    run_all(prepared, job.progress.each("fx: calibrating", job.samples))
    return Quantized(Mended(quantize_fx.convert_fx(prepared)))


def _eager(job: Job, keep: Collection[str]) -> Quantized:
    model = with_linear_layers(job.model)
    paths = [path for path in layers_for(Route.EAGER, job) if path not in keep]
    folds = {path: fold for path, fold in find_folds(model, job.flows).items() if path in paths}
    layers = dict(model.named_modules())
    recurrent = [layers[path] for path in paths if type(layers[path]) in _RECURRENT]
    static = {path: layers[path] for path in paths if layers[path] not in recurrent}
    norms = {path: layers[fold.norm] for path, fold in folds.items() if fold.norm}
    # Only the layers are prepared. The repairs quantize their inputs, so no stub is needed.
    holder = nn.ModuleList(
        fused(layer, norms.get(path), folds[path].relu) if path in folds else layer
        for path, layer in static.items()
    ).eval()
    for layer in holder:
        layer.qconfig = _static_qconfig()
        if type(layer) in _TRANSPOSED:
            layer.qconfig = layer.qconfig._replace(weight=quantization.default_weight_observer)
    quantization.prepare(holder, inplace=True)
    with ExitStack() as stack:
        # The model runs unfused, because a fused float layer has no `weight` for its code to read.
        for path, layer in zip(static, holder):
            if path in folds:
                hook = partial(_observe, layer.activation_post_process, folds[path].relu)
                stack.callback(norms.get(path, static[path]).register_forward_hook(hook).remove)
        # Under a mode, a transformer does not make the nested tensors that observers refuse.
        run_all(Mended(model, Repairs()), job.progress.each("eager: calibrating", job.samples))
    swaps = dict(zip(static.values(), quantization.convert(holder, inplace=True)))
    swaps.update({norm: FoldedNorm(norm) for norm in norms.values()})
    model = _with_dynamic(swapped(model, swaps), recurrent)
    result = repaired(model, job.samples, job.progress, Repairs(folds=folds))
    # A wrong kernel may come from a weight that packing has damaged, so start again without it.
    wrong = {each.location.module for each in result.sightings if each.site.repair is Repair.WRONG}
    return _eager(job, {*keep, *wrong}) if wrong & static.keys() else result


def _observe(observer: Any, relu: bool, layer: Any, inputs: Any, output: Any) -> None:
    observer(output.relu() if relu else output)


def _dynamic(job: Job, keep: Collection[str]) -> Quantized:
    job.progress.say("dynamic: converting")
    model = with_linear_layers(job.model)
    paths = [path for path in layers_for(Route.DYNAMIC, job) if path not in keep]
    result = repaired(
        _with_dynamic(model, [model.get_submodule(path) for path in paths]),
        job.samples[:1],
        job.progress,
    )
    if all(each.site.repair is Repair.WEIGHT for each in result.sightings):
        # Every activation is float, so the calls need no watching.
        result.model._repairs = None
    return result


def _with_dynamic(model: Any, layers: list[Any]) -> Any:
    qconfigs = dict.fromkeys(_RECURRENT, quantization.default_dynamic_qconfig)
    qconfigs[nn.Linear] = quantization.per_channel_dynamic_qconfig
    holder = quantization.quantize_dynamic(nn.ModuleList(layers), qconfigs, inplace=True)
    return swapped(model, dict(zip(layers, holder)))


def _torchao(job: Job, keep: Collection[str]) -> Quantized:
    job.progress.say("torchao: converting")
    try:
        from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_
    except Exception as error:
        reason = f"the installed torchao does not work with this torch: {error}"
        raise NoRoute(RouteEnd.MISSING, reason) from error
    model = with_linear_layers(job.model)
    paths = set(layers_for(Route.TORCHAO, job)).difference(keep)
    quantize_(model, Int8DynamicActivationInt8WeightConfig(), lambda _, path: path in paths)
    for layer in model.modules():
        vars(layer).pop("extra_repr", None)  # torchao's cannot be pickled.
    return Quantized(Mended(model))


def _own_observers(job: Job, keep: Collection[str]) -> Quantized:
    """Converts a prepared model. Scales that it has already observed or learned are kept."""
    model = copy_to_cpu(job.prepared)
    observers = [each for each in model.modules() if is_observer(each) and not each._modules]
    ranges = [each.min_val for each in observers if hasattr(each, "min_val")]
    if len(ranges) < len(observers) or not any(each.isfinite().any() for each in ranges):
        # With repairs, because an observer may ask a float tensor for its scale.
        run_all(Mended(model, Repairs()), job.progress.each("calibrating", job.samples))
    if isinstance(model, torch.fx.GraphModule):
        from torch.ao.quantization import quantize_fx

        converted = quantize_fx.convert_fx(model)
    else:
        converted = quantization.convert(model, inplace=True)
    return repaired(converted, job.samples, job.progress)


_BUILDERS: dict[Route, Callable[[Job, Collection[str]], Quantized]] = {
    Route.REPAIR: _own_observers,
    Route.FX: _fx,
    Route.EAGER: _eager,
    Route.DYNAMIC: _dynamic,
    Route.TORCHAO: _torchao,
}


def is_observer(layer: Any) -> bool:
    return isinstance(layer, (quantization.ObserverBase, quantization.FakeQuantizeBase))


def is_prepared(model: Any) -> bool:
    return any(_observers_of(layer) for layer in model.modules())


def without_observers(prepared: Any) -> Any:
    """The float model that a prepared one was made from, with its present weights."""
    model = copy_to_cpu(prepared)
    for layer in list(model.modules()):
        for name in _observers_of(layer):
            layer._modules[name] = nn.Identity()
        for hooks in (layer._forward_hooks, layer._forward_pre_hooks):
            for key, hook in list(hooks.items()):
                if getattr(hook, "__name__", "").startswith("_observer_forward"):
                    del hooks[key]
                    layer._modules.pop("activation_post_process", None)
    correct_attention(model)
    trained = [layer for layer in model.modules() if hasattr(layer, "weight_fake_quant")]
    return swapped(model, {each: each.to_float() for each in trained}).eval()


def _observers_of(layer: Any) -> list[str]:
    """A FloatFunctional has an Identity as its observer until it is prepared."""
    return [
        name
        for name, child in layer._modules.items()
        if name.startswith(("activation_post_process", "weight_fake_quant"))
        and not isinstance(child, nn.Identity)
    ]


def take_qconfigs(model: Any) -> set[str]:
    """Removes every `qconfig`. Returns the paths for which it was None, or inherited None."""
    opted_out: set[str] = set()
    for path, layer in model.named_modules():
        inherited = None if path.rpartition(".")[0] in opted_out else True
        if vars(layer).pop("qconfig", inherited) is None:
            opted_out.add(path)
    return opted_out


def _static_qconfig() -> Any:
    engine = torch.backends.quantized.engine
    return quantization.get_default_qconfig("fbgemm" if engine == "none" else engine)


def _is_transposed_linear(layer: Any) -> bool:
    return type(layer).__name__ == "Conv1D" and hasattr(layer, "nf") and layer.weight.dim() == 2


def _has_plain_padding(layer: Any) -> bool:
    """Quantized convolutions take neither "same" nor most padding modes."""
    mode, padding = getattr(layer, "padding_mode", "zeros"), getattr(layer, "padding", 0)
    return mode == "zeros" and not isinstance(padding, str)

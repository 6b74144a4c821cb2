"""Repairs a model's calls while it runs, through a function mode that lasts one forward pass.

The model's code is neither traced nor rewritten. A float result stays float until a quantized layer
needs it, which joins neighbouring float calls into one region.
"""

from __future__ import annotations

import warnings
import weakref
from dataclasses import dataclass
from typing import Any, Callable, Mapping

import torch
from torch.overrides import TorchFunctionMode

from probe_matrix.mending import equivalents, verifying
from probe_matrix.mending.calibration import Calibration, Repairs, Sighting
from probe_matrix.mending.calls import (
    ModelCall,
    dequantized,
    describe_function,
    float_form,
    is_float,
    is_quantized,
    is_quantized_dtype,
    map_tensors,
    quantized_to_fit,
)
from probe_matrix.mending.edits import CallShape
from probe_matrix.mending.equivalents import (
    CLIPPING,
    CONVERTING,
    METADATA,
    QPARAMS,
    RESHAPING,
    Equivalent,
)
from probe_matrix.mending.folding import FoldedNorm, folded_norm
from probe_matrix.mending.inplace import Overwrites
from probe_matrix.mending.report import MendWarning, Repair
from probe_matrix.mending.sites import Location, QParams, Site, Stack
from probe_matrix.mending.weights import PackedTensor, unpacked
from probe_matrix.tracing.tracer.changes import SUPPORT_ERRORS

_UNOBSERVED = (1.0, 0)  # The scale and zero point that an observer gives if it saw no data.


@dataclass
class _Ahead:
    """A result to which the batch norm or the ReLU that should come next is already applied."""

    tensor: weakref.ref[Any]
    norm: FoldedNorm | None
    relu: bool
    undo: Callable[[FoldedNorm | None], Any]  # Gives the true value, without that norm.
    true: Any = None


class Repairing(TorchFunctionMode):  # type: ignore[misc]
    def __init__(
        self,
        repairs: Repairs,
        stack: Stack,
        modules: Mapping[str, Any],
        calibration: Calibration | None,
    ) -> None:
        super().__init__()
        self._overwrites = Overwrites(self._undone)
        self._repairs = repairs
        self._stack = stack
        self._modules = modules
        self._calibration = calibration
        self._after = ""
        self._ahead: dict[int, _Ahead] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        about = describe_function(func)
        if about.name in METADATA:
            return func(*args, **(kwargs or {}))
        call = ModelCall(func, about, args, kwargs or {})
        if self._ahead and args and id(args[0]) in self._ahead:
            done = self._as_foreseen(call)
            if done is not None:
                return done
        if self._overwrites.moved or not self._ahead.keys().isdisjoint(map(id, call.values)):
            call = call.changed(self._overwrites.current)
        if func is folded_norm:
            return call.args[1].norm(dequantized(call.args[0]))
        if equivalents.is_quantized_layer(about.name):
            return self._layer(call)
        if about.name == "quantize_per_tensor" and isinstance(args[0], torch.Tensor):
            return self._stub(call)
        result = self._ordinary(call)
        if about.name in RESHAPING and result is not args[0]:
            # A stand-in was reshaped, and the next one will be made in the shape of this tensor.
            args[0].as_strided_(result.shape, result.stride(), result.storage_offset())
        return result

    def finish(self, output: Any, dequantize: bool) -> Any:
        """The output as the caller should see it. Call this after leaving the mode."""
        output = map_tensors(self._overwrites.current, output)
        self._overwrites.write_back()
        self._ahead.clear()
        return map_tensors(dequantized, output) if dequantize else output

    # Calls that were written for float tensors.

    def _ordinary(self, call: ModelCall) -> Any:
        values = call.values
        if any(isinstance(value, PackedTensor) for value in values):
            call = self._unpacked(call)
            values = call.values
        if not any(map(_involves_quantized, values)):
            if call.about.name == "is_quantized" and self._stack.is_input_check():
                return True  # Its operator comes next, and is repaired.
            return self._float_only(call)
        name = call.about.plain_name
        if name == "dtype":
            return self._dtype(call)
        if not (self._calibration or name in self._repairs.repaired or _must_not_run(call)):
            try:
                return call.run()
            except SUPPORT_ERRORS:
                pass
        mixed = " mixed" if any(map(is_float, values)) else ""
        key = f"{self._stack.site_name()} {call.about.name}{mixed}"
        site = self._repairs.sites.get(key)
        if site is not None and site.repair is Repair.EQUIVALENT:
            return self._equivalent(key, site, call)
        if site is not None and site.repair is Repair.FLOAT:
            return self._dequantized(call)
        if not _must_not_run(call):
            try:
                result = self._float_only(call)
            except SUPPORT_ERRORS:
                pass
            else:
                if not self._calibration or site is not None:
                    return result
                if call.target is not None or verifying.agrees_with_float(call, result):
                    self._repairs.sites.setdefault(key, Site(None))
                    return result
        return self._first_failure(key, call)

    def _dtype(self, call: ModelCall) -> Any:
        if not (self._calibration or self._repairs.float_dtype) or not self._stack.is_models_call():
            return call.run()
        if self._calibration:
            self._calibration.dtype_was_read = True
        return torch.float32 if self._repairs.float_dtype else call.run()

    def _first_failure(self, key: str, call: ModelCall) -> Any:
        found = equivalents.equivalent_of(call) if self._calibration else None
        if found is not None and verifying.works(*found):
            equivalent = found[0]
            site = Site(Repair.EQUIVALENT, equivalent.op, relu=equivalent.relu is not None)
            self._learn(key, site, call, equivalent)
            return self._equivalent(key, site, call)
        result = self._dequantized(call)
        self._fell_back(key, call)
        return result

    def _equivalent(self, key: str, site: Site, call: ModelCall) -> Any:
        found = equivalents.equivalent_of(call)
        if found is None:
            return self._dequantized(call)
        equivalent, given = found
        if self._calibration and equivalent.needs_scale:
            exact = equivalent.run_in_float(given)
            self._calibration.observe(key, site, self._after, exact)
            result = quantized_to_fit(exact.relu() if site.relu else exact)
        else:
            qparams = site.qparams_after(self._after)
            try:
                result = equivalent.run(given, qparams, site.relu)
            except RuntimeError:  # As for shapes that it cannot broadcast.
                exact = equivalent.run_in_float(given)
                result = _quantized(exact.relu() if site.relu else exact, qparams)

        if call.target is not None:
            if not self._overwrites.fits(call.target, result):
                if self._calibration:
                    site.repair, site.op = Repair.FLOAT, None
                return self._dequantized(call)
            self._overwrites.move(call.target, result)
        if site.relu:
            # Aliases, because a target that stays alive would be taken to outlive the pass.
            operands = {name: value.data for name, value in given.items()}
            name = call.about.name

            def undo(_: FoldedNorm | None) -> Any:
                if self._calibration:
                    site.relu = False
                else:
                    self._warn(name)
                return equivalent.run_in_float(operands)

            self._foresee(result, None, True, undo)
        return result

    def _dequantized(self, call: ModelCall) -> Any:
        if is_quantized(call.target):
            self._overwrites.to_float(call.target)
            call = call.changed(self._overwrites.current)
        return self._float_only(call.changed(float_form))

    def _float_only(self, call: ModelCall) -> Any:
        """Runs a call, and gets past the failures that do not depend on a quantized argument."""
        try:
            return call.run()
        except SUPPORT_ERRORS as error:
            if call.about.name in QPARAMS and is_float(call.args[0]):
                repair, retry = Repair.QPARAMS, call.changed(quantized_to_fit)
            elif call.target is None and any(map(_is_strided_oddly, call.values)):
                # Quantized convolutions return channels-last tensors, which `view` refuses.
                repair, retry = Repair.CONTIGUOUS, call.changed(_contiguous)
            else:
                raise
            try:
                result = retry.run()
            except SUPPORT_ERRORS:
                raise error from None
        if self._calibration:
            self._learn(f"{self._stack.site_name()} {call.about.name} {repair}", Site(repair), call)
        return result

    def _unpacked(self, call: ModelCall) -> ModelCall:
        plain = unpacked(call)
        if self._calibration:
            op = None if plain.function is call.function else "linear_dynamic"
            key = f"{self._stack.site_name()} {call.about.name} {Repair.WEIGHT}"
            self._learn(key, Site(Repair.WEIGHT, op), call)
        return plain

    # Calls that converted layers make.

    def _stub(self, call: ModelCall) -> Any:
        tensor = call.args[0]
        module = self._modules.get(self._stack.module())
        if isinstance(module, torch.ao.nn.quantized.Quantize):
            unobserved = tuple(call.args[1:3]) == _UNOBSERVED
            if unobserved or not (tensor.is_quantized or tensor.is_floating_point()):
                if self._calibration:
                    key = f"{self._stack.site_name()} {Repair.SKIP}"
                    self._learn(key, Site(Repair.SKIP), call)
                return tensor
        if self._repairs.float_dtype:
            call = call.changed(lambda value: torch.quint8 if value is torch.float32 else value)
        if tensor.dtype is torch.float32:
            return call.run()
        if self._calibration:
            self._learn(f"{self._stack.site_name()} {Repair.FLOAT}", Site(Repair.FLOAT), call)
        return call._replace(args=(dequantized(tensor).float(), *call.args[1:])).run()

    def _layer(self, call: ModelCall) -> Any:
        name, given = call.about.name, equivalents.layer_arguments(call)
        unobserved = (given.get("scale"), given.get("zero_point")) == _UNOBSERVED
        if (self._calibration or self._repairs.wrong) and not unobserved:
            path = self._stack.module()
            if self._is_wrong(call, given, path):
                result = equivalents.layer_in_float(name, given, path not in self._repairs.folds)
                return self._with_fold(call, given, path, result)
        if equivalents.has_packed_weight(name):
            path = self._stack.owner_of_packed(given["packed"])
            result = self._packed_layer(call, given, path, unobserved)
            self._after = path
            return self._with_fold(call, given, path, result)
        if not unobserved and not equivalents.has_float_operand(given):
            try:
                return call.run()
            except RuntimeError:
                pass
        result = equivalents.layer_in_float(name, given)
        self._fell_back(f"{self._stack.site_name()} {name}", call)
        return result

    def _is_wrong(self, call: ModelCall, given: dict[str, Any], path: str) -> bool:
        key = f"{path} {call.about.name}"
        if self._calibration and key not in self._calibration.verified:
            self._calibration.verified.add(key)
            if verifying.kernel_is_wrong(call, given):
                self._repairs.wrong.add(key)
                self._learn(f"{key} {Repair.WRONG}", Site(Repair.WRONG), call)
        return key in self._repairs.wrong

    def _packed_layer(
        self, call: ModelCall, given: dict[str, Any], path: str, unobserved: bool
    ) -> Any:
        name, tensor = call.about.name, given["input"]
        if (
            self._calibration
            and path not in self._repairs.narrowed
            and verifying.overflows(call, given)
        ):
            self._repairs.narrowed.add(path)
        usable = tensor.dtype is torch.quint8 and path not in self._repairs.narrowed
        if usable and not unobserved:
            return call.run()
        if tensor.dtype is torch.qint8 and torch.backends.quantized.engine in ("onednn", "qnnpack"):
            try:
                return call.run()
            except RuntimeError:
                pass
        qparams = (given["scale"], given["zero_point"])
        if not usable:
            exact = dequantized(tensor).float()
            repair = Repair.NARROW if tensor.dtype is torch.quint8 else Repair.QUANTIZE
            found = self._observed(repair, call, lambda: exact)
            tensor = found and _quantized(exact, found)
        if unobserved and tensor is not None:
            found = self._observed(
                Repair.OBSERVE, call, lambda: equivalents.layer_in_float(name, given)
            )
            tensor, qparams = (tensor, found) if found else (None, qparams)
        if tensor is not None:
            return call.function(tensor, given["packed"], *qparams)
        self._warn(call.about.name)
        fold = self._repairs.folds.get(path)
        return equivalents.layer_in_float(name, given, relu=fold is None)

    def _observed(
        self, repair: Repair, call: ModelCall, values: Callable[[], Any]
    ) -> QParams | None:
        """The scale that calibration found for a layer's input or output, if it came this way."""
        key = f"{self._stack.site_name()} {repair}"
        if not self._calibration:
            site = self._repairs.sites.get(key)
            return site.qparams_after(self._after) if site else None
        tensor = values()
        self._calibration.observe(key, self._learn(key, Site(repair), call), self._after, tensor)
        fitted = quantized_to_fit(tensor)
        return fitted.q_scale(), fitted.q_zero_point()

    # Fusion is decided on the calibration data, so each use of a fused result is checked.

    def _with_fold(self, call: ModelCall, given: dict[str, Any], path: str, result: Any) -> Any:
        fold = self._repairs.folds.get(path)
        if fold is None:
            return result

        def undo(norm: FoldedNorm | None) -> Any:
            self._warn(call.about.name, path)
            exact = equivalents.layer_in_float(call.about.name, given, relu=False)
            return exact if norm is None else norm.inverse(exact)

        norm = self._modules[fold.norm] if fold.norm else None
        if not result.is_quantized:
            return result if norm is None else norm.inverse(result)
        self._foresee(result, norm, fold.relu, undo)
        return result

    def _foresee(
        self, tensor: Any, norm: FoldedNorm | None, relu: bool, undo: Callable[[Any], Any]
    ) -> None:
        ahead, key = self._ahead, id(tensor)
        ahead[key] = _Ahead(weakref.ref(tensor, lambda _: ahead.pop(key, None)), norm, relu, undo)

    def _as_foreseen(self, call: ModelCall) -> Any:
        """The result of the batch norm or ReLU that was applied ahead, or None for another call."""
        tensor = call.args[0]
        ahead = self._ahead[id(tensor)]
        if ahead.true is not None:
            return None
        if ahead.norm is not None:
            if call.function is not folded_norm or call.args[1] is not ahead.norm:
                return None
            # The model may still hold the value before the norm, so this is another object.
            result = tensor.data
            if ahead.relu:
                self._foresee(result, None, True, ahead.undo)
            return result
        if call.about.plain_name != "relu":
            return None
        if call.target is None:
            return tensor.data
        del self._ahead[id(tensor)]
        return tensor

    def _undone(self, value: Any) -> Any:
        """The true value of a fused result that is used in another way than was foreseen."""
        ahead = self._ahead.get(id(value))
        if ahead is None:
            return value
        if ahead.true is None:
            exact = torch.empty_strided(value.shape, value.stride()).copy_(ahead.undo(ahead.norm))
            # Calibration gives the fusion up, so the next calls will get a quantized tensor.
            ahead.true = quantized_to_fit(exact) if self._calibration else exact
        return ahead.true

    # What is said about a repair.

    def _learn(
        self, key: str, site: Site, call: ModelCall, equivalent: Equivalent | None = None
    ) -> Site:
        assert self._calibration is not None
        if key not in self._calibration.sightings:
            where = self._stack.location()
            sighting = Sighting(site, call.about.name, _shape(call, where), equivalent, where)
            self._calibration.sightings[key] = sighting
            self._repairs.sites[key] = site
            if site.repair in (Repair.EQUIVALENT, Repair.FLOAT):
                self._repairs.repaired.add(call.about.plain_name)
        return self._repairs.sites[key]

    def _fell_back(self, key: str, call: ModelCall) -> None:
        if self._calibration:
            self._learn(key, Site(Repair.FLOAT), call)
        elif key not in self._repairs.sites and call.about.name not in CONVERTING:
            self._warn(call.about.name)

    def _warn(self, call: str, module: str | None = None) -> None:
        where = self._stack.location()
        message = (
            f"calibration never took this path, so {call} in"
            f" {(module or where.module) or 'the model'} runs in float."
            " Add such an input to the calibration data, and call mend again."
        )
        warnings.warn_explicit(message, MendWarning, where.file, where.line, registry=_WARNED)


_WARNED: dict[Any, Any] = {}


def _shape(call: ModelCall, where: Location) -> CallShape:
    lists = [value if type(value) in (list, tuple) else [value] for value in call.args]
    return CallShape(
        is_method=getattr(torch.Tensor, call.about.name, None) is call.function,
        with_number=len(call.args) > 1 and isinstance(call.args[1], (int, float)),
        quantized_args=tuple(at for at, each in enumerate(lists) if any(map(is_quantized, each))),
        tensor_names=where.tensor_names,
    )


def _involves_quantized(value: Any) -> bool:
    return is_quantized(value) or (is_quantized_dtype(value))


def _must_not_run(call: ModelCall) -> bool:
    """Whether the call would return, with values that are clipped to one argument's range."""
    if call.about.plain_name not in CLIPPING:
        return "quantize" not in call.about.name and any(
            is_quantized_dtype(value) for value in call.values
        )
    joined = call.args[0] if call.args else None
    if type(joined) not in (list, tuple) or not all(map(is_quantized, joined or ())):
        return True
    return len({_qparams_of(tensor) for tensor in joined or ()}) > 1


def _qparams_of(tensor: Any) -> Any:
    per_tensor = tensor.qscheme() == torch.per_tensor_affine
    return (tensor.q_scale(), tensor.q_zero_point()) if per_tensor else id(tensor)


def _is_strided_oddly(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.layout is torch.strided
        and not value.is_contiguous()
    )


def _contiguous(value: Any) -> Any:
    return value.contiguous() if _is_strided_oddly(value) else value


def _quantized(tensor: Any, qparams: QParams) -> Any:
    return torch.quantize_per_tensor(tensor, *qparams, torch.quint8)

"""Reads the calibration data, and runs models on copies of it."""

from __future__ import annotations

from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Iterator, Mapping

import torch
from torch.overrides import TorchFunctionMode

from probe_matrix.core.usage_error import InputError
from probe_matrix.mending.calls import is_float, map_tensors, named_leaves
from probe_matrix.tracing.tracer.copying import copy_of

MAX_INPUTS = 512
MAX_BYTES = 1 << 30
_FORMS = "a tensor, a tuple of arguments or a dict of keywords"


@dataclass(frozen=True)
class Sample:
    """One input of the model. `index` is its place in the calibration data."""

    index: int
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Copies, since a model may write to its input."""
        return copy_of((self.args, self.kwargs))  # type: ignore[no-any-return]

    def run(self, model: Callable[..., Any]) -> Any:
        args, kwargs = self.arguments()
        return model(*args, **kwargs)

    @property
    def tensors(self) -> list[Any]:
        leaves = named_leaves((self.args, self.kwargs))
        return [leaf for _, leaf in leaves if isinstance(leaf, torch.Tensor)]

    def changed(self, change: Callable[[Any], Any]) -> Sample:
        return Sample(self.index, *map_tensors(change, self.arguments()))

    def in_float32(self) -> Sample:
        return self.changed(lambda tensor: tensor.float() if is_float(tensor) else tensor)

    def parts(self) -> list[Sample]:
        """The batch as up to four smaller ones, or itself if its tensors share no first size."""
        sizes = {tensor.shape[:1] for tensor in self.tensors}
        if len(sizes) != 1 or sizes == {()}:
            return [self]
        size = sizes.pop()[0]
        step = max(-(-size // 4), 1)
        return [
            self.changed(lambda tensor, start=start: tensor[start : start + step].clone())  # type: ignore[misc]
            for start in range(0, size, step)
        ] or [self]


def read_samples(calibration: Any) -> tuple[list[Sample], bool]:
    """Copies of the inputs on the CPU, and whether there were more than the limit."""
    if isinstance(calibration, (torch.Tensor, Mapping)):
        kind = "tensor" if isinstance(calibration, torch.Tensor) else "dict"
        raise InputError(
            f"calibration must be an iterable of inputs, and this is one {kind}. If it is one input"
            " of the model, put it in a list: mend(model, [x])"
        )
    iterable = hasattr(calibration, "__iter__") or hasattr(calibration, "__getitem__")
    if not iterable or isinstance(calibration, (str, bytes)):
        raise InputError(
            f"calibration must be an iterable of inputs, each {_FORMS}, not"
            f" {type(calibration).__name__}"
        )
    samples: list[Sample] = []
    size = 0
    for index, item in enumerate(calibration):
        if index == MAX_INPUTS or size >= MAX_BYTES:
            return samples, True
        samples.append(_sample(index, item))
        size += sum(tensor.numel() * tensor.element_size() for tensor in samples[-1].tensors)
    if not samples:
        used = " A generator can be read only once: was it used before?"
        raise InputError(
            "the calibration data is empty. Give at least one real input of the model."
            + (used if isinstance(calibration, Iterator) else "")
        )
    return samples, False


def _sample(index: int, item: Any) -> Sample:
    if isinstance(item, Mapping):
        sample = Sample(index, (), copy_to_cpu(dict(item)))
    elif isinstance(item, (torch.Tensor, torch.nn.utils.rnn.PackedSequence)):
        sample = Sample(index, copy_to_cpu((item,)), {})
    elif isinstance(item, (tuple, list)):  # A DataLoader makes a list of each tuple.
        sample = Sample(index, copy_to_cpu(tuple(item)), {})
    else:
        raise InputError(
            f"calibration input {index} is of type {type(item).__name__}, but must be {_FORMS}"
        )
    if any(is_float(each) and not each.is_nested and each.isnan().any() for each in sample.tensors):
        raise InputError(
            f"calibration input {index} contains NaN, from which no scale can be observed"
        )
    return sample


def rejected(sample: Sample, error: Exception) -> InputError:
    """The error for an input on which the model raises, whatever is repaired."""
    shown = [_shown(value) for value in sample.args]
    shown += [f"{name}={_shown(value)}" for name, value in sample.kwargs.items()]
    hint = ""
    if len(sample.args) > 1 and isinstance(error, TypeError):
        hint = (
            "\nEach item of a tuple or a list is one argument. If the data has labels, leave them"
            " out: mend(model, (x for x, label in loader))"
        )
    reason = str(error).strip().partition("\n")[0][:400]
    return InputError(
        f"the model raises an error that mend cannot repair on calibration input {sample.index},"
        f" model({', '.join(shown)}): {type(error).__name__}: {reason}{hint}"
    )


def _shown(value: Any) -> str:
    if not isinstance(value, torch.Tensor) or value.is_nested:
        return type(value).__name__
    return f"{str(value.dtype).replace('torch.', '')}{list(value.shape)}"


def copy_to_cpu(value: Any) -> Any:
    """A deep copy whose tensors are on the CPU. It takes no more memory on their device."""
    with _CopyingToCpu():
        return copy_of(value)


class _CopyingToCpu(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A parameter is copied with `clone`.
        if func in (torch.Tensor.__deepcopy__, torch.Tensor.clone) and args[0].device.type != "cpu":
            return args[0].detach().cpu()
        return func(*args, **(kwargs or {}))


@contextmanager
def keeping_state(model: Any) -> Iterator[None]:
    """Restores the model's own buffers, so that what mend runs leaves no trace in them."""
    saved = [
        (layer, {name: copy_of(buffer) for name, buffer in layer._buffers.items()})
        for layer in model.modules()
        if not type(layer).__module__.startswith("torch.")
        and not hasattr(layer, "calculate_qparams")
    ]
    try:
        yield
    finally:
        for layer, buffers in saved:
            layer._buffers.update(buffers)


def run_all(model: Any, samples: Iterable[Sample]) -> None:
    with keeping_state(model):
        for sample in samples:
            sample.run(model)

"""What a transform is tried on: a module, its inputs, and what it gives in eager mode."""

from __future__ import annotations

import contextlib
import copy
import importlib
from typing import Any, Callable, Iterator, NamedTuple, Sequence, Tuple

import torch

from probe_matrix.checks.toolkit.dense import parts, plain

Arguments = Tuple[Any, ...]
_HALVES = (torch.float16, torch.bfloat16)


class ModelSubject(NamedTuple):
    model: Any  # An `nn.Module`.
    # The first is traced, and all are run. Their tensors have the same shapes and dtypes.
    inputs: Sequence[Arguments]
    # The places of the arguments that may be batched or differentiated. None stands for all.
    varied: Sequence[int] | None = None
    op: str | None = None  # What to blame for an error that names no operator.
    # Turns results that have several right values into ones that have one. It gets the arguments.
    reading: Callable[[list[Any], Arguments], Any] | None = None
    unspecified: str | None = None  # Why the values of the results cannot be compared.
    tolerance: float = 0.0  # The least that is allowed.

    @property
    def varied_places(self) -> list[int]:
        places = range(len(self.inputs[0])) if self.varied is None else self.varied
        return [place for place in places if tensors_in(self.inputs[0][place])]

    def results(
        self, function: Callable[..., Any], arguments: Arguments, seed: int = 0
    ) -> list[Any]:
        """What the model, or a transformed one, returns. Inputs and buffers stay as they were."""
        torch.manual_seed(seed)
        with self.keeping_buffers():
            returned = leaves(function(*copied(arguments)))
            return [each_tensor(_own_copy, it) for it in returned]

    def eager(self, arguments: Arguments, seed: int = 0) -> list[Any]:
        return self.results(self.model, arguments, seed)

    def read(self, results: list[Any], arguments: Arguments) -> list[Any]:
        """The dense tensors and the numbers that are compared."""
        return list(plain(leaves(self.reading(results, arguments)) if self.reading else results))

    @contextlib.contextmanager
    def keeping_buffers(self) -> Iterator[None]:
        """A layer in training mode updates its statistics, which would change the next result."""
        saved = [(it, it.clone()) for it in self.model.buffers() if type(it) is torch.Tensor]
        try:
            yield
        finally:
            for buffer, values in saved:
                if not buffer.is_quantized:
                    buffer.data = values

    def widened(self) -> ModelSubject | None:
        """The same in float64, or else 16-bit floats in float32. None if it takes neither."""
        tensors = [*tensors_in(self.inputs[0]), *self.model.parameters()]
        has_halves = any(it.dtype in _HALVES for it in tensors)
        for dtype in (torch.float64, torch.float32) if has_halves else (torch.float64,):
            with contextlib.suppress(Exception):
                inputs = [in_dtype(arguments, dtype) for arguments in self.inputs]
                subject = self._replace(model=copy.deepcopy(self.model).to(dtype), inputs=inputs)
                subject.eager(inputs[0])
                return subject
        return None


def leaves(value: Any) -> list[Any]:
    """The tensors and numbers in what a model returns, in the order of an exported graph's."""
    with contextlib.suppress(ImportError):  # It knows the classes that a library has registered.
        value = importlib.import_module("torch.utils._pytree").tree_flatten(value)[0]
    return [part for _, part in parts(value)]


def tensors_in(value: Any) -> list[Any]:
    return [it for it in leaves(value) if torch.is_tensor(it)]


def each_tensor(change: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with each of its tensors changed, in the order of `tensors_in`."""
    if torch.is_tensor(value):
        return change(value)
    if type(value) is dict:
        return {key: each_tensor(change, it) for key, it in value.items()}
    if not isinstance(value, (list, tuple)):
        return value
    items = [each_tensor(change, it) for it in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def is_inexact(x: Any) -> bool:
    return bool(torch.is_tensor(x) and (x.is_floating_point() or x.is_complex()))


def is_ordinary(x: Any) -> bool:
    """Whether it is a dense tensor, and not quantized, nested or of a subclass."""
    is_dense = type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided
    return is_dense and not x.is_quantized and not getattr(x, "is_nested", False)


def copied(arguments: Arguments) -> Arguments:
    """The model may write to its inputs."""

    def copy_of(x: Any) -> Any:
        return x.detach().clone().requires_grad_(x.requires_grad) if is_ordinary(x) else x

    return tuple(each_tensor(copy_of, arguments))


def in_dtype(arguments: Arguments, dtype: Any) -> Arguments:
    def converted(x: Any) -> Any:
        if x.is_complex():
            return x.to(torch.complex128 if dtype == torch.float64 else torch.complex64)
        return x.to(dtype) if x.is_floating_point() else x

    return tuple(each_tensor(converted, arguments))


def _own_copy(x: Any) -> Any:
    return x.detach().clone() if is_ordinary(x) else x

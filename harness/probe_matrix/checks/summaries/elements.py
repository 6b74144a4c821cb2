"""Takes what a call returned apart, and copies the numbers of each part to the CPU."""

from __future__ import annotations

import marshal
import math
from typing import Any, Iterator, NamedTuple

import torch

from probe_matrix.calls.recipe import digest
from probe_matrix.checks.summaries.stored import KEPT_FIRST, KEPT_WHOLE
from probe_matrix.checks.toolkit.closeness import TOLERANCES
from probe_matrix.checks.toolkit.dense import plain, unnamed

_COARSEST = 0.25  # The tolerance of 8-bit floats.
_WITHOUT_REFERENCES = 2  # The last format of marshal in which equal values have equal bytes.
_MAX_TEXT = 100
_MAX_ITEMS = 32  # Of a longer list, the other items count as one tensor.
_MAX_ELEMENTS = 1 << 25  # A sparse or an expanded tensor may have more than fit into memory.
_PLAIN_TYPES = (bool, int, float, complex, str, torch.dtype, torch.layout, torch.device)


class Elements(NamedTuple):
    kind: str
    shape: list[int]
    first: list[Any] | None  # None where they cannot be read, as on Meta.
    rest: Any = None  # A flat tensor of the elements after `first`, if there are any.
    tolerance: float = 0.0  # That of its dtype. It is 0 for integers, which have to be equal.
    step: float = 0.0  # Between two values of a quantized tensor.


def named_parts(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each tensor, number and text in `value`. An opaque object has nothing to compare."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from named_parts(item, f"{name}[{key!r}]" if name else key)
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value[:_MAX_ITEMS]):
            yield from named_parts(item, f"{name}[{index}]")
        if len(value) > _MAX_ITEMS:
            yield f"{name}[{_MAX_ITEMS}:]", _joined(value[_MAX_ITEMS:])
    elif isinstance(value, torch.Tensor):
        yield name, value
        if _is_per_tensor(value):
            yield f"the scale of {name}", value.q_scale()
            yield f"the zero point of {name}", value.q_zero_point()
    elif isinstance(value, _PLAIN_TYPES):
        yield name, value


def _joined(items: Any) -> Any:
    if all(isinstance(it, (int, float)) for it in items):
        return torch.tensor(items, dtype=torch.float64 if float in map(type, items) else None)
    if all(isinstance(it, torch.Tensor) for it in items):
        return torch.cat([plain(it).reshape(-1) for it in items])
    return " ".join(str(part) for _, part in named_parts(dict(enumerate(items)), "item"))


def is_dense(value: Any) -> bool:
    """Whether it is an ordinary tensor, with memory that holds its elements."""
    if type(value) is not torch.Tensor or getattr(value, "is_nested", False):
        return False
    return bool(value.layout == torch.strided and value.device.type not in ("meta", "lazy"))


def elements_of(value: Any) -> Elements:
    if isinstance(value, torch.Tensor):
        return _tensor_elements(value)
    kind, tolerance = type(value).__name__, TOLERANCES["float64"]
    if isinstance(value, complex):
        return Elements(kind, [], [value.real, value.imag], None, tolerance)
    if isinstance(value, float):
        return Elements(kind, [], [value], None, tolerance)
    if isinstance(value, int):
        return Elements(kind, [], [value])
    text = str(value)
    if len(text) > _MAX_TEXT:
        text = f"{text[:_MAX_TEXT]}... ({digest(ascii(text))})"
    return Elements(kind, [], [text])


def are_equal(one: Elements, other: Elements) -> bool:
    """Whether they are the same to the last bit. NaN equals NaN."""
    if one.shape != other.shape or not _have_same_bits(one.first, other.first):
        return False
    if one.rest is None:
        return True
    both_nan = (one.rest != one.rest) & (other.rest != other.rest)
    return bool(((one.rest == other.rest) | both_nan).all())


def _have_same_bits(one: list[Any] | None, other: list[Any] | None) -> bool:
    """`==` would take -0.0 for 0.0, and no NaN for another. Printing floats is slow."""
    if one is None or other is None or len(one) != len(other):
        return one == other
    if marshal.dumps(one, _WITHOUT_REFERENCES) == marshal.dumps(other, _WITHOUT_REFERENCES):
        return True
    return all(repr(x) == repr(y) for x, y in zip(one, other))


def _tensor_elements(tensor: Any) -> Elements:
    """A part that cannot be read, such as one of packed bits, must not hide the others."""
    is_nested = getattr(tensor, "is_nested", False)
    unread = Elements(_kind(tensor), [] if is_nested else list(tensor.shape), None)
    if tensor.device.type == "meta" or tensor.numel() > _MAX_ELEMENTS:
        return unread
    try:
        dense = unnamed(plain(tensor)).detach()
        flat = (_as_pairs(dense) if dense.is_complex() else dense).reshape(-1)
        tolerance, rest = 0.0, None
        if flat.is_floating_point():
            tolerance = TOLERANCES.get(_short(flat.dtype), _COARSEST)
            flat = flat.double()
        if flat.numel() > KEPT_WHOLE:
            flat, rest = flat[:KEPT_FIRST], flat[KEPT_FIRST:].clone()
            rest = rest if tolerance else rest.long()
        return Elements(
            unread.kind, list(dense.shape), flat.tolist(), rest, tolerance, _step(tensor)
        )
    except Exception:
        return unread


def _as_pairs(tensor: Any) -> Any:
    """If one half of a complex number is not finite, the other depends on the processor."""
    pairs = torch.stack([tensor.real, tensor.imag], -1)
    is_finite = (pairs.double().abs() < math.inf).all(-1, keepdim=True)
    return pairs.masked_fill(~is_finite, math.nan)


def _kind(tensor: Any) -> str:
    words = [_short(tensor.dtype)]
    if tensor.layout != torch.strided:
        words.insert(0, _short(tensor.layout))
    if getattr(tensor, "is_nested", False):
        words.insert(0, "nested")
    if tensor.device.type != "cpu":
        words += ["on", tensor.device.type]
    return " ".join(words)


def _short(name: Any) -> str:
    return str(name).rpartition(".")[2]


def _is_per_tensor(tensor: Any) -> bool:
    try:
        return bool(tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine)
    except RuntimeError:  # It has a quantized dtype, but no scale.
        return False


def _step(tensor: Any) -> float:
    if not tensor.is_quantized:
        return 0.0
    if _is_per_tensor(tensor):
        return float(tensor.q_scale())
    return float(max(tensor.q_per_channel_scales().tolist(), default=0.0))

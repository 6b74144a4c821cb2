"""Measures how a result differs from its reference, in a child. Both are read already."""

from __future__ import annotations

import cmath
import math
from typing import Any, Mapping

import torch

from probe_matrix.checks.endings import Ending, Glimpse, Stage
from probe_matrix.checks.toolkit.closeness import as_tensor, comparable, within_slack
from probe_matrix.checks.toolkit.dense import plain
from probe_matrix.core.outcomes import Difference

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_INTEGERS = (torch.int64, torch.int32, torch.bool)
_GLIMPSED = 48
_FEW = 128  # So many numbers are compared as quickly in Python.

Parts = Mapping[str, Any]  # Tensors and numbers, by names such as `result[1]`.


def in_doubt(actual: Parts, reference: Parts, tolerance: float) -> dict[str, Any]:
    """Leaves out the results that a stricter and quicker comparison passes, which are most."""

    def passes(x: Any, y: Any) -> bool:
        if not (_is_ordinary(x) and _is_ordinary(y)):
            return False
        if x.dtype == y.dtype and x.dtype != torch.float16 and torch.equal(x, y):
            return True
        if x.dtype not in _FLOATS or y.dtype not in (*_FLOATS, *_INTEGERS):
            return False
        if x.numel() <= _FEW:
            share = tolerance or 1e-7
            return not any(_differing(_listed(x), _listed(y), share, share))
        if x.dtype not in _FLOATS[:2]:
            return bool(torch.allclose(x.float(), y.to(x.dtype).float(), tolerance, tolerance))
        return bool(torch.allclose(x, y.to(x.dtype), tolerance or 1e-7, tolerance or 1e-7, True))

    return {name: x for name, x in actual.items() if not passes(x, reference[name])}


def other_values(
    actual: Parts, reference: Parts, tolerance: float, slack: Parts | None
) -> Ending | None:
    """About the first result that differs, if one does."""
    for name, value in actual.items():
        x, y, rtol, atol = comparable(value, reference[name], tolerance)
        if slack and name in slack:
            x = within_slack(x, y, slack[name])
        if x.numel() > _FEW and (torch.equal(x, y) or _is_close(x, y, rtol, atol)):
            continue
        got, expected = _listed(x), _listed(y)
        differs = _differing(got, expected, rtol, atol)
        if any(differs):
            difference = measured(got, expected, differs)
            return Ending(Stage.OTHER_VALUES, message=said(name, difference), difference=difference)
    return None


def other_form(actual: Parts, reference: Parts, message: str) -> Ending:
    """`message` is what `compare_forms` has raised."""
    forms = [{name: _form_of(x) for name, x in it.items()} for it in (actual, reference)]
    for place in (0, 1, 2):  # The shape, the dtype, the device.
        for name in dict.fromkeys([*actual, *reference]):
            got, expected = (it.get(name, ("nothing",) * 3)[place] for it in forms)
            if got != expected:
                count = max(count_of(it.get(name)) for it in (actual, reference))
                difference = Difference(count, count, None, got, expected)
                return Ending(
                    Stage.OTHER_FORM,
                    message=message,
                    difference=difference,
                    has_other_dtype=place > 0,
                )
    return Ending(Stage.OTHER_FORM, message=message, has_other_dtype=True)


def can_be_held(x: Any, y: Any) -> bool:
    """A formula in floats says nothing of how an integer result is rounded."""
    if not is_whole(x) or is_whole(y):
        return True
    y = dense_tensor(y)
    y = (y.real if y.is_complex() else y).double()
    return bool(((y == y.round()) & (y.abs() < 2.0**53)).all())


def is_whole(value: Any) -> bool:
    if not torch.is_tensor(value):
        return isinstance(value, int)
    return not (value.is_floating_point() or value.is_complex() or value.is_quantized)


def largest_like(value: Any) -> float:
    """The largest finite number that a result's dtype holds."""
    is_float = torch.is_tensor(value) and value.is_floating_point()
    return float(torch.finfo(value.dtype if is_float else torch.float64).max)


def is_nonzero(value: Any) -> bool:
    """NaN stands for an estimate that was not made."""
    return bool((dense_tensor(value).abs() > 0).any())


def count_of(value: Any) -> int:
    return int(value.numel()) if torch.is_tensor(value) else int(value is not None)


def glimpse_of(value: Any) -> Glimpse:
    x = dense_tensor(value)
    form = f"{x.shape} {x.dtype}"
    try:
        return Glimpse(form, x.reshape(-1)[:: x.numel() // _GLIMPSED + 1].tolist())
    except (RuntimeError, NotImplementedError):  # It has no memory, as on Meta.
        return Glimpse(form, ())


def _is_ordinary(x: Any) -> bool:
    is_dense = type(x) is torch.Tensor and x.layout == torch.strided and x.device.type == "cpu"
    return is_dense and x.dtype in (*_FLOATS, *_INTEGERS) and not getattr(x, "is_nested", False)


def dense_tensor(value: Any) -> Any:
    return plain(value).detach() if torch.is_tensor(value) else as_tensor(value)


def _form_of(value: Any) -> tuple[str, str, str]:
    x = dense_tensor(value)
    device = value.device.type if torch.is_tensor(value) else "cpu"
    return f"the shape {list(x.shape)}", str(x.dtype), f"the device {device}"


def _is_close(x: Any, y: Any, rtol: float, atol: float) -> bool:
    """False also where a value is not finite."""
    return not is_whole(x) and bool(((x - y).abs() - rtol * y.abs() <= atol).all())


def _listed(x: Any) -> list[Any]:
    """A tensor of `_efficientzerotensor` has no memory to read until it is copied."""
    return list(x.reshape(-1).clone().tolist())


def _differing(got: list[Any], expected: list[Any], rtol: float, atol: float) -> list[bool]:
    """By the rule of `torch.testing.assert_close`, which a check's script calls.

    That is made of the kernels under test, and with a faulty product it takes anything for close.
    """
    return [
        x != y and not abs(x - y) <= atol + rtol * abs(y) < math.inf and not (x != x and y != y)
        for x, y in zip(got, expected)
    ]


def measured(got: list[Any], expected: list[Any], differs: list[bool]) -> Difference:
    """A NaN counts as the largest."""
    pairs = [(x, y) for x, y, it in zip(got, expected, differs) if it]
    x, y = max(
        pairs, key=lambda it: cmath.inf if cmath.isnan(it[0] - it[1]) else abs(it[0] - it[1])
    )
    return Difference(len(pairs), len(got), *map(_as_json, (abs(x - y), x, y)))


def _as_json(number: Any) -> Any:
    if isinstance(number, int):
        return number
    if isinstance(number, complex) or not cmath.isfinite(number):
        return f"{number:.6g}"
    return float(f"{number:.7g}")


def said(name: str, difference: Difference) -> str:
    count, of = difference.count, difference.of
    which = f" in {count:,} of {of:,} elements" if of > 1 else ""
    return f"{name} has other values{which}: got {difference.got}, expected {difference.expected}"

"""Compares a result with its reference."""

from __future__ import annotations

from typing import Any

import torch

from probe_matrix.checks.toolkit.dense import parts, plain, quantized_on_host, unnamed

TOLERANCES = {"float64": 1e-7, "float32": 2e-5, "float16": 5e-3, "bfloat16": 4e-2}


def compare_forms(actual: Any, reference: Any, device: Any, dtypes: str = "same") -> None:
    """Compares the number of results, their shapes and dtypes, and the device of the first.

    `dtypes` is "same", "any", or "alike" if only their kinds have to be the same.
    """
    found, expected = dict(parts(actual)), dict(parts(reference))
    for name in [*expected, *found]:
        assert name in found, f"{name} is missing"
        assert name in expected, f"the reference has no {name}"
    for name, x in found.items():
        if not isinstance(x, torch.Tensor) or not isinstance(expected[name], torch.Tensor):
            continue
        assert device in (None, x.device.type), f"{name} is on {x.device.type}, not on {device}"
        x, y, device = plain(x), plain(expected[name]), None
        assert x.shape == y.shape, f"{name} has the shape {list(x.shape)}, not {list(y.shape)}"
        kinds = [(it.is_floating_point(), it.is_complex()) for it in (x, y)]
        fits = {"same": x.dtype == y.dtype, "alike": kinds[0] == kinds[1], "any": True}[dtypes]
        assert fits, f"{name} has the dtype {x.dtype}, where the reference has {y.dtype}"


def compare_values(actual: Any, reference: Any, tolerance: float, slack: Any = None) -> None:
    """Compares at `tolerance`, or at that of a result's dtype if that is coarser."""
    expected = dict(parts(reference))
    close = getattr(torch.testing, "assert_close", None)
    options = {"check_stride": False} if close else {}  # By default, torch 1.9 compares strides.
    close = close or torch.testing.assert_allclose
    for name, x in parts(actual):
        x, y, rtol, atol = comparable(x, expected[name], tolerance)
        if slack and name in slack:
            x = within_slack(x, y, slack[name])
        try:
            close(x, y, rtol=rtol, atol=atol, equal_nan=True, **options)
        except AssertionError as error:
            raise AssertionError(f"{name} has other values") from error


def within_slack(x: Any, y: Any, slack: Any) -> Any:
    """`x`, with the value of `y` wherever it is no farther away than `slack`, or that is NaN."""
    return torch.where((x - y).abs().le(slack) | (slack != slack), y, x)


def comparable(x: Any, y: Any, tolerance: float) -> tuple[Any, Any, float, float]:
    """A result and its reference as dense tensors of one dtype, with their `rtol` and `atol`."""
    x, y = (it if torch.is_tensor(it) else as_tensor(it) for it in (x, y))
    step = 0.0
    if x.is_quantized:
        x = quantized_on_host(x)
        y, step = requantized(plain(y).float(), x)
    x, y = unnamed(plain(x)).detach(), unnamed(plain(y)).detach()
    if not (x.is_floating_point() or x.is_complex()):
        if x.dtype == torch.bool:
            y = y.to(torch.bool)
        # The reference has a wider dtype, and what does not fit into the result's is undefined.
        y = y.real if y.is_complex() else y
        fits = y.to(x.dtype).to(y.dtype) == y
        return x.long(), torch.where(fits, y.long(), x.long()), 0, 0
    for it in (it for it in (x, y) if it.is_floating_point() or it.is_complex()):
        real = it.real if it.is_complex() else it
        tolerance = max(tolerance, TOLERANCES.get(str(real.dtype)[len("torch.") :], 0.25))
    wide = torch.complex128 if x.is_complex() or y.is_complex() else torch.float64
    x, y = x.to(wide), (y if y.is_complex() > x.is_complex() else y.to(x.dtype)).to(wide)
    sizes = y.abs()[y.abs() < float("inf")]
    typical = max(float(sizes.median()), 1.0) if sizes.numel() else 1.0
    return x, y, tolerance, tolerance * typical + step


def as_tensor(number: Any) -> Any:
    dtypes = {bool: torch.bool, int: torch.int64, float: torch.float64}
    return torch.tensor(number, dtype=dtypes.get(type(number), torch.complex128))


def requantized(y: Any, like: Any) -> tuple[Any, float]:
    """`y` with the scale and zero point of `like`, and the size of one step."""
    y = torch.where(y == y, y, like.dequantize()).clamp(-1e6, 1e6)
    if like.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        scale = like.q_scale()
        return torch.quantize_per_tensor(y, scale, like.q_zero_point(), like.dtype), scale
    scales, zero_points = like.q_per_channel_scales(), like.q_per_channel_zero_points()
    y = torch.quantize_per_channel(y, scales, zero_points, like.q_per_channel_axis(), like.dtype)
    return y, float(scales.max())

"""Writes the comparison of one tensor with its reference, by the rules of toolkit/closeness.py."""

from __future__ import annotations

import re

from probe_matrix.checks.trial import ESTIMATES, Compared, Dtypes, Special
from probe_matrix.core import dtypes
from probe_matrix.output.mismatch import Aspect
from probe_matrix.output.script.case import Case, TooParticular
from probe_matrix.output.script.source import operand, substituted

_OF_FLOAT32 = 2e-5
_TOLERANCES = {
    **dict.fromkeys(("float64", "complex128"), 1e-7),
    **dict.fromkeys(("float32", "complex64"), _OF_FLOAT32),
    **dict.fromkeys(("float16", "complex32"), 5e-3),
    "bfloat16": 4e-2,
    **dict.fromkeys(dtypes.FLOAT8, 0.25),
}
_HAS_ASSERT_CLOSE = (1, 10)  # That of 1.9 has other defaults.


def assertion_lines(case: Case, of_reference: str) -> list[str]:
    """Compares the variables `actual` and `expected`. `of_reference` makes the second dense."""
    aspect = case.mismatch.aspect if case.mismatch else Aspect.VALUES
    if aspect is Aspect.DEVICE:
        return [f"assert actual.device.type == {case.experiment.device!r}, actual.device"]
    if aspect is Aspect.PRESENCE:  # These are the names of the parts.
        return ["assert actual == expected, (actual, expected)"]
    if aspect is Aspect.DTYPE and case.experiment.dtypes is Dtypes.ANY:
        raise TooParticular
    lines = _read("expected", of_reference)
    if aspect is Aspect.VALUES and case.experiment.compares_values:
        return lines + _of_values(case)
    lines += _read("actual", case.reader.of_result())
    if aspect is not Aspect.DTYPE:
        lines.append("assert actual.shape == expected.shape, (actual.shape, expected.shape)")
    if aspect is not Aspect.SHAPE:
        lines += _of_dtypes(case.experiment.dtypes)
    return lines


def _read(variable: str, template: str) -> list[str]:
    if template == "it":
        return []
    return [f"{variable} = {substituted(template, {'it': variable})}"]


def _of_dtypes(agreement: Dtypes) -> list[str]:
    if agreement is Dtypes.SAME:
        return ["assert actual.dtype == expected.dtype, (actual.dtype, expected.dtype)"]
    if agreement is Dtypes.ANY:
        return []
    return [
        f"assert actual.{test}() == expected.{test}(), (actual.dtype, expected.dtype)"
        for test in ("is_floating_point", "is_complex")
    ]


def _of_values(case: Case) -> list[str]:
    if "refine_names" in case.source:  # Few operators take such a tensor.
        raise TooParticular
    is_quantized = case.reader.may_be_quantized and case.check.compared is not Compared.GRADIENTS
    lines = _requantized(case) if is_quantized else []
    lines += _read("actual", case.reader.of_result())

    actual, expected = "actual", "expected"
    options = "equal_nan=True"
    if case.experiment.dtypes is Dtypes.ANY and case.call.target.dtype in dtypes.COMPLEX:
        options += ", check_dtype=False"  # A cast would hide that the result has become real.
    elif case.experiment.dtypes is not Dtypes.SAME:
        expected = "expected.to(actual.dtype)"
    if _needs_widening(case):
        wide = "complex128" if case.call.target.dtype in dtypes.COMPLEX else "float64"
        lines.append(f"actual, expected = actual.to(torch.{wide}), {expected}.to(torch.{wide})")
        expected = "expected"
    has_size = _may_be_large(case) and case.release >= _HAS_ASSERT_CLOSE
    if case.basis in ESTIMATES:
        lines.append(f"expected = torch.where(expected == expected, {expected}, actual)")
        expected = "expected"
    elif expected != "expected" and (case.is_finite_only or has_size):
        lines.append(f"expected = {expected}")
        expected = "expected"

    rtol = atol = _tolerance(case)
    if has_size and rtol != "0":
        lines.append(
            "size = max(1, expected[expected.isfinite()].to(torch.cdouble).abs().median().item())"
        )
        atol = f"{operand(rtol) if ' ' in rtol else rtol} * size"
    if is_quantized:
        atol += " + step"
    if case.is_finite_only and rtol != "0" and case.basis not in ESTIMATES:
        lines.append("expected = torch.where(torch.isfinite(expected), expected, actual)")
    function = "assert_close" if case.release >= _HAS_ASSERT_CLOSE else "assert_allclose"
    options = f"rtol={rtol}, atol={atol}, {options}"
    if function == "assert_allclose":  # It would broadcast.
        lines.append("assert actual.shape == expected.shape, (actual.shape, expected.shape)")
    return [*lines, f"torch.testing.{function}({actual}, {expected}, {options})"]


def _requantized(case: Case) -> list[str]:
    floats = "expected.float()"
    if case.trial.special or 0 in (case.trial.shape or ()):  # It may not be finite.
        floats += ".where(expected == expected, actual.dequantize().cpu()).clamp(-1e6, 1e6)"
    per_tensor = [
        "    step = actual.q_scale()",
        f"    expected = torch.quantize_per_tensor({floats}, step, actual.q_zero_point(), actual.dtype).dequantize()",  # noqa: E501
    ]
    lines = ["step = 0  # A quantized result saturates, and may be one step off."]
    if "per_channel" not in case.source:
        return [*lines, "if actual.is_quantized:", *per_tensor]
    parameters = "scales, actual.q_per_channel_zero_points().cpu(), actual.q_per_channel_axis()"
    return [
        *lines,
        "if actual.is_quantized and actual.qscheme() == torch.per_tensor_affine:",
        *per_tensor,
        "elif actual.is_quantized:",
        "    scales = actual.q_per_channel_scales().cpu()",
        "    step = scales.max().item()",
        f"    expected = torch.quantize_per_channel({floats}, {parameters}, actual.dtype).dequantize()",  # noqa: E501
    ]


def _needs_widening(case: Case) -> bool:
    """Whether the dtype may lack the kernels that the comparison calls."""
    dtype = case.call.target.dtype
    if case.release < _HAS_ASSERT_CLOSE and dtype in dtypes.COMPLEX:
        raise TooParticular
    is_half = dtype in ("float16", "bfloat16") and case.release < (2, 1)
    return case.release < _HAS_ASSERT_CLOSE or is_half or dtype in dtypes.FEW_KERNELS


def _may_be_large(case: Case) -> bool:
    """The absolute tolerance grows with the results, which matters only if they are far above 1."""
    trial = case.trial
    return trial.may_overflow or trial.special is Special.LIMITS or trial.has_negatives


def _tolerance(case: Case) -> str:
    """It depends on the result's dtype, which is mostly the cell's. Integers are exact."""
    target, difference = case.call.target, case.result.difference
    if difference and isinstance(difference.got, int):
        return "0"
    named = re.findall(r"torch\.(\w+)", case.source.rpartition("\n")[2])
    of_dtypes = [_TOLERANCES.get(target.plain_dtype, _OF_FLOAT32)]
    of_dtypes += [_TOLERANCES[it] for it in named if it in _TOLERANCES]
    tolerance = repr(max(case.experiment.tolerance, *of_dtypes))
    if target.dtype in dtypes.INTEGRAL and not difference and not _needs_widening(case):
        return f"{tolerance} * actual.is_floating_point()"
    return tolerance

"""Reads the number by which older results files say which experiment of a check failed.

That `variant` counts through a list that depends on the cell's call, so it cannot be turned into
names until the call is planned. This is the list as it was. It must not follow the checks.
"""

from __future__ import annotations

from probe_matrix.calls.binding import specs_in
from probe_matrix.checks.sides import CellCall
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.outcomes import CheckResult

_TRIALS = {
    "values": ("plain", "large"),
    "backward": ("all", "first"),
    "signed": ("zeros", "large"),
    "extremes": ("infinities", "limits"),
    "non-contiguous": ("transposed", "gaps"),
    "empty": ("batch", "matrix"),
}
_ON_PLAIN_TENSORS = ("values", "backward", "signed", "extremes", "empty")
_WIDENED_TOGETHER = (("float16", "complex32"), ("float32", "complex64"))
_NARROW = ("float16", "complex32", "float32", "complex64", "bfloat16", "float8", "uint8", "int8",
           "int16", "int32", "uint16", "uint32")  # fmt: skip
_WITH_ANOTHER_DTYPE = ("float64", "complex128", "int64", "uint64", "bool")


def numbered_step(call: CellCall, result: CheckResult) -> tuple[str | None, str | None]:
    """The names of the trial and of the reference. None for a number that is not in the list."""
    key, check = call.target.key, result.check.value
    trials = _TRIALS.get(check, ("only",))
    is_plain = key.kind is TensorKind.DENSE and check in _ON_PLAIN_TENSORS
    steps = [(trial, name) for trial in trials for name in _references(call, is_plain)]
    if check == "backward":
        steps.append((trials[-1], "none"))
    if is_plain and key.device not in ("cpu", "meta") and not call.rules.reference:
        steps += [(trial, "decomposition") for trial in trials]
    if 0 <= result.variant < len(steps):
        return steps[result.variant]
    return None, None


def _references(call: CellCall, is_plain: bool) -> list[str]:
    key, dtype = call.target.key, call.target.dtype
    if key.device == "meta":
        return ["cpu"]
    is_dense = key.kind is TensorKind.DENSE
    is_widened = dtype.startswith(_NARROW) and key.kind is not TensorKind.QUANTIZED
    together = next((pair for pair in _WIDENED_TOGETHER if dtype in pair), (dtype,))
    fixed = (spec.dtype for value in call.variant.values.values() for spec in specs_in(value))
    is_decomposed = is_plain and key.device == "cpu"
    is_listed = {"cpu": key.device != "cpu", "counterpart": True}
    if not call.rules.reference:
        is_listed = {
            "cpu": key.device != "cpu",
            "plain": not is_plain,
            "wider": is_widened,
            "wider-in-layout": is_widened and not is_dense and not key.subclass,
            "wider-carriers": is_widened and is_dense and any(it in together for it in fixed),
            "decomposition": is_decomposed,
            "other-dtype": is_decomposed and dtype in _WITH_ANOTHER_DTYPE,
        }
    return [name for name, listed in is_listed.items() if listed]

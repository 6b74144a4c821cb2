"""The statements that put special values into an input, or junk into an `out` argument."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from probe_matrix.checks.sides import JUNK_OF_CALL
from probe_matrix.checks.trial import INFINITE, Special
from probe_matrix.core import dtypes
from probe_matrix.core.keys import TensorKind
from probe_matrix.output.script.case import Case

_IN_PLACE = (Special.ZEROS, Special.LIMITS, Special.NAN, *INFINITE)
# The toolkit's functions that `special_value_lines` stands for.
OVERWRITING = frozenset({"with_values", *(it.value for it in _IN_PLACE)})
_INF, _NAN = "float('inf')", "float('nan')"


def special_value_lines(
    function: str, x: str, options: Sequence[Any], dtype: str, count: int
) -> list[str]:
    """`x` is the variable of a tensor of `count` elements, and `options` the other arguments."""
    if function == Special.ZEROS.value:
        return [f"{x}.view(-1)[{options[0] % 3 if options else 0}::3] = 0"]
    if function == Special.MASKED_ROW.value:
        return [f"{x}[0] = -{_INF}"]
    if function == Special.MASKED_ELEMENTS.value:
        return [f"{x}.view(-1)[1::3] = -{_INF}"]
    start = options[0] if options and function == Special.NAN.value else 0
    values = _values(function, options, dtype)[: max(count - start, 0)]
    if not values:
        return []
    own_dtype = "" if dtype == "float32" else f", dtype={x}.dtype"
    tensor = f"torch.tensor([{', '.join(values)}]{own_dtype})"
    lines = [f"{x}.view(-1)[{start or ''}:{start + len(values)}] = {tensor}"]
    if function == Special.NAN.value and count > 16:
        lines.append(f"{x}.view(-1)[{-1 - start}] = {_NAN}")
    return lines


def _values(function: str, options: Sequence[Any], dtype: str) -> list[str]:
    if function == "with_values":
        return [repr(it) for it in options[0]]
    if function == Special.NAN.value:
        return ["0.5", _NAN]
    if function == Special.INFINITIES.value:
        is_later = options and options[0]
        return [f"-{_INF}", _INF, f"-{_INF}", f"-{_INF}"] if is_later else [f"-{_INF}", "0.5", _INF]
    if dtype in dtypes.INTEGRAL:
        return [f"torch.iinfo(torch.{dtype}).{it}" for it in ("max", "min")]
    limits = [f"torch.finfo(torch.{dtype}).{it}" for it in ("max", "tiny", "min")]
    return [*limits, "100.0", "-100.0"]


def junk_source(junk: float) -> str:
    """For the tensor `it`, which may have a dtype without NaN."""
    if math.isnan(junk):
        return f"{_NAN} if it.is_floating_point() or it.is_complex() else {JUNK_OF_CALL}"
    return repr(junk)


def junk_statement(case: Case, junk: float) -> str | None:
    """The statement that overwrites `it`, which may be dense or of the key's kind."""
    kinds, subclass = case.reader.kinds, case.call.planner.subclass(case.key)
    value = junk_source(junk)
    if kinds == {TensorKind.SPARSE}:
        return f"(it._values() if it.is_sparse else it).fill_({value})"
    if kinds <= {TensorKind.SPARSE, TensorKind.SPARSE_CSR}:
        values = "it._values() if it.is_sparse else it.values()"
        return f"(it if it.layout == torch.strided else {values}).fill_({value})"
    if kinds == {TensorKind.QUANTIZED}:
        fill = f"it.fill_({JUNK_OF_CALL * 3} * it.q_scale() if it.is_quantized else {value})"
        if "per_channel" not in case.source:
            return fill
        return f"if not it.is_quantized or it.qscheme() == torch.per_tensor_affine: {fill}"
    if subclass and kinds == {TensorKind.SUBCLASS}:
        return f"if not isinstance(it, {subclass.type.source()}): it.fill_({value})"
    return None

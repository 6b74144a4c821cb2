"""Writes out the values of a small input, so that a reader sees them.

This repeats the arithmetic of checks/toolkit/operands.py without torch, to the last bit.
"""

from __future__ import annotations

import ast
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from probe_matrix.core import dtypes
from probe_matrix.output.script.source import called_name, dtype_named

_MOST_FLOATS, _MOST_INTEGERS = 9, 25  # So many fit on a line.


class _Values(NamedTuple):
    shape: list[int]
    elements: list[float]
    dtype: str = "float32"


def literal_of(node: ast.AST) -> str | None:
    """None unless the expression makes few values, from constants alone."""
    values = _values_of(node)
    if values is None:
        return None
    is_whole = all(it.is_integer() for it in values.elements)
    if len(values.elements) > (_MOST_INTEGERS if is_whole else _MOST_FLOATS):
        return None
    dtype = "" if values.dtype == "float32" else f", dtype=torch.{values.dtype}"
    if not values.elements:
        return f"torch.zeros({values.shape}{dtype})"
    texts = [_text(it, values.dtype) for it in values.elements]
    return f"torch.tensor({_nested(texts, values.shape)}{dtype})"


def _values_of(node: ast.AST) -> _Values | None:
    if not isinstance(node, ast.Call):
        return None
    name, arguments = called_name(node), node.args
    if name == "scattered":
        return _scattered(*map(ast.literal_eval, arguments))
    if isinstance(node.func, ast.Attribute):
        name, arguments = f".{node.func.attr}", [node.func.value, *node.args]
    if name not in ("whole", "with_zeros", ".floor", ".to"):
        return None
    given = _values_of(arguments[0])
    if given is None:
        return None
    elements = given.elements
    if name == "whole":
        elements = [math.copysign(math.ceil(abs(it)), it) for it in elements]
    elif name == ".floor":
        elements = [float(math.floor(it)) for it in elements]
    elif name == "with_zeros":
        start = ast.literal_eval(arguments[1]) % 3 if arguments[1:] else 0
        elements = [0.0 if place % 3 == start else it for place, it in enumerate(elements)]
    else:
        dtype = dtype_named(arguments[-1])
        is_exact = all(it.is_integer() and (it >= 0 or dtype != "uint8") for it in elements)
        if dtype not in dtypes.INTEGRAL or dtype in dtypes.WIDE_UNSIGNED or not is_exact:
            return None
        return given._replace(dtype=dtype)
    return given._replace(elements=elements)


def _scattered(shape: list[int], low: float, high: float, start: float = 0.0) -> _Values | None:
    count = math.prod(shape)
    if count > _MOST_INTEGERS:
        return None
    fractions = ((start + it * 0.6180339887 + it**3 * 0.0001414213562) % 1 for it in range(count))
    return _Values(shape, [_in_float32(low + it * (high - low)) for it in fractions])


def _in_float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def _text(number: float, dtype: str) -> str:
    """The shortest that gives the same element."""
    if dtype == "bool":
        return repr(bool(number))
    if dtype in dtypes.INTEGRAL:
        return repr(int(number))
    rounded = (float(f"{number:.{digits}g}") for digits in range(1, 10))
    return repr(next(it for it in rounded if _in_float32(it) == number))


def _nested(texts: Sequence[str], shape: Sequence[int]) -> str:
    if not shape:
        return texts[0]
    size = len(texts) // shape[0]
    rows = (texts[start : start + size] for start in range(0, len(texts), size))
    return f"[{', '.join(_nested(row, shape[1:]) for row in rows)}]"

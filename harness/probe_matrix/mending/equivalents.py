"""Translates between float calls and `quantized::` operators, as `probes/mend.json` pairs them."""

from __future__ import annotations

import functools
import json
import math
import operator
import re
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

import torch
from torch.nn import functional

from probe_matrix.core.locations import PROBES
from probe_matrix.core.status import Word
from probe_matrix.mending.calls import ModelCall, is_float, is_quantized

_KNOWLEDGE = json.loads((PROBES / "mend.json").read_text(encoding="utf-8"))
CLIPPING = frozenset(_KNOWLEDGE["clipping"])
METADATA = frozenset(_KNOWLEDGE["metadata"])
RESHAPING = frozenset(_KNOWLEDGE["reshaping"])
CONVERTING = frozenset(_KNOWLEDGE["converting"])
QPARAMS = frozenset(_KNOWLEDGE["qparams"])

_PACKED = re.compile(r"quantized::(linear|conv(?:_transpose)?[123]d)(_relu)?")
_IGNORED = ("_stacklevel", "inplace")


class NumberRole(Word):
    """What the Python number in `x + 2`, `x * 2` or `x / 2` is."""

    ADDEND = "addend"
    FACTOR = "factor"
    DIVISOR = "divisor"


@dataclass(frozen=True)
class Equivalent:
    op: str
    op_takes: Sequence[str]
    float_name: str
    calls: Sequence[str] = ()
    takes: Sequence[str] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    quantized: Sequence[str] = ("input",)
    number: NumberRole | None = None
    relu: str | None = None
    functional: str | None = None

    @property
    def needs_scale(self) -> bool:
        return "scale" in self.op_takes

    def bind(self, call: ModelCall) -> dict[str, Any] | None:
        """The call's arguments by name, or None if the operator cannot stand for this call."""
        given = {**self.defaults, **dict(zip(self.takes, call.args))}
        for name, value in call.kwargs.items():
            if name in self.takes:
                given[name] = value
            elif value is not None and name not in _IGNORED:
                return None
        if len(call.args) > len(self.takes) or len(given) < len(self.takes):
            return None
        operands = [given[name] for name in self.quantized]
        if isinstance(operands[0], (list, tuple)):
            operands = list(operands[0])
        if not all(is_quantized(each) and each.dtype is torch.quint8 for each in operands):
            return None
        if self.number:
            other = given["other"]
            if not isinstance(other, (int, float)) or not other or not math.isfinite(other):
                return None
            if self.number is NumberRole.DIVISOR:
                given["other"] = 1 / other
        return given

    def loses_number(self, given: Mapping[str, Any]) -> bool:
        """Whether the number would be rounded away, as the epsilon is in `x + 1e-6`."""
        return self.number is NumberRole.ADDEND and abs(given["other"]) < given["input"].q_scale()

    def run(self, given: Mapping[str, Any], qparams: Sequence[Any], relu: bool = False) -> Any:
        known = {**given, **dict(zip(("scale", "zero_point"), qparams))}
        op = getattr(torch.ops.quantized, self.relu if relu and self.relu else self.op)
        return op(*[known[name] for name in self.op_takes])

    def run_in_float(self, given: Mapping[str, Any]) -> Any:
        def plain(value: Any) -> Any:
            if type(value) in (list, tuple):
                return [plain(item) for item in value]
            return value.dequantize() if is_quantized(value) else value

        names = [name for name in given if name not in ("scale", "zero_point")]
        function = operator.attrgetter(self.float_name)(torch)
        return function(**{name: plain(given[name]) for name in names})


def _equivalent(row: dict[str, Any]) -> Equivalent:
    fields = {**row, "number": row.get("number") and NumberRole(row["number"])}
    return Equivalent(op_takes=fields.pop("with"), float_name=fields.pop("float"), **fields)


EQUIVALENTS = [_equivalent(row) for row in _KNOWLEDGE["equivalents"]]
_BY_OP = {f"quantized::{each.op}": each for each in EQUIVALENTS}
_BY_CALL = {
    name: [each for each in EQUIVALENTS if name in each.calls]
    for row in EQUIVALENTS
    for name in row.calls
}


def equivalent_of(call: ModelCall) -> tuple[Equivalent, dict[str, Any]] | None:
    """The quantized operator that can stand for a float call, and its arguments."""
    for each in _BY_CALL.get(call.about.plain_name, ()):
        given = each.bind(call)
        if given is not None:
            return each, given
    return None


@functools.lru_cache(maxsize=None)
def has_packed_weight(name: str) -> bool:
    return _PACKED.fullmatch(name) is not None


@functools.lru_cache(maxsize=None)
def is_quantized_layer(name: str) -> bool:
    """Whether a converted layer calls this operator, on quantized input."""
    return name.startswith("quantized::") and (
        has_packed_weight(name) or name.replace("_relu", "") in _BY_OP or name in _BY_OP
    )


def layer_arguments(call: ModelCall) -> dict[str, Any]:
    """The arguments of a converted layer's operator, by name."""
    name = call.about.name
    if has_packed_weight(name):
        names: Sequence[str] = ("input", "packed", "scale", "zero_point")
    else:
        names = (_BY_OP.get(name) or _BY_OP[name.replace("_relu", "")]).op_takes
    given = dict(zip(names, call.args))
    for keyword, value in call.kwargs.items():
        given[keyword.replace("output_", "")] = value
    return given


def has_float_operand(given: Mapping[str, Any]) -> bool:
    operands = given.get("tensors") or (given.get("input"), given.get("other"))
    return any(map(is_float, operands))


def layer_in_float(name: str, given: Mapping[str, Any], relu: bool = True) -> Any:
    """What a converted layer's operator would give if nothing were rounded but its weight."""
    packed = _PACKED.fullmatch(name)
    if packed:
        result = _packed_in_float(packed[1], given["input"].dequantize(), given["packed"])
    elif name in _BY_OP:
        return _BY_OP[name].run_in_float(given)
    else:
        result = _BY_OP[name.replace("_relu", "")].run_in_float(given)
    return result.relu() if relu and name.endswith("_relu") else result


def _packed_in_float(kind: str, tensor: Any, packed: Any) -> Any:
    weight, bias = getattr(torch.ops.quantized, f"{kind}_unpack")(packed)
    if kind == "linear":
        return functional.linear(tensor, weight.dequantize(), bias)
    # A one-dimensional convolution is packed as a two-dimensional one.
    last = slice(2 - weight.dim(), None)
    names = ["stride", "padding", "dilation", *(["output_padding"] if "transpose" in kind else [])]
    options = {name: list(getattr(packed, name)())[last] for name in names}
    convolve = getattr(functional, kind)
    return convolve(tensor, weight.dequantize(), bias, groups=packed.groups(), **options)

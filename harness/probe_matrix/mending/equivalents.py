"""Translates a float call into the `quantized::` operator that `probes/mend.json` pairs it with.

The two take their arguments in different orders, so the arguments are first given names.
docs/contributing.md describes that file.
"""

from __future__ import annotations

import json
import math
import operator
from dataclasses import dataclass, field
from typing import Any, Dict, Mapping, NamedTuple, Sequence

import torch

from probe_matrix.core.locations import PROBES
from probe_matrix.core.status import Word
from probe_matrix.mending.calls import ModelCall
from probe_matrix.mending.repairs import QParams
from probe_matrix.tracing.tracer.shared.packed import dequantized, is_quantized
from probe_matrix.tracing.tracer.shared.trees import map_leaves

Operands = Dict[str, Any]  # A call's arguments, under the names that `probes/mend.json` uses.

_KNOWLEDGE = json.loads((PROBES / "mend.json").read_text(encoding="utf-8"))
CLIPPING = frozenset(_KNOWLEDGE["clipping"])  # They return, but clip the values that they write.
METADATA = frozenset(_KNOWLEDGE["metadata"])  # They read no values.
RESHAPING = frozenset(_KNOWLEDGE["reshaping"])  # They change a tensor's shape in place.
CONVERTING = frozenset(_KNOWLEDGE["converting"])  # Their point is to leave quantization.
QPARAMS = frozenset(_KNOWLEDGE["qparams"])  # They ask how a tensor is quantized.

_KEYWORDS_WITHOUT_EFFECT = ("_stacklevel", "inplace")  # `inplace` is seen to by the caller.


class NumberRole(Word):
    """What the Python number in `x + 2`, `x * 2` or `x / 2` is."""

    ADDEND = "addend"
    FACTOR = "factor"
    DIVISOR = "divisor"


@dataclass(frozen=True)
class Equivalent:
    """One `quantized::` operator, and the float calls that it can stand for."""

    op: str
    op_takes: Sequence[str]
    float_name: str  # The function in `torch` that computes the same.
    calls: Sequence[str] = ()
    takes: Sequence[str] = ()  # The parameters of those calls.
    defaults: Mapping[str, object] = field(default_factory=dict)
    quantized: Sequence[str] = ("input",)  # The parameters that have to be quantized.
    number: NumberRole | None = None  # Set if `other` has to be a Python number.
    relu: str | None = None  # The operator that also applies a ReLU.
    functional: str | None = None  # The method of FloatFunctional that makes the same call.

    @property
    def needs_scale(self) -> bool:
        return "scale" in self.op_takes

    def bind(self, call: ModelCall) -> Operands | None:
        """The call's arguments by name, or None if the operator cannot stand for this call."""
        operands = self._named_arguments(call)
        if operands is None:
            return None
        tensors = [operands[name] for name in self.quantized]
        if isinstance(tensors[0], (list, tuple)):  # As for `cat`.
            tensors = list(tensors[0])
        if not all(is_quantized(tensor) and tensor.dtype is torch.quint8 for tensor in tensors):
            return None
        if self.number is not None and not _is_usable_number(operands["other"]):
            return None
        if self.number is NumberRole.DIVISOR:
            operands["other"] = 1 / operands["other"]  # The operator multiplies.
        return operands

    def _named_arguments(self, call: ModelCall) -> Operands | None:
        if len(call.args) > len(self.takes):
            return None
        operands = {**self.defaults, **dict(zip(self.takes, call.args))}
        for name, value in call.kwargs.items():
            if name in self.takes:
                operands[name] = value
            elif value is not None and name not in _KEYWORDS_WITHOUT_EFFECT:
                return None  # Such as `alpha`, which the operator does not have.
        if len(operands) < len(self.takes):
            return None
        return operands

    def loses_number(self, operands: Operands) -> bool:
        """Whether the number would be rounded away, as the epsilon is in `x + 1e-6`."""
        if self.number is not NumberRole.ADDEND:
            return False
        return bool(abs(operands["other"]) < operands["input"].q_scale())

    def run(self, operands: Operands, qparams: QParams, relu: bool = False) -> torch.Tensor:
        scale, zero_point = qparams
        known = {**operands, "scale": scale, "zero_point": zero_point}
        op = self.op
        if relu and self.relu:
            op = self.relu
        return getattr(torch.ops.quantized, op)(*[known[name] for name in self.op_takes])

    def run_in_float(self, operands: Operands) -> torch.Tensor:
        keywords = map_leaves(dequantized, operands)
        keywords.pop("scale", None)
        keywords.pop("zero_point", None)
        return operator.attrgetter(self.float_name)(torch)(**keywords)


class MatchedCall(NamedTuple):
    equivalent: Equivalent
    operands: Operands


def equivalent_of(call: ModelCall) -> MatchedCall | None:
    """The quantized operator that can stand for a float call, and its arguments."""
    for equivalent in _BY_CALL.get(call.about.plain_name, ()):
        operands = equivalent.bind(call)
        if operands is not None:
            return MatchedCall(equivalent, operands)
    return None


def _is_usable_number(value: object) -> bool:
    """Zero and infinity would leave the result with no valid scale."""
    return isinstance(value, (int, float)) and value != 0 and math.isfinite(value)


def _read_equivalent(row: dict[str, Any]) -> Equivalent:
    fields = dict(row)
    if "number" in fields:
        fields["number"] = NumberRole(fields["number"])
    return Equivalent(op_takes=fields.pop("with"), float_name=fields.pop("float"), **fields)


def _by_call(equivalents: Sequence[Equivalent]) -> dict[str, list[Equivalent]]:
    found: dict[str, list[Equivalent]] = {}
    for equivalent in equivalents:
        for name in equivalent.calls:
            found.setdefault(name, []).append(equivalent)
    return found


EQUIVALENTS = [_read_equivalent(row) for row in _KNOWLEDGE["equivalents"]]
_BY_CALL = _by_call(EQUIVALENTS)

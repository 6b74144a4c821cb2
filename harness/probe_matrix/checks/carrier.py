"""An argument of the key and dtype under test, as the `Form` of a check's trial is handed it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, NamedTuple

from probe_matrix.calls import tensors
from probe_matrix.calls.expression import Expression
from probe_matrix.calls.recipe import ValueSpec
from probe_matrix.core.keys import Key, TensorKind


class Carrier(NamedTuple):
    values: Expression  # A dense CPU tensor.
    values_dtype: str | None
    key: Key
    dtype: str
    spec: ValueSpec
    number: int  # How many carriers have got the form before this one.
    convert: Callable[[Expression, str | None, Key, str, ValueSpec], Expression]

    @property
    def shape(self) -> tuple[int, ...]:
        """Empty for the result of another call, whose shape is not known here."""
        return () if self.spec.call else tensors.shape_of(self.spec)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def has_one_element(self) -> bool:
        return not self.spec.call and all(size == 1 for size in self.shape)

    @property
    def is_per_channel(self) -> bool:
        return self.spec.axis is not None

    def holding(self, values: Expression) -> Carrier:
        return self._replace(values=values)

    def as_usual(self, **changes: Any) -> Expression:
        """The tensor that the cell's own call would make of the values. `changes` are to `spec`."""
        spec = replace(self.spec, **changes) if changes else self.spec
        return self.convert(self.values, self.values_dtype, self.key, self.dtype, spec)

    def dense(self, dtype: str | None = None, device: str | None = None) -> Expression:
        key = Key(TensorKind.DENSE, device or self.key.device)
        return self.convert(self.values, self.values_dtype, key, dtype or self.dtype, self.spec)

    def moved(self, tensor: Expression) -> Expression:
        return tensors.move(tensor, self.key.device)

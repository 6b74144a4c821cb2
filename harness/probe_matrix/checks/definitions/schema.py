"""Does the operator write to an input, or return its memory, without saying so in its schema?

Autograd and `torch.compile` trust the schema, and silently compute something else if it is wrong.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

from probe_matrix.calls.expression import Const, Name
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import RETURNED, SIGNED, Basis, Compared, Trial, kit
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.core.opnames import is_python_call

if TYPE_CHECKING:
    from probe_matrix.checks.sides import CellCall, PlannedCall, Side

_BEFORE = Name("before_call")


class DeclaredEffects(CheckDefinition):
    name = "schema"
    place = 150
    compared = Compared.METADATA
    question = "Does it write to, and share memory with, only the inputs that its schema names?"

    def applies(self, key: Key, dtype: str) -> bool:
        return key.kind is TensorKind.DENSE and key.device not in ("meta", "lazy")

    def why_not(self, call: CellCall) -> str | None:
        if is_python_call(call.schema.op):
            return "only an operator has a schema"
        return None if call.schema.takes_tensor else "the operator takes no tensor"

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        if call.is_of_library:
            return call.catalogue.every_input()
        return [Trial(SIGNED, name="signed"), Trial(instead_of="signed", name="positive")]

    def references(self, call: CellCall, trial: Trial, usual: Sequence[Basis]) -> Sequence[Basis]:
        return [Basis.SCHEMA]

    def wrap(self, call: PlannedCall) -> Side:
        schema = call.cell_call.schema
        inputs = kit("dict", **call.tensors)
        read_only = {name: it for name, it in call.tensors.items() if not call.mutates(name)}
        call = call.after(_BEFORE.name, kit("snapshot", kit("dict", **read_only)))
        views = Const([result.is_annotated for result in schema.returns])
        reading = kit("undeclared_effects", Const(schema.op), _BEFORE, inputs, RETURNED, views)
        return call.as_it_is()._replace(reading=reading)


CHECK = DeclaredEffects()

"""Does the operator's fake kernel give the shapes, dtypes and strides of its real results?

`torch.compile` and `torch.export` run only that kernel, and generate code from what it says.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

from probe_matrix.calls.expression import Const, Items, Name
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import RETURNED, Basis, Compared, Trial, kit
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.core.opnames import is_python_call

if TYPE_CHECKING:
    from probe_matrix.checks.sides import CellCall, PlannedCall, Side

_FAKES = Name("fakes")
_SINCE = (2, 4)  # It has `torch.library.register_fake` and `opcheck`.
_PLAIN = Trial(span=None, name="values:plain")
# It is also traced with its backward pass and with symbolic sizes, which takes a second.
_TRACED = Trial(span=None, name="traced")


class FakeKernel(CheckDefinition):
    name = "fake"
    place = 160
    compared = Compared.METADATA
    question = "Does its fake kernel give the real result's shape, dtype and strides?"

    def applies(self, key: Key, dtype: str) -> bool:
        return key.kind is TensorKind.DENSE and key.device not in ("meta", "lazy")

    def why_not(self, call: CellCall) -> str | None:
        if is_python_call(call.schema.op):
            return "only an operator has a fake kernel"
        if call.planner.dialect.release < _SINCE:
            return "this release has no public way to register a fake kernel"
        return None

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        if not call.is_of_library:
            return [_PLAIN]
        others = [it for it in call.catalogue.every_input() if it.name != _PLAIN.name]
        return [_PLAIN, *(it._replace(after=_PLAIN.name) for it in (*others, _TRACED))]

    def references(self, call: CellCall, trial: Trial, usual: Sequence[Basis]) -> Sequence[Basis]:
        return [Basis.REAL_CALL]

    def wrap(self, call: PlannedCall) -> Side:
        tensors = Items(tuple(call.tensors.values()))
        if call.trial.name == _TRACED.name:
            side = call.after(_FAKES.name, kit("copied", tensors)).as_it_is()
            return side._replace(reading=kit("traced_differences", call.as_function(), _FAKES))
        # A library's kernel has to work with symbolic sizes too. PyTorch tests its own.
        is_symbolic = Const(call.cell_call.is_of_library)
        side = call.after(_FAKES.name, kit("faked", tensors, is_symbolic)).as_it_is()
        return side._replace(reading=kit("fake_differences", RETURNED, call.as_function(), _FAKES))


CHECK = FakeKernel()

"""Does the backward pass run, and are its gradients right?"""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

from probe_matrix.calls.expression import Const, Expression, Items, Name, invoke
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import Basis, Compared, Gradients, Trial, kit
from probe_matrix.core import dtypes
from probe_matrix.core.keys import Key

if TYPE_CHECKING:
    from probe_matrix.calls.planner import Variant
    from probe_matrix.checks.sides import PlannedCall, Side

_READERS = {Gradients.TWICE: "second_gradients", Gradients.REPEATEDLY: "repeated_gradients"}
# Many operators have a gradient for their first operand only.
_FIRST_ALONE = Trial(is_fallback=True, differentiated=Gradients.FIRST, name="first")


class Backward(CheckDefinition):
    name = "backward"
    place = 20
    trials = (Trial(name="all"), _FIRST_ALONE)
    compared = Compared.GRADIENTS
    question = "Does the backward pass run, and give the reference's gradients?"

    def applies(self, key: Key, dtype: str) -> bool:
        return dtype in dtypes.FLOATING + dtypes.COMPLEX

    def why_not(self, variant: Variant) -> str | None:
        if variant.has_out:
            return "autograd does not record calls with an out argument"
        return None

    def references(self, trial: Trial, usual: Sequence[Basis]) -> Sequence[Basis]:
        if trial is _FIRST_ALONE:
            return [*usual, Basis.NONE]
        return usual

    def wrap(self, call: PlannedCall) -> Side:
        """Makes the inputs leaves, and reads their gradients in place of the results."""
        if call.rules.trains:
            call = _in_training(call)
        leaves = {}
        for name in _differentiated(call):
            variable = call.tensors[name]
            leaf = leaves[name] = Name(f"{variable.name}_leaf")
            call = call.after(leaf.name, kit("tracked", variable))
            call = call.after(variable.name, kit("copied", leaf) if call.mutates(name) else leaf)
        outputs: Expression = Items(tuple(call.compared.values()))
        if call.trial.form:  # Then the gradient that comes back is not contiguous either.
            outputs = kit("transposed", outputs)
        reader = _READERS.get(call.trial.differentiated, "gradients")
        return call.as_it_is()._replace(reading=kit(reader, outputs, **leaves))


def _in_training(call: PlannedCall) -> PlannedCall:
    if "train" in call.given:
        call = call._replace(given={**call.given, "train": Const(True)})
    if call.layer:
        call = call.after(call.layer.source(), invoke(call.layer, "train"))
    return call


def _differentiated(call: PlannedCall) -> list[str]:
    """The names of the arguments whose gradients are compared."""
    names = call.floating_inputs()
    if call.trial.differentiated is Gradients.LAST:
        return names[-1:]
    if call.trial.differentiated is Gradients.FIRST or call.rules.reference:
        return names[:1]
    parameters = [name for name in ("weight", "bias") if name in call.tensors]
    return list(dict.fromkeys([*names, *parameters]))


CHECK = Backward()

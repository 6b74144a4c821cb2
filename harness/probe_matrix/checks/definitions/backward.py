"""Does the backward pass run, and are its gradients right?"""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

from probe_matrix.calls.expression import Call, Const, Expression, Items, Lambda, Name, invoke
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import (
    LEFT_OUT,
    RETURNED,
    SIGNED,
    Authority,
    Basis,
    Compared,
    Gradients,
    Trial,
    kit,
)
from probe_matrix.core import dtypes
from probe_matrix.core.keys import Key, TensorKind

if TYPE_CHECKING:
    from probe_matrix.checks.sides import CellCall, PlannedCall, Side

_READERS = {Gradients.TWICE: "second_gradients", Gradients.REPEATEDLY: "repeated_gradients"}
# Many operators have a gradient for their first operand only.
_FIRST_ALONE = Trial(is_fallback=True, differentiated=Gradients.FIRST, name="first")
_FOR_A_LIBRARY = (
    Trial(differentiated=Gradients.FIRST, name="first-alone"),
    Trial(differentiated=Gradients.LAST, name="last-alone"),
    Trial(differentiated=Gradients.REPEATEDLY, name="repeated"),
)
# For one of PyTorch's operators. Each takes as long as ten other trials.
_SAMPLES, _ARGUMENTS = 2, 3
# With these, the gradient is meant to be another than the derivative.
_CHANGE_THE_GRADIENT = frozenset({"scale_grad_by_freq", "padding_idx", "max_norm", "hard"})


class Backward(CheckDefinition):
    name = "backward"
    place = 20
    trials = (Trial(name="all"), _FIRST_ALONE)
    compared = Compared.GRADIENTS
    question = "Does the backward pass run, and give the reference's gradients?"

    def applies(self, key: Key, dtype: str) -> bool:
        return dtype in dtypes.FLOATING + dtypes.COMPLEX

    def why_not(self, call: CellCall) -> str | None:
        if call.variant.has_out:
            return "autograd does not record calls with an out argument"
        return None

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        if call.is_of_library:
            trials = [*_FOR_A_LIBRARY, *call.catalogue.every_input()]
        elif call.rules.private or call.target.key_name == "Meta" or not call.ingredients.first:
            return []  # A larger matrix that the recipe fills has repeated eigenvalues.
        else:
            samples = sorted(call.catalogue.samples(), key=lambda it: not it.label)
            trials = [Trial(SIGNED, (3, 3), name="signed"), *samples[:_SAMPLES]]
            trials += _with_other_arguments(call)
        trials = [it for it in trials if _CHANGE_THE_GRADIENT.isdisjoint(_changed(it, call))]
        # The gradient of a sparse tensor may leave out the elements that it does not store.
        is_sparse = call.target.key.kind in (TensorKind.SPARSE, TensorKind.SPARSE_CSR)
        trials = [it for it in trials if not (is_sparse and it.special)]
        return [trial._replace(after="all", has_holes=False) for trial in trials]

    def references(self, call: CellCall, trial: Trial, usual: Sequence[Basis]) -> Sequence[Basis]:
        """Autograd cannot follow NumPy, and a decomposition has a slower answer to the same."""
        bases = [it for it in usual if it.authority is Authority.RELATED]
        if Basis.DIFFERENCES not in call.rules.distrusts and call.target.key.device != "meta":
            narrow = [Basis.NARROW_DIFFERENCES] if call.target.dtype == "float32" else []
            bases = [Basis.DIFFERENCES, *narrow, *bases]
        bases += [it for it in usual if it in (Basis.OTHER_DTYPE, Basis.NONE)]
        return [*bases, Basis.NONE] if trial.name == _FIRST_ALONE.name else bases

    def wrap(self, call: PlannedCall) -> Side:
        """Makes the inputs leaves, and reads their gradients in place of the results."""
        if call.rules.trains:
            call = _in_training(call)
        outputs: Expression = Items(tuple(call.compared.values()))
        if call.trial.form:  # Then the gradient that comes back is not contiguous either.
            outputs = kit("transposed", outputs)
        if call.step:
            return _estimated(call, outputs)
        leaves = {}
        for name in _differentiated(call):
            variable = call.tensors[name]
            leaf = leaves[name] = Name(f"{variable.name}_leaf")
            call = call.after(leaf.name, kit("tracked", variable))
            call = call.after(variable.name, kit("copied", leaf) if call.mutates(name) else leaf)
        reader = _READERS.get(call.trial.differentiated, "gradients")
        return call.as_it_is()._replace(reading=kit(reader, outputs, **leaves))


def _with_other_arguments(call: CellCall) -> list[Trial]:
    """The first other value of a few arguments, one by one and then together."""
    firsts = [it for it in call.catalogue.first_other_values() if not it.is_tensor]
    groups = [[it] for it in firsts[:_ARGUMENTS]] + [firsts] * (len(firsts) > 1)
    trials = []
    for group in groups:
        label = " and ".join(it.label for it in group)
        changes = tuple((it.argument, it.value) for it in group)
        trials.append(Trial(SIGNED, (3, 3), arguments=changes, label=label, name=label))
    return trials


def _changed(trial: Trial, call: CellCall) -> list[str]:
    own = call.variant.values
    return [name for name, it in trial.arguments if it is not LEFT_OUT and it != own.get(name)]


def _estimated(call: PlannedCall, outputs: Expression) -> Side:
    """The gradients by finite differences, for which only the call itself has to be right."""
    function = call.as_function()
    read = Call(Lambda((RETURNED.name,), outputs), (function.body,))
    names = Const(_differentiated(call))
    # Where nothing is recorded, a library has forgotten its backward pass. PyTorch has not.
    of_all = Const(call.cell_call.is_of_library)
    estimate = kit(
        "finite_differences",
        call.as_function(read),
        names,
        Const(call.step),
        of_all,
        **call.tensors,
    )
    return call.as_it_is()._replace(call=estimate, reading=RETURNED)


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

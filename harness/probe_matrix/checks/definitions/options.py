"""Does the call take other flags, modes, dimensions and scalars, and does each do its job?"""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator, Sequence

from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import LEFT_OUT, POSITIVE, SIGNED, Trial, Validity

if TYPE_CHECKING:
    from probe_matrix.checks.settings import OtherValue
    from probe_matrix.checks.sides import CellCall

# A value has to change the result of one of these. Most thresholds and slopes need negatives, but
# many operators reject them, and a dimension may matter only where the sides differ.
_SIGNED = Trial(SIGNED, (4, 4), is_variation=True, name="signed")
_IN_3D = Trial(POSITIVE, (3, 2, 5), is_variation=True, name="3x2x5")
_OWN_SHAPE = Trial(SIGNED, is_variation=True, name="own-shape")
_PARTNERS = 5


class Options(CheckDefinition):
    name = "options"
    place = 22
    inputs = "other arguments"
    takes_any_out = False
    question = "Does it run with other values of its arguments, and match the reference?"

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        trials = [trial for other in call.catalogue.other_values for trial in _trials_of(other)]
        samples = [it for it in call.catalogue.samples() if it.label]
        firsts = call.catalogue.first_other_values()
        lasts = {trial.arguments[0][0]: trial for trial in trials if trial.control}
        for argument, last in lasts.items():
            trials += _in_samples(argument, last, [*samples, *_in_pairs(argument, firsts)], call)
        if call.is_of_library and len(firsts) > 1:  # A fault may need two of them.
            changes = tuple((it.argument, it.value) for it in firsts)
            label = " and ".join(it.label for it in firsts)
            trials.append(Trial(SIGNED, arguments=changes, label=label, name="all-arguments"))
        return trials + samples


def _trials_of(other: OtherValue) -> Iterator[Trial]:
    trial = Trial(
        arguments=((other.argument, other.value),), label=other.label, validity=Validity.AT_HOME
    )
    if other.replaces_tensor:
        yield trial._replace(span=SIGNED, name=other.label)
        return
    # A new tensor has the shape of the recipe's others.
    controls = (_OWN_SHAPE,) if other.is_tensor else (_SIGNED, _IN_3D)
    earlier = ""
    for control in controls:
        name = f"{other.label},{control.name}" if earlier else other.label
        yield trial._replace(
            span=control.span, shape=control.shape, control=control, instead_of=earlier, name=name
        )
        earlier = name


def _in_pairs(argument: str, firsts: Sequence[OtherValue]) -> Iterator[Trial]:
    """Its first other value, beside that of each other argument in turn."""
    own = next(it for it in firsts if it.argument == argument)
    partners = [it for it in firsts if it is not own and not it.is_tensor]
    for other in partners[:_PARTNERS] if not own.is_tensor else ():
        changes = ((argument, own.value), (other.argument, other.value))
        label = f"{own.label} and {other.label}"
        yield Trial(SIGNED, arguments=changes, label=label, name=label)


def _in_samples(
    argument: str, earlier: Trial, samples: Sequence[Trial], call: CellCall
) -> Iterator[Trial]:
    """An argument may matter only beside others, as `count_include_pad` needs a padding."""
    own = call.variant.values.get(argument, LEFT_OUT)
    for sample in samples:
        others = dict(sample.arguments)
        value = others.pop(argument, own)
        if value is LEFT_OUT or value == own:
            continue
        name = f"{sample.name},{argument}"
        control = sample._replace(arguments=tuple(others.items()), name=f"{name},control")
        earlier = sample._replace(
            arguments=((argument, value), *others.items()),
            control=control._replace(is_variation=True),
            instead_of=earlier.name,
            name=name,
        )
        yield earlier


CHECK = Options()

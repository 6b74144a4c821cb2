"""Does the call take images in the channels-last format, for which many have other kernels?"""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator, Sequence

from probe_matrix.calls.expression import Expression, invoke, torch_name
from probe_matrix.checks.definition import NO_CALLER_GIVES_IT, STRIDED, CheckDefinition
from probe_matrix.checks.trial import SIGNED, Form, Strides, Trial, Which

if TYPE_CHECKING:
    from probe_matrix.checks.carrier import Carrier
    from probe_matrix.checks.catalogue import Shape
    from probe_matrix.checks.sides import CellCall

FORMATS_BY_RANK = {4: "channels_last", 5: "channels_last_3d"}


def _channels_last(carrier: Carrier) -> Expression | None:
    if carrier.rank not in FORMATS_BY_RANK:
        return None
    memory_format = torch_name(FORMATS_BY_RANK[carrier.rank])
    return invoke(carrier.as_usual(), "contiguous", memory_format=memory_format)


_FORM = Form(_channels_last, is_of_strides=True)
_CHANNELS = 19  # Such a kernel is vectorised along the channels.


class ChannelsLast(CheckDefinition):
    name = "channels-last"
    place = 60
    inputs = "channels-last tensors"
    kinds = STRIDED
    trials = (Trial(shape=(2, 3, 4, 4), form=_FORM),)

    def why_not(self, call: CellCall) -> str | None:
        return NO_CALLER_GIVES_IT if call.strided is not None and not call.strided else None

    def more_trials(self, call: CellCall) -> Sequence[Trial]:
        own = call.ingredients.first_shape
        if len(own) not in FORMATS_BY_RANK:
            return []
        trials = [
            Trial(strides=Strides(which, "channels_last"), name=name)
            for name, which in (("weights", Which.DENSE), ("out", Which.OUT))
            if call.tensor_names(which, Trial())
        ]
        if call.variant.has_out and not call.has_out_for_any_input:
            return trials
        if not (call.rules.private or call.ingredients.has_fixed_results):
            wide = (own[0], _CHANNELS, *own[2:-1], own[-1] + 1)
            changes = call.catalogue.like_first(wide)
            trials.append(Trial(SIGNED, form=_FORM, arguments=changes, name="many-channels"))
            trials += _with_one_channel(call)
        samples = call.catalogue.samples()
        # Such a call may fail for its arguments, which its control shows.
        controls = [it._replace(is_variation=True, name=f"{it.name},control") for it in samples]
        pairs = [(it, control) for it, control in zip(samples, controls) if it.label][:3]
        return trials + [it._replace(form=_FORM, control=control) for it, control in pairs]


def _with_one_channel(call: CellCall) -> Iterator[Trial]:
    """Such a tensor is contiguous in both formats, and only its strides tell which is meant.

    There is also only one sample, for which a convolution has other kernels.
    """
    first = call.ingredients.first_shape

    def shape_for(name: str, own: Shape) -> Shape:
        if len(own) != len(first):
            return own
        return (1 if own == first else own[0], 1, *own[2:])

    changes = call.catalogue.reshaped(shape_for)
    for name, which in (("one-channel", Which.FIRST), ("one-channel-weights", Which.DENSE)):
        if call.tensor_names(which, Trial()):
            yield Trial(arguments=changes, strides=Strides(which, "channels_last"), name=name)


CHECK = ChannelsLast()

"""Does the call take images in the channels-last format, for which many have other kernels?"""

from __future__ import annotations

from typing import TYPE_CHECKING

from probe_matrix.calls.expression import Expression, invoke, torch_name
from probe_matrix.checks.definition import STRIDED, CheckDefinition
from probe_matrix.checks.trial import Form, Trial

if TYPE_CHECKING:
    from probe_matrix.checks.carrier import Carrier


_FORMATS = {4: "channels_last", 5: "channels_last_3d"}  # By the number of dimensions.


def _channels_last(carrier: Carrier) -> Expression | None:
    if carrier.rank not in _FORMATS:
        return None
    memory_format = torch_name(_FORMATS[carrier.rank])
    return invoke(carrier.as_usual(), "contiguous", memory_format=memory_format)


class ChannelsLast(CheckDefinition):
    name = "channels-last"
    place = 60
    inputs = "channels-last tensors"
    kinds = STRIDED
    trials = (Trial(shape=(2, 3, 4, 4), form=Form(_channels_last)),)


CHECK = ChannelsLast()

"""Is the result right for a sparse tensor that lists an element twice, and out of order?"""

from __future__ import annotations

from typing import TYPE_CHECKING

from probe_matrix.calls.expression import Expression
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import Form, Trial, kit
from probe_matrix.core.keys import TensorKind

if TYPE_CHECKING:
    from probe_matrix.checks.carrier import Carrier


def _uncoalesced(carrier: Carrier) -> Expression | None:
    if not carrier.rank:
        return None
    return carrier.moved(kit("uncoalesced", carrier.dense(device="cpu")))


class Uncoalesced(CheckDefinition):
    name = "uncoalesced"
    place = 100
    inputs = "uncoalesced tensors"
    kinds = (TensorKind.SPARSE,)
    trials = (Trial(form=Form(_uncoalesced)),)


CHECK = Uncoalesced()

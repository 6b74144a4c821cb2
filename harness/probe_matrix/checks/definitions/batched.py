"""Does the call take a batch of CSR matrices?"""

from __future__ import annotations

from typing import TYPE_CHECKING

from probe_matrix.calls.expression import Expression, invoke
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import Form, Trial
from probe_matrix.core.keys import TensorKind

if TYPE_CHECKING:
    from probe_matrix.checks.carrier import Carrier


def _batched(carrier: Carrier) -> Expression | None:
    if carrier.rank < 3:
        return None
    return invoke(carrier.dense(), "to_sparse_csr")


class Batched(CheckDefinition):
    name = "batched"
    place = 120
    inputs = "batched tensors"
    kinds = (TensorKind.SPARSE_CSR,)
    trials = (Trial(shape=(2, 2, 2), form=Form(_batched)),)
    takes_any_out = False


CHECK = Batched()

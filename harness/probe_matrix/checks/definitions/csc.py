"""Does the call take CSC tensors? They have the dispatch key of CSR tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from probe_matrix.calls.expression import Expression, invoke
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import Form, Trial
from probe_matrix.core.keys import TensorKind

if TYPE_CHECKING:
    from probe_matrix.checks.carrier import Carrier


def _csc(carrier: Carrier) -> Expression | None:
    if carrier.rank < 2:
        return None
    return invoke(carrier.dense(), "to_sparse_csc")


class Csc(CheckDefinition):
    name = "csc"
    place = 130
    inputs = "CSC tensors"
    kinds = (TensorKind.SPARSE_CSR,)
    trials = (Trial(form=Form(_csc)),)
    takes_any_out = False


CHECK = Csc()

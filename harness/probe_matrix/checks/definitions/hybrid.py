"""Does the call take sparse tensors whose last dimension is dense?"""

from __future__ import annotations

from typing import TYPE_CHECKING

from probe_matrix.calls.expression import Const, Expression, invoke
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import Form, Trial
from probe_matrix.core.keys import TensorKind

if TYPE_CHECKING:
    from probe_matrix.checks.carrier import Carrier


def _hybrid(carrier: Carrier) -> Expression | None:
    if carrier.key.kind is TensorKind.SPARSE and carrier.rank >= 2:
        return invoke(carrier.dense(), "to_sparse", Const(carrier.rank - 1))
    if carrier.rank >= 3:
        return invoke(carrier.dense(), "to_sparse_csr", dense_dim=Const(1))
    return None


class Hybrid(CheckDefinition):
    name = "hybrid"
    place = 110
    inputs = "hybrid tensors"
    kinds = (TensorKind.SPARSE, TensorKind.SPARSE_CSR)
    trials = (Trial(form=Form(_hybrid, needs_three_dimensions_on=TensorKind.SPARSE_CSR)),)
    takes_any_out = False


CHECK = Hybrid()

"""Does the call take BSR tensors, which hold blocks? They have the dispatch key of CSR tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from probe_matrix.calls.expression import Const, Expression, invoke
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import Form, Trial
from probe_matrix.core.keys import TensorKind

if TYPE_CHECKING:
    from probe_matrix.checks.carrier import Carrier


def _bsr(carrier: Carrier) -> Expression | None:
    if carrier.rank < 2:
        return None
    has_odd_side = any(size % 2 for size in carrier.shape[-2:])
    block = (1, 1) if has_odd_side else (2, 2)
    return invoke(carrier.dense(), "to_sparse_bsr", Const(block))


class Bsr(CheckDefinition):
    name = "bsr"
    place = 140
    inputs = "BSR tensors"
    kinds = (TensorKind.SPARSE_CSR,)
    trials = (Trial(shape=(4, 4), form=Form(_bsr)),)
    takes_any_out = False


CHECK = Bsr()

"""The overloads that torch 1.4 and 1.5 have, but leave out of their list of operators.

Before 1.7 the only list is TorchScript's, and until 1.6 that lacks what TorchScript could not call:
overloads with a dimension's name, a generator or several `out` tensors. Not finding one of these
does not make it `absent`. probes/unlisted.json names the schemas that the release's own library
registers, and that its list lacks.
"""

from __future__ import annotations

import json
from functools import lru_cache

from probe_matrix.core.cell import Cell
from probe_matrix.core.locations import PROBES
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.status import Status

_MESSAGE = "this release has the operator, but TorchScript does not list it, so it was not called"


@lru_cache(maxsize=None)
def unlisted_operators(release: str) -> frozenset[str]:
    by_minor = json.loads((PROBES / "unlisted.json").read_text(encoding="utf-8"))
    return frozenset(by_minor.get(".".join(release.split(".")[:2]), ()))


def unless_unlisted(absent: Cell, release: str) -> Cell:
    """The cell of an operator that was not found in `release`."""
    if absent.op in unlisted_operators(release):
        return absent._replace(
            status=Status.INCONCLUSIVE, message=_MESSAGE, reason=CellReason.UNLISTED
        )
    return absent

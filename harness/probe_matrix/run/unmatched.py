"""Finds the rules of a matrix that apply to no cell, and so can never fail a run."""

from __future__ import annotations

from collections.abc import Sequence

from probe_matrix.core.cell import CellId
from probe_matrix.run.matrix import Matrix
from probe_matrix.run.plan import Survey


def unmatched_rules(matrix: Matrix, survey: Survey, planned: Sequence[CellId]) -> list[str]:
    """A sentence for each such rule. `planned` is the whole matrix, before any shard or `-k`."""
    environments = {environment.id: environment for environment in survey.sources}
    return [
        f"expect rule {number} matches no cell"
        for number, rule in enumerate(matrix.expect, 1)
        if not any(rule.selector.matches(it, environments[it.environment]) for it in planned)
    ]

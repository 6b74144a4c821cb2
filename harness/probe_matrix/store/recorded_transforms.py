"""Gives the cells of a recorded release the transforms that another sweep of it has tried."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Status
from probe_matrix.core.transforms import Transform
from probe_matrix.store.transformed import onnx_changes, overlaid, was_prevented, with_onnx_of


class Added(NamedTuple):
    results: Results
    answered: int  # How many cells got an answer.
    dropped: int  # Results under `onnx` that went, since they were of other ONNX packages.


def with_transforms_of(recorded: Results, sweep: Results, replacing: bool = True) -> Added:
    """A cell takes only those of the very same call, and keeps its own unless `replacing`.

    A skip for want of a compiler or a package replaces nothing.
    """
    tried = {_call_of(cell): cell.under for cell in sweep.cells if cell.under}
    answers = (it for results in tried.values() for it in results if not was_prevented(it))
    brings_onnx = any(it.transform is Transform.ONNX for it in answers)
    # An environment names one set of ONNX packages, so it cannot hold the results of two.
    has_other_onnx = brings_onnx and any(
        onnx_changes(one, other) for one in recorded.environments for other in sweep.environments
    )
    cells, answered, dropped = [], 0, 0
    for cell in recorded.cells:
        old = list(cell.under)
        offered = tried.get(_call_of(cell), ()) if cell.status is Status.OK else ()
        new = [it for it in offered if not was_prevented(it)]
        newer, older = (new, old) if replacing else (old, new)
        if has_other_onnx:
            kept = [it for it in older if it.transform is not Transform.ONNX]
            is_renewed = any(it.transform is Transform.ONNX for it in newer)
            dropped += len(kept) < len(older) and not is_renewed
            older = kept
        answered += bool(new)
        cells.append(cell._replace(under=overlaid(older, newer)) if old or new else cell)

    def with_versions(environment: Environment) -> Environment:
        sources = [*sweep.environments, environment]
        return with_onnx_of(environment, sources if replacing else sources[::-1])

    environments = [with_versions(it) if brings_onnx else it for it in recorded.environments]
    return Added(replace(recorded, environments=environments, cells=cells), answered, dropped)


def _call_of(cell: Cell) -> tuple[object, ...]:
    """The two sweeps may have run on other Pythons, so the environment is left out."""
    return cell.op, cell.key, cell.device, cell.dtype, cell.engine, cell.recipe, cell.variant

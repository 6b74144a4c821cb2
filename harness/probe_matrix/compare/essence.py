"""What the rules of a comparison read of a cell and of an environment, and nothing else.

Most cells are the same from one release to the next, but for the line numbers and the list of
backends in PyTorch's error. Cells of one call with equal essences get the same ruling against any
other cell, so the site compares every two releases by comparing a few cells of each call.
"""

from __future__ import annotations

from collections.abc import Hashable

from probe_matrix.compare.rules import keeps_warnings
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.results import Environment
from probe_matrix.core.status import Status
from probe_matrix.core.text import first_line
from probe_matrix.errors.cleanup import warning_text

# With these, the message only says again what the other fields do.
_SELF_EXPLAINING = (Status.ABSENT, Status.NOT_BUILT, Status.NOT_APPLICABLE, Status.REGISTERED)


def essence_of_call(cell: Cell) -> Hashable:
    """All but its checks."""
    said = None
    if cell.status is Status.REFUSED:
        said = first_line(cell.message)
    elif cell.status is Status.NO_KERNEL:
        said = (cell.message or "").partition(". ")[0]  # Advice and the backends follow.
    elif cell.status not in _SELF_EXPLAINING:
        said = cell.message
    return (
        *(cell.engine, cell.status, cell.evidence, cell.kernel, cell.fallback, cell.reason),
        *(cell.failed_op, cell.failed_key, cell.exception, cell.fault, cell.signal, said),
        *(cell.recipe, cell.variant, cell.summaries, cell.under),
        *map(warning_text, cell.warnings),
    )


def essence_of_checks(cell: Cell) -> Hashable:
    """What a check passed against is left out."""
    return tuple(
        (it.check, it.edition) if it.outcome is Outcome.PASSED else it for it in cell.checks
    )


def essence_of_environment(environment: Environment) -> Hashable:
    """For cells without transforms, since a difference under `onnx` also names the packages."""
    return (
        environment.cpu_capability,
        frozenset(device.type for device in environment.devices),
        keeps_warnings(environment),
    )

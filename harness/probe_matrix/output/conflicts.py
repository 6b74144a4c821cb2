"""What `merge` and `record --merge` print about outcomes that differ between their inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from probe_matrix.core.text import first_line, one_line
from probe_matrix.core.transforms import Transform
from probe_matrix.store.corrections import Correction
from probe_matrix.store.merge import CheckConflict, Conflict


def conflict_json(conflict: Conflict, sources: Sequence[str]) -> dict[str, Any]:
    if isinstance(conflict, CheckConflict):
        subject = {"check": conflict.kept.check.value}
    else:
        subject = {"under": conflict.kept.transform.value}
    return {
        **conflict.cell.id._asdict(),
        **subject,
        "kept": conflict.kept.outcome.value,
        "outcomes": [
            {"input": sources[position], "outcome": result.outcome.value, "message": result.message}
            for position, result in conflict.outcomes
        ],
    }


def conflict_text(conflict: Conflict, sources: Sequence[str]) -> str:
    cell, kept = conflict.cell, conflict.kept
    axes = ", ".join(filter(None, (cell.key, cell.dtype, cell.engine, cell.environment)))
    if isinstance(conflict, CheckConflict):
        subject = f"of the check {conflict.kept.check}"
    else:
        subject = f"under {conflict.kept.transform}"
    lines = [f"outcomes {subject} disagree: {cell.op} ({axes}); kept {kept.outcome}"]
    for position, result in conflict.outcomes:
        said = f": {first_line(result.message)}" if result.failed and result.message else ""
        lines.append(f"  {result.outcome} in {sources[position]}{said}")
    return "\n".join(map(one_line, lines))


def correction_text(correction: Correction) -> str:
    cell = correction.cell
    subject = cell.op
    if isinstance(correction.check, Transform):
        subject = f"{cell.op} under {correction.check}"
    elif correction.check:
        subject = f"the check {correction.check} of {cell.op}"
    return one_line(
        f"corrected {subject} ({cell.key}, {cell.dtype}): {correction.was} is now {correction.now}"
    )

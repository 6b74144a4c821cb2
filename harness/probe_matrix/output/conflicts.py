"""What `merge` and `record --merge` print about outcomes that differ between their inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from probe_matrix.core.text import first_line, one_line
from probe_matrix.store.corrections import Correction
from probe_matrix.store.merge import CheckConflict


def conflict_json(conflict: CheckConflict, sources: Sequence[str]) -> dict[str, Any]:
    return {
        **conflict.cell.id._asdict(),
        "check": conflict.kept.check.value,
        "kept": conflict.kept.outcome.value,
        "outcomes": [
            {"input": sources[position], "outcome": result.outcome.value, "message": result.message}
            for position, result in conflict.outcomes
        ],
    }


def conflict_text(conflict: CheckConflict, sources: Sequence[str]) -> str:
    cell, kept = conflict.cell, conflict.kept
    axes = ", ".join(filter(None, (cell.key, cell.dtype, cell.engine, cell.environment)))
    lines = [
        f"outcomes of the check {kept.check} disagree: {cell.op} ({axes}); kept {kept.outcome}"
    ]
    for position, result in conflict.outcomes:
        said = f": {first_line(result.message)}" if result.failed and result.message else ""
        lines.append(f"  {result.outcome} in {sources[position]}{said}")
    return "\n".join(map(one_line, lines))


def correction_text(correction: Correction) -> str:
    cell = correction.cell
    subject = f"the check {correction.check} of {cell.op}" if correction.check else cell.op
    return one_line(
        f"corrected {subject} ({cell.key}, {cell.dtype}): {correction.was} is now {correction.now}"
    )

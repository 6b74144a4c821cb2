"""What pytest prints for a cell that fails the run: why, what happened, and what to do."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from probe_matrix.checks.caveats import either
from probe_matrix.core.cell import Cell
from probe_matrix.core.status import Evidence
from probe_matrix.core.text import first_line, one_line
from probe_matrix.core.usage_error import InputError
from probe_matrix.diagnose.explain import explain
from probe_matrix.output.escaping import without_commands
from probe_matrix.output.explain import labelled, remedy_lines


def failure_text(cell: Cell, reasons: Sequence[str], release: str, advise: bool) -> str:
    error = ": ".join(filter(None, (cell.exception, cell.message)))
    how = ", in a dry run" if cell.evidence is Evidence.DRY_RUN else ""
    lines = [one_line(f"{cell.op} on {cell.id.target}, torch {release}{how}"), *reasons]
    if cell.works_with:
        lines.append(one_line(f"The call does run with {either(cell.works_with)}."))
    advice = _advice(error, release) if advise and cell.exception else []
    # An error that is explained needs only its first sentence, and not the list of every kernel.
    lines += [first_line(error).partition(". This could be")[0], *advice] if advice else [error]
    text = "\n".join(filter(None, (*lines, cell.stderr)))
    return "\n".join(map(without_commands, text.splitlines()))


def _advice(error: str, release: str) -> list[str]:
    with suppress(InputError):  # A damaged record must not end the run.
        for diagnosis in explain(error, release=release):
            for remedy in diagnosis.remedies:
                return labelled("Remedy", remedy_lines(remedy, 88))
    return []

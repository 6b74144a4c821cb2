"""Writes the edits that make the repairs unnecessary.

A call in the user's own code is rewritten there. A library's layer cannot be, so it is wrapped in
stubs or left unconverted, by a line that runs before `prepare`.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple, Sequence

from probe_matrix.mending.entries import ChangedCall, Repair, SourceEdit
from probe_matrix.mending.rewriting import DEQUANT_STUB, QUANT_STUB, EditSite, FileRewriter


class SuggestedEdits(NamedTuple):
    edits: tuple[SourceEdit, ...]
    unedited_calls: int


def edits_for(sites: Sequence[EditSite]) -> SuggestedEdits:
    edits: list[SourceEdit] = []
    covered: set[ChangedCall] = set()

    by_file = defaultdict(list)
    for site in sites:
        if site.expression is not None:
            by_file[site.change.file].append(site)
    for file, sites_there in by_file.items():
        rewriter = FileRewriter(file, sites_there)
        edits += rewriter.edits()
        covered |= rewriter.covered

    for change in [site.change for site in sites if site.is_layer]:
        line = _line_before_prepare(change)
        if line is None:
            continue
        covered.add(change)
        if all(line != edit.new for edit in edits):
            edits.append(SourceEdit(change.file, change.line, old="", new=line))

    unedited = [site for site in sites if site.change not in covered]
    return SuggestedEdits(tuple(edits), len(unedited))


def _line_before_prepare(change: ChangedCall) -> str | None:
    layer = _layer_expression(change.module)
    if change.repair is Repair.FLOAT and change.call.startswith("quantized::"):
        # The layer was converted, and is better left alone.
        if change.module_type == "QFunctional":
            return None
        return f"{layer}.qconfig = None"
    if change.repair is Repair.QUANTIZE:
        return f"{layer} = torch.nn.Sequential({QUANT_STUB}, {layer})"
    if change.repair is Repair.FLOAT:
        return f"{layer} = torch.nn.Sequential({DEQUANT_STUB}, {layer})"
    if change.repair is Repair.EQUIVALENT:
        return f"{layer} = torch.nn.Sequential({DEQUANT_STUB}, {layer}, {QUANT_STUB})"
    return None


def _layer_expression(path: str) -> str:
    """`model.blocks[0]` for the path `blocks.0`."""
    expression = "model"
    for part in path.split("."):
        if part.isdigit():
            expression += f"[{part}]"
        elif part:
            expression += f".{part}"
    return expression

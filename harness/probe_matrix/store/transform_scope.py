"""Where transforms were tried in some results, and which of those calls lead to an overload.

Few releases have transforms, on few keys, and mostly for Python calls. The index keeps this summary
of each such release, so that a look-up reads only the cells that can answer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import is_python_call


class TransformScope(NamedTuple):
    """It holds only plain JSON values."""

    places: Sequence[Sequence[str]]  # Each is a transform, a key and a dtype.
    ops: Sequence[str]  # Those that have a result under any transform.
    binders: Mapping[str, Sequence[str]]  # By overload, those of `ops` that are its Python names.
    # By overload, the other Python calls among `ops` that end in it or that it stopped. The ones
    # that it stopped come first, and then the ones that reach the fewest other overloads.
    reachers: Mapping[str, Sequence[str]]


def transform_scope(cells: Iterable[Cell], schemas: Mapping[str, str]) -> TransformScope:
    places: set[tuple[str, str, str]] = set()
    reached: dict[str, set[str]] = defaultdict(set)
    stopped_by: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        for result in cell.under:
            places.add((result.transform.value, cell.key, cell.dtype))
            reached[cell.op].update(cell.reaches)
            if result.failed and result.failed_op and result.failed_op != cell.op:
                stopped_by[cell.op].add(result.failed_op)

    binders: dict[str, list[str]] = defaultdict(list)
    ranked: dict[str, list[tuple[bool, int, str]]] = defaultdict(list)
    for call in sorted(filter(is_python_call, reached)):
        bound = _bound_overload(schemas.get(call, ""))
        if bound:
            binders[bound].append(call)
        for overload in (reached[call] | stopped_by[call]) - {bound}:
            ranked[overload].append((overload not in stopped_by[call], len(reached[call]), call))
    reachers = {op: [call for *_, call in sorted(ranked[op])] for op in sorted(ranked)}
    return TransformScope(sorted(places), sorted(reached), dict(binders), reachers)


def _bound_overload(schema: str) -> str | None:
    """A Python call's schema ends in `binds aten::relu` or `like aten::relu`, if it has one."""
    words = schema.split()
    if len(words) > 2 and words[-2] in ("binds", "like"):
        return words[-1]
    return None

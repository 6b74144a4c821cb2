"""Finds the deprecation warnings that the record has for the operators of a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from probe_matrix.store.record import Record
from probe_matrix.tracing.answers import Deprecation
from probe_matrix.tracing.readings import RecordedRelease
from probe_matrix.tracing.tracer.events import Used

_QUANTIZES = "aten::quantize_per_tensor"


def deprecations(
    needs: Sequence[Used], record: Record, there: RecordedRelease
) -> list[Deprecation]:
    by_message: dict[str, list[Used]] = defaultdict(list)
    for need in needs:
        for message in _warnings_for(need, there):
            by_message[message].append(need)

    # Packed integer weights are made from a quantized tensor, even if that was before the check.
    packed = [need for need in needs if need.packed and "fp16" not in need.op]
    if packed:
        maker = replace(packed[0], op=_QUANTIZES, key="CPU", dtype="float32", engine=None)
        for message in _warnings_for(maker, RecordedRelease(record, there.name, [maker])):
            by_message[message] += packed

    found = []
    for message, affected in by_message.items():
        ops = tuple(dict.fromkeys(need.op for need in affected))
        found.append(Deprecation(message, ops, affected[0].place))
    return found


def _warnings_for(need: Used, release: RecordedRelease) -> Sequence[str]:
    cell = release.read(need, need.key).cell
    if cell is None:
        return ()
    return cell.warnings

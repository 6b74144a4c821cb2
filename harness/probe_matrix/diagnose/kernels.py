"""The operators of the C++ kernels whose names do not tell them, such as `host_softmax`.

An error about a dtype names only the kernel. The record's messages say which operators raise it,
on CUDA through the dry run. Reading them all takes a minute, so probes/kernels.json keeps the
answer, and `python -m probe_matrix.cli.reindex record` writes it again. A look-up still checks
that the record has the message.
"""

from __future__ import annotations

import json
from collections import defaultdict
from functools import cache
from typing import Any

from probe_matrix.core.locations import PROBES
from probe_matrix.core.opnames import base_name, is_python_call, split_op
from probe_matrix.core.status import Status
from probe_matrix.diagnose.facts import kernel_stem
from probe_matrix.errors.parser import kernel_in
from probe_matrix.lookup.names import prominence
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.record import Record

_FILE = PROBES / "kernels.json"
_KEPT = 4


def operators_of(kernel: str) -> list[str]:
    """One overload of each operator that raises it, the closest in name first."""
    return _table().get(kernel, [])


def is_named_after(kernel: str, op: str) -> bool:
    stem = kernel_stem(kernel).removeprefix("slow_")
    return f"{stem}_".startswith(f"{split_op(op)[1]}_")


@cache
def _table() -> dict[str, list[str]]:
    return dict(json.loads(_FILE.read_bytes()))


def store_kernels(record: Record) -> None:
    raising: dict[str, set[str]] = defaultdict(set)
    current = set(record.operators(record.releases()[-1]))
    for release in record.releases():
        for cell in record.load(release, keys=["CPU", "CUDA"], needs_schemas=False).cells:
            is_overload = cell.op in current and not is_python_call(cell.op)
            if is_overload and cell.status is Status.REFUSED:
                kernel = _kernel_in(cell.message or "")
                if kernel:
                    raising[kernel].add(cell.op)
    lines = [
        f"  {json.dumps(kernel)}: {json.dumps(_closest(kernel, ops))}"
        for kernel, ops in sorted(raising.items())
        if not any(is_named_after(kernel, op) for op in ops)
    ]
    write_atomically(_FILE, "{\n" + ",\n".join(lines) + "\n}\n")


_kernel_in = cache(kernel_in)


def _closest(kernel: str, ops: set[str]) -> list[str]:
    words = set(kernel_stem(kernel).split("_"))

    def distance(op: str) -> tuple[Any, ...]:
        name = split_op(op)[1]
        own = set(name.strip("_").split("_"))
        is_variant = name.endswith("_") and not name.endswith("__")
        return -len(own & words), name.startswith("_"), is_variant, len(own - words), prominence(op)

    first: dict[str, str] = {}
    for op in sorted(ops, key=distance):
        first.setdefault(base_name(op).rstrip("_"), op)
    return list(first.values())[:_KEPT]

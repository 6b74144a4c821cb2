"""The data that the page loads first: the names, the releases, and the newest one's marks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from probe_matrix.core.dtypes import SPELLINGS, dtype_order
from probe_matrix.core.keys import key_named, key_order
from probe_matrix.core.opnames import (
    PYTORCH_NAMESPACES,
    base_name,
    is_python_call,
    select_ops,
    split_op,
)
from probe_matrix.core.results import FORMAT, asked_for, capability_rank, lacking
from probe_matrix.core.unlisted import unlisted_operators
from probe_matrix.core.versions import short_release, timeline
from probe_matrix.errors import devices
from probe_matrix.lookup.names import aliases, methods_by_symbol, prominence
from probe_matrix.output.labels import describe
from probe_matrix.output.site.builds import FIELDS, SiteBuild, SiteColumn
from probe_matrix.output.site.checks import checks_catalog
from probe_matrix.output.site.marks import MarkTable
from probe_matrix.output.site.numbering import Numbering, Store, inert_json, shard_of
from probe_matrix.spec.matrix import load_matrix

_OWN_NAMESPACES = ("aten", "quantized")
# The first screen has these after the core operators.
_POPULAR_CALLS = (
    *("torch.Tensor.__add__", "torch.Tensor.__iadd__", "torch.Tensor.__matmul__", "torch.cat"),
    *("torch.Tensor.float", "torch.nn.Conv2d", "torch.nn.Linear", "torch.nn.BatchNorm2d"),
    *(
        "torch.nn.LayerNorm",
        "torch.nn.ReLU",
        "torch.nn.SiLU",
        "torch.nn.Softmax",
        "torch.nn.Dropout",
    ),
)


def catalog(builds: Sequence[SiteBuild], store: Store | None = None) -> dict[str, Any]:
    """`builds` are oldest first. With a `store`, the marks of all but the last are put there."""
    ops = sorted({op for build in builds for op in build.marks}, key=_op_order)
    targets = sorted({it for build in builds for it in build.targets}, key=_target_order)
    absences = [_absences(build, ops) for build in builds]
    table, probed = MarkTable(builds, absences, ops, targets), Numbering()
    rows = [[op, shard_of(op), probed[table.ever_probed(op)]] for op in ops]
    core = [op for name in load_matrix("core").operators for op in select_ops(name.text, ops)]
    return {
        "popular": [op for op in _POPULAR_CALLS if op in ops],
        "builds": list(_described(builds)),
        "keys": [_key(name) for name in dict.fromkeys(target[0] for target in targets)],
        "dtypes": sorted({target[2] for target in targets}, key=dtype_order),
        "dtype_names": SPELLINGS,
        "targets": targets,
        "letters": _letters(builds) + ("a" if any(absences) else ""),
        "ever_probed": list(probed),
        "ops": rows,
        "checks": checks_catalog(targets),
        "transforms": table.transforms.catalog(),
        "newest": table.newest,
        "earlier": store(inert_json(table.earlier)) if store and builds[1:] else table.earlier,
        "format": FORMAT,
        "fields": FIELDS,
        "machine": _machine_failures(),
        "core": core,
        "aliases": list(aliases().items()),
        "methods": list(methods_by_symbol().items()),
        "kernels": _kernels(builds),
    }


def _machine_failures() -> dict[str, Any]:
    """What machines.js needs to tell a machine's failure from a kernel's."""
    patterns = {
        "no_gpu": devices.NO_GPU,
        "processor_bound": devices.PROCESSOR_BOUND,
        "names_instructions": devices.NAMES_INSTRUCTIONS,
        "needs_instructions": devices.NEEDS_INSTRUCTIONS,
        "allocation": devices.ALLOCATION,
        "out_of_host_memory": devices.OUT_OF_HOST_MEMORY,
        "names_accelerator": devices.NAMES_ACCELERATOR,
        "failed": devices.MACHINE,
    }
    return {
        "patterns": {name: pattern.pattern for name, pattern in patterns.items()},
        "absurd_bytes": devices.ABSURD_BYTES,
        "namespaces": PYTORCH_NAMESPACES,
    }


def labels_of(builds: Sequence[SiteBuild]) -> list[str]:
    """Uses `2.6` if that is unambiguous, so that links still work after the next patch release."""
    short = [short_release(build.label) for build in builds]
    uses = Counter(short)
    return [it if uses[it] == 1 else build.label for it, build in zip(short, builds, strict=True)]


def _letters(builds: Sequence[SiteBuild]) -> str:
    rows = {row for build in builds for row in build.marks.values()}
    return "".join(sorted(set("".join(rows))))


def _op_order(op: str) -> tuple[Any, ...]:
    namespace, is_private, *rest = prominence(op)
    return is_private or namespace.startswith("_"), is_python_call(op), namespace, *rest


def _target_order(target: SiteColumn) -> tuple[Any, ...]:
    key, device, dtype, engine = target
    return key_order(key), dtype_order(dtype), engine or "", device


def _key(name: str) -> dict[str, str]:
    key = key_named(name)
    return {"name": name, "kind": key.kind.value, "device": key.device, "dtype": key.default_dtype}


def _absences(build: SiteBuild, ops: Collection[str]) -> dict[str, str]:
    """The overloads that the build lacks.

    The letter is `o` if the operator has other overloads, `w` if the whole operator is gone, and
    `a` if the run did not check.
    """
    present = build.listed | {op for op, row in build.marks.items() if row.strip(".a")}
    gone = {op for op in build.marks if op not in present}
    if build.listed:
        gone |= _of_loaded_libraries(build, lacking(ops, build.patterns, present))
    gone -= unlisted_operators(build.environment.release)
    remaining = set(map(base_name, present))
    any_other = {op: f"{base_name(op)}.any_other" for op in gone}
    asked = asked_for(set(any_other.values()), build.patterns, gone)
    return {
        op: "o" if base_name(op) in remaining else "w" if any_other[op] in asked else "a"
        for op in gone
    }


def _of_loaded_libraries(build: SiteBuild, ops: set[str]) -> set[str]:
    if build.environment.imports:
        return ops
    loaded = {*_OWN_NAMESPACES, *(split_op(op)[0] for op in build.listed)}
    return {op for op in ops if is_python_call(op) or split_op(op)[0] in loaded}


def _described(builds: Sequence[SiteBuild]) -> Iterator[dict[str, Any]]:
    ids = Counter(build.environment.id for build in builds)
    previous = None
    for build, label in zip(builds, labels_of(builds), strict=True):
        environment = build.environment
        # An id need only be unique within its file, and a download may span several.
        if ids[environment.id] > 1:
            environment = replace(environment, id=f"{environment.id}@{environment.release}")
        yield {
            "label": label,
            "release": environment.release,
            "gap": timeline([previous, environment.release])[1:-1] if previous else [],
            "environment": environment.to_json(),
            "machine": describe(environment),
            "cpu_rank": capability_rank(environment.cpu_capability),
            "partial": build.partial,
            "dry_run": any("y" in row or "Y" in row for row in build.marks.values()),
            "checked": bool(build.scorecards),
            "transformed": build.transforms.columns,
            "engine": build.default_engine,
            "targets": build.targets,
            "shards": build.shards,
            "scripts": build.scripts,
            "successors": build.successors,
        }
        previous = environment.release


def _kernels(builds: Sequence[SiteBuild]) -> list[tuple[str, tuple[str, str]]]:
    """For each C++ kernel, the overload whose name matches most of the kernel's, and its key."""
    found = sorted(
        {it for build in builds for it in build.kernels},
        key=lambda it: (-len(base_name(it[1])), prominence(it[1]), key_order(it[2])),
    )
    return sorted({kernel: (op, key) for kernel, op, key in reversed(found)}.items())

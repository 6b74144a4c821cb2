"""What a run found. docs/results.md describes each field."""

from __future__ import annotations

import gc
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

from probe_matrix.core.cell import Cell, uses_engine
from probe_matrix.core.keys import NEED_NO_HARDWARE, key_named
from probe_matrix.core.opnames import is_python_call, normalise_op, select_ops
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.transforms import ONNX_PACKAGES
from probe_matrix.core.versions import minor_of, release_order

FORMAT = 1
_UNSTATED_VERSION = "0.1.0"  # The only one that left `probe_matrix` out.

# PyTorch's defaults on x86 machines, the newer first. Elsewhere it is qnnpack.
_X86_DEFAULTS = ("x86", "fbgemm")


@dataclass(frozen=True)
class Device:
    type: str
    name: str
    driver: str | None = None
    runtime: str | None = None  # The CUDA version, for a CUDA device.
    capability: str | None = None


@dataclass(frozen=True)
class Environment:
    id: str
    torch: str
    python: str
    platform: str
    devices: tuple[Device, ...] = ()  # Accelerators that could run code; never the CPU.
    engines: tuple[str, ...] = ()
    default_engine: str | None = None
    imports: tuple[str, ...] = ()
    cpu_capability: str | None = None  # The instruction set of the CPU kernels, such as AVX2.
    torchao: str | None = None  # Its version, if it is installed.
    # The version of this package that probed the cells, or several: see `probed_by`.
    probe_matrix: str | None = None
    # The versions of the ONNX packages, in a run that tried the transform `onnx`.
    onnx: str | None = None
    onnxscript: str | None = None
    onnxruntime: str | None = None

    @cached_property
    def release(self) -> str:
        """`2.14.1` for `2.14.1+cu130`."""
        return self.torch.partition("+")[0]

    @cached_property
    def interpreter(self) -> tuple[str, ...]:
        """What its id is made of, even if it has been renamed: the build, Python and platform."""
        # A run numbers its interpreters, as in `...#2`, if nothing else tells them apart.
        return self.torch, minor_of(self.python), self.platform, *re.findall(r"#\d+", self.id)

    def hardware(self, device: str) -> frozenset[str]:
        """What runs a cell of this device type: the cards' names, or the CPU's instruction set."""
        if device in NEED_NO_HARDWARE:
            return frozenset(filter(None, [self.cpu_capability]))
        return frozenset(each.name for each in self.devices if each.type == device)

    def to_json(self) -> dict[str, Any]:
        values = asdict(self)
        for name in ("cpu_capability", "torchao", "probe_matrix", *ONNX_PACKAGES):
            if values[name] is None:
                del values[name]
        return values

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Environment:
        values = _known_fields(cls, data)
        values["devices"] = tuple(
            Device(**_known_fields(Device, device)) for device in data.get("devices", ())
        )
        values["engines"] = tuple(data.get("engines", ()))
        values["imports"] = tuple(data.get("imports", ()))
        return cls(**values)


def probed_by(environments: Iterable[Environment]) -> str | None:
    """The `probe_matrix` of an environment with cells from each of these, as `0.1.0, 0.2.0`."""
    stated = {each.probe_matrix for each in environments}
    if len(stated) == 1:
        return stated.pop()
    versions = {name for text in stated for name in (text or _UNSTATED_VERSION).split(", ")}
    return ", ".join(sorted(versions, key=release_order))


def capability_rank(cpu_capability: str | None) -> int:
    """Higher for an instruction set that includes the lower ones of its family."""
    known = (None, "NO AVX", "DEFAULT", "AVX", "AVX2", "AVX512")
    # Any other, such as SVE256 or VSX, ranks one step above the default.
    return known.index(cpu_capability if cpu_capability in known else "AVX")


@dataclass(frozen=True)
class Results:
    environments: Sequence[Environment]
    cells: Sequence[Cell]
    partial: bool = False
    # The operator names and globs that the matrix asked for.
    patterns: Sequence[str] = ()
    # Per environment id, the schema of every overload that matches `patterns`, probed or not, and
    # of those that their recipes call. One that matches and is missing here is not in that build.
    schemas: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # Digests of the run's cells and recipes, and its checks, by which `--probe-resume` knows it.
    fingerprint: Mapping[str, str] = field(default_factory=dict, compare=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "partial": self.partial,
            **({"fingerprint": dict(self.fingerprint)} if self.fingerprint else {}),
            "patterns": list(self.patterns),
            "environments": [environment.to_json() for environment in self.environments],
            "cells": [cell.to_json() for cell in sorted(self.cells, key=lambda cell: cell.order)],
            "schemas": {name: dict(sorted(ops.items())) for name, ops in self.schemas.items()},
        }


def _known_fields(cls: Any, data: Mapping[str, Any]) -> dict[str, Any]:
    return {item.name: data[item.name] for item in fields(cls) if item.name in data}


def asked_for(ops: Collection[str], patterns: Iterable[str], present: Collection[str]) -> set[str]:
    """Those of `ops` that `patterns` would select in a build that had both `ops` and `present`."""
    known = {*ops, *present}
    return {op for text in patterns for op in select_ops(normalise_op(text), known) if op in ops}


def lacking(ops: Iterable[str], patterns: Iterable[str], present: Collection[str]) -> set[str]:
    """Those of `ops` that a run looked for in a build, and did not find among `present`."""
    missing = {op for op in ops if op not in present}
    return asked_for(missing, patterns, present) if missing else missing


def absent_cell(environment: Environment, op: str, key: str, device: str, dtype: str) -> Cell:
    """The cell that a run would have written, had its matrix named the operator."""
    engine = environment.default_engine if uses_engine(op, key_named(key)) else None
    subject = "call" if is_python_call(op) else "operator"
    return Cell(
        environment.id,
        op,
        key,
        device,
        dtype,
        engine,
        Status.ABSENT,
        Evidence.DISPATCHER,
        message=f"torch {environment.release} has no {subject} {op}",
        reason=CellReason.NO_OPERATOR,
    )


def default_engines(results: Results) -> dict[str, str | None]:
    """The default engine by environment id, guessed from the cells if the file does not say."""
    used: dict[str, set[str | None]] = defaultdict(set)
    for cell in results.cells:
        used[cell.environment].add(cell.engine)
    return {each.id: default_engine(each, used[each.id]) for each in results.environments}


def default_engine(environment: Environment, used: Collection[str | None]) -> str | None:
    """`used` are the engines of its cells."""
    stated = environment.default_engine
    likely = (stated, *_X86_DEFAULTS) if stated else (*_X86_DEFAULTS, "qnnpack")
    return next((engine for engine in likely if engine in used), stated)


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pauses garbage collection, a third of a command's time. Cells hold no reference cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

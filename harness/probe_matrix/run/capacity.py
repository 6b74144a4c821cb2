"""How many workers `auto` means: as many as the machine has room for, and the cells have work for.

The estimates of time only have to be right within a factor of two or so. No cell depends on them.
"""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from probe_matrix.core.cell import CellId
from probe_matrix.core.opnames import is_glob, select_ops
from probe_matrix.core.transforms import Transform
from probe_matrix.run.options import ProbeOptions
from probe_matrix.spec.build import Build
from probe_matrix.spec.matrix import Matrix

_MAX_WORKERS = 16  # More would only wait for the controller to receive their cells.
_WORKER_BYTES = 1 << 30  # Torch, and the children that make ordinary calls.
# On a GPU: a CUDA context with cuBLAS, cuDNN and cuSOLVER, and one that is being replaced.
_DEVICE_BYTES, _HOST_BYTES_WITH_DEVICE = 2 << 30, 4 << 30

_START_SECONDS = 3.0  # A worker with less work than this would not make up for its import of torch.
# What an average cell takes, by isolation and by whether it is checked.
_CELL_SECONDS = {
    ("batch", False): 0.0015,
    ("batch", True): 0.01,
    ("process", False): 0.015,
    ("process", True): 0.03,
}
# What each transform adds to a cell that ran.
_TRANSFORM_SECONDS: Mapping[str, float] = {
    Transform.COMPILE: 1.0,
    Transform.EXPORT: 0.1,
    Transform.CORE_ATEN: 0.3,
    Transform.ONNX: 1.0,
    Transform.VMAP: 0.01,
    Transform.FORWARD_AD: 0.01,
    Transform.DOUBLE_BACKWARD: 0.01,
}
# From here on a cell captures a graph. A worker's first takes some ten seconds more, for imports
# and the compiler's start. Workers do that side by side, so even a few cells are worth sharing.
_SLOW_SECONDS = 0.1
# A glob that takes in one of these pairs takes in most of a namespace, which is this many calls.
_FAR_APART = (("aten::abs", "aten::zeros"), ("torch.abs", "torch.zeros"))
_NAMESPACE_SIZE = 2000
_GLOB_SIZE = 8  # Any other glob.

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def workers_for_cells(
    cell_ids: Sequence[CellId], build: Build, options: ProbeOptions, handling_seconds: float
) -> int:
    """`handling_seconds` is what the controller spends on a cell, for which it needs a core too."""
    if _may_open_device(cell_ids, build, options):
        return 1
    cell_seconds = _cell_seconds(options)
    if options.isolation == "process" and (build.must_spawn or sys.platform != "linux"):
        cell_seconds = max(cell_seconds, _START_SECONDS)
    dry_runs = not options.derive and any(it.device == "cuda" for it in cell_ids)
    room = _room_in_memory(options, _WORKER_BYTES * (2 if dry_runs else 1))
    return max(1, min(room, _useful_workers(len(cell_ids), cell_seconds, handling_seconds)))


def workers_to_launch(
    matrix: Matrix, options: ProbeOptions, workers: int | None, handling_seconds: float
) -> int:
    """How many to start before the cells are known, so that their imports of torch overlap."""
    # An imported module may open a device, and the first worker has to get there alone.
    if matrix.imports or matrix.require_devices:
        return 1
    if workers:
        return min(workers, usable_cores())
    patterns = [pattern.text for pattern in matrix.operators]
    if any(len(select_ops(it, pair)) == 2 for it in patterns for pair in _FAR_APART):
        operators = _NAMESPACE_SIZE
    elif has_slow_cells(options):
        operators = sum(_GLOB_SIZE if is_glob(it) else 1 for it in patterns)
    else:
        return 1
    cells = operators * max(len(matrix.keys), 1) * max(len(matrix.dtypes), 1)
    room = _room_in_memory(options, 2 * _WORKER_BYTES)
    return max(1, min(room, _useful_workers(cells, _cell_seconds(options), handling_seconds)))


def has_slow_cells(options: ProbeOptions) -> bool:
    """Whether each cell takes so long that workers should share even one operator's cells."""
    return sum(_TRANSFORM_SECONDS[it] for it in options.under) >= _SLOW_SECONDS


def _cell_seconds(options: ProbeOptions) -> float:
    seconds = _CELL_SECONDS[options.isolation, bool(options.checks)]
    seconds += sum(_TRANSFORM_SECONDS[it] for it in options.under)
    return max(seconds, _START_SECONDS) if has_slow_cells(options) else seconds


def workers_on_device(free_device_bytes: int | None) -> int:
    """For `probe-matrix gpu`, which has the machine and its device to itself."""
    limits = [_MAX_WORKERS, usable_cores(), _host_bytes() // _HOST_BYTES_WITH_DEVICE]
    if free_device_bytes is not None:
        limits.append(free_device_bytes // _DEVICE_BYTES)
    return max(1, min(limits))


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        limits = [len(os.sched_getaffinity(0))]
    else:
        limits = [os.cpu_count() or 1]
    for group in _own_cgroups(""):
        with suppress(OSError, ValueError):  # It says "max" where there is no quota.
            quota, period = map(int, (group / "cpu.max").read_text().split())
            limits.append(quota // period)
    for group in _own_cgroups("cpu"):
        with suppress(OSError, ValueError):
            quota = int((group / "cpu.cfs_quota_us").read_text())
            if quota > 0:
                limits.append(quota // int((group / "cpu.cfs_period_us").read_text()))
    return max(1, min(limits))


def _may_open_device(cell_ids: Sequence[CellId], build: Build, options: ProbeOptions) -> bool:
    """Nothing tells whether a device admits a second process, or who else needs its memory."""
    if options.derive:
        return False
    present = {device.type for device in build.environment.devices}
    # Every worker looks at the devices when it starts, and a vendor's may not bear even that.
    return build.vendor in present or any(cell_id.device in present for cell_id in cell_ids)


def _useful_workers(cells: int, cell_seconds: float, handling_seconds: float) -> int:
    with_work = int(cells * cell_seconds / _START_SECONDS)
    with_a_core = round(usable_cores() * cell_seconds / (cell_seconds + handling_seconds))
    kept_up_with = math.ceil(cell_seconds / handling_seconds) + 1
    return min(_MAX_WORKERS, with_work, with_a_core, kept_up_with)


def _room_in_memory(options: ProbeOptions, worker_bytes: int) -> int:
    """A call that takes all that it is allowed must not get another worker's call killed."""
    return (_host_bytes() - (options.memory << 20)) // worker_bytes


def _host_bytes() -> int:
    if not hasattr(os, "sysconf"):
        return 0  # Windows, where `auto` is therefore one worker.
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for controller, name in ("", "memory.max"), ("memory", "memory.limit_in_bytes"):
        for group in _own_cgroups(controller):
            with suppress(OSError, ValueError):
                limits.append(int((group / name).read_text()))
    return min(limits)


def _own_cgroups(controller: str) -> Iterator[Path]:
    """This process's group and those around it. Version 2 has one tree, whose controller is ""."""
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUPS / controller / it for it in (group, *group.parents))

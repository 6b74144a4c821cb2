"""The devices that a matrix requires, held against those that its builds have."""

from __future__ import annotations

from collections.abc import Sequence

from probe_matrix.core.keys import NEED_NO_HARDWARE
from probe_matrix.spec.build import Build
from probe_matrix.spec.matrix import Matrix
from probe_matrix.spec.parsing import resolve_device


def required_devices(matrix: Matrix, builds: Sequence[Build]) -> list[str]:
    vendors = [build.vendor for build in builds if build.vendor]
    return [it.parse(lambda text: resolve_device(text, vendors)) for it in matrix.require_devices]


def missing_devices(required: Sequence[str], builds: Sequence[Build]) -> list[str]:
    """A line for each required device that an environment cannot use."""
    lines = []
    for device in required:
        for build in builds:
            present = [*NEED_NO_HARDWARE, *(it.type for it in build.environment.devices)]
            if device in build.missing or device not in present:
                why = build.missing.get(device, "no backend has registered it")
                lines.append(
                    f"{device} is required, but torch {build.environment.torch} lacks it: {why}"
                )
    return lines

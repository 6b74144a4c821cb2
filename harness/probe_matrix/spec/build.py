"""What a build of torch offers. A matrix is expanded into cells against it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from probe_matrix.core.results import Environment


@dataclass(frozen=True)
class Build:
    """What a worker found in its interpreter."""

    environment: Environment
    schemas: Mapping[str, str]
    vendor: str | None
    missing: Mapping[str, str]  # Why each other type of device cannot be used.
    must_spawn: bool = False  # An import has started a driver, so each child is spawned.
    free_device_bytes: Mapping[str, int] = field(default_factory=dict)
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict)  # See worker/sources.py.
    # What the functions that recipes name as `samples` have given, by overload.
    samples: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)

"""Refuses, before a run, a report folder that it cannot write or that it would do harm in."""

from __future__ import annotations

import os
from pathlib import Path

import pytest

from probe_matrix.core.usage_error import InputError
from probe_matrix.output.folder import files_of_a_run, require_own_files
from probe_matrix.plugin.settings import Settings
from probe_matrix.store.files import changes_with, locate


def require_safe_destination(settings: Settings, config: pytest.Config) -> None:
    _require_writable(settings.out)
    if settings.baseline:
        _require_lasting(settings.baseline, settings, config)
    require_own_files(settings.out, with_alerts=bool(settings.baseline))


def _require_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise InputError(f"--probe-out: {existing} is not a folder")
    if not os.access(existing, os.W_OK):
        raise InputError(f"--probe-out: cannot write to {existing}")


def _require_lasting(baseline: str, settings: Settings, config: pytest.Config) -> None:
    """A baseline that the run replaces would let a regression pass the second time."""
    junit = getattr(config.option, "xmlpath", None)
    written = files_of_a_run(settings.out)
    if junit:
        written.append(config.invocation_params.dir / os.path.expanduser(junit))
    for path in written:
        if changes_with(baseline, path):
            raise InputError(
                f"--probe-baseline: this run writes {path}, which would change the baseline "
                f"{baseline}; copy the baseline to a file of its own, such as baseline.json"
            )
    if settings.update and os.path.isdir(baseline) and any(Path(baseline).iterdir()):
        for path in filter(Path.is_dir, locate(baseline)):
            raise InputError(
                f"--probe-update rewrites one file, and {path} holds several runs; "
                f"make one of them with: probe-matrix merge {path} -o baseline.json"
            )

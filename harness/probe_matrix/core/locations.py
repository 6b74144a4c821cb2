"""Where files are. Shipped data is inside the package in a wheel, and beside it in a checkout."""

from __future__ import annotations

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent
_DATA = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parent.parent

PROBES = _DATA / "probes"
MATRICES = _DATA / "matrices"
REPORTS = _DATA / "reports"


def worker_cache() -> Path:
    """Where a probed interpreter, which has no platformdirs, keeps what it learns of its build."""
    named = os.environ.get("PROBE_MATRIX_CACHE")
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "probe-matrix")
    return Path(named or usual).expanduser().absolute()

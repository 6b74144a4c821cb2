"""What pytest's own arguments select: node ids of cells, paths of tests, `-k` and its like."""

from __future__ import annotations

import pytest

ROOT = "probes"  # The first part of every cell's node id.


def typed_ids(config: pytest.Config) -> list[str]:
    return [it for it in config.getoption("file_or_dir") or () if it.startswith(f"{ROOT}::")]


def has_paths(config: pytest.Config) -> bool:
    """Whether the run has tests of the user's own."""
    return len(config.getoption("file_or_dir") or ()) > len(typed_ids(config))


def selecting_arguments(config: pytest.Config) -> list[object]:
    """If any is set, the run may have only some of its matrix's cells."""
    names = "keyword", "markexpr", "deselect", "lf"
    return [*(config.getoption(name, None) for name in names), typed_ids(config)]

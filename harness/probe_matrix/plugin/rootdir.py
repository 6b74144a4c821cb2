"""Warns if pytest took the path in `--probe-x PATH` for a test path when it chose its rootdir.

It chooses before it knows our options, and then reads another ini file than the user expects.
"""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path

import pytest

# pytest's configuration files, each with the text that it must contain to count as one.
_MARKERS = {
    "pytest.toml": "",
    ".pytest.toml": "",
    "pytest.ini": "",
    ".pytest.ini": "",
    "pyproject.toml": "[tool.pytest",
    "tox.ini": "[pytest]",
    "setup.cfg": "[tool:pytest]",
}


def moved_rootdir_warning(config: pytest.Config) -> str | None:
    if config.getoption("inifilename") or config.getoption("rootdir"):
        return None
    mistaken = _paths_after_a_space(config)
    if not mistaken:
        return None
    here = config.invocation_params.dir
    usual = _nearest_configuration(here)
    if usual:
        is_in_place = config.inipath == usual
    elif config.inipath:
        is_in_place = config.rootpath in (here, *here.parents)
    else:
        is_in_place = config.rootpath == here
    if is_in_place:
        return None
    lost = f", so {usual} was not read" if usual else ""
    spelled = " ".join(mistaken)
    return (
        f"pytest took an option's path for its rootdir ({config.rootpath}){lost}. Write {spelled}"
    )


def _paths_after_a_space(config: pytest.Config) -> list[str]:
    """Each as it should have been typed."""
    found = []
    for option, value in pairwise(map(str, config.invocation_params.args)):
        if not option.startswith("--probe-") or "=" in option:
            continue
        is_flag = config.getoption(option.removeprefix("--").replace("-", "_"), None) is True
        if not is_flag and _exists(config.invocation_params.dir / value):
            found.append(f"{option}={value}")
    return found


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # A long list of operators is too long for a file name.
        return False


def _nearest_configuration(folder: Path) -> Path | None:
    for parent in (folder, *folder.parents):
        for name, marker in _MARKERS.items():
            path = parent / name
            if path.is_file() and marker in path.read_text(errors="replace"):
                return path
    return None

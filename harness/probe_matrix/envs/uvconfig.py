"""Looks a setting up in uv's files.

uv reads the files itself. They are read here only to learn whether pip's settings should fill a
gap, and to name the setting that is in the way of a release.
"""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest depends on it there.

Table = dict[str, Any]


@dataclass(frozen=True)
class UvSetting:
    name: str
    value: Any
    file: Path | None = None  # None for a variable.

    def __str__(self) -> str:
        """Without the value, which may hold a token."""
        return f"`{self.name}` in {self.file}" if self.file else self.name


def uv_settings(*names: str) -> list[UvSetting]:
    """Every setting with one of these names. Of two with one name, uv prefers the earlier."""
    files = _files()
    tables = [(path, table.get("pip")) for path, table in files] + files
    return [
        UvSetting(name, table[name], path)
        for name in names
        for path, table in tables
        if isinstance(table, dict) and name in table
    ]


def flag_variable(name: str) -> bool | None:
    """One of uv's boolean variables; None if it is not set."""
    value = os.environ.get(name, "").lower()
    return value in ("1", "y", "yes", "t", "true", "on") if value else None


def parse_toml(text: str) -> Table:
    """Raises ValueError."""
    return dict(tomllib.loads(text))


def _files() -> list[tuple[Path, Any]]:
    """The project's file, the user's and the system's, each with its settings."""
    here = Path(os.environ.get("UV_WORKING_DIR", "")).absolute()
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [(here / named, _read(here / named))]
    if flag_variable("UV_NO_CONFIG"):
        return []
    if os.name == "nt":
        user, system = os.environ.get("APPDATA", ""), [os.environ.get("PROGRAMDATA", "")]
    else:
        user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        system = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    files = _project_file(Path(os.path.normpath(here / os.environ.get("UV_PROJECT", ""))))
    for homes in ([user], [] if flag_variable("UV_NO_SYSTEM_CONFIG") else system):
        paths = (Path(home, "uv", "uv.toml") for home in homes if home)
        files += [(path, _read(path)) for path in paths if os.path.isfile(path)][:1]
    return files


def _project_file(start: Path) -> list[tuple[Path, Any]]:
    start = _workspace_root(start) or start
    for folder in (start, *start.parents):
        if os.path.isfile(folder / "uv.toml"):
            return [(folder / "uv.toml", _read(folder / "uv.toml"))]
        if (table := _tool_uv(folder)) is not None:
            return [(folder / "pyproject.toml", table)]
    return []


def _workspace_root(start: Path) -> Path | None:
    """Inside a member of a workspace, uv reads the root's settings and not the member's."""
    projects = [each for each in (start, *start.parents) if os.path.isfile(each / "pyproject.toml")]
    if len(projects) < 2 or "workspace" in (_tool_uv(projects[0]) or {}):
        return None
    member, root = projects[:2]
    workspace = (_tool_uv(root) or {}).get("workspace", {})

    def listed(key: str) -> bool:
        return any(member in root.glob(each) for each in workspace.get(key, ()) if Path(each).parts)

    return root if listed("members") and not listed("exclude") else None


def _tool_uv(folder: Path) -> Table | None:
    table = _read(folder / "pyproject.toml").get("tool", {}).get("uv")
    return table if isinstance(table, dict) else None


def _read(path: Path) -> Table:
    try:
        return parse_toml(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return {}  # If the file is damaged, uv stops and says where.

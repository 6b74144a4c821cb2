"""uv's settings files, and the part of them that applies to the environments built here.

The rest describes the user's own environment: `exclude-newer` would hide new releases and
nightlies, `constraint-dependencies` old ones, and `[pip] target` would install somewhere else.
Many of these have no option that switches them off, so uv is given a copy without them.
"""

from __future__ import annotations

import json
import os
import sys
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest depends on it there.

Table = dict[str, Any]

_PLACES = ("index", "proxy-index", "index-url", "extra-index-url", "find-links")
INDEX_KEYS = (*_PLACES, "no-index")
_INHERITED = frozenset(
    {
        # Where packages come from.
        *INDEX_KEYS,
        "index-strategy",
        "torch-backend",
        # How to get there.
        "allow-insecure-host",
        "http-proxy",
        "https-proxy",
        "keyring-provider",
        "native-tls",
        "no-proxy",
        "offline",
        "system-certs",
        "tls-ca-store",
        # How to use this machine.
        "cache-dir",
        "compile-bytecode",
        "concurrent-builds",
        "concurrent-downloads",
        "concurrent-installs",
        "link-mode",
        "no-cache",
        "preview",
        "preview-features",
        # Where Pythons come from.
        "python-downloads",
        "python-downloads-json-url",
        "python-install-mirror",
        "python-preference",
        # Whether and how an extra package may be built from source.
        "config-settings",
        "config-settings-package",
        "extra-build-dependencies",
        "extra-build-variables",
        "no-build",
        "no-build-isolation",
        "no-build-isolation-package",
        "no-build-package",
        "only-binary",
    }
)


@dataclass(frozen=True)
class SettingsFile:
    folder: Path  # Its relative paths start here.
    table: Table | None  # None if it cannot be read. uv will say why.


def uv_settings() -> Table:
    """The settings from all of uv's files that apply to our environments, merged as uv would."""
    tables = (_anchored(_inherited(file.table or {}), file.folder) for file in _files())
    return reduce(_merged, tables, {})


def replacement_file() -> str | None:
    """The text of a uv.toml to use instead of the user's files, or None if those can be used."""
    tables = [file.table for file in _files()]
    if None in tables or all(table == _inherited(table) for table in tables if table):
        return None
    return "".join(f"{_toml(key)} = {_toml(value)}\n" for key, value in uv_settings().items())


def flag_variable(name: str) -> bool | None:
    """One of uv's boolean variables; None if it is not set."""
    value = os.environ.get(name, "").lower()
    return value in ("1", "y", "yes", "t", "true", "on") if value else None


def parse_toml(text: str) -> Table:
    """Raises ValueError."""
    return dict(tomllib.loads(text))


def _files() -> list[SettingsFile]:
    """uv's settings files: an earlier file overrides a later one."""
    here = Path(os.environ.get("UV_WORKING_DIR", "")).absolute()
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [_read(here / named)]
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
        files += [_read(path) for path in paths if os.path.isfile(path)][:1]
    return files


def _project_file(start: Path) -> list[SettingsFile]:
    start = _workspace_root(start) or start
    for folder in (start, *start.parents):
        if os.path.isfile(folder / "uv.toml"):
            return [_read(folder / "uv.toml")]
        if (table := _tool_uv(folder)) is not None:
            return [SettingsFile(folder, table)]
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
    table = (_read(folder / "pyproject.toml").table or {}).get("tool", {}).get("uv")
    return table if isinstance(table, dict) else None


def _read(path: Path) -> SettingsFile:
    try:
        return SettingsFile(path.parent, parse_toml(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError):
        return SettingsFile(path.parent, None)


def _inherited(table: Table) -> Table:
    kept = {key: value for key, value in table.items() if key in _INHERITED}
    if isinstance(table.get("pip"), dict):
        kept["pip"] = _inherited(table["pip"])
    if indexes := _index_tables(kept):
        kept["index"] = [
            {key: value for key, value in index.items() if key != "exclude-newer"}
            for index in indexes
        ]
    return kept


def _anchored(table: Table, folder: Path) -> Table:
    """Makes the table's relative paths absolute, so that it can be written to another folder."""

    def anchor(place: Any) -> Any:
        if isinstance(place, list):
            return list(map(anchor, place))
        if isinstance(place, dict):
            return {key: anchor(value) if key == "url" else value for key, value in place.items()}
        is_path = isinstance(place, str) and ":" not in place and not place.startswith("$")
        return str(folder / place) if is_path else place

    anchored = table | {key: anchor(table[key]) for key in _PLACES if key in table}
    return anchored | {"pip": _anchored(table["pip"], folder)} if "pip" in table else anchored


def _merged(first: Table, second: Table) -> Table:
    merged = second | first
    for key in first.keys() & second.keys():
        if isinstance(first[key], dict) and isinstance(second[key], dict):
            merged[key] = _merged(first[key], second[key])
        elif isinstance(first[key], list) and isinstance(second[key], list):
            merged[key] = first[key] + second[key]
    if earlier := _index_tables(first):
        # Keep the first index of each name, and the first default: uv rejects two in one file.
        merged["index"] = earlier + [
            index
            for index in _index_tables(second)
            if not any(
                index.get(key) and index[key] == other.get(key)
                for other in earlier
                for key in ("name", "default")
            )
        ]
    return merged


def _index_tables(table: Table) -> list[Table]:
    indexes = table.get("index")
    is_sound = isinstance(indexes, list) and all(isinstance(index, dict) for index in indexes)
    return list(table["index"]) if is_sound else []


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{_toml(key)} = {_toml(each)}" for key, each in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)

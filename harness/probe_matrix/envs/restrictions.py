"""The user's uv settings that narrow or change what an environment gets.

uv applies them. A *cutoff* hides what was uploaded after some time. It can be lifted for a question
to the index, so we can say which release it hides. A *pin* is a constraint, an override or the
like. uv has no switch that lifts one, so we can only say that it is there.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probe_matrix.envs.uvconfig import UvSetting, uv_settings

PIN_VARIABLES = ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE")  # Each names requirements files.
_CUTOFFS = ("exclude-newer", "exclude-newer-package")
_PINS_ON_PACKAGES = (
    "constraint-dependencies",
    "override-dependencies",
    "exclude-dependencies",
    "upgrade-package",
    "prerelease-package",
    "no-emit-package",
)
_OTHER_PINS = ("dependency-metadata", "prerelease", "python-platform", "group")
_TORCH = re.compile(r"^\s*torch(?![\w.-])", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Restrictions:
    cutoffs: list[UvSetting]
    pins: list[UvSetting]

    @property
    def cutoffs_on_torch(self) -> list[UvSetting]:
        return [it for it in self.cutoffs if _may_cut_torch_off(it.value)]

    @property
    def pins_on_torch(self) -> list[UvSetting]:
        return [it for it in self.pins if _pins_torch(it)]

    @property
    def pin_variables(self) -> dict[str, str]:
        return {it.name: os.environ[it.name] for it in self.pins if it.name in PIN_VARIABLES}

    @property
    def identity(self) -> list[tuple[str, Any]]:
        """An environment is reused only under the restrictions that it was built with."""
        return [(it.name, it.value) for it in (*self.cutoffs, *self.pins)]

    @property
    def reminder(self) -> str:
        """A last line for a failure that they may have caused."""
        every = [*self.cutoffs, *self.pins]
        return f"\nThese settings of uv apply: {listing(every)}" if every else ""


def user_restrictions() -> Restrictions:
    pins = [it for it in uv_settings(*_PINS_ON_PACKAGES, *_OTHER_PINS) if it.value]
    return Restrictions(_cutoffs(), pins + _pins_in_variables())


def listing(settings: Iterable[UvSetting]) -> str:
    return ", ".join(dict.fromkeys(map(str, settings)))


def _cutoffs() -> list[UvSetting]:
    overall = uv_settings("exclude-newer")[:1]
    if variable := os.environ.get("UV_EXCLUDE_NEWER"):
        overall = [UvSetting("UV_EXCLUDE_NEWER", variable)]
    found = [it for it in overall if it.value not in (False, "false")]
    found += uv_settings("exclude-newer-package")
    for indexes in uv_settings("index"):
        for index in _entries(indexes.value):
            names = [name for name in _CUTOFFS if isinstance(index, dict) and name in index]
            found += [UvSetting(f"index.{name}", index[name], indexes.file) for name in names]
    return found


def _pins_in_variables() -> list[UvSetting]:
    """Leaves out files that pin torch: they describe the user's own environment."""
    found = []
    for name in PIN_VARIABLES:
        text = "\n".join(map(_contents, os.environ.get(name, "").split()))
        if text and not _TORCH.search(text):
            found.append(UvSetting(name, text))
    return found


def _contents(place: str) -> str:
    try:
        return Path(os.environ.get("UV_WORKING_DIR", ""), place).read_text("utf-8-sig", "replace")
    except OSError:
        return place  # uv fetches a URL, and reports a missing file.


def _may_cut_torch_off(cutoff: Any) -> bool:
    if isinstance(cutoff, dict):
        return any(_TORCH.match(package) and time for package, time in cutoff.items())
    return bool(cutoff)


def _pins_torch(pin: UvSetting) -> bool:
    if pin.name in _PINS_ON_PACKAGES:
        return any(_TORCH.match(str(entry)) for entry in _entries(pin.value))
    return pin.name == "python-platform"  # It hides the releases that need a newer glibc.


def _entries(value: Any) -> list[Any]:
    """The items of a list, or the keys of a table. uv reports a value of another type."""
    return list(value) if isinstance(value, (list, dict)) else []

"""Finds the checks in `definitions/`, and turns what a person types into them."""

from __future__ import annotations

import importlib
import os
import re
from typing import TYPE_CHECKING, Iterable

from probe_matrix.checks import definitions
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.core.keys import Key
from probe_matrix.core.outcomes import CheckName
from probe_matrix.core.usage_error import InputError, unknown


def _found() -> list[CheckDefinition]:
    files = os.listdir(definitions.__path__[0])
    names = [file[: -len(".py")] for file in files if re.fullmatch(r"[a-z]\w*\.py", file)]
    checks = [importlib.import_module(f"{definitions.__name__}.{name}").CHECK for name in names]
    return sorted(checks, key=lambda check: (check.place, check.name))


_DEFINITIONS = {check.name: check for check in _found()}

if TYPE_CHECKING:
    Check = CheckName
else:
    Check = CheckName(
        "Check", {name.upper().replace("-", "_"): name for name in _DEFINITIONS}, module=__name__
    )
    Check.__doc__ = "The checks, such as `Check.NON_CONTIGUOUS`. Each equals its name."

ALL_CHECKS = tuple(Check)
# How a sentence names the inputs of each check that is about a kind of input.
INPUTS = {check: inputs for check in Check if (inputs := _DEFINITIONS[check].inputs)}


def definition_of(check: Check) -> CheckDefinition:
    return _DEFINITIONS[check]


def applies(check: Check, key: Key, dtype: str) -> bool:
    """Whether such tensors can have the check's input. If not, their cells leave the check out."""
    return _DEFINITIONS[check].applies(key, dtype)


def parse_check(text: str) -> Check:
    by_letters = {check.value.replace("-", ""): check for check in Check}
    check = by_letters.get(re.sub(r"[-_\s]", "", text.lower()))
    if check is None:
        raise unknown("check", text, [check.value for check in Check])
    return check


def select_checks(words: Iterable[str]) -> tuple[Check, ...]:
    """The checks that `all`, `none` or a list of names stands for."""
    names = [word.strip().lower() for word in words]
    if "none" in names and set(names) != {"none"}:
        raise InputError("'none' cannot be combined with other checks")
    chosen = {parse_check(name) for name in names if name not in ("all", "none")}
    return tuple(check for check in Check if check in chosen or "all" in names)

"""Imports the package of a tensor subclass, or says why this environment cannot probe it."""

from __future__ import annotations

import importlib
import importlib.metadata
from typing import NamedTuple

from probe_matrix.calls.code import compiled, imported
from probe_matrix.calls.subclasses import Subclass
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.status import Status


class Obstacle(NamedTuple):
    """Why no call is made. It gives the cell its status and its message."""

    status: Status
    reason: CellReason
    message: str


def torchao_version() -> str | None:
    """Read without importing torchao, which takes seconds."""
    try:
        return importlib.metadata.version("torchao")
    except importlib.metadata.PackageNotFoundError:
        return None


def import_subclass(subclass: Subclass) -> Obstacle | None:
    """What keeps every cell of the subclass from a call, if its class cannot be had."""
    for module in subclass.imports:
        package = module.partition(".")[0]
        try:
            importlib.import_module(module)
        except Exception as error:
            if package == "torch":
                return _absent(subclass, error)
            if isinstance(error, ModuleNotFoundError) and error.name == package:
                message = f"{package} is not installed"
            else:
                message = f"`import {module}` failed: {error}"
            return Obstacle(Status.NOT_BUILT, CellReason.NO_PACKAGE, message)
    try:
        compiled([*imported(("torch", *subclass.imports)), subclass.type.source()]).run({})
    except AttributeError as error:
        return _absent(subclass, error)
    return None


def _absent(subclass: Subclass, error: Exception) -> Obstacle:
    message = f"this release cannot make a {subclass.key} tensor: {error}"
    return Obstacle(Status.ABSENT, CellReason.NO_KEY, message)

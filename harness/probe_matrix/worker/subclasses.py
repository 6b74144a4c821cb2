"""Imports the package of a tensor subclass, or says why this environment cannot probe it."""

from __future__ import annotations

import importlib
import importlib.metadata

from probe_matrix.calls.code import compiled, imported
from probe_matrix.calls.subclasses import Subclass
from probe_matrix.core.status import Status


def torchao_version() -> str | None:
    """Read without importing torchao, which takes seconds."""
    try:
        return importlib.metadata.version("torchao")
    except importlib.metadata.PackageNotFoundError:
        return None


def import_subclass(subclass: Subclass) -> tuple[Status, str] | None:
    """The status and the message of every cell of the subclass, if its class cannot be had."""
    for module in subclass.imports:
        package = module.partition(".")[0]
        try:
            importlib.import_module(module)
        except Exception as error:
            if package == "torch":
                return Status.ABSENT, f"this release cannot make a {subclass.key} tensor: {error}"
            if isinstance(error, ModuleNotFoundError) and error.name == package:
                return Status.NOT_BUILT, f"{package} is not installed"
            return Status.NOT_BUILT, f"`import {module}` failed: {error}"
    try:
        compiled([*imported(("torch", *subclass.imports)), subclass.type.source()]).run({})
    except AttributeError as error:
        return Status.ABSENT, f"this release cannot make a {subclass.key} tensor: {error}"
    return None

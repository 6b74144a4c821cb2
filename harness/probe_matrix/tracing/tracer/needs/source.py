"""Reads a file of the user's for the names of torch's that it spells out."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
from dataclasses import dataclass, field
from typing import Iterator, NamedTuple

import torch

from probe_matrix.tracing.tracer.events import CallSite, Certainty, Named
from probe_matrix.tracing.tracer.needs.flow import ControlFlow

# Their receiver is seldom known from the source, but their names tell what it is.
_MODULE_METHODS = {name for name in vars(torch.nn.Module) if re.search(r"^[a-z]+_|compile", name)}


@dataclass
class UsersFile:
    path: str
    variables: dict[str, object]  # Its globals.
    lines_that_ran: set[int] = field(default_factory=set)  # Those that a call came from.


class _Import(NamedTuple):
    """For `import torch.nn`, the name `torch` is bound to `torch`, and `torch.nn` is needed."""

    bound: str
    target: str
    needed: str


class SourceReader:
    """Reads one file. Holds its tree, and what each imported name stands for.

    Without `whole_file`, only the functions that a call came from are read. The rest of the file is
    then the program that calls `check_model`.
    """

    def __init__(self, file: UsersFile, whole_file: bool) -> None:
        self._file = file
        self._whole_file = whole_file
        self._tree = ast.parse("".join(linecache.getlines(file.path)))
        self._flow = ControlFlow(self._tree, file.lines_that_ran)
        self._aliases = {
            name: value.__name__
            for name, value in list(file.variables.items())
            if inspect.ismodule(value)
        }
        for node in ast.walk(self._tree):
            for imported in _imports(node):
                self._aliases[imported.bound] = imported.target

    def names(self) -> Iterator[Named]:
        for node in ast.walk(self._tree):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                for imported in _imports(node):
                    yield from self._named(node, imported.needed)
            elif isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load):
                yield from self._read_name(node)

    def _read_name(self, node: ast.Name | ast.Attribute) -> Iterator[Named]:
        name = self._resolve(node)
        if name:
            # Of `torch.nn.Linear`, only the whole counts, and not `torch.nn`.
            if not isinstance(self._flow.parent_of(node), ast.Attribute):
                yield from self._named(node, name)
        elif isinstance(node, ast.Attribute):
            yield from self._read_method(node)

    def _read_method(self, node: ast.Attribute) -> Iterator[Named]:
        """Such as `model.get_submodule(...)`."""
        if node.attr not in _MODULE_METHODS or not self._call_of(node):
            return
        receiver = self._file.variables.get(getattr(node.value, "id", ""))
        is_module = issubclass(type(receiver), torch.nn.Module)
        if is_module or receiver is None:
            yield from self._named(node, f"torch.nn.Module.{node.attr}", is_guess=not is_module)

    def _resolve(self, node: ast.AST) -> str | None:
        """The full name of a chain of attributes that begins with an imported name."""
        if isinstance(node, ast.Name):
            return self._aliases.get(node.id)
        if isinstance(node, ast.Attribute):
            owner = self._resolve(node.value)
            if owner:
                return f"{owner}.{node.attr}"
        return None

    def _call_of(self, node: ast.AST) -> ast.Call | None:
        parent = self._flow.parent_of(node)
        if isinstance(parent, ast.Call) and parent.func is node:
            return parent
        return None

    def _named(
        self, node: ast.stmt | ast.expr, name: str, is_guess: bool = False
    ) -> Iterator[Named]:
        """The event for a name, unless it is not torch's or its line does not count."""
        if not name.startswith("torch."):
            return
        if not self._whole_file and not self._flow.is_in_function_that_ran(node):
            return
        certainty = self._flow.certainty_of(node)
        if is_guess and certainty is Certainty.RAN:
            certainty = Certainty.MAYBE
        source = linecache.getline(self._file.path, node.lineno).strip()
        place = CallSite(file=self._file.path, line=node.lineno, source=source)
        call = self._call_of(node)
        if call is None:
            yield Named(place, name, certainty)
            return
        keywords = tuple(keyword.arg for keyword in call.keywords if keyword.arg)
        positional = sum(not isinstance(argument, ast.Starred) for argument in call.args)
        is_whole = len(keywords) + positional == len(call.keywords) + len(call.args)
        yield Named(
            place, name, certainty, keywords, positional, is_whole, is_unpacked=not is_whole
        )


def _imports(node: ast.AST) -> Iterator[_Import]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            if alias.asname:
                yield _Import(alias.asname, alias.name, alias.name)
            else:
                package = alias.name.partition(".")[0]
                yield _Import(package, package, alias.name)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        for alias in node.names:
            if alias.name != "*":
                target = f"{node.module}.{alias.name}"
                yield _Import(alias.asname or alias.name, target, target)

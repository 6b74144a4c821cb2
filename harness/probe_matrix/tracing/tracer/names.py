"""Finds which of torch's Python names the user's code needs, and with which arguments.

A mode sees only the functions of tensors. Constructors, `torch.compile` and dtypes pass it by, so
the user's source is read as well. A line of it is known to have run if a call came from it, or if
nothing can skip it in a function that a call came from.
"""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Iterator

import torch

from probe_matrix.tracing.tracer.events import CallSite, Certainty, Named, Sink
from probe_matrix.tracing.tracer.places import (
    Owner,
    called_by_torch,
    current_place,
    live_stack,
    modules_on,
    owner_of,
)
from probe_matrix.tracing.tracer.tensors import TracedCall

_NAMESPACES = ("Tensor", "special", "fft", "linalg", "nn.functional", "")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_BRANCHES = (ast.If, ast.IfExp, ast.While, ast.For, ast.BoolOp, ast.ExceptHandler)
_EXITS = (ast.Return, ast.Continue, ast.Break)
_ASKS_FOR_SUPPORT = re.compile(
    r"hasattr|getattr|signature|version|torch_?\d|\b(has|is)_torch", re.I
)
_MAIN_GUARD = re.compile(r"id='__name__'.*Eq.*'__main__'")
# Their receiver is seldom known from the source, but their names tell what it is.
_MODULE_METHODS = {name for name in vars(torch.nn.Module) if re.search(r"^[a-z]+_|compile", name)}


@dataclass
class _SourceFile:
    names: dict[str, Any]  # Its globals.
    lines: set[int] = field(default_factory=set)  # Those that a call came from.


class NamesInUse:
    """Holds the user's files that calls came from, until the run ends."""

    def __init__(self, sink: Sink, is_script: bool) -> None:
        self._sink = sink
        self._is_script = is_script
        self._files: dict[str, _SourceFile] = {}
        self._sent: set[object] = set()

    def note(self, call: TracedCall) -> None:
        """`call` is a Python call that may be the first of its kind."""
        stack = live_stack()
        for frame, line in stack:
            if frame.f_globals.get("__name__") == "probe_matrix.api":
                break
            if owner_of(frame.f_code.co_filename) is Owner.USER:
                file = _SourceFile(frame.f_globals)
                self._files.setdefault(frame.f_code.co_filename, file).lines.add(line)
        for kind in set(map(type, modules_on(stack))):
            if getattr(torch.nn, kind.__name__, None) is kind:
                self._send(f"torch.nn.{kind.__name__}", (), Certainty.RAN)
        if called_by_torch(call.function):
            return
        dtypes = [each for each in call.values if isinstance(each, torch.dtype)]
        for dtype in dtypes:
            self._send(str(dtype), (), Certainty.RAN)
        name = _public_names().get(id(call.function))
        if name:
            self._send(name, (), Certainty.RAN)
            # The function hands all of its parameters on by name, however it was given them.
            self._send(name, _changed_parameters(call), Certainty.MAYBE)

    def finish(self) -> None:
        files = dict(self._files)
        for module in list(sys.modules.values()) if self._is_script else ():
            names = getattr(module, "__dict__", {}) if inspect.ismodule(module) else {}
            path = names.get("__file__")
            if isinstance(path, str) and path.endswith(".py") and owner_of(path) is Owner.USER:
                files.setdefault(path, _SourceFile(names))
        for path, file in files.items():
            # A notebook's cell may hold what only the notebook can parse.
            with suppress(SyntaxError, ValueError, RecursionError):
                tree = ast.parse("".join(linecache.getlines(path)))
                for named in _Reader(path, file, tree, self._is_script).names():
                    self._sink(named)

    def _send(self, name: str, keywords: tuple[str, ...], certainty: Certainty) -> None:
        if (name, keywords) not in self._sent:
            self._sent.add((name, keywords))
            self._sink(Named(current_place(), name, certainty, keywords))


@functools.lru_cache(maxsize=None)
def _public_names() -> dict[int, str]:
    """By `id`. Of a function's several names, that in the last of the namespaces."""
    names = {}
    for path in _NAMESPACES:
        owner: Any = functools.reduce(getattr, filter(None, path.split(".")), torch)
        for base in owner.__mro__ if inspect.isclass(owner) else [owner]:
            for name, value in list(vars(base).items()):
                if not name.startswith("_") and inspect.isroutine(value):
                    names[id(value)] = ".".join(filter(None, ["torch", path, name]))
    return names


def _changed_parameters(call: TracedCall) -> tuple[str, ...]:
    if not inspect.isfunction(call.function):
        return ()  # Its operator's schema has them.
    changed = []
    for name, parameter in inspect.signature(call.function).parameters.items():
        if name in call.kwargs and parameter.default is not parameter.empty:
            value = call.kwargs[name]
            if type(value) is not type(parameter.default) or value != parameter.default:
                changed.append(name)
    return tuple(changed)


class _Reader:
    """Reads one file. Holds each node's parent, and what each imported name stands for."""

    def __init__(self, path: str, file: _SourceFile, tree: ast.AST, is_script: bool) -> None:
        self._path, self._file, self._tree, self._is_script = path, file, tree, is_script
        self._parents = {
            child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)
        }
        self._aliases = {
            name: value.__name__
            for name, value in list(file.names.items())
            if inspect.ismodule(value)
        }
        for node in ast.walk(tree):
            self._aliases.update((alias, target) for alias, target, _ in _imports(node))

    def names(self) -> Iterator[Named]:
        for node in ast.walk(self._tree):
            for _, _, imported in _imports(node):
                yield from self._named(node, imported)
            is_whole = not isinstance(self._parents.get(node), ast.Attribute)
            if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load):
                name = self._resolve(node)
                if name and is_whole:
                    yield from self._named(node, name)
                elif not name and isinstance(node, ast.Attribute):
                    yield from self._module_method(node)

    def _module_method(self, node: ast.Attribute) -> Iterator[Named]:
        if node.attr in _MODULE_METHODS and self._call_of(node):
            receiver = self._file.names.get(getattr(node.value, "id", ""))
            is_module = issubclass(type(receiver), torch.nn.Module)
            if is_module or receiver is None:
                yield from self._named(node, f"torch.nn.Module.{node.attr}", is_guess=not is_module)

    def _resolve(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Attribute):
            owner = self._resolve(node.value)
            return owner and f"{owner}.{node.attr}"
        return self._aliases.get(node.id) if isinstance(node, ast.Name) else None

    def _call_of(self, node: ast.AST) -> ast.Call | None:
        parent = self._parents.get(node)
        return parent if isinstance(parent, ast.Call) and parent.func is node else None

    def _named(self, node: Any, name: str, is_guess: bool = False) -> Iterator[Named]:
        if not name.startswith("torch.") or not (self._is_script or self._is_in_model(node)):
            return
        certainty = self._certainty(node)
        if is_guess and certainty is Certainty.RAN:
            certainty = Certainty.MAYBE
        source = linecache.getline(self._path, node.lineno).strip()
        place = CallSite(file=self._path, line=node.lineno, source=source)
        call = self._call_of(node)
        if call is None:
            yield Named(place, name, certainty)
            return
        keywords = tuple(each.arg for each in call.keywords if each.arg)
        positional = sum(not isinstance(each, ast.Starred) for each in call.args)
        is_whole = len(keywords) + positional == len(call.keywords) + len(call.args)
        yield Named(place, name, certainty, keywords, positional, is_whole, not is_whole)

    def _is_in_model(self, node: ast.AST) -> bool:
        """The rest of the file is the program that calls `check_model`."""
        scopes = (each for each, _ in self._around(node) if isinstance(each, _FUNCTIONS))
        function = next(scopes, None)
        return function is not None and self._has_run(function)

    def _certainty(self, node: Any) -> Certainty:
        around = list(self._around(node))
        if any(_is_guard(outer, inner) for outer, inner in around):
            return Certainty.GUARDED
        is_own_line = not any(isinstance(outer, (ast.IfExp, ast.BoolOp)) for outer, _ in around)
        if is_own_line and node.lineno in self._file.lines:
            return Certainty.RAN
        for outer, inner in around:
            if _may_skip(outer, inner):
                return Certainty.MAYBE
            if isinstance(outer, _FUNCTIONS) and inner not in getattr(outer, "decorator_list", ()):
                return Certainty.RAN if self._has_run(outer) else Certainty.MAYBE
        return Certainty.RAN

    def _has_run(self, function: Any) -> bool:
        body = function.body if isinstance(function.body, list) else [function.body]
        return any(body[0].lineno <= line <= body[-1].end_lineno for line in self._file.lines)

    def _around(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each enclosing node with its child that leads to `node`, innermost first."""
        while node in self._parents:
            yield self._parents[node], node
            node = self._parents[node]


def _imports(node: ast.AST) -> Iterator[tuple[str, str, str]]:
    """Each name that the node binds, what it stands for, and what has to exist."""
    if isinstance(node, ast.Import):
        for each in node.names:
            target = each.name if each.asname else each.name.partition(".")[0]
            yield each.asname or target, target, each.name
    elif isinstance(node, ast.ImportFrom) and not node.level:
        for each in node.names:
            target = f"{node.module}.{each.name}"
            if each.name != "*":
                yield each.asname or each.name, target, target


def _is_guard(outer: ast.AST, inner: ast.AST) -> bool:
    """Whether `outer` may be there to keep `inner` from failing in another release."""
    if isinstance(outer, ast.Try):
        return bool(outer.handlers) and inner not in outer.finalbody
    tests = [outer.test] if isinstance(outer, (ast.If, ast.IfExp)) else []
    if isinstance(outer, ast.BoolOp):
        tests = outer.values[:1]
    tests += [each.test for each in _exits_before(outer, inner) if isinstance(each, ast.If)]
    return any(test is not inner and _ASKS_FOR_SUPPORT.search(ast.dump(test)) for test in tests)


def _may_skip(outer: ast.AST, inner: ast.AST) -> bool:
    if isinstance(outer, ast.If) and _MAIN_GUARD.search(ast.dump(outer.test)):
        return bool(_exits_before(outer, inner))
    is_annotation = inner in (getattr(outer, "annotation", None), getattr(outer, "returns", None))
    is_branch = isinstance(outer, _BRANCHES) or type(outer).__name__ == "match_case"
    return is_annotation or is_branch or bool(_exits_before(outer, inner))


def _exits_before(outer: ast.AST, inner: ast.AST) -> list[ast.AST]:
    """The earlier statements of the same block that may leave it."""
    body = getattr(outer, "body", None)
    if not isinstance(body, list) or inner not in body:
        return []
    return [each for each in body[: body.index(inner)] if _may_exit(each)]


@functools.lru_cache(maxsize=4096)
def _may_exit(statement: ast.AST) -> bool:
    if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        return False
    return any(isinstance(each, _EXITS) for each in ast.walk(statement))

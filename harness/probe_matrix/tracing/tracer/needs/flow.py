"""Judges from a file's syntax whether a piece of it ran, and whether it is guarded.

A line is known to have run if a call came from it, or if nothing can skip it in a function that a
call came from. It is guarded if the code around it catches errors, or asks what the release has.
"""

from __future__ import annotations

import ast
import re
from functools import lru_cache
from typing import Collection, Iterator, Sequence

from probe_matrix.tracing.tracer.events import Certainty

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_BRANCHES = (ast.If, ast.IfExp, ast.While, ast.For, ast.BoolOp, ast.ExceptHandler)
_EXITS = (ast.Return, ast.Continue, ast.Break)
# These two are searched for in the `ast.dump` of a condition.
_ASKS_FOR_SUPPORT = re.compile(
    r"hasattr|getattr|signature|version|torch_?\d|\b(has|is)_torch", re.I
)
_MAIN_GUARD = re.compile(r"id='__name__'.*Eq.*'__main__'")


class ControlFlow:
    """Holds each node's parent, and the lines that calls came from."""

    def __init__(self, tree: ast.AST, lines_that_ran: Collection[int]) -> None:
        self._lines_that_ran = lines_that_ran
        self._parents = {
            child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)
        }

    def parent_of(self, node: ast.AST) -> ast.AST | None:
        return self._parents.get(node)

    def is_in_function_that_ran(self, node: ast.AST) -> bool:
        for outer, _ in self._around(node):
            if isinstance(outer, _FUNCTIONS):
                return self._has_run(outer)
        return False

    def certainty_of(self, node: ast.stmt | ast.expr) -> Certainty:
        around = list(self._around(node))
        if any(_is_guard(outer, inner) for outer, inner in around):
            return Certainty.GUARDED
        # A part of `a if b else c` may be skipped although its line ran.
        runs_with_line = not any(isinstance(outer, (ast.IfExp, ast.BoolOp)) for outer, _ in around)
        if runs_with_line and node.lineno in self._lines_that_ran:
            return Certainty.RAN
        for outer, inner in around:
            if _may_skip(outer, inner):
                return Certainty.MAYBE
            # A decorator runs where its function is defined.
            if isinstance(outer, _FUNCTIONS) and inner not in getattr(outer, "decorator_list", ()):
                return Certainty.RAN if self._has_run(outer) else Certainty.MAYBE
        return Certainty.RAN

    def _has_run(self, function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> bool:
        body: Sequence[ast.stmt | ast.expr]
        body = [function.body] if isinstance(function, ast.Lambda) else function.body
        first = body[0].lineno
        last = body[-1].end_lineno or first
        return any(first <= line <= last for line in self._lines_that_ran)

    def _around(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each enclosing node with its child that leads to `node`, innermost first."""
        while node in self._parents:
            yield self._parents[node], node
            node = self._parents[node]


def _is_guard(outer: ast.AST, inner: ast.AST) -> bool:
    """Whether `outer` may be there to keep `inner` from failing in another release."""
    if isinstance(outer, ast.Try):
        return bool(outer.handlers) and inner not in outer.finalbody
    conditions = []
    if isinstance(outer, (ast.If, ast.IfExp)):
        conditions.append(outer.test)
    elif isinstance(outer, ast.BoolOp):
        conditions.append(outer.values[0])
    for statement in _exits_before(outer, inner):
        if isinstance(statement, ast.If):
            conditions.append(statement.test)
    others = [condition for condition in conditions if condition is not inner]
    return any(_ASKS_FOR_SUPPORT.search(ast.dump(condition)) for condition in others)


def _may_skip(outer: ast.AST, inner: ast.AST) -> bool:
    if _exits_before(outer, inner):
        return True
    if isinstance(outer, ast.If) and _MAIN_GUARD.search(ast.dump(outer.test)):
        return False
    if inner in (getattr(outer, "annotation", None), getattr(outer, "returns", None)):
        return True
    # By its name, since Python 3.8 has no such class.
    return isinstance(outer, _BRANCHES) or type(outer).__name__ == "match_case"


def _exits_before(outer: ast.AST, inner: ast.AST) -> list[ast.AST]:
    """The earlier statements of the same block that may leave it."""
    body = getattr(outer, "body", None)
    if not isinstance(body, list) or inner not in body:
        return []
    return [statement for statement in body[: body.index(inner)] if _may_exit(statement)]


@lru_cache(maxsize=4096)
def _may_exit(statement: ast.AST) -> bool:
    if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        return False
    return any(isinstance(node, _EXITS) for node in ast.walk(statement))

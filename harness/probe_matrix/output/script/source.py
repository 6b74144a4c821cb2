"""Reads and rewrites single lines of Python. Going through `ast` keeps a user's text as text."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

# After these, a dot or an index applies to the whole expression.
_CLOSED = (ast.Name, ast.Call, ast.Attribute, ast.Subscript, ast.List, ast.ListComp, ast.Tuple)
SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

Rewrite = Callable[[ast.AST], "ast.AST | None"]


@lru_cache(maxsize=8192)
def parsed(line: str) -> Any:
    """The expression, or else the statement. Callers share the tree, and never change it."""
    (statement,) = ast.parse(line).body
    return statement.value if isinstance(statement, ast.Expr) else statement


@lru_cache(maxsize=8192)
def names_in(line: str) -> tuple[str, ...]:
    """Each name, as often as it occurs."""
    return tuple(it.id for it in ast.walk(parsed(line)) if isinstance(it, ast.Name))


def operand(expression: str) -> str:
    if expression.isidentifier() or isinstance(parsed(expression), _CLOSED):
        return expression
    return f"({expression})"


def rewritten(node: Any, rewrite: Rewrite) -> Any:
    """A copy in which each node that `rewrite` answers is replaced, from the top down."""
    replacement = rewrite(node)
    if replacement is not None:
        return replacement
    return with_children_rewritten(node, rewrite)


def with_children_rewritten(node: Any, rewrite: Rewrite) -> Any:
    fields = {}
    for name, value in ast.iter_fields(node):
        if isinstance(value, list):
            value = [rewritten(it, rewrite) if isinstance(it, ast.AST) else it for it in value]
        elif isinstance(value, ast.AST):
            value = rewritten(value, rewrite)
        fields[name] = value
    return ast.copy_location(type(node)(**fields), node)


def substituted(line: str, values: Mapping[str, str]) -> str:
    """A parameter of a `lambda` can only get another name."""
    used = tuple((name, values[name]) for name in values if name in line)
    return _substituted(line, used) if used else line


@lru_cache(maxsize=8192)
def _substituted(line: str, used: tuple[tuple[str, str], ...]) -> str:
    values = dict(used)
    if values.keys().isdisjoint(names_in(line)):
        return line

    def rewrite(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Name) and node.id in values:
            return parsed(values[node.id])  # type: ignore[no-any-return]
        if isinstance(node, ast.arg) and node.arg in values:
            return ast.arg(values[node.arg])
        return None

    return ast.unparse(rewritten(parsed(line), rewrite))


def called_name(node: ast.AST) -> str:
    """`f` for `f(x)`, and nothing for any other expression."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return node.func.id
    return ""


def dtype_named(node: ast.AST) -> str | None:
    """`float32` for `torch.float32`."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return node.attr if node.value.id == "torch" else None
    return None


def for_python_38(node: ast.AST) -> str:
    """Its source. Old releases run on a Python that cannot read `x[..., *rest]`."""

    def rewrite(it: ast.AST) -> ast.AST | None:
        if not (isinstance(it, ast.Subscript) and isinstance(it.slice, ast.Tuple)):
            return None
        if not any(isinstance(item, ast.Starred) for item in it.slice.elts):
            return None
        inner = with_children_rewritten(it, rewrite)
        return ast.Subscript(inner.value, ast.Name(ast.unparse(inner.slice)), it.ctx)

    return ast.unparse(rewritten(node, rewrite))

"""Puts a script together: its imports, the toolkit's functions that it uses, and its own lines."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import cache

from probe_matrix.checks import toolkit
from probe_matrix.core.locations import PACKAGE
from probe_matrix.output.script.source import for_python_38, rewritten, with_children_rewritten

# The variable wins over the switches in some releases, and torch may read it as it is imported.
WITHOUT_TF32_OVERRIDE = (
    "import os",
    "",
    'os.environ.pop("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", None)',
    "",
)
_CALL = re.compile(r"(?<![.\w])(\w+)\(")


def joined(header: Sequence[str], blocks: Sequence[str]) -> str:
    """`header` has the line that imports torch."""
    used = functions_used("\n".join(blocks))
    functions = [_source(name) for name in toolkit_definitions() if name in used]
    lines = list(header)
    if any("itertools." in it for it in functions):
        lines.insert(lines.index("import torch"), "import itertools")
    *first, last = ["\n".join(lines), *functions, *blocks]
    gap = "\n\n\n" if len(first) > 1 else "\n\n"
    return "\n\n\n".join(first) + gap + last + "\n"


def called_in(code: str) -> set[str]:
    """The functions that it calls by a bare name."""
    return set(_CALL.findall(code))


def functions_used(code: str) -> set[str]:
    """The parts of the toolkit that `code` calls, directly or through each other."""
    used: set[str] = set()
    pending = toolkit_definitions().keys() & called_in(code)
    while pending:
        name = pending.pop()
        used.add(name)
        pending |= _used_by(name) - used
    return used


@cache
def _used_by(name: str) -> frozenset[str]:
    nodes = list(ast.walk(toolkit_definitions()[name]))
    names = [it for it in nodes if isinstance(it, ast.Name)]
    own = {it.id for it in names if isinstance(it.ctx, ast.Store)}
    own.update(it.arg for it in nodes if isinstance(it, ast.arg))
    return frozenset(toolkit_definitions().keys() & {it.id for it in names} - own)


@cache
def _source(name: str) -> str:
    return for_python_38(toolkit_definitions()[name])


@cache
def toolkit_definitions() -> dict[str, ast.stmt]:
    """By name, without annotations. Importing the toolkit's modules would import torch."""
    files = (
        PACKAGE / "checks" / "toolkit" / f"{name}.py"
        for name in (*toolkit.MODULES, *toolkit.WITH_NUMPY)
    )
    module = ast.parse("".join(file.read_text(encoding="utf-8") for file in files))
    found: dict[str, ast.stmt] = {}
    for node in module.body:
        bare = rewritten(node, _without_annotation)
        if isinstance(bare, ast.FunctionDef):
            found[bare.name] = bare
        elif isinstance(bare, ast.Assign):
            found[ast.unparse(bare.targets[0])] = bare
    return found


def _without_annotation(node: ast.AST) -> ast.AST | None:
    if isinstance(node, ast.arg):
        return ast.arg(node.arg)
    if isinstance(node, ast.AnnAssign) and node.value:
        return ast.Assign([node.target], node.value, lineno=node.lineno)
    if isinstance(node, ast.FunctionDef):
        function: ast.FunctionDef = with_children_rewritten(node, _without_annotation)
        function.returns = None
        return function
    return None

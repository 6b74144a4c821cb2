"""Finds in a file's syntax tree the expression that made a call, and the text of any node."""

from __future__ import annotations

import ast
import linecache
from typing import Iterator, NamedTuple

from probe_matrix.mending.bytecode import CALL, Expression

SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.MatMult: "@"}
_SIMPLE_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)


class ByteRange(NamedTuple):
    """A part of a file. In bytes, as `ast` counts columns."""

    start: int
    end: int


class SourceFile:
    def __init__(self, file: str) -> None:
        self._lines = [line.encode() for line in linecache.getlines(file)]
        self._bytes = b"".join(self._lines)
        try:
            self._tree = ast.parse(self._bytes.decode())
        except SyntaxError:  # A notebook's cell with a magic command, or a file since edited.
            self._tree = ast.parse("")
        # The nodes that can make a call, by their line and kind.
        self._callers: dict[tuple[int, str], list[ast.AST]] = {}
        for node in _in_running_order(self._tree):
            kind = _kind(node)
            if kind is not None:
                self._callers.setdefault((vars(node)["lineno"], kind), []).append(node)

    def find(self, line: int, expression: Expression) -> ast.AST | None:
        nodes = self._callers.get((line, expression.kind), [])
        if expression.position >= len(nodes):
            return None
        return nodes[expression.position]

    def simple_statements(self) -> list[ast.stmt]:
        """Those that hold no other statement, from the top of the file down."""
        found: list[ast.stmt] = [
            node for node in ast.walk(self._tree) if isinstance(node, _SIMPLE_STATEMENTS)
        ]
        return sorted(found, key=lambda statement: statement.lineno)

    def mentions(self, word: str) -> bool:
        return word.encode() in self._bytes

    def range_of(self, node: ast.AST) -> ByteRange:
        place = vars(node)
        start = self._start_of_line(place["lineno"]) + place["col_offset"]
        end = self._start_of_line(place["end_lineno"]) + place["end_col_offset"]
        return ByteRange(start, end)

    def text_of(self, node: ast.AST) -> str:
        return self.text_between(*self.range_of(node))

    def text_between(self, start: int, end: int) -> str:
        return self._bytes[start:end].decode()

    def parts_of(self, node: ast.AST) -> list[ast.AST]:
        """The nearest nodes inside it that have a place in the file, from left to right."""
        return sorted(_placed_children(node), key=self.range_of)

    def _start_of_line(self, line: int) -> int:
        return sum(map(len, self._lines[: line - 1]))


def _placed_children(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if hasattr(child, "lineno"):
            yield child
        else:
            yield from _placed_children(child)


def _in_running_order(node: ast.AST) -> Iterator[ast.AST]:
    """Operands before their operator, which is the order in which `bytecode` counts."""
    for child in ast.iter_child_nodes(node):
        yield from _in_running_order(child)
    yield node


def _kind(node: ast.AST) -> str | None:
    """The `Expression.kind` of the node's instruction, if it is one that an edit can replace."""
    if isinstance(node, ast.Call):
        return CALL
    if isinstance(node, ast.AugAssign) and type(node.op) in SIGNS:
        return f"{SIGNS[type(node.op)]}="
    # The compiler works out an expression of constants, so that is no instruction.
    if isinstance(node, ast.BinOp) and any(isinstance(part, ast.Name) for part in ast.walk(node)):
        return SIGNS.get(type(node.op))
    return None

"""Rewrites the statements of a user's file so that their calls work on quantized tensors.

A call with an equivalent becomes a method of `FloatFunctional`, and any other gets stubs around it.
Only the text of those calls changes, so the user's spacing, quotes and comments stay.
"""

from __future__ import annotations

import ast
import textwrap
from collections import Counter
from typing import Mapping, NamedTuple, Sequence

from probe_matrix.mending.bytecode import Expression
from probe_matrix.mending.entries import ChangedCall, Repair, SourceEdit
from probe_matrix.mending.source import SIGNS, SourceFile

QUANT_STUB = "torch.ao.quantization.QuantStub()"
DEQUANT_STUB = "torch.ao.quantization.DeQuantStub()"
_FUNCTIONAL = "torch.ao.nn.quantized.FloatFunctional()"

_VARIABLES = (ast.Name, ast.Attribute)
_NEED_NO_BRACKETS = (ast.Name, ast.Attribute, ast.Call, ast.Constant, ast.Subscript)


class CallShape(NamedTuple):
    """What the source alone does not tell about a call."""

    is_method: bool  # Of a tensor, which is then the first argument.
    with_number: bool  # Its second argument is a Python number.
    quantized_args: tuple[int, ...]
    tensor_names: frozenset[str]  # The caller's variables that hold tensors.


class EditSite(NamedTuple):
    """A repaired call, with all that is needed to write an edit for it."""

    change: ChangedCall
    is_layer: bool  # It is all that one of the float model's layers does.
    expression: Expression | None  # None unless it is in the user's own code.
    shape: CallShape
    functional: str | None  # The method of FloatFunctional that makes the same call.


class FileRewriter:
    """Writes the edits for one file, and notes in `covered` which calls they make unnecessary."""

    def __init__(self, file: str, sites: Sequence[EditSite]) -> None:
        self.covered: set[ChangedCall] = set()
        self._file = file
        self._source = SourceFile(file)
        self._setup: list[str] = []  # The lines for `__init__` that the present statement needs.
        self._last_numbers: Counter[str] = Counter()  # Of new attributes, such as `add_2`.
        # A node has several sites if several instances of its class ran it.
        self._sites: dict[ast.AST, list[EditSite]] = {}
        for site in sites:
            if site.expression is None:
                continue
            node = self._source.find(site.change.line, site.expression)
            if node is not None and _can_rewrite(node, site):
                self._sites.setdefault(node, []).append(site)

    def edits(self) -> list[SourceEdit]:
        edits = []
        for statement in self._source.simple_statements():
            if not _contains_any(statement, self._sites):
                continue
            assignment = ""
            if isinstance(statement, ast.Expr) and statement.value in self._sites:
                # `x.add_(y)` becomes a call that is not in-place, so its result has to be assigned.
                target = _operands(statement.value, self._sites[statement.value][0])[0]
                if not isinstance(target, _VARIABLES):
                    continue
                assignment = f"{self._source.text_of(target)} = "
            self._setup = []
            # With the first line's margin put back, all the lines can lose it together.
            margin = " " * statement.col_offset
            old = textwrap.dedent(margin + self._source.text_of(statement))
            new = textwrap.dedent(margin + assignment + self._rewritten(statement))
            edits.append(SourceEdit(self._file, statement.lineno, old, new, tuple(self._setup)))
        return edits

    def _rewritten(self, node: ast.AST) -> str:
        if node not in self._sites:
            return self._spliced(node, {})
        site = self._sites[node][0]
        for other in self._sites[node]:
            if other.change.repair is site.change.repair:
                self.covered.add(other.change)
        operands = _operands(node, site)
        if site.change.repair is Repair.CONTIGUOUS:
            tensor = operands[0]
            return self._spliced(node, {tensor: f"{self._bracketed(tensor)}.contiguous()"})
        if site.functional:
            new = self._as_functional(node, site.functional, site.change.call, operands)
        else:
            new = self._with_stubs(node, site, operands)
        if isinstance(node, ast.AugAssign):
            return f"{self._source.text_of(node.target)} = {new}"
        return new

    def _as_functional(
        self, node: ast.AST, method: str, call: str, operands: Sequence[ast.expr]
    ) -> str:
        arguments = [self._rewritten(operand) for operand in operands]
        if "div" in call:  # FloatFunctional can only multiply.
            arguments[1] = f"1 / {_in_brackets(operands[1], arguments[1])}"
        if isinstance(node, ast.Call):
            for keyword in node.keywords:
                arguments.append(f"{keyword.arg}={self._rewritten(keyword.value)}")
        functional = self._new_attribute(method.replace("_scalar", ""), _FUNCTIONAL)
        return f"{functional}.{method}({', '.join(arguments)})"

    def _with_stubs(self, node: ast.AST, site: EditSite, operands: Sequence[ast.expr]) -> str:
        dequant = self._new_attribute("dequant", DEQUANT_STUB)
        takes_list = "cat" in site.change.call or "stack" in site.change.call
        in_float: dict[ast.AST, str] = {}
        for position in site.shape.quantized_args:
            operand = operands[position]
            text = self._rewritten(operand)
            if takes_list:
                in_float[operand] = f"[{dequant}(each) for each in {text}]"
            else:
                in_float[operand] = f"{dequant}({text})"
        if isinstance(node, ast.AugAssign):
            left, right = (in_float.get(side) or self._bracketed(side) for side in operands)
            new = f"{left} {SIGNS[type(node.op)]} {right}"
        else:
            new = self._spliced(node, in_float)
        if site.change.repair is Repair.EQUIVALENT:
            # The repaired call gave a quantized result, and the calls after it count on that.
            return f"{self._new_attribute('quant', QUANT_STUB)}({new})"
        return new

    def _new_attribute(self, word: str, value: str) -> str:
        """Sets up an attribute such as `self.add_1`, under a name that the file does not use."""
        number = self._last_numbers[word] + 1
        while self._source.mentions(f"{word}_{number}"):
            number += 1
        self._last_numbers[word] = number
        name = f"self.{word}_{number}"
        self._setup.append(f"{name} = {value}")
        return name

    def _bracketed(self, node: ast.expr) -> str:
        return _in_brackets(node, self._rewritten(node))

    def _spliced(self, node: ast.AST, replacements: Mapping[ast.AST, str]) -> str:
        """The node's own text, with the replacements put in and its other parts rewritten."""
        position, end = self._source.range_of(node)
        pieces = []
        for part in self._source.parts_of(node):
            if part in replacements:
                new = replacements[part]
            elif _contains_any(part, replacements):
                new = self._spliced(part, replacements)
            elif _contains_any(part, self._sites):
                new = self._rewritten(part)
            else:
                continue
            replaced = self._source.range_of(part)
            pieces += [self._source.text_between(position, replaced.start), new]
            position = replaced.end
        pieces.append(self._source.text_between(position, end))
        return "".join(pieces)


def _can_rewrite(node: ast.AST, site: EditSite) -> bool:
    operands = _operands(node, site)
    if not operands or any(isinstance(operand, ast.Starred) for operand in operands):
        return False
    if isinstance(node, ast.AugAssign) and not isinstance(node.target, _VARIABLES):
        return False  # `x[0] += y` writes into a quantized tensor, which no stub can mend.
    if site.change.repair is Repair.CONTIGUOUS:
        return site.shape.is_method
    if site.change.repair not in (Repair.EQUIVALENT, Repair.FLOAT):
        return False
    # Each quantized argument has to be one that the source gives by position.
    positions = site.shape.quantized_args
    return bool(positions) and max(positions) < len(operands)


def _operands(node: ast.AST, site: EditSite) -> list[ast.expr]:
    """In the order in which torch gets them: in `2 * x`, the tensor comes first."""
    if isinstance(node, ast.BinOp):
        names = site.shape.tensor_names
        tensor_is_right = _tensor_uses(node.left, names) < _tensor_uses(node.right, names)
        if site.shape.with_number and tensor_is_right:
            return [node.right, node.left]
        return [node.left, node.right]
    if isinstance(node, ast.AugAssign):
        return [node.target, node.value]
    if not isinstance(node, ast.Call):
        return []
    if site.shape.is_method and isinstance(node.func, ast.Attribute):
        return [node.func.value, *node.args]
    return list(node.args)


def _tensor_uses(node: ast.AST, names: frozenset[str]) -> int:
    """How often an expression uses a tensor for more than its shape."""
    if isinstance(node, ast.Attribute) and node.attr in ("shape", "size"):
        return 0
    if isinstance(node, ast.Name) and node.id in names:
        return 1
    return sum(_tensor_uses(child, names) for child in ast.iter_child_nodes(node))


def _contains_any(node: ast.AST, wanted: Mapping[ast.AST, object]) -> bool:
    return any(part in wanted for part in ast.walk(node))


def _in_brackets(node: ast.expr, text: str) -> str:
    """The node's text, in brackets if it could not stand beside an operator without them."""
    if isinstance(node, _NEED_NO_BRACKETS):
        return text
    return f"({text})"

"""Writes the edits to a user's own code that make the repairs unnecessary."""

from __future__ import annotations

import ast
import itertools
import linecache
import textwrap
from collections import Counter
from typing import Iterator, NamedTuple, Sequence

from probe_matrix.mending.report import ChangedCall, Repair, SourceEdit

_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.MatMult: "@"}
_QUANT, _DEQUANT = "torch.ao.quantization.QuantStub()", "torch.ao.quantization.DeQuantStub()"
_FUNCTIONAL = "torch.ao.nn.quantized.FloatFunctional()"
_SIMPLE_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)


class Expression(NamedTuple):
    """The second `+` of a line is `("+", 1)`. A call is "()", and anything else is "."."""

    kind: str
    position: int


class CallShape(NamedTuple):
    """What the source alone does not tell about a call."""

    is_method: bool  # Of a tensor, which is then the first argument.
    with_number: bool  # Its second argument is a Python number.
    quantized_args: tuple[int, ...]
    tensor_names: frozenset[str]  # The caller's variables that hold tensors.


class EditSite(NamedTuple):
    change: ChangedCall
    is_layer: bool
    expression: Expression | None
    shape: CallShape
    functional: str | None  # The method of FloatFunctional that makes the same call.


def edits_for(sites: Sequence[EditSite]) -> tuple[tuple[SourceEdit, ...], int]:
    """The edits, and how many calls they leave. A library's layer can only be wrapped."""
    edits: list[SourceEdit] = []
    done: set[ChangedCall] = set()
    owned = [site for site in sites if site.expression is not None]
    for file in dict.fromkeys(site.change.file for site in owned):
        rewriter = _Rewriter(file, [site for site in owned if site.change.file == file])
        edits += rewriter.edits()
        done.update(rewriter.done)
    for change in (site.change for site in sites if site.is_layer):
        line = _layer_edit(change)
        if line is not None:
            done.add(change)
            if all(line != edit.new for edit in edits):
                edits.append(SourceEdit(change.file, change.line, "", line))
    return tuple(edits), sum(site.change not in done for site in sites)


def _layer_edit(change: ChangedCall) -> str | None:
    parts = filter(None, change.module.split("."))
    layer = "model" + "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in parts)
    if change.repair is Repair.FLOAT and change.call.startswith("quantized::"):
        return None if change.module_type == "QFunctional" else f"{layer}.qconfig = None"
    wrapped = {
        Repair.QUANTIZE: [_QUANT, layer],
        Repair.FLOAT: [_DEQUANT, layer],
        Repair.EQUIVALENT: [_DEQUANT, layer, _QUANT],
    }.get(change.repair)
    return f"{layer} = torch.nn.Sequential({', '.join(wrapped)})" if wrapped else None


class _Rewriter:
    """Rewrites the statements of one file, and keeps the text of all that it does not change."""

    def __init__(self, file: str, sites: Sequence[EditSite]) -> None:
        self.done: set[ChangedCall] = set()
        self._file = file
        self._lines = [line.encode() for line in linecache.getlines(file)]
        self._text = b"".join(self._lines)
        self._tree = _parsed(self._text.decode())
        self._sites: dict[ast.AST, list[EditSite]] = {}
        self._setup: list[str] = []
        self._numbers: Counter[str] = Counter()
        nodes = [node for node in _in_running_order(self._tree) if _kind(node)]
        for site in sites:
            assert site.expression is not None
            kind, position = site.expression
            found = [n for n in nodes if (_kind(n), vars(n)["lineno"]) == (kind, site.change.line)]
            if position < len(found) and _can_rewrite(found[position], site):
                self._sites.setdefault(found[position], []).append(site)

    def edits(self) -> Iterator[SourceEdit]:
        statements = [node for node in ast.walk(self._tree) if isinstance(node, _SIMPLE_STATEMENTS)]
        for statement in sorted(statements, key=lambda node: node.lineno):
            if not self._sites.keys() & set(ast.walk(statement)):
                continue
            self._setup, assignment = [], ""
            if isinstance(statement, ast.Expr) and statement.value in self._sites:
                # `x.add_(y)` becomes a call that is not in-place, so its result has to be assigned.
                target = _operands(statement.value, self._sites[statement.value][0])[0]
                if not _is_variable(target):
                    continue
                assignment = f"{self._source(target)} = "
            margin = " " * statement.col_offset
            old, new = self._source(statement), assignment + self._rewritten(statement)
            old, new = textwrap.dedent(margin + old), textwrap.dedent(margin + new)
            yield SourceEdit(self._file, statement.lineno, old, new, tuple(self._setup))

    def _rewritten(self, node: ast.AST) -> str:
        if node not in self._sites:
            return self._spliced(node, {})
        site = self._sites[node][0]
        same = (each.change for each in self._sites[node])
        self.done.update(each for each in same if each.repair is site.change.repair)
        operands = _operands(node, site)
        if site.change.repair is Repair.CONTIGUOUS:
            return self._spliced(node, {operands[0]: f"{self._atom(operands[0])}.contiguous()"})
        rewrite = self._functional if site.functional else self._in_float
        new = rewrite(node, site, operands)
        return f"{self._source(node.target)} = {new}" if isinstance(node, ast.AugAssign) else new

    def _functional(self, node: ast.AST, site: EditSite, operands: list[ast.expr]) -> str:
        assert site.functional is not None
        texts = [self._rewritten(each) for each in operands]
        if "div" in site.change.call:
            texts[1] = f"1 / ({texts[1]})" if _needs_brackets(operands[1]) else f"1 / {texts[1]}"
        keywords = node.keywords if isinstance(node, ast.Call) else []
        texts += [f"{each.arg}={self._rewritten(each.value)}" for each in keywords]
        name = self._attribute(site.functional.replace("_scalar", ""), _FUNCTIONAL)
        return f"{name}.{site.functional}({', '.join(texts)})"

    def _in_float(self, node: ast.AST, site: EditSite, operands: list[ast.expr]) -> str:
        dequant = self._attribute("dequant", _DEQUANT)
        changed: dict[ast.AST, str] = {}
        for operand in (operands[index] for index in site.shape.quantized_args):
            text = self._rewritten(operand)
            is_list = "cat" in site.change.call or "stack" in site.change.call
            changed[operand] = (
                f"[{dequant}(each) for each in {text}]" if is_list else f"{dequant}({text})"
            )
        if isinstance(node, ast.AugAssign):
            left, right = (changed.get(each) or self._atom(each) for each in operands)
            new = f"{left} {_SIGNS[type(node.op)]} {right}"
        else:
            new = self._spliced(node, changed)
        if site.change.repair is Repair.EQUIVALENT:
            return f"{self._attribute('quant', _QUANT)}({new})"
        return new

    def _attribute(self, word: str, value: str) -> str:
        """A new attribute, under a name that the file does not use."""
        numbers = itertools.count(self._numbers[word] + 1)
        self._numbers[word] = next(n for n in numbers if f"{word}_{n}".encode() not in self._text)
        name = f"self.{word}_{self._numbers[word]}"
        self._setup.append(f"{name} = {value}")
        return name

    def _atom(self, node: ast.expr) -> str:
        return f"({self._rewritten(node)})" if _needs_brackets(node) else self._rewritten(node)

    def _spliced(self, node: ast.AST, given: dict[ast.AST, str]) -> str:
        """The node's own text, with its parts rewritten."""
        start, end = self._span(node)
        pieces = []
        for part in sorted(_parts(node), key=self._span):
            inside = set(ast.walk(part))
            if part in given:
                new = given[part]
            elif given.keys() & inside:
                new = self._spliced(part, given)
            elif self._sites.keys() & inside:
                new = self._rewritten(part)
            else:
                continue
            pieces += [self._text[start : self._span(part)[0]].decode(), new]
            start = self._span(part)[1]
        return "".join([*pieces, self._text[start:end].decode()])

    def _source(self, node: ast.AST) -> str:
        return self._text[slice(*self._span(node))].decode()

    def _span(self, node: ast.AST) -> tuple[int, int]:
        """In bytes, as `ast` counts columns."""
        place = vars(node)
        start = sum(map(len, self._lines[: place["lineno"] - 1]))
        end = sum(map(len, self._lines[: place["end_lineno"] - 1]))
        return start + place["col_offset"], end + place["end_col_offset"]


def _can_rewrite(node: ast.AST, site: EditSite) -> bool:
    operands = _operands(node, site)
    if not operands or any(isinstance(each, ast.Starred) for each in operands):
        return False
    if isinstance(node, ast.AugAssign) and not _is_variable(node.target):
        return False
    if site.change.repair is Repair.CONTIGUOUS:
        return site.shape.is_method
    positional = 0 <= max(site.shape.quantized_args, default=-1) < len(operands)
    return positional and site.change.repair in (Repair.EQUIVALENT, Repair.FLOAT)


def _operands(node: ast.AST, site: EditSite) -> list[ast.expr]:
    """In the order in which torch gets them: in `2 * x`, the tensor comes first."""
    if isinstance(node, ast.BinOp):
        names = site.shape.tensor_names
        swapped = site.shape.with_number and _tensors(node.left, names) < _tensors(
            node.right, names
        )
        return [node.right, node.left] if swapped else [node.left, node.right]
    if isinstance(node, ast.AugAssign):
        return [node.target, node.value]
    if not isinstance(node, ast.Call):
        return []
    is_method = site.shape.is_method and isinstance(node.func, ast.Attribute)
    return [*([vars(node.func)["value"]] if is_method else []), *node.args]


def _tensors(node: ast.AST, names: frozenset[str]) -> int:
    """How often an expression uses a tensor for more than its shape."""
    if isinstance(node, ast.Attribute) and node.attr in ("shape", "size"):
        return 0
    own = isinstance(node, ast.Name) and node.id in names
    return own + sum(_tensors(child, names) for child in ast.iter_child_nodes(node))


def _parsed(source: str) -> ast.AST:
    try:
        return ast.parse(source)
    except SyntaxError:  # A notebook's cell with a magic command, or a file that was since edited.
        return ast.parse("")


def _parts(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield from [child] if hasattr(child, "lineno") else _parts(child)


def _in_running_order(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield from _in_running_order(child)
    yield node


def _kind(node: ast.AST) -> str | None:
    if isinstance(node, ast.Call):
        return "()"
    if isinstance(node, ast.AugAssign):
        return f"{_SIGNS.get(type(node.op))}="
    # The compiler works out an expression of constants, so that is no instruction.
    if isinstance(node, ast.BinOp) and any(isinstance(each, ast.Name) for each in ast.walk(node)):
        return _SIGNS.get(type(node.op))
    return None


def _is_variable(node: ast.AST) -> bool:
    return isinstance(node, (ast.Name, ast.Attribute))


def _needs_brackets(node: ast.AST) -> bool:
    return not isinstance(node, (ast.Name, ast.Attribute, ast.Call, ast.Constant, ast.Subscript))

"""Writes a formula of probes/references as the one line of NumPy that a call's arguments leave."""

from __future__ import annotations

import ast
from functools import partial
from typing import Any

from probe_matrix.core import dtypes
from probe_matrix.core.keys import TensorKind
from probe_matrix.output.script.facts import Facts
from probe_matrix.output.script.lines import Lines
from probe_matrix.output.script.source import (
    SCOPES,
    called_name,
    for_python_38,
    names_in,
    operand,
    parsed,
    rewritten,
    substituted,
    with_children_rewritten,
)
from probe_matrix.output.script.templates import cast_to

_REDUCTIONS = {0: "np.asarray", 1: "np.mean", 2: "np.sum"}
_REDUCTIONS_BY_NAME = {"none": "np.asarray", "mean": "np.mean", "sum": "np.sum"}
_UNKNOWN = object()


def with_formula_inlined(lines: Lines, expression: str) -> str:
    """`expression` gives one tensor. It is returned as it is unless that comes from a formula."""
    node, path = parsed(expression), list[int]()
    while isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        path.insert(0, int(node.slice.value))  # type: ignore[arg-type]
        node = node.value
    cast = ""
    if called_name(node) == "in_dtype":
        node, cast = node.args[0], f".to({ast.unparse(node.args[1])})"
    if called_name(node) not in ("on_arrays", "on_each_array"):
        return expression
    formula, *given = node.args
    arguments = [ast.unparse(it) for it in given]
    if called_name(node) == "on_each_array":
        if not path:
            return expression
        place = path.pop(0)
        arguments = [_entry(lines, it, place) for it in arguments]
    parameters = [it.arg for it in formula.args.args]
    if not all(_is_known(lines.facts(it)) for it in arguments):
        return expression

    by_name = dict(zip(parameters, arguments, strict=True))
    constants = {name: it for name, it in by_name.items() if not _has_tensor(lines.facts(it))}
    body = _folded(parsed(substituted(ast.unparse(formula.body), constants)))
    while path and isinstance(body, (ast.Tuple, ast.List)) and not _has_star(body):
        body = body.elts[path.pop(0)]
    arrays = {}
    for name in parameters:
        if name not in constants and name in names_in(ast.unparse(body)):
            arrays[name] = _array(lines, name, by_name[name], body)
    text = for_python_38(parsed(substituted(ast.unparse(body), arrays)))
    if path:
        text = operand(text) + "".join(f"[{place}]" for place in path)
    return f"torch.from_numpy(np.array({text})){cast}"


def _entry(lines: Lines, argument: str, place: int) -> str:
    node = parsed(argument)
    if isinstance(node, ast.List):
        return ast.unparse(node.elts[place])
    return argument if lines.facts(argument).items is None else f"{argument}[{place}]"


def _is_known(facts: Facts) -> bool:
    if facts.items is not None:
        return all(map(_is_known, facts.items))
    return facts.is_constant or (facts.kind is TensorKind.DENSE and facts.dtype is not None)


def _has_tensor(facts: Facts) -> bool:
    return not facts.is_constant if facts.items is None else any(map(_has_tensor, facts.items))


def _has_star(node: ast.Tuple | ast.List) -> bool:
    return any(isinstance(it, ast.Starred) for it in node.elts)


def _array(lines: Lines, name: str, argument: str, body: ast.AST) -> str:
    """The argument as `on_arrays` hands it over. It gets a variable if it is used often."""
    template = partial(_as_array, name.endswith(("mask", "indices")))
    array = str(lines.each(parsed(argument), template))
    is_in_a_loop = any(isinstance(it, SCOPES) for it in ast.walk(body))
    if names_in(ast.unparse(body)).count(name) == 1 and not is_in_a_loop:
        return array
    lines.add(f"{name}_np = {array}")
    return f"{name}_np"


def _as_array(is_mask: bool, facts: Facts) -> str:
    wide = "int64"
    if facts.dtype in dtypes.FLOATING:
        wide = "float64"
    elif facts.dtype in dtypes.COMPLEX:
        wide = "complex128"
    elif facts.dtype == "bool" and is_mask:
        wide = "bool"
    return "it.numpy()" if wide == facts.dtype else f"{cast_to(wide)}.numpy()"


def _folded(node: ast.AST) -> Any:
    """Without the branches and the helpers that constant arguments make idle."""

    def rewrite(it: ast.AST) -> ast.AST | None:
        if isinstance(it, ast.IfExp):
            test = _value_of(it.test)
            if test is not _UNKNOWN:
                return rewritten(it.body if test else it.orelse, rewrite)  # type: ignore[no-any-return]
        if called_name(it):
            return _folded_call(with_children_rewritten(it, rewrite))
        return None

    return rewritten(node, rewrite)


def _folded_call(call: ast.Call) -> ast.AST:
    name, arguments = called_name(call), call.args
    values = [_value_of(it) for it in arguments]
    if call.keywords:
        return call
    if name == "only_if":  # It held, or the check would have taken another reference.
        return arguments[1]
    if name == "axes" and values[0] is not _UNKNOWN:
        dim = values[0]
        return ast.Name(repr((tuple(dim) or None) if isinstance(dim, list) else dim))
    if name == "affine" and values[1:3] == [None, None]:
        return arguments[0]
    if name == "reduced" and values[1] in (*_REDUCTIONS, *_REDUCTIONS_BY_NAME):
        function = _REDUCTIONS.get(values[1]) or _REDUCTIONS_BY_NAME[values[1]]
        return ast.Call(parsed(function), [arguments[0]], [])
    return call


def _value_of(node: ast.AST) -> Any:
    """That of a literal, or of a simple test of literals."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        value = _value_of(node.operand)
        return value if value is _UNKNOWN else not value
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        left, right = _value_of(node.left), _value_of(node.comparators[0])
        if left is _UNKNOWN or right is _UNKNOWN:
            return _UNKNOWN
        if isinstance(node.ops[0], (ast.Eq, ast.Is)):
            return left == right
        return left != right if isinstance(node.ops[0], (ast.NotEq, ast.IsNot)) else _UNKNOWN
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return _UNKNOWN

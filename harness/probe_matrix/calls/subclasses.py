"""Tensor subclasses as the planner sees them. docs/recipes.md describes how they are written."""

from __future__ import annotations

import ast
import json
import operator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Callable, Mapping

from probe_matrix.calls.expression import (
    BUILTINS,
    Attribute,
    Call,
    Const,
    Either,
    Expression,
    Grouped,
    Item,
    Items,
    Lambda,
    Member,
    Name,
)
from probe_matrix.core.status import Word

_ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
}
TENSOR_NAME, SHAPE_NAME, CLASS_NAME = "x", "shape", "cls"

# Keeps an expression in a variable, which it returns. The first argument suggests the name.
Share = Callable[[str, Expression], Expression]


class Operands(Word):
    """Which of a call's tensors people make of the subclass."""

    INPUTS = "inputs"
    WEIGHTS = "weights"  # The weight if there is one, and else the inputs.
    ALL = "all"  # It cannot be mixed with plain tensors.


@dataclass(frozen=True, eq=False)
class Subclass:
    key: str
    class_path: str
    make: str
    to_dense: str
    imports: tuple[str, ...] = ()
    shared: tuple[tuple[str, str], ...] = ()
    make_layer: str | None = None
    operands: Operands = Operands.INPUTS
    minimum_rank: int = 0
    like: str | None = None  # The kind of tensor whose `per_key` values it takes.
    no_rule: str | None = None
    own: bool = False
    source: str = ""  # All of the above, for the digest of a recipe.

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Subclass:
        given = {name: it for name, it in data.items() if name not in ("where", "recipes", "own")}
        plain = {name: given[name] for name in _PLAIN_FIELDS if name in given}
        return cls(
            given["tensor"],
            given["class"],
            imports=tuple(given.get("imports", ())),
            shared=tuple(given.get("shared", {}).items()),
            operands=Operands(given.get("operands", Operands.INPUTS)),
            own=data.get("own", False),
            source=json.dumps(given, sort_keys=True),
            **plain,
        )

    @cached_property
    def type(self) -> Expression:
        return self.translate(self.class_path, {})

    def from_dense(self, x: Expression, shape: tuple[int, ...] | None, share: Share) -> Expression:
        """`shape` is None if it is not known, as for the result of another call."""
        size = Attribute(x, "shape") if shape is None else Const(list(shape))
        if shape is not None and mentions(self.make, TENSOR_NAME) > 1:
            x = share("dense", x)
        names = self.shared_values({SHAPE_NAME: size}, share)
        return self.translate(self.make, {TENSOR_NAME: x, **names})

    def layer_from_dense(self, layer: Expression, share: Share) -> Expression:
        names = {TENSOR_NAME: layer, **self.shared_values({}, share)}
        return self.translate(str(self.make_layer), names)

    def as_dense(self, x: Expression) -> Expression:
        return self.translate(self.to_dense, {TENSOR_NAME: x})

    @cached_property
    def reader(self) -> Expression:
        """A function that turns a tensor of the subclass back into a dense one."""
        return Lambda((TENSOR_NAME,), self.as_dense(Name(TENSOR_NAME)))

    def shared_values(self, names: dict[str, Expression], share: Share) -> dict[str, Expression]:
        """`names`, with the class and the values that all tensors of a call have in common."""
        names[CLASS_NAME] = self.type
        for name, source in self.shared:
            value = self.translate(source, names)
            is_fixed = isinstance(names.get(SHAPE_NAME), Const) or not mentions(source, SHAPE_NAME)
            names[name] = share(name, value) if is_fixed else value
        return names

    def translate(self, text: str, names: Mapping[str, Expression]) -> Expression:
        """Raises `SyntaxError` for anything but calls, attributes, constants and arithmetic."""
        found = _Translator(names, self.imports).expression(_parsed(text))
        return found.inner if isinstance(found, Grouped) else found


_PLAIN_FIELDS = ("make", "to_dense", "make_layer", "minimum_rank", "like", "no_rule")


@lru_cache(maxsize=None)
def _parsed(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body


@lru_cache(maxsize=None)
def mentions(text: str, name: str) -> int:
    return sum(isinstance(it, ast.Name) and it.id == name for it in ast.walk(_parsed(text)))


class _Translator:
    def __init__(self, names: Mapping[str, Expression], imports: tuple[str, ...]) -> None:
        self._names, self._imports = names, imports

    def expression(self, node: Any) -> Expression:
        if isinstance(node, ast.Name):
            return self._name(node.id)
        if isinstance(node, (ast.Constant, ast.UnaryOp)):
            return _constant(node)
        if isinstance(node, ast.Attribute):
            return Attribute(self.expression(node.value), node.attr)
        if isinstance(node, (ast.List, ast.Tuple)):
            items = tuple(map(self.expression, node.elts))
            values = [it.value for it in items if isinstance(it, Const)]
            if len(values) == len(items):
                return Const(values if isinstance(node, ast.List) else tuple(values))
            return Items(items)
        if isinstance(node, ast.Call) and all(it.arg for it in node.keywords):
            kwargs = tuple((str(it.arg), self.expression(it.value)) for it in node.keywords)
            return Call(self.expression(node.func), tuple(map(self.expression, node.args)), kwargs)
        if isinstance(node, ast.Subscript):
            return self._item(node)
        if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
            return self._arithmetic(node)
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or) and len(node.values) == 2:
            return Grouped(Either(*map(self.expression, node.values)))
        raise SyntaxError("only calls, attributes, constants, indexes and + - * / // can be used")

    def _name(self, name: str) -> Expression:
        if name in self._names:
            return self._names[name]
        if name in BUILTINS:
            return Name(name)
        if name not in ("torch", *(module.partition(".")[0] for module in self._imports)):
            known = ", ".join(dict.fromkeys([*self._names, "torch", *self._imports]))
            raise SyntaxError(f"{name!r} is not defined; the names here are {known}")
        return Name(name)

    def _item(self, node: Any) -> Expression:
        # Python 3.8 wraps an index in a node of its own.
        index = node.slice.value if type(node.slice).__name__ == "Index" else node.slice
        owner, position = self.expression(node.value), self.expression(index)
        if not isinstance(position, Const) or not isinstance(position.value, int):
            raise SyntaxError("an index has to be a whole number")
        if isinstance(owner, Const) and -len(owner.value) <= position.value < len(owner.value):
            return Const(owner.value[position.value])
        return Item(owner, position.value)

    def _arithmetic(self, node: ast.BinOp) -> Expression:
        name = _ARITHMETIC[type(node.op)]
        left, right = self.expression(node.left), self.expression(node.right)
        if isinstance(left, Const) and isinstance(right, Const) and "div" not in name:
            return Const(getattr(operator, name)(left.value, right.value))
        return Grouped(Call(Member(f"__{name}__"), (left, right)))


def _constant(node: ast.expr) -> Const:
    try:
        return Const(ast.literal_eval(node))
    except ValueError:
        raise SyntaxError("a sign can only stand before a number") from None

"""The few forms of expression that a call is made of.

Their source is what a child executes and what `repro` prints. None of it is text that a user wrote:
a recipe can only supply constants and name operators, and the expressions of a tensor subclass are
translated into these forms.
"""

from __future__ import annotations

import keyword
import math
from functools import lru_cache
from typing import Any, NamedTuple, Union

from probe_matrix.calls.syntax import SPELLINGS


class Const(NamedTuple):
    value: Any

    def source(self) -> str:
        if isinstance(self.value, float) and not math.isfinite(self.value):
            return f"float('{self.value}')"
        text = repr(self.value)
        if isinstance(self.value, list) and ("inf" in text or "nan" in text):
            return Items(tuple(map(Const, self.value))).source()
        return text


class Name(NamedTuple):
    name: str

    def source(self) -> str:
        return self.name


class Attribute(NamedTuple):
    owner: Any
    name: str

    def source(self) -> str:
        if is_identifier(self.name):
            return f"{_as_operand(self.owner)}.{self.name}"
        return f"getattr({self.owner.source()}, {self.name!r})"


class Member(NamedTuple):
    """A method, operator or property of `Tensor`. The tensor is the call's first argument."""

    name: str


class Slice(NamedTuple):
    start: int | None
    stop: int | None

    def source(self) -> str:
        return ":".join("" if it is None else str(it) for it in self)


class Call(NamedTuple):
    function: Any
    args: tuple[Any, ...] = ()
    kwargs: tuple[tuple[str, Any], ...] = ()

    @property
    def is_of_member(self) -> bool:
        return isinstance(self.function, Member)

    @property
    def is_spelled_out(self) -> bool:
        """Whether it is written as `x + y` or `len(x)` is, and not as a call of a method."""
        return self.is_of_member and self.function.name in SPELLINGS

    @property
    def is_statement(self) -> bool:
        """Whether it is written as `x += y` is, which has no value."""
        return self.is_spelled_out and SPELLINGS[self.function.name].is_statement

    def source(self) -> str:
        if self.is_spelled_out:
            return SPELLINGS[self.function.name].template.format(*map(_as_operand, self.args))
        function, args = self.function, self.args
        if self.is_of_member:
            function, args = Attribute(args[0], function.name), args[1:]
        parts = [arg.source() for arg in args]
        for name, arg in self.kwargs:
            if is_identifier(name):
                parts.append(f"{name}={arg.source()}")
            else:
                parts.append(f"**{{{name!r}: {arg.source()}}}")
        return f"{_as_operand(function)}({', '.join(parts)})"


class Item(NamedTuple):
    owner: Any
    position: int

    def source(self) -> str:
        return f"{_as_operand(self.owner)}[{self.position}]"


class Items(NamedTuple):
    items: tuple[Any, ...]

    def source(self) -> str:
        return f"[{', '.join(item.source() for item in self.items)}]"


class Each(NamedTuple):
    """`body`, for each `ELEMENT` of a list."""

    body: Any
    over: Any

    def source(self) -> str:
        return f"[{self.body.source()} for {ELEMENT.name} in {self.over.source()}]"


class IfEqual(NamedTuple):
    left: Any
    right: Any
    then: Any
    otherwise: Any

    def source(self) -> str:
        test = f"{self.left.source()} == {self.right.source()}"
        return f"({self.then.source()} if {test} else {self.otherwise.source()})"


class FirstOf(NamedTuple):
    """The attribute `name` of the first owner that has it."""

    owners: tuple[Any, ...]
    name: str

    def source(self) -> str:
        tries = [f"getattr({owner.source()}, {self.name!r}, None)" for owner in self.owners]
        return f"({' or '.join(tries)})"


class Either(NamedTuple):
    first: Any
    second: Any

    def source(self) -> str:
        return f"{self.first.source()} or {self.second.source()}"


class Grouped(NamedTuple):
    inner: Any

    def source(self) -> str:
        return f"({self.inner.source()})"


class Lambda(NamedTuple):
    parameters: tuple[str, ...]
    body: Any

    def source(self) -> str:
        return f"lambda {', '.join(self.parameters)}: {self.body.source()}"


class Written(NamedTuple):
    """The source of a call that many programs share, so that it is written only once."""

    text: str

    def source(self) -> str:
        return self.text


Expression = Union[
    Const,
    Name,
    Attribute,
    Call,
    Item,
    Items,
    Each,
    IfEqual,
    FirstOf,
    Slice,
    Either,
    Grouped,
    Lambda,
    Written,
]

TORCH = Name("torch")
ELEMENT = Name("each")
BUILTINS = ("list", "tuple", "getattr", "float")


@lru_cache(maxsize=4096)
def is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _as_operand(expression: Any) -> str:
    """Its source, in parentheses if a dot, an index or an operator would take only a part of it."""
    source: str = expression.source()
    kind = type(expression)
    if kind is Either or kind is Lambda or (kind is Call and expression.is_spelled_out):
        return f"({source})"
    if kind is Const and source.startswith("-"):
        return f"({source})"
    return source


def assignment(variable: str, expression: Expression) -> list[str]:
    """The lines that give `variable` the value. That of `x += y` is `x`."""
    if isinstance(expression, Call) and expression.is_statement:
        return [expression.source(), f"{variable} = {expression.args[0].source()}"]
    return [f"{variable} = {expression.source()}"]


def as_value(expression: Expression) -> Expression:
    """The same where no statement can stand: `x += y` becomes `[x.__iadd__(y), x][1]`."""
    if not isinstance(expression, Call) or not expression.is_statement:
        return expression
    tensor, *others = expression.args
    others = [
        Call(Name("slice"), tuple(map(Const, it))) if isinstance(it, Slice) else it for it in others
    ]
    return Item(Items((invoke(tensor, expression.function.name, *others), tensor)), 1)


@lru_cache(maxsize=1024)
def torch_name(*path: str) -> Expression:
    found: Expression = TORCH
    for name in path:
        found = Attribute(found, name)
    return found


def invoke(owner: Expression, name: str, *args: Expression, **kwargs: Expression) -> Call:
    return Call(Attribute(owner, name), args, tuple(kwargs.items()))

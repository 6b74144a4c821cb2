"""The few forms of expression that a call is made of.

Their source is what a child executes and what `repro` prints. None of it is text that a user wrote:
a recipe can only supply constants and name operators, and the expressions of a tensor subclass are
translated into these forms.
"""

from __future__ import annotations

import keyword
from functools import lru_cache
from typing import Any, NamedTuple, Union

from probe_matrix.calls.syntax import SPELLINGS


class Const(NamedTuple):
    value: Any

    def source(self) -> str:
        return repr(self.value)


class Name(NamedTuple):
    name: str

    def source(self) -> str:
        return self.name


class Attribute(NamedTuple):
    owner: Any
    name: str

    def source(self) -> str:
        if is_identifier(self.name):
            return f"{self.owner.source()}.{self.name}"
        return f"getattr({self.owner.source()}, {self.name!r})"


class Member(NamedTuple):
    """A method, operator or property of `Tensor`. The tensor is the call's first argument."""

    name: str

    def spell(self, parts: list[str]) -> str:
        if self.name in SPELLINGS:
            return SPELLINGS[self.name].template.format(*parts)
        return f"{Attribute(Name(parts[0]), self.name).source()}({', '.join(parts[1:])})"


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
    def is_statement(self) -> bool:
        """Whether it is written as `x += y` is, which has no value."""
        spelling = SPELLINGS.get(self.function.name) if self.is_of_member else None
        return spelling is not None and spelling.is_statement

    def source(self) -> str:
        parts = [arg.source() for arg in self.args] + [
            f"{name}={arg.source()}" if is_identifier(name) else f"**{{{name!r}: {arg.source()}}}"
            for name, arg in self.kwargs
        ]
        if isinstance(self.function, Member):
            return self.function.spell(parts)
        return f"{self.function.source()}({', '.join(parts)})"


class Item(NamedTuple):
    owner: Any
    position: int

    def source(self) -> str:
        return f"{self.owner.source()}[{self.position}]"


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
]

TORCH = Name("torch")
ELEMENT = Name("each")
BUILTINS = ("list", "tuple", "getattr")


@lru_cache(maxsize=4096)
def is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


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

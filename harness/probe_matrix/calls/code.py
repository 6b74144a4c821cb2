"""Compiles the source of a call, so that a child executes the very lines that `repro` prints.

The worker compiles, one statement at a time: most statements make tensors that many calls have in
common, and what a short-lived child compiled would be lost with it.
"""

from __future__ import annotations

import marshal
from functools import lru_cache
from typing import Any, Iterable, NamedTuple, Tuple

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.expression import Expression, is_identifier

# Each value goes to its variable or, as for `layer.weight`, to a variable's attribute.
Steps = Tuple[Tuple[str, Expression], ...]


def assignments(steps: Steps) -> list[str]:
    return [f"{variable} = {value.source()}" for variable, value in steps]


def imported(modules: Iterable[str]) -> list[str]:
    """The import statements, without those of a name that cannot be written in one."""
    return [f"import {name}" for name in modules if all(map(is_identifier, name.split(".")))]


class Code(NamedTuple):
    statements: tuple[bytes, ...]

    def run(self, scope: dict[str, Any]) -> dict[str, Any]:
        """Gives `scope`, with the variables that were assigned."""
        for statement in self.statements:
            exec(_loaded(statement), scope)
        return scope


class Formula(NamedTuple):
    expression: bytes

    def value(self, scope: dict[str, Any]) -> Any:
        return eval(_loaded(self.expression), scope)


def compiled(lines: Iterable[str]) -> Code:
    return Code(tuple([_marshalled(line, "exec") for line in lines]))


def formula(source: str) -> Formula:
    return Formula(_marshalled(source, "eval"))


@lru_cache(maxsize=8192)
def _marshalled(source: str, mode: str) -> bytes:
    """Code objects cannot be pickled. A child has the worker's Python, so it can read these."""
    try:
        return marshal.dumps(compile(source, "<call>", mode, dont_inherit=True))
    except SyntaxError as error:
        raise NoCall(f"the call cannot be written in Python: {error.msg}") from None


_loaded = lru_cache(maxsize=8192)(marshal.loads)

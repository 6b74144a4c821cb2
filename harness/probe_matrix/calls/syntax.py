"""How a person writes a Python call: as a function, a method, an operator or a layer."""

from __future__ import annotations

from typing import NamedTuple

_BINARY = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"pow": "**", "matmul": "@", "and": "&", "or": "|", "xor": "^"},
    **{"lshift": "<<", "rshift": ">>"},
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_PROPERTIES = ("T", "H", "mT", "mH", "real", "imag", "data")
_BUILT_INS = ("abs", "bool", "complex", "float", "int", "len", "repr", "reversed")


class Spelling(NamedTuple):
    template: str  # The tensor is operand 0.
    is_statement: bool = False  # It changes operand 0, and has no value of its own.

    @property
    def arity(self) -> int:
        return self.template.count("{")


def _binary(name: str, symbol: str) -> dict[str, Spelling]:
    return {
        f"__{name}__": Spelling(f"{{0}} {symbol} {{1}}"),
        f"__r{name}__": Spelling(f"{{1}} {symbol} {{0}}"),
        f"__i{name}__": Spelling(f"{{0}} {symbol}= {{1}}", is_statement=True),
    }


# The attributes of `Tensor` that people use without calling them by name.
SPELLINGS: dict[str, Spelling] = {
    **{name: it for pair in _BINARY.items() for name, it in _binary(*pair).items()},
    **{f"__{name}__": Spelling(f"{{0}} {symbol} {{1}}") for name, symbol in _COMPARISONS.items()},
    **{f"__{name}__": Spelling(f"{name}({{0}})") for name in _BUILT_INS},
    **{name: Spelling(f"{{0}}.{name}") for name in _PROPERTIES},
    "__neg__": Spelling("-{0}"),
    "__pos__": Spelling("+{0}"),
    "__invert__": Spelling("~{0}"),
    "__iter__": Spelling("list({0})"),
    "__contains__": Spelling("{1} in {0}"),
    "__getitem__": Spelling("{0}[{1}]"),
    "__setitem__": Spelling("{0}[{1}] = {2}", is_statement=True),
}

"""Finds the operator that replaced a removed overload."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import SequenceMatcher

from probe_matrix.core.opnames import base_name, split_op

# PyTorch moves functions into these modules some releases before it removes the old name.
_MODULES = ("linalg_", "special_")
_ALIKE = 0.8


class Successors:
    """`before` and `after` map overloads to schemas, which are empty where they are not known."""

    def __init__(self, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        self._before = before
        self._after = after
        self._operators = set(map(base_name, after))
        differ = {op: _arguments(after[op]) for op in sorted(after) if after[op] != before.get(op)}
        self._added = {op: arguments for op, arguments in differ.items() if op not in before}
        # An overload that gained arguments may have replaced another overload of its operator.
        self._widened = {
            op: arguments
            for op, arguments in differ.items()
            if op in before and len(arguments or ()) > len(_arguments(before[op]) or ())
        }
        self._by_operator: dict[str, dict[str, list[str] | None]] = {}
        for op, arguments in (self._added | self._widened).items():
            self._by_operator.setdefault(base_name(op), {})[op] = arguments

    def has_other_overloads(self, op: str) -> bool:
        return base_name(op) in self._operators

    def of(self, op: str) -> str | None:
        if op in self._after:
            return None
        arguments = _arguments(self._before.get(op, ""))
        return self._new_overload(op, arguments) or self._new_name(op, arguments) or self._moved(op)

    def _new_overload(self, op: str, arguments: list[str] | None) -> str | None:
        candidates = self._by_operator.get(base_name(op), {})
        siblings = list(candidates)
        if arguments is None:
            return siblings[0] if len(siblings) == 1 else None
        scores = {new: _likeness(arguments, candidates[new]) for new in siblings}
        best = max(scores, key=scores.__getitem__, default=None)
        return best if best and scores[best] >= 0.5 else None

    def _new_name(self, op: str, arguments: list[str] | None) -> str | None:
        """A new operator with the same arguments and a similar name: `_s_where` and `_where`."""
        namespace, name, _ = split_op(op)
        scores = {
            new: SequenceMatcher(None, _words(name), _words(split_op(new)[1])).ratio()
            for new, theirs in self._added.items()
            if arguments and theirs == arguments and split_op(new)[0] == namespace
        }
        best = max(scores, key=scores.__getitem__, default=None)
        return best if best and scores[best] >= _ALIKE else None

    def _moved(self, op: str) -> str | None:
        namespace, name, _ = split_op(op)
        if self.has_other_overloads(op):
            return None  # The operator has not moved.
        writes = _writes(_arguments(self._before.get(op, "")))
        for module in _MODULES:
            moved = f"{namespace}::{module}{name}"
            for candidate in (f"{moved}.out", moved) if writes else (moved,):
                if candidate in self._after:
                    return candidate
        return None


def _arguments(schema: str) -> list[str] | None:
    """The arguments as `Type name`, without defaults and with `SymInt` written as `int`."""
    found = re.match(r"[^(]*\((.*?)\) -> ", schema)
    if not found:
        return None
    text = re.sub(r"=(\[[^\]]*\]|[^,]*)", "", found[1]).replace("SymInt", "int")
    return [argument.strip() for argument in text.split(",") if argument.strip() not in ("", "*")]


def _writes(arguments: list[str] | None) -> bool:
    return any("!" in argument for argument in arguments or ())


def _likeness(old: list[str], new: list[str] | None) -> float:
    if new is None or _writes(old) != _writes(new):
        return 0
    return SequenceMatcher(None, old, new).ratio()


def _words(name: str) -> list[str]:
    return name.strip("_").split("_")

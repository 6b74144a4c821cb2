"""Schemas, parsed from the text that PyTorch prints, and how overloads are related.

A Python call's schema is written by the worker. A layer has two lists of arguments, and the end may
name an overload: `torch.nn.Linear(int in_features)(Tensor input) -> Tensor like aten::linear`.
The optional parameters that its cell's call leaves out follow the results, as in `-> Tensor
with(bool bias=True)()`. Only the check `options` passes them.
"""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Collection, Mapping

from probe_matrix.core.opnames import base_name, is_python_call

_ALIAS = re.compile(r"\([^()]*\)")
_TYPE = re.compile(r"(?P<base>.+?)(?P<holes>\?(?=\[))?(?:\[(?P<size>\d*)\])?(?P<optional>\?)?")
_TOKEN = re.compile(r"\"(?:\\.|[^\"\\])*\"|'(?:\\.|[^'\\])*'|[()\[\],]")
_PYTHON = re.compile(
    r"(?P<op>[\w.]+(?:\([\w-]+\))?)\((?P<rest>.*?)(?: (?P<link>like|binds) (?P<overload>\S+))?"
)
_NESTING = {"(": 1, "[": 1, ")": -1, "]": -1}
_METHOD = re.compile(r"(?:\.(\w+))?\(")
_SYNONYMS = {"SymInt": "int", "SymBool": "bool", "SymFloat": "float", "DeviceIndex": "int"}
# Schemas print dimension names as `str`, and up to 1.12 they print enums as `int`.
_REAL_TYPES = (
    ("int", re.compile(r"(\w+_)?dtype|type[12]"), "ScalarType"),
    ("int", re.compile(r"layout"), "Layout"),
    ("int", re.compile(r"memory_format"), "MemoryFormat"),
    ("str", re.compile(r"(start_|end_|out_?)?dim[s012]?|names|order"), "Dimname"),
)

# Each step strips what marks a variant, so `_foreach_add_` leads to `_foreach_add`, then `add`.
_VARIANT_MARKS = (
    (re.compile(r"(?<!_)_$"), ""),
    (re.compile(r"::__i(\w+)__$"), r"::__\1__"),
    (re.compile(r"_functional$"), ""),
    (re.compile(r"::_foreach_"), "::"),
    (re.compile(r"_backward\w*$"), ""),
    (re.compile(r"(?<!index)(?<!:_to)_copy$"), ""),
)


@dataclass(frozen=True)
class Argument:
    name: str
    type: str  # Of the element, for a list.
    is_list: bool = False
    size: int | None = None  # 2 for `int[2]`.
    optional: bool = False
    has_default: bool = False
    keyword_only: bool = False
    mutated: bool = False
    default: str = ""  # As the schema prints it.
    is_annotated: bool = False  # As `Tensor(a)` is, which may share its memory with another.

    @cached_property
    def default_value(self) -> Any:
        """Raises `ValueError` if there is none, or if the schema prints it as no Python literal."""
        try:
            value = ast.literal_eval(self.default)
        except SyntaxError:
            raise ValueError(self.default) from None
        if isinstance(value, list):
            return tuple(value)
        if self.is_list and value is not None:
            return (value,) * (self.size or 1)
        return value

    @cached_property
    def is_tensor(self) -> bool:
        return self.type == "Tensor"

    @cached_property
    def is_out(self) -> bool:
        return self.is_tensor and self.mutated and self.keyword_only


@dataclass(frozen=True)
class Schema:
    op: str
    arguments: tuple[Argument, ...]
    returns: tuple[Argument, ...]
    returns_view: bool = False  # A result is annotated, as in `Tensor(a)` or `Tensor(a!)`.
    # The rest is for Python calls.
    like: str | None = None  # The overload whose recipes it reuses.
    is_binding: bool = False  # It has the arguments and the results of that overload.
    constructor: tuple[str, ...] | None = None  # For a layer, the arguments that make it.
    method: str | None = None  # What is called on the layer, if not the layer itself.
    options: tuple[Argument, ...] = ()  # Optional parameters that the cell's call leaves out.
    constructor_options: tuple[str, ...] = ()  # Those of them that make the layer.

    def with_options(self, names: Collection[str]) -> Schema:
        """The schema of a call that passes these options too."""
        added = tuple(replace(it, keyword_only=True) for it in self.options if it.name in names)
        if not added:
            return self
        constructor = self.constructor
        if constructor is not None:
            constructor += tuple(it for it in self.constructor_options if it in names)
        return replace(self, arguments=self.arguments + added, constructor=constructor)

    @cached_property
    def inputs(self) -> list[Argument]:
        return [argument for argument in self.arguments if not argument.is_out]

    @cached_property
    def outs(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.is_out]

    @cached_property
    def takes_tensor(self) -> bool:
        return any(argument.is_tensor for argument in self.arguments)

    @property
    def takes_names(self) -> bool:
        return any(argument.type == "Dimname" for argument in self.arguments)

    @cached_property
    def takes_device(self) -> bool:
        return any(argument.type == "Device" for argument in self.arguments)


@lru_cache(maxsize=20_000)
def parse_schema(text: str) -> Schema:
    op, _, rest = text.partition("(")
    python = _PYTHON.fullmatch(text) if is_python_call(op) else None
    if not python:
        return _schema(op, rest, op.startswith(("aten::", "quantized::")))
    op, rest, is_binding = python["op"], python["rest"], python["link"] == "binds"
    rest, _, options = rest.partition(" with(")
    made_from, end = _split(rest)
    call = _METHOD.match(rest, end)
    schema = _schema(op, rest[call.end() :] if call else rest, is_binding)
    if call:
        first = _arguments(made_from, False)
        names, arguments = tuple(it.name for it in first), first + schema.arguments
        schema = replace(schema, arguments=arguments, constructor=names, method=call[1])
    if options:
        schema = _with_options(schema, options)
    return replace(schema, like=python["overload"], is_binding=is_binding)


def _with_options(schema: Schema, text: str) -> Schema:
    parts, end = _split(text)
    first, second = _arguments(parts, False), _arguments(_split(text[end + 1 :])[0], False)
    of_constructor = () if schema.constructor is None else tuple(it.name for it in first)
    return replace(schema, options=first + second, constructor_options=of_constructor)


def _schema(op: str, rest: str, builtin: bool) -> Schema:
    parts, end = _split(rest)
    returned = rest[end:].strip()[len("->") :].strip()
    returns = _split(returned[1:] if returned.startswith("(") else returned + ")")[0]
    returns_view = any(_ALIAS.search(it) for it in returns)
    return Schema(op, _arguments(parts, builtin), _arguments(returns, False), returns_view)


def _arguments(parts: list[str], builtin: bool) -> tuple[Argument, ...]:
    star = parts.index("*") if "*" in parts else len(parts)
    return tuple(
        _argument(part, index > star, builtin)
        for index, part in enumerate(parts)
        if part not in ("*", "...")
    )


def _split(text: str) -> tuple[list[str], int]:
    """The comma-separated parts before the unmatched `)`, and the position after it."""
    parts, start, depth, end = [], 0, 0, len(text)
    for token in _TOKEN.finditer(text):
        depth += _NESTING.get(token[0], 0)
        if depth < 0 or (depth == 0 and token[0] == ","):
            parts.append(text[start : token.start()].strip())
            start = token.end()
        if depth < 0:
            end = token.end()
            break
    return [part for part in parts if part], end


@lru_cache(maxsize=20_000)
def _argument(text: str, keyword_only: bool, builtin: bool) -> Argument:
    declared, equals, default = text.partition("=")
    words = _ALIAS.sub("", declared).split() or ["Tuple"]
    name = words[-1] if len(words) > 1 else ""
    match = _TYPE.fullmatch(words[0])
    assert match is not None  # The pattern fits any word.
    base = _SYNONYMS.get(match["base"], match["base"])
    for printed, names, real in _REAL_TYPES:
        if builtin and base == printed and names.fullmatch(name):
            base = real
    return Argument(
        name,
        base,
        is_list=match["size"] is not None,
        size=int(match["size"]) if match["size"] else None,
        optional=bool(match["optional"]),
        has_default=bool(equals),
        keyword_only=keyword_only,
        mutated="!" in declared,
        default=default.strip(),
        is_annotated="(" in declared,
    )


class SchemaIndex:
    def __init__(self, schemas: Mapping[str, str]) -> None:
        self.schemas = schemas
        self._overloads: dict[str, list[str]] = {}
        self._functionals: dict[str, Schema | None] = {}
        for op in sorted(schemas):
            self._overloads.setdefault(base_name(op), []).append(op)

    def __contains__(self, op: str) -> bool:
        return op in self.schemas

    def __getitem__(self, op: str) -> Schema:
        return parse_schema(self.schemas[op])

    def overloads(self, name: str) -> list[Schema]:
        return [self[op] for op in self._overloads.get(base_name(name), ())]

    def callable_named(self, name: str) -> Schema | None:
        """The overload of that name or, failing that, the first without `out` arguments."""
        if name in self:
            return self[name]
        plain = [schema for schema in self.overloads(name) if not schema.outs]
        return min(plain, key=lambda schema: schema.takes_names, default=None)

    def functional(self, schema: Schema) -> Schema | None:
        """The overload that returns what `schema` writes into its `out` arguments."""
        if not schema.outs:
            return None
        if schema.op not in self._functionals:
            self._functionals[schema.op] = self._nearest_functional(schema)
        return self._functionals[schema.op]

    def without_writes(self, schema: Schema) -> Schema | None:
        """The overload that returns what an in-place or `out=` overload writes."""
        if schema.outs:
            return self.functional(schema)
        name = base_name(schema.op)
        if is_python_call(name) or not re.search(r"[^_]_$", name):
            return None
        taken = [(it.name, it.type, it.is_list) for it in schema.arguments]
        for other in self.overloads(name[:-1]):
            if [(it.name, it.type, it.is_list) for it in other.arguments] == taken:
                return other
        return None

    def _nearest_functional(self, schema: Schema) -> Schema | None:
        name = base_name(schema.op)
        given = {(item.name, item.type, item.is_list) for item in schema.inputs}
        best: tuple[int, Schema] | None = None
        for other in self.overloads(name) + self.overloads(name + "_functional"):
            if other.outs or len(other.returns) < len(schema.outs):
                continue
            taken = {(item.name, item.type, item.is_list): item for item in other.arguments}
            extra = [item for signature, item in taken.items() if signature not in given]
            if all(item.has_default or item.optional for item in extra):
                distance = 100 * len(given - set(taken)) + len(extra)
                if best is None or distance < best[0]:
                    best = distance, other
        return best[1] if best else None


@lru_cache(maxsize=256)
def ancestors(op: str) -> tuple[str, ...]:
    """The names that `op` is a variant of, nearest first, each with the overload of `op`."""
    if is_python_call(op):
        return ()
    name, dot, overload = op.partition(".")
    found = []
    for mark, replacement in _VARIANT_MARKS:
        name, count = mark.subn(replacement, name)
        if count:
            found.append(name + dot + overload)
    return tuple(found)

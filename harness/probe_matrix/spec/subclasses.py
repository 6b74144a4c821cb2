"""Reads and validates the entries of recipe files that describe a tensor subclass."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from probe_matrix.calls.expression import Expression, Name
from probe_matrix.calls.subclasses import Operands, Subclass
from probe_matrix.core.keys import TensorKind, parse_key
from probe_matrix.core.usage_error import InputError, unknown
from probe_matrix.spec.parsing import parse_module, parsed_words
from probe_matrix.store.yamlfile import Node

_MAX_EXPRESSION = 1000


def read_subclass(node: Node, read_recipe: Callable[[Node], dict[str, Any]]) -> dict[str, Any]:
    readers: dict[str, Callable[[Node], Any]] = {
        "tensor": lambda it: it.parse(_key_name),
        **dict.fromkeys(("class", "make", "to_dense", "make_layer"), _code),
        "imports": lambda it: list(parsed_words(it, parse_module)),
        "shared": lambda it: {name: _code(code) for name, code in it.mapping().items()},
        "operands": lambda it: it.parse(_operands),
        "minimum_rank": lambda it: it.parse(_rank),
        "like": lambda it: it.parse(parse_key).kind.value,
        "no_rule": lambda it: it.parse(_pattern),
        "recipes": lambda it: [read_recipe(recipe) for recipe in it.items()],
    }
    fields = node.fields(readers, required=["tensor", "make", "to_dense"])
    data = {name: readers[name](value) for name, value in fields.items()}
    data.setdefault("class", data["tensor"])
    if not data.get("imports"):
        data["imports"] = [data["class"].rpartition(".")[0] or data["class"]]
        fields.get("class", fields["tensor"]).parse(lambda _: parse_module(data["imports"][0]))
    _check_code(Subclass.from_json(data), fields)
    return {**data, "where": node.where}


def _check_code(subclass: Subclass, fields: dict[str, Node]) -> None:
    """Translates each expression once, so that a mistake is reported with its line."""

    def share(name: str, _: Expression) -> Expression:
        return Name(name)

    trials: dict[str, Callable[[], object]] = {
        "class": lambda: subclass.type,
        "shared": lambda: subclass.shared_values({"shape": Name("shape")}, share),
        "make": lambda: subclass.from_dense(Name("x"), (2, 2), share),
        "to_dense": lambda: subclass.reader,
        "make_layer": lambda: subclass.layer_from_dense(Name("x"), share),
    }
    for name, trial in trials.items():
        try:
            if name in fields:
                trial()
        except (SyntaxError, TypeError, ValueError, RecursionError) as error:
            raise fields[name].error(f"{name}: {getattr(error, 'msg', error)}") from None


def _key_name(text: str) -> str:
    is_dotted = re.fullmatch(r"(\w+\.)+\w+", text, re.ASCII)
    try:
        key = parse_key(text)
    except InputError:
        key = None
    if key is None or key.kind is not TensorKind.SUBCLASS:
        hint = "its last part has to start with a capital" if is_dotted else "put its package first"
        raise InputError(f"{text!r} is no name for a subclass: {hint}, as in mylib.ScaledTensor")
    return key.name


def _code(node: Node) -> str:
    if len(node.text()) > _MAX_EXPRESSION:
        raise node.error(f"the expression is longer than the limit of {_MAX_EXPRESSION} characters")
    return " ".join(line.strip() for line in node.text().splitlines())


def _operands(text: str) -> str:
    choices = [it.value for it in Operands]
    if text.lower() not in choices:
        raise unknown("choice of operands", text, choices)
    return text.lower()


def _rank(text: str) -> int:
    if not re.fullmatch(r"[0-9]", text):
        raise InputError(f"expected a number of dimensions from 0 to 9, found {text!r}")
    return int(text)


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise InputError(f"{text!r} is not a regular expression: {error}") from None

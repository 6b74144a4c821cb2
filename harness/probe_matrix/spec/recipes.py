"""Reads and validates recipe files, and returns them as plain JSON values.

They stay JSON because a worker has no YAML library. The tables at the end of this file list the
fields, each with the function that reads it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from probe_matrix.calls.binding import CELL, OTHER_DTYPES, PLAIN, REAL
from probe_matrix.calls.expression import is_identifier
from probe_matrix.calls.recipe import DEFINITIONS, FORWARD, RecipeIndex, Role
from probe_matrix.calls.tensors import FILLS, LAYOUTS
from probe_matrix.checks.registry import parse_check
from probe_matrix.checks.trial import Basis
from probe_matrix.core.dtypes import FEW_KERNELS, parse_dtype
from probe_matrix.core.keys import parse_key
from probe_matrix.core.locations import PROBES
from probe_matrix.core.usage_error import InputError, unknown
from probe_matrix.spec.parsing import check_format, parse_engine, parse_op, parsed, parsed_words
from probe_matrix.spec.subclasses import read_subclass
from probe_matrix.store.yamlfile import Node, read_document

# An entry of a recipe file, as a worker is sent it.
RecipeData = Mapping[str, Any]

MAX_ELEMENTS = 1 << 24
# Stored recipes may have a home with one of these on any key, and have to keep opening.
_ON_ANY_KEY = (*OTHER_DTYPES, *FEW_KERNELS, "quint4x2")
_MATRIX_FILLS = ("eye", "spd", "triu", "tril")


def load_recipes(own: Iterable[Path] = ()) -> RecipeIndex:
    """The shipped recipes, and those in the user's files and folders."""
    recipes = [*_formulas(), *_read_all(PROBES / "recipes")]
    for path in own:
        recipes += [{**recipe, "own": True} for recipe in _read_all(path)]
    return RecipeIndex(recipes)


@cache
def device_notes() -> dict[str, dict[str, list[str]]]:
    """Reads probes/devices.yaml: a list of operators for each section and type of device."""
    sections = read_document(PROBES / "devices.yaml").fields(("branching", "undeclared"))
    return {
        section: {
            device: [op for line in lines.items() for op in parsed_words(line, parse_op)]
            for device, lines in node.mapping().items()
        }
        for section, node in sections.items()
    }


def _formulas() -> Iterator[dict[str, Any]]:
    """Reads probes/references. A formula is code, so no user's recipe can have one."""
    for file in sorted((PROBES / "references").glob("*.yaml")):
        for names, node in read_document(file).mapping().items():
            ops = [parse_op(name.strip()) for name in names.split(",")]
            formulas = [it.text() for it in node.items()]
            yield {"ops": ops, "checks": {"formulas": formulas}, "where": node.where}


def _read_all(path: Path) -> list[dict[str, Any]]:
    files = filter(_is_recipe_file, sorted(path.rglob("*"))) if path.is_dir() else [path]
    recipes = [_entry(node) for file in files for node in _entries(read_document(file))]
    if not recipes:
        raise InputError(f"{path} holds no recipe; a folder is searched for .yaml files")
    return recipes


def _is_recipe_file(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml") and not file.name.startswith(".")


def _entries(document: Node) -> list[Node]:
    if isinstance(document.value, dict) and "recipes" in document.value:
        fields = document.fields(("format", "recipes"))
        check_format(fields.get("format"))
        return fields["recipes"].items()
    return document.items()


def _entry(node: Node) -> dict[str, Any]:
    if isinstance(node.value, dict) and "tensor" in node.value:
        return read_subclass(node, _recipe)
    return _recipe(node)


def _recipe(node: Node) -> dict[str, Any]:
    aliases = {"op": "ops", "operator": "ops", "operators": "ops", "carrier": "carriers"}
    fields = node.fields(_RECIPE_FIELDS, required=["ops"], aliases=aliases)
    recipe = {name: _RECIPE_FIELDS[name](value) for name, value in fields.items()}
    if not recipe["ops"]:
        raise fields["ops"].error("the recipe names no operator")
    return {**recipe, "where": node.where}


def _ops(node: Node) -> list[str]:
    return ["*" if word.value == "*" else word.parse(parse_op) for word in node.words()]


def _names(node: Node) -> list[str]:
    return [word.text() for word in node.words()]


def _values(node: Node) -> dict[str, Any]:
    return {name: _value(value) for name, value in _by_names(node).items()}


def _per_key(node: Node) -> dict[str, Any]:
    return {
        Node(name, args.file, args.line).parse(parse_key).family: _values(args)
        for names, args in node.mapping().items()
        for name in names.split(",")
    }


def _modes(node: Node) -> dict[str, Any]:
    modes = _by_names(node)
    for name, args in modes.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII):
            raise args.error(f"the mode {name!r} is not one word, such as train or nearest-exact")
    return {name: _values(args) for name, args in modes.items()}


def _home(node: Node) -> list[str | None]:
    fields = node.fields(("key", "dtype", "engine"))
    key = parsed(fields.get("key"), parse_key) or parse_key("CPU")
    dtype = _dtype(fields["dtype"]) if "dtype" in fields else key.default_dtype
    if key.subclass:
        raise node.error(f"a home is where the call runs without a subclass, so not {key.name}")
    if dtype in (CELL, PLAIN, REAL) or not (key.holds(dtype) or dtype in _ON_ANY_KEY):
        raise node.error(f"{key.name} cannot hold {dtype}")
    return [key.name, dtype, parsed(fields.get("engine"), parse_engine)]


def _value(node: Node) -> Any:
    if isinstance(node.value, list):
        return [_value(item) for item in node.value]
    if isinstance(node.value, str):
        return _literal(node)
    fields = node.fields(_VALUE_FIELDS)
    made = {name: _VALUE_FIELDS[name](value) for name, value in fields.items()}
    _check_together(node, made)
    return made


def _literal(node: Node) -> Any:
    value = node.scalar()
    if isinstance(value, float) and not math.isfinite(value):
        raise node.error(f"{node.value} is too large for a float")
    if isinstance(value, str) and not node.quoted and value.startswith("torch."):
        name = value.removeprefix("torch.")
        is_memory_format = "format" in name or "channels" in name
        if name in LAYOUTS or is_memory_format:
            return name
        return _dtype(node)
    return value


def _check_together(node: Node, made: dict[str, Any]) -> None:
    sources = [name for name in ("shape", "data", "call", "shape_of") if name in made]
    if len(sources) > 1:
        raise node.error(f"give either {sources[0]!r} or {sources[1]!r}, not both")
    for name in ("args", "pick", "at"):
        if name in made and "call" not in made:
            raise node.error(f"{name!r} belongs with 'call'")
    shape = made.get("shape", [2, 2])
    if math.prod(shape) > MAX_ELEMENTS:
        raise node.error(f"the shape has more than the limit of {MAX_ELEMENTS:,} elements")
    if made.get("fill") in _MATRIX_FILLS and len(shape) < 2:
        raise node.error(f"the fill {made['fill']!r} needs two or more dimensions")
    if "axis" in made and ("call" in made or "data" in made or made["axis"] >= len(shape)):
        raise node.error("'axis' must be a dimension of the tensor's 'shape'")
    if made.get("role") == Role.CARRIER and made.keys() & {"dtype", "layout", "device"}:
        raise node.error("a carrier takes its dtype, layout and device from the cell")


def _number(node: Node) -> int | float:
    value = _literal(node)
    if not isinstance(value, int | float):
        raise node.error(f"expected a number, found {node.value!r}")
    return value


def _integer(node: Node) -> int:
    value = _number(node)
    if not isinstance(value, int):
        raise node.error(f"expected a whole number, found {node.value!r}")
    return value


def _count(node: Node) -> int:
    if _integer(node) < 0:
        raise node.error(f"expected a number that is not negative, found {node.value}")
    return _integer(node)


def _data(node: Node) -> Any:
    if isinstance(node.value, list):
        return [_data(item) for item in node.value]
    return _number(node)


def _one_of(kind: str, choices: Collection[str]) -> Callable[[Node], str]:
    def read(node: Node) -> str:
        if node.text().lower() not in choices:
            raise node.error(unknown(kind, node.text(), choices))
        return node.text().lower()

    return read


def _fill(node: Node) -> str | float:
    if isinstance(node.scalar(), str):
        return _one_of("fill", FILLS)(node)
    return _number(node)


def _dtype(node: Node) -> str:
    name = node.text().removeprefix("torch.")
    if name in (CELL, PLAIN, REAL, *OTHER_DTYPES):
        return name
    return node.parse(parse_dtype)


def _callee(node: Node) -> str:
    return FORWARD if node.value == FORWARD else node.parse(parse_op)


def _checks(node: Node) -> dict[str, Any]:
    fields = node.fields(_CHECK_FIELDS)
    return {name: _CHECK_FIELDS[name](value) for name, value in fields.items()}


def _by_names(node: Node) -> dict[str, Node]:
    """A mapping in which `a, b: value` sets two names."""
    return {name.strip(): it for names, it in node.mapping().items() for name in names.split(",")}


def _skipped_checks(node: Node) -> dict[str, str]:
    def check(name: str) -> str:
        return "all" if name.lower() == "all" else parse_check(name).value

    found = _by_names(node).items()
    return {Node(name, it.file, it.line).parse(check): it.text() for name, it in found}


def _counterpart(node: Node) -> dict[str, Any]:
    if isinstance(node.value, str):
        return {"call": node.parse(parse_op)}
    if isinstance(node.value, dict) and "function" in node.value:
        return {"function": _function(node.fields(["function"])["function"])}
    readers: dict[str, Callable[[Node], Any]] = {
        "call": lambda it: it.parse(parse_op),
        "rename": lambda it: {old: new.text() for old, new in _by_names(it).items()},
        "args": lambda it: {name: _literal(value) for name, value in _by_names(it).items()},
        "then": lambda it: list(parsed_words(it, parse_op)),
    }
    fields = node.fields(readers, required=["call"])
    return {name: readers[name](value) for name, value in fields.items()}


def _function(node: Node) -> str:
    name = node.text().strip().replace(":", ".")
    if "." not in name or not all(map(is_identifier, name.split("."))):
        raise node.error(f"expected a function with its module, as in mylib.reference: {name!r}")
    return name


def _distrusted(node: Node) -> dict[str, str]:
    found = _by_names(node).items()
    known = _one_of("reference", [basis.value for basis in Basis])
    return {known(Node(name, it.file, it.line)): it.text() for name, it in found}


def _options(node: Node) -> dict[str, Any]:
    return {name: list(map(_value, it.items())) for name, it in _by_names(node).items()}


def _tolerance(node: Node) -> float:
    if not 0 <= _number(node) < 1:
        raise node.error(f"expected a tolerance between 0 and 1, found {node.value}")
    return _number(node)


def _minor_release(node: Node) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,3}\.[0-9]{1,3}", node.text()):
        raise node.error(f"expected a minor release such as 1.7, found {node.text()!r}")
    return list(map(int, node.text().split(".")))


_CHECK_FIELDS: dict[str, Callable[[Node], Any]] = {
    "keys": lambda node: [key.family for key in parsed_words(node, parse_key)],
    "dtypes": lambda node: list(parsed_words(node, parse_dtype)),
    "before": _minor_release,
    "accelerator": Node.flag,
    "skip": _skipped_checks,
    "unspecified": Node.text,
    "results": lambda node: [_count(item) for item in node.items()],
    "statistics": lambda node: [_count(item) for item in node.items()],
    "defined_by": _one_of("definition", DEFINITIONS),
    "reference": _counterpart,
    "tolerance": _tolerance,
    "keep": _names,
    "keep_shape": Node.flag,
    "on_host": Node.flag,
    "trains": Node.flag,
    "options": _options,
    "fixed": _names,
    "private": Node.flag,
    "distrusts": _distrusted,
    "documented": lambda node: {error: it.text() for error, it in node.mapping().items()},
}
_VALUE_FIELDS: dict[str, Callable[[Node], Any]] = {
    "shape": lambda node: [_count(item) for item in node.items()],
    "fill": _fill,
    "data": _data,
    "call": _callee,
    "args": _values,
    "pick": _count,
    "at": _one_of("place", ("home", CELL)),
    "role": _one_of("role", [role.value for role in Role]),
    "dtype": _dtype,
    "layout": _one_of("layout", (*LAYOUTS, CELL)),
    "device": _one_of("device", ("cpu",)),
    "scale": _number,
    "zero_point": _integer,
    "axis": _count,
    "shape_of": Node.text,
}
_RECIPE_FIELDS: dict[str, Callable[[Node], Any]] = {
    "ops": _ops,
    "args": _values,
    "defaults": _values,
    "outs": _values,
    "per_key": _per_key,
    "alternatives": lambda node: [_values(item) for item in node.items()],
    "modes": _modes,
    "signature": _names,
    "carriers": _names,
    "dense": _names,
    "home": _home,
    "like": _callee,
    "forward": _callee,
    "alone": Node.flag,
    "skip": Node.text,
    "samples": _function,
    "checks": _checks,
}

"""Recipes as the planner sees them. docs/recipes.md describes how they are written."""

from __future__ import annotations

import fnmatch
import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Iterator, Mapping, NamedTuple, Sequence, Tuple, Union

from probe_matrix.calls.subclasses import Subclass
from probe_matrix.core.cell import Target
from probe_matrix.core.keys import NEED_NO_HARDWARE, Key
from probe_matrix.core.opnames import base_name, is_glob, is_python_call
from probe_matrix.core.status import Word

FORWARD = "forward"
# None of these changes a cell's call. Adding an operator to `ops` leaves the others as they are.
_NOT_IN_DIGEST = ("ops", "where", "checks")
_ADDING_UP = frozenset({"skip", "options", "distrusts", "documented"})  # Mappings, in `checks`.
_WILDCARD = re.compile(r"[*?[]")


class Role(Word):
    CARRIER = "carrier"  # Has the key and dtype under test.
    DENSE = "dense"  # A plain tensor that has the device and dtype under test.


@dataclass(frozen=True)
class ValueSpec:
    """A value that has to be made: a tensor, or the result of another operator."""

    shape: tuple[int, ...] = (2, 2)
    fill: str | float = "ramp"
    data: Any = None
    call: str | None = None
    args: tuple[tuple[str, Value], ...] = ()
    pick: int | None = None
    at: str = "home"
    role: Role | None = None
    dtype: str | None = None
    layout: str | None = None
    device: str | None = None
    scale: float = 0.1
    zero_point: int = 0
    axis: int | None = None

    @cached_property
    def in_role(self) -> Mapping[Role, ValueSpec]:
        """A copy for each role, made once, since thousands of operators share a few specs."""
        return {role: replace(self, role=role) for role in Role}


@dataclass(frozen=True)
class ShapeOf:
    name: str


Value = Union[None, bool, int, float, str, ValueSpec, ShapeOf, Tuple[Any, ...]]
Values = Mapping[str, Value]


class Counterpart(NamedTuple):
    """The operators that compute the same result from dense float tensors."""

    call: str
    rename: tuple[tuple[str, str], ...] = ()
    args: tuple[tuple[str, Any], ...] = ()
    then: tuple[str, ...] = ()


class CheckRules(NamedTuple):
    """What the recipes say about checking one operator."""

    skip: Mapping[str, str] = {}  # The reason, by the name of a check or `all`.
    unspecified: str | None = None  # Why the result's values cannot be compared.
    results: tuple[int, ...] = ()
    defined_by: str | None = None
    reference: Counterpart | None = None
    tolerance: float = 0.0
    keep: tuple[str, ...] = ()
    keep_shape: bool = False
    on_host: bool = False
    trains: bool = False  # Its backward pass needs a forward pass in training mode.
    statistics: tuple[int, ...] = ()  # Results that may be float32 when the input has 16 bits.
    function: str | None = None  # A Python function that is the reference, as `module.name`.
    formulas: tuple[str, ...] = ()  # In NumPy, from probes/references. The first that fits is used.
    options: Mapping[str, Value] = {}  # More values to try, as a tuple for each argument.
    fixed: tuple[str, ...] = ()  # Arguments for which no other value is tried.
    private: bool = False  # It checks few inputs, and gets only those that its callers can give it.
    distrusts: Mapping[str, str] = {}  # Why a reference is none for it, by the reference's name.
    documented: Mapping[str, str] = {}  # What PyTorch's docs say, by a part of the error.


DEFINITIONS = (
    "eigenvalues",
    "eigenvectors",
    "singular_vectors",
    "singular_columns",
    "qr_factors",
    "indices",
    "window_indices",
    "most_frequent",
)


@dataclass(frozen=True, eq=False)
class Recipe:
    ops: tuple[str, ...] = ()
    args: Values = field(default_factory=dict)
    defaults: Values = field(default_factory=dict)
    outs: Values = field(default_factory=dict)
    per_key: Mapping[str, Values] = field(default_factory=dict)  # By `Key.family`.
    alternatives: tuple[Values, ...] = ()
    carriers: tuple[str, ...] = ()
    dense: tuple[str, ...] = ()
    home: Target | None = None
    modes: Mapping[str, Values] = field(default_factory=dict)
    signature: tuple[str, ...] = ()
    like: str | None = None
    forward: str | None = None
    alone: bool = False
    skip: str | None = None
    samples: str | None = None  # A Python function that gives sample inputs, as `module.name`.
    checks: Mapping[str, Any] = field(default_factory=dict)
    own: bool = False  # From the user's folder, so it wins over the shipped ones.
    digest: str = ""

    @cached_property
    def arguments(self) -> frozenset[str]:
        """Every argument for which it has a value, on any key."""
        return frozenset(self.args).union(self.defaults, *self.per_key.values())

    def value_groups(self) -> list[Values]:
        choices = (*self.per_key.values(), *self.modes.values(), *self.alternatives)
        return [self.args, self.defaults, self.outs, *choices]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Recipe:
        content = {name: value for name, value in data.items() if name not in _NOT_IN_DIGEST}
        return cls(
            ops=tuple(data["ops"]),
            args=_values(data.get("args", {})),
            defaults=_values(data.get("defaults", {})),
            outs=_values(data.get("outs", {})),
            per_key={kind: _values(args) for kind, args in data.get("per_key", {}).items()},
            alternatives=tuple(_values(args) for args in data.get("alternatives", ())),
            carriers=tuple(data.get("carriers", ())),
            dense=tuple(data.get("dense", ())),
            home=Target(*data["home"]) if "home" in data else None,
            modes={mode: _values(args) for mode, args in data.get("modes", {}).items()},
            signature=tuple(data.get("signature", ())),
            like=data.get("like"),
            forward=data.get("forward"),
            alone=data.get("alone", False),
            skip=data.get("skip"),
            samples=data.get("samples"),
            checks=data.get("checks", {}),
            own=data.get("own", False),
            digest=digest(json.dumps(content, sort_keys=True)),
        )


class RecipeIndex:
    """All recipes, indexed by the operators that they name."""

    def __init__(self, recipes: Sequence[Mapping[str, Any]]) -> None:
        self.json = recipes
        self._calls, self._checks = _ByOperator(), _ByOperator()
        self._found: dict[str, list[Recipe]] = {}
        self.rules = self._calls.rules
        # What the functions that recipes name as `samples` have given. Only a worker can call them.
        self.samples: dict[str, Sequence[Mapping[str, Any]]] = {}
        self.subclasses: dict[str, Subclass] = {}
        self._of_subclass: dict[str, RecipeIndex] = {}
        for data in reversed(recipes):
            if "tensor" in data:
                self.subclasses.setdefault(data["tensor"], Subclass.from_json(data))
                self._of_subclass.setdefault(data["tensor"], RecipeIndex(data.get("recipes", ())))
                continue
            recipe = Recipe.from_json(data)
            if recipe.checks:
                self._checks.add(recipe)
            if "checks" not in data or data.keys() - {*_NOT_IN_DIGEST, "own"}:
                self._calls.add(recipe)

    def names(self, op: str) -> bool:
        """Whether a recipe names the operator itself, and not through a glob."""
        return any(name in self._calls.named for name in (op, op + ".default"))

    def references(self, names: Sequence[str]) -> Iterator[str]:
        """Every operator that a check of the operators `names` may call as its reference."""
        for recipe in (it for name in names for it in self._checks.find(name)):
            reference = recipe.checks.get("reference", {})
            if "call" in reference:
                yield from (reference["call"], *reference.get("then", ()))

    def recipes_for(self, op: str) -> list[Recipe]:
        if op not in self._found:
            self._found[op] = self._calls.find(op)
        return self._found[op]

    def of_subclass(self, key: Key) -> RecipeIndex:
        """The recipes that apply on the key of one subclass, and on no other."""
        return self._of_subclass[key.subclass]

    def check_rules(
        self, names: Sequence[str], key: Key, dtype: str, release: tuple[int, ...]
    ) -> CheckRules:
        """The rules of the operators `names`, of which an earlier one wins."""
        indexes = [self.of_subclass(key), self] if key.subclass in self.subclasses else [self]
        recipes = [it for index in indexes for it in index._checks.matching(names)]
        recipes.sort(key=lambda it: not it.own)
        fields: dict[str, Any] = {name: {} for name in _ADDING_UP}
        is_accelerator = key.device not in NEED_NO_HARDWARE
        for recipe in reversed(recipes):
            rules = dict(recipe.checks)
            kinds, dtypes = rules.pop("keys", [key.family]), rules.pop("dtypes", [dtype])
            is_in_time = "before" not in rules or release < tuple(rules.pop("before"))
            is_in_place = rules.pop("accelerator", is_accelerator) == is_accelerator
            if key.family in kinds and dtype in dtypes and is_in_time and is_in_place:
                for name in _ADDING_UP & rules.keys():
                    rules[name] = {**fields[name], **rules[name]}
                for name in {"formulas", "fixed"} & rules.keys() & fields.keys():
                    rules[name] = [*rules[name], *fields[name]]
                fields.update(rules)
        fields["options"] = _values(fields["options"])
        if "function" in fields.get("reference", ()):
            fields["function"] = fields.pop("reference")["function"]
        if "reference" in fields:
            given = fields["reference"]
            rename, args = (tuple(given.get(name, {}).items()) for name in ("rename", "args"))
            then = tuple(given.get("then", ()))
            fields["reference"] = Counterpart(given["call"], rename, args, then)
        for name in fields.keys() & {"results", "keep", "statistics", "formulas", "fixed"}:
            fields[name] = tuple(fields[name])
        return CheckRules(**fields)


class _ByOperator:
    def __init__(self) -> None:
        self.rules: list[Recipe] = []
        self.named: dict[str, list[Recipe]] = {}
        self._globs: list[tuple[str, str, Recipe]] = []  # Each with its text up to a wildcard.
        self._globs_by_start: dict[str, list[tuple[re.Pattern[str], Recipe]]] = {}

    def add(self, recipe: Recipe) -> None:
        for pattern in recipe.ops:
            if pattern == "*":
                self.rules.append(recipe)
            elif is_glob(pattern):
                self._globs.append((_WILDCARD.split(pattern)[0], pattern, recipe))
            else:
                self.named.setdefault(pattern, []).append(recipe)

    def matching(self, names: Sequence[str]) -> list[Recipe]:
        return [*(it for name in names for it in self.find(name)), *self.rules]

    def find(self, op: str) -> list[Recipe]:
        """The recipes that name the overload, then the operator, then a glob that matches it."""
        name = base_name(op)
        overload = op if op != name else op + ".default"
        globs = self._globs_that_may_match(op)
        return [
            *self.named.get(overload, ()),
            *self.named.get(name, ()),
            *(recipe for glob, recipe in globs if glob.match(name) or glob.match(overload)),
        ]

    def _globs_that_may_match(self, op: str) -> list[tuple[re.Pattern[str], Recipe]]:
        """Operators that start alike share a short list, which spares most of the matching."""
        start = base_name(op)[: op.find("::") + 5]
        if start not in self._globs_by_start:
            self._globs_by_start[start] = [
                (_compiled(pattern), recipe)
                for literal, pattern, recipe in self._globs
                if (start.startswith(literal) or literal.startswith(start))
                and is_python_call(pattern) == is_python_call(op)
            ]
        return self._globs_by_start[start]


@lru_cache(maxsize=None)
def _compiled(glob: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(glob))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _values(data: Mapping[str, Any]) -> dict[str, Value]:
    return {name: value_from_json(value) for name, value in data.items()}


def value_from_json(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(value_from_json(item) for item in data)
    if not isinstance(data, dict):
        return data
    if "shape_of" in data:
        return ShapeOf(data["shape_of"])
    fields = {name: value_from_json(value) for name, value in data.items() if name != "args"}
    if "role" in fields:
        fields["role"] = Role(fields["role"])
    return ValueSpec(args=tuple(_values(data.get("args", {})).items()), **fields)

"""Finds the names in a user's recipes that fit no schema of any build in the run.

These are warnings and not errors, because a release outside this run may have those names.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from probe_matrix.calls.binding import SAME_ARGUMENT, fits
from probe_matrix.calls.recipe import Recipe, RecipeIndex
from probe_matrix.calls.schema import Argument, ancestors, parse_schema
from probe_matrix.core.opnames import base_name, select_ops
from probe_matrix.core.usage_error import unknown
from probe_matrix.spec.recipes import RecipeData


def unused_names(recipe_index: RecipeIndex, builds: Iterable[Mapping[str, str]]) -> list[str]:
    """`builds` holds the schemas of each build, by overload."""
    own = list(_own_recipes(recipe_index))
    if not own:
        return []
    # A recipe also serves the operators that derive from the one that it names.
    served: dict[str, list[str]] = defaultdict(list)
    for schemas in builds:
        for op, schema in schemas.items():
            for name in (op, *ancestors(op)):
                served[base_name(name)].append(schema)
    return [
        f"{data['where']}: {cause}"
        for data in own
        for cause in _unused(Recipe.from_json(data), served)
    ]


def _own_recipes(recipe_index: RecipeIndex) -> Iterator[RecipeData]:
    for entry in recipe_index.json:
        if not entry.get("own"):
            continue
        if "tensor" in entry:
            yield from entry.get("recipes", ())
        else:
            yield entry


def _unused(recipe: Recipe, served: Mapping[str, list[str]]) -> Iterator[str]:
    schemas: list[str] = []
    for pattern in recipe.ops:
        names = select_ops(base_name(pattern), served)
        if not names:
            yield str(unknown("operator", pattern, served))
        schemas += (schema for name in names for schema in served[name])
    known = _arguments_by_name(schemas)
    if not known:
        return
    values = [item for group in recipe.value_groups() for item in group.items()]
    for name in sorted({*dict(values), *recipe.carriers, *recipe.dense} - set(known)):
        yield str(unknown("argument", name, sorted(known)))
    for name, value in values:
        if name in known and not any(fits(value, argument) for argument in known[name]):
            first = known[name][0]
            kind = f"{first.type}[]" if first.is_list else first.type
            yield f"the value of {name!r} is passed over, as it is no {kind}"


def _arguments_by_name(schemas: Iterable[str]) -> dict[str, list[Argument]]:
    known: dict[str, list[Argument]] = {}
    for schema in schemas:
        for argument in parse_schema(schema).arguments:
            for name in {argument.name, SAME_ARGUMENT.get(argument.name, argument.name)}:
                known.setdefault(name, []).append(argument)
    return known

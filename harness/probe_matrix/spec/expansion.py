"""Turns a matrix into the list of its cells, and shards or orders that list."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import compress, product

from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.core.cell import CellId, uses_engine
from probe_matrix.core.keys import Key, TensorKind, key_named, key_order, keys_on, parse_key
from probe_matrix.core.locations import PROBES
from probe_matrix.core.opnames import base_name, is_glob, is_python_call, select_ops, split_op
from probe_matrix.core.usage_error import InputError, unknown
from probe_matrix.spec.build import Build
from probe_matrix.spec.matrix import Matrix, load_matrix
from probe_matrix.spec.parsing import (
    ALL_ENGINES,
    DEFAULT_ENGINE,
    UserText,
    parse_op,
    parsed_words,
    resolve_device,
    resolve_key,
)
from probe_matrix.spec.selectors import Selector
from probe_matrix.store.yamlfile import read_document

MAX_CELLS = 1_000_000
_TOO_MANY = f"the matrix has more than the limit of {MAX_CELLS:,} cells; split it into several"

# Tells whether a name that no probed release has is known elsewhere, and so is not a typo.
IsKnownElsewhere = Callable[[str], bool]

Axes = dict[Key, list[str]]
_DEFAULT_KEYS = [
    Key(kind, device)
    for kind in (TensorKind.DENSE, TensorKind.QUANTIZED)
    for device in ("cpu", "cuda")
]

_INTERNAL = re.compile(r"^_(?!_)|backward|^(cudnn|miopen|mkldnn|fbgemm|slow|thnn)_")
_WITH_OUT = re.compile(r"(^|_)(out|grad_input)$")


def expand(
    matrix: Matrix, builds: Sequence[Build], may_be_absent: IsKnownElsewhere
) -> list[CellId]:
    """Sorted by environment and operator, which lets a worker reuse an operator's controls."""
    vendors = sorted({build.vendor for build in builds if build.vendor})
    axes = resolve_axes(matrix, vendors)
    everywhere = {op for build in builds for op in build.schemas}
    chosen = _operators(matrix.operators, everywhere, may_be_absent)
    for selector in matrix.selectors():
        _check_selector(selector, everywhere, may_be_absent, vendors)
    cell_ids: list[CellId] = []
    for build in builds:
        ops = sorted(op for op, named in chosen.items() if named or op in build.schemas)
        if len(cell_ids) + len(ops) * sum(map(len, axes.values())) > MAX_CELLS:
            raise InputError(_TOO_MANY)
        cell_ids += _cell_ids(matrix, build, ops, axes)
    if len(cell_ids) > MAX_CELLS:
        raise InputError(_TOO_MANY)
    if not cell_ids:
        raise InputError("the selection matches nothing: every cell is excluded")
    return cell_ids


def require_subclasses(matrix: Matrix, recipe_index: RecipeIndex) -> None:
    """Rejects the key of a subclass that no recipe describes, or whose package is not imported."""
    for typed in (*matrix.keys, *(it for rule in matrix.selectors() for it in rule.keys)):
        if "." in typed.text:
            typed.parse(
                lambda text: require_subclass(parse_key(text), recipe_index, matrix.imports)
            )


def require_subclass(key: Key, recipe_index: RecipeIndex, imports: Sequence[str]) -> None:
    subclass = recipe_index.subclasses.get(key.subclass)
    if key.subclass and subclass is None:
        error = unknown("tensor subclass", key.name, recipe_index.subclasses)
        raise InputError(f"{error} (your own needs a `tensor` entry in your recipes)")
    if subclass is None or not subclass.own:
        return
    imported = {"torch", "torchao", *(name.partition(".")[0] for name in imports)}
    for module in subclass.imports:
        if module.partition(".")[0] not in imported:
            raise InputError(f"{key.name} needs the module {module}; name it with --probe-import")


def shard(cell_ids: Sequence[CellId], index: int, count: int) -> list[CellId]:
    """Shard `index` of `count`, counted from 1. It is the same on every machine and build.

    An operator's cells stay together, as they share their controls.
    """
    ops = sorted({cell_id.op for cell_id in cell_ids})
    if len(ops) >= 50 * count:
        return [it for it in cell_ids if zlib.crc32(it.op.encode()) % count == index - 1]
    # A hash could leave a shard empty with so few operators, so assign the cells in turn.
    cells = sorted({(cell_id.op, cell_id.key, cell_id.dtype) for cell_id in cell_ids})
    mine = set(cells[index - 1 :: count])
    if not mine:
        raise InputError(
            f"the selection matches nothing: {len(cells)} cells cannot fill {count} shards"
        )
    return [cell_id for cell_id in cell_ids if (cell_id.op, cell_id.key, cell_id.dtype) in mine]


def _operators(
    patterns: Sequence[UserText], known: Collection[str], may_be_absent: IsKnownElsewhere
) -> dict[str, bool]:
    """Maps each selected overload to whether it was named without a glob, so may be `absent`."""
    chosen: dict[str, bool] = {}
    for pattern in patterns:
        for op in _select(pattern, known, may_be_absent):
            chosen[op] = chosen.get(op, False) or not is_glob(pattern.text)
    return chosen


def _select(
    pattern: UserText, known: Collection[str], may_be_absent: IsKnownElsewhere
) -> list[str]:
    name = pattern.text.removesuffix(".default")
    found = select_ops(pattern.text, known)
    if found:
        return found
    if is_glob(name):
        raise pattern.error(f"{name!r} matches no operator{_import_hint(name, known)}")
    if is_python_call(name):
        if may_be_absent(name):
            return [name]
        modes = select_ops(base_name(name) + "(*", known)
        raise pattern.error(unknown("call", name, modes or list(filter(is_python_call, known))))
    overloads = select_ops(base_name(name) + ".*", known)
    # If other overloads exist, only the full name can tell a removed overload from a typo.
    if may_be_absent(name) or (not overloads and may_be_absent(base_name(name))):
        return [name]
    error = unknown("operator", name, overloads or {*known, *map(base_name, known)})
    raise pattern.error(f"{error}{_import_hint(name, known)}")


def _import_hint(name: str, known: Collection[str]) -> str:
    namespace = name.partition("::")[0]
    if is_python_call(name) or is_glob(namespace):
        return ""
    if any(op.startswith(f"{namespace}::") for op in known):
        return ""
    return f" (nothing is registered in {namespace}::; name its module with --probe-import)"


def _check_selector(
    selector: Selector, known: Collection[str], may_be_absent: IsKnownElsewhere, vendors: list[str]
) -> None:
    """Rejects a misspelt name, with which the rule would silently match nothing."""
    for pattern in selector.operators:
        if not is_glob(pattern.text):
            _select(pattern, known, may_be_absent)
    selector.check(vendors)


def resolve_engines(wanted: Sequence[str], build: Build) -> list[str | None]:
    environment = build.environment
    meanings = {DEFAULT_ENGINE: [environment.default_engine], ALL_ENGINES: environment.engines}
    names = [it for name in wanted or [DEFAULT_ENGINE] for it in meanings.get(name, [name])]
    return list(dict.fromkeys(names)) or [None]


def _cell_ids(matrix: Matrix, build: Build, ops: Sequence[str], axes: Axes) -> Iterator[CellId]:
    """Most operators meet the same exclusions, so those are applied once for all of them."""
    environment, engines = build.environment, resolve_engines(matrix.engines, build)
    columns_for: dict[tuple[tuple[bool, ...], tuple[bool, ...]], list[CellId]] = {}
    for op in ops:
        with_engine = tuple(uses_engine(op, key) for key in axes)
        excluding = tuple(rule.matches_operator(op) for rule in matrix.exclude)
        if (with_engine, excluding) not in columns_for:
            rules = list(compress(matrix.exclude, excluding))
            columns_for[with_engine, excluding] = [
                column
                for column in _columns(environment.id, op, axes, engines)
                if not any(rule.matches_tensors(column, environment) for rule in rules)
            ]
        for _, _, key, device, dtype, engine in columns_for[with_engine, excluding]:
            yield CellId(environment.id, op, key, device, dtype, engine)


def _columns(environment: str, op: str, axes: Axes, engines: list[str | None]) -> Iterator[CellId]:
    for key, dtypes in axes.items():
        own_engines = engines if uses_engine(op, key) else [None]
        for dtype, engine in product(dtypes, own_engines):
            yield CellId(environment, op, key.name, key.device, dtype, engine)


def resolve_axes(matrix: Matrix, vendors: Sequence[str]) -> Axes:
    keys = [typed.parse(lambda text: resolve_key(text, vendors)) for typed in matrix.keys]
    devices = [typed.parse(lambda text: resolve_device(text, vendors)) for typed in matrix.devices]
    keys = keys or _DEFAULT_KEYS
    if devices:
        keys = _on_devices(keys, devices, movable=not matrix.keys_are_fixed)
    axes = {}
    for key in sorted(set(keys), key=lambda key: key_order(key.name)):
        held = [dtype for dtype in dict.fromkeys(matrix.dtypes) if key.holds(dtype)]
        axes[key] = held or [key.default_dtype]
    if matrix.dtypes and not any(key.holds(dtype) for key in axes for dtype in matrix.dtypes):
        names = ", ".join(key.name for key in axes)
        raise InputError(
            f"the selection matches nothing: {names} cannot hold {', '.join(matrix.dtypes)}"
        )
    return axes


def _on_devices(keys: list[Key], devices: list[str], movable: bool) -> list[Key]:
    """The keys on `devices`. If a device has none and `movable` is set, they are moved to it."""
    chosen = []
    for device in devices:
        own = [key for key in keys if key.device == device]
        if own:
            chosen += own
        elif movable:
            chosen += [key.on(device) for key in keys if key.on(device) in keys_on(device)]
    if not chosen:
        names = ", ".join(key.name for key in keys)
        raise InputError(
            f"the selection matches nothing: none of {names} is on {', '.join(devices)}"
        )
    return chosen


def most_asked_first(cell_ids: Sequence[CellId]) -> list[CellId]:
    """Puts commonly used cells first. The sort is stable, so cells still share their controls."""
    environments = list(dict.fromkeys(cell_id.environment for cell_id in cell_ids))

    def rank(cell_id: CellId) -> tuple[int, int]:
        rarity = _rarity(cell_id.op) + _target_rarity(cell_id.key, cell_id.dtype)
        return environments.index(cell_id.environment), rarity

    return sorted(cell_ids, key=rank)


@cache
def _rarity(op: str) -> int:
    """The higher, the fewer people will look for the operator in a run that was cut short."""
    core, common = _known_operators()
    _, name, overload = split_op(op)
    if op in core:
        return -2
    if is_python_call(op):
        return 3
    if _INTERNAL.search(name) or _WITH_OUT.search(overload):
        return 4
    return 0 if base_name(op) in common else 2


@cache
def _target_rarity(key_name: str, dtype: str) -> int:
    key = key_named(key_name)
    if key.kind not in (TensorKind.DENSE, TensorKind.QUANTIZED):
        return 3
    return int(dtype != key.default_dtype)


@cache
def _known_operators() -> tuple[set[str], set[str]]:
    lines = read_document(PROBES / "common.yaml").items()
    common = {op for line in lines for op in parsed_words(line, parse_op)}
    return {name.text for name in load_matrix("core").operators}, common

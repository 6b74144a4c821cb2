"""From the JSON of a results file to the model, with every value checked."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any

from probe_matrix.checks.registry import ALL_CHECKS, Check
from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.dtypes import normalise_dtype
from probe_matrix.core.keys import key_named, normalise_key
from probe_matrix.core.outcomes import CheckReason, CheckResult, Outcome
from probe_matrix.core.own_version import VERSION
from probe_matrix.core.results import FORMAT, Device, Environment, Results
from probe_matrix.core.status import Evidence, Fallback, Fault, Kernel, Status
from probe_matrix.core.usage_error import InputError, unknown
from probe_matrix.core.versions import version_of
from probe_matrix.store.jsonstream import JsonStream

ENUMS: dict[str, type[Enum]] = {
    "status": Status,
    "evidence": Evidence,
    "kernel": Kernel,
    "fault": Fault,
    "fallback": Fallback,
}
_HEADINGS = ("format", "partial", "patterns", "environments", "schemas", "fingerprint")
_NEEDS_NO_CALL = (Status.ABSENT, Status.REGISTERED, Status.NOT_BUILT, Status.NOT_APPLICABLE)


def decode_results(stream: JsonStream) -> Results:
    if stream.peek() != "{":
        cause = "it does not hold a JSON object" if stream.peek() else "it is empty"
        raise InputError(f"not a results file: {cause}")
    head: dict[str, Any] = {}
    cells: list[Cell] | InputError | None = None
    for name in stream.names():
        if name == "cells" and stream.peek() == "[":
            cells = _cells(stream.items())
        elif name in _HEADINGS:
            head[name] = stream.value()
        else:
            stream.value()
        if name in ("format", "environments") and {"format", "environments"} <= head.keys():
            check_format(head["format"], FORMAT, head["environments"])
    if "format" not in head:
        raise InputError('not a results file: it has no "format" field')
    check_format(head["format"], FORMAT)
    stream.finish()
    if cells is None:
        raise InputError('not a results file: it has no list of "cells"')
    if isinstance(cells, InputError):
        raise cells
    environments = decode_environments(head.get("environments"))
    return Results(
        environments,
        _distinct(cells, {environment.id for environment in environments}),
        partial=bool(head.get("partial")),
        patterns=_texts("patterns", head.get("patterns") or []),
        schemas=_schemas(head.get("schemas") or {}),
        fingerprint=_object(head.get("fingerprint") or {}),
    )


def check_format(found: object, newest: int, environments: object = None) -> None:
    """`environments` is what the file has under that name, in whatever form."""
    if type(found) is not int or found < 1:
        raise InputError(f"not a results file: its format is {found!r:.40}, not a version number")
    if found > newest:
        listed = environments if isinstance(environments, list) else []
        stated = (it.get("probe_matrix") for it in listed if isinstance(it, dict))
        versions = [name for text in stated if isinstance(text, str) for name in text.split(", ")]
        writer = max(map(version_of, versions), default=version_of(VERSION))
        wanted = f"{writer} or later" if writer > version_of(VERSION) else "a later version"
        raise InputError(
            f"it is in format {found}, newer than format {newest}, which version {VERSION} reads; "
            f"upgrade pytest-probe-matrix to {wanted}"
        )


def decode_environments(entries: object) -> list[Environment]:
    if not isinstance(entries, list):
        raise InputError('not a results file: it has no list of "environments"')
    environments: dict[str, Environment] = {}
    for number, entry in enumerate(entries, 1):
        try:
            environment = _environment(entry)
            if environments.setdefault(environment.id, environment) != environment:
                raise InputError(f"the id {environment.id!r} is used twice")
        except InputError as error:
            raise InputError(f"environment {number}: {error}") from None
    return list(environments.values())


def _environment(entry: object) -> Environment:
    data = _object(entry, required=("id", "torch"))
    devices = data.get("devices", [])
    if not isinstance(devices, list):
        raise InputError('"devices" must be a list')
    data |= {name: _texts(name, data.get(name, [])) for name in ("engines", "imports")}
    for name in (
        "id",
        "torch",
        "python",
        "platform",
        "default_engine",
        "cpu_capability",
        "torchao",
        "probe_matrix",
    ):
        _text(name, data.get(name, ""))
    data["devices"] = [_device(device) for device in devices]
    return Environment.from_json({"python": "", "platform": "", **data})


def _device(entry: object) -> dict[str, str]:
    data = {"type": entry.partition(":")[0]} if isinstance(entry, str) else _object(entry)
    fields = Device.__dataclass_fields__
    given = {name: str(value) for name, value in data.items() if name in fields}
    return {"type": "", "name": given.get("type", ""), **given}


def _cells(entries: Iterable[Any]) -> list[Cell] | InputError:
    """Returns an error instead of raising it: a later "format" field may explain it better."""
    cells: list[Cell] = []
    problem = None
    shared: dict[Any, Any] = {}
    for number, entry in enumerate(entries, 1):
        if problem is None:
            try:
                cells.append(_cell(entry, shared))
            except InputError as error:
                problem = InputError(f"cell {number}: {error}")
    return problem or cells


def _cell(entry: object, shared: dict[Any, Any]) -> Cell:
    """Equal values become one object through `shared`; most of a large file is repetition."""
    data = _object(entry, required=("environment", "op", "key", "dtype", "status"))
    values: dict[str, Any] = {"engine": None}
    for name, value in data.items():
        if name not in _READERS:
            continue
        if name == "checks":
            checks = tuple(shared.setdefault(it, it) for it in _checks(value))
            values[name] = shared.setdefault(checks, checks)
            continue
        token = name, tuple(value) if isinstance(value, list) else value
        try:
            values[name] = shared[token]
        except (KeyError, TypeError):
            values[name] = shared[token] = _READERS[name](name, value)
    if "device" not in values:
        values["device"] = key_named(values["key"]).device
    if "evidence" not in values:
        uncalled = values["status"] in _NEEDS_NO_CALL
        values["evidence"] = Evidence.DISPATCHER if uncalled else Evidence.EXECUTED
    return Cell(**values)


def _distinct(cells: list[Cell], environments: set[str]) -> list[Cell]:
    seen: dict[CellId, Cell] = {}
    for number, cell in enumerate(cells, 1):
        if cell.environment not in environments:
            raise InputError(f"cell {number}: its environment {cell.environment!r} is not listed")
        if seen.setdefault(cell.id, cell) != cell:
            where = f"{cell.op} on {cell.key} with {cell.dtype}"
            raise InputError(f"cell {number}: {where} is given twice, with different results")
    return list(seen.values())


def _schemas(entry: object) -> dict[str, dict[str, str]]:
    if not isinstance(entry, dict) or not all(
        isinstance(ops, dict) and all(isinstance(schema, str) for schema in ops.values())
        for ops in entry.values()
    ):
        raise InputError('"schemas" must map each environment to operators and their schemas')
    return entry


def _object(entry: object, required: Iterable[str] = ()) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise InputError(f"expected a JSON object, found {entry!r:.40}")
    data = {name: value for name, value in entry.items() if value is not None}
    for name in required:
        if name not in data:
            raise InputError(f'the field "{name}" is missing')
    return data


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f'"{name}" must be a string, not {value!r:.40}')
    return value


def _texts(name: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InputError(f'"{name}" must be a list of strings, not {value!r:.40}')
    return tuple(value)


def _count(name: str, value: object) -> int:
    if type(value) is not int:
        raise InputError(f'"{name}" must be a whole number, not {value!r:.40}')
    return value


def _word(name: str, value: object, enum: type[Enum] | None = None) -> Any:
    words = enum or ENUMS[name]
    try:
        return words(_text(name, value))
    except ValueError:
        raise unknown(name, f"{value:.40}", [word.value for word in words]) from None


def _checks(value: object) -> list[CheckResult]:
    if not isinstance(value, dict):
        raise InputError(f'"checks" must map each check to its outcome, not {value!r:.40}')
    found = []
    for name, entry in value.items():
        check = _word("check", name, Check)
        try:
            data = _object(entry, required=("outcome",))
            outcome = _word("outcome", data["outcome"], Outcome)
            message = _text("message", data["message"]) if "message" in data else None
            variant = _count("variant", data.get("variant", 0))
            reason = _word("reason", data["reason"], CheckReason) if "reason" in data else None
            trial, reference = (
                _text(name, data[name]) if name in data else None for name in ("trial", "reference")
            )
        except InputError as error:
            raise InputError(f"the check {check}: {error}") from None
        found.append(CheckResult(check, outcome, message, variant, reason, trial, reference))
    return sorted(found, key=lambda it: ALL_CHECKS.index(it.check))


_READERS: dict[str, Callable[[str, Any], Any]] = {
    **{
        name: {tuple: _texts, int: _count}.get(type(Cell._field_defaults.get(name)), _text)
        for name in Cell._fields
    },
    **dict.fromkeys(ENUMS, _word),
    "key": lambda name, value: normalise_key(_text(name, value)),
    "dtype": lambda name, value: normalise_dtype(_text(name, value)),
}

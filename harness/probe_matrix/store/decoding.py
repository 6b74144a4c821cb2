"""From the JSON of a results file to the model, with every value checked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import partial
from typing import Any, TypeVar

from probe_matrix.checks.registry import ALL_CHECKS, Check
from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.dtypes import normalise_dtype
from probe_matrix.core.keys import key_named, normalise_key
from probe_matrix.core.outcomes import FIRST_EDITION, CheckReason, CheckResult, Difference, Outcome
from probe_matrix.core.own_version import VERSION
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.results import FORMAT, Device, Environment, Results
from probe_matrix.core.status import Evidence, Fallback, Fault, Kernel, Status
from probe_matrix.core.transforms import (
    ALL_TRANSFORMS,
    ONNX_PACKAGES,
    Transform,
    TransformReason,
    TransformResult,
    TransformStage,
)
from probe_matrix.core.usage_error import InputError, unknown
from probe_matrix.core.versions import version_of
from probe_matrix.store.migrations import migrated_cell, migrated_check

Result = TypeVar("Result", CheckResult, TransformResult)

ENUMS: dict[str, type[Enum]] = {
    "status": Status,
    "evidence": Evidence,
    "kernel": Kernel,
    "fault": Fault,
    "fallback": Fallback,
    "reason": CellReason,
}
_NEEDS_NO_CALL = (Status.ABSENT, Status.REGISTERED, Status.NOT_BUILT, Status.NOT_APPLICABLE)
# Cells repeat the values of their neighbours, so older ones can be forgotten.
_MAX_SHARED = 30_000


def decode_results(data: dict[str, Any]) -> Results:
    heading = decode_heading(data)
    return replace(heading, cells=distinct(decode_cells(data["cells"], heading.environments)))


def decode_heading(data: dict[str, Any]) -> Results:
    """The results without their cells."""
    if "format" not in data:
        raise InputError('not a results file: it has no "format" field')
    check_format(data["format"], FORMAT, data.get("environments"))
    if not isinstance(data.get("cells"), list):
        raise InputError('not a results file: it has no list of "cells"')
    return Results(
        decode_environments(data.get("environments")),
        cells=(),
        partial=bool(data.get("partial")),
        patterns=_texts("patterns", data.get("patterns") or []),
        schemas=_schemas(data.get("schemas") or {}),
        fingerprint=_object(data.get("fingerprint") or {}),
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
        *ONNX_PACKAGES,
    ):
        _text(name, data.get(name, ""))
    data["devices"] = [_device(device) for device in devices]
    return Environment.from_json({"python": "", "platform": "", **data})


def _device(entry: object) -> dict[str, str]:
    data = {"type": entry.partition(":")[0]} if isinstance(entry, str) else _object(entry)
    fields = Device.__dataclass_fields__
    given = {name: str(value) for name, value in data.items() if name in fields}
    return {"type": "", "name": given.get("type", ""), **given}


def decode_cells(entries: Iterable[object], environments: Sequence[Environment]) -> Iterator[Cell]:
    decoder = CellDecoder(environments)
    for number, entry in enumerate(entries, 1):
        try:
            yield decoder.cell(entry)
        except InputError as error:
            raise InputError(f"cell {number}: {error}") from None


class CellDecoder:
    """Makes equal values one object, since most of a large file is repetition."""

    def __init__(self, environments: Sequence[Environment]) -> None:
        self._environments = {environment.id for environment in environments}
        self._shared: dict[Any, Any] = {}

    def cell(self, entry: object) -> Cell:
        data = _object(entry, required=("environment", "op", "key", "dtype", "status"))
        shared = self._shared
        if len(shared) > _MAX_SHARED:
            shared.clear()
        values: dict[str, Any] = {"engine": None}
        for name, value in data.items():
            if name == "checks":
                values[name] = self._checks(value)
            elif name == "under":
                values[name] = self._under(value)
            elif name in _READERS:
                token = name, tuple(value) if isinstance(value, list) else value
                try:
                    values[name] = shared[token]
                except (KeyError, TypeError):
                    values[name] = shared[token] = _READERS[name](name, value)
        if values["environment"] not in self._environments:
            raise InputError(f"its environment {values['environment']!r} is not listed")
        if "device" not in values:
            values["device"] = key_named(values["key"]).device
        if "evidence" not in values:
            uncalled = values["status"] in _NEEDS_NO_CALL
            values["evidence"] = Evidence.DISPATCHER if uncalled else Evidence.EXECUTED
        return migrated_cell(Cell(**values))

    def _checks(self, value: object) -> tuple[CheckResult, ...]:
        if not isinstance(value, dict):
            raise InputError(f'"checks" must map each check to its outcome, not {value!r:.40}')
        results = self._results(value, _check)
        return tuple(sorted(results, key=lambda it: ALL_CHECKS.index(it.check)))

    def _under(self, value: object) -> tuple[TransformResult, ...]:
        if not isinstance(value, dict):
            raise InputError(f'"under" must map each transform to its outcome, not {value!r:.40}')
        results = self._results(value, _transform)
        return tuple(sorted(results, key=lambda it: ALL_TRANSFORMS.index(it.transform)))

    def _results(
        self, entries: dict[str, Any], read: Callable[[str, object], Result]
    ) -> list[Result]:
        results = []
        for name, entry in entries.items():
            try:
                results.append(self._shared[_token(read, name, entry)])
            except (KeyError, TypeError, AttributeError):
                results.append(read(name, entry))
                with suppress(TypeError):  # A field may hold a list or an object.
                    self._shared[_token(read, name, entry)] = results[-1]
        return results


def _token(read: object, name: str, entry: Any) -> tuple[object, ...]:
    """With the reader, so that a check's name is not let through as that of a transform."""
    return read, name, *entry.items()


def distinct(cells: Iterable[Cell]) -> list[Cell]:
    """A cell may be given twice, but only with the same result."""
    seen: dict[CellId, Cell] = {}
    for cell in cells:
        if seen.setdefault(cell.id, cell) != cell:
            where = f"{cell.op} on {cell.key} with {cell.dtype} in {cell.environment}"
            raise InputError(f"the cell of {where} is given twice, with different results")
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


def _check(name: str, entry: object) -> CheckResult:
    check = _word("check", name, Check)
    try:
        data = _object(entry, required=("outcome",))
        given = (field for field in _CHECK_READERS if field in data)
        result = CheckResult(check, **{it: _CHECK_READERS[it](it, data[it]) for it in given})
        if result.independent and result.outcome is not Outcome.PASSED:
            raise InputError(f'only a pass can be "independent", not the outcome {result.outcome}')
    except InputError as error:
        raise InputError(f"the check {check}: {error}") from None
    return migrated_check(result)


def _transform(name: str, entry: object) -> TransformResult:
    transform = _word("transform", name, Transform)
    try:
        data = _object(entry, required=("outcome",))
        given = (field for field in _TRANSFORM_READERS if field in data)
        values = {it: _TRANSFORM_READERS[it](it, data[it]) for it in given}
    except InputError as error:
        raise InputError(f"under {transform}: {error}") from None
    return TransformResult(transform, **values)


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f'"{name}" must be true or false, not {value!r:.40}')
    return value


def _at_least(least: int, name: str, value: object) -> int:
    number = _count(name, value)
    if number < least:
        raise InputError(f'"{name}" must be at least {least}, not {number!r:.40}')
    return number


def _element(name: str, value: object) -> float | str:
    if isinstance(value, float) and str(value) in ("nan", "inf", "-inf"):
        return str(value)  # Python's own `json` writes NaN and Infinity, which JSON does not have.
    if not isinstance(value, (int, float, str)):
        raise InputError(f'"{name}" must be a number or a string, not {value!r:.40}')
    return value


def _difference(name: str, value: object) -> Difference:
    try:
        data = _object(value, required=("count", "of", "got", "expected"))
        return Difference(
            count=_at_least(0, "count", data["count"]),
            of=_at_least(0, "of", data["of"]),
            largest=_element("largest", data["largest"]) if "largest" in data else None,
            got=_element("got", data["got"]),
            expected=_element("expected", data["expected"]),
        )
    except InputError as error:
        raise InputError(f'in "{name}", {error}') from None


_CHECK_READERS: dict[str, Callable[[str, Any], Any]] = {
    "outcome": partial(_word, enum=Outcome),
    "message": _text,
    "variant": _count,
    "reason": partial(_word, enum=CheckReason),
    "trial": _text,
    "reference": _text,
    "independent": _flag,
    "difference": _difference,
    "arguments": _texts,
    "edition": partial(_at_least, FIRST_EDITION),
}

_TRANSFORM_READERS: dict[str, Callable[[str, Any], Any]] = {
    "outcome": partial(_word, enum=Outcome),
    "message": _text,
    "reason": partial(_word, enum=TransformReason),
    "stage": partial(_word, enum=TransformStage),
    "failed_op": _text,
    "difference": _difference,
    "trial": _text,
    "arguments": _texts,
}

_READERS: dict[str, Callable[[str, Any], Any]] = {
    **{
        name: {tuple: _texts, int: _count}.get(type(Cell._field_defaults.get(name)), _text)
        for name in Cell._fields
    },
    **dict.fromkeys(ENUMS, _word),
    "key": lambda name, value: normalise_key(_text(name, value)),
    "dtype": lambda name, value: normalise_dtype(_text(name, value)),
}

"""Writes the operators that a model used as a matrix: those cells, and no others."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

from probe_matrix.core.dtypes import DTYPES
from probe_matrix.core.keys import DEVICES, key_named, key_order, keys_on
from probe_matrix.core.opnames import split_op
from probe_matrix.core.status import Status
from probe_matrix.core.text import one_line
from probe_matrix.core.usage_error import InputError
from probe_matrix.spec.parsing import ENGINES, FORMAT
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.record import Record
from probe_matrix.tracing.findings import Findings
from probe_matrix.tracing.forecast import failing_only_in_the_record
from probe_matrix.tracing.tracer.events import Used

_HEADER = "# Written by probe-matrix check."
_BUILT_IN = ("aten", "quantized", "_quantized")
_IMPORTABLE = ("torchvision", "torchaudio")  # Namespaces that have the name of their package.
# A cell without a verdict says nothing about the model, so it must not fail the run.
_ACCEPTED = [Status.OK, Status.INCONCLUSIVE, Status.NOT_APPLICABLE]
# A wrong result on ordinary values concerns every model. The other checks have inputs of their own.
_OUTCOMES = {"all": "passed, skipped, failed", "values": "passed, skipped, fails, crash"}
_WITHOUT_DEVICE = [Status.REGISTERED, Status.NOT_BUILT]


def require_replaceable(path: Path) -> None:
    """Refuses to overwrite other files: if FILE is left out, the script's name takes its place."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is not a writable folder")
    if path.exists() and path.suffix.lower() not in (".yaml", ".yml") and not _is_ours(path):
        raise InputError(f"{path} exists and is no matrix; name a .yaml file to write")


def write_matrix(report: Findings, path: Path) -> None:
    require_replaceable(path)
    if report.error:
        raise InputError(f"{path} was not written: the run did not finish, so it lacks operators")
    needs = [need for need in report.operators if _obstacle(need) is None]
    if not needs:
        raise InputError(f"{path} was not written: no operator that can be probed was called")
    body = yaml.safe_dump(_matrix(report, needs), sort_keys=False)
    write_atomically(path, "\n".join([*_comments(report), body]))


def _comments(report: Findings) -> list[str]:
    left_out = set()
    for need in report.operators:
        if why := _obstacle(need):
            left_out.add(f"# Left out: {need.op}, {why}.")
    return [
        f"{_HEADER} The operators that one model used on torch {report.torch}.",
        *(f"# Incomplete: {one_line(gap)}." for gap in report.gaps),
        *sorted(left_out),
    ]


def _is_ours(path: Path) -> bool:
    """Whether the file is empty, or was written by `write_matrix`."""
    if not path.is_file():  # Opening a pipe would wait for a writer.
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(_HEADER)) in (b"", _HEADER.encode())
    except OSError:
        return False


def _obstacle(need: Used) -> str | None:
    """Why a matrix cannot name this cell, if it cannot."""
    key = key_named(need.key)
    if split_op(need.op)[0] not in _BUILT_IN + _IMPORTABLE:
        return "which needs its module under `imports`"
    if key.device not in DEVICES or key not in keys_on(key.device):
        return f"on the key {need.key}"
    if need.dtype not in DTYPES:
        return f"with the dtype {need.dtype}"
    return None


def _matrix(report: Findings, needs: Sequence[Used]) -> dict[str, object]:
    """A matrix is a product of its lists, so the cells that the model did not use are excluded."""
    operators = _names(needs)
    keys = sorted({need.key for need in needs}, key=key_order)
    dtypes = [dtype for dtype in DTYPES if any(need.dtype == dtype for need in needs)]
    # Expect nothing of an operator that fails here or in the record: the first CI run would fail.
    doubtful = [need for need in needs if not need.ran]
    doubtful += failing_only_in_the_record(report, Record())

    exclude: list[dict[str, object]] = []
    expect: list[dict[str, object]] = []
    for key, dtype in itertools.product(keys, dtypes):
        if not key_named(key).holds(dtype):
            continue
        cells = {"keys": key, "dtypes": dtype}
        used = set(_names(_on(needs, key, dtype)))
        unused = sorted(set(operators) - used)
        sure = sorted(used - set(_names(_on(doubtful, key, dtype))))
        if not used:
            exclude.append({**cells})
        elif unused:
            exclude.append({**cells, "operators": unused})
        if sure:
            status, checks = _accepted_on(key), dict(_OUTCOMES)
            expect.append({**cells, "status": status, "checks": checks, "operators": sure})

    matrix = {
        "format": FORMAT,
        "operators": operators,
        "keys": keys,
        "dtypes": dtypes,
        "engines": [engine for engine in ENGINES if any(need.engine == engine for need in needs)],
        "imports": sorted({split_op(need.op)[0] for need in needs}.intersection(_IMPORTABLE)),
        "expect": expect,
        "exclude": exclude,
    }
    return {name: value for name, value in matrix.items() if value}


def _accepted_on(key: str) -> str:
    if key_named(key).device == "cpu":
        return ", ".join(_ACCEPTED)
    return ", ".join(_ACCEPTED + _WITHOUT_DEVICE)


def _on(needs: Iterable[Used], key: str, dtype: str) -> list[Used]:
    return [need for need in needs if (need.key, need.dtype) == (key, dtype)]


def _names(needs: Iterable[Used]) -> list[str]:
    """In a rule, a name without `.default` would match every overload."""
    return sorted({need.op if "." in need.op else f"{need.op}.default" for need in needs})

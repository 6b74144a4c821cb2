"""The command line, the ini file and the matrix file, combined in that order of precedence."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import pytest

from probe_matrix.core.dtypes import parse_dtype
from probe_matrix.core.opnames import is_glob, is_python_call
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.requests import EnvRequest, split_versions
from probe_matrix.run.options import ProbeOptions, parse_workers
from probe_matrix.spec.matrix import Matrix, load_matrix, parse_isolation, parse_seconds
from probe_matrix.spec.parsing import (
    UserText,
    parse_checks,
    parse_engine,
    parse_module,
    parse_op,
    parse_under,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    matrix: Matrix
    probe_options: ProbeOptions
    pythons: tuple[str, ...]
    workers: int | None  # None for `auto`.
    shard: tuple[int, int] | None
    baseline: str | None
    update: bool
    accepted: Path | None
    out: Path
    deadline: float | None
    resume: bool


def read_settings(config: pytest.Config) -> Settings:
    options = _Options(config)
    pythons = options.interpreters()
    matrix = _overridden(load_matrix(options.name_or_path("spec") or "core"), options, pythons)
    probe_options = ProbeOptions(
        isolation=options.value("isolation", parse_isolation) or _default_isolation(matrix),
        timeout=options.value("timeout", parse_seconds) or matrix.timeout or ProbeOptions.timeout,
        memory=options.value("memory", _parse_megabytes) or ProbeOptions.memory,
        derive=bool(options.raw("derive")),
        checks=matrix.checks,
        under=matrix.under,
        python_calls=matrix.may_name_python_calls(),
    )
    settings = Settings(
        matrix=matrix,
        probe_options=probe_options,
        pythons=pythons,
        workers=options.value("workers", parse_workers),
        shard=options.value("shard", _parse_shard),
        baseline=options.name_or_path("baseline"),
        update=bool(options.raw("update")),
        accepted=options.path("accepted"),
        out=options.path("out") or config.invocation_params.dir / "probe-report",
        deadline=options.value("deadline", parse_seconds),
        resume=bool(options.raw("resume")),
    )
    if not settings.baseline and (settings.update or config.getoption("probe_accepted")):
        option = "--probe-update" if settings.update else "--probe-accepted"
        raise InputError(f"{option} needs --probe-baseline=FILE")
    return settings


def _default_isolation(matrix: Matrix) -> str:
    if matrix.isolation:
        return matrix.isolation
    # A glob of Python calls is hundreds of quick calls, and a fork takes longer than one.
    names = [it.text for it in matrix.operators]
    is_table = all(map(is_python_call, names)) and any(map(is_glob, names))
    return "batch" if is_table else ProbeOptions.isolation


def _overridden(matrix: Matrix, options: _Options, pythons: tuple[str, ...]) -> Matrix:
    keys, devices = options.typed("key"), options.typed("device")
    matrix = replace(
        matrix,
        operators=options.typed("op", parse_op) or matrix.operators,
        keys=keys or matrix.keys,
        keys_are_fixed=bool(keys),
        dtypes=options.words("dtype", parse_dtype) or matrix.dtypes,
        engines=options.words("engine", parse_engine) or matrix.engines,
        devices=devices or (() if keys else matrix.devices),
        releases=_releases(options, () if pythons else matrix.releases),
        imports=tuple(dict.fromkeys(matrix.imports + options.words("import", parse_module))),
        recipes=matrix.recipes + options.paths("recipes"),
        require_devices=options.typed("require-device") or matrix.require_devices,
        checks=_selected(options.typed("checks"), parse_checks, matrix.checks),
        under=_selected(options.typed("under"), parse_under, matrix.under),
    )
    matrix.require_expected_checks()
    if not matrix.operators:
        raise InputError(f"{options.raw('spec')}:1: the field 'operators' is missing")
    return matrix


def _selected(typed: tuple[UserText, ...], parser: Callable[[str], T], listed: T) -> T:
    if not typed:
        return listed
    return UserText(",".join(it.text for it in typed), typed[0].where).parse(parser)


def _releases(options: _Options, listed: tuple[EnvRequest, ...]) -> tuple[EnvRequest, ...]:
    versions = [it for text in options.raw("torch") or () for it in split_versions(text)]
    requests = tuple(map(EnvRequest, versions)) or listed
    index = options.raw("index")
    # The comma in `numpy>=1,<2` does not start another package.
    packages = [
        it
        for text in options.raw("with") or ()
        for it in re.split(r",\s*(?=[\w./~])(?![^\[]*\])", text)
    ]
    if not requests and (index or packages):
        raise InputError("--probe-index and --probe-with apply to releases; add --probe-torch")
    return tuple(
        replace(it, index=index or it.index, packages=(*it.packages, *packages)) for it in requests
    )


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"expected I/N with I from 1 to N, such as 2/3, found {text!r}")
    return int(match[1]), int(match[2])


def _parse_megabytes(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}", text.strip()):
        raise InputError(f"expected a whole number of MB, found {text!r}")
    return int(text)


def _ini_name(option: str) -> str:
    return f"probe_{option}".replace("-", "_")


class _Options:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def raw(self, name: str) -> Any:
        given = self._config.getoption(_ini_name(name))
        if given == "":
            raise InputError(f"--probe-{name} has an empty value")
        try:
            return given or self._config.getini(_ini_name(name))
        except (TypeError, ValueError) as error:
            raise InputError(f"{_ini_name(name)}: {error}") from None

    def value(self, name: str, parser: Callable[[str], T]) -> T | None:
        raw = self.raw(name)
        return None if raw in (None, "") else UserText(str(raw), self._where(name)).parse(parser)

    def words(self, name: str, parser: Callable[[str], T]) -> tuple[T, ...]:
        texts = self.raw(name) or ()
        words = [word for text in texts for word in re.split(r"[,\s]+", text) if word]
        if texts and not words:
            raise InputError(f"{self._where(name)} has an empty value")
        return tuple(UserText(word.strip("'\""), self._where(name)).parse(parser) for word in words)

    def typed(self, name: str, parser: Callable[[str], str] = str) -> tuple[UserText, ...]:
        return tuple(UserText(word, self._where(name)) for word in self.words(name, parser))

    def path(self, name: str) -> Path | None:
        return self.value(name, lambda text: self._located(name, text))

    def name_or_path(self, name: str) -> str | None:
        """A shipped matrix or a recorded release keeps its name, and a file gets its full path."""
        path, text = self.path(name), str(self.raw(name))
        is_name = re.fullmatch(r"[\w-]+|v?\d[\w.+]*(?<!json)(?<!yaml)", text)
        if path is None:
            return None
        return text if is_name and not self._exists(name, path) else str(path)

    def paths(self, name: str) -> tuple[Path, ...]:
        return tuple(self._located(name, text) for text in self._split_paths(name))

    def interpreters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(self._interpreter, self._split_paths("python"))))

    def _exists(self, name: str, path: Path) -> bool:
        # A folder called `core` or `gpu` must not hide the matrix of that name.
        return path.is_file() if name == "spec" else path.exists()

    def _interpreter(self, text: str) -> str:
        # Do not resolve symlinks: a virtual environment's interpreter is a symlink.
        path = self._located("python", text)
        for candidate in (path, path / "bin" / "python", path / "Scripts" / "python.exe"):
            if candidate.is_file():
                return str(candidate)
        found = shutil.which(text)
        if not found:
            raise InputError(f"{self._where('python')}: there is no interpreter at {path}")
        return found

    def _split_paths(self, name: str) -> list[str]:
        """A path that exists is taken whole, commas and all."""
        texts = self.raw(name) or ()
        parts = [[it] if self._located(name, it).exists() else it.split(",") for it in texts]
        if any(not part.strip() for group in parts for part in group):
            raise InputError(f"{self._where(name)} has an empty value")
        return [part.strip() for group in parts for part in group]

    def _located(self, name: str, text: str) -> Path:
        """A path in the ini file is relative to that file."""
        config = self._config
        base = config.invocation_params.dir
        if config.inipath and not config.getoption(_ini_name(name)):
            base = config.inipath.parent
        return Path(os.path.abspath(base / os.path.expanduser(text)))

    def _where(self, name: str) -> str:
        return f"--probe-{name}" if self._config.getoption(_ini_name(name)) else _ini_name(name)

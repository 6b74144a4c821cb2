"""The command line, the ini file and the matrix file, combined in that order of precedence."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import pytest

from probe_matrix.checks.registry import Check
from probe_matrix.core.dtypes import parse_dtype
from probe_matrix.core.opnames import is_glob, is_python_call
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.requests import EnvRequest, split_versions
from probe_matrix.output.folder import files_of_a_run, require_own_files
from probe_matrix.run.runner import ProbeOptions
from probe_matrix.spec.matrix import Matrix, load_matrix, parse_isolation, parse_seconds
from probe_matrix.spec.parsing import UserText, parse_checks, parse_engine, parse_module, parse_op
from probe_matrix.store.files import changes_with, locate

T = TypeVar("T")

# pytest's configuration files, each with the text that it must contain to count as one.
_MARKERS = {
    "pytest.toml": "",
    ".pytest.toml": "",
    "pytest.ini": "",
    ".pytest.ini": "",
    "pyproject.toml": "[tool.pytest",
    "tox.ini": "[pytest]",
    "setup.cfg": "[tool:pytest]",
}


@dataclass(frozen=True)
class Settings:
    matrix: Matrix
    probe_options: ProbeOptions
    pythons: tuple[str, ...]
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
    settings = Settings(
        matrix,
        ProbeOptions(
            options.value("isolation", parse_isolation)
            or matrix.isolation
            or _default_isolation(matrix),
            options.value("timeout", parse_seconds) or matrix.timeout or ProbeOptions.timeout,
            options.value("memory", _parse_megabytes) or ProbeOptions.memory,
            derive=bool(options.raw("derive")),
            checks=matrix.checks,
            python_calls=matrix.may_name_python_calls(),
        ),
        pythons,
        options.value("shard", _parse_shard),
        options.name_or_path("baseline"),
        bool(options.raw("update")),
        options.path("accepted"),
        options.path("out") or config.invocation_params.dir / "probe-report",
        options.value("deadline", parse_seconds),
        bool(options.raw("resume")),
    )
    if not settings.baseline and (settings.update or config.getoption("probe_accepted")):
        option = "--probe-update" if settings.update else "--probe-accepted"
        raise InputError(f"{option} needs --probe-baseline=FILE")
    _check_writable(settings.out)
    if settings.baseline:
        _require_lasting(settings.baseline, settings, config)
    require_own_files(settings.out, with_alerts=bool(settings.baseline))
    return settings


def _require_lasting(baseline: str, settings: Settings, config: pytest.Config) -> None:
    """A baseline that the run replaces would let a regression pass the second time."""
    junit = getattr(config.option, "xmlpath", None)
    written = files_of_a_run(settings.out)
    if junit:
        written.append(config.invocation_params.dir / os.path.expanduser(junit))
    for path in written:
        if changes_with(baseline, path):
            raise InputError(
                f"--probe-baseline: this run writes {path}, which would change the baseline "
                f"{baseline}; copy the baseline to a file of its own, such as baseline.json"
            )
    if settings.update and os.path.isdir(baseline) and any(Path(baseline).iterdir()):
        for path in filter(Path.is_dir, locate(baseline)):
            raise InputError(
                f"--probe-update rewrites one file, and {path} holds several runs; "
                f"make one of them with: probe-matrix merge {path} -o baseline.json"
            )


def _default_isolation(matrix: Matrix) -> str:
    """A glob of Python calls is hundreds of quick calls, and a fork takes longer than one."""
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
        checks=_checks(options, matrix.checks),
    )
    matrix.require_expected_checks()
    if not matrix.operators:
        raise InputError(f"{options.raw('spec')}:1: the field 'operators' is missing")
    return matrix


def _checks(options: _Options, listed: tuple[Check, ...]) -> tuple[Check, ...]:
    typed = options.typed("checks")
    if not typed:
        return listed
    return UserText(",".join(it.text for it in typed), typed[0].where).parse(parse_checks)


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


def _check_writable(folder: Path) -> None:
    """Checks the report folder before the run, so that a long run is not lost."""
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise InputError(f"--probe-out: {existing} is not a folder")
    if not os.access(existing, os.W_OK):
        raise InputError(f"--probe-out: cannot write to {existing}")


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
        from_ini = config.inipath and not config.getoption(_ini_name(name))
        base = (
            config.inipath.parent if from_ini and config.inipath else config.invocation_params.dir
        )
        return Path(os.path.abspath(base / os.path.expanduser(text)))

    def _where(self, name: str) -> str:
        return f"--probe-{name}" if self._config.getoption(_ini_name(name)) else _ini_name(name)


def moved_rootdir_warning(config: pytest.Config) -> str | None:
    """Warns if pytest took the path in `--probe-x PATH` for a test path when it chose rootdir."""
    here = config.invocation_params.dir
    hints = [
        (option, value)
        for option, value in pairwise(map(str, config.invocation_params.args))
        if option.startswith("--probe-")
        and "=" not in option
        and config.getoption(_ini_name(option.removeprefix("--probe-")), None) is not True
        and _exists(here / value)
    ]
    if not hints or config.getoption("inifilename") or config.getoption("rootdir"):
        return None
    usual = _nearest_configuration(here)
    if usual:
        in_place = config.inipath == usual
    else:
        in_place = config.rootpath == here or bool(
            config.inipath and config.rootpath in here.parents
        )
    if in_place:
        return None
    lost = f", so {usual} was not read" if usual else ""
    spelled = " ".join(f"{option}={value}" for option, value in hints)
    return (
        f"pytest took an option's path for its rootdir ({config.rootpath}){lost}. Write {spelled}"
    )


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # A long list of operators is too long for a file name.
        return False


def _nearest_configuration(folder: Path) -> Path | None:
    for parent in (folder, *folder.parents):
        for name, marker in _MARKERS.items():
            path = parent / name
            if path.is_file() and marker in path.read_text(errors="replace"):
                return path
    return None

"""What is known of a site before its cells are read: its builds, its columns and its operators."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from probe_matrix.compare.pairing import UNASKED
from probe_matrix.compare.successors import Successors
from probe_matrix.core.cell import Cell
from probe_matrix.core.dtypes import dtype_order
from probe_matrix.core.keys import key_named, key_order
from probe_matrix.core.opnames import base_name, is_private, is_python_call, split_op
from probe_matrix.core.results import Environment, Results, asked_for, default_engine, lacking
from probe_matrix.core.status import Status
from probe_matrix.core.transforms import ALL_TRANSFORMS
from probe_matrix.core.unlisted import unlisted_operators
from probe_matrix.core.versions import short_release
from probe_matrix.lookup.names import prominence
from probe_matrix.output.labels import environment_labels
from probe_matrix.output.site.parallel import in_parallel
from probe_matrix.output.site.sources import ReleaseResults
from probe_matrix.store.recordfile import RecordFile

_OWN_NAMESPACES = ("aten", "quantized")
_SAMPLED_OPERATORS = 40


class SiteColumn(NamedTuple):
    key: str
    dtype: str
    engine: str = ""  # Empty for each build's default.
    transform: str = ""

    @property
    def name(self) -> str:
        """As columns.js writes it."""
        place = "/".join(filter(None, self[:3]))
        return f"{place} {self.transform}" if self.transform else place

    @property
    def order(self) -> tuple[Any, ...]:
        under = ["", *ALL_TRANSFORMS].index(self.transform)
        return under, key_order(self.key), dtype_order(self.dtype), self.engine


class Absence(NamedTuple):
    """What became of an overload that a build lacks."""

    operator_remains: bool | None  # Whether it has other overloads. None if the run did not check.
    successor: str | None = None


@dataclass(frozen=True)
class SiteBuild:
    """One environment, which is one step on the axis of releases."""

    source: ReleaseResults
    environment: Environment
    label: str
    partial: bool
    patterns: Sequence[str]
    schemas: Mapping[str, str]
    ops: Collection[str]  # Those that have cells.
    present: Collection[str]  # Those that it is known to have.
    targets: Collection[tuple[str, str, str | None]]  # Each is a key, a dtype and an engine.
    answered: Collection[tuple[str, str]]  # The keys and dtypes on which it could run something.

    @property
    def release(self) -> str:
        return self.environment.release

    @cached_property
    def default_engine(self) -> str | None:
        return default_engine(self.environment, {engine for _, _, engine in self.targets})

    @cached_property
    def columns(self) -> set[SiteColumn]:
        return {self.column(*target) for target in self.targets}

    def column(self, key: str, dtype: str, engine: str | None) -> SiteColumn:
        return SiteColumn(key, dtype, "" if engine == self.default_engine else engine or "")


class SiteSurvey:
    def __init__(self, releases: Sequence[ReleaseResults]) -> None:
        """`releases` are oldest first. An environment without a cell is left out."""
        self.sources = releases
        recorded = [it for it in releases if it.is_recorded]
        read = {it[0].source.name: it for it in in_parallel(_builds_of, recorded) if it}
        builds = [build for it in releases for build in read.get(it.name) or _builds_of(it)]
        self.builds = _with_short_labels(builds)
        self.releases = list(dict.fromkeys(build.release for build in builds))
        self.ops = sorted({op for build in builds for op in build.ops}, key=_op_order)
        self.columns = sorted({it for b in builds for it in b.columns}, key=lambda it: it.order)
        self.absences = _absences(self.builds, self.ops)  # For each build, by overload.

    @cached_property
    def usual_columns(self) -> dict[str, SiteColumn]:
        """By key, the column that stands for it."""
        usual: dict[str, SiteColumn] = {}
        for column in sorted(self.columns, key=lambda it: bool(it.engine)):
            is_default = column.dtype == key_named(column.key).default_dtype and not column.engine
            if is_default or column.key not in usual:
                usual[column.key] = column
        return dict(sorted(usual.items(), key=lambda it: key_order(it[0])))

    @cached_property
    def asked(self) -> list[set[str]]:
        """For each build, the operators that its run looked for."""
        return [asked_for(self.ops, it.patterns, it.ops).union(it.ops) for it in self.builds]

    @cached_property
    def op_numbers(self) -> dict[str, int]:
        return {op: number for number, op in enumerate(self.ops)}

    @cached_property
    def builds_by_release(self) -> dict[str, int]:
        """Each is a set of builds, with a bit for each."""
        builds: dict[str, int] = defaultdict(int)
        for place, build in enumerate(self.builds):
            builds[build.release] |= 1 << place
        return builds


def _builds_of(source: ReleaseResults) -> list[SiteBuild]:
    if isinstance(source.content, Path) and (build := _recorded_build(source, source.content)):
        return [build]
    return list(_builds_in(source, source.load()))


def _builds_in(source: ReleaseResults, results: Results) -> Iterator[SiteBuild]:
    cells: dict[str, list[Cell]] = defaultdict(list)
    for cell in results.cells:
        cells[cell.environment].append(cell)
    environments = [each for each in results.environments if each.id in cells]
    labels = environment_labels(environments)
    for environment in environments:
        own, schemas = cells[environment.id], results.schemas.get(environment.id, {})
        yield SiteBuild(
            source,
            environment,
            labels[environment.id],
            results.partial,
            results.patterns,
            schemas,
            ops={cell.op for cell in own},
            present={*schemas, *(cell.op for cell in own if cell.status is not Status.ABSENT)},
            targets={(cell.key, cell.dtype, cell.engine) for cell in own},
            answered=_answered(own),
        )


def _recorded_build(source: ReleaseResults, path: Path) -> SiteBuild | None:
    """The same, from few of the file's cells. None if it lacks the schemas that this rests on."""
    file = RecordFile(path)
    (environment,), ops = file.environments, file.operators()
    targets = {(key, dtype, engine) for _, (_, key, _, dtype, engine) in file.wanted(None, None)}
    answered = _answered(file.read(ops[:_SAMPLED_OPERATORS]).cells)
    rest = file.read(keys={key for key, dtype, _ in targets if (key, dtype) not in answered})
    schemas = rest.schemas.get(environment.id)
    if not schemas or not ops:
        return None
    answered |= _answered(rest.cells)
    facts = file.partial, file.patterns, schemas, set(ops), set(schemas), targets, answered
    return SiteBuild(source, environment, environment.release, *facts)


def _answered(cells: Sequence[Cell]) -> set[tuple[str, str]]:
    return {(cell.key, cell.dtype) for cell in cells if cell.status not in UNASKED}


def _with_short_labels(builds: Sequence[SiteBuild]) -> list[SiteBuild]:
    """Uses `2.6` if that is unambiguous, so that links still work after the next patch release."""
    uses = Counter(short_release(build.label) for build in builds)
    return [
        replace(it, label=short_release(it.label)) if uses[short_release(it.label)] == 1 else it
        for it in builds
    ]


def _op_order(op: str) -> tuple[Any, ...]:
    """What people write comes first, and what is private last."""
    namespace, _, name, *rest = prominence(op)
    return is_private(op), not is_python_call(op), namespace, name.startswith("_"), name, *rest


def _absences(builds: Sequence[SiteBuild], ops: Collection[str]) -> list[dict[str, Absence]]:
    found: list[dict[str, Absence]] = []
    successors: dict[str, str | None] = {}
    before: dict[str, str] = {}
    for build in builds:
        after = {op: build.schemas.get(op, "") for op in build.present}
        gone = _gone_from(build, ops)
        if removed := gone & before.keys():
            finder = Successors(before, after)
            successors |= {op: finder.of(op) for op in removed}
        remaining = set(map(base_name, after))
        any_other = {op: f"{base_name(op)}.any_other" for op in gone}
        asked = asked_for(set(any_other.values()), build.patterns, gone)
        absences = {}
        for op in gone:
            remains: bool | None = base_name(op) in remaining
            if not remains and any_other[op] not in asked:
                remains = None
            successor = successors.get(op)
            absences[op] = Absence(remains, successor if successor in after else None)
        found.append(absences)
        before = after
    return found


def _gone_from(build: SiteBuild, ops: Collection[str]) -> set[str]:
    gone = {op for op in build.ops if op not in build.present}
    if build.schemas:
        missing = lacking(ops, build.patterns, build.present)
        if not build.environment.imports:  # A library that was not imported lacks nothing.
            loaded = {*_OWN_NAMESPACES, *(split_op(op)[0] for op in build.schemas)}
            missing = {op for op in missing if is_python_call(op) or split_op(op)[0] in loaded}
        gone |= missing
    return gone - unlisted_operators(build.release)

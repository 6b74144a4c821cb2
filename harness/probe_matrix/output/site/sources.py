"""Groups the given results by release, without reading a record file before it is needed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Results
from probe_matrix.core.text import count
from probe_matrix.core.versions import release_order
from probe_matrix.store.files import locate, read_results
from probe_matrix.store.merge import merge
from probe_matrix.store.recordfile import SUFFIX, RecordFile


@dataclass(frozen=True)
class ReleaseResults:
    name: str
    content: Results | Path

    @property
    def is_recorded(self) -> bool:
        """Whether it is one file of a record, which is read only when it is needed."""
        return isinstance(self.content, Path)

    def load(self) -> Results:
        return read_results(self.content) if isinstance(self.content, Path) else self.content

    def cells_of(self, ops: Collection[str]) -> Sequence[Cell]:
        if isinstance(self.content, Path):
            return self._file.read(ops).cells
        return [cell for op in ops for cell in self._by_operator.get(op, ())]

    @cached_property
    def _file(self) -> RecordFile:
        return RecordFile(Path(str(self.content)))

    @cached_property
    def _by_operator(self) -> dict[str, list[Cell]]:
        cells: dict[str, list[Cell]] = defaultdict(list)
        for cell in self.load().cells:
            cells[cell.op].append(cell)
        return cells


def releases_named(
    sources: Iterable[str | Path], warn: Callable[[str], None]
) -> list[ReleaseResults]:
    """Oldest first. Sources that hold the same release are merged."""
    paths = {path.resolve(): path for source in sources for path in locate(source)}
    found: dict[str, list[ReleaseResults]] = defaultdict(list)
    for path in paths.values():
        for release in _in_file(path):
            found[release.name].append(release)
    return [_merged(found[name], warn) for name in sorted(found, key=release_order)]


def releases_in(results: Results) -> list[ReleaseResults]:
    """Oldest first."""
    release_of = {each.id: each.release for each in results.environments}
    cells: dict[str, list[Cell]] = {name: [] for name in release_of.values()}
    for cell in results.cells:
        cells[release_of[cell.environment]].append(cell)
    releases = []
    for name in sorted(cells, key=release_order):
        environments = [each for each in results.environments if each.release == name]
        schemas = {it: ops for it, ops in results.schemas.items() if release_of.get(it) == name}
        own = replace(results, environments=environments, cells=cells[name], schemas=schemas)
        releases.append(ReleaseResults(name, own))
    return releases


def _in_file(path: Path) -> list[ReleaseResults]:
    if path.name.endswith(SUFFIX):
        environments = RecordFile(path).environments
        if len(environments) == 1:
            return [ReleaseResults(environments[0].release, path)]
    return releases_in(read_results(path))


def _merged(parts: list[ReleaseResults], warn: Callable[[str], None]) -> ReleaseResults:
    if len(parts) == 1:
        return parts[0]
    merged = merge([part.load() for part in parts])
    if merged.disagreements:
        cell = merged.disagreements[0].kept
        warn(
            f"the results of torch {parts[0].name} disagree about "
            f"{count(len(merged.disagreements), 'cell')}, such as {cell.op} on {cell.key}; "
            "the site shows the failure"
        )
    return ReleaseResults(parts[0].name, merged.results)

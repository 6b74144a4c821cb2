"""An operator's support over the releases, as ranges."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from probe_matrix.checks.caveats import agreement, caveats, remarks, ways_to_run
from probe_matrix.checks.registry import Check, parse_check
from probe_matrix.core.cell import Cell
from probe_matrix.core.dtypes import dtype_order, parse_dtype
from probe_matrix.core.keys import key_order, parse_key
from probe_matrix.core.knowledge import knowledge
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.results import Results, default_engines
from probe_matrix.core.status import Evidence, Fallback, Kernel, Status
from probe_matrix.core.transforms import Transform, TransformResult, parse_transform
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import minor_of, pick_releases, short_release, timeline
from probe_matrix.lookup.checked import answered, checks_note, doubts_from
from probe_matrix.lookup.method import BY_DTYPE, Method
from probe_matrix.lookup.names import answer_order, resolve
from probe_matrix.lookup.transformed import in_brief
from probe_matrix.store.record import Record

_Text = TypeVar("_Text")
_KERNEL_WORDS: dict[Kernel | None, str] = {
    Kernel.COMPOSITE: "unknown (composite)",
    Kernel.RESOLVED: "registered (resolved)",
    Kernel.TESTED: "tested by PyTorch",
}


@dataclass(frozen=True)
class _Releases:
    releases: tuple[str, ...]

    @property
    def first(self) -> str:
        return self.releases[0]

    @property
    def last(self) -> str:
        return self.releases[-1]

    @property
    def label(self) -> str:
        """The range of releases, such as `1.12-2.1`."""
        first, last = short_release(self.first), short_release(self.last)
        return first if len(self.releases) == 1 else f"{first}-{last}"

    def covers(self, release: str) -> bool:
        return any(release in (name, minor_of(name)) for name in self.releases)


@dataclass(frozen=True)
class CheckSpan(_Releases):
    """Consecutive releases in which the call ran, and each check found the same."""

    results: tuple[CheckResult, ...]  # Those of the last release. Empty if no check was made.

    @property
    def checked(self) -> bool:
        """Whether any check passed or failed. If not, an empty `caveats` proves nothing."""
        return bool(answered(self.results))

    @property
    def caveats(self) -> list[str]:
        return caveats(self.results)

    @property
    def remarks(self) -> list[str]:
        """Where the call fails although that is no fault, such as `for inference only`."""
        return remarks(self.results)

    def check(self, name: Check | str) -> CheckResult | None:
        """The result of one check, or None if it was not made."""
        check = _check_named(name)
        return next((it for it in self.results if it.check is check), None)


@dataclass(frozen=True)
class TransformSpan(_Releases):
    """Consecutive releases in which the call ran, and fared the same under each transform."""

    results: tuple[TransformResult, ...]  # Those of the last release. Empty if none was tried.

    def result_under(self, transform: Transform | str) -> TransformResult | None:
        """The result of one transform, or None if it was not tried."""
        named = _transform_named(transform)
        return next((it for it in self.results if it.transform is named), None)


@dataclass(frozen=True)
class ArgumentSpan(_Releases):
    """Consecutive releases in which a failing call is known to run with other arguments."""

    arguments: tuple[str, ...]  # Each is enough, such as `dim=-1`.


@dataclass(frozen=True)
class Span(_Releases):
    """Consecutive releases with the same verdict. `cell` is None if they were not probed."""

    cell: Cell | None  # The cell of the last release.
    checks: tuple[CheckSpan, ...] = ()  # If the call ran: these releases, divided by their checks.
    # If it failed. Not every release was tried with other arguments, so they divide no span.
    works_with: tuple[ArgumentSpan, ...] = ()
    under: tuple[TransformSpan, ...] = ()  # If it ran: these releases, divided by their transforms.

    @property
    def status(self) -> Status | None:
        return self.cell.status if self.cell else None

    @property
    def verdict(self) -> str:
        return verdict(self.cell)


@dataclass(frozen=True)
class History:
    op: str
    key: str
    dtype: str
    engine: str | None  # None for each release's default engine, or if no engine is used.
    spans: tuple[Span, ...]

    def at(self, release: str) -> Status | None:
        """The status in a release such as `2.6`, or None if it was not probed."""
        return next((span.status for span in reversed(self.spans) if span.covers(release)), None)

    def outcome(self, check: Check | str, release: str) -> Outcome | None:
        """The outcome of a check in a release, or None if it was not made there."""
        named, part = _check_named(check), self._checks_at(release)
        result = part.check(named) if part else None
        return result.outcome if result else None

    def caveats(self, release: str) -> list[str] | None:
        """What goes wrong in a release although the call runs, or None if it was not checked."""
        part = self._checks_at(release)
        return part.caveats if part and part.checked else None

    def result_under(self, transform: Transform | str, release: str) -> TransformResult | None:
        """What became of the call under a transform in a release, or None if it was not tried."""
        named = _transform_named(transform)
        parts = (part for span in reversed(self.spans) for part in reversed(span.under))
        part = next((part for part in parts if part.covers(release)), None)
        return part.result_under(named) if part else None

    def outcome_under(self, transform: Transform | str, release: str) -> Outcome | None:
        result = self.result_under(transform, release)
        return result.outcome if result else None

    @property
    def under(self) -> tuple[TransformSpan, ...]:
        """The ranges of releases in which any transform was tried, oldest first."""
        return tuple(part for span in self.spans for part in span.under if part.results)

    def _checks_at(self, release: str) -> CheckSpan | None:
        parts = (part for span in reversed(self.spans) for part in reversed(span.checks))
        return next((part for part in parts if part.covers(release)), None)

    def __str__(self) -> str:
        ranges = "; ".join(map(" ".join, ranges_in_words(self, any(check_results(self)))))
        what = " ".join(filter(None, [self.op, self.key, self.dtype, self.engine]))
        tried = "".join(f". In {part.label}: {in_brief(part.results)}" for part in self.under)
        return f"{what}: {ranges}{tried}"


def _check_named(name: object) -> Check:
    if not isinstance(name, str):
        raise InputError(f"check must be a string, not {type(name).__name__}")
    return parse_check(name)


def _transform_named(name: object) -> Transform:
    if not isinstance(name, str):
        raise InputError(f"transform must be a string, not {type(name).__name__}")
    return parse_transform(name)


def check_results(history: History) -> list[CheckResult]:
    return [it for span in history.spans for part in span.checks for it in part.results]


def ranges_in_words(history: History, with_checks: bool) -> list[tuple[str, str]]:
    """Each range of releases and its verdict, such as `2.6-2.8` and `ok, but no backward`."""
    if not with_checks:
        return [(span.label, _with_ways(span)) for span in history.spans]
    doubts = doubts_from(check_results(history))
    ranges = []
    for span in history.spans:
        notes = [(it, span.verdict + checks_note(it.results, doubts)) for it in span.checks]
        ranges += joined_ranges(notes) or [(span.label, _with_ways(span))]
    return ranges


def _with_ways(span: Span) -> str:
    """Such as `refused, but runs with dim=-1 in 2.14`."""
    if not span.works_with:
        return span.verdict
    newest = span.works_with[-1]
    where = "" if newest.releases == span.releases else f" in {newest.label}"
    return span.verdict + ways_to_run(newest.arguments) + where


def joined_ranges(parts: Iterable[tuple[_Releases, _Text]]) -> list[tuple[str, _Text]]:
    """The label and the text of each run of consecutive parts that read the same."""
    return [
        (_Releases(tuple(name for part, _ in run for name in part.releases)).label, text)
        for text, run in groupby(parts, lambda pair: pair[1])
    ]


def support(
    name: str,
    key: str | None = None,
    dtype: str | None = None,
    torch: str | None = None,
    record: Record | None = None,
) -> list[History]:
    """The recorded history of the operator that a person calls `name`, per key and dtype."""
    record = record or Record()
    known = recorded_releases(record)
    releases = pick_releases([torch], known) if torch else known
    found = record.lookup(
        resolve(name, record.operators()),
        releases,
        keys=[parse_key(key).name] if key else None,
        dtypes=[parse_dtype(dtype)] if dtype else None,
    )
    return histories(found)


def recorded_releases(record: Record) -> list[str]:
    releases = record.releases()
    if not releases:
        raise InputError(
            f"no release is recorded in {record.folder}; run: probe-matrix record VERSION"
        )
    return releases


def histories(results: Results) -> list[History]:
    """Sorted by operator, key and dtype. Each history covers all releases of `results`."""
    release_of = {environment.id: environment.release for environment in results.environments}
    defaults = default_engines(results)
    rows: dict[tuple[str, str, str, str], dict[str, Cell]] = defaultdict(dict)
    for cell in results.cells:
        engine = "" if cell.engine == defaults[cell.environment] else cell.engine or ""
        _keep_best(rows[cell.op, cell.key, cell.dtype, engine], release_of, cell)
    # An engine with its own row may have been the default in some releases. Add those cells too.
    for cell in results.cells:
        if cell.engine and (cell.op, cell.key, cell.dtype, cell.engine) in rows:
            _keep_best(rows[cell.op, cell.key, cell.dtype, cell.engine], release_of, cell)
    line = timeline(release_of.values())
    return [
        History(op, key, dtype, engine or None, spans(rows[op, key, dtype, engine], line))
        for op, key, dtype, engine in sorted(rows, key=_row_order)
    ]


def _keep_best(row: dict[str, Cell], release_of: Mapping[str, str], cell: Cell) -> None:
    release = release_of[cell.environment]
    if release not in row or knowledge(cell) > knowledge(row[release]):
        row[release] = cell


def _row_order(row: tuple[str, str, str, str]) -> tuple[Any, ...]:
    op, key, dtype, engine = row
    return answer_order(op), key_order(key), dtype_order(dtype), engine


def spans(cells: Mapping[str, Cell], line: Sequence[str]) -> tuple[Span, ...]:
    """Groups consecutive releases of `line` with the same verdict. `cells` is keyed by release."""
    runs = (tuple(run) for _, run in groupby(line, lambda release: Gist.of(cells.get(release))))
    return tuple(
        Span(
            run,
            cells.get(run[-1]),
            _check_spans(cells, run),
            _argument_spans(cells, run),
            _transform_spans(cells, run),
        )
        for run in runs
    )


def _argument_spans(
    cells: Mapping[str, Cell], releases: tuple[str, ...]
) -> tuple[ArgumentSpan, ...]:
    if releases[0] not in cells:
        return ()
    runs = groupby(releases, lambda release: cells[release].works_with)
    return tuple(ArgumentSpan(tuple(run), arguments) for arguments, run in runs if arguments)


def _check_spans(cells: Mapping[str, Cell], releases: tuple[str, ...]) -> tuple[CheckSpan, ...]:
    if releases[0] not in cells or cells[releases[0]].status is not Status.OK:
        return ()

    runs = (tuple(run) for _, run in groupby(releases, lambda it: _findings(cells[it].checks)))
    return tuple(CheckSpan(run, cells[run[-1]].checks) for run in runs)


def _transform_spans(
    cells: Mapping[str, Cell], releases: tuple[str, ...]
) -> tuple[TransformSpan, ...]:
    if releases[0] not in cells or cells[releases[0]].status is not Status.OK:
        return ()

    def fate(release: str) -> list[tuple[object, ...]]:
        """An error's words, and any numbers, may differ within a span."""
        results = cells[release].under
        return [(it.transform, it.outcome, it.reason, it.stage, it.failed_op) for it in results]

    runs = (tuple(run) for _, run in groupby(releases, fate))
    return tuple(TransformSpan(run, cells[run[-1]].under) for run in runs)


@lru_cache(maxsize=1024)
def _findings(results: tuple[CheckResult, ...]) -> tuple[object, ...]:
    """All that a table says of these checks. An error's words, and any numbers, may differ."""
    found: list[object] = []
    for it in results:
        compared = agreement(it) if it.outcome is Outcome.PASSED else None
        found += it.check, it.outcome, it.edition, it.independent, it.excuse, it.arguments, compared
    return tuple(found)


class Gist(NamedTuple):
    """The part of a cell that a table of releases shows. Releases with the same one share a row."""

    status: Status | None = None  # None where nothing was probed.
    fallback: Fallback | None = None
    kernel: Kernel | None = None
    inner_op: str | None = None
    evidence: Evidence | None = None  # Set only if the status could look like an executed one.

    @classmethod
    def of(cls, cell: Cell | None) -> Gist:
        if cell is None:
            return cls()
        inner_op = None if cell.failed_op == cell.op else cell.failed_op
        fields = cell.status, cell.evidence, cell.fallback, cell.kernel, inner_op
        if fields not in _GISTS:
            _GISTS[fields] = cls._made(cell, inner_op)
        return _GISTS[fields]

    @classmethod
    def _made(cls, cell: Cell, inner_op: str | None) -> Gist:
        if cell.fallback:
            return cls(Status.OK, cell.fallback)
        if cell.is_accepted:
            return cls(cell.status, evidence=cell.evidence)
        if cell.status is Status.REGISTERED:
            declared = cell.evidence if cell.evidence is Evidence.DECLARED else None
            return cls(cell.status, kernel=cell.kernel or Kernel.OWN, evidence=declared)
        if cell.status is not Status.NO_KERNEL:
            is_by_dtype = Method.of(cell) in BY_DTYPE
            return cls(cell.status, evidence=cell.evidence if is_by_dtype else None)
        return cls(
            cell.status,
            inner_op=inner_op,
            evidence=None if cell.evidence is Evidence.EXECUTED else cell.evidence,
        )

    @property
    def is_accepted(self) -> bool:
        return self.status is Status.REGISTERED and self.evidence is Evidence.DRY_RUN


# By the fields that decide them. A table has thousands of cells, and few gists.
_GISTS: dict[tuple[object, ...], Gist] = {}


def verdict(cell: Cell | None) -> str:
    """A cell in a few words, such as `no-kernel in aten::add.out (inferred)`."""
    return _in_words(Gist.of(cell))


@lru_cache(maxsize=4096)
def _in_words(gist: Gist) -> str:
    text = _KERNEL_WORDS.get(gist.kernel) or str(gist.status or "not probed")
    if gist.is_accepted:
        text = "accepted"
    text += " (CPU fallback)" if gist.fallback else ""
    text += f" in {gist.inner_op}" if gist.inner_op is not None else ""
    return f"{text} ({gist.evidence})" if gist.evidence else text

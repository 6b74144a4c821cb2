"""Finds where the record has an answer about transforms: in which release, and for which calls.

The newest release may have none, and an `aten::` overload has none of its own. A question about
either leads on to what was tried.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.results import Results
from probe_matrix.core.versions import pick_releases
from probe_matrix.lookup.names import Selection, is_pattern, resolve
from probe_matrix.lookup.support import recorded_releases
from probe_matrix.store.index import NAME as INDEX
from probe_matrix.store.index import RecordIndex
from probe_matrix.store.record import Record
from probe_matrix.store.transform_scope import TransformScope, transform_scope

_REACHERS_SHOWN = 5


class RecordedScopes:
    """The scope of each recorded release. One that the index lacks is read whole, and only once."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._index = RecordIndex(record.folder) if (record.folder / INDEX).is_file() else None
        self._scopes: dict[str, TransformScope] = {}

    def of(self, release: str) -> TransformScope:
        if release not in self._scopes:
            if self._index and release in self._index.outlines:
                self._scopes[release] = self._index.transform_scope(release)
            else:
                self._scopes[release] = scope_of(self._record.load(release))
        return self._scopes[release]

    def newest(
        self, releases: Sequence[str], selection: Selection, ops: Collection[str] | None = None
    ) -> str | None:
        """The last of `releases` that tried a selected transform, and tried any on one of `ops`."""
        for release in reversed(releases):
            scope = self.of(release)
            has_ops = ops is None or not set(ops).isdisjoint(scope.ops)
            if has_ops and selected_places(scope, selection):
                return release
        return None


def scope_of(results: Results) -> TransformScope:
    schemas = {op: schema for own in results.schemas.values() for op, schema in own.items()}
    return transform_scope(results.cells, schemas)


def selected_places(scope: TransformScope, selection: Selection) -> list[tuple[str, str]]:
    """The selected keys and dtypes on which a selected transform was tried."""
    return [
        (key, dtype)
        for transform, key, dtype in scope.places
        if transform in (selection.transforms or ())
        and (selection.keys is None or key in selection.keys)
        and (selection.dtypes is None or dtype in selection.dtypes)
    ]


class StandIns(NamedTuple):
    """The Python calls that answer in the place of overloads which have no result of their own."""

    overloads: Sequence[str] = ()
    binders: Sequence[str] = ()
    reachers: Sequence[str] = ()
    left_out: int = 0  # How many more calls reach them.

    @property
    def calls(self) -> list[str]:
        return [*self.binders, *self.reachers]


def stand_ins(overloads: Sequence[str], scope: TransformScope, wants_all: bool) -> StandIns:
    """A call that only reaches an overload may fail for another one, so it is the second choice."""
    tried = set(scope.ops)
    lacking = [op for op in overloads if op not in tried]
    binders = dict.fromkeys(call for op in lacking for call in scope.binders.get(op, ()))
    reaching = (call for op in lacking for call in scope.reachers.get(op, ()))
    reachers = [call for call in dict.fromkeys(reaching) if call not in binders]
    if wants_all:
        shown = reachers
    elif binders:
        shown = []
    else:
        shown = reachers[:_REACHERS_SHOWN]
    return StandIns(lacking, list(binders), shown, len(reachers) - len(shown))


@dataclass(frozen=True)
class TransformQuestion:
    names: Sequence[str]  # As they were typed. With none, it is about every call.
    selection: Selection
    torch: Sequence[str] = ()  # Releases and ranges, as they were typed.
    wants_all: bool = False  # Every call that reaches an overload, and not only the first few.

    @property
    def is_list(self) -> bool:
        return all(map(is_pattern, self.names))


@dataclass(frozen=True)
class TransformLookup:
    found: Results  # The cells that were asked about, whatever became of them.
    # The calls and overloads that the names mean, less the overloads that only share a call's name.
    asked: Collection[str]
    stand_ins: StandIns
    # If `found` has no result: the newest release that tried these transforms, and where it did.
    elsewhere: tuple[str, TransformScope] | None = None


def search_record(record: Record, question: TransformQuestion) -> TransformLookup:
    """A name is answered for every release, and a list for the newest release that can answer."""
    recorded, scopes = recorded_releases(record), RecordedScopes(record)
    selection = question.selection
    anywhere = Selection(transforms=selection.transforms)
    releases = pick_releases(question.torch, recorded) or recorded
    asked, overloads = _resolved(question.names, record.operators())

    others = StandIns()
    if overloads:
        tried_in = scopes.newest(releases, anywhere) or scopes.newest(recorded, anywhere)
        if tried_in:
            others = stand_ins(overloads, scopes.of(tried_in), question.wants_all)
    ops = {*asked, *others.calls}

    if question.is_list and not question.torch:
        releases = [scopes.newest(recorded, selection, ops or None) or recorded[-1]]
    keys: Collection[str] | None = selection.keys
    dtypes: Collection[str] | None = selection.dtypes
    if not question.names:
        ops = {op for release in releases for op in scopes.of(release).ops}
        places = [it for name in releases for it in selected_places(scopes.of(name), selection)]
        keys, dtypes = {key for key, _ in places}, {dtype for _, dtype in places}
    found = record.lookup(ops, releases, keys, dtypes)

    elsewhere = None
    if not any(map(replace(selection, outcomes=None, statuses=None).holds, found.cells)):
        tried_in = scopes.newest(recorded, anywhere, ops) or scopes.newest(recorded, anywhere)
        if tried_in:
            elsewhere = tried_in, scopes.of(tried_in)
    return TransformLookup(found, asked, others, elsewhere)


def search_results(results: Results, question: TransformQuestion) -> TransformLookup:
    known = {cell.op for cell in results.cells}
    asked, overloads = _resolved(question.names, known)
    others = stand_ins(overloads, scope_of(results), question.wants_all)
    ops = frozenset([*asked, *others.calls] if question.names else known)

    releases = [environment.release for environment in results.environments]
    releases = pick_releases(question.torch, releases) or releases
    environments = [each for each in results.environments if each.release in releases]
    ids = {environment.id for environment in environments}
    places = replace(question.selection.whatever_happened(), ops=ops)
    cells = [cell for cell in results.cells if cell.environment in ids and places.holds(cell)]
    found = replace(results, environments=environments, cells=cells)
    return TransformLookup(found, asked, others)


def _resolved(names: Sequence[str], known: Collection[str]) -> tuple[list[str], list[str]]:
    """What the names mean, and among that the overloads. A Python call needs no overload's help."""
    asked: list[str] = []
    for name in names:
        meant = resolve(name, known)
        asked += [op for op in meant if is_python_call(op)] or meant
    asked = list(dict.fromkeys(asked))
    return asked, [op for op in asked if not is_python_call(op)]

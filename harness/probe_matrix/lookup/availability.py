"""Whether an operator runs, fails or is absent in each release, whatever the dtype or engine.

Only some releases may have had a dry run, so there are two readings of a history. One has all that
is known of each release. The other, `comparable_states`, has only what every method can tell, and
is the one in which a change is a change in PyTorch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from probe_matrix.core.cell import Cell
from probe_matrix.core.dtypes import DTYPES
from probe_matrix.core.keys import key_order
from probe_matrix.core.results import Results
from probe_matrix.core.status import FAILURES, Kernel, Status, Word
from probe_matrix.lookup.method import BY_DTYPE, Method, is_promising, lacks_kernel
from probe_matrix.store.record import Record


class Availability(Word):
    """Ordered best first. If several dtypes or engines were probed, the best result counts."""

    RUNS = "runs"
    ACCEPTED = "accepted"  # By a dry run.
    TESTED = "tested"  # PyTorch's own tests list it.
    REGISTERED = "registered"  # The key has its own kernel, but no device was available.
    FAILS = "fails"
    UNKNOWN = "unknown"
    # These two are about one dtype, so they speak for the key only if every dtype agrees.
    REJECTED = "rejected"  # By a dry run, though not for want of the operator's own kernel.
    UNSUPPORTED = "unsupported"  # So PyTorch's own tests say.
    ABSENT = "absent"


_BEST_FIRST = tuple(Availability)
PROMISING = (Availability.ACCEPTED, Availability.TESTED)
TURNED_DOWN = (Availability.REJECTED, Availability.UNSUPPORTED)


class AvailabilityRange(NamedTuple):
    state: Availability
    first: str
    last: str


class PromisingDtypes(NamedTuple):
    """The dtypes with which a call should work on a key, going by one release."""

    key: str
    release: str
    state: Availability  # One of `PROMISING`.
    dtypes: tuple[str, ...]


def availability_now(ops: Iterable[str], key: str, record: Record) -> dict[str, Availability]:
    cells: dict[str, list[Cell]] = defaultdict(list)
    for cell in record.on_key(set(ops), key, record.releases()[-1]):
        cells[cell.op].append(cell)
    return {op: best_availability(own) for op, own in cells.items()}


def dtypes_that_run(cells: list[Cell], key: str | None) -> tuple[str, ...]:
    running = {cell.dtype for cell in cells if cell.key == key and cell.status is Status.OK}
    return tuple(dtype for dtype in DTYPES if dtype in running)


def promising_dtypes(
    cells: Mapping[str, Sequence[Cell]], releases: Sequence[str], key: str
) -> PromisingDtypes | None:
    """From the last of `releases` that tells dtypes apart on `key` without running them."""
    for release in reversed(releases):
        told = [it for it in cells[release] if it.key == key and Method.of(it) in BY_DTYPE]
        if told:
            good = {cell.dtype for cell in told if is_promising(cell)}
            dtypes = tuple(dtype for dtype in DTYPES if dtype in good)
            return PromisingDtypes(key, release, best_availability(told), dtypes) if good else None
    return None


def cells_by_release(results: Results) -> dict[str, list[Cell]]:
    release_of = {environment.id: environment.release for environment in results.environments}
    cells: dict[str, list[Cell]] = defaultdict(list)
    for cell in results.cells:
        cells[release_of[cell.environment]].append(cell)
    return cells


def _state(cell: Cell) -> Availability:
    if cell.status is Status.OK:
        return Availability.RUNS
    if cell.is_accepted:
        return Availability.ACCEPTED
    method = Method.of(cell)
    if method is Method.LISTED:
        return Availability.TESTED if is_promising(cell) else Availability.UNSUPPORTED
    if method is Method.DRY_RUN and cell.status in FAILURES and not lacks_kernel(cell):
        return Availability.REJECTED
    if cell.status is Status.REGISTERED and cell.kernel is Kernel.OWN:
        return Availability.REGISTERED
    if cell.status in FAILURES:
        return Availability.FAILS
    return Availability.ABSENT if cell.status is Status.ABSENT else Availability.UNKNOWN


def best_availability(cells: Iterable[Cell]) -> Availability:
    return min(map(_state, cells), key=_BEST_FIRST.index, default=Availability.UNKNOWN)


def is_absent(cells: Sequence[Cell]) -> bool:
    return bool(cells) and all(cell.status is Status.ABSENT for cell in cells)


def comparable_states(cells: Mapping[str, Sequence[Cell]]) -> dict[str, Availability]:
    """By release, oldest first, the state without what only a dry run or PyTorch's tests add.

    A release whose cells do not show what kind of kernel it has is taken to be as the next one, or
    else as the last. See Note [More knowledge is not a change].
    """
    shown = {release: _comparable_state(own) for release, own in cells.items()}
    known = [state for state in shown.values() if state not in (None, Availability.ABSENT)]
    following: Availability | None = known[-1] if known else None
    states = {}
    for release in reversed(shown):
        states[release] = shown[release] or following or Availability.UNKNOWN
        if states[release] is not Availability.ABSENT:
            following = states[release]
    return dict(reversed(states.items()))


def _comparable_state(cells: Sequence[Cell]) -> Availability | None:
    """None if a dry run or PyTorch's tests have taken the place of what the dispatcher says."""
    plain = [it for it in cells if Method.of(it) not in BY_DTYPE or lacks_kernel(it)]
    state = best_availability(plain)
    if state is not Availability.RUNS and any(it.kernel is Kernel.OWN for it in cells):
        return Availability.REGISTERED
    is_silent = state in (Availability.UNKNOWN, Availability.ABSENT)
    return None if is_silent and len(plain) < len(cells) else state


def availability_ranges(states: dict[str, Availability]) -> tuple[AvailabilityRange, ...]:
    runs = ((state, list(names)) for state, names in groupby(states, states.__getitem__))
    return tuple(AvailabilityRange(state, names[0], names[-1]) for state, names in runs)


def where_it_runs(
    cells: dict[str, list[Cell]], releases: tuple[str, ...]
) -> dict[str, AvailabilityRange]:
    by_key: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for name in releases:
        for cell in cells[name]:
            by_key[name, cell.key].append(cell)
    found = {}
    for key in sorted({cell.key for cell in cells[releases[-1]]}, key=key_order):
        on_key = {name: by_key[name, key] for name in releases}
        span = availability_ranges(comparable_states(on_key))[-1]
        if span.state in (Availability.RUNS, Availability.REGISTERED):
            found[key] = span
    return found

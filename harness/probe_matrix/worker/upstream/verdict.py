"""Holds the call of a cell against the lists of PyTorch's tests.

Note [The CPU is the control]
A list is about PyTorch's samples, and a cell is about our call. `sin` is listed for int64, yet
`sin_` fails there. A dtype is left out if a single sample fails, though ours may run. So a list is
believed only where its column for the CPU is right about our call, which we make on the CPU.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Iterable, NamedTuple

from probe_matrix.core.dtypes import FLOATING
from probe_matrix.core.status import Status
from probe_matrix.worker.upstream.calls import CallNode, View
from probe_matrix.worker.upstream.lists import DeviceLists, Mention, Standing


class Ground(Enum):
    """Why a call has its standing."""

    ENTRY = auto()  # The samples of one entry make this very call.
    PARTS = auto()  # The tests run each operator that the call ends in.
    LACKING = auto()  # The call makes a tensor of a dtype that the device lacks.


class Listing(NamedTuple):
    """What the lists say of a call."""

    standing: Standing
    ground: Ground
    entry: str = ""
    op: str = ""  # The operator that is unsupported.
    like_cpu: bool = True
    doubted: str = ""  # For a tested call, an entry that ends in the same operator and fails.

    def passes_control(self, dtype: str, on_cpu: Status) -> bool:
        """See Note [The CPU is the control]."""
        if self.standing is Standing.TESTED:
            # In another dtype, our call may fail for its own reason, such as a layer's weights.
            only_cpu_lacks_it = not self.like_cpu and dtype in FLOATING
            return on_cpu is Status.OK or (on_cpu is Status.REFUSED and only_cpu_lacks_it)
        if self.standing is Standing.UNSUPPORTED:
            return on_cpu is Status.REFUSED or (on_cpu is Status.OK and not self.like_cpu)
        return True


def listing_of(calls: tuple[CallNode, ...], lists: DeviceLists, view: View) -> Listing | None:
    if not calls:
        return None
    listing = _unsupported(calls, lists, view)
    if listing:
        return listing
    objection = _objection(calls, lists)
    listing = None if objection and objection.is_direct else _tested(calls, lists, view)
    if objection is None:
        return listing
    if listing:
        return listing._replace(doubted=objection.entry)
    return Listing(Standing.DOUBTED, Ground.ENTRY, objection.entry)


def _unsupported(calls: tuple[CallNode, ...], lists: DeviceLists, view: View) -> Listing | None:
    for call in calls:
        # The CPU alone may choose that dtype, so a test of this very call has to fail as well.
        objection = _objection([call], lists)
        needs_lacking = any(dtype in lists.lacking for dtype in call.dtypes)
        if needs_lacking and objection and objection.is_direct:
            return Listing(Standing.UNSUPPORTED, Ground.LACKING, op=call.op, like_cpu=False)
    for call in view.walk(calls):
        against = _mentions(call, lists, Standing.UNSUPPORTED)
        if against and not _mentions(call, lists, Standing.TESTED):
            entry, _, like_cpu, _ = against[0]
            return Listing(Standing.UNSUPPORTED, Ground.ENTRY, entry, call.op, like_cpu)
    return None


def _tested(calls: tuple[CallNode, ...], lists: DeviceLists, view: View) -> Listing | None:
    """Every kernel that the call ends in is tested with its dtypes, and so is the way there."""
    if not all(_mentions(call, lists, Standing.TESTED) for call in view.ends(calls)):
        return None
    like_cpu = True
    for call in calls:
        found = _mentions(call, lists, Standing.TESTED)
        if found:
            like_cpu = like_cpu and any(it.like_cpu for it in found)
            continue
        # An alias or an in-place form is tested in one dtype, and does the same in the others.
        ends = view.ends([call])
        branches = any(view.backend.branches(it.op) for it in ends)
        if call.op not in lists.called or branches or not ends:
            return None
    found = _mentions(calls[0], lists, Standing.TESTED)
    if len(calls) == 1 and found:
        return Listing(Standing.TESTED, Ground.ENTRY, found[0].entry, like_cpu=like_cpu)
    return Listing(Standing.TESTED, Ground.PARTS, like_cpu=like_cpu)


def _objection(calls: Iterable[CallNode], lists: DeviceLists) -> Mention | None:
    """An entry that makes one of these calls, and fails on the device though not on the CPU."""
    found = []
    for call in calls:
        doubts = [it for it in _mentions(call, lists, Standing.DOUBTED) if it.like_cpu]
        refusals = [it for it in _mentions(call, lists, Standing.UNSUPPORTED) if not it.like_cpu]
        # `mean` has a test of its own, so it is not why a pooling that calls it fails.
        is_cleared = any(it.is_direct for it in _mentions(call, lists, Standing.TESTED))
        found += [it for it in (*refusals, *doubts) if it.is_direct or not is_cleared]
    return max(found, key=lambda it: it.is_direct, default=None)


def _mentions(call: CallNode, lists: DeviceLists, standing: Standing) -> list[Mention]:
    """Those that call the operator directly come first."""
    found = [it for it in lists.mentions.get(call.signature, ()) if it.standing is standing]
    return sorted(found, key=lambda it: not it.is_direct)

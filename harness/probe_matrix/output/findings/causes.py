"""Joins the defects that have one cause, and puts the most public call of each first.

Two defects are joined only if their calls are related and they go wrong alike. Alike is: in the
same check and the same way, and with the same inputs, arguments or numbers. Related are the
variants and dtypes of one operator, and a call and a kernel that it ends in. Equal numbers alone
join nothing, since most checks give every operator the same inputs.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.checks.registry import Check
from probe_matrix.core.keys import key_order
from probe_matrix.core.opnames import base_name, is_private, is_python_call, split_op
from probe_matrix.core.outcomes import Difference
from probe_matrix.output.findings.defects import Defect

# A results file may lack a schema, or contain a malformed one.
_UNREADABLE = (LookupError, ValueError, TypeError, AttributeError)
_VARIANT_MARKS = re.compile(r"(?<=::)_foreach_|(?<!_)_$|_functional$|(?<=::__)i(?=\w+__$)")
_DIFFER_ONLY_IN_SIZE = (Check.VALUES, Check.LARGE)


class SameCause(NamedTuple):
    defects: list[Defect]  # The most public first.
    origin: Defect  # The one whose kernel the others end in, as far as that is known.
    is_public: bool


class _Traits(NamedTuple):
    """What is compared of one defect."""

    family: str  # One name for an operator's variants, and for the Python calls that bind them.
    symptom: Hashable  # Its check, and how that ended.
    circumstances: frozenset[Hashable]  # Two defects have to have one of these in common.
    like: str | None  # The overload that a Python call stands for.
    ends_in: tuple[str, ...]
    is_private: bool


def by_cause(
    defects: Sequence[Defect], planner: CallPlanner, reaches: Mapping[str, tuple[str, ...]]
) -> list[SameCause]:
    """`reaches` has what each composite ends in. Those with a public call come first."""
    traits = [_traits_of(it, planner, reaches) for it in defects]
    sources = _sources(defects, traits)
    _join_variants(defects, traits, sources)
    groups: dict[int, list[int]] = defaultdict(list)
    for place in range(len(defects)):
        groups[_root(sources, place)].append(place)

    causes = []
    for root, places in groups.items():
        family = traits[root].family
        places.sort(key=lambda it: _prominence(defects[it], traits[it], family))
        of_kernel = (it for it in places if not is_python_call(defects[it].cell.op))
        origin = next((it for it in of_kernel if traits[it].family == family), root)
        is_public = not traits[places[0]].is_private
        causes.append(SameCause([defects[it] for it in places], defects[origin], is_public))
    return sorted(causes, key=_order)


def _order(cause: SameCause) -> tuple[object, ...]:
    cell = cause.defects[0].cell
    return not cause.is_public, key_order(cell.key), split_op(cell.op)[1].lower(), cell.order


def _prominence(defect: Defect, traits: _Traits, family: str) -> tuple[object, ...]:
    """Among equally public calls, the plainest one that is closest to the kernel."""
    cell = defect.cell
    return (
        traits.is_private,
        not is_python_call(cell.op),
        key_order(cell.key),
        traits.family != family,
        cell.dtype != cell.id.target.key.default_dtype,
        len(cell.op),
        cell.order,
    )


def _traits_of(
    defect: Defect, planner: CallPlanner, reaches: Mapping[str, tuple[str, ...]]
) -> _Traits:
    cell, result, under = defect
    private, like = is_private(cell.op), None
    with suppress(*_UNREADABLE):
        like = planner.schema_index[cell.op].like
        if not is_python_call(cell.op):
            private = planner.check_rules(cell.op, cell.id.target).private
    ends_in = cell.reaches or reaches.get(cell.op, ())
    family = _family(like or cell.op)

    if result is None:
        symptom: Hashable = cell.status, cell.signal
        if under:
            symptom = under.transform, under.reason, under.stage
        return _Traits(family, symptom, frozenset([None]), like, ends_in, private)
    mismatch = defect.mismatch
    # Without a part that differs, there is a signal or an error, whose numbers are sizes.
    how = mismatch.aspect if mismatch else re.sub(r"^with .*?: |\d+", "", result.message or "")
    trial = None if result.check in _DIFFER_ONLY_IN_SIZE else result.trial
    circumstances: set[Hashable] = {("trial", trial), *result.arguments}
    if numbers := _numbers(defect):
        circumstances.add(numbers)
    symptom = result.check, result.reason, how
    return _Traits(family, symptom, frozenset(circumstances), like, ends_in, private)


def _family(op: str) -> str:
    """`aten::add` for `aten::_foreach_add_.List`, and `add` for `torch.add` and `Tensor.add_`."""
    name = split_op(op)[1] if is_python_call(op) else base_name(op)
    return _VARIANT_MARKS.sub("", name)


def _are_alike(one: _Traits, other: _Traits) -> bool:
    return one.symptom == other.symptom and not one.circumstances.isdisjoint(other.circumstances)


def _sources(defects: Sequence[Defect], traits: Sequence[_Traits]) -> dict[int, int]:
    """For a defect that only passes on another one, that one.

    Each has one source at most, so a composite of two faulty kernels does not make them one.
    """
    by_call: dict[tuple[str, str], list[int]] = defaultdict(list)
    for place, defect in enumerate(defects):
        by_call[defect.cell.op, defect.cell.key].append(place)

    def candidates(place: int) -> Iterator[int]:
        defect, own = defects[place], traits[place]
        cell = defect.cell
        on_cpu = by_call.get((cell.op, "CPU"), ()) if cell.key != "CPU" else ()
        yield from (it for it in on_cpu if _passes_on(defect, defects[it]))
        for op in filter(None, (own.like, *own.ends_in)):
            inner = by_call.get((op, cell.key), ()) if op != cell.op else ()
            yield from (it for it in inner if _are_alike(own, traits[it]))

    def distance(place: int, other: int) -> tuple[bool, ...]:
        return (
            traits[place].family != traits[other].family,
            defects[place].difference != defects[other].difference,
            defects[place].cell.dtype != defects[other].cell.dtype,
        )

    sources: dict[int, int] = {}
    for place in range(len(defects)):
        source = min(candidates(place), key=partial(distance, place), default=None)
        if source is not None and _root(sources, source) != place:
            sources[place] = source
    return sources


def _passes_on(defect: Defect, on_cpu: Defect) -> bool:
    """Whether another key gives the wrong result that the same call has on dense CPU tensors."""
    if not (defect.result and on_cpu.result and defect.mismatch and on_cpu.mismatch):
        return False
    is_same_check = on_cpu.result.check is defect.result.check
    if defect.mismatch.is_shared:  # A wrong `values` stands for the CPU's other checks.
        return is_same_check or on_cpu.result.check is Check.VALUES
    numbers = _numbers(defect)
    return is_same_check and numbers is not None and numbers == _numbers(on_cpu)


def _numbers(defect: Defect) -> Difference | None:
    difference = defect.difference
    return difference if difference and difference.largest is not None else None


def _join_variants(
    defects: Sequence[Defect], traits: Sequence[_Traits], sources: dict[int, int]
) -> None:
    """Gives a defect without a source one of its family that is alike, or else of its aliases."""
    families: dict[Hashable, list[int]] = defaultdict(list)
    aliases: dict[Hashable, list[int]] = defaultdict(list)
    for place, (defect, own) in enumerate(zip(defects, traits, strict=True)):
        families[defect.cell.key, own.symptom, own.family].append(place)
        if own.ends_in:  # Calls that end in the very same kernels, and get no other numbers.
            aliases[defect.cell.key, own.symptom, own.ends_in, _numbers(defect)].append(place)
    for places in (*families.values(), *aliases.values()):
        for place in places:
            root = _root(sources, place)
            if (
                traits[root].family != traits[place].family
                or defects[root].cell.key != defects[place].cell.key
            ):
                continue  # Its cause is known to be elsewhere.
            alike = (it for it in places if _are_alike(traits[place], traits[it]))
            source = next((it for it in alike if _root(sources, it) != root), None)
            if source is not None:
                sources[root] = source


def _root(sources: Mapping[int, int], place: int) -> int:
    while place in sources:
        place = sources[place]
    return place

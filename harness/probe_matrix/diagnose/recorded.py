"""Looks up an error in the record: where its operator runs, and whether an upgrade helps."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import key_named, key_order
from probe_matrix.core.opnames import base_name, split_op
from probe_matrix.core.versions import major_minor
from probe_matrix.diagnose.facts import DTYPE_FAMILIES, Symptom, kernel_stem, public_name
from probe_matrix.diagnose.history import ByRelease, FailureHistory, history_of
from probe_matrix.diagnose.kernels import operators_of
from probe_matrix.diagnose.rulebook import Facts, rulebook
from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.lookup.availability import (
    Availability,
    AvailabilityRange,
    PromisingDtypes,
    availability_ranges,
    best_availability,
    cells_by_release,
    dtypes_that_run,
    is_absent,
    promising_dtypes,
    where_it_runs,
)
from probe_matrix.lookup.names import prominence
from probe_matrix.store.record import Record

QUANTIZED_CPU = "QuantizedCPU"


class RecordedFacts(NamedTuple):
    op: str
    key: str | None  # The failing key. It comes from the record if the error names only a kernel.
    history: FailureHistory
    # The keys on which it runs or has a kernel, in the last release that has `op`.
    elsewhere: dict[str, AvailabilityRange]
    dtypes: tuple[str, ...]  # Those that run on `key`, in that same release.
    # What a dry run accepts, or PyTorch tests, on the keys of `key`'s device.
    promising: tuple[PromisingDtypes, ...]
    equivalent: tuple[str, str] | None  # A call of a `quantized::` operator, and since when.
    # The last release in which the failing call is known to run with other arguments, and those.
    works_with: tuple[str, tuple[str, ...]] | None

    def facts(self, symptom: Symptom) -> Facts:
        call, since = self.equivalent or ("", "")
        kernels = symptom.kernel_keys or tuple(self.elsewhere)
        # Where only the dtype was refused, the key itself is among those that have a kernel.
        takes_others = self.dtypes or any(it.key == self.key for it in self.promising)
        has_kernel = symptom.dtype and takes_others and symptom.kind != ErrorKind.NO_KERNEL
        return {
            **self.history.facts(symptom),
            "equivalent": call,
            "equivalent_from": since,
            "kernels": tuple(key for key in kernels if key != symptom.key or has_kernel),
        }


def look_up(symptom: Symptom, record: Record) -> RecordedFacts | None:
    """None for an operator that no recorded release has, and a failure that no cell could show."""
    found = _cells_of(symptom, record) if symptom.is_recorded else None
    if found is None:
        return None
    op, cells = found
    if symptom.kernel and not symptom.key:
        symptom = replace(symptom, key=_key_of_kernel(symptom, cells))
    symptom = with_defaults(symptom)
    releases = tuple(record.releases())
    gone = {name for name in releases if is_absent(cells[name])}
    having = [name for name in releases if cells[name] and name not in gone]
    if not having:
        return None
    here = {name: _on_failing_target(cells[name], symptom) for name in releases}
    return RecordedFacts(
        op,
        symptom.key,
        history_of(symptom, here, gone, having[-1]),
        where_it_runs(cells, releases[: releases.index(having[-1]) + 1]),
        dtypes_that_run(cells[having[-1]], symptom.key),
        _promising(cells, having, symptom),
        _equivalent(symptom, record),
        _works_with(here, symptom, record),
    )


def _works_with(
    here: ByRelease, symptom: Symptom, record: Record
) -> tuple[str, tuple[str, ...]] | None:
    """Goes by the user's own release if that can tell, and otherwise by the newest that can."""
    if symptom.check or symptom.kind == ErrorKind.NO_OPERATOR:
        return None
    usual = key_named(symptom.key).default_dtype if symptom.key else None
    found = {}
    for release, cells in here.items():
        for cell in cells:
            if cell.works_with and cell.dtype == (symptom.dtype or usual):
                found[release] = cell.works_with
    if not found:
        return None
    own = _own_release(symptom, record)
    release = own if own and own in found else list(found)[-1]
    return release, found[release]


def _promising(
    cells: ByRelease, having: list[str], symptom: Symptom
) -> tuple[PromisingDtypes, ...]:
    """Goes by the user's own release if that can tell, and otherwise by the newest that can."""
    if not symptom.key:
        return ()
    own = major_minor(symptom.release) if symptom.release else None
    releases = sorted(having, key=lambda name: major_minor(name) == own)
    device = key_named(symptom.key).device
    keys = {it.key for name in having for it in cells[name] if it.device == device}
    found = (promising_dtypes(cells, releases, key) for key in sorted(keys, key=key_order))
    return tuple(filter(None, found))


def with_defaults(symptom: Symptom) -> Symptom:
    """Fills in the usual key and dtype, where the text leaves them out."""
    if symptom.feature in DTYPE_FAMILIES and not symptom.dtype:
        symptom = replace(symptom, dtype=DTYPE_FAMILIES[symptom.feature][1])
    on_any_device = symptom.check or (symptom.is_about_dtype and symptom.function)
    return replace(symptom, key="CPU") if on_any_device and not symptom.key else symptom


def callers(symptom: Symptom, recorded: RecordedFacts, record: Record) -> tuple[str, list[str]]:
    """A release, and the other overloads whose calls fail in this operator there."""
    release = _own_release(symptom, record) or recorded.history.last_inner_failure
    if not release or not symptom.key:
        return "", []
    return release, record.leading_to(recorded.op, symptom.key, release)


def _own_release(symptom: Symptom, record: Record) -> str | None:
    return record.find(symptom.release) if symptom.release else None


def _cells_of(symptom: Symptom, record: Record) -> tuple[str, dict[str, list[Cell]]] | None:
    if not record.releases():
        return None
    if symptom.op:
        results = record.lookup([symptom.op])
        if not results.cells and "." not in symptom.op:
            # "No such operator" and the oldest wordings leave the overload out.
            results = record.lookup(_overloads([symptom.op], record.operators())[:1])
        return (results.cells[0].op, cells_by_release(results)) if results.cells else None
    if symptom.function:
        name = symptom.function.lower().removeprefix("torch.").replace(".", "_")
        known = record.operators(record.releases()[-1])
        op = next(iter(_overloads([f"aten::{name}", f"quantized::{name}"], known)), None)
    else:
        op = _operator_of_kernel(symptom, record) if symptom.kernel else None
    return (op, cells_by_release(record.lookup([op]))) if op else None


def _overloads(bases: list[str], known: list[str]) -> list[str]:
    starts = tuple(bases)
    found = [op for op in known if op.startswith(starts) and base_name(op) in bases]
    return sorted(found, key=lambda op: (bases.index(base_name(op)), prominence(op)))


def _operator_of_kernel(symptom: Symptom, record: Record) -> str | None:
    """Picks an operator whose recorded error names the kernel."""
    kernel = symptom.kernel or ""
    ops = may_raise(kernel, record.operators(record.releases()[-1]))
    cells = record.lookup(ops, dtypes=[symptom.dtype or ""]).cells if ops else ()
    proven = {cell.op for cell in cells if _names(cell, kernel)}
    return next((op for op in ops if op in proven), None)


def _names(cell: Cell, kernel: str) -> bool:
    """An error may have the kernel's name in two literals, as in `"ceil" "_vml_cpu"`."""
    return kernel in (cell.message or "").replace('" "', "")


def may_raise(kernel: str, known: list[str]) -> list[str]:
    """The overloads whose errors may name a C++ kernel, the likeliest first."""
    words = kernel_stem(kernel).removeprefix("slow_").split("_")
    stems = ["aten::" + "_".join(words[:count]) for count in range(len(words), 0, -1)]
    return _overloads(stems, known)[:12] + operators_of(kernel)


def _key_of_kernel(symptom: Symptom, cells: dict[str, list[Cell]]) -> str | None:
    kernel = symptom.kernel or ""
    naming = [cell for own in cells.values() for cell in own if _names(cell, kernel)]
    # One kernel may refuse both int64 on CPU and quint8 on QuantizedCPU.
    alike = [cell for cell in naming if cell.dtype == symptom.dtype] or naming
    return min({cell.key for cell in alike}, key=key_order, default=None)


def _on_failing_target(cells: list[Cell], symptom: Symptom) -> list[Cell]:
    if symptom.kind == ErrorKind.NO_OPERATOR:
        return cells
    if symptom.is_about_dtype and (symptom.dtype or symptom.kind == ErrorKind.DTYPE):
        return [cell for cell in cells if (cell.key, cell.dtype) == (symptom.key, symptom.dtype)]
    return [cell for cell in cells if cell.key == symptom.key]


def _equivalent(symptom: Symptom, record: Record) -> tuple[str, str] | None:
    if symptom.key != QUANTIZED_CPU or not symptom.op or symptom.check:
        return None
    if symptom.name in rulebook().examples:  # These are called through FloatFunctional instead.
        return None
    op = f"quantized::{public_name(symptom.op)}"
    release = _own_release(symptom, record) or record.releases()[-1]
    if op == symptom.op or op not in record.operators(release):
        return None
    results = record.lookup([op], keys=[QUANTIZED_CPU])
    cells = cells_by_release(results)
    own = (results.schemas.get(it.id, {}) for it in results.environments if it.release == release)
    schema = next((ops[op] for ops in own if op in ops), None)
    names = record.releases()[: record.releases().index(release) + 1]
    return equivalent_call(schema, {name: cells[name] for name in names}) if schema else None


def equivalent_call(schema: str, cells: ByRelease) -> tuple[str, str] | None:
    """A `quantized::` operator's call and since when it runs, if it does in the last release."""
    span = availability_ranges({name: best_availability(own) for name, own in cells.items()})[-1]
    if span.state is not Availability.RUNS:
        return None
    from probe_matrix.calls.schema import parse_schema  # Few errors get this far.

    parsed = parse_schema(schema)
    arguments = [each.name for each in parsed.inputs if not each.has_default]
    arguments = ["qx" if name in ("self", "input") else name for name in arguments]
    return f"{split_op(parsed.op)[1]}({', '.join(arguments)})", span.first


def best_known(callers: list[str], op: str) -> list[str]:
    """Sorts callers: variants of `op`, then common and short public names. Extra overloads last."""

    def rank(caller: str) -> tuple[bool, bool, bool, int, str]:
        namespace, name, overload = split_op(caller)
        hidden = namespace != "aten" or name.startswith("_") or "backward" in name
        kin = public_name(caller) == public_name(op) and not name.startswith("empty")
        common = public_name(caller) in ("add", "mul", "sub", "div", "to", "linear", "conv2d")
        return not kin, not common, hidden, len(name) + 10 * overload.endswith("out"), caller

    first: dict[str, str] = {}
    for caller in sorted(
        callers, key=lambda caller: (not caller.endswith(".Tensor"), rank(caller))
    ):
        first.setdefault(base_name(caller), caller)
    chosen = sorted(first.values(), key=rank)
    return chosen + sorted(set(callers) - set(chosen))

"""The short words that tables use for environments, columns and verdicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from probe_matrix.core.cell import Cell
from probe_matrix.core.dtypes import dtype_order
from probe_matrix.core.keys import key_order
from probe_matrix.core.results import Environment
from probe_matrix.core.status import Evidence, Kernel, Status
from probe_matrix.core.text import one_line
from probe_matrix.lookup.checked import Soundness
from probe_matrix.lookup.method import BY_DTYPE, Method
from probe_matrix.store.transformed import onnx_text, onnx_versions

UNKNOWN, RESOLVED, FALLBACK = "unknown", "resolved", "cpu-fallback"
ACCEPTED, TESTED = "accepted", "tested"
FLAWS = {Soundness.PARTIAL: "(partial)", Soundness.WRONG: "(wrong result)"}
MARKS = {
    Evidence.EXECUTED: "",
    Evidence.DRY_RUN: "+",
    Evidence.DISPATCHER: "*",
    Evidence.INFERRED: "~",
    Evidence.DECLARED: "^",
}
_UNSUPPORTED = "refused^"
MEANINGS = {
    "ok": "the call ran and returned",
    FALLBACK: "the call returned, but the backend ran it, or part of it, on the CPU",
    FLAWS[Soundness.PARTIAL]: "the call ran, but a check failed, such as on another kind of input",
    FLAWS[Soundness.WRONG]: "the call ran, but its result differs from the reference",
    "no-kernel": "the dispatcher found no kernel, for this operator or for one that it calls",
    "refused": "a kernel was reached, and rejected this key, dtype or engine",
    _UNSUPPORTED: "PyTorch's own tests list this dtype as unsupported on the device",
    "crash": "the call killed its process",
    "timeout": "the call did not return in time",
    "absent": "this release has no such operator, key or dtype",
    ACCEPTED: "a dry run's call returned, but no kernel ran; it may still fail on a GPU",
    TESTED: "PyTorch's own tests list the call for this device and dtype; not run here",
    "registered": "the key has a kernel, but there was no device to run it on",
    RESOLVED: "a composite kernel that calls only kernels which the key has; it was not run",
    UNKNOWN: "only a composite kernel is registered, and there was no device to run it on",
    "not-built": "this build has no such backend",
    "not-applicable": "the operator takes no tensor and no device, so no key can be chosen",
    "inconclusive": "no valid call could be made; results.json says why",
    "+": "dry run: called with CUDA tensors and no GPU, so no kernel ran",
    "*": "not executed: read from this build's dispatcher",
    "~": "not executed: inferred from the same call on the CPU",
    "^": "not executed: read from what this release declares for the backend",
}


def word(cell: Cell) -> str:
    if cell.fallback:
        return FALLBACK
    if cell.is_accepted:
        return ACCEPTED
    if cell.kernel is Kernel.TESTED:
        return TESTED
    if cell.kernel is Kernel.RESOLVED:
        return RESOLVED
    return UNKNOWN if cell.kernel is Kernel.COMPOSITE else cell.status.value


def mark(cell: Cell) -> str:
    """The symbol for the evidence, if the status could be mistaken for an executed one."""
    if cell.status in (Status.NO_KERNEL, Status.REGISTERED) or Method.of(cell) in BY_DTYPE:
        return MARKS[cell.evidence]
    return ""


def flaw(cell: Cell) -> str:
    """The word for a call that ran and failed a check."""
    return FLAWS.get(Soundness.of(cell), "") if cell.checks else ""


def legend(
    cells: Iterable[Cell], with_marks: bool = True, with_flaws: bool = True
) -> list[tuple[str, str]]:
    used = set()
    for name, symbol, fault in {(word(cell), mark(cell), flaw(cell)) for cell in cells}:
        used.add(_UNSUPPORTED if name + symbol == _UNSUPPORTED else name)
        if with_marks:
            used.add(symbol)
        if with_flaws:
            used.add(fault)
    spellings = {} if with_marks else {_UNSUPPORTED: "refused (declared)"}
    return [(spellings.get(name, name), text) for name, text in MEANINGS.items() if name in used]


def environment_labels(environments: Sequence[Environment]) -> dict[str, str]:
    """By id, the shortest names that tell the environments apart."""
    namings: list[Callable[[Environment], str]] = [
        lambda it: it.release,
        lambda it: it.torch,
        lambda it: f"{it.torch}-py{it.python.rpartition('.')[0]}",
    ]
    for naming in namings:
        labels = {environment.id: naming(environment) for environment in environments}
        if len(set(labels.values())) == len(labels):
            return labels
    return {it.id: f"{it.torch}#{number}" for number, it in enumerate(environments, 1)}


def describe(environment: Environment) -> str:
    devices = ", ".join(
        " ".join(filter(None, (it.name, it.driver and f"(driver {it.driver})")))
        for it in environment.devices
    )
    engine = f", engine {environment.default_engine}" if environment.default_engine else ""
    machine = " ".join(filter(None, (environment.platform, environment.cpu_capability)))
    where = f"Python {environment.python}, {machine}{engine}"
    onnx = f", {onnx_text(environment)}" if onnx_versions(environment) else ""
    return one_line(f"torch {environment.torch}, {where}, {devices or 'no GPU'}{onnx}")


class TargetNames:
    """Names each (key, dtype, engine), leaving out what all of the key's cells have in common."""

    def __init__(self, cells: Sequence[Cell], environments: Sequence[Environment]) -> None:
        self._defaults = {it.id: it.default_engine for it in environments}
        self._has_other_engine = any(
            cell.engine not in (None, self._defaults[cell.environment]) for cell in cells
        )
        found = sorted({self._of(cell) for cell in cells}, key=_order)
        self._parts = {target: self._name(target, found) for target in found}
        self.names = list(dict.fromkeys(self._parts.values()))

    def name(self, cell: Cell) -> tuple[str, ...]:
        return self._parts[self._of(cell)]

    def engine(self, cell: Cell) -> str:
        """The cell's engine, if the run has others than the defaults."""
        return self._of(cell)[2]

    def _of(self, cell: Cell) -> tuple[str, str, str]:
        # Leave out default engines, so that releases with different defaults share a row.
        return cell.key, cell.dtype, (cell.engine or "") if self._has_other_engine else ""

    @staticmethod
    def _name(target: tuple[str, str, str], found: list[tuple[str, str, str]]) -> tuple[str, ...]:
        key, dtype, engine = target
        usual = all(other[1] in ("float32", "quint8") for other in found)
        return tuple(filter(None, (key, "" if usual else dtype, engine)))


def _order(target: tuple[str, str, str]) -> tuple[object, ...]:
    key, dtype, engine = target
    return key_order(key), dtype_order(dtype), engine

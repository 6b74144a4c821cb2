"""Derives cells for a device that is not present, from the dispatcher or the declarations."""

from __future__ import annotations

from typing import Any, Iterable, Iterator, Mapping, Sequence

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.code import formula
from probe_matrix.calls.expression import Items
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.core.cell import Cell, CellId, Target
from probe_matrix.core.keys import Key, TensorKind
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.status import Evidence, Kernel, Status
from probe_matrix.core.verdict import CallResult, MissingKernel
from probe_matrix.worker import compat, devices
from probe_matrix.worker.composites import CAN_FOLLOW, CallPath, Trace
from probe_matrix.worker.executor import Executor
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.jobs import Death
from probe_matrix.worker.table import Backend, KernelEntry, dumped_table, kernel_keys
from probe_matrix.worker.upstream.calls import View
from probe_matrix.worker.upstream.cells import Upstream

# From probes/devices.yaml: by section and type of device, a list of operators.
DeviceNotes = Mapping[str, Mapping[str, Sequence[str]]]

# The types of device whose dtypes are read from PyTorch's own tests, if the build lacks them.
_LISTED_DEVICES = ("mps", "xpu")
# Together, these operators have a dispatch table entry for every key that a release has.
_OPS_COVERING_ALL_KEYS = ("aten::conv2d", "aten::q_scale", "aten::add.Tensor", "aten::relu")
_TRIAL_TARGETS = (
    Target("QuantizedCPU", "quint8"),
    Target("CPU"),
    Target("MkldnnCPU"),
    Target("SparseCPU"),
)
_DERIVED = "not run: each operator that the call reaches on the CPU has a kernel for this key"
_UNFOLLOWED = "not run, and the operators that the call reaches on the CPU do not settle it"
# How each kind of missing kernel is known.
_EVIDENCE = {
    CellReason.NOT_IN_DISPATCHER: Evidence.DISPATCHER,
    CellReason.NOT_DECLARED: Evidence.DECLARED,
    CellReason.CALLS_MISSING_KERNEL: Evidence.INFERRED,
    CellReason.FAILS_AS_ON_CPU: Evidence.INFERRED,
}


class Deriver:
    def __init__(
        self, planner: CallPlanner, executor: Executor, isolator: Isolator, notes: DeviceNotes
    ) -> None:
        self._planner, self._executor, self._isolator = planner, executor, isolator
        self._notes = notes
        self._tables_from_errors: dict[str, dict[str, Kernel] | None] = {}
        self._known_keys: set[str] = set()
        absent = [device for device in _LISTED_DEVICES if not devices.is_built(device)]
        self._views = {device: view_of(device, notes) for device in absent}
        self._upstream = Upstream(planner, executor, isolator, self._views)

    def has_key(self, key: Key) -> bool:
        if not self._known_keys:
            self._known_keys = {
                name for op in _OPS_COVERING_ALL_KEYS for name in self._table(op) or ()
            }
        return key.name in self._known_keys

    def derive(self, cell_id: CellId) -> Cell:
        if cell_id.device not in self._views:
            return self._from_kernels(cell_id)
        refusal = self._upstream.without_tensors(cell_id)
        return refusal or self._upstream.amended(self._from_kernels(cell_id))

    def _from_kernels(self, cell_id: CellId) -> Cell:
        op, target = cell_id.op, cell_id.target
        if is_python_call(op):
            return self._python_call(cell_id)
        table = self._table(op)
        if not devices.is_built(cell_id.device):
            return self._declared(cell_id)
        if table is None:
            return self._without_table(cell_id)
        if table.get(cell_id.key) is Kernel.OWN:
            return _registered(cell_id, Kernel.OWN)
        twin_key = _twin_of(target).key_name
        if cell_id.key in table:
            followed = self._followed(cell_id)
            if followed is None and table.get(twin_key) is Kernel.COMPOSITE:
                followed = self._inferred(cell_id)
            return followed or _registered(cell_id, Kernel.COMPOSITE)
        twin = None if twin_key in table else self._twin(op, target)
        if twin and twin.status is Status.OK:
            # Something above the backends, such as autograd, does the work.
            return _registered(cell_id, Kernel.COMPOSITE)
        message = f"the dispatcher has no kernel of {op} for {cell_id.key}"
        missing = _missing(op, cell_id.key, table)
        return _no_kernel(cell_id, CellReason.NOT_IN_DISPATCHER, missing, message)

    def _python_call(self, cell_id: CellId) -> Cell:
        """A Python call has no kernel. It is judged as a composite is, by what it reaches."""
        is_built = devices.is_built(cell_id.device)
        cell = self._followed(cell_id) or (self._inferred(cell_id) if is_built else None)
        cell = cell or _registered(cell_id, Kernel.COMPOSITE)
        if cell.kernel is Kernel.RESOLVED:
            cell = cell._replace(message=_DERIVED, reason=CellReason.FOLLOWED)
        elif cell.status is Status.REGISTERED and cell.reason is not CellReason.BRANCHES:
            cell = cell._replace(message=_UNFOLLOWED, reason=CellReason.UNFOLLOWED)
        return cell._replace(evidence=Evidence.INFERRED if is_built else Evidence.DECLARED)

    def _declared(self, cell_id: CellId) -> Cell:
        op, key = cell_id.op, cell_id.key
        entry = self._backend(cell_id.device).entry(op, key)
        if entry is KernelEntry.UNKNOWN:
            message = (
                f"this build has no {cell_id.device} backend, and its declarations do not say "
                f"whether {key} has a kernel for this operator"
            )
            cell = cell_id.cell(Status.NOT_BUILT, Evidence.DISPATCHER, message=message)
            return cell._replace(reason=CellReason.DECLARATIONS_SILENT)
        if entry is KernelEntry.MISSING:
            message = f"this release declares no kernel of {op} for {key}"
            return _no_kernel(cell_id, CellReason.NOT_DECLARED, _missing(op, key), message)
        if entry is KernelEntry.OWN:
            cell = _registered(cell_id, Kernel.OWN)
        else:
            cell = self._followed(cell_id) or _registered(cell_id, Kernel.COMPOSITE)
        return cell._replace(evidence=Evidence.DECLARED)

    def _followed(self, cell_id: CellId) -> Cell | None:
        """Judges a composite by the operators that it ends in. None if it cannot be followed."""
        backend = self._backend(cell_id.device)
        if not CAN_FOLLOW or not (
            is_python_call(cell_id.op)
            or backend.entry(cell_id.op, cell_id.key) is KernelEntry.COMPOSITE
        ):
            return None
        failure = None
        for path in self._paths(cell_id.op, cell_id.target, backend):
            cell = _judged_by_path(cell_id, path, backend)
            if cell.status is not Status.NO_KERNEL:
                return cell  # As in an executed cell, one call that works is enough.
            failure = failure or cell
        return failure

    def _paths(self, op: str, target: Target, backend: Backend) -> Iterator[CallPath]:
        if backend.branches(op):
            yield CallPath([], False, op)
            return
        twin = self._executor.with_default_engine(op, _twin_of(target))
        found = self._executor.best_program(op, twin) if self._twin(op, target) else None
        if found is None:
            return
        program, made = found
        engine = self._executor.engine_of(made)
        alone = bool(self._planner.op_recipes(op).first("alone"))
        is_alike = made.key.kind is target.key.kind
        for stand_ins in [()] if is_alike else self._planner.carrier_choices(op, target):
            values = Items(tuple(value for name, value in program.given if name in stand_ins))
            trace = Trace(program.compiled(), engine, target.key, backend, formula(values.source()))
            path = self._isolator.run(trace, "trace", alone)
            self._isolator.finish_probe()
            if not isinstance(path, Death):
                yield path

    def _backend(self, device: str) -> Backend:
        return view_of(device, self._notes).backend

    def _inferred(self, cell_id: CellId) -> Cell | None:
        """Infers a composite's status from the missing kernel that its error on the CPU names."""
        key, twin = cell_id.key, self._twin(cell_id.op, cell_id.target)
        missing = twin.missing if twin and twin.status is Status.NO_KERNEL else None
        if not missing or missing.key != _twin_of(cell_id.target).key_name:
            return None
        table = self._table(missing.op) if compat.HAS_TABLE else _listed(twin)
        if table is None or key in table:
            return None
        message = f"on {missing.key} this fails in {missing.op}, which {key} lacks too"
        lacking = _missing(missing.op, key, table)
        return _no_kernel(cell_id, CellReason.FAILS_AS_ON_CPU, lacking, message)

    def _without_table(self, cell_id: CellId) -> Cell:
        """Before 1.7: no call made the dispatcher list its keys, as when one kernel serves all."""
        results = [self._try(cell_id.op, target) for target in _TRIAL_TARGETS]
        reached = [it for it in results if it and it.status is not Status.INCONCLUSIVE]
        if reached:
            inferred = self._inferred(cell_id) if len(reached) == len(results) else None
            return inferred or _registered(cell_id, Kernel.COMPOSITE)
        message = "this release shows its dispatch table only in errors, and none could be provoked"
        return cell_id.cell(
            Status.INCONCLUSIVE, Evidence.DISPATCHER, message=message, reason=CellReason.NO_TABLE
        )

    def _table(self, op: str) -> dict[str, Kernel] | None:
        if not self._planner.has(op):
            return None
        if compat.HAS_TABLE:
            return dumped_table(op)
        if op not in self._tables_from_errors:
            results = (self._try(op, target) for target in _TRIAL_TARGETS)
            own = next((it for it in results if it and it.missing and it.missing.op == op), None)
            self._tables_from_errors[op] = _listed(own)
        return self._tables_from_errors[op]

    def _twin(self, op: str, target: Target) -> CallResult | None:
        return self._try(op, _twin_of(target))

    def _try(self, op: str, target: Target) -> CallResult | None:
        if self._planner.why_not_applicable(op, target) or self._executor.samples.failure(target):
            return None
        try:
            return self._executor.result(op, self._executor.with_default_engine(op, target))
        except NoCall:
            return None


def view_of(device: str, notes: DeviceNotes) -> View:
    branching, undeclared = (
        (*notes[section].get("all", ()), *notes[section].get(device, ()))
        for section in ("branching", "undeclared")
    )
    backend = Backend(not devices.is_built(device), branching, undeclared)
    return View(Key(TensorKind.DENSE, device).name, backend)


def _registered(cell_id: CellId, kernel: Kernel, **details: Any) -> Cell:
    evidence = Evidence.INFERRED if kernel is Kernel.RESOLVED else Evidence.DISPATCHER
    return cell_id.cell(Status.REGISTERED, evidence, kernel=kernel, **details)


def _judged_by_path(cell_id: CellId, path: CallPath, backend: Backend) -> Cell:
    reaches = tuple(sorted({name for name, _ in path.ends})) if path.is_whole else ()
    entries = [backend.entry(*end) for end in path.ends]
    if KernelEntry.MISSING in entries:
        missing = _missing(*path.ends[entries.index(KernelEntry.MISSING)])
        caller = "on the CPU it" if is_python_call(cell_id.op) else "its composite kernel"
        message = f"{caller} calls {missing.op}, which has no kernel for {missing.key}"
        cell = _no_kernel(cell_id, CellReason.CALLS_MISSING_KERNEL, missing, message)
        return cell._replace(reaches=reaches)
    if path.branch:
        why = f"{path.branch} chooses other operators on {cell_id.device} than on the CPU"
        return _registered(cell_id, Kernel.COMPOSITE, message=why, reason=CellReason.BRANCHES)
    is_resolved = path.is_whole and KernelEntry.UNKNOWN not in entries
    return _registered(
        cell_id, Kernel.RESOLVED if is_resolved else Kernel.COMPOSITE, reaches=reaches
    )


def _twin_of(target: Target) -> Target:
    """The same target on the CPU. A CPU key, under `--probe-derive`, gives the dense one."""
    if target.key.device == "cpu":
        return Target(Key(TensorKind.DENSE, "cpu").name, target.plain_dtype)
    return Target(target.key.on("cpu").name, target.dtype)


def _no_kernel(cell_id: CellId, reason: CellReason, missing: MissingKernel, message: str) -> Cell:
    cell = cell_id.cell(
        Status.NO_KERNEL, _EVIDENCE[reason], message=message, kernel_keys=missing.kernel_keys
    )
    return cell._replace(failed_op=missing.op, failed_key=missing.key, reason=reason)


def _missing(op: str, key: str, table: Iterable[str] = ()) -> MissingKernel:
    return MissingKernel(op, key, tuple(kernel_keys(op) if compat.HAS_TABLE else table))


def _listed(result: CallResult | None) -> dict[str, Kernel] | None:
    """The dispatch table that an error lists. Before 1.7 there is no other way to read it."""
    if result is None or result.missing is None:
        return None
    names = [*result.missing.kernel_keys, *compat.unnamed_keys(result.seen.message or "")]
    return dict.fromkeys(names, Kernel.OWN)

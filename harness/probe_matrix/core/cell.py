"""A cell of the matrix: which call it is about, and what is known of that call."""

from __future__ import annotations

from typing import Any, Iterable, Mapping, NamedTuple

from probe_matrix.core.keys import Key, TensorKind, key_named
from probe_matrix.core.opnames import split_op
from probe_matrix.core.outcomes import CheckName, CheckResult, checks_from_json, checks_to_json
from probe_matrix.core.reasons import QUOTING, CellReason
from probe_matrix.core.status import Evidence, Fallback, Fault, Kernel, Status, Word
from probe_matrix.core.transforms import TransformResult, under_from_json, under_to_json

_PACKED_NAMESPACES = ("quantized", "_quantized", "sparse", "torch.ao.nn.quantized")
_PACKED_IN_ATEN = ("quantized_lstm", "quantized_gru")


class Target(NamedTuple):
    """The tensors that an operator is probed with: their key and dtype, and the engine."""

    key_name: str = "CPU"
    dtype: str = "float32"
    engine: str | None = None

    @property
    def key(self) -> Key:
        return key_named(self.key_name)

    @property
    def plain_dtype(self) -> str:
        """The dtype of the dense tensors that accompany the ones under test."""
        return "float32" if self.key.kind is TensorKind.QUANTIZED else self.dtype

    def __str__(self) -> str:
        return "/".join(part for part in self if part)


def uses_engine(op: str, key: Key) -> bool:
    """Whether the quantized engine matters: on the CPU, for quantized tensors or packed weights."""
    if key.device != "cpu" or key.kind not in (TensorKind.DENSE, TensorKind.QUANTIZED):
        return False
    namespace, name, _ = split_op(op)
    packed = namespace in _PACKED_NAMESPACES or name in _PACKED_IN_ATEN
    return key.kind is TensorKind.QUANTIZED or packed


class CellId(NamedTuple):
    """Says which call a cell is about. These are also the first fields of a `Cell`."""

    environment: str
    op: str
    key: str
    device: str
    dtype: str
    engine: str | None

    @property
    def target(self) -> Target:
        return Target(self.key, self.dtype, self.engine)

    def cell(self, status: Status, evidence: Evidence, **details: Any) -> Cell:
        return Cell(*self, status, evidence, **details)


class Cell(NamedTuple):
    """What is known of one call. A tuple, not a dataclass, because the record holds millions."""

    environment: str
    op: str
    key: str
    device: str
    dtype: str
    engine: str | None  # None where the quantized engine plays no part.
    status: Status
    evidence: Evidence
    failed_op: str | None = None
    failed_key: str | None = None
    exception: str | None = None
    message: str | None = None
    kernel_keys: tuple[str, ...] = ()  # The keys on which `failed_op` does have a kernel.
    kernel: Kernel | None = None
    fault: Fault | None = None
    signal: str | None = None
    stderr: str | None = None
    warnings: tuple[str, ...] = ()  # Deprecation warnings of the call itself.
    control: str | None = None  # Where the same recipe succeeded, as `KEY/DTYPE[/ENGINE]`.
    recipe: str | None = None  # A digest of the operator's recipe.
    variant: int = 0  # Which of the recipe's calls gave the verdict.
    fallback: Fallback | None = None
    reaches: tuple[str, ...] = ()  # The overloads that a composite kernel or a Python call ends in.
    reason: CellReason | None = None  # The code of `message`, if that is a sentence of ours.
    checks: tuple[CheckResult, ...] = ()  # What more is known of an `ok` call.
    # What the checks' calls returned, packed by checks/summaries/stored.py. Two runs may differ
    # here by rounding. The record does not keep it.
    summaries: str | None = None
    works_with: tuple[str, ...] = ()  # The arguments with which a failing call runs: `dim=-1`.
    under: tuple[TransformResult, ...] = ()  # How an `ok` call fares when compiled, exported, ...

    def check(self, name: str) -> CheckResult | None:
        """The result of one check, or None if it was not made."""
        return next((it for it in self.checks if it.check == name), None)

    def result_under(self, transform: str) -> TransformResult | None:
        """The result of one transform, or None if it was not tried."""
        return next((it for it in self.under if it.transform == transform), None)

    @property
    def failed_checks(self) -> list[CheckResult]:
        return [it for it in self.checks if it.failed]

    @property
    def faults(self) -> list[CheckResult]:
        """The failed checks, without those that have an excuse."""
        return [it for it in self.checks if it.is_fault]

    @property
    def error(self) -> str:
        """The message, without a doubt of ours in front of it."""
        message = self.message or ""
        return message.partition(": ")[2] if self.reason in QUOTING else message

    @property
    def is_accepted(self) -> bool:
        """Whether the call returned in a dry run. No kernel ran, so it has no result to trust."""
        return self.status is Status.REGISTERED and self.evidence is Evidence.DRY_RUN

    @property
    def is_inferred_failure(self) -> bool:
        """Whether this is a composite that was not run and calls an operator with no kernel."""
        inner = self.evidence is Evidence.DECLARED and self.failed_op not in (None, self.op)
        return self.status is Status.NO_KERNEL and (inner or self.evidence is Evidence.INFERRED)

    @property
    def id(self) -> CellId:
        return tuple.__new__(CellId, self[:_ID_FIELDS])  # Twice as fast as `CellId(...)`.

    @property
    def order(self) -> tuple[str, ...]:
        """The sort key for the order in which results files list cells."""
        return self.environment, self.op, self.key, self.device, self.dtype, self.engine or ""

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values. The fields after `message` are left out while they are empty."""
        data: dict[str, Any] = dict(zip(self._fields[:_ALWAYS_WRITTEN], self))
        data["status"], data["evidence"] = self.status.value, self.evidence.value
        for name, value in zip(self._fields[_ALWAYS_WRITTEN:], self[_ALWAYS_WRITTEN:]):
            if not value:
                continue
            if name == "checks":
                data[name] = checks_to_json(self.checks)
            elif name == "under":
                data[name] = under_to_json(self.under)
            elif isinstance(value, tuple):
                data[name] = list(value)
            else:
                data[name] = getattr(value, "value", value)
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any], checks: Iterable[CheckName]) -> Cell:
        """`checks` are all that there are. It trusts `data`, which a worker wrote."""
        values = {name: data[name] for name in cls._fields if data.get(name) is not None}
        for name, convert in _CONVERTERS.items():
            if name in values:
                values[name] = convert(values[name])
        if "checks" in values:
            values["checks"] = checks_from_json(values["checks"], checks)
        values.setdefault("engine", None)
        return cls(**values)


_ID_FIELDS = len(CellId._fields)
_ALWAYS_WRITTEN = Cell._fields.index("message") + 1
_CONVERTERS: dict[str, Any] = {
    "status": Status,
    "evidence": Evidence,
    "kernel": Kernel,
    "fault": Fault,
    "kernel_keys": tuple,
    "warnings": tuple,
    "fallback": Fallback,
    "reaches": tuple,
    "works_with": tuple,
    "reason": CellReason,
    "under": under_from_json,
}


class Loss(Word):
    """What stopped working while a cell was probed. The cell is then `inconclusive`."""

    WORKER = "worker"
    DEVICE = "device"


class Probed(NamedTuple):
    """A cell on its way from a worker to the controller."""

    cell: Cell
    loss: Loss | None = None

    def to_json(self) -> dict[str, Any]:
        return {**self.cell.to_json(), "loss": self.loss and self.loss.value}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], checks: Iterable[CheckName]) -> Probed:
        return cls(Cell.from_json(data, checks), data["loss"] and Loss(data["loss"]))

"""The enums that describe a cell: its status, the evidence for it, and how the call ended."""

from __future__ import annotations

import re
from enum import Enum

from probe_matrix.core.usage_error import unknown


class Word(str, Enum):
    """An enum that prints and serialises as its value on every supported Python."""

    def __str__(self) -> str:
        return str(self.value)


class Status(Word):
    OK = "ok"
    NO_KERNEL = "no-kernel"
    REFUSED = "refused"
    CRASH = "crash"
    TIMEOUT = "timeout"
    ABSENT = "absent"
    REGISTERED = "registered"
    NOT_BUILT = "not-built"
    NOT_APPLICABLE = "not-applicable"
    INCONCLUSIVE = "inconclusive"


class Evidence(Word):
    EXECUTED = "executed"
    DRY_RUN = "dry-run"  # Called with CUDA tensors, on a runtime that launches no kernel.
    DISPATCHER = "dispatcher"
    INFERRED = "inferred"
    DECLARED = "declared"


class Kernel(Word):
    """The kind of kernel a `registered` cell has. A composite alone does not prove support."""

    OWN = "own"
    RESOLVED = "resolved"  # A composite whose operators all have a kernel for this key.
    COMPOSITE = "composite"
    TESTED = "tested"  # PyTorch's own tests list the call for this device and dtype.


class Fallback(Word):
    """Where a backend ran a call, or a part of it, instead of on its own device."""

    CPU = "cpu"


class Fault(Word):
    """How a probe's process ended, when it did not report back."""

    SIGNAL = "signal"
    EXIT = "exit"
    HANG = "hang"
    MEMORY = "memory"


FAILURES = frozenset({Status.NO_KERNEL, Status.REFUSED, Status.CRASH, Status.TIMEOUT})
NO_VERDICT = frozenset(
    {Status.REGISTERED, Status.NOT_BUILT, Status.NOT_APPLICABLE, Status.INCONCLUSIVE}
)


def parse_status(text: str) -> Status:
    by_letters = {status.value.replace("-", ""): status for status in Status}
    status = by_letters.get(re.sub(r"[-_\s]", "", text.lower()))
    if status is None:
        raise unknown("status", text, [status.value for status in Status])
    return status

"""Why a cell says what it does, wherever its message is a sentence of ours.

Code reads the reason, and only people read the sentence. A cell whose message is PyTorch's own
error has no reason. Those of checks are in `outcomes.py`.
"""

from __future__ import annotations

from probe_matrix.core.status import Word


class CellReason(Word):
    # It is absent.
    NO_OPERATOR = "no-operator"
    NO_KEY = "no-key"
    NO_DTYPE = "no-dtype"
    NO_ENGINE = "no-engine"
    # It is not built.
    NO_BACKEND = "no-backend"
    NO_PACKAGE = "no-package"  # That of a tensor subclass is not installed, or fails to import.
    UNKNOWN_SUBCLASS = "unknown-subclass"
    DECLARATIONS_SILENT = "declarations-silent"
    # It is not applicable.
    TAKES_NO_TENSOR = "takes-no-tensor"
    # It has no kernel, which is known without the call.
    NOT_IN_DISPATCHER = "not-in-dispatcher"
    NOT_DECLARED = "not-declared"
    CALLS_MISSING_KERNEL = "calls-missing-kernel"
    FAILS_AS_ON_CPU = "fails-as-on-cpu"
    # It is registered.
    FOLLOWED = "followed"  # Each operator that the Python call reaches has a kernel.
    UNFOLLOWED = "unfollowed"
    BRANCHES = "branches"  # It chooses other operators on this device than on the CPU.
    DRY_RUN_STOPPED = "dry-run-stopped"
    LISTED_AS_TESTED = "listed-as-tested"
    LISTED_AS_FAILING = "listed-as-failing"
    LISTS_UNREAD = "lists-unread"
    # It is refused.
    LISTED_AS_UNSUPPORTED = "listed-as-unsupported"
    # A dry run read back a result that no kernel wrote. It is registered, or inconclusive.
    READ_BLINDLY = "read-blindly"
    # It is ok, but may have run on the CPU.
    FALLBACK_HIDDEN = "fallback-hidden"
    # Its process died, or was killed. The fields `fault` and `signal` say how.
    FAULT = "fault"
    # It is inconclusive, and no call was made.
    UNLISTED = "unlisted"
    NO_CALL = "no-call"  # The recipes do not suffice, or forbid the call.
    NO_TENSOR = "no-tensor"
    NO_TABLE = "no-table"
    DEVICE_LOST = "device-lost"
    WORKER_LOST = "worker-lost"
    # It is inconclusive after an attempt. See `QUOTING`.
    ARGUMENTS_RAISED = "arguments-raised"
    INVALID_INPUT = "invalid-input"
    NO_CONTROL = "no-control"
    KERNEL_FAULTED = "kernel-faulted"
    MACHINE_FAILED = "machine-failed"
    RUNTIME_FAILED = "runtime-failed"


# With these, the message is our doubt, a colon, and the error that the attempt ended in.
QUOTING = frozenset(
    {
        CellReason.ARGUMENTS_RAISED,
        CellReason.INVALID_INPUT,
        CellReason.NO_CONTROL,
        CellReason.KERNEL_FAULTED,
        CellReason.MACHINE_FAILED,
        CellReason.RUNTIME_FAILED,
    }
)
# With these, an `absent` cell's operator is still there.
LACKING_A_TARGET = frozenset({CellReason.NO_KEY, CellReason.NO_DTYPE, CellReason.NO_ENGINE})

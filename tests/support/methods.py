"""One call on a GPU's key, in each way in which it can be known. None is a measurement."""

from probe_matrix.store.record import Record
from support.results import cell, results

HALF_ERROR = "\"qr_cuda\" not implemented for 'BFloat16'"
_DRY = {"evidence": "dry-run", "recipe": "r1"}
_RAISED = {"exception": "RuntimeError", "message": HALF_ERROR}
WAYS = {
    "ok": {"status": "ok"},
    "refused": {"status": "refused", **_RAISED},
    "lost-worker": {"status": "inconclusive"},
    "absent": {"status": "absent"},
    "not-built": {"status": "not-built"},
    "own": {"status": "registered", "kernel": "own"},
    "resolved": {"status": "registered", "kernel": "resolved", "evidence": "inferred"},
    "composite": {"status": "registered", "kernel": "composite"},
    "missing": {"status": "no-kernel", "evidence": "dispatcher"},
    "inferred": {"status": "no-kernel", "evidence": "inferred", "failed_op": "aten::inner"},
    "declared": {"status": "registered", "kernel": "own", "evidence": "declared"},
    "undeclared": {"status": "no-kernel", "evidence": "declared"},
    "listed": {"status": "registered", "kernel": "tested", "evidence": "declared"},
    "listed-not": {"status": "refused", "evidence": "declared", "message": "not in the lists"},
    "dry-own": {"status": "registered", "kernel": "own", **_DRY},
    "dry-resolved": {"status": "registered", "kernel": "resolved", **_DRY},
    "dry-missing": {"status": "no-kernel", **_DRY},
    "dry-inner": {"status": "no-kernel", "failed_op": "aten::other", **_DRY},
    "dry-refused": {"status": "refused", **_DRY, **_RAISED},
    "dry-crash": {"status": "crash", "fault": "signal", "signal": "SIGSEGV", **_DRY},
    "dry-raised": {"status": "inconclusive", **_DRY, **_RAISED},
    "dry-died": {"status": "inconclusive", "fault": "signal", "signal": "SIGSEGV", **_DRY},
    "dry-other-recipe": {"status": "inconclusive", **_DRY, **_RAISED, "recipe": "r2"},
    "dry-read-back": {"status": "inconclusive", "message": "it read a result", **_DRY},
}


def known(way, op="aten::qr", key="CUDA", dtype="float32", **more):
    found = cell(op, key=key, dtype=dtype, **{**WAYS[way], **more})
    if found.status == "refused":
        return found._replace(failed_op=op, failed_key=key)
    return found


def history(*ways, key="CUDA", dtype="bfloat16"):
    """Results from 2.12 on, one for each way. Where `dtype` is refused, float32 is not.

    In place of a way, a pair gives those of `dtype` and of float32.
    """
    in_float32 = {"dry-refused": "dry-own", "listed-not": "listed"}
    parts = []
    for minor, way in enumerate(ways, 12):
        own, usual = way if isinstance(way, tuple) else (way, in_float32.get(way, way))
        cells = [
            known(own, key=key, dtype=dtype),
            known(usual, key=key),
            known("refused", key="CPU", dtype="float16", message="\"qr_cpu\" has no 'Half'"),
        ]
        parts.append(results(f"2.{minor}.0", *cells, patterns=["aten::*"]))
    return parts


def record_with(folder, parts):
    record = Record(folder)
    for part in parts:
        record.store(part)
    return record


DTYPE_ERROR = f"RuntimeError: {HALF_ERROR}"
NO_KERNEL_ERROR = "Could not run 'aten::qr' with arguments from the 'CUDA' backend."
_NOT_TRIED = "Probably not. It is rejected in a dry run on 2.13.0, and later releases were not"
_KERNEL_FROM = "Probably. It has a kernel from"
# An error, its key, the ways in which releases from 2.12 on are known, and how the advice begins.
UPGRADES = [
    (DTYPE_ERROR, "CUDA", ("own", "dry-refused", "own"), _NOT_TRIED),
    (DTYPE_ERROR, "CUDA", ("own", "dry-refused"), "No. A dry run still rejects it on 2.13.0"),
    (DTYPE_ERROR, "CUDA", ("dry-refused", "dry-own", "own"), "Probably. A dry run accepts it from"),
    (NO_KERNEL_ERROR, "CUDA", ("own", "dry-inner", "own"), _NOT_TRIED),
    (NO_KERNEL_ERROR, "CUDA", ("missing", "dry-inner", "own"), _NOT_TRIED),
    (NO_KERNEL_ERROR, "CUDA", ("missing", "dry-own", "own"), f"{_KERNEL_FROM} 2.13.0"),
    (NO_KERNEL_ERROR, "CUDA", ("missing", "dry-missing", "own"), f"{_KERNEL_FROM} 2.14.0"),
    (NO_KERNEL_ERROR, "CUDA", ("missing", "own", "dry-raised", "own"), f"{_KERNEL_FROM} 2.13.0"),
    (NO_KERNEL_ERROR, "CUDA", ("missing", "own", "dry-own"), f"{_KERNEL_FROM} 2.13.0"),
    (NO_KERNEL_ERROR, "CUDA", ("missing", ("dry-own", "dry-refused")), f"{_KERNEL_FROM} 2.13.0"),
    (NO_KERNEL_ERROR, "CUDA", ("inferred", "dry-resolved"), "Unknown: it is accepted in a dry run"),
    (NO_KERNEL_ERROR, "CUDA", ("missing", "dry-resolved", "missing"), "No. It still fails"),
    (NO_KERNEL_ERROR, "MPS", ("undeclared", "listed", "declared"), f"{_KERNEL_FROM} 2.13.0"),
    (NO_KERNEL_ERROR, "MPS", ("undeclared", "listed"), "Unknown: it is tested by PyTorch on 2.13"),
    (NO_KERNEL_ERROR, "MPS", ("declared", "listed-not", "declared"), "Unknown: it is tested"),
]

"""What `bisect`, `merge`, `envs` and `gpu` print."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from probe_matrix.compare.audit import Audit, Claim
from probe_matrix.core.keys import key_order
from probe_matrix.core.versions import minor_of, version_of
from probe_matrix.envs.cache import cache_root, size_text
from probe_matrix.run.bisection import Bisection, BisectStep, CellFinder, within_one_minor
from probe_matrix.store.merge import Disagreement


def bisection_json(search: Bisection, finder: CellFinder) -> dict[str, Any]:
    old, new = search.last_good.cell, search.first_bad.cell
    return {
        "op": finder.op,
        "key": finder.key.name,
        "dtype": finder.dtype,
        "engine": finder.engine,
        "last_good": search.last_good.release,
        "first_bad": search.first_bad.release,
        "old": old and old.status.value,
        "new": new and new.status.value,
        "message": new and new.message,
        "undecided": [{"release": each.release, "why": str(each)} for each in search.undecided],
    }


def bisection_lines(search: Bisection, finder: CellFinder, patches: bool) -> list[str]:
    good, bad = search.last_good, search.first_bad
    rows = [("last good", good), *(("undecided", each) for each in search.undecided)]
    rows.append(("first bad", bad))
    width = max(len(each.release) for _, each in rows)
    lines = [" ".join(filter(None, [finder.op, finder.key.name, finder.dtype]))]
    lines += [f"  {label}  {each.release:{width}}  {each}{_origin(each)}" for label, each in rows]
    if bad.cell and bad.cell.message:
        lines.append("  " + bad.cell.message.strip().partition("\n")[0].partition(". ")[0])
    if search.undecided:
        lines.append(f"The change came after {good.release}, and no later than {bad.release}.")
    elif not patches and version_of(bad.release).micro > 0 and not within_one_minor(search):
        minor = minor_of(bad.release)
        lines.append(f"Earlier patches of {minor} may have it too; --patches probes them.")
    return lines


def _origin(observation: BisectStep) -> str:
    return (
        "" if observation.cell is None else f"  [{'record' if observation.recorded else 'probed'}]"
    )


def disagreement_json(disagreement: Disagreement, sources: Sequence[str]) -> dict[str, Any]:
    cell = disagreement.kept
    return {
        "environment": cell.environment,
        "op": cell.op,
        "key": cell.key,
        "device": cell.device,
        "dtype": cell.dtype,
        "engine": cell.engine,
        "kept": cell.status.value,
        "verdicts": [
            {"input": sources[position], "status": rival.status.value, "message": rival.message}
            for position, rival in disagreement.verdicts
        ],
    }


def disagreement_text(disagreement: Disagreement, sources: Sequence[str]) -> str:
    cell = disagreement.kept
    axes = ", ".join(filter(None, (cell.key, cell.dtype, cell.engine, cell.environment)))
    lines = [f"executed verdicts disagree: {cell.op} ({axes}); kept {cell.status}"]
    lines += [f"  {rival.status} in {sources[at]}" for at, rival in disagreement.verdicts]
    return "\n".join(lines)


def environments_table(entries: list[dict[str, Any]]) -> str:
    rows = [
        (
            entry["torch"],
            entry["python"] or "",
            entry["state"],
            size_text(entry["bytes"]),
            (entry["last_used"] or "")[:10],
            " ".join(filter(None, [entry["index"], *entry["packages"]])),
        )
        for entry in entries
    ]
    headers = ["torch", "python", "state", "size", "last used", "index and packages"]
    return tabulate(rows, headers, disable_numparse=True)


def environments_summary(entries: list[dict[str, Any]], pruned: bool) -> str:
    counted = [entry for entry in entries if not pruned or entry["state"] == "removed"]
    size = size_text(sum(entry["bytes"] for entry in counted))
    if not pruned:
        return f"{size} in {cache_root()}"
    return (
        f"removed {size} from {cache_root()}\n"
        "uv's cache shares these files; `uv cache clean` frees their space"
    )


def audit_table(audit: Audit) -> str:
    order = sorted(audit.scores, key=lambda it: (key_order(it[0]), list(Claim).index(it[1])))
    rows = [
        [key, claim.value, it.compared, it.right, f"{it.right / it.compared:.1%}", it.ran]
        for key, claim in order
        for it in [audit.scores[key, claim]]
    ]
    headers = ["key", "without the device", "executed", "right", "share", "returned"]
    return tabulate(rows, headers, tablefmt="github")

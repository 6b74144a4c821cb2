"""The warnings of a forecast: why a model may fail there even if each of its operators runs.

Any one of them keeps the verdict from being `runs`.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from probe_matrix.checks.registry import Check
from probe_matrix.compare.causes import what_happens
from probe_matrix.core.keys import key_named
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.text import count
from probe_matrix.tracing.dryrun import Tried
from probe_matrix.tracing.findings import Findings
from probe_matrix.tracing.readings import RecordedRelease
from probe_matrix.tracing.recorded import key_after_move, moves, with_message
from probe_matrix.tracing.tracer.events import Branch, Called, CallSite, Used, packs_weights
from probe_matrix.tracing.tracer.replaying.replies import Fate

_BRANCHES = {
    Branch.IS_CUDA: "asks whether a tensor is on CUDA, so it may make other calls there",
    Branch.AUTOCAST: (
        "asks for CUDA's autocast, which is off without a GPU, so its calls would have other dtypes"
        ' there. To have those tried, check it with torch.autocast("cpu", dtype=...)'
    ),
}


def of_packed_weights(report: Findings, device: str | None) -> list[str]:
    on_cpu = [need for need in report.operators if key_named(need.key).device == "cpu"]
    packed = [need for need in on_cpu if need.packed and moves(need, device)]
    if not packed:
        return []
    if all(packs_weights(need.op) for need in packed):
        return [
            "the script packs quantized weights, as convert does, which was not looked into for"
            f" {device}. Move the model to the CPU before convert"
        ]
    engine = "a CPU engine"
    names = sorted({need.engine for need in packed if need.engine})
    if names:
        engine += f" ({', '.join(names)})"
    return [
        f"the model's weights are packed for {engine}."
        f" Moving the model to {device} does not move them, whatever kernels exist there"
    ]


def of_wrong_values(needs: Sequence[Used], device: str | None, there: RecordedRelease) -> list[str]:
    """An operator that goes wrong on ordinary values may do so on any input."""
    warnings = []
    for need in needs:
        key = key_after_move(need, device)
        values = there.read(need, key).result_of(Check.VALUES)
        if values and values.outcome in (Outcome.WRONG, Outcome.CRASH):
            call = f"our test call of {need.op} on {key} ({need.dtype})"
            warnings.append(with_message(f"{call} {what_happens(values)}", values).rstrip("."))
    return list(dict.fromkeys(warnings))


def of_unseen_calls(
    report: Findings, needs: Sequence[Used], device: str | None, same_release: bool
) -> list[str]:
    """Why the script may need more there than the operators that were seen."""
    warnings = []
    elsewhere = [need for need in needs if moves(need, device) or not same_release]
    subclasses = sorted({need.subclass for need in elsewhere if need.subclass})
    if subclasses:
        warnings.append(
            f"the model uses a tensor subclass ({', '.join(subclasses)}) that implements operators"
            " itself, and the answers below are for plain tensors"
        )
    if device == "cuda":
        for branched in report.kept.branches:
            warnings.append(f"{_code_at(branched.place)} {_BRANCHES[branched.branch]}")
    if report.error:
        warnings.append("the script did not finish, so it may need more operators")
    return list(dict.fromkeys(warnings))


def of_autocast(calls: Sequence[Tried]) -> list[str]:
    """The calls that follow were kept with the dtypes that the CPU's autocast gave them."""
    differing = set()
    for call, reply in calls:
        if reply is None or reply.fate is not Fate.ACCEPTED:
            continue
        if call.returns and reply.returns != call.returns:
            differing.add(call.op)
    if not differing:
        return []
    return [
        f"under CUDA's autocast, the results of {', '.join(sorted(differing))} have other dtypes"
        " than here, so later calls would get other dtypes than were tried"
    ]


def of_tensors_left_behind(calls: Sequence[Called]) -> list[str]:
    """Without a dry run to confirm it, the first call that needs a moved tensor on the CPU."""
    lines = list(dict.fromkeys(_code_at(call.place) for call in calls if call.needs_cpu))
    if not lines:
        return []
    warning = (
        f"{lines[0]} uses a moved tensor together with one that stays on the CPU, or hands it to"
        " NumPy. That fails on any device"
    )
    if len(lines) > 1:
        warning += f", and so may {count(len(lines) - 1, 'more line')}"
    return [warning]


def _code_at(place: CallSite) -> str:
    if place.library_file:
        return f"the code at {os.path.basename(place.library_file)}:{place.library_line}"
    if place.file:
        return f"the code at {os.path.basename(place.file)}:{place.line}"
    return "the script"

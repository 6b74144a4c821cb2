"""Turns the replies of a dry run into answers for the model's operators.

An accepted call is `unknown`, since no kernel ran. So is a call that was not tried, or whose error
may be the stand-in's, unless the record knows that its operator fails.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from probe_matrix.core.keys import key_named
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.text import count, first_line
from probe_matrix.errors.parser import parse_error
from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.tracing.answers import Answer, DryRun, Verdict
from probe_matrix.tracing.dryrun import Tried
from probe_matrix.tracing.tracer.events import Called, CallSite, Obstacle
from probe_matrix.tracing.tracer.replies import Fate, ReplayAnswer

_MAX_MESSAGE = 300
_OBSTACLES = {
    Obstacle.PACKED: "it takes an object that exists only on the CPU, such as packed weights",
    Obstacle.SUBCLASS: "it takes a tensor subclass, which implements operators itself",
    Obstacle.MKLDNN: "it takes an MKL-DNN tensor, which cannot be moved",
    Obstacle.ARGUMENT: "one of its arguments cannot be described to another process",
    Obstacle.TOO_MANY: "the script made too many distinct calls, and the later ones were not kept",
}
_NO_VERDICT = {
    Fate.BLIND: "it failed after it read a result that no kernel wrote",
    Fate.STUCK: "the stand-in for CUDA did not get through it",
    Fate.UNLIKE: "with made-up values it fails on the CPU too",
    Fate.UNSURE: "it fails unless an argument is on the right device, which the check cannot tell",
    Fate.UNMADE: "the call could not be made again",
    Fate.TOO_LARGE: "its arguments are too large",
    Fate.CRASHED: "it crashed on the stand-in for CUDA",
    Fate.HUNG: "it did not return on the stand-in for CUDA",
    Fate.UNREACHED: "the dry run ended before it",
}
_PASSES = ("", "in the backward pass, ", "in a second backward pass, ")


def summary_of(calls: Sequence[Tried]) -> DryRun:
    trials = Counter(each.reply.fate for each in calls if each.reply)
    return DryRun(len(calls), trials[Fate.ACCEPTED], trials[Fate.REJECTED])


def answers_for(calls: Sequence[Tried], recorded: Sequence[Answer]) -> list[Answer]:
    """One for each call. `recorded` has the record's answers for the same operators."""
    failing = {(it.op, it.key, it.dtype): it for it in recorded if it.verdict is Verdict.FAILS}
    answers = []
    # A call with a reservation comes first, and so stands for the others of its operator.
    for each in sorted(calls, key=lambda it: not (it.reply and _reservation(it.reply))):
        answer = _answer(each)
        failure = failing.get((answer.op, answer.key, answer.dtype))
        if failure and _record_knows_better(each, failure):
            answer = failure
        answers.append(answer)
    return answers


def _record_knows_better(tried: Tried, failure: Answer) -> bool:
    fate = tried.reply.fate if tried.reply else None
    if fate is Fate.ACCEPTED:
        return failure.evidence is Evidence.EXECUTED  # A real GPU sees more than a dry run.
    return fate not in (Fate.REJECTED, Fate.UNSURE)


def _answer(tried: Tried) -> Answer:
    call, reply = tried.call, tried.reply
    key = key_named(call.key).on("cuda").name
    answer = Answer(call.op, key, call.dtype, None, Verdict.UNKNOWN, "", call.place)
    if reply is None:
        why = _OBSTACLES[call.obstacle or Obstacle.ARGUMENT]
        return replace(answer, reason=f"not tried: {why}")
    answer = replace(
        answer, evidence=Evidence.DRY_RUN, exception=reply.exception, message=reply.message
    )
    if reply.fate is Fate.ACCEPTED:
        reason = f"the calls returned, and no kernel ran{_reservation(reply)}"
        return replace(answer, status=Status.REGISTERED, reason=reason)
    said = first_line(reply.message, _MAX_MESSAGE)
    if reply.fate is not Fate.REJECTED:
        reason = ": ".join(filter(None, ["no verdict", _NO_VERDICT[reply.fate], said]))
        return replace(answer, status=Status.INCONCLUSIVE, reason=reason)

    parsed = parse_error(reply.message or "")
    status, failed_op, reason = Status.REFUSED, call.op, f"refused: {said}"
    if parsed and parsed.kind is ErrorKind.NO_KERNEL and parsed.op:
        status, failed_op = Status.NO_KERNEL, parsed.op
        reason = "no kernel" if failed_op == call.op else f"no kernel for {failed_op}"
    elif call.needs_cpu and "::" in call.op:
        reason = f"it takes a tensor that stays on the CPU when the model is moved: {said}"
    reason = _PASSES[reply.order] + reason
    return replace(answer, verdict=Verdict.FAILS, reason=reason, status=status, failed_op=failed_op)


def _reservation(reply: ReplayAnswer) -> str:
    if reply.on_host:
        return ". Their integer arguments, such as lengths, have to stay on the CPU"
    if reply.read_blindly:
        return ". They read back what no kernel wrote, so they may take another path on a GPU"
    return ""


def autocast_warnings(calls: Sequence[Tried]) -> list[str]:
    """The calls that follow were kept with the dtypes that the CPU's autocast gave them."""
    differing = {
        each.call.op
        for each in calls
        if each.reply and each.reply.fate is Fate.ACCEPTED
        if each.call.returns and each.reply.returns != each.call.returns
    }
    if not differing:
        return []
    return [
        f"under CUDA's autocast, the results of {', '.join(sorted(differing))} have other dtypes"
        " than here, so later calls would get other dtypes than were tried"
    ]


def left_behind_warnings(calls: Sequence[Called]) -> list[str]:
    """Without a dry run to confirm it, the first call that needs a moved tensor on the CPU."""
    lines = list(dict.fromkeys(line_of(call.place) for call in calls if call.needs_cpu))
    if not lines:
        return []
    more = f", and so may {count(len(lines) - 1, 'more line')}" if len(lines) > 1 else ""
    return [
        f"{lines[0]} uses a moved tensor together with one that stays on the CPU, or hands it to"
        f" NumPy. That fails on any device{more}"
    ]


def line_of(place: CallSite) -> str:
    file, line = place.file, place.line
    if place.library_file:
        file, line = place.library_file, place.library_line
    return f"the code at {os.path.basename(file)}:{line}" if file else "the script"

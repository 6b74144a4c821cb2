"""Turns the replies of a dry run into answers for the model's operators.

An accepted call is `unknown`, since no kernel ran. So is a call that was not tried, or whose error
may be the stand-in's, unless the record knows that its operator fails.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from probe_matrix.core.keys import key_named
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.text import first_line
from probe_matrix.errors.parser import parse_error
from probe_matrix.errors.wordings import ErrorKind
from probe_matrix.tracing.answers import Answer, DryRun, Verdict
from probe_matrix.tracing.dryrun import Tried
from probe_matrix.tracing.tracer.events import Called, ReplayObstacle
from probe_matrix.tracing.tracer.replaying.replies import Fate, ReplayAnswer

_MAX_MESSAGE = 300
_OBSTACLES = {
    ReplayObstacle.PACKED: "it takes an object that exists only on the CPU, such as packed weights",
    ReplayObstacle.SUBCLASS: "it takes a tensor subclass, which implements operators itself",
    ReplayObstacle.MKLDNN: "it takes an MKL-DNN tensor, which cannot be moved",
    ReplayObstacle.ARGUMENT: "one of its arguments cannot be described to another process",
    ReplayObstacle.TOO_MANY: (
        "the script made too many distinct calls, and the later ones were not kept"
    ),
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
_PASSES = ("", "in the backward pass, ", "in a second backward pass, ")  # By order.


def summary_of(calls: Sequence[Tried]) -> DryRun:
    fates = Counter(reply.fate for _, reply in calls if reply)
    return DryRun(len(calls), accepted=fates[Fate.ACCEPTED], rejected=fates[Fate.REJECTED])


def answers_for(calls: Sequence[Tried], recorded: Sequence[Answer]) -> list[Answer]:
    """One for each call. `recorded` has the record's answers for the same operators."""
    failing = {
        (answer.op, answer.key, answer.dtype): answer
        for answer in recorded
        if answer.verdict is Verdict.FAILS
    }
    answers = []
    # A call with a reservation comes first, and so stands for the others of its operator.
    for call, reply in sorted(calls, key=_has_reservation, reverse=True):
        answer = _answer(call, reply)
        failure = failing.get((answer.op, answer.key, answer.dtype))
        if failure and _record_knows_better(reply, failure):
            answer = failure
        answers.append(answer)
    return answers


def _has_reservation(tried: Tried) -> bool:
    return tried.reply is not None and (tried.reply.on_host or tried.reply.read_blindly)


def _record_knows_better(reply: ReplayAnswer | None, failure: Answer) -> bool:
    if reply is None:
        return True
    if reply.fate is Fate.ACCEPTED:
        return failure.evidence is Evidence.EXECUTED  # A real GPU sees more than a dry run.
    return reply.fate not in (Fate.REJECTED, Fate.UNSURE)


def _answer(call: Called, reply: ReplayAnswer | None) -> Answer:
    answer = Answer(
        op=call.op,
        key=key_named(call.key).on("cuda").name,
        dtype=call.dtype,
        engine=None,
        verdict=Verdict.UNKNOWN,
        reason="",
        place=call.place,
    )
    if reply is None:
        why = _OBSTACLES[call.obstacle or ReplayObstacle.ARGUMENT]
        return replace(answer, reason=f"not tried: {why}")

    answer = replace(
        answer, evidence=Evidence.DRY_RUN, exception=reply.exception, message=reply.message
    )
    if reply.fate is Fate.ACCEPTED:
        reason = f"the calls returned, and no kernel ran{_reservation(reply)}"
        return replace(answer, status=Status.REGISTERED, reason=reason)
    if reply.fate is Fate.REJECTED:
        return _rejected(answer, call, reply)
    reason = f"no verdict: {_NO_VERDICT[reply.fate]}"
    if said := first_line(reply.message, _MAX_MESSAGE):
        reason += f": {said}"
    return replace(answer, status=Status.INCONCLUSIVE, reason=reason)


def _rejected(answer: Answer, call: Called, reply: ReplayAnswer) -> Answer:
    said = first_line(reply.message, _MAX_MESSAGE)
    parsed = parse_error(reply.message or "")
    status, failed_op = Status.REFUSED, call.op
    if parsed and parsed.kind is ErrorKind.NO_KERNEL and parsed.op:
        status, failed_op = Status.NO_KERNEL, parsed.op
        reason = "no kernel"
        if failed_op != call.op:
            reason += f" for {failed_op}"
    elif call.needs_cpu and "::" in call.op:
        reason = f"it takes a tensor that stays on the CPU when the model is moved: {said}"
    else:
        reason = f"refused: {said}"
    reason = _PASSES[reply.order] + reason
    return replace(answer, verdict=Verdict.FAILS, reason=reason, status=status, failed_op=failed_op)


def _reservation(reply: ReplayAnswer) -> str:
    if reply.on_host:
        return ". Their integer arguments, such as lengths, have to stay on the CPU"
    if reply.read_blindly:
        return ". They read back what no kernel wrote, so they may take another path on a GPU"
    return ""

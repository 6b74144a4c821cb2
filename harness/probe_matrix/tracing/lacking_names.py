"""Finds the Python names, and the parameters of them, that another release lacks.

`own` is the record's list of names for the script's release, and `other` that for the other one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from probe_matrix.core.status import Status
from probe_matrix.tracing.answers import Answer, Verdict
from probe_matrix.tracing.lacking import Lack
from probe_matrix.tracing.pythonapi import Names
from probe_matrix.tracing.tracer.events import Certainty, Named
from probe_matrix.tracing.tracer.needs.parameters import (
    ANY_PARAMETERS,
    MODULE,
    OPAQUE,
    WITH_METHODS,
    Parameters,
)

_DOUBTS = {
    Certainty.MAYBE: ", but it is not known that your code needs it",
    Certainty.GUARDED: ", but your code may allow for that",
}


def lacking_names(uses: Sequence[Named], own: Names, other: Names) -> Iterator[Answer]:
    """An answer for each use that the other release may not take."""
    guarded = {use.name for use in uses if use.certainty is Certainty.GUARDED}
    for use in uses:
        name = _listed_part(use.name, own)
        lack = _lacking_name(use, name, own, other)
        if lack is None:
            continue
        certainty = use.certainty
        # A layer is called far from the line that asks whether the release has it.
        if name in guarded and name not in other:
            certainty = Certainty.GUARDED
        if lack.verdict is Verdict.FAILS and certainty is not Certainty.RAN:
            lack = Lack(Verdict.UNKNOWN, lack.reason + _DOUBTS[certainty])
        yield Answer(
            op=name,
            key="",
            dtype="",
            engine=None,
            verdict=lack.verdict,
            reason=lack.reason,
            place=use.place,
            status=Status.ABSENT if lack.verdict is Verdict.FAILS else None,
        )


def unless_guarded(answer: Answer, uses: Sequence[Named]) -> Answer:
    """A line that asks what the release has may do something else in one that lacks its call."""
    is_absent = answer.verdict is Verdict.FAILS and answer.status is Status.ABSENT
    if not is_absent or answer.place.library_file:
        return answer
    guarded = [use.place for use in uses if use.certainty is Certainty.GUARDED]
    if (answer.place.file, answer.place.line) not in {(at.file, at.line) for at in guarded}:
        return answer
    reason = answer.reason + _DOUBTS[Certainty.GUARDED]
    return replace(answer, verdict=Verdict.UNKNOWN, reason=reason)


def _listed_part(name: str, own: Names) -> str:
    """`torch.float32` for `torch.float32.itemsize`: the attributes of a value are not listed."""
    parts = name.split(".")
    for length in range(2, len(parts)):
        owner = ".".join(parts[:length])
        if own.get(owner) != MODULE and owner not in WITH_METHODS:
            return owner
    return name


def _lacking_name(use: Named, name: str, own: Names, other: Names) -> Lack | None:
    if name not in own:
        if _is_never_listed(name):
            return None
        return Lack(Verdict.UNKNOWN, "the record lists only torch's common public names")
    if name not in other:
        return Lack(Verdict.FAILS, "that release has no such name")
    here, there = own[name], other[name]
    if name != use.name or here == there or there in (OPAQUE, MODULE):
        return None
    if here in (OPAQUE, MODULE):
        here = ANY_PARAMETERS
    return _lacking_parameter(use, Parameters.parse(here), Parameters.parse(there))


def _is_never_listed(name: str) -> bool:
    last = name.rpartition(".")[2]
    # Operators are judged by their schemas, and every module has such as `__version__`.
    if last in ("ops", "classes") or last.startswith("__"):
        return True
    # A setting, or what was only guessed to be a method of a module.
    return name.startswith(("torch.backends.", "torch.nn.Module."))


def _lacking_parameter(use: Named, here: Parameters, there: Parameters) -> Lack | None:
    for keyword in use.keywords:
        if keyword in there.names:
            continue
        if not there.takes_any_keyword:
            return Lack(Verdict.FAILS, f"that release has no argument {keyword}")
        if keyword in here.names:
            return Lack(Verdict.UNKNOWN, f"that release does not name the argument {keyword}")

    if use.positional > len(there.positional) and not there.takes_any_positional:
        return Lack(Verdict.FAILS, f"that release takes {len(there.positional)} by position")
    for ours, theirs in zip(here.positional[: use.positional], there.positional, strict=False):
        # A parameter that was only renamed is harmless, but not one that has moved.
        if ours != theirs and (ours in there.names or theirs in here.names):
            return Lack(Verdict.UNKNOWN, f"that release takes {theirs} in the place of {ours}")

    missing = sorted(there.required - {*there.positional[: use.positional], *use.keywords})
    if use.is_whole and missing:
        return Lack(Verdict.FAILS, f"that release also wants the argument {missing[0]}")
    fewer = sorted(here.names - there.names)
    if use.is_unpacked and fewer:
        why = f"that release has no argument {', '.join(fewer)}, which * or ** may pass"
        return Lack(Verdict.UNKNOWN, why)
    return None

"""Chooses the causes of a failure, and their remedies."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from probe_matrix.diagnose.facts import Symptom, facts_of
from probe_matrix.diagnose.recorded import RecordedFacts
from probe_matrix.diagnose.rulebook import Facts, fill, holds, rulebook
from probe_matrix.diagnose.transformed import RecordedUnder


@dataclass(frozen=True)
class Cause:
    id: str
    summary: str
    text: str
    tell_apart: str | None = None  # How the user can recognise this cause among several.
    upgrade: str | None = None
    upgrade_helps: bool | None = None
    headline: str | None = None  # Where the error's kind alone would blame the operator.


@dataclass(frozen=True)
class Remedy:
    id: str
    cause: str  # The id of the cause that it fixes.
    text: str
    code: str
    language: str = "python"
    untested: str | None = None  # Why no test runs it.

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


class Advice(NamedTuple):
    causes: tuple[Cause, ...]  # The likely one first; never empty.
    remedies: tuple[Remedy, ...]
    notes: tuple[str, ...] = ()

    @property
    def cause(self) -> str:
        """The text of the cause. If several fit, all of them, with how to tell them apart."""
        if len(self.causes) == 1:
            return self.causes[0].text
        return " Or: ".join(map(described, self.causes))


def described(cause: Cause) -> str:
    """The text of a cause, with how to tell it from the other possible causes."""
    return f"{cause.text} This is it if {cause.tell_apart}." if cause.tell_apart else cause.text


def advice_for(
    symptom: Symptom,
    recorded: RecordedFacts | None = None,
    transformed: RecordedUnder | None = None,
) -> Advice:
    """The other two are what `look_up` and `look_up_transformed` found for the failure."""
    facts = dict(facts_of(symptom))
    for found in (recorded, transformed):
        if found:
            facts.update(found.facts(symptom))
    causes = _causes(facts)
    notes = (fill(note.text, facts) for note in rulebook().notes if holds(note.when, facts))
    return Advice(causes, _remedies(causes, facts), tuple(notes))


def _causes(facts: Facts) -> tuple[Cause, ...]:
    rules = rulebook().causes
    likely = next(rule for rule in rules if holds(rule.when, facts))
    rivals = [rule for rule in rules if rule is not likely and holds(rule.also, facts)]
    return tuple(
        Cause(
            rule.id,
            rule.summary,
            fill(rule.text, facts),
            rule.tell_apart,
            rule.upgrade,
            rule.upgrade_helps,
            rule.headline and fill(rule.headline, facts),
        )
        for rule in [likely, *rivals]
    )


def _remedies(causes: tuple[Cause, ...], facts: Facts) -> tuple[Remedy, ...]:
    found: dict[str, Remedy] = {}
    for cause in causes:
        own = [rule for rule in rulebook().remedies if cause.id in rule.causes]
        for rule in sorted(own, key=lambda rule: not holds(rule.first, facts)):
            if rule.id not in found and holds(rule.when, facts):
                text, code = fill(rule.text, facts), fill(rule.code, facts)
                if rule.on_copy and facts["in_place"] == "yes":
                    text += " " + rulebook().in_place_warning
                found[rule.id] = Remedy(rule.id, cause.id, text, code, rule.language, rule.untested)
    return tuple(found.values())

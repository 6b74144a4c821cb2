"""The causes and remedies in probes/remedies/, and the conditions that choose among them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any, NamedTuple

from probe_matrix.core.locations import PROBES
from probe_matrix.core.usage_error import unknown
from probe_matrix.core.versions import major_minor
from probe_matrix.store.parsed import store_copy, stored_copy

if TYPE_CHECKING:
    from probe_matrix.store.yamlfile import Node

Facts = Mapping[str, str | tuple[str, ...]]

# probes/remedies/causes.yaml says what each one holds.
FACTS = (
    *("kind", "wording", "op", "failed_op", "operator", "namespace", "local_name", "name"),
    *("origin", "key", "layout", "device", "quantized", "dtype", "kernel", "kernels", "clues"),
    *("source", "library", "release", "runs_from", "last_release", "equivalent"),
    *("equivalent_from", "example", "method", "feature", "wants", "dtype_words"),
    *("under", "in_place", "python_op", "recorded", "transformed", "works_on"),
)
_FOLDER = PROBES / "remedies"
CURRENT = "current"
_SINCE = "since"
# Most patterns are plain names, and compiling them all would slow every start.
_NAMES = re.compile(r"[\w:|-]*")
_CAUSE_FIELDS = (
    *("id", "when", "also", "summary", "headline", "text", "tell_apart"),
    *("upgrade", "upgrade_helps"),
)
_SNIPPETS = ("given", "failing", "fixed", "then", "fails_on", "fixed_on")
_REMEDY_FIELDS = (
    *("id", "causes", "when", "first", "on_copy", "text", "code", "language", "untested"),
    *_SNIPPETS,
)


class FactTest(NamedTuple):
    fact: str
    pattern: str
    negated: bool = False

    def holds(self, facts: Facts) -> bool:
        if self.fact == _SINCE:
            return major_minor(str(facts["release"])) >= major_minor(self.pattern)
        value = facts[self.fact]
        values = (value,) if isinstance(value, str) else value
        if _NAMES.fullmatch(self.pattern):
            return any(name in values for name in self.pattern.split("|")) != self.negated
        return any(re.fullmatch(self.pattern, each) for each in values) != self.negated


# A condition is true if all the tests of any one of its entries pass.
Condition = tuple[tuple[FactTest, ...], ...]


def holds(condition: Condition, facts: Facts) -> bool:
    return any(all(test.holds(facts) for test in tests) for tests in condition)


def fill(template: str, facts: Facts) -> str:
    return Template(template).substitute(facts)


class CauseRule(NamedTuple):
    id: str
    when: Condition
    also: Condition
    summary: str
    text: str
    tell_apart: str | None
    upgrade: str | None  # Replaces the record's upgrade advice, which covers only one operator.
    upgrade_helps: bool | None
    headline: str | None  # Replaces the sentence that the error's kind gives.


class RemedyTrial(NamedTuple):
    """The snippets that test a remedy. Each side runs after `given`, in a fresh namespace."""

    given: str
    failing: str
    fixed: str | None  # None where the remedy's own code runs as it is.
    then: str
    fails_on: tuple[str, ...]
    fixed_on: tuple[str, ...]


class RemedyRule(NamedTuple):
    id: str
    causes: tuple[str, ...]
    when: Condition
    text: str
    code: str
    language: str
    untested: str | None  # Why no test can run it.
    trial: RemedyTrial | None
    first: Condition  # Where it comes before the other remedies of its cause.
    on_copy: bool  # Its code makes the call on a copy of the tensor.


class NoteRule(NamedTuple):
    when: Condition
    text: str


class Rulebook(NamedTuple):
    causes: tuple[CauseRule, ...]
    remedies: tuple[RemedyRule, ...]
    notes: tuple[NoteRule, ...]
    public_names: dict[str, str]
    examples: dict[str, str]
    reached_by: dict[str, tuple[str, ...]]
    own_namespaces: tuple[str, ...]
    unnamed_keys: tuple[str, ...]
    subclass_layouts: dict[str, str]
    kernel_suffix: str
    in_place_warning: str
    recorded_under: dict[str, str]
    python_calls: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        """The rules for explain.js, without the test snippets."""
        data: dict[str, Any] = _with_field_names(self)
        for remedy in data["remedies"]:
            del remedy["trial"]
        return data


def _with_field_names(value: Any) -> Any:
    if hasattr(value, "_fields"):
        return {name: _with_field_names(each) for name, each in value._asdict().items()}
    if isinstance(value, tuple):
        return list(map(_with_field_names, value))
    return value


@cache
def rulebook(folder: Path = _FOLDER) -> Rulebook:
    copy = stored_copy("remedies", sorted(folder.glob("*.yaml")))
    return _restored(Rulebook(*copy)) if copy else read_rulebook(folder)


def store_rulebook() -> None:
    store_copy("remedies", sorted(_FOLDER.glob("*.yaml")), read_rulebook())


def _restored(copy: Any) -> Rulebook:
    """In `copy`, JSON has made a list of every tuple."""

    def condition(entries: Any) -> Condition:
        return tuple(tuple(map(FactTest._make, tests)) for tests in entries)

    def trial(fields: Any) -> RemedyTrial:
        it = RemedyTrial(*fields)
        return it._replace(fails_on=tuple(it.fails_on), fixed_on=tuple(it.fixed_on))

    causes = [
        it._replace(when=condition(it.when), also=condition(it.also))
        for it in map(CauseRule._make, copy.causes)
    ]
    remedies = [
        it._replace(
            causes=tuple(it.causes),
            when=condition(it.when),
            trial=it.trial and trial(it.trial),
            first=condition(it.first),
        )
        for it in map(RemedyRule._make, copy.remedies)
    ]
    return Rulebook(*copy)._replace(
        causes=tuple(causes),
        remedies=tuple(remedies),
        notes=tuple(NoteRule(condition(when), text) for when, text in copy.notes),
        reached_by={op: tuple(calls) for op, calls in copy.reached_by.items()},
        own_namespaces=tuple(copy.own_namespaces),
        unnamed_keys=tuple(copy.unnamed_keys),
    )


def read_rulebook(folder: Path = _FOLDER) -> Rulebook:
    from probe_matrix.store.yamlfile import read_document

    shared = read_document(folder / "operators.yaml").mapping()
    families = [
        read_document(path).fields(("setup", "causes", "remedies"), required=("remedies",))
        for path in sorted(folder.glob("*.yaml"))
        if path.name not in ("causes.yaml", "operators.yaml")
    ]
    own = [node for family in families if "causes" in family for node in family["causes"].items()]
    causes = tuple(map(_cause, [*own, *read_document(folder / "causes.yaml").items()]))
    ids = [cause.id for cause in causes]
    return Rulebook(
        causes,
        tuple(remedy for family in families for remedy in _remedies(family, ids)),
        tuple(_note(node) for node in shared["notes"].items()),
        {name: node.text() for name, node in shared["public_names"].mapping().items()},
        {name: node.text() for name, node in shared["examples"].mapping().items()},
        {op: _texts(node) for op, node in shared["reached_by"].mapping().items()},
        _texts(shared["own_namespaces"]),
        _texts(shared["unnamed_keys"]),
        {name: node.text() for name, node in shared["subclass_layouts"].mapping().items()},
        shared["kernel_suffix"].text(),
        shared["in_place_warning"].text(),
        {name: node.text() for name, node in shared["recorded_under"].mapping().items()},
        {name: node.text() for name, node in shared["python_calls"].mapping().items()},
    )


def _cause(node: Node) -> CauseRule:
    fields = node.fields(_CAUSE_FIELDS, required=("id", "when", "summary", "text"))
    if "also" in fields and "tell_apart" not in fields:
        raise node.error("a cause with `also` needs `tell_apart`")
    return CauseRule(
        fields["id"].text(),
        _condition(fields["when"]),
        _condition(fields["also"]) if "also" in fields else (),
        fields["summary"].text(),
        _template(fields["text"]),
        _optional(fields, "tell_apart"),
        _optional(fields, "upgrade"),
        fields["upgrade_helps"].flag() if "upgrade_helps" in fields else None,
        _template(fields["headline"]) if "headline" in fields else None,
    )


def _note(node: Node) -> NoteRule:
    fields = node.fields(("when", "text"), required=("when", "text"))
    return NoteRule(_condition(fields["when"]), _template(fields["text"]))


def _remedies(fields: dict[str, Node], causes: list[str]) -> list[RemedyRule]:
    setup = _optional(fields, "setup") or ""
    return [_remedy(node, setup, causes) for node in fields["remedies"].items()]


def _remedy(node: Node, setup: str, causes: list[str]) -> RemedyRule:
    fields = node.fields(_REMEDY_FIELDS, required=("id", "causes", "text", "code"))
    for cause in fields["causes"].items():
        if cause.text() not in causes:
            raise cause.error(unknown("cause", cause.text(), causes))
    return RemedyRule(
        fields["id"].text(),
        _texts(fields["causes"]),
        _condition(fields["when"]) if "when" in fields else ((),),
        _template(fields["text"]),
        _template(fields["code"]).rstrip("\n"),
        _optional(fields, "language") or "python",
        _optional(fields, "untested"),
        None if "untested" in fields else _trial(node, setup),
        _condition(fields["first"]) if "first" in fields else (),
        "on_copy" in fields and fields["on_copy"].flag(),
    )


def _trial(node: Node, setup: str) -> RemedyTrial:
    fields = node.fields(_REMEDY_FIELDS, required=("failing", "then", "fails_on"))
    fails_on = _texts(fields["fails_on"])
    fixed_on = _texts(fields["fixed_on"]) if "fixed_on" in fields else (CURRENT, *fails_on)
    return RemedyTrial(
        f"{setup}\n{_optional(fields, 'given') or ''}",
        fields["failing"].text(),
        _optional(fields, "fixed"),
        fields["then"].text(),
        fails_on,
        tuple(dict.fromkeys(fixed_on)),
    )


def _condition(node: Node) -> Condition:
    return tuple(
        tuple(_test(name, value) for name, value in entry.mapping().items())
        for entry in node.items()
    )


def _test(name: str, node: Node) -> FactTest:
    fact = name.removeprefix("not ")
    if fact not in FACTS and name != _SINCE:
        raise node.error(unknown("fact", fact, FACTS))
    pattern = "|".join(_texts(node))
    try:
        if not _NAMES.fullmatch(pattern):
            re.compile(pattern)
    except re.error as error:
        raise node.error(f"not a regular expression: {error}") from None
    return FactTest(fact, pattern, fact != name)


def _template(node: Node) -> str:
    try:
        fill(node.text(), dict.fromkeys(FACTS, ""))
    except KeyError as error:
        raise node.error(unknown("fact", error.args[0], FACTS)) from None
    except ValueError:
        raise node.error("write a dollar sign as $$") from None
    return node.text()


def _texts(node: Node) -> tuple[str, ...]:
    return tuple(item.text() for item in node.items())


def _optional(fields: dict[str, Node], name: str) -> str | None:
    return fields[name].text() if name in fields else None

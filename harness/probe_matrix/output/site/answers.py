"""What `explain` takes from the record, worked out for each error that an operator can raise.

The page parses a pasted error, and applies the rulebook. Here it finds the rest: the facts that
need results, and whether an upgrade helps. A question names the kind of error, as advice.js does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from probe_matrix.checks.registry import Check
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.versions import major_minor
from probe_matrix.diagnose import transformed
from probe_matrix.diagnose.facts import Symptom
from probe_matrix.diagnose.history import ByRelease, FailureHistory, history_of
from probe_matrix.diagnose.rulebook import Facts
from probe_matrix.diagnose.sentences import upgrade_advice
from probe_matrix.errors import refusals
from probe_matrix.errors.wordings import ErrorKind, grammar
from probe_matrix.lookup.availability import (
    dtypes_that_run,
    promising_dtypes,
    where_it_runs,
)
from probe_matrix.output.site.rows import OperatorRows, Stretch
from probe_matrix.output.site.survey import SiteSurvey

NO_OPERATOR, UNPROBED = "no-operator", "unprobed"
_ANY_KEY = "CPU"  # An answer is the same for every key whose cells are alike.


class ReleaseReply(NamedTuple):
    """For an error of one release."""

    facts: tuple[tuple[str, Any], ...]
    upgrade: str
    is_settled: bool  # Whether the record knows if an upgrade helps.


class ErrorAnswer(NamedTuple):
    # First for an error of no known release, and then from each major and minor number on.
    replies: tuple[tuple[tuple[int, int] | None, ReleaseReply], ...]
    # If the upgrade depends on the caller: whose callers count, for an error of no known release.
    callers_in: str | None = None
    runs_here: bool = False  # Whether the operator has a kernel for the key.
    takes_a_dtype: bool = False  # Whether it is known to work on the key with any.
    text: str = ""  # What became of it under a transform.


@cache
def _checks_of_errors() -> list[Check]:
    """Those that ask for something which an error can say is not supported."""
    rules = refusals.rules()
    readers = (rule for own in rules["readers"].values() for rule in own)
    features = {rule.get("feature") for rule in (*grammar()["wordings"], *rules["rules"], *readers)}
    return [check for check in Check if check.value in features]


class Answerer:
    """Thousands of operators have the same history, and each history is worked out once."""

    def __init__(self, survey: SiteSurvey) -> None:
        self._survey = survey
        self._known: dict[Hashable, ErrorAnswer] = {}

    def answers(self, operator: OperatorRows) -> dict[str, ErrorAnswer]:
        """By question. It is empty for an operator that no build has."""
        by_release = self._survey.builds_by_release
        present = operator.probed & ~operator.lacking
        having = [name for name, it in by_release.items() if it & present]
        if not having:
            return {}
        gone = tuple(
            name for name, it in by_release.items() if it & operator.lacking and name not in having
        )
        answers = {}
        for question, symptom, stretches in _questions(operator):
            signature = _signature(stretches, symptom.check)
            seen = symptom.kind, symptom.check, symptom.is_allocation, gone, having[-1], signature
            if seen not in self._known:
                self._known[seen] = self._answer(symptom, stretches, gone, having[-1])
            answers[question] = self._known[seen]
        return answers | self._under_transforms(operator)

    def _answer(
        self, symptom: Symptom, stretches: Sequence[Stretch], gone: Sequence[str], last: str
    ) -> ErrorAnswer:
        here = by_release(self._survey, stretches)
        history = history_of(symptom, here, gone, last)
        turns = [it for span in history.spans for it in (span.first, _next_minor(span.last))]
        turns += [history.fix.first] if history.fix else []
        answer = ErrorAnswer(_replies(symptom, turns, lambda it: _reply(it, history)))
        if history.depends_on_caller(symptom):
            answer = answer._replace(callers_in=history.last_inner_failure or "")
        if symptom.kind == ErrorKind.NO_KERNEL:
            until = tuple(here)[: list(here).index(last) + 1]
            key = here[last][0].key if here[last] else _ANY_KEY
            cells = {name: list(own) for name, own in here.items()}
            takes = dtypes_that_run(cells[last], key) or promising_dtypes(here, until, key)
            runs = where_it_runs(cells, until)
            answer = answer._replace(runs_here=bool(runs), takes_a_dtype=bool(takes))
        return answer

    def _under_transforms(self, operator: OperatorRows) -> dict[str, ErrorAnswer]:
        place = transformed.KEY, transformed.DTYPE
        stretches = [it for row in operator.rows if row.column[:2] == place for it in row.stretches]
        answers = {}
        for transform in {result.transform for it in stretches for result in it.cell.under}:
            found = transformed.newest_under(transform, by_release(self._survey, stretches))
            if found:
                answers[f"under {transform}"] = _answer_under(found)
        return answers


def _answer_under(found: transformed.RecordedUnder) -> ErrorAnswer:
    def reply(symptom: Symptom) -> ReleaseReply:
        return ReleaseReply(_frozen(found.facts(symptom)), found.upgrade(symptom)[1], True)

    symptom = Symptom(ErrorKind.NOT_CONVERTIBLE)
    return ErrorAnswer(_replies(symptom, [found.release], reply), text=found.text())


def by_release(survey: SiteSurvey, stretches: Sequence[Stretch]) -> ByRelease:
    return {
        release: [it.cell for it in stretches if it.builds & builds]
        for release, builds in survey.builds_by_release.items()
    }


def _questions(operator: OperatorRows) -> Iterator[tuple[str, Symptom, list[Stretch]]]:
    """Each with an error that asks it, and the cells that `look_up` would choose for that."""
    on_key: dict[str, list[Stretch]] = defaultdict(list)
    with_dtype: dict[str, list[Stretch]] = defaultdict(list)
    for row in operator.rows:
        on_key[row.column.key] += row.stretches
        with_dtype[f"{row.column.key} {row.column.dtype}"] += row.stretches
    error = Symptom(ErrorKind.BACKEND, operator.op)
    of_kernel, of_dtype = (replace(error, kind=it) for it in (ErrorKind.NO_KERNEL, ErrorKind.DTYPE))
    yield UNPROBED, error, []
    everywhere = [it for own in on_key.values() for it in own]
    yield NO_OPERATOR, replace(error, kind=ErrorKind.NO_OPERATOR), everywhere
    for question, stretches in with_dtype.items():
        yield question, of_dtype, stretches
    # An error names an operator, and only a cell's own failure is about a Python call.
    checks = [] if is_python_call(operator.op) else _checks_of_errors()
    of_checks = [Symptom(ErrorKind.INPUT, operator.op, feature=check.value) for check in checks]
    for key, stretches in on_key.items():
        yield f"{key} kernel", of_kernel, stretches
        yield key, error, stretches
        checked = [it for it in stretches if it.cell.checks]
        for check, symptom in zip(checks, of_checks, strict=True):
            if any(it.cell.check(check) for it in checked):
                yield f"{key} {check}", symptom, checked


def _signature(stretches: Iterable[Stretch], check: Check | None) -> Hashable:
    """All that `history_of` reads of these cells."""
    builds: dict[Hashable, int] = defaultdict(int)
    for cell, own, _ in stretches:
        where = cell.failed_op and cell.failed_op == cell.op, cell.failed_key in (None, cell.key)
        result = cell.check(check) if check else None
        checked = result and (result.outcome, result.edition, result.excuse)
        builds[cell.status, cell.evidence, cell.kernel, where, checked] |= own
    return frozenset(builds.items())


def _replies(
    symptom: Symptom, turns: Iterable[str], reply_to: Callable[[Symptom], ReleaseReply]
) -> tuple[tuple[tuple[int, int] | None, ReleaseReply], ...]:
    """`turns` are the releases from which on the reply may be another."""
    replies: list[tuple[tuple[int, int] | None, ReleaseReply]] = [(None, reply_to(symptom))]
    for numbers in sorted({(0, 1), *map(major_minor, turns)}):
        reply = reply_to(replace(symptom, release="{}.{}".format(*numbers)))
        if len(replies) == 1 or reply != replies[-1][1]:
            replies.append((numbers, reply))
    return tuple(replies)


def _reply(symptom: Symptom, history: FailureHistory) -> ReleaseReply:
    helps, upgrade = upgrade_advice(symptom, history)
    is_settled = helps is not None or history.fix_for(symptom) is not None
    return ReleaseReply(_frozen(history.facts(symptom)), upgrade, is_settled)


def _frozen(facts: Facts) -> tuple[tuple[str, Any], ...]:
    return tuple((name, value) for name, value in facts.items() if value)


def _next_minor(release: str) -> str:
    major, minor = major_minor(release)
    return f"{major}.{minor + 1}"

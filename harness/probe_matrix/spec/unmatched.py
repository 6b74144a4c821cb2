"""Finds the rules of a matrix, and the names in them, that have no effect on a run.

A rule that matches no cell cannot fail, so a run that passes says less than its author assumes.
Rules are judged against the matrix's own cells as well as the run's: a rule is not at fault if
an option such as `--probe-op` left its cells out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from probe_matrix.core.cell import CellId
from probe_matrix.core.locations import MATRICES
from probe_matrix.core.opnames import select_ops
from probe_matrix.core.status import Status
from probe_matrix.core.text import count, one_line, shown_path
from probe_matrix.core.usage_error import nearest
from probe_matrix.spec.build import Build
from probe_matrix.spec.cellsets import (
    CellSet,
    Matcher,
    before_exclusions,
    gathered,
    operators_of,
    union,
    without,
)
from probe_matrix.spec.devices import missing_devices, required_devices
from probe_matrix.spec.matrix import Matrix
from probe_matrix.spec.parsing import UserText
from probe_matrix.spec.questions import Question, can_be_asked
from probe_matrix.spec.selectors import Expectation, Selector

_MAX_RULES = 5
_MAX_NAMES = 4

# The name of an axis, and each value that a rule gives it, with a selector for that value alone.
Axis = tuple[str, list[tuple[str, Selector]]]


def unmatched_rules(
    matrix: Matrix, builds: Sequence[Build], planned: Sequence[CellId]
) -> list[str]:
    """A sentence for each such rule. `planned` is the whole matrix, before any shard or `-k`."""
    rules = matrix.selectors()
    # A built-in matrix serves every release and device, and a user cannot edit it.
    if not rules or Path(_file_and_line(rules[0])[0]).parent == MATRICES:
        return []
    review = _Review(matrix, builds)
    faults = [*review.faulty_expectations(), *review.faulty_exclusions()]
    lines = [f"{_places([rule])}: {fault}" for rule, fault in faults[:_MAX_RULES]]
    if rest := [rule for rule, _ in faults[_MAX_RULES:]]:
        lines.append(f"{_places(rest)}: {count(len(rest), 'more rule')} with such a fault")

    at_fault = {id(rule) for rule, _ in faults}
    running = gathered(planned) if matrix.expect else {}
    left_out = [
        rule.selector
        for rule in matrix.expect
        if id(rule.selector) not in at_fault and not review.matcher.select(rule.selector, running)
    ]
    if left_out:
        what = count(len(left_out), "expect rule")
        lines.append(f"{_places(left_out)}: with this run's options, no cell matches {what}")
    return list(map(one_line, lines))


class _Review:
    """`_listed` holds the cells of the file and of the options, and `_kept` those not excluded."""

    def __init__(self, matrix: Matrix, builds: Sequence[Build]) -> None:
        self._matrix, self._builds = matrix, builds
        written = matrix.written or matrix
        written = replace(written, operators=written.operators or matrix.operators)
        self._listed = before_exclusions(matrix, builds)
        if written != matrix:
            self._listed = union(self._listed, before_exclusions(written, builds))
        environments = {build.environment.id: build.environment for build in builds}
        self.matcher = Matcher(operators_of(self._listed), environments)
        self._kept = self._listed
        for rule in matrix.exclude if matrix.expect else ():
            self._kept = without(self._kept, self.matcher.select(rule, self._listed))

    def faulty_exclusions(self) -> Iterator[tuple[Selector, str]]:
        for rule in self._matrix.exclude:
            if not self.matcher.select(rule, self._listed):
                yield rule, f"this exclude rule matches no cell: {self._why_none(rule)}"
            elif unknown := self._unknown([*rule.operators, *rule.spared]):
                yield rule, f"part of this exclude rule matches no cell: {unknown}"

    def faulty_expectations(self) -> list[tuple[Selector, str]]:
        # The cells whose status (under None), or answer to a question, a later rule decides.
        decided: dict[Question | None, CellSet] = {}
        faults = []
        for rule in reversed(self._matrix.expect):
            cells = self.matcher.select(rule.selector, self._kept)
            asked = self._asked(rule, cells)
            is_overridden = not any(without(own, decided.get(it, {})) for it, own in asked.items())
            for subject, own in asked.items():
                decided[subject] = union(decided.get(subject, {}), own)
            if fault := self._fault(rule, cells, is_overridden):
                faults.append((rule.selector, fault))
        return faults[::-1]

    def _asked(self, rule: Expectation, cells: CellSet) -> dict[Question | None, CellSet]:
        """The cells of which the rule asks a status (under None), and those for each question."""
        asked: dict[Question | None, CellSet] = {None: cells} if rule.statuses else {}
        for question in rule.by_question(self._matrix.checks, self._matrix.under):
            asked[question] = _checked(question, cells)
        return asked

    def _fault(self, rule: Expectation, cells: CellSet, is_overridden: bool) -> str | None:
        if not cells:
            return f"this expect rule matches no cell: {self._why_none(rule.selector)}"
        idle = [it.check for it in rule.checks if it.check and not _checked(it.check, cells)]
        if idle:
            return f"this expect rule matches no cell that can have the check {_either(idle)}"
        idle = [it.check for it in rule.under if it.check and not _checked(it.check, cells)]
        if idle:
            return f"this expect rule matches no cell that can be tried under {_either(idle)}"
        if is_overridden:
            return (
                "this expect rule decides no cell: later rules match all of its cells, "
                "and the last one counts; put the general rule first"
            )
        if why := self._unused_values(rule.selector, cells):
            return f"part of this expect rule matches no cell: {why}"
        if devices := self._lacking_devices(rule, cells):
            return (
                f"no cell of this expect rule can run, as there is no {_either(devices)} device; "
                "require_devices would fail such a run"
            )
        return None

    def _why_none(self, rule: Selector) -> str:
        if self.matcher.select(rule, self._listed):
            return "all of its cells are excluded"
        if not self.matcher.select(Selector(releases=rule.releases), self._listed):
            probed = dict.fromkeys(it.torch for it in self.matcher.environments.values())
            wanted = _either([it.text for it in rule.releases])
            return f"it is for torch {wanted}, and this run probes {_listing(list(probed), 'and')}"
        if rule.operators and not any(self.matcher.named(it.text) for it in rule.operators):
            return self._unknown(rule.operators)
        for axis, values in _tensor_axes(rule):
            if not any(self.matcher.select(alone, self._listed) for _, alone in values):
                return f"the matrix has no {axis} {_either([text for text, _ in values])}"
        if self.matcher.select(replace(rule, spared=()), self._listed):
            return "its `except` names all of its operators"
        return "no cell fits all of its fields at once"

    def _unused_values(self, rule: Selector, cells: CellSet) -> str | None:
        """The values in a rule's lists that none of its cells has. Other releases are no fault."""
        if unknown := self._unknown(rule.operators):
            return unknown
        ops = operators_of(cells)
        unused = [it.text for it in rule.operators if ops.isdisjoint(self.matcher.named(it.text))]
        if unused:
            return f"none of its cells has the operator {_either(unused)}"
        for axis, values in _tensor_axes(rule):
            if unused := [text for text, alone in values if not self.matcher.select(alone, cells)]:
                return f"none of its cells has the {axis} {_either(unused)}"
        return None

    def _unknown(self, patterns: Sequence[UserText]) -> str:
        """Says which of these names are not in the matrix. Empty if all are."""
        names = [it.text for it in patterns if not self.matcher.named(it.text)]
        if not names:
            return ""
        said = f"the matrix has no operator {_either(names)}"
        if meant := self._probably_meant(names[0]):
            return f"{said}; did you mean {meant}?"
        return said

    def _probably_meant(self, name: str) -> str | None:
        if any(select_ops(name, build.schemas) for build in self._builds):
            return None  # It is spelt right, and only not in the matrix.
        # Every name starts with its namespace, which alone would make all of them look alike.
        namespace, separator, rest = name.partition("::" if "::" in name else ".")
        start = namespace + separator
        rests = [it.removeprefix(start) for it in self.matcher.by_name if it.startswith(start)]
        for close in nearest(rest, rests, 1):
            return start + close
        return None

    def _lacking_devices(self, rule: Expectation, cells: CellSet) -> list[str]:
        """The devices of a rule that wants its calls to run, if all of them are missing."""
        needs_a_run = Status.OK in rule.statuses and Status.REGISTERED not in rule.statuses
        if rule.statuses and not needs_a_run:
            return []
        devices = sorted({column.device for column in cells})
        if set(devices) & set(required_devices(self._matrix, self._builds)):
            return []  # The run fails for that.
        for build in self._builds:
            own = {it.device for it in cells if it.environment == build.environment.id}
            if len(missing_devices(list(own), [build])) < len(own):
                return []
        return devices


def _checked(question: Question, cells: CellSet) -> CellSet:
    return {it: ops for it, ops in cells.items() if can_be_asked(question, it.target.key, it.dtype)}


def _tensor_axes(rule: Selector) -> list[Axis]:
    axes = [
        ("key", [(it.text, Selector(keys=(it,))) for it in rule.keys]),
        ("dtype", [(it, Selector(dtypes=(it,))) for it in rule.dtypes]),
        ("engine", [(it, Selector(engines=(it,))) for it in rule.engines]),
        ("device", [(it.text, Selector(devices=(it,))) for it in rule.devices]),
    ]
    return [(axis, values) for axis, values in axes if values]


def _file_and_line(rule: Selector) -> tuple[str, str]:
    file, _, line = rule.where.rpartition(":")
    return file, line


def _places(rules: Sequence[Selector]) -> str:
    """`m.yaml:4, 7 and 9`, for rules of one file."""
    lines = sorted({_file_and_line(rule)[1] for rule in rules}, key=int)
    return f"{shown_path(_file_and_line(rules[0])[0])}:{_listing(lines, 'and')}"


def _either(names: Sequence[str]) -> str:
    return _listing(names, "or")


def _listing(names: Sequence[str], last_word: str) -> str:
    shown = list(names[:_MAX_NAMES])
    if len(names) > _MAX_NAMES:
        shown.append(f"{len(names) - _MAX_NAMES:,} more")
    *leading, last = shown
    return f"{', '.join(leading)} {last_word} {last}" if leading else last

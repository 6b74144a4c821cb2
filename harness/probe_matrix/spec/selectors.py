"""A matrix's `exclude` and `expect` rules, and the cells that each one selects."""

from __future__ import annotations

import fnmatch
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from probe_matrix.checks.caveats import caveats, largest_difference
from probe_matrix.checks.registry import Check, parse_check
from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.dtypes import parse_dtype
from probe_matrix.core.keys import DEVICES, SUBCLASS_KEYS
from probe_matrix.core.opnames import base_name
from probe_matrix.core.outcomes import FAILED, CheckResult, Outcome
from probe_matrix.core.ranges import ReleaseRange, VersionForm, parse_ranges
from probe_matrix.core.reasons import CellReason
from probe_matrix.core.results import Environment
from probe_matrix.core.status import NO_VERDICT, Evidence, Kernel, Status, parse_status
from probe_matrix.core.text import one_line
from probe_matrix.core.transforms import Transform, TransformResult, parse_transform
from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import version_of
from probe_matrix.lookup.method import BY_DTYPE, Method
from probe_matrix.lookup.names import parse_outcomes
from probe_matrix.lookup.transformed import sentence
from probe_matrix.spec.parsing import (
    ALL_ENGINES,
    ENGINES,
    SINGULARS,
    UserText,
    parse_engine,
    parse_op,
    parsed,
    parsed_words,
    refuse_check,
    refuse_transform,
    resolve_device,
    resolve_key,
    typed_words,
)
from probe_matrix.spec.questions import Question, answer_to
from probe_matrix.store.yamlfile import Node

_AXES = ("operators", "keys", "dtypes", "engines", "devices", "releases")
RULE_ALIASES = {**SINGULARS, "check": "checks", "transform": "under", "transforms": "under"}


@dataclass(frozen=True)
class Selector:
    """The cells that a rule applies to. An empty axis matches all, as does an omitted overload."""

    operators: tuple[UserText, ...] = ()
    keys: tuple[UserText, ...] = ()
    dtypes: tuple[str, ...] = ()
    engines: tuple[str, ...] = ()
    devices: tuple[UserText, ...] = ()
    releases: tuple[ReleaseRange, ...] = ()
    spared: tuple[UserText, ...] = ()  # The operators that it leaves out, whatever else matches.
    where: str = field(default="", compare=False, repr=False)  # The rule's file and line.

    def check(self, vendors: Sequence[str]) -> None:
        for typed in self.keys:
            typed.parse(lambda text: resolve_key(text, vendors))
        for typed in self.devices:
            typed.parse(lambda text: resolve_device(text, vendors))

    def matches(self, cell: CellId, environment: Environment) -> bool:
        return self.matches_tensors(cell, environment) and self.matches_operator(cell.op)

    def matches_operator(self, op: str) -> bool:
        if any(_is_op(it.text, op) for it in self.spared):
            return False
        return not self.operators or any(_is_op(it.text, op) for it in self.operators)

    def matches_tensors(self, cell: CellId, environment: Environment) -> bool:
        """Whether the cell fits on every axis but the operator."""
        if self.dtypes and cell.dtype not in self.dtypes:
            return False
        if self.keys and not any(_is_key(it.text, cell.key, cell.device) for it in self.keys):
            return False
        if self.devices and not any(_is_device(it.text, cell.device) for it in self.devices):
            return False
        if self.engines and not any(_is_engine(it, cell, environment) for it in self.engines):
            return False
        return not self.releases or _is_release(self.releases, environment.torch)


@dataclass(frozen=True)
class CheckExpectation:
    """One entry of a rule's `checks`, or of its `under`."""

    check: Question | None  # None for every check that the run makes, or every transform.
    outcomes: tuple[Outcome, ...]
    where: str

    @property
    def only_accepts(self) -> bool:
        """Whether it is there to let a failure pass, and so holds where the check is not made."""
        return Outcome.SKIPPED in self.outcomes and not FAILED.isdisjoint(self.outcomes)

    def breach(self, cell: Cell, check: Question) -> str | None:
        """A check that was not made, as when the call did not run, counts as skipped."""
        result = answer_to(check, cell)
        outcome = result.outcome if result else Outcome.SKIPPED
        if outcome in self.outcomes:
            return None
        if result:
            found = str(result.outcome)
            if said := _said(result):
                found += f": {said}"
        elif cell.status is Status.OK and isinstance(check, Transform):
            found = "that the transform was not tried"
        elif cell.status is Status.OK:
            found = "that the check was not made"
        else:
            found = f"that the call did not run: {cell.status}"
        return (
            f"{cell.op} on {cell.key} with {cell.dtype}: expected {check} to be "
            f"{' or '.join(self.outcomes)} ({self.where}), found {found}"
        )


@dataclass(frozen=True)
class Expectation:
    selector: Selector
    statuses: tuple[Status, ...]  # Empty if the rule is only about checks or transforms.
    failed_op: str | None
    where: str
    checks: tuple[CheckExpectation, ...] = ()  # Where two cover a check, the later one counts.
    under: tuple[CheckExpectation, ...] = ()

    def by_question(
        self, made: Sequence[Check], tried: Sequence[Transform]
    ) -> dict[Question, CheckExpectation]:
        """An entry for `all` stands for the run's checks, or for its transforms."""
        entries: dict[Question, CheckExpectation] = {}
        for listed, every in ((self.checks, made), (self.under, tried)):
            for entry in listed:
                if entry.check:
                    entries[entry.check] = entry
                else:
                    entries.update(dict.fromkeys(every, entry))
        return entries

    def breach(self, cell: Cell) -> str | None:
        """Why the cell breaks this expectation, if it does. A missing device is not a breach."""
        if cell.status in self.statuses:
            if self.failed_op is None or _is_op(self.failed_op, cell.failed_op or ""):
                return None
        elif needs_device(cell) and not self._is_ruled_out(cell):
            return None
        wanted, found = " or ".join(self.statuses), str(cell.status)
        if self.failed_op:
            wanted += f" in {self.failed_op}"
        if cell.failed_op:
            found += f" in {cell.failed_op}"
        if Method.of(cell) in BY_DTYPE:
            found += f" ({cell.evidence})"
        return f"expected {wanted} ({self.where}), found {found}"

    def wrong_results(
        self, cell: Cell, wrong: Sequence[CheckResult], wrong_under: Sequence[TransformResult]
    ) -> list[str]:
        """How the cell breaks `ok` with these results, and the rule that would accept them."""
        where = f"{cell.op} on {cell.key} with {cell.dtype}"
        lines = []
        for result in wrong:
            found = f"{caveats([result])[0]}, in the check {result.check}"
            said = f": {_said(result)}" if result.message else ""
            lines.append(one_line(f"{where}: expected ok ({self.where}), but {found}{said}"))
        for each in wrong_under:
            found = f"wrong result under {each.transform}: {_said(each)}"
            lines.append(one_line(f"{where}: expected ok ({self.where}), but {found}"))
        name = cell.op if "." in cell.op else f"{cell.op}.default"
        fields = [f"operators: {json.dumps(name)}, keys: {cell.key}, dtypes: {cell.dtype}"]
        if wrong:
            fields.append(f"checks: {_accepting([it.check for it in wrong])}")
        if wrong_under:
            fields.append(f"under: {_accepting([it.transform for it in wrong_under])}")
        return [*lines, one_line(f"To accept that, add under `expect`: - {{{', '.join(fields)}}}")]

    def _is_ruled_out(self, cell: Cell) -> bool:
        """Whether even a cell that needs the device shows that this expectation is wrong."""
        # A dry run without a verdict takes the place of a `registered` cell.
        stands_in = cell.status is Status.INCONCLUSIVE and Status.REGISTERED in self.statuses
        if NO_VERDICT.intersection(self.statuses):
            return not stands_in
        if self.statuses == (Status.ABSENT,):
            return cell.status is not Status.NOT_BUILT
        if self.statuses != (Status.NO_KERNEL,):
            return False
        # A call that read a result that no kernel wrote may go on differently on a device.
        if cell.is_accepted and cell.reason is not CellReason.READ_BLINDLY:
            return True
        in_itself = self.failed_op is None or _is_op(self.failed_op, cell.op)
        return cell.kernel is Kernel.OWN and in_itself


def _accepting(questions: Sequence[Question]) -> str:
    return "{" + ", ".join(f"{it}: [wrong, passed, skipped]" for it in questions) + "}"


def _said(result: CheckResult | TransformResult) -> str:
    said = "; ".join(filter(None, (result.message, largest_difference(result))))
    if isinstance(result, TransformResult) and (result.stage or result.failed_op):
        said = f"{sentence(result)} {said}".rstrip()
    return one_line(said)


def needs_device(cell: Cell) -> bool:
    """Whether only a run on the device could say if the call works."""
    if cell.status is Status.INCONCLUSIVE:
        return cell.evidence is Evidence.DRY_RUN
    return cell.status in (Status.REGISTERED, Status.NOT_BUILT)


def read_exclusion(node: Node) -> Selector:
    if isinstance(node.value, str):
        selector = Selector(operators=typed_words(node, parse_op), where=node.where)
    else:
        fields = node.fields((*_AXES, "except", "reason"), aliases=SINGULARS)
        selector = _selector(fields, node.where)
    if selector == Selector():
        raise node.error("this exclusion names nothing, so it would exclude every cell")
    return selector


def read_expectation(node: Node) -> Expectation:
    if isinstance(node.value, str):
        every_cell = Selector(where=node.where)
        return Expectation(every_cell, parsed_words(node, parse_status), None, node.where)
    names = (*_AXES, "status", "failed_op", "checks", "under", "reason")
    fields = node.fields(names, (), RULE_ALIASES)
    if "status" not in fields and "failed_op" in fields and "under" in fields:
        raise fields["failed_op"].error(
            "`failed_op` is about the call in eager mode, and needs a status"
        )
    asks_more = "checks" in fields or "under" in fields
    if "status" not in fields and ("failed_op" in fields or not asks_more):
        raise node.error("the field 'status' is missing")
    statuses = parsed_words(fields.get("status"), parse_status)
    if "status" in fields and not statuses:
        raise fields["status"].error("name the status that is expected")
    failed_op = parsed(fields.get("failed_op"), parse_op)
    checks = _entries(fields.get("checks"), _check, "a check", "values")
    under = _entries(fields.get("under"), _transform, "a transform", "onnx")
    if checks and statuses and Status.OK not in statuses:
        raise fields["checks"].error("only a call that ran is checked; add ok to this status")
    if under and statuses and Status.OK not in statuses:
        raise fields["under"].error("only a call that ran is transformed; add ok to this status")
    selector = _selector(fields, node.where)
    return Expectation(selector, statuses, failed_op, node.where, checks, under)


def _check(name: str) -> Check:
    refuse_transform(name, "name it in the rule's `under`")
    return parse_check(name)


def _transform(name: str) -> Transform:
    refuse_check(name, "name it in the rule's `checks`")
    return parse_transform(name)


def _entries(
    node: Node | None, parser: Callable[[str], Question], kind: str, example: str
) -> tuple[CheckExpectation, ...]:
    """Reads `{values: passed, empty: [passed, skipped]}`. A name alone has to pass."""
    if node is None:
        return ()
    found: dict[Question | None, CheckExpectation] = {}
    for item in node.items():
        if isinstance(item.value, dict):
            entries = [(name, _outcomes(it), it.where) for name, it in item.value.items()]
        else:
            entries = [(it.text(), (Outcome.PASSED,), it.where) for it in item.words()]
        for name, outcomes, where in entries:
            check = None if name.lower() == "all" else UserText(name, where).parse(parser)
            if check in found:
                raise InputError(f"{where}: {name!r} is given twice")
            found[check] = CheckExpectation(check, outcomes, where)
    if not found:
        raise node.error(f"name {kind} and its outcome, such as {{{example}: passed}}")
    return tuple(sorted(found.values(), key=lambda it: it.check is not None))


def _outcomes(node: Node) -> tuple[Outcome, ...]:
    outcomes = [it for group in parsed_words(node, parse_outcomes) for it in group]
    if not outcomes:
        raise node.error("name the outcome that is expected, such as passed")
    return tuple(dict.fromkeys(outcomes))


def _selector(fields: Mapping[str, Node], where: str) -> Selector:
    releases = fields["releases"].items() if "releases" in fields else []
    return Selector(
        operators=typed_words(fields.get("operators"), parse_op),
        keys=typed_words(fields.get("keys")),
        dtypes=parsed_words(fields.get("dtypes"), parse_dtype),
        engines=parsed_words(fields.get("engines"), parse_engine),
        devices=typed_words(fields.get("devices")),
        releases=tuple(it for node in releases for it in node.parse(_ranges)),
        spared=typed_words(fields.get("except"), parse_op),
        where=where,
    )


def _ranges(text: str) -> list[ReleaseRange]:
    ranges = parse_ranges(text)
    if any(it.form is VersionForm.LATEST for it in ranges):
        raise InputError(
            "`latest` changes with the package index, so a rule cannot name it; "
            'write a number such as 2.6, or a range such as ">=2.6"'
        )
    return ranges


def _vendors(device: str) -> list[str]:
    return [] if device in DEVICES else [device]


@lru_cache(maxsize=1024)
def _is_key(text: str, key: str, device: str) -> bool:
    try:
        return resolve_key(text, _vendors(device)).name == key
    except InputError:  # Another device's key. `Selector.check` has caught the misspelt ones.
        return False


@lru_cache(maxsize=1024)
def _is_device(text: str, device: str) -> bool:
    try:
        return resolve_device(text, _vendors(device)) == device
    except InputError:
        return False


@lru_cache(maxsize=1024)
def _is_release(ranges: tuple[ReleaseRange, ...], build: str) -> bool:
    return any(it.covers(version_of(build)) for it in ranges)


def _is_engine(name: str, cell: CellId, environment: Environment) -> bool:
    if name in ENGINES:
        return cell.engine == name
    return name == ALL_ENGINES or cell.engine in (None, environment.default_engine)


def is_of_torchao(typed: UserText) -> bool:
    return any(_is_key(typed.text, it, "cpu") for it in SUBCLASS_KEYS if it.startswith("torchao."))


def names_of(op: str) -> tuple[str, str]:
    """The two names that a rule can have for an overload: its own, and that of all overloads."""
    return (op, base_name(op)) if "." in op else (op, f"{op}.default")


def _is_op(pattern: str, op: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for name in names_of(op))

"""A matrix: which cells to probe. docs/matrix.md describes the file."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from probe_matrix.checks.registry import ALL_CHECKS, Check
from probe_matrix.core.cell import Cell
from probe_matrix.core.dtypes import parse_dtype
from probe_matrix.core.locations import MATRICES
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.results import Environment
from probe_matrix.core.status import Status
from probe_matrix.core.transforms import Transform
from probe_matrix.core.usage_error import InputError, unknown
from probe_matrix.envs.requests import EnvRequest, split_versions, with_torchao
from probe_matrix.spec.parsing import (
    UserText,
    check_format,
    checks_text,
    parse_checks,
    parse_engine,
    parse_module,
    parse_op,
    parse_under,
    parsed,
    parsed_words,
    typed_words,
    under_text,
)
from probe_matrix.spec.questions import Question, can_be_asked
from probe_matrix.spec.selectors import (
    RULE_ALIASES,
    CheckExpectation,
    Expectation,
    Selector,
    is_of_torchao,
    needs_device,
    read_exclusion,
    read_expectation,
)
from probe_matrix.store.yamlfile import Node, read_document

T = TypeVar("T")

_MATRIX_FIELDS = (
    *("format", "name", "description", "operators", "keys", "dtypes", "engines", "devices"),
    *("releases", "imports", "recipes", "exclude", "expect", "require_devices", "isolation"),
    *("timeout", "checks", "under"),
)
_ALIASES = {
    **RULE_ALIASES,
    "import": "imports",
    "exclusions": "exclude",
    "excludes": "exclude",
    "require_device": "require_devices",
}
ISOLATIONS = ("process", "batch")


@dataclass(frozen=True)
class Matrix:
    operators: tuple[UserText, ...] = ()
    keys: tuple[UserText, ...] = ()
    dtypes: tuple[str, ...] = ()
    engines: tuple[str, ...] = ()
    devices: tuple[UserText, ...] = ()
    releases: tuple[EnvRequest, ...] = ()
    imports: tuple[str, ...] = ()
    recipes: tuple[Path, ...] = ()
    exclude: tuple[Selector, ...] = ()
    expect: tuple[Expectation, ...] = ()
    require_devices: tuple[UserText, ...] = ()
    isolation: str | None = None
    timeout: float | None = None
    # Keys named on the command line are not moved to another device.
    keys_are_fixed: bool = False
    checks: tuple[Check, ...] = ALL_CHECKS
    under: tuple[Transform, ...] = ()
    # The matrix as its file has it, before any option replaced a field.
    written: Matrix | None = field(default=None, compare=False, repr=False)

    def selectors(self) -> list[Selector]:
        return [*self.exclude, *(expectation.selector for expectation in self.expect)]

    def with_packages(self, request: EnvRequest) -> EnvRequest:
        """`request`, with torchao if a key is one of its classes, and what `onnx` needs."""
        if Transform.ONNX in self.under:
            request = replace(request, onnx=True)
        return with_torchao(request) if any(map(is_of_torchao, self.keys)) else request

    def may_name_python_calls(self) -> bool:
        names = (*self.operators, *(it for rule in self.selectors() for it in rule.operators))
        return bool(self.recipes) or any(is_python_call(it.text) for it in names)

    def expectation(self, cell: Cell, environment: Environment) -> Expectation | None:
        """The last matching rule with a status, so that exceptions can follow a general rule."""
        for rule in reversed(self.expect):
            if rule.statuses and rule.selector.matches(cell.id, environment):
                return rule
        return None

    def check_breaches(self, cell: Cell, environment: Environment) -> list[str]:
        """How the cell breaks the rules on checks and transforms. The last rule on each counts."""
        expected: dict[Question, CheckExpectation] = {}
        for rule in self.expect:
            if (rule.checks or rule.under) and rule.selector.matches(cell.id, environment):
                expected.update(rule.by_question(self.checks, self.under))
        for check in list(expected):
            if not can_be_asked(check, cell.id.target.key, cell.dtype):
                del expected[check]
        breaches = self._wrong_results(cell, environment, expected)
        if not expected or needs_device(cell):
            return breaches
        if cell.status is not Status.OK and self.expectation(cell, environment):
            return []  # That rule says whether the call has to run.
        for check, entry in expected.items():
            if breach := entry.breach(cell, check):
                breaches.append(breach)
        if cell.status is not Status.OK:
            return breaches[:1]  # Each would say that the call did not run.
        return breaches

    def _wrong_results(
        self, cell: Cell, environment: Environment, named: Container[Question]
    ) -> list[str]:
        """`ok` rules out a wrong result, in each check or transform that no rule has `named`."""
        wrong = [it for it in cell.faults if it.outcome is Outcome.WRONG and it.check not in named]
        under = [
            it for it in cell.under if it.outcome is Outcome.WRONG and it.transform not in named
        ]
        rule = self.expectation(cell, environment) if wrong or under else None
        if rule is None or Status.OK not in rule.statuses:
            return []
        return rule.wrong_results(cell, wrong, under)

    def require_expected_checks(self) -> None:
        """Rejects a rule about a check or transform that the run lacks: nothing could meet it."""
        for entry in (entry for rule in self.expect for entry in rule.checks):
            is_made = self.checks and entry.check in (None, *self.checks)
            if not is_made and not entry.only_accepts:
                what = f"the check {entry.check}" if entry.check else "checks"
                raise InputError(
                    f"{entry.where}: this rule names {what}, which the run does not make (its "
                    f"checks: {checks_text(self.checks)}); change the rule, or --probe-checks"
                )
        for entry in (entry for rule in self.expect for entry in rule.under):
            is_tried = self.under and entry.check in (None, *self.under)
            if not is_tried and not entry.only_accepts:
                what = f"the transform {entry.check}" if entry.check else "transforms"
                raise InputError(
                    f"{entry.where}: this rule names {what}, which the run does not try (its "
                    f"transforms: {under_text(self.under)}); change the rule, the matrix's `under` "
                    "or --probe-under"
                )


def load_matrix(name_or_path: str | Path) -> Matrix:
    path = _locate(str(name_or_path))
    fields = read_document(path).fields(_MATRIX_FIELDS, aliases=_ALIASES)
    check_format(fields.get("format"))
    entries = {name: node.items() for name, node in fields.items()}
    for name in ("operators", "keys"):
        if entries.get(name) == []:
            raise fields[name].error(f"the list of {name} is empty")
    if not fields:
        raise InputError(f"{path}:1: the file is empty; a matrix lists at least its operators")
    matrix = Matrix(
        operators=typed_words(fields.get("operators"), parse_op),
        keys=typed_words(fields.get("keys")),
        dtypes=parsed_words(fields.get("dtypes"), parse_dtype),
        engines=parsed_words(fields.get("engines"), parse_engine),
        devices=typed_words(fields.get("devices")),
        releases=tuple(it for node in entries.get("releases", ()) for it in _releases(node)),
        imports=parsed_words(fields.get("imports"), parse_module),
        recipes=tuple(_recipe_path(node, path) for node in entries.get("recipes", ())),
        exclude=tuple(map(read_exclusion, entries.get("exclude", ()))),
        expect=tuple(map(read_expectation, entries.get("expect", ()))),
        require_devices=typed_words(fields.get("require_devices")),
        isolation=parsed(fields.get("isolation"), parse_isolation),
        timeout=parsed(fields.get("timeout"), parse_seconds),
        checks=_checks(fields.get("checks")),
        under=_under(fields.get("under")),
    )
    return replace(matrix, written=matrix)


def _checks(node: Node | None) -> tuple[Check, ...]:
    if node is None or node.is_null:
        return ALL_CHECKS
    if isinstance(node.value, dict):
        raise node.error("`checks` lists the checks to make; put their outcomes under `expect`")
    return _selection(node, parse_checks)


def _under(node: Node | None) -> tuple[Transform, ...]:
    if node is None or node.is_null:
        return ()
    if isinstance(node.value, dict):
        raise node.error("`under` lists the transforms to try; put their outcomes under `expect`")
    return _selection(node, parse_under)


def _selection(node: Node, parser: Callable[[str], T]) -> T:
    parsed_words(node, parser)  # So that a misspelt name is reported on its own line.
    return UserText(",".join(parsed_words(node, str)) or "none", node.where).parse(parser)


def parse_isolation(text: str) -> str:
    if text.strip().lower() not in ISOLATIONS:
        raise unknown("isolation", text, ISOLATIONS)
    return text.strip().lower()


def parse_seconds(text: str) -> float:
    try:
        seconds = float(text.strip().removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InputError(f"expected a number of seconds above 0, found {text!r}")
    return seconds


def _locate(name: str) -> Path:
    shipped = {path.stem: path for path in sorted(MATRICES.glob("*.yaml"))}
    if name.lower() in shipped:
        return shipped[name.lower()]
    path = Path(name).expanduser()
    if path.exists() or path.suffix or len(path.parts) > 1:
        return path
    raise unknown("matrix", name, shipped)


def _releases(node: Node) -> list[EnvRequest]:
    if isinstance(node.value, str):
        return node.parse(lambda text: [EnvRequest(it) for it in split_versions(text)])
    aliases = {"torch": "version", "release": "version", "package": "packages"}
    fields = node.fields(("version", "index", "packages", "python"), ["version"], aliases)
    index, python = parsed(fields.get("index"), str), parsed(fields.get("python"), str)
    packages = tuple(it.text() for it in fields["packages"].items()) if "packages" in fields else ()
    return fields["version"].parse(
        lambda text: [EnvRequest(it, index, packages, python) for it in split_versions(text)]
    )


def _recipe_path(node: Node, matrix: Path) -> Path:
    path = matrix.parent / Path(node.text()).expanduser()
    if not path.exists():
        raise node.error(f"there is no recipe file or folder {path}")
    return path

"""Packs the cells of a few operators into one block of a record file, and unpacks them again.

Whatever repeats is stored once, in a table. docs/results.md describes the format.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import Any

from probe_matrix.checks.registry import Check
from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import split_op
from probe_matrix.core.outcomes import CheckReason, CheckResult, Difference, Outcome
from probe_matrix.core.transforms import Transform, TransformReason, TransformResult, TransformStage
from probe_matrix.store.decoding import ENUMS
from probe_matrix.store.migrations import migrated_cell, migrated_check, migrated_for_call

# Environment, key, device, dtype and engine.
StoredColumn = tuple[str, str, str, str, str | None]
OperatorCells = Mapping[str, Sequence[Cell]]

FIELDS = Cell._fields[Cell._fields.index("status") :]
# The order in a file. Empty fields at the end are left out, so the usual ones come first.
_USUAL = (
    "status evidence checks message reason failed_op failed_key exception kernel_keys reaches "
    "kernel"
)
STORED_FIELDS = tuple(dict.fromkeys([*_USUAL.split(), *FIELDS]))
_STORED_PLACES = [FIELDS.index(name) for name in STORED_FIELDS]
_NO_CELL, _ZERO = ".", ord("0")  # A row is a text with a character for each target.
_IN_TABLE = frozenset({"kernel_keys", "stderr", "warnings", "reaches", "works_with"})
_SAME_AS_CELL = True  # For `failed_op` and `failed_key`.
_FAILED_OP, _FAILED_KEY, _MESSAGE, _RECIPE, _RESULTS = map(
    FIELDS.index, ("failed_op", "failed_key", "message", "recipe", "checks")
)
# A check's row has these fields. Those at its end are left out while they have their defaults.
_CHECK_FIELDS = CheckResult._fields[: CheckResult._fields.index("edition") + 1]
_CHECK_DEFAULTS: list[Any] = [CheckResult._field_defaults.get(name) for name in _CHECK_FIELDS]
_SHORTEST_CHECK = _CHECK_FIELDS.index("variant") + 1
# Likewise for a transform's row.
_UNDER_DEFAULTS: list[Any] = list(map(TransformResult._field_defaults.get, TransformResult._fields))
_SHORTEST_UNDER = TransformResult._fields.index("outcome") + 1
_LIST = re.compile(r"(?<=\[)[A-Z][^\[\]]{30,}(?=\])")
_DEFAULTS = [Cell._field_defaults.get(name) for name in FIELDS]
_MEMBERS = {name: {word.value: word for word in enum} for name, enum in ENUMS.items()}
_CHECKS, _OUTCOMES = {it.value: it for it in Check}, {it.value: it for it in Outcome}
_BLOCKS_THAT_SHARE = 2  # What so many blocks use goes into the table that all of them share.


def column_of(cell: Cell) -> StoredColumn:
    return cell.environment, cell.key, cell.device, cell.dtype, cell.engine


def pack(
    groups: Sequence[OperatorCells], targets: Mapping[StoredColumn, int]
) -> tuple[list[Any], list[dict[str, Any]]]:
    """The table that all blocks share, and a block for each group."""
    operators = [{op: _Operator(own, targets) for op, own in group.items()} for group in groups]
    uses: Counter[_Entry] = Counter()
    for group in operators:
        table = _Table({})
        for operator in group.values():
            operator.packed(table)
        uses.update(table.numbers.keys())
    shared = _Table({}, is_shared=True)
    for entry in (entry for entry, blocks in uses.items() if blocks >= _BLOCKS_THAT_SHARE):
        shared.number(*entry)
    blocks = []
    for group in operators:
        table = _Table(shared.numbers)
        packed = {op: operator.packed(table) for op, operator in group.items()}
        blocks.append({"table": table.rows, "operators": packed})
    return shared.rows[::-1], blocks


def pack_alone(group: OperatorCells, targets: Mapping[StoredColumn, int]) -> dict[str, Any]:
    """A block that needs no shared table."""
    table = _Table({})
    packed = {op: _Operator(own, targets).packed(table) for op, own in group.items()}
    return {"table": table.rows, "operators": packed}


# A value, with the function that gives its form in the table.
_Entry = tuple[Callable[[Any, "_Table"], Any], Any]


class _Table:
    """The shared one is read as the end of each block's own, so its numbers are negative."""

    def __init__(self, known: Mapping[_Entry, int], is_shared: bool = False) -> None:
        self.numbers, self._is_shared = dict(known), is_shared
        self.rows: list[Any] = []

    def number(self, form: Callable[[Any, _Table], Any], value: Any) -> int:
        number = self.numbers.get((form, value))
        if number is None:
            self.rows.append(form(value, self))
            number = -len(self.rows) if self._is_shared else len(self.rows) - 1
            self.numbers[form, value] = number
        return number


class _Operator:
    def __init__(self, cells: Sequence[Cell], targets: Mapping[StoredColumn, int]) -> None:
        self._outcomes: dict[tuple[Any, ...], int] = {}
        self._recipes: dict[str | None, int] = {}
        outcome_row, recipe_row = [_NO_CELL] * len(targets), [_NO_CELL] * len(targets)
        for cell in cells:
            place, outcomes, recipes = targets[column_of(cell)], self._outcomes, self._recipes
            outcome_row[place] = chr(_ZERO + outcomes.setdefault(_outcome(cell), len(outcomes)))
            recipe_row[place] = chr(_ZERO + recipes.setdefault(cell.recipe, len(recipes)))
        self._outcome_row, self._recipe_row = "".join(outcome_row), "".join(recipe_row)

    def packed(self, table: _Table) -> list[Any]:
        return [
            [table.number(_stored_outcome, it) for it in self._outcomes],
            table.number(_as_it_is, self._outcome_row),
            list(self._recipes),
            table.number(_as_it_is, self._recipe_row),
        ]


def _outcome(cell: Cell) -> tuple[Any, ...]:
    """The cell's fields, without what names its operator, so that other operators can share it."""
    values: list[Any] = list(cell[-len(FIELDS) :])
    values[_RECIPE] = None
    if cell.message is not None:
        values[_MESSAGE] = _pieces(
            cell.message, cell.failed_op or cell.op, cell.failed_key or cell.key
        )
    if cell.failed_op == cell.op:
        values[_FAILED_OP] = _SAME_AS_CELL
    if cell.failed_key == cell.key:
        values[_FAILED_KEY] = _SAME_AS_CELL
    return tuple(values)


def _as_it_is(value: Any, table: _Table) -> Any:
    return value


def _each(values: Sequence[Any], table: _Table) -> list[int]:
    return [table.number(_as_it_is, it) for it in values]


def _each_check(results: Sequence[CheckResult], table: _Table) -> list[int]:
    return [table.number(_check_row, it) for it in results]


def _check_row(result: CheckResult, table: _Table) -> list[Any]:
    return _row(result, _CHECK_DEFAULTS, _SHORTEST_CHECK)


def _each_transform(results: Sequence[TransformResult], table: _Table) -> list[int]:
    return [table.number(_transform_row, it) for it in results]


def _transform_row(result: TransformResult, table: _Table) -> list[Any]:
    return _row(result, _UNDER_DEFAULTS, _SHORTEST_UNDER)


def _row(result: Sequence[Any], defaults: Sequence[Any], shortest: int) -> list[Any]:
    row = list(result[: len(defaults)])
    while len(row) > shortest and row[-1] == defaults[len(row) - 1]:
        row.pop()
    return [astuple(it) if isinstance(it, Difference) else it for it in row]


def _stored_outcome(outcome: Sequence[Any], table: _Table) -> list[Any]:
    values = list(outcome)
    for index, name in enumerate(FIELDS):
        if values[index] == _DEFAULTS[index]:
            values[index] = None
        elif name in _IN_TABLE:
            values[index] = table.number(_as_it_is, values[index])
        elif name == "checks":
            values[index] = table.number(_each_check, values[index])
        elif name == "under":
            values[index] = table.number(_each_transform, values[index])
        elif name == "message":
            values[index] = _each(values[index], table)
    values = [values[it] for it in _STORED_PLACES]
    while values[-1] is None:
        values.pop()
    return values


@lru_cache(maxsize=1024)
def _pieces(message: str, op: str, key: str) -> tuple[str, ...]:
    """Splits a message into a template and its list of keys, if that can be undone exactly."""
    found = _LIST.search(message)
    template = _LIST.sub("{list}", message, count=1)
    _, name, overload = split_op(op)
    for word, mark in ((key, "{key}"), (name, "{name}"), (overload, "{overload}")):
        if word and word in template:
            template = re.sub(rf"\b{re.escape(word)}\b", mark, template)
    pieces = template, found[0] if found else ""
    return pieces if template != message == _filled(*pieces, op, key) else (message,)


def _filled(template: str, listed: str, op: str, key: str) -> str:
    _, name, overload = split_op(op)
    text = template.replace("{key}", key).replace("{name}", name).replace("{overload}", overload)
    return text.replace("{list}", listed, 1)


class Unpacker:
    """Reads a file's blocks. `fields` are the file's, which another version may have written."""

    def __init__(self, fields: Sequence[str], shared: list[Any]) -> None:
        self._places = [FIELDS.index(name) if name in FIELDS else None for name in fields]
        self._lacks_reasons = "reason" not in fields
        self._shared_count = len(shared)
        self._operators: Mapping[str, Any] = {}
        self._table = shared.copy()
        self._decoded: dict[int, Any] = {}  # By their number in the table.
        self._decoded_own: list[int] = []  # Those that hold only for the open block.
        self._messages: dict[tuple[str, ...], str] = {}
        self._op = ""  # The last one that was read. `_tails` has its cells' fields after the id.
        self._tails: dict[tuple[str, str, str], tuple[Any, ...]] = {}

    def open(self, block: Mapping[str, Any]) -> Iterable[str]:
        """Makes `cells` read this block, and returns its operators."""
        self._operators = block["operators"]
        own = len(self._table) - self._shared_count
        self._table[:own] = block["table"]
        for number in self._decoded_own:
            del self._decoded[number]
        self._decoded_own.clear()
        return list(self._operators)

    def cells(self, op: str, targets: Iterable[tuple[int, StoredColumn]]) -> Iterator[Cell]:
        if op not in self._operators:
            return
        outcomes, row_at, recipes, recipe_row_at = self._operators[op]
        row, recipe_row = self._table[row_at], self._table[recipe_row_at]
        if op != self._op:
            self._op, self._tails = op, {}
        tails = self._tails
        for index, (environment, key, device, dtype, engine) in targets:
            if row[index] == _NO_CELL:
                continue
            token = row[index], recipe_row[index], key
            call = environment, op, key, device, dtype, engine
            if token not in tails:
                values = self._at(outcomes[ord(token[0]) - _ZERO], self._values).copy()
                values[_RECIPE] = recipes[ord(token[1]) - _ZERO]
                if values[_RESULTS]:
                    values[_RESULTS] = migrated_for_call(values[_RESULTS], op, key)
                tails[token] = self._tail(values, op, key)
                if self._lacks_reasons and values[_MESSAGE] is not None:
                    first = tuple.__new__(Cell, call + tails[token])
                    tails[token] = migrated_cell(first)[len(call) :]
            yield tuple.__new__(Cell, call + tails[token])

    def _at(self, number: int, decode: Callable[[Any], Any]) -> Any:
        if number not in self._decoded:
            self._decoded[number] = decode(self._table[number])
            if number >= 0:
                self._decoded_own.append(number)
        return self._decoded[number]

    def _values(self, packed: Sequence[Any]) -> list[Any]:
        values = _DEFAULTS.copy()
        for place, value in zip(self._places, packed, strict=False):
            if value is None or place is None:
                continue
            name = FIELDS[place]
            if name in _MEMBERS:
                value = _MEMBERS[name][value]
            elif name == "checks":
                value = self._at(value, self._checks)
            elif name == "under":
                value = self._at(value, self._transforms)
            elif name == "message":
                value = [self._table[it] for it in value]
            elif name in _IN_TABLE:
                value = self._table[value] if name == "stderr" else self._at(value, tuple)
            values[place] = value
        return values

    def _checks(self, numbers: Sequence[int]) -> tuple[CheckResult, ...]:
        return tuple([self._at(it, _check_result) for it in numbers])

    def _transforms(self, numbers: Sequence[int]) -> tuple[TransformResult, ...]:
        return tuple([self._at(it, _transform_result) for it in numbers])

    def _tail(self, values: list[Any], op: str, key: str) -> tuple[Any, ...]:
        if values[_FAILED_OP] is _SAME_AS_CELL:
            values[_FAILED_OP] = op
        if values[_FAILED_KEY] is _SAME_AS_CELL:
            values[_FAILED_KEY] = key
        pieces = values[_MESSAGE]
        if pieces is not None and len(pieces) == 1:
            values[_MESSAGE] = pieces[0]
        elif pieces is not None:
            token = *pieces, values[_FAILED_OP] or op, values[_FAILED_KEY] or key
            if token not in self._messages:
                self._messages[token] = self._fill(*token)
            values[_MESSAGE] = self._messages[token]
        return tuple(values)

    def _fill(self, template: str, listed: str, op: str, key: str) -> str:
        return _filled(template, listed, op, key)


class Format1Unpacker(Unpacker):
    """Each operator has whole outcomes of its own, and a template leaves out fewer words."""

    def cells(self, op: str, targets: Iterable[tuple[int, StoredColumn]]) -> Iterator[Cell]:
        if op not in self._operators:
            return
        outcomes, row = self._operators[op]
        tails: dict[tuple[int, str], tuple[Any, ...]] = {}
        for index, (environment, key, device, dtype, engine) in targets:
            if row[index] is None:
                continue
            token = row[index], key
            if token not in tails:
                tails[token] = self._tail(self._values(outcomes[row[index]]), op, key)
            cell = tuple.__new__(Cell, (environment, op, key, device, dtype, engine, *tails[token]))
            yield migrated_cell(cell)

    def _fill(self, template: str, listed: str, op: str, key: str) -> str:
        text = template.replace("'{key}'", f"'{key}'").replace("'{op}'", f"'{op}'")
        return text.replace("{list}", listed, 1)


def _check_result(row: Sequence[Any]) -> CheckResult:
    whole = (*row[: len(_CHECK_FIELDS)], *_CHECK_DEFAULTS[len(row) :])
    check, outcome, message, variant, reason, trial, reference = whole[:7]
    independent, difference, arguments, edition = whole[7:]
    result = CheckResult(
        _CHECKS[check],
        _OUTCOMES[outcome],
        message,
        variant,
        reason and CheckReason(reason),
        trial,
        reference,
        independent,
        difference and Difference(*difference),
        tuple(arguments),
        edition,
    )
    return migrated_check(result)


def _transform_result(row: Sequence[Any]) -> TransformResult:
    stored = TransformResult(*row[: len(_UNDER_DEFAULTS)], *_UNDER_DEFAULTS[len(row) :])
    difference: Any = stored.difference
    return stored._replace(
        transform=Transform(stored.transform),
        outcome=_OUTCOMES[stored.outcome],
        reason=stored.reason and TransformReason(stored.reason),
        stage=stored.stage and TransformStage(stored.stage),
        difference=difference and Difference(*difference),
        arguments=tuple(stored.arguments),
    )

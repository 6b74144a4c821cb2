"""Everything about a few operators, in every build: what a cell's panel and a call's page load.

Whatever repeats is stored once. shards.js reads it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple
from operator import itemgetter
from typing import Any

from probe_matrix.checks.caveats import caveats, remarks, values_words
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import CheckResult
from probe_matrix.core.transforms import TransformResult
from probe_matrix.output.site.answers import ErrorAnswer
from probe_matrix.output.site.looks import look_under, mark_of_check
from probe_matrix.output.site.numbering import Numbering, runs_of
from probe_matrix.output.site.rows import OperatorRows
from probe_matrix.output.site.scripts import ScriptBook, Scriptwriter
from probe_matrix.output.site.sheets import Histories, HistoryTable
from probe_matrix.output.site.survey import SiteBuild

FIELDS = tuple(it for it in Cell._fields[3:] if it not in ("dtype", "summaries"))
_outcome = itemgetter(*map(Cell._fields.index, FIELDS))
_MESSAGE, _CHECKS, _UNDER = map(FIELDS.index, ("message", "checks", "under"))
_NO_CELL = -1

# The number of a cell's script or, if checks or transforms failed, that number followed by theirs.
_Scripts = int | tuple[int, ...]


class Shard:
    def __init__(self, builds: Sequence[SiteBuild], writers: Sequence[Scriptwriter]) -> None:
        """There is a writer for each build."""
        self._builds, self._writers, self._book = builds, writers, ScriptBook()
        for writer in writers:
            writer.open(self._book)
        self._values, self._outcomes, self._answers = Numbering(), Numbering(), Numbering()
        self._histories = HistoryTable()
        self._checks: dict[tuple[CheckResult, ...], int] = {}
        self._operators: list[dict[str, Any]] = []

    def add(
        self, operator: OperatorRows, histories: Histories, answers: dict[str, ErrorAnswer]
    ) -> None:
        values, scripts = self._values, self._scripts(operator)
        cells = []
        for row in operator.rows:
            numbers = (
                (self._outcomes[_outcome(cell)], scripts[id(cell)]) if cell else (_NO_CELL, 0)
                for cell in row.cells
            )
            runs = [it for first, pair in runs_of(numbers) for it in (first, *pair)]
            cells.append((values[row.column.name], runs))
        schemas = runs_of(build.schemas.get(operator.op) for build in self._builds)
        table = self._histories
        self._operators.append(
            {
                "op": operator.op,
                "schemas": [it for first, schema in schemas for it in (first, values[schema])],
                "cells": cells,
                "looks": [(values[it.name], table.number(own)) for it, own in histories.items()],
                "answers": [(values[it], self._answers[own]) for it, own in answers.items()],
            }
        )

    def to_json(self) -> dict[str, Any]:
        outcomes = list(map(self._numbered, self._outcomes))
        return {
            "values": list(self._values),
            "outcomes": outcomes,
            "answers": list(self._answers),
            "ops": self._operators,
            **self._histories.to_json(),
            **self._book.to_json(),
        }

    def _scripts(self, operator: OperatorRows) -> dict[int, _Scripts]:
        """By the `id` of each cell."""
        scripts: dict[int, _Scripts] = {}
        for writer, cells in zip(self._writers, operator.cells, strict=True):
            for cell, call in zip(cells, writer.numbers(operator.op, cells), strict=True):
                failures = writer.failure_numbers(cell, call)
                scripts[id(cell)] = (call, *failures) if failures else call
        return scripts

    def _numbered(self, outcome: Any) -> list[Any]:
        fields = list(outcome)
        fields[_MESSAGE] = fields[_CHECKS] = fields[_UNDER] = None
        numbers: list[Any] = [self._values[it] for it in fields]
        numbers[_MESSAGE] = self._values[self._pieces(outcome[_MESSAGE])]
        numbers[_CHECKS] = self._numbered_checks(outcome[_CHECKS])
        numbers[_UNDER] = self._values[tuple(map(self._numbered_transform, outcome[_UNDER]))]
        return numbers

    def _numbered_checks(self, results: tuple[CheckResult, ...]) -> int:
        """What is said of them all, and then each."""
        number = self._checks.get(results)
        if number is None:
            said = tuple(caveats(results)), tuple(remarks(results)), values_words(results)
            numbers = *(self._values[it] for it in said), *map(self._numbered_check, results)
            number = self._checks[results] = self._values[numbers]
        return number

    def _numbered_check(self, result: CheckResult) -> int:
        difference = result.difference and astuple(result.difference)
        plain = (
            *(result.check, result.outcome, result.reason, result.trial, result.reference),
            *(result.excuse, result.arguments, difference, mark_of_check(result)),
        )
        numbers = result.variant, int(result.independent), result.edition
        fields = *numbers, *(self._values[it] for it in plain)
        return self._values[(self._pieces(result.message), *fields)]

    def _numbered_transform(self, result: TransformResult) -> int:
        difference = result.difference and astuple(result.difference)
        plain = (
            *(result.transform, result.outcome, result.reason, result.stage, result.failed_op),
            *(result.trial, result.arguments, difference, look_under(result)),
        )
        return self._values[(self._pieces(result.message), *(self._values[it] for it in plain))]

    def _pieces(self, message: str | None) -> tuple[int, ...]:
        """PyTorch's long errors differ only in what they quote, so the rest is stored once."""
        return () if message is None else tuple([self._values[it] for it in message.split("'")])

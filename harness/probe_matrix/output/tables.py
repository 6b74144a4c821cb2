"""Arranges a run's cells into tables, and groups their failures and caveats by cause."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

from probe_matrix.checks.caveats import caveats, either, remarks, ways_to_run
from probe_matrix.core.cell import Cell
from probe_matrix.core.opnames import select_ops
from probe_matrix.core.outcomes import SKIPPED_TODAY, CheckResult, Outcome
from probe_matrix.core.results import Results
from probe_matrix.core.status import FAILURES, Status
from probe_matrix.lookup.checked import Soundness
from probe_matrix.lookup.method import Method, differ_in_knowledge, dispatchers_differ
from probe_matrix.output.labels import (
    MEANINGS,
    TargetNames,
    environment_labels,
    flaw,
    mark,
    word,
)

_MAX_KEYS_LISTED = 4
# The counts of a summary have no marks, so these follow the name of their row.
_METHOD_NOTES = {Method.DRY_RUN: " (dry run)", Method.LISTED: " (declared)"}
_WORST_FIRST = (Outcome.WRONG, Outcome.CRASH, Outcome.FAILS)


@dataclass(frozen=True)
class Table:
    """The first column names the row."""

    headers: list[str]
    rows: list[list[str]]
    releases_differ: bool = False


@dataclass(frozen=True)
class FailureGroup:
    """The cells that fail in the same place, in the same way."""

    headline: str
    ops: list[str]
    releases: list[str]  # Empty when it is all of them.
    detail: str
    ways: list[str]  # Such as `aten::split.Tensor runs with dim=-1`.


@dataclass(frozen=True)
class CaveatGroup:
    """The cells of one overload and key that run, and fail the same checks in the same way."""

    headline: str
    failed: list[CheckResult]  # Those of the group's last cell, worst first.


class Tables:
    def __init__(self, results: Results) -> None:
        self._cells = results.cells
        self._labels = environment_labels(results.environments)
        self._targets = TargetNames(results.cells, results.environments)
        present = {cell.op for cell in results.cells}
        listed = [op for pattern in results.patterns for op in select_ops(pattern, present)]
        self.ops = list(dict.fromkeys([*listed, *sorted(present)]))

    def matrix(self, with_caveats: bool = False) -> Table:
        """`with_caveats` spells out what fails, for which a terminal's columns have no room."""
        note = _caveat_note if with_caveats else _flaw_note
        return self._by_release(note) if len(self._labels) > 1 else self._by_key(note)

    def summary(self) -> Table:
        return self._counts("cells on", list(MEANINGS), self._cells, word)

    def checks_summary(self) -> Table | None:
        ran = [cell for cell in self._cells if cell.status is Status.OK]
        if not any(cell.checks for cell in ran):
            return None
        words = [it.value for it in Soundness]
        return self._counts("checks of calls on", words, ran, lambda it: Soundness.of(it).value)

    def _counts(
        self, title: str, order: list[str], cells: Sequence[Cell], word_of: Callable[[Cell], str]
    ) -> Table:
        counts: dict[tuple[tuple[str, ...], str], Counter[str]] = defaultdict(Counter)
        notes: dict[tuple[tuple[str, ...], str], str] = defaultdict(str)
        for cell in cells:
            row = self._targets.name(cell), cell.environment
            counts[row][word_of(cell)] += 1
            notes[row] = notes[row] or _METHOD_NOTES.get(Method.of(cell), "")
        words = [name for name in order if any(name in tally for tally in counts.values())]
        rows = []
        for target in self._targets.names:
            for environment, label in self._labels.items():
                name = " ".join((*target, label) if len(self._labels) > 1 else target)
                tally = counts.get((target, environment))
                if tally:
                    name += notes[target, environment]
                    rows.append([name, *(f"{tally[it]:,}" if tally[it] else "-" for it in words)])
        headers = (name.replace("not-", "not\n").replace("cpu-", "cpu\n") for name in words)
        return Table([title, *headers], rows)

    def caveats(self) -> list[CaveatGroup]:
        """Wrong results first, then crashes, then errors."""
        groups: dict[tuple[object, ...], list[Cell]] = defaultdict(list)
        for cell in self._cells:
            if faults := [(it.check, it.outcome, it.arguments) for it in cell.faults]:
                groups[(cell.op, cell.key, *faults)].append(cell)
        order = {op: index for index, op in enumerate(self.ops)}

        def rank(cells: list[Cell]) -> tuple[bool, int, int]:
            worst = min(map(_severity, cells[0].faults))
            return Soundness.of(cells[0]) is not Soundness.WRONG, worst, order[cells[0].op]

        return [self._caveat(cells) for cells in sorted(groups.values(), key=rank)]

    def _caveat(self, cells: list[Cell]) -> CaveatGroup:
        last, several = cells[-1], len(self._labels) > 1
        targets: dict[str, list[str]] = defaultdict(list)
        for cell in cells:
            engine = self._targets.engine(cell)
            name = f"{cell.dtype}/{engine}" if engine else cell.dtype
            targets[name].append(self._labels[cell.environment])
        order = list(self._labels.values()).index
        names = [
            f"{name} in {' and '.join(sorted(releases, key=order))}" if several else name
            for name, releases in targets.items()
        ]
        headline = f"{last.op} on {last.key} {', '.join(names)} runs{_caveat_note(last)}"
        return CaveatGroup(headline, sorted(last.faults, key=_severity))

    def failures(self) -> list[FailureGroup]:
        """Crashes first, then whatever stops the most operators."""
        groups: dict[tuple[bool, str], list[Cell]] = defaultdict(list)
        for cell in self._cells:
            if cell.status in FAILURES or cell.fault:
                # A process that dies in a dry run may have died of the stand-in.
                has_crashed = cell.fault is not None and Method.of(cell) is not Method.DRY_RUN
                groups[not has_crashed, _headline(cell)].append(cell)
        order = {op: index for index, op in enumerate(self.ops)}
        ranked = sorted(
            groups.items(),
            key=lambda group: (
                group[0][0],
                -len({cell.op for cell in group[1]}),
                min(order[cell.op] for cell in group[1]),
            ),
        )
        return [self._failure(headline, cells) for (_, headline), cells in ranked]

    def _failure(self, headline: str, cells: list[Cell]) -> FailureGroup:
        where = {cell.environment for cell in cells}
        releases = [label for id_, label in self._labels.items() if id_ in where]
        newest = max(cells, key=lambda cell: list(self._labels).index(cell.environment))
        callers = sorted({cell.op for cell in cells if cell.failed_op not in (None, cell.op)})
        if len(where) == len(self._labels):
            releases = []
        ways = [self._way(cell) for cell in cells if cell.works_with]
        return FailureGroup(headline, callers, releases, _detail(newest), sorted(set(ways)))

    def _way(self, cell: Cell) -> str:
        where = [*self._targets.name(cell)]
        if len(self._labels) > 1:
            where += "in", self._labels[cell.environment]
        return f"{cell.op} on {' '.join(where)} runs with {either(cell.works_with)}"

    def _by_key(self, note: Callable[[Cell], str]) -> Table:
        texts = {(it.op, self._targets.name(it)): _text(it) + note(it) for it in self._cells}
        names = self._targets.names
        rows = [[op, *(texts.get((op, name), "") for name in names)] for op in self.ops]
        return Table(["operator", *("\n".join(name) for name in names)], rows)

    def _by_release(self, note: Callable[[Cell], str]) -> Table:
        found: dict[tuple[str, tuple[str, ...]], dict[str, Cell]] = defaultdict(dict)
        for cell in self._cells:
            found[cell.op, self._targets.name(cell)][cell.environment] = cell
        rows, any_differs = [], False
        for op in self.ops:
            rows.append([op, *[""] * len(self._labels)])
            for name in self._targets.names:
                cells = [found.get((op, name), {}).get(id_) for id_ in self._labels]
                if any(cells):
                    differs = _differ(cells)
                    any_differs |= differs
                    texts = [word(it) + mark(it) + note(it) if it else "" for it in cells]
                    rows.append([f"{'!' if differs else ' '} {' '.join(name)}", *texts])
        return Table(["operator, key", *self._labels.values()], rows, any_differs)


def _differ(cells: list[Cell | None]) -> bool:
    if any(_calls_differ(one, other) for one, other in combinations(cells, 2)):
        return True
    answers: dict[str, list[CheckResult]] = defaultdict(list)
    for result in (it for cell in cells if cell for it in cell.checks):
        # A check that one release skipped, or would skip today, is no difference.
        if result.outcome is not Outcome.SKIPPED and result.excuse not in SKIPPED_TODAY:
            answers[result.check].append(result)
    return any(_answers_differ(*pair) for own in answers.values() for pair in combinations(own, 2))


def _answers_differ(one: CheckResult, other: CheckResult) -> bool:
    if one.outcome is other.outcome:
        return False
    if one.failed and other.failed:
        return True
    failure, passed = (one, other) if one.failed else (other, one)
    return passed.could_have_found(failure)


def _calls_differ(one: Cell | None, other: Cell | None) -> bool:
    if one is None or other is None:
        return one is not other
    if differ_in_knowledge(one, other):
        return dispatchers_differ(one, other)
    return (word(one), one.failed_op) != (word(other), other.failed_op)


def _flaw_note(cell: Cell) -> str:
    return f" {flaw(cell)}".rstrip()


def _caveat_note(cell: Cell) -> str:
    if not cell.checks:
        return ways_to_run(cell.works_with)
    faults, quiet = caveats(cell.checks), remarks(cell.checks)
    if faults:
        return f", but {'; '.join(faults + quiet)}"
    return f", {'; '.join(quiet)}" if quiet else ""


def _severity(result: CheckResult) -> int:
    return _WORST_FIRST.index(result.outcome)


def _text(cell: Cell) -> str:
    inner = cell.status is Status.NO_KERNEL and cell.failed_op != cell.op
    name = (cell.failed_op or "").removeprefix("aten::")
    return word(cell) + mark(cell) + (f" in {name}" if inner else "")


def _headline(cell: Cell) -> str:
    if cell.status is Status.NO_KERNEL:
        return f"{cell.failed_op} has no {cell.failed_key} kernel"
    method, target = Method.of(cell), f"{cell.key} {cell.dtype}"
    if method is Method.LISTED:
        return f"{cell.op} is declared unsupported on {target}"
    verb = {Status.REFUSED: "refuses", Status.CRASH: "crashes on", Status.TIMEOUT: "hangs on"}
    note = _METHOD_NOTES.get(method, "")
    return f"{cell.op} {verb.get(cell.status, 'gives no answer on')} {target}{note}"


def _detail(cell: Cell) -> str:
    if cell.status is not Status.NO_KERNEL:
        text = (cell.message or "").strip().partition("\n")[0]
        return f"{cell.exception}: {text}" if cell.exception else text
    # List the CPU and CUDA keys first, since their tensors hold real data.
    keys = sorted(cell.kernel_keys, key=lambda key: not key.endswith(("CPU", "CUDA")))
    rest = f" and {len(keys) - _MAX_KEYS_LISTED} more" if len(keys) > _MAX_KEYS_LISTED else ""
    listed = f"kernels: {', '.join(keys[:_MAX_KEYS_LISTED])}{rest}" if keys else ""
    return "; ".join(filter(None, (cell.exception, listed)))

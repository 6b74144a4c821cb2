"""The runners of one interpreter. The first describes the build, and the others have to match it.

A further worker may find less than the first did, as when only one process can open a device. It
would derive the cells that the first executes, so it gets none. That is why the number of workers
changes no cell.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from probe_matrix.core.cell import Probed
from probe_matrix.core.results import Environment
from probe_matrix.core.text import first_line
from probe_matrix.run.options import ProbeOptions
from probe_matrix.run.runner import Runner
from probe_matrix.spec.build import Build
from probe_matrix.spec.recipes import RecipeData
from probe_matrix.store.transformed import onnx_text


@dataclass(frozen=True)
class Briefing:
    """In which interpreter the workers run, and what they are told."""

    python: str
    imports: Sequence[str]
    options: ProbeOptions
    borrowed: bool = False  # It is a user's Python, so no bytecode is written there.

    def runner(self, number: int = 0) -> Runner:
        options = replace(self.options, slot=self.options.slot + number)
        return Runner(self.python, self.imports, options, self.borrowed)


class Crew:
    """Its runners are all `_newcomers` at first, and join `members` once they have been vetted."""

    def __init__(self, briefing: Briefing, recipes: Sequence[RecipeData] = ()) -> None:
        self.briefing = briefing
        self.first = briefing.runner()
        self.members: list[Runner] = []
        self.notes: list[str] = []  # Why a further worker was not used.
        self._recipes = recipes
        self._newcomers = [self.first]

    @property
    def runners(self) -> list[Runner]:
        return [*self.members, *self._newcomers]

    @property
    def is_starting(self) -> bool:
        return bool(self._newcomers)

    def launch(self, size: int = 1) -> None:
        """Starts the imports of torch, which then overlap with each other and with the planning."""
        self._resize(size)
        for runner in self._newcomers:
            runner.launch()

    def start(self, recipes: Sequence[RecipeData]) -> Build:
        """Waits for the first worker alone, so that no other is in its way at a device."""
        self._recipes = recipes
        build = self.first.start(recipes)
        if not build.environment.devices:
            for runner in self._newcomers:
                runner.prepare(recipes, expects_cuda=False)  # While the caller plans the cells.
        return build

    def staff(self, size: int, expects_cuda: bool) -> None:
        """Starts or ends runners until there are `size`, and does not wait for them."""
        self._resize(size)
        for runner in self._newcomers:
            runner.prepare(self._recipes, expects_cuda)
        self._admit_newcomers()

    def exchange(self) -> list[Probed]:
        answers = [answer for runner in self.runners for answer in runner.exchange()]
        self._admit_newcomers()
        return answers

    def dismiss(self, runner: Runner) -> None:
        for group in self.members, self._newcomers:
            if runner in group:
                group.remove(runner)
        runner.close()

    def shrink(self) -> None:
        """Keeps one runner, for the case that more cells come."""
        for runner in self.runners[1:]:
            self.dismiss(runner)

    def close(self) -> None:
        for runner in self.runners:
            runner.kill()
        for runner in self.runners:
            runner.close()

    def _resize(self, size: int) -> None:
        for runner in self.runners[size:]:
            self.dismiss(runner)
        self._newcomers += map(self.briefing.runner, range(len(self.runners), size))

    def _admit_newcomers(self) -> None:
        if not self.first.has_started:
            return
        for runner in [it for it in self._newcomers if it.has_started]:
            if objection := self._objection_to(runner):
                self.notes.append(f"a further worker was not used: {objection}")
                self.dismiss(runner)
            else:
                self._newcomers.remove(runner)
                self.members.append(runner)

    def _objection_to(self, runner: Runner) -> str | None:
        if runner is self.first:
            return None
        if runner.failure:
            return first_line(str(runner.failure))
        started = [it for it in (self.first, *self.members) if it.has_build]
        if not started:
            return None  # It takes the place of a first that failed.
        if runner.dry_runs != started[0].dry_runs:
            return "it and the first disagree on whether the dry run can start"
        return difference(runner.build().environment, started[0].build().environment, "the first")


def difference(found: Environment, expected: Environment, whose: str) -> str | None:
    """How a worker's build or machine differs from the one that its cells would be filed under."""
    ours, theirs = _traits(found), _traits(expected)
    for what in ours:
        if ours[what] != theirs[what]:
            return f"its {what} is {ours[what]}, and {whose}'s is {theirs[what]}"
    return None


def _traits(environment: Environment) -> dict[str, str]:
    devices = ", ".join(f"{device.type} ({device.name})" for device in environment.devices)
    return {
        "torch": environment.torch,
        "platform": environment.platform,
        "device": devices or "the CPU alone",
        "list of quantized engines": ", ".join(environment.engines),
        "set of ONNX packages": onnx_text(environment),
    }

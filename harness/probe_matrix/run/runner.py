"""One seat in a sweep: a worker and, where CUDA has to be dry-run, a second one for that.

Where torch has CUDA and the machine has no GPU, the CUDA cells go to a worker that has the stand-in
loaded. No other cell may meet it: `x.cuda()` on a CPU tensor would seem to run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from probe_matrix.core.cell import CellId, Probed
from probe_matrix.core.own_version import VERSION
from probe_matrix.core.results import Environment
from probe_matrix.core.usage_error import InputError
from probe_matrix.run.conversation import Conversation, Refusal, WorkerFailure
from probe_matrix.run.options import ProbeOptions
from probe_matrix.run.process import WorkerCommand, WorkerProcess, wait_for_output
from probe_matrix.spec.build import Build
from probe_matrix.spec.recipes import RecipeData

_WAIT_SECONDS = 1


class Runner:
    """Only `start`, `why_cuda_is_derived` and `probe` wait. A sweep uses the other methods."""

    def __init__(
        self,
        python: str,
        imports: Sequence[str],
        probe_options: ProbeOptions,
        borrowed: bool = False,
    ) -> None:
        self.python, self._imports, self._options = python, tuple(imports), probe_options
        self._main = Conversation(WorkerCommand(python, imports, borrowed), probe_options)
        self._dry = Conversation(WorkerCommand(python, imports, borrowed, True), probe_options)
        self._recipes: Sequence[RecipeData] = ()
        self._expects_cuda = False

    def launch(self) -> None:
        """Starts the import of torch, so that it overlaps with whatever comes before `start`."""
        self._main.launch()

    def start(self, recipes: Sequence[RecipeData]) -> Build:
        self.prepare(recipes, expects_cuda=False)
        self._wait_for_greetings()
        if self.failure:
            raise self.failure
        return self.build()

    @property
    def why_cuda_is_derived(self) -> str | None:
        """Why the CUDA of this build is neither run nor dry-run. It starts the dry run, if any."""
        if not self._greeting["has_cuda"]:
            return None
        if self._options.derive:
            return "--probe-derive asks for that"
        if not self.lacks_gpu:
            problem: str | None = self._greeting["missing"].get("cuda")
            return problem
        self.prepare(self._recipes, expects_cuda=True)
        self._wait_for_greetings()
        return self._why_no_dry_run()

    def probe(self, cell_id: CellId) -> Probed:
        """For a single cell. `Sweep` is for more."""
        self.ask([cell_id])
        while not (answers := self.exchange()):
            if self.failure:
                raise self.failure
            wait_for_output(self.awaited(), _WAIT_SECONDS)
        return answers[0]

    def prepare(self, recipes: Sequence[RecipeData], expects_cuda: bool) -> None:
        """Starts the workers that the cells will need. `exchange` takes them from there."""
        self._recipes = recipes
        self._expects_cuda = self._expects_cuda or expects_cuda
        self._introduce()

    @property
    def has_started(self) -> bool:
        """Whether its workers have described their builds, or have failed to."""
        if self._main.greeting is None:
            return False
        return not self._needs_dry_run or self._dry.greeting is not None

    @property
    def has_build(self) -> bool:
        return isinstance(self._main.greeting, Mapping)

    @property
    def lacks_gpu(self) -> bool:
        """Whether a dry run is what is left for its CUDA cells."""
        if not self.has_build or self._options.derive:
            return False
        return bool(self._greeting["has_cuda"]) and "cuda" in self._greeting["absent"]

    @property
    def dry_runs(self) -> bool:
        """Whether a worker has started on the stand-in."""
        return self._dry.greeting is not None and self._why_no_dry_run() is None

    @property
    def failure(self) -> WorkerFailure | None:
        """Why it can probe nothing more."""
        if isinstance(self._main.greeting, Refusal):
            return InputError(f"cannot probe {self.python}: {self._main.greeting.reason}")
        return self._main.failure or self._dry.failure

    @property
    def backlog(self) -> int:
        return len(self._main.asked) + len(self._dry.asked)

    def unanswered(self) -> list[CellId]:
        return [*self._main.asked, *self._dry.asked]

    def build(self) -> Build:
        greeting = self._greeting
        python = greeting["python"].rpartition(".")[0]
        name = f"torch-{greeting['torch']}-py{python}-{greeting['platform']}"
        known_here = {"id": name, "imports": self._imports, "probe_matrix": VERSION}
        measured = [device for device in greeting["devices"] if "free_bytes" in device]
        return Build(
            environment=Environment.from_json({**greeting, **known_here}),
            schemas=greeting["schemas"],
            vendor=greeting["vendor"],
            missing=greeting["missing"],
            must_spawn=greeting["must_spawn"],
            free_device_bytes={device["type"]: device["free_bytes"] for device in measured},
            sources=greeting["sources"],
            samples=greeting["samples"],
        )

    def ask(self, cell_ids: Sequence[CellId]) -> None:
        """The cells go out with the next `send` or `exchange`."""
        on_cuda = [it for it in cell_ids if it.device == "cuda"]
        if on_cuda and self.lacks_gpu and not self.why_cuda_is_derived:
            self._dry.ask(on_cuda)
            self._main.ask(it for it in cell_ids if it.device != "cuda")
        else:
            self._main.ask(cell_ids)

    def send(self) -> None:
        self._main.send()
        self._dry.send()

    def exchange(self) -> list[Probed]:
        answers = self._main.exchange() + self._dry.exchange()
        if self._expects_cuda and not self.has_started:
            self._introduce()
        if self._dry.process and self._dry.greeting is not None and not self.dry_runs:
            self._dry.close()
        return answers

    def awaited(self) -> list[WorkerProcess]:
        """The processes that owe an answer."""
        return [it.process for it in (self._main, self._dry) if it.process and it.is_waiting]

    def kill(self) -> None:
        for conversation in self._main, self._dry:
            if conversation.process:
                conversation.process.kill()

    def close(self) -> None:
        """Ends the workers. They start again if more cells are asked for."""
        self._main.close()
        self._dry.close()

    @property
    def _greeting(self) -> Mapping[str, Any]:
        assert isinstance(self._main.greeting, Mapping)
        return self._main.greeting

    @property
    def _needs_dry_run(self) -> bool:
        return self._expects_cuda and self.lacks_gpu

    def _introduce(self) -> None:
        if self._main.greeting is None:
            self._main.introduce(self._recipes)
        elif self._needs_dry_run and self._dry.greeting is None:
            self._dry.introduce(self._recipes)

    def _why_no_dry_run(self) -> str | None:
        greeting = self._dry.greeting
        assert greeting is not None
        if isinstance(greeting, Refusal):
            return f"there is no GPU, and no dry run: {greeting.reason}"
        if "cuda" in greeting["missing"]:
            return "there is no GPU, and this build of torch does not start on the stand-in for one"
        return None

    def _wait_for_greetings(self) -> None:
        while not self.has_started:
            starting = self._main if self._main.greeting is None else self._dry
            if starting.process:
                wait_for_output([starting.process], _WAIT_SECONDS)
            starting.exchange()
            self._introduce()

"""The jobs that make a check's calls in a child: its experiments, and the calls to summarise.

Each job holds several, because a trip through the pipe takes as long as a call does. It stops at
one that leaves the process unfit, so its answer may be shorter than its list.
"""

from __future__ import annotations

import warnings
from contextlib import contextmanager
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from probe_matrix.checks.comparing import ExperimentCode, compare
from probe_matrix.checks.endings import Ending, Stage
from probe_matrix.checks.summaries.lone_calls import LoneCall
from probe_matrix.checks.summaries.stored import ResultPart
from probe_matrix.checks.summaries.summarising import summarise
from probe_matrix.checks.verdicts import RAISED
from probe_matrix.core.verdict import Observation
from probe_matrix.worker import devices
from probe_matrix.worker.composites import dispatch_mode
from probe_matrix.worker.jobs import Caught, ChildState, announce_call, guarded, reset, set_engine


class Setting(NamedTuple):
    """Where the calls of a cell's checks are made."""

    device: str
    engine: str | None
    slot: int
    on_subclass: bool = False


class Comparing(NamedTuple):
    experiments: Sequence[ExperimentCode]
    setting: Setting
    announces: bool = False  # Tell the worker when the call begins, so that it can place a crash.

    def run(self, child: ChildState) -> list[Ending]:
        endings = []
        for experiment in self.experiments:
            rig = _DeviceRig(self.setting, self.announces)
            with _guarded_quietly(child, self.setting) as caught:
                endings.append(compare(experiment, rig))
            if caught.exception:
                was_called = rig.stage in RAISED
                endings.append(Ending(rig.stage, caught.observation(called=was_called)))
            if child.is_spent:
                break
        return endings


class Summarised(NamedTuple):
    parts: Sequence[ResultPart] = ()
    failure: Observation | None = None


class Summarising(NamedTuple):
    calls: Sequence[LoneCall]
    setting: Setting
    with_numbers: bool = True

    def run(self, child: ChildState) -> list[Summarised]:
        answers = []
        for call in self.calls:
            with _guarded_quietly(child, self.setting) as caught:
                parts = summarise(call, _DeviceRig(self.setting), self.with_numbers)
                answers.append(Summarised(parts))
            if caught.exception:
                answers.append(Summarised(failure=caught.observation()))
            if child.is_spent:
                break
        return answers


class _DeviceRig:
    def __init__(self, setting: Setting, announces: bool = False) -> None:
        self.device, self.stage = setting.device, Stage.INPUTS
        self._slot, self._announces = setting.slot, announces

    def reset(self) -> None:
        reset(self.device, self._slot)

    def wait(self) -> None:
        devices.synchronise(self.device)

    def reach(self, stage: Stage) -> None:
        self.stage = stage
        if stage is Stage.CALL and self._announces:
            announce_call()

    def dispatch_mode(self, follow: Callable[[Any, list[Any], dict[str, Any]], Any]) -> Any:
        return dispatch_mode(follow)


@contextmanager
def _guarded_quietly(child: ChildState, setting: Setting) -> Iterator[Caught]:
    set_engine(setting.engine)
    with guarded(child, setting.device, setting.on_subclass) as caught, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield caught

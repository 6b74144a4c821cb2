"""Makes the checks of an `ok` cell, and decides their outcomes. docs/checks.md has the rules."""

from __future__ import annotations

import contextlib
import importlib
from dataclasses import dataclass
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import torch

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.experiments import RETURNED, Basis, Experiment, ExperimentPlanner, Side
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.trials import Special, Trial, kit
from probe_matrix.core import dtypes
from probe_matrix.core.cell import Cell, Target
from probe_matrix.core.checks import (
    AGREED_BY_CHANCE,
    CALL_RAISED,
    IS_RANDOM,
    REFERENCE_RAISED,
    ROUNDING_EXPLAINS,
    Check,
    CheckResult,
    Outcome,
    applies,
)
from probe_matrix.core.keys import HOST, NEED_NO_HARDWARE
from probe_matrix.core.opnames import split_op
from probe_matrix.core.status import Fault
from probe_matrix.core.summaries import TrialSummary, pack
from probe_matrix.core.verdict import MissingKernel, Observation, Trouble
from probe_matrix.errors.blame import (
    blames_values,
    denies_support,
    meaning_of,
    missing_rule,
    trouble_of,
)
from probe_matrix.errors.cleanup import brief
from probe_matrix.worker import compat
from probe_matrix.worker.composites import CAN_FOLLOW
from probe_matrix.worker.executor import lane_of
from probe_matrix.worker.experiment import Comparing, SeveralComparisons, Stage
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.summariser import Summariser

_LONG_RUN = 300  # From this many cells on, importing the compiler for decompositions pays.
_NO_REFERENCE = "there is no reference that is independent of the kernel"
# These give the result's shape and dtype exactly, so no wider call can excuse a difference.
_EXACT = (Basis.CPU, Basis.PLAIN, Basis.COUNTERPART)
_ORDINARY = (Check.VALUES, Check.SIGNED)
_DIFFERENT = (Stage.OTHER_FORM, Stage.OTHER_VALUES)
_COMPARED = (*_DIFFERENT, Stage.SAME_VALUES)


class _Ending(NamedTuple):
    stage: Stage
    seen: Observation
    difference: str | None

    @classmethod
    def of(cls, answer: dict[str, Any]) -> _Ending:
        stage = answer.pop("stage", Stage.CALL if answer.get("called") else Stage.REFERENCE)
        difference = answer.pop("difference", None)
        return cls(Stage(stage), Observation(**answer), difference)


@dataclass
class _Answers:
    """What the references of one trial have said so far, without deciding it."""

    rejection: str | None = None  # Of the first that did not take the input.
    doubt: tuple[int, Basis, _Ending] | None = None  # The first that disagreed, and its step.
    has_other_form: bool = False  # Than a reference that gives the shape and the dtype exactly.
    against_wrong_cpu: Stage | None = None  # How the result compares with a wrong one of the CPU.


class Checker:
    def __init__(
        self,
        planner: CallPlanner,
        isolator: Isolator,
        checks: Sequence[Check],
        engine_of: Callable[[Target], str | None],
        slot: int,
        has_device: bool,
    ) -> None:
        self._planner, self._isolator, self._checks = planner, isolator, checks
        self._engine_of, self._slot = engine_of, slot
        self._summariser = Summariser(isolator, engine_of, slot)
        self._unreadable: dict[Target, str | None] = {}
        self._has_device, self._checked = has_device, 0

    def checked(self, cell: Cell) -> Cell:
        """The cell with the outcomes of its checks, and the summaries of their trials."""
        target = cell.id.target
        checks = [it for it in self._checks if applies(it, target.key, target.dtype)]
        if not checks:
            return cell
        self._import_ahead()
        try:
            plans = ExperimentPlanner(self._planner, cell.op, target, cell.variant)
            cpu = _CpuReference(self, self._planner, cell)
            each = [_OneCheck(self, cell, plans, check, cpu) for check in checks]
            self._run_ahead(each, target)
            results = [it.decide() for it in each]
            if any(it.outcome is Outcome.WRONG and it.check in _ORDINARY for it in results):
                # It may leave its result unset, in memory that holds an earlier, right result.
                results = [
                    _OneCheck(self, cell, plans, it.check, cpu, alone=True).decide()
                    if it.outcome is Outcome.PASSED and it.check is not Check.EMPTY
                    else it
                    for it in results
                ]
            if self.why_unreadable(target):
                return cell._replace(checks=tuple(results))
            summaries = self._summariser.summarise(plans, target, results)
            earned = tuple(_unless_by_chance(result, summaries) for result in results)
            return cell._replace(checks=earned, summaries=pack(summaries))
        finally:
            self._isolator.finish_probe()

    def job(self, experiment: Experiment, target: Target, **how: Any) -> Comparing:
        return Comparing(experiment, target, self._engine_of(target), self._slot, False, **how)

    def run(self, job: Comparing, fresh: bool = False) -> _Ending:
        answer = self._send(job._replace(announces=fresh), job.target, fresh)
        if "fault" in answer and not fresh:
            # An earlier check may be the cause, and only this run tells which call crashed.
            return self.run(job, fresh=True)
        return _Ending.of(answer)

    def _send(self, job: Any, target: Target, fresh: bool = False) -> dict[str, Any]:
        """No later cell runs in a check's process, so that no damage can reach a status."""
        if fresh:
            self._isolator.finish_probe()
        # Once no child has a driver to start or a module to import, a slow job probably hangs.
        is_warm = self._checked >= _LONG_RUN and not self._has_device
        hurry = is_warm and isinstance(job, SeveralComparisons)
        answer = self._isolator.run(job, _lane(target), fresh, repeat=False, hurry=hurry)
        if fresh:
            self._isolator.finish_probe()
        return answer

    def replace_process(self, target: Target) -> None:
        """For when a fresh process has answered differently from the one that checks share."""
        self._isolator.abandon(_lane(target))

    def _run_ahead(self, checks: Sequence[_OneCheck], target: Target) -> None:
        """Makes each trial's first experiment in one job. After a crash they go one by one."""
        firsts = [(check, *first) for check in checks for first in check.first_jobs()]
        if firsts:
            answer = self._send(SeveralComparisons([job for _, _, job in firsts]), target)
            for (check, step, _), each in zip(firsts, answer.get("answers", ())):
                check.ahead[step] = _Ending.of(each)
            for check in checks:  # One that may hang then waits out one timeout fewer.
                check.alone = answer.get("fault") is Fault.HANG

    def _import_ahead(self) -> None:
        """Imports here what each new child would otherwise import again."""
        self._checked += 1
        if self._checked == 1:
            compat.import_for_checks()
        elif self._checked == _LONG_RUN and not self._has_device:  # It would start the driver.
            compat.import_for_meta()
        else:
            return
        self._isolator.check_up()

    def why_unreadable(self, target: Target) -> str | None:
        """Unless a tensor keeps its values on the way to the device and back, no result counts."""
        if target.key.device not in HOST and target not in self._unreadable:
            host = target._replace(key_name=target.key.on("cpu").name)
            there, here = (
                Side((), self._planner.sample(it), kit("dict", result=RETURNED))
                for it in (target, host)
            )
            ending = self.run(self.job(Experiment(there, here, None, False, 0.0), target))
            problem = f"a {target} tensor cannot be copied back to the CPU with its values"
            self._unreadable[target] = None if ending.stage is Stage.SAME_VALUES else problem
        return self._unreadable.get(target)


class _CpuReference:
    """Whether the CPU's result may stand as the reference for a cell on a device.

    A device often shares a formula or a composite kernel with the CPU, and so its faults. The same
    trial is therefore checked on the CPU too, in a process that starts no driver.
    """

    def __init__(self, checker: Checker, planner: CallPlanner, cell: Cell) -> None:
        self._checker, self._planner, self._cell = checker, planner, cell
        self._is_wrong: dict[tuple[Check, Trial], bool] = {}

    def is_wrong(self, check: Check, trial: Trial) -> bool:
        if (check, trial) not in self._is_wrong:
            key = self._cell.id.target.key.on("cpu")
            cell = self._cell._replace(key=key.name, device=key.device, fallback=None)
            plans = ExperimentPlanner(self._planner, cell.op, cell.id.target, cell.variant)
            on_cpu = _OneCheck(self._checker, cell, plans, check, self)
            self._is_wrong[check, trial] = on_cpu.is_wrong_in(trial)
        return self._is_wrong[check, trial]


class _OneCheck:
    def __init__(
        self,
        checker: Checker,
        cell: Cell,
        plans: ExperimentPlanner,
        check: Check,
        cpu: _CpuReference,
        alone: bool = False,
    ) -> None:
        self._checker, self._cell, self._plans, self._check = checker, cell, plans, check
        self._target, self._cpu = cell.id.target, cpu
        self._was_called = False
        self.alone = alone  # Whether each experiment gets a fresh process.
        self._why_not = plans.why_not(check) or checker.why_unreadable(self._target)
        self.ahead: dict[tuple[Trial, Basis], _Ending] = {}

    def first_jobs(self) -> Iterator[tuple[tuple[Trial, Basis], Comparing]]:
        for trial, ((_, basis), *_) in self._trials().items():
            if not trial.is_fallback and basis not in (Basis.DECOMPOSITION, Basis.NONE):
                with contextlib.suppress(NoCall):
                    yield (trial, basis), self._job(trial, basis)

    def decide(self) -> CheckResult:
        if self._why_not:
            return self._skipped(self._why_not)
        results: list[CheckResult] = []
        first_call = None  # Why the first call proved nothing says more than a missing input.
        for trial, steps in self._trials().items():
            if trial.is_fallback and self._was_called:
                break
            results.append(self._try(trial, steps))
            if results[-1].failed:
                return results[-1]
            first_call = first_call or (results[-1] if self._was_called else None)
        passed = next((it for it in results if it.outcome is Outcome.PASSED), None)
        if passed and self._cell.fallback:
            return self._skipped("the backend ran the call on the CPU, which is the reference")
        return passed or first_call or results[0]

    def is_wrong_in(self, trial: Trial) -> bool:
        steps = self._trials().get(trial, [])
        return self._try(trial, steps).outcome is Outcome.WRONG

    def _trials(self) -> dict[Trial, list[tuple[int, Basis]]]:
        """The references of each trial, with the number of that step in the check."""
        trials: dict[Trial, list[tuple[int, Basis]]] = {}
        steps = [] if self._why_not else self._plans.steps(self._check)
        for number, (trial, basis) in enumerate(steps):
            trials.setdefault(trial, []).append((number, basis))
        return trials

    def _try(self, trial: Trial, steps: list[tuple[int, Basis]]) -> CheckResult:
        """A result is wrong only if every reference that takes the input disagrees with it."""
        so_far = _Answers()
        for number, basis in steps:
            if not self._is_worth_asking(trial, basis, so_far):
                continue
            try:
                ending = self._confirmed(trial, basis)
            except NoCall as error:
                return self._skipped(str(error))
            stage, seen = ending.stage, ending.seen
            if stage is Stage.INPUTS:
                return self._skipped(f"the inputs could not be made: {_error(seen)}")
            if stage is Stage.REFERENCE:
                if basis is not Basis.DECOMPOSITION and not so_far.rejection:
                    so_far.rejection = f"{REFERENCE_RAISED}: {_error(seen)}"
                continue
            if stage is Stage.SAME_KERNEL or (stage is Stage.CALL and basis is Basis.DECOMPOSITION):
                continue
            self._was_called = True
            if stage in (Stage.CALL, Stage.READING):
                return self._raised(number, ending)
            if stage is Stage.NO_GRADIENT:
                message = "no gradient reaches the inputs, although the reference has one"
                return CheckResult(self._check, Outcome.FAILS, message, number)
            if self._is_wrong_cpu_result(trial, basis, stage):
                so_far.against_wrong_cpu = stage
                continue
            if stage not in _DIFFERENT:
                return self._agreed(stage, basis, bool(so_far.doubt))
            if basis is not Basis.OTHER_DTYPE and not so_far.doubt:
                so_far.doubt = number, basis, ending
            if stage is Stage.OTHER_FORM and basis in _EXACT:
                so_far.has_other_form = True
        if not so_far.doubt:
            return self._skipped(so_far.rejection or _NO_REFERENCE)
        result = self._disagreed(trial, *so_far.doubt)
        if result.outcome is Outcome.WRONG and so_far.against_wrong_cpu is Stage.SAME_VALUES:
            return result._replace(message=f"{result.message}, as on the CPU")
        return result

    def _is_worth_asking(self, trial: Trial, basis: Basis, so_far: _Answers) -> bool:
        if basis is Basis.NONE:
            return not self._was_called
        if so_far.has_other_form:
            # The CPU may have the wrong shape or dtype in every dtype, which no wider call shows.
            is_on_device = self._target.key.device != "cpu"
            if not (is_on_device and basis is Basis.DECOMPOSITION):
                return False
        if basis is Basis.WIDER_IN_LAYOUT:
            return not so_far.doubt  # It may share the fault that a dense call has shown.
        if basis is not Basis.DECOMPOSITION:
            return True
        if so_far.rejection and trial.span:
            return False  # A decomposition checks few arguments, so it cannot vouch for an input.
        if self._target.key.device != "cpu" and not (so_far.doubt or so_far.against_wrong_cpu):
            return False  # It runs on the CPU, so it is no reference for a device's own operator.
        return _has_decomposition(self._cell.op)

    def _is_wrong_cpu_result(self, trial: Trial, basis: Basis, stage: Stage) -> bool:
        """Whether the comparison was with a result that is wrong itself, and so says nothing."""
        if basis is not Basis.CPU or stage not in _COMPARED or self._target.key.device == "meta":
            return False
        return self._cpu.is_wrong(self._check, trial)

    def _confirmed(self, trial: Trial, basis: Basis) -> _Ending:
        """An earlier call may have damaged a cache, so a failure is repeated in a fresh process."""
        ending = self._run(trial, basis)
        if self.alone or not self._may_come_from_damage(ending):
            return ending
        again = self._run(trial, basis, fresh=True)
        if again.stage is not ending.stage:
            self._checker.replace_process(self._target)
        return again

    def _may_come_from_damage(self, ending: _Ending) -> bool:
        """A crash has been repeated already, and no damage makes a call say it is unsupported.

        On an accelerator, a fresh process takes seconds to start the driver. There, an error that
        PyTorch raises on the host, with the device in working order, is taken as it is.
        """
        seen, key = ending.seen, self._target.key
        is_accelerator = key.device not in NEED_NO_HARDWARE
        if ending.stage is Stage.NO_GRADIENT:
            return not is_accelerator
        if ending.stage not in (Stage.CALL, Stage.READING) or seen.fault:
            return False
        if denies_support(seen) or not self._raised(0, ending).failed:
            return False
        if not is_accelerator or ending.stage is Stage.READING:
            return True
        return seen.device_failed or trouble_of(seen, key) is not None

    def _run(self, trial: Trial, basis: Basis, fresh: bool = False, nudge: bool = False) -> _Ending:
        done = self.ahead.pop((trial, basis), None)
        return done or self._checker.run(self._job(trial, basis, nudge), fresh or self.alone)

    def _job(self, trial: Trial, basis: Basis, nudge: bool = False) -> Comparing:
        plans, check, target = self._plans, self._check, self._target
        is_extreme = trial.special in (Special.INFINITIES, Special.LIMITS)
        is_exact = self._is_exact_at_extremes() and basis is not Basis.DECOMPOSITION
        return self._checker.job(
            plans.plan(check, trial, basis),
            target,
            compares_values=target.key.device != "meta" and not plans.rules.unspecified,
            avoid=self._cell.op if basis is Basis.DECOMPOSITION else None,
            finite_only=is_extreme and not is_exact,
            nudged=plans.plan(check, trial, basis, nudge=True).reference if nudge else None,
        )

    def _is_exact_at_extremes(self) -> bool:
        """Whether the result is the same for every algorithm. A sum may overflow on the way."""
        if self._target.dtype in dtypes.QUANTIZED:
            return True
        schema = self._plans.schema
        tags = getattr(_overload(str(schema.like if schema.is_binding else schema.op)), "tags", ())
        is_pointwise = any(str(tag).endswith("pointwise") for tag in tags)
        return is_pointwise and self._target.dtype not in dtypes.COMPLEX

    def _raised(self, number: int, ending: _Ending) -> CheckResult:
        seen = ending.seen
        trouble = trouble_of(seen, self._target.key)
        if trouble and trouble is not Trouble.KERNEL:
            return self._skipped(f"{trouble.value}: {_error(seen)}")
        if seen.fault or trouble:
            return CheckResult(self._check, Outcome.CRASH, _error(seen), number)
        if self._lacks_kernel_to_read(ending):
            return self._skipped(f"there is no kernel to read the result: {_error(seen)}")
        if ending.stage is Stage.READING and self._target.key.subclass:
            # The fault may as well be in the expression that makes the subclass dense.
            return self._skipped(f"the result could not be made dense: {_error(seen)}")
        if ending.stage is Stage.READING and self._plans.rules.unspecified:
            return self._skipped(self._plans.rules.unspecified)
        if ending.stage is Stage.READING:
            message = f"the result cannot be read: {_error(seen)}"
            return CheckResult(self._check, Outcome.WRONG, message, number)
        if blames_values(seen):
            return self._skipped(f"{CALL_RAISED}: {_error(seen)}")
        return CheckResult(self._check, Outcome.FAILS, _error(seen), number)

    def _lacks_kernel_to_read(self, ending: _Ending) -> bool:
        key = self._target.key
        no_rule = missing_rule(ending.seen, self._cell.op, key, None) if key.subclass else None
        meaning = no_rule or meaning_of(ending.seen, key, self._target.dtype)
        missing = meaning.op if isinstance(meaning, MissingKernel) else None
        if ending.stage is Stage.READING:
            return bool(missing) or denies_support(ending.seen)
        # The weighted sum whose gradient is taken makes the results dense.
        return self._check is Check.BACKWARD and missing == "aten::_to_dense"

    def _agreed(self, stage: Stage, basis: Basis, was_doubted: bool) -> CheckResult:
        schema, reference = self._plans.schema, self._plans.describe(basis)
        if basis is Basis.NONE:
            return self._skipped(_NO_REFERENCE)
        if stage is Stage.NOTHING and self._check is Check.BACKWARD:
            return self._skipped("the result has no gradient")
        has_result = any(it.mutated for it in schema.arguments) or any(
            it.type in ("Tensor", "Scalar", "int", "float", "bool") for it in schema.returns
        )
        if stage is Stage.NOTHING or not has_result:
            return self._skipped("the call returns no tensor or number to compare")
        if self._target.key.device == "meta":
            message = f"the shapes and dtypes are those of {reference}"
            return CheckResult(self._check, Outcome.PASSED, message)
        if stage is not Stage.SAME_VALUES:
            return self._skipped(self._plans.rules.unspecified or IS_RANDOM)
        if basis is Basis.OTHER_DTYPE:
            return self._skipped("the references disagree" if was_doubted else _NO_REFERENCE)
        return CheckResult(self._check, Outcome.PASSED, f"agrees with {reference}")

    def _disagreed(self, trial: Trial, number: int, basis: Basis, ending: _Ending) -> CheckResult:
        if ending.stage is Stage.OTHER_VALUES:
            may_overflow = trial.special is Special.LIMITS and not self._is_exact_at_extremes()
            if may_overflow or self._run(trial, basis, nudge=True).stage is Stage.SAME_VALUES:
                return self._skipped(ROUNDING_EXPLAINS)
        again = self._run(trial, basis, fresh=True)
        if again.stage in (Stage.CALL, Stage.READING):
            return self._raised(number, again)
        if again.stage is Stage.SAME_VALUES:  # An earlier check had damaged the process.
            self._checker.replace_process(self._target)
            return self._agreed(again.stage, basis, True)
        if not again.difference:
            return self._skipped(f"{REFERENCE_RAISED}: {_error(again.seen)}")
        message = f"compared with {self._plans.describe(basis)}, {again.difference}"
        return CheckResult(self._check, Outcome.WRONG, message, number)

    def _skipped(self, reason: str) -> CheckResult:
        return CheckResult(self._check, Outcome.SKIPPED, reason)


def _unless_by_chance(result: CheckResult, summaries: Sequence[TrialSummary]) -> CheckResult:
    """Memory that a kernel leaves unset may still hold the right numbers, from its reference."""
    own = (it for it in summaries if it.check is result.check and not it.is_variation)
    parts = (part for it in own for part in it.parts)
    is_unsteady = any(part.is_random and 0 not in part.shape for part in parts)
    if result.outcome is Outcome.PASSED and is_unsteady:
        return CheckResult(result.check, Outcome.SKIPPED, AGREED_BY_CHANCE)
    return result


def _lane(target: Target) -> str:
    return f"checks on {lane_of(target)}"


def _error(seen: Observation) -> str:
    return brief(seen.error)


def _has_decomposition(op: str) -> bool:
    if not CAN_FOLLOW:  # Nothing could tell whether it ends in the operator's own kernel.
        return False
    return _overload(op) in importlib.import_module("torch._decomp").decomposition_table


def _overload(op: str) -> Any:
    namespace, name, overload = split_op(op)
    with contextlib.suppress(Exception):
        return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")

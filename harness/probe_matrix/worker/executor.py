"""Makes a cell's calls with real tensors, and finds the control that a failure needs."""

from __future__ import annotations

import time
from typing import Callable, Iterator

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner, Variant
from probe_matrix.calls.program import Program
from probe_matrix.core.cell import Cell, CellId, Target, uses_engine
from probe_matrix.core.keys import HOST, Key, TensorKind
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.status import Fault, Status
from probe_matrix.core.verdict import (
    CallResult,
    Observation,
    Trouble,
    judge,
    most_telling,
    of_two_guesses,
    read,
)
from probe_matrix.errors.blame import meaning_of, missing_rule, trouble_of
from probe_matrix.errors.cleanup import is_dispatch_error, without_trace
from probe_matrix.worker import compat, devices
from probe_matrix.worker.attempt import Attempt, Missed
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.jobs import Death
from probe_matrix.worker.reach import CAN_WATCH, ReachedOperators, Reaching
from probe_matrix.worker.table import dumped_table

# Seconds before each try. Another process may hold the memory for a while.
PAUSES = (0.0, 0.5, 2.0)
_RETRY_SECONDS = 30.0  # How long a lost device is not retried, so its other cells skip `PAUSES`.

# Fixed, so that a verdict never depends on which other cells were selected.
_CONTROL_DTYPES = (
    "float32",
    "float64",
    "int64",
    "complex64",
    "bool",
    "uint8",
    "float16",
    "bfloat16",
)
_CONTROLS = (
    *(Target("CPU", dtype) for dtype in _CONTROL_DTYPES),
    Target("QuantizedCPU", "quint8"),
    Target("QuantizedCPU", "qint8"),
    *(Target(key) for key in ("SparseCPU", "SparseCsrCPU", "MkldnnCPU", "NestedTensorCPU")),
)
# Each control that hangs costs the whole timeout.
_MAX_HANGS_PER_KEY, _MAX_HANGS = 2, 4


class DeviceLost(Exception):
    """The machine cannot make tensors right now. This is never stored as a fact about the build."""


class Executor:
    def __init__(
        self, planner: CallPlanner, isolator: Isolator, engine: str | None, slot: int
    ) -> None:
        self._planner, self._isolator = planner, isolator
        self._default_engine, self._slot = engine, slot
        self._engines = compat.engines()
        self.samples = Samples(planner, self._observe_sample)
        self._op = ""
        self._results: dict[Target, CallResult] = {}  # For `_op` only: cells arrive by operator.

    def execute(self, cell_id: CellId) -> Cell:
        """Raises `NoCall` if no call can be planned, and `DeviceLost` if the device is down."""
        op, target = cell_id.op, cell_id.target
        # Once the verdict is in, the cell's process also serves what follows from it.
        self._isolator.finish_probe()
        result = self._result(op, target)
        reached, control = ReachedOperators(), None
        if is_python_call(op):
            reached = self._reached(op, target, result.seen)
            control = self._control_at_home(op, target, result)
        if result.status is not Status.OK:
            self._isolator.finish_probe()
        if result.trouble:
            self.samples.require_working(target.key.device)
        control = control or (self._control(op, target) if result.needs_control else None)
        cell = judge(cell_id, result, str(control) if control else None)
        if cell.failed_op == op and reached.raised_in:
            cell = cell._replace(failed_op=reached.raised_in)
        is_known = cell.status is not Status.INCONCLUSIVE
        return cell._replace(reaches=reached.operators) if is_known else cell

    def _control_at_home(self, op: str, cell: Target, result: CallResult) -> Target | None:
        """Tries the likeliest control after a refusal. It is not kept as that target's result."""
        is_refusal = result.status is Status.REFUSED and result.needs_control
        if not is_refusal or cell.key.device != "cpu":
            return None
        home = next(self._control_targets(op, cell))
        if home in self._results or not self._may_run(op, home):
            return None
        works = any(it.status is Status.OK for it in self._try_variants(op, home))
        return home if works else None

    def _reached(self, op: str, target: Target, seen: Observation) -> ReachedOperators:
        """What a Python call reaches. Nothing, if it ends in another way when it is watched."""
        if not (CAN_WATCH and seen.called) or seen.fault or trouble_of(seen, target.key):
            return ReachedOperators()
        variant = self._planner.variants(op, target)[seen.variant]
        program = self._planner.program(op, target, variant)
        job = Reaching(program.compiled(), target, self.engine_of(target), self._slot)
        alone = bool(variant.op_recipes.first("alone"))
        answer = self._isolator.run(job, f"reaching on {lane_of(target)}", alone)
        if isinstance(answer, Death) or answer.exception != seen.exception:
            return ReachedOperators()
        return answer

    def best_program(self, op: str, target: Target) -> tuple[Program, Target] | None:
        """A call that succeeds on this key, with any dtype, or else the one that fails."""
        others = (it for it in self._control_targets(op, target) if it.key == target.key)
        best = self._first_success(op, [target, *others]) or target
        seen = self.result(op, best).seen
        if seen.bare or seen.fault or not seen.called:
            return None
        return self._planner.program(op, best, self._planner.variants(op, best)[seen.variant]), best

    def result(self, op: str, target: Target) -> CallResult:
        try:
            return self._result(op, target)
        finally:
            self._isolator.finish_probe()

    def _result(self, op: str, target: Target) -> CallResult:
        if op != self._op:
            self._op, self._results = op, {}
        if target not in self._results:
            self._results[target] = most_telling(list(self._try_variants(op, target)))
        return self._results[target]

    def engine_of(self, target: Target) -> str | None:
        return target.engine or self._default_engine

    def with_default_engine(self, op: str, target: Target) -> Target:
        engine = self.engine_of(target)
        return target._replace(engine=engine if uses_engine(op, target.key) else None)

    def _try_variants(self, op: str, target: Target) -> Iterator[CallResult]:
        settled_group, called = -1, False
        for number, variant in enumerate(self._planner.variants(op, target)):
            if variant.group == settled_group or (variant.bare and called):
                continue
            seen = self._observe(op, target, number, variant)
            subclass = self._planner.subclass(target.key)
            no_rule = missing_rule(seen, op, target.key, subclass.no_rule) if subclass else None
            meaning = no_rule or meaning_of(seen, target.key, target.dtype)
            result = read(seen, meaning, op, target.key)
            yield result
            called = called or result.seen.called
            lacks_kernel = result.missing is not None and result.missing.op == op
            if result.status is Status.OK and result.seen.fallback_hidden:
                continue  # Another variant may make its arguments without a fallback.
            if result.status in (Status.OK, Status.CRASH, Status.TIMEOUT):
                return
            # Off a device, one variant's arguments may need a GPU while the next one's do not.
            on_device = target.key.device not in HOST
            if result.trouble is Trouble.MACHINE and (result.seen.called or on_device):
                return
            if result.status is Status.NO_KERNEL and lacks_kernel:
                return
            # Skip the group's other `out` sources. After `Missed` they would prove nothing.
            if result.status is not Status.INCONCLUSIVE or result.seen.exception == Missed.__name__:
                settled_group = variant.group

    def _observe(self, op: str, target: Target, number: int, variant: Variant) -> Observation:
        unmade = Observation(number, bare=variant.bare, has_out=variant.has_out)
        if variant.bare and _may_reach_kernel(op, target):
            # Guessed tensors must never reach a kernel.
            return unmade._replace(message=f"no argument of the recipe fits {target.key_name}")
        try:
            code = self._planner.program(op, target, variant).compiled()
        except NoCall as reason:
            return unmade._replace(message=str(reason))
        has_table = compat.HAS_TABLE and not target.key.subclass
        alone = bool(variant.op_recipes.first("alone")) or (variant.bare and not has_table)
        attempt = Attempt(code, target, self.engine_of(target), self._slot, variant.is_factory)
        seen = self._run(unmade, attempt, alone)
        if trouble_of(seen, target.key):
            # Retry in a fresh process: the error may be temporary, or caused by an earlier call.
            seen = self._run(unmade, attempt, alone)
        if seen.read_blindly:
            again = self._run(unmade, attempt._replace(reads_ones=True), alone)
            seen = of_two_guesses(seen, again, meaning_of(again, target.key, target.dtype))
        return seen

    def _observe_sample(self, program: Program, target: Target) -> Observation:
        try:
            attempt = Attempt(program.compiled(), target, self.engine_of(target), self._slot)
            return self._run(Observation(), attempt)
        finally:
            self._isolator.finish_probe()

    def _run(self, unmade: Observation, attempt: Attempt, alone: bool = False) -> Observation:
        answer = self._isolator.run(attempt, lane_of(attempt.target), alone)
        seen = answer.observation if isinstance(answer, Death) else answer.seen
        # Keep a dispatcher error whole, because its list of keys is parsed later.
        if seen.message and not is_dispatch_error(seen.message):
            seen = seen._replace(message=without_trace(seen.message))
        return seen._replace(variant=unmade.variant, bare=unmade.bare, has_out=unmade.has_out)

    def _control(self, op: str, cell: Target) -> Target | None:
        return self._first_success(op, [cell, *self._control_targets(op, cell)])

    def _first_success(self, op: str, targets: list[Target]) -> Target | None:
        hangs: list[str] = []
        for target in dict.fromkeys(targets):
            if hangs.count(target.key_name) >= _MAX_HANGS_PER_KEY or not self._may_run(op, target):
                continue
            try:
                result = self.result(op, target)
            except NoCall:
                continue
            if result.status is Status.OK:
                return target
            if result.seen.fault in (Fault.HANG, Fault.MEMORY):
                hangs.append(target.key_name)
            if len(hangs) >= _MAX_HANGS:
                break
        return None

    def _control_targets(self, op: str, cell: Target) -> Iterator[Target]:
        home = self._planner.op_recipes(op).home
        targets = [home] if home.key.device in ("cpu", cell.key.device) else []
        targets += _CONTROLS
        if cell.key.device not in HOST:
            dense = Key(TensorKind.DENSE, cell.key.device).name
            targets += [Target(dense, dtype) for dtype in _CONTROL_DTYPES]
        for target in targets:
            yield self.with_default_engine(op, target)
        for target in (home, cell):
            if uses_engine(op, target.key):
                yield from (target._replace(engine=engine) for engine in self._engines)

    def _may_run(self, op: str, target: Target) -> bool:
        if target.engine and target.engine not in self._engines:
            return False
        return not (self._planner.why_not_applicable(op, target) or self.samples.failure(target))


class Samples:
    def __init__(
        self, planner: CallPlanner, observe: Callable[[Program, Target], Observation]
    ) -> None:
        self._planner, self._observe = planner, observe
        self._known: dict[Target, Observation | None] = {}
        self._lost: dict[Target, tuple[float, str]] = {}

    def failure(self, target: Target) -> Observation | None:
        """How making the tensor fails, if it does. Raises `DeviceLost`."""
        target = target._replace(engine=None)
        if target not in self._known:
            self._known[target] = self._ask(target)
        return self._known[target]

    def require_working(self, device: str) -> None:
        """Raises `DeviceLost` unless the device still makes a plain tensor."""
        plain = _plain(device)
        self._known.pop(plain, None)
        self.failure(plain)

    def _ask(self, target: Target) -> Observation | None:
        until, why = self._lost.get(target, (0.0, ""))
        if time.monotonic() < until:
            raise DeviceLost(why)
        device = target.key.device
        program = self._planner.sample_program(target)
        earlier = None
        for pause in PAUSES:
            time.sleep(pause if earlier is None or _may_be_temporary(earlier, target) else 0)
            seen = self._observe(program, target)
            if seen.returned:
                return None
            # A device's temporary failure may have a text that we do not know, so it must repeat.
            if not _may_be_temporary(seen, target) and (device in HOST or earlier):
                return seen
            earlier = seen
        if target != _plain(device) and trouble_of(seen, target.key) is not Trouble.MACHINE:
            self.require_working(device)
            return seen
        why = f"no {target} tensor could be made in {len(PAUSES)} tries: {seen.message}"
        self._lost[target] = time.monotonic() + _RETRY_SECONDS, why
        raise DeviceLost(why)


def lane_of(target: Target) -> str:
    """A subclass has a process of its own, in which it may start a process group, for example."""
    return target.key.subclass or ("cpu" if target.key.device in HOST else target.key.device)


def _plain(device: str) -> Target:
    return Target(Key(TensorKind.DENSE, device).name)


def _may_be_temporary(seen: Observation, target: Target) -> bool:
    """Whether the failure may be temporary: caused by the machine rather than the build."""
    device = target.key.device
    # This same tensor was made successfully when the device was detected.
    worked_before = device not in HOST and target == _plain(device)
    return worked_before or seen.fault is Fault.HANG or trouble_of(seen, target.key) is not None


def _may_reach_kernel(op: str, target: Target) -> bool:
    # The lazy backend has a fallback for every operator, and registers it only in a child.
    is_lazy = target.key.device == devices.LAZY
    return is_lazy or (compat.HAS_TABLE and target.key_name in dumped_table(op))

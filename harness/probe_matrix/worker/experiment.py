"""The job that runs one experiment of a check in a child, and says how far it got."""

from __future__ import annotations

import contextlib
import os
import warnings
from functools import lru_cache
from typing import Any, Iterator, NamedTuple

import torch

from probe_matrix.calls.experiments import RETURNED, Experiment, Side
from probe_matrix.calls.expression import BUILTINS, run_steps
from probe_matrix.core.cell import Target
from probe_matrix.core.opnames import split_op
from probe_matrix.core.status import Word
from probe_matrix.worker import devices, toolkit
from probe_matrix.worker.composites import dispatch_mode
from probe_matrix.worker.jobs import CALL_MARK, Emit, guarded, reset, set_engine


@lru_cache(maxsize=1024)
def _first_scattered(shape: tuple[int, ...], *span: float) -> Any:
    return toolkit.scattered(list(shape), *span)


def _scattered(shape: list[int], *span: float) -> Any:
    return _first_scattered(tuple(shape), *span).clone()


_SCOPE = {**vars(toolkit), "scattered": _scattered, **BUILTINS, "dict": dict}
_EXACT_DTYPES = (torch.float32, torch.float64, torch.int64)
_ORDINARY_DTYPES = (*_EXACT_DTYPES, torch.float16, torch.bfloat16)
_SLACK = 8  # A kernel rounds many times, and the inputs are nudged only once.


class Stage(Word):
    """Where an experiment ended. At the first four, something raised."""

    INPUTS = "inputs"
    REFERENCE = "reference"
    CALL = "call"
    READING = "reading"
    SAME_KERNEL = "same-kernel"  # The decomposition ends in the operator itself.
    NOTHING = "nothing"  # There is no result to compare.
    NO_GRADIENT = "no-gradient"
    OTHER_FORM = "other-form"
    RANDOM = "random"
    SAME_FORM = "same-form"
    OTHER_VALUES = "other-values"
    SAME_VALUES = "same-values"


class Comparing(NamedTuple):
    experiment: Experiment
    target: Target
    engine: str | None
    slot: int
    announces: bool  # Tell the worker when the call begins, so that it can place a crash.
    compares_values: bool = True
    avoid: str | None = None  # The operator that the reference must not call.
    finite_only: bool = False  # Compare only where the reference is finite.
    nudged: Side | None = None  # Shows how far rounding alone can move the reference.

    def run(self, emit: Emit) -> None:
        answer: dict[str, Any] = {"stage": Stage.INPUTS}
        set_engine(self.engine)
        with guarded(answer, self.target.key.device), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            answer["stage"] = self._compare(answer)
        emit(answer)

    def _compare(self, answer: dict[str, Any]) -> Stage:
        experiment, device = self.experiment, self.target.key.device
        reset(device, self.slot)
        if device == "cuda":
            toolkit.without_tf32()
        scope = arguments_of(experiment.actual)
        devices.synchronise(device)
        answer["stage"] = Stage.REFERENCE
        reference, is_random = None, False
        if experiment.reference:
            reference, is_random, reached = self._reference(experiment.reference)
            if self.avoid and _stem(self.avoid) in reached:
                return Stage.SAME_KERNEL
        answer.update(stage=Stage.CALL, called=True)
        if self.announces:
            os.write(2, CALL_MARK.encode())
        scope[RETURNED.name] = experiment.actual.call.evaluate(scope)
        devices.synchronise(device)
        actual = experiment.actual.reading.evaluate(scope)
        devices.synchronise(device)
        answer["stage"] = Stage.READING
        has_gradient, actual = bool(actual), _read(actual)
        if not reference:
            return Stage.NOTHING
        if not has_gradient:
            return Stage.NO_GRADIENT
        stage = Stage.OTHER_FORM
        try:
            toolkit.compare_forms(actual, reference, experiment.device, experiment.was_cast)
            if is_random or not self.compares_values:
                return Stage.RANDOM if is_random else Stage.SAME_FORM
            stage = Stage.OTHER_VALUES
            slack = self._slack(reference) if self.finite_only or self.nudged else None
            doubtful = _in_doubt(actual, reference, experiment.tolerance)
            toolkit.compare_values(doubtful, reference, experiment.tolerance, slack)
        except AssertionError as error:
            answer["difference"] = str(error)
            return stage
        return Stage.SAME_VALUES

    def _reference(self, side: Side) -> tuple[Any, bool, set[str]]:
        """Its result, whether it drew random numbers, and the operators that it called."""
        scope = arguments_of(side)
        reached: set[str] = set()
        before = torch.default_generator.get_state()
        with _noting_operators(reached) if self.avoid else contextlib.nullcontext():
            scope[RETURNED.name] = side.call.evaluate(scope)
        if scope[RETURNED.name] is NotImplemented:
            raise NotImplementedError("the decomposition does not cover this call")
        result = _read(side.reading.evaluate(scope))
        return result, not torch.equal(before, torch.default_generator.get_state()), reached

    def _slack(self, reference: Any) -> dict[str, Any]:
        """For each element, how far the result may be from the reference. NaN means any way."""
        moved = {}
        if self.nudged:
            with filling_new_memory(), contextlib.suppress(Exception):
                moved = dict(toolkit.parts(self._reference(self.nudged)[0]))
        slack = {}
        for name, value in toolkit.parts(reference):
            other = moved.get(name, value)
            x, y = (_in_full_precision(it) for it in (value, other))
            y = y if x.shape == y.shape else x
            distance = torch.where((x == y) | ((x != x) & (y != y)), torch.zeros_like(x), x - y)
            distance = distance.abs() * _SLACK
            distance[distance == float("inf")] = float("nan")
            known = distance[distance == distance]
            if known.numel():  # One nudge may happen to leave a sensitive element in its place.
                distance = torch.where(distance < known.median(), known.median(), distance)
            if self.finite_only:
                distance[~(x.abs() < float("inf"))] = float("nan")
            slack[name] = distance
        return slack


class SeveralComparisons(NamedTuple):
    """Saves the trips through the pipe, which take as long as the comparisons themselves."""

    jobs: list[Comparing]

    def run(self, emit: Emit) -> None:
        answers: list[dict[str, Any]] = []
        is_spent = False
        for job in self.jobs:
            if not is_spent:
                job.run(answers.append)
                is_spent = answers[-1].pop("spent")
        emit({"answers": answers, "spent": is_spent})


def arguments_of(side: Side) -> dict[str, Any]:
    torch.default_generator.manual_seed(0)
    return run_steps(side.steps, dict(_SCOPE))


def _in_doubt(
    actual: dict[str, Any], reference: dict[str, Any], tolerance: float
) -> dict[str, Any]:
    """Leaves out the results that a stricter and quicker comparison passes, which are most."""

    def is_ordinary(x: Any) -> bool:
        is_dense = type(x) is torch.Tensor and x.layout == torch.strided and x.device.type == "cpu"
        return is_dense and x.dtype in _ORDINARY_DTYPES and not getattr(x, "is_nested", False)

    def passes(x: Any, y: Any) -> bool:
        if not (is_ordinary(x) and is_ordinary(y)):
            return False
        y = y.to(x.dtype)
        if x.dtype in _EXACT_DTYPES and torch.equal(x, y):
            return True
        if not x.is_floating_point():
            return False
        return bool(torch.allclose(x.double(), y.double(), tolerance, tolerance))

    return {name: x for name, x in actual.items() if not passes(x, reference[name])}


def _read(result: Any) -> dict[str, Any]:
    """Raises if a part cannot be read. Making a subclass dense is slow, so that copy is kept."""
    parts = {}
    for name, value in toolkit.parts(result):
        dense = toolkit.plain(value)
        is_copy = type(value) in toolkit.DENSE_FORMS and type(dense) is torch.Tensor
        parts[name] = dense if is_copy and value.device.type == "cpu" else value
    return parts


def _in_full_precision(value: Any) -> Any:
    x = toolkit.plain(value).detach() if torch.is_tensor(value) else torch.tensor(value + 0.0)
    return toolkit.unnamed(x).to(torch.complex128 if x.is_complex() else torch.float64)


@contextlib.contextmanager
def filling_new_memory() -> Iterator[None]:
    """Since 2.1, this mode fills new tensors with NaN, which shows what a kernel leaves unset."""
    switch = getattr(torch._C, "_set_deterministic_algorithms", None)
    if not switch or not hasattr(torch, "is_deterministic_algorithms_warn_only_enabled"):
        yield
        return
    switch(True, warn_only=True)
    try:
        yield
    finally:
        switch(False, warn_only=False)


def _stem(op: str) -> str:
    """One name for the operators that share a kernel, such as `add_` and `add.out`."""
    name = split_op(op)[1].strip("_")
    return name[: -len("_copy")] if name.endswith("_copy") else name


def _noting_operators(reached: set[str]) -> Any:
    def note(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if hasattr(function, "impl_aten"):  # A primitive, which calls an ordinary operator.
            with mode:
                function.impl_aten(*args, **kwargs)
            if any(it.alias_info and it.alias_info.is_write for it in function._schema.arguments):
                return args[0]
        else:
            reached.add(_stem(function._schema.name))
        return function(*args, **kwargs)

    mode = dispatch_mode(note)
    return mode

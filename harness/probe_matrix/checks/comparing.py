"""Runs one experiment in a child, and says how far it got."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import torch

from probe_matrix.checks.endings import Ending, Stage
from probe_matrix.checks.rig import Rig, arguments_of, filling_new_memory, prepare
from probe_matrix.checks.sides import RETURNED, SideCode
from probe_matrix.checks.toolkit.closeness import compare_forms, compare_values
from probe_matrix.checks.toolkit.dense import DENSE_FORMS, parts, plain, unnamed
from probe_matrix.core.opnames import split_op

_EXACT_DTYPES = (torch.float32, torch.float64, torch.int64)
_ORDINARY_DTYPES = (*_EXACT_DTYPES, torch.float16, torch.bfloat16)
_SLACK = 8  # A kernel rounds many times, and the inputs are nudged only once.


class ExperimentCode(NamedTuple):
    """An `Experiment`, compiled for a child."""

    actual: SideCode
    reference: SideCode | None
    device: str | None = None
    was_cast: bool = False
    tolerance: float = 0.0
    compares_values: bool = True
    avoid: str | None = None  # The operator that the reference must not call.
    finite_only: bool = False  # Compare only where the reference is finite.
    nudged: SideCode | None = None  # Shows how far rounding alone can move the reference.


class _Reference(NamedTuple):
    parts: dict[str, Any]
    is_random: bool  # It drew random numbers.
    calls_avoided: bool


def compare(experiment: ExperimentCode, rig: Rig) -> Ending:
    """The reference comes first: only an input that it takes is held against the call."""
    rig.reach(Stage.INPUTS)
    prepare(rig)
    scope = arguments_of(experiment.actual)
    rig.wait()

    rig.reach(Stage.REFERENCE)
    reference = None
    if experiment.reference:
        reference = _reference(experiment.reference, experiment.avoid, rig)
        if reference.calls_avoided:
            return Ending(Stage.SAME_KERNEL)

    rig.reach(Stage.CALL)
    experiment.actual.call.run(scope)
    rig.wait()
    found = experiment.actual.reading.value(scope)  # For gradients, this is the backward pass.
    rig.wait()

    rig.reach(Stage.READING)
    actual = _read(found)
    if reference is None or not reference.parts:
        return Ending(Stage.NOTHING)
    if not found:
        return Ending(Stage.NO_GRADIENT)
    return _compared(experiment, actual, reference, rig)


def _reference(side: SideCode, avoid: str | None, rig: Rig) -> _Reference:
    scope = arguments_of(side)
    reached: set[str] = set()
    before = torch.default_generator.get_state()
    with _noting_operators(rig, reached) if avoid else contextlib.nullcontext():
        side.call.run(scope)
    if scope[RETURNED.name] is NotImplemented:
        raise NotImplementedError("the decomposition does not cover this call")
    found = _read(side.reading.value(scope))
    is_random = not torch.equal(before, torch.default_generator.get_state())
    return _Reference(found, is_random, avoid is not None and _stem(avoid) in reached)


def _compared(
    experiment: ExperimentCode, actual: dict[str, Any], reference: _Reference, rig: Rig
) -> Ending:
    expected = reference.parts
    try:
        compare_forms(actual, expected, experiment.device, experiment.was_cast)
    except AssertionError as error:
        return Ending(Stage.OTHER_FORM, difference=str(error))
    if reference.is_random:
        return Ending(Stage.RANDOM)
    if not experiment.compares_values:
        return Ending(Stage.SAME_FORM)
    slack = None
    if experiment.finite_only or experiment.nudged:
        slack = _slack(experiment, expected, rig)
    try:
        doubtful = _in_doubt(actual, expected, experiment.tolerance)
        compare_values(doubtful, expected, experiment.tolerance, slack)
    except AssertionError as error:
        return Ending(Stage.OTHER_VALUES, difference=str(error))
    return Ending(Stage.SAME_VALUES)


def _slack(experiment: ExperimentCode, expected: dict[str, Any], rig: Rig) -> dict[str, Any]:
    """For each element, how far the result may be from the reference. NaN means any way."""
    moved = {}
    if experiment.nudged:
        with filling_new_memory(), contextlib.suppress(Exception):
            moved = _reference(experiment.nudged, experiment.avoid, rig).parts
    slack = {}
    for name, value in expected.items():
        x = _in_full_precision(value)
        if name in moved:
            distance = _distance(x, _in_full_precision(moved[name]))
        else:
            distance = torch.zeros(x.shape, dtype=torch.float64)
        if experiment.finite_only:
            distance[~(x.abs() < float("inf"))] = float("nan")
        slack[name] = distance
    return slack


def _distance(x: Any, nudged: Any) -> Any:
    y = nudged if x.shape == nudged.shape else x
    has_stayed = (x == y) | ((x != x) & (y != y))
    distance = torch.where(has_stayed, torch.zeros_like(x), x - y).abs() * _SLACK
    distance[distance == float("inf")] = float("nan")
    known = distance[distance == distance]
    if not known.numel():
        return distance
    # One nudge may happen to leave a sensitive element in its place.
    return torch.where(distance < known.median(), known.median(), distance)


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
    found = {}
    for name, value in parts(result):
        dense = plain(value)
        is_copy = type(value) in DENSE_FORMS and type(dense) is torch.Tensor
        found[name] = dense if is_copy and value.device.type == "cpu" else value
    return found


def _in_full_precision(value: Any) -> Any:
    x = plain(value).detach() if torch.is_tensor(value) else torch.tensor(value + 0.0)
    return unnamed(x).to(torch.complex128 if x.is_complex() else torch.float64)


def _stem(op: str) -> str:
    """One name for the operators that share a kernel, such as `add_` and `add.out`."""
    name = split_op(op)[1].strip("_")
    return name[: -len("_copy")] if name.endswith("_copy") else name


def _noting_operators(rig: Rig, reached: set[str]) -> Any:
    def note(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if hasattr(function, "impl_aten"):  # A primitive, which calls an ordinary operator.
            with mode:
                function.impl_aten(*args, **kwargs)
            if any(it.alias_info and it.alias_info.is_write for it in function._schema.arguments):
                return args[0]
        else:
            reached.add(_stem(function._schema.name))
        return function(*args, **kwargs)

    mode = rig.dispatch_mode(note)
    return mode

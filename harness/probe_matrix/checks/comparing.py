"""Runs one experiment in a child, and says how far it got."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import torch

from probe_matrix.checks.differences import (
    can_be_held,
    count_of,
    dense_tensor,
    glimpse_of,
    in_doubt,
    is_nonzero,
    is_whole,
    largest_like,
    other_form,
    other_values,
)
from probe_matrix.checks.endings import Ending, Stage
from probe_matrix.checks.rig import (
    Rig,
    arguments_of,
    filling_new_memory,
    prepare,
    with_junk_in_new_memory,
    with_threads,
)
from probe_matrix.checks.sides import SideCode
from probe_matrix.checks.toolkit.closeness import compare_forms
from probe_matrix.checks.toolkit.dense import DENSE_FORMS, parts, plain, unnamed
from probe_matrix.checks.trial import RETURNED, Dtypes
from probe_matrix.core.opnames import split_op
from probe_matrix.core.outcomes import Difference

_NEAR_ZERO = 1e-4  # Unset memory that holds addresses or small integers reads as tiny floats.
# What a composite may call besides the one operator that does its work.
_MOVING_ONLY = frozenset(
    {"alias", "clone", "copy", "detach", "empty", "expand", "lift_fresh", "permute", "resize"}
    | {"scalar_tensor", "squeeze", "t", "to", "transpose", "unsafe_view", "unsqueeze", "view"}
)
_SLACK = 8  # A kernel rounds many times, and the inputs are nudged only once.


class ExperimentCode(NamedTuple):
    """An `Experiment`, compiled for a child."""

    actual: SideCode
    reference: SideCode | None
    device: str | None = None
    dtypes: Dtypes = Dtypes.SAME
    tolerance: float = 0.0
    compares_values: bool = True
    avoid: str | None = None  # The operator that the reference must not call.
    finite_only: bool = False  # Compare only where the reference is finite.
    keeps_infinities: bool = False  # But where it is infinite, the result is that or NaN.
    nudged: SideCode | None = None  # Shows how far rounding alone can move the reference.
    may_overflow: bool = False  # A step on the way may, where the result is nearly too large.
    only_integers: bool = False  # Results that are floats are not compared.
    is_of_metadata: bool = False  # It has no reference, and its reading is what differs.
    is_of_gradients: bool = False  # Its reading is the backward pass.
    is_composite: bool = False  # The reference must not call the one operator that it ends in.
    threads: int = 1
    wants_glimpse: bool = False


class _Reference(NamedTuple):
    parts: dict[str, Any]
    is_random: bool  # It drew random numbers.
    reached: set[str]  # The operators that it called, if one is to be avoided.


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
        if _shares_the_kernel(experiment, reference, rig):
            return Ending(Stage.UNCOVERED)

    with with_junk_in_new_memory(_expects_zeros(reference)):
        return _call_and_compare(experiment, scope, reference, rig)


def _call_and_compare(
    experiment: ExperimentCode, scope: dict[str, Any], reference: _Reference | None, rig: Rig
) -> Ending:
    rig.reach(Stage.CALL)
    with with_threads(experiment.threads):
        experiment.actual.call.run(scope)
        rig.wait()
        if experiment.is_of_metadata:
            rig.reach(Stage.READING)
            return _of_metadata(experiment.actual.reading.value(scope))
        if experiment.is_of_gradients:
            rig.reach(Stage.BACKWARD)
        found = experiment.actual.reading.value(scope)
        rig.wait()

    rig.reach(Stage.READING)
    actual = _read(found)
    if reference is None or not reference.parts:
        ending = Ending(Stage.NOTHING)
    elif not found:
        has_slope = any(is_nonzero(it) for it in reference.parts.values())
        ending = Ending(Stage.NO_GRADIENT if has_slope else Stage.NOTHING)
    else:
        ending = _compared(experiment, actual, reference, rig)
    return ending._replace(
        elements=sum(map(count_of, actual.values())),
        glimpse=tuple(map(glimpse_of, actual.values())) if experiment.wants_glimpse else (),
    )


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
    return _Reference(found, is_random, reached)


def _expects_zeros(reference: _Reference | None) -> bool:
    """New memory often holds zeros, so a kernel that leaves such a result unset would pass."""
    with contextlib.suppress(Exception):
        expected = reference.parts.values() if reference else ()
        return any(_is_near_zero(dense_tensor(it)) for it in expected if count_of(it))
    return False


def _is_near_zero(x: Any) -> bool:
    """Converted first, since bool, float8 and the wide unsigned integers lack `abs` or `>`."""
    sizes = x.abs() if x.is_complex() else x.double().abs()
    return not (sizes > _NEAR_ZERO).any()


def _shares_the_kernel(experiment: ExperimentCode, reference: _Reference, rig: Rig) -> bool:
    """Whether a decomposition has only passed the call on, as that of `sin` does."""
    if experiment.avoid is None:
        return False
    if _stem(experiment.avoid) in reference.reached:
        return True
    if not experiment.is_composite:
        return False
    own: set[str] = set()
    scope = arguments_of(experiment.actual)
    with contextlib.suppress(Exception), _noting_operators(rig, own):
        experiment.actual.call.run(scope)
    computing = own - _MOVING_ONLY
    return len(computing) == 1 and computing <= reference.reached


def _of_metadata(findings: list[tuple[str, str, str]]) -> Ending:
    if not findings:
        return Ending(Stage.SAME_VALUES)
    name, got, expected = findings[0]
    difference = Difference(len(findings), len(findings), None, got, expected)
    return Ending(Stage.OTHER_METADATA, message=f"{name} {got}", difference=difference)


def _compared(
    experiment: ExperimentCode, actual: dict[str, Any], reference: _Reference, rig: Rig
) -> Ending:
    expected = reference.parts
    try:
        compare_forms(actual, expected, experiment.device, experiment.dtypes.value)
    except AssertionError as error:
        return other_form(actual, expected, str(error))
    if reference.is_random:
        return Ending(Stage.RANDOM)
    if not experiment.compares_values:
        return Ending(Stage.SAME_FORM)
    if experiment.only_integers:
        actual = {name: it for name, it in actual.items() if is_whole(it)}
    doubtful = in_doubt(actual, expected, experiment.tolerance)
    if not actual or not all(can_be_held(it, expected[name]) for name, it in doubtful.items()):
        return Ending(Stage.UNCOVERED)
    slack = None
    if doubtful and (experiment.finite_only or experiment.nudged):
        slack = _slack(experiment, actual, expected, rig)
        if not experiment.nudged and _leaves_nothing(slack):
            return Ending(Stage.UNCOVERED)
    return other_values(doubtful, expected, experiment.tolerance, slack) or Ending(
        Stage.SAME_VALUES
    )


def _leaves_nothing(slack: dict[str, Any]) -> bool:
    sizes = [it for it in slack.values() if it.numel()]
    return bool(sizes) and all(bool((it != it).all()) for it in sizes)


def _slack(
    experiment: ExperimentCode, actual: dict[str, Any], expected: dict[str, Any], rig: Rig
) -> dict[str, Any]:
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
            distance[_left_open(experiment, actual.get(name), x)] = float("nan")
        if experiment.may_overflow and experiment.nudged and name in actual:
            distance[_overflowed_early(actual[name], x)] = float("nan")
        slack[name] = distance
    return slack


def _left_open(experiment: ExperimentCode, actual: Any, expected: Any) -> Any:
    """Where the reference is NaN, infinite or too large for the result's dtype."""
    is_open = ~(expected.abs() <= largest_like(actual))
    if not experiment.keeps_infinities or actual is None or expected.is_complex():
        return is_open
    got = _in_full_precision(actual)
    return is_open & ((expected.abs() != float("inf")) | (got != got))


def _overflowed_early(actual: Any, expected: Any) -> Any:
    """Such as `cosh`, which halves an `exp` that is too large for the dtype."""
    is_infinite = _in_full_precision(actual).abs() == float("inf")
    return is_infinite & (expected.abs() > largest_like(actual) / 4)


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


def _read(result: Any) -> dict[str, Any]:
    """Raises if a part cannot be read. Making a subclass dense is slow, so that copy is kept."""
    found = {}
    for name, value in parts(result):
        dense = plain(value)
        is_copy = type(value) in DENSE_FORMS and type(dense) is torch.Tensor
        found[name] = dense if is_copy and value.device.type == "cpu" else value
    return found


def _in_full_precision(value: Any) -> Any:
    x = dense_tensor(value)
    return unnamed(x).to(torch.complex128 if x.is_complex() else torch.float64)


def _stem(op: str) -> str:
    """One name for the operators that share a kernel, such as `add_` and `add.out`."""
    name = split_op(op)[1].strip("_")
    return name[: -len("_copy")] if name.endswith("_copy") else name


def _is_composite(function: Any) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    name = function.name()
    is_own_kernel = name == "aten::detach" or has_kernel(name, "CPU")
    return not is_own_kernel and bool(has_kernel(name, "CompositeImplicitAutograd"))


def _noting_operators(rig: Rig, reached: set[str]) -> Any:
    def note(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if hasattr(function, "impl_aten"):  # A primitive, which calls an ordinary operator.
            with mode:
                function.impl_aten(*args, **kwargs)
            if any(it.alias_info and it.alias_info.is_write for it in function._schema.arguments):
                return args[0]
        elif _is_composite(function):  # Such as `special_erfc`, which is only another name.
            reached.add(_stem(function._schema.name))
            with mode:
                return function.decompose(*args, **kwargs)
        else:
            reached.add(_stem(function._schema.name))
        return function(*args, **kwargs)

    mode = rig.dispatch_mode(note)
    return mode

"""Makes a trial's call in a child, with no reference, and summarises what it returns."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Iterator, NamedTuple, Sequence

import torch

from probe_matrix.checks.rig import Rig, arguments_of, filling_new_memory, prepare
from probe_matrix.checks.summaries import measuring
from probe_matrix.checks.summaries.drift import other_numbers
from probe_matrix.checks.summaries.elements import (
    Elements,
    are_equal,
    elements_of,
    is_dense,
    named_parts,
)
from probe_matrix.checks.summaries.lone_calls import LoneCall
from probe_matrix.checks.summaries.stored import ResultPart
from probe_matrix.checks.toolkit.dense import parts, unnamed
from probe_matrix.checks.trial import RETURNED
from probe_matrix.core.keys import HOST

_SEEDS = range(1, 9)  # A few random bits are the same for two seeds far too often.


class _Returned(NamedTuple):
    """What one call left behind, by the name of each part."""

    elements: dict[str, Elements]
    overwritten: list[str]
    drew_numbers: bool
    # These also keep the call's memory in use, so that the next call gets other memory.
    results: dict[str, Any]
    arguments: dict[str, Any]


def summarise(call: LoneCall, rig: Rig, with_numbers: bool) -> list[ResultPart]:
    """Makes the call, again with nudged inputs and, if it may be random, with other seeds.

    Without numbers, the answer is quicker, and says only which parts are random.
    """
    first = _call(call, rig)
    if not call.has_values:
        return [ResultPart(name, it.kind, it.shape) for name, it in first.elements.items()]
    nudged = _call_again(call, rig, _SEEDS[0], call.nudge)
    repeats = call.repeats
    if first.drew_numbers:
        repeats = len(_SEEDS)
    elif any(_unsteady(call, first, nudged)):
        repeats = max(repeats, 1)  # Either the inputs moved it, or it is random.
    others = [_call_again(call, rig, seed) for seed in _SEEDS[:repeats]]
    random = {name for other in others for name in _unsteady(call, first, other)}
    aliases = _aliases(first, nudged)
    summaries = []
    for name, elements in first.elements.items():
        if name in random:
            draws = [it.elements[name] for it in (first, *others) if name in it.elements]
            part = measuring.of_random(name, draws, first.drew_numbers)
        elif not with_numbers:
            part = ResultPart(name, elements.kind, elements.shape)
        else:
            part = measuring.measured(name, elements, nudged.elements.get(name), call.tolerance)
            part = measuring.for_trial(part, elements, call.trial)
        is_undeclared = name in first.overwritten
        summaries.append(part._replace(aliases=aliases.get(name), is_undeclared=is_undeclared))
    return summaries


def _call_again(call: LoneCall, rig: Rig, seed: int, nudge: float = 0.0) -> _Returned:
    """With another seed, and other contents in unset memory. Empty if the call raises."""
    with filling_new_memory(), contextlib.suppress(Exception):
        return _call(call, rig, seed, nudge)
    with contextlib.suppress(Exception):  # A quantized tensor cannot be resized in that mode.
        return _call(call, rig, seed, nudge)
    return _Returned({}, [], False, {}, {})


def _call(call: LoneCall, rig: Rig, seed: int = 0, nudge: float = 0.0) -> _Returned:
    prepare(rig)
    scope = arguments_of(call.code)
    arguments = _arguments(call, scope, list(call.tensors))
    if nudge:
        for tensor in arguments.values():
            _nudge(tensor, nudge)
    kept = _arguments(call, scope, call.read_only)
    before = {name: elements_of(tensor) for name, tensor in kept.items()}

    if rig.device in HOST:
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
    state = _random_state(rig.device)
    call.code.call.run(scope)
    rig.wait()
    drew_numbers = state != _random_state(rig.device)

    found = named_parts(call.code.reading.value(scope))
    elements = {name: elements_of(value) for name, value in found}
    overwritten = []
    for name, tensor in kept.items():
        after = elements_of(tensor)
        if not are_equal(before[name], after):
            elements[name] = after
            overwritten.append(name)
    if any(it.first is None for it in elements.values()):
        rig.wait()  # It raises if the device's failure is why a part could not be read.
    results = dict(parts(scope[RETURNED.name], "result"))
    return _Returned(elements, overwritten, drew_numbers, results, arguments)


def _arguments(call: LoneCall, scope: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return dict(parts({f"the argument {it}": scope[call.tensors[it]] for it in names}))


def _unsteady(call: LoneCall, first: _Returned, again: _Returned) -> Iterator[str]:
    """The names of the parts that differ between two calls by more than their dtype's tolerance."""
    for name, one in first.elements.items():
        other = again.elements.get(name)
        if other is None or (one.kind, one.shape) != (other.kind, other.shape):
            yield name
        elif not are_equal(one, other) and not _are_plainly_close(one, other):
            old, new = (measuring.measured(name, it, None, call.tolerance) for it in (one, other))
            if other_numbers(old, new):
                yield name


def _are_plainly_close(one: Elements, other: Elements) -> bool:
    """A quick test that most nudged results pass. It is stricter than the one that follows it."""
    if not one.tolerance or one.step or one.rest is not None or not (one.first and other.first):
        return False
    share = one.tolerance / 2
    return all(abs(x - y) <= share * abs(x) < math.inf for x, y in zip(one.first, other.first))


def _nudge(tensor: Any, by: float) -> None:
    """Shrinks each float by up to twice `by`. Equal values stay equal, and none overflows."""
    if not is_dense(tensor) or not (tensor.is_floating_point() or tensor.is_complex()):
        return
    with contextlib.suppress(Exception):  # An expanded tensor cannot be written.
        data = unnamed(tensor.detach())
        wide = data.cpu().to(torch.complex128 if data.is_complex() else torch.float64)
        real = wide.real if wide.is_complex() else wide
        factors = 1 - by * (1 + (real.clamp(-1e6, 2e6) * 12345.678 + 1).sin())
        data.copy_((wide * factors).to(data.dtype))


def _aliases(first: _Returned, later: _Returned) -> dict[str, str]:
    """For each result that has no memory of its own, what it shares it with."""
    owners = {_memory(it): "the result of the next call" for it in later.results.values()}
    owners.update({_memory(it): name for name, it in reversed(list(first.arguments.items()))})
    aliases = {}
    for name, value in first.results.items():
        address = _memory(value)
        if address and address in owners:
            aliases[name] = owners[address]
    return aliases


def _memory(value: Any) -> int | None:
    """Where the storage of a dense tensor starts."""
    if not is_dense(value) or not value.numel():
        return None
    with contextlib.suppress(Exception):  # A backend may hide its memory.
        return int(value.data_ptr() - value.storage_offset() * value.element_size())
    return None


def _random_state(device: str) -> list[bytes]:
    states = [torch.default_generator.get_state()]
    read = None if device in HOST else getattr(getattr(torch, device, None), "get_rng_state", None)
    if read:
        with contextlib.suppress(Exception):
            states.append(read())
    return [bytes(state[:64].tolist()) for state in states]  # The position is near the start.

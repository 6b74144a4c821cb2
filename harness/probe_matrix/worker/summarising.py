"""The job that makes a cell's trial calls in a child, with no reference, and summarises them."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any, Iterator, NamedTuple, Sequence

import torch

from probe_matrix.calls.experiments import RETURNED, LoneCall
from probe_matrix.core.cell import Target
from probe_matrix.core.drift import other_numbers
from probe_matrix.core.keys import HOST
from probe_matrix.core.summaries import ResultPart
from probe_matrix.worker import devices, measuring, toolkit
from probe_matrix.worker.elements import Elements, are_equal, elements_of, is_dense, named_parts
from probe_matrix.worker.experiment import arguments_of, filling_new_memory
from probe_matrix.worker.jobs import Emit, guarded, reset, set_engine

_SEEDS = range(1, 9)  # A few random bits are the same for two seeds far too often.


class _Returned(NamedTuple):
    """What one call left behind, by the name of each part."""

    elements: dict[str, Elements]
    overwritten: list[str]
    drew_numbers: bool
    # These also keep the call's memory in use, so that the next call gets other memory.
    results: dict[str, Any]
    arguments: dict[str, Any]


class Summarising(NamedTuple):
    """Answers for one call after another, and stops at one that leaves the process unfit."""

    calls: list[LoneCall]
    target: Target
    engine: str | None
    slot: int

    def run(self, emit: Emit) -> None:
        answers: list[dict[str, Any]] = []
        is_spent = False
        for call in self.calls:
            answer: dict[str, Any] = {}
            set_engine(self.engine)
            with guarded(answer, self.target.key.device), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                answer["parts"] = self._parts(call)
            is_spent = answer.pop("spent")
            answers.append(answer)
            if is_spent:
                break
        emit({"answers": answers, "spent": is_spent})

    def _parts(self, call: LoneCall) -> list[ResultPart]:
        first = self._call(call)
        if not call.has_values:
            return [ResultPart(name, it.kind, it.shape) for name, it in first.elements.items()]
        nudged = self._call_again(call, _SEEDS[0], call.nudge)
        repeats = call.repeats
        if first.drew_numbers:
            repeats = len(_SEEDS)
        elif any(_unsteady(call, first, nudged)):
            repeats = max(repeats, 1)  # Either the inputs moved it, or it is random.
        others = [self._call_again(call, seed) for seed in _SEEDS[:repeats]]
        random = {name for other in others for name in _unsteady(call, first, other)}
        aliases = _aliases(first, nudged)
        parts = []
        for name, elements in first.elements.items():
            if name in random:
                draws = [it.elements[name] for it in (first, *others) if name in it.elements]
                part = measuring.of_random(name, draws, first.drew_numbers)
            else:
                part = measuring.measured(name, elements, nudged.elements.get(name), call.tolerance)
                part = measuring.for_trial(part, elements, call.trial)
            is_undeclared = name in first.overwritten
            parts.append(part._replace(aliases=aliases.get(name), is_undeclared=is_undeclared))
        return parts

    def _call_again(self, call: LoneCall, seed: int, nudge: float = 0.0) -> _Returned:
        """With another seed, and other contents in unset memory. Empty if the call raises."""
        with filling_new_memory(), contextlib.suppress(Exception):
            return self._call(call, seed, nudge)
        with contextlib.suppress(Exception):  # A quantized tensor cannot be resized in that mode.
            return self._call(call, seed, nudge)
        return _Returned({}, [], False, {}, {})

    def _call(self, call: LoneCall, seed: int = 0, nudge: float = 0.0) -> _Returned:
        device = self.target.key.device
        reset(device, self.slot)
        if device == "cuda":
            toolkit.without_tf32()
        scope = arguments_of(call.side)
        arguments = _arguments(call, scope, list(call.tensors))
        if nudge:
            for tensor in arguments.values():
                _nudge(tensor, nudge)
        kept = _arguments(call, scope, call.read_only)
        before = {name: elements_of(tensor) for name, tensor in kept.items()}
        seed_all = torch.default_generator.manual_seed if device in HOST else torch.manual_seed
        seed_all(seed)
        state = _random_state(device)
        returned = scope[RETURNED.name] = call.side.call.evaluate(scope)
        devices.synchronise(device)
        drew_numbers = state != _random_state(device)
        found = named_parts(call.side.reading.evaluate(scope))
        elements = {name: elements_of(value) for name, value in found}
        overwritten = []
        for name, tensor in kept.items():
            after = elements_of(tensor)
            if not are_equal(before[name], after):
                elements[name] = after
                overwritten.append(name)
        results = dict(toolkit.parts(returned, "result"))
        return _Returned(elements, overwritten, drew_numbers, results, arguments)


def _arguments(call: LoneCall, scope: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return dict(toolkit.parts({f"the argument {it}": scope[call.tensors[it]] for it in names}))


def _unsteady(call: LoneCall, first: _Returned, again: _Returned) -> Iterator[str]:
    """The names of the parts that differ between two calls by more than their dtype's tolerance."""
    for name, one in first.elements.items():
        other = again.elements.get(name)
        if other is None or (one.kind, one.shape) != (other.kind, other.shape):
            yield name
        elif not are_equal(one, other):
            old, new = (measuring.measured(name, it, None, call.tolerance) for it in (one, other))
            if other_numbers(old, new):
                yield name


def _nudge(tensor: Any, by: float) -> None:
    """Shrinks each float by up to twice `by`. Equal values stay equal, and none overflows."""
    if not is_dense(tensor) or not (tensor.is_floating_point() or tensor.is_complex()):
        return
    with contextlib.suppress(Exception):  # An expanded tensor cannot be written.
        data = toolkit.unnamed(tensor.detach())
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

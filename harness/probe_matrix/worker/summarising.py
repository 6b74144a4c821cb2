"""The job that makes a cell's trial calls in a child, with no reference, and summarises them."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any, Iterator, NamedTuple

import torch

from probe_matrix.calls.experiments import RETURNED, LoneCall
from probe_matrix.core.cell import Target
from probe_matrix.core.drift import other_numbers
from probe_matrix.core.keys import HOST
from probe_matrix.core.summaries import ResultPart
from probe_matrix.worker import devices, toolkit
from probe_matrix.worker.experiment import arguments_of, filling_new_memory
from probe_matrix.worker.jobs import Emit, guarded, reset, set_engine
from probe_matrix.worker.measuring import Elements, are_equal, at_extremes, elements_of, measured

_SEEDS = range(1, 9)  # Four random bits are the same for two seeds far too often.
_PLAIN_TYPES = (torch.Tensor, bool, int, float, complex, str, torch.dtype, torch.layout)


class _Returned(NamedTuple):
    """What one call left behind, by the name of each part."""

    elements: dict[str, Elements]
    aliases: dict[str, str]
    overwritten: list[str]
    drew_numbers: bool
    shapes: list[list[int]]  # Of its dense inputs.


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
        # A result that hardly moves, with other inputs, seed and memory, is not random.
        is_doubtful = first.drew_numbers or any(_unsteady(call, first, nudged))
        random: set[str] = set()
        if is_doubtful:
            for seed in _SEEDS if first.drew_numbers else _SEEDS[:1]:
                random.update(_unsteady(call, first, self._call_again(call, seed)))
        parts = []
        for name, elements in first.elements.items():
            if name in random:
                part = ResultPart(name, elements.kind, elements.shape, is_random=True)
            else:
                part = measured(name, elements, nudged.get(name), call.tolerance)
            if call.extremes and name not in random:
                part = at_extremes(part, elements, elements.shape in first.shapes, call.extremes)
            is_undeclared = name in first.overwritten
            parts.append(
                part._replace(aliases=first.aliases.get(name), is_undeclared=is_undeclared)
            )
        return parts

    def _call_again(self, call: LoneCall, seed: int, nudge: float = 0.0) -> dict[str, Elements]:
        """With another seed, and other contents in unset memory. Empty if the call raises."""
        with filling_new_memory(), contextlib.suppress(Exception):
            return self._call(call, seed, nudge).elements
        return {}

    def _call(self, call: LoneCall, seed: int = 0, nudge: float = 0.0) -> _Returned:
        device = self.target.key.device
        reset(device, self.slot)
        if device == "cuda":
            toolkit.without_tf32()
        scope = arguments_of(call.side)
        tensors = dict(_parts({name: scope[variable] for name, variable in call.tensors.items()}))
        shapes = [list(it.shape) for it in tensors.values() if _is_dense(it)]
        if nudge:
            for tensor in tensors.values():
                _nudge(tensor, nudge)
        kept = dict(_parts({name: scope[call.tensors[name]] for name in call.read_only}))
        before = _readable(kept)
        seed_all = torch.default_generator.manual_seed if device in HOST else torch.manual_seed
        seed_all(seed)
        state = _random_state(device)
        returned = scope[RETURNED.name] = call.side.call.evaluate(scope)
        devices.synchronise(device)
        drew_numbers = state != _random_state(device)
        found = dict(_parts(call.side.reading.evaluate(scope)))
        elements = {name: elements_of(value) for name, value in found.items()}
        overwritten = {
            f"the argument {name}": after
            for name, after in _readable(kept).items()
            if name in before and not are_equal(before[name], after)
        }
        aliases = _aliases(dict(_parts(returned, "result")), kept)
        elements.update(overwritten)
        return _Returned(elements, aliases, list(overwritten), drew_numbers, shapes)


def _unsteady(call: LoneCall, first: _Returned, again: dict[str, Elements]) -> Iterator[str]:
    """The names of the parts that differ between two calls by more than their dtype's tolerance."""
    for name, one in first.elements.items():
        other = again.get(name)
        if other is None or (one.kind, one.shape) != (other.kind, other.shape):
            yield name
        elif not are_equal(one, other):
            old, new = (measured(name, it, None, call.tolerance) for it in (one, other))
            if other_numbers(old, new):
                yield name


def _parts(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """As `toolkit.parts`, with texts and dtypes too. An opaque object has nothing to compare."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _parts(item, f"{name}[{key!r}]" if name else key)
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from _parts(item, f"{name}[{index}]")
    elif isinstance(value, _PLAIN_TYPES):
        yield name, value


def _readable(tensors: dict[str, Any]) -> dict[str, Elements]:
    """An input need not be one that can be read, as a packed weight cannot."""
    found = {}
    for name, tensor in tensors.items():
        with contextlib.suppress(Exception):
            found[name] = elements_of(tensor)
    return found


def _is_dense(value: Any) -> bool:
    if type(value) is not torch.Tensor or getattr(value, "is_nested", False):
        return False
    return bool(value.layout == torch.strided and value.device.type not in ("meta", devices.LAZY))


def _nudge(tensor: Any, by: float) -> None:
    """Shrinks each float by up to twice `by`. Equal values stay equal, and none overflows."""
    if not _is_dense(tensor) or not (tensor.is_floating_point() or tensor.is_complex()):
        return
    with contextlib.suppress(Exception):  # An expanded tensor cannot be written.
        data = toolkit.unnamed(tensor.detach())
        wide = data.cpu().to(torch.complex128 if data.is_complex() else torch.float64)
        real = wide.real if wide.is_complex() else wide
        factors = 1 - by * (1 + (real.clamp(-1e6, 2e6) * 12345.678 + 1).sin())
        data.copy_((wide * factors).to(data.dtype))


def _aliases(results: dict[str, Any], arguments: dict[str, Any]) -> dict[str, str]:
    owners = {_memory(tensor): name for name, tensor in reversed(list(arguments.items()))}
    addresses = {name: _memory(value) for name, value in results.items()}
    return {name: owners[it] for name, it in addresses.items() if it and it in owners}


def _memory(value: Any) -> int | None:
    """Where the storage of a dense tensor starts."""
    if not _is_dense(value) or not value.numel():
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

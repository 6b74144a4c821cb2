"""Writes probes/samples.json: arguments with which PyTorch's own tests call each overload.

Run it as `python -m probe_matrix.worker.upstream.collecting`, with the newest torch. It makes the
calls of OpInfo's samples and their backward passes, and watches which overloads they reach. Of the
many calls of an overload, it keeps the few that differ most. Probing reads only the file, since
importing OpInfo takes ten seconds and needs packages that few people have.
"""

from __future__ import annotations

import contextlib
import json
import math
import re
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Dict, Iterator

import torch

from probe_matrix.checks.samples import SAMPLES
from probe_matrix.worker.composites import dispatch_mode, overload_name
from probe_matrix.worker.jobs import tensors_in

_KEPT, _KEPT_EMPTY = 8, 2  # For each overload.
_MAX_ELEMENTS, _MAX_LISTED = 1500, 128
_FOLLOW_THE_CELL = re.compile(r"dtype|layout|device|pin_memory|memory_format|generator")
# If an index is repeated, PyTorch leaves open which value these write.
_OVERWRITING = re.compile(r"aten::(_unsafe_)?(scatter|_?index_put(_impl)?|put|index_copy)_?(\.|$)")

Sample = Dict[str, Any]  # The arguments of one call, by name, as the file has them.


class _Unusable(Exception):
    """The call has an argument that the file cannot hold."""


@dataclass
class _Seen:
    """What the callers of one overload have given it."""

    calls: dict[str, bool] = field(default_factory=dict)  # By their JSON: whether a test made it.
    strided: set[str] = field(default_factory=set)  # The arguments that were not contiguous.


class _Watcher:
    def __init__(self) -> None:
        self.seen: dict[str, _Seen] = defaultdict(_Seen)
        self.mode = dispatch_mode(self._follow)
        self._depth = 0

    def _follow(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        schema = function._schema
        op = overload_name(schema)
        given = {**dict(zip((it.name for it in schema.arguments), args)), **kwargs}
        if op.startswith("aten::"):
            self._note(op, schema, given)
        is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(
            op, "CompositeImplicitAutograd"
        )
        if not is_composite or op == "aten::detach":
            return function(*args, **kwargs)
        self._depth += 1
        try:
            with self.mode:
                return function.decompose(*args, **kwargs)
        finally:
            self._depth -= 1

    def _note(self, op: str, schema: Any, given: dict[str, Any]) -> None:
        seen = self.seen[op]
        for name, value in given.items():
            if any(_is_strided(it) for it in tensors_in(value)):
                seen.strided.add(name)
        if _OVERWRITING.match(op) and _repeats_an_index(given):
            return
        with contextlib.suppress(_Unusable):
            text = json.dumps(_sample(schema, given), separators=(",", ":"))
            seen.calls[text] = seen.calls.get(text, False) or not self._depth


def _is_strided(tensor: Any) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_contiguous()


def _repeats_an_index(given: dict[str, Any]) -> bool:
    if given.get("accumulate") or "reduce" in given:
        return False
    indices = [it for it in tensors_in(given.get("index", given.get("indices"))) if it.dim()]
    if not indices or indices[0].dtype == torch.bool:
        return False
    index = indices[0]
    if "dim" not in given or index.dim() == 1:
        return bool((index < 0).any()) or index.unique().numel() < index.numel()
    return bool((index.sort(given["dim"]).values.diff(dim=given["dim"]) == 0).any())


def _sample(schema: Any, given: dict[str, Any]) -> Sample:
    sample = {}
    for argument in schema.arguments:
        name = argument.name
        if name not in given or argument.is_out or _FOLLOW_THE_CELL.fullmatch(name):
            continue
        if "Tensor" in str(argument.type) and isinstance(given[name], (int, float, complex)):
            raise _Unusable
        value = _written(given[name])
        if not argument.has_default_value() or value != argument.default_value:
            sample[name] = value
    return sample


def _written(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        if len(value) > 8:
            raise _Unusable
        return [_written(it) for it in value]
    if isinstance(value, float):
        if math.isnan(value):
            raise _Unusable
        return float(f"{value:.4g}")
    if value is None or isinstance(value, (int, str)):
        return value
    if not torch.is_tensor(value) or value.layout != torch.strided or value.is_nested:
        raise _Unusable
    if value.numel() > _MAX_ELEMENTS or value.is_quantized or value.is_meta:
        raise _Unusable
    if value.is_floating_point() or value.is_complex():
        return {"shape": list(value.shape)}
    if value.numel() > _MAX_LISTED:
        raise _Unusable
    dtype = str(value.dtype)[len("torch.") :]
    return {"shape": list(value.shape), "dtype": dtype, "data": value.long().tolist()}


def _tensors(sample: Sample) -> Iterator[dict[str, Any]]:
    for value in sample.values():
        yield from (it for it in (value if isinstance(value, list) else [value]) if _is_tensor(it))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, dict)


def _features(sample: Sample) -> set[tuple[Any, ...]]:
    """What may send a call down another path of its kernel."""
    shapes = [it["shape"] for it in _tensors(sample)]
    found: set[tuple[Any, ...]] = set()
    for name, value in sample.items():
        found.update((name, it) for it in _kinds(value, shapes[0] if shapes else []))
    # An argument may be wrong only for some ranks, as a dimension or a padding may.
    rank = len(shapes[0]) if shapes else 0
    found.update((name, "with rank", min(rank, 3)) for name in sample)
    return found


def _kinds(value: Any, first_shape: list[int]) -> Iterator[Any]:
    if isinstance(value, list):
        yield "length", min(len(value), 3), len(set(map(str, value))) > 1
        for item in value:
            yield from _kinds(item, first_shape)
    elif _is_tensor(value):
        shape = value["shape"]
        yield "rank", len(shape)
        yield 1 in shape, len(set(shape)) > 1, shape == first_shape, value.get("dtype")
    elif isinstance(value, (int, float)) and not isinstance(value, bool):
        yield value if value in (-1, 0, 1, 2) or math.isinf(value) else math.copysign(3, value)
    else:
        yield str(value)


def _most_different(calls: dict[str, bool], count: int, empty: bool) -> list[Sample]:
    """Takes in turn the call with most features that none before it has. The tests' own first."""
    waiting = []
    for text, is_of_test in sorted(calls.items(), key=lambda it: (len(it[0]), it[0])):
        sample = json.loads(text)
        if any(0 in it["shape"] for it in _tensors(sample)) == empty:
            waiting.append((sample, _features(sample), 1.0 if is_of_test else 0.7))
    chosen: list[Sample] = []
    covered: set[tuple[Any, ...]] = set()
    while waiting and len(chosen) < count:
        sample, features, _ = max(waiting, key=lambda it: len(it[1] - covered) * it[2])
        if features <= covered:
            break
        chosen.append(sample)
        covered |= features
    return chosen


def _run(watcher: _Watcher, entry: Any, sample: Any) -> None:
    """Only inference mode lets a dispatch mode see the composites, and it has no backward pass."""
    with contextlib.suppress(Exception), watcher.mode:
        results = entry.op(sample.input, *sample.args, **sample.kwargs)
        results = [it for it in tensors_in(results) if it.requires_grad]
        if results and not torch.is_inference_mode_enabled():
            torch.autograd.backward(results, [_gradient_for(it, sample) for it in results])


def _gradient_for(result: Any, sample: Any) -> Any:
    gradient = torch.ones_like(result)
    if any(map(_is_strided, tensors_in(sample.input))):
        return torch.stack([gradient, gradient], -1)[..., 0]
    return gradient


def _watch_tests(watcher: _Watcher) -> None:
    from torch.testing._internal.common_methods_invocations import op_db

    for entry in op_db:
        supported = entry.supported_dtypes("cpu")
        dtype = next(
            (it for it in (torch.float32, torch.int64, torch.cfloat) if it in supported), 0
        )
        if not dtype:
            continue
        torch.manual_seed(0)
        has_gradients = entry.supports_autograd and dtype is not torch.int64
        for sample in entry.sample_inputs("cpu", dtype, requires_grad=has_gradients):
            variants = [sample]
            with contextlib.suppress(Exception):
                variants.append(sample.noncontiguous())
            for variant in variants:
                with torch.inference_mode():
                    _run(watcher, entry, variant)
                _run(watcher, entry, variant)


def main() -> None:
    warnings.simplefilter("ignore")
    watcher = _Watcher()
    _watch_tests(watcher)
    lines = [f'"torch":{json.dumps(torch.__version__)}']
    for op, seen in sorted(watcher.seen.items()):
        entry = {
            "calls": _most_different(seen.calls, _KEPT, empty=False),
            "empty": _most_different(seen.calls, _KEPT_EMPTY, empty=True),
            "strided": sorted(seen.strided),
        }
        lines.append(f"{json.dumps(op)}:{json.dumps(entry, separators=(',', ':'))}")
    SAMPLES.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()

"""The process that imports PyTorch's tests, runs their samples on the CPU and prints the lists.

A tested entry counts for every operator that its samples call. An entry that is unsupported or
doubted counts only against an operator that a sample calls alone, as any other may be innocent.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from functools import partial
from itertools import islice
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence, Tuple

import torch

from probe_matrix.core.dtypes import COMPLEX, FEW_KERNELS, FLOATING, INTEGRAL
from probe_matrix.worker.startup import load, private_streams, send
from probe_matrix.worker.table import Backend
from probe_matrix.worker.upstream.calls import CallNode, View, record
from probe_matrix.worker.upstream.lists import Mention, Standing
from probe_matrix.worker.upstream.standing import Expected, Tests

# The dtypes that `test_dtypes` tries. That a list leaves out another one means nothing.
_DTYPES = {
    name: getattr(torch, name)
    for name in (*FLOATING, *INTEGRAL, *COMPLEX)
    if name not in FEW_KERNELS
}
# Further samples of an entry mostly vary the shapes. Reading them all takes twice as long.
_MAX_SAMPLES, _MAX_LAYER_SAMPLES = 48, 6

Sample = Callable[[], Any]
Calls = Tuple[CallNode, ...]  # What one sample calls.


class Column:
    """Gathers the lists of one device."""

    def __init__(self, tests: Tests, device: str, view: View) -> None:
        self.device, self.view = device, view
        listed = {dtype for entry in tests.operators for dtype in entry.supported_dtypes(device)}
        self.lacking = [name for name, dtype in _DTYPES.items() if dtype not in listed]
        self.called: set[str] = set()
        self.layers: dict[str, list[str]] = {}
        # One entry of each kind is enough to name.
        self._mentions: dict[str, dict[tuple[Any, ...], Mention]] = {}

    def add(self, entry: str, standing: Standing, like_cpu: bool, samples: Sequence[Calls]) -> None:
        if standing is not Standing.TESTED and not all(map(self._is_possible, samples)):
            # Such a sample is reason enough for the test to fail, so the others are not blamed.
            samples = [calls for calls in samples if not self._is_possible(calls)]
        for calls in samples:
            if standing is Standing.TESTED:
                concerned = list(self.view.walk(calls))
                self.called.update(call.op for call in concerned)
            else:
                concerned = list(self.view.subjects(calls))
            for call in concerned:
                mention = Mention(entry, standing, like_cpu, is_direct=calls == (call,))
                self._mentions.setdefault(call.signature, {}).setdefault(mention[1:], mention)

    def _is_possible(self, calls: Calls) -> bool:
        return not any(dtype in self.lacking for call in calls for dtype in call.dtypes)

    def to_json(self) -> dict[str, Any]:
        return {
            "lacking": self.lacking,
            "mentions": {name: list(found.values()) for name, found in self._mentions.items()},
            "called": sorted(self.called),
            "layers": self.layers,
        }


class EntrySamples:
    """Records the samples of one entry.

    All of them run in the first dtype that the CPU has. Only those that called something new there
    are run in the other dtypes, which keeps the reading short.
    """

    def __init__(
        self, make: Callable[[Any], Iterable[Sample]], on_cpu: Iterable[Any], views: Sequence[View]
    ) -> None:
        self._make, self._views = make, views
        self._on_cpu = [name for name, dtype in _DTYPES.items() if dtype in on_cpu]
        self._recorded: dict[str, list[Calls]] = {}
        self._chosen: list[int] = []
        if self._on_cpu:
            self._choose(self._on_cpu[0])

    def in_dtype(self, dtype: str) -> list[Calls]:
        if not self._chosen:
            return []
        if dtype not in self._on_cpu:
            first = self._on_cpu[0]
            return [
                tuple(call.retyped(first, dtype) for call in calls)
                for calls in self._recorded[first]
            ]
        if dtype not in self._recorded:
            samples = enumerate(islice(self._samples(dtype), self._chosen[-1] + 1))
            self._recorded[dtype] = [
                self._record(sample) for number, sample in samples if number in self._chosen
            ]
        return self._recorded[dtype]

    def _choose(self, dtype: str) -> None:
        seen: set[str] = set()
        self._recorded[dtype] = []
        for number, sample in enumerate(self._samples(dtype)):
            calls = self._record(sample)
            signatures = {call.signature for view in self._views for call in view.walk(calls)}
            if signatures - seen:
                seen |= signatures
                self._chosen.append(number)
                self._recorded[dtype].append(calls)

    def _samples(self, dtype: str) -> Iterator[Sample]:
        torch.default_generator.manual_seed(0)
        with contextlib.suppress(Exception):  # Some can be made only on a GPU.
            yield from self._make(_DTYPES[dtype])

    def _record(self, sample: Sample) -> Calls:
        try:
            return record(sample, self._views)
        except Exception:
            return ()


def _read_operator(tests: Tests, entry: Any, columns: Sequence[Column]) -> None:
    views = [column.view for column in columns]
    name = ".".join(filter(None, (entry.name, entry.variant_test_name)))
    samples = EntrySamples(partial(_operator_samples, entry, entry.op), entry.dtypes, views)
    for column in columns:
        for dtype_name, dtype in _DTYPES.items():
            standing = tests.of_operator(entry, column.device, dtype)
            if standing and dtype_name not in column.lacking:
                like_cpu = (dtype in entry.dtypes) == (standing is not Standing.UNSUPPORTED)
                column.add(name, standing, like_cpu, samples.in_dtype(dtype_name))

    # The tests call an entry's other spellings in float32, and not in each of its dtypes.
    others = [entry.inplace_variant]
    others += [it for alias in entry.aliases or () for it in (alias.op, alias.inplace_variant)]
    if torch.float32 not in entry.dtypes:
        return
    for function in filter(None, others):
        spelled = EntrySamples(partial(_operator_samples, entry, function), [torch.float32], views)
        for column in columns:
            standing = tests.of_operator(entry, column.device, torch.float32)
            test = "test_variant_consistency_eager"
            expected = tests.expects(entry, test, column.device, torch.float32)
            if standing is Standing.TESTED and expected is Expected.PASS:
                column.add(name, standing, True, spelled.in_dtype("float32"))


def _operator_samples(entry: Any, function: Any, dtype: Any) -> Iterator[Sample]:
    for sample in islice(entry.sample_inputs("cpu", dtype), _MAX_SAMPLES):
        yield partial(function, sample.input, *sample.args, **sample.kwargs)


def _read_layer(tests: Tests, entry: Any, columns: Sequence[Column]) -> None:
    on_cpu = {dtype for column in columns for dtype in entry.supported_dtypes(column.device)}
    samples = EntrySamples(partial(_layer_samples, entry), on_cpu, [it.view for it in columns])
    for column in columns:
        for name, dtype in _DTYPES.items():
            if tests.of_layer(entry, column.device, dtype) and name not in column.lacking:
                column.layers.setdefault(f"torch.{entry.name}", []).append(name)
                column.add(entry.name, Standing.TESTED, True, samples.in_dtype(name))


def _layer_samples(entry: Any, dtype: Any) -> Iterator[Sample]:
    options = {"device": "cpu", "dtype": dtype, "requires_grad": False, "training": False}
    for sample in islice(entry.module_inputs_func(entry, **options), _MAX_LAYER_SAMPLES):
        made, given = sample.constructor_input, sample.forward_input
        if given is not None:
            layer = entry.module_cls(*made.args, **made.kwargs).to(dtype).eval()
            yield partial(layer, *given.args, **given.kwargs)


def read(views: Mapping[str, View]) -> dict[str, Any]:
    tests = Tests()
    columns = [Column(tests, device, view) for device, view in views.items() if tests.cover(device)]
    if columns:
        for entry in tests.operators:
            _read_operator(tests, entry, columns)
        for entry in tests.layers:
            _read_layer(tests, entry, columns)
    return {column.device: column.to_json() for column in columns}


def main() -> None:
    """Prints the lists as a line of JSON, or else why there are none."""
    _, answers = private_streams()
    load(())
    views = {
        device: View(key, Backend(is_declared, tuple(branching), tuple(undeclared)))
        for device, (key, (is_declared, branching, undeclared)) in json.loads(sys.argv[1]).items()
    }
    try:
        send(answers, read(views))
    except Exception as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        answers.write(reason.encode())
        answers.flush()
        os._exit(1)
    os._exit(0)

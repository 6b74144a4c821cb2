"""Measures a model's accuracy, time and size."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median
from typing import Any, Sequence

import torch

from probe_matrix.mending.calls import dequantized, named_leaves
from probe_matrix.mending.folding import watch
from probe_matrix.mending.progress import MendProgress
from probe_matrix.mending.samples import Sample, keeping_state

MAX_SQNR = 150.0  # More than float32 can tell from an exact match.
_MAX_ROUNDS, _TIMING_SECONDS = 50, 1.0
_WARM_UP_SECONDS = 1.0  # What a model's first run may take more than the others.


def tensors_of(output: Any) -> dict[str, Any]:
    """The numbers in a model's output, by their path."""
    return {
        name: torch.as_tensor(dequantized(leaf)).clone()
        for name, leaf in named_leaves(output)
        if isinstance(leaf, (torch.Tensor, int, float)) or hasattr(leaf, "__array_interface__")
    }


def outputs_of(
    model: Any, samples: Sequence[Sample], watched: bool = False
) -> list[dict[str, Any]]:
    """`watched` rules out a transformer's fast path, which gives other values for padding."""
    torch.default_generator.manual_seed(0)  # For a model that samples, even in eval mode.
    with keeping_state(model):
        return [
            tensors_of(watch(model, sample.run)[0] if watched else sample.run(model))
            for sample in samples
        ]


def sqnr(expected: Sequence[dict[str, Any]], actual: Sequence[dict[str, Any]]) -> float:
    """The signal-to-noise ratio in decibels of the worst output, over all inputs.

    Whole numbers, such as classes, count only if there is no float output. Each that differs is
    then as much noise as one that agrees is signal.
    """
    signal: dict[str, float] = defaultdict(float)
    noise: dict[str, float] = defaultdict(float)
    floats = any(each.is_floating_point() for output in expected for each in output.values())
    for wanted, got in zip(expected, actual):
        for name, exact in wanted.items():
            if name not in got or got[name].shape != exact.shape:
                return -MAX_SQNR
            if not floats:
                signal[name] += exact.numel()
                noise[name] += float((got[name] != exact).sum())
            elif exact.is_floating_point():
                finite = exact.isfinite()
                signal[name] += float(exact[finite].double().square().sum())
                noise[name] += float((got[name] - exact)[finite].double().square().sum())
    return min((_decibels(signal[name], noise[name]) for name in signal), default=MAX_SQNR)


def _decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return MAX_SQNR
    if not (signal and math.isfinite(noise)):
        return -MAX_SQNR
    return max(-MAX_SQNR, min(10 * math.log10(signal / noise), MAX_SQNR))


def milliseconds(
    models: Sequence[Any], sample: Sample, progress: MendProgress, rounds: int = 5
) -> list[float]:
    """The first model's median time, and that times each other's median share of it in a round.

    Shares within a round cancel a machine that speeds up and slows down, as shortest times do not.
    """
    # With one thread, its CPU time leaves out the time in which other programs ran.
    clock = time.process_time if _has_cpu_clock() else time.perf_counter
    times: list[list[float]] = [[] for _ in models]
    start = time.monotonic()
    with ExitStack() as stack:
        for model in models:
            stack.enter_context(keeping_state(model))
        for done in range(_MAX_ROUNDS):
            if done >= rounds and time.monotonic() - start > _TIMING_SECONDS:
                break
            progress.say(f"timing: round {done + 1}")
            for model, own in zip(models, times):
                if own and _is_hopeless(own, min(times[0])):
                    continue
                args, kwargs = sample.arguments()
                before = clock()
                model(*args, **kwargs)
                own.append(max(clock() - before, 1e-9))
    base = 1000 * median(times[0])
    return [base * median(mine / first for mine, first in zip(own, times[0])) for own in times]


def _is_hopeless(times: Sequence[float], float_time: float) -> bool:
    """Whether a model is too slow for another run to matter."""
    return min(times) > (2 * float_time if len(times) > 2 else 5 * float_time + _WARM_UP_SECONDS)


def _has_cpu_clock() -> bool:
    """Windows counts CPU time in steps of 16 ms."""
    return torch.get_num_threads() == 1 and hasattr(time, "CLOCK_PROCESS_CPUTIME_ID")


def saved_bytes(model: Any) -> int:
    """The size of the file that `torch.save(model.state_dict())` writes."""
    counter = _ByteCounter()
    torch.save(model.state_dict(), counter)
    return counter.total


class _ByteCounter:
    total = 0

    def write(self, data: Any) -> int:
        self.total += len(data)
        return len(data)

    def flush(self) -> None:
        pass

"""Finds the Python functions that a user's recipes name, and turns sample inputs into values.

That is the user's code, and it may crash or start a driver, so it runs in a child.
"""

from __future__ import annotations

import importlib
import itertools
from typing import Any, Callable, Dict, List, Mapping, NamedTuple

import torch

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import Schema
from probe_matrix.core.dtypes import FLOATING
from probe_matrix.worker.isolation import Isolator
from probe_matrix.worker.jobs import ChildState, Death
from probe_matrix.worker.startup import StartupError

MAX_SAMPLES = 64
# A script lists a tensor's values. Of a larger tensor of floats, only the shape is taken.
MAX_LISTED = 16_384

Samples = Dict[str, List[Dict[str, Any]]]  # For each overload, `args` as a recipe has them.


class _BadFunction(Exception):
    """The message says what is wrong with it."""


class _Reading(NamedTuple):
    references: list[str]
    samplers: Mapping[str, tuple[str, Schema]]  # The function and the schema, by overload.

    def run(self, child: ChildState) -> Samples | str:
        try:
            for name in self.references:
                _function(name)
            return {op: _samples(*sampler) for op, sampler in self.samplers.items()}
        except _BadFunction as error:
            return str(error)


def read_own_functions(planner: CallPlanner, isolator: Isolator) -> Samples:
    """Raises `StartupError`: a check would otherwise pass without what the user has given it."""
    recipe_index, schema_index, _ = planner.indexes
    own = [it for it in recipe_index.json if it.get("own")]
    checks = (it.get("checks", {}).get("reference", {}) for it in own)
    references = [it["function"] for it in checks if "function" in it]
    samplers = {}
    if any("samples" in it for it in own):
        for op in schema_index.schemas:
            named = [it.samples for it in recipe_index.recipes_for(op) if it.samples]
            if named:
                samplers[op] = named[0], schema_index[op]
    if not references and not samplers:
        return {}
    answer = isolator.run_fresh(_Reading(references, samplers))
    if isinstance(answer, Death):
        raise StartupError(f"a function that a recipe names did not return: {answer.message}")
    if isinstance(answer, str):
        raise StartupError(answer)
    return answer


def _function(name: str) -> Callable[..., Any]:
    module, _, attribute = name.rpartition(".")
    try:
        function: Callable[..., Any] = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise _BadFunction(f"a recipe names {name}, which cannot be imported: {error}") from None
    if not callable(function):
        raise _BadFunction(f"a recipe names {name}, which is no function")
    return function


def _samples(name: str, schema: Schema) -> list[dict[str, Any]]:
    function = _function(name)
    torch.manual_seed(0)
    try:
        samples = list(itertools.islice(function(), MAX_SAMPLES + 1))
    except Exception as error:
        raise _BadFunction(f"{name}() raised {type(error).__name__}: {error}") from None
    if not 0 < len(samples) <= MAX_SAMPLES:
        raise _BadFunction(f"{name}() has to give between 1 and {MAX_SAMPLES} samples")
    found = []
    for number, sample in enumerate(samples, 1):
        try:
            found.append(_values(_by_name(sample, schema)))
        except _BadFunction as error:
            raise _BadFunction(f"sample {number} of {name}() for {schema.op} {error}") from None
    return found


def _by_name(sample: Any, schema: Schema) -> dict[str, Any]:
    names = [it.name for it in schema.inputs]
    if isinstance(sample, dict):
        given = dict(sample)
    else:
        arguments = sample if isinstance(sample, (tuple, list)) else [sample]
        if len(arguments) > len(names):
            raise _BadFunction(f"has {len(arguments)} arguments, but it takes {len(names)}")
        given = dict(zip(names, arguments))
    for name in given.keys() - set(names):
        raise _BadFunction(f"has {name!r}, but its arguments are {', '.join(names)}")
    for argument in schema.inputs:
        if argument.name not in given and not (argument.has_default or argument.optional):
            raise _BadFunction(f"lacks {argument.name!r}")
    return given


def _values(given: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors that have the dtype of the first float, or else of the first, follow the cell."""
    lists = (it if isinstance(it, (list, tuple)) else [it] for it in given.values())
    tensors = [it for own in lists for it in own if torch.is_tensor(it)]
    tensors.sort(key=lambda it: not (it.is_floating_point() or it.is_complex()))
    cells_dtype = tensors[0].dtype if tensors else None

    def value(x: Any) -> Any:
        if isinstance(x, (list, tuple)):
            return [value(it) for it in x]
        if torch.is_tensor(x):
            return _tensor(x, follows_cell=x.dtype == cells_dtype)
        if isinstance(x, (torch.dtype, torch.layout, torch.memory_format)):
            return str(x)[len("torch.") :]
        if isinstance(x, torch.device):
            return "cell"
        if x is None or isinstance(x, (int, float, str)):
            return x
        raise _BadFunction(f"has a {type(x).__name__}, which no probe can make")

    return {name: value(x) for name, x in given.items()}


def _tensor(x: Any, follows_cell: bool) -> dict[str, Any]:
    if x.layout != torch.strided or x.is_quantized or getattr(x, "is_nested", False):
        raise _BadFunction("has a tensor that is not dense; a probe converts it to each key itself")
    dtype = str(x.dtype)[len("torch.") :]
    spec: dict[str, Any] = {"shape": list(x.shape)}
    if not follows_cell:
        spec["dtype"] = dtype
    if 0 < x.numel() <= MAX_LISTED and not x.is_complex():
        spec["data"] = x.detach().cpu().tolist()
    elif x.numel() and not (dtype in FLOATING or x.is_complex()):
        raise _BadFunction(f"has a tensor of more than {MAX_LISTED:,} integers")
    return spec

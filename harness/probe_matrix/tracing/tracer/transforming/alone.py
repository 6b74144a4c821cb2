"""Makes a small module that makes some of a model's calls, each on arguments of its own.

Its `forward` is written out as source, so that Dynamo reads the calls as it would the model's. A
tensor that came from the model's inputs is an input, and any other is a parameter or a buffer.
"""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import nn

from probe_matrix.tracing.tracer.transforming.interception import custom_function_of
from probe_matrix.tracing.tracer.transforming.runs import ModelInputs
from probe_matrix.tracing.tracer.transforming.steps import DistinctCall, TensorArgument, TensorSlot

# Dynamo cannot call these as methods.
_SPELLINGS = {"__getitem__": "{0}[{1}]", "__setitem__": "{0}[{1}] = {2}"}


def module_making(calls: Sequence[DistinctCall]) -> tuple[nn.Module, ModelInputs]:
    writer = _ModuleWriter()
    for call in calls:
        writer.add(call)
    return writer.finish()


class _ModuleWriter:
    """Holds the lines of `forward`, and everything that they name."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._globals: dict[str, Any] = {"torch": torch, "__name__": __name__}
        self._inputs: dict[str, torch.Tensor] = {}
        self._constants: dict[str, torch.Tensor] = {}
        self._results: list[str] = []

    def add(self, call: DistinctCall) -> None:
        names = list(map(self._tensor, call.tensors))
        args = [self._source(value, names) for value in call.args]
        keywords = [f"{key}={self._source(value, names)}" for key, value in call.kwargs.items()]
        statement = self._call_source(call, args, keywords)
        if call.has_tensor_result:
            result = f"result{len(self._results)}"
            statement = f"{result} = {statement}"
            self._results.append(result)
        self._results += [name for name, it in zip(names, call.tensors) if it.is_written]
        casts = [f"torch.autocast({device!r}, {dtype})" for device, dtype in call.autocast.items()]
        if casts:
            statement = f"with {', '.join(casts)}: {statement}"
        self._lines.append(statement)

    def finish(self) -> tuple[nn.Module, ModelInputs]:
        if not self._inputs:
            # No transform takes a module without an input.
            self._inputs["unused"] = torch.ones(2)
            self._results.append("unused * unused")
        body = [*self._lines, f"return {', '.join(self._results)},"]
        source = "\n    ".join([f"def forward(self, {', '.join(self._inputs)}):", *body])
        exec(compile(source, __file__, "exec"), self._globals)
        module = type("Calls", (nn.Module,), {"forward": self._globals["forward"]})()
        for name, tensor in self._constants.items():
            if isinstance(tensor, nn.Parameter):
                module.register_parameter(name, tensor)
            else:
                module.register_buffer(name, tensor)
        return module.eval(), ModelInputs(tuple(self._inputs.values()), {})

    def _tensor(self, argument: TensorArgument) -> str:
        name = f"tensor{len(self._inputs) + len(self._constants)}"
        if argument.varies:
            self._inputs[name] = argument.value.clone()
            source = name
        else:
            self._constants[name] = argument.value
            source = f"self.{name}"
        if not argument.is_written:
            return source
        self._lines.append(f"{name} = {source}.clone()")
        return name

    def _source(self, value: object, tensors: list[str]) -> str:
        if isinstance(value, TensorSlot):
            return tensors[value.index]
        if isinstance(value, slice):
            bounds = (value.start, value.stop, value.step)
            return f"slice{self._source(bounds, tensors)}"
        if isinstance(value, (list, tuple)):
            items = "".join(f"{self._source(item, tensors)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if value is None or type(value) in (bool, int, str):
            return repr(value)
        return self._global(value)

    def _global(self, value: object) -> str:
        name = f"value{len(self._globals)}"
        self._globals[name] = value
        return name

    def _call_source(self, call: DistinctCall, args: list[str], keywords: list[str]) -> str:
        custom = custom_function_of(call.function)
        if custom:
            return f"{self._global(custom)}.apply({', '.join(args + keywords)})"
        owner, _, member = call.name.rpartition(".")
        if owner != "torch.Tensor" or not args:
            return f"{self._global(call.function)}({', '.join(args + keywords)})"
        if call.function.__name__ == "__get__":
            return f"{args[0]}.{member}"
        if member in _SPELLINGS:
            return _SPELLINGS[member].format(*args)
        return f"{args[0]}.{member}({', '.join(args[1:] + keywords)})"

"""Lists the public Python names of the installed torch, with the parameters of each.

It prints one JSON object, which `tracing/pythonapi.py` keeps for every recorded release. Its input
is the list of the names that other releases have, since `dir` does not show those that load lazily.
"""

from __future__ import annotations

import importlib
import inspect
import json
import sys
import warnings
from contextlib import suppress

import torch

from probe_matrix.tracing.tracer.needs.parameters import (
    ANY_PARAMETERS,
    MODULE,
    OPAQUE,
    WITH_METHODS,
    written_parameters,
)

# The modules that `import torch` may leave out. Their public submodules are found from them.
_MODULES = """
    accelerator amp ao.nn.intrinsic ao.nn.qat ao.nn.quantizable ao.nn.quantized
    ao.nn.quantized.dynamic ao.quantization ao.quantization.quantize_fx
    ao.quantization.quantize_pt2e autograd.forward_ad autograd.functional autograd.graph
    backends.cuda backends.cudnn backends.mha backends.mps compiler cpu.amp cuda.amp distributed
    export fft func fx hub library linalg masked mps nested nn.attention nn.attention.bias
    nn.attention.flex_attention nn.intrinsic nn.qat nn.quantizable nn.quantized nn.quantized.dynamic
    nn.utils.parametrizations nn.utils.parametrize nn.utils.prune nn.utils.stateless onnx
    optim.lr_scheduler optim.swa_utils profiler quantization quantization.quantize_fx signal
    special utils.checkpoint utils.data utils.dlpack utils.flop_counter utils.mkldnn
    utils.mobile_optimizer xpu
"""


def main() -> None:
    warnings.simplefilter("ignore")
    known = json.load(sys.stdin)
    found = {"torch": MODULE}
    _list_members("torch", torch, found)
    for name in _MODULES.split():
        with suppress(Exception):
            module = importlib.import_module(f"torch.{name}")
            # Up to 1.7, torch.fft is a function until the module of that name is imported.
            found.setdefault(f"torch.{name}", MODULE)
            _list_members(f"torch.{name}", module, found)
    for name in known:
        if name not in found:
            with suppress(Exception):
                found[name] = _written(_find(name))
    print(json.dumps({"torch": str(torch.__version__), "names": found}))


def _list_members(path: str, owner: object, found: dict[str, str]) -> None:
    for name in {*dir(owner), *getattr(owner, "__all__", ())}:
        inner = f"{path}.{name}"
        if name.startswith("_") or inner in found:
            continue
        try:
            value = getattr(owner, name)
        except Exception:
            continue
        if inspect.ismodule(value):
            home = getattr(value, "__name__", "")
            # Operators are in the record by their schemas.
            if home.startswith("torch.") and name not in ("ops", "classes"):
                found[inner] = MODULE
                if home == inner:
                    _list_members(inner, value, found)
        elif path in WITH_METHODS or not _is_imported_from_elsewhere(value):
            found[inner] = _written(value)
            if inner in WITH_METHODS:
                _list_members(inner, value, found)


def _is_imported_from_elsewhere(value: object) -> bool:
    home = getattr(value, "__module__", None)
    return isinstance(home, str) and home.partition(".")[0] not in ("torch", "functorch")


def _find(name: str) -> object:
    value, path = torch, "torch"
    for part in name.split(".")[1:]:
        path += f".{part}"
        value = getattr(value, part) if hasattr(value, part) else importlib.import_module(path)
    return value


def _written(value: object) -> str:
    """What the record has for a name with this value."""
    if inspect.ismodule(value):
        return MODULE
    if not inspect.isclass(value):
        return _parameters_of(value)
    for base in value.__mro__:
        constructor = vars(base).get("__init__") or vars(base).get("__new__")
        if not constructor:
            continue
        parameters = _parameters_of(constructor)
        if parameters == OPAQUE:
            return OPAQUE
        # `nn.LSTM` passes all of its arguments on to its base.
        if parameters != f"self {ANY_PARAMETERS}":
            return parameters.partition(" ")[2]
    return OPAQUE


def _parameters_of(function: object) -> str:
    if inspect.isfunction(function) and inspect.isfunction(inspect.unwrap(function)):
        return written_parameters(inspect.signature(function))
    return OPAQUE

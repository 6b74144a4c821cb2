"""Lists the public Python names of the installed torch, with the parameters of each.

It prints one JSON object, which `check/pythonapi.py` keeps for every recorded release. Its input is
the list of the names that other releases have, since `dir` does not show those that load lazily.
"""

from __future__ import annotations

import importlib
import inspect
import json
import sys
import warnings
from contextlib import suppress
from typing import Any

import torch

MODULE = "module"  # In place of a name's parameters.
OPAQUE = "?"  # A value, or a function whose parameters Python cannot see.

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
_WITH_METHODS = ("torch.Tensor", "torch.nn.Module")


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
                found[name] = _describe(_find(name))
    print(json.dumps({"torch": str(torch.__version__), "names": found}))


def _list_members(path: str, owner: Any, found: dict[str, str]) -> None:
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
            if home.startswith("torch.") and name not in ("ops", "classes"):
                found[inner] = MODULE
                if home == inner:
                    _list_members(inner, value, found)
        elif not _is_imported_from_elsewhere(value) or path in _WITH_METHODS:
            found[inner] = _describe(value)
            if inner in _WITH_METHODS:
                _list_members(inner, value, found)


def _is_imported_from_elsewhere(value: Any) -> bool:
    home = getattr(value, "__module__", None)
    return isinstance(home, str) and home.partition(".")[0] not in ("torch", "functorch")


def _find(name: str) -> Any:
    value, path = torch, "torch"
    for part in name.split(".")[1:]:
        path += f".{part}"
        value = getattr(value, part) if hasattr(value, part) else importlib.import_module(path)
    return value


def _describe(value: Any) -> str:
    """The parameters, as in `input dim= * out= **`. A default is marked, and not kept."""
    if inspect.ismodule(value):
        return MODULE
    if not inspect.isclass(value):
        return _parameters(value)
    for base in value.__mro__:
        constructor = vars(base).get("__init__") or vars(base).get("__new__")
        # `nn.LSTM` passes all of its arguments on to its base.
        if constructor and _parameters(constructor) != "self *args **":
            return _parameters(constructor).partition(" ")[2] if _is_plain(constructor) else OPAQUE
    return OPAQUE


def _is_plain(function: Any) -> bool:
    return inspect.isfunction(function) and inspect.isfunction(inspect.unwrap(function))


def _parameters(function: Any) -> str:
    if not _is_plain(function):
        return OPAQUE
    words: list[str] = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            words.append("*args")
        elif parameter.kind is parameter.VAR_KEYWORD:
            words.append("**")
        else:
            if parameter.kind is parameter.KEYWORD_ONLY and not {"*", "*args"} & set(words):
                words.append("*")
            words.append(parameter.name + ("" if parameter.default is parameter.empty else "="))
    return " ".join(words)

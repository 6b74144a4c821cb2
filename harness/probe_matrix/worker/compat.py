"""Queries and sets up torch in any release. Differences in calls are in `calls.dialect`."""

from __future__ import annotations

import contextlib
import gc
import importlib
import re

import torch

from probe_matrix.calls.dialect import release_of
from probe_matrix.errors.parser import UNNAMED_KEY

RELEASE = release_of(torch.__version__)
HAS_TABLE = hasattr(torch._C, "_dispatch_dump_table")
# Without it a warning is given once per process, so whether a cell saw it would depend on order.
CAN_WARN_ALWAYS = hasattr(torch, "set_warn_always")

# Before 1.7 nothing says which schemas belong to the dispatcher, and which are TorchScript's own.
_SCRIPT_BUILTIN = re.compile(
    r"""(prim|onnx|_caffe2|_c10_experimental)::
    | aten::(Bool|Delete|Float\w*|Int\w*|ScalarImplicit|__(contains|getitem|interpolate|upsample)\w*
        |_(assert_int_or_pair|grad_sum_to_size|list_to_tensor|ncf_\w+|no_grad_\w+|pack_sequence
           |set_item|tensor_to_list)
        |append|as_tensor|clear|copy|count|cpu|cuda|device|dict|dim|element_size|extend|get
        |get_device|grad|insert|is_contiguous|items|keys|len|list|numel|pop|popitem|remove|reverse
        |setdefault|sizes|sorted|storage_offset|strides|tensor|update)[.(]
    | aten::[\w.]+\((Tensor\[\](\(\w!?\))?\ (a|l|self)\b|.*Dict\(|Tensor(\(\w\))?\ a\b
        |int\ n,\ Tensor\[\])
    | aten::(?!promote_types|can_cast|result_type|_cufft|_nnpack|_use_cudnn)
        [\w.]+\((?!.*(Tensor|Device).*->)
    """,
    re.VERBOSE,
)

# Meta kernels written in Python import these on first use, which takes a second or more.
_FOR_META = ("torch.fx.experimental.symbolic_shapes", "torch._dynamo")


def discover() -> dict[str, str]:
    """The schema of every overload in the dispatcher, in any namespace."""
    texts = sorted(" ".join(str(schema).split()) for schema in torch._C._jit_get_all_schemas())
    if hasattr(torch._C, "_dispatch_get_all_op_names"):
        names = set(torch._C._dispatch_get_all_op_names())
        texts = [text for text in texts if _name(text) in names]
    elif HAS_TABLE:
        known = getattr(torch._C, "_dispatch_has_kernel", torch._C._dispatch_dump)
        texts = [text for text in texts if known(_name(text))]
    else:
        texts = [text for text in texts if not _SCRIPT_BUILTIN.match(text)]
    # A built-in may share its name with an operator. The operator is the one that takes tensors.
    texts.sort(key=lambda text: not _SCRIPT_BUILTIN.match(text))
    return {_name(text): text for text in texts}


def _name(schema: str) -> str:
    return schema.partition("(")[0]


def unnamed_keys(message: str) -> list[str]:
    """1.6 has a QuantizedCUDA key, but no name to list it by."""
    return ["QuantizedCUDA"] if RELEASE == (1, 6) and UNNAMED_KEY in message else []


def may_spoil_process(tensors: list[torch.Tensor]) -> bool:
    """On 1.11, `sum` of a named quantized tensor gives its names to every later omitted tensor."""
    return RELEASE == (1, 11) and any(it.is_quantized and any(it.names) for it in tensors)


def vendor_device() -> str | None:
    """The name of the PrivateUse1 device, once a backend has registered one."""
    name = getattr(torch._C, "_get_privateuse1_backend_name", lambda: None)()
    return name if name and hasattr(torch, name) else None


def has_mkldnn() -> bool:
    # `import torch` does not load this module on 1.4.
    return bool(importlib.import_module("torch.backends.mkldnn").is_available())


def engines() -> list[str]:
    return sorted(set(torch.backends.quantized.supported_engines) - {"none"})


def cpu_capability() -> str | None:
    """The instruction set of the CPU kernels. Before 2.1, asking for it starts a GPU's driver."""
    if hasattr(torch._C, "_get_cpu_capability"):
        return str(torch._C._get_cpu_capability())
    found = re.search(r"CPU capability usage: (.+)", torch._C._show_config())
    return found[1].strip() if found else None


def configure() -> None:
    gc.set_threshold(20_000)  # Planning makes many small objects, and hardly any cycle.
    if CAN_WARN_ALWAYS:
        torch.set_warn_always(True)


def warm() -> None:
    """Loads once, before forking, the symbols that children need. Starts no thread or driver."""
    tensor = torch.linspace(0.1, 0.9, 4).reshape(2, 2).clone()
    with contextlib.suppress(Exception):
        torch.quantize_per_tensor(tensor, 0.1, 0, torch.quint8)
    with contextlib.suppress(Exception):
        torch.ops.aten.q_scale(tensor)
    gc.freeze()  # Or garbage collection in a child would copy every page that holds objects.


def after_fork() -> None:
    """PyTorch rebuilds its thread pool on first use, and aborts if two threads get there at once.

    Autograd's threads can, in a child's first backward pass.
    """
    torch.set_num_threads(1)


def import_for_meta() -> None:
    _import_all(_FOR_META)


def import_for_checks() -> None:
    """Decompositions and `assert_close` import large modules on first use, in every child."""
    with contextlib.suppress(Exception):
        torch.testing.assert_close(torch.ones(1), torch.ones(1))
    with contextlib.suppress(Exception):
        importlib.import_module("scipy.special")
    _import_all(_FOR_META[:1])


def _import_all(names: tuple[str, ...]) -> None:
    for name in names if RELEASE >= (2, 0) else ():
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    gc.freeze()

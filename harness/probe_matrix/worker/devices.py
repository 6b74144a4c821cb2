"""Finds, starts and waits for devices. Only `is_built` and `start` are safe before a fork."""

from __future__ import annotations

import importlib
import re
import subprocess
from typing import Any, NamedTuple

import torch

from probe_matrix.core.keys import HOST
from probe_matrix.worker import compat
from probe_matrix.worker.dryrun import runtime

LAZY = "lazy"


def accelerators() -> list[str]:
    """The types of device that need hardware, whether or not this build has them."""
    return list(filter(None, ("cuda", "mps", "xpu", compat.vendor_device())))


def is_built(device: str) -> bool:
    if device == "cuda":
        return bool(torch.version.cuda or getattr(torch.version, "hip", None))
    if device == "mps":
        return bool(
            getattr(torch._C, "_has_mps", False) or getattr(torch._C, "__dict__", {}).get("has_mps")
        )
    if device == "xpu":
        return bool(getattr(torch._C, "_has_xpu", False))
    if device == LAZY:
        return hasattr(torch._C, "_lazy_ts_backend")
    return device in (*HOST, compat.vendor_device())


def unusable_after_fork() -> list[str]:
    """The devices that this forked child cannot use, because its parent started their driver."""
    return [
        device
        for device in filter(is_built, accelerators())
        if getattr(_module(device), "_is_in_bad_fork", bool)()
    ]


class DeviceReport(NamedTuple):
    """What a child found of one type of device."""

    details: dict[str, Any] | None = None  # As a results file lists it. None if it runs no code.
    problem: str = ""
    is_absent: bool = False  # The machine has none.


def inspect(device: str, slot: int) -> DeviceReport:
    module = torch.backends.mps if device == "mps" else _module(device)
    try:
        if hasattr(module, "is_available") and not module.is_available():
            return DeviceReport(problem=f"torch finds no {device} device", is_absent=True)
        start(device, slot)
        tensor = torch.ones(2).to(device)
        if device == "cuda":
            total = tensor.add(1).tolist()  # Raises when the wheel has no code for this GPU.
            if total != [2, 2] and not runtime.loaded():
                problem = f"the cuda device runs no kernel: 1 + 1 gave {total[0]:g}"
                return DeviceReport(problem=problem)
        synchronise(device)
        details = _cuda_details() if device == "cuda" else {}
        name = _name(module) or device
        return DeviceReport({"type": device, "name": name, **details, **_memory(module)})
    except Exception as error:
        problem = f"the {device} device cannot run code: {str(error).strip()[:300]}"
        return DeviceReport(problem=problem)


def start(device: str, slot: int) -> None:
    """Prepares the device for tensors. Parallel workers are spread over the visible GPUs."""
    if device == LAZY:
        # It can be registered only once, and an imported module may have done that.
        if not re.search(r"(?m)^Lazy: ", torch._C._dispatch_dump("aten::empty.memory_format")):
            importlib.import_module("torch._lazy.ts_backend").init()
        return
    module = _module(device)
    if hasattr(module, "set_device") and module.device_count() > 1:
        module.set_device(slot % module.device_count())


def synchronise(device: str) -> None:
    """Waits for queued work, so that its error is raised in the cell that caused it."""
    if device == LAZY:
        # Until here the backend has only recorded a graph, for the tensors that are still alive.
        lazy = importlib.import_module("torch._lazy")
        lazy.mark_step()
        lazy.wait_device_ops()
    elif device not in HOST and hasattr(_module(device), "synchronize"):
        _module(device).synchronize()


def fallbacks_counted(device: str) -> int:
    """How many calls the lazy backend ran on the CPU: it counts those as `aten::`, not `lazy::`."""
    if device != LAZY:
        return 0
    metrics = importlib.import_module("torch._lazy.metrics")
    names = (name for name in metrics.counter_names() if re.match(r"(?!lazy::)\w+::", name))
    return sum(metrics.counter_value(name) or 0 for name in names)


def _module(device: str) -> Any:
    """`torch.<device>`, or None: `torch.mps` was added later than the MPS backend."""
    return getattr(torch, device, None)


def _name(module: Any) -> str | None:
    if hasattr(module, "get_device_name"):
        return str(module.get_device_name(_index(module)))
    return str(module.get_name()) if hasattr(module, "get_name") else None


def _index(module: Any) -> int:
    return int(module.current_device()) if hasattr(module, "current_device") else 0


def _memory(module: Any) -> dict[str, int]:
    try:
        return {"free_bytes": int(module.mem_get_info()[0]) * int(module.device_count())}
    except Exception:  # Many backends, and some GPUs, do not report their memory.
        return {}


def _cuda_details() -> dict[str, Any]:
    major, minor = torch.cuda.get_device_capability(_index(torch.cuda))
    version = torch.version.cuda or torch.version.hip
    return {"driver": _nvidia_driver(), "runtime": version, "capability": f"{major}.{minor}"}


def _nvidia_driver() -> str | None:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    version = re.match(r"\d+(\.\d+)+", answer)
    return version[0] if version else None

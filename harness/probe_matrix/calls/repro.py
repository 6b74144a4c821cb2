"""Prints a probe's call as a script that needs only torch."""

from __future__ import annotations

from typing import Sequence

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.code import assignments, imported
from probe_matrix.calls.expression import Expression, assignment, is_identifier
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.subclasses import Subclass
from probe_matrix.core.cell import Target
from probe_matrix.core.keys import DEVICES, HOST


def repro_script(
    planner: CallPlanner, op: str, target: Target, variant: int = 0, imports: Sequence[str] = ()
) -> str:
    """A script that makes the probe's call. Raises `NoCall` if the probe would make none."""
    reason = planner.why_not_applicable(op, target)
    if reason:
        raise NoCall(reason)
    variants = planner.variants(op, target)
    if not 0 <= variant < len(variants):
        raise NoCall("the cell was probed with another recipe than the one installed")
    program = planner.program(op, target, variants[variant])
    lines = script_header(target, imports, planner.subclass(target.key))
    lines += assignments(program.steps)
    call = _call_lines(program.call, target.key.device)
    return "\n".join([*lines, "", *call, 'print("ok")', ""])


def script_header(
    target: Target, imports: Sequence[str], subclass: Subclass | None = None
) -> list[str]:
    lines = ["import torch"]
    lines += imported(dict.fromkeys([*imports, *(subclass.imports if subclass else ())]))
    if target.key.device == "lazy":
        lines += ["import torch._lazy.metrics", "import torch._lazy.ts_backend", ""]
        lines += ["torch._lazy.ts_backend.init()"]
    lines += ["", "torch.manual_seed(0)"]
    if target.engine:
        lines.append(f"torch.backends.quantized.engine = {target.engine!r}")
    return lines


def _call_lines(call: Expression, device: str) -> list[str]:
    if device != "lazy":
        return [call.source(), *wait_lines(device)]
    return [
        "torch._lazy.mark_step()",
        "torch._lazy.metrics.reset()",
        *assignment("result", call),
        *wait_lines(device),
        "counters = torch._lazy.metrics.counter_names()",
        'print("ran on the CPU:", [name for name in counters if name.startswith("aten::")])',
    ]


def wait_lines(device: str) -> list[str]:
    """A wait for the device, which is where most of its errors are raised."""
    if device == "lazy":
        return ["torch._lazy.mark_step()", "torch._lazy.wait_device_ops()"]
    if device == "mps":
        return ['if hasattr(torch, "mps"):', "    torch.mps.synchronize()"]
    if device in HOST or not is_identifier(device):
        return []
    wait = f"torch.{device}.synchronize()"
    if device in DEVICES:
        return [wait]
    return [f'if hasattr(torch.{device}, "synchronize"):', f"    {wait}"]

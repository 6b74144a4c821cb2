"""The results of transforms, when a cell or an environment is joined with another of its kind."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from probe_matrix.core.results import Environment
from probe_matrix.core.transforms import (
    ALL_TRANSFORMS,
    ONNX_PACKAGES,
    TransformReason,
    TransformResult,
)

# A skip for one of these reasons is about the machine, and says nothing about the call.
_OF_THE_MACHINE = (TransformReason.MISSING_TOOL, TransformReason.MACHINE)


def was_prevented(result: TransformResult) -> bool:
    """Whether the machine lacked a tool, time or room, so that another may have an answer."""
    return result.reason in _OF_THE_MACHINE


def overlaid(
    old: Iterable[TransformResult], new: Iterable[TransformResult]
) -> tuple[TransformResult, ...]:
    """Each transform's result from `new`, or else from `old`."""
    results = {result.transform: result for result in (*old, *new)}
    return tuple(results[it] for it in ALL_TRANSFORMS if it in results)


def onnx_versions(environment: Environment) -> dict[str, str]:
    """By package. It is empty unless the run tried `onnx`, and had one of the packages."""
    versions = {name: getattr(environment, name) for name in ONNX_PACKAGES}
    return {name: version for name, version in versions.items() if version}


def onnx_text(environment: Environment) -> str:
    """As in `onnx 1.17.0, onnxruntime 1.20.1`."""
    return ", ".join(map(" ".join, onnx_versions(environment).items())) or "none"


def onnx_changes(earlier: Environment, environment: Environment) -> str | None:
    """As in `onnxscript went from 0.5.0 to 0.6.2`. None if a side does not name its packages."""
    had, has = onnx_versions(earlier), onnx_versions(environment)
    if not had or not has or had == has:
        return None
    return ", ".join(
        f"{name} went from {had.get(name, 'none')} to {has.get(name, 'none')}"
        for name in ONNX_PACKAGES
        if had.get(name) != has.get(name)
    )


def with_onnx_of(environment: Environment, sources: Iterable[Environment]) -> Environment:
    """With the ONNX packages of the first of `sources` that could run an exported model.

    They are taken together, since a mixture would describe no installation that was probed.
    """
    stating = [it for it in sources if onnx_versions(it)]
    if not stating:
        return environment
    source = max(stating, key=lambda it: bool(it.onnx and it.onnxruntime))
    return replace(
        environment, onnx=source.onnx, onnxscript=source.onnxscript, onnxruntime=source.onnxruntime
    )

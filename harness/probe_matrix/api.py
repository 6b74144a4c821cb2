"""The Python API, for notebooks and tests. Import its names from `probe_matrix`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from probe_matrix.checks.registry import Check
from probe_matrix.core.outcomes import CheckResult, Outcome
from probe_matrix.core.status import Status
from probe_matrix.core.transforms import Transform, TransformResult, parse_transform
from probe_matrix.core.usage_error import InputError
from probe_matrix.diagnose import explain as explaining
from probe_matrix.diagnose.explain import Diagnosis
from probe_matrix.diagnose.remedies import Cause, Remedy
from probe_matrix.lookup import support as supporting
from probe_matrix.lookup.support import CheckSpan, History, Span, TransformSpan
from probe_matrix.mending import MendReport, MendWarning, mend
from probe_matrix.output.check import forecast_text, report_text
from probe_matrix.tracing.answers import Answer, Forecast, Verdict
from probe_matrix.tracing.findings import CheckedModel, EventCollector, Failure, Findings
from probe_matrix.tracing.forecast import look_ahead_by_name
from probe_matrix.tracing.matrixfile import write_matrix
from probe_matrix.tracing.tracer.events import is_traceable, too_old
from probe_matrix.tracing.under import look_under_by_name

__all__ = [
    "Answer",
    "Cause",
    "Check",
    "CheckReport",
    "CheckResult",
    "CheckSpan",
    "Diagnosis",
    "Failure",
    "History",
    "InputError",
    "MendReport",
    "MendWarning",
    "Outcome",
    "Outlook",
    "Remedy",
    "Span",
    "Status",
    "Transform",
    "TransformResult",
    "TransformSpan",
    "Verdict",
    "check_model",
    "explain",
    "mend",
    "support",
]


class Outlook(Forecast):
    """Says whether a model would run on another device or release. Print it to read why."""

    def __str__(self) -> str:
        return forecast_text(self)


class CheckReport(Findings):
    """Lists every call of a model that cannot run. docs/check.md describes its fields."""

    def look_ahead(
        self,
        *,
        device: str | None = None,
        torch: str | None = None,
        dry_run: bool = True,
        under: str | None = None,
    ) -> Outlook:
        """Would the model run on this type of device, in this recorded release?

        For CUDA, another process tries the model's own calls, unless `dry_run` is False. With
        `under`, a copy of the model is really compiled, exported, batched or differentiated.
        """
        if under is not None:
            transform = parse_transform(_text("under", under) or "")
            return Outlook(**vars(look_under_by_name(self, transform, device, torch)))
        return Outlook(**vars(look_ahead_by_name(self, device, torch, dry_run)))

    def emit_matrix(self, path: str | PathLike[str]) -> None:
        """Writes the operators that the model used as a matrix for `pytest --probe-matrix`."""
        write_matrix(self, Path(path))

    def __repr__(self) -> str:
        """The whole report, since a notebook shows this and nothing else."""
        return report_text(self)


def check_model(model: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> CheckReport:
    """Calls a copy of `model` on copies of the inputs, and lists every call that cannot run.

    An error of any other kind ends the pass, and becomes the report's `error`.
    """
    if not callable(model):
        hint = "; load this state_dict into its model first" if isinstance(model, dict) else ""
        raise InputError(f"check_model takes a model, not {type(model).__name__}{hint}")
    import torch

    if not is_traceable(torch.__version__):
        raise InputError(too_old(torch.__version__))
    from probe_matrix.tracing.tracer.model import keep_for_transforms, trace_model

    collector = EventCollector()
    trace_model(model, inputs, keywords, collector.add)
    kept = CheckedModel(keep_for_transforms(model, inputs, keywords))
    return CheckReport(**vars(replace(collector.report(), model=kept)))


def explain(
    text_or_exception: str | bytes | BaseException, *, torch: str | None = None
) -> list[Diagnosis]:
    """One diagnosis for each distinct error, in order. `torch` is the release that raised them."""
    return explaining.explain(text_or_exception, release=_text("torch", torch))


def support(
    op: str, key: str | None = None, dtype: object = None, *, torch: str | None = None
) -> list[History]:
    """Looks up an operator in the record. Returns a history for each overload, key and dtype.

    `op` is any name that `probe-matrix show` takes, and `dtype` a name or a `torch.dtype`. The
    history of a Python call also tells how it fares when it is compiled or exported.
    """
    _text("op", op)
    dtype_name = None if dtype is None else str(dtype)
    return supporting.support(op, _text("key", key), dtype_name, _text("torch", torch))


def _text(name: str, value: str | None) -> str | None:
    if value is not None and not isinstance(value, str):
        raise InputError(f"{name} must be a string, not {type(value).__name__}")
    return value

"""Writes a traceback as it would be without the tracer. No torch."""

from __future__ import annotations

import os
import traceback

from probe_matrix.tracing.tracer.shared.installed import is_ours


def traceback_of(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not is_tracers(frame.filename)]
        link = link.__cause__ or link.__context__
    return "".join(report.format()).rstrip()


def is_tracers(filename: str) -> bool:
    """Whether this file is on the stack only because calls are watched."""
    return is_ours(filename) or filename.endswith(os.path.join("torch", "overrides.py"))

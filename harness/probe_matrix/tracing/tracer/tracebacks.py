"""Writes a traceback as it would be without the tracer."""

from __future__ import annotations

import os
import traceback
from pathlib import Path

_OURS = str(Path(os.path.abspath(__file__)).parents[2]) + os.sep


def describe(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not is_tracer(frame.filename)]
        link = link.__cause__ or link.__context__
    return "".join(report.format()).rstrip()


def is_tracer(filename: str) -> bool:
    return filename.startswith(_OURS) or filename.endswith(os.path.join("torch", "overrides.py"))

"""Shows the tracer each warning, since a backend reports its fallback to the CPU only in one."""

from __future__ import annotations

import warnings
from typing import Iterator

from probe_matrix.tracing.tracer.reading.calls import Function
from probe_matrix.tracing.tracer.watching.patches import Real, shared_patch, wrapped_by
from probe_matrix.tracing.tracer.watching.silence import is_silenced
from probe_matrix.tracing.tracer.watching.watches import current_watch


@shared_patch
def hooking_warnings() -> Iterator[None]:
    # Not `showwarning`, which a `catch_warnings` in another thread would save and put back.
    with wrapped_by(warnings, "_showwarnmsg", _noting):
        yield


def _noting(show: Real) -> Function:
    def note_and_show(warning: warnings.WarningMessage) -> None:
        watch = current_watch()
        if watch:
            watch.tracer.note_warning(warning.category, str(warning.message))
        if not is_silenced("stderr"):
            show(warning)

    return note_and_show

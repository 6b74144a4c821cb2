"""Which PyTorch operators run where, and what to do about the ones that do not.

The API is loaded on first use. Every pytest run imports this file for the plugin, and so does the
probed interpreter, which may be Python 3.8.
"""

from __future__ import annotations

TYPE_CHECKING = False  # Type checkers take this for `typing.TYPE_CHECKING`, which costs an import.

# None of these may also name a submodule, whose import would replace it here.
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

if TYPE_CHECKING:
    from probe_matrix.api import (
        Answer,
        Cause,
        Check,
        CheckReport,
        CheckResult,
        CheckSpan,
        Diagnosis,
        Failure,
        History,
        InputError,
        MendReport,
        MendWarning,
        Outcome,
        Outlook,
        Remedy,
        Span,
        Status,
        Transform,
        TransformResult,
        TransformSpan,
        Verdict,
        check_model,
        explain,
        mend,
        support,
    )
else:

    def __getattr__(name):
        if name == "__version__":
            from probe_matrix.core.own_version import VERSION

            return VERSION
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from probe_matrix import mending

        # These also work on Python 3.8 with only torch, where the rest of the API cannot be loaded.
        if name in mending.__all__:
            return getattr(mending, name)
        from probe_matrix import api

        return getattr(api, name)

    def __dir__():
        return sorted({*globals(), *__all__})

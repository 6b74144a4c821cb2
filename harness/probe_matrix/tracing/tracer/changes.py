"""Where `mending` still finds this."""

from probe_matrix.tracing.tracer.shared.support_errors import SUPPORT_ERRORS

__all__ = ["SUPPORT_ERRORS"]

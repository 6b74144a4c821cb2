"""Where `mending` still finds `copy_of`."""

from probe_matrix.tracing.tracer.shared.copying import copy_of

__all__ = ["copy_of"]

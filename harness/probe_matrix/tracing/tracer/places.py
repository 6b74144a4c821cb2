"""Where `mending` still finds these."""

from probe_matrix.tracing.tracer.shared.owners import Owner, owner_of

__all__ = ["Owner", "owner_of"]

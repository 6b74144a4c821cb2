"""Formats the findings and forecasts of `check` for a terminal."""

from probe_matrix.output.check.findings import report_text
from probe_matrix.output.check.forecast import forecast_text

__all__ = ["forecast_text", "report_text"]

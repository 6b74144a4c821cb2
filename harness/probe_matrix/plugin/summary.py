"""The section that the plugin adds to pytest's summary."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from typing import NoReturn

import pytest

from probe_matrix.core.text import printable
from probe_matrix.output.escaping import without_commands


@dataclass
class Summary:
    """Its parts, in the order in which they are printed."""

    gaps: list[str] = field(default_factory=list)  # What was asked for, and not looked at.
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # Each fails the run.

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def usage_error(self, cause: object) -> pytest.UsageError:
        """pytest prints no summary after it, and the warnings may well explain it."""
        return pytest.UsageError(as_text("\n".join([str(cause), *self.gaps, *self.warnings])))

    def write(self, terminal: pytest.TerminalReporter) -> None:
        if self.gaps or self.lines or self.warnings or self.errors:
            terminal.section("probe matrix")
        for line in self.gaps:
            terminal.write_line(as_text(f"warning: {line}"), yellow=True, bold=True)
        for line in self.lines:  # Some are our own commands to a CI runner.
            terminal.write_line(printable(line))
        for line in self.warnings:
            terminal.write_line(as_text(f"warning: {line}"), yellow=True)
        for line in self.errors:
            terminal.write_line(as_text(f"error: {line}"), red=True)


class GapHandler(logging.Handler):
    """Adds each warning of a logger to a summary's gaps, once."""

    def __init__(self, summary: Summary) -> None:
        super().__init__()
        self._gaps = summary.gaps

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._gaps:
            self._gaps.append(record.getMessage())


def as_text(message: str) -> str:
    """What an operator or a library said, so that neither a terminal nor a CI runner acts on it."""
    return "\n".join(map(without_commands, printable(message).split("\n")))


def end_run(reason: str) -> NoReturn:
    pytest.exit(as_text(reason), returncode=pytest.ExitCode.TESTS_FAILED)

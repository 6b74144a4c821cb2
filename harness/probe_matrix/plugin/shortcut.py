"""Runs a cell's item without the hooks of its three phases, where they would do nothing for it.

pytest's own set up fixtures, and capture output and logs. An item that waits on a pipe has none of
those, yet they take longer than most probes do. Every report is still made and logged as usual, and
another plugin's hook for any of the phases turns the shortcut off.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import pytest

from probe_matrix.plugin.items import ProbeItem

# Hypothesis registers itself wherever it is installed, and acts only on tests with `@given`.
_INDIFFERENT = ("_pytest.", "_hypothesis_pytestplugin", "probe_matrix.")
_DEBUGGING_OPTIONS = ("setuponly", "setupshow", "usepdb")


def has_shortcut(config: pytest.Config) -> bool:
    if any(config.getoption(name, False) for name in _DEBUGGING_OPTIONS):
        return False
    hook = config.hook
    phases = hook.pytest_runtest_setup, hook.pytest_runtest_call, hook.pytest_runtest_teardown
    bypassed = [it for phase in phases for it in phase.get_hookimpls()]
    for it in hook.pytest_runtest_protocol.get_hookimpls():
        if not (it.wrapper or it.hookwrapper):  # A wrapper is called all the same.
            bypassed.append(it)
    return all(it.function.__module__.startswith(_INDIFFERENT) for it in bypassed)


def is_plain(item: ProbeItem, nextitem: pytest.Item | None) -> bool:
    """A mark needs the hooks, and so does the last cell, after which fixtures may be torn down."""
    return isinstance(nextitem, ProbeItem) and not any(item.iter_markers())


def run_plainly(item: ProbeItem) -> None:
    hook = item.ihook

    def phase(when: Literal["setup", "call", "teardown"], work: Callable[[], None]) -> bool:
        call = pytest.CallInfo.from_call(work, when, (pytest.exit.Exception, KeyboardInterrupt))
        report = hook.pytest_runtest_makereport(item=item, call=call)
        hook.pytest_runtest_logreport(report=report)
        return bool(report.passed)

    hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    if phase("setup", item.setup):
        phase("call", item.runtest)
    phase("teardown", item.teardown)
    hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

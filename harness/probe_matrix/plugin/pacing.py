"""Which cells may be called before their item's turn.

Workers are only fast if they can run ahead of pytest, and only several of them can be busy if they
do. But a cell that pytest will not run must not be called: the user may have skipped it because it
takes the machine down.
"""

from __future__ import annotations

from enum import Enum

import pytest

REPORTING_SECONDS = 0.0005  # What pytest and the controller spend on an item.

_SKIPPING_MARKS = ("skip", "skipif", "xfail")


class Pace(Enum):
    """Each value is the reason, as a user is told it."""

    FREE = ""
    UNDER_XDIST = "an xdist process knows only its next item"
    UNTIL_A_FAILURE = "the run may stop at any failure"
    IN_STEP = "another plugin's pytest_runtest_setup may skip any cell"

    @property
    def is_one_ahead(self) -> bool:
        return self in (Pace.UNDER_XDIST, Pace.UNTIL_A_FAILURE)


def pace_of(config: pytest.Config) -> Pace:
    """A conftest that is found during collection can still slow it."""
    hooks = config.hook.pytest_runtest_setup.get_hookimpls()
    if not all(it.function.__module__.startswith("_pytest.") for it in hooks):
        return Pace.IN_STEP
    if is_xdist_worker(config) or config.pluginmanager.has_plugin("dsession"):
        return Pace.UNDER_XDIST
    if config.getoption("maxfail") or config.getoption("stepwise", False):
        return Pace.UNTIL_A_FAILURE
    return Pace.FREE


def is_xdist_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def may_be_skipped(item: pytest.Item) -> bool:
    return any(mark.name in _SKIPPING_MARKS for mark in item.iter_markers())

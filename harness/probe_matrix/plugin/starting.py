"""Starts the workers before anything else, since a run cannot be planned until they have torch.

The controller needs most of this package, so it is imported while the workers import torch.
"""

from __future__ import annotations

import pytest

from probe_matrix.core.usage_error import InputError
from probe_matrix.plugin.importing import without_assertion_rewriting
from probe_matrix.plugin.pacing import REPORTING_SECONDS, Pace, pace_of
from probe_matrix.plugin.rootdir import moved_rootdir_warning
from probe_matrix.plugin.selection import selecting_arguments
from probe_matrix.plugin.settings import Settings, read_settings
from probe_matrix.plugin.stopping import Stopper
from probe_matrix.plugin.summary import Summary
from probe_matrix.run.capacity import workers_to_launch
from probe_matrix.run.fleet import Fleet


class Starter:
    def __init__(self, config: pytest.Config, fleet: Fleet, stopper: Stopper) -> None:
        self._config, self._fleet, self._stopper = config, fleet, stopper

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        summary = Summary()
        if warning := moved_rootdir_warning(self._config):
            summary.warn(warning)
        try:
            settings = read_settings(self._config)
            workers = self._workers_to_launch(settings)
            self._fleet.launch(settings.matrix, settings.pythons, settings.probe_options, workers)
            with without_assertion_rewriting():
                from probe_matrix.plugin.controller import Controller
            controller = Controller(self._config, settings, self._fleet, self._stopper, summary)
            self._config.pluginmanager.register(controller.probing, "probe-matrix-probing")
            self._config.pluginmanager.register(controller, "probe-matrix-controller")
            controller.start()
        except InputError as error:
            raise summary.usage_error(error) from None

    def _workers_to_launch(self, settings: Settings) -> int:
        if self._config.getoption("collectonly") or pace_of(self._config) is not Pace.FREE:
            return 1
        may_be_few = settings.resume or settings.shard or any(selecting_arguments(self._config))
        if may_be_few and settings.workers is None:
            return 1
        options = settings.probe_options
        return workers_to_launch(settings.matrix, options, settings.workers, REPORTING_SECONDS)

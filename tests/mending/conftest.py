import pytest
import torch

from probe_matrix.mending import choosing, measuring


@pytest.fixture(autouse=True)
def _seeded_and_quick(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(measuring, "_MAX_ROUNDS", 2)
    with torch.no_grad():
        yield


@pytest.fixture
def clock(monkeypatch):
    """Sets the time of each route against float's, so that no test depends on the machine."""

    def set_times(**ratios):
        real = choosing.Contest._time

        def timed(contest, new):
            real(contest, new)
            for candidate in new:
                ratio = ratios[candidate.route]
                ratio = ratio(len(candidate.keep)) if callable(ratio) else ratio
                candidate.time_ms = ratio * candidate.float_time_ms

        monkeypatch.setattr(choosing.Contest, "_time", timed)
        monkeypatch.setattr(choosing.Contest, "_is_faster", lambda *_: True)

    return set_times

import pytest
import torch

from probe_matrix.mending import timing


@pytest.fixture(autouse=True)
def _seeded_and_quick(monkeypatch):
    """Models are really timed, but in no more rounds than `mend` needs."""
    torch.manual_seed(0)
    monkeypatch.setattr(timing, "SPARE_SECONDS", 0)
    with torch.no_grad():
        yield

"""What the passes over the calibration data find, and what a mended model keeps of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

from probe_matrix.mending.edits import CallShape
from probe_matrix.mending.equivalents import Equivalent
from probe_matrix.mending.folding import Fold
from probe_matrix.mending.sites import Location, Site


@dataclass
class Repairs:
    """All that a mended model needs to know about its calls."""

    sites: dict[str, Site] = field(default_factory=dict)
    # The functions that some site repairs. All others are simply tried, which is quicker.
    repaired: set[str] = field(default_factory=set)
    folds: dict[str, Fold] = field(default_factory=dict)
    narrowed: set[str] = field(default_factory=set)  # Layers whose input is quantized again.
    wrong: set[str] = field(default_factory=set)  # Layers whose kernel gives wrong results.
    float_dtype: bool = False  # Whether `x.dtype` says float32 for a quantized `x`.


class Sighting(NamedTuple):
    site: Site
    call: str
    shape: CallShape
    equivalent: Equivalent | None
    location: Location


class Calibration:
    """Collects what the passes over the calibration data find."""

    def __init__(self, observer: Callable[[], Any]) -> None:
        self.sightings: dict[str, Sighting] = {}
        self.dtype_was_read = False  # Of a quantized tensor, by the model's own code.
        self.verified: set[str] = set()
        self._new_observer = observer
        self._observers: dict[tuple[str, bool, str], Any] = {}

    def observe(self, name: str, site: Site, after: str, tensor: Any) -> None:
        finite = tensor.detach().float().nan_to_num(posinf=0.0, neginf=0.0)
        for relu in {False, site.relu}:
            key = (name, relu, after)
            if key not in self._observers:
                self._observers[key] = self._new_observer()
            self._observers[key](finite.relu() if relu else finite)

    def finish(self, repairs: Repairs) -> None:
        for (name, relu, after), observer in self._observers.items():
            if relu == repairs.sites[name].relu:
                scale, zero_point = observer.calculate_qparams()
                repairs.sites[name].qparams[after] = (float(scale), int(zero_point))

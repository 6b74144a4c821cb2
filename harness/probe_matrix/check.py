"""Lets the mended models of format 1 load. Nothing imports this module but `pickle`.

Those files name classes in the modules of `probe_matrix.check.mend`, a package that is gone. To
import one of them Python first imports this module, which then answers to all their names. The
objects' fields are unchanged, so nothing else has to be converted.
"""

# ruff: noqa: F401

import sys

from probe_matrix.mending.entries import (
    ChangedCall,
    FloatLayer,
    FloatReason,
    Repair,
    Route,
    RouteEnd,
    RouteResult,
    SourceEdit,
)
from probe_matrix.mending.repairs import Fold, Repairs, Site
from probe_matrix.mending.report import MendReport
from probe_matrix.mending.saved import (
    FoldedNorm,
    Mended,
    ObservedAttention,
    QuantizedAttention,
    complete_layers,
    nothing_to_flatten,
)
from probe_matrix.mending.weights import PackedTensor

sys.modules[f"{__name__}.mend"] = sys.modules[__name__]
for _module in ("attention", "calibration", "folding", "module", "report", "sites", "weights"):
    sys.modules[f"{__name__}.mend.{_module}"] = sys.modules[__name__]

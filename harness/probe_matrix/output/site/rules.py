"""The wordings of errors and the rulebook, as errors.js and rulebook.js apply them."""

from __future__ import annotations

from typing import Any

from probe_matrix.core.dtypes import QUANTIZED, normalise_dtype
from probe_matrix.core.keys import DEVICES, TensorKind, keys_on
from probe_matrix.diagnose.facts import (
    CHECKED_KINDS,
    DTYPE_FAMILIES,
    IN_PLACE,
    UNRECORDED_KINDS,
    Symptom,
)
from probe_matrix.diagnose.history import KERNEL_KINDS
from probe_matrix.diagnose.rulebook import rulebook
from probe_matrix.diagnose.sentences import ASSUMED_KEY, upgrade_advice
from probe_matrix.errors import refusals
from probe_matrix.errors.wordings import ErrorKind, grammar

_DTYPE_ALIASES = """float double half long int short char byte complexhalf complexfloat
complexdouble fp16 fp32 fp64 bf16 chalf cfloat cdouble"""


_WITHOUT_HISTORY = {
    "untested": Symptom(ErrorKind.NO_ENGINE),
    "unknown": Symptom(ErrorKind.NO_KERNEL, "any::op"),
    "unnamed": Symptom(ErrorKind.NO_KERNEL),
}


def browser_data() -> dict[str, Any]:
    keys = {key.name.lower(): key.name for device in DEVICES for key in keys_on(device)}
    return {
        # The runs of plain words only speed up long logs, and would add half to the page's size.
        "grammar": {
            **grammar(),
            "wordings": [{**wording, "runs": None} for wording in grammar()["wordings"]],
        },
        "refusals": refusals.rules(),
        "rules": rulebook().to_json(),
        "keys": {**grammar()["key_spellings"], **keys, "nestedtensor": "NestedTensorCPU"},
        "layouts": {kind.value: kind.name.lower() for kind in TensorKind},
        "dtypes": {name: normalise_dtype(name) for name in _DTYPE_ALIASES.split()},
        "quantized_dtypes": QUANTIZED,
        "dtype_families": DTYPE_FAMILIES,
        "in_place": IN_PLACE,
        "upgrades": {name: upgrade_advice(it, None)[1] for name, it in _WITHOUT_HISTORY.items()},
        "assumed_key": ASSUMED_KEY,
        "kinds": {"unrecorded": UNRECORDED_KINDS, "checked": CHECKED_KINDS, "kernel": KERNEL_KINDS},
    }

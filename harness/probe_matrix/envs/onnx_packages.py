"""Which ONNX packages fit a release of torch.

Only what the packages do not declare themselves is listed here. uv picks the newest of each that
has a wheel for the environment's Python and takes its NumPy.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from probe_matrix.envs.requests import package_name

Minor = tuple[int, int]

# Each entry holds from its release on. This is the first runtime for the default exporter's opset,
_RUNTIMES = {(1, 4): "1.6", (1, 13): "1.8", (2, 1): "1.13", (2, 8): "1.14", (2, 9): "1.19"}
# and this the first onnxscript with the interface that the exporter imports. Before 2.9 the default
# exporter is TorchScript's, which needs none.
_SCRIPTS = {(2, 9): "0.5", (2, 11): "0.6"}
# A later onnxscript may drop the interfaces of these releases. Newer ones take the newest.
_LAST_KNOWN, _UNTRIED_SCRIPT = (2, 14), "0.8"


def onnx_requirements(release: Minor, packages: Sequence[str]) -> list[str]:
    """Those that are not among the user's own `packages`."""
    fitting = {"onnx": "onnx", "onnxruntime": f"onnxruntime>={_entry(_RUNTIMES, release)}"}
    if oldest := _entry(_SCRIPTS, release):
        limit = f",<{_UNTRIED_SCRIPT}" if release <= _LAST_KNOWN else ""
        fitting["onnxscript"] = f"onnxscript>={oldest}{limit}"
    named = set(map(package_name, packages))
    return [requirement for name, requirement in fitting.items() if name not in named]


def _entry(table: Mapping[Minor, str], release: Minor) -> str | None:
    earlier = [first for first in table if first <= release]
    return table[max(earlier)] if earlier else None

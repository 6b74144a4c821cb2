"""The pytest plugin. Without `--probe-matrix` it only declares its options.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

# Each option's name, metavar and help. Those in LISTS can be repeated and take commas.
LISTS = (
    ("op", "GLOB", "operators, in place of the matrix's: aten::add_.Tensor, 'quantized::*'"),
    ("key", "KEY", "dispatch keys: CPU, QuantizedCUDA, SparseCPU, Meta, ..."),
    ("dtype", "DTYPE", "dtypes (default: float32, and quint8 on quantized keys)"),
    ("engine", "ENGINE", "quantized engines, or all (default: the build's)"),
    ("device", "TYPE", "types of device: cpu, cuda, mps, xpu, lazy, or a vendor's"),
    ("checks", "NAME", "what more to ask of a call that ran: all (default), none, values, ..."),
    ("under", "NAME", "transforms to try on a call that ran: none (default), all, onnx, ..."),
    ("torch", "VERSION", "releases to provision and probe: 1.8.1, 2.6, latest, '>=2.6'"),
    ("with", "PACKAGE", "extra packages for the provisioned releases"),
    ("python", "PATH", "existing interpreters to probe (default: this one)"),
    ("import", "MODULE", "modules that the worker imports first"),
    ("recipes", "PATH", "your own recipe files or folders"),
    ("require-device", "TYPE", "fail, instead of asking the dispatcher, if this device is missing"),
)
VALUES = (
    ("spec", "NAME|FILE", "the matrix: core (default), quantization, full, gpu, or a YAML file"),
    ("index", "INDEX", "where provisioned releases come from: a URL, a folder, cpu, cu126, ..."),
    ("isolation", "MODE", "process (usual default): one per probe; batch: reused until it faults"),
    ("workers", "N|auto", "how many workers probe at once (default: auto)"),
    ("timeout", "SECONDS", "the time allowed per probe (default: 30)"),
    ("deadline", "SECONDS", "stop by then, with partial results that --probe-resume continues"),
    ("memory", "MB", "the memory allowed per probe (default: 4096)"),
    ("shard", "I/N", "probe only slice I of N, counted from 1"),
    ("baseline", "FILE", "fail on regressions from these results, or from a recorded release"),
    ("accepted", "FILE", "regressions that are known, and do not fail"),
    ("out", "DIR", "where the report goes (default: probe-report)"),
)
FLAGS = (
    ("matrix", "probe which PyTorch operators run on which dispatch keys"),
    ("derive", "do not use the device: give each cell what a machine without it would say"),
    ("resume", "keep the finished cells in --probe-out, and probe the rest"),
    ("update", "rewrite the baseline with this run's cells"),
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("probe-matrix", "PyTorch operator support matrix")
    for name, text in FLAGS:
        group.addoption(f"--probe-{name}", action="store_true", help=text)
        parser.addini(f"probe_{name}".replace("-", "_"), text, type="bool", default=False)
    for name, metavar, text in VALUES:
        group.addoption(f"--probe-{name}", metavar=metavar, help=text)
        parser.addini(f"probe_{name}".replace("-", "_"), text)
    for name, metavar, text in LISTS:
        group.addoption(f"--probe-{name}", action="append", metavar=metavar, help=text)
        parser.addini(f"probe_{name}".replace("-", "_"), text, type="linelist")


def pytest_configure(config: pytest.Config) -> None:
    """Every process can probe. Only the controller plans the run, judges cells and writes files."""
    if not (config.getoption("probe_matrix") or config.getini("probe_matrix")):
        return
    if config.getoption("help", False) or config.getoption("markers", False):
        return
    from probe_matrix.plugin.importing import without_assertion_rewriting

    with without_assertion_rewriting():
        _register(config)


def _register(config: pytest.Config) -> None:
    from probe_matrix.plugin.garbage import RareCollection
    from probe_matrix.plugin.pacing import is_xdist_worker
    from probe_matrix.plugin.selection import has_paths
    from probe_matrix.run.fleet import Fleet

    register = config.pluginmanager.register
    fleet = Fleet()
    config.add_cleanup(fleet.close)
    if not has_paths(config):
        register(RareCollection(config), "probe-matrix-garbage")
    if is_xdist_worker(config):
        from probe_matrix.plugin.probing import Probing

        register(Probing(config, fleet), "probe-matrix-probing")
    else:
        from probe_matrix.plugin.starting import Starter
        from probe_matrix.plugin.stopping import Stopper

        stopper = Stopper(config)
        register(stopper, "probe-matrix-stopper")
        register(Starter(config, fleet, stopper), "probe-matrix-starter")

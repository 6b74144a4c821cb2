"""What `auto` makes of a machine and a run. The machine is a made-up tree of cgroups."""

import os
from dataclasses import replace

import pytest

from probe_matrix.core.cell import CellId
from probe_matrix.core.results import Device, Environment
from probe_matrix.run import capacity
from probe_matrix.run.options import ProbeOptions
from probe_matrix.spec.build import Build
from probe_matrix.spec.matrix import Matrix, load_matrix
from probe_matrix.spec.parsing import UserText

GB = 1 << 30


@pytest.fixture
def limit(tmp_path, monkeypatch):
    """Eight cores and 64 GB, in the group `jobs/mine`. Gives a function that writes a limit."""
    sizes = {"SC_PHYS_PAGES": 64, "SC_PAGE_SIZE": GB}
    monkeypatch.setattr(os, "sysconf", sizes.get)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    monkeypatch.setattr(capacity, "_CGROUPS", tmp_path)
    monkeypatch.setattr(capacity, "_MEMBERSHIP", tmp_path / "own")
    (tmp_path / "own").write_text("4:memory:/jobs/mine\n1:cpu,cpuacct:/\n0::/jobs/mine\n")

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    return write


def auto(cells, on="cpu", devices=(), vendor=None):
    environment = Environment("e", "2.6.0", "3.11.0", "linux-x86_64")
    environment = replace(environment, devices=tuple(Device(it, "made up") for it in devices))
    cell_ids = [CellId("e", f"a::f{it}", "CPU", on, "float32", None) for it in range(cells)]
    build = Build(environment, {}, vendor, {})
    return capacity.workers_for_cells(cell_ids, build, ProbeOptions(), 0.0005)


def test_a_worker_is_started_only_for_enough_work(limit):
    assert auto(24) == 1 < auto(400) < auto(20_000) == 8


@pytest.mark.parametrize(
    ("files", "workers"),
    [
        ({"jobs/mine/cpu.max": "max 100000", "jobs/mine/memory.max": "max"}, 8),
        ({"jobs/mine/cpu.max": "max 100000", "jobs/cpu.max": "350000 100000"}, 3),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 8),
        ({"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
        ({"jobs/mine/memory.max": 7 * GB}, 3),
        ({"memory/jobs/memory.limit_in_bytes": 2 * GB}, 1),
    ],
)
def test_the_limits_of_every_group_around_the_process_count(limit, files, workers):
    for name, text in files.items():
        limit(name, text)
    assert auto(20_000) == workers


def test_a_device_is_opened_by_one_worker(limit):
    assert auto(20_000, on="cuda", devices=["cuda"]) == 1
    assert auto(20_000, on="cpu", devices=["toy"], vendor="toy") == 1
    assert auto(20_000, on="cpu", devices=["cuda"]) == auto(20_000, on="cuda") == 8


def test_workers_start_at_once_for_a_whole_namespace_and_not_for_a_few_operators(limit):
    def launched(matrix):
        return capacity.workers_to_launch(matrix, ProbeOptions(), None, 0.0005)

    core = load_matrix("core")
    assert launched(core) == launched(replace(core, operators=(UserText("aten::add*"),))) == 1
    assert launched(load_matrix("record")) == 8


@pytest.mark.parametrize(("under", "workers"), [(("vmap",), 1), (("export",), 3), (("onnx",), 3)])
def test_even_a_few_cells_are_shared_if_each_captures_a_graph(limit, under, workers):
    options = ProbeOptions(under=under)
    matrix = Matrix(operators=(UserText("aten::relu"),), dtypes=("float16", "float32", "int64"))
    assert capacity.workers_to_launch(matrix, options, None, 0.0005) == workers
    build = Build(Environment("e", "2.6.0", "3.11.0", "linux-x86_64"), {}, None, {})
    cell_ids = [CellId("e", "aten::relu", "CPU", "cpu", it, None) for it in matrix.dtypes]
    assert capacity.workers_for_cells(cell_ids, build, options, 0.0005) == workers

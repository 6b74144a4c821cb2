"""`--probe-update` by real runs: side by side, from other releases and from a broken machine."""

import json
import shutil

import pytest

from probe_matrix.core.own_version import VERSION
from probe_matrix.core.usage_error import InputError
from probe_matrix.plugin.baseline import Baseline
from probe_matrix.store.archive import Archive, Progress
from probe_matrix.store.files import read_results, write_results
from support.results import cell, results

DEPOT = "--probe-import=updated_ops", "--probe-op=depot::*", "--probe-key=CPU"
UPDATE = "--probe-baseline=base.json", "--probe-update"
OPS = ["depot::a", "depot::b", "depot::c", "depot::fragile"]


@pytest.mark.parametrize("exists", [False, True])
def test_two_shards_at_once_leave_every_cell(project, exists):
    kept, meeting = project.folder / "kept", project.folder / "meeting"
    kept.mkdir(), meeting.mkdir()
    (project.folder / "link.json").symlink_to(kept / "base.json")
    if exists:
        write_results(results("2.6.0", cell("aten::a")), kept / "base.json")
    shards = [
        project.start(
            *DEPOT,
            f"--probe-baseline={name}",
            "--probe-update",
            f"--probe-shard={number}/2",
            f"--probe-out=out{number}",
            DEPOT_MEETING=str(meeting),
        )
        for number, name in ((1, "link.json"), (2, "kept/base.json"))
    ]
    for shard in shards:
        output = shard.communicate()[0]
        assert shard.returncode == 0, output
    stored = read_results(kept / "base.json")
    assert sorted(each.op for each in stored.cells) == ["aten::a"] * exists + OPS
    own = stored.environments[-1]
    assert (stored.partial, stored.patterns) == (False, ("depot::*",))
    assert (list(stored.schemas[own.id]), own.probe_matrix) == (OPS, VERSION)
    assert [path.name for path in kept.iterdir()] == ["base.json"]
    assert (project.folder / "link.json").is_symlink()


def test_neither_a_clean_run_nor_one_that_loses_its_worker_changes_a_cell(project):
    def cells():
        return json.loads((project.folder / "base.json").read_text())["cells"]

    assert project.probe(*DEPOT, *UPDATE).code == 0
    first = cells()
    assert project.probe(*DEPOT, *UPDATE).code == 0
    assert cells() == first
    broken = project.probe(*DEPOT, *UPDATE, DEPOT_KILLS_WORKER="1")
    assert (broken.code, broken.cell("depot::fragile")["status"]) == (1, "inconclusive")
    assert cells() == first


@pytest.mark.releases
def test_an_update_from_a_third_release_keeps_the_other_two(project, release_python):
    options = "--probe-op=aten::add_.Tensor,aten::relu", "--probe-key=CPU,QuantizedCPU", *UPDATE
    assert project.probe(*options).code == 0
    assert project.probe(*options, f"--probe-python={release_python('1.8.1')}").code == 0
    before = read_results(project.folder / "base.json")
    assert len(before.environments) == 2
    run = project.probe(*options, f"--probe-python={release_python('1.9.0')}")
    after = read_results(project.folder / "base.json")
    assert set(before.cells) < set(after.cells)
    assert len(after.cells) == len(before.cells) + len(run.cells)
    assert {each.probe_matrix for each in after.environments} == {VERSION}


def test_a_comparison_writes_nothing_beside_the_baseline(tmp_path):
    run, folder = results("2.6.0", cell()), tmp_path / "read-only"
    write_results(run, folder / "base.json")
    written = folder.stat().st_mtime_ns  # Root could write in a folder that forbids it.
    assert not Baseline(folder / "base.json").finish(run, tmp_path / "out").failed
    assert folder.stat().st_mtime_ns == written


def test_a_folder_with_only_hidden_files_gets_its_first_baseline(tmp_path):
    run = results("2.6.0", cell())
    (tmp_path / ".results.json.lock").touch()
    Baseline(tmp_path, update=True).finish(run, tmp_path / "out")
    assert read_results(tmp_path / "results.json") == run


def test_a_baseline_that_was_damaged_meanwhile_is_not_overwritten(tmp_path):
    path = tmp_path / "base.json"
    baseline = Baseline(path, update=True)
    path.write_text("<<<<<<< HEAD")
    with pytest.raises(InputError, match="not a results file"):
        baseline.finish(results("2.6.0", cell()), tmp_path / "out")
    assert path.read_text() == "<<<<<<< HEAD"


def test_an_update_overwrites_no_archive_and_no_journal(tmp_path):
    Archive(results("2.6.0"), Progress()).save(tmp_path / "gpu" / "gpu-run.zip")
    with pytest.raises(InputError, match=r"gpu-run\.zip is an archive"):
        Baseline(tmp_path / "gpu", update=True)
    shutil.rmtree(tmp_path / "gpu")
    (tmp_path / "progress.jsonl").touch()
    with pytest.raises(InputError, match="the journal of an unfinished run"):
        Baseline(tmp_path / "progress.jsonl", update=True)

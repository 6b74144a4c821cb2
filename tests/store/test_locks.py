"""Commands that rewrite one file at the same time, each in a process of its own."""

import subprocess
import sys
from dataclasses import replace

import pytest

from probe_matrix.core.results import Device
from probe_matrix.core.usage_error import InputError
from probe_matrix.store.archive import Archive, Progress
from probe_matrix.store.files import read_results, write_results
from probe_matrix.store.locks import locked
from probe_matrix.store.record import Record
from support.results import cell, command, results

# Enough cells that commands which start together are all reading before one of them writes.
RECORDED = results("2.6.0", *(cell(f"aten::op{it}", "registered", "CUDA") for it in range(8000)))
GPUS = range(3)


def start(project, *args):
    return subprocess.Popen(
        [sys.executable, *map(str, args)],
        cwd=project.folder,
        env=project.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def at_once(project, commands):
    for process in [start(project, *each) for each in commands]:
        output = process.communicate()[0]
        assert process.returncode == 0, output


def executed(found):
    return [each.op for each in found.cells if each.status == "ok"]


@pytest.fixture
def gpu_runs(project):
    for number in GPUS:
        ran = cell(f"aten::op{number}", key="CUDA", summaries="text")
        run = results("2.6.0", ran, devices=(Device("cuda", "T4"),), probe_matrix="0.2.0")
        write_results(run, project.folder / f"{number}.json")
    return [f"{number}.json" for number in GPUS]


def test_every_merge_into_the_record_counts(project, gpu_runs):
    shared, linked = Record(project.folder / "shared"), Record(project.folder / "linked")
    linked.folder.mkdir()
    linked.path("2.6.0").symlink_to(shared.store(RECORDED))
    folders = "shared", "linked", "shared"
    record = "-m", "probe_matrix", "record"
    pairs = zip(gpu_runs, folders, strict=True)
    at_once(project, [(*record, "--merge", run, "-o", folder) for run, folder in pairs])
    stored = shared.load("2.6.0")
    assert executed(stored) == ["aten::op0", "aten::op1", "aten::op2"]
    assert stored.environments[0].probe_matrix == "0.1.0, 0.2.0"
    assert not any(each.summaries for each in stored.cells)
    assert linked.path("2.6.0").is_symlink()
    assert list(shared.folder.iterdir()) == [shared.path("2.6.0")]


def test_every_merge_onto_one_of_its_inputs_counts(project, gpu_runs):
    write_results(RECORDED, project.folder / "all.json")
    (project.folder / "link.json").symlink_to("all.json")
    pairs = zip(gpu_runs, ("all.json", "link.json", "all.json"), strict=True)
    at_once(project, [("-m", "probe_matrix", "merge", out, run, "-o", out) for run, out in pairs])
    assert executed(read_results(project.folder / "all.json")) == [f"aten::op{it}" for it in GPUS]
    assert (project.folder / "link.json").is_symlink()
    assert not list(project.folder.glob(".*"))


def test_a_merge_does_not_overwrite_an_archive(tmp_path, capsys):
    path = tmp_path / "gpu-run.zip"
    Archive(replace(RECORDED, cells=()), Progress()).save(path)
    code, _, complaint = command(capsys, "merge", path, "-o", path)
    assert (code, "is an archive" in complaint) == (2, True)
    assert Archive.read(path).start.environments == RECORDED.environments


def test_the_lock_of_a_killed_process_holds_nobody_up(project):
    code = """if True:
        from pathlib import Path
        from probe_matrix.store.locks import locked
        with locked(Path("base.json")):
            print(flush=True)
            input()
    """
    with start(project, "-c", code) as holder:
        holder.stdout.readline()
        with locked(project.folder / "base.json", on_wait=holder.kill):
            assert holder.wait() != 0
    assert not list(project.folder.iterdir())


def test_removing_the_lock_s_file_never_lets_two_in(project):
    code = """if True:
        from pathlib import Path
        from probe_matrix.store.locks import locked
        for _ in range(300):
            with locked(Path("count")) as path:
                path.write_text(str(int(path.read_text()) + 1))
    """
    project.write("count", "0")
    at_once(project, [("-c", code)] * 4)
    assert (project.folder / "count").read_text() == "1200"


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"cannot write .*base\.json"):
        locked(tmp_path / "file" / "base.json").__enter__()

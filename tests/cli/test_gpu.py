"""The command for a GPU machine, on the PrivateUse1 devices and on the stand-in for CUDA."""

import os
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest

from probe_matrix.core.status import Evidence, Status
from probe_matrix.spec.build import Build
from probe_matrix.spec.expansion import expand
from probe_matrix.spec.matrix import load_matrix
from probe_matrix.store.files import read_results, write_results
from probe_matrix.store.record import Record
from support.results import cell, results
from support.runs import ROOT, Project, wait_for

MATRIX = """
    operators: [abs, absolute, neg, neg.out, q_scale, "counted::a", "trouble::plainly_refuses"]
    keys: [CUDA, QuantizedCUDA, SparseCUDA]
    imports: [counted_ops, troubled_backend]
"""
TOY = ("--device=toy", "--import=toy_backend", "--spec=small.yaml", "--workers=2")
SEEDED = ("--device=seeded", "--import=stalling_backend", "--spec=small.yaml", "--workers=1")


def start(project, *args, **env):
    """With no `harness` on the path, as the script has to see to that."""
    path = project.env["PYTHONPATH"].split(os.pathsep)[0]
    return subprocess.Popen(
        [ROOT / ".ci" / "gpu", *args],
        cwd=project.folder,
        env={**project.env, "PYTHON": sys.executable, "PYTHONPATH": path, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    output = process.communicate(timeout=1200)[0]
    return process.returncode, output


def rows(output):
    return [line.replace(" ", "") for line in output.splitlines()]


def bare_machine(project, archive):
    """Another folder, with nothing of the run but its archive."""
    bare = Project(project.folder / "bare")
    bare.folder.mkdir()
    for path in archive, project.folder / "small.yaml":
        shutil.copy(path, bare.folder)
    return bare


def test_it_goes_on_after_a_cancellation_and_ends_with_a_file_for_the_record(project):
    project.write("small.yaml", MATRIX)
    project.env["COUNTED_FOLDER"] = str(project.folder)
    out = project.folder / "gpu-report"

    # GitHub cancels a job with SIGINT to the step's own process, and to no other.
    first = start(project, *TOY)
    wait_for((out / "tests.log").exists, 600)
    first.send_signal(signal.SIGINT)
    code, output = finish(first)
    assert (code, "Run the same command again" in output) == (3, True), output

    code, output = finish(start(project, *TOY))
    assert code == 0, output
    assert "statuses: kept" in output
    assert "probe-matrix record --merge gpu-report/gpu-run.zip" in output
    assert "|toy|no-kernel,inferred|3|3|100.0%|0|" in rows(output)
    assert "|toy|registered,resolved|1|1|100.0%|1|" in rows(output)
    with zipfile.ZipFile(out / "gpu-run.zip") as archive:
        assert b"3 passed" in archive.read("tests.log")
        assert archive.read("audit.txt") == (out / "audit.txt").read_bytes()
    whole = read_results(out)
    assert not whole.partial
    assert set(read_results(out / "results.jsonl.xz").cells) == set(whole.cells)
    assert {*read_results(out / "core").cells, *read_results(out / "executed").cells} == {
        *whole.cells
    }

    record = Record(project.folder / "record")
    release = whole.environments[0].release
    record.store(results(release, cell("aten::abs", "registered", "toy")))
    assert project.command("record", "--merge", out, "-o", record.folder).returncode == 0
    (merged,) = Record(record.folder).lookup(["aten::abs"], keys=["toy"]).cells
    assert (merged.status, merged.evidence) == ("ok", "executed")

    code, output = finish(start(project, *TOY, "--checks=none"))
    assert (code, "this run has --checks=none" in output) == (2, True), output

    code, output = finish(start(project, *TOY, TOY_MODEL="Toy 2"))
    assert (code, "its device was Toy 1, and is Toy 2 here" in output) == (2, True), output

    (out / "gpu-run.zip").unlink()
    code, output = finish(start(project, *TOY))
    assert (code, "there is no archive" in output) == (2, True), output
    assert read_results(out).cells


def test_a_run_that_is_killed_in_its_checks_has_every_status_and_goes_on_elsewhere(project):
    project.write("small.yaml", "{operators: ['stall::*', erf], keys: CUDA, timeout: 600}")
    archive, held = project.folder / "back" / "run.zip", {"STALL_FOLDER": str(project.folder)}
    (project.folder / "hold").touch()

    def on_device(path):
        return {it.op: it for it in read_results(path).cells if it.key == "seeded"}

    first = start(project, *SEEDED, f"--archive={archive}", **held)
    wait_for((project.folder / "stalled").exists, 600)
    wait_for(lambda: on_device(archive)["stall::a"].checks)
    first.kill()
    finish(first)
    cells = on_device(archive)
    assert [(cells[f"stall::{it}"].status, bool(cells[f"stall::{it}"].checks)) for it in "abc"] == [
        ("ok", True),
        ("ok", False),
        ("ok", False),
    ]
    assert read_results(archive).partial

    bare = bare_machine(project, archive)
    options = *SEEDED, "--archive=run.zip", "--stop-after=checks"
    code, output = finish(start(bare, *options, STALL_FOLDER=str(bare.folder)))
    assert code == 0, output
    assert set((bare.folder / "calls").read_text().split()) == {"b", "c"}
    cells = on_device(bare.folder / "run.zip")
    assert [cells[op].check("values").outcome for op in ("stall::c", "aten::erf")] == [
        "passed",
        "wrong",
    ]
    assert not read_results(bare.folder / "run.zip").partial


def test_statuses_alone_are_audited_without_the_device_and_a_mended_recipe_is_probed(project):
    project.write("mine.yaml", "{ops: abs, args: {self: {shape: [3]}}}")
    matrix = "operators: [abs, absolute, neg]\nkeys: CUDA\nrecipes: mine.yaml\n"
    project.write("small.yaml", matrix + "expect: {operators: neg, status: ok}\nexclude: relu")
    archive = project.folder / "gpu-report" / "gpu-run.zip"
    code, output = finish(start(project, *TOY, "--stop-after=statuses"))
    assert (code, "failed: aten::neg on toy with float32: expected ok" in output) == (1, True)
    assert "warning: small.yaml:5: this exclude rule matches no cell" in output
    assert not any(it.checks for it in read_results(archive).cells)
    assert read_results(archive).partial

    code, output = finish(start(project, f"--audit={archive}"))
    assert (code, "add --import=toy_backend" in output) == (2, True), output
    options = f"--audit={archive}", "--import=toy_backend", "--out=audit"
    code, output = finish(start(project, *options, TOY_UNPLUGGED="1"))
    assert code == 0, output
    assert "|toy|registered,resolved|1|1|100.0%|1|" in rows(output)
    assert "registered, resolved" in (project.folder / "audit" / "audit.txt").read_text()

    project.write("mine.yaml", "{ops: abs, args: {self: {shape: [4]}}}")
    project.write("small.yaml", matrix)
    code, output = finish(start(project, *TOY, "--stop-after=statuses"))
    assert (code, "statuses: 1 cell to probe" in output) == (0, True), output


def test_a_device_that_stops_working_fails_the_run_and_leaves_its_cells_to_do(project):
    project.write("small.yaml", "{operators: 'trouble::pulls_the_plug', keys: CUDA}")
    options = *TOY, "--import=troubled_backend", "--stop-after=statuses", "--workers=1"
    code, output = finish(start(project, *options, TOY_FOLDER=str(project.folder)))
    assert (code, "toy has stopped working" in output) == (1, True), output
    found = read_results(project.folder / "gpu-report")
    assert found.partial
    assert "trouble::pulls_the_plug" not in {it.op for it in found.cells}


def test_a_rehearsal_never_passes_for_a_gpu_and_its_dry_run_is_audited(project):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    matrix = "operators: [linalg_qr]\nkeys: CUDA\ndtypes: [float32, bfloat16]"
    project.write("small.yaml", matrix)
    options = "--rehearse", "--spec=small.yaml", "--workers=1"
    code, output = finish(start(project, *options, **hidden))
    if "cannot rehearse" in output:
        pytest.skip(output)
    assert (code, "No GPU was used" in output) == (0, True), output
    assert "record --merge" not in output
    archive = project.folder / "gpu-report" / "rehearsal" / "gpu-run.zip"
    rehearsed = read_results(archive)
    on_cuda = [it for it in rehearsed.cells if it.device == "cuda"]
    assert {it.evidence for it in on_cuda} == {"dry-run"}
    refused = project.command("record", "--merge", "gpu-report", "-o", "record")
    assert "has no verdict that was executed on a GPU" in refused.stderr

    bare = bare_machine(project, archive)
    code, output = finish(start(bare, *options, "--archive=gpu-run.zip", **hidden))
    assert (code, f"kept {len(rehearsed.cells)} cells" in output) == (0, True), output

    # Made up: a GPU on which both calls return, although the dry run rejects bfloat16.
    ran = [
        it._replace(status=Status.OK, evidence=Evidence.EXECUTED)
        for it in on_cuda
        if it.op == "aten::linalg_qr"
    ]
    made_up = results(rehearsed.environments[0].torch, *ran, partial=True)
    write_results(made_up, project.folder / "made-up.json")
    code, output = finish(start(project, "--audit=made-up.json", "--workers=1", **hidden))
    assert code == 1, output
    assert "|CUDA|acceptedbythedryrun|1|1|100.0%|1|" in rows(output)
    assert "|CUDA|rejectedbythedryrun|1|0|0.0%|1|" in rows(output)
    assert "0 of 1 calls that the dry run rejected are right" in output


def test_the_matrix_has_the_narrow_dtypes_for_the_operators_that_take_them():
    record = Record()
    build = Build(record.file("2.11").environments[0], record.schemas("2.11"), None, {})
    found = {}
    for it in expand(load_matrix("gpu"), [build], lambda _: False):
        found.setdefault(it.dtype, set()).add((it.op.partition(".")[0], it.key))
    sparse = {"_cslt_compress", "_cslt_sparse_mm", "_cslt_sparse_mm_search"}
    scaled = {"_scaled_mm", "_scaled_mm_v2", "_scaled_grouped_mm", "_scaled_grouped_mm_v2"}
    converting = ("weight_to_int4pack", "weight_to_int4pack_for_cpu")
    converting += ("indices_from_coo_to_csr", "indices_from_csr_to_coo")
    for dtype, names in {
        "int8": {"_int_mm", *sparse},
        "int32": {f"_convert_{it}" for it in converting},
        "float8_e4m3fn": scaled | sparse,
        "float8_e5m2": scaled | sparse,
    }.items():
        assert found[dtype] == {(f"aten::{name}", "CUDA") for name in names}


def test_cudas_host_code_accepts_the_recipes_of_those_operators(project):
    ops = "--probe-op=_int_mm,_scaled_mm,_scaled_mm.out,_scaled_mm_v2,_scaled_grouped_mm"
    options = "--probe-key=CUDA", "--probe-dtype=int8,float8_e4m3fn,float8_e5m2"
    run = project.probe(ops, *options, "--probe-isolation=batch", CUDA_VISIBLE_DEVICES="")
    if "are derived, not called" in run.output:
        pytest.skip("there is no dry run on this machine")
    accepted = {
        (it["op"], it["dtype"])
        for it in run.cells
        if (it["status"], it["evidence"]) == ("registered", "dry-run")
    }
    scaled = "aten::_scaled_mm", "aten::_scaled_mm.out", "aten::_scaled_mm_v2"
    assert accepted == {
        ("aten::_int_mm", "int8"),
        ("aten::_scaled_grouped_mm", "float8_e4m3fn"),
        *((op, dtype) for op in scaled for dtype in ("float8_e4m3fn", "float8_e5m2")),
    }


def test_a_worker_that_finds_no_device_leaves_its_cells_for_the_next_run(project):
    project.write("small.yaml", "{operators: abs, keys: CUDA, imports: unplugs}")
    project.write(
        "unplugs.py",
        """
        import os, pathlib

        seen = pathlib.Path(__file__).with_name("seen")
        if seen.exists():
            os.environ["TOY_UNPLUGGED"] = "1"
        seen.touch()
        """,
    )
    code, output = finish(start(project, *TOY, "--stop-after=statuses"))
    assert code == 1, output
    assert "toy is required, but torch finds no toy device" in output
    assert read_results(project.folder / "gpu-report").cells == []


def test_without_the_device_it_fails_at_once(project):
    code, output = finish(start(project, CUDA_VISIBLE_DEVICES=""))
    assert (code, list(project.folder.iterdir())) == (1, [])
    assert "torch finds no cuda device" in output


@pytest.mark.parametrize(
    "option",
    ["--deadline=soon", "--workers=0", "--import=a b", "--checks=valeus", "--stop-after=lunch"],
)
def test_a_bad_option_is_named(project, option):
    code, output = finish(start(project, option))
    assert code == 2
    assert option.partition("=")[0] in output

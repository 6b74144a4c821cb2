"""The bookkeeping, on tiny indexes with the probing stood in for; then on real releases."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from probe_matrix.cli.main import main
from probe_matrix.core.cell import Cell
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.results import Device, Environment, Results
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.transforms import ONNX_PACKAGES, Transform, TransformReason, TransformResult
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.provision import provision
from probe_matrix.run import recording
from probe_matrix.store.files import write_results
from probe_matrix.store.locks import locked
from probe_matrix.store.record import Record
from probe_matrix.store.recorded_transforms import with_transforms_of
from support.wheels import Index, built, isolate, versions_in

WATCH = Path(__file__).parents[2] / ".github/scripts/watch-probe"


def results_of(release, on_cuda=Status.REGISTERED):
    executed = on_cuda is not Status.REGISTERED
    devices = (Device("cuda", "made up"),) if executed else ()
    environment = Environment(f"{release}-{executed}", release, "3.9.18", "linux", devices)
    cpu = Cell(
        environment.id, "aten::f", "CPU", "cpu", "float32", None, Status.OK, Evidence.EXECUTED
    )
    evidence = Evidence.EXECUTED if executed else Evidence.DISPATCHER
    cuda = cpu._replace(key="CUDA", device="cuda", status=on_cuda, evidence=evidence)
    return Results([environment], [cpu, cuda])


def with_transforms(results, transforms, answer, onnx):
    cpu, cuda = results.cells
    under = tuple(TransformResult(transform, **answer) for transform in transforms)
    versions = dict.fromkeys(ONNX_PACKAGES, onnx) if Transform.ONNX in transforms else {}
    return Results(
        [replace(results.environments[0], **versions)], [cpu._replace(under=under), cuda]
    )


def recorded_under(release):
    return {it.transform: it.outcome for it in Record().load(release).cells[0].under}


@pytest.fixture
def index(tmp_path, monkeypatch):
    index = Index(tmp_path / "index", "2.6.0", "2.7.0", "2.7.1", "2.8.0")
    isolate(monkeypatch, tmp_path, index)
    return index


@pytest.fixture
def sweeps(index, monkeypatch):
    """The releases probed so far, and in `.errors` what probing a release is to raise."""

    class Sweeps(list):
        def __call__(self, matrix, python, isolation, say, folder, workers):
            [release] = versions_in(python, "torch")
            self.append(release)
            self.checks, self.folder = matrix.checks, folder
            if release in self.errors:
                raise self.errors.pop(release)
            self.dtypes = matrix.dtypes
            return with_transforms(results_of(release), matrix.under, self.answer, self.onnx)

    sweeps = Sweeps()
    sweeps.errors, sweeps.answer, sweeps.onnx = {}, {"outcome": Outcome.PASSED}, "1.0"
    monkeypatch.setattr(recording, "sweep", sweeps)
    return sweeps


def on_cuda(release):
    return [cell.status for cell in Record().load(release).cells if cell.key == "CUDA"]


def test_it_removes_its_own_environments_and_downloads_and_no_other(sweeps, tmp_path):
    provision("2.7.1")
    assert main(["record", "all", "-o", "mine"]) == 0
    assert Record(tmp_path / "mine").releases() == sweeps == ["2.6.0", "2.7.1", "2.8.0"]
    assert built(tmp_path) == ["2.7.1"]
    unpacked = {path.name for path in tmp_path.rglob("torch-*.dist-info")}
    assert unpacked == {"torch-2.7.1.dist-info"}


def test_a_record_of_many_releases_gets_an_index_that_stays_current(sweeps, index, capsys):
    assert main(["record", "all"]) == 0
    assert not Record().is_indexed()
    index.add("torch", "2.9.0")
    assert main(["record", "2.9"]) == 0
    assert Record().is_indexed()
    assert main(["record", "2.9", "--under", "compile"]) == 0
    assert Record().is_indexed()
    capsys.readouterr()
    assert main(["record", "2.9"]) == 0
    assert "writing the index" not in capsys.readouterr().out


def test_a_cpu_build_replaces_a_cuda_build_only_if_it_is_asked_for(sweeps, index, capsys):
    results = results_of("2.8.0")
    with_cuda = replace(results.environments[0], torch="2.8.0+cu128")
    stored = Record().store(replace(results, environments=[with_cuda]))
    before = stored.read_bytes()
    index.add("torch", "2.8.0+cpu")
    assert main(["record", "2.7", "2.8", "--force"]) == 1
    assert "2.8.0+cpu, which would drop the recorded CUDA cells" in capsys.readouterr().err
    assert sweeps == ["2.7.1"]
    assert stored.read_bytes() == before
    assert main(["record", "2.8.0+cpu", "--force"]) == 0
    assert sweeps == ["2.7.1", "2.8.0+cpu"]


def test_an_index_without_torchao_costs_only_its_keys(sweeps, capsys):
    assert main(["record", "2.8"]) == 0
    assert sweeps == ["2.8.0"]
    assert "the index has no torchao that fits" in capsys.readouterr().err


def test_the_flag_replaces_the_checks_of_the_matrix(sweeps, tmp_path):
    (tmp_path / "m.yaml").write_text("{operators: abs, checks: empty}")
    assert main(["record", "2.6.0", "--spec=m.yaml"]) == 0
    assert sweeps.checks == ("empty",)
    assert main(["record", "2.8.0", "--spec=m.yaml", "--checks=backward", "--checks=Values"]) == 0
    assert sweeps.checks == ("values", "backward")


def test_transforms_are_added_to_a_recorded_release_and_outlive_a_new_probe(sweeps):
    assert main(["record", "2.7.0"]) == 0
    assert main(["record", "2.7", "--under=onnx", "--dtype=half,long"]) == 0
    assert (sweeps, sweeps.checks, sweeps.dtypes) == (["2.7.0"] * 2, (), ("float16", "int64"))
    sweeps.answer = {"outcome": Outcome.FAILS}
    assert main(["record", "2.7", "--under=vmap"]) == 0
    assert main(["record", "2.7.0", "--force"]) == 0
    assert recorded_under("2.7.0") == {"onnx": "passed", "vmap": "fails"}
    assert Record().load("2.7.0").environments[0].onnxruntime == "1.0"
    assert on_cuda("2.7.0") == [Status.REGISTERED]


def test_a_machine_without_the_tools_leaves_the_recorded_transforms_alone(sweeps, capsys):
    assert main(["record", "2.8"]) == main(["record", "2.8", "--under=compile"]) == 0
    skip = {"outcome": Outcome.SKIPPED, "reason": TransformReason.MISSING_TOOL}
    sweeps.answer = {**skip, "message": "no C++ compiler"}
    assert main(["record", "2.8", "--under=compile"]) == 1
    assert "no transform could be added: no C++ compiler" in capsys.readouterr().err
    assert recorded_under("2.8.0") == {"compile": "passed"}


def test_a_cell_takes_the_transforms_only_of_the_same_call_and_of_one_set_of_packages():
    passed = {"outcome": Outcome.PASSED}
    old = with_transforms(results_of("2.8.0"), [Transform.ONNX, Transform.VMAP], passed, "1.0")
    other = old.cells[0]._replace(op="aten::g")
    old = replace(old, cells=[old.cells[0], other])
    new = with_transforms(results_of("2.8.0"), [Transform.ONNX], {"outcome": Outcome.FAILS}, "2.0")
    new = replace(new, cells=[new.cells[0], new.cells[0]._replace(op="aten::g", recipe="another")])
    added = with_transforms_of(old, new)
    found = [[(it.transform, it.outcome) for it in cell.under] for cell in added.results.cells]
    assert found == [[("onnx", "fails"), ("vmap", "passed")], [("vmap", "passed")]]
    assert (added.answered, added.dropped, added.results.environments[0].onnx) == (1, 1, "2.0")


def test_an_interrupted_run_is_resumed(sweeps, tmp_path, capsys):
    sweeps.errors["2.7.1"] = KeyboardInterrupt()
    assert main(["record", "all"]) == 130
    assert (Record().releases(), built(tmp_path)) == (["2.6.0"], [])
    assert main(["record", "2.6", "2.7,2.8"]) == 0
    assert sweeps == ["2.6.0", "2.7.1", "2.7.1", "2.8.0"]
    assert "already recorded: 2.6.0" in capsys.readouterr().out


def test_a_release_s_journal_stays_until_the_release_is_stored(sweeps):
    journal = Record().folder / "2.6.0.unfinished" / "progress.jsonl"
    journal.parent.mkdir(parents=True)
    journal.touch()
    sweeps.errors["2.6.0"] = KeyboardInterrupt()
    assert main(["record", "2.6.0"]) == 130
    assert (sweeps.folder, journal.exists(), Record().releases()) == (journal.parent, True, [])
    assert main(["record", "2.6.0"]) == 0
    assert [path.name for path in Record().folder.iterdir()] == ["2.6.0.jsonl.xz"]


def test_a_damaged_or_partial_file_is_recorded_again(sweeps):
    Record().store(replace(results_of("2.6.0"), partial=True))
    Record().store(results_of("2.7.1"))
    cut = Record().store(results_of("2.8.0"))
    cut.write_bytes(cut.read_bytes()[:-30])
    assert main(["record", "2.6.0,2.7.1,2.8.0"]) == 0
    assert sweeps == ["2.6.0", "2.8.0"]


def test_a_release_that_fails_is_named_and_the_others_are_recorded(sweeps, index, tmp_path, capsys):
    index.add("torch", "2.7.2", source="raise OSError('no libcudart')")
    sweeps.errors["2.6.0"] = InputError("the worker would not start")
    assert main(["record", "all"]) == 1
    assert (Record().releases(), built(tmp_path)) == (["2.8.0"], [])
    complaints = capsys.readouterr().err
    assert "could not record 2.6.0: the worker would not start" in complaints
    assert "could not record 2.7.2: torch installs but cannot be imported" in complaints


def test_cells_executed_on_a_device_merge_in_and_outlive_a_new_probe(sweeps, tmp_path, capsys):
    write_results(results_of("2.6.0", Status.OK), tmp_path / "a.json")
    write_results(results_of("2.6.0", Status.REFUSED), tmp_path / "b.json")
    assert main(["record", "2.6.0", "--merge", "a.json"]) == 0
    assert main(["record", "2.6.0", "--force", "--keep"]) == 0
    assert (sweeps, built(tmp_path)) == (["2.6.0", "2.6.0"], ["2.6.0"])
    assert on_cuda("2.6") == [Status.OK]
    assert Record().load("2.6").environments[0].devices == (Device("cuda", "made up"),)
    assert main(["record", "--merge", "b.json"]) == 1
    assert "  ok in the record\n  refused in b.json" in capsys.readouterr().out
    assert on_cuda("2.6") == [Status.REFUSED]


def test_a_device_s_cell_outlives_a_probe_in_which_the_device_gave_no_verdict(sweeps, monkeypatch):
    Record().store(results_of("2.6.0", Status.OK))
    for found, stored in ((Status.INCONCLUSIVE, Status.OK), (Status.REFUSED, Status.REFUSED)):
        monkeypatch.setattr(recording, "sweep", lambda *_, it=found: results_of("2.6.0", it))
        assert main(["record", "2.6.0", "--force"]) == 0
        assert on_cuda("2.6") == [stored]


def test_it_waits_for_another_process_that_records_the_release(sweeps, tmp_path):
    command = [sys.executable, "-m", "probe_matrix", "record", "2.6.0", "-o", tmp_path / "mine"]
    with locked(tmp_path / "mine" / "2.6.0.unfinished"):
        second = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        assert any("waiting for another process" in line for line in second.stderr)
        stored = Record(tmp_path / "mine").store(results_of("2.6.0", Status.OK))
    assert "already recorded: 2.6.0" in second.communicate()[0]
    assert (second.returncode, list(stored.parent.iterdir())) == (0, [stored])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "name the releases to record"),
        (["2.6.0", "2.7.9"], "the nearest: 2.7.0, 2.7.1"),
        (["2.6.0", "--checks=valeus"], "--checks: unknown check 'valeus'; did you mean values?"),
        (["2.6.0", "--under=onnx"], "first run: probe-matrix record 2.6.0"),
        (["2.6.0", "--under=onx"], "unknown transform 'onx'; did you mean onnx?"),
        (["2.6.0", "--dtype=half"], "--dtype needs --under"),
        (["2.6.0", "-o", "cpu.json"], "cannot write in cpu.json"),
        (["2.6.0", "--merge", "cpu.json"], "cpu.json has no verdict that was executed on a GPU"),
        (["--merge", "gpu.json"], "first run: probe-matrix record 2.6.0"),
    ],
)
def test_bad_input_comes_out_before_any_probing(sweeps, tmp_path, capsys, arguments, complaint):
    write_results(results_of("2.6.0"), tmp_path / "cpu.json")
    write_results(results_of("2.6.0", Status.OK), tmp_path / "gpu.json")
    assert main(["record", *arguments]) == 2
    assert complaint in capsys.readouterr().err
    assert sweeps == []


@pytest.mark.releases
def test_the_watch_finds_what_a_real_release_broke(tmp_path, monkeypatch):
    scripts = Path(sys.executable).parent
    provision("1.9.0"), provision("1.12.1")  # Or `record` would download them, and remove them.
    spec = tmp_path / "addmm.yaml"
    spec.write_text("operators: [aten::addmm]\nkeys: [CPU]\ndtypes: [float32, float16]")
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path / "record"))
    monkeypatch.setenv("PATH", str(scripts), prepend=":")
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    assert main(["record", "1.9.0", f"--spec={spec}"]) == 0
    for release in ("1.9.0", "1.12.1"):
        subprocess.run([WATCH, release, "watch", f"--spec={spec}"], cwd=tmp_path, check=True)
    assert "aten::addmm" not in (tmp_path / "watch/1.9.0.md").read_text()
    report = (tmp_path / "watch/1.12.1.md").read_text()
    assert "| aten::addmm | CPU | float16 | ok | refused |" in report

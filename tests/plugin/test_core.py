import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.runs import ROOT

KEYS = ("CPU", "CUDA", "QuantizedCPU", "QuantizedCUDA")
CORE = {
    "aten::q_scale": ("no-kernel", "no-kernel", "ok", "registered"),
    "quantized::cat": ("no-kernel", "no-kernel", "ok", "no-kernel"),
    "aten::add_.Tensor": ("ok", "registered", "no-kernel", "no-kernel"),
    "aten::add.Tensor": ("ok", "registered", "no-kernel", "no-kernel"),
    "aten::quantize_per_channel": ("ok", "registered", "no-kernel", "no-kernel"),
    "aten::empty_strided": ("ok", "registered", "refused", "refused"),
}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def core(shared_project):
    shared_project.write("test_mine.py", "raise SystemExit('the project\\'s tests were collected')")
    return shared_project.probe("--junitxml=junit.xml", **NO_GPU)


def test_the_core_matrix(core):
    assert core.code == 0, core.output
    assert {op: tuple(core.cell(op, key)["status"] for key in KEYS) for op in CORE} == CORE


def test_a_failure_is_pinned_to_the_operator_that_the_dispatcher_named(core):
    cell = core.cell("aten::add_.Tensor", "QuantizedCPU")
    assert (cell["failed_op"], cell["failed_key"]) == ("aten::add.out", "QuantizedCPU")
    assert (cell["exception"], cell["evidence"]) == ("NotImplementedError", "executed")
    assert {"CPU", "CUDA"} <= set(cell["kernel_keys"])
    assert cell["message"].startswith("Could not run 'aten::add.out'")


def test_without_a_gpu_every_cell_comes_from_a_call(core):
    assert {(it["device"], it["evidence"]) for it in core.cells} == {
        ("cpu", "executed"),
        ("cuda", "dry-run"),
    }
    cell = core.cell("aten::add.Tensor", "QuantizedCUDA")
    assert (cell["failed_op"], cell["exception"]) == ("aten::add.out", "NotImplementedError")


def test_on_request_no_cuda_call_is_made(project):
    run = project.probe("--probe-derive", "--probe-key=CUDA,QuantizedCUDA")
    cuda = {(it["op"], it["key"]): it for it in run.cells}
    inferred = {place for place, cell in cuda.items() if cell["evidence"] == "inferred"}
    assert inferred == {(op, "QuantizedCUDA") for op in ("aten::add.Tensor", "aten::add_.Tensor")}
    assert {cell["evidence"] for cell in cuda.values()} == {"dispatcher", "inferred"}
    assert {cell["exception"] for cell in cuda.values()} == {None}
    assert cuda["aten::add.Tensor", "QuantizedCUDA"]["failed_op"] == "aten::add.out"
    assert "not executed: read from this build's dispatcher" in run.output


def test_the_table_fits_and_says_what_was_not_executed(core):
    report = core.output.partition("probe matrix")[2]
    assert max(map(len, report.splitlines()[1:])) <= 100
    assert re.search(r"aten::q_scale +no-kernel +no-kernel\+ +ok +accepted\+", report)
    assert re.search(r"(?m)^\+ .*dry run", report)
    assert "aten::add.out has no QuantizedCPU kernel" in report


def test_findings_pass_and_cells_without_a_verdict_are_skipped(core, shared_project):
    assert "19 passed, 5 skipped" in core.output
    assert sorted(re.search(r"^probes (\S+)", core.output, re.M)[1]) == sorted(
        "." * 6 + "n" * 11 + "r" * 2 + "s" * 5
    )
    cases = {
        it.get("name"): it
        for it in ElementTree.parse(shared_project.folder / "junit.xml").iter("testcase")
    }
    assert len(cases) == 24
    assert "no cuda device" in cases["add.Tensor[CUDA-float32]"].find("skipped").get("message")
    assert cases["q_scale[CPU-float32]"].find("properties/property").get("value") == "no-kernel"


def test_the_report_folder(core, shared_project):
    folder = shared_project.folder / "probe-report"
    assert sorted(path.name for path in folder.iterdir()) == [
        "index.html",
        "matrix.md",
        "results.json",
    ]
    assert (
        "| `aten::empty_strided` | ok | accepted+ | refused |" in (folder / "matrix.md").read_text()
    )
    assert (core.results["format"], core.results["partial"]) == (1, False)


def test_xdist_and_warnings_as_errors_change_no_cell(core, project):
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error\n")
    run = project.probe("-n", "2", PYTHONWARNINGS="error", **NO_GPU)
    assert run.code == 0, run.output
    assert run.results == core.results


def test_spawned_children_give_the_same_cells(core, project):
    run = project.probe("--probe-isolation=batch", PROBE_MATRIX_START="spawn", **NO_GPU)
    assert run.cells == core.cells


def test_collect_only_lists_readable_ids_and_writes_nothing(project):
    run = project.probe("--collect-only", "-q", "-k", "q_scale and not Quantized")
    assert run.output.splitlines()[:2] == [
        "probes::aten::q_scale[CPU-float32]",
        "probes::aten::q_scale[CUDA-float32]",
    ]
    assert run.results is None


def test_a_node_id_selects_its_cell_and_a_path_adds_its_tests(project):
    project.write("test_mine.py", "def test_mine(): assert True")
    run = project.probe("probes::aten::q_scale[CPU-float32]", "test_mine.py")
    assert [cell["op"] for cell in run.cells] == ["aten::q_scale"]
    assert "2 passed" in run.output


def test_expect_fails_an_item_and_x_and_lf_work_on_it(project):
    project.write(
        "mine.yaml",
        """
        operators: [abs, q_scale, relu]
        keys: CPU
        expect: ok
        """,
    )
    stopped = project.probe("--probe-spec=mine.yaml", "-x")
    assert stopped.code == 1
    assert re.search(r"expected ok \(\S*mine.yaml:3\), found no-kernel", stopped.output)
    assert [cell["op"] for cell in stopped.cells] == ["aten::abs", "aten::q_scale"]
    assert stopped.results["partial"]
    again = project.probe("--probe-spec=mine.yaml", "--lf", "-n", "2")
    assert (again.code, [cell["op"] for cell in again.cells]) == (1, ["aten::q_scale"])


def test_the_command_line_wins_over_the_ini_file_which_wins_over_the_matrix(project):
    project.write(
        "pytest.ini",
        "[pytest]\nprobe_op = relu, torch.ops.aten.abs\nprobe_key = meta\nprobe_out = there",
    )
    project.probe("--probe-key=cpu", "--probe-dtype=half,torch.int64")
    cells = json.loads((project.folder / "there" / "results.json").read_text())["cells"]
    assert [(cell["op"], cell["key"], cell["dtype"]) for cell in cells] == [
        (op, "CPU", dtype) for op in ("aten::abs", "aten::relu") for dtype in ("float16", "int64")
    ]


def test_a_users_operators_with_and_without_a_recipe(project):
    recipe = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "recipes.md").read_text(), re.S)[1]
    project.write("mine/lookup.yaml", recipe + "    factr: 1\n  defaults: {factor: '2'}\n")
    args = "--probe-import=lookup_ops", "--probe-op=mylib::*", "--probe-key=CPU,SparseCPU"
    guessed, told = project.probe(*args), project.probe(*args, "--probe-recipes=mine")
    assert guessed.cell("mylib::scale")["status"] == "ok"
    assert guessed.cell("mylib::scale", "SparseCPU")["status"] == "no-kernel"
    assert guessed.cell("mylib::scaled_lookup")["status"] == "inconclusive"
    assert told.cell("mylib::scaled_lookup")["status"] == "ok"
    assert "lookup.yaml:1: unknown argument 'factr'; did you mean factor?" in told.output
    assert "the value of 'factor' is passed over, as it is no float" in told.output


def test_the_manuals_recipes_that_call_other_operators_make_valid_calls(project):
    manual = (ROOT / "docs" / "recipes.md").read_text()
    project.write("mine.yaml", re.findall(r"```yaml\n(.*?)```", manual, re.S)[1])
    args = "--probe-import=chained_ops", "--probe-op=mylib::*", "--probe-key=CPU,QuantizedCPU"
    run = project.probe(*args, "--probe-recipes=mine.yaml")
    assert run.cell("mylib::packed_linear", "QuantizedCPU")["status"] == "ok"
    assert run.cell("mylib::pool_backward")["status"] == "ok"


def test_a_cell_that_is_marked_to_be_skipped_is_never_called(project):
    project.write(
        "noting_ops.py",
        """
        import os, pathlib, torch

        library = torch.library.Library("noting", "DEF")
        for name in "abcd":
            note = pathlib.Path(os.environ["NOTES"], name)
            library.define(f"{name}(Tensor x) -> Tensor")
            library.impl(name, lambda x, note=note: note.touch() or x.clone(), "CPU")
        """,
    )
    project.write(
        "conftest.py",
        """
        import pytest

        def pytest_collection_modifyitems(items):
            items[2].add_marker(pytest.mark.skip(reason="not on this machine"))
        """,
    )
    notes = project.folder / "notes"
    notes.mkdir()
    args = "--probe-import=noting_ops", "--probe-op=noting::*", "--probe-key=CPU"
    assert "3 passed, 1 skipped" in project.probe(*args, NOTES=str(notes)).output
    assert sorted(path.name for path in notes.iterdir()) == ["a", "b", "d"]


def test_a_path_after_a_space_warns_that_the_ini_file_was_lost(project, tmp_path_factory):
    project.write("pytest.ini", "[pytest]\n")
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "pytest.ini").write_text("[pytest]\n")
    run = project.probe("--probe-op=abs", "--probe-out", elsewhere)
    assert f"pytest.ini was not read. Write --probe-out={elsewhere}" in run.output
    assert "Write" not in project.probe("--probe-op=abs", "--probe-derive", elsewhere).output


def test_without_the_flag_nothing_is_imported(project):
    project.write(
        "test_light.py",
        """
        import sys

        def test_light():
            ours = {name for name in sys.modules if name.startswith("probe_matrix")}
            assert ours == {"probe_matrix", "probe_matrix.plugin"}
            assert not {"torch", "yaml", "tabulate", "jinja2"} & set(sys.modules)
        """,
    )
    assert "1 passed" in project.python(*project.pytest[1:]).stdout


def test_the_controller_needs_neither_torch_nor_what_a_gpu_runner_lacks(project):
    blocked = ["torch", "uv", "platformdirs", "rich"]
    code = (
        f"import sys, pytest; sys.modules.update(dict.fromkeys({blocked})); sys.exit(pytest.main())"
    )
    command = [sys.executable, "-c", code, "-p", "probe_matrix.plugin", "--probe-matrix"]
    env = {**project.env, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run(command, cwd=project.folder, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

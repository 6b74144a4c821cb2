"""Python calls as subjects: their names, their cells in a real run, and their scripts."""

import json

import pytest

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.repro import repro_script
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.core.cell import Target
from probe_matrix.core.opnames import base_name, select_ops, split_op
from probe_matrix.core.usage_error import InputError
from probe_matrix.spec.parsing import parse_op
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.files import read_results
from probe_matrix.store.record import Record
from support.runs import Project

CALLS = (
    "Tensor.float,Tensor.numpy,Tensor.__iadd__,Tensor.__matmul__,Tensor.__getitem__(slice),"
    "torch.cat,torch.linalg.inv,F.silu,F.interpolate,F.interpolate(bicubic),nn.PReLU,nn.Dropout*,"
    "nn.Linear,nn.Embedding,nn.ReLU(inplace),nn.Softmax(first),nnq.Linear,nnq.QFunctional(add)"
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("calls"))
    project.write("mine.yaml", "- {ops: nn.Softmax, modes: {first: {dim: 0}}}")
    return project


@pytest.fixture(scope="module")
def run(project):
    keys = "--probe-key=CPU,QuantizedCPU,QuantizedCUDA,CUDA"
    return project.probe(f"--probe-op={CALLS}", keys, "--probe-recipes=mine.yaml")


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("F.silu", "torch.nn.functional.silu"),
        ("nn.Dropout(train)", "torch.nn.Dropout(train)"),
        ("Tensor.float()", "torch.Tensor.float"),
        ("torch.nn.quantized.Linear", "torch.ao.nn.quantized.Linear"),
        ("torch.ops.aten.add.Tensor", "aten::add.Tensor"),
        ("add.Tensor", "aten::add.Tensor"),
    ],
)
def test_names(typed, name):
    assert parse_op(typed) == name


def test_a_mode_is_to_a_call_what_an_overload_is_to_an_operator():
    assert split_op("torch.nn.Dropout(train)") == ("torch.nn", "Dropout", "train")
    assert base_name("torch.nn.Dropout(train)") == "torch.nn.Dropout"
    with pytest.raises(InputError, match="not a call's name"):
        parse_op("torch.nn.Dropout(p=0.5)")


@pytest.mark.parametrize("glob", ["*", "aten::*", "*::*", "*cat*", "*.*"])
def test_globs_of_operators_select_no_python_call(glob):
    known = ["aten::cat", "torch.cat", "torch.nn.Dropout(train)"]
    assert select_ops(parse_op(glob), known) == ["aten::cat"]


@pytest.mark.parametrize(
    ("op", "status", "failed_op"),
    [
        ("torch.Tensor.float", "refused", "aten::_to_copy"),
        ("torch.nn.PReLU", "refused", "torch.nn.PReLU"),
        ("torch.nn.Linear", "refused", "aten::addmm"),
        ("torch.nn.Dropout", "ok", None),
        ("torch.nn.Dropout(train)", "no-kernel", "aten::bernoulli_.float"),
        ("torch.nn.functional.interpolate", "ok", None),
        ("torch.nn.functional.interpolate(bicubic)", "no-kernel", "aten::upsample_bicubic2d.out"),
        ("torch.Tensor.__iadd__", "no-kernel", "aten::add.out"),
        ("torch.ao.nn.quantized.Linear", "ok", None),
        ("torch.ao.nn.quantized.QFunctional(add)", "ok", None),
    ],
)
def test_quantized_verdicts(run, op, status, failed_op):
    cell = run.cell(op, "QuantizedCPU")
    assert (cell["status"], cell["failed_op"], cell["evidence"]) == (status, failed_op, "executed")


def test_float_calls_run_and_pass_their_checks(run):
    cells = [it for it in run.cells if it["key"] == "CPU" and ".ao." not in it["op"]]
    assert {it["status"] for it in cells} == {"ok"}
    outcomes = {check["outcome"] for it in cells for check in it["checks"].values()}
    assert outcomes == {"passed", "skipped"}
    for op in ("torch.nn.Linear", "torch.Tensor.__iadd__", "torch.nn.ReLU(inplace)"):
        checks = run.cell(op)["checks"]
        assert checks["values"]["outcome"] == checks["backward"]["outcome"] == "passed"


def test_a_process_for_each_cell_gives_the_same_cells(run, tmp_path):
    names = "--probe-op=nn.Dropout*,nn.Linear,Tensor.float"
    alone = Project(tmp_path).probe(names, "--probe-key=QuantizedCPU", "--probe-isolation=process")
    assert len(alone.cells) >= 10
    assert alone.cells == [run.cell(it["op"], it["key"]) for it in alone.cells]


def test_a_cell_has_what_it_reaches_and_its_control(run):
    assert run.cell("torch.nn.Linear")["reaches"] == ["aten::addmm", "aten::t"]
    assert run.cell("torch.nn.Linear", "QuantizedCPU")["control"] == "CPU/float32"


def test_a_missing_device_is_derived_from_what_the_call_reaches(tmp_path):
    run = Project(tmp_path).probe(
        "--probe-op=F.silu,Tensor.numpy", "--probe-key=CUDA,QuantizedCUDA", "--probe-derive"
    )
    if (
        run.results["environments"][0]["devices"]
        or "cpu" in run.results["environments"][0]["torch"]
    ):
        pytest.skip("needs a CUDA build without a GPU")
    silu = run.cell("torch.nn.functional.silu", "CUDA")
    assert (silu["status"], silu["kernel"], silu["evidence"]) == (
        "registered",
        "resolved",
        "inferred",
    )
    assert silu["reaches"] == ["aten::silu"]
    quantized = run.cell("torch.nn.functional.silu", "QuantizedCUDA")
    assert (quantized["status"], quantized["evidence"]) == ("no-kernel", "inferred")
    assert run.cell("torch.Tensor.numpy", "CUDA")["kernel"] == "composite"


@pytest.mark.parametrize(
    ("op", "lines"),
    [
        ("torch.Tensor.__iadd__", ["x += other"]),
        ("torch.Tensor.__matmul__", ["x @ other"]),
        ("torch.Tensor.__getitem__(slice)", ["x[:1]"]),
        ("torch.Tensor.float", ["x.float()"]),
        ("torch.nn.Dropout(train)", ["layer = torch.nn.Dropout().train()", "layer(input)"]),
        ("torch.nn.Linear", ["layer = torch.nn.Linear(4, 4).eval()"]),
    ],
)
def test_scripts_read_as_people_write(run, op, lines):
    (schemas,) = run.results["schemas"].values()
    planner = CallPlanner(load_recipes(), SchemaIndex(schemas), "2.14.1")
    assert set(lines) <= set(repro_script(planner, op, Target()).splitlines())


def test_scripts_run(project, run):
    stored = ["--results=probe-report", "--recipes=mine.yaml"]
    checked = project.command("repro", "Tensor.__iadd__", "--key=CPU", "--check=backward", *stored)
    failing = project.command("repro", "nn.PReLU", "--key=QuantizedCPU", "--json", *stored)
    found = json.loads(failing.stdout)
    ran = project.python("-c", checked.stdout + found["script"])
    assert ran.stdout.endswith("ok\n")
    assert found["cell"]["message"] in ran.stderr


def test_the_record_keeps_python_calls(project, run, tmp_path):
    results, record = read_results(project.folder / "probe-report"), Record(tmp_path)
    record.store(results)
    stored = record.load(record.releases()[0])
    expected = [cell._replace(summaries=None) for cell in results.cells]
    assert (list(stored.cells), stored.schemas) == (expected, results.schemas)


def test_diff_finds_a_call_that_broke(project, run):
    broken = json.loads(json.dumps(run.results))
    for cell in broken["cells"]:
        if (cell["op"], cell["key"]) == ("torch.nn.Dropout(train)", "CPU"):
            cell.update(status="no-kernel", failed_op="aten::bernoulli_.float", checks={})
    project.write("broken.json", json.dumps(broken))
    compared = project.command("diff", "probe-report/results.json", "broken.json")
    assert compared.returncode == 1
    assert "torch.nn.Dropout(train)" in compared.stdout

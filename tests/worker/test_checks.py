"""What the checks find in real calls, and that their scripts show the same."""

import json
import sys
from pathlib import Path

import pytest

from probe_matrix.core.outcomes import Outcome
from probe_matrix.run.recording import sweep
from probe_matrix.spec.matrix import load_matrix
from probe_matrix.store.files import read_results

MATRIX = """
operators: ["checked::*", _lazy_clone, slice_scatter, flip, floor_divide, empty_like, relu_,
            abs.out, add.Tensor, linalg_eigh, sort, quantized::add, quantized::conv2d.new]
keys: [CPU, QuantizedCPU, SparseCPU, SparseCsrCPU, Lazy]
imports: checked
timeout: 3
exclude:
  - {operators: ["checked::*"], keys: [QuantizedCPU, SparseCPU, SparseCsrCPU, Lazy], reason: dense}
"""


def probed(project, isolation):
    project.write("m.yaml", MATRIX)
    run = project.probe(
        "--probe-spec=m.yaml", f"--probe-isolation={isolation}", f"--probe-out={isolation}"
    )
    assert (project.folder / isolation / "results.json").exists(), run.output
    return {(it.op, it.key): it for it in read_results(project.folder / isolation).cells}


@pytest.fixture(scope="module")
def cells(shared_project):
    return probed(shared_project, "batch")


def result(cells, op, key, check):
    return next(it for it in cells[op, key].checks if it.check == check)


FAILURES = [
    ("aten::_lazy_clone", "QuantizedCPU", "values", "crash", "SIGSEGV"),
    ("aten::slice_scatter", "QuantizedCPU", "mixed-scales", "wrong", "other values"),
    ("aten::flip", "QuantizedCPU", "per-channel", "fails", "uniformly quantized"),
    ("aten::floor_divide", "CPU", "backward", "fails", "derivative for aten::floor_divide"),
    ("checked::is_biased", "CPU", "values", "wrong", "the float64 call, result has other values"),
    ("checked::is_nan_at_infinity", "CPU", "extremes", "wrong", "result has other values"),
    ("checked::overwrites_its_input", "CPU", "values", "wrong", "the argument x has other values"),
    ("checked::a_crashes_when_empty", "CPU", "empty", "crash", "SIGSEGV"),
]
OTHERS = [
    ("checked::hangs_when_empty", "CPU", "empty", "crash", "no answer within 3 s"),
    ("checked::draws", "CPU", "values", "skipped", "random"),
    ("checked::leaves_its_result_unset", "CPU", "non-contiguous", "skipped", "unset memory"),
    ("aten::empty_like", "CPU", "values", "skipped", "uninitialised"),
    ("checked::rejects_negatives", "CPU", "signed", "skipped", "the reference rejects the input"),
    ("checked::takes_only_float32", "CPU", "values", "skipped", "only float32"),
    ("aten::flip", "Lazy", "values", "passed", "NumPy"),
    ("aten::linalg_eigh", "Lazy", "values", "skipped", "ran the call on the CPU"),
    ("aten::linalg_eigh", "CPU", "values", "passed", "NumPy"),
    ("aten::sort", "QuantizedCPU", "values", "passed", "NumPy"),
    ("aten::relu_", "CPU", "backward", "passed", "finite differences"),
    ("aten::abs.out", "SparseCPU", "values", "passed", "NumPy"),
    ("aten::add.Tensor", "SparseCPU", "uncoalesced", "passed", "NumPy"),
    ("quantized::add", "QuantizedCPU", "mixed-scales", "passed", "aten::add.Tensor"),
    ("quantized::conv2d.new", "QuantizedCPU", "signed", "passed", "aten::conv2d"),
]


@pytest.mark.parametrize(("op", "key", "check", "outcome", "said"), FAILURES + OTHERS)
def test_outcome(cells, op, key, check, outcome, said):
    found = result(cells, op, key, check)
    assert (cells[op, key].status, found.outcome) == ("ok", outcome), found.message
    assert said in found.message


def test_a_crash_costs_that_check_alone(cells):
    for op in "checked::a_crashes_when_empty", "checked::hangs_when_empty":
        assert [it.check for it in cells[op, "CPU"].failed_checks] == ["empty"]


@pytest.mark.parametrize("op", ["checked::c_is_right", "checked::e_reads_the_cache"])
def test_damage_by_a_check_does_not_reach_the_next_cell(cells, op):
    not_passed = [it.check for it in cells[op, "CPU"].checks if it.outcome is not Outcome.PASSED]
    assert not_passed == ["options"]  # It has none.


def test_only_the_checks_that_a_key_can_have_are_made(cells):
    def made(key):
        return {it.check.value for it in cells["aten::relu_", key].checks}

    common = {"values", "options", "shapes", "large", "signed", "extremes", "empty"}
    strided = {"non-contiguous", "channels-last"}
    assert made("CPU") == common | strided | {"backward", "schema", "fake"}
    assert made("QuantizedCPU") == common | strided | {"per-channel", "mixed-scales"}
    assert made("SparseCsrCPU") == common | {"backward", "hybrid", "batched", "csc", "bsr"}
    assert not cells["aten::add.Tensor", "QuantizedCPU"].checks


def test_both_isolation_modes_agree(shared_project, cells):
    others = probed(shared_project, "process")
    # Its results depend on earlier calls, so another of its trials may be the first to fail.
    stateful = "checked::leaves_its_result_unset", "CPU"
    assert {**others, stateful: None} == {**cells, stateful: None}
    one, other = ([it.outcome for it in each[stateful].checks] for each in (cells, others))
    assert one == other


def script_of(project, op, key, check, *more):
    options = "--key", key, "--check", check, "--results", "batch", *more
    printed = project.command("repro", op, *options)
    assert printed.returncode == 0, printed.stderr
    return project.python(project.write("bug.py", printed.stdout))


@pytest.mark.parametrize(("op", "key", "check", "outcome", "said"), FAILURES[:5])
def test_the_script_shows_the_failure(shared_project, cells, op, key, check, outcome, said):
    run = script_of(shared_project, op, key, check)
    if outcome == "crash":
        assert run.returncode < 0
    elif outcome == "wrong":
        assert "AssertionError" in run.stderr
    else:
        assert said.rpartition(", ")[2] in run.stderr


def test_the_script_of_a_check_that_passed_prints_ok(shared_project, cells):
    run = script_of(shared_project, "aten::relu_", "CPU", "backward")
    assert run.stdout.splitlines()[-1:] == ["ok"], run.stderr


def test_an_out_overload_fails_where_the_plain_one_cannot_make_its_out(project):
    only = "--probe-key=CPU", "--probe-dtype=complex64", "--probe-checks=options"
    project.probe("--probe-op=div.Scalar_mode,div.Scalar_mode_out", *only, "--probe-out=batch")
    plain, out = (it.checks[0] for it in read_results(project.folder / "batch").cells)
    assert (plain.outcome, out.outcome) == ("fails", "fails")
    assert out.arguments == plain.arguments
    run = script_of(project, "div.Scalar_mode_out", "CPU", "options", "--dtype=complex64")
    assert "not implemented for 'ComplexFloat'" in run.stderr
    assert "Scalar_mode_out(" in run.stderr


def test_a_result_that_is_partly_unset_memory_gets_no_verdict_by_chance(project):
    """Nor in a sweep for the record, which keeps no summaries and so makes fewer calls."""
    ops = "resize_as, resize_as_sparse, triangular_solve, torch.triangular_solve"
    project.write("m.yaml", f"{{operators: [{ops}], keys: SparseCsrCPU}}")
    run = project.probe("--probe-spec=m.yaml")
    swept = sweep(load_matrix(str(project.folder / "m.yaml")), Path(sys.executable))
    recorded = {(cell.op, it.check): it for cell in swept.cells for it in cell.checks}
    for op, check in [
        ("aten::resize_as", "hybrid"),
        ("aten::resize_as_sparse", "signed"),
        ("aten::triangular_solve", "batched"),
        ("torch.triangular_solve", "batched"),
    ]:
        found = run.cell(op, "SparseCsrCPU")["checks"][check]
        assert found["outcome"] == "skipped"
        assert "uninitialised memory" in found["message"]
        assert recorded[op, check].message == found["message"]


def test_zeros_that_a_kernel_leaves_unset_do_not_pass_in_new_memory(project):
    """Both leave their result unset only where it has to be zero, as new memory often is."""
    ops = "--probe-op=zeros,_foreach_mul.Tensor,_foreach_mul_.Tensor,_foreach_mul.Tensor_out"
    run = project.probe(ops, "--probe-key=MkldnnCPU,SparseCPU", "--probe-checks=options,signed")
    for op, key, check in [
        ("aten::zeros", "MkldnnCPU", "options"),
        ("aten::_foreach_mul.Tensor", "SparseCPU", "signed"),
        ("aten::_foreach_mul_.Tensor", "SparseCPU", "signed"),
        ("aten::_foreach_mul.Tensor_out", "SparseCPU", "signed"),
    ]:
        assert run.cell(op, key)["checks"][check]["outcome"] == "wrong"
    assert run.cell("aten::zeros", "SparseCPU")["checks"]["options"]["outcome"] == "passed"


def test_a_skipped_check_has_no_script(shared_project, cells):
    options = "--key", "CPU", "--check", "values", "--results", "batch"
    printed = shared_project.command("repro", "checked::draws", *options)
    assert printed.returncode == 2
    assert "is skipped: the result is random" in printed.stderr


def test_findings_name_each_wrong_result_and_crash_with_a_command(shared_project, cells):
    printed = shared_project.command("findings", "batch", "--json")
    found = {
        (it["op"], it["key"], it["check"]): it for it in json.loads(printed.stdout)["findings"]
    }
    assert printed.returncode == 1
    for op, key, check, outcome, _ in FAILURES:
        assert found.get((op, key, check), {"outcome": "fails"})["outcome"] == outcome
    assert ("checked::is_biased", "CPU", "signed") not in found
    command = found["checked::is_biased", "CPU", "values"]["command"]
    assert (
        command == "probe-matrix repro checked::is_biased --key CPU --check values --results batch"
    )
    assert f"`{command}`" in shared_project.command("findings", "batch").stdout


def test_a_recipe_steers_the_checks_and_leaves_the_call_as_it_was(shared_project, cells):
    recipes = """
    - {ops: checked::is_biased, checks: {tolerance: 0.01, skip: {empty: it is a test}}}
    - {ops: checked::is_biased, checks: {dtypes: float16, skip: {all: another dtype}}}
    - {ops: checked::takes_only_float32, checks: {reference: {call: add.Tensor, rename: {x: self},
                                                              args: {other: 1}}}}
    """
    path = shared_project.write("r.yaml", recipes)
    ops = "--probe-op=checked::is_biased,checked::takes_only_float32"
    run = shared_project.probe(
        ops, "--probe-key=CPU", "--probe-import=checked", f"--probe-recipes={path}"
    )
    biased = run.cell("checked::is_biased")
    assert biased["checks"]["values"]["outcome"] == "passed"
    assert biased["checks"]["empty"] == {
        "outcome": "skipped",
        "message": "it is a test",
        "reason": "not-tried",
        "edition": 2,
    }
    assert biased.get("recipe") == cells["checked::is_biased", "CPU"].recipe
    assert run.cell("checked::takes_only_float32")["checks"]["values"]["outcome"] == "wrong"


@pytest.mark.releases
@pytest.mark.parametrize("release", ["1.4.0", "1.8.1", "1.12.1", "2.1.2"])
def test_old_releases_are_checked_too(project, release_python, release):
    python = release_python(release)
    ops = "--probe-op=relu,mm,add.Tensor,quantized::add"
    run = project.probe(ops, "--probe-key=CPU,QuantizedCPU", f"--probe-python={python}")
    for op, key in ("aten::mm", "CPU"), ("aten::relu", "CPU"), ("quantized::add", "QuantizedCPU"):
        checks = run.cell(op, key)["checks"]
        assert {checks[name]["outcome"] for name in ("values", "signed")} == {"passed"}, checks
        assert "wrong" not in {it["outcome"] for it in checks.values()}, checks
    assert run.cell("aten::mm")["checks"]["backward"]["outcome"] == "passed"


@pytest.mark.releases
def test_other_strides_are_not_other_values_on_torch_1_9(project, release_python):
    python = release_python("1.9.0")
    run = project.probe("--probe-op=t", "--probe-key=MkldnnCPU", f"--probe-python={python}")
    assert run.cell("aten::t", "MkldnnCPU")["checks"]["empty"]["outcome"] == "passed"


@pytest.mark.releases
def test_names_that_torch_1_11_leaves_behind_reach_no_later_call(project, release_python):
    run = project.probe(
        "--probe-op=cumsum.dimname,embedding_bag",
        "--probe-key=CPU,QuantizedCPU",
        "--probe-isolation=batch",
        "--probe-checks=none",
        f"--probe-python={release_python('1.11.0')}",
    )
    assert run.cell("aten::cumsum.dimname", "QuantizedCPU")["status"] != "ok"
    assert run.cell("aten::embedding_bag", "CPU")["status"] == "ok"

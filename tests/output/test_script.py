"""A check's script has the check's inputs, fails for its fault, and runs through without one."""

import ast
import builtins
import importlib
import random
import statistics
import symtable
import sys

import pytest
import torch

from probe_matrix.calls.binding import NoCall
from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.registry import ALL_CHECKS, Check, applies
from probe_matrix.checks.toolkit import operands
from probe_matrix.checks.trial import Authority, Basis
from probe_matrix.core.outcomes import CheckReason, Outcome
from probe_matrix.output.findings import defects
from probe_matrix.output.script import check_script
from probe_matrix.output.script.definitions import joined, toolkit_definitions
from probe_matrix.output.script.literals import literal_of
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.files import read_results
from probe_matrix.store.record import Record
from support.experiments import Experiments, are_same, strides_in, variables_after
from support.results import cell, result
from support.runs import OPERATORS, ROOT

RECIPES = load_recipes()
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def benchmark():
    spec = importlib.util.spec_from_file_location("findings", ROOT / "benchmarks" / "findings.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def planner():
    schemas = Record().schemas(Record().find(torch.__version__.partition("+")[0]) or "latest")
    return CallPlanner(RECIPES, SchemaIndex(schemas), torch.__version__)


@pytest.fixture
def _threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


CALLS = [
    ("aten::add.out", "CPU", "float32"),
    ("aten::div_.Tensor", "CPU", "float16"),
    ("aten::remainder.Tensor", "CPU", "int64"),
    ("aten::mul.Tensor", "CPU", "complex64"),
    ("aten::_foreach_add_.List", "CPU", "float32"),
    ("aten::max.dim", "CPU", "bfloat16"),
    ("aten::native_batch_norm", "CPU", "float32"),
    ("aten::grid_sampler_2d", "CPU", "float32"),
    ("aten::index.Tensor", "QuantizedCPU", "quint8"),
    ("quantized::add", "QuantizedCPU", "quint8"),
    ("aten::clone", "QuantizedCPU", "qint8"),
    ("aten::neg.out", "SparseCPU", "float32"),
    ("aten::relu", "SparseCsrCPU", "float32"),
    ("aten::relu_", "MkldnnCPU", "float32"),
    ("aten::sin", "NestedTensorCPU", "float32"),
    ("torch.Tensor.__imul__", "Jagged", "float32"),
    ("aten::exp", "MaskedTensor", "float32"),
    ("torch.nn.BatchNorm2d", "CPU", "float32"),
]


@pytest.mark.usefixtures("_threads")
@pytest.mark.parametrize(("op", "key", "dtype"), CALLS)
def test_where_the_check_agrees_a_findings_script_would_pass_with_the_same_result(
    planner, op, key, dtype
):
    own, draw, compared = cell(op, key=key, dtype=dtype), random.Random(0), 0
    for check in ALL_CHECKS:
        if check in (Check.SCHEMA, Check.FAKE) or not applies(check, own.id.target.key, dtype):
            continue
        experiments = Experiments(planner, own, check)
        questions = [
            it
            for it in experiments.questions()
            if it.basis.authority is not Authority.WITNESS and not it.trial.after_at_most
        ]
        # Most of what a script spells out by itself is in the trials of these checks.
        count = 30 if check in (Check.EXTREMES, Check.NON_CONTIGUOUS, Check.CHANNELS_LAST) else 5
        for question in draw.sample(questions, min(count, len(questions))):
            if parts := experiments.agreeing_parts(question):
                name = draw.choice(list(parts))
                script = experiments.script_as_if_wrong(question, name, parts[name])
                assert "def run_call" not in script
                variables = variables_after(script)
                assert are_same(variables["actual"], parts[name]), script
                own_strides, strides = (
                    strides_in(variables),
                    experiments.strides_of_inputs(question),
                )
                resized = {"out"} if question.trial.has_empty_out else set()
                for variable in (own_strides.keys() & strides.keys()) - {"expected"} - resized:
                    assert own_strides[variable] == strides[variable], script
                compared += 1
    assert compared >= 5


@pytest.mark.parametrize(
    "source",
    [
        "scattered([3, 3], -2.5, 2.5, 0.712)",
        "scattered([], 1000, 1001, 0.1)",
        "scattered([0, 2], 0.1, 0.9, 0.1)",
        "with_zeros(scattered([2, 1, 4], -0.0001, 0.0001, 0.996), 2)",
        "whole(scattered([5, 5], -12, 12, 0.3)).to(torch.int8)",
        "scattered([4, 4], 0.0, 2.0, 0.641).floor().to(torch.bool)",
    ],
)
def test_a_literal_has_the_toolkits_values_to_the_last_bit(source):
    literal = literal_of(ast.parse(source, mode="eval").body)
    found, expected = eval(literal), eval(source, vars(operands))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", toolkit_definitions())
def test_a_script_defines_all_that_a_function_of_the_toolkit_needs(name):
    script = joined(["import torch", "import numpy as np"], [f"{name}()"])
    module = symtable.symtable(script, "script", "exec")
    defined = {it.get_name() for it in module.get_symbols() if it.is_local() or it.is_imported()}
    tables, used = [module], set()
    while tables:
        table = tables.pop()
        tables += table.get_children()
        used |= {it.get_name() for it in table.get_symbols() if it.is_global()}
    assert used - defined - set(dir(builtins)) == set()
    assert "[..., *" not in script  # Python 3.8 cannot read that.


# Each of these is `shipped::right` with one fault.
FAULTY = """
gradient_42 gradient_off_a_little gradient_loses_sign gradient_only_once overwrites no_fake
fake_of_other_shape fake_of_other_dtype fake_of_other_strides wrong_when_long aliases
for_inference cubes
""".split()  # noqa: SIM905


def test_the_script_of_a_custom_operator_fails_until_the_operator_is_mended(
    project, benchmark, monkeypatch
):
    recipe = "- {ops: shipped::cubes, checks: {reference: {function: shipped.square_reference}}}"
    recipes = project.write("mine.yaml", recipe)
    ops = ",".join(f"shipped::{name}" for name in FAULTY)
    options = "--probe-import=shipped", f"--probe-recipes={recipes}", "--probe-isolation=batch"
    run = project.probe(f"--probe-op={ops}", "--probe-key=CPU", *options)
    assert run.results, run.output
    results = read_results(project.folder / "probe-report")
    pairs = [(it, failed) for it in results.cells for failed in it.failed_checks]
    jobs, unwritten = benchmark.written(results, load_recipes([recipes]), pairs)
    assert unwritten == []
    assert {job.cell.op for job in jobs} == set(ops.split(","))

    monkeypatch.setenv("PYTHONPATH", str(OPERATORS))
    mended = [job.script.replace(job.cell.op.replace("::", "."), "shipped.right") for job in jobs]
    mended = [
        it.replace(repr(job.cell.op), "'shipped::right'")
        for it, job in zip(mended, jobs, strict=True)
    ]
    endings = benchmark.run_scripts([*(job.script for job in jobs), *mended])
    for job, faulty, right in zip(jobs, endings, endings[len(jobs) :], strict=False):
        assert benchmark.ends_as_the_check(job.result, faulty), f"{job}: {faulty}\n{job.script}"
        assert right == benchmark.Ending(), f"{job}: {right}\n{job.script}"


def test_real_faults_show_and_so_do_those_that_are_excused(project, benchmark):
    for ops, key in [
        ("pixel_unshuffle,gelu.out,view,unsafe_split.Tensor,_stack.out,hardswish", "CPU"),
        ("slice_scatter,view,_lazy_clone", "QuantizedCPU"),
        ("matmul", "torchao.NF4Tensor"),
    ]:
        project.probe(f"--probe-op={ops}", f"--probe-key={key}", "--probe-isolation=batch")
        results = read_results(project.folder / "probe-report")
        pairs = [(c, it) for c in results.cells for it in c.checks if it.failed or it.excuse]
        jobs, unwritten = benchmark.written(results, RECIPES, pairs)
        assert any(job.result.outcome is Outcome.WRONG for job in jobs)
        assert unwritten + benchmark.misses_of(jobs, sys.executable) == []
        if key == "CPU":
            args = "repro", "view", "--key=CPU", "--check=non-contiguous", "--results=probe-report"
            assert "skipped: PyTorch documents" in project.command(*args).stdout


def test_the_scripts_of_the_recorded_findings_are_short(benchmark):
    results = Record().load("2.14")
    pairs = [(it.cell, it.result) for it in defects(results.cells) if not it.under]
    jobs, _ = benchmark.written(results, RECIPES, pairs)
    lines = sorted(benchmark.line_count(job.script) for job in jobs)
    assert len(lines) > 300
    assert statistics.median(lines) <= 14
    assert lines[len(lines) * 9 // 10] <= 25


def test_a_call_that_raises_is_shown_without_a_reference(planner):
    raises = result("non-contiguous", "fails", "no", "raised", trial="gaps", reference="plain")
    script = check_script(planner, cell("aten::neg"), raises)
    assert script.endswith("\ntorch.ops.aten.neg.default(x)\n")
    assert script.count("torch.ops") == 1


@pytest.mark.parametrize("name", ["actual", "sum", "doubled", "loss", "it", "range", "step"])
def test_an_argument_may_have_any_name(name):
    library = torch.library.Library("named", "FRAGMENT")
    library.define(schema := f"f_{name}(Tensor {name}) -> Tensor")
    library.impl(f"f_{name}", torch.sin, "CompositeImplicitAutograd")
    op = f"named::f_{name}"
    own = CallPlanner(RECIPES, SchemaIndex({op: f"named::{schema}"}), torch.__version__)
    message = f"compared with finite differences, the gradient of {name} has other values"
    wrong = result("backward", "wrong", message, "other-values", trial="all")
    script = check_script(own, cell(op), wrong._replace(reference=Basis.DIFFERENCES.value))
    assert variables_after(script)["actual"].shape == (2, 2)


def test_a_message_that_names_no_part_gives_a_script_that_compares_all(planner):
    wrong = result("values", "wrong", "they differ", "other-values", trial="plain")
    script = check_script(planner, cell("aten::max.dim"), wrong._replace(reference="wider"))
    assert "compare_values(actual, reference" in script
    variables_after(script)


@pytest.mark.parametrize("said", ["result[2] is missing", "the reference has no result[2]"])
def test_a_result_with_other_parts_is_shown_by_their_names(planner, said):
    message = f"compared with the float64 call, {said}"
    wrong = result("values", "wrong", message, "other-form", trial="plain", reference="wider")
    script = check_script(planner, cell("aten::max.dim"), wrong)
    assert variables_after(script)["actual"] == ["result[0]", "result[1]"]
    with pytest.raises(AssertionError):
        variables_after(script.replace("actual = list", "actual = ['result[2]'] + list"))


def test_a_sparse_result_that_only_claims_to_be_coalesced_is_shown(planner):
    said = "the result cannot be read: AssertionError: it is marked as coalesced"
    wrong = result("uncoalesced", "wrong", said, "unreadable", trial="only", reference="plain")
    script = check_script(planner, cell("aten::clone", key="SparseCPU"), wrong)
    variables_after(script)
    with pytest.raises(AssertionError, match="marked as coalesced"):
        variables_after(script.replace("clone.default(x)", "clone.default(x)._coalesced_(True)"))


def test_a_check_that_was_not_made_has_no_script(planner):
    with pytest.raises(NoCall):
        check_script(planner, cell("aten::add.out"), result("backward", "passed"))


@pytest.mark.releases
@pytest.mark.parametrize("release", ["1.4.0", "1.8.1", "1.12.1", "2.1.2"])
def test_the_scripts_of_an_old_release_run_on_it(benchmark, release_python, release):
    results, draw = Record().load(release), random.Random(0)
    pairs = [(c, it) for c in results.cells for it in c.checks if not c.id.target.key.subclass]
    # A crash, and a result that depends on unset memory, may not repeat.
    steady = (CheckReason.OTHER_FORM, CheckReason.RAISED)
    passed = [pair for pair in pairs if pair[1].outcome is Outcome.PASSED]
    # An older file does not say on which input a check passed. For these, the first may have been
    # invalid, or have differed by rounding.
    passed = [(c, it) for c, it in passed if it.check != "empty" and "float16" not in c.dtype]
    failed = [pair for pair in pairs if pair[1].reason in steady]
    jobs, _ = benchmark.written(results, RECIPES, draw.sample(passed, 60) + draw.sample(failed, 60))
    assert len(jobs) > 80
    assert benchmark.misses_of(jobs, release_python(release)) == []

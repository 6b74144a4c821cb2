"""`--probe-under` on PyTorch's calls, and on operators with faults that only a transform shows."""

import json
import subprocess
import sys

import pytest

from support.runs import ROOT

OPTIONS = "--probe-key=CPU", "--probe-checks=none", "--probe-isolation=batch", "--probe-workers=1"
QUICK = "--probe-under=export,core-aten,vmap,forward-ad,double-backward"
OF_LIBRARY = "--probe-import=transformed", *OPTIONS
FAULTS = {
    "off_a_little": ("core-aten", "wrong", "other-values"),
    "wrong_in_the_tail": ("core-aten", "wrong", "other-values"),
    "wrong_for_negatives": ("core-aten", "wrong", "other-values"),
    "wrong_for_zeros": ("core-aten", "wrong", "other-values"),
    "other_dtype": ("core-aten", "wrong", "other-form"),
    "never_random": ("core-aten", "wrong", "other-values"),
    "other_distribution": ("core-aten", "wrong", "other-values"),
    "branches": ("export", "fails", "data-dependent"),
    "no_fake": ("export", "fails", "raised"),
    "aborts_when_traced": ("export", "crash", "died"),
    "mixes_samples": ("vmap", "wrong", "other-values"),
    "detaches": ("double-backward", "wrong", "other-values"),
}
CALLS = (
    "torch.fft.fft2,torch.linalg.svd,torch.special.erfinv,torch.Tensor.tolist,torch.Tensor.add_,"
    "nn.LazyLinear,torch.cat,F.dropout"
)


def under(run, op, transform):
    return run.cell(op)["under"][transform]


def endings_of(project, scripts):
    """By the runner of the benchmarks, which forks once for each script."""
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks" / "forked_scripts.py"],
        input=json.dumps([[script, 100] for script in scripts]),
        env=project.env,
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(done.stdout)


def script_of(project, results, op, transform):
    done = project.command("repro", op, "--key=CPU", f"--under={transform}", f"--results={results}")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def library(shared_project):
    run = shared_project.probe("--probe-op=transformed::*", QUICK, *OF_LIBRARY)
    shared_project.write("library.json", json.dumps(run.results))
    return run


@pytest.fixture(scope="module")
def calls(shared_project):
    run = shared_project.probe(f"--probe-op={CALLS}", "--probe-under=all", *OPTIONS)
    shared_project.write("calls.json", json.dumps(run.results))
    return run


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_only_a_transform_shows_is_found(library, name):
    transform, outcome, reason = FAULTS[name]
    found = under(library, f"transformed::{name}", transform)
    assert (found["outcome"], found["reason"]) == (outcome, reason)
    assert found["stage"] == ("run" if outcome == "wrong" else "capture")
    assert found["failed_op"] == f"transformed::{name}"
    assert library.cell(f"transformed::{name}")["status"] == "ok"


def test_the_script_of_each_fault_shows_it(library, shared_project):
    asked = [(f"transformed::{name}", FAULTS[name][0]) for name in FAULTS]
    asked += [("transformed::right", name) for name in ("vmap", "forward-ad", "double-backward")]
    scripts = [script_of(shared_project, "library.json", *it) for it in asked]
    endings = dict(zip(asked, endings_of(shared_project, scripts), strict=True))
    for (op, transform), ending in endings.items():
        outcome = under(library, op, transform)["outcome"]
        assert bool(ending) is (outcome != "passed"), (op, ending)
        assert ("signal" in ending) is (outcome == "crash"), (op, ending)
        assert (ending.get("exception") == "AssertionError") is (outcome == "wrong"), (op, ending)


def test_a_right_operator_passes_even_after_a_crash(library):
    found = library.cell("transformed::right")["under"]
    assert [it["outcome"] for it in found.values()] == ["passed"] * 5


def test_a_wider_dtype_shows_that_a_difference_is_only_rounding(library):
    assert under(library, "transformed::rounds_otherwise", "core-aten")["outcome"] == "passed"


@pytest.mark.parametrize(
    ("name", "transform"),
    [
        ("same_distribution", "core-aten"),
        ("never_a_number", "export"),
        ("never_a_number", "forward-ad"),
        ("never_a_number", "double-backward"),
    ],
)
def test_values_that_could_not_have_differed_are_not_said_to_match(library, name, transform):
    found = under(library, f"transformed::{name}", transform)
    assert (found["outcome"], found["reason"]) == ("passed", "values-unchecked")


def test_a_loop_under_vmap_is_said(library):
    found = under(library, "transformed::plain", "vmap")
    assert (found["outcome"], found["reason"]) == ("passed", "slow-fallback")
    assert found["failed_op"] == "transformed::plain"


def test_an_operator_without_a_tangent_formula_never_passes_forward_ad(library):
    assert under(library, "transformed::plain", "forward-ad")["outcome"] in ("fails", "wrong")
    assert under(library, "transformed::plain", "double-backward")["outcome"] == "passed"
    assert under(library, "transformed::no_fake", "forward-ad")["reason"] == "not-differentiable"


@pytest.mark.parametrize("op", ["torch.Tensor.add_", "torch.nn.LazyLinear", "torch.cat"])
def test_an_in_place_call_a_lazy_layer_and_a_list_pass_under_all_seven(calls, op):
    found = calls.cell(op)["under"]
    assert [it["outcome"] for it in found.values()] == ["passed"] * 7


def test_complex_results_come_back_from_onnx_as_pairs_and_are_right(calls):
    assert under(calls, "torch.fft.fft2", "onnx")["message"] == "matches eager"
    assert calls.results["environments"][0].keys() >= {"onnx", "onnxscript", "onnxruntime"}


@pytest.mark.parametrize(
    ("op", "transform", "stage", "failed_op"),
    [
        ("torch.fft.fft2", "core-aten", "decomposition", "aten::_fft_c2c"),
        ("torch.linalg.svd", "onnx", "translation", "aten::_linalg_svd"),
        ("torch.special.erfinv", "onnx", "translation", "prims::erf_inv"),
    ],
)
def test_a_failure_names_its_stage_and_operator(
    calls, shared_project, op, transform, stage, failed_op
):
    found = under(calls, op, transform)
    assert (found["outcome"], found["stage"], found["failed_op"]) == ("fails", stage, failed_op)
    [ending] = endings_of(shared_project, [script_of(shared_project, "calls.json", op, transform)])
    assert failed_op.partition("::")[2] in ending["message"]


def test_singular_vectors_may_have_other_signs(calls):
    found = calls.cell("torch.linalg.svd")["under"]
    assert {it["outcome"] for name, it in found.items() if name not in ("onnx", "core-aten")} == {
        "passed"
    }


def test_a_graph_break_is_said(calls):
    found = under(calls, "torch.Tensor.tolist", "compile")
    assert (found["outcome"], found["reason"], found["stage"]) == (
        "fails",
        "graph-break",
        "capture",
    )


def test_random_values_are_not_said_to_match(calls):
    op = "torch.nn.functional.dropout"
    assert under(calls, op, "compile")["reason"] == "values-unchecked"
    assert "reason" not in under(calls, op, "export")


def test_a_kind_of_tensor_that_is_not_taken_is_not_held_against_the_operator(project):
    keys = "--probe-key=SparseCPU,MkldnnCPU"
    run = project.probe("--probe-op=torch.relu", keys, *OPTIONS[1:], "--probe-under=all")
    assert len(run.cells) == 2
    for cell in run.cells:
        assert list(cell["under"]) == ["compile", "export"]
        found = cell["under"]["compile"]
        assert (found["outcome"], found["reason"]) == ("fails", "tensor-kind")
        assert "failed_op" not in found


def test_an_exporter_that_damages_its_process_does_not_fail_the_next_call(project):
    ops = "--probe-op=torch.sparse_csr_tensor,torch.special.bessel_y0"
    run = project.probe(ops, "--probe-under=export,vmap", *OPTIONS)
    assert under(run, "torch.sparse_csr_tensor", "export")["outcome"] == "fails"
    assert under(run, "torch.special.bessel_y0", "export")["outcome"] == "passed"
    assert under(run, "torch.special.bessel_y0", "vmap")["outcome"] == "passed"


@pytest.mark.parametrize(
    ("variables", "why"),
    [
        ({"CXX": "/no/such/compiler"}, "No working C++ compiler"),
        ({"TORCHDYNAMO_DISABLE": "1"}, "switched off"),
    ],
)
def test_without_a_compiler_or_a_package_a_transform_is_skipped(project, variables, why):
    project.write("hiding/onnxruntime.py", "raise ImportError('its library is damaged')")
    path = f"{project.folder / 'hiding'}:{project.env['PYTHONPATH']}"
    cache = str(project.folder / "cache")
    arguments = "--probe-op=torch.sin", "--probe-under=compile,onnx", *OPTIONS
    run = project.probe(*arguments, PYTHONPATH=path, TORCHINDUCTOR_CACHE_DIR=cache, **variables)
    compiled, exported = run.cell("torch.sin")["under"].values()
    assert {(it["outcome"], it["reason"]) for it in (compiled, exported)} == {
        ("skipped", "missing-tool")
    }
    assert why in compiled["message"]
    assert exported["message"] == "onnxruntime cannot be imported: its library is damaged"


@pytest.mark.releases
def test_an_old_release_says_which_transforms_it_lacks(project, release_python):
    python = f"--probe-python={release_python('1.12.1')}"
    run = project.probe("--probe-op=aten::sin", "--probe-under=all", python, *OPTIONS)
    found = run.cell("aten::sin")["under"]
    assert {found[name]["reason"] for name in ("compile", "export", "core-aten", "vmap")} == {
        "not-in-release"
    }
    assert [found[name]["outcome"] for name in ("forward-ad", "double-backward")] == ["passed"] * 2

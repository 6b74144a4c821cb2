"""A library's operators, of which tests/support/operators/shipped.py has right and faulty ones."""

import json

import pytest

RECIPES = """
- {ops: shipped::scale, checks: {reference: {function: shipped.scale_reference}}}
- {ops: shipped::cubes, checks: {reference: {function: shipped.square_reference}}}
- {ops: shipped::squares, checks: {reference: {function: shipped.broken_reference}}}
- ops: shipped::lookup
  samples: shipped.lookup_samples
  checks: {reference: {function: "shipped:lookup_reference"}}
"""
# Faults that only a reference shows, each with the check that finds it.
AGAINST_A_REFERENCE = {
    "clamps_infinities": "extremes",
    "clamps_masked": "extremes",
    "flushes": "extremes",
    "wrong_at_rank_5": "shapes",
    "wrong_for_one_tensor": "values",
}
WITH_ANOTHER_FORMULA = "adds", "is_stable", "interpolates"
RECIPES += "".join(
    f"- {{ops: shipped::{name}, checks: {{reference: {{function: shipped.{name}}}}}}}\n"
    for name in (*AGAINST_A_REFERENCE, *WITH_ANOTHER_FORMULA)
)
# What PyTorch's own two tools find, on an input with negatives that is not square or contiguous.
PEERS = """
import json, sys, torch, shipped

found = []
for name in sys.argv[1:]:
    op = getattr(torch.ops.shipped, name).default
    for tool in (torch.library.opcheck, torch.autograd.gradcheck):
        x = torch.linspace(-1, 2, 6, dtype=torch.float64).reshape(2, 3).t().requires_grad_()
        try:
            tool(op, (x,))
        except Exception:
            found.append(name)
print(json.dumps(found))
"""
FAULTS = {
    "gradient_42": ("backward", "wrong"),
    "gradient_off_a_little": ("backward", "wrong"),
    "gradient_ignores_incoming": ("backward", "wrong"),
    "gradient_loses_sign": ("backward", "wrong"),
    "gradient_only_once": ("backward", "wrong"),
    "gradient_not_traceable": ("fake", "fails"),
    "overwrites": ("schema", "wrong"),
    "aliases": ("schema", "wrong"),
    "no_fake": ("fake", "fails"),
    "fake_of_other_shape": ("fake", "wrong"),
    "fake_of_other_dtype": ("fake", "wrong"),
    "fake_of_other_strides": ("fake", "wrong"),
    "fake_reads_values": ("fake", "fails"),
}
OPTIONS = "--probe-import=shipped", "--probe-key=CPU", "--probe-isolation=batch"


@pytest.fixture(scope="module")
def run(shared_project):
    recipes = shared_project.write("r.yaml", RECIPES)
    return shared_project.probe("--probe-op=shipped::*", f"--probe-recipes={recipes}", *OPTIONS)


def checks_of(run, name):
    return run.cell(f"shipped::{name}")["checks"]


@pytest.mark.parametrize("name", ["right", "rounds_inside", "computes_in_float32"])
def test_a_right_operator_fails_nothing_and_is_not_called_right_without_a_reference(run, name):
    checks = checks_of(run, name)
    assert {it["outcome"] for it in checks.values()} <= {"passed", "skipped"}
    assert [checks[it]["outcome"] for it in ("values", "backward", "schema", "fake")] == [
        "passed"
    ] * 4
    assert "independent" not in checks["values"]


@pytest.mark.parametrize(("name", "expected"), FAULTS.items())
def test_a_fault_is_found_with_no_recipe(run, name, expected):
    check, outcome = expected
    assert checks_of(run, name)[check]["outcome"] == outcome


def test_these_are_the_faults_that_opcheck_and_gradcheck_find(shared_project):
    peers = shared_project.python(shared_project.write("peers.py", PEERS), "right", *FAULTS)
    assert set(json.loads(peers.stdout.splitlines()[-1])) == set(FAULTS), peers.stderr


def test_a_long_tensor_is_held_against_its_elements_alone(run):
    found = checks_of(run, "wrong_when_long")["large"]
    assert (found["outcome"], found["reference"]) == ("wrong", "elements-alone")


@pytest.mark.parametrize("name", ["attends", "sums_channels"])
def test_an_operator_that_mixes_a_middle_dimension_is_not_held_against_single_elements(run, name):
    assert [checks_of(run, name)[it]["outcome"] for it in ("shapes", "large")] == ["passed"] * 2


@pytest.mark.parametrize("name", ["for_inference", "silently_detaches"])
def test_an_operator_without_a_backward_pass_is_for_inference(run, name):
    assert checks_of(run, name)["backward"]["reason"] == "for-inference"
    row = next(line for line in run.output.splitlines() if line.startswith(f"shipped::{name} "))
    assert "partial" not in row


def test_a_python_function_is_an_independent_reference(run):
    assert checks_of(run, "cubes")["values"]["outcome"] == "wrong"
    scale = checks_of(run, "scale")
    assert scale["values"]["independent"]
    assert (scale["options"]["outcome"], scale["options"]["arguments"]) == ("wrong", ["flip=True"])


@pytest.mark.parametrize(("name", "check"), AGAINST_A_REFERENCE.items())
def test_a_fault_at_a_rare_input_is_found_and_its_script_shows_it(shared_project, run, name, check):
    found = checks_of(run, name)[check]
    assert (found["outcome"], found["reference"]) == ("wrong", "function")
    options = "--key=CPU", f"--check={check}", "--import=shipped", "--recipes=r.yaml"
    script = shared_project.command("repro", f"shipped::{name}", *options)
    assert "AssertionError" in shared_project.python("-c", script.stdout).stderr, script.stderr


@pytest.mark.parametrize("name", WITH_ANOTHER_FORMULA)
def test_another_formula_than_that_of_the_reference_is_no_fault(run, name):
    checks = checks_of(run, name)
    assert [checks[it]["outcome"] for it in ("values", "shapes", "extremes")] == ["passed"] * 3


def test_a_reference_that_raises_is_not_passed_over_in_silence(run):
    found = checks_of(run, "squares")["values"]
    assert "shipped.broken_reference raised ValueError: not written yet" in found["message"]
    assert "independent" not in found


def test_samples_make_the_call_and_each_is_checked(shared_project, run):
    found = checks_of(run, "lookup")["values"]
    assert (found["outcome"], found["arguments"]) == ("wrong", ["sample 2"])
    options = "--key=CPU", "--check=values", "--import=shipped", "--recipes=r.yaml"
    script = shared_project.command("repro", "shipped::lookup", *options)
    assert "[8, 1, 1]" in script.stdout, script.stderr
    assert "AssertionError" in shared_project.python("-c", script.stdout).stderr


@pytest.mark.parametrize(
    ("recipe", "said"),
    [
        ("samples: shipped.no_such", "shipped.no_such, which cannot be imported"),
        ("checks: {reference: {function: nowhere.f}}", "nowhere.f, which cannot be imported"),
        ("samples: shipped.too_few_arguments", "for shipped::lookup lacks 'rows'"),
        ("samples: shipped.broken_reference", "shipped.broken_reference() raised TypeError"),
        ("samples: lookup_samples", "expected a function with its module"),
    ],
)
def test_a_function_that_cannot_serve_stops_the_run(project, recipe, said):
    path = project.write("r.yaml", f"- ops: shipped::lookup\n  {recipe}")
    run = project.probe("--probe-op=shipped::lookup", f"--probe-recipes={path}", *OPTIONS)
    assert said in " ".join(run.output.split())
    assert run.code == 4

"""Real runs with `--probe-under`: its outputs, its rules, a baseline, and resuming."""

import json
from xml.etree import ElementTree

import pytest


def test_a_transform_is_shown_everywhere_and_a_run_with_others_does_not_resume(project):
    project.write("m.yaml", "{operators: [histc, nonzero], keys: CPU, checks: none, under: onnx}")
    run = project.probe("--probe-spec=m.yaml", "--probe-under=vmap", "--junitxml=j.xml", "-n", "1")
    assert run.code == 0, run.output
    assert list(run.cell("aten::histc")["under"]) == ["vmap"]
    assert "slow fallback" in run.output
    markdown = (project.folder / "probe-report/matrix.md").read_text()
    assert "slow fallback (aten::histc)" in markdown
    cases = ElementTree.parse(project.folder / "j.xml").iter("testcase")
    (case,) = [it for it in cases if it.get("name").startswith("nonzero")]
    properties = {it.get("name"): it.get("value") for it in case.iter("property")}
    assert properties["under.vmap"] == "fails"
    assert properties["under.vmap.failed_op"] == "aten::nonzero"

    process = project.start("--probe-spec=m.yaml", "--probe-under=none", "--probe-resume")
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 4
    assert "--probe-under=vmap, and this run has --probe-under=none" in output


def test_a_rule_and_a_baseline_fail_the_cell(project):
    project.write("m.yaml", "{operators: nonzero, keys: CPU, under: vmap, expect: {under: vmap}}")
    options = "--probe-spec=m.yaml", "--probe-checks=none"
    run = project.probe(*options)
    assert (run.code, "expected vmap to be passed" in run.output) == (1, True), run.output

    run.cells[0]["under"] = {"export": {"outcome": "passed"}, "vmap": {"outcome": "passed"}}
    project.write("baseline.json", json.dumps(run.results))
    project.write("m.yaml", "{operators: nonzero, keys: CPU, under: vmap}")
    run = project.probe(*options, "--probe-baseline=baseline.json")
    assert run.code == 1
    assert "regression from baseline.json: under vmap, passes in torch" in run.output
    assert "warning: Tried under export in baseline.json, but not in this run" in run.output


def test_workers_share_the_cells_of_one_operator(project):
    project.write(
        "marked.py",
        """
        import os, torch

        @torch.library.custom_op("marked::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            with open(f"{os.environ['MARKS']}/{os.environ['WORKER']}", "a"):
                return x * 2

        twice.register_fake(torch.empty_like)
        os.environ.setdefault("WORKER", str(os.getpid()))
        """,
    )
    marks = project.folder / "marks"
    marks.mkdir()
    cells = "--probe-op=marked::twice", "--probe-key=CPU", "--probe-dtype=float32,float64"
    options = "--probe-import=marked", "--probe-checks=none", "--probe-workers=2"
    run = project.probe(*cells, *options, "--probe-under=export", MARKS=str(marks))
    assert [cell["under"]["export"]["outcome"] for cell in run.cells] == ["passed", "passed"]
    assert len(list(marks.iterdir())) == 2


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--probe-under=onx", "--probe-under: unknown transform 'onx'; did you mean onnx?"),
        ("--probe-checks=vmap", "'vmap' is a transform, not a check; name it in --probe-under"),
    ],
)
def test_a_mistake_is_a_usage_error(project, option, cause):
    run = project.probe(option)
    assert (run.code, cause in run.output) == (4, True), run.output

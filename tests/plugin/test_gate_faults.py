"""Faults of the kinds that kernel libraries report, written without knowing the gate's trials."""

import json

CELLS = ("--probe-import=reported_ops", "--probe-op=reported::*", "--probe-key=CPU")
OPTIONS = ("--probe-dtype=float32,float16", "--probe-isolation=batch", "--probe-baseline=b.json")


def test_each_of_twenty_faults_is_a_regression_and_a_second_run_has_none(project):
    first = project.probe(*CELLS, *OPTIONS, "--probe-update")
    operators = {cell["op"] for cell in first.cells}
    assert len(operators) == 20
    assert project.probe(*CELLS, *OPTIONS, ATEN_CPU_CAPABILITY="default").code == 0
    assert project.probe(*CELLS, *OPTIONS, EDITED="1").code == 1
    found = json.loads((project.folder / "probe-report/diff.json").read_text())
    assert {entry["op"] for entry in found["regressions"]} == operators

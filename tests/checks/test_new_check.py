"""A check is one file. These tests add such files to a copy of the package."""

import os
import re
import shutil

import pytest

from support.runs import OPERATORS, ROOT, Project

PATIENT = """
from probe_matrix.checks.definition import CheckDefinition
from probe_matrix.checks.trial import LARGE, Trial


class Long(CheckDefinition):
    name = "{name}"
    place = 900
    inputs = "long tensors"
    trials = (Trial(shape=LARGE),)
    time_limit = {time_limit}


CHECK = Long()
"""
OPS = """
import time
import torch

library = torch.library.Library("mine", "DEF")
library.define("shy(Tensor x) -> Tensor")
library.define("slow(Tensor x) -> Tensor")
library.impl("shy", lambda x: x + torch.is_inference_mode_enabled(), "CPU")


def slow(x):
    if len(x) == 9 and x.dtype == torch.float32 and not slept:
        slept.append(time.sleep(3))
    return x * 2


slept = []
library.impl("slow", slow, "CPU")
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its package has the check of docs/contributing.md, and two that differ in their patience."""
    copy = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "harness", copy / "harness")
    for name in ("probes", "matrices", "reports", "pyproject.toml"):
        (copy / name).symlink_to(ROOT / name)
    page = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    example = re.search(r"## Add a check\n.*?```python\n(# (\S+)\n.*?)```", page, re.DOTALL)
    (copy / example[2]).write_text(example[1])
    for name, time_limit in (("hasty", 1), ("patient", 60)):
        text = PATIENT.format(name=name, time_limit=time_limit)
        (copy / example[2]).with_name(f"{name}.py").write_text(text)
    made = Project(tmp_path_factory.mktemp("project"))
    made.env["PYTHONPATH"] = os.pathsep.join(map(str, (OPERATORS, copy / "harness", made.folder)))
    made.write("mine.py", OPS)
    return made


def test_the_documented_check_finds_a_fault_and_reaches_the_tables_and_repro(project):
    ops = "--probe-op=mine::shy,aten::sin,Tensor.__iadd__,Tensor.__setitem__,nn.Linear"
    run = project.probe(ops, "--probe-key=CPU", "--probe-import=mine")
    outcomes = {cell["op"]: cell["checks"]["inference-mode"]["outcome"] for cell in run.cells}
    assert outcomes.pop("mine::shy") == "wrong"
    assert len(outcomes) >= 4
    assert set(outcomes.values()) == {"passed"}
    assert re.search(r"mine::shy.*wrong result on .*inference", run.output)

    options = "--key=CPU", "--check=inference-mode", "--results=probe-report"
    script = project.command("repro", "mine::shy", *options)
    assert "torch.inference_mode()" in script.stdout, script.stderr
    assert "are not close" in project.python("-c", script.stdout).stderr


@pytest.mark.parametrize(("check", "reason"), [("hasty", "hang"), ("patient", None)])
def test_a_check_has_a_time_limit_of_its_own(project, check, reason):
    options = "--probe-key=CPU", "--probe-import=mine", "--probe-timeout=1"
    run = project.probe("--probe-op=mine::slow", f"--probe-checks={check}", *options)
    found = run.cell("mine::slow")["checks"][check]
    assert (found["outcome"], found.get("reason")) == ("crash" if reason else "passed", reason)

"""The page of a real run: after a regression, and when its own error is pasted into it."""

import json

import pytest

pytestmark = pytest.mark.browser

CELLS = "--probe-op=aten::add_.Tensor,aten::relu", "--probe-key=CPU,QuantizedCPU"
LIBRARY = """
import torch

@torch.library.custom_op("mine::picky", mutates_args=())
def picky(x: torch.Tensor) -> torch.Tensor:
    if x.dtype == torch.float16:
        raise RuntimeError("the moon is in the wrong phase for this")
    return x.clone()
"""


def page_of(project):
    return project.folder / "probe-report" / "index.html"


def test_a_regression_has_its_operator_key_statuses_and_a_marked_cell(visitor, project):
    before = project.probe(*CELLS, "--probe-checks=none").results
    for cell in before["cells"]:
        cell.update(status="ok", failed_op=None, failed_key=None, exception=None, message=None)
    project.write("old.json", json.dumps(before))
    assert project.probe(*CELLS, "--probe-checks=none", "--probe-baseline=old.json").code == 1
    page = visitor.open(page_of(project))
    (line,) = visitor.texts("#alert li li")
    assert line.startswith("aten::add_.Tensor on QuantizedCPU quint8")
    assert line.endswith(": ok → no-kernel in aten::add.out")
    (marked,) = visitor.values("#grid .regressed", "title")
    assert "a regression, was ok: aten::add_.Tensor on QuantizedCPU/quint8" in marked
    page.click("#alert a")
    assert "Could not run 'aten::add.out'" in visitor.text("#cell .output")


def test_its_own_error_leads_to_its_cells(visitor, project):
    failed = project.probe(*CELLS, "--probe-checks=none").cell("aten::add_.Tensor", "QuantizedCPU")
    page = visitor.open(page_of(project))
    visitor.paste(f"{failed['exception']}: {failed['message']}")
    assert visitor.texts("#own-cells a") == ["aten::add_.Tensor on QuantizedCPU/quint8"]
    assert "no cell for it" not in visitor.text("#pasted")
    assert "FloatFunctional" in visitor.text("#pasted .remedies")
    page.click("#own-cells a")
    assert visitor.text("#cell-title") == "aten::add_.Tensor"


def test_so_does_an_error_that_no_rule_knows(visitor, project):
    project.write("mine.py", LIBRARY)
    options = "--probe-import=mine", "--probe-op=mine::*", "--probe-key=CPU", "--probe-checks=none"
    project.probe(*options, "--probe-dtype=float32,float16")
    page = visitor.open(page_of(project))
    visitor.paste("RuntimeError: the moon is in the wrong phase for this")
    assert visitor.texts("#own-cells a") == ["mine::picky on CPU/float16"]
    assert "moon" not in page.url

"""`show`, `support` and the site say the same of the transforms in the shipped record."""

import json
from dataclasses import replace

import pytest

from probe_matrix import support
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.transforms import Transform
from probe_matrix.lookup.transformed import words
from probe_matrix.store.record import Record
from support.pages import build_site
from support.results import command

RELEASE = "2.14.1"


@pytest.fixture(scope="module")
def recorded():
    record = Record()
    calls = list(filter(is_python_call, record.operators(RELEASE)))
    return record.file(RELEASE).read(calls, ["CPU"])


def failing_under(recorded, transform):
    tried = ((cell, cell.result_under(transform)) for cell in recorded.cells)
    return [cell for cell, result in tried if result and result.failed]


def shown(capsys, *arguments):
    code, out, err = command(capsys, "show", *arguments)
    assert (code, err) == (0, "")
    return out


def test_a_list_finds_the_release_that_has_transforms(recorded, capsys):
    asked = "--under=onnx", "--outcome=failed", "--dtype=float16", "--json"
    expected = {it.op for it in failing_under(recorded, "onnx") if it.dtype == "float16"}
    assert {it["op"] for it in json.loads(shown(capsys, *asked))["cells"]} == expected != set()
    text = " ".join(shown(capsys, "--under=onnx", "--torch=2.12").split())
    assert "Ask with --torch 2.16." in text


def test_an_overload_leads_to_its_call_and_support_agrees(recorded, capsys):
    (cell,) = [it for it in recorded.cells if (it.op, it.dtype) == ("torch.fft.fft2", "float32")]
    result = cell.result_under("onnx")
    text = " ".join(shown(capsys, "aten::fft_fft2", "--under=onnx", "--dtype=float32").split())
    assert "torch.fft.fft2 key dtype releases onnx" in text
    assert f"2.12 not probed 2.13-2.16 {words(result)}" in text
    history = support("torch.fft.fft2", "CPU", "float32")[0]
    assert history.result_under("onnx", "2.14") == result
    assert history.result_under("onnx", "2.12") is None


@pytest.mark.browser
def test_the_site_has_the_words_of_each_kind_of_result(visitor, recorded, tmp_path):
    usual = [it for it in recorded.cells if it.dtype == "float32"]
    examples = {(it.transform, words(it)): cell for cell in usual for it in cell.under}
    cells = sorted(set(examples.values()), key=lambda cell: cell.op)
    schemas = {recorded.environments[0].id: Record().schemas(RELEASE)}
    page = visitor.open(build_site(tmp_path, replace(recorded, cells=cells, schemas=schemas)))
    visitor.choose("Transform", "all")
    visitor.show_all_rows()
    labels = set(visitor.values("#grid .mark", "title"))
    assert {transform for transform, _ in examples} == set(Transform)
    for (transform, text), cell in examples.items():
        assert f"{text}: {cell.op} under {transform} on CPU/float32, torch 2.14" in labels

    op = examples[Transform.ONNX, "fails"].op
    page.get_by_role("link", name=f"fails: {op} under onnx", exact=False).click()
    assert recorded.environments[0].onnxruntime in visitor.text("[data-transform=onnx] .facts")
    page.click("[data-transform=onnx] summary")
    assert "torch.onnx.export" in page.text_content("[data-transform=onnx] details pre")

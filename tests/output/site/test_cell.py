"""A cell's panel, reached by a click, a link or a pasted error."""

import shutil

import pytest

from probe_matrix.diagnose.explain import explain
from probe_matrix.store.record import Record
from support.explain import CASES
from support.pages import build_site
from support.results import cell, results

pytestmark = pytest.mark.browser


def recorded(part, op, key, dtype):
    return next(it for it in part.cells if (it.op, it.key, it.dtype) == (op, key, dtype))


def test_a_cell_opens_to_its_error_evidence_remedy_and_script(visitor, index, slices):
    page = visitor.open(index)
    page.get_by_role("link", name="aten::add_.Tensor on QuantizedCPU/quint8").click()
    found = recorded(slices["2.14"], "aten::add_.Tensor", "QuantizedCPU", "quint8")
    assert visitor.texts("#cell .output")[0] == f"{found.exception}: {found.message}"
    facts = dict(zip(visitor.texts("#cell dt"), visitor.texts("#cell dd"), strict=True))
    assert facts["Failed in"].startswith("aten::add.out on QuantizedCPU")
    assert facts["Instead"] == "quantized::add runs here."
    assert facts["Evidence"].startswith("Executed")
    assert slices["2.14"].environments[0].platform in facts["Machine"]
    assert "FloatFunctional()" in visitor.text("#cell .remedies")
    assert "torch.ops.aten.add_.Tensor(x, other)" in visitor.text("#script")
    page.go_back()
    assert not page.is_visible("#cell")
    page.go_forward()
    assert visitor.text("#cell-title") == "aten::add_.Tensor"


def test_a_deep_link_opens_a_release_and_the_strip_leads_to_the_others(visitor, index):
    page = visitor.open(index, "op=aten::silu&on=CPU/float16&in=1.9")
    assert "not implemented for 'Half'" in visitor.text("#cell .output")
    assert any(it.startswith("2.6 ok, ") for it in visitor.texts("#ranges span"))
    assert 'pip install --upgrade "torch>=2.6.0"' in visitor.text("#cell .remedies")
    assert "torch.ops.aten.silu(self=x" in visitor.text("#script")
    page.locator(".strip a").last.click()
    assert visitor.values(".verdict .mark", "data-mark")[0] in ("runs", "partly")
    assert "torch.ops.aten.silu.default(x" in visitor.text("#script")
    assert visitor.texts("#cell .remedies") == []


def test_a_cell_that_was_not_run_says_so(visitor, tmp_path):
    derived = cell("aten::q_scale", "no-kernel", "CUDA", evidence="dispatcher")
    index = build_site(tmp_path, results("2.6.0", derived, patterns=["aten::*"]))
    visitor.open(index, "op=aten::q_scale&on=CUDA")
    assert "no-kernel (dispatcher)" in visitor.text(".verdict")
    assert "Not executed" in visitor.text("#cell .facts")
    assert "This call was not made" in visitor.text("#script")


def test_a_removed_operator_names_its_last_release(visitor, index, slices):
    visitor.open(index, "op=aten::eig&on=CPU")
    assert visitor.texts(".verdict .mark") == ["Absent"]
    last = slices["1.9"].environments[0].release
    assert f'pip install "torch=={last}"' in visitor.text("#cell .remedies")


def test_the_quantized_equivalent_is_the_one_that_explain_names(visitor, index, slices, tmp_path):
    record = Record(tmp_path)
    for part in slices.values():
        record.store(part)
    message = recorded(slices["2.14"], "aten::softmax.int", "QuantizedCPU", "quint8").message
    visitor.open(index)
    visitor.paste(message)
    codes = [remedy.code.rstrip() for remedy in explain(message, record=record)[0].remedies]
    assert visitor.texts("#cell .remedies pre") == codes
    assert any("torch.ops.quantized.softmax(qx, dim" in code for code in codes)


@pytest.mark.parametrize(
    ("release", "op", "key", "dtype", "landing"),
    [
        ("2.6", "aten::add_.Tensor", "QuantizedCPU", "quint8", ("aten::add.out", "2.14")),
        ("1.9", "aten::silu", "CPU", "float16", ("aten::silu", "1.9")),
    ],
)
def test_a_pasted_error_lands_on_its_cell(visitor, index, slices, release, op, key, dtype, landing):
    page = visitor.open(index)
    message = recorded(slices[release], op, key, dtype).message
    text = f'Traceback (most recent call last):\n  File "/home/ada/a.py", line 3\nError: {message}'
    page.evaluate("(text) => navigator.clipboard.writeText(text)", text)
    page.press("#search", "ControlOrMeta+v")
    page.wait_for_selector("#cell .remedies")
    assert page.url.endswith(f"op={landing[0]}&on={key}/{dtype}&in={landing[1]}")
    assert "ada" not in page.url.partition("#")[2]
    page.go_back()
    assert (page.is_visible("#cell"), visitor.text("#pasted")) == (False, "")


def test_the_page_reads_the_cases_of_explain_as_the_command_does(visitor, tmp_path):
    visitor.open(build_site(tmp_path, results("2.6.0", cell("a::unrelated"))))
    for case in (it for it in CASES if " " in it["text"]):
        expected = explain(case["text"], record=Record(tmp_path))
        visitor.page.evaluate("document.querySelector('#pasted button')?.click()")
        visitor.paste(case["text"])
        shown = [visitor.values(f"#pasted [data-{it}]", f"data-{it}") for it in ("cause", "remedy")]
        assert shown == [
            [cause.id for each in expected for cause in each.causes],
            [remedy.id for each in expected for remedy in each.remedies],
        ], case["name"]


def test_an_operator_s_name_alone_is_a_search_although_jagged_tensors_raise_it(visitor, tmp_path):
    page = visitor.open(build_site(tmp_path, results("2.6.0", cell("aten::cumsum"), cell())))
    page.evaluate("navigator.clipboard.writeText('aten.cumsum.default')")
    page.press("#search", "ControlOrMeta+v")
    visitor.settle()
    assert visitor.text("#pasted") == ""
    assert "aten::cumsum" in visitor.text("#grid")
    assert "aten::add" not in visitor.text("#grid")


def test_a_runs_page_stands_alone_and_its_script_fails_as_the_cell_did(visitor, project):
    run = project.probe()
    alone = project.folder / "elsewhere" / "page.html"
    alone.parent.mkdir()
    shutil.move(project.folder / "probe-report" / "index.html", alone)
    page = visitor.open(alone, "op=aten::add_.Tensor&on=QuantizedCPU")
    page.get_by_role("button", name="Copy the script").click()
    page.get_by_text("Copied").wait_for()
    script = project.write("copied.py", page.evaluate("navigator.clipboard.readText()"))
    error = run.cell("aten::add_.Tensor", "QuantizedCPU")["message"].partition(". ")[0]
    assert error in project.python(script).stderr
    assert len(visitor.marks()) * 4 == len(run.cells)
    assert len(visitor.requests) == 1


def test_a_missing_shard_is_reported_in_the_page(visitor, tmp_path):
    index = build_site(tmp_path, results("2.6.0", cell()))
    shutil.rmtree(index.parent / "data")
    visitor.open(index, "op=aten::add.Tensor&on=CPU")
    assert "Could not load data/" in visitor.text("#cell [role=alert]")
    assert "ERR_FILE_NOT_FOUND" in visitor.complaints.pop()


def test_a_log_without_such_an_error_is_not_searched_for_or_put_in_the_url(visitor, index):
    page = visitor.open(index)
    visitor.paste('  File "/home/ada/a.py", line 3\nZeroDivisionError: division by zero')
    assert "No error that this page knows" in visitor.text("#pasted")
    assert page.url.partition("#")[2] == ""

"""The view of wrong results and crashes."""

import re
import shlex

import pytest

from probe_matrix.core.outcomes import Difference
from probe_matrix.core.results import Device
from probe_matrix.output.site.page import single_page
from probe_matrix.store.record import Record
from support.pages import build_site, checks
from support.results import cell, command, result, results, right
from support.under import tried

pytestmark = pytest.mark.browser

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}#&op=%"
FINDINGS = "view=findings"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A site of some operators of the newest release, which go wrong in every way."""
    record = Record()
    wanted = re.compile(
        r"\w+::(matrix_exp|mean|hardtanh|_neg_view_copy|full|conv1d_dynamic|angle)\b"
    )
    found = record.file("latest").read(list(filter(wanted.match, record.operators("latest"))))
    return build_site(tmp_path_factory.mktemp("findings"), found, suffix=".jsonl.xz")


def test_the_view_has_the_rows_that_the_command_prints(visitor, recorded, capsys):
    _, printed, _ = command(capsys, "findings", recorded.parent.parent / "results-0.jsonl.xz")
    visitor.open(recorded).get_by_role("link", name="Findings").click()
    assert visitor.text("#findings h1") == printed.splitlines()[0].removeprefix("# ")
    assert visitor.texts("#findings h2") == re.findall(r"(?m)^## (.*)", printed)
    calls = re.findall(r"`probe-matrix repro (\S+) .*` \|", printed)
    assert [it["op"] for it in visitor.downloaded_json()["findings"]] == calls


def test_each_row_opens_the_cell_that_has_its_fault(visitor, recorded):
    visitor.open(recorded, FINDINGS)
    links, said = visitor.values(".findings a", "href"), visitor.texts(".findings .what")
    assert len(links) > 5
    for link, words in zip(links, said, strict=True):
        visitor.open(recorded, link.partition("#")[2])
        assert re.sub(r"^(with|in) .*?: ", "", words)[:40] in visitor.text("#cell"), link


def test_the_newest_checked_release_is_listed_with_what_that_leaves_out(visitor, tmp_path):
    wrong = cell("a::wrong", checks=checks(values="wrong"))
    checked = results("2.5.1", wrong, cell("a::unchecked"), partial=True)
    unchecked = results("2.6.0", cell("a::wrong", "crash"))
    visitor.open(build_site(tmp_path, results("2.4.1", wrong), checked, unchecked), FINDINGS)
    assert visitor.text("#findings h1") == "Wrong results and crashes in torch 2.5.1"
    assert visitor.texts("#findings .notice") == [
        "No result was checked for 1 call that ran.",
        "The run stopped before its end.",
        "The results of torch 2.6.0 are not listed.",
    ]


def test_a_row_has_its_size_and_the_sites_releases_that_have_it(visitor, tmp_path):
    wrong = result("values", "wrong", "result has other values", "other-values")
    wrong = wrong._replace(difference=Difference(2, 81, 0.5, 1.0, 1.5))
    found = {"2.4.1": right(), "2.5.1": wrong, "2.6.0": wrong}
    parts = [results(name, cell("a::f", checks=(it,))) for name, it in found.items()]
    visitor.open(build_site(tmp_path, *parts), FINDINGS)
    assert visitor.texts(".size") == ["2 of 81 elements, by up to 0.5"]
    assert visitor.texts(".releases") == [
        "In 2.5.1 to 2.6.0. Not in 2.4.1. Not checked in newer releases."
    ]


def test_a_wrong_result_under_a_transform_is_a_finding(visitor, tmp_path):
    wrong = tried("onnx", "wrong", "other-values", message="2 of 81 differ")
    fates = {"2.4.1": tried("onnx"), "2.5.1": tried("onnx", "passed", "values-unchecked")}
    parts = [results(name, cell("torch.f", under=(it,))) for name, it in fates.items()]
    parts.append(results("2.6.0", cell("torch.f", under=(wrong,))))
    visitor.open(build_site(tmp_path, *parts), FINDINGS)
    assert visitor.texts(".what") == ["under onnx: 2 of 81 differ"]
    assert visitor.text(".releases").startswith("In 2.6.0. Not in 2.4.1. Not checked in 2.5.1")
    visitor.open_all(".findings details")
    assert visitor.texts(".findings pre")[-1].endswith("--torch 2.6.0 --under onnx")


def test_what_was_not_checked_does_not_pass_for_a_clean_result(visitor, tmp_path):
    visitor.open(build_site(tmp_path, results("2.6.0", cell())), FINDINGS)
    assert visitor.texts("#findings .notice") == ["No result was checked for 1 call that ran."]
    run = results("2.6.0", cell(checks=(right(),)), cell(status="registered", key="CUDA"))
    (tmp_path / "other").mkdir()
    visitor.open(build_site(tmp_path / "other", run), f"{FINDINGS}&key=CUDA")
    assert "no result on CUDA was checked" in visitor.text("#findings .notice")


def test_text_stays_text(visitor, tmp_path):
    op = f"a::{MARKUP}"
    wrong = cell(op, key=MARKUP, checks=checks(values=("wrong", MARKUP)))
    run = results(f"2.6.0{MARKUP}", wrong, devices=(Device("cuda", MARKUP),))
    page = visitor.open(build_site(tmp_path, run), FINDINGS)
    assert visitor.texts(".findings a, .findings p") == [op, MARKUP, MARKUP]
    visitor.open_all(".findings details")
    assert shlex.split(visitor.texts(".findings pre")[-1])[2:5] == [op, "--key", MARKUP]
    assert MARKUP in visitor.text("#findings h1")
    assert page.locator("img").count() == 0
    page.click(".findings a")
    assert visitor.texts("#checks .message") == [MARKUP]


def test_a_runs_single_page_has_its_findings_too(visitor, tmp_path):
    page = single_page(results("2.6.0", cell(status="crash", message="killed by SIGSEGV")))
    (tmp_path / "index.html").write_text(page, "utf-8")
    visitor.open(tmp_path / "index.html", FINDINGS)
    assert visitor.texts(".what") == ["killed by SIGSEGV"]
    assert len(visitor.requests) == 1

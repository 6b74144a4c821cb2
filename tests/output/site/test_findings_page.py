"""findings.html, which a published site has beside its index."""

import re
import shlex

import pytest

from probe_matrix.core.outcomes import Difference
from probe_matrix.core.results import Device, Results
from probe_matrix.output.site.page import single_page
from probe_matrix.store.record import Record
from support.pages import build_site, checks
from support.results import cell, command, result, results, right

pytestmark = pytest.mark.browser

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}#&op=%"


def findings_of(index):
    return index.with_name("findings.html")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A site of some operators of the newest release, which go wrong in every way."""
    file = Record().file("latest")
    wanted = re.compile(r"aten::(matrix_exp|mean|hardtanh|_neg_view_copy|full|_add_relu)\b")
    found = file.read(list(filter(wanted.match, file.operators())))
    return build_site(tmp_path_factory.mktemp("findings"), found, suffix=".jsonl.xz")


def test_the_page_has_the_rows_that_the_command_prints(visitor, recorded, capsys):
    _, printed, _ = command(capsys, "findings", recorded.parent.parent / "results-0.jsonl.xz")
    page = visitor.open(recorded)
    page.get_by_role("link", name="Findings").click()
    page.wait_for_url("**/findings.html")
    assert visitor.text("h1") == printed.splitlines()[0].removeprefix("# ")
    assert page.locator("table").count() == 3
    assert visitor.texts("td code") == re.findall(r"`(probe-matrix repro .*)` \|", printed)
    page.get_by_role("link", name="Overview").click()
    page.wait_for_selector("#overview:not([hidden])")


def test_each_row_opens_the_cell_that_has_its_fault(visitor, recorded):
    visitor.open(findings_of(recorded))
    links, said = visitor.values("tbody a", "href"), visitor.texts("td .what")
    assert len(links) > 5
    for link, words in zip(links, said, strict=True):
        visitor.open(recorded, link.partition("#")[2])
        assert re.sub(r"^(with|in) .*?: ", "", words) in visitor.text("#cell"), link


def test_the_newest_checked_release_is_listed_with_what_that_leaves_out(visitor, tmp_path):
    wrong = cell("a::wrong", checks=checks(values="wrong"))
    checked = results("2.5.1", wrong, cell("a::unchecked"), partial=True)
    unchecked = results("2.6.0", cell("a::wrong", "crash"))
    visitor.open(findings_of(build_site(tmp_path, results("2.4.1", wrong), checked, unchecked)))
    assert visitor.text("h1") == "Wrong results and crashes in torch 2.5.1"
    assert visitor.texts(".notice") == [
        "No result was checked for 1 call that ran.",
        "The run stopped before its end.",
        "The results of torch 2.6.0 are not listed.",
    ]
    assert visitor.texts("td code") == [
        "probe-matrix repro a::wrong --key CPU --check values --results RESULTS"
    ]


def test_a_row_has_its_size_and_the_sites_releases_that_have_it(visitor, tmp_path):
    wrong = result("values", "wrong", "result has other values", "other-values")
    wrong = wrong._replace(difference=Difference(2, 81, 0.5, 1.0, 1.5))
    found = {"2.4.1": right(), "2.5.1": wrong, "2.6.0": wrong}
    parts = [results(name, cell("a::f", checks=(it,))) for name, it in found.items()]
    visitor.open(findings_of(build_site(tmp_path, *parts)))
    assert visitor.texts(".size") == ["2 of 81 elements, by up to 0.5"]
    assert visitor.texts(".releases") == [
        "In 2.5.1 to 2.6.0. Not in 2.4.1. Not checked in newer releases."
    ]


def test_without_checks_it_does_not_pass_for_a_clean_result(visitor, tmp_path):
    visitor.open(findings_of(build_site(tmp_path, results("2.6.0", cell()))))
    assert visitor.texts(".notice") == ["No result was checked for 1 call that ran."]


def test_text_stays_text(visitor, tmp_path):
    op = f"a::{MARKUP}"
    wrong = cell(op, key=MARKUP, checks=checks(values=("wrong", MARKUP)))
    run = results(f"2.6.0{MARKUP}", wrong, devices=(Device("cuda", MARKUP),))
    page = visitor.open(findings_of(build_site(tmp_path, run)))
    assert visitor.texts("tbody th a, td p") == [op, MARKUP, MARKUP]
    assert shlex.split(visitor.text("td code"))[2:5] == [op, "--key", MARKUP]
    assert MARKUP in visitor.text("h1")
    assert MARKUP in visitor.text("footer")
    assert page.locator("img, script").count() == 0
    page.click("tbody a")
    page.wait_for_selector("#checks .message")
    assert visitor.texts("#checks .message") == [MARKUP]


@pytest.mark.parametrize(("scheme", "width"), [("light", 1440), ("dark", 360)])
def test_axe_finds_no_violation_and_the_page_fits_the_screen(visitor, recorded, scheme, width):
    from axe_playwright_python.sync_playwright import Axe

    visitor.page.emulate_media(color_scheme=scheme)
    visitor.page.set_viewport_size({"width": width, "height": 800})
    page = visitor.open(findings_of(recorded))
    assert Axe().run(page).response["violations"] == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_runs_single_page_links_to_no_file_that_it_lacks(visitor, tmp_path):
    (tmp_path / "index.html").write_text(single_page(results("2.6.0", cell())), "utf-8")
    visitor.open(tmp_path / "index.html")
    assert visitor.texts("nav a") == ["Matrix", "Compare", "Overview"]


def test_a_rebuild_without_results_leaves_no_outdated_findings(tmp_path):
    assert findings_of(build_site(tmp_path, results("2.6.0", cell(status="crash")))).exists()
    assert not findings_of(build_site(tmp_path, Results([], []))).exists()

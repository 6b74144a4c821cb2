"""Names and messages come from results files, which may come from anywhere."""

import ast
import shlex
from urllib.parse import quote
from xml.etree import ElementTree

import pytest

from probe_matrix.core.results import Device
from probe_matrix.output.site.page import single_page
from support.pages import build_site, checks
from support.results import cell, results, side_by_side

MARKUP = "</script><!--<script>alert(1)</script><img src=x onerror=alert(2)>]]>&amp;{{7*7}}"
MESSAGE = f"=HYPERLINK(\"x\"),'{MARKUP}'\n\x00\x1b\u2028\U0001f600"
OPS = [f"a::{MARKUP}", "=cmd|x::y", "__proto__", "a::b\nimport os", "@a::[*#&=%"]


def run(torch, status):
    more = {"message": MESSAGE, "stderr": MARKUP, "warnings": (MARKUP,), "exception": "+1"}
    cells = [cell(op, status, key, **more) for op in OPS for key in ("CPU", MARKUP)]
    return results(torch, *cells, patterns=["*"], devices=(Device("cuda", MARKUP),))


RUNS = run("2.5.1", "ok"), run(f"2.6.0{MARKUP}", "refused")


@pytest.fixture(params=["site", "single page"])
def hostile(request, tmp_path):
    if request.param == "site":
        return build_site(tmp_path, *RUNS)
    (tmp_path / "index.html").write_text(single_page(side_by_side(*RUNS)), "utf-8")
    return tmp_path / "index.html"


@pytest.mark.browser
def test_text_stays_text_in_every_view_and_download(visitor, hostile):
    page = visitor.open(hostile)
    assert sorted(visitor.rows()) == sorted(OPS)
    scripts = []
    for link in page.locator("#grid td:nth-child(2) a").all():
        link.click()
        assert visitor.texts("#cell .output") == [f"+1: {MESSAGE}", MARKUP, MARKUP]
        scripts += visitor.texts("#script pre")
        page.get_by_role("button", name="Close").click()
    assert any("import os" in script for script in scripts)
    statements = [it for script in scripts for it in ast.parse(script).body]
    assert {ast.unparse(it) for it in statements if isinstance(it, ast.Import)} == {"import torch"}
    rows = visitor.downloaded_csv()
    assert {row["message"] for row in rows} == {f"'{MESSAGE}"}
    assert not [text for row in rows for text in row.values() if text.startswith(tuple("=+-@"))]
    assert {each["message"] for each in visitor.downloaded_json()["cells"]} == {MESSAGE}
    for op in OPS[:3] + OPS[4:]:
        page.fill("#search", op)
        assert visitor.rows()[0] == op
    text = quote(MARKUP)
    for view in (
        "view=compare",
        "view=overview",
        "view=findings",
        f"call=a::{text}",
        f"key={text}x&q={text}",
        f"op={text}&on=constructor",
    ):
        visitor.open(hostile, view)
        assert MARKUP in visitor.text("body > :not(script)")
        assert page.locator("img").count() == 0


@pytest.mark.browser
def test_text_stays_text_in_checks_and_one_word_in_their_commands(visitor, tmp_path):
    made = checks(values=("wrong", MESSAGE), backward=("skipped", MARKUP))
    op = "a::it's $(b); `c`"
    (tmp_path / "index.html").write_text(
        single_page(results("2.6.0", cell(op, checks=made))), "utf-8"
    )
    page = visitor.open(tmp_path / "index.html")
    assert visitor.downloaded_csv()[0]["check_messages"] == f"values: {MESSAGE}\nbackward: {MARKUP}"
    page.click("#grid td a")
    assert visitor.texts("#checks .message") == [MESSAGE]
    assert MARKUP in visitor.texts("#checks .note")
    assert shlex.split(visitor.text("#checks .code pre"))[:3] == ["probe-matrix", "repro", op]
    assert page.locator("img").count() == 0


def test_text_stays_text_in_the_feed(tmp_path):
    feed = ElementTree.parse(build_site(tmp_path, *RUNS).with_name("feed.xml")).getroot()
    assert MARKUP in feed.findtext("{*}entry/{*}title")
    assert MARKUP in "".join(feed.find("{*}entry/{*}content").itertext())
    assert feed.findall(".//{*}img") == feed.findall(".//{*}script") == []


def test_half_a_surrogate_pair_does_not_stop_a_build(tmp_path):
    broken = results("2.6.0\ud800", cell("a::\ud800", "refused", message="\udfff"))
    index = build_site(tmp_path, results("2.5.1", cell("a::\ud800")), broken)
    assert "1 regression" in ElementTree.parse(index.with_name("feed.xml")).findtext(
        "{*}entry/{*}title"
    )

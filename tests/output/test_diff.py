import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from probe_matrix.compare.comparison import compare
from probe_matrix.output.ci import annotation_lines, junit, markdown
from probe_matrix.output.diff import json_text, terminal_lines
from support.results import cell, results

AWKWARD = [
    "a | b \\| c",
    "`code` *em* __strong__ ~~gone~~ $x$",
    "<img src=x> </table> <!-- &amp;",
    "[link](https://example.org) ![i](x)",
    "one\n::error::two\r\n# three",
    "::warning::100%0A, ##[error]",
    "\x1b[31m\x00\ud800\u2028\uffff]]>",
    "ends in \\",
]


def broken(*cells):
    old = results("2.6.0", *(cell(each.op) for each in cells))
    return compare(old, results("2.7.1", *cells))


def with_text(text):
    refusal = cell(text, "refused", message=text)
    return broken(refusal, cell("aten::neg", "crash", stderr=text, signal=text))


def tokens(text):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    return [each for block in blocks for each in block.children or [block]]


@pytest.mark.parametrize("text", AWKWARD)
def test_no_text_changes_the_structure_of_the_markdown(text):
    def structure(found):
        return sorted(each.type for each in tokens(markdown(found)) if each.type != "text")

    assert structure(with_text(text)) == structure(with_text("plain"))


@pytest.mark.parametrize("text", [*AWKWARD[:3], "aten::__and__.Tensor", "aten::_add_relu_"])
def test_markdown_shows_the_text_itself(text):
    assert text in [each.content for each in tokens(markdown(with_text(text)))]


def test_markdown_mentions_nobody():
    shown = "".join(each.content for each in tokens(markdown(with_text("@team #12 http://a.b"))))
    assert not any(live in shown for live in ("@team", "#12", "://"))


@pytest.mark.parametrize("text", AWKWARD)
def test_no_text_breaks_out_of_an_annotation(text):
    lines = annotation_lines(with_text(text))
    assert len(lines) == 2
    for line in lines:
        assert line.isprintable()
        _, command, _ = line.split("::", 2)
        assert command.startswith("error title=")
        assert not {":", ","}.intersection(command)
    assert "100%0A" not in "".join(lines)


@pytest.mark.parametrize("text", AWKWARD)
def test_no_text_steers_a_terminal_or_a_runner(text):
    for line in terminal_lines(with_text(text)):
        assert line.isprintable()
        assert not line.lstrip().startswith("::")
        assert "##[" not in line


@pytest.mark.parametrize("text", AWKWARD)
def test_junit_and_json_stay_well_formed(text):
    suite = ElementTree.fromstring(junit(with_text(text)).encode())[0]
    assert len(suite.findall("testcase/failure")) == int(suite.get("failures")) == 2
    assert len(suite.findall("testcase")) == int(suite.get("tests"))
    entries = json.loads(json_text(with_text(text)).encode())["regressions"]
    assert text in [entry["message"] for entry in entries]


def test_a_flood_fits_the_limits_of_github_and_says_what_was_cut():
    found = broken(*(cell(f"aten::operator_{number}", "timeout") for number in range(2000)))
    lines = annotation_lines(found)
    assert len(lines) == 10
    assert "1,991 more causes" in lines[-1]
    assert len(markdown(found)) <= 60_000
    assert "Cut here for length" in markdown(found)
    assert markdown(found, None).count("| timeout |") == 2000


def test_many_removals_take_a_line_each_and_keep_their_successors():
    old = results("2.6.0", cell(), *(cell(f"aten::{name}") for name in "abcdef"), patterns=["*::*"])
    found = compare(old, results("2.7.1", cell(), cell("aten::linalg_f"), patterns=["*::*"]))
    assert terminal_lines(found)[7:10] == [
        "  aten::e was removed",
        "  aten::f was removed",
        "    aten::f (successor: aten::linalg_f)",
    ]
    assert "    aten::e [CPU: float32] ok -> absent" in terminal_lines(found, everything=True)


def test_the_terminal_joins_cells_that_changed_alike():
    places = [(key, dtype) for key in ("CPU", "SparseCPU") for dtype in ("int64", "float32")]
    old = results("2.13.0", *(cell("aten::qr", "ok", *place) for place in places))
    new = [cell("aten::qr", "absent", *place) for place in places]
    assert terminal_lines(compare(old, results("2.14.1", *new, cell("aten::linalg_qr")))) == [
        "Only in torch 2.14.1, so not compared: 1 cell, aten::linalg_qr on CPU with float32.",
        "",
        "Regressions",
        "  aten::qr was removed (1 overload, 4 cells)",
        "    aten::qr [CPU, SparseCPU: float32, int64] ok -> absent (successor: aten::linalg_qr)",
        "",
        "torch 2.13.0 -> torch 2.14.1: 4 regressions from 1 cause, 0 gains, 0 changes "
        "(4 cells compared, 1 not)",
    ]

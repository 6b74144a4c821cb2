"""A visitor gets the answer to what they typed: its own row, or the reason why it is not shown."""

import pytest

from support.pages import build_site
from support.python_calls import NAMES, quantized
from support.results import cell, results

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def calls_index(tmp_path_factory):
    parts = quantized("2.5.1"), quantized("2.6.0", with_calls=False)
    return build_site(tmp_path_factory.mktemp("calls"), *parts)


def test_a_python_name_has_its_own_row_above_its_overloads(visitor, calls_index):
    page = visitor.open(calls_index, "release=2.5")
    for name, call, overload in NAMES:
        page.fill("#search", name)
        rows = visitor.rows()
        assert rows[0] == (call or overload), name
        assert next((it for it in rows if "::" in it), None) == overload, name


def test_the_first_screen_has_the_calls_that_people_ask_about(visitor, calls_index):
    visitor.open(calls_index, "release=2.5")
    assert {"torch.cat", "torch.nn.Dropout"} <= set(visitor.rows()[:10])
    assert "Python calls and" in visitor.text("#tally")


def test_every_layer_that_works_can_be_listed(visitor, calls_index):
    visitor.open(calls_index, "release=2.5&namespace=torch.nn&key=QuantizedCPU&status=ok")
    layers = {"torch.nn.Dropout", "torch.nn.SiLU", "torch.nn.TransformerEncoder"}
    assert set(visitor.rows()) == layers


def test_a_release_without_the_call_links_to_its_history(visitor, calls_index):
    page = visitor.open(calls_index, "q=nn.Dropout")
    assert visitor.marks()["torch.nn.Dropout"] == "."
    assert "torch.nn.Dropout was not probed in these columns" in visitor.text("#notices")
    page.click("#notices a")
    assert "was not probed in torch 2.6" in visitor.text("#call .notice")
    assert visitor.texts("#call-history .mark small") == ["2.5", "2.6"]


def test_a_filter_that_hides_the_best_match_says_so(visitor, calls_index):
    page = visitor.open(calls_index, "release=2.5&status=ok&q=nn.LayerNorm")
    assert visitor.rows() == ["quantized::layer_norm"]
    assert "A filter hides the best match, torch.nn.LayerNorm" in visitor.text("#notices")
    page.click("#notices a")
    assert (visitor.rows()[0], visitor.text("#notices")) == ("torch.nn.LayerNorm", "")


def test_an_engine_that_was_not_probed_leaves_the_row_there(visitor, tmp_path):
    cells = [cell(op, "ok", "QuantizedCPU", "quint8", "x86") for op in ("aten::cat", "aten::relu")]
    cells.append(cell("aten::relu", "ok", "QuantizedCPU", "quint8", "fbgemm"))
    index = build_site(tmp_path, results("2.6.0", *cells, default_engine="x86"))
    visitor.open(index, "q=torch.cat&key=QuantizedCPU&engine=fbgemm")
    assert visitor.marks() == {"aten::cat": "."}


@pytest.mark.parametrize(
    ("query", "op", "heading"),
    [
        ("addmm float16", "aten::addmm", "float16"),
        ("addmm with torch.half", "aten::addmm", "float16"),
        ("torch.cat quantized", "aten::cat", "QuantizedCPU"),
        ("x @ y on SparseCPU", "aten::matmul", "SparseCPU"),
    ],
)
def test_other_words_of_a_search_are_filters(visitor, index, query, op, heading):
    visitor.open(index).fill("#search", query)
    assert next(it for it in visitor.rows() if "::" in it) == op
    assert all(heading in it for it in visitor.texts("#grid thead th")[1:])


def test_choosing_a_filter_replaces_the_typed_one(visitor, index):
    page = visitor.open(index, "q=addmm float16")
    visitor.choose("Dtype", "int64")
    assert page.input_value("#search") == "addmm"
    assert all("int64" in it for it in visitor.texts("#grid thead th")[1:])


def test_a_link_to_an_operator_opens_its_main_overload(visitor, index):
    visitor.open(index, "op=aten::add_")
    assert visitor.text("#cell-title") == "aten::add_.Tensor"


def test_a_phone_shows_that_older_releases_lie_to_the_left(visitor, tmp_path):
    releases = [results(f"2.{minor}.0", cell("aten::addmm")) for minor in range(16)]
    visitor.page.set_viewport_size({"width": 375, "height": 700})
    page = visitor.open(build_site(tmp_path, *releases), "q=addmm&by=release")
    assert page.is_visible("#grid .older")
    page.eval_on_selector("#grid .scroller", "(it) => it.scrollTo(0, 0)")
    page.wait_for_selector("#grid .older", state="hidden")


def test_another_key_gets_a_dtype_that_it_has(visitor, index):
    visitor.open(index, "q=addmm&by=release&dtype=float16")
    visitor.choose("Dispatch key", "QuantizedCPU")
    assert "on QuantizedCPU/quint8" in visitor.text("#tally")
    assert (visitor.rows()[0], visitor.text("#notices")) == ("aten::addmm", "")


def test_a_download_has_only_the_cells_that_pass_the_filters(visitor, tmp_path):
    cells = cell("a::x", "crash"), cell("a::x", "ok", "SparseCPU"), cell("a::y")
    page = visitor.open(build_site(tmp_path, results("2.6.0", *cells)), "status=crash")
    assert [(it["op"], it["key"]) for it in visitor.downloaded_json()["cells"]] == [("a::x", "CPU")]
    with page.expect_download() as started:
        page.get_by_role("button", name="Download CSV").click()
    assert started.value.suggested_filename == "torch-2.6-crash.csv"


def test_a_removed_operator_names_its_successor(visitor, tmp_path):
    kept = cell("aten::linalg_cholesky")
    old = results("2.5.1", cell("aten::cholesky"), kept, patterns=["aten::*"])
    index = build_site(tmp_path, old, results("2.6.0", kept, patterns=["aten::*"]))
    page = visitor.open(index, "view=compare")
    assert "successor: aten::linalg_cholesky" in visitor.text("#regressions")
    page.click("#regressions summary")
    page.click("#regressions .places a")
    assert "Replaced byaten::linalg_cholesky" in visitor.text("#cell .facts")


def test_a_kernel_that_refuses_counts_for_the_overloads_that_it_stops(visitor, tmp_path):
    def refused(op, inner):
        return cell(op, "refused", "QuantizedCPU", "quint8", failed_op=inner)

    cells = [refused(op, "a::empty") for op in ("a::empty", "a::zeros", "a::ones")]
    cells += refused("a::picky", "a::picky"), cell("a::sin", "no-kernel", "QuantizedCPU", "quint8")
    visitor.open(build_site(tmp_path, results("2.6.0", *cells)), "view=overview")
    assert visitor.texts("#blockers .cause") == ["a::empty", "a::sin"]
    assert visitor.texts("#blockers .extent") == ["3 overloads", "1 overload"]


def test_a_subclass_has_a_column_under_its_name_and_a_script(visitor, index):
    page = visitor.open(index, "q=aten::mm")
    assert "Jagged" not in visitor.text("#grid thead")
    page.click("#all-columns")
    headings = [it.split()[0] for it in visitor.texts("#grid thead th")]
    assert {"Jagged", "torchao.Int8Tensor"} <= set(headings)
    page.click("#grid a[href*='on=DTensor']")
    assert "DTensor.from_local" in visitor.text("#script")

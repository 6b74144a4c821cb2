"""Searching, filtering and moving through the table."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from probe_matrix.core.keys import key_named, key_order
from probe_matrix.core.status import Status
from probe_matrix.lookup.names import aliases, overloads_named
from probe_matrix.lookup.support import verdict
from probe_matrix.store.files import read_results
from support.pages import build_site
from support.results import cell, results

pytestmark = pytest.mark.browser

CORE = ["aten::q_scale", "quantized::cat", "aten::add_.Tensor", "aten::add.Tensor"]
CORE += ["aten::quantize_per_channel", "aten::empty_strided"]
NAMES = [
    *("torch.cat", "`torch.cat([a, b])`", "F.silu", "torch.nn.functional.logsigmoid", "F.unfold"),
    *("F.interpolate", "Tensor.unfold", "add_", "x.add_()", "out += identity", "q * 2", "-x"),
    *("x[]", "torch.add", "add.out", "aten.add.tensor", "torch.ops.aten.add_.Tensor", "relu*"),
    *("nn.ReLU", "nn.Softmax", "nn.BatchNorm2d", "torch.nn.ConvTranspose2d", "torch.linalg.qr"),
    *("FloatFunctional.add", "torch.ao.nn.quantized.Linear", "quantized::*", " ATEN::MM "),
]


def usual_cells(part):
    return [it for it in part.cells if it.dtype == key_named(it.key).default_dtype]


def test_the_first_screen_says_what_it_is_and_shows_the_core_operators(visitor, index):
    visitor.open(index)
    assert "in 4 releases, from torch 1.4.0 to 2.14.1" in " ".join(
        visitor.text("#matrix .lede").split()
    )
    assert visitor.rows()[:6] == CORE
    assert len(visitor.requests) == 1


@pytest.mark.parametrize("release", ["1.9", "2.14"])
def test_every_mark_is_that_of_the_recorded_cell(visitor, index, slices, release):
    visitor.open(index, f"release={release}&by=all")
    visitor.show_all_rows()
    cells = {(it.op, it.key): it for it in usual_cells(slices[release])}
    keys = sorted({key for _, key in cells}, key=key_order)
    said = visitor.said()
    assert said.keys() == {op for op, _ in cells}
    for op, row in said.items():
        for key, words in zip(keys, row, strict=True):
            assert words.startswith(verdict(cells.get((op, key)))), (op, key)


def test_search_puts_first_what_the_command_line_means_by_a_name(visitor, index, slices):
    page = visitor.open(index)
    known = {each.op for part in slices.values() for each in part.cells}
    names = [*NAMES, *(name for name in aliases() if overloads_named(name, known))]
    for name in names:
        page.fill("#search", name)
        assert overloads_named(name, known)[0] == visitor.rows()[0], name


def test_search_answers_as_one_types_and_back_undoes_the_whole_word(visitor, index):
    page = visitor.open(index)
    page.keyboard.press("/")
    page.keyboard.type("F.sil")
    assert visitor.rows() == ["aten::silu", "aten::silu.out"]
    page.keyboard.type("ver")
    assert "No call here is named “F.silver”" in visitor.text("#grid")
    page.go_back()
    assert (page.input_value("#search"), visitor.rows()[:6]) == ("", CORE)


def wait_for_address(page):
    """It follows a keystroke by one frame."""
    typed = "document.querySelector('#search').value"
    written = "new URLSearchParams(location.hash.slice(1)).get('q')"
    page.wait_for_function(f"({written} ?? '') == {typed}")


def test_keys_within_one_frame_make_one_entry_of_the_history_with_its_title(visitor, index):
    page = visitor.open(index)
    title, entries = page.title(), page.evaluate("history.length")
    page.focus("#search")
    page.evaluate("[...'relu'].forEach((key) => document.execCommand('insertText', false, key))")
    wait_for_address(page)
    assert (page.title(), page.evaluate("history.length")) == (f"relu · {title}", entries + 1)
    page.go_back()
    assert (visitor.rows()[:6], page.title()) == (CORE, title)


def test_filters_narrow_the_table_and_survive_a_reload(visitor, index, slices):
    page = visitor.open(index)
    for label, value in [
        ("Release", "1.9"),
        ("Dispatch key", "CPU"),
        ("Dtype", "float16"),
        ("Namespace", "aten"),
        ("Status", "refused"),
    ]:
        visitor.choose(label, value)
    page.reload()
    visitor.show_all_rows()
    wanted = ("CPU", "float16", Status.REFUSED)
    refused = [it.op for it in slices["1.9"].cells if (it.key, it.dtype, it.status) == wanted]
    assert visitor.marks() == {op: "Fails" for op in refused if op.startswith("aten::")}
    assert "aten::silu" in visitor.marks()


def test_releases_as_columns_show_gaps_and_absence(visitor, index):
    visitor.open(index, "q=F.silu&dtype=float16")
    visitor.choose("Columns", "release")
    headings = ["1.4", "1.5–1.8", "1.9", "1.10–2.5", "2.6", "2.7–2.13", "2.14"]
    assert visitor.texts("#grid thead th")[1:] == headings
    assert visitor.marks()["aten::silu"].startswith("Absent . Fails . ")


def test_only_what_changed_leaves_out_what_stayed_and_what_was_not_probed(visitor, tmp_path):
    old = results("2.5.1", cell("a::same"), cell("a::lost"), cell("a::dropped"))
    new = results("2.6.0", cell("a::same"), cell("a::lost", "refused"), cell("a::unasked"))
    visitor.open(build_site(tmp_path, old, new))
    visitor.show_only_changes()
    assert visitor.marks() == {"a::lost": "Fails"}
    visitor.choose("Columns", "release")
    assert visitor.marks() == {"a::lost": "Runs Fails"}


def test_an_engine_has_its_own_column_and_a_new_default_keeps_the_history(visitor, tmp_path):
    def linear(status, engine):
        return cell("quantized::linear", status, "QuantizedCPU", "quint8", engine)

    old = results("1.13.1", linear("ok", "fbgemm"), default_engine="fbgemm")
    new = results("2.0.1", linear("ok", "x86"), linear("refused", "qnnpack"), default_engine="x86")
    visitor.open(build_site(tmp_path, old, new))
    assert visitor.marks() == {"quantized::linear": "Runs Fails"}
    visitor.choose("Columns", "release")
    assert visitor.marks() == {"quantized::linear": "Runs Runs"}
    visitor.choose("Engine", "qnnpack")
    assert visitor.marks() == {"quantized::linear": ". Fails"}


def test_all_dtypes_are_those_that_the_release_was_probed_with(visitor, tmp_path):
    old, new = results("2.5.1", cell()), results("2.6.0", cell(), cell(dtype="float64"))
    visitor.open(build_site(tmp_path, old, new), "dtype=all")
    assert visitor.marks() == {"aten::add.Tensor": "Runs Runs"}
    visitor.choose("Release", "2.5")
    assert visitor.marks() == {"aten::add.Tensor": "Runs"}


def test_few_marks_stand_for_every_status_and_the_label_tells_them_apart(visitor, tmp_path):
    cells = [cell(f"a::{status}", status) for status in Status]
    cells += [cell(f"a::{it}", "no-kernel", evidence=it) for it in ("dispatcher", "inferred")]
    cells.append(cell("a::composite", "registered", kernel="composite"))
    visitor.open(build_site(tmp_path, results("2.6.0", *cells)))
    assert len({words for (words,) in visitor.said().values()}) == len(cells)
    marks = dict(zip(visitor.rows(), visitor.values("#grid .mark", "data-mark"), strict=True))
    by_mark = {
        "runs": "ok",
        "likely": "registered",
        "fails": "no-kernel refused dispatcher inferred",
        "wrong": "crash timeout",
        "unknown": "absent not-built not-applicable inconclusive composite",
    }
    assert marks == {f"a::{it}": mark for mark, names in by_mark.items() for it in names.split()}


def test_the_keyboard_reaches_a_cell_and_returns_to_it(visitor, index):
    page = visitor.open(index)
    for key in ("/", "ArrowDown", "ArrowDown", *["ArrowRight"] * 3, "Enter"):
        page.keyboard.press(key)
    assert visitor.text("#cell-title") == "quantized::cat"
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: "op=" not in url)
    (label,) = visitor.values(":focus", "aria-label")
    assert label.startswith("Partly, ok, ")
    assert label.endswith(": quantized::cat on QuantizedCPU/quint8, torch 2.14")
    assert len(visitor.texts("#grid a[tabindex='0']")) == 1


def test_the_json_download_is_a_results_file_with_the_same_cells(visitor, index, slices):
    visitor.open(index, "release=2.6&dtype=all&by=all")
    downloaded = read_results(visitor.download("JSON"))
    assert sorted(downloaded.cells, key=lambda it: it.order) == slices["2.6"].cells
    assert list(downloaded.environments) == list(slices["2.6"].environments)


def test_the_csv_download_holds_what_the_view_shows(visitor, index):
    visitor.open(index, "by=release&q=F.silu&dtype=float16")
    rows = [row for row in visitor.downloaded_csv() if row["op"] == "aten::silu"]
    assert [(row["torch"][:3], row["status"]) for row in rows] == [
        ("1.4", "absent"),
        ("1.9", "refused"),
        ("2.6", "ok"),
        ("2.1", "ok"),
    ]


def test_typing_keeps_the_table_scrolled_and_its_words_true(visitor, index):
    visitor.page.set_viewport_size({"width": 375, "height": 800})
    page = visitor.open(index, "by=all")
    scroller = page.locator("#grid .scroller")
    scroller.evaluate("(box) => box.scrollTo(120, 0)")
    page.locator("#search").press_sequentially("q_sc")
    assert visitor.rows() == ["aten::q_scale"]
    assert scroller.evaluate("(box) => box.scrollLeft") == 120
    assert page.text_content("#grid caption").startswith("1 overload in torch")
    assert page.locator("#grid .more:visible").count() == 0
    page.click("#grid td a")
    assert "q=q_sc&" in page.url


@pytest.mark.parametrize("view", ["", "by=release"])
def test_typing_keeps_the_rows_that_stay_and_gives_the_table_that_a_link_gives(
    visitor, index, view
):
    describe = """(rows) => rows.map((row) => [
        row.classList.contains("divided"),
        row.innerText,
        [...row.querySelectorAll("a")].map((it) => [it.hash, it.title, it.className, it.tabIndex]),
    ])"""

    def table():
        visitor.settle()
        return page.eval_on_selector_all("#grid tbody tr", describe), visitor.text("#grid .more")

    page = visitor.open(index, view)
    page.locator("#search").press_sequentially("aten::ad")
    first = page.query_selector("#grid tbody tr")
    page.keyboard.type("d")
    assert first.evaluate("(row) => row.isConnected")
    for keys in (["_"], ["Backspace"] * 4, ["m", "u"], ["Backspace"] * 8):
        page.locator("#grid td a").last.focus()
        page.focus("#search")
        page.keyboard.press("End")
        for key in keys:
            page.keyboard.press(key)
        typed = table()
        wait_for_address(page)
        page.reload()
        assert typed == table()


def test_the_table_fits_a_window_that_was_narrowed_on_another_view(visitor, index):
    page = visitor.open(index)
    page.click("[data-view=overview]")
    page.set_viewport_size({"width": 375, "height": 800})
    page.go_back()
    assert visitor.rows()[:6] == CORE
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_link_to_something_that_is_not_there_says_so(visitor, index):
    visitor.open(index, "release=0.4&key=TPU")
    assert "key “TPU” and release “0.4”" in visitor.text("#notices .notice")
    visitor.open(index, "op=aten::nope&on=CPU")
    assert "do not cover the operator aten::nope" in visitor.text("#cell")


def test_it_works_under_a_sub_path_of_a_server(visitor, index):
    handler = partial(SimpleHTTPRequestHandler, directory=index.parents[2])
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{index.parents[1].name}/site/"
        visitor.open(url, "op=aten::q_scale&on=CPU")
        assert "Could not run 'aten::q_scale'" in visitor.text("#cell .output")
        server.shutdown()


def test_the_first_view_holds_only_the_newest_release_and_loads_the_others_once(visitor, tmp_path):
    old = results("2.5.1", cell("a::x", "refused"), cell("a::gone"), patterns=["a::*"])
    new = results("2.6.0", cell("a::x"), cell("a::added", "crash"), patterns=["a::*"])
    page = visitor.open(build_site(tmp_path, old, new))
    page.fill("#search", "a::*")
    assert visitor.marks() == {"a::added": "Crashes", "a::gone": "Absent", "a::x": "Runs"}
    assert len(visitor.requests) == 1
    visitor.choose("Release", "2.5")
    assert visitor.marks() == {"a::added": "Absent", "a::gone": "Runs", "a::x": "Fails"}
    visitor.choose("Columns", "release")
    assert visitor.marks()["a::gone"] == "Runs Absent"
    assert len(visitor.requests) == 2


def test_the_page_says_so_if_the_earlier_releases_cannot_be_loaded(visitor, tmp_path):
    index = build_site(tmp_path, results("2.5.1", cell()), results("2.6.0", cell()))
    (index.parent / "data").rename(tmp_path / "aside")
    page = visitor.open(index, "by=release")
    assert "Could not load data/" in visitor.text("[role=alert]")
    (tmp_path / "aside").rename(index.parent / "data")
    page.click("[data-view=overview]")
    assert (visitor.text("[role=alert]"), page.is_visible("#overview")) == ("", True)
    visitor.complaints.clear()

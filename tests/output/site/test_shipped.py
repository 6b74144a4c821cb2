"""The site of the shipped record, as a visitor uses it, against what the commands say.

These share one file, so that one worker builds the site.
"""

import gzip
import random
import re
from collections import Counter
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from probe_matrix.compare.causes import Harm, cause_of
from probe_matrix.compare.comparison import compare
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.status import Status
from probe_matrix.core.transforms import Transform
from probe_matrix.core.versions import short_release
from probe_matrix.diagnose.explain import explain
from probe_matrix.lookup.names import Selection, aliases, resolve
from probe_matrix.lookup.support import ranges_in_words, support
from probe_matrix.output.diff import document, headline
from probe_matrix.store.record import Record
from support.explain import CASES, TEXTS

pytestmark = pytest.mark.browser

RECORD = Record()
RELEASES = RECORD.releases()
NEWEST = short_release(RELEASES[-1])
MAIN_COLUMNS = [
    *("CPU float32", "CUDA float32", "MPS float32", "QuantizedCPU quint8", "QuantizedCUDA quint8"),
    *("compile CPU float32", "export CPU float32", "ONNX CPU float32"),
]


def test_the_site_and_the_record_keep_to_their_sizes(visitor, shipped):
    visitor.open(shipped)
    assert len(visitor.requests) == 1
    assert len(gzip.compress(shipped.read_bytes(), 6)) < 250_000
    assert sum(it.stat().st_size for it in shipped.parent.rglob("*")) < 300_000_000
    assert sum(it.stat().st_size for it in RECORD.folder.glob("*.xz")) < 32_000_000


def test_the_first_view_has_few_columns_and_marks_in_words(visitor, shipped):
    page = visitor.open(shipped)
    assert visitor.headings() == MAIN_COLUMNS
    assert len(set(visitor.values("#grid .mark", "data-mark"))) <= 6
    assert all(re.fullmatch(r"[A-Za-z/ ]+", it) for it in visitor.texts("#grid .mark b"))
    page.click("#all-columns")
    assert {"Jagged float32", "vmap CPU float32", *MAIN_COLUMNS} < set(visitor.headings())


@pytest.mark.parametrize("width", [360, 1280, 2200])
@pytest.mark.parametrize("view", ["", "by=all", "by=release"])
def test_the_headings_stay_in_sight_and_the_table_uses_the_screen(visitor, shipped, view, width):
    visitor.page.set_viewport_size({"width": width, "height": 700})
    page = visitor.open(shipped, view)
    page.click("#grid .more")
    page.locator("#grid tbody tr").nth(70).locator("a").first.scroll_into_view_if_needed()
    heading = page.locator("#grid thead th").last.bounding_box()
    assert -1 <= heading["y"] < 300
    assert page.locator("#grid .scroller").bounding_box()["width"] > 0.85 * width
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


# Search


@pytest.mark.parametrize(
    ("query", "first", "columns", "release"),
    [
        ("torch.cat quantized cuda", "torch.cat", "QuantizedCUDA", NEWEST),
        ("nn.LayerNorm quantized cpu", "torch.nn.LayerNorm", "QuantizedCPU", NEWEST),
        ("quantized gpu torch.cat", "torch.cat", "QuantizedCUDA", NEWEST),
        ("torch.cat cuda quint8", "torch.cat", "QuantizedCUDA quint8", NEWEST),
        ("torch.mm sparse csr", "torch.mm", "SparseCsrCPU", NEWEST),
        ("torch.cat gpu", "torch.cat", "CUDA", NEWEST),
        ("conv2d mac", "aten::conv2d", "MPS", NEWEST),
        ("float16 addmm", "aten::addmm", ".* float16", NEWEST),
        ("half cuda", "torch.Tensor.half", "CUDA", NEWEST),
        ("torch.cat 2.6", "torch.cat", "", "2.6"),
        ("nn.GELU in torch 2.1.0 on the GPU", "torch.nn.GELU", "CUDA", "2.1"),
        ("nn.[A-Z]*", "torch.nn.AdaptiveAvgPool1d", "", NEWEST),
        ("nn.Dropuot", "torch.nn.Dropout", "", NEWEST),
        ("torch.sofmax bf16", "torch.softmax", ".* bfloat16", NEWEST),
        (
            'F.interpolate(x, mode="bicubic")',
            "torch.nn.functional.interpolate(bicubic)",
            "",
            NEWEST,
        ),
        ("F.pad(x, (1, 1), 'reflect') mps", "torch.nn.functional.pad(reflect)", "MPS", NEWEST),
        ("F.dropout(x, training=False)", "torch.nn.functional.dropout(eval)", "", NEWEST),
        ("nn.ReLU(inplace=True)", "torch.nn.ReLU(inplace)", "", NEWEST),
        ("nn.ReLU(inplace=False)", "torch.nn.ReLU", "", NEWEST),
        ("nn.Dropout(0.1).train()", "torch.nn.Dropout(train)", "", NEWEST),
        ("torch.ones(3, dtype=torch.half, device='cuda')", "torch.ones", "CUDA float16", NEWEST),
        ("q * 2", "torch.Tensor.__mul__(scalar)", "", NEWEST),
    ],
)
def test_a_search_finds_the_call_mode_and_filters_that_were_meant(
    visitor, shipped, query, first, columns, release
):
    page = visitor.open(shipped)
    page.fill("#search", query)
    assert visitor.rows()[0] == first
    assert all(re.match(columns, it) for it in visitor.headings()), visitor.headings()
    assert f"in torch {release}." in visitor.text("#tally")
    shown = visitor.rows(), visitor.headings()
    visitor.open(shipped, "view=overview")
    page.go_back()
    page.evaluate("history.replaceState(null, '')")  # As for someone who is sent the address.
    page.reload()
    assert (visitor.rows()[0], visitor.headings()) == (shown[0][0], shown[1])


def test_a_glob_of_layers_lists_no_function(visitor, shipped):
    visitor.open(shipped).fill("#search", "nn.[A-Z]*")
    visitor.show_all_rows()
    assert set(visitor.rows()) == set(resolve("nn.[A-Z]*", RECORD.operators()))


@pytest.mark.parametrize(
    "query",
    [
        "torch.cat quantized mac",
        "torch.cat quint4x2",
        "torch.cat 9.9",
        "torch.cat tpu",
        "cat jagged gpu",
    ],
)
def test_a_search_for_what_was_not_probed_gets_no_other_answer(visitor, shipped, query):
    visitor.open(shipped).fill("#search", query)
    assert (visitor.rows(), visitor.text("#grid p").startswith("Not probed")) == ([], True)


def test_search_puts_first_what_show_means_by_a_name(visitor, shipped):
    known, draw = RECORD.operators(), random.Random(0)
    calls = draw.sample([op for op in known if is_python_call(op)], 60)
    names = [it.replace("torch.nn.functional.", "F.").replace("torch.nn.", "nn.") for it in calls]
    names += [op.partition("::")[2] for op in draw.sample([it for it in known if "::" in it], 40)]
    names += draw.sample(sorted(aliases()), 30)
    page = visitor.open(shipped, "by=all")
    for name in names:
        page.fill("#search", name)
        assert visitor.rows()[0] in resolve(name, known), name


# A call


def test_dropout_takes_a_quantized_tensor_only_in_eval_mode(visitor, shipped):
    page = visitor.open(shipped, "q=nn.Dropout")
    mark = page.locator("#grid a[href*='op=torch.nn.Dropout&on=QuantizedCPU']")
    assert mark.inner_text().split("\n") == ["Partly", "only in eval mode"]
    mark.click()
    assert "only in eval mode" in visitor.text(".verdict")


def test_the_page_of_a_call_answers_everything_at_once(visitor, shipped, project):
    page = visitor.open(shipped)
    page.get_by_role("link", name="torch.cat", exact=True).click()
    assert visitor.text("#call h1") == "torch.cat"
    assert {"float16", "quint8"} <= set(visitor.texts("#call-devices tbody th"))
    assert "Not on per-channel tensors" in visitor.text("#call-arguments")
    assert "ONNX" in visitor.text("#call-transforms thead")
    assert f"1.4–{NEWEST}" in visitor.texts("#call-history .mark small")
    assert "QuantizedCUDA" in visitor.text("#call-fix [data-cause]")
    visitor.choose("Key and dtype", "CPU/float16")
    assert visitor.texts("#call-fix .remedies") == []
    assert (
        project.python(project.write("copied.py", visitor.text("#call-script pre"))).returncode == 0
    )


def test_a_history_has_the_ranges_of_show(visitor, shipped):
    for op in random.Random(1).sample([it for it in RECORD.operators("1.6") if "::" in it], 25):
        for key, dtype in (("CPU", "float16"), ("QuantizedCPU", "quint8"), ("CUDA", "float32")):
            (history,) = [it for it in support(op, key, dtype) if it.op == op]
            visitor.open(shipped, f"op={op}&on={key}/{dtype}")
            ours = [it.replace("–", "-") for it in visitor.texts("#ranges span")]
            theirs = [" ".join(it) for it in ranges_in_words(history, with_checks=True)]
            if not any("but runs with" in it or "inconclusive" in it for it in theirs):
                assert ours == theirs, (op, key)


def test_a_cell_that_is_opened_while_a_release_loads_is_of_that_release(visitor, shipped):
    page = visitor.open(shipped)
    is_loading = page.evaluate(
        """() => {
            const select = document.querySelector("#matrix select[name=release]");
            select.value = "2.6";
            select.dispatchEvent(new Event("change"));
            document.querySelector("#grid td a").click();
            return document.querySelector("#results").hasAttribute("aria-busy");
        }"""
    )
    assert is_loading
    assert "torch 2.6.0" in visitor.text("#cell .where")
    page.get_by_role("button", name="Close").click()
    assert "in torch 2.6.0" in visitor.text("#tally")
    assert page.get_by_role("combobox", name="Release").input_value() == "2.6"


# A pasted error


def advice_in(visitor, place):
    causes = visitor.values(f"{place} [data-cause]", "data-cause")
    upgrade = visitor.text(f"{place} [data-upgrade]")
    return causes, upgrade, visitor.texts(f"{place} .remedies pre")


def advice_of(diagnosis):
    codes = [remedy.code.rstrip() for remedy in diagnosis.remedies if remedy.code]
    return [it.id for it in diagnosis.causes], diagnosis.upgrade.replace("`", ""), codes


def message_of(op, release, key="QuantizedCPU", dtype="quint8"):
    (cell,) = RECORD.lookup([op], [release], [key], [dtype]).cells
    return f"{cell.exception}: {cell.message}"


def test_the_error_of_q_times_2_gets_the_answer_of_explain(visitor, shipped):
    text = message_of("torch.Tensor.__mul__(scalar)", NEWEST)
    visitor.open(shipped)
    visitor.paste(text)
    assert advice_in(visitor, "#pasted") == advice_of(*explain(text, record=RECORD))
    assert "torch.Tensor.__add__" in visitor.text("#pasted .blocked")


def drawn_errors():
    """Real errors of old and new releases, on every key."""
    draw, texts = random.Random(2), []
    for release in ("1.8", "1.13", "2.6", NEWEST):
        ops = draw.sample(RECORD.operators(release), 60)
        failing = [it for it in RECORD.lookup(ops, [release]).cells if it.exception]
        by_kind = {(it.key, it.status, str(it.message)[:25]): it for it in failing}
        for cell in draw.sample(list(by_kind.values()), 35):
            named = draw.choice(["", f"torch=={RECORD.find(release)}\n"])
            texts.append(f"{named}{cell.exception}: {cell.message}")
    return texts


def test_the_advice_for_real_errors_is_that_of_explain(visitor, shipped):
    visitor.open(shipped)
    texts = [case["text"] for case in CASES] + drawn_errors()
    ours, theirs = {}, {}
    for text in texts:
        if len(found := explain(text, record=RECORD)) == 1:
            visitor.paste(text)
            ours[text], theirs[text] = advice_in(visitor, "#pasted"), advice_of(*found)
    assert [(text, ours[text], it) for text, it in theirs.items() if it != ours[text]] == []
    assert len(theirs) > 0.8 * len(texts)


@pytest.mark.parametrize("name", ["addition today", "multiplication", "convert on a GPU"])
def test_the_advice_follows_each_release_that_is_chosen(visitor, shipped, name):
    page = visitor.open(shipped)
    visitor.paste(TEXTS[name])
    page.keyboard.press("Escape")
    for release in ("2.14", NEWEST, "1.9", NEWEST):
        visitor.choose("Release", release)
        (expected,) = explain(TEXTS[name], record=RECORD, release=RECORD.find(release))
        assert advice_in(visitor, "#pasted") == advice_of(expected), release
        assert page.is_visible("#pasted [data-upgrade]")


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'secret'",
        "ValueError: add secret",
        "FileNotFoundError: [Errno 2] No such file or directory: '/home/secret/a.pt'",
        "linear(): argument 'secret' must be Tensor",
        "/home/secret/a.py",
        "secret_token",
        "F.relu(secret)",
        "secret[0, 1] = 2",
        "secret + 2",
        "secret.weight.relu",
        "SecretError: secret torch.add",
    ],
)
@pytest.mark.parametrize("how", ["pasted", "filled in", "typed"])
def test_a_line_that_is_none_of_ours_stays_out_of_the_address(visitor, shipped, text, how):
    page = visitor.open(shipped)
    page.focus("#search")
    if how == "pasted":
        page.evaluate("(text) => navigator.clipboard.writeText(text)", text)
        page.keyboard.press("ControlOrMeta+v")
    elif how == "typed":
        page.keyboard.type(text)
    else:
        page.fill("#search", text)
    visitor.open_all("#filters")
    visitor.choose("Release", "2.6")
    visitor.settle()
    assert "secret" not in page.url + page.title() + " ".join(visitor.values("a[href]", "href"))


# Compare


def feed_entries(shipped):
    entries = ElementTree.parse(shipped.with_name("feed.xml")).findall("{*}entry")
    return {it.find("{*}link").get("href").partition("#")[2]: it for it in entries}


def totals(visitor):
    names, numbers = visitor.texts(".totals li > span"), visitor.texts("#compare .totals strong")
    return {name: int(it.replace(",", "")) for name, it in zip(names, numbers, strict=True)}


def totals_of(comparison):
    found = len(comparison.newly_found)
    numbers = {
        "Regressions": len(comparison.regressions),
        "Gains": len(comparison.gains),
        "Other changes": len(comparison.changes) - found,
    }
    return numbers | ({"Newly found faults": found} if found else {})


def test_each_entry_of_the_feed_leads_to_a_page_with_its_counts(visitor, shipped):
    entries = feed_entries(shipped)
    for old, new in pairwise(RELEASES):
        link = f"view=compare&old={old}&new={new}"
        visitor.open(shipped, link)
        shown, summary = totals(visitor), entries[link].findtext("{*}summary")
        lost = f"{shown['Regressions']:,}" if shown["Regressions"] else "no"
        assert entries[link].findtext("{*}title").startswith(f"torch {new}: {lost} regression")
        assert f" {shown['Gains']:,} gain" in summary
        assert f" {shown['Other changes']:,} change" in summary


@pytest.mark.parametrize(
    ("old", "new"),
    [("2.2", "2.3"), ("1.11", "1.12"), ("2.10", "2.11"), ("2.13", "2.14"), ("1.6", NEWEST)],
)
def test_a_comparison_is_that_of_diff(visitor, shipped, old, new):
    expected = compare(RECORD.load(old), RECORD.load(new), whole=False)
    link = f"view=compare&old={RECORD.find(old)}&new={RECORD.find(new)}"
    page = visitor.open(shipped, link)
    assert totals(visitor) == totals_of(expected)
    assert f"{expected.compared:,} cells compared" in visitor.text("#compare [role=status]")
    assert visitor.texts("#gaps li") == [*expected.gaps, *expected.notes]
    assert not [
        it
        for it in expected.changes
        if it.old.status is Status.NOT_BUILT and it.cell.status is not Status.CRASH
    ]
    if entry := feed_entries(shipped).get(link):
        causes = len(document(expected)["alerts"])
        assert headline(expected, causes) in entry.findtext("{*}summary")
    # The worst need no click on "Show more".
    worst = [it for it in expected.regressions if Harm.of(it) is not Harm.ERROR]
    shown = page.locator("#regressions .cause > span:first-child").all_inner_texts()
    assert set(map(cause_of, worst)) <= set(shown)
    order = visitor.values("[data-harm]", "data-harm")
    assert order == [it for it in ("crash", "wrong", "removal", "error") if it in order]


def test_a_comparison_names_successors_and_fixes(visitor, shipped):
    visitor.open(shipped, "view=compare&old=1.11&new=1.12")
    assert any(re.fullmatch(r"fixed in \d\.\d+", it) for it in visitor.texts("#regressions .fixed"))
    expected = compare(*(RECORD.load(it, ["CPU"]) for it in ("2.13", "2.14")), whole=False)
    replaced = {(it.cell.op, it.successor) for it in expected.regressions if it.successor}
    visitor.open(shipped, "view=compare&old=2.13&new=2.14&key=CPU")
    listed = visitor.downloaded_json()["regressions"]
    assert {(it["op"], it["successor"]) for it in listed if it["successor"]} == replaced != set()
    assert "successor: " in visitor.text("[data-harm=removal] summary")


@pytest.mark.parametrize(
    ("fragment", "ops", "keys", "dtypes", "under"),
    [
        ("key=QuantizedCPU", [], ["QuantizedCPU"], [], []),
        ("dtype=bfloat16&ops=add*,nn.*", ["add*", "nn.*"], [], ["bfloat16"], []),
        ("under=onnx", [], [], [], ["onnx"]),
    ],
)
def test_a_comparison_has_the_filters_of_diff(visitor, shipped, fragment, ops, keys, dtypes, under):
    old, new = (RECORD.load(it, keys or None, dtypes or None) for it in ("2.14", NEWEST))
    chosen = Selection.typed([], keys, dtypes)
    chosen = chosen.named(ops, RECORD.operators()) if ops else chosen
    transforms = [it for it in Transform if it in under]
    expected = compare(old, new, whole=False, only=chosen.holds, under=transforms)
    visitor.open(shipped, f"view=compare&old=2.14&new={NEWEST}&{fragment}")
    assert totals(visitor) == totals_of(expected)


@pytest.mark.parametrize(
    "fragment",
    [
        "view=compare&old=1.8&new=1.9&key=MPS",
        "view=compare&old=1.11&new=1.12&key=MPS",
        "view=compare&old=1.4&new=1.5&key=Jagged",
        "view=compare&old=2.0&new=2.1&key=torchao.Int8Tensor",
        "view=compare&old=2.5&new=2.6&under=onnx",
        "view=compare&key=Meta&dtype=float16",
        "view=compare&ops=no_such_operator",
        "view=overview&release=1.8&key=MPS",
        "view=overview&release=1.8&key=Jagged",
        "view=overview&release=2.1&key=torchao.Int8Tensor",
        "view=overview&key=TPU",
        "view=findings&key=MPS",
    ],
)
def test_what_those_releases_lack_is_not_probed_and_no_all_clear(visitor, shipped, fragment):
    visitor.open(shipped, fragment)
    assert "Not probed" in visitor.text(".report .notice")
    assert visitor.texts("#compare .totals") == []


# Overview and Findings


def test_the_kernel_to_write_first_is_the_one_that_refuses(visitor, shipped):
    visitor.open(shipped, "view=overview&key=QuantizedCPU")
    cells = RECORD.load(NEWEST, ["QuantizedCPU"], ["quint8"]).cells
    refused = [it.op for it in cells if it.status is Status.REFUSED and not is_python_call(it.op)
               and it.message.startswith("empty_strided not supported")]  # fmt: skip
    assert len(refused) > 100
    first = visitor.texts("#blockers .cause")[0], visitor.texts("#blockers .extent")[0]
    assert first == ("aten::empty_strided", f"{len(refused)} overloads")
    ran = Counter(it.status for it in cells if not is_python_call(it.op))[Status.OK]
    assert any(it.endswith(f"{NEWEST}: {ran} ran") for it in visitor.values(".bars", "aria-label"))


def test_a_finding_has_its_size_its_releases_and_a_script_that_shows_it(visitor, shipped, project):
    page = visitor.open(shipped, "view=findings&key=CPU&calls=matrix_exp")
    assert re.search(r"\d+ of \d+ elements", visitor.texts(".findings .size")[0])
    assert visitor.texts(".findings .releases")[0].startswith("In ")
    page.click(".findings summary")
    page.locator(".findings .code button").first.click()
    page.get_by_text("Copied").wait_for()
    script = project.write("copied.py", page.evaluate("navigator.clipboard.readText()"))
    assert "AssertionError" in project.python(script).stderr


@pytest.mark.parametrize(("scheme", "width"), [("dark", 1440), ("light", 360)])
def test_every_view_is_accessible_and_fits_the_screen(visitor, shipped, scheme, width):
    visitor.page.emulate_media(color_scheme=scheme)
    visitor.page.set_viewport_size({"width": width, "height": 800})
    for view in ("", "call=nn.Upsample", "view=compare", "view=findings"):
        visitor.open(shipped, view)
        assert visitor.problems() == [], view

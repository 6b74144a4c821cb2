"""Transforms in the table, the search, a cell's panel, the downloads and the comparison."""

from itertools import product

import pytest

from probe_matrix.compare.comparison import compare
from probe_matrix.core.outcomes import Difference
from probe_matrix.lookup.transformed import sentence, words
from probe_matrix.output.diff import document
from probe_matrix.store.files import read_results
from support.pages import build_site
from support.results import cell, results
from support.under import ONNX, failing, slow, tried, without_tool

pytestmark = pytest.mark.browser

MARKUP = "no function for '<img src=x onerror=alert(1)>'"
WRONG = tried(
    *("compile", "wrong", "other-values"),
    message="2 of 81 differ",
    difference=Difference(2, 81, 0.5, 1.0, 1.5),
    trial="large",
    arguments=("x",),
)
HISTC = (WRONG, failing(message=MARKUP), slow())
CELLS = [
    cell("torch.histc", reaches=("aten::histc",), under=HISTC),
    cell("torch.histc", dtype="float16", under=(tried("onnx"),)),
    cell("torch.rand", under=(tried("compile"), tried("onnx", "passed", "values-unchecked"))),
    cell("torch.sin"),
    cell("torch.qr", "refused"),
    cell("aten::histc"),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The newest release has no transforms."""
    newest = results("2.7.1", *(it._replace(under=()) for it in CELLS))
    return build_site(tmp_path_factory.mktemp("under"), results("2.6.0", *CELLS, **ONNX), newest)


def said(visitor):
    """By call, the words of its marks under transforms."""
    is_under = [
        " under " in it for it in visitor.values("#grid tbody tr:first-child a.mark", "title")
    ]
    rows = visitor.said().items()
    return {op: [it for it, under in zip(row, is_under, strict=True) if under] for op, row in rows}


def test_the_first_view_loads_nothing_more_and_leads_to_the_release_with_answers(visitor, site):
    page = visitor.open(site)
    assert len(visitor.requests) == 1
    assert not any(said(visitor).values())
    assert "not probed here" in visitor.text("#remarks")
    page.click("#remarks a")
    assert "in torch 2.6.0" in visitor.text("#tally")
    assert visitor.headings() == [f"{name} CPU float32" for name in ("compile", "ONNX", "vmap")]
    assert said(visitor) == {
        "torch.histc": [words(it) for it in HISTC],
        "torch.rand": ["passes", "runs, values unchecked", "not probed"],
    }
    visitor.choose("Dtype", "float16")
    assert said(visitor) == {"torch.histc": ["passes"]}


def test_a_release_that_has_transforms_has_their_columns(visitor, site):
    visitor.open(site, "release=2.6")
    rows = said(visitor)
    assert rows["torch.sin"] == ["not probed"] * 3
    assert rows["torch.qr"] == ["fails in eager mode"] * 3
    assert visitor.marks()["torch.histc"] == "Runs Runs Wrong Fails Partly"


def test_links_and_searches_choose_a_transform(visitor, site):
    for fragment, rows in {
        "q=histc onnx": {"torch.histc": ["fails"]},
        "q=histc under ONNX half": {"torch.histc": ["passes"]},
        "q=torch.compile": {"torch.histc": ["wrong result"], "torch.rand": ["passes"]},
        "q=torch.sin onnx": {"torch.sin": ["not probed"]},
        "q=torch.histc onnx&release=2.7": {"torch.histc": ["not probed"]},
        "q=torch.histc vmap&by=release": {"torch.histc": ["slow fallback", "not probed"]},
        "under=onnx&outcome=failed": {"torch.histc": ["fails"]},
        "under=onnx&outcome=not-probed&namespace=torch": {"torch.sin": ["not probed"]},
        "under=onnx&by=release&changed=1": {},
    }.items():
        visitor.open(site, fragment)
        assert said(visitor) == rows, fragment


def test_typing_an_overload_and_a_transform_leads_to_its_python_call(visitor, site):
    page = visitor.open(site)
    page.locator("#search").press_sequentially("aten::histc onnx")
    assert said(visitor) == {"torch.histc": ["fails"]}
    assert "directly on aten::histc" in visitor.text("#notices")
    visitor.choose("Release", "2.7")
    assert "onnx was not probed on CPU float32 in torch 2.7" in visitor.text("#notices")


def test_a_cell_lists_its_transforms_on_a_phone(visitor, site):
    visitor.page.set_viewport_size({"width": 360, "height": 740})
    page = visitor.open(site, "under=all")
    page.get_by_role("link", name="fails: torch.histc under onnx").click()
    assert "Under ONNX export: fails" in visitor.text(".verdict")
    assert visitor.texts("#ranges span") == ["2.6 fails", "2.7 not probed"]
    assert visitor.values("#transforms li", "data-transform") == ["onnx", "compile", "vmap"]
    assert sentence(slow()) in visitor.text("[data-transform=vmap]")
    assert visitor.texts("[data-transform=onnx] dd") == [
        "translation",
        "aten::histc",
        "onnx 1.17.0, onnxscript 0.2.0, onnxruntime 1.20.1",
    ]
    assert visitor.texts("[data-transform=onnx] pre") == [
        MARKUP,
        "probe-matrix repro torch.histc --key CPU --dtype float32 --torch 2.6.0 --under onnx",
    ]
    assert page.evaluate("cell.scrollWidth <= cell.clientWidth")
    page.get_by_role("link", name="In eager mode", exact=True).click()
    assert "compile (wrong result), onnx (fails)" in visitor.text("#failing-under")


def test_a_cell_without_transforms_leads_to_one_that_has_them(visitor, site):
    page = visitor.open(site, "op=torch.histc&on=CPU/float32&in=2.7")
    assert "Not probed" in visitor.text("#transforms")
    page.get_by_role("link", name="CPU float32 in torch 2.6").click()
    assert len(visitor.texts("#transforms li")) == len(HISTC)
    visitor.open(site, "op=aten::histc&on=CPU/float32&in=2.7")
    page.click("#transforms a")
    assert visitor.text("#call h1") == "torch.histc"


def test_the_downloads_carry_the_transforms(visitor, site):
    visitor.open(site, "release=2.6")
    saved = read_results(visitor.download("JSON"))
    assert {it._replace(environment="") for it in saved.cells} == set(CELLS)
    assert saved.environments[0].onnxruntime == ONNX["onnxruntime"]
    rows = {(row["op"], row["dtype"]): row for row in visitor.downloaded_csv()}
    histc = rows["torch.histc", "float32"]
    assert histc["under"] == "compile: wrong result; onnx: fails; vmap: slow fallback"
    assert f"onnx: {sentence(HISTC[1])} {MARKUP}" in histc["under_messages"]
    assert [rows[op, "float32"]["under"] for op in ("torch.sin", "torch.qr")] == ["not probed", ""]


def test_every_pair_of_results_is_judged_as_on_the_command_line(visitor, tmp_path):
    fates = [
        *(tried("onnx", "passed", it) for it in (None, "slow-fallback", "values-unchecked")),
        *(tried("onnx", "wrong", it) for it in ("other-values", "other-form")),
        *(tried("onnx", "crash", it, "runtime", failed_op="a::b.out") for it in ("died", "hang")),
        tried("onnx", "crash", "died"),
        failing(),
        failing(message="other words"),
        failing(stage="runtime", failed_op="torch.nn.Dropout(train)"),
        failing(failed_op=None, message="RuntimeError: no\nmore"),
        *(tried("onnx", "fails", it) for it in ("graph-break", "not-core", "data-dependent")),
        without_tool(),
        *(tried("onnx", "skipped", it) for it in ("machine", "not-in-release")),
        tried("onnx", "skipped", "not-tried", message="no fair\ninput"),
        tried("onnx", "skipped", "not-differentiable"),
    ]
    pairs = list(product([(), *((it,) for it in fates)], repeat=2))

    def side(torch, which):
        cells = [cell(f"torch.f{number}", under=it[which]) for number, it in enumerate(pairs)]
        return results(torch, *cells)

    old, new = side("2.5.1", 0), side("2.6.0", 1)
    index = build_site(tmp_path, old, new)
    visitor.open(index, "view=compare")
    ours, theirs = visitor.downloaded_json(), document(compare(old, new, whole=False))
    shared = ("op", "why", "cause", "under", "old_outcome", "outcome", "old_reason", "reason")
    shared += ("stage", "failed_op")
    for kind in ("regressions", "gains", "changes"):
        entries = [
            {tuple(it[name] for name in shared) for it in own[kind]} for own in (ours, theirs)
        ]
        assert entries[0] == entries[1]
        assert len(ours[kind]) == len(theirs[kind]) > 0
    assert visitor.texts(".totals strong")[0] == str(len(theirs["regressions"]))
    cause = "aten::histc fails under onnx, while it is translated to ONNX"
    assert cause in visitor.texts("#regressions .cause")
    assert cause in index.with_name("feed.xml").read_text("utf-8")


def test_transforms_that_one_release_lacks_are_said_not_to_be_compared(visitor, site):
    visitor.open(site, "view=compare")
    assert visitor.texts(".totals strong") == ["0", "0", "0"]
    assert "not in torch 2.7.1, so a failure there raises no alert: 3 cells" in visitor.text(
        "#gaps"
    )
    assert "some transforms were not compared" in site.with_name("feed.xml").read_text("utf-8")


def test_a_real_run_shows_its_transforms_and_a_script_that_fails_alike(visitor, project):
    run = project.probe(
        *("--probe-op=torch.unique,torch.relu", "--probe-key=CPU", "--probe-dtype=float32"),
        *("--probe-under=vmap,forward-ad", "--probe-checks=none", "--probe-workers=1"),
    )
    report = project.folder / "probe-report"
    cells = read_results(report).cells
    page = visitor.open(report / "index.html")
    assert said(visitor) == {it.op: [words(result) for result in it.under] for it in cells}
    assert said(visitor)["torch.relu"] == ["passes", "passes"]

    error = run.cell("torch.unique")["under"]["vmap"]["message"].splitlines()[0]
    page.get_by_role("link", name=": torch.unique under vmap").click()
    page.click("[data-transform=vmap] summary")
    script = project.write("copied.py", page.text_content("[data-transform=vmap] details pre"))
    assert error in project.python(script).stderr
    listed = project.command("show", "--results", report, "--under=vmap", "--outcome=failed").stdout
    assert "torch.unique" in listed
    assert "torch.relu" not in listed

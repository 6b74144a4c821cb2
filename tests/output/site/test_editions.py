"""References, editions, arguments and excuses on the site, in the words of the command line."""

from itertools import product

import pytest

from probe_matrix.compare.comparison import compare
from probe_matrix.core.outcomes import Difference
from probe_matrix.output.diff import document
from probe_matrix.store.files import read_results
from support.pages import build_site
from support.results import cell, checks, result, results, right

pytestmark = pytest.mark.browser

OFF = Difference(2, 81, 0.5, 1.0, 1.5)
VIEW = "RuntimeError: view size is not compatible"
NEW = {
    "right": (right(),),
    "wider": (result("values", "passed", "agrees with the float64 call; SciPy is not installed"),),
    "inference": (right(), result("backward", "fails", "none", "for-inference", edition=1)),
    "view": (right(), result("non-contiguous", "skipped", f"So: {VIEW}", "documented")),
    "options": (right(), result("options", "wrong", "off", difference=OFF, arguments=("dim=0",))),
    "schema": (right(), result("schema", "wrong", "it writes", "other-metadata")),
    "found": (result("values", "wrong", "off", "other-values", difference=OFF),),
}


@pytest.fixture(scope="module")
def runs():
    passed = checks(values="passed: agrees with PyTorch's decomposition")
    old = [cell(f"a::{name}", checks=passed) for name in NEW]
    new = [cell(f"a::{name}", checks=made) for name, made in NEW.items()]
    return (
        results("2.5.1", *old, cell("a::split", "refused")),
        results("2.6.0", *new, cell("a::split", "refused", works_with=("dim=-1",))),
    )


@pytest.fixture(scope="module")
def site(runs, tmp_path_factory):
    return build_site(tmp_path_factory.mktemp("editions"), *runs)


def test_a_failure_with_an_excuse_is_no_fault(visitor, site):
    visitor.open(site)
    assert visitor.marks() == {
        **dict.fromkeys(("a::right", "a::wider", "a::inference", "a::view"), "Runs"),
        "a::options": "Partly",
        "a::schema": "Partly",
        "a::found": "Wrong",
        "a::split": "Fails",
    }
    page = visitor.open(site, "view=overview")
    page.get_by_role("link", name="3 failed a check in 2.6").click()
    assert sorted(visitor.rows()) == ["a::found", "a::options", "a::schema"]


@pytest.mark.parametrize(
    ("op", "verdict", "detail"),
    [
        ("right", "ok, right result", "agrees with NumPy (an independent reference)"),
        ("wider", "ok, agrees with the float64 call", "SciPy is not installed"),
        ("inference", "ok, right result; for inference only", "For inference only"),
        ("view", "right result; as documented, not on non-contiguous tensors", VIEW),
        ("options", "ok, but wrong result with dim=0", "Largest difference: 0.5."),
        ("schema", "ok, but does not keep to its schema", "it writes"),
        ("split", "refused", "The call does run with dim=-1."),
    ],
)
def test_a_cell_in_words(visitor, site, op, verdict, detail):
    visitor.open(site, f"op=a::{op}&on=CPU")
    assert verdict in visitor.text(".verdict")
    assert detail in visitor.text("#cell")
    assert visitor.texts("#checks .mark.fails") == []


def test_a_fault_does_not_seem_to_begin_with_the_newer_checks(visitor, site):
    visitor.open(site, "by=release")
    assert (visitor.marks()["a::found"], visitor.marks()["a::right"]) == (
        "Runs? Wrong",
        "Runs Runs",
    )
    visitor.open(site, "by=release&changed=1")
    assert visitor.rows() == []
    visitor.open(site, "op=a::found&on=CPU&in=2.5")
    assert "right" not in visitor.text(".verdict")
    assert visitor.texts("#ranges span")[0] == (
        "2.5 ok, agrees with PyTorch's decomposition (values checked less closely)"
    )
    visitor.open(site, "view=compare")
    assert visitor.texts(".totals strong") == ["0", "1", "0", "0"]
    assert visitor.texts("#newly-founds .cause") == ["a::found gives a wrong result"]
    assert "Checked less closely in torch 2.5.1" in visitor.text("#gaps")


def test_the_downloads_keep_every_field(visitor, site, runs):
    visitor.open(site)
    assert set(read_results(visitor.download("JSON")).cells) == set(runs[1].cells)
    stored = {it["op"]: it for it in visitor.downloaded_json()["cells"]}
    assert stored == {it.op: it.to_json() for it in runs[1].cells}
    rows = {row["op"]: row for row in visitor.downloaded_csv()}
    assert rows["a::right"]["values"] == "right result"
    assert rows["a::wider"]["values"] == "agrees with the float64 call"
    assert rows["a::inference"]["remarks"] == "for inference only"
    assert rows["a::split"]["works_with"] == "dim=-1"


def test_every_pair_of_editions_is_judged_as_on_the_command_line(visitor, tmp_path):
    kinds = [("passed",), ("wrong",), ("crash",), ("fails", VIEW), ("fails", "no", "for-inference")]
    kinds += [("skipped", f"So: {VIEW}", it) for it in ("documented", "not-tried", "invalid-input")]
    names = ("values", "backward", "options", "empty", "schema", "fake")
    cases = [
        tuple(result(name, *kind, edition=edition) for name in names)
        for kind, edition in product(kinds, (1, 2))
    ]
    for outcome, labels in product(("wrong", "fails"), (("a=1",), ("a=1", "b=2"))):
        others = (result(name, outcome, arguments=labels) for name in names[1:])
        cases.append((right(), *others))
    pairs = list(product(cases, repeat=2))
    old, new = (
        results(torch, *(cell(f"aten::view{n}", checks=it[side]) for n, it in enumerate(pairs)))
        for side, torch in enumerate(("2.5.1", "2.6.0"))
    )
    visitor.open(build_site(tmp_path, old, new), "view=compare")
    ours, theirs = visitor.downloaded_json(), document(compare(old, new, whole=False))
    for kind in ("regressions", "gains", "changes"):
        fields = ("op", "check", "why", "cause", "newly_found")
        said = [
            {tuple(it[name] for name in fields) for it in side[kind]} for side in (ours, theirs)
        ]
        assert said[0] == said[1] != set()

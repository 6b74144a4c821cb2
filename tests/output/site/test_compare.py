"""The comparison in the page must say what `probe-matrix diff` says. And the overview."""

from collections import Counter
from itertools import product

import pytest

from probe_matrix.compare.causes import group_by_cause
from probe_matrix.compare.comparison import compare
from probe_matrix.core.status import Status
from probe_matrix.output.diff import document
from support.methods import WAYS
from support.pages import build_site, checks
from support.results import cell, results

pytestmark = pytest.mark.browser

IS_RANDOM = "the result is random"
REFERENCE_RAISED = "the reference rejects the input"
CALL_RAISED = "the input is not valid for this call"
SHARED = ("op", "key", "dtype", "old", "new", "why", "cause", "evidence", "failed_op")
SHARED += ("old_evidence", "check", "old_outcome", "outcome")
OUTCOMES = [
    *({"status": status} for status in Status),
    {"status": "ok", "warnings": ("old  way (Triggered internally at a.cpp:1)",)},
    {"status": "ok", "warnings": ("old way (Triggered internally at a.cpp:2)", "UserWarning: no")},
    {"status": "no-kernel", "evidence": "dispatcher"},
    {"status": "no-kernel", "failed_op": "a::inner"},
    {"status": "no-kernel", "failed_op": "a::inner", "evidence": "inferred"},
    {"status": "no-kernel", "failed_key": "SparseCUDA"},
    {"status": "refused", "failed_op": "a::inner"},
    {"status": "refused", "message": "RuntimeError: " + "not  this " * 30 + "\nmore"},
    {"status": "refused", "message": "Found no NVIDIA driver"},
    {"status": "registered", "kernel": "own"},
    {"status": "registered", "kernel": "composite"},
    {"status": "registered", "kernel": "resolved", "evidence": "inferred"},
    {"status": "registered", "kernel": "own", "evidence": "declared"},
    {"status": "no-kernel", "evidence": "declared"},
    {"status": "no-kernel", "failed_op": "a::inner", "evidence": "declared"},
    {"status": "ok", "fallback": "cpu"},
    {"status": "refused", "message": "this needs AVX-512"},
    {"status": "crash", "signal": "SIGSEGV", "fault": "signal"},
    {"status": "inconclusive", "fault": "hang"},
    {"status": "inconclusive", "fault": "memory"},
    {"status": "inconclusive", "fault": "signal", "recipe": "other"},
    {"status": "inconclusive", "fault": "exit"},
    {"status": "inconclusive", "exception": "MemoryError", "message": "the machine failed: "},
    {
        "status": "inconclusive",
        "exception": "E",
        "message": "out of memory. Tried to allocate 2 MiB",
    },
    {"status": "inconclusive", "exception": "E", "message": "tried to allocate 9999999999 bytes"},
    {"status": "ok", "variant": 1},
    {"status": "absent", "message": "this release has no dtype float32"},
    *(way for name, way in WAYS.items() if name.startswith(("dry", "listed"))),
]


def is_failure(entry):
    return entry["outcome"] in ("wrong", "fails", "crash") and entry["check"] is not None


def assert_same_as_diff(visitor, old, new):
    ours, theirs = visitor.downloaded_json(), document(compare(old, new, whole=False))
    for kind in ("regressions", "gains", "changes"):
        entries = [
            {
                (*(it[name] for name in SHARED), is_failure(it) and it["check_message"])
                for it in side[kind]
            }
            for side in (ours, theirs)
        ]
        assert entries[0] == entries[1]
        assert len(ours[kind]) == len(theirs[kind]) > 0
    assert ours["compared"] == theirs["compared"]
    assert visitor.texts("#gaps li") == theirs["notes"]


@pytest.mark.parametrize(("old", "new"), [("1.4", "1.9"), ("1.9", "2.14"), ("1.4", "2.14")])
def test_any_two_releases_compare_as_on_the_command_line(visitor, index, slices, old, new):
    page = visitor.open(index)
    page.get_by_role("link", name="Compare").click()
    visitor.choose("To", new)
    visitor.choose("From", old)
    assert_same_as_diff(visitor, slices[old], slices[new])
    alerts = group_by_cause(compare(slices[old], slices[new], whole=False).regressions)
    assert set(visitor.texts("#regressions .cause > span:first-child")) == {
        it.cause for it in alerts
    }


def test_every_pair_of_outcomes_is_judged_as_on_the_command_line(visitor, tmp_path):
    pairs = list(product(OUTCOMES, repeat=2))

    def side(torch, which, alone, cpu):
        cells = [
            cell(f"aten::op{number}", key=key, **pair[which])
            for (number, pair), key in product(enumerate(pairs), ("CPU", "CUDA"))
        ]
        cells += [cell(f"aten::{alone}{number}", **it) for number, it in enumerate(OUTCOMES)]
        return results(torch, *cells, patterns=["aten::*"], cpu_capability=cpu)

    old, new = side("2.5.1", 0, "gone", "AVX512"), side("2.6.0", 1, "fresh", "AVX2")
    visitor.open(build_site(tmp_path, old, new), "view=compare")
    assert_same_as_diff(visitor, old, new)


def test_every_pair_of_checks_is_judged_as_on_the_command_line(visitor, tmp_path):
    made = ["passed", "wrong", "fails", "crash", "skipped", ("skipped", "random\nmore")]
    made += [("fails", "RuntimeError: no"), ("fails", "needs AVX-512"), ("crash", "SIGILL")]
    made += [("skipped", IS_RANDOM), ("skipped", f"{REFERENCE_RAISED}: ValueError: no")]
    made += [
        ("skipped", f"{CALL_RAISED}: out of range"),
        ("skipped", f"{CALL_RAISED}: GPU is lost"),
    ]
    cases = [(), *(checks(values=it, backward=it, empty=it) for it in made)]
    cases += [checks(values="passed", backward=it, empty=it) for it in made[1:]]
    cases += [checks(values="wrong", empty="passed")]
    pairs = list(product(cases, repeat=2))
    targets = [
        ("CPU", "float32", None),
        ("CUDA", "float32", None),
        ("QuantizedCPU", "qint8", "x86"),
    ]

    def side(torch, which, cpu):
        cells = [
            cell(f"aten::op{number}", "ok", *target, checks=pair[which])
            for (number, pair), target in product(enumerate(pairs), targets)
        ]
        return results(torch, *cells, cpu_capability=cpu, default_engine="x86")

    old, new = side("2.5.1", 0, "AVX512"), side("2.6.0", 1, "AVX2")
    visitor.open(build_site(tmp_path, old, new), "view=compare")
    assert_same_as_diff(visitor, old, new)


def test_a_check_that_stops_passing_is_in_the_comparison_and_the_feed(visitor, tmp_path):
    old = results("2.5.1", cell("a::f", checks=checks(values="passed", empty="passed")))
    new = results("2.6.0", cell("a::f", checks=checks(values="passed", empty="wrong")))
    index = build_site(tmp_path, old, new)
    visitor.open(index, "view=compare")
    cause = "a::f gives a wrong result on empty tensors"
    assert visitor.texts("#regressions .cause") == [cause]
    visitor.open_all("[data-harm=wrong] details")
    assert visitor.texts("#regressions li small, #regressions .mark b") == [
        " empty check",
        "passed",
        "wrong",
    ]
    assert cause in index.with_name("feed.xml").read_text("utf-8")


def test_the_first_checked_release_has_no_regression_for_that(visitor, checked_index):
    visitor.open(checked_index, "view=compare")
    assert visitor.texts(".totals strong") == ["0", "0", "0"]
    assert "were not made in torch 2.5.1" in visitor.text("#gaps[open]")
    assert "2.6.0: no regressions" in checked_index.with_name("feed.xml").read_text("utf-8")


def test_a_regression_leads_to_its_cell_and_back_to_the_comparison(visitor, index):
    page = visitor.open(index, "view=compare&old=1.9&new=2.6")
    visitor.open_all("#regressions details")
    op = visitor.texts("#regressions .op")[0]
    page.locator("#regressions .places a").first.click()
    assert visitor.text("#cell-title") == op
    page.get_by_role("button", name="Close").click()
    assert page.url.endswith("#view=compare&old=1.9&new=2.6")


def test_releases_that_share_no_cell_are_not_called_free_of_regressions(visitor, tmp_path):
    old, new = results("2.5.1", cell("a::one")), results("2.6.0", cell("a::other"))
    visitor.open(build_site(tmp_path, old, new), "view=compare")
    assert "nothing was compared" in visitor.text("#compare .report")


def test_the_overview_counts_what_ran_and_ranks_the_missing_kernels(visitor, index, slices):
    visitor.open(index, "view=overview&release=2.6")
    here = [it for it in slices["2.6"].cells if (it.key, it.dtype) == ("QuantizedCPU", "quint8")]
    charts = dict(
        zip(
            visitor.texts(".chart figcaption a"), visitor.values(".bars", "aria-label"), strict=True
        )
    )
    ran = sum(it.status is Status.OK for it in here)
    assert f"1.10–2.5: not probed; 2.6: {ran} ran;" in charts["QuantizedCPU"]
    assert " ran" not in charts["CUDA"]
    missing = Counter(
        it.failed_op for it in here if (it.status, it.failed_key) == (Status.NO_KERNEL, it.key)
    )
    refused = [it for it in here if it.status is Status.REFUSED]
    missing["aten::empty_strided"] = sum(
        it.message.startswith("empty_strided not") for it in refused
    )
    ranked = sorted(missing.items(), key=lambda item: (-item[1], item[0]))
    assert [
        (it["kernel"], it["overloads"]) for it in visitor.downloaded_json()["kernels"]
    ] == ranked
    assert visitor.texts("#blockers .cause") == [kernel for kernel, _ in ranked[:15]]


def test_a_key_that_was_not_built_is_neither_a_change_nor_an_all_clear(visitor, tmp_path):
    def release(torch, status):
        return results(torch, cell(), cell(status=status, key="MPS", evidence="declared"))

    parts = release("1.10.2", "not-built"), release("1.11.0", "not-built")
    index = build_site(tmp_path, *parts, release("1.12.1", "registered"))
    visitor.open(index, "view=compare")
    assert visitor.texts(".totals strong") == ["0", "0", "0"]
    assert "not built in torch 1.11.0, so not compared: 1 cell" in visitor.text("#gaps[open]")
    visitor.choose("Dispatch key", "MPS")
    assert "Not probed on MPS in torch 1.11.0" in visitor.text("#compare .notice")
    assert visitor.texts(".totals") == []


def test_a_regression_is_fixed_only_by_a_release_that_shows_as_much(visitor, tmp_path):
    passed, wrong = checks(values="passed"), checks(values="wrong")
    fates = {
        "mended": [{}, {"status": "refused"}, {"status": "refused"}, {}],
        "unchecked": [
            {"checks": passed},
            {"checks": wrong},
            {},
            {"checks": checks(values="skipped")},
        ],
        "not_run": [{}, {"status": "crash"}, *[{"status": "registered", "kernel": "own"}] * 2],
        "on_cpu": [{}, {"status": "timeout"}, *[{"fallback": "cpu"}] * 2],
    }
    parts = [
        results(
            f"2.{at}.0", *(cell(f"a::{name}", key="CUDA", **own[at]) for name, own in fates.items())
        )
        for at in range(4)
    ]
    visitor.open(build_site(tmp_path, *parts), "view=compare&old=2.0&new=2.1")
    fixed = {it["op"]: it["fixed_in"] for it in visitor.downloaded_json()["regressions"]}
    assert fixed == {
        "a::mended": "2.3.0",
        "a::unchecked": None,
        "a::not_run": None,
        "a::on_cpu": None,
    }
    assert visitor.texts(".fixed") == ["fixed in 2.3"]
    assert visitor.values("[data-harm]", "data-harm") == ["crash", "wrong", "error"]


def test_two_releases_in_the_wrong_order_are_turned_round(visitor, index):
    visitor.open(index, "view=compare&old=2.6&new=1.9")
    assert "from torch 1.9.1 to torch 2.6.0" in visitor.text("#compare [role=status]")
    assert "is the later one" in visitor.text("#compare .notice")

"""Checks in the table, in the filters, in a cell's panel and in the downloads."""

import pytest

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.checks.caveats import caveats
from probe_matrix.output.script import check_script
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.files import read_results
from support.pages import build_site, checks
from support.results import cell, results

pytestmark = pytest.mark.browser


def labels(visitor):
    return {op: said[-1] for op, said in visitor.said().items()}


def test_a_failed_check_has_a_word_and_a_note_that_says_which_part(visitor, checked_index):
    visitor.open(checked_index)
    assert dict(zip(visitor.rows(), visitor.texts("#grid .mark"), strict=True)) == {
        "a::right": "Runs",
        "a::random": "Runs",
        "a::unchecked": "Runs",
        "a::partial": "Partlyno backward",
        "a::crashing": "Partlycrashes on empty tensors",
        "a::wrong": "Wrong",
        "a::mixed": "Partlywrong result on extreme values",
        "a::on_cpu": "Wrong",
        "a::refused": "Fails",
    }


def test_a_label_has_the_words_of_the_command_line(visitor, checked_index, checked):
    visitor.open(checked_index)
    said = labels(visitor)
    mixed = next(it for it in checked.cells if it.op == "a::mixed")
    assert said["a::mixed"] == f"ok, but {'; '.join(caveats(mixed.checks))}"
    assert said["a::partial"] == "ok, but no backward"
    assert said["a::on_cpu"] == "ok (CPU fallback), but wrong result"
    assert said["a::right"] == "ok, right result"
    assert said["a::random"] == "ok (values not checked)"
    assert said["a::unchecked"] == "ok (not checked)"


def test_a_release_without_checks_says_so(visitor, checked_index):
    visitor.open(checked_index, "release=2.5&op=a::wrong&on=CPU")
    assert labels(visitor)["a::wrong"] == "ok (not checked)"
    assert "Not checked" in visitor.text("#remarks")
    assert "Not checked" in visitor.text("#checks")
    assert visitor.texts("#checks li") == []


def test_a_fault_does_not_seem_to_begin_in_the_first_checked_release(visitor, checked_index):
    visitor.open(checked_index, "by=release")
    assert (visitor.marks()["a::wrong"], visitor.marks()["a::right"]) == (
        "Runs? Wrong",
        "Runs Runs",
    )
    assert "Checks were made only in 2.6" in visitor.text("#remarks")
    for view in ("by=release&changed=1", "changed=1"):
        visitor.open(checked_index, view)
        assert visitor.rows() == []
    visitor.open(checked_index, "op=a::wrong&on=CPU")
    assert visitor.texts("#ranges span") == ["2.5 ok (not checked)", "2.6 ok, but wrong result"]
    visitor.open(checked_index, "op=a::wrong&on=CPU&in=2.5")
    assert "may have it too" in visitor.text(".verdict")


def test_only_a_check_that_passed_before_shows_where_a_fault_began(visitor, tmp_path):
    def release(torch, **by_op):
        return results(torch, *(cell(f"a::{op}", checks=it) for op, it in by_op.items()))

    fails = checks(values="passed", backward="fails")
    old = release(
        "2.5.1",
        broke=checks(values="passed", backward="passed"),
        unasked=checks(values="passed"),
        skipped=checks(values="passed", backward="skipped"),
    )
    new = release("2.6.0", broke=fails, unasked=fails, skipped=fails)
    visitor.open(build_site(tmp_path, old, new), "by=release")
    doubtful = dict.fromkeys(("a::unasked", "a::skipped"), "Runs? Partly")
    assert visitor.marks() == {"a::broke": "Runs Partly", **doubtful}
    visitor.show_only_changes()
    assert visitor.rows() == ["a::broke"]
    visitor.choose("Columns", "")
    assert visitor.rows() == ["a::broke"]


@pytest.mark.parametrize(
    ("fragment", "names"),
    [
        ("outcome=failed", "crashing mixed on_cpu partial wrong"),
        ("outcome=crash", "crashing mixed"),
        ("outcome=wrong&status=ok", "mixed wrong"),
        ("check=backward", "mixed partial right"),
        ("check=values&outcome=wrong", "on_cpu wrong"),
        ("check=empty&outcome=passed", "random"),
        ("outcome=not-checked", "unchecked"),
        ("check=backward&outcome=not-checked", "crashing on_cpu random unchecked wrong"),
        ("check=per-channel&outcome=not-checked", ""),
        ("release=2.5&outcome=passed", ""),
        ("by=release&check=extremes&outcome=failed", "mixed"),
    ],
)
def test_a_link_filters_by_check_and_outcome(visitor, checked_index, fragment, names):
    visitor.open(checked_index, fragment)
    assert sorted(visitor.rows()) == [f"a::{name}" for name in names.split()]


def test_the_filters_work_by_keyboard_on_a_phone_and_survive_a_reload(visitor, checked_index):
    visitor.page.set_viewport_size({"width": 360, "height": 740})
    page = visitor.open(checked_index)
    page.press("#filters summary", "Enter")
    page.get_by_role("combobox", name="Status").focus()
    for key in ("Tab", "b", "Tab", "f"):
        page.keyboard.press(key)
    assert page.url.endswith("#check=backward&outcome=fails")
    page.reload()
    assert visitor.rows() == ["a::mixed", "a::partial"]
    assert visitor.text("#filters summary") == "More filters (2 set)"


def test_a_link_to_an_unknown_check_says_so(visitor, checked_index, checked):
    visitor.open(checked_index, "check=speed")
    assert "check “speed”" in visitor.text("#notices")
    assert len(visitor.rows()) == len(checked.cells)


def test_a_cell_lists_its_checks_with_the_worst_first(visitor, checked_index):
    visitor.open(checked_index, "op=a::mixed&on=CPU")
    assert "ok, but wrong result on extreme values; crashes on" in visitor.text(".verdict")
    names = visitor.values("#checks li", "data-check")
    assert list(zip(names, visitor.texts("#checks .mark b"), strict=True)) == [
        ("extremes", "Wrong"),
        ("empty", "Crashes"),
        ("backward", "Fails"),
        ("values", "Passed"),
        ("signed", "Skipped"),
    ]
    assert "Does it run on empty tensors" in visitor.text("[data-check=empty]")
    assert visitor.texts("[data-check=backward] pre") == [
        "derivative for 'mixed' is not implemented",
        "probe-matrix repro a::mixed --key CPU --dtype float32 --torch 2.6.0 --check backward",
    ]
    assert visitor.texts("#checks .note") == [
        "agrees with PyTorch's decomposition (an independent reference)",
        "the reference rejects this input too",
        "Not checked: options, shapes, large, non-contiguous, channels-last, schema, fake.",
    ]


def test_each_failed_check_has_its_own_script(visitor, checked_index, checked):
    page = visitor.open(checked_index, "op=a::mixed&on=CPU")
    mixed = next(it for it in checked.cells if it.op == "a::mixed")
    planner = CallPlanner(load_recipes(), SchemaIndex(checked.schemas[mixed.environment]), "2.6.0")
    for name in ("backward", "empty"):
        page.click(f"[data-check={name}] summary")
        shown = page.text_content(f"[data-check={name}] details pre")
        heading = f"# a::mixed on CPU/float32, torch 2.6.0, check {name}\n"
        assert shown == heading + check_script(planner, mixed, mixed.check(name))
    assert visitor.texts("[data-check=values] summary") == []


@pytest.mark.parametrize(
    ("recipe", "variant", "why"),
    [("00000000", 0, "other recipes"), (None, 99, "there is no script")],
)
def test_a_check_whose_call_is_not_known_has_no_script(visitor, tmp_path, recipe, variant, why):
    failing = cell("a::f", recipe=recipe, checks=checks(values=("wrong", "differs", variant)))
    index = build_site(tmp_path, results("2.6.0", failing, patterns=["a::*"]))
    page = visitor.open(index, "op=a::f&on=CPU")
    page.click("#checks li summary")
    assert why in page.text_content("#checks details .note")


def test_a_runs_page_has_a_script_that_fails_as_the_check_did(visitor, project):
    run = project.probe("--probe-op=aten::flip", "--probe-key=QuantizedCPU")
    error = run.cell("aten::flip", "QuantizedCPU")["checks"]["per-channel"]["message"]
    page = visitor.open(project.folder / "probe-report" / "index.html", "check=per-channel")
    page.get_by_role("link", name="per-channel tensors: aten::flip on QuantizedCPU").first.click()
    page.click("[data-check=per-channel] summary")
    script = project.write("copied.py", page.text_content("[data-check=per-channel] details pre"))
    assert error in project.python(script).stderr
    assert len(visitor.requests) == 1


def test_the_command_of_a_run_with_a_backend_imports_it(visitor, tmp_path):
    failing = cell("a::f", "ok", "QuantizedCPU", "qint8", "x86", checks=checks(values="wrong"))
    run = results("2.6.0", failing, imports=("my_backend",), default_engine="x86")
    visitor.open(build_site(tmp_path, run), "op=a::f&on=QuantizedCPU")
    assert visitor.text("#checks .code pre") == (
        "probe-matrix repro a::f --key QuantizedCPU --dtype qint8 --engine x86"
        " --import my_backend --check values"
    )


def test_the_downloads_carry_the_checks(visitor, checked_index, checked):
    visitor.open(checked_index)
    assert set(read_results(visitor.download("JSON")).cells) == set(checked.cells)
    stored = {it["op"]: it.get("checks") for it in visitor.downloaded_json()["cells"]}
    assert stored == {it.op: it.to_json().get("checks") for it in checked.cells}
    fields = ("checks", "caveats", "check_messages")
    rows = {row["op"]: tuple(map(row.get, fields)) for row in visitor.downloaded_csv()}
    assert rows["a::partial"] == (
        "values: passed; backward: fails",
        "no backward",
        "values: agrees with PyTorch's decomposition",
    )
    assert (rows["a::unchecked"], rows["a::refused"]) == (("not checked", "", ""), ("", "", ""))


def test_the_overview_leads_to_the_overloads_that_fail_a_check(visitor, checked_index):
    page = visitor.open(checked_index, "view=overview")
    page.get_by_role("link", name="5 failed a check in 2.6").click()
    assert len(visitor.rows()) == 5

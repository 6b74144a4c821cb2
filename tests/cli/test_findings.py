import json
import re
from collections import namedtuple

import pytest

from probe_matrix.core.outcomes import Difference, Outcome
from probe_matrix.core.transforms import Transform, TransformResult
from probe_matrix.store.files import write_results
from probe_matrix.store.record import Record
from support.results import cell, checks, command, result, results, right, side_by_side

Printed = namedtuple("Printed", "page causes groups")


def test_the_page_leads_with_what_it_does_not_cover(tmp_path, capsys):
    old = results("2.5.1", cell(status="crash"))
    write_results(side_by_side(old, results("2.6.0", cell())), tmp_path / "r.json")
    code, page, _ = command(capsys, "findings", tmp_path / "r.json")
    assert code == 0
    assert page.split("\n\n")[1:3] == [
        "No result was checked for 1 call that ran.",
        "The results of torch 2.5.1 are not listed.",
    ]


def test_a_wrong_result_under_a_transform_is_no_all_clear(tmp_path, capsys):
    under = (TransformResult(Transform.ONNX, Outcome.WRONG, "result has other values"),)
    sound = cell(checks=checks(values="passed"))._replace(under=under)
    write_results(results("2.6.0", sound), tmp_path / "r.json")
    code, page, _ = command(capsys, "findings", tmp_path / "r.json")
    assert code == 1
    assert "In 1 more, a call goes wrong only under a transform." in page
    table = page.partition("## Wrong results and crashes under a transform")[2]
    assert "probe-matrix repro aten::add.Tensor --key CPU --under onnx" in table


def test_a_hang_on_a_second_machine_is_listed_and_has_its_script(tmp_path, capsys):
    sound = cell("aten::abs", checks=checks(values="passed"))
    first = results("2.6.0", sound, patterns=["aten::*"])
    second = results("2.6.0+cpu", cell("aten::abs", "timeout"), patterns=["aten::*"])
    path = tmp_path / "r.json"
    write_results(side_by_side(first, second), path)
    code, printed, _ = command(capsys, "findings", path, "--json")
    (finding,) = json.loads(printed)["findings"]
    assert (code, finding["environment"]) == (1, "torch-2.6.0+cpu")

    _, script, _ = command(capsys, "repro", "abs", "--key", "CPU", "--results", path)
    assert "torch 2.6.0+cpu\n# timeout" in script


def wrong(check="values", trial="plain", got=1.25, ending="", **fields):
    message = f"compared with NumPy, result has other values{ending}"
    difference = Difference(2, 81, 0.5, got, got + 0.5)
    return result(
        check, "wrong", message, "other-values", trial=trial, difference=difference, **fields
    )


def faulty(op, *found, **fields):
    return cell(op, checks=found or (wrong(),), **fields)


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path / "record"))
    (tmp_path / "record").mkdir()
    return Record()


@pytest.fixture
def findings(tmp_path, capsys, record):
    """The Markdown and the JSON for these cells, and the calls of each finding."""

    def run(*cells, schemas=None):
        path = tmp_path / "r.json"
        write_results(results("2.6.0", *cells, patterns=["aten::*"], schemas=schemas), path)
        found = json.loads(command(capsys, "findings", path, "--json")[1])
        groups = [
            [it["op"] for it in found["findings"] if it["cause"] == number]
            for number in range(len(found["causes"]))
        ]
        return Printed(command(capsys, "findings", path)[1], found["causes"], groups)

    return run


def test_variants_aliases_and_callers_are_one_finding_that_a_python_call_leads(findings):
    found = findings(
        faulty("aten::acos"),
        faulty("aten::acos", wrong(got=7.0), dtype="float16"),
        faulty("aten::acos_"),
        faulty("aten::acos.out"),
        faulty("aten::_foreach_acos_"),
        faulty("aten::arccos"),
        cell("aten::arccos", "registered", "XPU", reaches=("aten::acos",)),
        faulty("torch.acos"),
        faulty("torch.nn.Angle", wrong(got=3.0), reaches=("aten::acos", "aten::mul.Tensor")),
        faulty("aten::acos", wrong(got=9.0, ending=", as on plain tensors"), key="SparseCPU"),
        schemas={"torch.acos": "torch.acos(Tensor self) -> Tensor binds aten::acos"},
    )
    (calls,), (cause,) = found.groups, found.causes
    assert (calls[0], len(calls), cause["origin"]) == ("torch.acos", 9, "aten::acos")
    assert "| CPU, SparseCPU: float32, float16 |" in found.page
    assert "Schemas and fake kernels were not checked." in found.page


@pytest.mark.parametrize(
    "other",
    [
        faulty("aten::asin", wrong("extremes", "nan")),
        faulty("aten::acos_backward", wrong("extremes", "nan")),
        faulty("aten::acos.out", wrong("extremes", "infinities", got=4.0)),
        faulty("aten::acos.out", wrong("signed", "nan")),
        faulty("aten::acos", wrong("extremes", "nan", got=4.0), key="SparseCPU"),
        faulty("aten::acos_", result("extremes", "crash", "killed", "died", trial="nan")),
    ],
)
def test_another_fault_is_another_finding(findings, other):
    assert len(findings(faulty("aten::acos", wrong("extremes", "nan")), other).groups) == 2


def test_a_caller_of_two_faulty_kernels_does_not_join_them(findings):
    both = faulty("torch.both", wrong(got=2.0), reaches=("aten::cos", "aten::sin"))
    found = findings(faulty("aten::cos"), faulty("aten::sin", wrong(got=2.0)), both)
    assert sorted(found.groups) == [["aten::cos"], ["torch.both", "aten::sin"]]


def test_findings_without_a_public_call_come_last(findings):
    ops = "aten::_abs", "aten::elu_backward", "aten::zeta", "aten::_foreach_tan"
    found = findings(*map(faulty, ops))
    assert [(it["op"], it["public"]) for it in found.causes] == [
        ("aten::_foreach_tan", True),
        ("aten::zeta", True),
        ("aten::_abs", False),
        ("aten::elu_backward", False),
    ]


def test_a_row_has_its_size_and_arguments_and_a_schema_has_its_own_table(findings):
    dies = result("options", "crash", "killed by SIGSEGV", "died", arguments=("dim=-1",))
    lies = result("schema", "wrong", "the argument self is overwritten", "other-metadata")
    found = findings(faulty("aten::sum", wrong(), dies, lies))
    _, ordinary, other, crashes, metadata = found.page.split("\n## ")
    assert "| 2 of 81 elements, by up to 0.5 |" in ordinary
    assert other.endswith("None.\n")
    assert "| with dim=-1: killed by SIGSEGV |" in crashes
    assert "is overwritten" in metadata
    by_kind = {it["kind"]: it for it in found.causes}
    assert by_kind["ordinary"]["difference"]["count"] == 2
    assert by_kind["crash"]["arguments"] == ["dim=-1"]


WAS = {
    "wrong": faulty("aten::abs"),
    "right": faulty("aten::abs", right()),
    "passed-an-older-check": faulty("aten::abs", right()._replace(edition=1)),
    "wrong-in-an-older-check": faulty("aten::abs", wrong(edition=1)),
    "wrong-elsewhere": faulty("aten::abs", wrong(trial="large")),
    "unchecked": cell("aten::abs"),
    "refused": cell("aten::abs", "refused"),
}


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("", "", "In 2.6.0. Not checked in older and newer releases."),
        ("right wrong", "wrong right", "In 2.5.0 to 2.7.0. Not in 2.4.0, 2.8.0."),
        ("right unchecked", "right", "In 2.6.0. Not in 2.4.0, 2.7.0. Not checked in 2.5.0."),
        ("wrong right", "right", "In 2.4.0, 2.6.0. Not in 2.5.0, 2.7.0. Not checked in older"),
        ("refused", "right", "In 2.6.0. Not in 2.7.0. The call does not run in 2.5.0."),
        ("passed-an-older-check", "wrong-in-an-older-check", "In 2.6.0. Not checked in older and"),
        ("wrong-elsewhere", "unchecked", "In 2.6.0. Not checked in older and newer releases."),
    ],
)
def test_a_finding_names_the_releases_that_have_it(findings, record, before, after, said):
    older, newer = before.split(), after.split()
    for minor, way in (*enumerate(older, 6 - len(older)), *enumerate(newer, 7)):
        record.store(results(f"2.{minor}.0", WAS[way], patterns=["aten::*"]))
    found = findings(WAS["wrong"])
    assert f"| {said}" in found.page
    (cause,) = found.causes
    having = re.findall(r"2\.\d\.0", said.partition(". ")[0])
    assert (cause["first_release"], cause["last_release"]) == (having[0], having[-1])


def test_on_the_record_a_fault_that_began_says_where(capsys):
    found = json.loads(command(capsys, "findings", "2.13", "--json")[1])
    assert len(found["causes"]) < len(found["findings"]) / 2
    (cause,) = [it for it in found["causes"] if it["origin"] == "aten::linalg_matrix_exp"]
    assert (cause["op"], cause["first_release"]) == ("torch.linalg.matrix_exp", "1.11.0")
    assert cause["releases"]["1.10.2"] == "no-call"

"""What `show` and `support` say of transforms, in a record whose newest release has none."""

import json

import pytest

from probe_matrix import InputError, Outcome, Transform, support
from probe_matrix.core.transforms import TransformReason
from probe_matrix.lookup.transformed import sentence, words
from probe_matrix.store.files import write_results
from probe_matrix.store.indexing import write_index
from probe_matrix.store.record import Record
from support.results import cell, command, results
from support.under import failing, slow, tried, without_tool

SCHEMAS = {"torch.histc": "torch.histc(Tensor self) -> Tensor binds aten::histc"}
HISTC = (tried("export", message="matches eager"), failing(message="no \x1b[0m function"), slow())


def release(torch, has_transforms):
    cells = [
        cell("torch.histc", reaches=("aten::histc",), under=HISTC),
        cell("torch.histc", dtype="float16", under=(failing("export", "capture"),)),
        cell("torch.histc", dtype="int64"),
        cell("torch.nn.Bins", reaches=("aten::histc", "aten::sum"), under=(tried("onnx"),)),
        cell("torch.rand", under=(tried("onnx", "passed", "values-unchecked"),)),
        cell("torch.sin"),
        cell("torch.qr", "refused"),
        *(cell(f"aten::{name}") for name in ("histc", "sum", "cos")),
    ]
    own = [it if has_transforms else it._replace(under=()) for it in cells]
    return results(torch, *own, patterns=["torch.*", "aten::*"], schemas=SCHEMAS)


@pytest.fixture(params=["indexed", "not indexed"])
def record(request, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path / "record"))
    for torch in ("2.3.1", "2.4.1", "2.5.1", "2.6.0", "2.7.1"):
        Record().store(release(torch, torch == "2.5.1"))
    if request.param == "indexed":
        write_index(Record())


def shown(capsys, *arguments):
    code, out, err = command(capsys, "show", *arguments)
    assert (code, err) == (0, "")
    return out


def prose(capsys, *arguments):
    return " ".join(shown(capsys, *arguments).split())


def table(capsys, *arguments):
    return shown(capsys, *arguments).partition("\n\n")[0].splitlines()


def listed(capsys, *arguments):
    cells = json.loads(shown(capsys, *arguments, "--json"))["cells"]
    return sorted({it["op"] for it in cells})


@pytest.mark.parametrize("reason", list(TransformReason))
def test_a_pass_with_any_reason_does_not_read_as_a_plain_pass(reason):
    plain, limited = tried("vmap"), tried("vmap", "passed", reason)
    assert words(limited) != words(plain)
    assert sentence(limited) != sentence(plain)


def test_each_transform_has_a_column_and_the_other_releases_are_not_probed(record, capsys):
    assert table(
        capsys, "torch.histc", "--dtype=float32", "--under=ONNX,vmap", "--under=compile"
    ) == [
        "torch.histc",
        "  key  dtype    releases  compile     onnx   vmap",
        "  CPU  float32  2.3-2.4   not probed",
        "                2.5       not probed  fails  slow fallback",
        "                2.6-2.7   not probed",
    ]


def test_a_named_call_gets_the_stage_the_operator_and_the_message_as_text(record, capsys):
    text = prose(capsys, "torch.histc", "--under", "all")
    assert "it fails while it is translated to ONNX, at aten::histc. no \\x1b[0m function" in text
    assert "float16: Under torch.export, it fails while its graph is captured" in text
    assert "It passes under export: matches eager." in text


def test_a_list_is_for_the_newest_release_that_has_an_answer(record, capsys):
    assert table(capsys, "--under", "onnx", "--outcome", "failed") == [
        "operator     key  dtype    onnx",
        r"torch.histc  CPU  float32  fails (translation) in aten::histc: no \x1b[0m function",
    ]
    assert "tried in torch 2.5.1, on 3 Python calls" in prose(capsys, "--under", "onnx")
    assert listed(capsys, "--under", "all", "--dtype", "half") == ["torch.histc"]
    assert listed(capsys, "--under", "onnx", "--torch", ">=2.4", "--outcome", "passed") == [
        "torch.nn.Bins",
        "torch.rand",
    ]


def test_a_glob_names_the_calls_that_it_has_no_answer_for(record, capsys):
    text = prose(capsys, "torch.*", "--under", "onnx")
    assert "torch.rand CPU float32 runs, values unchecked" in text
    assert "not running in eager mode: torch.qr, torch.sin." in text


def test_an_overload_leads_to_the_calls_that_bind_or_else_reach_it(record, capsys):
    assert listed(capsys, "aten::histc", "--under", "onnx") == ["torch.histc"]
    assert listed(capsys, "aten::histc", "--under", "onnx", "--all") == [
        "torch.histc",
        "torch.nn.Bins",
    ]
    text = prose(capsys, "sum", "--under", "onnx")
    assert "No transform was tried on aten::sum directly" in text
    assert "calls that reach it" in text
    assert "torch.nn.Bins" in text


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        (
            "torch.histc --under onnx --torch 2.7",
            "either way. The record has results for torch 2.5",
        ),
        ("--under onnx --torch latest", "Ask with --torch 2.5."),
        ("torch.histc --under onnx --dtype int64", "calls that run on CPU (float32)."),
        ("aten::cos --under onnx", "not probed under onnx"),
        ("--under compile", "nothing is known either way. To try it: pytest"),
        ("torch.qr --under all", "Only a call that runs is transformed"),
        ("torch.rand --under onnx --outcome failed", "they are: runs, values unchecked. Nothing"),
        ("torch.rand --under onnx --status refused", "leave out --status"),
    ],
)
def test_an_empty_answer_says_why(record, capsys, arguments, answer):
    assert answer in prose(capsys, *arguments.split())


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("--under onxx", "onnx"),
        ("--under none", "name a transform"),
        ("--under onnx --check values", "one at a time"),
    ],
)
def test_a_bad_option_is_an_error(record, capsys, arguments, error):
    code, out, err = command(capsys, "show", "torch.histc", *arguments.split())
    assert (code, out) == (2, "")
    assert error in err


def test_a_plain_answer_mentions_the_transforms_only_where_there_are_any(record, capsys):
    assert (
        "torch.histc on CPU float32, in torch 2.5: passes under export; fails under onnx; "
        "slow fallback under vmap. More fails with float16."
    ) in shown(capsys, "torch.histc")
    assert "under" not in shown(capsys, "torch.sin")


def test_a_results_file_answers_for_its_own_overloads(tmp_path, capsys):
    own = cell("mine::op", dtype="int64", under=(tried("export"), without_tool()))
    write_results(results("2.6.0", own), tmp_path / "results.json")
    assert table(capsys, "--results", tmp_path, "mine::op", "--under=export,onnx,forward-ad") == [
        "operator  key  dtype  export  onnx     forward-ad",
        "mine::op  CPU  int64  passes  skipped  not applicable",
    ]


def test_support_tells_each_outcome_with_its_releases(record):
    history = support("torch.histc", "CPU", "float32")[0]
    assert history.outcome_under("onnx", "2.5") is Outcome.FAILS
    assert history.result_under(Transform.VMAP, "2.5.1") == slow()
    assert history.outcome_under("onnx", "2.7") is None
    assert history.outcome_under("compile", "2.5") is None
    assert [(it.label, it.results) for it in history.under] == [("2.5", HISTC)]
    assert [it.label for it in history.spans[0].under] == ["2.3-2.4", "2.5", "2.6-2.7"]
    assert "In 2.5: passes under export; fails under onnx" in str(history)
    for name in ("onxx", None):
        with pytest.raises(InputError):
            history.outcome_under(name, "2.5")

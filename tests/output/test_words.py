"""What `show`, `support()` and a run's reports say of references, arguments and excuses."""

import pytest

from probe_matrix import explain, support
from probe_matrix.checks.caveats import caveats, remarks
from probe_matrix.core.outcomes import Difference
from probe_matrix.lookup.checked import Soundness, checks_note
from probe_matrix.output.report import markdown_report, terminal_report
from probe_matrix.store.record import Record
from support.editions import EDITION_1
from support.results import cell, checks, command, result, results, right, side_by_side

WIDER = result("values", "passed", "agrees with the float64 call; SciPy is not installed")
META = result("values", "passed", "the shapes and dtypes are those of the CPU")
INFERENCE = result("backward", "fails", "it has none", "for-inference", edition=1)
DOCUMENTED = result("non-contiguous", "skipped", "PyTorch documents that: no", "documented")
AT_LIMITS = result("extremes", "skipped", "only there", "at-limits")
OFF = result("values", "wrong", "got 1, expected 3", difference=Difference(1, 4, 2.0, 1.0, 3.0))


def failing(check, outcome, *arguments, **more):
    return result(check, outcome, arguments=arguments, **more)


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (failing("options", "fails", "return_indices=True"), "not with return_indices=True"),
        (failing("options", "wrong", "dim=[0]"), "wrong result with dim=[0]"),
        (failing("options", "crash"), "crashes with other arguments"),
        (failing("options", "fails", *"abcde"), "not with a, b, c or 2 more"),
        (
            failing("options", "fails", " and ".join(["kernel_size=[3, 2, 3]"] * 4)),
            "not with kernel_size=[3, 2, 3] and kernel_size=[3, 2, 3] and more",
        ),
        (failing("empty", "fails", "dim=0"), "not on empty tensors with dim=0"),
        (failing("shapes", "wrong"), "wrong result on other shapes"),
        (failing("backward", "wrong", "p=3"), "wrong gradient with p=3"),
        (failing("backward", "fails", trial="first"), "no backward"),
        (failing("backward", "fails", trial="repeated"), "backward fails in some cases"),
        (failing("schema", "wrong"), "does not keep to its schema"),
        (failing("fake", "wrong"), "wrong fake kernel"),
        (failing("fake", "fails"), "no working fake kernel"),
    ],
)
def test_a_fault_in_words(made, words):
    assert (caveats([made]), remarks([made])) == ([words], [])
    assert Soundness.of(cell(checks=(right(), made))) is Soundness.PARTIAL


@pytest.mark.parametrize(
    ("made", "note", "soundness"),
    [
        ((right(),), ", right result", "right result"),
        ((WIDER,), ", agrees with the float64 call", "passed"),
        ((META,), ", the shapes and dtypes are those of the CPU", "passed"),
        ((right("signed"),), " (values not checked)", "passed"),
        ((right(), INFERENCE), ", right result; for inference only", "right result"),
        ((INFERENCE,), ", for inference only (values not checked)", "not checked"),
        (
            (right(), AT_LIMITS, DOCUMENTED),
            ", right result; as documented, not on non-contiguous tensors; "
            "differs at the dtype's largest values",
            "right result",
        ),
        ((OFF, INFERENCE), ", but wrong result; for inference only", "wrong result"),
    ],
)
def test_only_an_independent_pass_is_a_right_result(made, note, soundness):
    assert (checks_note(made), Soundness.of(cell(checks=made))) == (note, soundness)


def test_a_report_says_what_each_pass_is_worth_and_with_what_a_call_runs():
    run = results(
        "2.6.0",
        cell("a::right", checks=(right(), INFERENCE)),
        cell("a::wider", checks=(WIDER,)),
        cell("a::off", checks=(OFF,)),
        cell("a::split", "refused", works_with=("dim=-1",)),
    )
    terminal = " ".join(" ".join(terminal_report(run)).split())
    assert "(partial)" not in terminal
    for said in (
        "2 passed, 1 wrong, 1 for inference only.",
        "an independent reference confirms the result of 1 call. For 1 call, the reference may",
        "values (wrong): got 1, expected 3; largest difference 2.0",
        "but a::split on CPU runs with dim=-1",
    ):
        assert said in terminal
    lines = markdown_report(run).replace("\\", "").splitlines()
    assert "| `a::right` | ok, for inference only |" in lines
    assert "| `a::split` | refused, but runs with dim=-1 |" in lines


def test_releases_differ_only_where_both_looked_for_the_fault():
    def differ(before):
        runs = results("2.5.1", cell(checks=before)), results("2.6.0", cell(checks=(OFF,)))
        return "! CPU" in "\n".join(terminal_report(side_by_side(*runs)))

    assert (differ((right(),)), differ(checks(values="passed"))) == (True, False)


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Only its middle release has today's checks."""
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path))
    old = checks(values="passed: agrees with PyTorch's decomposition", backward="passed")
    lost = result("backward", "fails", "RuntimeError: derivative for aten::qr is not implemented")
    for release, is_new in (("2.4.1", False), ("2.5.1", True), ("2.6.0", False)):
        ways = ("dim=-1",) if is_new else ()
        cells = [
            cell("aten::sin", checks=(OFF, right("backward")) if is_new else old),
            cell("aten::qr", checks=(right(), lost) if is_new else old),
            cell("aten::split", "no-kernel", works_with=ways),
        ]
        Record().store(results(release, *cells))


def test_a_fault_neither_begins_nor_ends_where_the_checks_change(record, capsys):
    older = "ok, agrees with PyTorch's decomposition (values checked less closely)"
    assert str(support("sin")[0]).endswith(f"2.4 {older}; 2.5 ok, but wrong result; 2.6 {older}")
    assert "checked less closely: by older checks" in command(capsys, "show", "sin")[1]
    by_check = command(capsys, "show", "sin", "--check=values")[1]
    assert by_check.count("passed (checked less closely)") == 2
    one = command(capsys, "show", "sin", "--check=values", "--torch=2.5")[1]
    assert "wrong: got 1, expected 3; largest difference 2.0" in one


def test_explain_promises_no_fix_from_older_checks(record):
    [found] = explain("RuntimeError: derivative for aten::qr is not implemented", torch="2.5")
    assert found.history == "aten::qr on CPU with a backward pass: fails on 2.5.1."
    assert found.upgrade_helps is None


def test_the_arguments_with_which_a_call_runs_divide_no_span(record, capsys):
    [history] = support("split")
    assert str(history).endswith("2.4-2.6 no-kernel, but runs with dim=-1 in 2.5")
    assert [(it.label, it.arguments) for it in history.spans[0].works_with] == [
        ("2.5", ("dim=-1",))
    ]
    assert "no-kernel, but runs with dim=-1\n" in command(capsys, "show", "--torch=2.5")[1]
    [found] = explain("Could not run 'aten::split' with arguments from the 'CPU' backend.")
    assert found.runs_on.startswith("On 2.5.1 our test call does run on CPU with dim=-1.")


def test_explain_reads_a_wrong_result_that_names_its_arguments():
    [found] = explain("with dim=[0]: compared with NumPy, result has other values: got 1")
    assert found.kind == "wrong-result"


@pytest.mark.parametrize(
    ("op", "key", "dtype", "words"),
    [
        ("aten::add.Tensor", "CPU", "float32", "ok, agrees with the float64 call"),
        ("aten::add.Tensor", "Meta", "float32", "ok, the shapes and dtypes are those of the CPU"),
        ("aten::silu", "CPU", "float64", "ok, right result"),
        ("quantized::linear_dynamic", "CPU", "float32", "ok, right result; for inference only"),
        ("aten::view", "CPU", "float32", "; as documented, not on non-contiguous tensors"),
    ],
)
def test_a_released_record_with_older_checks(op, key, dtype, words, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(EDITION_1))
    assert str(support(op, key, dtype, torch="2.13")[0]).endswith(words)

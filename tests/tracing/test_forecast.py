import pytest
import torch
from torch import nn

from probe_matrix import InputError, check_model
from probe_matrix.core.status import Evidence, Kernel
from support.checking import Joined, cell, converted, quantized, store
from support.results import checks, result, right

pytestmark = pytest.mark.filterwarnings("ignore")
OWN = torch.__version__.partition("+")[0]
X = torch.ones(1, 2, 4, 4)
ENGINE = torch.backends.quantized.engine
OTHER = cell("aten::abs", "CPU", "ok")


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path))
    return lambda release, *cells, **more: store(tmp_path, release, *cells, **more)


def read(op, key, status, **more):
    return cell(op, key, status, evidence=Evidence.DISPATCHER, **more)


def dry(op, status, **more):
    return cell(op, "CUDA", status, evidence=Evidence.DRY_RUN, **more)


def listed(op, dtype=None):
    return cell(op, "MPS", "registered", dtype, Evidence.DECLARED, kernel=Kernel.TESTED)


@pytest.mark.parametrize(
    ("recorded", "verdict", "reason"),
    [
        (cell("aten::exp", "CUDA", "ok"), "runs", "it ran"),
        (read("aten::exp", "CUDA", "registered", kernel=Kernel.OWN), "unknown", "never run"),
        (read("aten::exp", "CUDA", "registered", kernel=Kernel.COMPOSITE), "unknown", "composite"),
        (dry("aten::exp", "registered"), "unknown", "accepted our test call"),
        (dry("aten::exp", "inconclusive"), "unknown", "gave no verdict"),
        (dry("aten::exp", "refused", message="not for 'Float'"), "fails", "not for 'Float'"),
        (read("aten::exp", "CUDA", "not-built"), "unknown", "no such backend"),
        (cell("aten::exp", "CUDA", "inconclusive"), "unknown", "no valid call"),
        (cell("aten::exp", "CUDA", "ok", "float16"), "unknown", "not recorded for float32"),
        (cell("aten::exp", "CPU", "ok"), "unknown", "not recorded on CUDA"),
        (cell("aten::exp", "CUDA", "refused", message="not today"), "fails", "not today"),
        (cell("aten::exp", "CUDA", "crash"), "fails", "crash"),
        (cell("aten::exp", "CUDA", "no-kernel", failed_op="aten::exp.out"), "fails", "exp.out"),
        (cell("aten::exp", "CUDA", "no-kernel", "int64", failed_op="aten::exp"), "fails", "kernel"),
    ],
)
def test_only_an_executed_call_says_that_it_runs(record, recorded, verdict, reason):
    record(OWN, recorded)
    outlook = check_model(torch.exp, X).look_ahead(device="cuda", dry_run=False)
    (answer,) = outlook.operators
    assert (outlook.verdict, answer.verdict, answer.key) == (verdict, verdict, "CUDA")
    assert reason in answer.reason
    assert not outlook.accepted


def test_says_plainly_when_pytorch_tests_every_operator(record):
    no_doubles = cell("aten::exp", "MPS", "refused", "float64", Evidence.DECLARED)
    record(OWN, listed("aten::exp"), no_doubles, read("aten::sin", "MPS", "registered"))

    def on_mps(function):
        return check_model(function, X).look_ahead(device="mps")

    outlook = on_mps(torch.exp)
    assert (outlook.tested, outlook.verdict) == (True, "unknown")
    assert "own tests list every operator in its dtype. None was run" in str(outlook)
    assert not on_mps(lambda x: x.exp().sin()).tested
    assert on_mps(lambda x: x.double().exp()).verdict == "fails"
    assert on_mps(lambda x: (torch.ones(1).double().exp(), x.exp())).tested
    report = check_model(lambda x: torch.tensor([1.0], dtype=torch.float64).to(x).exp(), X)
    assert report.look_ahead(device="mps").tested


@pytest.mark.parametrize("rest", [lambda y: y.numpy(), lambda y: y + torch.ones(4)])
def test_a_tensor_on_the_wrong_side_is_a_warning_without_a_dry_run(record, rest):
    record(OWN, listed("aten::exp"), listed("aten::add.Tensor"))
    outlook = check_model(lambda x: rest(x.exp()), X).look_ahead(device="mps")
    assert not outlook.tested
    assert "That fails on any device" in outlook.warnings[0]


def test_the_cpus_own_operators_do_not_count_on_mps(record):
    attend = nn.functional.scaled_dot_product_attention
    report = check_model(lambda x: attend(x, x, x).sum().backward(), X.clone().requires_grad_())
    (own,) = {need.op for need in report.operators if "for_cpu" in need.op}
    others = {need.op for need in report.operators} - {own}
    record(OWN, read(own, "MPS", "no-kernel", failed_op=own), *map(listed, others))
    outlook = report.look_ahead(device="mps")
    assert outlook.tested
    assert [answer.op for answer in outlook.operators if answer.cpu_only] == [own]


def test_reports_quantized_cat_on_cuda_with_its_evidence(record):
    record(OWN, read("quantized::cat", "QuantizedCUDA", "no-kernel", failed_op="quantized::cat"))
    outlook = check_model(converted(Joined(), X), X).look_ahead(device="cuda", dry_run=False)
    worst = outlook.operators[0]
    assert (outlook.verdict, worst.op, worst.place.module) == ("fails", "quantized::cat", "join")
    assert "QuantizedCUDA (quint8): no kernel (evidence: dispatcher)" in str(outlook)


def test_packed_weights_stay_unknown_even_where_every_operator_ran(record):
    record(OWN, cell("quantized::linear", "QuantizedCUDA", "ok"))
    outlook = check_model(nn.quantized.Linear(4, 4), quantized(X)).look_ahead(
        device="cuda", dry_run=False
    )
    assert [answer.verdict for answer in outlook.operators] == ["unknown"]
    assert f"packed for a CPU engine ({ENGINE})" in outlook.warnings[0]


def test_an_operator_that_the_script_names_fails_where_it_is_gone(record):
    record(OWN, cell("aten::silu", "CPU", "ok"))
    record("1.6.0", OTHER)
    record("1.5.1", cell("aten::silu.out", "CPU", "ok"))
    by_name = check_model(lambda x: nn.functional.silu(x), X)
    assert by_name.look_ahead(torch="1.6").verdict == "fails"
    assert by_name.look_ahead(torch="1.5").verdict == "unknown"
    assert check_model(nn.SiLU(), X).look_ahead(torch="1.6").verdict == "unknown"


def test_a_backward_kernel_of_the_cpus_own_is_no_failure_elsewhere(record):
    op = "aten::_scaled_dot_product_flash_attention_for_cpu_backward"
    record(OWN, read(op, "CUDA", "no-kernel", failed_op=op))
    attend = nn.functional.scaled_dot_product_attention
    report = check_model(lambda x: attend(x, x, x).sum().backward(), X.clone().requires_grad_())
    outlook = report.look_ahead(device="cuda", dry_run=False)
    assert [answer.status for answer in outlook.operators if answer.op == op] == ["no-kernel"]
    assert outlook.verdict == "unknown"


def test_a_call_that_fails_here_may_run_in_a_later_release(record):
    record(OWN, cell("aten::exp", "QuantizedCPU", "no-kernel"))
    record("99.0.0", cell("aten::exp", "QuantizedCPU", "ok"))
    report = check_model(torch.exp, quantized(X))
    assert report.look_ahead(torch="latest").verdict == "runs"
    assert report.look_ahead(torch=OWN).operators[0].reason == "it failed in this very run"


def test_a_recorded_call_that_is_unlike_the_scripts_proves_nothing(record):
    for release in (OWN, "99.0.0"):
        record(release, cell("aten::exp", "CPU", "refused"))
    (answer,) = check_model(torch.exp, X).look_ahead(torch="99.0").operators
    assert answer.verdict == "unknown"


def test_another_engines_result_counts_only_where_the_scripts_engine_is_missing(record):
    ran = cell("aten::relu", "QuantizedCPU", "ok", engine="other")
    record("1.8.1", ran, engines=("other",))
    record("1.9.0", ran, engines=("other", ENGINE))
    report = check_model(torch.relu, quantized(X))
    assert report.look_ahead(torch="1.8").verdict == "runs"
    assert report.look_ahead(torch="1.9").verdict == "unknown"


@pytest.mark.parametrize("rest", [lambda y: y.no_such_method(), lambda y: y.bfloat16().numpy()])
def test_a_run_that_went_wrong_never_looks_fine_elsewhere(record, rest):
    names = ("aten::exp", "aten::to.dtype", "aten::to.dtype_layout")
    record("99.0.0", *(cell(op, "CPU", "ok", d) for op in names for d in ("float32", "bfloat16")))
    assert check_model(torch.exp, X).look_ahead(torch="99.0").verdict == "runs"
    assert check_model(lambda x: rest(x.exp()), X).look_ahead(torch="99.0").verdict == "unknown"


def test_says_when_it_answers_for_another_release(record):
    record("1.8.1", cell("aten::exp", "CUDA", "ok"))
    outlook = check_model(torch.exp, X).look_ahead(device="cuda", dry_run=False)
    assert (outlook.torch, outlook.verdict) == ("1.8.1", "unknown")
    assert f"has no torch {OWN}" in outlook.warnings[0]


@pytest.mark.parametrize(
    ("where", "complaint"),
    [
        ({"device": "cuba"}, "did you mean cuda"),
        ({"torch": "3.5"}, "the nearest is 1.8.1"),
        ({"torch": 2.10}, "as a string"),
    ],
)
def test_names_a_bad_target(record, where, complaint):
    record("1.8.1", OTHER)
    with pytest.raises(InputError, match=complaint):
        check_model(torch.exp, X).look_ahead(**where)


def exp_with(key="CPU", **outcomes):
    return cell("aten::exp", key, "ok", checks=checks(**outcomes))


@pytest.mark.parametrize(
    ("home", "there", "verdict", "reason"),
    [
        (None, None, "runs", "it ran"),
        ("fails", None, "runs", "it ran"),
        (None, "passed", "runs", "it ran"),
        (None, "skipped: why", "runs", "it ran"),
        (None, "fails: no", "fails", "it fails on empty tensors: no"),
        ("passed", "crash: SIGFPE", "fails", "it crashes on empty tensors: SIGFPE"),
        ("passed", "wrong: shape", "fails", "it gives a wrong result on empty tensors: shape"),
        ("wrong", "fails: no", "fails", "it fails on empty tensors: no"),
        ("fails", "fails", "unknown", "does not apply to yours"),
        ("crash", "wrong", "unknown", "does not apply to yours"),
        ("wrong", "wrong: shape", "unknown", "so verify yours: shape"),
    ],
)
def test_the_check_of_the_scripts_kind_of_input_decides(record, home, there, verdict, reason):
    for release, outcome in ((OWN, home), ("99.0.0", there)):
        record(release, exp_with(**({"empty": outcome} if outcome else {})))
    (answer,) = check_model(torch.exp, X[:0]).look_ahead(torch="99.0").operators
    assert (answer.verdict, answer.check) == (verdict, None if verdict == "runs" else "empty")
    assert reason in answer.reason
    assert check_model(torch.exp, X).look_ahead(torch="99.0").verdict == "runs"


def test_a_backward_pass_that_fails_on_the_device_matters_only_in_training(record):
    record(OWN, exp_with(backward="passed"), exp_with("CUDA", backward="fails: no formula"))
    x = X.clone().requires_grad_()
    assert check_model(torch.exp, x).look_ahead(device="cuda", dry_run=False).verdict == "runs"
    outlook = check_model(lambda x: x.exp().sum().backward(), x).look_ahead(
        device="cuda", dry_run=False
    )
    worst = outlook.to_json()["operators"][0]
    assert [worst[name] for name in ("op", "check", "outcome")] == [
        "aten::exp",
        "backward",
        "fails",
    ]
    assert "it fails in the backward pass: no formula" in str(outlook)


@pytest.mark.parametrize(
    ("there", "verdict"), [("passed", "runs"), ("fails", "fails"), (None, "unknown")]
)
def test_a_call_that_fails_on_its_kind_of_input_runs_only_where_the_check_passes(
    record, there, verdict
):
    for release, outcome in ((OWN, "fails"), ("99.0.0", there)):
        made = checks(per_channel=outcome) if outcome else ()
        record(release, cell("aten::flip", "QuantizedCPU", "ok", checks=made))
    x = torch.quantize_per_channel(X, torch.ones(2), torch.zeros(2).long(), 1, torch.quint8)
    (answer,) = check_model(lambda: x.flip(1)).look_ahead(torch="99.0").operators
    assert answer.verdict == verdict


@pytest.mark.parametrize("release", [OWN, "99.0.0"])
@pytest.mark.parametrize(
    ("outcome", "warning"),
    [
        ("wrong: off by 2", "gives a wrong result: off by 2"),
        ("crash", "crashes on ordinary values"),
        ("fails", None),
        ("passed", None),
    ],
)
def test_wrong_values_are_a_warning_for_any_input(record, release, outcome, warning):
    record(release, exp_with(values=outcome))
    outlook = check_model(torch.exp, X).look_ahead(torch=release)
    expected = (f"our test call of aten::exp on CPU (float32) {warning}",) if warning else ()
    assert (outlook.warnings, outlook.verdict) == (expected, "unknown" if warning else "runs")


def test_on_the_scripts_own_release_only_a_wrong_result_is_news(record):
    report = check_model(torch.exp, X[:0])
    for outcome, verdict in (("fails", "runs"), ("wrong", "unknown")):
        record(OWN, exp_with(empty=outcome))
        assert report.look_ahead(torch=OWN).verdict == verdict


def on_empty_input(record, home, there):
    for release, made in ((OWN, home), ("99.0.0", there)):
        record(release, cell("aten::exp", "CPU", "ok", checks=made))
    return check_model(torch.exp, X[:0]).look_ahead(torch="99.0")


def test_checks_of_other_calls_are_no_warning(record):
    names = ("options", "shapes", "large", "schema", "fake")
    made = (right(), right("empty"), *(result(name, "wrong") for name in names))
    outlook = on_empty_input(record, made, made)
    assert (outlook.verdict, outlook.warnings) == ("runs", ())


@pytest.mark.parametrize(
    ("home", "there", "verdict", "reason"),
    [
        (right("empty"), result("empty", "fails", arguments=("p=3",)), "runs", "with p=3"),
        (right("empty"), result("empty", "skipped", "So: no", "documented"), "fails", "on empty"),
        (result("empty", "passed", edition=1), result("empty", "wrong"), "unknown", "not checked"),
        (result("empty", "wrong"), result("empty", "passed", edition=1), "runs", "not looked for"),
    ],
)
def test_a_failure_counts_only_as_far_as_it_is_the_scripts(record, home, there, verdict, reason):
    (answer,) = on_empty_input(record, (home,), (there,)).operators
    assert (answer.verdict, reason in answer.reason) == (verdict, True), answer.reason

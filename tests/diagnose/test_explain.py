import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probe_matrix.core.usage_error import InputError
from probe_matrix.diagnose.explain import MAX_LOOK_UPS, explain
from probe_matrix.output.explain import render
from probe_matrix.store.record import Record
from support.explain import CASES, TEXTS, curl, small_record
from support.results import cell, checks, results


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return small_record(tmp_path_factory.mktemp("record"))


def no_kernel(op, key):
    return f"Could not run '{op}' with arguments from the '{key}' backend."


def one(text, record, **options):
    [diagnosis] = explain(text, record=record, **options)
    return diagnosis


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_shared_case(case, tmp_path):
    found = explain(case["text"], record=Record(tmp_path))
    for diagnosis, error in zip(found, case["errors"], strict=True):
        assert [cause.id for cause in diagnosis.causes] == error["causes"]
        assert diagnosis.remedies[0].id == error.get("remedy", diagnosis.remedies[0].id)


@pytest.mark.parametrize(
    ("text", "before", "after", "target"),
    [
        (
            TEXTS["sorting complex numbers"],
            cell("aten::sort", "refused", dtype="complex64"),
            cell("aten::sort", dtype="complex64"),
            "CPU with complex64",
        ),
        (
            TEXTS["an inverse in half"],
            cell("aten::linalg_inv", "refused", dtype="float16"),
            cell("aten::linalg_inv", dtype="float16"),
            "CPU with float16",
        ),
        (
            TEXTS["a gradient of floor division"],
            cell("aten::floor_divide", checks=checks(backward="fails")),
            cell("aten::floor_divide", checks=checks(backward="passed")),
            "CPU with a backward pass",
        ),
        (
            TEXTS["cat of per-channel tensors"],
            cell("aten::cat", "ok", "QuantizedCPU", "quint8", checks=checks(per_channel="fails")),
            cell("aten::cat", "ok", "QuantizedCPU", "quint8", checks=checks(per_channel="passed")),
            "QuantizedCPU with per-channel tensors",
        ),
        (
            TEXTS["jagged"],
            cell("aten::cumsum", "no-kernel", "Jagged"),
            cell("aten::cumsum", "ok", "Jagged"),
            "Jagged",
        ),
    ],
    ids=["complex", "half", "derivative", "per-channel", "jagged"],
)
def test_the_record_says_from_which_release_a_call_works(text, before, after, target, tmp_path):
    record = Record(tmp_path)
    record.store(results("2.5.1", before, patterns=["*"]))
    assert one(text, record).upgrade_helps is False
    record.store(results("2.6.0", after, patterns=["*"]))
    diagnosis = one(text, record)
    assert diagnosis.op == before.op
    assert diagnosis.history == f"{before.op} on {target}: fails on 2.5.1; runs on 2.6.0."
    assert diagnosis.upgrade_helps
    assert "upgrade" in [remedy.id for remedy in diagnosis.remedies]
    assert one(text, record, release="2.6").upgrade_helps is None


def test_a_call_that_runs_says_nothing_of_a_derivative_that_was_not_checked(tmp_path):
    record = Record(tmp_path)
    record.store(results("2.6.0", cell("aten::floor_divide"), cell("aten::_cdist_forward")))
    for name in ("a gradient of floor division", "forward mode"):
        diagnosis = one(TEXTS[name], record)
        assert (diagnosis.history, diagnosis.upgrade_helps) == (None, None)


@pytest.mark.parametrize(
    ("file", "first"),
    [("train.py", "dequantize-subclass"), ("site-packages/timm/vit.py", "leave-layer-in-float")],
)
def test_the_line_that_reads_a_torchao_weight_decides_the_remedy(file, first, record):
    frames = [file, "site-packages/torchao/utils.py"]
    lines = "".join(f'  File "{name}", line 3, in f\n    w.sum()\n' for name in frames)
    diagnosis = one(f"Traceback (most recent call last):\n{lines}{TEXTS['torchao']}", record)
    assert (diagnosis.frame.file, diagnosis.remedies[0].id) == (file, first)


@pytest.mark.parametrize("damage", [str, curl])
@pytest.mark.parametrize(
    ("name", "cause", "remedies"),
    [
        ("observer reads q_scale on CUDA", "Observers see float", ["calculate_qparams()"]),
        ("observer reads q_scale on 2.14.1", "only after convert", ["calculate_qparams()"]),
        ("FloatFunctional.cat on a GPU", "running on a GPU", ["on the CPU", "torch.cat([a.deq"]),
        ("a quantized tensor is copied", "copied or moved", ["x = x.dequantize().cpu()", "1.10"]),
        (
            "a residual block adds in place",
            "no output scale",
            ["one FloatFunctional per operation"],
        ),
        ("quantized tensors are added", "no output scale", ["one FloatFunctional per operation"]),
        ("convert on a GPU", "Fake-quantized training runs on CUDA", ["to the CPU before convert"]),
    ],
)
def test_the_founding_failures_with_the_shipped_record(name, cause, remedies, damage):
    [diagnosis] = explain(damage(TEXTS[name]))
    assert cause in diagnosis.cause
    advice = " ".join(remedy.text + remedy.code for remedy in diagnosis.remedies)
    assert [remedy for remedy in remedies if remedy not in advice] == []
    assert len(render([diagnosis]).splitlines()) <= 28


def test_a_quantized_key_points_to_the_list_of_what_runs(record):
    notes = one(TEXTS["quantized tensors are added"], record).notes
    assert any("probe-matrix show --key QuantizedCPU --status ok" in note for note in notes)
    assert not any("torchao" in note for note in notes)


def test_an_inner_operator_names_its_callers(record):
    diagnosis = one(TEXTS["addition today"], record)
    assert diagnosis.callers == ("aten::add.Tensor", "aten::add_.Tensor", "aten::_foreach_add.List")
    assert diagnosis.callers_release == "2.14.1"
    assert diagnosis.history == "aten::add.out on QuantizedCPU: fails from 1.8.1 to 2.14.1."
    assert (
        diagnosis.runs_on == "Runs on CPU since 1.8.1. Has a kernel, not run, on CUDA since 1.8.1."
    )
    assert diagnosis.upgrade_helps is False


def test_multiplying_by_a_number_leads_to_empty_strided(record):
    assert "q * 2" in one(TEXTS["multiplication by a number"], record).reached_by


def test_an_allocation_that_works_today_promises_nothing_of_its_callers(record):
    diagnosis = one(TEXTS["addition in an allocation"], record)
    assert diagnosis.upgrade_helps is None
    assert "1 of the 2 that lead here run on 2.14.1" in diagnosis.upgrade
    assert "upgrade" not in [remedy.id for remedy in diagnosis.remedies]


def test_a_kernel_is_traced_to_its_operator_through_the_record(record):
    diagnosis = one(TEXTS["half"], record)
    assert (diagnosis.op, diagnosis.recorded_op) == (None, "aten::addmm")
    assert diagnosis.history.endswith("float16: runs on 1.8.1; fails on 1.12.1; runs on 2.14.1.")
    assert diagnosis.upgrade_helps is True
    assert 'pip install --upgrade "torch>=2.14.1"' in [each.code for each in diagnosis.remedies]


def test_a_kernel_that_only_resembles_an_operator_is_not_taken_for_it(record):
    assert one("\"addmm_sparse\" not implemented for 'Half'", record).recorded_op is None


@pytest.mark.parametrize(
    ("text", "cause", "helps", "words"),
    [
        (no_kernel("aten::gelu_", "QuantizedCPU"), "quantized-into-float", True, "from 2.14.1"),
        (no_kernel("aten::roll", "SparseCPU"), "release-too-old", True, "from 2.14.1"),
        (no_kernel("aten::roll", "CUDA"), "release-too-old", None, "was not run"),
        (no_kernel("aten::flip", "CUDA"), "no-kernel-for-device", None, "no verdict"),
        (no_kernel("aten::roll", "MPS"), "no-kernel-for-device", None, "no verdict on this"),
        (no_kernel("aten::add.out", "CPU"), "no-kernel-for-device", None, "your build"),
        (no_kernel("aten::quantize_per_channel", "CUDA"), "convert-on-gpu", False, "on the CPU"),
        ("No such operator aten::qr", "release-too-new", False, "absent from 2.14.1"),
        ("No such operator aten::rms_norm", "release-too-old", True, "from 2.14.1"),
    ],
)
def test_whether_upgrading_helps(text, cause, helps, words, record):
    diagnosis = one(text, record)
    assert (diagnosis.causes[0].id, diagnosis.upgrade_helps) == (cause, helps)
    assert words in diagnosis.upgrade


def test_nobody_is_told_to_upgrade_to_the_release_they_have(record):
    text = no_kernel("aten::gelu_", "QuantizedCPU")
    for diagnosis in (one(text, record, release="2.14"), one(text + "\ntorch==2.14.1", record)):
        assert diagnosis.upgrade_helps is None
        assert [remedy.id for remedy in diagnosis.remedies] == [
            "dequantize-around",
            "mend-own-code",
        ]


def test_an_equivalent_is_offered_only_where_the_record_shows_it(record):
    text = no_kernel("aten::_softmax.out", "QuantizedCPU")
    call = "y = torch.ops.quantized.softmax(qx, dim, output_scale, output_zero_point)"
    assert one(text, record).remedies[0].code == call
    assert one(text, record, release="1.8.1").remedies[0].id == "dequantize-around"


@pytest.mark.parametrize("op", ["aten::softmax.out", "aten::_softmax.OUT"])
def test_the_record_mends_a_name(op, record):
    assert one(no_kernel(op, "QuantizedCPU"), record).op == "aten::_softmax.out"


def test_a_name_that_may_be_right_is_not_mended(record):
    assert one(no_kernel("aten::roll_", "CUDA"), record).op == "aten::roll_"
    assert one("No such operator aten::gelu", record).op == "aten::gelu"


def test_an_operator_outside_the_record_gets_the_command_that_probes_it(record):
    diagnosis = one(TEXTS["AutogradCUDA is not CUDA"], record)
    assert diagnosis.recorded_op is None
    assert shlex.split(diagnosis.command)[2:] == [
        "--probe-op=torchvision::nms",
        "--probe-key=CUDA",
        "--probe-import=torchvision",
    ]
    assert "The error lists CPU, QuantizedCPU." in render([diagnosis])


def test_two_causes_come_with_how_to_tell_them_apart(record):
    for case in CASES:
        for diagnosis in explain(case["text"], record=record):
            if len(diagnosis.causes) > 1:
                assert all(cause.tell_apart in diagnosis.cause for cause in diagnosis.causes)


def test_an_exception_is_read_with_its_chain_and_its_place(record):
    try:
        try:
            raise NotImplementedError(no_kernel("aten::add.out", "QuantizedCPU"))
        except NotImplementedError as error:
            raise ValueError("the step failed") from error
    except ValueError as error:
        diagnosis = one(error, record)
    assert (diagnosis.op, diagnosis.frame.file) == ("aten::add.out", __file__)


def test_bytes_are_decoded_and_other_types_refused(record):
    assert one(TEXTS["MPS"].encode("utf-16"), record).key == "MPS"
    with pytest.raises(InputError, match="a text or an exception, not int"):
        explain(3)


def test_a_long_list_is_cut_short_but_never_claims_that_the_record_lacks_an_operator(record):
    log = "\n".join(no_kernel(f"aten::op{n}", "CPU") for n in range(MAX_LOOK_UPS))
    found = explain(log + TEXTS["addition today"], record=record)
    assert (found[-1].command, found[-1].remedies[0].id) == (None, "float-functional-add")
    assert f"{MAX_LOOK_UPS - 4} more, which --all explains in full:" in render(found)
    assert render(found, in_full=True).count("\nCause ") == MAX_LOOK_UPS + 1


def test_control_characters_of_a_log_stay_out_of_the_terminal(record):
    text = TEXTS["a traceback shows the copy"].replace("train.py", "\x1b]0;title\x07.py")
    assert r"\x1b]0;title\x07.py:12" in render(explain(text, record=record))


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.sampled_from(["aten", "quantized", "prim", "torchvision", "mylib"]),
    st.sampled_from(["add.out", "empty_strided", "q_scale", "cat", "roll", "linear_prepack", "x"]),
    st.sampled_from(["", "Quantized", "Sparse", "SparseCsr", "NestedTensor", "Autograd"]),
    st.sampled_from(["CPU", "CUDA", "MPS", "XPU", "Meta", "toy", "Other"]),
)
def test_any_failure_gets_a_cause_and_a_remedy(record, namespace, name, layout, device):
    diagnosis = one(no_kernel(f"{namespace}::{name}", layout + device), record)
    assert diagnosis.remedies
    assert "$" not in diagnosis.cause
    assert json.loads(json.dumps(diagnosis.to_json()))["key"] == layout + device

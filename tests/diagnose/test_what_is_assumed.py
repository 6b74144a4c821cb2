"""What `explain` has to work out because the text does not say it, on the shipped record."""

import pytest

from probe_matrix.diagnose.explain import MAX_LOOK_UPS, explain
from probe_matrix.output.explain import headline, render
from probe_matrix.store.record import Record
from support.explain import CUT_NAMES, WHOLE_NAMES

RECORD = Record()


def one(text):
    [diagnosis] = explain(text, record=RECORD)
    return diagnosis


@pytest.mark.parametrize(("text", "name"), CUT_NAMES + WHOLE_NAMES)
def test_a_name_ends_where_it_really_does(text, name):
    diagnosis = one(text)
    assert name in (diagnosis.op, diagnosis.function)


def test_only_a_guessed_name_gets_a_note():
    guessed = render([one("No such operator mylib::fused_\nadd")])
    assert "The name mylib::fused_add was joined from two lines" in guessed
    assert one("No such operator aten::_scaled_\nmm") == one("No such operator aten::_scaled_mm")


def test_names_that_are_cut_alike_stay_apart():
    line = "UserWarning: {}\nsum is not implemented in __torch_dispatch__ for MaskedTensor.\n"
    found = explain(line.format("cum") + line.format("nan"), record=RECORD)
    assert [each.op for each in found] == ["aten::cumsum", "aten::nansum"]


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("RuntimeError: reshape is not implemented for sparse tensors", "SparseCPU"),
        ("RuntimeError: empty_strided not supported on quantized tensors yet", "QuantizedCPU"),
        ("RuntimeError: \"rms_norm\" not implemented for 'QUInt8'", "QuantizedCPU"),
        ("RuntimeError: \"rms_norm\" not implemented for 'Long'", "CPU"),
        ("RuntimeError: linalg.inv: Low precision dtypes not supported. Got Half", "CPU"),
        ("RuntimeError: derivative for aten::floor_divide is not implemented", "CPU"),
    ],
)
def test_an_answer_says_which_device_it_assumes(text, key):
    diagnosis = one(text)
    assert diagnosis.to_json()["device_assumed"]
    assert f"The error names no device, so this answer is for {key}." in diagnosis.upgrade
    assert key not in headline(diagnosis) or "the CPU is assumed" in headline(diagnosis)


@pytest.mark.parametrize(
    "text",
    [
        "Could not run 'aten::roll' with arguments from the 'SparseCPU' backend.",
        "RuntimeError: \"addmm_impl_cpu_\" not implemented for 'Half'",
        "RuntimeError: No such operator aten::rms_norm",
    ],
)
def test_nothing_is_assumed_where_the_device_is_named_or_does_not_matter(text):
    diagnosis = one(text)
    assert not diagnosis.device_assumed
    assert "names no device" not in render([diagnosis])


def test_an_error_that_is_not_looked_up_says_so(tmp_path):
    log = "".join(f"No such operator mylib::op{n}.\n" for n in range(MAX_LOOK_UPS + 1))
    *_, looked_up, left_out = explain(log, record=Record(tmp_path))
    assert "Explain it alone" in left_out.upgrade
    assert "Explain it alone" not in looked_up.upgrade


def test_a_release_from_before_an_operator_is_not_too_new_for_it():
    text = "No such operator aten::_linalg_qr_helper"
    [early], [late] = (explain(text, release=it, record=RECORD) for it in ("1.6", "2.14"))
    assert (early.causes[0].id, early.upgrade_helps) == ("operator-not-in-release", None)
    assert (late.causes[0].id, late.upgrade_helps) == ("release-too-new", False)

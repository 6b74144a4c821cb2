"""What `explain` must never say. Each text is a real error, and each remedy is run elsewhere."""

import pytest

from probe_matrix.diagnose.explain import explain
from probe_matrix.diagnose.rulebook import rulebook
from probe_matrix.output.explain import render
from support.explain import CASES, TEXTS


def answer(text, **options):
    [diagnosis] = explain(text, **options)
    return diagnosis


def last_line(name):
    return TEXTS[name].splitlines()[-1]


def remedies(diagnosis):
    return [remedy.id for remedy in diagnosis.remedies]


@pytest.mark.parametrize(
    "name",
    [
        "a sparse tensor with fullgraph",
        "a sparse tensor in the backend of 2.1",
        "a strided nested tensor with fullgraph",
        "a nested tensor inside Dynamo",
        "a quantized tensor with fullgraph",
        "backward with fullgraph",
        "a second derivative under compile",
        "NumPy under export",
        "a branch in the ONNX exporter",
        "a branch under vmap",
        "no C++ compiler",
        "onnxscript is not installed",
    ],
)
def test_no_operator_is_blamed_for_what_a_transform_did(name):
    diagnosis = answer(TEXTS[name])
    assert (diagnosis.op, diagnosis.recorded_op, diagnosis.command) == (None, None, None)
    assert "operator" not in render([diagnosis]).splitlines()[0]
    assert "failing_call(x.to_dense())" not in render([diagnosis])


def test_a_refusal_is_doubted_only_if_a_tracer_raised_it():
    refusal = "NotImplementedError: Cannot access storage of SparseTensorImpl"

    def raised_in(file):
        frames = "".join(
            f'  File "site-packages/torch/{it}", line 3, in f\n    g()\n'
            for it in ("_dynamo/eval_frame.py", file)
        )
        return answer(f"Traceback (most recent call last):\n{frames}{refusal}").causes[0].id

    assert raised_in("_subclasses/fake_tensor.py") == "raised-while-tracing"
    assert raised_in("nn/functional.py") == "no-kernel-for-layout"


def test_an_error_after_a_compilers_is_not_taken_for_part_of_it():
    log = "\n".join(TEXTS[name] for name in ("no lowering", "sorting complex numbers"))
    assert [it.causes[0].id for it in explain(log)] == ["inductor-lowering", "unsupported-dtype"]


def test_an_export_is_never_told_to_allow_graph_breaks():
    exports = [
        case for case in CASES for it in case["errors"] if it.get("under") in ("export", "onnx")
    ]
    codes = [it.code for case in exports for each in explain(case["text"]) for it in each.remedies]
    assert len(exports) > 20
    assert [code for code in codes if "torch.compile" in code] == []


def test_a_constant_on_meta_is_not_taken_for_weights_that_were_not_loaded():
    name = "a constant under from_pretrained"
    assert remedies(answer(TEXTS[name])) == ["make-constant-on-cpu"]
    # The last line alone fits both.
    causes = [cause.id for cause in answer(last_line(name)).causes]
    assert causes == ["meta-value", "constant-on-meta"]


def test_an_in_place_call_is_not_made_on_a_copy_without_a_word():
    name = "orthogonal_ on a bfloat16 weight"
    assert remedies(answer(TEXTS[name])) == ["float32-and-copy-back"]
    assert "an in-place call leaves x as it was" in answer(last_line(name)).remedies[0].text
    sparse = "Could not run 'aten::{}' with arguments from the 'SparseCPU' backend."
    assert rulebook().in_place_warning in answer(sparse.format("cumsum_")).remedies[0].text
    assert rulebook().in_place_warning not in answer(sparse.format("cumsum")).remedies[0].text


def test_float32_is_asked_for_outside_autocast_where_the_release_has_that():
    text = TEXTS["a determinant under autocast"]
    assert "enabled=False" in answer(text).remedies[0].code
    assert "autocast" not in answer(text, release="1.8").remedies[0].code


def test_nobody_is_told_to_import_the_package_whose_import_failed():
    name = "importing a torchvision whose library does not load"
    for text in (TEXTS[name], last_line(name), TEXTS["importing torchvision again"]):
        assert remedies(answer(text)) == ["reinstall-together"]


def test_a_method_that_bypasses_the_hooks_of_fsdp_is_registered():
    name = "generate of an FSDP2 model"
    assert remedies(answer(TEXTS[name])) == ["register-fsdp-method"]
    assert remedies(answer(last_line(name))) == ["register-fsdp-method", "replicate-plain-tensor"]


def test_a_newer_torchao_is_named_and_comes_first_if_the_record_shows_the_call_running():
    assert "of torchao" in answer(TEXTS["torchao"]).upgrade
    assert remedies(answer(TEXTS["torchao"]))[-1] == "upgrade-torchao"
    lacking = "Int8Tensor dispatch: attempting to run unimplemented operator/function: "
    assert remedies(answer(lacking + "aten.clone.default"))[0] == "upgrade-torchao"


def test_a_derivative_that_a_later_release_has_gets_the_upgrade_first():
    text = "RuntimeError: derivative for aten::grid_sampler_2d_backward is not implemented"
    diagnosis = answer(text, release="2.1")
    assert diagnosis.remedies[0].code.startswith("pip install --upgrade")
    assert "hardsigmoid" not in render([diagnosis])


def test_onnx_runtime_is_not_taken_for_pytorch():
    diagnosis = answer(TEXTS["integers for Floor in ONNX Runtime"])
    assert render([diagnosis]).startswith("ONNX's Floor does not take int64")


def test_a_graph_break_without_a_traceback_may_be_from_an_export():
    diagnosis = answer(TEXTS["a graph break without its traceback"])
    assert remedies(diagnosis) == ["allow-graph-breaks", "export-without-dynamo"]


def test_a_warning_is_not_answered_with_the_setting_that_made_it_one():
    assert "warn-only" not in remedies(answer(TEXTS["only a warning about determinism"]))
    assert "loop-over-batch" not in remedies(answer(TEXTS["a slow fallback under vmap"]))

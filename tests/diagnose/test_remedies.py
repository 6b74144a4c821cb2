"""Each remedy's failing snippet must fail, be explained with that remedy, and be mended by it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from probe_matrix.diagnose.explain import explain
from probe_matrix.diagnose.facts import Symptom
from probe_matrix.diagnose.recorded import look_up
from probe_matrix.diagnose.remedies import advice_for
from probe_matrix.diagnose.rulebook import CURRENT, rulebook
from support.explain import small_record

RUNNER = Path(__file__).parents[1] / "support" / "run_snippets.py"
TESTED = [rule for rule in rulebook().remedies if rule.trial]
RELEASES = {name for rule in TESTED for name in rule.trial.fails_on + rule.trial.fixed_on}
CONVERTERS = "executorch==1.6.0 coremltools==9.0 attrs cattrs flatbuffers pyaml ruamel.yaml"


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return small_record(tmp_path_factory.mktemp("record"))


def advise(record, op, failed_op, key, dtype=None, **rest):
    failure = Symptom("no-kernel" if failed_op else "refused", op, failed_op, key, dtype, **rest)
    return advice_for(failure, look_up(failure, record))


def run(python, snippets, *packages):
    done = subprocess.run(
        [python, "-I", RUNNER, *packages],
        input=json.dumps(list(snippets.values())),
        capture_output=True,
        text=True,
        check=True,
    )
    return dict(zip(snippets, map(json.loads, done.stdout.splitlines()), strict=True))


def statements(code):
    return [line.partition("  #")[0].strip() for line in code.splitlines()]


def prove(python, release, record, *packages):
    failing = [rule for rule in TESTED if release in rule.trial.fails_on]
    snippets = {rule.id: f"{rule.trial.given}\n{rule.trial.failing}" for rule in failing}
    printed, unoffered = {}, {}
    for name, error in run(python, snippets, *packages).items():
        found = explain(error, record=record) if error else []
        offered = {remedy.id: remedy.code for each in found for remedy in each.remedies}
        if name in offered:
            printed[name] = offered[name]
        else:
            unoffered[name] = error or "It does not fail."
    fixes = {}
    for rule in TESTED:
        if release in rule.trial.fixed_on:
            code = printed.get(rule.id, rule.code)
            fixed = rule.trial.fixed or code
            if rule.language == "python" and "$" not in code:
                assert set(statements(code)) <= set(statements(fixed)), rule.id
            fixes[rule.id] = f"{rule.trial.given}\n{fixed}\n{rule.trial.then}"
    unfixed = {name: error for name, error in run(python, fixes, *packages).items() if error}
    assert (unoffered, unfixed) == ({}, {})


def test_remedies_work_on_the_current_torch(record):
    prove(sys.executable, CURRENT, record)


@pytest.mark.releases
@pytest.mark.parametrize("release", sorted(RELEASES - {CURRENT, "converters"}))
def test_remedies_work_on_an_old_release(release, release_python, record):
    prove(release_python(release), release, record)


@pytest.mark.releases
def test_remedies_work_in_executorch_and_core_ml_tools(record, tmp_path):
    # Without their dependencies, which would replace the installed torch.
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path]
    subprocess.run([*install, *CONVERTERS.split()], check=True, capture_output=True)
    prove(sys.executable, "converters", record, tmp_path)


def test_every_cause_has_a_remedy():
    mended = {cause for rule in rulebook().remedies for cause in rule.causes}
    assert {cause.id for cause in rulebook().causes} == mended


@pytest.mark.parametrize(
    ("call", "first"),
    [
        (("aten::add_.Tensor", "aten::add.out", "QuantizedCPU"), "float-functional-add"),
        (("aten::mul.Tensor", "aten::empty_strided", "QuantizedCPU"), "float-functional-scalar"),
        (("aten::sub.Tensor", "aten::empty_strided", "QuantizedCPU"), "dequantize-around"),
        (("aten::_to_copy", "aten::empty_strided", "QuantizedCPU"), "dequantize-before-copy"),
        (("aten::softmax.int", "aten::_softmax.out", "QuantizedCPU"), "quantized-equivalent"),
        (("aten::conv2d", None, "QuantizedCPU"), "add-dequantstub"),
        (("quantized::conv2d.new", "quantized::conv2d.new", "CPU"), "add-quantstub"),
        (("quantized::linear", None, "QuantizedCPU", "qint8"), "quint8-activations"),
        (("aten::__xor__.Tensor", None, "CPU", "float16"), "cast-to-integer"),
        (("aten::_convert_weight_to_int4pack", None, "QuantizedCPU"), "dequantize-around"),
        (("aten::cumsum", "aten::cumsum", "SparseCPU"), "make-dense"),
        (("aten::foo", None, "CPU", "float16"), "cast-to-float32"),
    ],
)
def test_the_called_operator_decides_the_remedy(call, first, record):
    assert advise(record, *call).remedies[0].id == first


@pytest.mark.parametrize(
    ("library", "release", "ids"),
    [
        (
            "torchvision",
            "2.14.1",
            ["torchvision-quantizable", "mend", "fx-mode", "float-functional-add"],
        ),
        ("timm", "2.14.1+cu130", ["mend", "fx-mode", "float-functional-add"]),
        ("timm", "1.9.0", ["float-functional-add"]),
    ],
)
def test_a_line_in_a_library_gets_remedies_that_need_no_edit(library, release, ids, record):
    call = "aten::add_.Tensor", "aten::add.out", "QuantizedCPU"
    found = advise(record, *call, library=library, release=release).remedies
    assert [remedy.id for remedy in found] == ids


@pytest.mark.parametrize(
    ("key", "release", "mentioned"),
    [
        ("QuantizedCPU", "2.13.0", True),
        ("QuantizedCPU", "2.9.1", False),
        ("SparseCPU", "2.14", False),
    ],
)
def test_torchao_is_mentioned_where_quantized_dtypes_are_deprecated(
    key, release, mentioned, record
):
    notes = advise(record, "aten::exp", "aten::exp.out", key, release=release).notes
    assert sum("torchao" in note for note in notes) == mentioned

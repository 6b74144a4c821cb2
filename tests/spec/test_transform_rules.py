"""A matrix's `under`, and the rules that expect an outcome of a transform."""

import pytest

from probe_matrix.core.usage_error import InputError
from probe_matrix.spec.build import Build
from probe_matrix.spec.expansion import expand
from probe_matrix.spec.matrix import load_matrix
from probe_matrix.spec.unmatched import unmatched_rules
from support.results import cell, environment
from support.under import failing, slow, tried, without_tool


@pytest.fixture
def matrix(tmp_path):
    def matrix(text):
        (tmp_path / "m.yaml").write_text(f"operators: add.Tensor\n{text}\n")
        loaded = load_matrix(tmp_path / "m.yaml")
        loaded.require_expected_checks()
        return loaded

    return matrix


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("checks: all", []),
        ("under: []", []),
        ("under: no", []),
        ("under: ONNX, torch.compile", ["compile", "onnx"]),
        ("transforms: [core_aten]", ["core-aten"]),
    ],
)
def test_the_transforms_of_a_matrix(matrix, text, names):
    assert list(matrix(text).under) == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("under:\n- onnx\n- exprot", "m.yaml:4: unknown transform 'exprot'; did you mean export?"),
        ("under: values", "'values' is a check, not a transform"),
        ("checks: onnx", "'onnx' is a transform, not a check"),
        ("under: {onnx: passed}", "put their outcomes under `expect`"),
        ("expect: {under: onnx}", "m.yaml:2: this rule names the transform onnx, which the run"),
        ("expect: {under: all}", "this rule names transforms, which the run does not try"),
        ("expect: {checks: onnx}", "name it in the rule's `under`"),
        ("expect: {under: values}", "name it in the rule's `checks`"),
        ("expect: {status: refused, under: onnx}", "add ok to this status"),
        ("expect: {failed_op: histc, under: onnx}", "is about the call in eager mode"),
    ],
)
def test_a_mistake_is_named(matrix, text, cause):
    with pytest.raises(InputError) as error:
        matrix(text)
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("rules", "found", "breach"),
    [
        ("{under: [onnx, vmap]}", cell(under=(tried("onnx"), slow())), None),
        ("{under: onnx}", cell(under=(failing(),)), "translated to ONNX, at aten::histc"),
        ("{under: onnx}", cell(under=(without_tool(),)), "skipped: onnxruntime is not installed"),
        ("{under: all}", cell(under=(tried("onnx"),)), "found that the transform was not tried"),
        ("{under: onnx}", cell(status="refused"), "found that the call did not run: refused"),
        ("{under: onnx}", cell(key="SparseCPU"), None),
        ("[{under: onnx}, {under: {onnx: failed}}]", cell(under=(failing(),)), None),
        ("{under: {export: [failed, skipped]}}", cell(), None),
        ("ok", cell(under=(failing(),)), None),
        ("ok", cell(under=(tried("vmap", "wrong"),)), "but wrong result under vmap"),
    ],
)
def test_how_a_cell_breaks_a_rule(matrix, rules, found, breach):
    lines = matrix(f"under: [onnx, vmap]\nexpect: {rules}").check_breaches(found, environment())
    assert breach in lines[0] if breach else lines == []


def test_the_printed_rule_accepts_a_wrong_result(matrix):
    wrong = cell(under=(tried("vmap", "wrong"),))
    advice = matrix("under: vmap\nexpect: ok").check_breaches(wrong, environment())[-1]
    accepting = matrix(f"under: vmap\nexpect:\n- ok\n{advice.partition('`expect`: ')[2]}")
    assert accepting.check_breaches(wrong, environment()) == []


@pytest.mark.parametrize(
    ("rules", "fault"),
    [
        ("{keys: SparseCPU, under: onnx}", "matches no cell that can be tried under onnx"),
        ("[{under: {onnx: failed}}, {under: all}]", "this expect rule decides no cell"),
    ],
)
def test_a_rule_that_cannot_fail_is_reported(matrix, rules, fault):
    loaded = matrix(f"keys: [CPU, SparseCPU]\nunder: onnx\nexpect: {rules}")
    schemas = {"aten::add.Tensor": "aten::add.Tensor(Tensor self, Tensor other) -> Tensor"}
    builds = [Build(environment(), schemas, None, {})]
    [line] = unmatched_rules(loaded, builds, expand(loaded, builds, lambda op: False))
    assert fault in line

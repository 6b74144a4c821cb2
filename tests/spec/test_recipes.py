import pytest

from probe_matrix.core.usage_error import InputError
from probe_matrix.spec.recipes import load_recipes


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("carrieres: x", "unknown field 'carrieres'; did you mean carriers?"),
        ("args: {x: {shap: [2]}}", "unknown field 'shap'; did you mean shape"),
        ("args: {x: {shape: [-1]}}", "expected a number that is not negative"),
        ("args: {x: {shape: [99999, 99999]}}", "the shape has more than the limit"),
        ("args: {x: {shape: [2], data: [1]}}", "give either 'shape' or 'data'"),
        ("args: {x: {data: [__import__]}}", "expected a number, found '__import__'"),
        ("args: {x: {fill: sdp}}", "unknown fill 'sdp'"),
        ("args: {x: {fill: eye, shape: [2]}}", "the fill 'eye' needs two or more dimensions"),
        ("args: {x: {pick: 1}}", "'pick' belongs with 'call'"),
        ("args: {x: {call: 'os.system(1)'}}", "'os.system(1)' is not an operator name"),
        ("args: {x: {role: carrier, dtype: int64}}", "a carrier takes its dtype"),
        ("home: {key: CPU, dtype: quint8}", "CPU cannot hold quint8"),
        ("per_key: {Sprase: {}}", "unknown dispatch key 'Sprase'"),
        ("alone: maybe", "expected true or false"),
    ],
)
def test_a_broken_recipe_names_its_file_line_and_cause(tmp_path, line, complaint):
    (tmp_path / "r.yaml").write_text(f"- ops: abs\n  {line}\n")
    with pytest.raises(InputError) as caught:
        load_recipes([tmp_path])
    assert f"r.yaml:2: {complaint}" in str(caught.value)


def test_an_empty_recipe_folder_is_a_mistake(tmp_path):
    with pytest.raises(InputError, match="holds no recipe"):
        load_recipes([tmp_path])

import codecs

import pytest

from probe_matrix.core.locations import MATRICES
from probe_matrix.core.usage_error import InputError
from probe_matrix.spec.matrix import load_matrix

TIDY = "operators: [aten::add_.Tensor, aten::relu]\ndtypes: [float16]\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "m.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_matrix(path)

    return load


@pytest.mark.parametrize(
    "typed",
    [
        codecs.BOM_UTF8 + TIDY.encode(),
        TIDY.encode("utf-16"),
        TIDY.replace("\n", "\r\n"),
        TIDY.replace(" ", "\N{NO-BREAK SPACE}"),
        f"---\n{TIDY}---\n",
        f"```yaml\n{TIDY}```\n",
        "operators: [torch.ops.aten.add_.Tensor, relu]\ndtypes: torch.float16",
        "Operators: add_.Tensor, relu\ndtype: Half",
        "ops:\n- “aten::add_.Tensor”\n- aten.relu\ndtypes: fp16  # mine",
    ],
)
def test_files_as_people_type_them(load, typed):
    assert load(typed) == load(TIDY)


def test_an_unquoted_release_keeps_its_zero(load):
    matrix = load("operators: abs\nreleases: [2.10, 2.1, {version: 1.10, python: 3.10}]")
    assert [(it.version, it.python) for it in matrix.releases] == [
        ("2.10", None),
        ("2.1", None),
        ("1.10", "3.10"),
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("operators: abs\nkyes: CPU", "m.yaml:2: unknown field 'kyes'; did you mean keys?"),
        (
            "operators: abs\ndtypes:\n- float32\n- flot16",
            "m.yaml:4: unknown dtype 'flot16'; did you mean float16",
        ),
        (
            "operators: abs\nengines: fbgem",
            "m.yaml:2: unknown engine 'fbgem'; did you mean fbgemm?",
        ),
        ("operators: abs\noperators: neg", "m.yaml:2: 'operators' is given twice"),
        ("operators: abs\nops: neg", "m.yaml:2: 'operators' is given twice"),
        ("operators:\n\t- abs", "YAML is indented with spaces, not tabs"),
        ("operators: [abs\nkeys: CPU", "m.yaml:2: not valid YAML"),
        ("operators: abs\nreleases: >=2.6", "try quotes around the value"),
        ("operators: []", "m.yaml:1: the list of operators is empty"),
        ("operators: a b", "m.yaml:1: 'a b' is not an operator name"),
        ("operators: {abs: 1}", "m.yaml:1: expected a single value"),
        ("- abs", "m.yaml:1: expected `name: value` pairs, found a list"),
        ("", "m.yaml:1: the file is empty"),
        ("format: 2\noperators: abs", "m.yaml:1: format 2 is not known"),
        ("operators: !!python/object/apply:os.getcwd []", "this file is plain data"),
        (
            "operators: abs\nexpect:\n- {status: okk}",
            "m.yaml:3: unknown status 'okk'; did you mean ok?",
        ),
        ("operators: abs\nexpect:\n- {key: CPU}", "m.yaml:3: the field 'status' is missing"),
        ("operators: abs\nexclude:\n- {reason: slow}", "would exclude every cell"),
        ("operators: abs\nrecipes: nowhere", "m.yaml:2: there is no recipe file or folder"),
        (b"operators: abs\n# caf\xe9", "m.yaml:2: the file is not UTF-8"),
        pytest.param("#" * (1 << 20) + "\n", "larger than the limit of 1 MiB", id="size"),
        pytest.param(
            "operators: " + "[" * 100 + "]" * 100, "nested deeper than the limit", id="depth"
        ),
        pytest.param(
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
            "with aliases expanded",
            id="aliases",
        ),
    ],
)
def test_a_broken_matrix_names_its_file_line_and_cause(load, text, complaint):
    with pytest.raises(InputError) as caught:
        load(text)
    assert complaint in str(caught.value)


@pytest.mark.parametrize("path", sorted(MATRICES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_matrix_loads_by_name(path):
    assert load_matrix(path.stem).operators

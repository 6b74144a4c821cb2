import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probe_matrix.core.cell import Cell, CellId
from probe_matrix.core.results import Environment
from probe_matrix.core.usage_error import InputError
from probe_matrix.spec.build import Build
from probe_matrix.spec.expansion import expand, shard
from probe_matrix.spec.matrix import load_matrix


def build(release, *ops, vendor=None):
    environment = Environment(release, release, "3.11.0", "linux", (), ("qnnpack", "x86"), "x86")
    return Build(environment, dict.fromkeys(ops, ""), vendor, {})


OLD = build(
    "2.1.2", "aten::add.Tensor", "aten::add.out", "aten::qr", "aten::qr.Q", "quantized::cat"
)
NEW = build("2.10.0", "aten::add.Tensor", "aten::add.out", "quantized::cat", vendor="toy")


@pytest.fixture
def matrix(tmp_path):
    def load(text):
        (tmp_path / "m.yaml").write_text(text)
        return load_matrix(tmp_path / "m.yaml")

    return load


@pytest.fixture
def cells(matrix):
    return lambda text, *builds: expand(matrix(text), builds or [NEW], {"aten::gone"}.__contains__)


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("add", ["aten::add.Tensor", "aten::add.out"]),
        ("qr", ["aten::qr"]),
        ("torch.ops.aten.qr.default", ["aten::qr"]),
        ("aten::qr.*", ["aten::qr", "aten::qr.Q"]),
        ("gone", ["aten::gone"]),
    ],
)
def test_what_a_name_selects(cells, name, ops):
    assert [it.op for it in cells(f"operators: {name}\nkeys: CPU", OLD)] == ops


def test_a_named_operator_has_a_cell_in_a_release_that_lacks_it_and_a_glob_does_not(cells):
    assert [it.environment for it in cells("operators: qr\nkeys: CPU", OLD, NEW)] == [
        "2.1.2",
        "2.10.0",
    ]
    assert {it.environment for it in cells("operators: q*\nkeys: CPU", OLD, NEW)} == {"2.1.2"}


def test_dtypes_and_engines_apply_only_where_they_can(cells):
    found = cells(
        "operators: add.out\nkeys: [cpu, QuantizedCPU, QuantizedCUDA]\ndtypes: half\nengines: all"
    )
    assert [(it.key, it.dtype, it.engine) for it in found] == [
        ("CPU", "float16", None),
        ("QuantizedCPU", "quint8", "qnnpack"),
        ("QuantizedCPU", "quint8", "x86"),
        ("QuantizedCUDA", "quint8", None),
    ]


@pytest.mark.parametrize(
    ("device", "keys"),
    [("cuda", ["CUDA"]), ("mps", ["MPS", "SparseMPS"]), ("PrivateUse1", ["toy", "Sparsetoy"])],
)
def test_a_device_keeps_its_own_keys_or_takes_the_same_kinds(cells, device, keys):
    found = cells(f"operators: add.out\nkeys: [CPU, CUDA, SparseCPU]\ndevices: {device}")
    assert [it.key for it in found] == keys


def test_an_exclusion_matches_on_all_of_its_axes(cells):
    text = (
        "operators: add\nkeys: CPU\nexclude: [{op: add.out, release: 2.10}, {op: add, key: CUDA}]"
    )
    assert [(it.environment, it.op) for it in cells(text, OLD, NEW)] == [
        ("2.1.2", "aten::add.Tensor"),
        ("2.1.2", "aten::add.out"),
        ("2.10.0", "aten::add.Tensor"),
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            "operators:\n- add\n- ad",
            "m.yaml:3: unknown operator 'aten::ad'; did you mean aten::add",
        ),
        ("operators: add\nkeys: CPY", "m.yaml:2: unknown dispatch key 'CPY'; did you mean CPU?"),
        ("operators: add\ndevices: cuda:1", "choose the card with CUDA_VISIBLE_DEVICES"),
        ("operators: add\nkeys: CPU\ndtypes: qint8", "matches nothing: CPU cannot hold qint8"),
        ("operators: add\nexclude: add", "every cell is excluded"),
        ("operators: add\nexpect: {op: addd, status: ok}", "m.yaml:2: unknown operator"),
        ("operators: add\nexpect: {key: CPY, status: ok}", "m.yaml:2: unknown dispatch key"),
    ],
)
def test_a_selection_that_cannot_be_meant(cells, text, complaint):
    with pytest.raises(InputError) as caught:
        cells(text)
    assert complaint in str(caught.value)


def test_too_many_cells_are_refused(cells):
    with pytest.raises(InputError, match="limit of 1,000,000 cells"):
        cells("operators: 'aten::*'", build("2.6.0", *(f"aten::op{n}" for n in range(250_001))))


@pytest.mark.parametrize(
    ("rule", "verdict", "holds"),
    [
        ("ok", {"status": "ok"}, True),
        ("ok", {"status": "inconclusive"}, False),
        ("ok", {"status": "no-kernel"}, False),
        ("ok", {"status": "registered", "kernel": "own"}, True),
        ("ok", {"status": "not-built"}, True),
        ("no-kernel", {"status": "registered", "kernel": "own"}, False),
        ("no-kernel", {"status": "registered", "kernel": "composite"}, True),
        (
            "{status: no-kernel, failed_op: add.out}",
            {"status": "no-kernel", "failed_op": "aten::add.out"},
            True,
        ),
        (
            "{status: no-kernel, failed_op: add.out}",
            {"status": "no-kernel", "failed_op": "aten::empty"},
            False,
        ),
        ("[ok, {key: CUDA, status: refused}]", {"status": "refused"}, True),
    ],
)
def test_expectations(matrix, rule, verdict, holds):
    probe = CellId("2.10.0", "aten::add.Tensor", "CUDA", "cuda", "float32", None)
    cell = Cell.from_json({**probe._asdict(), "evidence": "executed", **verdict}, ())
    expectation = matrix(f"operators: add\nexpect: {rule}").expectation(cell, NEW.environment)
    assert (expectation.breach(cell) is None) == holds


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(4, 400), st.integers(1, 7))
def test_shards_partition_the_cells(ops, count):
    probes = [
        CellId("e", f"aten::op{n}", key, "cpu", "float32", None) for n in range(ops) for key in "AB"
    ]
    slices = [shard(probes, index + 1, count) for index in range(count)]
    assert all(slices)
    assert sorted(probe for part in slices for probe in part) == sorted(probes)

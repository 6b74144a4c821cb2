"""A rule, or a name in one, that has no effect is said, and a sound matrix is met with silence."""

import random
import re
from dataclasses import replace
from importlib.metadata import version

import pytest

from probe_matrix.core.locations import MATRICES
from probe_matrix.core.results import Environment
from probe_matrix.spec.build import Build
from probe_matrix.spec.cellsets import Matcher, before_exclusions, gathered, operators_of, without
from probe_matrix.spec.expansion import expand
from probe_matrix.spec.matrix import load_matrix
from probe_matrix.spec.parsing import UserText
from probe_matrix.spec.unmatched import unmatched_rules
from probe_matrix.store.record import Record
from support.runs import ROOT, Project

OPS = ["aten::abs", "aten::abs.out", "aten::relu", "aten::gelu", "aten::neg", "quantized::cat"]
AXES = "operators: [abs, relu, neg, quantized::cat]\nkeys: [CPU, QuantizedCPU, CUDA]\n"


def build(release="2.14.1+cu130", ops=OPS):
    environment = Environment(release, release, "3.11.0", "linux", (), ("qnnpack", "x86"), "x86")
    return Build(environment, dict.fromkeys(ops, ""), None, {})


def review(matrix, builds):
    planned = expand(matrix, builds, lambda name: False)
    return unmatched_rules(matrix, builds, planned)


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "m.yaml").write_text(text)
        return load_matrix(tmp_path / "m.yaml")

    return read


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ("operators: gelu", "the matrix has no operator aten::gelu"),
        ("operators: 'rleu*'", "the matrix has no operator aten::rleu*; did you mean aten::relu?"),
        ("operators: abs.out", "the matrix has no operator aten::abs.out"),
        ("keys: Meta", "the matrix has no key Meta"),
        ("dtypes: [half, int64]", "the matrix has no dtype float16 or int64"),
        ("engines: qnnpack", "the matrix has no engine qnnpack"),
        ("devices: mps", "the matrix has no device mps"),
        ("releases: '>2.14'", "it is for torch >2.14, and this run probes 2.14.1+cu130"),
        ("keys: CPU, dtypes: quint8", "no cell fits all of its fields at once"),
    ],
)
@pytest.mark.parametrize(("kind", "rest"), [("expect", ", status: ok"), ("exclude", "")])
def test_a_rule_without_a_cell(load, kind, rest, fields, reason):
    matrix = load(f"{AXES}{kind}:\n- {{{fields}{rest}}}")
    assert review(matrix, [build()]) == [f"m.yaml:4: this {kind} rule matches no cell: {reason}"]


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ("expect: {operators: [abs, gelu], status: ok}", "3: part .* no operator aten::gelu$"),
        ("expect: {keys: [CPU, Meta], status: ok}", "3: part .* has the key Meta"),
        ("exclude: [neg, gelu]", "3: this exclude .* no operator aten::gelu$"),
        ("exclude: {operators: [neg, 'rleu*']}", "3: part .* did you mean aten::relu"),
        ("exclude: {keys: CUDA, except: [abs, rleu]}", "3: part .* did you mean aten::relu"),
        ("exclude: {operators: abs, except: 'a*'}", "3: .* `except` names all"),
        ("exclude: abs\nexpect: {operators: abs, status: ok}", "4: .* cells are excluded"),
        ("exclude: abs\nexpect: {operators: [abs, neg], status: ok}", "4: part .* aten::abs"),
        ("expect:\n- {operators: abs, status: refused}\n- ok", "4: .* later rules match all"),
        ("expect:\n- {checks: values}\n- {checks: {all: skipped}}", "4: .* later rules match all"),
        ("expect: {keys: CPU, checks: [values, per-channel]}", "3: .* the check per-channel$"),
        ("expect: {keys: CUDA, status: ok}", "3: .* there is no cuda device"),
        ("expect: {keys: CUDA, checks: values}", "3: .* there is no cuda device"),
    ],
)
def test_a_rule_that_does_less_than_it_says(load, rules, said):
    (line,) = review(load(AXES + rules), [build()])
    assert re.match(f"m.yaml:{said}", line), line


@pytest.mark.parametrize(
    "rules",
    [
        "expect: [ok, {operators: abs, status: refused}]",
        "expect: [{operators: abs, checks: values}, ok]",
        "expect: [{status: ok, checks: values}, {checks: {values: skipped}}]",
        "expect: {releases: [2.1, 2.14], status: ok}",
        "expect: {keys: CUDA, status: no-kernel}",
        "expect: {keys: CUDA, status: [ok, registered]}",
        "expect: {keys: CUDA, status: ok}\nrequire_devices: cuda",
        "exclude: [abs, {operators: abs, keys: CPU}, {keys: [CUDA, MPS]}]",
    ],
)
def test_sound_rules_are_met_with_silence(load, rules):
    assert review(load(AXES + rules), [build()]) == []


def test_a_rule_needs_a_cell_in_only_one_of_the_releases(load):
    matrix = load(AXES + "expect: {releases: '<=2.1', status: ok}")
    assert review(matrix, [build("2.1.2"), build()]) == []


def test_the_rules_that_options_leave_out_share_one_line(load):
    rules = "exclude: neg\nexpect:\n- ok\n- {op: abs, status: ok}\n- {op: relu, status: refused}"
    matrix = load(f"{AXES}{rules}\n- {{keys: QuantizedCPU, status: ok}}")
    narrowed = replace(matrix, operators=(UserText("aten::abs"),), keys=(UserText("CPU"),))
    assert review(narrowed, [build()]) == [
        "m.yaml:7 and 8: with this run's options, no cell matches 2 expect rules"
    ]


def test_many_faults_take_few_lines(load):
    lines = review(load(AXES + "exclude:\n" + "- gelu\n" * 40), [build()])
    assert lines[5:] == ["m.yaml:9, 10, 11, 12 and 31 more: 35 more rules with such a fault"]


def test_the_documented_and_built_in_matrices_are_sound(load):
    pages = sorted((ROOT / "docs").glob("*.md"))
    blocks = [it for page in pages for it in re.findall(r"```yaml\n([^`]*)```", page.read_text())]
    texts = [it for it in blocks if it.startswith("operators") and "expect" in it]
    assert len(texts) >= 2
    builds = [build(ops=Record().operators("latest"))]
    for text in [*texts, (MATRICES / "gpu.yaml").read_text()]:
        assert review(load(text), builds) == [], text
    narrowed = replace(load_matrix("gpu"), operators=(UserText("aten::abs"),))
    assert review(narrowed, [build()]) == []


def test_sets_of_cells_agree_with_the_cells_that_are_probed(load):
    values = {
        "operators": ["abs", "abs.default", "'*u'", "'quantized::*'", "'abs.*'"],
        "keys": ["CPU", "QuantizedCPU", "CUDA"],
        "dtypes": ["float32", "qint8", "half"],
        "engines": ["default", "all", "qnnpack"],
        "except": ["abs", "'n*'"],
        "releases": ["2.1", "2.14"],
    }
    chance, builds = random.Random(0), [build("2.1.2", OPS[1:]), build()]
    environments = {it.environment.id: it.environment for it in builds}
    for _ in range(100):
        rule = ", ".join(f"{it}: {chance.choice(values[it])}" for it in chance.sample([*values], 3))
        axes = "operators: [abs, '*::*']\ndtypes: [float32, half, qint8]\nengines: all"
        matrix = load(f"{axes}\nexclude: {{{rule}}}")
        listed = before_exclusions(matrix, builds)
        excluded = Matcher(operators_of(listed), environments).select(matrix.exclude[0], listed)
        assert without(listed, excluded) == gathered(expand(matrix, builds, bool)), rule


def test_a_run_applies_rules_for_its_own_release_and_leads_with_the_others(tmp_path):
    minor = ".".join(version("torch").split(".")[:2])
    project = Project(tmp_path)
    project.write(
        "m.yaml",
        f"""
        operators: [abs, neg, relu, sin, cos, tan]
        keys: CPU
        checks: none
        exclude:
          - {{operators: sin, releases: "<={minor}"}}
          - {{operators: cos, releases: "=={minor}"}}
          - {{operators: tan, releases: ">{minor}"}}
        expect:
          - {{operators: abs, releases: "<={minor}", status: refused}}
          - {{operators: neg, releases: "=={minor}", status: refused}}
          - {{operators: relu, releases: ">{minor}", status: refused}}
        """,
    )
    whole = project.probe("--probe-spec=m.yaml")
    assert {it["op"][6:] for it in whole.cells} == {"abs", "neg", "relu", "tan"}
    assert re.findall(r"(?m)^FAILED .*aten::(\w+)", whole.output) == ["abs", "neg"]

    part = project.probe("--probe-spec=m.yaml", "--probe-shard=2/2", "-k", "tan")
    assert part.code == 0, part.output
    for run in (whole, part):
        summary = run.output.partition(" probe matrix ")[2].lstrip("=\n").splitlines()
        assert summary[0].startswith("warning: m.yaml:11: this expect rule matches no cell: it is")
        assert summary[1].startswith("warning: m.yaml:7: this exclude rule matches no cell: it is")
        assert run.output.count("warning: m.yaml") == 2

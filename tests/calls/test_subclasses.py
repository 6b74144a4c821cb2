"""Tensor subclasses as keys: the shipped ones, a user's own, and the torchao of a release."""

import importlib.metadata
import json

import pytest
from packaging.version import Version

from probe_matrix.core.keys import SUBCLASS_KEYS, key_named, parse_key
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.build import requirements
from probe_matrix.envs.requests import EnvRequest
from probe_matrix.spec.expansion import require_subclasses, resolve_axes
from probe_matrix.spec.matrix import Matrix
from probe_matrix.spec.parsing import UserText
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.files import read_results
from probe_matrix.store.record import Record
from support.runs import OPERATORS, ROOT, Project

OWN = "mylib.ScaledTensor"
MINE = ("--probe-import=mylib", f"--probe-recipes={OPERATORS / 'scaled.yaml'}")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("subclasses"))


@pytest.fixture(scope="module")
def run(project):
    pytest.importorskip("torchao")
    return project.probe(
        "--probe-op=sum,cumsum,neg,exp,F.linear,nn.Linear",
        f"--probe-key={','.join(SUBCLASS_KEYS)},{OWN}",
        "--probe-checks=values",
        "--probe-isolation=batch",
        *MINE,
    )


@pytest.mark.parametrize(
    ("op", "key"),
    [("aten::sum", "torchao.Int8Tensor"), ("aten::cumsum", "Jagged"), ("aten::sum", OWN)],
)
def test_a_missing_rule_is_no_kernel(run, op, key):
    cell = run.cell(op, key)
    assert (cell["status"], cell["failed_op"], cell["failed_key"]) == ("no-kernel", op, key)
    assert (cell["evidence"], cell["device"]) == ("executed", "cpu")


@pytest.mark.parametrize("key", [it for it in SUBCLASS_KEYS if it != "MaskedTensor"])
@pytest.mark.parametrize("op", ["torch.nn.functional.linear", "torch.nn.Linear"])
def test_linear_runs_as_people_use_it_and_is_right(run, op, key):
    cell = run.cell(op, key)
    assert (cell["status"], cell["checks"]["values"]["outcome"]) == ("ok", "passed")


def test_a_wrong_rule_is_found(run):
    assert run.cell("aten::neg", OWN)["checks"]["values"]["outcome"] == "passed"
    assert run.cell("aten::exp", OWN)["checks"]["values"]["outcome"] == "wrong"
    assert run.cell("aten::neg", "MaskedTensor")["checks"]["values"]["outcome"] == "passed"


def test_the_record_keeps_the_keys_and_the_version_of_torchao(project, run, tmp_path):
    results, record = read_results(project.folder / "probe-report"), Record(tmp_path)
    record.store(results)
    stored = record.load(record.releases()[0])
    assert list(stored.cells) == [cell._replace(summaries=None) for cell in results.cells]
    assert stored.environments[0].torchao == importlib.metadata.version("torchao")


def test_scripts_run(project, run):
    def script(op, key, *more):
        stored = "--results=probe-report", f"--recipes={OPERATORS / 'scaled.yaml'}"
        return project.command("repro", op, f"--key={key}", *stored, *more).stdout

    weighted = script("nn.Linear", "torchao.Int8Tensor")
    assert "layer.weight = torch.nn.Parameter(torchao.quantization.Int8Tensor.from_hp(" in weighted
    sharded, wrong = (
        script("nn.Linear", "DTensor", "--check=values"),
        script("exp", OWN, "--check=values"),
    )
    ran = project.python("-c", weighted + sharded + wrong)
    assert ran.stdout.splitlines().count("ok") == 2
    assert "AssertionError: Tensor-likes are not close" in ran.stderr


def test_a_lost_rule_fails_against_the_baseline(project, run, tmp_path):
    other = Project(tmp_path)
    other.write("baseline.json", json.dumps(run.results))
    library = (OPERATORS / "mylib.py").read_text().replace("aten.neg.default, ", "")
    other.write("lib/mylib.py", library)
    # A package that raises as a missing one does, in front of the real torchao.
    other.write("lib/torchao.py", "raise ModuleNotFoundError('no torchao', name='torchao')")
    path = f"{tmp_path / 'lib'}:{ROOT / 'harness'}"
    keys = f"--probe-key={OWN},Int8Tensor"
    options = "--probe-baseline=baseline.json", "--probe-checks=none", "-rs"
    lost = other.probe("--probe-op=neg", keys, *options, *MINE, PYTHONPATH=path)
    assert (lost.code, lost.cell("aten::neg", OWN)["status"]) == (1, "no-kernel")
    assert "1 failed, 1 skipped" in lost.output
    skipped = lost.cell("aten::neg", "torchao.Int8Tensor")
    assert (skipped["status"], skipped["message"]) == ("not-built", "torchao is not installed")


def test_the_docs_show_the_tested_example():
    page = (ROOT / "docs" / "recipes.md").read_text()
    for name in ("mylib.py", "scaled.yaml"):
        assert (OPERATORS / name).read_text() in page


def test_keys():
    assert tuple(reversed(load_recipes().subclasses)) == SUBCLASS_KEYS
    assert [parse_key(it).name for it in ("jagged", "int8tensor", OWN)] == [
        "Jagged",
        "torchao.Int8Tensor",
        OWN,
    ]
    assert key_named(OWN) == parse_key(OWN)
    for matrix in (Matrix(), Matrix(devices=(UserText("cpu"),))):
        assert not any(key.subclass for key in resolve_axes(matrix, []))


@pytest.mark.parametrize(
    ("key", "said"),
    [("torchao.Int8Tensr", "did you mean torchao.Int8Tensor"), (OWN, "with --probe-import")],
)
def test_a_key_that_cannot_be_made_is_a_usage_error(key, said):
    with pytest.raises(InputError, match=said):
        require_subclasses(Matrix(keys=(UserText(key),)), load_recipes([OPERATORS / "scaled.yaml"]))


@pytest.mark.parametrize(
    ("field", "said"),
    [
        ({"tensor": "Scaled"}, "put its package first"),
        ({"make": "mylib.Scaled(x"}, "make: .*never closed"),
        ({"make": "other.Scaled(x)"}, "'other' is not defined"),
        ({"to_dense": "[it for it in x]"}, "only calls, attributes"),
        ({"operands": "weight"}, "did you mean weights"),
        ({"no_rule": "("}, "not a regular expression"),
    ],
)
def test_a_mistake_in_an_entry_is_named(tmp_path, field, said):
    entry = {"tensor": "mylib.Scaled", "make": "cls(x)", "to_dense": "x.data", **field}
    (tmp_path / "mine.yaml").write_text(json.dumps([entry]))
    with pytest.raises(InputError, match=rf"mine.yaml:1: .*{said}"):
        load_recipes([tmp_path / "mine.yaml"])


@pytest.mark.parametrize(
    ("release", "named", "installed"),
    [
        ("2.1.2", (), []),
        ("2.9.1", (), ["torchao==0.15.0"]),
        ("2.14.1", (), ["torchao"]),
        ("2.9.1", ("torchao==0.16.0",), ["torchao==0.16.0"]),
    ],
)
def test_a_release_gets_the_torchao_that_fits(release, named, installed):
    matrix = Matrix(keys=(UserText("int8tensor"),))
    for version in (release, "all"):
        packages = matrix.with_packages(EnvRequest(version, packages=named)).packages
        wanted = requirements(Version(release), 11, packages)
        assert [it for it in wanted if "torchao" in it] == installed
    assert not Matrix(keys=(UserText("Jagged"),)).with_packages(EnvRequest(release)).packages

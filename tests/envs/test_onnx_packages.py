"""The ONNX packages that the real uv installs beside a release, from a tiny index."""

import pytest

from probe_matrix.core.transforms import Transform
from probe_matrix.envs.onnx_packages import onnx_requirements
from probe_matrix.envs.provision import provision_all
from probe_matrix.envs.requests import EnvRequest
from probe_matrix.spec.matrix import Matrix
from support.wheels import Index, isolate, versions_in

WITH_ONNX = Matrix(under=(Transform.ONNX,)).with_packages(EnvRequest("2.10.0"))


@pytest.fixture
def index(tmp_path, monkeypatch):
    index = Index(tmp_path / "index", "2.10.0")
    isolate(monkeypatch, tmp_path, index)
    return index


def test_the_torchscript_exporter_gets_no_onnxscript_and_a_users_own_package_wins():
    assert onnx_requirements((2, 8), ()) == ["onnx", "onnxruntime>=1.14"]
    assert onnx_requirements((2, 9), ("ONNX==1.18", "onnxruntime")) == ["onnxscript>=0.5,<0.8"]


def test_only_a_run_that_tries_onnx_gets_the_packages(index):
    for name, version in ("onnx", "1.20"), ("onnxruntime", "1.23"), ("onnxscript", "0.5.7"):
        index.add(name, version)
    index.add("onnxscript", "0.9")
    plain = Matrix(under=(Transform.EXPORT,)).with_packages(EnvRequest("2.10.0"))
    [(_, without), (_, python)] = provision_all([plain, WITH_ONNX]).ready
    assert versions_in(python, "onnx", "onnxruntime", "onnxscript") == ["1.20", "1.23", "0.5.7"]
    assert not list(without.parent.parent.rglob("onnx*"))


def test_a_release_is_built_although_the_index_has_none(index, capsys):
    [(_, python)] = provision_all([WITH_ONNX]).ready
    assert versions_in(python, "torch") == ["2.10.0"]
    assert "the index has no ONNX packages that fit" in capsys.readouterr().err

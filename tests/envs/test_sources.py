"""A cached environment follows the local wheels and source folders that it was made from."""

import subprocess
import sys
from pathlib import Path

import pytest

from probe_matrix.envs.provision import provision_all
from probe_matrix.envs.requests import EnvRequest
from support import wheels
from support.wheels import HERE, Index, isolate, write_wheel

BACKEND = """
from pathlib import Path
from wheels import write_wheel

def build_wheel(folder, config_settings=None, metadata_directory=None):
    Path("build").mkdir(exist_ok=True)
    Path("build/log").write_text(folder)
    return write_wheel(Path(folder), "mine", "1.0", source=Path("src/mine.py").read_text()).name
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path, Index(tmp_path / "index", "2.6.0"))


def answer(module, **details):
    outcome = provision_all([EnvRequest("2.6.0", **details)])
    assert outcome.failed == []
    code = f"import {module}; print({module}.ANSWER)"
    return int(subprocess.check_output([outcome.ready[0][1], "-I", "-c", code]))


def test_an_edited_source_folder_is_installed_again(capsys):
    Path("project/src").mkdir(parents=True)
    Path("project/pyproject.toml").write_text(PROJECT)
    Path("project/backend.py").write_text(BACKEND)
    Path("project/wheels.py").write_text(Path(wheels.__file__).read_text())
    for number in (1, 2):
        Path("project/src/mine.py").write_text(f"ANSWER = {number}")
        assert answer("mine", packages=("./project",)) == number
    capsys.readouterr()
    assert answer("mine", packages=("./project",)) == 2
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("form", ["{path}", "mine @ file://{path}"])
def test_a_rebuilt_wheel_is_installed_again(tmp_path, form):
    for number in (1, 2):
        path = write_wheel(tmp_path / "dist", "mine", "1.0", source=f"ANSWER = {number}")
        assert answer("mine", packages=(form.format(path=path),)) == number
    assert wheels.built(tmp_path) == ["2.6.0"]


def test_a_rebuilt_torch_in_an_own_folder_is_installed_again(tmp_path):
    for number in (1, 2):
        write_wheel(tmp_path / "dist", "torch", "2.6.0+mine", HERE, source=f"ANSWER = {number}")
        assert answer("torch", index="dist") == number


def test_it_is_not_replaced_under_another_run(tmp_path):
    path = write_wheel(tmp_path, "mine", "1.0", source="ANSWER = 1")
    request = EnvRequest("2.6.0", packages=(str(path),))
    code = (
        "from probe_matrix.envs.provision import EnvRequest, provision_all\n"
        f"print(provision_all([{request!r}]).ready[0][1], flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        python = Path(other.stdout.readline().strip())
        write_wheel(tmp_path, "mine", "1.0", source="ANSWER = 2")
        [(_, why)] = provision_all([request]).failed
        assert "another run is using" in why
        assert python.exists()
        other.communicate("\n")
    assert answer("mine", packages=request.packages) == 2

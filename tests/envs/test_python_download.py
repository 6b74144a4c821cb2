"""uv downloads a missing Python from a mirror on loopback, whatever Pythons the user prefers."""

import io
import json
import platform
import sys
import tarfile
from pathlib import Path

import pytest

from probe_matrix.envs.provision import provision_all
from probe_matrix.envs.requests import EnvRequest
from support.wheels import HERE, Index, isolate, served

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the mirror has a Linux build")


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """Its Python is a script that starts this one."""
    isolate(monkeypatch, tmp_path, Index(tmp_path / "index", "2.6.0"))
    monkeypatch.setattr("probe_matrix.envs.plan.installed_pythons", dict)
    monkeypatch.delenv("UV_PYTHON_DOWNLOADS")
    script = f'#!/bin/sh\nexec {Path(sys.executable).resolve()} "$@"\n'.encode()
    files = {
        f"bin/python3.{HERE}": script,
        f"lib/python3.{HERE}/_sysconfigdata__linux.py": (
            b"# system configuration generated and used by the sysconfig module\n"
            b"build_time_vars = {}\n"
        ),
    }
    with tarfile.open("python.tar.gz", "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"python/{name}")
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    with served(tmp_path) as host:
        download = {
            "name": "cpython",
            "arch": {"family": platform.machine(), "variant": None},
            "os": "linux",
            "libc": "gnu",
            **dict(zip(("major", "minor", "patch"), sys.version_info, strict=False)),
            "prerelease": "",
            "url": f"http://{host}/python.tar.gz",
        }
        Path("downloads.json").write_text(json.dumps({"only": download}))
        monkeypatch.setenv("UV_PYTHON_DOWNLOADS_JSON_URL", str(tmp_path / "downloads.json"))
        yield


def provision_with(monkeypatch, setting):
    if setting.startswith("UV_"):
        monkeypatch.setenv(*setting.split("="))
    else:
        Path("uv.toml").write_text(setting)
        monkeypatch.setenv("UV_CONFIG_FILE", "uv.toml")
    outcome = provision_all([EnvRequest("2.6.0")])
    return outcome, list(Path("uv-pythons").glob("cpython-*"))


@pytest.mark.parametrize(
    "setting",
    [
        "UV_PYTHON_PREFERENCE=managed",
        "UV_PYTHON_PREFERENCE=only-managed",
        "UV_PYTHON_PREFERENCE=system",
        "UV_MANAGED_PYTHON=1",
        "UV_PYTHON=3.7",
        'python-preference = "system"',
    ],
)
def test_a_preference_does_not_stop_the_download(monkeypatch, setting):
    outcome, downloaded = provision_with(monkeypatch, setting)
    assert outcome.failed == []
    assert downloaded


@pytest.mark.parametrize(
    ("setting", "hint"),
    [
        ("UV_PYTHON_PREFERENCE=only-system", "only system"),
        ("UV_NO_MANAGED_PYTHON=1", "only system"),
        ('python-preference = "only-system"', "only system"),
        ("UV_PYTHON_DOWNLOADS=never", "'never'"),
        ('python-downloads = "manual"', "'manual'"),
    ],
)
def test_a_ban_on_downloads_is_kept_and_named(monkeypatch, setting, hint):
    outcome, downloaded = provision_with(monkeypatch, setting)
    [(_, why)] = outcome.failed
    assert f"it needs Python 3.{HERE}" in why
    assert hint in why
    assert not downloaded

import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from probe_matrix.core.usage_error import InputError
from probe_matrix.envs import cache as disk
from probe_matrix.envs.provision import plan_all, provision, provision_all
from probe_matrix.envs.pythons import installed_pythons
from probe_matrix.envs.requests import EnvRequest
from support.wheels import HERE, Index, built, isolate, served, versions_in

RELEASES = ["1.3.1", "1.8.0", "1.8.1", "2.6.0", "2.7.0", "2.7.1", "2.10.0", "2.11.0rc1"]
TERMINAL = {"TERM": "xterm", "TTY_INTERACTIVE": "1", "TTY_COMPATIBLE": "1"}


@pytest.fixture
def index(tmp_path, monkeypatch):
    index = Index(tmp_path / "index", *RELEASES)
    isolate(monkeypatch, tmp_path, index)
    return index


def planned(*versions, **details):
    plans, failed = plan_all([EnvRequest(version, **details) for version in versions], print)
    assert failed == []
    return [plan.release for plan in plans]


def failure(version, **details):
    outcome = provision_all([EnvRequest(version, **details)])
    assert outcome.ready == []
    [(_, why)] = outcome.failed
    return why


def start(version):
    code = f"from probe_matrix.envs.provision import provision; print(provision({version!r}))"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], start_new_session=True, **pipes)


def stalling(index, version, folder):
    """A release whose import, the last step of its build, says so and waits to be let go."""
    source = (
        f"import os, time\nopen({str(folder / 'reached')!r}, 'w').close()\n"
        f"while not os.path.exists({str(folder / 'go')!r}): time.sleep(0.02)"
    )
    index.add("torch", version, source=source)
    process = start(version)
    while not (folder / "reached").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    return process


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        (["2.7.0", "1.8", "latest"], ["2.7.0", "1.8.1", "2.10.0"]),
        (["all"], ["1.8.1", "2.6.0", "2.7.1", "2.10.0"]),
        ([">=2.6,<=2.7", "2.6.0"], ["2.6.0", "2.7.1"]),
        (["2.11.0rc1"], ["2.11.0rc1"]),
    ],
)
def test_versions_resolve_against_the_index(index, versions, expected):
    assert planned(*versions) == expected


def test_a_release_gets_companions_of_its_time(index, capsys):
    outcome = provision_all([EnvRequest("1.8.1"), EnvRequest("2.6.0")])
    (_, old), (_, new) = outcome.ready
    assert versions_in(old, "torch", "numpy", "setuptools") == ["1.8.1", "1.23.5", "69.5.1"]
    assert versions_in(new, "torch", "numpy") == ["2.6.0", "2.2.0"]
    out, err = capsys.readouterr()
    assert out == ""
    assert f"torch 1.8.1: installing for Python 3.{HERE}" in err


def test_each_environment_comes_with_a_request_for_exactly_it(index):
    outcome = provision_all([EnvRequest(">=2.7", packages=("numpy<2",))])
    assert outcome.requests == [
        EnvRequest(each, None, ("numpy<2",)) for each in ("2.7.1", "2.10.0")
    ]
    assert provision_all(outcome.requests) == outcome


def test_on_a_terminal_progress_has_a_clock(index):
    code = "from probe_matrix.envs.provision import provision; provision('2.6.0')"
    ours, theirs = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", code], stderr=theirs, env=os.environ | TERMINAL):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # How a pty ends.
            while chunk := terminal.read(4096):
                shown += chunk
    assert re.search(rb"preparing environments .*0:00:0.*torch 2\.6\.0: ready", shown, re.DOTALL)


def test_a_second_run_of_an_exact_release_starts_no_process(index, monkeypatch, capsys):
    first = provision("2.7")
    capsys.readouterr()
    monkeypatch.delattr(subprocess, "Popen")
    assert provision("2.7.1") == first
    assert capsys.readouterr().err == ""


def test_with_the_index_down_a_minor_release_is_reused_and_latest_is_not(
    index, monkeypatch, capsys
):
    with served(index.folder) as host:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{host}")
        first = provision("2.10")
    assert provision("2.10") == first
    assert "cannot read the index; using 2.10.0" in capsys.readouterr().err
    assert "cannot read the package index" in failure("latest")


def test_offline_an_uncached_release_is_not_called_unknown(index, monkeypatch):
    with served(index.folder) as host:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{host}")
        monkeypatch.setenv("UV_OFFLINE", "1")
        assert "cannot read the package index" in failure("2.6.0")


@pytest.mark.parametrize(
    ("version", "nearest"),
    [("2.7.4", "2.7.0, 2.7.1"), ("2.9", "2.6.0, 2.7.1, 2.10.0"), (">=3", "2.7.1, 2.10.0")],
)
def test_an_unknown_release_lists_the_nearest_and_nothing_is_built(
    index, tmp_path, version, nearest
):
    with pytest.raises(InputError) as error:
        provision_all([EnvRequest("2.6.0"), EnvRequest(version)])
    assert str(error.value) == f"no torch release matches {version!r}; the nearest: {nearest}"
    assert built(tmp_path) == []


def test_one_that_cannot_be_built_leaves_nothing_and_the_others_go_on(index, tmp_path):
    index.add("torch", "2.8.0", source="raise ImportError('libcudnn.so.9: cannot open')")
    index.add("torch", "2.9.0", requires=["not-on-the-index"])
    outcome = provision_all([EnvRequest(version) for version in ("2.8.0", "2.9.0", "2.6.0")])
    assert [release for release, _ in outcome.ready] == built(tmp_path) == ["2.6.0"]
    assert "libcudnn.so.9: cannot open" in dict(outcome.failed)["2.8.0"]
    assert "not-on-the-index" in dict(outcome.failed)["2.9.0"]


def test_a_missing_python_says_how_to_get_it(index, tmp_path):
    missing = next(minor for minor in range(8, HERE + 3) if minor not in installed_pythons())
    index.add("torch", "2.20.0", minor=missing)
    why = failure("latest")
    assert f"needs Python 3.{missing}," in why
    assert f"`uv python install 3.{missing}` or `pyenv install 3.{missing}`" in why
    assert built(tmp_path) == []


def test_a_release_for_another_platform_is_not_called_unknown(index):
    index.add("torch", "2.8.0", platform="sunos_5_sparc")
    assert "no wheel for this platform" in failure("2.8.0")


def test_a_python_can_be_chosen_by_version_or_path(index):
    assert planned("2.6", python=f"3.{HERE}") == planned("2.6", python=sys.executable) == ["2.6.0"]
    assert f"no wheel for Python 3.9, only for 3.{HERE}" in failure("2.6", python="3.9")
    assert "Python 3.8 or later, not 3.1" in failure("2.6", python="3.1")
    assert "is not a Python" in failure("2.6", python="./nowhere")


@pytest.mark.parametrize(
    ("version", "for_record", "installed", "chosen"),
    [
        ("2.1.2", True, (8, 11), 11),
        ("2.1.2", False, (8, 11), 8),
        ("2.0.1", True, (8, 11), 8),
        ("2.1.2", True, (8,), 8),
    ],
)
def test_the_record_takes_the_python_of_the_shipped_one_if_it_is_installed(
    index, monkeypatch, version, for_record, installed, chosen
):
    for minor in (8, 11):
        index.add("torch", version, minor=minor)
    pythons = dict.fromkeys(installed, Path(sys.executable))
    monkeypatch.setattr("probe_matrix.envs.plan.installed_pythons", lambda: pythons)
    [plan], _ = plan_all([EnvRequest(version, for_record=for_record)], print)
    assert plan.minors[0] == chosen


def test_pyenv_versions_are_found_and_its_shims_never_run(index, tmp_path, monkeypatch):
    real = Path(sys.executable).resolve()
    shim, version = tmp_path / "pyenv/shims/python3", tmp_path / "pyenv/versions/x/bin/python3"
    scripts = {shim: f": > {tmp_path}/shim-ran; exit 127", version: f'exec {real} "$@"'}
    for path, script in scripts.items():
        path.parent.mkdir(parents=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
    monkeypatch.setenv("PATH", str(shim.parent))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "elsewhere" / "python"))
    assert list(installed_pythons()) == [HERE]
    assert not (tmp_path / "shim-ran").exists()


def test_too_little_disk_is_found_before_the_install(index, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "`probe-matrix envs --prune`" in failure("2.6.0")
    assert not list(tmp_path.rglob("torch/__init__.py"))


def test_room_is_guessed_where_the_index_gives_no_sizes():
    sized = {"name": "torch", "wheels": [{"size": 100_000_000}]}
    cuda = [{"name": "torch"}, *({"name": f"nvidia-{number}"} for number in range(12))]
    assert disk.size_text(disk.room_needed([sized])) == "210 MB"
    assert disk.size_text(disk.room_needed(cuda)) == "5.7 GB"


def test_a_build_that_was_killed_is_built_again(index, tmp_path, capsys):
    with stalling(index, "2.8.0", tmp_path) as process:
        os.killpg(process.pid, signal.SIGKILL)
    [half_built] = (tmp_path / "cache/envs").iterdir()
    (half_built / "left-over").touch()
    (tmp_path / "go").touch()
    assert versions_in(provision("2.8.0"), "torch") == ["2.8.0"]
    assert not (half_built / "left-over").exists()


def test_an_interrupted_build_leaves_nothing(index, tmp_path):
    with stalling(index, "2.8.0", tmp_path) as process:
        os.killpg(process.pid, signal.SIGINT)
        process.communicate()
    assert built(tmp_path) == []


def test_two_runs_at_once_build_once(index, tmp_path):
    with stalling(index, "2.8.0", tmp_path) as first, start("2.8.0") as second:
        try:
            assert "waiting for another run" in second.stderr.readline()
        finally:
            (tmp_path / "go").touch()
        assert second.communicate() == (first.communicate()[0], "")
    assert (first.returncode, second.returncode) == (0, 0)


@pytest.mark.parametrize("lost", ["bin/python", "lib/*/site-packages/torch/__init__.py"])
def test_a_damaged_environment_is_built_again(index, lost):
    python = provision("2.6.0")
    next(python.parent.parent.glob(lost)).unlink()
    assert versions_in(provision("2.6.0"), "torch") == ["2.6.0"]


def test_a_cache_that_cannot_be_written_is_named(index, tmp_path):
    (tmp_path / "cache").touch()
    assert "set PROBE_MATRIX_CACHE" in failure("2.6.0")


@pytest.mark.releases
@pytest.mark.parametrize("release", ["1.4.0", "1.8.1", "1.9.0", "1.12.1", "2.1.2"])
def test_a_real_release_runs_with_its_numpy(release):
    code = "import torch; print(torch.__version__.split('+')[0], torch.ones(2).numpy().sum())"
    printed = subprocess.check_output([provision(release), "-I", "-c", code], text=True)
    assert printed.split() == [release, "2.0"]

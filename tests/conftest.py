import os
import signal

import pytest
import torch

from probe_matrix.envs.provision import provision
from support.runs import Project


@pytest.fixture(scope="session", autouse=True)
def _outside_github_actions():
    """A test's regressions are made up, and must not reach the real job's summary."""
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def _interruptible_subprocesses():
    """A background job ignores SIGINT, and nohup SIGHUP. Subprocesses would inherit that."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)  # A handler is not inherited.


@pytest.fixture(scope="module", autouse=True)
def _settings_of_torch():
    """They change results, so a file that left one changed would fail a later file's tests."""
    engine, threads = torch.backends.quantized.engine, torch.get_num_threads()
    precision = torch.get_float32_matmul_precision()
    yield
    torch.backends.quantized.engine = engine
    torch.set_num_threads(threads)
    torch.set_float32_matmul_precision(precision)


@pytest.fixture(scope="session")
def release_python():
    return lambda version: provision(version, progress=False)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project"))


def pytest_terminal_summary(terminalreporter):
    skipped = [it for it in terminalreporter.stats.get("skipped", ()) if "browser" in it.keywords]
    if skipped:
        terminalreporter.write_line(
            f"The site was not tested: {len(skipped)} tests need Chromium on PATH.",
            yellow=True,
        )

from pathlib import Path

from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager

import probe_matrix
from probe_matrix.store.files import read_results

ROOT = Path(__file__).parents[1]
DIES_BEFORE_THE_REPORT = """
    import os, pytest

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish():
        os._exit(1)
"""


def test_the_build_and_a_source_tree_have_one_version(project):
    built = ProjectMetadata(str(ROOT), PluginManager()).version
    assert probe_matrix.__version__ == built
    # Without site-packages, nothing that is installed can tell the version.
    printed = project.python("-S", "-m", "probe_matrix", "--version")
    assert printed.stdout == f"probe-matrix {built}\n", printed.stderr


def test_a_journal_says_which_version_probed_it(project):
    project.write("conftest.py", DIES_BEFORE_THE_REPORT)
    project.probe("--probe-op=aten::relu", "--probe-key=CPU")
    [environment] = read_results(project.folder / "probe-report" / "progress.jsonl").environments
    assert environment.probe_matrix == probe_matrix.__version__

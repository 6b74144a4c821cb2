import json
from pathlib import Path

import pytest
from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager

import probe_matrix
from probe_matrix.core.usage_error import InputError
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


@pytest.mark.parametrize(
    ("number", "version", "complaint"),
    [
        (
            9,
            "0.1.0, 7.10.0",
            f"{probe_matrix.__version__} reads; .* 7.10.0 or later",
        ),
        (9, 7, "upgrade pytest-probe-matrix to a later version"),
        (1, 7, '"probe_matrix" must be a string'),
    ],
)
def test_a_file_that_cannot_be_read_names_the_versions(tmp_path, number, version, complaint):
    environment = {"id": "e", "torch": "2.6.0", "probe_matrix": version}
    path = tmp_path / "results.json"
    path.write_text(json.dumps({"format": number, "environments": [environment], "cells": []}))
    with pytest.raises(InputError, match=complaint):
        read_results(path)

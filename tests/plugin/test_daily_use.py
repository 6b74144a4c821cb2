"""The plugin in a folder that is used again, and in a test suite with hooks of its own."""

import json

import pytest

from probe_matrix.core.usage_error import InputError
from probe_matrix.output.folder import remove_alerts, require_own_files

CELLS = "--probe-op=q_scale,add.Tensor", "--probe-key=QuantizedCPU", "--probe-checks=none"


def run(project, *args, **env):
    """Unlike `project.probe`, it leaves the last run's results where they are."""
    process = project.start(*args, **env)
    output = process.communicate(timeout=300)[0]
    return process.returncode, output


def ops(path):
    return [it["op"] for it in json.loads(path.read_text())["cells"]]


def test_a_selection_keeps_the_full_results(project):
    project.write("m.yaml", "{operators: q_scale, expect: {status: ok}}")
    code, output = run(project, "--probe-spec=m.yaml", *CELLS)
    assert code == 1
    assert "aten::add.Tensor on QuantizedCPU/quint8" in output
    assert "found no-kernel in aten::add.out" in output
    assert "Remedy" in output
    assert "only available for these backends" not in output
    folder = project.folder / "probe-report"
    full = (folder / "results.json").read_text()
    for selection, op in ("--lf", "aten::add.Tensor"), ("-kq_scale", "aten::q_scale"):
        run(project, "--probe-spec=m.yaml", *CELLS, selection)
        assert (folder / "results.json").read_text() == full
        assert ops(folder / "results.partial.json") == [op]


def test_the_pages_lead_with_a_regression_and_a_clean_run_leaves_no_alert(project):
    folder = project.folder / "probe-report"
    results = project.probe(*CELLS).results
    for cell in results["cells"]:
        cell["status"] = "ok"
    project.write("old.json", json.dumps(results))
    assert run(project, *CELLS, "--probe-baseline=old.json")[0] == 1
    markdown, page = ((folder / it).read_text() for it in ("matrix.md", "index.html"))
    assert markdown.index("1 regression") < markdown.index("q_scale")
    assert page.index("1 regression from old.json") < page.index('id="matrix-title"')
    assert run(project, *CELLS)[0] == 0
    assert sorted(it.name for it in folder.iterdir()) == ["index.html", "matrix.md", "results.json"]
    assert 'id="alert"' not in (folder / "index.html").read_text()


def test_a_page_of_the_user_is_kept(project):
    page = project.write("docs/index.html", "<h1>mine</h1>")
    code, output = run(project, "--probe-out=docs")
    assert (code, page.read_text()) == (4, "<h1>mine</h1>")
    assert "index.html was not written by probe-matrix" in output


@pytest.mark.parametrize("name", ["results.json", "matrix.md", "diff.md", "diff.json", "diff.xml"])
def test_so_is_any_other_file_with_a_name_of_ours(tmp_path, name):
    (tmp_path / name).write_text('{"accuracy": 0.9}')
    with pytest.raises(InputError, match="was not written by probe-matrix"):
        require_own_files(tmp_path, with_alerts=True)
    remove_alerts(tmp_path)
    assert (tmp_path / name).exists()


@pytest.mark.parametrize("option", ["--help", "--markers"])
def test_help_works_with_the_plugin_switched_on(project, option):
    code, output = run(project, option)
    assert code == 0, output
    assert ("--probe-op" if option == "--help" else "@pytest.mark.skip") in output


def test_hooks_for_test_functions_work_and_a_cell_that_they_skip_is_never_called(project):
    hooks = """
    import pytest

    def pytest_collection_modifyitems(items):
        for item in items:
            assert "db" not in item.fixturenames and item.function.__name__ and not item.cls
            if "counted::b" in item.name:
                item.add_marker(pytest.mark.skip)

    def pytest_runtest_setup(item):
        if "counted::d" in item.name and "db" not in item.funcargs:
            pytest.skip("not today")
    """
    project.write("conftest.py", hooks)
    cells = "--probe-import=counted_ops", "--probe-op=counted::[a-e]", "--probe-key=CPU"
    code, output = run(project, *cells, "--probe-checks=none", COUNTED_FOLDER=str(project.folder))
    assert code == 0, output
    assert (project.folder / "calls").read_text().split() == ["a", "c", "e"]


def test_pytest_rewrites_the_assertions_of_a_users_tests_and_not_our_modules(project):
    project.write(
        "test_own.py",
        "import sys\n"
        "def test_it():\n"
        "    ours = sys.modules['probe_matrix.plugin.controller']\n"
        "    assert ['@pytest_ar' in it for it in (globals(), vars(ours))] == [True, False]\n",
    )
    run = project.probe("--probe-op=relu", "--probe-key=CPU", "--probe-checks=none", "test_own.py")
    assert run.code == 0, run.output
    assert "2 passed" in run.output

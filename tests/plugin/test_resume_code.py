"""`--probe-resume` keeps no cell of other code, and judges code by its content alone."""

import json
import os
import shutil
import subprocess

import pytest

from probe_matrix.run.digests import digest_of
from support.runs import Project

CELLS = "--probe-import=shop", "--probe-op=shop::*", "--probe-key=CPU", "--probe-checks=values"
FILES = {
    "shop.py": """
        import ctypes, json, pathlib, torch
        import helper

        here = pathlib.Path(__file__).parent
        settings = json.loads((here / "settings.json").read_text())
        torch.ops.load_library(next(here.glob("build/ops.*")))
        ctypes.CDLL(str(next(here.glob("build/plain.*"))))
        library = torch.library.Library("shop", "DEF")

        def scale(x):
            import late
            (here / "log.txt").write_text(str(id(x)))
            return x * helper.FACTOR * late.FACTOR * settings["factor"]

        library.define("scale(Tensor x) -> Tensor")
        library.impl("scale", scale, "CPU")
    """,
    "rules.yaml": "{ops: 'shop::scale', checks: {tolerance: 0.1}}",
    "helper.py": "FACTOR = 2",
    "late/__init__.py": "from late.inner import FACTOR",
    "late/inner.py": "FACTOR = 2",
    "settings.json": '{"factor": 2}',
}


def resume(project, *args):
    process = project.start(*CELLS, "--probe-resume", "--probe-recipes=rules.yaml", *args)
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


def compile_library(project, name, value):
    (project.folder / "build").mkdir(exist_ok=True)
    command = ["cc", "-shared", "-xc", "-", "-o", project.folder / "build" / f"{name}.so"]
    subprocess.run(command, input=f"int {name} = {value};", text=True, check=True)


@pytest.fixture
def shop(project):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    for name, text in FILES.items():
        project.write(name, text)
    for name in "ops", "plain":
        compile_library(project, name, 2)
    resume(project)
    return project


def test_any_change_to_what_the_library_loads_is_probed_again(shop, tmp_path_factory):
    elsewhere = Project(tmp_path_factory.mktemp("checkout") / "copy")
    shutil.copytree(shop.folder, elsewhere.folder, copy_function=shutil.copy)
    assert "Kept 1 cell" in resume(elsewhere)

    for name in "helper.py", "late/inner.py", "settings.json", "ops", "plain":
        if name in FILES:
            shop.write(name, FILES[name].replace("2", "30"))
        else:
            compile_library(shop, name, 3)
        output = resume(shop)
        assert "an imported module, or a file that it loads, has changed" in output, name
        assert "1 passed" in output


def test_so_are_other_packages_stricter_limits_other_rules_and_other_versions(shop):
    assert "Kept 1 cell" in resume(shop, "--probe-timeout=40")
    assert "its calls had a longer timeout" in resume(shop)

    shop.write("rules.yaml", "{ops: 'shop::scale', checks: {skip: {values: not today}}}")
    assert "1 passed" in resume(shop)

    shop.write("torchao/__init__.py", "")
    shop.env["PYTHONPATH"] += os.pathsep + str(shop.folder)
    assert "torchao or the package of a tensor subclass has changed" in resume(shop)

    path = shop.folder / "probe-report/results.json"
    stored = json.loads(path.read_text())
    released = {name: stored["fingerprint"][name] for name in ("matrix", "recipes", "checks")}
    for fingerprint, reason in [
        ({**stored["fingerprint"], "prober": "0"}, "another version of probe-matrix"),
        ({**stored["fingerprint"], "torch": "0"}, "torch has been rebuilt"),
        (released, "does not say which code it probed"),
    ]:
        path.write_text(json.dumps({**stored, "fingerprint": fingerprint, "partial": True}))
        output = resume(shop)
        assert (reason in output, "1 passed" in output) == (True, True), output


def test_an_installed_package_is_judged_by_content_with_or_without_its_list(tmp_path):
    package, record = tmp_path / "lib", tmp_path / "lib-1.0.dist-info" / "RECORD"
    for folder in package, record.parent:
        folder.mkdir()
    (package / "a.so").write_text("abc")
    plain = digest_of([str(package)])
    record.write_text("lib/a.so,sha256=ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0,3\n")
    assert digest_of([str(package)]) == plain
    os.utime(record, (1, 1))
    (package / "a.so").write_text("abd")
    assert digest_of([str(package)]) != plain


def test_the_gpu_command_probes_again_too_and_keeps_the_old_archive(project):
    project.write("small.yaml", "{operators: abs, keys: CUDA, imports: mine}")
    project.write("mine.py", "")
    options = "--device=toy", "--import=toy_backend", "--spec=small.yaml", "--stop-after=statuses"
    assert project.command("gpu", *options, "--workers=1").returncode == 0
    project.write("mine.py", "FACTOR = 3")
    again = project.command("gpu", *options, "--workers=1")
    assert (again.returncode, "statuses: kept" in again.stdout) == (0, False), again.stdout
    assert "its cells are probed again: an imported module" in again.stdout
    assert (project.folder / "gpu-report" / "gpu-run.earlier-1.zip").exists()

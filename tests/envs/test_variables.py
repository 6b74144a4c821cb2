"""In an environment of ours its own packages win, and the user's modules stay importable."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

from probe_matrix.core.locations import PACKAGE
from probe_matrix.envs.provision import provision
from probe_matrix.envs.variables import variables_for
from support.wheels import Index, isolate

OPTIONAL_IMPORTS = """
import importlib.metadata, importlib.util
FOUND = [name for name in ("dill", "nvidia") if importlib.util.find_spec(name)]
LISTED = sorted(each.metadata["Name"] for each in importlib.metadata.distributions())
def load(name): return importlib.import_module(name)
"""
FOREIGN = "raise SystemExit('a package of another Python was imported')"


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture
def python(tmp_path, monkeypatch):
    index = Index(tmp_path / "index")
    index.add("torch", "2.6.0", source=OPTIONAL_IMPORTS, data={"nvidia/cublas/__init__.py": ""})
    isolate(monkeypatch, tmp_path, index)
    for package in ("torch", "numpy", "nvidia", "torchao", "dill", "sitecustomize"):
        write(f"other/{package}/__init__.py", FOREIGN)
    for package in ("numpy", "torchao", "installed"):
        write(f"other/{package}-9.dist-info/METADATA", f"Name: {package}\nVersion: 9")
    write("other/installed.py", "import importlib.metadata as it; VERSION = it.version(__name__)")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["other", str(tmp_path / "mine")]))
    return str(provision("2.6.0"))


def printed(python, source):
    write("mine/entry.py", f"{source}\ndef main(): pass")
    command = [python, PACKAGE / "launch.py", "entry"]
    return subprocess.check_output(command, env=variables_for(python), text=True).split()


def test_its_own_packages_win(python):
    source = """
import importlib.metadata, importlib.util, numpy, nvidia.cublas, torch
print(torch.__version__, numpy.__version__, importlib.metadata.version("numpy"))
print(importlib.util.find_spec("torchao"), *torch.LISTED)
"""
    assert printed(python, source) == ["2.6.0", "2.2.0", "2.2.0", "None", "numpy", "torch"]


def test_torch_finds_no_optional_package_of_another_python(python):
    """As in a worker, where no code of the user's has asked for torch."""
    [packages] = Path(python).parent.parent.glob("lib/*/site-packages")
    write(packages / "worker.py", "import torch\ndef main(): print(*torch.FOUND)")
    command = [python, PACKAGE / "launch.py", "worker"]
    assert subprocess.check_output(command, env=variables_for(python), text=True) == "nvidia\n"


def test_the_users_modules_stay_importable(python):
    write("mine/kernels.py", "NAME = 'kernels'")
    source = "import installed, torch; print(installed.VERSION, torch.load('kernels').NAME)"
    assert printed(python, source) == ["9", "kernels"]


def test_the_users_own_processes_keep_the_path(python):
    source = "import os, sys; print(os.environ['PYTHONPATH'], sys.path[-1])"
    assert printed(python, source) == [os.environ["PYTHONPATH"], str(Path("mine").absolute())]


def test_another_pythons_standard_library_stays_out(python, monkeypatch):
    write("other/encodings/__init__.py", FOREIGN)
    monkeypatch.setenv("PYTHONHOME", str(Path("other").absolute()))
    monkeypatch.setenv("PYTHONPLATLIBDIR", "nowhere")
    assert printed(python, "import torch; print(torch.__version__)") == ["2.6.0"]


def test_user_site_packages_stay_out(python, monkeypatch):
    base = {"userbase": str(Path("user").absolute())}
    write(Path(sysconfig.get_path("purelib", "posix_user", base), "usercustomize.py"), FOREIGN)
    write("startup.py", FOREIGN)
    monkeypatch.setenv("PYTHONUSERBASE", base["userbase"])
    monkeypatch.setenv("PYTHONSTARTUP", "startup.py")
    assert printed(python, "import site; print(site.ENABLE_USER_SITE)") == ["False"]


def test_its_own_libraries_are_searched_first(python, monkeypatch):
    [packages] = Path(python).parent.parent.glob("lib/*/site-packages")
    own = [packages / "torch/lib", packages / "nvidia/cublas/lib"]
    for folder in own:
        folder.mkdir()
    monkeypatch.setenv("LD_LIBRARY_PATH", "other/torch/lib")
    source = "import os; print(*os.environ['LD_LIBRARY_PATH'].split(':'))"
    assert printed(python, source) == [*map(str, own), "other/torch/lib"]


def test_an_interpreter_of_the_users_is_left_alone(python):
    Path(python).parent.with_name("probe-matrix.json").unlink()
    assert variables_for(python) == os.environ


@pytest.mark.releases
@pytest.mark.parametrize("name", ["PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH"])
def test_a_real_release_is_probed_beside_this_pythons_packages(project, release_python, name):
    release_python("2.1.2")
    packages = sysconfig.get_path("purelib")
    project.write("mine/my_kernels.py", "import numpy")
    variables = {"PYTHONPATH": os.pathsep.join([project.env["PYTHONPATH"], "mine"])}
    if name == "PYTHONPATH":
        variables[name] = os.pathsep.join([packages, variables[name]])
    else:
        homes = {"PYTHONHOME": sysconfig.get_config_var("prefix")}
        variables[name] = homes.get(name, f"{packages}/torch/lib")
    options = ["--probe-torch=2.1.2", "--probe-import=my_kernels", "--probe-checks=none"]
    run = project.probe(*options, "--probe-op=aten::abs", "--probe-key=CPU", **variables)
    assert run.code == 0, run.output
    assert [each["torch"].partition("+")[0] for each in run.results["environments"]] == ["2.1.2"]
    assert run.cell("aten::abs", dtype="float32")["status"] == "ok"

"""uv applies the user's settings, and a release that they hide is named with the setting."""

from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.plan import EnvPlanner
from probe_matrix.envs.provision import plan_all, provision, provision_all
from probe_matrix.envs.requests import EnvRequest
from probe_matrix.envs.uv import run_uv
from support.wheels import Index, built, isolate, served, versions_in

TIME = '"2025-01-01T00:00:00Z"'
CUTOFF = f"exclude-newer = {TIME}"
FRESH = "2025-06-01"


@pytest.fixture
def index(tmp_path, monkeypatch):
    index = Index(tmp_path / "index", "2.6.0", "2.7.1", "2.8.0.dev20250101")
    isolate(monkeypatch, tmp_path)
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    # Were a setting lost, uv must fail rather than go to its default index.
    monkeypatch.setenv("UV_OFFLINE", "1")
    write("system/uv/uv.toml", "")
    return index


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def installed(version):
    return versions_in(provision(version), "torch", "numpy")


@pytest.fixture
def fresh(index, monkeypatch):
    """The index, in use, with releases from after the cutoff."""
    for version in ("2.7.2", "2.8.0", "2.9.0.dev20250601"):
        index.add("torch", version, uploaded=FRESH)
    index.add("numpy", "2.3.0", minor=None, uploaded=FRESH)
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    return index


def failure(version, **details):
    outcome = provision_all([EnvRequest(version, **details)])
    assert outcome.ready == []
    [(_, why)] = outcome.failed
    return why


def planned(version):
    said = []
    plans, failed = plan_all([EnvRequest(version)], said.append)
    assert failed == []
    return [plan.release for plan in plans], "\n".join(said)


@pytest.mark.parametrize(
    ("name", "text", "numpy"),
    [
        ("uv.toml", CUTOFF, "2.2.0"),
        ("uv.toml", f"[pip]\n{CUTOFF}", "2.2.0"),
        ("uv.toml", f"exclude-newer-package = {{ Torch = {TIME} }}", "2.3.0"),
        ("user/uv/uv.toml", CUTOFF, "2.2.0"),
        ("system/uv/uv.toml", CUTOFF, "2.2.0"),
        ("named.toml", CUTOFF, "2.2.0"),
        ("pyproject.toml", f"[tool.uv]\n{CUTOFF}\npackage = false", "2.2.0"),
        ("uv.toml", f'[[index]]\nurl = "./index"\ndefault = true\n{CUTOFF}', "2.2.0"),
    ],
)
def test_a_cutoff_in_a_file_applies_and_is_named(
    fresh, tmp_path, monkeypatch, capsys, name, text, numpy
):
    write(name, text)
    if name == "named.toml":
        monkeypatch.setenv("UV_CONFIG_FILE", name)
    if "[[index]]" in text:
        monkeypatch.delenv("UV_DEFAULT_INDEX")
    assert installed("latest") == ["2.7.1", numpy]
    for message in (capsys.readouterr().err, failure("2.8.0")):
        assert "exclude-newer" in message
        assert f"in {tmp_path / name} hides 2.8.0" in message
    assert built(tmp_path) == ["2.7.1"]


@pytest.mark.parametrize(
    ("version", "used", "hidden"),
    [
        ("latest", ["2.7.1"], "2.8.0"),
        ("2.7", ["2.7.1"], "2.7.2"),
        (">=2.6", ["2.6.0", "2.7.1"], "2.7.2, 2.8.0"),
        ("nightly", ["2.8.0.dev20250101"], "2.9.0.dev20250601"),
    ],
)
def test_an_older_release_never_stands_in_silently(fresh, monkeypatch, version, used, hidden):
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2025-01-01")
    releases, said = planned(version)
    assert releases == used
    assert f"UV_EXCLUDE_NEWER hides {hidden} (" in said


def test_a_cutoff_that_hides_nothing_asked_for_is_not_mentioned(fresh, monkeypatch):
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2025-01-01")
    assert planned("2.6") == (["2.6.0"], "")
    with pytest.raises(InputError, match="no torch release matches"):
        provision("2.6.7")


@pytest.mark.parametrize("version", ["2.8.0", "2.8", ">=2.8", "latest", "nightly"])
def test_a_hidden_release_is_not_called_unknown(fresh, tmp_path, monkeypatch, version):
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2019-01-01")
    assert failure(version).startswith("UV_EXCLUDE_NEWER hides 2.")
    assert built(tmp_path) == []


def test_the_advice_lets_in_a_torch_without_an_upload_time(fresh, tmp_path):
    own = Index(tmp_path / "own", companions=False)
    own.add("torch", "2.8.0+cpu", uploaded=None)
    write("uv.toml", CUTOFF)
    advice = failure("2.8.0", index=own.url).split("`")[-2]
    write("uv.toml", f"{CUTOFF}\n{advice}")
    [(_, python)] = provision_all([EnvRequest("2.8.0", index=own.url)]).ready
    assert versions_in(python, "torch", "numpy") == ["2.8.0+cpu", "2.2.0"]


def test_what_was_built_without_the_cutoff_is_not_run_under_it(fresh, monkeypatch):
    assert (installed("2.8.0"), installed("2.6.0")) == (["2.8.0", "2.3.0"], ["2.6.0", "2.3.0"])
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2025-01-01")
    assert "hides 2.8.0" in failure("2.8.0")
    assert "hides 2.8.0" in failure("2.8")
    assert installed("2.6.0") == ["2.6.0", "2.2.0"]
    fresh.folder.rename("gone")
    assert installed("2.6.0") == ["2.6.0", "2.2.0"]
    monkeypatch.delenv("UV_EXCLUDE_NEWER")
    assert installed("2.6.0") == ["2.6.0", "2.3.0"]


def test_a_search_of_the_patches_sees_the_hidden_ones(fresh, monkeypatch):
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2025-01-01")
    patches = EnvPlanner(EnvRequest("2.8.0"), print).catalog.patches(SpecifierSet("==2.7.*"))
    assert [str(each.version) for each in patches] == ["2.7.1", "2.7.2"]


def test_a_cutoff_that_hides_a_dependency_is_named(fresh):
    fresh.add("torch", "2.6.1", requires=["numpy>=2.3"])
    write("uv.toml", f"exclude-newer-package = {{ numpy = {TIME} }}")
    assert "apply: `exclude-newer-package` in" in failure("2.6.1")


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("constraint-dependencies", '["torch<2.7"]'),
        ("override-dependencies", '["torch==2.6.0"]'),
        ("upgrade-package", '["torch<2.7"]'),
    ],
)
def test_a_pin_on_torch_applies_and_is_named(fresh, setting, value):
    write("pyproject.toml", f"[tool.uv]\n{setting} = {value}")
    releases, said = planned("latest")
    assert releases == ["2.6.0"]
    assert f"`{setting}` in" in said
    assert f"`{setting}` in" in failure("2.7.1")
    assert planned("2.6.0") == (["2.6.0"], "")


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("override-dependencies", """["torch; sys_platform == 'never'"]"""),
        ("override-dependencies", '["torch==2.6.0", "a @ https://me:sesame@x.invalid/a.zip"]'),
        ("exclude-dependencies", '["torch"]'),
        ("pip.no-emit-package", '["torch"]'),
        ("override-dependencies", '["numpy==2.2.0"]'),
        ("exclude-dependencies", '["numpy"]'),
        ("constraint-dependencies", '["numpy>=2"]'),
    ],
)
def test_an_environment_with_other_packages_is_refused(fresh, tmp_path, setting, value):
    fresh.add("torch", "2.2.2")  # It needs numpy<2.
    write("pyproject.toml", f"[tool.uv]\n{setting} = {value}")
    why = failure("2.2.2")
    assert f"`{setting.removeprefix('pip.')}` in {tmp_path}" in why
    assert "sesame" not in why
    assert built(tmp_path) == []


def test_a_constraint_on_another_package_applies_to_no_other_project(fresh, monkeypatch):
    write("uv.toml", 'constraint-dependencies = ["numpy<2", "torchvision<1"]')
    assert installed("2.6.0") == ["2.6.0", "1.26.4"]
    assert planned("latest") == (["2.8.0"], "")
    write("uv.toml", "")
    assert installed("2.6.0") == ["2.6.0", "2.3.0"]
    write("blocked.txt", "numpy!=2.3.0")
    monkeypatch.setenv("UV_CONSTRAINT", "blocked.txt")
    assert installed("2.6.0") == ["2.6.0", "2.2.0"]


@pytest.mark.parametrize(
    "text",
    [
        '[tool.uv.pip]\ntarget = "stray"\noutput-file = "kept.txt"',
        '[tool.uv.pip]\nprefix = "stray"\npython = "stray"\nsystem = true',
        '[tool.uv.pip]\nno-deps = true\nall-extras = true\npython-version = "3.9"',
        '[tool.uv.pip]\nresolution = "lowest"\nuniversal = true',
        '[project]\nname = "a"\nversion = "1"\nrequires-python = "<3"\n'
        '[tool.uv.sources]\ntorch = { path = "stray" }',
    ],
)
def test_settings_for_the_users_own_environment_give_way(fresh, monkeypatch, text):
    fresh.add("torch", "2.9.0", requires=["sympy"])
    fresh.add("sympy", "1.0")
    write("pyproject.toml", text)
    write("kept.txt", "torch==2.6.0")
    for name in ("UV_PROJECT_ENVIRONMENT", "UV_PYTHON", "VIRTUAL_ENV"):
        monkeypatch.setenv(name, "stray")
    monkeypatch.setenv("UV_VENV_SEED", "1")
    assert versions_in(provision("latest"), "torch", "numpy", "sympy") == ["2.9.0", "2.3.0", "1.0"]
    assert not Path("stray").exists()
    assert Path("kept.txt").read_text() == "torch==2.6.0"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("no-build = true", "disabled"), ("[pip]\nrequire-hashes = true", "require-hashes")],
)
def test_other_guards_against_unwanted_code_apply(fresh, text, complaint):
    write("uv.toml", text)
    packages = ()
    if "no-build" in text:
        write("source/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "none"')
        packages = ("./source",)
    assert complaint in failure("2.6.0", packages=packages)


def test_a_torch_backend_in_a_file_does_not_replace_an_own_index(fresh):
    write("uv.toml", 'torch-backend = "cpu"')
    assert failure("2.6.0", index=fresh.url).startswith("`torch-backend` in")


@pytest.mark.parametrize(
    "text",
    [
        f'[[index]]\nurl = "../../index"\ndefault = true\n{CUTOFF}',
        f'[pip]\nindex-url = "../../index"\n{CUTOFF}',
        f'no-index = true\nfind-links = ["../../index/torch", "../../index/numpy"]\n{CUTOFF}',
    ],
)
def test_an_index_beside_a_cutoff_is_still_used(index, text):
    write("user/uv/uv.toml", text)
    assert installed("latest") == ["2.7.1", "2.2.0"]


def test_files_merge_as_in_uv(index, tmp_path):
    """Lists add up. Of two indexes with one name, or two defaults, the project's wins."""
    Index(tmp_path / "wrong", "9.0.0")
    Index(tmp_path / 'the "é" one', "2.9.0", companions=False)
    write("uv.toml", f'{CUTOFF}\n[[index]]\nname = "a"\nurl = "./index"\ndefault = true')
    entries = [
        "name = 'a'\nurl = '../../wrong'",
        "name = 'b'\nurl = '../../wrong'\ndefault = true",
        "name = 'c'\nurl = '../../the \"é\" one'",
    ]
    write("user/uv/uv.toml", "".join(f"[[index]]\n{entry}\n" for entry in entries))
    assert installed("latest") == ["2.9.0", "2.2.0"]


def test_in_a_workspace_the_roots_settings_are_the_ones(index, tmp_path, monkeypatch):
    Index(tmp_path / "wrong", "9.0.0")
    root = f'[tool.uv]\n{CUTOFF}\nindex-url = "./index"\nworkspace.members = ["libs/*"]'
    member = '[project]\nname = "a"\nversion = "1"\n[tool.uv]\nindex-url = "../../wrong"'
    write("pyproject.toml", root)
    write("libs/a/pyproject.toml", member)
    monkeypatch.chdir("libs/a")
    assert installed("latest") == ["2.7.1", "2.2.0"]


def test_a_damaged_file_is_not_passed_over(index):
    write("uv.toml", CUTOFF)
    write("user/uv/uv.toml", "index-url = ")
    with pytest.raises(InputError, match=r"Failed to parse.*user/uv/uv\.toml"):
        provision("latest")


def test_a_proxy_index_beside_a_cutoff_is_still_used(index, tmp_path, monkeypatch):
    write("known.toml", "[[proxy-index]]")
    if "missing field" not in run_uv(["cache", "dir", "--config-file=known.toml"]).log:
        pytest.skip("this uv has no proxy indexes")
    monkeypatch.delenv("UV_OFFLINE")
    with (
        served(Index(tmp_path / "origin", "9.0.0").folder) as origin,
        served(index.folder) as proxy,
    ):
        settings = f"""{CUTOFF}
            preview = true
            [[index]]
            name = "origin"
            url = "http://{origin}"
            artifact-base-url = "http://{origin}"
            default = true
            [[proxy-index]]
            proxy-for = "origin"
            url = "http://{proxy}"
            artifact-base-url = "http://{proxy}"
        """
        write("uv.toml", settings)
        assert installed("latest") == ["2.7.1", "2.2.0"]

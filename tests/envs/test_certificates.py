"""A real HTTPS index on loopback, whose certificate the `company` authority signed."""

import os
import shutil
import ssl
import subprocess

import pytest

from probe_matrix.envs import certificates
from probe_matrix.envs.indexes import indexes_for
from probe_matrix.envs.provision import provision_all
from probe_matrix.envs.requests import EnvRequest
from probe_matrix.envs.uv import run_uv
from support.wheels import Index, isolate, served, versions_in

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")

VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
SWITCHES = {"UV_SYSTEM_CERTS", "UV_NATIVE_TLS"}


@pytest.fixture(scope="module")
def authorities(tmp_path_factory):
    """Holds company/ca.pem, other/ca.pem, and the server's certificate and key."""
    folder = tmp_path_factory.mktemp("certificates")

    def openssl(command):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)

    new = "req -newkey rsa:2048 -nodes"
    for name in ("company", "other"):
        (folder / name).mkdir()
        openssl(f"{new} -x509 -subj /CN={name} -keyout {name}.key -out {name}/ca.pem")
        openssl(f"rehash {name}")
    (folder / "extensions").write_text("subjectAltName = IP:127.0.0.1")
    openssl(f"{new} -subj /CN=index -keyout server.key -out server.csr")
    openssl(
        "x509 -req -in server.csr -CA company/ca.pem -CAkey company.key -set_serial 1 "
        "-extfile extensions -out server.pem"
    )
    return folder


@pytest.fixture(autouse=True)
def index(authorities, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    for name in ("company", "other"):
        shutil.copytree(authorities / name, tmp_path / name)
    system_has(monkeypatch, "other")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(authorities / "server.pem", authorities / "server.key")
    with served(Index(tmp_path / "index", "2.6.0").folder, tls=tls) as host:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"https://{host}")
        yield


def system_has(monkeypatch, authority):
    monkeypatch.setattr(certificates, "_LINUX_BUNDLES", [os.path.abspath(f"{authority}/ca.pem")])


def apply(monkeypatch, settings):
    for setting in settings.split():
        monkeypatch.setenv(*setting.split("="))


def trusted():
    outcome = provision_all([EnvRequest("2.6.0")])
    for _, why in outcome.failed:
        assert "invalid peer certificate" in why
    return [versions_in(python, "torch") for _, python in outcome.ready] == [["2.6.0"]]


def switches_turned_on():
    """The variables with which uv is told to read the system's store.

    No connection can show their effect: a test must not add an authority to the real store.
    """
    variables = indexes_for(None).torch.variables
    return {name for name in SWITCHES if variables.get(name) == "1"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", False),
        ("PIP_CERT=company/ca.pem", True),
        ("PIP_CERT=company", True),
        ("REQUESTS_CA_BUNDLE=company/ca.pem CURL_CA_BUNDLE=other/ca.pem", True),
        ("REQUESTS_CA_BUNDLE=other/ca.pem CURL_CA_BUNDLE=company/ca.pem", False),
        ("REQUESTS_CA_BUNDLE= CURL_CA_BUNDLE=company/ca.pem PIP_CERT=other/ca.pem", True),
        ("REQUESTS_CA_BUNDLE=other/ca.pem PIP_CERT=company/ca.pem", False),
        ("SSL_CERT_FILE=company/ca.pem REQUESTS_CA_BUNDLE=other/ca.pem", True),
        ("SSL_CERT_FILE=other/ca.pem REQUESTS_CA_BUNDLE=company/ca.pem", False),
        ("SSL_CERT_DIR=company REQUESTS_CA_BUNDLE=other/ca.pem", True),
    ],
)
def test_the_bundle_is_uvs_own_or_else_the_one_that_pip_would_use(monkeypatch, settings, expected):
    apply(monkeypatch, settings)
    assert trusted() is expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("REQUESTS_CA_BUNDLE=other/ca.pem", True),
        ("REQUESTS_CA_BUNDLE=other", True),
        ("REQUESTS_CA_BUNDLE=other/ca.pem UV_SYSTEM_CERTS=0", False),
    ],
)
def test_a_bundle_adds_to_the_systems_certificates(monkeypatch, settings, expected):
    system_has(monkeypatch, "company")
    apply(monkeypatch, settings)
    assert trusted() is expected


def test_the_systems_store_is_read_unless_the_user_told_uv_not_to(tmp_path, monkeypatch):
    assert switches_turned_on() == SWITCHES
    for name in SWITCHES:
        with monkeypatch.context() as patch:
            patch.setenv(name, "false")
            assert not switches_turned_on()
    (tmp_path / "uv.toml").write_text("native-tls = false")
    monkeypatch.setenv("UV_CONFIG_FILE", "uv.toml")
    assert not switches_turned_on()
    (tmp_path / "uv.toml").write_text('tls-ca-store = ["bundled"]')
    assert not switches_turned_on()


def test_uv_knows_the_switch_that_it_is_given():
    """uv ignores a variable that it does not know, and stops at nonsense in one that it does."""

    def starts_with(value):
        return run_uv(["cache", "dir"], dict.fromkeys(switches_turned_on(), value)).ok

    assert starts_with("1")
    assert not starts_with("perhaps")


def test_a_linux_without_certificates_keeps_uvs_own(monkeypatch):
    system_has(monkeypatch, "nothing")
    assert bool(switches_turned_on()) is (os.uname().sysname != "Linux")


def test_the_download_of_a_python_trusts_the_same(tmp_path, monkeypatch):
    """uv reaches the mirror, and only then finds that it has no such file."""
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", os.environ["UV_DEFAULT_INDEX"])
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "automatic")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "company/ca.pem")
    monkeypatch.setattr("probe_matrix.envs.plan.installed_pythons", dict)
    [(_, why)] = provision_all([EnvRequest("2.6.0")]).failed
    assert "404" in why.partition("on PATH\n")[2].replace(os.environ["UV_DEFAULT_INDEX"], "")

"""Tiny package indexes for the real uv. Their `torch` holds a version and nothing else."""

import contextlib
import functools
import hashlib
import http.server
import os
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

HERE = sys.version_info.minor
COMPANIONS = {"numpy": ["1.23.5", "1.26.4", "2.2.0"], "setuptools": ["69.5.1", "80.0.0"]}


def write_wheel(
    folder, name, version, minor=None, requires=(), source="", platform="any", data=None
):
    tag = f"cp3{minor}-none-{platform}" if minor else f"py3-none-{platform}"
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    files = {
        f"{name}/__init__.py": f"__version__ = {version!r}\n{source}\n",
        f"{info}/METADATA": "\n".join(metadata + [f"Requires-Dist: {r}" for r in requires]) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **(data or {}),
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return path


class Index:
    """A simple index in a folder."""

    def __init__(self, folder, *torch_versions, companions=True):
        self.folder = folder
        self.url = folder.as_uri()
        self._uploaded = {}
        folder.mkdir(parents=True, exist_ok=True)
        for version in torch_versions:
            self.add("torch", version)
        for name, versions in COMPANIONS.items() if companions else ():
            for version in versions:
                self.add(name, version, minor=None)

    def add(self, name, version, minor=HERE, uploaded="2020-01-01", **details):
        """With `uploaded=None` the index gives no upload time."""
        project = self.folder / name
        self._uploaded[write_wheel(project, name, version, minor, **details)] = uploaded
        (project / "index.html").write_text("\n".join(map(self._link, project.glob("*.whl"))))

    def _link(self, wheel):
        digest, day = hashlib.sha256(wheel.read_bytes()).hexdigest(), self._uploaded.get(wheel)
        uploaded = f' data-upload-time="{day}T00:00:00Z"' if day else ""
        return f'<a href="{wheel.name}#sha256={digest}"{uploaded}>{wheel.name}</a>'


def isolate(monkeypatch, folder, index=None):
    """Leaves uv no settings, cache, Python or index but the test's own."""
    for name in list(os.environ):
        if name.startswith(("UV_", "PIP_", "PROBE_MATRIX_")):
            monkeypatch.delenv(name)
    settings = {
        "PROBE_MATRIX_CACHE": folder / "cache",
        "PROBE_MATRIX_RECORD": folder / "record",
        "UV_CACHE_DIR": folder / "uv-cache",
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_PYTHON_INSTALL_DIR": folder / "uv-pythons",
        "UV_HTTP_RETRIES": "0",
        "PIP_CONFIG_FILE": os.devnull,
        "PYENV_ROOT": folder / "pyenv",
        "PATH": folder / "bin",
    }
    if index:
        settings["UV_DEFAULT_INDEX"] = index.url
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(folder)


def versions_in(python, *modules):
    code = f"for name in {modules!r}: print(__import__(name).__version__)"
    return subprocess.check_output([python, "-I", "-c", code], text=True).split()


def built(folder):
    """The builds of torch that have a folder in the cache, whole or not."""
    return sorted(path.name.split("-")[1] for path in Path(folder, "cache", "envs").glob("*"))


@contextlib.contextmanager
def served(folder, authorization=None, tls=None):
    """The folder on loopback, over HTTPS if `tls` is an SSL context; yields the host and port."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if authorization and self.headers["Authorization"] != authorization:
                return self.send_error(401)
            return super().send_head()

        def end_headers(self):
            # Or uv would go on answering from its cache after the server has stopped.
            self.send_header("Cache-Control", "no-cache")
            super().end_headers()

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=str(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

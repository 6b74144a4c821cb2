"""Chooses the package indexes: an environment's own first, then those of uv's or pip's settings."""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.certificates import certificate_variables
from probe_matrix.envs.requests import ProvisionError
from probe_matrix.envs.uv import without_credentials
from probe_matrix.envs.uvconfig import uv_settings

_BACKEND = re.compile(r"auto|cpu|xpu|cu[0-9]+|rocm[0-9.]+")
_INDEX_KEYS = ("index", "proxy-index", "index-url", "extra-index-url", "find-links", "no-index")
_UV_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_TRANSPORT = {
    "trusted-host": ("UV_INSECURE_HOST",),
    "client-cert": ("SSL_CLIENT_CERT",),
    "proxy": ("HTTPS_PROXY", "HTTP_PROXY"),
}
_PIP_OPTIONS = (
    "index-url",
    "extra-index-url",
    "find-links",
    "no-index",
    "trusted-host",
    "cert",
    "client-cert",
    "proxy",
)


@dataclass(frozen=True)
class UvOptions:
    """Options for uv. Indexes go in variables, as other users can read a command line."""

    arguments: tuple[str, ...] = ()
    variables: Mapping[str, str | None] = field(default_factory=dict)

    def plus(self, *arguments: str, **variables: str | None) -> UvOptions:
        return UvOptions((*self.arguments, *arguments), {**self.variables, **variables})


@dataclass(frozen=True)
class Indexes:
    torch: UvOptions  # Decides which builds of torch there are.
    packages: UvOptions  # Installs one of them, with everything else.
    name: str | None  # The environment's own index, without credentials.
    settings: str  # Changes when the user's settings might choose another build.
    transport: UvOptions  # Certificates and proxies alone, for downloading a Python.


def indexes_for(index: str | None) -> Indexes:
    pip, uv = pip_settings(), _uv_indexes()
    transport = _transport(pip)
    # If the user has configured indexes for uv, pip's indexes are ignored.
    user = transport if uv else _from_pip(pip, transport)
    backends = uv_settings("torch-backend")
    if index is None:
        places = uv or {key: value for key, value in pip.items() if key in _INDEX_KEYS}
        in_file = backends[0].value if backends else None
        settings = without_credentials(repr((places, os.environ.get("UV_TORCH_BACKEND", in_file))))
        return Indexes(user, user, None, settings, transport)
    if _BACKEND.fullmatch(index):
        backend = f"--torch-backend={index}"
        return Indexes(transport.plus(backend), user.plus(backend), index, "", transport)
    address = _address(index)
    if backends:
        raise ProvisionError(
            f"{backends[0]} makes uv take torch from PyTorch's index, and not from "
            f"{without_credentials(address)}; set UV_TORCH_BACKEND in its place, which gives way"
        )
    return _own_index(address, transport, user)


def _own_index(address: str, transport: UvOptions, user: UvOptions) -> Indexes:
    # PyTorch's indexes carry a few old versions of other packages, so uv must be free to go on
    # to the next index for those. torch itself is pinned to the build that this one lists.
    user = user.plus(UV_TORCH_BACKEND=None, UV_INDEX_STRATEGY="unsafe-first-match")
    alone = transport.plus(
        UV_TORCH_BACKEND=None, UV_FIND_LINKS=None, UV_INDEX_STRATEGY="first-index"
    )
    folder = local_path(address)
    if address.endswith(".html") or (folder and any(folder.glob("*.whl"))):
        links = f"--find-links={address}"
        torch, packages = alone.plus("--no-index", links), user.plus(links)
    else:
        others = user.variables.get("UV_INDEX") or os.environ.get("UV_INDEX", "")
        torch = alone.plus(UV_INDEX=address, UV_DEFAULT_INDEX=address, UV_EXTRA_INDEX_URL=None)
        packages = user.plus(UV_INDEX=f"{address} {others}".strip())
    return Indexes(torch, packages, without_credentials(address), "", transport)


def _address(index: str) -> str:
    if re.fullmatch(r"(?:https?|file)://\S+", index):
        return index.rstrip("/")
    if index.strip() and os.path.isdir(os.path.expanduser(index)):
        return _as_url(index)
    raise InputError(
        f"the index {without_credentials(index)!r} is not a URL, a folder, "
        "or a build such as cpu or cu126"
    )


def _transport(pip: Mapping[str, str]) -> UvOptions:
    translated = {
        variable: " ".join(pip[option].split())
        for option, variables in _TRANSPORT.items()
        for variable in variables
        if option in pip and not {variable, variable.lower()} & os.environ.keys()
    }
    return UvOptions(variables=translated | certificate_variables(pip.get("cert")))


def _from_pip(pip: Mapping[str, str], source: UvOptions) -> UvOptions:
    source = source.plus(*(f"--find-links={url}" for url in _reachable(pip.get("find-links", ""))))
    if pip.get("no-index", "").lower() in ("1", "y", "yes", "t", "true", "on"):
        return source.plus("--no-index")
    if "index-url" in pip:
        source = source.plus(UV_DEFAULT_INDEX=_as_url(pip["index-url"]))
    if extras := _reachable(pip.get("extra-index-url", "")):
        # pip takes the best version from all its indexes, where uv would stop at the first.
        strategy = os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")
        source = source.plus(UV_INDEX=" ".join(extras), UV_INDEX_STRATEGY=strategy)
    return source


def _reachable(places: str) -> list[str]:
    """The URLs without missing local folders, which pip skips but uv fails on."""
    urls = map(_as_url, places.split())
    return [url for url in urls if (path := local_path(url)) is None or path.exists()]


def _as_url(place: str) -> str:
    return place if "://" in place else Path(place).expanduser().resolve().as_uri()


def local_path(url: str) -> Path | None:
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None


def _uv_indexes() -> dict[str, Any]:
    """The index settings that uv will find by itself."""
    found: dict[str, Any] = {
        name: os.environ[name] for name in (*_UV_VARIABLES, "UV_FIND_LINKS") if os.environ.get(name)
    }
    for setting in uv_settings(*_INDEX_KEYS):
        if setting.value:
            found[str(setting)] = setting.value
    return found


def pip_settings() -> dict[str, str]:
    """The options of `pip install` that say where packages come from and how to get there."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError) as error:
            # The parser's own message quotes the line, which may hold a password.
            raise ProvisionError(f"cannot read pip's settings in {path}") from error
        for name, values in sections.items():
            if parser.has_section(name):
                values.update((key.replace("_", "-"), text) for key, text in parser.items(name))
    settings = sections["global"] | sections["install"]
    for option in _PIP_OPTIONS:
        if value := os.environ.get("PIP_" + option.upper().replace("-", "_")):
            settings[option] = value
    return {option: settings[option] for option in _PIP_OPTIONS if settings.get(option)}


def _pip_files() -> list[Path]:
    """pip's settings files in pip's order: a later file overrides an earlier one."""
    import platformdirs

    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    windows = sys.platform == "win32"
    name = "pip.ini" if windows else "pip.conf"
    folders = platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    if not windows:
        folders.append("/etc")
    if not (named and os.path.exists(named)):
        folders.append(os.path.expanduser("~/pip" if windows else "~/.pip"))
        if sys.platform == "darwin":
            folders.append(os.path.expanduser("~/.config/pip"))
        folders.append(platformdirs.user_config_dir("pip", appauthor=False, roaming=True))
    files = [Path(folder, name) for folder in [*folders, sys.prefix]]
    return [*files, Path(named)] if named else files

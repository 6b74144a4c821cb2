"""Making uv trust the certificates that pip trusts: the system's, and those of one named bundle."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from probe_matrix.envs.uvconfig import flag_variable, uv_settings

# uv 0.11 renamed the setting. Earlier ones ignore the new name; later ones accept both together.
_SYSTEM_VARIABLES = ("UV_SYSTEM_CERTS", "UV_NATIVE_TLS")
_SYSTEM_KEYS = ("system-certs", "native-tls")
_LINUX_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch, Alpine
    "/etc/pki/tls/certs/ca-bundle.crt",  # Red Hat
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora
    "/var/lib/ca-certificates/ca-bundle.pem",  # SUSE
)


def certificate_variables(pip_cert: str | None) -> dict[str, str]:
    """Variables for uv. None of them replaces or contradicts a setting that uv already has."""
    if os.environ.get("SSL_CERT_FILE"):
        return {}
    wants_system = _wants_system_certificates()
    system = next(filter(os.path.isfile, _LINUX_BUNDLES), None)
    # In pip, the variables win even over `--cert`.
    named = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or pip_cert
    variables = _bundle(named, None if wants_system is False else system) if named else {}
    # The setting replaces uv's built-in certificates, and a slim container has no others.
    if wants_system is None and (named or system or sys.platform != "linux"):
        variables |= dict.fromkeys(_SYSTEM_VARIABLES, "1")
    return {name: value for name, value in variables.items() if not os.environ.get(name)}


def _bundle(named: str, system: str | None) -> dict[str, str]:
    """Sets both variables: either one alone makes uv ignore the system's certificates."""
    path = os.path.abspath(os.path.expanduser(named))
    if os.path.isdir(path):
        return {"SSL_CERT_DIR": path} | ({"SSL_CERT_FILE": system} if system else {})
    return {"SSL_CERT_FILE": path} | ({"SSL_CERT_DIR": str(Path(system).parent)} if system else {})


def _wants_system_certificates() -> bool | None:
    """The user's own uv setting for using the system's certificates, or None if there is none."""
    stores = [os.environ.get("UV_TLS_CA_STORE"), *(it.value for it in uv_settings("tls-ca-store"))]
    if chosen := next(filter(None, stores), None):
        return "system" in str(chosen)
    in_files = [it.value for it in uv_settings(*_SYSTEM_KEYS)]
    choices = [*map(flag_variable, _SYSTEM_VARIABLES), *in_files]
    return next((bool(choice) for choice in choices if choice is not None), None)

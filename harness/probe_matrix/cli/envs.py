"""`probe-matrix envs`: lists the provisioned environments, and removes them."""

from __future__ import annotations

import argparse
import json
import sys
from datetime import datetime, timezone
from typing import Any

from packaging.version import Version

from probe_matrix.core.ranges import parse_range
from probe_matrix.core.usage_error import InputError
from probe_matrix.envs.cache import EnvFolder, cache_root, env_folders, folder_size
from probe_matrix.envs.requests import VersionForm, parse_version, split_versions
from probe_matrix.output.summaries import environments_summary, environments_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "versions",
        nargs="*",
        metavar="VERSION",
        help="only these releases: 1.8.1, 2.6, nightly, '<2.0' (default: all)",
    )
    parser.add_argument("--prune", action="store_true", help="remove them, unless they are in use")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    selected = _select(args.versions)
    entries = [_describe(env) for env in selected]
    if args.prune:
        for env, entry in zip(selected, entries, strict=True):
            entry["state"] = "removed" if env.remove() else "in use"
    if args.json:
        print(json.dumps({"folder": str(cache_root()), "environments": entries}, indent=2))
    elif not entries:
        print(f"no {'such ' if args.versions else ''}environments in {cache_root()}")
    else:
        print(environments_table(entries), environments_summary(entries, args.prune), sep="\n\n")
    kept = [entry["torch"] for entry in entries if args.prune and entry["state"] != "removed"]
    if kept:
        print(f"another run is using torch {', '.join(kept)}: not removed", file=sys.stderr)
    return 1 if kept else 0


def _select(texts: list[str]) -> list[EnvFolder]:
    found = sorted(env_folders(cache_root()), key=lambda env: (Version(env.build), env.digest))
    versions = [version for text in texts for version in split_versions(text)]
    if any(parse_version(version).form is VersionForm.LATEST for version in versions):
        raise InputError("`latest` changes with the index; name the release by its number")
    return [env for env in found if not versions or any(_means(v, env) for v in versions)]


def _means(version: str, env: EnvFolder) -> bool:
    return parse_range(version).covers(Version(env.build))


def _describe(env: EnvFolder) -> dict[str, Any]:
    manifest = env.manifest()
    idle = "ready" if manifest else "incomplete"
    used = datetime.fromtimestamp(env.last_used(), timezone.utc)
    return {
        "torch": env.build,
        "state": "in use" if env.busy() else idle,
        "python": manifest and manifest.python,
        "index": manifest and manifest.index,
        "packages": manifest.packages if manifest else [],
        "bytes": folder_size(env.folder),
        "last_used": manifest and used.isoformat(timespec="seconds"),
        "interpreter": str(env.python),
    }

"""`probe-matrix site`."""

from __future__ import annotations

import argparse
import os
import re
import sys
from datetime import datetime, timezone
from pathlib import Path

from probe_matrix.core.text import count, one_line
from probe_matrix.core.usage_error import InputError
from probe_matrix.output.folder import announces_regression
from probe_matrix.output.site.publish import INDEX, publish
from probe_matrix.output.site.sources import releases_named
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.record import Record


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "results",
        nargs="*",
        metavar="RESULTS",
        help="files, folders or recorded releases (default: every recorded release)",
    )
    add("-o", "--out", "--output", required=True, metavar="DIR", help="the folder to build it in")
    add("--url", default="", help="where it will be served, for the links in its feed")
    add(
        "--recipes",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="your own recipes, if the results were probed with them",
    )


def run(args: argparse.Namespace) -> int:
    if not args.out.strip():
        raise InputError("the name of the folder is empty")
    out, url, updated = Path(os.path.expanduser(args.out)), _base_url(args.url), _now()
    if announces_regression(out):
        raise InputError(
            f"{out / INDEX} reports the regressions of a run, and the site would replace it; "
            "choose another folder"
        )
    record = Record()
    releases = releases_named(args.results or map(record.path, record.releases()), _warn)
    shown, cells = publish(releases, out, load_recipes(args.recipes), url, updated)
    if not cells:
        empty = "the results hold no cell"
        _warn(empty if args.results else f"no release is recorded in {record.folder}")
    print(f"Wrote {out / INDEX}: {count(shown, 'release')}, {count(cells, 'cell')}")
    return 0


def _warn(text: str) -> None:
    print(f"probe-matrix: warning: {one_line(text)}", file=sys.stderr)


def _base_url(text: str) -> str:
    url = text.strip().removesuffix(INDEX)
    if url and not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", url, re.IGNORECASE):
        raise InputError(f"--url takes an address such as https://example.org/matrix/: {text!r}")
    return url and url.rstrip("/") + "/"


def _now() -> datetime:
    text = os.environ.get("SOURCE_DATE_EPOCH", "").strip()
    try:
        return (
            datetime.fromtimestamp(int(text), timezone.utc) if text else datetime.now(timezone.utc)
        )
    except (ValueError, OverflowError, OSError):
        raise InputError(f"SOURCE_DATE_EPOCH is not a time in seconds: {text!r}") from None

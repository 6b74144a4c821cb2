"""`probe-matrix explain [FILE]`."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from collections.abc import Iterator
from typing import IO

from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import release_named
from probe_matrix.diagnose.explain import MAX_LOOK_UPS, explain_log
from probe_matrix.errors.logs import BLOCK, MAX_DISTINCT, decode
from probe_matrix.output.explain import WIDTH, render

NOTHING_FOUND = (
    "No PyTorch dispatch error found in this text. explain reads errors that say that something "
    "is not supported, such as "
    "\"Could not run 'OP' with arguments from the 'KEY' backend\"."
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="default: standard input"
    )
    parser.add_argument("--torch", metavar="VERSION", help="the release that raised the error")
    parser.add_argument("--all", action="store_true", help="explain every error of a log in full")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    release = release_named(args.torch)
    diagnoses = explain_log(decode(_read(args.file)), release=release)
    if args.json:
        print(json.dumps({"errors": [each.to_json() for each in diagnoses]}, indent=2))
    elif diagnoses:
        print(render(diagnoses, min(shutil.get_terminal_size((WIDTH, 0)).columns, WIDTH), args.all))
    if not diagnoses:
        print(NOTHING_FOUND, file=sys.stderr if args.json else sys.stdout)
    if len(diagnoses) > MAX_LOOK_UPS:
        print(
            f"Only the first {MAX_LOOK_UPS} errors were looked up in the record. "
            "To learn whether another release mends a later one, explain it alone.",
            file=sys.stderr,
        )
    if len(diagnoses) >= MAX_DISTINCT:
        print(f"Only the first {MAX_DISTINCT:,} distinct errors are listed.", file=sys.stderr)
    return 0 if diagnoses else 1


def _read(name: str) -> Iterator[bytes]:
    try:
        if name != "-":
            with open(name, "rb") as file:
                yield from _blocks(file)
        elif sys.stdin is not None:
            if sys.stdin.isatty():
                keys = "Ctrl-Z and Enter" if os.name == "nt" else "Ctrl-D"
                print(f"Paste the error, then press {keys} on an empty line.", file=sys.stderr)
            yield from _blocks(sys.stdin.buffer)
    except OSError as error:
        if " " in name and explain_log([name]):
            raise InputError(
                "FILE must be a file name; give the error's text on standard input"
            ) from None
        raise InputError(f"cannot read {name}: {error.strerror}") from None


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    while block := file.read(BLOCK):
        yield block
        # At a terminal, another read would wait for a second Ctrl-D.
        if len(block) < BLOCK and file.isatty():
            return

"""Finds the subcommand, and turns the user's mistakes into one message and exit code 2.

A subcommand is a module here with `configure(parser)` and `run(args) -> int`. Only the one that
was asked for is imported, so that look-ups start at once.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from probe_matrix.core.own_version import VERSION
from probe_matrix.core.text import printable
from probe_matrix.core.usage_error import InputError, unknown

COMMANDS = {
    "explain": "diagnose a PyTorch error, a traceback or a whole log",
    "check": "run a script and list every call that cannot run",
    "show": "look up recorded support",
    "diff": "list the regressions and gains between two results or releases",
    "bisect": "find the first release in which a cell changed",
    "repro": "print a standalone script that makes a cell's call",
    "findings": "list the wrong results and crashes of a release, as Markdown",
    "merge": "join the results of shards and machines",
    "record": "probe releases into the record",
    "gpu": "probe every operator on a GPU, for merging into the record, or audit such a run",
    "site": "build the HTML support matrix",
    "envs": "list or remove provisioned environments",
}
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # The process is ours, and a look-up spends a tenth of it on finding garbage.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return code
    except InputError as error:
        print(f"probe-matrix: error: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes stdout again at exit, and would complain there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _run(argv: list[str]) -> int:
    if argv[:1] == ["--version"]:
        print(f"probe-matrix {VERSION}")
        return 0
    if argv and not argv[0].startswith("-") and argv[0] not in COMMANDS:
        raise unknown("command", argv[0], COMMANDS)
    parser = argparse.ArgumentParser(
        prog="probe-matrix",
        description="Which PyTorch operators run where. To probe them, run: pytest --probe-matrix",
    )
    parser.add_argument("--version", action="version", version=f"probe-matrix {VERSION}")
    commands = parser.add_subparsers(
        prog=parser.prog, title="commands", metavar="COMMAND", required=True
    )
    chosen = [name for name in argv[:1] if name in COMMANDS]
    for name in chosen or COMMANDS:
        command = commands.add_parser(name, help=COMMANDS[name], description=COMMANDS[name])
        if chosen:
            module = importlib.import_module(f"probe_matrix.cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    return int(args.run(args))

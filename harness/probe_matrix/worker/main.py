"""The worker's entry point: imports torch once, then answers requests, one JSON line each."""

from __future__ import annotations

import os
import sys

from probe_matrix.worker.startup import StartupError, load, private_streams, send, start_guardian


def main() -> None:
    scratch, lifeline, *imports = sys.argv[1:]
    requests, answers = private_streams()
    if lifeline:
        start_guardian(int(lifeline), scratch)
    try:
        load(imports)
    except StartupError as error:
        send(answers, {"error": str(error)})
        return
    from probe_matrix.worker.serving import serve

    try:
        serve(requests, answers, scratch, imports)
    except StartupError as error:
        send(answers, {"error": str(error)})
    os._exit(0)  # Unloading torch takes a noticeable time, and achieves nothing.

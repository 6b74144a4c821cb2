"""Times look-ups and comparisons in the record beside the last release, and measures its size.

Each figure is the CPU time of a whole process. The limits are shares of the last release's.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from side_by_side import Rivals

from probe_matrix.store.index import NAME as INDEX
from probe_matrix.store.record import Record

LOOKUP_SHARE = 0.5
DIFF_SHARE = 1.25  # It compares more than the last release did, and prints more.
RECORD_MEGABYTES = 32  # With its index.
# Both trees have these releases. The newest two are the largest, and the ends differ the most.
OLDEST, LAST_BUT_ONE, NEWEST = "1.4", "2.15", "2.16"
LOOKUPS = (
    ["aten::addmm"],
    ["+="],
    ["F.silu", "--json"],
    ["--key", "QuantizedCPU", "--status", "ok", "--torch", NEWEST],
)
DIFFS = ([LAST_BUT_ONE, NEWEST], [OLDEST, NEWEST], [OLDEST, NEWEST, "--json"])


def cases(command: str, options: Sequence[list[str]]) -> dict[str, list[str]]:
    return {" ".join([command, *each]): [command, *each] for each in options}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30, help="of a look-up; the least is shown")
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        rivals = Rivals(Path(folder))
        missed = [
            rivals.is_slower_than(LOOKUP_SHARE, cases("show", LOOKUPS), runs),
            rivals.is_slower_than(DIFF_SHARE, cases("diff", DIFFS), max(1, runs // 10)),
        ]
    record = Record()
    files = [*map(record.path, record.releases()), record.folder / INDEX]
    size = sum(path.stat().st_size for path in files) / 1e6
    print(f"{len(files) - 1} releases and their index: {size:.1f} MB (limit {RECORD_MEGABYTES}).")
    return int(size > RECORD_MEGABYTES or any(missed))


if __name__ == "__main__":
    sys.exit(main())

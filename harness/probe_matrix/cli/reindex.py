"""`python -m probe_matrix.cli.reindex`: stores what makes `show` and `explain` quick.

They give the same answers without it, so only the shipped data needs this, after a change.
"""

from __future__ import annotations

import argparse

from probe_matrix.core.locations import REPORTS
from probe_matrix.diagnose.kernels import store_kernels
from probe_matrix.diagnose.rulebook import store_rulebook
from probe_matrix.lookup.names import store_aliases
from probe_matrix.store.indexing import write_index
from probe_matrix.store.record import Record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["probes", "record"], help="what has changed")
    if parser.parse_args().data == "probes":
        store_aliases()
        store_rulebook()
        return
    record = Record()
    indexed = write_index(record)
    if record.folder == REPORTS:
        store_kernels(record)
    print(f"indexed {len(indexed)} of the {len(record.releases())} releases in {record.folder}")


if __name__ == "__main__":
    main()

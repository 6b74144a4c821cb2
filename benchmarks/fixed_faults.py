"""How many of the silent faults in fixed_faults.yaml the checks find in releases that had them.

A fault counts as found if a check of one of its calls is `wrong` in the old release, and does not
fail in the installed one. Read the messages too, since an operator may have had two faults. It
installs each release, which takes a few GB, and exits with 1 if fewer than half are found.
"""

import argparse
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import yaml
from tabulate import tabulate

from probe_matrix.core.cell import CellId, uses_engine
from probe_matrix.core.keys import key_named
from probe_matrix.envs.provision import provision
from probe_matrix.run.options import ProbeOptions
from probe_matrix.run.runner import Runner
from probe_matrix.spec.recipes import load_recipes

FAULTS = Path(__file__).with_name("fixed_faults.yaml")


def failed_checks(python, faults):
    """For each fault, by call and check."""
    options = ProbeOptions(isolation="batch", timeout=10, keeps_summaries=False)
    with closing(Runner(str(python), [], options)) as runner:
        build = runner.start(load_recipes().json)
        environment, found = build.environment, []
        for fault in faults:
            key, failed = key_named(fault["key"]), {}
            named = [op for op in build.schemas if op.partition("(")[0] in fault["ops"]]
            for op in named:
                engine = environment.default_engine if uses_engine(op, key) else None
                cell_id = CellId(environment.id, op, key.name, "cpu", fault["dtype"], engine)
                checks = runner.probe(cell_id).cell.failed_checks
                failed.update({(op, it.check): it for it in checks})
            found.append(failed)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scripts", action="store_true", help="also run each fault's own script")
    args = parser.parse_args()
    faults = yaml.safe_load(FAULTS.read_text(encoding="utf-8"))
    rows = []
    for release in dict.fromkeys(str(it["torch"]) for it in faults):
        python, own = provision(release), [it for it in faults if str(it["torch"]) == release]
        then, now = failed_checks(python, own), failed_checks(sys.executable, own)
        for fault, old, new in zip(own, then, now, strict=True):
            if args.scripts:
                ran = subprocess.run(
                    [python, "-c", fault["script"]], capture_output=True, text=True
                )
                if "AssertionError" not in ran.stderr:
                    sys.exit(f"The script of {fault['source']} shows no fault on {release}.")
            wrong = [(name, it) for name, it in old.items() if it.outcome == "wrong"]
            found = [
                f"{op} {it.check}/{it.trial}: {it.message}"
                for (op, _), it in wrong
                if (op, it.check) not in new
            ]
            rows.append((release, fault["ops"][0], found[0][:150] if found else "missed"))
    print(tabulate(rows, ["torch", "call", "found by"]))
    count = sum(row[-1] != "missed" for row in rows)
    print(f"\n{count} of {len(rows)} are found.")
    sys.exit(count < len(rows) / 2)


if __name__ == "__main__":
    main()

"""Whether the record's regressions between neighbouring releases are real, by their scripts.

It draws regressions of each kind in turn, from as many causes as it can. A regression is confirmed
if its script ends in both releases as the record says. In the earlier one it runs through, unless
the regression is that a call which raised now crashes. A CUDA script runs on the stand-in of the
dry run. No script can show what MPS and XPU declare, so those are left out. Each release is
installed once, and removed again.
"""

import argparse
import random
import sys
from collections import Counter, defaultdict
from itertools import chain, islice, pairwise, zip_longest
from typing import NamedTuple

from findings import Ending, ends_as_the_check, run_scripts
from tabulate import tabulate
from transform_scripts import SECONDS, ends_as_recorded

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.repro import repro_script
from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.compare.causes import cause_of
from probe_matrix.compare.comparison import CellDifference, compare
from probe_matrix.core.outcomes import CheckReason, Outcome
from probe_matrix.core.status import Fault, Status
from probe_matrix.core.versions import pick_releases
from probe_matrix.envs.build import ensure
from probe_matrix.envs.provision import discard, plan_all, say_nothing
from probe_matrix.envs.requests import EnvRequest
from probe_matrix.output.script import check_script
from probe_matrix.output.script.transformed import transform_script
from probe_matrix.spec.matrix import load_matrix
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.record import Record

RECIPES = load_recipes()
# A script for the lazy backend only prints the calls that ran on the CPU.
NO_FALLBACK = '\nassert not [name for name in counters if name.startswith("aten::")]\n'


class Trial(NamedTuple):
    loss: CellDifference
    script: str


def kind_of(loss):
    if loss.cell.device in ("mps", "xpu"):
        return None
    if loss.under:
        return "under a transform"
    if loss.cell.status is Status.ABSENT:
        return "a removal"
    if loss.cell.device == "cuda":
        return "in a dry run"
    if loss.check:
        is_wrong = loss.new_result.outcome is Outcome.WRONG
        return "a changed result" if is_wrong else "a check that raises or crashes"
    return "a call that no longer runs"


def in_turn(groups):
    return [it for it in chain.from_iterable(zip_longest(*groups)) if it is not None]


def drawn(losses, number, seed):
    by_kind = defaultdict(lambda: defaultdict(list))
    for loss in random.Random(seed).sample(losses, len(losses)):
        if kind_of(loss):
            by_kind[kind_of(loss)][loss.new_release, cause_of(loss)].append(loss)
    return list(islice(in_turn(in_turn(it.values()) for it in by_kind.values()), number))


def script_of(loss, record):
    """That of the failed check or transform, or else of the call that the earlier release ran."""
    release = loss.new_release if loss.under or loss.check else loss.old_release
    planner = CallPlanner(RECIPES, SchemaIndex(record.schemas(release)), release)
    if loss.under:
        return transform_script(planner, loss.cell, loss.new_under, ())
    if loss.check:
        return check_script(planner, loss.cell, loss.new_result)
    script = repro_script(planner, loss.old.op, loss.old.id.target, loss.old.variant)
    return script + NO_FALLBACK if falls_back(loss) else script


def falls_back(loss):
    return bool(loss.cell.fallback) and not loss.old.fallback


def shows_the_loss(loss, ending):
    cell = loss.cell
    if loss.under:
        return ends_as_recorded(loss.new_under, ending)
    if loss.check:
        hangs = loss.new_result.reason is CheckReason.HANG
        return ends_as_the_check(loss.new_result, ending, hangs)
    if cell.status is Status.ABSENT:
        return bool(ending.exception)
    if falls_back(loss):
        return ending.line == NO_FALLBACK.strip()
    if cell.fault:
        return ending.hung if cell.fault is Fault.HANG else bool(ending.signal or ending.exception)
    is_same_call = cell.variant == loss.old.variant and cell.exception
    return bool(ending.exception) and (
        not is_same_call or ending.start in " ".join(cell.message.split())
    )


def was_better(loss, ending):
    """The call ran through, or, if the loss is a new crash, it raised and the process lived."""
    old = loss.old
    if old.status is Status.OK or old.is_accepted or loss.cell.status is not Status.CRASH:
        return ending == Ending()
    return bool(ending.exception) and not (ending.signal or ending.hung)


def endings_in(release, trials):
    matrix = load_matrix("transforms" if any(it.loss.under for it in trials) else "record")
    request = load_matrix("record").with_packages(EnvRequest(release, for_record=True))
    (plan,), _ = plan_all([matrix.with_packages(request)], say_nothing)
    try:
        python, endings = ensure(plan, say_nothing, temporary=True), []
        for trial in trials:  # One by one, so that none inherits another's imports.
            is_dry = trial.loss.cell.device == "cuda"
            endings += run_scripts([trial.script], python, [SECONDS], in_dry_run=is_dry)
        return endings
    finally:
        discard(plan)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="how many to draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--releases", default=">=2.6")
    args = parser.parse_args()
    record = Record()
    releases = pick_releases([args.releases], record.releases())
    losses = []
    for old, new in pairwise(map(record.load, releases)):
        losses += compare(old, new, whole=False).regressions
    trials = [Trial(it, script_of(it, record)) for it in drawn(losses, args.count, args.seed)]
    missed = set()
    for release in releases:
        own = [it for it in trials if release in (it.loss.old_release, it.loss.new_release)]
        for trial, ending in zip(own, endings_in(release, own) if own else [], strict=True):
            loss = trial.loss
            agrees = was_better if release == loss.old_release else shows_the_loss
            if not agrees(loss, ending):
                missed.add(trial)
                where = f"{loss.cell.op} {loss.cell.id.target} {loss.check or loss.under or ''}"
                print(f"{loss.new_release}: {where}: {cause_of(loss)}; in {release} {ending}")
        sys.stdout.flush()
    found = Counter(kind_of(it) or "declared for MPS or XPU" for it in losses)
    chosen, wrong = (Counter(kind_of(it.loss) for it in own) for own in (trials, missed))
    rows = [
        [kind, total, chosen[kind], chosen[kind] - wrong[kind]] for kind, total in found.items()
    ]
    print(tabulate(sorted(rows), ["regression", "in the record", "drawn", "confirmed"]))
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()

"""How many faults the checks find when real CPU kernels are wrapped in them, one at a time.

It draws public overloads that have a CPU kernel of their own and run on float32. With `--private`
it draws from all, although the checks give a private one only the inputs that its callers do.

A fault is found if a check is `wrong`, `fails` or `crash` that is not so without it. It counts
wherever the schema lets it occur, even if no check meets its condition. It is left out only if a
check did meet that and the result stayed the same, as it does when `ones_like` ignores strides. An
ignored argument counts even then, since other inputs might have shown it.

It exits with 1 if fewer than 90% are found.
"""

import argparse
import json
import mmap
import os
import random
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import torch
from tabulate import tabulate

from probe_matrix.calls.planner import CallPlanner
from probe_matrix.calls.schema import SchemaIndex, parse_schema
from probe_matrix.checks.registry import ALL_CHECKS
from probe_matrix.core.cell import CellId, Target
from probe_matrix.run.options import ProbeOptions
from probe_matrix.run.runner import Runner
from probe_matrix.spec.recipes import load_recipes
from probe_matrix.store.record import Record

FAULTS = {
    "argument": "one argument ignored",
    "last": "a wrong last element",
    "long": "wrong only past 1,000 elements",
    "broadcast": "wrong only when broadcasting",
    "strides": "strides ignored",
    "2%": "off by 2%",
}
WAS_MET, HAS_CHANGED = 256, 257
# These change no value that the call returns.
INERT = (
    "sparse_grad",
    "check_errors",
    "assume_unique",
    "stable",
    "sorted",
    "non_blocking",
    "unsafe",
)
NEUTRAL = {"Scalar": 1, "float": 1.0, "bool": False}


def drawn(count, seed, with_private):
    release = torch.__version__.partition("+")[0]
    cells = Record().load(release, ["CPU"], ["float32"]).cells
    schemas = Record().schemas(release)
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    ran = [it.op for it in cells if it.status == "ok" and it.op.startswith("aten::")]
    ops = sorted(op for op in ran if has_kernel(op, "CPU"))
    planner = CallPlanner(load_recipes(), SchemaIndex(schemas), release)
    ops = [op for op in ops if with_private or not planner.check_rules(op, Target()).private]
    return {op: parse_schema(schemas[op]) for op in random.Random(seed).sample(ops, count)}


def argument_to_ignore(schema, chance):
    """Its name, and the value that the kernel takes in its place."""
    choices = []
    for it in schema.inputs:
        if it.name in INERT or it.type not in ("Tensor", "int", "str", *NEUTRAL):
            continue
        if it.has_default:
            default = it.default_value
            choices.append((it.name, list(default) if isinstance(default, tuple) else default))
        elif it.type in NEUTRAL and not it.is_list:
            choices.append((it.name, NEUTRAL[it.type]))
        elif it.name == "dim" and not it.is_list:
            choices.append((it.name, 0))
    return chance.choice(choices) if choices else None


def can_occur(fault, schema, ignored):
    tensors = sum(it.is_tensor for it in schema.inputs)
    name, _, overload = schema.op.removeprefix("aten::").partition(".")
    tags = getattr(getattr(torch.ops.aten, name), overload or "default").tags
    if fault == "argument":
        return ignored is not None
    if fault == "broadcast":
        return tensors > 1 and torch.Tag.pointwise in tags
    if fault == "strides":
        return schema.takes_tensor
    return any(it.is_tensor for it in schema.returns) or any(it.mutated for it in schema.arguments)


def failures(cell):
    return {(it.check, it.outcome, it.trial) for it in cell.failed_checks} | {cell.status}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--private", action="store_true")
    args = parser.parse_args()
    schemas, chance = drawn(args.count, args.seed, args.private), random.Random(args.seed)
    ignored = {op: argument_to_ignore(schema, chance) for op, schema in schemas.items()}
    counted, found, missed = Counter(), Counter(), {}
    with tempfile.NamedTemporaryFile() as file:
        file.write(bytes(HAS_CHANGED + 1) + json.dumps(ignored).encode())
        file.flush()
        state = mmap.mmap(file.fileno(), 0)
        path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
        os.environ.update(PROBE_FAULTS=file.name, PYTHONPATH=path)
        options = ProbeOptions(isolation="batch", checks=ALL_CHECKS, keeps_summaries=False)
        with closing(Runner(sys.executable, ["faulty_kernels"], options)) as runner:
            environment = runner.start(load_recipes().json).environment.id

            def probed(op, fault):
                state[: HAS_CHANGED + 1] = (fault and f"{op} {fault}").encode().ljust(258, b"\0")
                cell = runner.probe(CellId(environment, op, "CPU", "cpu", "float32", None)).cell
                return failures(cell), state[WAS_MET], state[HAS_CHANGED]

            for op, schema in schemas.items():
                without, _, _ = probed(op, "")
                if "ok" not in without:
                    sys.exit(f"{op} does not run in its wrapper.")
                for fault in FAULTS:
                    if not can_occur(fault, schema, ignored[op]) and fault != "broadcast":
                        continue
                    with_it, was_met, has_changed = probed(op, fault)
                    is_found = bool(with_it - without)
                    is_harmless = was_met and not has_changed and fault != "argument"
                    is_possible = has_changed or can_occur(fault, schema, ignored[op])
                    if is_found or (is_possible and not is_harmless):
                        counted[fault] += 1
                        found[fault] += is_found
                        if not is_found:
                            about = f"({ignored[op][0]})" if fault == "argument" else ""
                            why = "" if has_changed else "*"
                            missed.setdefault(fault, []).append(op[len("aten::") :] + about + why)

    for fault, ops in missed.items():
        print(f"Missed, {FAULTS[fault]}: {', '.join(sorted(ops))}\n")
    print("* No input of the checks made the fault change a result.\n")
    rows = [(FAULTS[it], found[it], counted[it]) for it in FAULTS]
    rows.append(("all", found.total(), counted.total()))
    print(tabulate([(*it, f"{it[1] / it[2]:.1%}") for it in rows], ["fault", "found", "of", ""]))
    sys.exit(found.total() < 0.9 * counted.total())


if __name__ == "__main__":
    main()

"""Holds the dry run against the CUDA dtypes of OpInfo, which PyTorch verifies on real GPUs.

    python benchmarks/dry_run.py [RESULTS...]

It does so twice: with the dry-run cells of RESULTS, by default the record of the installed release,
and with OpInfo's own samples, called on the stand-in. Calls without a verdict are left out. Exits
with 1 if under 97% agree, or if a call is refused that OpInfo lists and READ does not explain.
"""

import importlib
import os
import pickle
import sys
import warnings
from itertools import islice
from pathlib import Path

from probe_matrix.calls.schema import SchemaIndex
from probe_matrix.core.keys import key_named
from probe_matrix.core.status import Evidence, Status
from probe_matrix.core.verdict import Observation
from probe_matrix.errors.blame import trouble_of
from probe_matrix.store.files import read_results
from probe_matrix.store.record import Record
from probe_matrix.worker.dryrun import runtime

DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "uint8", "bool", "complex64")
DEVICE = "cuda:0"  # As PyTorch's tests name it. Some samples differ for "cuda".
MIN_AGREEMENT = 0.97
MAX_SAMPLES = 40
ACCEPTED = None  # Any other verdict is the text of an error.

# Why a call is refused although OpInfo lists its dtype, by the entry's name.
_ONLY_CPU = "it has no CUDA kernel; the entry is tested only on the CPU, whose list it inherits"
READ = {
    "sparse.mm.reduce": _ONLY_CPU,
    "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu": _ONLY_CPU,
}


def cell_verdicts(entries, runs):
    """The verdicts on the Python call of each entry's name, or on the overload that it binds."""
    cells = {
        (cell.op, cell.dtype): cell
        for results in runs
        for cell in results.cells
        if cell.key == "CUDA" and cell.evidence is Evidence.DRY_RUN
    }
    schemas = SchemaIndex(
        {op: it for run in runs for own in run.schemas.values() for op, it in own.items()}
    )
    verdicts = {}
    for entry in entries:
        names = [
            it for it in (f"torch.{entry.name}", f"torch.Tensor.{entry.name}") if it in schemas
        ]
        if entry.variant_test_name or not names:
            continue
        schema = schemas[names[0]]
        for dtype in DTYPES:
            cell = cells.get((schema.op, dtype))
            if cell is None and schema.is_binding:
                cell = cells.get((schema.like, dtype))
            if cell and cell.status is not Status.INCONCLUSIVE:
                verdicts[entry.full_name, dtype] = ACCEPTED if cell.is_accepted else cell.message
    return verdicts


def sample_verdicts(torch, stand_in, entry):
    """A dtype is accepted if some sample is accepted and none is rejected."""
    verdicts = {}
    for dtype in DTYPES:
        torch.manual_seed(0)
        try:
            samples = list(islice(entry.sample_inputs(DEVICE, getattr(torch, dtype)), MAX_SAMPLES))
        except Exception:
            continue
        for sample in samples:
            stand_in.reset()
            torch.ones(1, device="cuda")  # The sample's values are as unwritten as a result's.
            try:
                entry.op(sample.input, *sample.args, **sample.kwargs)
            except Exception as error:
                seen = Observation(called=True, exception=type(error).__name__, message=str(error))
                misled = stand_in.read_blindly() or stand_in.stuck_at(error)
                if not misled and not trouble_of(seen, key_named("CUDA")):
                    verdicts[entry.full_name, dtype] = str(error)
                    break
            else:
                verdicts[entry.full_name, dtype] = ACCEPTED
    return verdicts


def in_a_child(function, *arguments):
    """The function's dict, which is empty if it crashes."""
    reading, writing = os.pipe()
    if not os.fork():
        try:
            with open(writing, "wb") as pipe:
                pickle.dump(function(*arguments), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    os.wait()
    return pickle.loads(answer) if answer else {}


def report(title, verdicts, lists):
    """Prints the comparison, and returns whether it is good enough."""
    listed = {call for call in verdicts if call[1] in lists["cuda"][call[0]]}
    accepted = {call for call, verdict in verdicts.items() if verdict is ACCEPTED}
    wrong = listed ^ accepted
    unlike_cpu = {it for it in verdicts if (it in listed) != (it[1] in lists["cpu"][it[0]])}
    share = 1 - len(wrong) / len(verdicts)
    print(f"\n{title}: {len(verdicts) - len(wrong):,} of {len(verdicts):,} agree ({share:.1%})")
    print(f"  where CUDA's list is not the CPU's: {len(unlike_cpu - wrong)} of {len(unlike_cpu)}")
    print(f"  accepted, and not listed: {len(accepted - listed)}")
    for name, dtypes in by_entry(accepted - listed).items():
        print(f"    {name} ({', '.join(dtypes)})")
    print(f"  refused, and listed: {len(listed - accepted)}")
    for name, dtypes in by_entry(listed - accepted).items():
        error = verdicts[name, dtypes[0]].partition("\n")[0][:150]
        print(f"    {name} ({', '.join(dtypes)}): {error}\n      {READ.get(name, 'NOT READ')}")
    return share >= MIN_AGREEMENT and all(name in READ for name, _ in listed - accepted)


def by_entry(calls):
    found = {}
    for name, dtype in sorted(calls):
        found.setdefault(name, []).append(dtype)
    return found


def main():
    warnings.simplefilter("ignore")
    stand_in = runtime.load()
    torch = importlib.import_module("torch")
    torch.set_num_threads(1)
    # The lists depend on the card, so they are read with the stand-in's H100 in place.
    entries = importlib.import_module("torch.testing._internal.common_methods_invocations").op_db
    lists = {
        device: {
            entry.full_name: {str(it)[len("torch.") :] for it in entry.supported_dtypes(device)}
            for entry in entries
        }
        for device in ("cpu", "cuda")
    }
    runs = [read_results(Path(path)) for path in sys.argv[1:]]
    runs = runs or [Record().load(torch.__version__.partition("+")[0])]
    is_good = report("Our cells", cell_verdicts(entries, runs), lists)
    torch.cuda._is_in_bad_fork = lambda: False  # Unlike a driver, the stand-in survives a fork.
    verdicts = {}
    for entry in entries:
        verdicts.update(in_a_child(sample_verdicts, torch, stand_in, entry))
    return 0 if report("OpInfo's samples", verdicts, lists) and is_good else 1


if __name__ == "__main__":
    sys.exit(main())

"""How many calls that look clean on SparseCPU and Jagged fail on one of OpInfo's samples.

A cell is clean if it is `ok`, a check has passed, and none has found a fault. Every float32 sample
of its OpInfo entry is tried, and not only the few that probes/samples.json has. The input, and each
tensor of the same shape, gets the key. A sample fails if the call then raises, dies or differs from
the dense call.

It exits with 1 if more than a tenth of the clean cells of a key fail.
"""

import argparse
import logging
import os
import sys
import warnings

import torch
from tabulate import tabulate
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from probe_matrix.checks.toolkit.dense import plain
from probe_matrix.store.files import read_results


def jagged(x, offsets):
    own = offsets.setdefault(x.shape[:2], torch.arange(len(x) + 1) * x.shape[1])
    lengths = {"min_seqlen": x.shape[1], "max_seqlen": x.shape[1]}
    return torch.nested.nested_tensor_from_jagged(x.flatten(0, 1), own, **lengths)


# How to convert a tensor, and how many dimensions it needs.
KEYS = {"SparseCPU": (lambda x, _: x.to_sparse(), 0), "Jagged": (jagged, 2)}


def failure(entry, sample, key):
    """What goes wrong, if the sample can be such a tensor."""
    convert, least_rank = KEYS[key]
    first, offsets = tree_leaves(sample.input)[:1], {}
    if not first or not torch.is_tensor(first[0]) or first[0].dim() < least_rank:
        return None

    def converted(x):
        is_like_input = (x.shape, x.dtype) == (first[0].shape, torch.float32)
        return convert(x, offsets) if is_like_input else x

    def called(arguments):
        torch.manual_seed(0)
        return entry.op(arguments[0], *arguments[1], **arguments[2])

    dense = sample.input, sample.args, sample.kwargs
    try:
        expected = called(tree_map_only(torch.Tensor, torch.clone, dense))
        on_key = tree_map_only(torch.Tensor, converted, dense)
    except Exception:
        return None
    try:
        actual = tree_map_only(torch.Tensor, plain, called(on_key))
        if torch.Tag.nondeterministic_seeded not in tags_of(entry) and "empty" not in entry.name:
            expected = tree_map_only(torch.Tensor, plain, expected)
            actual, expected = tree_leaves(actual), tree_leaves(expected)
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
    except Exception as error:
        return f"{list(first[0].shape)}: {' '.join(str(error).split())[:110]}"
    return None


def tags_of(entry):
    packet = getattr(torch.ops.aten, entry.name.rpartition(".")[2], None)
    return [
        it for name in (packet.overloads() if packet else ()) for it in getattr(packet, name).tags
    ]


def first_failure(entries, key):
    """In a process of its own, since a kernel may crash."""
    reading, writing = os.pipe()
    if not os.fork():
        samples = ((it, one) for it in entries for one in it.sample_inputs("cpu", torch.float32))
        found = next(filter(None, (failure(*it, key) for it in samples)), "")
        os.write(writing, found.encode())
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        found = pipe.read()
    return "it died" if os.wait()[1] else found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", default=torch.__version__.partition("+")[0])
    cells = read_results(parser.parse_args().results).cells
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    entries = {}
    for entry in op_db:
        if torch.float32 in entry.supported_dtypes("cpu") and not entry.variant_test_name:
            entries.setdefault(f"torch.{entry.name}", []).append(entry)
    rows = []
    for key in KEYS:
        ran = [it for it in cells if (it.key, it.dtype, it.status) == (key, "float32", "ok")]
        clean = [it for it in ran if it.op in entries and not it.faults]
        clean = [it.op for it in clean if any(each.outcome == "passed" for each in it.checks)]
        if not clean:
            sys.exit(f"No call is clean on {key}, so these results were not made for that.")
        failures = {op: first_failure(entries[op], key) for op in clean}
        failed = [f"{op} on {key}, {found}" for op, found in failures.items() if found]
        print(*failed, sep="\n")
        rows.append((key, len(failed), len(clean), f"{len(failed) / len(clean):.1%}"))
    print("", tabulate(rows, ["key", "fail", "of those clean", ""]), sep="\n")
    sys.exit(any(failed > clean / 10 for _, failed, clean, _ in rows))


if __name__ == "__main__":
    main()

"""Models that were saved in format 1 still load, and new ones name only the stored format."""

import dataclasses
import io
import json
import pickle
import pickletools
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from torch.ao import quantization

from probe_matrix import mend
from probe_matrix.mending.entries import Repair
from probe_matrix.mending.repairs import Fold, Repairs, Site
from support.mending import (
    Recurrent,
    Untraceable,
    convert,
    encoder,
    images,
    prepare,
    resnet,
    sequences,
)
from support.runs import Project

pytestmark = pytest.mark.filterwarnings("ignore")
FORMAT1 = Path(__file__).with_name("format1")
SAVED = ["fx", "eager", "dynamic", "torchao", "converted", "converted-attention", "not-quantized"]
# Users' files hold these names, so this list may only grow.
STORED_FORMAT = {
    f"probe_matrix.mending.saved {name}"
    for name in [
        "Mended",
        "FoldedNorm",
        "QuantizedAttention",
        "ObservedAttention",
        "complete_layers",
        "nothing_to_flatten",
        "read_packed_tensor",
        "read_repairs",
        "read_report",
    ]
}


def our_names_in(file):
    """What of ours a file of `torch.save` names: as a global, or in a text such as FX's code."""
    with zipfile.ZipFile(file) as archive:
        (name,) = [each for each in archive.namelist() if each.endswith("/data.pkl")]
        arguments = [argument for _, argument, _ in pickletools.genops(archive.read(name))]
    texts = "\n".join(each for each in arguments if isinstance(each, str))
    return set(re.findall(r"probe_matrix\.[\w.]+(?: \w+)?", texts))


def use_in_a_new_interpreter(loader):
    run = subprocess.run(
        [sys.executable, "use.py", loader],
        cwd=FORMAT1,
        env=Project(FORMAT1).env,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.fixture(scope="module")
def used():
    return use_in_a_new_interpreter("torch")


def assert_as_it_was_saved(found, name):
    expected = torch.load(FORMAT1 / "expected.pt")[name]
    for form, output in found["outputs"].items():
        # Processors differ in the last bits of a float. A quantized step is 100 times this or more.
        difference = (torch.tensor(output) - expected["output"]).abs().max()
        assert difference < 1e-5, form
    for report in found["reports"]:
        assert report.items() >= expected["report"].items()
    assert found["text"] == expected["text"]
    assert found["keys"] == expected["keys"]


@pytest.mark.parametrize("name", SAVED)
def test_a_model_of_format_1_gives_the_same_numbers_and_report(name, used):
    assert_as_it_was_saved(used[name], name)


def test_plain_pickle_loads_format_1_and_so_does_load_state_dict():
    assert_as_it_was_saved(use_in_a_new_interpreter("pickle")["eager"], "eager")


def test_the_files_of_format_1_use_every_name_that_is_kept_for_them():
    from probe_matrix import check

    names = set().union(*(our_names_in(FORMAT1 / f"{name}.pt") for name in SAVED))
    kept = {name for name, value in vars(check).items() if callable(value)}
    assert {name.split()[1] for name in names} == kept


def test_a_model_of_format_1_is_saved_again_in_the_present_format(used):
    files = [io.BytesIO(bytes.fromhex(each["again"])) for each in used.values()]
    assert set().union(*map(our_names_in, files)) == STORED_FORMAT


def test_a_new_model_names_nothing_of_ours_outside_the_stored_format():
    data, rows = images(), sequences()
    transformer = quantization.QuantWrapper(encoder()).eval()
    models = [
        mend(resnet(), data, route="fx"),
        mend(resnet(), data, route="eager"),
        mend(Recurrent(), rows, route="dynamic"),
        mend(Recurrent(), rows, route="torchao"),
        mend(prepare(transformer), rows, route="repair"),
        mend(prepare(transformer), rows, route="dynamic"),
        mend(convert(Untraceable(), rows), rows),
    ]
    file = io.BytesIO()
    torch.save([(model, model.mend_report, model.state_dict()) for model in models], file)
    assert our_names_in(file) == STORED_FORMAT


def test_every_field_of_the_repairs_and_the_report_is_saved_with_its_type():
    site = Site(Repair.EQUIVALENT, "add", relu=True, qparams={"conv": (1 / 3, 7)})
    repairs = Repairs(
        sites={"sum": site, "view": Site(None)},
        repaired={"add", "silu"},
        folds={"conv": Fold("norm", True), "head": Fold(None, True)},
        narrowed={"head"},
        wrong={"act quantized::prelu"},
        float_dtype=True,
    )
    assert all(getattr(repairs, field.name) for field in dataclasses.fields(repairs))
    model = resnet()
    model[0].qconfig = None
    report = mend(model.train(), images(), route="eager", min_sqnr=-float("inf")).mend_report
    assert all([report.routes, report.changes, report.float_layers, report.edits, report.notes])
    for value in (repairs, report):
        loaded = pickle.loads(pickle.dumps(value))
        assert loaded == value
    # An enum equals its string, and so needs a closer look.
    assert repr(dataclasses.astuple(loaded)) == repr(dataclasses.astuple(report))
    assert repr(pickle.loads(pickle.dumps(repairs)).sites) == repr(repairs.sites)

"""Models that earlier releases saved still load. New ones name at most the stored format."""

import copy
import dataclasses
import functools
import io
import json
import os
import pickle
import pickletools
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.ao import quantization

from probe_matrix import MendReport, mend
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
from support.runs import ROOT, Project

pytestmark = pytest.mark.filterwarnings("ignore")
FORMAT1, FORMAT2 = Path(__file__).with_name("format1"), Path(__file__).with_name("format2")
SAVED = ["fx", "eager", "dynamic", "torchao", "converted", "converted-attention", "not-quantized"]
SAVED_IN = {FORMAT1: SAVED, FORMAT2: [*SAVED, "repair", "cast"]}
FORMAT2_NAMES = {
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
# Users' files hold these names, so this set may only grow.
STORED_FORMAT = {*FORMAT2_NAMES}


def our_names_in(file):
    """What of ours a file of `torch.save` names: as a global, or in a text such as FX's code."""
    with zipfile.ZipFile(file) as archive:
        (name,) = [each for each in archive.namelist() if each.endswith("/data.pkl")]
        arguments = [argument for _, argument, _ in pickletools.genops(archive.read(name))]
    texts = "\n".join(each for each in arguments if isinstance(each, str))
    return set(re.findall(r"probe_matrix\.[\w.]+(?: \w+)?", texts))


@functools.cache
def use_in_a_new_interpreter(folder, loader="torch"):
    run = subprocess.run(
        [sys.executable, FORMAT1 / "use.py", loader],
        cwd=folder,
        env=Project(folder).env,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def has_all_of(found, expected):
    """A report and its entries may have gained fields."""
    if isinstance(expected, dict):
        return all(name in found and has_all_of(found[name], expected[name]) for name in expected)
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(has_all_of, found, expected))
    return found == expected


def assert_as_it_was_saved(found, folder, name):
    expected = torch.load(folder / "expected.pt")[name]
    for form, output in found["outputs"].items():
        # Processors differ in the last bits of a float. A quantized step is 100 times this or more.
        difference = (torch.tensor(output) - expected["output"]).abs().max()
        assert difference < 1e-5, form
    for report in found["reports"]:
        assert has_all_of(report, expected["report"])
    # The wording of a report may change, and its measurements may not.
    for figure in re.findall(r"\d[\d.]* (?:ms|kB|dB)", expected["text"]):
        assert figure in " ".join(found["text"].split())
    assert found["keys"] == expected["keys"]


@pytest.mark.parametrize(
    ("folder", "name"),
    [(folder, name) for folder, names in SAVED_IN.items() for name in names],
    ids=lambda value: Path(value).name,
)
def test_a_model_of_an_earlier_release_gives_the_same_numbers_and_report(folder, name):
    assert_as_it_was_saved(use_in_a_new_interpreter(folder)[name], folder, name)


def test_plain_pickle_loads_format_1_and_so_does_load_state_dict():
    assert_as_it_was_saved(use_in_a_new_interpreter(FORMAT1, "pickle")["eager"], FORMAT1, "eager")


def test_plain_pickle_loads_format_2_and_so_does_load_state_dict():
    assert_as_it_was_saved(use_in_a_new_interpreter(FORMAT2, "pickle")["eager"], FORMAT2, "eager")


def test_the_files_of_format_1_use_every_name_that_is_kept_for_them():
    from probe_matrix import check

    names = set().union(*(our_names_in(FORMAT1 / f"{name}.pt") for name in SAVED))
    kept = {name for name, value in vars(check).items() if callable(value)}
    assert {name.split()[1] for name in names} == kept


def test_the_files_of_format_2_use_every_name_that_is_kept_for_them():
    names = set().union(*(our_names_in(FORMAT2 / f"{name}.pt") for name in SAVED_IN[FORMAT2]))
    assert names == FORMAT2_NAMES


@pytest.mark.parametrize("folder", SAVED_IN, ids=lambda folder: folder.name)
def test_a_model_of_an_earlier_release_is_saved_again_in_the_present_format(folder):
    used = use_in_a_new_interpreter(folder)
    files = [io.BytesIO(bytes.fromhex(each["again"])) for each in used.values()]
    assert FORMAT2_NAMES <= set().union(*map(our_names_in, files)) <= STORED_FORMAT


def test_a_new_model_names_nothing_of_ours_outside_the_stored_format():
    data, rows = images(), sequences()
    transformer = quantization.QuantWrapper(encoder()).eval()
    models = [
        mend(resnet(), data, route="fx"),
        mend(resnet(), data, route="eager"),
        mend(Recurrent().bfloat16(), rows, route="dynamic"),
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
        may_saturate={"conv narrow"},
        float_dtype=True,
        float_state=True,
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


# Plain results.

PLAIN = {
    "fx": lambda: mend(resnet(), images(), route="fx"),
    "dynamic": lambda: mend(Recurrent(), sequences(), route="dynamic"),
    "torchao": lambda: mend(Recurrent(), sequences(), route="torchao"),
    "converted": lambda: mend(convert(convolution(), images()), images()),
    "with a graph inside": lambda: mend(nn.Sequential(PLAIN["fx"]()), images()),
    "not-quantized": lambda: mend(nn.Sequential(nn.Tanh()), images()),
}
LOADS_WITHOUT_US = """
import io, sys, torch
sys.modules["probe_matrix"] = None
torch.set_num_threads(int(sys.argv[1]))
for model, x, y, text, fields in torch.load("plain.pt", weights_only=False):
    for _ in range(3):
        report = model.mend_report
        assert torch.allclose(model(x), y, atol=1e-5), (model(x) - y, text)
        assert not any(layer.training for layer in model.modules())
        assert (str(report), report.to_json()) == (text, fields)
        assert set(vars(report)) >= set(fields)
        assert (report.ok, report.route) == (fields["ok"], fields["route"])
        assert [vars(each) for each in report.shipping] == fields["shipping"]
        file = io.BytesIO()
        torch.save(model, file)
        file.seek(0)
        model = torch.load(file, weights_only=False)
"""


def convolution():
    return quantization.QuantWrapper(nn.Conv2d(4, 4, 1))


def input_of(name):
    if name in ("dynamic", "torchao"):
        return sequences(1, batch=3, seed=1)[0]
    return images(1, batch=3, seed=1)[0]


@pytest.fixture(scope="module")
def plain():
    torch.manual_seed(0)
    return {name: make() for name, make in PLAIN.items()}


def test_a_plain_result_and_its_copy_load_and_save_again_without_us(plain, tmp_path):
    saved = []
    for name, result in plain.items():
        x, report = input_of(name), result.mend_report
        for model in (result, copy.deepcopy(copy.deepcopy(result))):
            saved.append((model, x, result(x), str(report), report.to_json()))
    torch.save(saved, tmp_path / "plain.pt")
    content = (tmp_path / "plain.pt").read_bytes()
    assert b"probe_matrix" not in content
    run = subprocess.run(
        [sys.executable, "-c", LOADS_WITHOUT_US, str(torch.get_num_threads())],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("name", PLAIN)
def test_the_report_of_a_plain_result_is_copied_and_equals_the_loaded_one(plain, name):
    report = plain[name].mend_report
    copied = copy.deepcopy(plain[name]).mend_report
    assert isinstance(report, MendReport)
    assert isinstance(copied, MendReport)
    loaded = pickle.loads(pickle.dumps(report))
    assert copied == report == loaded == report
    assert loaded != dataclasses.replace(report, notes=("Another report.",))
    assert (loaded.headline, loaded.notes) == (report.headline, report.notes)


def test_a_copy_of_a_plain_result_saves_its_own_convolutions(plain):
    twin = copy.deepcopy(plain["converted"])
    twin.module.scale *= 2
    file = io.BytesIO()
    torch.save(twin, file)
    file.seek(0)
    loaded = torch.load(file, weights_only=False)
    x = input_of("converted")
    assert torch.equal(loaded(x), twin(x))
    assert not torch.equal(loaded(x), plain["converted"](x))
    assert torch.equal(copy.deepcopy(loaded)(x), twin(x))


def test_a_plain_result_is_saved_after_something_else_was_compiled(plain):
    torch.compile(nn.Tanh(), backend="eager")(torch.ones(2))  # It replaces methods of `nn.Module`.
    x = input_of("fx")
    for result in (plain["fx"], PLAIN["fx"]()):
        file = io.BytesIO()
        torch.save(result, file)
        file.seek(0)
        assert torch.equal(torch.load(file, weights_only=False)(x), result(x))


def test_a_result_that_is_one_convolution_is_saved():
    converted = convert(convolution(), images())
    result = mend(converted.module, [converted.quant(x) for x in images()])
    assert result.mend_report.shipping[0].works

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from probe_matrix.core.usage_error import InputError
from probe_matrix.plugin.baseline import Baseline
from probe_matrix.store.files import read_results, write_results
from probe_matrix.store.record import Record
from support.results import cell, checks, command, results

OLD = results("2.6.0", cell("aten::a"), cell("aten::b"), patterns=["aten::*"])
BROKEN = results("2.7.1", cell("aten::a", "refused"), cell("aten::b"), patterns=["aten::*"])
OUT = Path("out")


@pytest.fixture(autouse=True)
def folder(pytester, monkeypatch):
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(pytester.path / "record"))
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    write_results(OLD, Path("old.json"))


def failures(baseline, run):
    return [baseline.regression(each, run.environments[0]) for each in run.cells]


def test_the_item_that_regressed_fails_and_reports_name_no_folder():
    baseline = Baseline(Path("old.json").resolve())
    assert failures(baseline, BROKEN) == [
        "regression from old.json: ok in torch 2.6.0, refused in torch 2.7.1; aten::a is refused",
        None,
    ]
    assert baseline.finish(BROKEN, OUT).failed
    assert sorted(path.name for path in OUT.iterdir()) == ["diff.json", "diff.md", "diff.xml"]
    assert json.loads((OUT / "diff.json").read_text())["old"] == "old.json"


def checked(**outcomes):
    return results("2.6.0", cell("aten::a", checks=checks(**outcomes)))


def test_the_item_fails_for_each_check_that_regressed_and_is_not_accepted():
    write_results(checked(values="passed", backward="passed", empty="passed"), Path("old.json"))
    Path("ok.yaml").write_text("- {op: a, check: empty, reason: never empty}")
    baseline = Baseline("old.json", accepted=Path("ok.yaml"))
    run = checked(values="passed", backward="wrong: off by 2", empty="crash")
    assert failures(baseline, run)[0].splitlines() == [
        "regression from old.json: check backward passed in torch 2.6.0, wrong in torch 2.6.0; "
        "aten::a gives a wrong gradient",
        "  wrong: off by 2",
        "  repro: probe-matrix repro aten::a --key CPU --dtype float32 --check backward",
    ]
    assert baseline.finish(run, OUT).failed
    assert failures(baseline, checked(empty="crash")) == [None]


def test_an_update_without_checks_leaves_them_in_the_baseline():
    write_results(checked(values="passed"), Path("old.json"))
    outcome = Baseline("old.json", update=True).finish(checked(), OUT)
    assert outcome.lines[-1] == "Wrote the baseline old.json: 1 cell."
    assert Baseline("old.json").finish(checked(values="wrong"), OUT).failed


def test_an_accepted_regression_fails_nothing():
    Path("ok.yaml").write_text("- {op: a, reason: unused}\n- {op: z, reason: stale}")
    baseline = Baseline("old.json", accepted=Path("ok.yaml").resolve())
    assert failures(baseline, BROKEN) == [None, None]
    outcome = baseline.finish(BROKEN, OUT)
    assert not outcome.failed
    assert "ok.yaml:2: this entry matches no regression." in outcome.lines


def test_no_cell_in_common_fails_and_leaves_no_earlier_all_clear():
    assert not Baseline("old.json").finish(OLD, OUT).failed
    outcome = Baseline("old.json").finish(results("2.6.0", cell("aten::other")), OUT)
    assert (outcome.failed, outcome.misuse) == (True, True)
    assert "old.json" in outcome.lines[0]
    assert not list(OUT.iterdir())


def test_a_recorded_release_is_a_baseline_but_is_never_rewritten():
    path = Record().store(OLD)
    assert Baseline("2.6").finish(BROKEN, OUT).failed
    for source in ("2.6", path):
        with pytest.raises(InputError, match="probe-matrix record"):
            Baseline(source, update=True)


def test_a_missing_baseline_is_an_error_unless_it_is_to_be_written():
    with pytest.raises(InputError, match=r"cannot read new\.json.*--probe-update"):
        Baseline("new.json")
    assert not Baseline("new.json", update=True).finish(OLD, OUT).failed
    assert read_results("new.json") == OLD


def test_an_update_lists_regressions_and_fails_none():
    baseline = Baseline("old.json", update=True)
    assert failures(baseline, BROKEN) == [None, None]
    outcome = baseline.finish(BROKEN, OUT)
    assert not outcome.failed
    assert "    aten::a [CPU: float32] ok -> refused" in outcome.lines
    assert read_results("old.json").cells == [*OLD.cells, *BROKEN.cells]
    assert outcome.lines[-2:] == [
        "Wrote the baseline old.json: 4 cells, of which 2 were kept from before.",
        "  2 cells of torch 2.6.0, Python 3.11.7, linux-x86_64, no GPU",
    ]
    assert not Baseline("old.json").finish(BROKEN, OUT).failed


def test_an_update_adds_cells_that_the_baseline_knew_nothing_of():
    Baseline("old.json", update=True).finish(results("2.6.0", cell("my::op")), OUT)
    assert [each.op for each in read_results("old.json").cells] == ["aten::a", "aten::b", "my::op"]


def test_an_update_overwrites_no_foreign_file_and_an_empty_run_erases_nothing():
    Path("package.json").write_text("{}")
    with pytest.raises(InputError, match="not a results file"):
        Baseline("package.json", update=True)
    Baseline("old.json", update=True).finish(results("2.7.1", patterns=["aten::*"]), OUT)
    assert read_results("old.json") == OLD


LIBRARY = """
import os
import torch

library = torch.library.Library("shop", "DEF")

def define(name, kernel, key="CPU"):
    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, kernel, key)

upgraded = "SHOP_UPGRADED" in os.environ
define("steady", torch.clone)
define("inner", torch.clone, "SparseCPU" if upgraded else "CPU")
define("outer", lambda x: torch.ops.shop.inner(x))
define("dies", (lambda x: os.abort()) if upgraded else torch.clone)
if not upgraded:
    define("removed", torch.clone)
"""


def test_a_real_library_is_held_against_its_baseline(pytester, monkeypatch):
    def run(ops, *more):
        options = "--probe-import=shop", "--probe-key=CPU", "--probe-baseline=shop.json"
        return pytester.runpytest_subprocess("--probe-matrix", f"--probe-op={ops}", *options, *more)

    def stored():
        return {each.op: each.status for each in read_results("shop.json").cells}

    pytester.makepyfile(shop=LIBRARY)
    assert run("shop::*", "--probe-update").ret == 0
    before = stored()
    assert list(before.values()) == ["ok"] * 5

    monkeypatch.setenv("SHOP_UPGRADED", "1")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    upgraded = run("shop::*")
    upgraded.assert_outcomes(passed=1, failed=3)
    assert upgraded.ret == 1
    assert sum(line.startswith("::error title=") for line in upgraded.outlines) == 3
    alerts = json.loads(Path("probe-report/diff.json").read_text())["alerts"]
    assert [(alert["cause"], alert["ops"]) for alert in alerts] == [
        ("shop::dies crashes with SIGABRT", ["shop::dies"]),
        ("no kernel for shop::inner", ["shop::inner", "shop::outer"]),
        ("shop::removed was removed", ["shop::removed"]),
    ]

    only_vanished = run("shop::[sr]*")
    only_vanished.assert_outcomes(passed=1)
    assert only_vanished.ret == 1

    assert run("shop::inner", "--probe-update").ret == 0
    assert stored() == before | {"shop::inner": "no-kernel"}


def test_a_real_check_that_passed_in_the_baseline_fails_the_run(pytester, capsys):
    def run(*more):
        options = "--probe-op=aten::flip", "--probe-key=QuantizedCPU", "--probe-dtype=quint8"
        return pytester.runpytest_subprocess(
            "--probe-matrix", *options, "--probe-baseline=flip.json", *more
        )

    assert run("--probe-update").ret == 0
    real = read_results("flip.json")
    [flip] = real.cells
    assert flip.check("per-channel").outcome == "fails"
    earlier = flip._replace(checks=checks(values="passed", per_channel="passed"))
    write_results(replace(real, cells=[earlier]), Path("flip.json"))

    assert run("--probe-checks=values", "--probe-update").ret == 0
    run().assert_outcomes(failed=1)
    [lost] = json.loads(Path("probe-report/diff.json").read_text())["regressions"]
    assert (lost["check"], lost["outcome"]) == ("per-channel", "fails")
    capsys.readouterr()
    code, script, _ = command(capsys, *shlex.split(lost["repro"])[1:])
    assert code == 0
    assert "quantize_per_channel" in script


def test_a_dry_run_against_a_derived_baseline_and_back(project):
    cells = "--probe-op=linalg_qr,q_scale", "--probe-key=CUDA", "--probe-dtype=float32,bfloat16"
    options = *cells, "--probe-baseline=base.json"
    assert project.probe(*options, "--probe-derive", "--probe-update").code == 0
    first = project.probe(*options, "--probe-update")
    if first.cell("aten::linalg_qr", "CUDA", dtype="float32")["status"] == "ok":
        pytest.skip("this machine has a GPU")
    assert "no regressions, 0 gains, 2 changes" in first.output
    derived = project.probe(*options, "--probe-derive", "--probe-update")
    assert "dry run in base.json, but only derived in this run: 4 cells" in derived.output
    kept = read_results(project.folder / "base.json")
    assert {it.evidence for it in kept.cells} == {"dry-run"}

    # As if the baseline's release had accepted bfloat16 too.
    [accepted] = [it for it in kept.cells if it.is_accepted]
    others = [it for it in kept.cells if it.status != "refused"]
    cells = [*others, accepted._replace(dtype="bfloat16")]
    write_results(replace(kept, cells=cells), project.folder / "base.json")
    second = project.probe(*options)
    assert second.code == 1
    assert "[CUDA: bfloat16] accepted (dry-run) -> refused (dry-run)" in second.output

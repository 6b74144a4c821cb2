"""Real runs: a kernel is edited after its baseline was made, and the gate has to notice."""

import json
import shlex

import pytest

DTYPES = ("float32", "float64", "bfloat16", "int64")
CELLS = ("--probe-import=breakable_ops", "--probe-key=CPU", f"--probe-dtype={','.join(DTYPES)}")
ALL = (*CELLS, "--probe-op=broken::*,harmless::*", "--probe-isolation=batch")
BASELINE = "--probe-baseline=baseline.json"
FLOATS = DTYPES[:3]

# For each operator: a part of the alert's cause, and the dtypes in which it can show.
FAULTS = {
    "raises": ("raises RuntimeError", DTYPES),
    "blames_the_shape": ("raises ValueError", DTYPES),
    "exits": ("ends its process", DTYPES),
    "runs_out_of_memory": ("runs out of memory", DTYPES),
    "raises_memory_error": ("runs out of memory", DTYPES),
    "raises_when_empty": ("raises on empty tensors: ", DTYPES),
    "raises_when_negative": ("raises on negatives and zeros: x must be", DTYPES),
    "crashes_when_negative": ("crashes on negatives and zeros", DTYPES),
    "turns_random": ("gives a random result", DTYPES),
    "turns_random_without_torch": (" result", DTYPES),
    "leaves_its_result_unset": (" result", DTYPES),
    "triples": ("gives another result than before", DTYPES),
    "triples_without_a_reference": ("gives another result than before", ["float32"]),
    "triples_a_tiny_result": ("gives another result than before", FLOATS),
    "returns_nan": (" result", DTYPES),
    "has_another_gradient": ("gives a wrong gradient", FLOATS),
    "loses_its_gradient": ("no gradient reaches the inputs", FLOATS),
    "overwrites_its_input": ("overwrites an input", DTYPES),
    "returns_its_input": ("shares memory with", DTYPES),
    "flattens": ("another shape or dtype", DTYPES),
    "reverses": ("gives another result than before", DTYPES),
    "overflows": (" result", FLOATS),
    "ignores_its_scalar": ("in the trial alpha=", DTYPES),
    "ignores_its_optional_tensor": ("in the trial a tensor as b", DTYPES),
    "ignores_its_dimension": ("in the trial dim=-1", DTYPES),
    "forgets_the_mask_in_backward": ("gives a wrong gradient", FLOATS),
    "drops_nan": ("in the trial nan", FLOATS),
    "needs_a_gpu": ("", DTYPES),
    "draws_larger_numbers": ("gives another result than before", DTYPES),
    "rounds_a_tie_away": ("gives another result than before", DTYPES),
    "truncates": ("gives another result than before", FLOATS),
    "changes_a_long_list": ("gives another result than before", DTYPES),
    "triples_beside_an_unreadable_result": ("gives another result than before", DTYPES),
    "changes_one_of_many": ("gives another result than before", DTYPES),
    "swaps_two_of_many": ("gives another result than before", DTYPES),
}


def differences(project):
    return json.loads((project.folder / "probe-report/diff.json").read_text())


@pytest.fixture(scope="module")
def baselined(shared_project):
    run = shared_project.probe(*ALL, BASELINE, "--probe-update")
    assert run.code == 0, run.output
    return shared_project


@pytest.fixture(scope="module")
def edited(baselined):
    run = baselined.probe(*ALL, BASELINE, EDITED="1")
    (baselined.folder / "edited.json").write_text(json.dumps(run.results))
    return run, differences(baselined)


@pytest.mark.parametrize("name", FAULTS)
def test_a_broken_kernel_is_a_regression_in_every_dtype_that_shows_it(edited, name):
    run, found = edited
    cause, dtypes = FAULTS[name]
    own = [it for it in found["regressions"] if it["op"] == f"broken::{name}"]
    assert {it["dtype"] for it in own if cause in it["cause"]} >= set(dtypes), own
    assert run.code == 1
    assert f"::broken::{name}[CPU-float32]" in run.output.partition("short test summary")[2]


def test_no_check_passes_by_what_unset_memory_happens_to_hold(edited):
    for dtype in DTYPES:
        checks = edited[0].cell("broken::leaves_its_result_unset", dtype=dtype)["checks"]
        passed = {name for name, it in checks.items() if it["outcome"] == "passed"}
        assert passed <= {"empty", "schema", "fake"}  # These compare no values.


def test_other_rounding_is_no_regression(edited):
    run, found = edited
    assert [it for it in found["regressions"] if it["op"].startswith("harmless::")] == []
    harmless = {it["op"] for it in run.cells if it["op"].startswith("harmless::")}
    assert all(run.cell(op, dtype="float32")["summaries"] for op in harmless)
    assert len(harmless) == 8
    assert "harmless::is_mended" in {it["op"] for it in found["gains"]}


def test_the_alert_has_the_old_and_the_new_number_and_a_script_that_shows_them(baselined, edited):
    run, found = edited
    wanted = {"op": "broken::triples", "dtype": "float32", "check": "values"}
    [entry] = [it for it in found["regressions"] if wanted.items() <= it.items()]
    numbers = "result differs in 4 of 4 elements: at [0, 0] it was 0.2, and is 0.3"
    assert entry["message"] == numbers
    assert f"changed: {numbers}" in run.output
    command = shlex.split(entry["repro"])[1:]
    script = baselined.command(*command, "--results=baseline.json")
    baselined.write("script.py", script.stdout)
    assert "[0.2000000030, " in baselined.python("script.py").stdout, script.stderr


def test_diff_says_what_the_run_said(baselined, edited):
    done = baselined.command("diff", "baseline.json", "edited.json", "--json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["regressions"] == edited[1]["regressions"]


def test_a_second_run_is_quiet_with_other_workers_threads_and_instructions(baselined):
    settings = {"ATEN_CPU_CAPABILITY": "default", "OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    run = baselined.probe(*ALL, BASELINE, "--probe-isolation=process", "-k", "harmless", **settings)
    assert run.code == 0, run.output
    assert differences(baselined)["compared"] == 8 * len(DTYPES)


def test_a_summary_does_not_grow_with_its_tensor(edited):
    run, _ = edited
    assert len(run.cell("broken::changes_one_of_many", dtype="float32")["summaries"]) < 8000


def test_an_update_accepts_the_new_results_and_a_run_with_fewer_checks_keeps_the_rest(project):
    cells = (*CELLS[:2], "--probe-op=broken::triples", BASELINE)
    assert project.probe(*cells, "--probe-update").code == 0
    assert project.probe(*cells, "--probe-update", "--probe-checks=values", EDITED="1").code == 0
    assert project.probe(*cells, EDITED="1").code == 1
    assert "values" not in {it["check"] for it in differences(project)["regressions"]}
    assert project.probe(*cells, "--probe-update", EDITED="1").code == 0
    assert project.probe(*cells, EDITED="1").code == 0


def test_a_baseline_without_summaries_still_stops_a_kernel_that_raises_or_turns_random(
    baselined, edited
):
    old = json.loads((baselined.folder / "baseline.json").read_text())
    for cell in old["cells"]:
        cell.pop("summaries", None)
    baselined.write("older.json", json.dumps(old))
    found = json.loads(baselined.command("diff", "older.json", "edited.json", "--json").stdout)
    caught = {it["op"].partition("::")[2] for it in found["regressions"]}
    assert caught >= {
        "raises",
        "exits",
        "raises_when_empty",
        "raises_when_negative",
        "turns_random",
    }
    assert not any(it["op"].startswith("harmless::") for it in found["regressions"])
    assert any("numbers that the calls return are not in both" in it for it in found["notes"])


def test_what_the_baseline_does_not_cover_leads_the_summary(baselined):
    cells = ("--probe-op=broken::triples,abs", "--probe-checks=none")
    run = baselined.probe(*CELLS, *cells, BASELINE, EDITED="1")
    top = [it for it in run.output.partition(" probe matrix ")[2].splitlines() if it][1:4]
    assert top[0].startswith(
        "warning: Only in this run, so not compared: 4 cells, such as aten::abs"
    )
    assert "Checks that baseline.json has were not made in this run: 4 cells" in top[2]
    assert run.output.count("Only in this run") == 1
    assert "(4 cells compared, 4 not)" in run.output


def test_damaged_summaries_fail_the_run_with_their_cell(baselined):
    old = json.loads((baselined.folder / "baseline.json").read_text())
    for cell in old["cells"]:
        cell["summaries"] = "AAAA"
    baselined.write("damaged.json", json.dumps(old))
    run = baselined.probe(*CELLS[:2], "--probe-op=broken::triples", "--probe-baseline=damaged.json")
    assert run.code == 1
    assert 'broken::triples on CPU/float32: its "summaries" are damaged' in run.output
    assert "INTERNALERROR" not in run.output

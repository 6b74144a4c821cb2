"""A run that is stopped, and resumed, gives the cells of one that was never stopped."""

import json
import signal

import pytest

from probe_matrix.store.files import read_results
from probe_matrix.store.layers import layers_in
from support.runs import Run, wait_for

SWEEP = ("--probe-import=counted_ops", "--probe-op=counted::*", "--probe-key=CPU,SparseCPU")


@pytest.fixture
def sweeping(project):
    project.env["COUNTED_FOLDER"] = str(project.folder)
    return project


def finish(project, process):
    output = process.communicate(timeout=300)[0]
    path = project.folder / "probe-report/results.json"
    return Run(process.returncode, output, json.loads(path.read_text()) if path.exists() else None)


def resume(project, *args):
    return finish(project, project.start(*SWEEP, "--probe-resume", *args))


def held_at(project, name, *args):
    """A run that has probed the operators before `name`, and is stuck in that one."""
    for path in project.folder.glob("hold-*"):
        path.unlink()
    project.write(f"hold-{name}", "")
    return project.start(*SWEEP, "--probe-resume", *args)


def on_disk(project):
    folder = project.folder / "probe-report"
    return {cell.op[-1] for cell in read_results(folder).cells} if layers_in(folder) else set()


def stop(project, name, number, *args):
    process = held_at(project, name, *args)
    wait_for((project.folder / f"stalled-{name}").exists)
    wait_for(lambda: chr(ord(name) - 1) in on_disk(project))
    process.send_signal(number)
    return finish(project, process)


@pytest.mark.parametrize("args", [(), ("--probe-isolation=batch", "-n", "1")])
def test_a_sweep_survives_a_kill_a_hangup_and_a_deadline(sweeping, args):
    args = *args, "--probe-checks=none"  # Checks would call each operator again.
    assert stop(sweeping, "c", signal.SIGKILL, *args).results is None
    assert on_disk(sweeping) == set("ab")

    hung_up = stop(sweeping, "e", signal.SIGHUP, *args)
    assert (hung_up.code, hung_up.results["partial"]) == (2, True)
    assert on_disk(sweeping) == set("abcd")

    late = finish(sweeping, held_at(sweeping, "g", "--probe-deadline=12", *args))
    assert (late.code, late.results["partial"]) == (2, True)
    assert "stopped by --probe-deadline" in late.output

    (sweeping.folder / "hold-g").unlink()
    last = resume(sweeping, *args)
    assert (last.code, last.results["partial"]) == (0, False)
    calls = (sweeping.folder / "calls").read_text().split()
    assert [calls.count(name) for name in "abcd"] == [1] * 4
    left = {path.name for path in (sweeping.folder / "probe-report").iterdir()}
    assert left == {"results.json", "matrix.md", "index.html"}
    assert last.results == sweeping.probe(*SWEEP, "--probe-checks=none").results


def test_a_second_signal_while_pytest_handles_the_first_changes_nothing(sweeping):
    sweeping.write(
        "conftest.py",
        "import signal, pytest\n"
        "@pytest.hookimpl(tryfirst=True)\n"
        "def pytest_keyboard_interrupt():\n"
        "    signal.raise_signal(signal.SIGTERM)\n",
    )
    run = stop(sweeping, "c", signal.SIGTERM, "--probe-checks=none")
    assert (run.code, run.results["partial"]) == (2, True), run.output


def test_a_line_that_was_cut_off_costs_only_its_own_cell(sweeping):
    stop(sweeping, "c", signal.SIGKILL)
    journal = sweeping.folder / "probe-report/progress.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20] + b"\0" * 50)
    (sweeping.folder / "hold-c").unlink()
    run = resume(sweeping)
    assert "Kept 1 cell of the run" in run.output
    assert len(run.cells) == 16


def test_a_finished_run_is_resumed_without_a_call_and_still_fails_its_rules(sweeping):
    first = sweeping.probe(*SWEEP)
    (sweeping.folder / "calls").unlink()
    again = resume(sweeping)
    assert (again.code, again.results) == (0, first.results)
    sweeping.write("rules.yaml", "{operators: abs, expect: [{key: SparseCPU, status: ok}]}")
    strict = resume(sweeping, "--probe-spec=rules.yaml")
    assert strict.code == 1
    assert "counted::a on SparseCPU with float32: expected ok" in strict.output
    assert not (sweeping.folder / "calls").exists()


def test_resuming_with_another_build_matrix_or_recipe_set_is_refused(sweeping):
    path = sweeping.folder / "probe-report/results.json"
    text = json.dumps(sweeping.probe(*SWEEP).results)
    torch = json.loads(text)["environments"][0]["torch"]
    sweeping.write("mine.yaml", "{ops: 'counted::a', args: {x: {shape: [3]}}}")
    for content, args, reason in [
        (text.replace(torch, "2.0.1"), (), f"its torch was 2.0.1, and is {torch} here"),
        (text, ("--probe-dtype=int64",), "it is of another matrix"),
        (text, ("--probe-recipes=mine.yaml",), "it was probed with other recipes"),
    ]:
        path.write_text(content)
        run = resume(sweeping, *args)
        assert (run.code, path.read_text()) == (4, content)
        assert reason in run.output


def test_a_deadline_before_the_first_cell_leaves_a_file_that_can_be_resumed(sweeping):
    run = sweeping.probe(*SWEEP, "--probe-deadline=0.1")
    assert (run.code, run.results["partial"], run.cells) == (2, True, [])
    assert len(resume(sweeping).cells) == 16


def test_a_deadline_that_is_no_number_is_refused(project):
    run = project.probe("--probe-deadline=soon")
    assert run.code == 4
    assert "--probe-deadline: expected a number of seconds" in run.output


def test_a_run_that_may_be_cut_short_starts_with_the_most_asked_cells(project):
    ops = "--probe-op=_foreach_abs,acosh,relu,q_scale"
    run = project.probe(ops, "--probe-key=CPU", "--probe-deadline=600", "--collect-only", "-q")
    order = [
        line.split("::")[2].split("[")[0] for line in run.output.splitlines() if "[CPU" in line
    ]
    assert order == ["q_scale", "relu", "acosh", "_foreach_abs"]

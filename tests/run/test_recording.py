import sys
from dataclasses import replace
from pathlib import Path

import pytest

from probe_matrix.run import recording
from probe_matrix.run.runner import Runner
from probe_matrix.spec.matrix import load_matrix
from probe_matrix.store.journal import Journal


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Sweeps six real cells, and gives the results, what was said and the cells that it probed."""
    spec = tmp_path / "m.yaml"
    spec.write_text("{operators: [aten::abs, aten::neg, aten::relu], keys: [CPU, QuantizedCPU]}")
    ask, add = Runner.ask, Journal.add

    def run(cut_after=None, **changes):
        said, probed, written = [], [], []

        def counted(runner, cell_ids):
            probed.extend(cell_ids)
            ask(runner, cell_ids)

        def cutting(journal, cell):
            if len(written) == cut_after:
                raise KeyboardInterrupt
            written.append(cell)
            add(journal, cell)

        monkeypatch.setattr(Runner, "ask", counted)
        monkeypatch.setattr(Journal, "add", cutting)
        matrix = replace(load_matrix(str(spec)), **changes)
        results = recording.sweep(matrix, Path(sys.executable), "batch", said.append, tmp_path)
        return results, said, probed

    return run


def test_a_cut_sweep_goes_on_and_gives_the_cells_of_a_whole_one(sweep, tmp_path):
    whole, _, everything = sweep()
    (tmp_path / "progress.jsonl").unlink()
    with pytest.raises(KeyboardInterrupt):
        sweep(cut_after=4)
    resumed, said, probed = sweep()
    assert (len(everything), probed) == (6, everything[4:])
    assert said == ["kept 4 cells from the run that was cut"]
    assert resumed == whole


def test_a_cut_sweep_with_other_checks_is_not_kept(sweep):
    with pytest.raises(KeyboardInterrupt):
        sweep(cut_after=4, checks=())
    results, said, probed = sweep()
    assert len(probed) == 6
    assert said == ["starting again, because the run that was cut does not match this one"]
    assert results.cells[0].checks


LUCKY = """
import torch

library = torch.library.Library("lucky", "DEF")
library.define("op(Tensor x) -> Tensor")
# As a kernel that reads unset memory, it is right unless new memory is filled, as in this mode.
library.impl("op", lambda x: x * 2 + torch.are_deterministic_algorithms_enabled(), "CPU")
"""


def test_the_record_finds_a_pass_by_chance_although_it_keeps_no_summaries(project, monkeypatch):
    project.write("lucky.py", LUCKY)
    spec = project.write("m.yaml", "{operators: [aten::sin, lucky::op], keys: CPU, imports: lucky}")
    monkeypatch.chdir(project.folder)
    plain, lucky = recording.sweep(load_matrix(str(spec)), Path(sys.executable)).cells
    assert plain.check("values").outcome == "passed"
    assert lucky.check("values").reason == "by-chance"
    assert (plain.summaries, lucky.summaries) == (None, None)
    probed = project.probe(f"--probe-spec={spec}").cells
    assert [it["checks"] for it in probed] == [it.to_json()["checks"] for it in (plain, lucky)]

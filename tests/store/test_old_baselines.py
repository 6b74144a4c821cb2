"""Baselines as `--probe-update` wrote them in two versions before 0.2.0. Never rewrite them."""

import json
import lzma
from pathlib import Path

import pytest

from probe_matrix.core.own_version import VERSION
from probe_matrix.store.files import read_results

FOLDER = Path(__file__).parent / "baselines"
OPTIONS = (
    f"--probe-spec={FOLDER / 'matrix.yaml'}",
    "--probe-isolation=batch",
    "--probe-baseline=base.json",
)
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(params=["without-checks", "with-checks"])
def written(request, project):
    text = lzma.decompress((FOLDER / f"{request.param}.json.xz").read_bytes())
    (project.folder / "base.json").write_bytes(text)
    return json.loads(text)


def regressions(project):
    found = json.loads((project.folder / "probe-report" / "diff.json").read_text())["regressions"]
    return {(each["op"], each["check"]) for each in found}


def test_it_opens_with_every_value(project, written):
    opened = json.loads(json.dumps(read_results(project.folder / "base.json").to_json()))
    for cell in opened["cells"]:
        for entry in (cell, *cell.get("checks", {}).values()):
            entry.pop("reason", None)
            entry.pop("independent", None)
    assert opened == written


def test_a_broken_kernel_fails(project, written):
    run = project.probe(*OPTIONS, "-k", "outlet and CPU", OUTLET_BROKEN="1", **NO_GPU)
    assert run.code == 1, run.output
    expected = {("outlet::scale", None)}
    if any("checks" in cell for cell in written["cells"]):
        expected.add(("outlet::square", "backward"))
    assert regressions(project) == expected


def test_a_clean_run_passes_and_an_update_brings_it_up_to_date(project, written):
    clean = project.probe(*OPTIONS, **NO_GPU)
    assert clean.code == 0, clean.output
    assert f"({len(written['cells'])} cells compared)" in clean.output

    # With nothing left to probe, this updates the baseline from the run above.
    update = project.start(*OPTIONS, "--probe-resume", "--probe-update", **NO_GPU)
    output = update.communicate()[0]
    assert update.returncode == 0, output
    stored = read_results(project.folder / "base.json")
    own = stored.environments[-1]
    ran = [cell for cell in stored.cells if cell.environment == own.id and cell.status == "ok"]
    assert VERSION in own.probe_matrix
    assert len(ran) == sum(cell["status"] == "ok" for cell in clean.cells)
    assert all(cell.checks and cell.summaries for cell in ran)

    broken = project.probe(*OPTIONS, "-k", "bump and CPU", OUTLET_BROKEN="1", **NO_GPU)
    assert broken.code == 1, broken.output
    assert ("outlet::bump_", "values") in regressions(project)

import json

from probe_matrix.store.files import write_results
from support.results import cell, checks, command, results, side_by_side


def test_the_page_leads_with_what_it_does_not_cover(tmp_path, capsys):
    old = results("2.5.1", cell(status="crash"))
    write_results(side_by_side(old, results("2.6.0", cell())), tmp_path / "r.json")
    code, page, _ = command(capsys, "findings", tmp_path / "r.json")
    assert code == 0
    assert page.split("\n\n")[1:3] == [
        "No result was checked for 1 call that ran.",
        "The results of torch 2.5.1 are not listed.",
    ]


def test_a_hang_on_a_second_machine_is_listed_and_has_its_script(tmp_path, capsys):
    sound = cell("aten::abs", checks=checks(values="passed"))
    first = results("2.6.0", sound, patterns=["aten::*"])
    second = results("2.6.0+cpu", cell("aten::abs", "timeout"), patterns=["aten::*"])
    path = tmp_path / "r.json"
    write_results(side_by_side(first, second), path)
    code, printed, _ = command(capsys, "findings", path, "--json")
    (finding,) = json.loads(printed)["findings"]
    assert (code, finding["environment"]) == (1, "torch-2.6.0+cpu")

    _, script, _ = command(capsys, "repro", "abs", "--key", "CPU", "--results", path)
    assert "torch 2.6.0+cpu\n# timeout" in script

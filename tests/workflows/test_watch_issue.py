"""The watch's issue, against a stand-in for `gh` that keeps issues in a file."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from probe_matrix.cli.main import main
from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Evidence, Status
from probe_matrix.store.files import write_results

SCRIPT = Path(__file__).parents[2] / ".github/scripts/watch_issue.py"
BOT = "github-actions[bot]"
GH = f"""#!{sys.executable} -IS
import json, sys
issues = json.load(open("issues.json"))
_, api, _, method, address, *rest = sys.argv
number = address.removeprefix("repos/{{owner}}/{{repo}}/issues").split("/")[1:]
if method == "GET":
    query = dict(word.split("=") for word in rest if "=" in word)
    found = [each for each in reversed(issues) if each["user"] == query["creator"]]
    found = [each for each in found if query.get("state", "open") in ("all", each["state"])]
    print(*map(json.dumps, found if "--paginate" in rest else found[:30]), sep="\\n")
    sys.exit()
fields = json.load(sys.stdin)
assert len(fields["body"]) <= 65536
if not number:
    issues.append(dict(fields, number=len(issues) + 1, state="open", user={BOT!r}, comments=[]))
elif number[1:] == ["comments"]:
    issues[int(number[0]) - 1]["comments"].append(fields["body"])
else:
    assert method == "PATCH"
    issues[int(number[0]) - 1].update(fields)
json.dump(issues, open("issues.json", "w"))
print(json.dumps(issues[-1]))
"""


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    Path("gh").write_text(GH)
    Path("gh").chmod(0o755)
    store([])


def store(issues):
    Path("issues.json").write_text(json.dumps(issues))


def results(path, version, ops, status):
    cells = [
        Cell("e", f"aten::{op}", "CPU", "cpu", "float32", None, Status.OK, Evidence.EXECUTED)
        for op in ["steady", *ops]
    ]
    cells[1:] = [cell._replace(status=status, message=cell.op * 3) for cell in cells[1:]]
    write_results(Results([Environment("e", version, "3.12.1", "linux")], cells), Path(path))
    return path


def watch(version="2.7.0", **broken):
    """One run, in which each target broke the given operators. One left out was not probed."""
    for stale in Path("watch").glob("*"):
        stale.unlink()
    for target, ops in broken.items():
        old = results("old.json", "2.6.0", ops, Status.OK)
        new = results(f"torch-{version}.json", version, ops, Status.REFUSED)
        files = [f"--markdown=watch/{target}.md", f"--json-file=watch/{target}.json"]
        assert main(["diff", old, new, "--no-github", *files]) == bool(ops)
    command = [sys.executable, "-IS", SCRIPT, "watch", "latest", "nightly"]
    subprocess.run(command, env={"PATH": str(Path.cwd())}, check=True)
    return json.loads(Path("issues.json").read_text())


def test_no_regression_opens_no_issue():
    assert watch(latest=[], nightly=[]) == []


def test_one_issue_follows_the_regressions_from_first_to_last():
    [issue] = watch("2.8.0.dev1", latest=[], nightly=["qr"])
    assert (issue["state"], issue["comments"]) == ("open", [])
    assert "| aten::qr | CPU | float32 | ok | refused |" in issue["body"]

    [issue] = watch("2.8.0.dev2", latest=[], nightly=["qr"])
    assert ("dev2" in issue["body"], issue["comments"]) == (True, [])

    [issue] = watch(latest=["lu"], nightly=["qr"])
    assert issue["comments"] == ["The regressions changed: latest."]

    [issue] = watch(latest=[], nightly=[])
    assert (issue["state"], "aten::" in issue["body"]) == ("closed", False)

    [issue] = watch(latest=[], nightly=["qr"])
    assert (issue["state"], len(issue["comments"])) == ("open", 2)


def test_an_issue_that_a_person_closed_stays_closed_until_there_is_news():
    [issue] = watch(nightly=["qr"])
    edited = issue["body"].replace("\n", "\r\n")
    store([issue | {"state": "closed", "title": "Known", "body": edited}])
    assert [each["state"] for each in watch(nightly=["qr"])] == ["closed"]
    assert [each["state"] for each in watch(nightly=["qr", "lu"])] == ["open"]


def test_a_probe_that_failed_neither_closes_nor_forgets():
    before = watch(latest=[], nightly=["qr"])
    assert watch(latest=[]) == watch() == before


def test_the_issue_is_found_among_others_and_a_copy_is_not_taken_for_it():
    [ours] = watch(nightly=["qr"])
    copy = ours | {"number": 1, "user": "someone"}
    others = [ours | {"number": number, "body": None} for number in range(3, 60)]
    store([copy, ours | {"number": 2}, *others])
    after = watch(nightly=["lu"])
    assert [each["number"] for each in after if each["comments"]] == [2]
    assert len(after) == 59


def test_two_long_reports_fit_in_one_issue():
    ops = [f"operator_{number}_{'x' * 40}" for number in range(1500)]
    [issue] = watch(latest=ops, nightly=ops)
    assert issue["body"].count("<!-- watch ") == 2


def test_no_issue_is_opened_when_the_listing_fails():
    Path("gh").write_text(GH.replace('if method == "GET":', 'if method == "GET":\n    sys.exit(1)'))
    with pytest.raises(subprocess.CalledProcessError):
        watch(nightly=["qr"])
    assert Path("issues.json").read_text() == "[]"

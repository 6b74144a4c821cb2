"""On a made-up record and tiny indexes, with the probing stood in for; then on real releases."""

import json

import pytest

from probe_matrix.cli.main import main
from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Evidence, Status
from probe_matrix.envs.provision import provision
from probe_matrix.run.bisection import CellFinder
from probe_matrix.store.record import Record
from support.results import checks, result
from support.wheels import Index, built, isolate, versions_in

HISTORY = {
    "1.12.1": "ok",
    "1.13.1": "ok",
    "2.0.1": "ok",
    "2.1.0": "ok",
    "2.1.1": "refused",
    "2.1.2": "refused",
    "2.2.2": "refused",
    "2.3.1": "refused",
}


def cell_of(release, op="aten::mm"):
    status = Status(HISTORY[release])
    return Cell(release, op, "CPU", "cpu", "float32", None, status, Evidence.EXECUTED)


def record(*releases):
    for release in releases:
        environment = Environment(release, release, "3.9.18", "linux")
        cells = [cell_of(release, op) for op in ("aten::mm", "aten::mm.out")]
        Record().store(Results([environment], cells, patterns=["aten::*"]))


@pytest.fixture
def probed(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path, Index(tmp_path / "index", *HISTORY))
    releases = []

    def run(self, python):
        releases.extend(versions_in(python, "torch"))
        return cell_of(releases[-1])

    monkeypatch.setattr(CellFinder, "_run", run)
    return releases


def bisect(capsys, good, bad, *options, op="torch.mm", key="cpu"):
    code = main(["bisect", op, "--key", key, "--good", good, "--bad", bad, "--json", *options])
    found = json.loads(capsys.readouterr().out)
    between = [each["release"] for each in found["undecided"]]
    return code, [found["last_good"], *between, found["first_bad"]]


@pytest.fixture
def checked(probed, monkeypatch):
    """Every release is recorded as `ok`, and only the last with checks."""
    outcomes = dict.fromkeys(HISTORY, "wrong: off by 2") | {"1.12.1": "passed", "1.13.1": "passed"}

    def ran(release, with_checks=True):
        made = checks(values=outcomes[release]) if with_checks else ()
        return cell_of(release)._replace(status=Status.OK, checks=made)

    def run(self, python):
        probed.extend(versions_in(python, "torch"))
        return ran(probed[-1])

    monkeypatch.setattr(CellFinder, "_run", run)
    for release in ("1.12.1", "1.13.1", "2.0.1", "2.1.2"):
        environment = Environment(release, release, "3.9.18", "linux")
        Record().store(Results([environment], [ran(release, release == "2.1.2")]))
    return outcomes


def test_a_check_is_probed_where_the_record_lacks_it(checked, probed, capsys):
    arguments = ["bisect", "mm", "--key=CPU", "--good=1.12", "--bad=2.1", "--check=values"]
    assert main([*arguments, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    fields = "last_good", "first_bad", "check", "old_outcome", "outcome", "check_message"
    expected = ["1.13.1", "2.0.1", "values", "passed", "wrong", "off by 2"]
    assert ([found[name] for name in fields], probed) == (expected, ["1.12.1", "1.13.1", "2.0.1"])
    assert main(arguments) == 0
    assert "first bad  2.0.1   ok, check values wrong: off by 2" in capsys.readouterr().out


def test_a_release_that_skips_the_check_is_undecided(checked, capsys):
    checked["2.0.1"] = "skipped: no reference"
    assert bisect(capsys, "1.12", "2.1", "--check=values") == (1, ["1.13.1", "2.0.1", "2.1.2"])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--check=valeus"], "did you mean values"),
        (["--check=per-channel"], "the check per-channel is not made on CPU with float32"),
        (["--check=values", "--record-only"], "no verdict on the check values: not recorded"),
        (["--check=empty"], "no verdict on the check empty: ok, check empty not made"),
        ([], "there is no change to find"),
    ],
)
def test_a_check_that_cannot_be_followed_says_why(checked, capsys, options, complaint):
    assert main(["bisect", "mm", "--key=CPU", "--good=1.12", "--bad=2.1", *options]) == 2
    assert complaint in capsys.readouterr().err


def test_the_record_answers_where_it_can(probed, capsys):
    record("1.12.1", "2.0.1", "2.1.2", "2.3.1")
    assert main(["bisect", "mm", "--key", "CPU", "--good", "1.12", "--bad", "2.3"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "aten::mm CPU float32",
        "  last good  2.0.1  ok  [record]",
        "  first bad  2.1.2  refused  [record]",
        "Earlier patches of 2.1 may have it too; --patches probes them.",
    ]
    assert probed == []


def test_gaps_are_provisioned_and_removed_again(probed, tmp_path, capsys):
    record("1.12.1", "2.2.2")
    assert bisect(capsys, "1.12", "latest") == (0, ["2.0.1", "2.1.2"])
    assert (probed, built(tmp_path)) == (["2.3.1", "2.0.1", "2.1.2"], [])


def test_patch_releases_are_searched_when_asked_or_within_one_minor(probed, capsys):
    record("2.0.1", "2.1.2")
    assert bisect(capsys, "2.0", "2.1", "--patches") == (0, ["2.1.0", "2.1.1"])
    assert bisect(capsys, "2.1.0", "2.1") == (0, ["2.1.0", "2.1.1"])


def test_a_gap_that_cannot_be_filled_is_reported(probed, tmp_path, capsys):
    record("1.13.1", "2.1.2")
    assert bisect(capsys, "1.13", "latest", "--record-only") == (1, ["1.13.1", "2.0", "2.1.2"])
    Index(tmp_path / "index").add("torch", "2.0.2", source="raise ImportError")
    assert bisect(capsys, "1.13", "2.1") == (1, ["1.13.1", "2.0.2", "2.1.2"])
    assert probed == []


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("mm --good 2.1 --bad 2.0", "--good 2.1.2 must be older than --bad 2.0.1"),
        ("mm --good 2.1 --bad 2.3", "there is no change to find"),
        ("mm --good 2.0 --bad >=2.1", "each take one release"),
        ("mm --good 2.0 --bad 2.3.1 --dtype qint8", "CPU cannot hold qint8"),
        ("mm --good 1.12.1 --bad 2.3.7", "the nearest: 2.3.1"),
        ("mmm --good 2.0 --bad 2.1", "did you mean aten::mm"),
        ("mm* --good 2.0 --bad 2.1", "matches 2 overloads"),
    ],
)
def test_bad_input_comes_out_before_any_probing(probed, capsys, arguments, complaint):
    record("2.0.1", "2.1.2", "2.3.1")
    assert main(["bisect", "--key", "CPU", *arguments.split()]) == 2
    assert complaint in capsys.readouterr().err
    assert probed == []


@pytest.mark.releases
@pytest.mark.parametrize(
    ("op", "key", "good", "bad"),
    [
        ("aten::add_.Tensor", "QuantizedCPU", "1.8.1", "1.9.0"),  # Fails in another operator.
        ("aten::silu", "CPU", "1.4.0", "1.8.1"),  # Absent at first.
    ],
)
def test_real_releases_are_probed(tmp_path, monkeypatch, capsys, op, key, good, bad):
    provision(good), provision(bad)
    monkeypatch.setenv("PROBE_MATRIX_RECORD", str(tmp_path))
    # The releases between the two are not to be had, so they must show as gaps.
    monkeypatch.setenv("UV_DEFAULT_INDEX", Index(tmp_path / "index").url)
    code, (last_good, *gaps, first_bad) = bisect(capsys, good, bad, op=op, key=key)
    assert (last_good, first_bad) == (good, bad)
    assert (code, gaps) == ((0, []) if good == "1.8.1" else (1, ["1.5", "1.6", "1.7"]))


@pytest.fixture
def editions(probed, monkeypatch):
    """A fault that only today's checks find began in 2.0. Only 2.1 is recorded with them."""

    def ran(release, edition=2):
        is_found = edition == 2 and release.startswith("2.")
        made = result("values", "wrong" if is_found else "passed", edition=edition)
        return cell_of(release)._replace(status=Status.OK, checks=(made,))

    def run(self, python):
        probed.extend(versions_in(python, "torch"))
        return ran(probed[-1])

    monkeypatch.setattr(CellFinder, "_run", run)
    for release in ("1.12.1", "1.13.1", "2.0.1", "2.1.2", "2.2.2"):
        environment = Environment(release, release, "3.9.18", "linux")
        Record().store(Results([environment], [ran(release, 2 if release == "2.1.2" else 1)]))


def test_a_release_that_older_checks_passed_is_probed_again(editions, probed, capsys):
    assert bisect(capsys, "1.12", "2.1", "--check=values") == (0, ["1.13.1", "2.0.1"])
    assert probed == ["1.12.1", "1.13.1", "2.0.1"]


@pytest.mark.parametrize(("good", "bad"), [("2.0", "2.1"), ("2.1", "2.2")])
def test_the_record_alone_shows_no_change_where_only_the_checks_differ(editions, capsys, good, bad):
    arguments = ["bisect", "mm", "--key=CPU", "--check=values", "--record-only"]
    assert main([*arguments, f"--good={good}", f"--bad={bad}"]) == 2
    assert "did not yet look for this fault" in capsys.readouterr().err

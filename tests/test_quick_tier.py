"""quick.txt lists the folders, files and tests of `make test-quick`, as arguments for pytest."""

from support.runs import ROOT

ENTRIES = (ROOT / "tests" / "quick.txt").read_text().splitlines()


def exists(entry):
    path, _, test = entry.partition("::")
    if not test:
        return (ROOT / path).exists()
    return (ROOT / path).is_file() and f"def {test}(" in (ROOT / path).read_text("utf-8")


def test_all_that_it_lists_is_still_there():
    assert [entry for entry in ENTRIES if not exists(entry)] == []


def test_it_has_a_test_of_every_package():
    packages = {path.parent.name for path in ROOT.glob("harness/probe_matrix/*/__init__.py")}
    assert "core" in packages
    assert packages - {entry.split("/")[1] for entry in ENTRIES} == set()

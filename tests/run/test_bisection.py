import pytest

from probe_matrix.core.cell import Cell
from probe_matrix.core.status import Evidence, Fault, Kernel, Status
from probe_matrix.core.usage_error import InputError
from probe_matrix.run.bisection import Bisection, BisectStep
from support.methods import known

OK = Cell("e", "aten::f", "CUDA", "cuda", "float32", None, Status.OK, Evidence.EXECUTED)
REGISTERED = OK._replace(status=Status.REGISTERED, evidence=Evidence.DISPATCHER)
MISSING = OK._replace(status=Status.NO_KERNEL, failed_op="aten::f")
CELLS = {
    "o": OK,
    "r": OK._replace(status=Status.REFUSED),
    "a": OK._replace(status=Status.ABSENT),
    "n": MISSING,
    "m": MISSING._replace(failed_op="aten::inner"),
    "i": MISSING._replace(failed_op="aten::inner", evidence=Evidence.INFERRED),
    "k": REGISTERED._replace(kernel=Kernel.OWN),
    "c": REGISTERED._replace(kernel=Kernel.COMPOSITE),
    "?": OK._replace(status=Status.INCONCLUSIVE),
    "s": OK._replace(status=Status.INCONCLUSIVE, fault=Fault.SIGNAL),
    "b": OK._replace(status=Status.NOT_BUILT),
    "-": None,
    "y": known("dry-own", "aten::f"),
    "x": known("dry-missing", "aten::f"),
    "w": known("dry-inner", "aten::f"),
    "z": known("dry-refused", "aten::f"),
    "q": known("dry-raised", "aten::f"),
    "t": known("listed", "aten::f"),
    "u": known("listed-not", "aten::f"),
}


def bisect(history):
    """A letter a release, in upper case where it has to be probed. `-` cannot be had at all."""
    probed = []

    def observe(name):
        return BisectStep(name, CELLS[history[int(name)].lower()])

    def recorded(name):
        return None if history[int(name)].isupper() or history[int(name)] == "-" else observe(name)

    def probe(name):
        probed.append(int(name))
        return observe(name)

    first, *between, last = map(str, range(len(history)))
    search = Bisection(observe(first), observe(last))
    search.narrow(between, recorded, probe)
    found = [search.last_good, *search.undecided, search.first_bad]
    return [int(each.release) for each in found], probed


@pytest.mark.parametrize(
    ("history", "bounds"),
    [
        ("or", [0, 1]),
        ("orooooor", [0, 1]),  # The first change, though it was undone.
        ("aaaoo", [2, 3]),
        ("oonra", [1, 2]),
        ("o?oorr", [3, 4]),
        ("oo?b-rr", [1, 2, 3, 4, 5]),
        ("oosr", [1, 2]),
        ("nnmm", [1, 2]),
        ("nmmo", [2, 3]),
        ("nnkk", [1, 2]),
        ("kokn", [2, 3]),
        ("okkr", [0, 1, 2, 3]),  # A kernel that nobody ran may be the one that refuses.
        ("icik", [2, 3]),  # An inference flickers; that is no change.
        ("kkca", [1, 2]),
        # A dry run, or the lists of PyTorch's tests, in one release only.
        ("kykn", [2, 3]),
        ("kzkn", [2, 3]),
        ("ktkn", [2, 3]),
        ("kukn", [2, 3]),
        ("izik", [2, 3]),
        ("ozor", [2, 3]),
        ("nxyk", [1, 2]),
        ("kkxx", [1, 2]),
        # And in every release.
        ("yyzz", [1, 2]),
        ("yywz", [1, 2]),
        ("yyqz", [1, 2]),
        ("zzyy", [1, 2]),
        ("ttuu", [1, 2]),
    ],
)
def test_the_first_change_is_bounded_by_releases_with_a_verdict(history, bounds):
    assert bisect(history)[0] == bounds


def test_only_the_gap_that_holds_the_change_is_probed():
    assert bisect("oOOoORRrRr") == ([4, 5], [5, 4])


@pytest.mark.parametrize("change", range(1, 17))
def test_a_gap_is_halved(change):
    bounds, probed = bisect("O" * change + "R" * (17 - change))
    assert (bounds, len(probed)) == ([change - 1, change], 4)


def test_the_search_goes_around_a_release_that_cannot_be_had():
    assert bisect("oO-ORr")[0] == [3, 4]


@pytest.mark.parametrize(
    ("history", "complaint"),
    [
        ("oro", "no change to find: the cell is ok in 0, and ok in 2"),
        ("?r", "--good 0 gives no verdict"),
        ("o-", "--bad 1 gives no verdict"),
        ("ob", "cannot be compared"),
        ("ok", "cannot be compared"),
        ("ky", "no change to find: the cell is registered in 0, and accepted"),
        ("kt", "no change to find"),
        ("kz", "cannot be compared"),
        ("zk", "cannot be compared"),
        ("iw", "cannot be compared"),
        ("oz", "cannot be compared"),
    ],
)
def test_ends_that_show_no_change_are_refused(history, complaint):
    with pytest.raises(InputError, match=complaint):
        bisect(history)

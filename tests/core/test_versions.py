import pytest
from packaging.version import Version

from probe_matrix.core.usage_error import InputError
from probe_matrix.core.versions import pick_releases, release_order

KNOWN = ["1.9.0", "1.9.1", "1.10.2", "2.6.0", "2.7.1", "2.8.0.dev20250101"]


def test_a_vendors_suffix_does_not_move_a_release():
    names = ["no number", "2.0.1", "2.1.0.nv23", "2.2.0"]
    assert sorted(names[2:] + names[:2], key=release_order) == names


def test_the_order_is_that_of_packaging():
    names = [*KNOWN, "2.8.0", "2.8.0rc1", "2.8.0a0", "2.8.0.post1", "2.10.0", "2.8.0.dev9"]
    assert sorted(names, key=release_order) == sorted(names, key=Version)


@pytest.mark.parametrize(
    ("text", "picked"),
    [
        ("1.9", ["1.9.1"]),
        ("1.9.0", ["1.9.0"]),
        (" v2.6.0+cu124", ["2.6.0"]),
        ("torch==2.6", ["2.6.0"]),
        ("latest", ["2.7.1"]),
        ("2.8", ["2.8.0.dev20250101"]),
        ("2.7, 1.10", ["1.10.2", "2.7.1"]),
        (">=1.10,<2.7", ["1.10.2", "2.6.0"]),
        (">1.9,<=2.7", ["1.10.2", "2.6.0", "2.7.1"]),
        ("==2.7", ["2.7.1"]),
    ],
)
def test_what_people_type(text, picked):
    assert pick_releases([text], KNOWN) == picked


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2.7.0", "the nearest are 2.6.0 and 2.7.1"),
        ("1.1", "the nearest is 1.9.0"),
        (">=3", "no recorded release is >=3"),
        (">=two", "is not a torch release or a range"),
    ],
)
def test_another_release_never_stands_in(text, cause):
    with pytest.raises(InputError, match=cause):
        pick_releases([text], KNOWN)

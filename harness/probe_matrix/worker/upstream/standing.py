"""What PyTorch's tests expect of one of their entries, on a device and in a dtype.

An entry is an `OpInfo` or a `ModuleInfo`. Its list of dtypes for a device proves little alone: by
default MPS has the CPU's list and XPU has CUDA's. A list counts only where a test holds it true.

- `test_dtypes` fails if no sample runs in a listed dtype, or every sample runs in an unlisted one.
  It is itself skipped, or expected to fail, for some entries.
- `test_output_match` runs every sample on MPS, and compares with the CPU. Its expected failures are
  in common_mps.py.
- `test_forward` runs a layer in its listed dtypes. Nothing tries the others.

Importing the tests changes global state, so this module is for a process of its own.
"""

from __future__ import annotations

import importlib
import sys
import types
import unittest
from enum import Enum, auto
from typing import Any, Mapping, Sequence
from unittest import mock

import torch

from probe_matrix.worker.upstream.lists import Standing

_TESTS = "torch.testing._internal"
_NEWEST_MACOS = 99.0
# The lists of common_mps.py whose calls run, but give results that cannot be compared: random
# numbers, ties of a sort, and memory that was never written.
_NOT_COMPARABLE = ("UNDEFINED_XFAILLIST", "ON_MPS_XFAILLIST", "EMPTY_OPS_SKIPLIST")
_UNIMPLEMENTED = "UNIMPLEMENTED_XFAILLIST"


class Expected(Enum):
    PASS = auto()
    FAIL = auto()
    SKIP = auto()


class Tests:
    """PyTorch's entries, as a machine with the device and with no CUDA card would have them."""

    def __init__(self) -> None:
        # Only the base class of the tests comes from this package, and torch does not require it.
        expecttest = types.ModuleType("expecttest")
        vars(expecttest).update(TestCase=unittest.TestCase, ACCEPT=False)
        sys.modules["expecttest"] = expecttest
        torch.cuda.is_available = lambda: False
        importlib.import_module(f"{_TESTS}.common_device_type")
        vars(sys.modules[f"{_TESTS}.common_utils"]).update(
            TEST_XPU=True, MACOS_VERSION=_NEWEST_MACOS
        )
        self.operators = importlib.import_module(f"{_TESTS}.common_methods_invocations").op_db
        self.layers = importlib.import_module(f"{_TESTS}.common_modules").module_db
        self._mac = _MacLists(self.operators)

    def cover(self, device: str) -> bool:
        """Whether `test_dtypes` runs on the device in this release: some entry is exempt there."""
        return device == "cpu" or any(
            getattr(mark, "test_name", None) == "test_dtypes" and mark.device_type == device
            for entry in self.operators
            for mark in entry.decorators
        )

    def of_layer(self, entry: Any, device: str, dtype: Any) -> Standing | None:
        if dtype not in entry.supported_dtypes(device):
            return None
        for training in (False, True):
            marks = entry.get_decorators(
                "TestModule", "test_forward", device, dtype, {"training": training}
            )
            if _expected(marks, device) is not Expected.PASS:
                return None
        return Standing.TESTED

    def of_operator(self, entry: Any, device: str, dtype: Any) -> Standing | None:
        standing = self._by_its_marks(entry, device, dtype)
        if standing is Standing.DOUBTED and self._by_its_marks(entry, "cpu", dtype) is standing:
            return None  # The test is off on the CPU too, which says nothing of this device.
        return standing

    def _by_its_marks(self, entry: Any, device: str, dtype: Any) -> Standing | None:
        is_exact = self.expects(entry, "test_dtypes", device, None) is Expected.PASS
        if dtype not in entry.supported_dtypes(device):
            if is_exact and not _omitted_for_cuda(entry, device, dtype):
                return Standing.UNSUPPORTED
            return None
        # No test has this name, so only the marks that are on all the common tests apply.
        common = self.expects(entry, "", device, dtype)
        if device == "mps":
            return self._on_mps(entry, dtype, is_exact, common)
        return Standing.TESTED if is_exact and common is Expected.PASS else Standing.DOUBTED

    def expects(self, entry: Any, test: str, device: str, dtype: Any) -> Expected:
        """What is expected of one of the tests that all devices have in common."""
        return _expected(entry.get_decorators("TestCommon", test, device, dtype, {}), device)

    def _on_mps(self, entry: Any, dtype: Any, is_exact: bool, common: Expected) -> Standing:
        """For a listed dtype. `is_exact` says that `test_dtypes` holds the list true."""
        own_marks = entry.get_decorators("TestConsistency", "test_output_match", "mps", dtype, {})
        is_marked = _expected(own_marks, "mps") is not Expected.PASS
        failures = self._mac.failures(entry, dtype)
        is_compared = self._mac.is_read and dtype in entry.dtypes and not (is_marked or failures)
        if common is Expected.PASS:
            runs = is_exact and failures <= self._mac.excuses(entry, dtype)
            if is_compared or runs:
                return Standing.TESTED
        fails_in_all_dtypes = self.expects(entry, "", "mps", None) is not Expected.PASS
        is_singled_out = common is Expected.FAIL and not fails_in_all_dtypes
        is_singled_out = is_singled_out or self._mac.is_unimplemented(entry, dtype)
        # In a floating dtype, a test may fail only because the result is not precise enough.
        if is_singled_out and not (is_exact or is_compared or dtype.is_floating_point):
            return Standing.UNSUPPORTED
        return Standing.DOUBTED


class _MacLists:
    """The lists of common_mps.py: local variables of a function that only a Mac defines."""

    def __init__(self, entries: Sequence[Any]) -> None:
        self._lists: Mapping[str, Any] = {}
        self._marks: dict[str, Sequence[Any]] = {}
        try:
            with mock.patch.object(torch.backends.mps, "is_available", return_value=True):
                modifier = importlib.import_module(f"{_TESTS}.common_mps").mps_ops_modifier
        except ModuleNotFoundError:
            return

        def keep_locals(frame: types.FrameType, event: str, _: Any) -> None:
            if event == "return" and frame.f_code is modifier.__code__:
                self._lists = dict(frame.f_locals)

        # The function adds its marks to the entries that it gets, so it gets blank ones.
        blanks = [
            types.SimpleNamespace(
                name=it.name, variant_test_name=it.variant_test_name, decorators=()
            )
            for it in entries
        ]
        sys.setprofile(keep_locals)
        try:
            modifier(blanks)
        finally:
            sys.setprofile(None)
        self._marks = {_key(it): it.decorators for it in blanks}

    @property
    def is_read(self) -> bool:
        return bool(self._marks)

    def failures(self, entry: Any, dtype: Any) -> int:
        """How many lists skip the comparison with the CPU, or expect it to fail."""
        marks = self._marks.get(_key(entry), ())
        return sum(mark.dtypes is None or dtype in mark.dtypes for mark in marks)

    def excuses(self, entry: Any, dtype: Any) -> int:
        """How many of those are about results that cannot be compared."""
        found = [self._lists.get(name, {}).get(_key(entry), ()) for name in _NOT_COMPARABLE]
        return sum(dtypes is None or dtype in dtypes for dtypes in found)

    def is_unimplemented(self, entry: Any, dtype: Any) -> bool:
        """Only if the list names the dtype. An entry with no dtypes may fail for some shapes."""
        return dtype in (self._lists.get(_UNIMPLEMENTED, {}).get(_key(entry)) or ())


def _key(entry: Any) -> str:
    return str(entry.name + entry.variant_test_name)


def _omitted_for_cuda(entry: Any, device: str, dtype: Any) -> bool:
    """Whether XPU only inherits an omission of CUDA's, whose lists also depend on the card."""
    is_inherited = device == "xpu" and entry.supported_dtypes("xpu") is entry.supported_dtypes(
        "cuda"
    )
    return is_inherited and dtype in entry.dtypes


def _expected(decorators: Sequence[Any], device: str) -> Expected:
    """Decorates an empty test and runs it, because many decorators decide only then."""

    def test(self: Any, device: str) -> None:
        """`skipIfMPS` looks for a parameter of this name."""

    case = types.SimpleNamespace(device_type=device, device=device)
    try:
        for decorator in decorators:
            test = decorator(test)
        test(case, device)
    except Exception:
        return Expected.SKIP
    if getattr(test, "__unittest_expecting_failure__", False):
        return Expected.FAIL
    return Expected.PASS

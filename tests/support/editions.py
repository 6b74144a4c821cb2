"""A record as it was released, whose checks are of edition 1."""

from support.runs import ROOT

EDITION_1 = ROOT / "tests/store/edition1"  # It has torch 2.13.0.

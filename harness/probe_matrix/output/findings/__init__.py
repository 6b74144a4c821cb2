"""The wrong results and crashes of one release, grouped by cause and ready to report.

`defects.py` collects each call that goes wrong, `causes.py` joins those that have one cause, and
`releases.py` says since when. `probe-matrix findings` prints the `FindingList` of `listing.py` as
Markdown, and the site has the same tables as a page.
"""

from probe_matrix.output.findings.defects import ReleaseFindings, defects, findings_of

__all__ = ["ReleaseFindings", "defects", "findings_of"]

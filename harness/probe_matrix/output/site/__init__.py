"""The HTML support matrix: a published site, or a run's single page.

All that the page says is worked out here, with the code of `show`, `diff` and `explain`. The
JavaScript in `assets/` looks it up, filters it and draws it.

`survey.py` lists the builds, columns and operators. `assembly.py` then goes through the operators,
each with its cells in every build (`rows.py`), and has these written:

- `looks.py` and `sheets.py`: the marks of the table, in a file for each key;
- `shards.py` and `scripts.py`: whole cells, and their scripts;
- `answers.py` and `references.py`: what the advice for an error takes from the results;
- `ledger.py`, `differences.py` and `coverage.py`: any two builds compared, also for `feed.py`;
- `overview.py` and `findings.py`: the data of those views.

`catalog.py` and `page.py` make the page, and `publish.py` writes the folder.
"""

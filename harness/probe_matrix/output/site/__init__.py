"""The HTML support matrix: a published site, or a run's single page.

All that the page says is worked out here, with the code of `show`, `diff` and `explain`. The
JavaScript in `assets/` looks it up, filters it and draws it.

`survey.py` lists the builds, columns and operators. `assembly.py` then goes through the operators,
each with its cells in every build (`rows.py`), and has these written:

- `looks.py` and `sheets.py`: the marks of the table, in a file for each key;
- `shards.py`, `scripts.py` and `answers.py`: whole cells, with their scripts and advice;
- `ledger.py`: the differences between any two builds, for Compare and `feed.py`;
- `overview.py` and `findings.py`: the data of those views.

`catalog.py` and `page.py` make the page, and `publish.py` writes the folder.
"""

"""The report folder of a run. It replaces only files that an earlier run wrote.

The folder tells one story: `index.html`, `matrix.md` and the `diff` files show what a command that
reads the folder finds, which is the newest result of each cell in its `layers`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.compare.comparison import Comparison
from probe_matrix.core.cell import Cell
from probe_matrix.core.results import Results
from probe_matrix.core.usage_error import InputError
from probe_matrix.output.ci import junit, markdown
from probe_matrix.output.diff import json_text
from probe_matrix.output.report import markdown_report
from probe_matrix.output.site.page import GENERATOR, single_page
from probe_matrix.store import archive, journal, layers
from probe_matrix.store.atomic import write_atomically
from probe_matrix.store.files import holds_complete_run, read_results, write_results
from probe_matrix.store.locks import locked

# Each file, and what its first bytes hold if a run wrote it.
_RESULTS = r'^\s*\{\s*"format"'
_MARKDOWN, _HTML = r"^# Operator support", f'name="generator" content="{GENERATOR}"'
_PAGES = {"matrix.md": _MARKDOWN, "index.html": _HTML}
_TOP_PAGES = {"matrix.partial.md": _MARKDOWN, "index.partial.html": _HTML}
_ALERTS = {
    "diff.md": (r"^## .* → ", markdown),
    "diff.json": (r'^\s*\{\s*"diff_format"', json_text),
    "diff.xml": (r'name="probe-matrix: ', junit),
}
_SIGNATURES = {
    **_PAGES,
    **_TOP_PAGES,
    **{name: signature for name, (signature, _) in _ALERTS.items()},
}

# Gives the comparison that the pages of these results lead with, if it has a regression.
Alerting = Callable[[Results], Comparison | None]


@dataclass(frozen=True)
class Report:
    written: list[Path]
    story: Results  # What the folder now says, with the cells of earlier runs.
    set_aside: list[Path]  # Unfinished runs of another matrix, which this one has displaced.


@contextmanager
def claimed(folder: Path, option: str) -> Iterator[None]:
    """Refuses a folder that another process writes. One that was made for nothing is removed."""

    def refuse() -> None:
        raise InputError(
            f"{option}: another run is writing to {folder}; wait for it, or choose another folder"
        )

    missing = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        with locked(folder / "probe-matrix", refuse):
            yield
    finally:
        with suppress(OSError):
            for path in missing:
                path.rmdir()


def files_of_a_run(folder: Path, with_alerts: bool = True) -> list[Path]:
    """All that a run may write or remove there."""
    names = [layers.BASE, layers.TOP, journal.NAME, *_PAGES, *_TOP_PAGES]
    names += _ALERTS if with_alerts else ()
    kinds = layers.BETWEEN, layers.SET_ASIDE
    numbered = [path for kind in kinds for path in layers.numbered(folder, kind)]
    return [*(folder / name for name in names), *numbered]


def require_own_files(folder: Path, with_alerts: bool) -> None:
    """Refuses, before the run, a folder in which the report would replace someone's file."""
    if os.path.exists(folder / archive.NAME):
        raise InputError(
            f"--probe-out: {folder} holds {archive.NAME}, which commands would read in place of "
            "this run; choose another folder"
        )
    for path in files_of_a_run(folder, with_alerts):
        if os.path.exists(path) and not _is_ours(path):
            raise InputError(
                f"--probe-out: {path} was not written by probe-matrix; "
                "move it, or choose another folder"
            )


def announces_regression(folder: Path) -> bool:
    """Whether the folder's pages lead with one."""
    texts = _own(folder, ["matrix.md", "matrix.partial.md"])
    return any(re.match(rf"{_MARKDOWN}\s+## .* → ", _start_of(path)) for path in texts)


def make_way(folder: Path, resumed: Sequence[Cell]) -> None:
    """Prepares for a new journal, after which the run may be killed at any moment.

    The cells of a killed run get a file of their own, and the verdict on a baseline is withdrawn.
    """
    remove_alerts(folder)
    if announces_regression(folder):
        _remove(_own(folder, [*_PAGES, *_TOP_PAGES]))
    killed = _readable([folder / journal.NAME]).get(folder / journal.NAME)
    if killed and not set(killed.cells) <= set(resumed):
        _add_layer(killed, folder, _readable(_finished_writing(folder)))
        _remove(_own(folder, [*_PAGES, *_TOP_PAGES]))


def write_report(
    results: Results,
    folder: Path,
    recipe_index: RecipeIndex | None = None,
    alerting: Alerting = lambda _: None,
    is_selection: bool = False,
) -> Report:
    """A run that was stopped, or a selection such as `-k`, does not replace a fuller one.

    It writes `results.partial.json` and its own pages beside it, and renews the folder's pages.
    """
    if not results.partial and not is_selection:
        set_aside = _replace_all(results, folder)
        pages = _write_pages(results, folder, _PAGES, recipe_index, alerting(results))
        return Report([folder / layers.BASE, *pages], results, set_aside)

    earlier = _readable(_finished_writing(folder))
    base = folder / layers.BASE
    if base not in earlier and holds_complete_run(base):
        earlier = {base: Results([], []), **earlier}  # It may be mended, or be a later version's.
    unfinished = [run for run in earlier.values() if run.partial]
    displaced = _readable(layers.numbered(folder, layers.SET_ASIDE)).values()
    unfinished += [run for run in displaced if _agree_on("matrix", results, run)]
    if not all(_finishes(results, run) for run in unfinished):
        results = replace(results, partial=True)
    kept = _add_layer(results, folder, earlier)
    if not kept:
        pages = _write_pages(results, folder, _PAGES, recipe_index, alerting(results))
        return Report([folder / layers.BASE, *pages], results, [])

    story = layers.overlay([*kept, results])
    written = [folder / layers.TOP]
    written += _write_pages(results, folder, _TOP_PAGES, recipe_index, alerting(results))
    alert = alerting(story)
    # The pages of a large matrix take far longer than the few cells that were asked for.
    is_shown = len(_own(folder, _PAGES)) == len(_PAGES) and not alert
    if not is_shown or set(story.cells) != set(layers.overlay(list(earlier.values())).cells):
        written += _write_pages(story, folder, _PAGES, recipe_index, alert)
    return Report(written, story, [])


def write_alerts(comparison: Comparison, folder: Path) -> None:
    for name, (_, render) in _ALERTS.items():
        write_atomically(folder / name, render(comparison))


def remove_alerts(folder: Path) -> None:
    """An earlier run's comparison must not be taken for this one's."""
    _remove(_own(folder, _ALERTS))


def _replace_all(results: Results, folder: Path) -> list[Path]:
    """Gives the new names of the unfinished runs that have other cells, which are kept."""
    paths = _finished_writing(folder)
    stopped = _readable(path for path in paths if not holds_complete_run(path))
    set_aside = []
    for path, run in stopped.items():
        if not layers.supersedes(results, run):
            set_aside.append(_move(path, layers.SET_ASIDE))
    write_results(results, folder / layers.BASE)
    _remove(path for path in paths if path.name != layers.BASE)
    _remove(_own(folder, _TOP_PAGES))
    _clear_set_aside(results, folder)
    return set_aside


def _add_layer(results: Results, folder: Path, earlier: dict[Path, Results]) -> list[Results]:
    """Gives the earlier runs that stay beneath it. Without any, it is `results.json`."""
    base, top = folder / layers.BASE, folder / layers.TOP
    kept = {path: run for path, run in earlier.items() if not layers.supersedes(results, run)}
    if base in earlier and (kept or (results.partial and not earlier[base].partial)):
        kept = {base: earlier[base], **kept}
    spent = [path for path in _finished_writing(folder) if path not in kept]
    if top in kept:
        _move(top, layers.BETWEEN)
    target = top if kept else base
    write_results(results, target)
    _remove(path for path in spent if path != target)
    _remove(_own(folder, _TOP_PAGES))
    _clear_set_aside(results, folder)
    return list(kept.values())


def _clear_set_aside(results: Results, folder: Path) -> None:
    runs = _readable(layers.numbered(folder, layers.SET_ASIDE))
    _remove(path for path, run in runs.items() if layers.supersedes(results, run))


def _finishes(results: Results, stopped: Results) -> bool:
    """Whether a selection is the very one that was stopped before, and has all of its cells."""
    is_same = _agree_on("matrix", results, stopped) and _agree_on("selection", results, stopped)
    return not stopped.cells or (is_same and layers.supersedes(results, stopped))


def _agree_on(part: str, one: Results, other: Results) -> bool:
    return one.fingerprint.get(part) == other.fingerprint.get(part)


def _write_pages(
    results: Results,
    folder: Path,
    names: Iterable[str],
    recipe_index: RecipeIndex | None,
    alert: Comparison | None,
) -> list[Path]:
    text, page = (folder / name for name in names)
    write_atomically(text, markdown_report(results, alert))
    write_atomically(page, single_page(results, recipe_index, alert))
    return [text, page]


def _finished_writing(folder: Path) -> list[Path]:
    """The layers but for the journal, which is this run's own."""
    return [path for path in layers.layers_in(folder) if path.name != journal.NAME]


def _readable(paths: Iterable[Path]) -> dict[Path, Results]:
    """A file that cannot be read must not cost this run its report."""
    runs = {}
    for path in paths:
        with suppress(InputError):
            runs[path] = read_results(path)
    return runs


def _move(path: Path, kind: str) -> Path:
    try:
        return path.rename(layers.next_numbered(path.parent, kind))
    except OSError as error:
        raise InputError(f"cannot rename {path}: {error.strerror}") from None


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"cannot remove {path}: {error.strerror}") from None


def _own(folder: Path, names: Iterable[str]) -> list[Path]:
    return [folder / name for name in names if _is_ours(folder / name)]


def _is_ours(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        if path.name == journal.NAME:
            return journal.is_journal(path.read_bytes())
        start = _start_of(path)
    except OSError:
        return False
    return not start or bool(re.search(_SIGNATURES.get(path.name, _RESULTS), start))


def _start_of(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(512)

"""What `show` prints of transforms: a column for each, and what stopped the calls that fail.

Most releases, keys and dtypes have no result, so every answer also says what was not probed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from probe_matrix.core.cell import Cell
from probe_matrix.core.dtypes import dtype_order
from probe_matrix.core.keys import key_named, key_order
from probe_matrix.core.opnames import is_python_call
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.results import Results
from probe_matrix.core.status import FAILURES, Status
from probe_matrix.core.text import count, first_line, wrapped
from probe_matrix.core.transforms import Transform, TransformReason, TransformResult
from probe_matrix.core.versions import short_release
from probe_matrix.lookup.names import Selection, answer_order
from probe_matrix.lookup.support import (
    History,
    Span,
    TransformSpan,
    histories,
    joined_ranges,
    verdict,
)
from probe_matrix.lookup.transform_search import (
    StandIns,
    TransformLookup,
    TransformQuestion,
    selected_places,
)
from probe_matrix.lookup.transformed import NOT_PROBED, in_brief, is_plain_pass, sentence, words
from probe_matrix.output.escaping import terminal_line
from probe_matrix.output.show import Rows, list_lines, range_lines, releases_text, scope_line

_NOT_APPLICABLE = "not applicable"
_NAMES_SHOWN = 6
_MOST_EXPLAINED = 12  # Calls. A longer answer is a table alone.

_LEGEND = {
    None: "on the inputs that were tried, it agrees with eager mode or a reference derivative.",
    TransformReason.SLOW_FALLBACK: "vmap has no batching rule, and loops over the batch.",
    TransformReason.VALUES_UNCHECKED: "they are random or unspecified, or there are none.",
    TransformReason.GRAPH_BREAK: "it raises with fullgraph=True, and else runs in eager mode.",
    TransformReason.NOT_CORE: "an operator remains that is outside the Core ATen set.",
}
_CHOOSE = "For each stage and message, name one call, or one transform and one release."
_REPRO = "For a script: probe-matrix repro CALL --key KEY --dtype DTYPE --under NAME"


def under_lines(answer: TransformLookup, question: TransformQuestion) -> list[str]:
    found, selection = answer.found, question.selection
    cells = list(filter(selection.holds, found.cells))
    lines = _stand_in_lines(answer.stand_ins)
    if not cells:
        return [*lines, *wrapped(_why_no_result(answer, selection))]

    transforms = [it for it in Transform if it in (selection.transforms or ())]
    shown = {cell.op for cell in cells}
    is_explained = not question.is_list and len(shown) <= _MOST_EXPLAINED
    has_messages = is_explained
    if len(found.environments) > 1:
        lines += _over_releases(found, selection, transforms)
    else:
        in_full = len(transforms) == 1 and not is_explained
        has_messages |= in_full
        name_engines = len({cell.engine for cell in cells} - {None}) > 1
        rows_of = partial(_cell_row, transforms=transforms, in_full=in_full)
        lines += list_lines(cells, transforms, rows_of, name_engines)
    if is_explained:
        lines += _explanations(replace(found, cells=cells), selection)

    results = [it for cell in cells for it in cell.under if it.transform in transforms]
    lines += _legend(results)
    if any(it.failed for it in results):
        lines.append(_REPRO if has_messages else _CHOOSE)
    return [*lines, *_what_is_unknown(answer, question), scope_line(found, shown)]


def _cell_row(cell: Cell, transforms: Sequence[Transform], in_full: bool) -> Rows:
    result = cell.result_under(transforms[0])
    if in_full and result:
        return [(_in_one_line(result, cell.op),)]
    return [_columns(cell.under, transforms, cell.key, cell.dtype)]


def _columns(
    results: Iterable[TransformResult], transforms: Sequence[Transform], key: str, dtype: str
) -> tuple[str, ...]:
    said = {it.transform: words(it) for it in results}
    for transform in transforms:
        applies = transform.applies(key_named(key), dtype)
        said.setdefault(transform, NOT_PROBED if applies else _NOT_APPLICABLE)
    return tuple(said[transform] for transform in transforms)


def _in_one_line(result: TransformResult, op: str) -> str:
    """Such as `fails (translation) in aten::foo: No ONNX function found`."""
    text = words(result)
    if is_plain_pass(result):
        return text
    if result.stage:
        text += f" ({result.stage})"
    if result.failed_op not in (None, op):
        text += f" in {result.failed_op}"
    return ": ".join(filter(None, [text, first_line(result.message, 110)]))


def _over_releases(
    found: Results, selection: Selection, transforms: Sequence[Transform]
) -> list[str]:
    """Every release of each call that is selected in any, so that the unknown ones are in sight."""
    chosen = {(it.op, it.key, it.dtype) for it in found.cells if selection.holds(it)}
    cells = [it for it in found.cells if (it.op, it.key, it.dtype) in chosen]
    rows = histories(replace(found, cells=cells))
    return range_lines(rows, ("releases", *transforms), partial(_ranges, transforms=transforms))


def _ranges(history: History, transforms: Sequence[Transform]) -> Rows:
    """Where a release has no result at all, one text runs across the columns."""
    parts: list[tuple[Span | TransformSpan, tuple[str, ...]]] = []
    for span in history.spans:
        if span.status in FAILURES:
            parts.append((span, (f"in eager mode: {span.verdict}",)))
        elif span.status is Status.ABSENT:
            parts.append((span, (span.verdict,)))
        elif span.status is not Status.OK:
            parts.append((span, (NOT_PROBED,)))
        for part in span.under:
            texts = _columns(part.results, transforms, history.key, history.dtype)
            parts.append((part, texts if part.results else (NOT_PROBED,)))
    return [(label, *texts) for label, texts in joined_ranges(parts)]


def _explanations(found: Results, selection: Selection) -> list[str]:
    """A sentence and the message for each selected result. A pass's tells how far it was tried."""
    lines: list[str] = []
    # By call, key and releases, and then by what is said, the dtypes of which it is said.
    said: dict[tuple[str, str, str], dict[tuple[str, str], list[str]]] = defaultdict(dict)
    for history in histories(found):
        for part in history.under:
            for pair in _said_of(list(filter(selection.holds_transform, part.results))):
                said[history.op, history.key, part.label].setdefault(pair, []).append(history.dtype)
    for (op, key, releases), texts in said.items():
        lines.append(terminal_line(f"{op} on {key}, in torch {releases}"))
        for (text, message), dtypes in texts.items():
            lines += wrapped(f"{', '.join(dict.fromkeys(dtypes))}: {text}", "  ")
            lines += map(terminal_line, wrapped(message, "      "))
        lines.append("")
    return lines


def _said_of(results: Sequence[TransformResult]) -> list[tuple[str, str]]:
    """Each is a sentence and a message to put below it. Passes that read alike share a sentence."""
    texts = []
    passes: dict[str, list[Transform]] = defaultdict(list)
    for result in results:
        if not is_plain_pass(result):
            texts.append((sentence(result), first_line(result.message, 280)))
        elif result.message:
            passes[first_line(result.message)].append(result.transform)
    for message, names in passes.items():
        texts.append((f"It passes under {', '.join(names)}: {message}.", ""))
    return texts


def _legend(results: Iterable[TransformResult]) -> list[str]:
    terms = {it.reason: words(it) for it in results if it.reason or is_plain_pass(it)}
    return [f"{terms[reason]}: {text}" for reason, text in _LEGEND.items() if reason in terms]


def _stand_in_lines(others: StandIns) -> list[str]:
    if not others.calls:
        return []
    names, them = _some_of(others.overloads), "it" if len(others.overloads) == 1 else "them"
    ways = [how for how, calls in (("bind", others.binders), ("reach", others.reachers)) if calls]
    text = (
        f"No transform was tried on {names} directly. "
        f"This answer is for the Python calls that {' or '.join(ways)} {them}."
    )
    if others.reachers:
        text += " A call that only reaches an operator may fail for another reason."
    if others.left_out:
        text += f" With --all, it also has {count(others.left_out, 'other call')} reaching {them}."
    return [*wrapped(text), ""]


def _some_of(names: Collection[str]) -> str:
    ordered = sorted(names, key=answer_order)
    rest = len(ordered) - _NAMES_SHOWN
    return ", ".join(ordered[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")


def _tried(found: Results, selection: Selection) -> list[Cell]:
    """The cells with a result under a selected transform, whatever its outcome."""
    return list(filter(replace(selection, outcomes=None, statuses=None).holds, found.cells))


def _what_is_unknown(answer: TransformLookup, question: TransformQuestion) -> list[str]:
    """Without this, a call that is missing from a list of failures would seem to pass."""
    tried = _tried(answer.found, question.selection)
    ops = {cell.op for cell in tried}
    kinds = "calls" if any(not is_python_call(op) for op in ops) else "Python calls"
    places = _places((cell.key, cell.dtype) for cell in tried)
    where = _releases_of(answer.found, tried)
    if question.names:
        text = f"These results are from {where}, on {places}."
    else:
        text = f"It was tried in {where}, on {len(ops):,} {kinds} that run on {places}."
    text += " Nothing is known here of other releases, keys and dtypes."
    replaced = answer.stand_ins.overloads if answer.stand_ins.calls else ()
    if lacking := set(answer.asked).difference(ops, replaced):
        text += f" Not probed under it, or not running in eager mode: {_some_of(lacking)}."
    return wrapped(text)


def _places(places: Iterable[tuple[str, str]]) -> str:
    """Such as `CPU (float32, float16)`."""
    dtypes: dict[str, set[str]] = defaultdict(set)
    for key, dtype in places:
        dtypes[key].add(dtype)
    keys = sorted(dtypes, key=key_order)
    return " and ".join(
        f"{key} ({', '.join(sorted(dtypes[key], key=dtype_order))})" for key in keys
    )


def _releases_of(found: Results, cells: Iterable[Cell]) -> str:
    ids = {cell.environment for cell in cells}
    return releases_text(it for it in found.environments if it.id in ids)


def _why_no_result(answer: TransformLookup, selection: Selection) -> str:
    found = answer.found
    if tried := _tried(found, selection):
        return _why_no_outcome(found, tried, selection)
    where = releases_text(found.environments)
    if found.cells and all(cell.status in (*FAILURES, Status.ABSENT) for cell in found.cells):
        verdicts = ", ".join(sorted({verdict(cell) for cell in found.cells}))
        text = f"Only a call that runs is transformed, and in {where} these are: {verdicts}."
    else:
        names = " or ".join(it for it in Transform if it in (selection.transforms or ()))
        if len(selection.transforms or ()) == len(Transform):
            names = "any transform"
        text = f"That was {NOT_PROBED} under {names} in {where}, so nothing is known either way."
    if not answer.elsewhere:
        return f"{text} To try it: pytest --probe-matrix --probe-op=CALL --probe-under=NAME"
    release, scope = answer.elsewhere
    places = _places(selected_places(scope, Selection(transforms=selection.transforms)))
    text += f" The record has results for torch {release}, for calls that run on {places}."
    if all(each.release != release for each in found.environments):
        text += f" Ask with --torch {short_release(release)}."
    return text


def _why_no_outcome(found: Results, tried: Sequence[Cell], selection: Selection) -> str:
    where = _releases_of(found, tried)
    if selection.statuses and Status.OK not in selection.statuses:
        return "Only a call that is ok is transformed, so leave out --status."
    is_asked = replace(selection, outcomes=None).holds_transform
    wanted = " or ".join(it for it in Outcome if it in (selection.outcomes or ()))
    others = ", ".join(sorted({words(it) for cell in tried for it in filter(is_asked, cell.under)}))
    places = _places((cell.key, cell.dtype) for cell in tried)
    return (
        f"No such result has the outcome {wanted} in {where}, on {places}; they are: {others}. "
        "Nothing is known here of other releases, keys and dtypes."
    )


def brief_lines(found: Results, selection: Selection) -> list[str]:
    """For a plain `show`: how each call fared on each key, in the last release that tried it."""
    cells = [cell for cell in found.cells if cell.under and selection.holds(cell)]
    by_call: dict[tuple[str, str], list[History]] = defaultdict(list)
    for history in histories(replace(found, cells=cells)):
        by_call[history.op, history.key].append(history)
    lines = []
    for (op, key), own in by_call.items():
        usual = next((it for it in own if it.dtype == key_named(key).default_dtype), own[0])
        last = usual.under[-1]
        text = f"{op} on {key} {usual.dtype}, in torch {last.label}: {in_brief(last.results)}."
        failing = [it.dtype for it in own if _fails_alone(it, last.results)]
        if failing:
            text += f" More fails with {', '.join(dict.fromkeys(failing))}."
        lines.append(terminal_line(text))
    if not lines:
        return []
    return ["", *lines, "For the details, and for what was not probed, add --under all.", ""]


def _fails_alone(history: History, usual: Iterable[TransformResult]) -> bool:
    """Whether it fails under a transform under which the call with the usual dtype does not."""
    known = {it.transform for it in usual if it.failed}
    return any(it.failed and it.transform not in known for it in history.under[-1].results)

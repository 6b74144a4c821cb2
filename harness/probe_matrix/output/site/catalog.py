"""The data inside the page: names, builds, the first view's marks, and where the rest is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from probe_matrix.calls.recipe import RecipeIndex
from probe_matrix.checks.registry import ALL_CHECKS, definition_of
from probe_matrix.core.dtypes import DTYPES, QUANTIZED, SPELLINGS, dtype_order
from probe_matrix.core.keys import key_named
from probe_matrix.core.opnames import select_ops
from probe_matrix.core.results import FORMAT
from probe_matrix.core.transforms import ONNX_PACKAGES, Transform
from probe_matrix.core.versions import timeline
from probe_matrix.lookup.names import aliases, methods_by_symbol
from probe_matrix.lookup.transform_search import stand_ins
from probe_matrix.output.labels import describe
from probe_matrix.output.site import looks
from probe_matrix.output.site.assembly import Harvest
from probe_matrix.output.site.coverage import name_of
from probe_matrix.output.site.differences import KEPT_FIELDS
from probe_matrix.output.site.findings import findings_data
from probe_matrix.output.site.numbering import Numbering
from probe_matrix.output.site.rules import browser_data
from probe_matrix.output.site.shards import FIELDS
from probe_matrix.output.site.sheets import only_in, sheet
from probe_matrix.output.site.survey import Absence, SiteColumn, SiteSurvey
from probe_matrix.spec.matrix import load_matrix
from probe_matrix.store.transform_scope import transform_scope

# The first view has these columns, and the others are a click away.
_MAIN_KEYS = ("CPU", "CUDA", "MPS", "QuantizedCPU", "QuantizedCUDA")
_MAIN_TRANSFORMS = (Transform.COMPILE, Transform.EXPORT, Transform.ONNX)
_FEW_KEYS, _FEW_COLUMNS = 8, 12  # So many are all shown.
# Its first rows are these, and then the core operators.
_POPULAR_CALLS = (
    *("torch.cat", "torch.Tensor.__add__", "torch.Tensor.__iadd__", "torch.Tensor.__matmul__"),
    *("torch.nn.Conv2d", "torch.nn.Linear", "torch.nn.BatchNorm2d", "torch.nn.LayerNorm"),
    *("torch.nn.ReLU", "torch.nn.SiLU", "torch.nn.Softmax", "torch.nn.Dropout"),
)


def catalog(survey: SiteSurvey, found: Harvest, recipe_index: RecipeIndex) -> dict[str, Any]:
    """It also stores the files that are about all operators."""
    ops, keys, numbers = survey.ops, list(survey.usual_columns), survey.op_numbers
    columns = sorted([*survey.columns, *found.extent.transforms], key=lambda it: it.order)
    main = [key for key in keys if key in _MAIN_KEYS or len(keys) <= _FEW_KEYS] or keys[:_FEW_KEYS]
    usual = [survey.usual_columns[key] for key in main]
    first_view = [it for it in columns if it._replace(transform="") in usual]
    first_view = [it for it in first_view if it.transform in ("", *_MAIN_TRANSFORMS)]
    fits_whole = len(survey.columns) <= _FEW_COLUMNS
    if fits_whole:
        main, first_view = keys, columns
    core = [op for name in load_matrix("core").operators for op in select_ops(name.text, ops)]
    shards, newest = Numbering(), only_in(len(survey.builds) - 1, found.histories, first_view)
    return {
        "ops": ops,
        "shard_of": [shards[found.shards[op]] for op in ops],
        "first_rows": [numbers[op] for op in (*_POPULAR_CALLS, *core) if op in numbers],
        "builds": list(_described(survey, found, columns)),
        "keys": [_key(column) for column in survey.usual_columns.values()],
        "main_keys": main,
        "fits_whole": fits_whole,
        "dtypes": sorted({column.dtype for column in columns}, key=dtype_order),
        "columns": columns,
        "statuses": sorted(found.extent.statuses),
        "all_statuses": looks.STATUS_WORDS,
        "transforms": [(it, it.label, it in _MAIN_TRANSFORMS) for it in Transform],
        "checks": [(check, definition_of(check).question) for check in ALL_CHECKS],
        "outcome_letters": looks.OUTCOME_LETTERS,
        "not_made": looks.NOT_MADE,
        "first_view": sheet(ops, newest, first_view),
        "files": {"shards": list(shards), **_files(survey, found, columns, recipe_index)},
        "format": FORMAT,
        "fields": FIELDS,
        "onnx_packages": ONNX_PACKAGES,
        "dtype_names": {**{name: name for name in DTYPES}, **SPELLINGS},
        "quantized_dtypes": QUANTIZED,
        "aliases": list(aliases().items()),
        "methods": list(methods_by_symbol().items()),
    }


def _files(
    survey: SiteSurvey, found: Harvest, columns: Sequence[SiteColumn], recipe_index: RecipeIndex
) -> dict[str, Any]:
    store, keys, builds = found.files.store, survey.usual_columns, survey.builds
    pairs = [
        (f"{old} {new}", (coverage.compared, coverage.sentences(builds[old], builds[new])))
        for (old, new), coverage in sorted(found.ledger.by_pair.items())
    ]
    # The findings of the newest release that has checks, or else of the newest.
    checked = builds[(found.extent.checked or 1 << len(builds) - 1).bit_length() - 1]
    return {
        "sheets": [
            store(sheet(survey.ops, found.histories, [it for it in columns if it.key == key]))
            for key in keys
        ],
        "blockers": [store(found.keys.blockers(survey, key)) for key in keys],
        "charts": store(found.keys.charts(survey)),
        "regressions": found.regressions,
        "other_differences": found.other_differences,
        "pairs": store({"pairs": pairs, "fields": KEPT_FIELDS}),
        "findings": store(findings_data(survey, checked.release, recipe_index)),
        "stand_ins": store(_stand_ins(survey, found)),
        "successors": store(list(map(_successors, survey.absences))),
        "rules": store(browser_data()),
        "references": store(found.references.to_json(survey)),
    }


def _successors(absences: Mapping[str, Absence]) -> list[tuple[str, str]]:
    return sorted((op, it.successor) for op, it in absences.items() if it.successor)


def _key(usual: SiteColumn) -> dict[str, str]:
    key = key_named(usual.key)
    return {"name": usual.key, "kind": key.kind.value, "device": key.device, "dtype": usual.dtype}


def _described(survey: SiteSurvey, found: Harvest, columns: Sequence[SiteColumn]) -> Iterator[Any]:
    ids, extent = Counter(build.environment.id for build in survey.builds), found.extent
    previous = None
    for place, build in enumerate(survey.builds):
        environment = build.environment
        # An id need only be unique within its file, and a download may span several.
        if ids[environment.id] > 1:
            environment = replace(environment, id=f"{environment.id}@{environment.release}")
        tried = {column for column, builds in extent.transforms.items() if builds >> place & 1}
        yield {
            "label": build.label,
            "name": name_of(build),
            "release": build.release,
            "gap": timeline([previous, build.release])[1:-1] if previous else [],
            "environment": environment.to_json(),
            "machine": describe(environment),
            "partial": build.partial,
            "dry_run": bool(extent.dry_run >> place & 1),
            "checked": bool(extent.checked >> place & 1),
            "engine": build.default_engine,
            "columns": [at for at, it in enumerate(columns) if it in build.columns or it in tried],
        }
        previous = build.release


def _stand_ins(survey: SiteSurvey, found: Harvest) -> list[list[int]]:
    """Overloads that were not transformed, each followed by the Python calls that answer for it."""
    tried = found.extent.transformed
    if not tried:
        return []
    scope = transform_scope(tried[max(tried)], survey.builds[max(tried)].schemas)
    overloads = sorted({*scope.binders, *scope.reachers}.difference(scope.ops))
    return [
        [survey.op_numbers[it] for it in (op, *stand_ins([op], scope, wants_all=False).calls)]
        for op in overloads
        if op in survey.op_numbers
    ]

"""Results built in a few words, for tests of what is made of them. None is a measurement."""

import json

from probe_matrix.checks.registry import ALL_CHECKS, Check
from probe_matrix.cli.main import main
from probe_matrix.core.cell import Cell
from probe_matrix.core.keys import key_named
from probe_matrix.core.outcomes import EDITION, CheckReason, CheckResult, Outcome, checks_from_json
from probe_matrix.core.results import Environment, Results
from probe_matrix.core.status import Evidence, Fallback, Fault, Kernel, Status
from probe_matrix.store.migrations import migrated_cell, migrated_check

_UNCALLED = ("registered", "absent", "not-built", "not-applicable")


def cell(op="aten::add.Tensor", status="ok", key="CPU", dtype="float32", engine=None, **more):
    evidence = more.pop("evidence", "dispatcher" if status in _UNCALLED else "executed")
    if status == "no-kernel":
        more = {"failed_op": op, "failed_key": key, **more}
    for name, kind in (("kernel", Kernel), ("fault", Fault), ("fallback", Fallback)):
        if name in more:
            more[name] = kind(more[name])
    device = key_named(key).device
    made = Cell("", op, key, device, dtype, engine, Status(status), Evidence(evidence), **more)
    return migrated_cell(made)


def environment(torch="2.6.0", **more):
    return Environment(more.pop("id", f"torch-{torch}"), torch, "3.11.7", "linux-x86_64", **more)


def results(torch, *cells, patterns=(), schemas=None, partial=False, **more):
    """With `patterns`, the build has the operators of `cells` and `schemas`, and no other."""
    own = environment(torch, **more)
    present = {each.op: f"{each.op}(Tensor self) -> Tensor" for each in cells}
    listed = {own.id: present | (schemas or {})} if patterns else {}
    placed = [each._replace(environment=own.id) for each in cells]
    return Results([own], placed, partial, tuple(patterns), listed)


def side_by_side(*parts):
    return Results(
        [each for part in parts for each in part.environments],
        [each for part in parts for each in part.cells],
        patterns=parts[0].patterns,
        schemas={name: ops for part in parts for name, ops in part.schemas.items()},
    )


def plain(torch, *cells):
    """The JSON of a results file with none of the optional fields, as another tool writes it."""
    fields = ("op", "key", "device", "dtype", "engine", "status", "evidence")
    fields += ("failed_op", "failed_key", "exception", "message")
    own = {"id": "e", "torch": torch, "python": "3.11.7", "platform": "linux-x86_64", "devices": []}
    rows = [
        {"environment": "e", **{name: getattr(each, name) for name in fields}} for each in cells
    ]
    return json.loads(json.dumps({"format": 1, "environments": [own], "cells": rows}))


def command(capsys, *arguments):
    """The exit code, standard output and standard error of `probe-matrix`."""
    code = main([str(argument) for argument in arguments])
    return code, *capsys.readouterr()


def checks(**outcomes):
    """Such as `checks(values="passed", per_channel="fails: the error")`."""
    parts = {name.replace("_", "-"): text.partition(": ") for name, text in outcomes.items()}
    made = checks_from_json(
        {name: {"outcome": it[0], "message": it[2] or None} for name, it in parts.items()},
        ALL_CHECKS,
    )
    return tuple(map(migrated_check, made))


def result(check, outcome, message=None, reason=None, edition=EDITION, **fields):
    """One check as today's edition makes it, such as `result("options", "fails", "the error")`."""
    reason = reason and CheckReason(reason)
    made = CheckResult(Check(check), Outcome(outcome), message, 0, reason, edition=edition)
    return migrated_check(made._replace(**fields))


def right(check="values"):
    return result(check, "passed", "agrees with NumPy", reference="numpy", independent=True)

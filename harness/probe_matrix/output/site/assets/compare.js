// The view that compares two builds.

const compareControls = {
  old: selectControl("old", "From"),
  new: selectControl("new", "To"),
  key: selectControl("key", "Dispatch key"),
};
const KINDS = [
  [
    "regression",
    "Regressions",
    "bad",
    "It worked, was accepted in a dry run, had a kernel, or passed a check or a transform, and no longer does.",
  ],
  ["gain", "Gains", "good", "It runs, is accepted in a dry run, has a kernel, or passes a check or a transform now."],
  [
    "change",
    "Other changes",
    "neutral",
    "Neither better nor worse, as far as the results can tell.",
  ],
];
// These are among the changes, and have a section of their own.
const NEWLY_FOUND = [
  "new-fault",
  "Newly found faults",
  "neutral",
  "Only the newer checks look for these, so they may have been there before.",
];
const DIFFERENCE_FIELDS = [
  "kind",
  "cause",
  "op",
  "key",
  "dtype",
  "engine",
  "old",
  "new",
  "why",
  "evidence",
  "failed_op",
  "check",
  "old_outcome",
  "outcome",
  "check_message",
  "old_evidence",
  "newly_found",
  "under",
  "old_reason",
  "reason",
  "stage",
];

/** A cell counts once, however many of its checks differ. */
const cellsIn = (differences) => distinct(differences.map((it) => it.now)).length;

/** The chip of one side of a difference: that of its transform or check, or else the cell's mark. */
function sideChip(cell, { check, under }, build) {
  if (under) return transformChip(markOfResult(resultUnder(cell, under)));
  if (check) return outcomeChip(resultOf(cell, check));
  return chip(markOf(cell), scorecardOf(cell, build).grade);
}

/** What else differs between the two runs of a cell, and could be the real cause. */
function remarks(differences, from, to) {
  const differ = (old, now) => old && now && old !== now;
  const [had, has] = [from, to].map(onnxVersions);
  const texts = differences.flatMap(({ op, kind, under, old, now }) => [
    now.status === "absent" && successorOf(op.name, to) && `successor: ${successorOf(op.name, to)}`,
    differ(old.engine, now.engine) && `default engine was ${old.engine}`,
    kind === "regression" && differ(old.recipe, now.recipe) && "the recipe changed too",
    under === "onnx" && differ(had, has) && `before with ${had}`,
  ]);
  return distinct(texts.filter((text) => text));
}

/** The cells of one overload that changed in the same way share a line. */
function differenceRows(members, from, to) {
  const route = currentRoute();
  const link = ({ op, now, under }) => {
    const column = {
      key: now.key,
      dtype: now.dtype,
      engine: now.engine === to.engine || now.status === "absent" ? "" : now.engine,
      transform: under,
    };
    const label =
      now.dtype === usualDtype(now.key) && !column.engine ? now.key : columnName(column);
    return el("a", { href: cellHref(op, placeOf(column, to), route) }, label);
  };
  const draw = (same) =>
    el(
      "li",
      {},
      el(
        "span",
        {},
        operatorName(same[0].op),
        same[0].check && el("small", {}, ` ${same[0].check} check`),
        same[0].under && el("small", {}, ` under ${same[0].under}`),
      ),
      el(
        "span",
        { class: "move" },
        sideChip(same[0].old, same[0], from),
        el("span", { role: "img", "aria-label": "became" }, "→"),
        sideChip(same[0].now, same[0], to),
      ),
      el(
        "span",
        { class: "places" },
        same.map(link),
        remarks(same, from, to).map((text) => el("span", { class: "faint" }, text)),
      ),
    );
  function side(cell, { check, under }, build) {
    if (under) return resultUnder(cell, under).words;
    return check ? shownOutcome(resultOf(cell, check)) : markOf(cell) + scorecardOf(cell, build).grade;
  }
  const rows = groupBy(members, (it) =>
    [it.op.name, it.check, it.under, side(it.old, it, from), side(it.now, it, to)].join(" "),
  );
  const list = el("ul", { class: "differences" });
  return [list, inPortions(list, [...rows.values()], draw, 20, 200)];
}

function kindSection([kind, title, , meaning], differences, from, to) {
  const alerts = byCause(differences);
  const draw = ({ cause, members, ops }) => {
    const extent = el(
      "span",
      { class: "extent" },
      `${count(ops.length, "overload")}, ${count(cellsIn(members), "cell")}`,
    );
    const open = kind === "regression" && cause === alerts[0].cause;
    return lazyDetails(
      [el("span", { class: "cause" }, cause), extent],
      () => differenceRows(members, from, to),
      open,
    );
  };
  const list = el("div", { class: "causes" });
  const more = inPortions(list, alerts, draw, 12, 100);
  const body = alerts.length ? [el("p", { class: "lede" }, meaning), list, more] : note("None.");
  return el("section", { id: `${kind}s` }, el("h2", {}, title), body);
}

function transformFields(before, after) {
  return {
    under: after.transform,
    old_outcome: before.outcome,
    outcome: after.outcome,
    old_reason: before.reason,
    reason: after.reason,
    stage: after.stage,
    failed_op: after.failed_op,
  };
}

/** Uses the field names of `probe-matrix diff --json`. */
function collectDifferences(from, to, compared, differences) {
  const rows = differences.map(({ kind, cause, why, check, under, old, now, newlyFound }) => {
    const { op, key, dtype, engine, evidence, failed_op = null } = now;
    return {
      kind,
      cause,
      op,
      key,
      dtype,
      engine,
      old: old.status,
      new: now.status,
      why,
      old_evidence: old.evidence,
      evidence,
      failed_op,
      check,
      old_outcome: check && resultOf(old, check).outcome,
      outcome: check && resultOf(now, check).outcome,
      check_message: check && resultOf(now, check).message,
      newly_found: newlyFound,
      ...(under && transformFields(resultUnder(old, under), resultUnder(now, under))),
    };
  });
  const lists = KINDS.map(([kind]) => [`${kind}s`, rows.filter((row) => row.kind === kind)]);
  const json = {
    old: `torch ${from.release}`,
    new: `torch ${to.release}`,
    compared,
    ...Object.fromEntries(lists),
  };
  return {
    name: `torch-${from.label}-to-${to.label}-differences`,
    json,
    fields: DIFFERENCE_FIELDS,
    rows,
  };
}

function uncomparedChecks(from, to) {
  const unchecked = [from, to].filter((build) => !CHECKED_BUILDS.includes(build));
  return (
    unchecked.length === 1 &&
    notice(`torch ${unchecked[0].label} was not checked, so only whether calls run is compared.`)
  );
}

/** In the words of compare/gaps.py. */
function unevenNotice(cells, tried, derived) {
  return (
    cells > 0 &&
    notice(
      `Tried in a dry run in torch ${tried.release}, but only derived in torch ${derived.release}: `,
      `${count(cells, "cell")}. There a lost kernel raises an alert, but a call that is no longer accepted does not.`,
    )
  );
}

function olderChecksNotice(cells, build, consequence) {
  const said = `Checked less closely in torch ${build.release}, so a fault that only the newer checks find`;
  return cells > 0 && notice(`${said} ${consequence}: ${count(cells, "cell")}.`);
}

/** `cells` has, for each cell, the transforms under which only `tried` has an answer. */
function oneSidedNotice(cells, tried, other) {
  const names = TRANSFORMS.filter((name) => cells.some((own) => own.includes(name))).join(", ");
  return (
    cells.length > 0 &&
    notice(
      `Tried under ${names} in torch ${tried.release}, but skipped or not probed in torch ${other.release}, `,
      `so not compared: ${count(cells.length, "cell")}.`,
    )
  );
}

async function comparison(from, to, key) {
  const { compared, differences: all, uneven, lessClosely, oneSided } = await compareBuilds(from, to);
  if (!compared)
    return notice(
      `torch ${from.label} and ${to.label} have no cell in common, so nothing was compared.`,
    );
  const differences = all.filter((it) => !key || it.now.key === key);
  const ofKind = (kind) =>
    differences.filter((it) => (it.newlyFound ? NEWLY_FOUND[0] : it.kind) === kind);
  const [regressions, ...others] = KINDS;
  const kinds = ofKind(NEWLY_FOUND[0]).length ? [regressions, NEWLY_FOUND, ...others] : KINDS;
  const total = ([kind, title, tone]) => {
    const own = ofKind(kind);
    const overloads = count(distinct(own.map((it) => it.op)).length, "overload");
    return el(
      "li",
      { class: own.length ? tone : "neutral" },
      el("span", {}, title),
      el("strong", {}, figure(cellsIn(own))),
      el("small", {}, `cells, in ${overloads}`),
    );
  };
  return [
    from.index > to.index &&
      notice(`This looks back in time: a regression here is something that ${from.label} gained.`),
    uncomparedChecks(from, to),
    unevenNotice(uneven.old, from, to),
    unevenNotice(uneven.now, to, from),
    olderChecksNotice(lessClosely.old, from, "is listed as newly found, and is no regression"),
    olderChecksNotice(lessClosely.now, to, "cannot show there"),
    oneSidedNotice(oneSided.old, from, to),
    oneSidedNotice(oneSided.now, to, from),
    el("ul", { class: "totals" }, kinds.map(total)),
    el(
      "div",
      { class: "toolbar" },
      el(
        "p",
        { role: "status" },
        `${count(compared, "cell")} compared, from torch ${from.release} to ${to.release}${key ? `; only ${key} is shown` : ""}.`,
        " This view does not compare the numbers that the calls return. ",
        el("code", {}, "probe-matrix diff"),
        " does, for the results of two runs.",
      ),
      downloadButtons(async () => collectDifferences(from, to, compared, differences)),
    ),
    kinds.map((kind) => kindSection(kind, ofKind(kind[0]), from, to)),
  ];
}

function showCompare(route) {
  const report = $("#compare .report");
  if (BUILDS.length === 1) {
    const command = el("code", {}, "--probe-torch=2.6,2.7");
    return fill(
      report,
      notice(
        `These results hold only torch ${BUILDS[0].release}. To compare releases, probe several: `,
        command,
      ),
    );
  }
  const ignored = [];
  const choose = chooser(route, ignored);
  const to = choose.build("new", BUILDS.at(-1));
  const from = choose.build("old", BUILDS[to.index - 1] ?? to);
  const key = choose.one("key", [...KEYS.keys()], "");
  compareControls.old.update(RELEASE_OPTIONS, from.label, null);
  compareControls.new.update(RELEASE_OPTIONS, to.label, null);
  compareControls.key.update([["", "All"], ...asOptions([...KEYS.keys()])], key);
  fillLater(
    report,
    comparison(from, to, key).then((content) => [ignoredNotice(ignored), content]),
  );
}

function setUpCompare() {
  if (BUILDS.length > 1)
    fill(
      $("#compare .controls"),
      Object.values(compareControls).map((it) => it.node),
    );
}

// The wrong results and crashes of the newest checked release, by cause, as findings.py wrote them.

const findingsControls = {
  ops: textControl("calls", "Calls", "add, nn.Conv*"),
  key: selectControl("key", "Dispatch key"),
};

const placeOfFinding = ({ on, transform, build }) =>
  placeOf({ ...COLUMN_NAMED.get(on), transform: transform ?? "" }, BUILDS[build]);

async function findingScript(finding) {
  const [op, place] = [OPERATOR_NAMED.get(finding.op), placeOfFinding(finding)];
  await loadOperators([op]);
  const cell = cellAt(op, place);
  const result = [...cell.checks, ...cell.under].find(
    (it) => (it.check ?? it.transform) === (finding.check ?? finding.transform),
  );
  return [
    scriptBlock(cell, place.build, result),
    note("This command prints it too:"),
    codeBlock(reproCommand(cell, place.build, result), "the command"),
  ];
}

function findingItem(finding) {
  const op = OPERATOR_NAMED.get(finding.op);
  const others = finding.others.length > 0 && `, with ${finding.others.join(", ")}`;
  const script = ["Script", el("span", { class: "unseen" }, ` for ${op.name}`)];
  return el(
    "li",
    {},
    el(
      "div",
      {},
      el("a", { href: cellHref(op, placeOfFinding(finding)) }, operatorName(op)),
      el("small", { class: "extent" }, finding.extent, others),
    ),
    el("div", { class: "where" }, el("p", {}, finding.keys), el("small", {}, finding.dtypes)),
    el(
      "div",
      {},
      el("p", { class: "what" }, finding.what),
      finding.size && el("p", { class: "size" }, finding.size),
    ),
    el("div", { class: "releases" }, finding.releases),
    lazyDetails(script, () => fillLater(el("div"), findingScript(finding))),
  );
}

async function findingsReport(route, ignored) {
  const { release, gaps, summary, machines, tables } = await loadData(FILES.findings);
  $("#findings h1").textContent = `Wrong results and crashes in torch ${release}`;
  const key = chooser(route, ignored).one("key", [...KEYS.keys()], "");
  const ops = route.calls?.trim() && operatorsNamed(route.calls);
  findingsControls.key.update(withAll([...KEYS.keys()]), key);
  const isChosen = (it) =>
    (!key || it.keys.split(", ").includes(key)) &&
    (!ops || it.calls.some((at) => ops.has(OPERATORS[at])));
  const chosen = tables.map(([title, rows], i) => ({
    title,
    rows: rows.filter(isChosen),
    id: `findings-${i}`,
  }));
  const jump = ({ title, rows, id }) =>
    el(
      "li",
      { class: rows.length ? "fails" : "unknown" },
      button([el("span", {}, title), el("strong", {}, figure(rows.length))], () =>
        $(`#${id} h2`).focus(),
      ),
    );
  function section({ title, rows, id }) {
    const list = el("ul", { class: "findings" });
    const body = rows.length
      ? [list, inPortions(list, rows, findingItem, 15, 100)]
      : note("None that the checks found.");
    return el("section", { id }, el("h2", { tabindex: "-1" }, title), body);
  }
  const counts = key && new Map(await loadData(FILES.charts)).get(key)[buildNamed(release).index];
  const fields = ["op", "keys", "dtypes", "what", "size", "releases", "extent"];
  const rows = chosen.flatMap(({ title, rows: own }) =>
    own.map((it) => ({
      kind: title,
      ...Object.fromEntries(fields.map((name) => [name, it[name]])),
    })),
  );
  return [
    ignoredNotice(ignored),
    gaps.map((text) => notice(text)),
    counts &&
      !counts.checked &&
      !rows.length &&
      notice(
        `Not probed: no result on ${key} was checked in torch ${release}, so its faults are not known.`,
      ),
    el("ul", { class: "totals" }, chosen.map(jump)),
    el(
      "div",
      { class: "toolbar" },
      note(summary),
      downloadButtons(async () => ({
        name: `torch-${release}-findings`,
        json: { release, findings: rows },
        fields: ["kind", ...fields],
        rows,
      })),
    ),
    chosen.map(section),
    note(
      `From a run on ${machines}. A call that is not listed is shown to compute the right values only as far as its checks passed.`,
    ),
  ];
}

function showFindings(route) {
  findingsControls.ops.update(route.calls ?? "");
  fillLater($("#findings .report"), findingsReport(route, []));
}

const setUpFindings = () => showControls($("#findings .controls"), Object.values(findingsControls));

// The results of one cell under transforms, in its panel and on its call's page.

/** Such as "onnx 1.19.0, onnxscript 0.5.4, onnxruntime 1.23.0". */
function onnxVersions({ environment }) {
  const stated = CATALOG.onnx_packages.filter((name) => environment[name]);
  return stated.map((name) => `${name} ${environment[name]}`).join(", ");
}

function factList(rows) {
  const shown = rows.filter(([, value]) => value);
  const line = ([name, value]) => [el("dt", {}, name), el("dd", {}, value)];
  return shown.length > 0 && el("dl", { class: "facts" }, shown.map(line));
}

function transformItem(place, cell, result) {
  const { transform, message, look } = result;
  const facts = factList([
    ["Stage", result.stage],
    ["Operator", result.failed_op && linkTo(result.failed_op, place)],
    ["Packages", transform === "onnx" && onnxVersions(place.build)],
  ]);
  return el(
    "li",
    { "data-transform": transform },
    chip({ ...look, note: "" }),
    el("p", { class: "question" }, el("strong", {}, transform), " ", look.meaning),
    el(
      "div",
      {},
      facts,
      hasFailed(result) ? failureDetails(cell, place.build, result) : message && note(message),
    ),
  );
}

/** Where a call without results here can turn: another release or dtype, or the calls that stand in. */
async function transformsElsewhere(op, { column }) {
  const standIns = standInsIn(await loadData(FILES.stand_ins)).get(op);
  if (standIns)
    return [
      " These Python calls bind or reach it: ",
      withCommas(standIns.map((it) => callLink(it))),
      ".",
    ];
  const nearness = (it) =>
    (it.key === column.key) + (it.dtype === column.dtype) + (it.transform === column.transform);
  const columns = columnsOf(op)
    .filter((it) => it.transform)
    .sort((a, b) => nearness(b) - nearness(a));
  const places = BUILDS.toReversed().flatMap((build) => columns.map((it) => placeOf(it, build)));
  const tried = places.find(
    (it) => isProbed(recordedLook(op, it)) && !isAbsent(recordedLook(op, it)),
  );
  const text = tried && `${columnWords(tried.column)} in torch ${tried.build.label}`;
  return tried && [" See ", el("a", { href: cellHref(op, tried) }, text), "."];
}

const notTransformed = async (op, place) =>
  note(
    "Not probed: this call was not compiled, exported or otherwise transformed.",
    await transformsElsewhere(op, place),
  );

/** The transform of the place's column comes first, and then those that fail. */
async function transformsSection(op, place, cell) {
  if (!TRIED_COLUMNS.length || cell.status !== "ok") return undefined;
  const section = (...content) =>
    el(
      "section",
      { id: "transforms", class: "results" },
      el("h3", {}, "Under transforms"),
      content,
    );
  if (!cell.under.length) return section(await notTransformed(op, place));
  const rank = (it) => (it.transform === place.column.transform ? 0 : hasFailed(it) ? 1 : 2);
  const results = cell.under.toSorted((a, b) => rank(a) - rank(b));
  const eager = placeOf(inEagerMode(place.column), place.build);
  const notTried = TRANSFORMS.filter((name) => !cell.under.some((it) => it.transform === name));
  return section(
    el(
      "ul",
      {},
      results.map((result) => transformItem(eager, cell, result)),
    ),
    notTried.length > 0 && note(`Not probed: ${notTried.join(", ")}.`),
  );
}

/** One line under the verdict on eager mode, which alone would let a failure go unseen. */
function transformsInBrief(op, { column, build }, cell) {
  const failing = cell?.under.filter(hasFailed) ?? [];
  const link = ({ transform, look }) => [
    el("a", { href: cellHref(op, placeOf({ ...column, transform }, build)) }, transform),
    ` (${look.says})`,
  ];
  const text = [
    "That is in eager mode. It does not pass under ",
    withCommas(failing.map(link)),
    ".",
  ];
  return failing.length > 0 && el("p", { class: "note", id: "failing-under" }, text);
}

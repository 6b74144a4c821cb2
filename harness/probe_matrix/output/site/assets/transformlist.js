// The results of one cell under transforms, in its panel.

/** Such as "onnx 1.19.0, onnxscript 0.5.4, onnxruntime 1.23.0". */
function onnxVersions({ environment }) {
  const stated = CATALOG.transforms.packages.filter((name) => environment[name]);
  return stated.map((name) => `${name} ${environment[name]}`).join(", ");
}

async function transformScript(op, build, cell, { transform, script }) {
  if (!(script >= 0))
    return note(NO_SCRIPT.get(script) ?? "The script of this transform cannot be written here.");
  const code =
    scriptHeading(cell, build, `, under ${transform}`) + (await loadScript(op, build, script));
  return codeBlock(code, `the script under ${transform}`);
}

function transformFacts(result, place) {
  const rows = [
    ["Stage", result.stage],
    ["Operator", result.failed_op && linkTo(result.failed_op, place)],
    ["Packages", result.transform === "onnx" && onnxVersions(place.build)],
  ].filter(([, value]) => value);
  const line = ([name, value]) => [el("dt", {}, name), el("dd", {}, value)];
  return rows.length > 0 && el("dl", { class: "facts" }, rows.map(line));
}

function transformItem(op, place, cell, result) {
  const { transform, message } = result;
  const command = reproCommand(cell, place.build, ["--under", transform]);
  const failure = () => [
    message && el("pre", { class: "message", tabindex: "0" }, message),
    differenceNote(result.difference),
    codeBlock(command, `the command for ${transform}`),
    lazyDetails(["Script", el("span", { class: "unseen" }, ` under ${transform}`)], () =>
      fillLater(el("div"), transformScript(op, place.build, cell, result)),
    ),
  ];
  const details = hasFailed(result) ? failure() : message && note(message);
  return el(
    "li",
    { "data-transform": transform },
    transformChip(markOfResult(result)),
    el("p", { class: "question" }, el("strong", {}, transform), " ", result.sentence),
    el("div", {}, transformFacts(result, place), details),
  );
}

/** Where a cell without results can turn: another release or dtype, or a Python call. */
function transformsElsewhere(op, place) {
  const { key, dtype } = place.column;
  const isNear = (it) => (it.key === key) + (it.key === key && it.dtype === dtype);
  const link = (other, tried, build) => {
    const target = placeOf({ key: tried.key, dtype: tried.dtype, engine: "" }, build);
    const text = `${other.name} on ${columnName(target.column)} in torch ${build.label}`;
    return el("a", { href: cellHref(other, placeUnder(target, tried.transform)) }, text);
  };
  for (const build of [...TRANSFORMED_BUILDS].reverse()) {
    const wanted = triedIn(build).filter(isTriedFor(place.column.transform ?? "all"));
    const nearestFirst = wanted.sort((a, b) => isNear(b) - isNear(a));
    const links = (standInsIn(build).get(op) ?? [op]).flatMap((other) => {
      const tried = nearestFirst.find((it) => triedMarkAt(other, placeOf(it, build)));
      return tried ? [link(other, tried, build)] : [];
    });
    if (links.length) return [" See ", withCommas(links), "."];
  }
  return [];
}

/** The transform of the place's column comes first, and then those that fail. */
function transformsSection(op, place, cell) {
  if (!TRANSFORMED_BUILDS.length || !hasRun(markAt(op, place))) return undefined;
  const section = (...content) =>
    el("section", { id: "transforms" }, el("h3", {}, "Under transforms"), content);
  if (!cell.under.length) {
    const text = "Not probed: this call was not compiled, exported or otherwise transformed.";
    return section(note(text, transformsElsewhere(op, place)));
  }
  const rank = (it) => (it.transform === place.column.transform ? 0 : hasFailed(it) ? 1 : 2);
  const results = [...cell.under].sort((a, b) => rank(a) - rank(b));
  const notTried = TRANSFORMS.filter((name) => !resultUnder(cell, name));
  return section(
    el(
      "ul",
      {},
      results.map((result) => transformItem(op, eagerPlace(place), cell, result)),
    ),
    notTried.length > 0 && note(`Not probed: ${notTried.join(", ")}.`),
  );
}

/** Heads the panel of a cell that was opened from the column of a transform. */
function transformVerdict(op, place) {
  const mark = transformMarkAt(op, place);
  const summary = `Under ${TRANSFORM_LABELS.get(place.column.transform)}: ${mark.words}.`;
  const meaning = el("p", {}, el("strong", {}, summary), mark.meaning);
  return el("div", { class: "verdict" }, transformChip(mark), meaning);
}

/** One line under the verdict on eager mode, which alone would let a failure go unseen. */
function transformsInBrief(op, place) {
  const marks = TRANSFORMS.map((name) => [name, triedMarkAt(op, placeUnder(place, name))]);
  const failing = marks.filter(([, mark]) => mark && hasFailed(mark));
  const link = ([name, mark]) => [
    el("a", { href: cellHref(op, placeUnder(place, name)) }, name),
    ` (${mark.words})`,
  ];
  const text = ["That is in eager mode. It does not pass under ", withCommas(failing.map(link)), "."];
  return failing.length > 0 && el("p", { class: "note", id: "failing-under" }, text);
}

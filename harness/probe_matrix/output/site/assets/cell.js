// One cell in full: its history, the error, the remedy, the evidence and the script.

const dialog = $("#cell");
const EVIDENCE = {
  executed: "Executed: the call was made, with real tensors of this key on this device.",
  "dry-run":
    "Dry run: the call was made with real CUDA tensors, on a stand-in for the CUDA runtime. No kernel ran.",
  dispatcher: "Not executed: read from this build's dispatcher.",
  inferred: "Not executed: inferred from the same call on the CPU.",
  declared: "Not executed: read from the kernels that this release declares for the backend.",
};
const LISTED = "Not executed: read from the lists that PyTorch's own tests ship in this release.";
// Keyed by the negative codes in scripts.py. A cell without a call has its own message.
const NO_SCRIPT = new Map([
  [
    -2,
    "This cell was probed with other recipes than the site was built with, so its exact call is not known here.",
  ],
  [-3, "These results do not hold the operator's schema, from which a script is written."],
]);
const NOT_MADE = "This call was not made. Run it on a machine that has the device.";
const NEEDS_A_GPU = "This call was made in a dry run, in which no kernel ran. The script needs a GPU.";

function failedIn(cell, place) {
  const inner = OPERATOR_NAMED.get(cell.failed_op);
  const key = cell.failed_key ?? cell.key;
  const column = key === cell.key ? place.column : columnNamed(key);
  const name = el("code", {}, cell.failed_op);
  const isOther = inner && column && (cell.failed_op !== cell.op || key !== cell.key);
  const link = isOther
    ? el("a", { href: cellHref(inner, placeOf(column, place.build)) }, name)
    : name;
  return [link, ` on ${key}`, failsInItself(cell) ? "" : ", which this operator calls"];
}

function linkTo(name, place) {
  const [op, code] = [OPERATOR_NAMED.get(name), el("code", {}, name)];
  return op ? el("a", { href: cellHref(op, place) }, code) : code;
}

function successorLink(name, place) {
  const successor = successorOf(name, place.build);
  return successor && linkTo(successor, place);
}

/** The row of `facts` with the dtypes that should work, where the cell's method tells them apart. */
function dtypesFact(cell, place) {
  const method = methodOf(cell);
  const dtypes = promisingDtypes(OPERATOR_NAMED.get(cell.op), cell.key, place.build).join(", ");
  return [method === "listed" ? "Tested with" : "Accepted with", BY_DTYPE.includes(method) && dtypes];
}

function controlText({ control, evidence }) {
  const isDry = evidence === "dry-run" && control.split("/")[0].endsWith("CUDA");
  return `The same recipe ${isDry ? "is accepted" : "runs"} on ${control}.`;
}

function facts(cell, place, schema) {
  const { kernel_keys: keys = [] } = cell;
  const common = keys.filter((key) => KEYS.has(key));
  const listed =
    keys.length > 12 && common.length
      ? `${common.join(", ")} and ${keys.length - common.length} more`
      : keys.join(", ");
  const other = isFailure(markOf(cell)) && equivalentOf(OPERATOR_NAMED.get(cell.op), place);
  const rows = [
    ["Replaced by", cell.status === "absent" && successorLink(cell.op, place)],
    ["Failed in", cell.failed_op && failedIn(cell, place)],
    ["Has kernels", listed],
    [
      "Calls",
      cell.reaches?.length && cell.reaches.flatMap((it, i) => [i > 0 && ", ", linkTo(it, place)]),
    ],
    ["Instead", other && [linkTo(other.name, place), " runs here."]],
    dtypesFact(cell, place),
    ["Evidence", methodOf(cell) === "listed" ? LISTED : EVIDENCE[cell.evidence]],
    ["Control", cell.control && controlText(cell)],
    ["Ended by", cell.signal ?? cell.fault],
    ["Engine", cell.engine],
    ["Machine", place.build.machine],
    ["Schema", schema && !OPERATOR_NAMED.get(cell.op).isCall && el("code", {}, schema)],
  ];
  const shown = rows.filter(([, value]) => value);
  return el(
    "dl",
    { class: "facts" },
    shown.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );
}

function output(title, text) {
  return text && [el("h3", {}, title), el("pre", { class: "output", tabindex: "0" }, text)];
}

function scriptHeading(cell, build, more = "") {
  const heading = `${cell.op} on ${columnName(cell)}, torch ${build.environment.torch}${more}`;
  // A line break in a name would end the comment, and the rest of the name would be code.
  return `# ${heading.replace(/[^\x20-\x7e]/g, "?")}\n`;
}

async function scriptSection(op, build, cell) {
  if (!(cell.script >= 0))
    return cell.script < -1 && [el("h3", {}, "Script"), note(NO_SCRIPT.get(cell.script))];
  const code = scriptHeading(cell, build) + (await loadScript(op, build, cell.script));
  return [
    el("h3", {}, "Script"),
    cell.evidence !== "executed" && note(cell.evidence === "dry-run" ? NEEDS_A_GPU : NOT_MADE),
    el("div", { id: "script" }, codeBlock(code, "the script")),
  ];
}

async function cellAdvice(op, place, cell) {
  const pasted = pastedErrorAt(op, place.column);
  if (pasted) return adviceOnPasted(pasted);
  const error = cell && errorOfCell(cell, op, place.build);
  return error && adviceOn(error, await recordedFacts(error, op, place, place.build));
}

function worksWith({ works_with: labels }) {
  const ways = labels.flatMap((label, i) => [i > 0 && ", or with ", el("code", {}, label)]);
  return el("p", { id: "works-with" }, "The call does run with ", ways, ".");
}

async function cellDetails(op, opened) {
  const place = eagerPlace(opened);
  const loaded = await loadOperators(place.build, [op]);
  const cell = cellAt(op, place, loaded) ?? impliedCell(op, place);
  const advice = el("div", { class: "advice" }, await cellAdvice(op, place, cell));
  if (!cell) return advice;
  const text = [cell.exception, cell.message].filter((part) => part).join(": ");
  const transforms = transformsSection(op, opened, cell);
  const isUnder = Boolean(opened.column.transform);
  return [
    isUnder && transforms,
    output(cell.exception ? "Error" : "Finding", text),
    cell.works_with.length > 0 && worksWith(cell),
    advice,
    checksSection(op, place, cell),
    !isUnder && transforms,
    el("h3", {}, "Details"),
    facts(cell, place, loaded.get(op.name)?.schema),
    output("Last output of the process", cell.stderr),
    output("Warnings", cell.warnings.join("\n")),
    await scriptSection(op, place.build, cell),
  ];
}

function verdict(op, place) {
  // A result is not called right if the checks of another release find it wrong in a new way.
  const scorecard = scorecardAt(op, place);
  const all = doubtsOf(op, place.column);
  const doubts = isTooOld(scorecard, "values", all) ? all : NO_DOUBTS;
  const { letter, grade } = appearanceAt(op, place, doubts);
  const hasWords = hasRun(letter) && (grade || scorecard.remarks.length > 0);
  const summary = hasWords && el("strong", {}, `Runs, ${scorecardWords(scorecard, doubts)}.`);
  const meaning = el("p", {}, summary, gradedMark(letter, grade).meaning);
  return el("div", { class: "verdict" }, fullChip(letter, grade), meaning);
}

function eagerLine(op, place) {
  const link = el("a", { href: cellHref(op, place) }, "In eager mode");
  return el("p", { class: "note", id: "in-eager" }, link, `: ${appearanceAt(op, place).spoken}.`);
}

function cellContent(op, place) {
  const { column, build } = place;
  const pasted = pastedErrorAt(op, column);
  const guessed = pasted && !cellOfError(pasted).known && BUILDS.length > 1;
  return [
    el(
      "p",
      { class: "where" },
      [column.key, column.dtype, column.engine, `torch ${build.environment.torch}`]
        .filter((it) => it)
        .join(" · "),
    ),
    column.transform
      ? [transformVerdict(op, place), eagerLine(op, eagerPlace(place))]
      : [verdict(op, place), transformsInBrief(op, place)],
    pasted &&
      notice(
        "The cause and remedy below are for the error that you pasted.",
        guessed && " Choose your release in the strip.",
      ),
    BUILDS.length > 1 && [el("h3", {}, "History"), strip(op, place)],
    fillLater(el("div", { id: "details" }), cellDetails(op, place)),
  ];
}

function showCell(route) {
  if (!route.op) return dialog.open && dialog.close();
  const op = OPERATOR_NAMED.get(route.op) ?? search(route.op).meant[0];
  const column = columnNamed(route.on ?? CATALOG.keys[0].name);
  const transform = transformNamed(route.transform ?? "");
  const build = buildNamed(route.in ?? route.release ?? BUILDS.at(-1).label);
  const missing = !op
    ? `the operator ${route.op}`
    : !column
      ? route.on
      : `torch ${route.in ?? route.release}`;
  const title = el(
    "h2",
    { id: "cell-title", tabindex: "-1" },
    op ? operatorName(op) : "No such cell",
  );
  const close = button("✕", () => change(NO_CELL), { class: "close", "aria-label": "Close" });
  const wasInStrip = document.activeElement?.closest(".strip");
  fill(
    dialog,
    el("div", { class: "bar" }, title, close),
    el(
      "div",
      { class: "content" },
      op && column && build
        ? cellContent(op, placeOf({ ...column, transform }, build))
        : notice(`These results do not cover ${missing}.`),
    ),
  );
  if (!dialog.open) dialog.showModal();
  ((wasInStrip && $("[aria-current]", dialog)) || title).focus();
  dialog.scrollTop = 0;
}

function setUpCell() {
  dialog.addEventListener("close", () => !dialog.open && currentRoute().op && change(NO_CELL));
  // A press on the backdrop reaches the dialog itself, as does one on its scroll bar.
  dialog.addEventListener("mousedown", (event) => {
    if (event.target === dialog && event.clientX < dialog.getBoundingClientRect().left)
      dialog.close();
  });
}

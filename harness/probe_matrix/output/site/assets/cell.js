// One cell in full, in a panel above any view: its error, the remedy, its history and its script.

const dialog = $("#cell");
const EVIDENCE = {
  executed: "Executed: the call was made, with real tensors of this key on this device.",
  "dry-run":
    "Dry run: the call was made with real CUDA tensors, on a stand-in for the CUDA runtime. No kernel ran.",
  dispatcher: "Not executed: read from this build's dispatcher.",
  inferred: "Not executed: inferred from the same call on the CPU.",
  declared:
    "Not executed: read from the kernels that this release declares, and from the lists in its own tests.",
};

function failedIn(cell, place) {
  const key = cell.failed_key ?? cell.key;
  const column = key === cell.key ? place.column : KEYS.has(key) && usualColumn(key);
  const isOther = column && (cell.failed_op !== cell.op || key !== cell.key);
  const name = isOther
    ? linkTo(cell.failed_op, placeOf(column, place.build))
    : code(cell.failed_op);
  return [name, ` on ${key}`, cell.failed_op !== cell.op && ", which this operator calls"];
}

/** The `quantized::` operator that runs where its `aten::` namesake does not. */
async function namesakeThatRuns(op, place) {
  const other =
    op.namespace === "aten" && OPERATOR_NAMED.get(`quantized::${op.local.replace(/^_+|_+$/g, "")}`);
  if (!other || place.column.key !== "QuantizedCPU" || !isFailure(lookAt(op, place)))
    return undefined;
  await loadOperators([other]);
  return hasRun(lookAt(other, place)) && [linkTo(other.name, place), " runs here."];
}

/** The name of what replaced an overload that the build lacks. */
async function successorOf(op, build) {
  const pairs = (await loadData(FILES.successors))[build.index];
  return pairs.find(([removed]) => removed === op.name)?.[1];
}

/** The dtypes that should work, where a dry run or PyTorch's tests tell them apart. */
function dtypesFact(op, { column, build }) {
  const withStatus = (status) =>
    dtypesOn(column.key).filter(
      (dtype) => lookAt(op, placeOf({ ...column, dtype }, build)).status === status,
    );
  return [
    ["Accepted with", withStatus("accepted").join(", ")],
    ["Tested with", withStatus("tested").join(", ")],
  ];
}

function controlText({ control, evidence }) {
  const isDry = evidence === "dry-run" && control.split("/")[0].endsWith("CUDA");
  return `The same recipe ${isDry ? "is accepted" : "runs"} on ${control}.`;
}

async function facts(op, place, cell) {
  const { kernel_keys: keys = [] } = cell;
  const common = keys.filter((key) => KEYS.has(key));
  const isLong = keys.length > 12 && common.length > 0;
  const successor = cell.status === "absent" && (await successorOf(op, place.build));
  const schema = !op.isCall && op.schemas[place.build.index];
  return factList([
    ["Replaced by", successor && linkTo(successor, place)],
    ["Failed in", cell.failed_op && failedIn(cell, place)],
    [
      "Has kernels",
      isLong ? `${common.join(", ")} and ${keys.length - common.length} more` : keys.join(", "),
    ],
    ["Calls", cell.reaches?.length && withCommas(cell.reaches.map((it) => linkTo(it, place)))],
    ["Instead", await namesakeThatRuns(op, place)],
    ...dtypesFact(op, place),
    ["Evidence", EVIDENCE[cell.evidence]],
    ["Control", cell.control && controlText(cell)],
    ["Ended by", cell.signal ?? cell.fault],
    ["Engine", cell.engine],
    ["Machine", place.build.machine],
    ["Schema", schema && code(schema)],
  ]);
}

const output = (title, text) =>
  text && [el("h3", {}, title), el("pre", { class: "output", tabindex: "0" }, text)];

function errorOutput(cell) {
  const ways = cell.works_with.flatMap((label, i) => [i > 0 && ", or with ", code(label)]);
  return [
    output(
      cell.exception ? "Error" : "Finding",
      [cell.exception, cell.message].filter((it) => it).join(": "),
    ),
    ways.length > 0 && el("p", { class: "works-with" }, "The call does run with ", ways, "."),
  ];
}

function verdict(look, transform) {
  const says = transform ? `Under ${TRANSFORM_LABELS.get(transform)}: ${look.says}` : look.says;
  return el(
    "div",
    { class: "verdict" },
    chip({ ...look, note: "" }),
    el("p", {}, el("strong", {}, says), look.meaning),
  );
}

function eagerLine(op, place) {
  const link = el("a", { href: cellHref(op, place) }, "In eager mode");
  return el("p", { class: "note", id: "in-eager" }, link, `: ${lookAt(op, place).says}.`);
}

async function cellContent(op, opened) {
  await loadOperators([op]);
  const { column, build } = opened;
  const place = placeOf(inEagerMode(column), build);
  const [cell, pasted] = [cellAt(op, place), pastedErrorAt(op, column)];
  const advice = await (pasted ? adviceOnPasted(pasted) : adviceOnCell(cell, build));
  const transforms = cell && (await transformsSection(op, opened, cell));
  const isGuess = currentMemo().isGuess && !pasted?.release && BUILDS.length > 1;
  return [
    el(
      "p",
      { class: "where" },
      [column.key, column.dtype, column.engine, `torch ${build.environment.torch}`]
        .filter((it) => it)
        .join(" · "),
      el("a", { href: callHref(op, build) }, "Everything about this call"),
    ),
    verdict(lookAt(op, opened), column.transform),
    column.transform ? eagerLine(op, place) : transformsInBrief(op, place, cell),
    pasted &&
      notice(
        "The cause and remedy below are for the error that you pasted.",
        isGuess && " Choose your release in the history.",
      ),
    BUILDS.length > 1 && [el("h3", {}, "History"), strip(op, opened)],
    column.transform && transforms,
    cell && errorOutput(cell),
    advice,
    cell && [
      checksSection(op, place, cell),
      !column.transform && transforms,
      el("h3", {}, "Details"),
      await facts(op, place, cell),
      output("Last output of the process", cell.stderr),
      output("Warnings", cell.warnings.join("\n")),
      cell.script !== -1 &&
        cell.script !== undefined && [
          el("h3", {}, "Script"),
          el("div", { id: "script" }, scriptBlock(cell, build)),
        ],
    ],
  ];
}

function showCell(route) {
  if (!route.op) return dialog.open && dialog.close();
  const op = OPERATOR_NAMED.get(route.op) ?? searchFor(route.op).meant[0];
  const column = columnNamed(route.on ?? CATALOG.keys[0].name);
  const build = buildNamed(route.in ?? route.release ?? NEWEST.label);
  const missing = !op
    ? `the operator ${route.op}`
    : !column
      ? route.on
      : !build && `torch ${route.in ?? route.release}`;
  const [title, content] = [$("#cell-title"), $("#cell .content")];
  const wasInStrip = document.activeElement?.closest(".strip");
  fill(title, op ? operatorName(op) : "No such cell");
  if (!dialog.open) fill(content);
  const place =
    !missing &&
    placeOf({ ...column, transform: transformNamed(route.transform ?? "") ?? "" }, build);
  const shown = missing
    ? Promise.resolve(notice(`These results do not cover ${missing}.`))
    : cellContent(op, place);
  fillLater(content, shown, () => wasInStrip && $("[aria-current]", dialog)?.focus());
  if (!dialog.open) dialog.showModal();
  if (wasInStrip) return;
  title.focus();
  dialog.scrollTop = 0;
}

function setUpCell() {
  $("#cell .close").addEventListener("click", () => change(NO_CELL));
  dialog.addEventListener("close", () => !dialog.open && currentRoute().op && change(NO_CELL));
  // A press on the backdrop reaches the dialog itself, as does one on its scroll bar.
  dialog.addEventListener("mousedown", (event) => {
    if (event.target === dialog && event.clientX < dialog.getBoundingClientRect().left)
      dialog.close();
  });
}

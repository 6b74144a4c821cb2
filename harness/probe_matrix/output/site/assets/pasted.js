// A pasted error leads to its cells. Its text stays in the browser, and out of the URL.
// The memo's `pasted` is {errors, cells}: what the parser found, each with the `landing` that is its
// own cell, and the cells whose message is in the text. A cell is kept as the state of its link.

const MAX_PASTED = 20;
const MAX_LINKS = 12;
// So many shards are all read, to find the cells of an error by their messages.
const FEW_SHARDS = 4;
const SHORTEST_MESSAGE = 12;

/** Whether a text that arrived at once is anything but a search that finds something. */
function mayBeError(text) {
  if (text.trim().includes("\n") || text.length > LONGEST_QUERY) return true;
  return Boolean(splitQuery(text).name) && !publicName(text) && !/^\s*[\w.:*]*\s*$/.test(text);
}

function showsError(look, error) {
  if (error.kind === "no-operator") return isAbsent(look);
  if (!checkOfError(error)) return isFailure(look);
  // A capital is a failure that PyTorch documents.
  return /[wcfA-Z]/.test(look.outcomes.charAt(CHECKS.indexOf(error.feature)));
}

/** The error's own cell: in the release that it names, else the last that fails, else the newest. */
async function landingOf(error) {
  const { op, key, dtype } = isRecorded(error) ? subjectOf(error) : {};
  const onKey = key ?? (error.kind === "no-operator" && CATALOG.keys[0].name);
  const usual = !isAboutDtype(error) && KEYS.has(onKey) && columnNamed(onKey);
  const column = op && (columnNamed(`${onKey}/${dtype}`) ?? usual);
  if (!column) return undefined;
  await loadOperators([op]);
  const { looks } = historyOf(op, column);
  const last =
    BUILDS[looks.findLastIndex((it) => showsError(it, error))] ??
    BUILDS[looks.findLastIndex(isProbed)];
  const build = last && ((error.release && buildNamed(error.release)) || last);
  return (
    build && {
      ...cellState(op, placeOf(column, build)),
      fails: showsError(looks[build.index], error),
    }
  );
}

/** In a run's own results, any error can be found, also one of a library that no rule knows. */
async function cellsQuotedIn(text, errors) {
  if (
    FILES.shards.length > FEW_SHARDS &&
    !FILES.shards.every((name) => document.getElementById(name))
  )
    return [];
  await loadOperators(OPERATORS);
  const plain = (it) => it.replace(/\s+/g, " ");
  const pasted = plain(text);
  const isQuoted = remembering((message) => {
    const sentence = plain((message ?? "").split(/\. |\n/)[0]).trim();
    return sentence.length >= SHORTEST_MESSAGE && pasted.includes(sentence);
  });
  function hasError(cell) {
    const failures = [...cell.checks, ...cell.under].filter(hasFailed);
    const isNamed = errors.some(
      (it) => it.op && it.op === cell.failed_op && it.key === (cell.failed_key ?? cell.key),
    );
    return (
      isNamed || [...(cell.exception ? [cell] : []), ...failures].some((it) => isQuoted(it.message))
    );
  }
  return OPERATORS.flatMap((op) =>
    columnsOf(op).flatMap((column) => {
      const places = column.transform ? [] : BUILDS.map((build) => placeOf(column, build));
      const place = places.findLast((it) => cellAt(op, it) && hasError(cellAt(op, it)));
      return place ? [cellState(op, place)] : [];
    }),
  );
}

async function readText(text) {
  await loadExplainer();
  const found = explainer().findErrors(text);
  const errors = await Promise.all(
    found.map(async (error, i) => ({
      ...error,
      landing: i < MAX_PASTED ? await landingOf(error) : undefined,
    })),
  );
  return { errors, cells: await cellsQuotedIn(text, found) };
}

function explainText(text) {
  const asked = (explainText.asked = {});
  const shown = readText(text).then((pasted) => {
    if (explainText.asked !== asked) return;
    const landing = pasted.errors.length === 1 ? pasted.errors[0].landing : undefined;
    // A cell that works would seem to contradict the error, so it is not opened.
    const { fails, ...cell } = landing ?? {};
    const state = { q: cell.op, ...(fails && { release: cell.in, ...cell }) };
    navigate(href(state), { memo: { pasted, isGuess: fails } });
  });
  fillLater($("#trouble"), shown);
}

/** The route, without the cell and the release that a pasted error has chosen. */
function routeBeforePaste() {
  return { ...currentRoute(), ...NO_CELL, ...(currentMemo().isGuess && { release: "" }) };
}

/** The error, as raised by the release that the visitor has chosen since pasting it. */
function inChosenRelease(error) {
  const route = currentRoute();
  const chosen = !currentMemo().isGuess && buildNamed(route.in ?? route.release ?? "");
  return chosen ? { ...error, release: chosen.release } : error;
}

/** The pasted error that leads to this cell's row and column, if there is one. */
const pastedErrorAt = (op, column) =>
  currentMemo().pasted?.errors.find(
    ({ landing }) => landing?.op === op.name && landing.on === fullName(column),
  );

async function adviceOnPasted(error) {
  await loadExplainer();
  return adviceOn(inChosenRelease(error), true);
}

function cellList(states) {
  const link = (state) =>
    el("li", {}, el("a", { href: href(state) }, code(state.op), ` on ${state.on}`));
  const list = el("ul", { class: "blocked" });
  return [list, inPortions(list, states, link, MAX_LINKS, 200)];
}

/** The cells of the calls that fail in the error's operator, which is often not the one that was called. */
async function callersOfError(error) {
  const { op, key } = isRecorded(error) && !checkOfError(error) ? subjectOf(error) : {};
  const kernel = op?.name ?? error.op;
  if (!kernel || !KEYS.has(key) || isAboutDtype(error)) return [];
  const byBuild = (await loadBlockers(key)).map((own) => own.find((it) => it.kernel === kernel));
  const build =
    buildNamed(inChosenRelease(error).release ?? "") ?? BUILDS[byBuild.findLastIndex((it) => it)];
  const { calls = [], overloads = [] } = byBuild[build?.index] ?? {};
  const callers = [...calls, ...overloads].map((it) => OPERATORS[it]).filter((it) => it !== op);
  const first = callers.filter((it) => FIRST_ROWS.includes(it));
  return distinct([...first, ...callers]).map((it) =>
    cellState(it, placeOf(usualColumn(key), build)),
  );
}

async function pastedContent(error, { cells }) {
  const { fails, ...own } = error.landing ?? {};
  const callers = cells.length ? [] : await callersOfError(error);
  const isLost =
    !own.op && !cells.length && !callers.length && !explainer().advise(error).causes[0].headline;
  return [
    own.op &&
      el("p", {}, el("a", { href: href(own) }, "Open its cell"), " for its history and a script."),
    isLost &&
      note(
        "These results have no cell for it, so the advice rests on the text of the error alone.",
      ),
    await adviceOnPasted(error),
    callers.length > 0 && [
      el("h3", {}, `Calls that fail in it, in torch ${callers[0].in}`),
      cellList(callers),
    ],
  ];
}

function pastedCard(error, pasted, open) {
  const subject = error.op ?? error.function ?? error.kernel;
  const named = [
    subject ? code(subject) : "An unnamed operator",
    error.key && [" on ", code(error.key)],
    error.device_assumed && " (the error names no device, so the CPU is assumed)",
    error.dtype && [" with ", code(error.dtype)],
  ];
  const { headline } = explainer().advise(error).causes[0];
  const title = el("span", {}, headline ?? named, error.count > 1 && `, ${error.count} times`);
  return lazyDetails(
    title,
    () => fillLater(el("div"), pastedContent(error, pasted)),
    open || !error.landing?.fails,
  );
}

async function pastedPanel(pasted, isNew) {
  await loadExplainer();
  const { errors, cells } = pasted;
  const isKnown = errors.length > 0 || cells.length > 0;
  const several = errors.length > 1 && `${errors.length} errors in what you pasted`;
  const title =
    several || (isKnown ? "Your error" : "No error that this page knows in what you pasted");
  const heading = el("h2", { tabindex: "-1" }, title);
  if (isNew && !currentRoute().op) afterPaint(() => heading.focus());
  return el(
    "div",
    { class: "card" },
    el(
      "div",
      { class: "toolbar" },
      heading,
      button("Dismiss", () => navigate(href(routeBeforePaste()))),
    ),
    cells.length > 0 &&
      el(
        "div",
        { id: "own-cells" },
        el("p", {}, `${count(cells.length, "cell")} of these results failed with it:`),
        cellList(cells),
      ),
    errors.slice(0, MAX_PASTED).map((error, i) => pastedCard(error, pasted, i === 0)),
    !isKnown &&
      note(
        "This page knows the errors that say that PyTorch does not support an operator, dtype, layout, device or derivative, and those of torch.compile, the exporters and vmap.",
      ),
    errors.length > MAX_PASTED &&
      note(`These are the first ${MAX_PASTED}. `, code("probe-matrix explain"), " lists them all."),
  );
}

const shownPasted = {};

function showPasted() {
  const { pasted, isGuess } = currentMemo();
  const [text, release] = [JSON.stringify(pasted), `${currentRoute().release} ${Boolean(isGuess)}`];
  const isNew = text !== shownPasted.text;
  if (!isNew && (!pasted || release === shownPasted.release)) return;
  Object.assign(shownPasted, { text, release });
  fillLater($("#pasted"), pasted ? pastedPanel(pasted, isNew) : Promise.resolve());
}

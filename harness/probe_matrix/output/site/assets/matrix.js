// The matrix view: the search box, the filters and the table.

const searchBox = $("#search");
const filterControl = (name, label) => selectControl(name, label, withoutContradiction);
const mainControls = {
  release: filterControl("release", "Release"),
  by: filterControl("by", "Columns"),
  key: filterControl("key", "Dispatch key"),
  dtype: filterControl("dtype", "Dtype"),
};
const moreControls = {
  engine: filterControl("engine", "Engine"),
  under: filterControl("under", "Transform"),
  namespace: filterControl("namespace", "Namespace"),
  status: filterControl("status", "Status"),
  check: filterControl("check", "Check"),
  outcome: filterControl("outcome", "Check outcome"),
  transformOutcome: filterControl("outcome", "Transform outcome"),
  changed: checkControl("changed", "Only what changed"),
};
const DEFAULT_WORDS = new Map([
  ["all", "All"],
  ["usual", "Default"],
  ["default", "Default"],
]);
const worded = (values) => values.map((value) => [value, DEFAULT_WORDS.get(value) ?? value]);
let shownSelection;

function updateMainControls(filters) {
  const { release, by, key, dtype } = mainControls;
  const layouts = [
    ["", "Main"],
    ["all", "All"],
    ...(BUILDS.length > 1 ? [["release", "Releases"]] : []),
  ];
  release.update(
    filters.byRelease || BUILDS.length === 1 ? [] : RELEASE_OPTIONS,
    filters.build.label,
    null,
  );
  by.update(FITS_WHOLE && BUILDS.length === 1 ? [] : layouts, filters.by);
  key.update(
    [...(filters.byRelease || filters.under ? [] : [["", "Any"]]), ...asOptions([...KEYS.keys()])],
    filters.key,
  );
  dtype.update(worded(filters.dtypes), filters.dtype, filters.usual.dtype);
}

function updateMoreControls(filters, route) {
  const { engine, under, namespace, status, check, outcome, transformOutcome, changed } =
    moreControls;
  const any = (options) => [["", "Any"], ...options];
  engine.update(
    ENGINES.length ? worded(filters.engines) : [],
    filters.engine,
    filters.usual.engine,
  );
  const names = TRANSFORMS.filter((it) => it === filters.under || TRIED_TRANSFORMS.includes(it));
  const transforms = [
    ["", "Eager mode"],
    ...(filters.byRelease ? [] : [["all", "All"]]),
    ...asOptions(names),
  ];
  under.update(names.length || filters.under ? transforms : [], filters.under);
  namespace.update(withAll(NAMESPACES), filters.namespace);
  const statuses = distinct([...STATUSES, filters.status].filter((it) => it && it !== "failing"));
  status.update(any([["failing", "Any failure"], ...asOptions(statuses)]), filters.status);
  const offersChecks =
    !filters.under && (BUILDS.some((it) => it.checked) || filters.check || filters.outcome);
  check.update(offersChecks ? any(asOptions(CHECKS)) : [], filters.check);
  outcome.update(offersChecks ? any(OUTCOME_FILTERS) : [], filters.outcome);
  transformOutcome.update(filters.under ? any(TRANSFORM_OUTCOME_FILTERS) : [], filters.outcome);
  changed.update(filters.changed, BUILDS.length === 1);
  const chosen = Object.keys(moreControls).filter((name) => route[name]).length;
  $("#filters summary").textContent = chosen ? `More filters (${chosen} set)` : "More filters";
}

/** The one click that leads to the columns which the first view leaves out. */
function updateColumnsButton({ filters, shown }) {
  const all = placesFor({ ...filters, by: "all" }).shown.length;
  const toggle = $("#all-columns");
  const main = filters.by ? placesFor({ ...filters, by: "" }).shown.length : shown.length;
  toggle.hidden = filters.byRelease || Boolean(filters.lacking) || all === main;
  toggle.textContent = filters.by ? "Only the main columns" : `Show all ${all} columns`;
}

function showMatrix(route) {
  const filters = filtersOf(route, currentQuery(route));
  updateMainControls(filters);
  updateMoreControls(filters, route);
  whenLoaded(filesFor(filters), $("#results"), () => showSelection(select(filters), route));
}

function showSelection(selection, route) {
  shownSelection = selection;
  const caption = selection.filters.lacking ? "" : tally(selection);
  fill($("#tally"), caption);
  fill($("#remarks"), !selection.filters.lacking && remarksOn(selection, route));
  $("#matrix-downloads").hidden = selection.ops.length === 0;
  updateColumnsButton(selection);
  fill($("#notices"), noticesOn(selection, route));
  if (selection.ops.length) showGrid(selection, caption, document.activeElement === searchBox);
  else fill($("#grid"), emptyState(selection));
}

/** Runs searches early, since the first ones take three times as long until the JIT is warm. */
function warmUpSearch([query, ...later] = ["t", "torch.nn.Conv", "aten::*"]) {
  if (!query || searchBox.value) return;
  select(filtersOf({}, query));
  afterPaint(() => warmUpSearch(later));
}

function searchAs(text, paintsFirst) {
  const url = href({ ...routeBeforePaste(), q: publicQuery(text) });
  navigate(url, {
    replace: Boolean(currentMemo().typed),
    memo: { typed: true, text },
    paintsFirst,
  });
}

function onTyping(event) {
  // Do not jump to a cell while the user is still typing the error.
  const isKeystroke = event.data?.length === 1 || event.inputType?.startsWith("delete");
  if (!isKeystroke && mayBeError(searchBox.value)) return explainText(searchBox.value);
  searchAs(searchBox.value, isKeystroke);
}

function setUpMatrix() {
  showControls($("#main-filters"), Object.values(mainControls));
  showControls($("#filters .controls"), Object.values(moreControls));
  $("#filters").open = Object.keys(moreControls).some((name) => currentRoute()[name]);
  $("#all-columns").addEventListener("click", () => change({ by: currentRoute().by ? "" : "all" }));
  fill(
    $("#matrix-downloads"),
    downloadButtons((report) => collectCells(shownSelection, report)),
  );
  searchBox.addEventListener("input", onTyping);
  // The box would join the lines of a traceback, so the text is taken before it gets there.
  document.addEventListener("paste", (event) => {
    const text = event.clipboardData.getData("text");
    const isInOtherBox = event.target.matches?.("input") && event.target !== searchBox;
    if (isInOtherBox || !mayBeError(text)) return;
    event.preventDefault();
    explainText(text);
  });
  searchBox.addEventListener("keydown", (event) => {
    if (event.key !== "ArrowDown") return;
    event.preventDefault();
    $("#grid td a")?.focus();
  });
  $("#search-form").addEventListener("submit", (event) => {
    event.preventDefault();
    if (mayBeError(searchBox.value)) explainText(searchBox.value);
    else $("#grid td a")?.focus();
  });
  addEventListener("resize", fitGrid);
  afterPaint(warmUpSearch);
}

// The matrix view: the search box, the filters and the table.

const searchBox = $("#search");
const matrixControls = {
  by: selectControl("by", "Columns"),
  release: selectControl("release", "Release"),
  key: selectControl("key", "Dispatch key"),
  dtype: selectControl("dtype", "Dtype"),
  engine: selectControl("engine", "Engine"),
  under: selectControl("under", "Transform"),
  namespace: selectControl("namespace", "Namespace"),
  status: selectControl("status", "Status"),
  check: selectControl("check", "Check"),
  outcome: selectControl("outcome", "Check outcome"),
  transformOutcome: selectControl("outcome", "Transform outcome"),
  changed: checkControl("changed", "Only what changed"),
};
let shownSelection;

function updateTransformControls({ under, byRelease, outcome }) {
  const names = TRANSFORMS.filter((it) => it === under || TRIED_TRANSFORMS.includes(it));
  const choices = [["", "Eager mode"], ...(byRelease ? [] : [["all", "All"]]), ...asOptions(names)];
  matrixControls.under.update(names.length || under ? choices : [], under);
  const outcomes = [["", "Any"], ...TRANSFORM_OUTCOME_FILTERS];
  matrixControls.transformOutcome.update(under ? outcomes : [], outcome);
}

function updateControls(filters) {
  const { by, release, key, dtype, engine, namespace, status, check, outcome, changed } =
    matrixControls;
  const { byRelease, usual } = filters;
  const words = new Map([
    ["all", "All"],
    ["usual", "Default"],
    ["default", "Default"],
  ]);
  const worded = (values) => values.map((value) => [value, words.get(value) ?? value]);
  const statuses = distinct([...STATUSES, filters.status].filter((it) => it && it !== "failing"));
  by.update(
    BUILDS.length > 1
      ? [
          ["", "Dispatch keys"],
          ["release", "Releases"],
        ]
      : [],
    byRelease ? "release" : "",
  );
  release.update(
    byRelease || BUILDS.length === 1 ? [] : RELEASE_OPTIONS,
    filters.build.label,
    null,
  );
  const needsKey = byRelease || filters.under;
  key.update([...(needsKey ? [] : [["", "All"]]), ...asOptions([...KEYS.keys()])], filters.key);
  dtype.update(worded(filters.dtypes), filters.dtype, usual.dtype);
  engine.update(ENGINES.length ? worded(filters.engines) : [], filters.engine, usual.engine);
  namespace.update([["", "All"], ...asOptions(NAMESPACES)], filters.namespace);
  status.update([["", "Any"], ["failing", "Any failure"], ...asOptions(statuses)], filters.status);
  updateTransformControls(filters);
  const offersChecks =
    !filters.under && (CHECKED_BUILDS.length > 0 || filters.check || filters.outcome);
  check.update(offersChecks ? [["", "Any"], ...asOptions(CHECKS)] : [], filters.check);
  outcome.update(offersChecks ? [["", "Any"], ...OUTCOME_FILTERS] : [], filters.outcome);
  changed.update(filters.changed, BUILDS.length === 1);
}

function tally({ filters, ops, columns }) {
  const { byRelease, build, changed } = filters;
  const under = filters.under && `under ${filters.under === "all" ? "transforms" : filters.under} `;
  const where = byRelease
    ? `${under}on ${columns[0] ? columnName(columns[0]) : filters.key}`
    : `${under}in torch ${build.environment.torch}`;
  const earlier = BUILDS[build.index - 1];
  const since = byRelease
    ? "between releases"
    : earlier
      ? `since ${earlier.label}`
      : "since an earlier release";
  if (changed) return `${countSubjects(ops)} ${where} changed ${since}.`;
  const present = ops.filter((op) => byRelease || !lacks(build, op));
  const lacking = ops.length - present.length;
  const others = lacking ? `, and ${figure(lacking)} that it lacks` : "";
  return `${countSubjects(present)} ${where}${others}.`;
}

function hardwareNote({ places }) {
  const isAccelerator = ({ column }) => !["cpu", "meta"].includes(KEYS.get(column.key).device);
  const builds = distinct(places.filter(isAccelerator).map((place) => place.build));
  const devices = distinct(
    builds.flatMap((build) => build.environment.devices.map((device) => device.name)),
  );
  const text = devices.length ? `Probed with ${devices.join(", ")}.` : "Probed without a GPU.";
  return builds.length > 0 && el("span", { class: "note" }, ` ${text}`, dryRunRemark(places));
}

/** Which releases had a dry run, if a column shows CUDA. */
function dryRunRemark(places) {
  const onCuda = places.filter(({ column }) => KEYS.get(column.key).device === "cuda");
  const shown = distinct(onCuda.map((place) => place.build));
  const tried = BUILDS.filter((build) => build.dry_run);
  if (!shown.length || !tried.length) return "";
  if (shown.every((build) => build.dry_run)) return " CUDA calls were made in a dry run.";
  const link = (build) => el("a", { href: href({ ...currentRoute(), by: "", release: build.label }) }, build.label);
  const links = tried.flatMap((build, i) => [i > 0 && ", ", link(build)]);
  return [" CUDA calls had a dry run, which tells dtypes apart, only in ", links, "."];
}

function checksNote({ filters }) {
  if (filters.under) return false;
  const text = uncheckedRemark(filters.byRelease ? BUILDS : [filters.build]);
  return text && el("span", { class: "note" }, ` ${text}`);
}

/** Without this, a namesake that runs would pass for the answer. */
function bestMatchNotice({ filters, places, ops, best }, route) {
  if (!best || !ops.length) return false;
  const name = el("code", {}, best.name);
  if (!ops.includes(best)) {
    const { q, by, release, under } = route;
    const link = el("a", { href: href({ q, by, release, under }) }, "Clear the filters");
    return notice("A filter hides the best match, ", name, ". ", link);
  }
  const hasCell = (place) => targetAt(best, place) !== undefined;
  if (filters.byRelease || places.some(hasCell) || lacks(filters.build, best)) return false;
  const isProbed = (build) => places.some(({ column }) => hasCell(placeOf(column, build)));
  function elsewhere() {
    const other = BUILDS.findLast(isProbed);
    if (!other) return false;
    const url = href({ ...route, release: other.label });
    const link = el("a", { href: url }, `torch ${other.label}`);
    return notice(name, ` was not probed in torch ${filters.build.label}. See it in `, link, ".");
  }
  return hasEarlier() ? elsewhere() : fillLater(el("div"), loadEarlier().then(elsewhere));
}

function emptyState({ filters, named }) {
  const under = newestUnder(filters.under) && filters.under;
  const reset = href({ q: named ? filters.query : "", under });
  if (named) {
    const text = "Nothing that was probed passes these filters.";
    return el(
      "div",
      { class: "empty" },
      el("p", {}, text),
      el("a", { href: reset }, "Clear the filters"),
    );
  }
  const isSentence = /\S+ \S+ \S+ /.test(filters.query);
  const text = isSentence
    ? "This is neither the name of an operator nor a dispatch error that this page knows."
    : `No operator here is called “${filters.query}”. Try a part of its name.`;
  return el(
    "div",
    { class: "empty" },
    el("p", {}, text),
    el("a", { href: reset }, "Show all operators"),
  );
}

function showMatrix(route) {
  const selection = (shownSelection = select(filtersOf(route)));
  const { filters, ops } = selection;
  updateControls(filters);
  const chosen = Object.keys(matrixControls).filter((name) => route[name]).length;
  $("#filters summary").textContent = chosen ? `Filters (${chosen} set)` : "Filters";
  const caption = tally(selection);
  const notes = [checksNote(selection), transformsNote(selection, route)];
  fill($("#tally"), caption, ops.length > 0 && hardwareNote(selection), notes);
  $("#matrix-downloads").hidden = $("#legend").hidden = ops.length === 0;
  const notices = [notTriedNotice(selection, route), standInNotice(selection)];
  fill($("#ignored"), ignoredNotice(filters.ignored), notices, bestMatchNotice(selection, route));
  const isTyping = document.activeElement === searchBox;
  if (ops.length) showGrid(selection, route, caption, isTyping);
  else fill($("#grid"), emptyState(selection));
}

/** Runs searches early, since the first ones take three times as long until the JIT is warm. */
function warmUpSearch([query, ...later] = ["t", "torch.nn.Conv", "aten::*"]) {
  if (!query || searchBox.value) return;
  select(filtersOf({ ...(hasEarlier() && currentRoute()), q: query }));
  afterPaint(() => warmUpSearch(later));
}

function onTyping(event) {
  // Do not jump to a cell while the user is still typing the error.
  const isKeystroke = event.data?.length === 1 || event.inputType?.startsWith("delete");
  if (!isKeystroke && landOnError(searchBox.value)) return;
  const url = href({ ...routeBeforePaste(), q: searchBox.value });
  const replace = Boolean(currentMemo()?.typed);
  navigate(url, { replace, memo: { typed: true }, paintsFirst: isKeystroke });
}

function setUpMatrix() {
  fill(
    $("#filters .controls"),
    Object.values(matrixControls).map((control) => control.node),
  );
  $("#filters").open = !matchMedia("(max-width: 700px)").matches;
  fill(
    $("#matrix-downloads"),
    downloadButtons(() => collectCells(shownSelection)),
  );
  const isPossible = (grade) => CHECKED_BUILDS.length && (grade !== "unknown" || BUILDS.length > 1);
  const grades = [...GRADES.keys()].filter(isPossible);
  fill($("#legend"), legend(LETTERS, grades, KEYS.has("QuantizedCPU"), transformLegend()));
  searchBox.addEventListener("input", onTyping);
  // The box would join the lines of a traceback, so the text is taken before it gets there.
  document.addEventListener("paste", (event) => {
    if (landOnError(event.clipboardData.getData("text"))) event.preventDefault();
  });
  searchBox.addEventListener("keydown", (event) => {
    if (event.key !== "ArrowDown") return;
    event.preventDefault();
    $("#grid td a")?.focus();
  });
  $("#search-form").addEventListener("submit", (event) => {
    event.preventDefault();
    if (!landOnError(searchBox.value)) $("#grid td a")?.focus();
  });
  addEventListener("resize", fitGrid);
  afterPaint(warmUpSearch);
}

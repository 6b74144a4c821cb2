// What the matrix is asked for: the URL and the words in the search box, with defaults filled in.

const NAMESPACES = distinct(OPERATORS.map((op) => op.namespace).filter((name) => name)).sort();
const STATUSES = distinct([...CATALOG.statuses, "absent", "not-probed"]);
const QUESTIONS = new Map(CATALOG.checks);
const CHECKS = [...QUESTIONS.keys()];
const OUTCOMES = asOptions(["wrong", "crash", "fails", "passed", "skipped"]);
const OUTCOME_FILTERS = new Map([
  ["fault", "Any fault"],
  ["failed", "Any failure"],
  ...OUTCOMES,
  ["not-checked", "not checked"],
]);
const TRANSFORM_OUTCOME_FILTERS = new Map([
  ["failed", "Any failure"],
  ...OUTCOMES,
  ["not-probed", "not probed"],
]);
// A run with only a few columns shows them all.
const FITS_WHOLE = CATALOG.fits_whole;

/** What the search box asks for and no result covers. Another key's answer must not stand in. */
function uncovered({ key, dtype, release }) {
  if (key && !KEYS.has(key)) return key;
  if (dtype && !(key ? dtypesOn(key) : CATALOG.dtypes).includes(dtype))
    return key ? `${dtype} on ${key}` : dtype;
  return release && !buildNamed(release) ? `torch ${release}` : undefined;
}

/** Columns that are releases or transforms have one key: by default, one that has an answer. */
function narrowKey(under, dtype) {
  const keys = [...KEYS.keys()];
  const hasAnswer = (key) => under && TRIED_COLUMNS.some(isTriedFor(under, key, dtype));
  return keys.find(hasAnswer) ?? keys.find((key) => dtypesOn(key).includes(dtype)) ?? keys[0];
}

/** `usual` holds the defaults that depend on other filters. */
function filtersOf(route, query) {
  const ignored = [];
  const choose = chooser(route, ignored);
  const lacking = uncovered(splitQuery(query));
  const typed = lacking ? {} : splitQuery(query);
  const by = choose.one(
    "by",
    BUILDS.length > 1 && !typed.release ? ["all", "release"] : ["all"],
    "",
  );
  const byRelease = by === "release";
  const under =
    typed.under ?? choose.one("under", byRelease ? TRANSFORMS : ["all", ...TRANSFORMS], "");
  const isNarrow = byRelease || Boolean(under);
  const askedDtype = typed.dtype ?? route.dtype;
  const key =
    typed.key ?? choose.one("key", [...KEYS.keys()], isNarrow ? narrowKey(under, askedDtype) : "");
  const several = !isNarrow && (FITS_WHOLE || key !== "");
  const usual = { dtype: several ? "all" : "usual", engine: several ? "all" : "default" };
  const any = isNarrow ? [] : ["all"];
  const dtypes = ["usual", ...any, ...(key ? dtypesOn(key) : CATALOG.dtypes)];
  const engines = ["default", ...any, ...ENGINES];
  const isDefault = (name) =>
    name === "engine" &&
    !ENGINES.includes(route.engine) &&
    BUILDS.some((it) => it.engine === route.engine);
  function narrowed(name, allowed) {
    if (isDefault(name)) return "default";
    return route[name] === "all" && isNarrow ? usual[name] : choose.one(name, allowed, usual[name]);
  }
  // Under a transform, the release is by default one that has an answer.
  const tried = under && (buildsUnder(under, key, askedDtype).at(-1) ?? buildsUnder(under).at(-1));
  const outcomes = under ? TRANSFORM_OUTCOME_FILTERS : OUTCOME_FILTERS;
  return {
    query: splitQuery(query).name ? query : "",
    name: publicName(query),
    lacking,
    by,
    byRelease,
    under,
    build: typed.release ? buildNamed(typed.release) : choose.build("release", tried || NEWEST),
    namespace: choose.one("namespace", NAMESPACES, ""),
    key,
    dtype: typed.dtype ?? narrowed("dtype", dtypes),
    engine: narrowed("engine", engines),
    status: choose.one("status", ["failing", ...STATUSES, ...CATALOG.all_statuses], ""),
    check: choose.one("check", under ? [] : CHECKS, ""),
    outcome: choose.one("outcome", [...outcomes.keys()], ""),
    changed: Boolean(route.changed) && BUILDS.length > 1,
    usual,
    dtypes,
    engines,
    ignored,
  };
}

/** The build that the visitor has chosen, which the table may still be loading. */
function chosenBuild() {
  const route = currentRoute();
  return route.call
    ? (buildNamed(route.release ?? "") ?? NEWEST)
    : filtersOf(route, currentQuery(route)).build;
}

/** A choice replaces what it contradicts: a word in the search box, or a dtype that a key lacks. */
function withoutContradiction(choice) {
  const route = currentRoute();
  const { key, dtype, under, release, filterWords } = splitQuery(currentQuery(route));
  const typed = Object.entries({ key, dtype, under, release }).filter(([, value]) => value);
  const moved = filterWords.length > 0 && {
    ...Object.fromEntries(typed),
    q: publicName(currentQuery(route)),
  };
  const changes = { ...moved, ...choice };
  // Checks and transforms each have outcomes of their own.
  const isSwitch = "under" in choice && Boolean(choice.under) !== Boolean(under ?? route.under);
  if (isSwitch) Object.assign(changes, { check: "", outcome: "" });
  if (choice.by === "release" && (changes.under ?? route.under) === "all")
    changes.under = TRIED_TRANSFORMS[0];
  const chosen = changes.dtype ?? route.dtype;
  const isLost =
    choice.key && CATALOG.dtypes.includes(chosen) && !dtypesOn(choice.key).includes(chosen);
  return isLost ? { ...changes, dtype: "" } : changes;
}

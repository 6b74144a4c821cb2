// Which rows and columns the matrix shows, given the URL.

const NAMESPACES = distinct(OPERATORS.map((op) => op.namespace).filter((name) => name)).sort();
const ENGINES = distinct(TARGETS.map((target) => target.engine).filter((engine) => engine)).sort();
const LETTERS = new Set(CATALOG.letters + NOT_PROBED);
const STATUSES = distinct(
  [...MARKS.values()].filter((it) => LETTERS.has(it.letter)).map((it) => it.status),
);
const OUTCOME_FILTERS = new Map([
  ["fault", "Any fault"],
  ["failed", "Any failure"],
  ...[...FAILED, "passed", "skipped"].map((outcome) => [outcome, outcome]),
  ["not-checked", "not checked"],
]);
const CORE_FIRST = distinct([...CORE, ...OPERATORS]);

function columnsFor(keys, dtype, engine) {
  return keys.flatMap((key) => {
    const dtypes =
      dtype === "all" ? dtypesOn(key) : dtype === "usual" ? [usualDtype(key)] : [dtype];
    return dtypesOn(key)
      .filter((it) => dtypes.includes(it))
      .flatMap((it) => enginesFor(key, it, engine));
  });
}

function enginesFor(key, dtype, engine) {
  const used = targetsOn(key)
    .filter((target) => target.dtype === dtype)
    .map((target) => target.engine);
  const hasDefault = used.some((it) => !it || BUILDS.some((build) => build.engine === it));
  let engines = [used.some((it) => it) && engine !== "default" ? engine : ""];
  if (engine === "all") engines = [...(hasDefault ? [""] : []), ...otherEngines(key, dtype)];
  else if (engine === "default" && !hasDefault) engines = otherEngines(key, dtype).slice(0, 1);
  return engines.map((it) => ({ key, dtype, engine: it }));
}

// If the run has only a few columns, show them all.
const FITS_WHOLE = columnsFor([...KEYS.keys()], "all", "all").length <= 12;

/** The filters with their defaults filled in. `usual` holds the defaults that depend on others. */
function filtersOf(route) {
  const ignored = [];
  const choose = chooser(route, ignored);
  const byRelease = choose.one("by", BUILDS.length > 1 ? ["release"] : [], "") === "release";
  const { name: query, ...typed } = splitQuery(route.q ?? "");
  const holder = CATALOG.keys.find((it) => !typed.dtype || dtypesOn(it.name).includes(typed.dtype));
  const key = typed.key ?? choose.one("key", [...KEYS.keys()], byRelease ? holder.name : "");
  const several = !byRelease && (FITS_WHOLE || key !== "");
  const usual = { dtype: several ? "all" : "usual", engine: several ? "all" : "default" };
  const any = byRelease ? [] : ["all"];
  const isOnKey = (dtype) => !key || dtypesOn(key).includes(dtype);
  const dtypes = ["usual", ...any, ...CATALOG.dtypes.filter(isOnKey)];
  const engines = ["default", ...any, ...ENGINES];
  // Columns that are releases have one dtype and engine, whatever was chosen before.
  const narrowed = (name, allowed) =>
    route[name] === "all" && byRelease ? usual[name] : choose.one(name, allowed, usual[name]);
  return {
    query: query.trim() ? query : "",
    byRelease,
    build: choose.build("release", BUILDS.at(-1)),
    namespace: choose.one("namespace", NAMESPACES, ""),
    key,
    dtype: typed.dtype ?? narrowed("dtype", dtypes),
    engine: narrowed("engine", engines),
    status: choose.one("status", ["failing", ...[...MARKS.values()].map((it) => it.status)], ""),
    check: choose.one("check", CHECKS, ""),
    outcome: choose.one("outcome", [...OUTCOME_FILTERS.keys()], ""),
    changed: Boolean(route.changed) && BUILDS.length > 1,
    usual,
    dtypes,
    engines,
    ignored,
  };
}

/** The test of a row for "only what changed". A cell that was not probed has not changed. */
function changeTest(filters, places) {
  const known = (letter) => letter !== NOT_PROBED;
  // Ignore the releases before an operator was added, or nearly every row would have changed.
  const sinceArrival = (op) =>
    places
      .map((place) => markAt(op, place))
      .filter(known)
      .join("")
      .replace(/^a+/, "");
  const inChecks = (op, among) => checksDiffer(among.map((place) => scorecardAt(op, place)));
  const checked = places.filter((place) => CHECKED_BUILDS.includes(place.build));
  const anyDiffer = (letters) => letters.some((one) => letters.some((it) => marksDiffer(one, it)));
  if (filters.byRelease)
    return (op) => anyDiffer(distinct([...sinceArrival(op)])) || inChecks(op, checked);
  const earlier = BUILDS[filters.build.index - 1];
  const pairs = earlier ? places.map((place) => [placeOf(place.column, earlier), place]) : [];
  const differ = ([old, now]) => known(old) && known(now) && marksDiffer(old, now);
  return (op) =>
    pairs.some((pair) => differ(pair.map((place) => markAt(op, place))) || inChecks(op, pair));
}

/** The test of a cell for the filters by check and by outcome. Only a call that ran has checks. */
function checkTest({ check, outcome }) {
  if (!check && !outcome) return () => true;
  const tests = { fault: isFault, failed: hasFailed };
  const isWanted = tests[outcome] ?? ((it) => !outcome || it.outcome === outcome);
  const matches = remembering(({ results }) =>
    [...results].some(([name, it]) => (!check || name === check) && isWanted(it)),
  );
  if (outcome !== "not-checked") return (op, place) => matches(scorecardAt(op, place));
  return (op, place) =>
    hasRun(markAt(op, place)) &&
    (check ? checksNotMade(op, place).includes(check) : scorecardAt(op, place) === UNCHECKED);
}

/** The test of a cell for the filters that are about what happened. */
function cellTest(filters) {
  const { status } = filters;
  const hasOutcome = checkTest(filters);
  const hasStatus = (letter) =>
    !status || (status === "failing" ? isFailure(letter) : MARKS.get(letter).status === status);
  return (op, place) => hasStatus(markAt(op, place)) && hasOutcome(op, place);
}

/** What was asked for by name, `meant`, has a row even where it was not probed. */
function rowTest(filters, places, meant) {
  const { namespace, status, query, changed } = filters;
  const hasChanged = changeTest(filters, places);
  const passes = cellTest(filters);
  // Hide absent operators unless asked: thousands from other releases would bury the rest.
  const showsAbsent = query || changed || status === "absent" || OPERATORS.length <= 50;
  const isListed = (op, letter) =>
    status || (letter === NOT_PROBED ? meant.includes(op) : showsAbsent || letter !== "a");
  // Most operators exist in the newest release, so checking it first is fastest.
  const newestFirst = [...places].reverse();
  return (op) =>
    (!namespace || op.namespace === namespace) &&
    newestFirst.some((place) => isListed(op, markAt(op, place)) && passes(op, place)) &&
    (!changed || hasChanged(op));
}

function select(filters) {
  // A key that only other releases were probed on would be a column of blanks.
  const probed = distinct(filters.build.targets.map(([key]) => key));
  // So would a dtype, unless it is asked for by name.
  const hasDtype = ({ key, dtype }) =>
    filters.dtype !== "all" || filters.build.targets.some((it) => it[0] === key && it[2] === dtype);
  const columns = columnsFor(
    filters.key ? [filters.key] : [...KEYS.keys()].filter((key) => probed.includes(key)),
    filters.dtype,
    filters.engine,
  ).filter(hasDtype);
  const builds = filters.byRelease ? BUILDS : [filters.build];
  const places = builds.flatMap((build) => columns.map((column) => placeOf(column, build)));
  const { meant, near } = filters.query ? search(filters.query) : { meant: [] };
  const named = near ? distinct([...meant, ...near]) : CORE_FIRST;
  const ops = named.filter(rowTest(filters, places, meant));
  return { filters, columns, places, ops, named: named.length, best: meant[0] };
}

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
const TRANSFORM_OUTCOME_FILTERS = new Map([
  ...[...OUTCOME_FILTERS].filter(([name]) => !["fault", "not-checked"].includes(name)),
  ["not-probed", "not probed"],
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
  // Columns that are releases show one transform.
  const transforms = byRelease ? TRANSFORMS : ["all", ...TRANSFORMS];
  const under = typed.under ?? choose.one("under", transforms, "");
  const outcomes = under ? TRANSFORM_OUTCOME_FILTERS : OUTCOME_FILTERS;
  // Under a transform, the release and the key are by default ones that have an answer.
  const [askedKey, askedDtype] = [typed.key ?? route.key, typed.dtype ?? route.dtype];
  const newest = under && (newestUnder(under, askedKey, askedDtype) ?? newestUnder(under));
  const holder = CATALOG.keys.find((it) => !typed.dtype || dtypesOn(it.name).includes(typed.dtype));
  const isNarrow = byRelease || Boolean(under);
  const hasAnswer = (it) => under && TRIED_COLUMNS.some(isTriedFor(under, it.name, askedDtype));
  const usualKey = isNarrow ? (CATALOG.keys.find(hasAnswer) ?? holder).name : "";
  const key = typed.key ?? choose.one("key", [...KEYS.keys()], usualKey);
  const several = !isNarrow && (FITS_WHOLE || key !== "");
  const usual = { dtype: several ? "all" : "usual", engine: several ? "all" : "default" };
  const any = isNarrow ? [] : ["all"];
  const isOnKey = (dtype) => !key || dtypesOn(key).includes(dtype);
  const dtypes = ["usual", ...any, ...CATALOG.dtypes.filter(isOnKey)];
  const engines = ["default", ...any, ...ENGINES];
  // Columns that are releases or transforms have one dtype and engine, whatever was chosen before.
  const narrowed = (name, allowed) =>
    route[name] === "all" && isNarrow ? usual[name] : choose.one(name, allowed, usual[name]);
  return {
    query: query.trim() ? query : "",
    byRelease,
    under,
    build: choose.build("release", newest || BUILDS.at(-1)),
    namespace: choose.one("namespace", NAMESPACES, ""),
    key,
    dtype: typed.dtype ?? narrowed("dtype", dtypes),
    engine: narrowed("engine", engines),
    status: choose.one("status", ["failing", ...[...MARKS.values()].map((it) => it.status)], ""),
    check: choose.one("check", under ? [] : CHECKS, ""),
    outcome: choose.one("outcome", [...outcomes.keys()], ""),
    changed: Boolean(route.changed) && BUILDS.length > 1,
    usual,
    dtypes,
    engines,
    ignored,
  };
}

/** "Only what changed" under transforms: two releases tried the call, and it fared otherwise. */
function transformChangeTest({ byRelease, build }, places) {
  const earlier = BUILDS[build.index - 1];
  const pairs = earlier ? places.map((place) => [placeOf(place.column, earlier), place]) : [];
  const differ = (op, among) =>
    distinct(among.map((place) => triedMarkAt(op, place)).filter((it) => it)).length > 1;
  return (op) => (byRelease ? [places] : pairs).some((among) => differ(op, among));
}

/** The test of a row for "only what changed". A cell that was not probed has not changed. */
function changeTest(filters, places) {
  if (filters.under) return transformChangeTest(filters, places);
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

/** The test of a transform's cell for the filter by outcome. */
function transformTest({ outcome }) {
  if (outcome === "not-probed")
    return (op, place) => hasRun(markAt(op, place)) && !triedMarkAt(op, place);
  const isWanted = (mark) => (outcome === "failed" ? hasFailed(mark) : mark.outcome === outcome);
  return (op, place) => !outcome || isWanted(transformMarkAt(op, place));
}

/** The test of a cell for the filters that are about what happened. */
function cellTest(filters) {
  const { status } = filters;
  const hasOutcome = filters.under ? transformTest(filters) : checkTest(filters);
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
  // Likewise, the thousands of overloads that were not transformed would bury the calls that were.
  const isAnswered = (op) => meant.includes(op) || places.some((it) => triedMarkAt(op, it));
  const needsAnswer = filters.under && !status && filters.outcome !== "not-probed";
  return (op) =>
    (!namespace || op.namespace === namespace) &&
    (!needsAnswer || isAnswered(op)) &&
    newestFirst.some((place) => isListed(op, markAt(op, place)) && passes(op, place)) &&
    (!changed || hasChanged(op));
}

/**
 * A column for each transform that the build tried, for one of `columns`: the first that has any,
 * and among several dtypes the key's usual one. A transform that was asked for always has a column.
 */
function transformColumns(columns, { under, build }) {
  const namesFor = ({ key, dtype }) =>
    TRANSFORMS.filter((name) => triedIn(build).some(isTriedFor(name, key, dtype)));
  const having = columns.filter((it) => namesFor(it).length > 0);
  const column = having.find((it) => it.dtype === usualDtype(it.key)) ?? having[0];
  if (!under) return column ? namesFor(column).map((transform) => ({ ...column, transform })) : [];
  const all = TRIED_TRANSFORMS.length ? TRIED_TRANSFORMS : TRANSFORMS;
  const names = under === "all" ? (column ? namesFor(column) : all) : [under];
  return columns.flatMap((it) => names.map((transform) => ({ ...it, transform })));
}

/** Under a transform, the default dtype is one that it was tried with, if the key's usual is not. */
function dtypeToShow({ under, key, dtype }) {
  if (!under || dtype !== "usual") return dtype;
  const tried = TRIED_COLUMNS.filter(isTriedFor(under, key)).map((it) => it.dtype);
  return tried.length && !tried.includes(usualDtype(key)) ? tried[0] : dtype;
}

/** By each of the overloads in `ops` that has no result of its own, the calls that answer for it. */
function standInsFor(ops, { under, byRelease, build }) {
  const from = under && (byRelease || !triedIn(build).length ? newestUnder(under) : build);
  if (!from || ops.some((op) => op.isCall)) return new Map();
  const known = standInsIn(from);
  return new Map(ops.filter((op) => known.has(op)).map((op) => [op, known.get(op)]));
}

/** `shown` are the places that the table has, and `places` those that the filters are about. */
function select(filters) {
  // A key that only other releases were probed on would be a column of blanks.
  const probed = distinct(filters.build.targets.map(([key]) => key));
  // So would a dtype, unless it is asked for by name.
  const hasDtype = ({ key, dtype }) =>
    filters.dtype !== "all" || filters.build.targets.some((it) => it[0] === key && it[2] === dtype);
  const eager = columnsFor(
    filters.key ? [filters.key] : [...KEYS.keys()].filter((key) => probed.includes(key)),
    dtypeToShow(filters),
    filters.engine,
  ).filter(hasDtype);
  const builds = filters.byRelease ? BUILDS : [filters.build];
  const placesOf = (some) => builds.flatMap((build) => some.map((it) => placeOf(it, build)));
  const transformed = filters.byRelease && !filters.under ? [] : transformColumns(eager, filters);
  const columns = filters.under ? transformed : eager;
  const places = placesOf(columns);
  const shown = filters.byRelease ? places : placesOf([...eager, ...transformed]);
  const { meant, near } = filters.query ? search(filters.query) : { meant: [] };
  const isGlob = !meant.length && /[*?[]/.test(filters.query);
  const standIns = standInsFor(isGlob ? near : meant, filters);
  const calls = [...standIns.values()].flat();
  const named = near ? distinct([...calls, ...meant, ...near]) : CORE_FIRST;
  // An overload that only shares its name with a Python call has nothing to add under a transform.
  const answering = filters.under ? [...calls, ...meant.filter((op) => op.isCall)] : [];
  const ops = named.filter(rowTest(filters, places, answering.length ? answering : meant));
  const best = calls[0] ?? meant[0];
  return { filters, columns, places, shown, ops, standIns, named: named.length, best };
}

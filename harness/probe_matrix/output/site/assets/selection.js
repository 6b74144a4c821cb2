// Which columns and rows the matrix shows, given its filters.

const FIRST_ROWS = distinct([
  ...REGRESSED.keys(),
  ...CATALOG.first_rows.map((it) => OPERATORS[it]),
]);
const DEFAULT_ORDER = distinct([...FIRST_ROWS, ...OPERATORS]);

/** A search for failures must not pass over the keys that the first view leaves out. */
const showsAllKeys = ({ by, status, check, outcome, changed }) =>
  Boolean(by || status || check || outcome || changed);

function eagerColumns(filters) {
  const { key, dtype, engine, under, build, byRelease } = filters;
  const keys = key ? [key] : showsAllKeys(filters) ? [...KEYS.keys()] : CATALOG.main_keys;
  // Under a transform, the default dtype is one that it was tried with, if the key's usual is not.
  const tried = under ? TRIED_COLUMNS.filter(isTriedFor(under, key)).map((it) => it.dtype) : [];
  const usual = (name) =>
    !tried.length || tried.includes(KEYS.get(name).dtype) ? KEYS.get(name).dtype : tried[0];
  const hasDtype = (it) =>
    dtype === "all" || it.dtype === (dtype === "usual" ? usual(it.key) : dtype);
  const fitting = EAGER_COLUMNS.filter((it) => keys.includes(it.key) && hasDtype(it));
  const withEngine = (own) =>
    engine === "all" ? own : [own.find((it) => it.engine === engine) ?? own[0]];
  const columns = [...groupBy(fitting, (it) => `${it.key} ${it.dtype}`).values()].flatMap(
    withEngine,
  );
  // What only other releases were probed on would be a column of blanks, unless it is asked for.
  const probed = columns.filter((it) => wasProbed(placeOf(it, build)));
  return byRelease || !probed.length ? columns : probed;
}

/** Those that the build tried, for the first of `eager` that has any. One that is asked for has a column. */
function transformColumns(eager, filters) {
  const { under, build, key } = filters;
  const triedOn = (column) => triedIn(build).filter((it) => columnName(it) === columnName(column));
  const having = eager.filter((it) => triedOn(it).length > 0);
  const first = having.find((it) => it.dtype === KEYS.get(it.key).dtype) ?? having[0];
  const tried = first ? triedOn(first) : [];
  if (under === "all" && tried.length) return tried;
  const names =
    under === "all" ? (TRIED_TRANSFORMS.length ? TRIED_TRANSFORMS : TRANSFORMS) : [under];
  if (under) return eager.flatMap((it) => names.map((transform) => ({ ...it, transform })));
  const isWhole = showsAllKeys(filters) || (FITS_WHOLE && !key);
  return tried.filter((it) => isWhole || MAIN_TRANSFORMS.includes(it.transform));
}

/** {places, shown}: those that the filters are about, and those that the table has. */
function placesFor(filters) {
  const { byRelease, under, build, key, dtype } = filters;
  let eager = eagerColumns(filters);
  let transformed = byRelease && !under ? [] : transformColumns(eager, filters);
  if (!byRelease && !under && !key && dtype === filters.usual.dtype) {
    // A regression of this run is never out of sight.
    const wanted = new Set([...REGRESSED.values()].flat().map((it) => it.column));
    [...eager, ...transformed].forEach((it) => wanted.add(fullName(it)));
    [eager, transformed] = [EAGER_COLUMNS, TRIED_COLUMNS].map((all) =>
      all.filter((it) => wanted.has(fullName(it))),
    );
  }
  const placesOf = (columns) =>
    (byRelease ? BUILDS : [build]).flatMap((it) => columns.map((c) => placeOf(c, it)));
  const places = placesOf(under ? transformed : eager);
  return { places, shown: byRelease || under ? places : placesOf([...eager, ...transformed]) };
}

/** The files to load before `select` can answer. */
function filesFor(filters) {
  const sheets = sheetsFor(placesFor(filters).shown, filters.changed);
  return filters.under ? [...sheets, FILES.stand_ins] : sheets;
}

/** The test of a look's letters, for the filters by check and by outcome. */
function outcomeTest({ check, outcome, under }) {
  const { outcome_letters: letterOf, not_made: notMade } = CATALOG;
  const failed = ["wrong", "crash", "fails"].map((it) => letterOf[it]).join("");
  const isMade = (letter) => /[a-z]/i.test(letter);
  const tests = {
    "": isMade,
    fault: (letter) => failed.includes(letter),
    failed: (letter) => failed.includes(letter.toLowerCase()),
  };
  const isWanted = tests[outcome] ?? ((letter) => letter.toLowerCase() === letterOf[outcome]);
  return remembering(({ outcomes }) => {
    const letters = [...(check && !under ? outcomes.charAt(CHECKS.indexOf(check)) : outcomes)];
    if (outcome !== "not-checked") return letters.some(isWanted);
    return check ? letters[0] === notMade : letters.length > 0 && !letters.some(isMade);
  });
}

/** The test of a cell for the filters that are about what happened. */
function cellTest(filters) {
  const { status, check, outcome } = filters;
  const hasStatus = (look) => (status === "failing" ? isFailure(look) : look.status === status);
  const hasOutcome = outcomeTest(filters);
  return (op, place) => {
    if (status && !hasStatus(eagerLook(op, place))) return false;
    if (outcome === "not-probed")
      return hasRun(eagerLook(op, place)) && !isProbed(recordedLook(op, place));
    return !(check || outcome) || hasOutcome(recordedLook(op, place));
  };
}

function hasChanged(op, { byRelease, build }, places) {
  if (byRelease) return historyOf(op, places[0].column).hasEverChanged;
  return places.some((place) => historyOf(op, place.column).changes.includes(build.index));
}

/** What was asked for by name, `meant`, has a row even where it was not probed. */
function rowTest(filters, places, meant) {
  const { namespace, status, query, changed, under, outcome } = filters;
  const passes = cellTest(filters);
  // Hide absent operators unless asked: thousands from other releases would bury the rest.
  const showsAbsent = query || changed || OPERATORS.length <= 50;
  // Likewise, the thousands of overloads that were not transformed would bury the calls that were.
  const lookOf = under && outcome === "not-probed" ? eagerLook : recordedLook;
  function isListed(op, place) {
    const look = lookOf(op, place);
    return (
      status ||
      (isProbed(look) ? (showsAbsent && !under) || !isAbsent(look) : false) ||
      meant.includes(op)
    );
  }
  // Most operators exist in the newest release, so to begin there is fastest.
  const newestFirst = places.toReversed();
  return (op) =>
    (!namespace || op.namespace === namespace) &&
    newestFirst.some((place) => isListed(op, place) && passes(op, place)) &&
    (!changed || hasChanged(op, filters, places));
}

/** By overload, the Python calls that bind it, or else the first few that reach it. */
const standInsIn = remembering(
  (lists) =>
    new Map(
      lists
        .map((numbers) => numbers.map((it) => OPERATORS[it]))
        .map(([op, ...calls]) => [op, calls]),
    ),
);

/** Those of the overloads in `ops` that have no result under a transform, each with its stand-ins. */
function standInsFor(ops, { under }) {
  if (!under || ops.some((op) => op.isCall)) return new Map();
  const known = standInsIn(dataIn(FILES.stand_ins));
  return new Map(ops.filter((op) => known.has(op)).map((op) => [op, known.get(op)]));
}

function select(filters) {
  const { places, shown } = placesFor(filters);
  const { meant, near, corrected } = searchFor(filters.query);
  const isGlob = near && !meant.length && /[*?[]/.test(filters.query);
  const standIns = standInsFor(isGlob ? near : meant, filters);
  const calls = [...standIns.values()].flat();
  const named = near ? distinct([...calls, ...meant, ...near]) : DEFAULT_ORDER;
  // An overload that only shares its name with a Python call has nothing to add under a transform.
  const answering = filters.under ? [...calls, ...meant.filter((op) => op.isCall)] : [];
  const ops = filters.lacking
    ? []
    : named.filter(rowTest(filters, places, answering.length ? answering : meant));
  return {
    filters,
    places,
    shown,
    ops,
    standIns,
    corrected,
    named: named.length,
    best: calls[0] ?? meant[0],
  };
}

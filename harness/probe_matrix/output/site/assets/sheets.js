// How each cell looks, as looks.py and sheets.py wrote it. The page has the columns of its first view,
// for the newest build. The rest is in a sheet for each key, and in each operator's shard.

const LOOK_FIELDS = ["mark", "word", "note", "says", "meaning", "status", "outcomes"];
const lookFrom = (texts) => Object.fromEntries(LOOK_FIELDS.map((name, i) => [name, texts[i]]));

/** Gives, for the number of a history in `file`, its {looks, changes, hasEverChanged}. */
const historiesIn = remembering((file) => {
  const look = remembering((number) => lookFrom(file.looks[number].map((it) => file.words[it])));
  return remembering((number) => {
    const [runs, changes, hasEverChanged] = file.histories[number];
    return { looks: spread(runs, 1, look), changes, hasEverChanged };
  });
}, new WeakMap());

const FIRST_VIEW = CATALOG.first_view;
const NEVER_PROBED = historiesIn(FIRST_VIEW)(0);
const NOT_PROBED = NEVER_PROBED.looks[0];
const NOT_TRIED = {
  ...NOT_PROBED,
  meaning: "The transform was not tried on this call, so nothing is known either way.",
};
const NOT_IN_EAGER = {
  ...NOT_PROBED,
  word: "n/a",
  says: "fails in eager mode",
  meaning: "The call fails in eager mode, so it was not transformed.",
};

const SHEET_OF = new Map([...KEYS.keys()].map((key, i) => [key, FILES.sheets[i]]));
const sheetNames = new WeakMap();

/** A table asks for its columns' names once for each of thousands of rows. */
function sheetNameOf(column) {
  if (!sheetNames.has(column)) sheetNames.set(column, fullName(column));
  return sheetNames.get(column);
}

/** The sheets to load before `lookAt` can answer for these places. */
function sheetsFor(places, needsHistory = false) {
  const isInPage = ({ column, build }) =>
    !needsHistory && build === NEWEST && Object.hasOwn(FIRST_VIEW.columns, fullName(column));
  return distinct(places.filter((it) => !isInPage(it)).map((it) => SHEET_OF.get(it.column.key)));
}

function historyOf(op, column) {
  const name = sheetNameOf(column);
  if (op.histories) return op.histories.get(name) ?? NEVER_PROBED;
  const sheet = loadedData.get(SHEET_OF.get(column.key)) ?? FIRST_VIEW;
  return historiesIn(sheet)(sheet.columns[name]?.[op.index] ?? 0);
}

/** For a transform's column, it is "not-probed" wherever there is no result. */
const recordedLook = (op, { column, build }) => historyOf(op, column).looks[build.index];
const eagerColumn = remembering(inEagerMode);
const eagerLook = (op, { column, build }) =>
  historyOf(op, column.transform ? eagerColumn(column) : column).looks[build.index];

const isProbed = (look) => look.status !== "not-probed";
const isAbsent = (look) => look.status === "absent";
const hasRun = (look) => look.status === "ok" || look.status === "cpu-fallback";
const isFailure = (look) => ["no-kernel", "refused", "crash", "timeout"].includes(look.status);

function lookAt(op, place) {
  const look = recordedLook(op, place);
  if (!place.column.transform || isProbed(look)) return look;
  const eager = eagerLook(op, place);
  if (isAbsent(eager)) return eager;
  return isFailure(eager) ? NOT_IN_EAGER : NOT_TRIED;
}

// What catalog.py wrote: the builds, the operators, and a letter for every cell.
// Only the newest build has its letters at first. earlier.js loads those of the others.
// A column is {key, dtype, engine}, where no engine means each build's default.

const CATALOG = embedded("catalog");
const BUILDS = CATALOG.builds.map((build, index) => ({ ...build, index }));
const KEYS = new Map(CATALOG.keys.map((key) => [key.name, key]));
const TARGETS = CATALOG.targets.map(([key, device, dtype, engine]) => ({
  key,
  device,
  dtype,
  engine,
}));

const isPythonCall = (name) => name.startsWith("torch.") && !name.includes("::");
const baseName = (name) => name.split(isPythonCall(name) ? "(" : ".")[0];

const OPERATORS = CATALOG.ops.map(([name, shard, probed], index) => {
  // A Python call has a module in place of the namespace, and a mode in place of the overload.
  const isCall = isPythonCall(name);
  const parts = isCall ? /^([^(]*)\.([^(]*)(?:\((.*?)\)?)?$/s : /^(?:(.*?)::)?([^.]*)(?:\.(.*))?$/s;
  const [, namespace = "", local, overload = ""] = parts.exec(name);
  return {
    index,
    name,
    isCall,
    base: baseName(name),
    namespace,
    local,
    overload,
    shard,
    everProbed: CATALOG.ever_probed[probed],
  };
});
const OPERATOR_NAMED = new Map(OPERATORS.map((op) => [op.name, op]));
const OVERLOADS_OF = groupBy(OPERATORS, (op) => op.base);
const OVERLOADS = OPERATORS.filter((op) => !op.isCall);
const CORE = distinct([...CATALOG.core, ...CATALOG.popular]).map((it) => OPERATOR_NAMED.get(it));

/** Such as "2 Python calls and 1 overload". */
function countSubjects(ops) {
  const calls = ops.filter((op) => op.isCall).length;
  const overloads = (!calls || calls < ops.length) && count(ops.length - calls, "overload");
  return [calls && count(calls, "Python call"), overloads].filter((it) => it).join(" and ");
}

const targetsOn = (key) => TARGETS.filter((target) => target.key === key);
const dtypesOn = (key) => distinct(targetsOn(key).map((target) => target.dtype));

function usualDtype(key) {
  const [dtypes, usual] = [dtypesOn(key), KEYS.get(key).dtype];
  return dtypes.includes(usual) ? usual : dtypes[0];
}

/** Finds a build by label, release or release prefix, so that old links keep working. */
function buildNamed(text) {
  const minor = /^\d+\.\d+(?=\.\d+$|$)/.exec(text)?.[0];
  return (
    BUILDS.find((build) => build.label === text) ??
    BUILDS.findLast((build) => build.release === text) ??
    BUILDS.findLast((build) => minor && build.release.startsWith(`${minor}.`))
  );
}

/** The non-default engines that some build was probed with, for a key and dtype. */
function otherEngines(key, dtype) {
  const engines = BUILDS.flatMap((build) =>
    build.targets
      .filter((it) => it[0] === key && it[2] === dtype && it[3] !== build.engine)
      .map((it) => it[3]),
  );
  return distinct(engines.filter((engine) => engine)).sort();
}

/** The targets that can supply a column's cell in one build, best first. */
function targetsOf(column, build) {
  const find = (engine) =>
    TARGETS.findIndex(
      (it) => it.key === column.key && it.dtype === column.dtype && it.engine === engine,
    );
  const targets = distinct([find(column.engine || build.engine), find(null)]).filter(
    (index) => index >= 0,
  );
  const probed = build.targets.some((it) => it[0] === column.key && it[2] === column.dtype);
  const akin = TARGETS.flatMap((it, index) =>
    it.key === column.key && it.dtype === column.dtype ? [index] : [],
  );
  return { targets, akin: probed ? akin : [] };
}

// Each row asks for its column in every release, and each answer searches all the targets.
const knownTargets = remembering(() => new Map());

function placeOf(column, build) {
  const [known, name] = [knownTargets(build), columnName(column)];
  if (!known.has(name)) known.set(name, targetsOf(column, build));
  return { column, build, ...known.get(name) };
}

const ROWS = { marks: [], scorecard_rows: [], scorecards: [], words: [] };

/** Takes in what marks.py wrote for the builds from `first` back. */
function addMarks(part, first) {
  for (const name of Object.keys(ROWS)) ROWS[name] = ROWS[name].concat(part[name]);
  part.builds.forEach((numbers, i) => {
    const later = BUILDS[first - i + 1]?.rows;
    BUILDS[first - i].under = part.under[i];
    BUILDS[first - i].rows = numbers.map((number, at) => (number < 0 ? later[at] : number));
  });
}
addMarks(CATALOG.newest, BUILDS.length - 1);

const recordedMark = (op, target, build) => ROWS.marks[build.rows[2 * op.index]][target];
const absenceOf = (op, build) => recordedMark(op, TARGETS.length, build);
const targetAt = (op, { targets, build }) =>
  targets.find((it) => recordedMark(op, it, build) !== NOT_PROBED);
const lacks = (build, op) => absenceOf(op, build) !== NOT_PROBED;

function markAt(op, place) {
  const target = targetAt(op, place);
  if (target !== undefined) return recordedMark(op, target, place.build);
  const absent = lacks(place.build, op) && place.akin.some((it) => op.everProbed[it] === "1");
  return absent ? "a" : NOT_PROBED;
}

const historyOf = (op, column) => BUILDS.map((build) => markAt(op, placeOf(column, build)));
const columnName = ({ key, dtype, engine }) =>
  [key, dtype, engine].filter((part) => part).join("/");

function columnNamed(text) {
  const columns = TARGETS.flatMap(({ key, dtype, engine }) => [
    { key, dtype, engine: "" },
    { key, dtype, engine },
  ]);
  const usual = KEYS.has(text) ? { key: text, dtype: usualDtype(text), engine: "" } : undefined;
  return columns.find((column) => columnName(column) === text) ?? usual;
}

/** The `quantized::` operator that runs where its `aten::` namesake does not. */
function equivalentOf(op, place) {
  if (place.column.key !== "QuantizedCPU" || op.namespace !== "aten") return undefined;
  const other = OPERATOR_NAMED.get(`quantized::${op.local.replace(/^_+|_+$/g, "")}`);
  return other && markAt(other, place) === "o" ? other : undefined;
}

/** What replaced an overload that this build, or an earlier one, removed. */
function successorOf(name, build) {
  const successors = BUILDS.slice(0, build.index + 1).flatMap((it) => it.successors);
  const successor = OPERATOR_NAMED.get(successors.findLast(([old]) => old === name)?.[1]);
  return successor && !lacks(build, successor) ? successor.name : undefined;
}

/** The builds in order, with a {gap} wherever releases between two of them were not probed. */
const TIMELINE = BUILDS.flatMap((build) => {
  const gap = distinct([build.gap[0], build.gap.at(-1)]).join("–");
  return gap ? [{ gap }, { build }] : [{ build }];
});

function operatorName(op) {
  const faint = (text) => text && el("span", { class: "faint" }, text);
  const before = op.name.slice(0, op.base.length - op.local.length);
  // On a phone a name wraps, and should do so between its words.
  const words = (op.local.match(/_*[^_]+_*|_+/g) ?? []).map((word) => [word, el("wbr")]);
  return el(
    "code",
    { class: "op" },
    faint(before),
    el("wbr"),
    words,
    faint(op.name.slice(op.base.length)),
  );
}

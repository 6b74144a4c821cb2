// How calls fare under transforms, as transforms.py wrote it. Most builds have no such result.
// A column with a `transform` shows that transform's results for its key, dtype and engine.

const TRANSFORM_LABELS = new Map(CATALOG.transforms.labels);
const TRANSFORM_MARKS = CATALOG.transforms.marks;
const TRANSFORMED_BUILDS = BUILDS.filter((build) => build.transformed.length > 0);

/** Each {key, dtype, engine, transform} for which a build has any result, in the order of its rows. */
const triedIn = remembering((build) =>
  build.transformed.map(([target, transform]) => {
    const [key, , dtype, engine] = build.targets[target];
    return { key, dtype, engine, transform };
  }),
);
const TRIED_COLUMNS = TRANSFORMED_BUILDS.flatMap(triedIn);
const TRANSFORMS = [...TRANSFORM_LABELS.keys()];
const TRIED_TRANSFORMS = TRANSFORMS.filter((name) => TRIED_COLUMNS.some((it) => it.transform === name));

const NOT_TRANSFORMED = {
  ...MARKS.get(NOT_PROBED),
  words: "not probed",
  short: "not probed",
  meaning: "The transform was not tried on this call, so nothing is known either way.",
};
const NOT_IN_EAGER = {
  words: "does not run in eager mode",
  symbol: "–",
  short: "n/a",
  look: "neutral plain",
  meaning: "The call fails in eager mode, or the release lacks it, so it was not transformed.",
};

/** It takes `core_aten`, `ONNX` and `torch.compile` too, as core/transforms.py does. */
function transformNamed(text) {
  const letters = text.toLowerCase().replace(/^torch\.(func\.)?|[-_\s]/g, "");
  return TRANSFORMS.find((name) => name.replaceAll("-", "") === letters);
}

/** `under` is a transform or "all". Without a key or a dtype, any will do. */
const isTriedFor = (under, key, dtype) => (tried) =>
  (under === "all" || tried.transform === under) &&
  (!key || tried.key === key) &&
  (!CATALOG.dtypes.includes(dtype) || tried.dtype === dtype);

const newestUnder = (under, key, dtype) =>
  TRANSFORMED_BUILDS.findLast((build) => triedIn(build).some(isTriedFor(under, key, dtype)));

const transformRows = remembering(
  (build) => new Map(build.under.rows.flatMap(([row, ops]) => ops.map((op) => [op, row]))),
);

/** By overload, the Python calls that bind it, or else the first few that reach it. */
const standInsIn = remembering(
  (build) =>
    new Map(
      build.under.stand_ins.map(([op, ...calls]) => [
        OPERATORS[op],
        calls.map((it) => OPERATORS[it]),
      ]),
    ),
);

const eagerPlace = ({ column: { transform, ...column }, build }) => placeOf(column, build);
const placeUnder = ({ column, build }, transform) => placeOf({ ...column, transform }, build);

/** One of `TRANSFORM_MARKS`, or nothing if there is no result. */
function triedMarkAt(op, place) {
  const row = transformRows(place.build).get(op.index);
  const target = row && TARGETS[targetAt(op, place)];
  if (!target) return undefined;
  const at = triedIn(place.build).findIndex(
    (it) =>
      it.transform === place.column.transform &&
      it.key === target.key &&
      it.dtype === target.dtype &&
      it.engine === target.engine,
  );
  return TRANSFORM_MARKS[row[at]];
}

function transformMarkAt(op, place) {
  const letter = markAt(op, place);
  // A failure that was only derived or declared says nothing of eager mode on a real device.
  const isOut = letter === "a" || (isFailure(letter) && MARKS.get(letter).look.includes("solid"));
  return triedMarkAt(op, place) ?? (isOut ? NOT_IN_EAGER : NOT_TRANSFORMED);
}

/** The mark of a result that was loaded from a shard. */
const markOfResult = (result) => TRANSFORM_MARKS.find((mark) => mark.words === result.words);
const resultUnder = (cell, transform) => cell.under.find((it) => it.transform === transform);

function transformChip(mark, tag = "span", text = mark.short) {
  const parts = [el("b", { "aria-hidden": "true" }, mark.symbol), el("span", {}, text)];
  return el(tag, { class: `mark ${mark.look}`, "data-under": mark.words }, parts);
}

/** The lines of the legend. */
function transformLegend() {
  if (!TRANSFORM_MARKS.length) return [];
  const marks = [...TRANSFORM_MARKS, NOT_IN_EAGER, NOT_TRANSFORMED];
  const line = (mark) => [el("dt", {}, transformChip(mark)), el("dd", {}, mark.meaning)];
  return [
    el("p", { class: "note" }, "In the column of a transform, such as compile or onnx:"),
    el("dl", { id: "transform-legend" }, marks.map(line)),
  ];
}

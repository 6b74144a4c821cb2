// A column is {key, dtype, engine, transform}. No engine means each build's default, and no
// transform means eager mode. A place is {column, build}, and with an operator it names a cell.

const KEYS = new Map(CATALOG.keys.map((key) => [key.name, key]));
const TRANSFORM_LABELS = new Map(CATALOG.transforms);
const TRANSFORMS = [...TRANSFORM_LABELS.keys()];
const MAIN_TRANSFORMS = CATALOG.transforms.filter(([, , isMain]) => isMain).map(([name]) => name);

/** Without its transform, as a link has it. */
const columnName = ({ key, dtype, engine }) => [key, dtype, engine].filter((it) => it).join("/");
const fullName = (column) => columnName(column) + (column.transform ? ` ${column.transform}` : "");
const columnWords = ({ key, dtype, engine }) => [key, dtype, engine].filter((it) => it).join(" ");

const ALL_COLUMNS = CATALOG.columns.map(([key, dtype, engine, transform]) => ({
  key,
  dtype,
  engine,
  transform,
}));
const EAGER_COLUMNS = ALL_COLUMNS.filter((column) => !column.transform);
const TRIED_COLUMNS = ALL_COLUMNS.filter((column) => column.transform);
const TRIED_TRANSFORMS = TRANSFORMS.filter((it) => TRIED_COLUMNS.some((c) => c.transform === it));
const ENGINES = distinct(EAGER_COLUMNS.map((column) => column.engine).filter((it) => it)).sort();

const columnsIn = remembering(
  (build) => new Set(build.columns.map((at) => fullName(ALL_COLUMNS[at]))),
);
const wasProbed = ({ column, build }) => columnsIn(build).has(fullName(column));

const placeOf = (column, build) => ({ column, build });
const inEagerMode = (column) => ({ ...column, transform: "" });
const usualColumn = (key) => ({ key, dtype: KEYS.get(key).dtype, engine: "", transform: "" });
const dtypesOn = (key) =>
  distinct(EAGER_COLUMNS.filter((it) => it.key === key).map((it) => it.dtype));

/** It takes a key alone, and the name of an engine that is some build's default. */
function columnNamed(text) {
  const [key, dtype, engine] = text.split("/");
  const isDefault = !engine || BUILDS.some((build) => build.engine === engine);
  const fits = (it) => isDefault && it.key === key && it.dtype === (dtype ?? KEYS.get(key).dtype);
  return EAGER_COLUMNS.find((it) => columnName(it) === text) ?? EAGER_COLUMNS.find(fits);
}

/** It takes `core_aten`, `ONNX` and `torch.compile` too, as core/transforms.py does. */
function transformNamed(text) {
  const letters = text.toLowerCase().replace(/^torch\.(func\.)?|[-_\s]/g, "");
  return TRANSFORMS.find((name) => name.replaceAll("-", "") === letters);
}

/** `under` is a transform or "all". Without a key or a dtype, any will do. */
const isTriedFor = (under, key, dtype) => (column) =>
  (under === "all" || column.transform === under) &&
  (!key || column.key === key) &&
  (!CATALOG.dtypes.includes(dtype) || column.dtype === dtype);

const triedIn = remembering((build) => TRIED_COLUMNS.filter((it) => wasProbed(placeOf(it, build))));
const buildsUnder = (under, key, dtype) =>
  BUILDS.filter((build) => triedIn(build).some(isTriedFor(under, key, dtype)));

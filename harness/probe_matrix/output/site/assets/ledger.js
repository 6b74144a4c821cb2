// The differences between two builds, as ledger.py has worked them out for every two.
// A difference here is one operator's, and stands for as many as `diff` lists for its columns.

const WORDING_FIELDS = [
  "group",
  "harm",
  "cause",
  "isMinor",
  "check",
  "under",
  "was",
  "now",
  "oldMark",
  "newMark",
  "remark",
  "kept",
];
const ENTRY_LENGTH = 6;
const COLUMN_NAMED = new Map(EAGER_COLUMNS.map((column) => [columnName(column), column]));

const wordingsIn = remembering((file) =>
  remembering((number) =>
    Object.fromEntries(file.wordings[number].map((it, i) => [WORDING_FIELDS[i], file.values[it]])),
  ),
);

/** `choice` is {from, to, key, dtype, under, ops}, of which the last four may be empty. */
function differencesIn(file, { from, to, key, dtype, under, ops }) {
  const { values, entries } = file;
  const isChosen = (column) => (!key || column.key === key) && (!dtype || column.dtype === dtype);
  const found = [];
  for (let at = 0; at < entries.length; at += ENTRY_LENGTH) {
    // A set of builds is a text, with a 1 at the place of each.
    if (values[entries[at + 2]][from.index] !== "1" || values[entries[at + 3]][to.index] !== "1")
      continue;
    const [op, wording] = [OPERATORS[entries[at]], wordingsIn(file)(entries[at + 1])];
    if ((ops && !ops.has(op)) || (under && wording.under !== under)) continue;
    const columns = values[entries[at + 5]].map((name) => COLUMN_NAMED.get(name)).filter(isChosen);
    const mended = BUILDS[values[entries[at + 4]].indexOf("1", to.index + 1)];
    if (columns.length) found.push({ op, ...wording, columns, mended });
  }
  return found;
}

const loadDifferences = async (names, choice) =>
  (await loadAll(names)).flatMap((file) => differencesIn(file, choice));
const sizeOf = (differences) => sum(differences.map((it) => it.columns.length));

const NO_ANSWER = ["not-probed", "not-built", "not-applicable"];

/** {compared, lacking}: how many of the chosen cells both builds have an answer for, and who has none. */
async function coverageOf({ from, to, key, dtype, under, ops }) {
  const isChosen = (it) =>
    (!key || it.key === key) && (!dtype || it.dtype === dtype) && it.transform === under;
  const columns = ALL_COLUMNS.filter(isChosen);
  await loadAll(distinct(columns.map((it) => SHEET_OF.get(it.key))));
  const isAnswer = (look) =>
    !NO_ANSWER.includes(look.status) && !(under && look.mark === "unknown");
  const answered = new Set();
  const unbuilt = new Set();
  let compared = 0;
  for (const column of columns) {
    for (const op of ops ?? OPERATORS) {
      const [before, after] = [from, to].map((build) => recordedLook(op, placeOf(column, build)));
      if (before.status === "not-built") unbuilt.add(from);
      if (after.status === "not-built") unbuilt.add(to);
      if (isAnswer(before) && !isAbsent(before)) answered.add(from);
      if (isAnswer(after) && !isAbsent(after)) answered.add(to);
      compared += isAnswer(before) && isAnswer(after) && !(isAbsent(before) && isAbsent(after));
    }
  }
  const lacking = [from, to].filter((build) => !answered.has(build));
  // An operator that comes or goes says nothing of a backend that one side never built.
  return { compared: lacking.some((build) => unbuilt.has(build)) ? 0 : compared, lacking };
}

const DIFFERENCE_FIELDS = [
  ...[
    "kind",
    "cause",
    "op",
    "key",
    "dtype",
    "engine",
    "old",
    "new",
    "why",
    "evidence",
    "failed_op",
    "check",
  ],
  ...[
    "old_outcome",
    "outcome",
    "check_message",
    "old_evidence",
    "newly_found",
    "under",
    "old_reason",
    "reason",
  ],
  ...["stage", "successor", "fixed_in"],
];

/** With the field names of `probe-matrix diff --json`. */
function collectDifferences({ from, to }, compared, differences) {
  const { fields } = dataIn(FILES.pairs);
  const rows = differences.flatMap(({ op, group, cause, check, under, kept, columns, mended }) =>
    columns.map(({ key, dtype, engine }) => ({
      ...{
        kind: group === "newly-found" ? "change" : group,
        cause,
        op: op.name,
        key,
        dtype,
        engine: engine || null,
      },
      ...Object.fromEntries(fields.map((name, i) => [name, kept[i]])),
      ...{ check, under, newly_found: group === "newly-found", fixed_in: mended?.release ?? null },
    })),
  );
  const lists = ["regression", "gain", "change"].map((kind) => [
    `${kind}s`,
    rows.filter((row) => row.kind === kind),
  ]);
  const json = { old: from.name, new: to.name, compared, ...Object.fromEntries(lists) };
  return {
    name: `torch-${from.label}-to-${to.label}-differences`,
    json,
    fields: DIFFERENCE_FIELDS,
    rows,
  };
}

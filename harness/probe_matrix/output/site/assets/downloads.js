// Saves what a view shows as JSON or CSV. The files are made here, so they work offline too.

function csvField(value) {
  const text = Array.isArray(value) ? value.join("; ") : String(value ?? "");
  // A spreadsheet would run these as formulas, even inside quotes.
  const inert = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/.test(text) ? `'${text}` : text;
  return `"${inert.replaceAll('"', '""')}"`;
}

function csv(fields, rows) {
  const line = (values) => `${values.map(csvField).join(",")}\r\n`;
  // Without the byte order mark, Excel reads UTF-8 as a local code page.
  return ["\ufeff", line(fields), ...rows.map((row) => line(fields.map((field) => row[field])))];
}

/** JSON in pieces, one list item per line, as the whole may exceed the longest string. */
function jsonPieces(content) {
  const pieces = (value) =>
    Array.isArray(value)
      ? ["[", ...value.map((item, i) => `${i ? "," : ""}\n ${JSON.stringify(item)}`), "\n]"]
      : [JSON.stringify(value)];
  const fields = Object.entries(content).flatMap(([name, value], i) => [
    `${i ? "," : "{"}\n"${name}": `,
    ...pieces(value),
  ]);
  return [...fields, "\n}\n"];
}

function save(name, pieces, type) {
  const url = URL.createObjectURL(new Blob(pieces, { type }));
  el("a", { href: url, download: name.replace(/[^\w.+-]+/g, "_") }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** `collect` resolves to {name, json, fields, rows}, and may report the share that it has done. */
function downloadButtons(collect) {
  const progress = el("span", { role: "status" });
  const report = (text) => fill(progress, text ?? "Download").toggleAttribute("data-idle", !text);
  report();
  const offer = (format, write) =>
    button(
      format,
      async () => {
        report("Preparing…");
        try {
          write(await collect((share) => report(`Preparing… ${10 * Math.floor(10 * share)}%`)));
          report();
        } catch (error) {
          report(error.message);
        }
      },
      { "aria-label": `Download ${format}` },
    );
  return el(
    "div",
    { class: "downloads" },
    progress,
    offer("CSV", ({ name, fields, rows }) => save(`${name}.csv`, csv(fields, rows), "text/csv")),
    offer("JSON", ({ name, json }) => save(`${name}.json`, jsonPieces(json), "application/json")),
  );
}

const CELL_FIELDS = ["op", "key", "device", "dtype", ...CATALOG.fields.slice(1)];
// A new column goes to the end, where it moves no other.
const CSV_FIELDS = [
  "torch",
  ...CELL_FIELDS.filter((field) => field !== "works_with" && field !== "under"),
  ...["caveats", "check_messages", "values", "remarks", "works_with", "under", "under_messages"],
];

/** As Cell.to_json writes it: the fields after `message` only where they hold something. */
function storedCell(cell, build) {
  const always = CELL_FIELDS.indexOf("message");
  const holds = (value) => (Array.isArray(value) ? value.length : value);
  const fields = CELL_FIELDS.filter((field, i) => i <= always || holds(cell[field]));
  // `script`, `excuse` and `mark` are the page's own, and no fields of the format.
  const stored = ({ check, outcome, message, script, excuse, mark, edition, ...others }) => [
    check,
    {
      outcome,
      message,
      ...Object.fromEntries(Object.entries(others).filter(([, it]) => holds(it))),
      ...(edition > 1 && { edition }),
    },
  ];
  // So is `look`.
  const storedUnder = ({ transform, outcome, message, script, look, ...others }) => [
    transform,
    {
      outcome,
      message,
      ...Object.fromEntries(Object.entries(others).filter(([, it]) => holds(it))),
    },
  ];
  return {
    environment: build.environment.id,
    ...Object.fromEntries(fields.map((it) => [it, cell[it] ?? null])),
    ...(cell.checks.length && { checks: Object.fromEntries(cell.checks.map(stored)) }),
    ...(cell.under.length && { under: Object.fromEntries(cell.under.map(storedUnder)) }),
  };
}

function csvRow(cell, build) {
  const outcomes = cell.checks.map((it) => `${it.check}: ${it.outcome}`);
  const messages = cell.checks.filter((it) => it.message).map((it) => `${it.check}: ${it.message}`);
  const fates = cell.under.map((it) => `${it.transform}: ${it.look.says}`);
  const told = (it) =>
    `${it.transform}: ${[it.look.meaning, it.message].filter((part) => part).join(" ")}`;
  return {
    torch: build.environment.torch,
    ...cell,
    checks: cell.status === "ok" && !outcomes.length ? "not checked" : outcomes,
    check_messages: messages.join("\n"),
    under: cell.status === "ok" && !fates.length ? "not probed" : fates,
    under_messages: cell.under.map(told).join("\n"),
  };
}

function downloadName(builds, filters) {
  const releases = distinct([builds[0].label, builds.at(-1).label]).join("-to-");
  const names = [
    "name",
    "namespace",
    "key",
    "dtype",
    "engine",
    "under",
    "status",
    "check",
    "outcome",
  ];
  const chosen = names.filter((it) => filters[it] !== filters.usual[it]).map((it) => filters[it]);
  const words = ["torch", releases, ...chosen, filters.changed && "changed"];
  return words
    .filter((it) => it)
    .map((it) => it.slice(0, 40))
    .join("-");
}

/** The cells of a selection, as a results file that every command reads. */
async function collectCells({ filters, ops, places }, report) {
  const passes = cellTest(filters);
  const byBuild = groupBy(places, (place) => place.build);
  const found = new Map();
  function collect(op) {
    const inBuild = ([build, own]) => {
      const shown = own.filter((place) => passes(op, place)).map((place) => cellAt(op, place));
      // Several columns, of engines or of transforms, may show one cell.
      const cells = [
        ...groupBy(
          shown.filter((it) => it),
          columnName,
        ).values(),
      ];
      return cells.map(([cell]) => [storedCell(cell, build), csvRow(cell, build)]);
    };
    found.set(op, [...byBuild].flatMap(inBuild));
  }
  await withEachLoaded(ops, collect, report);
  const [cells, rows] = [0, 1].map((form) =>
    ops.flatMap((op) => found.get(op).map((it) => it[form])),
  );
  const builds = [...byBuild.keys()];
  const environments = builds.map((build) => build.environment);
  return {
    name: downloadName(builds, filters),
    json: { format: CATALOG.format, partial: builds.some((it) => it.partial), environments, cells },
    fields: CSV_FIELDS,
    rows,
  };
}

// Loads what shards.py wrote: an operator's whole cells in every build, with scripts and answers.
// A loaded operator has `histories`, `answers` and `schemas`, and `cellAt` gives its cells.

const SHARDS_AHEAD = 4;

function outcomeOf(shard, number) {
  const value = (it) => shard.values[it];
  const text = (pieces) => (pieces.length ? pieces.map(value).join("'") : null);
  const named = (names, values) => Object.fromEntries(names.map((name, i) => [name, values[i]]));
  const sized = (result) => ({
    ...result,
    difference:
      result.difference && named(["count", "of", "largest", "got", "expected"], result.difference),
  });
  function check([pieces, variant, independent, edition, ...rest]) {
    const names = [
      "check",
      "outcome",
      "reason",
      "trial",
      "reference",
      "excuse",
      "arguments",
      "difference",
      "mark",
    ];
    const numbers = { variant, independent: Boolean(independent), edition };
    return sized({ ...named(names, rest.map(value)), message: text(pieces), ...numbers });
  }
  function transformed([pieces, ...rest]) {
    const names = [
      "transform",
      "outcome",
      "reason",
      "stage",
      "failed_op",
      "trial",
      "arguments",
      "difference",
      "look",
    ];
    const result = named(names, rest.map(value));
    return sized({ ...result, message: text(pieces), look: lookFrom(result.look) });
  }
  const cell = named(CATALOG.fields, shard.outcomes[number].map(value));
  const [caveats, remarks, values, ...checks] = cell.checks.map(value);
  const under = cell.under.map(value).map(transformed);
  return {
    ...cell,
    message: text(cell.message),
    checks: checks.map(check),
    under,
    caveats,
    remarks,
    values,
  };
}

const hasFailed = (result) => ["wrong", "crash", "fails"].includes(result.outcome);

/** `scripts` is the number of the call's script, or a list that goes on with those of failures. */
function withScripts(cell, scripts) {
  if (!Array.isArray(scripts)) return { ...cell, script: scripts };
  const [script, ...others] = scripts;
  const withScript = (it) => (hasFailed(it) ? { ...it, script: others.shift() } : it);
  const checks = cell.checks.map(withScript);
  return { ...cell, script, checks, under: cell.under.map(withScript) };
}

const takeIn = remembering((shard) => {
  const byName = (pairs, valueOf) =>
    new Map(pairs.map(([at, it]) => [shard.values[at], valueOf(it)]));
  const outcome = remembering((number) => outcomeOf(shard, number));
  for (const stored of shard.ops) {
    const runs = byName(stored.cells, (it) => it);
    const cell = (number, scripts) =>
      number < 0 ? undefined : withScripts(outcome(number), scripts);
    Object.assign(OPERATOR_NAMED.get(stored.op), {
      histories: byName(stored.looks, historiesIn(shard)),
      answers: byName(stored.answers, (number) => shard.answers[number]),
      schemas: spread(stored.schemas, 1, (number) => shard.values[number]),
      cellIn(name, build) {
        const own = runs.get(name) ?? [];
        const at = own.findLastIndex((first, i) => i % 3 === 0 && first <= build.index);
        return at < 0 ? undefined : cell(own[at + 1], own[at + 2]);
      },
    });
  }
}, new WeakMap());

async function loadOperators(ops) {
  (await loadAll(distinct(ops.map((op) => op.shard)))).forEach((shard) => takeIn(shard));
}

/** Calls `use` with each operator while it is loaded. All shards at once would not fit a phone. */
async function withEachLoaded(ops, use, report) {
  const shards = [...groupBy(ops, (op) => op.shard)];
  const borrowed = new Set(shards.map(([name]) => name).filter((name) => !loadedData.has(name)));
  for (const [at, [name, own]] of shards.entries()) {
    report(at / shards.length);
    const ahead = shards.slice(at + 1, at + 1 + SHARDS_AHEAD).map(([it]) => it);
    loadAll(ahead).catch(() => {}); // Its turn will report that.
    await loadOperators(own);
    own.forEach(use);
    if (borrowed.has(name) && !document.querySelector("dialog[open], #call:not([hidden])"))
      unload(name);
  }
}

function unload(name) {
  const unloaded = {
    histories: undefined,
    answers: undefined,
    schemas: undefined,
    cellIn: undefined,
  };
  for (const { op } of dataIn(name).ops) Object.assign(OPERATOR_NAMED.get(op), unloaded);
  loadedData.delete(name);
}

/** The cell behind a mark. One that was not probed has none. */
function cellAt(op, { column, build }) {
  const { key, dtype } = column;
  const cell = op.cellIn(columnName(column), build);
  if (cell) return { op: op.name, key, dtype, ...cell };
  if (!isAbsent(eagerLook(op, { column, build }))) return undefined;
  // A release that lacks an operator has no cells for it.
  const message = `torch ${build.release} has no ${op.isCall ? "call" : "operator"} ${op.name}`;
  const lists = ["warnings", "checks", "works_with", "under", "caveats", "remarks"];
  return {
    ...{ op: op.name, key, device: KEYS.get(key).device, dtype, engine: column.engine || null },
    ...{ status: "absent", evidence: "dispatcher", message, reason: "no-operator" },
    ...Object.fromEntries(lists.map((name) => [name, []])),
  };
}

/** The columns in which a loaded operator has a look of its own in some build. */
const columnsOf = (op) => ALL_COLUMNS.filter((column) => op.histories.has(fullName(column)));

function scriptNumbered(op, number) {
  const { lines, parts, scripts } = dataIn(op.shard);
  const text = (part) => parts[part].map((line) => lines[line]).join("\n");
  return scripts[number].map(text).join("\n\n\n");
}

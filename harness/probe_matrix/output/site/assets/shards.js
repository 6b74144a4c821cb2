// Loads what builds.py and scripts.py wrote: whole cells, and their scripts.

const loading = new Map();

/** A single page has its shards inline. A site has them as scripts, which load from file:// too. */
function loadShard(name) {
  if (!loading.has(name)) {
    const promise = new Promise((resolve, reject) => {
      if (document.getElementById(name)) return resolve(embedded(name));
      function settle() {
        script.remove();
        if (script.shard) return resolve(script.shard);
        loading.delete(name);
        reject(
          new Error(
            `Could not load ${name}. Check the connection, and reload: the site may have been rebuilt.`,
          ),
        );
      }
      const script = el("script", { src: name, load: settle, error: settle });
      document.head.append(script);
    });
    loading.set(name, promise);
  }
  return loading.get(name);
}

function outcomeOf(shard, number) {
  const { values } = shard;
  const text = (pieces) => (pieces.length ? pieces.map((it) => values[it]).join("'") : null);
  const named = ([count, of, largest, got, expected]) => ({ count, of, largest, got, expected });
  function result(numbers) {
    const [check, outcome, message, variant, reason, trial, reference, ...more] = numbers;
    const [independent, edition, excuse, labels, difference] = more;
    return {
      check: values[check],
      outcome: values[outcome],
      message: text(message),
      variant,
      reason: values[reason],
      trial: values[trial],
      reference: values[reference],
      independent: Boolean(independent),
      difference: values[difference] && named(values[difference]),
      arguments: values[labels],
      edition,
      excuse: values[excuse],
    };
  }
  function transformed([transform, outcome, message, ...numbers]) {
    const [reason, stage, failed_op, difference, trial, labels, words, sentence] = numbers.map(
      (it) => values[it],
    );
    return {
      transform: values[transform],
      outcome: values[outcome],
      message: text(message),
      reason,
      stage,
      failed_op,
      trial,
      difference: difference && named(difference),
      arguments: labels,
      words,
      sentence,
    };
  }
  const read = (value, field) => {
    if (field === "under") return (value || []).map((it) => transformed(values[it]));
    if (field === "checks") return value.map((it) => result(values[it]));
    return field === "message" ? text(value) : values[value];
  };
  return Object.fromEntries(
    CATALOG.fields.map((field, i) => [field, read(shard.outcomes[number][i], field)]),
  );
}

/** `scripts` is the number of the call's script, or a list that goes on with those of failures. */
function withScripts(cell, scripts) {
  if (!Array.isArray(scripts)) return Object.assign(cell, { script: scripts });
  const [script, ...others] = scripts;
  const withScript = (it) => (hasFailed(it) ? { ...it, script: others.shift() } : it);
  const checks = cell.checks.map(withScript);
  return { ...cell, script, checks, under: cell.under.map(withScript) };
}

/** By name, the {schema, cells} of each overload in one shard of a build. */
async function unpackShard(build, number) {
  const name = build.shards[number];
  const shard = name ? await loadShard(name) : { ops: [] };
  const outcome = remembering((index) => outcomeOf(shard, index));
  const unpack = ([op, schema, triples]) => {
    const cells = [];
    for (let i = 0; i < triples.length; i += 3) {
      const [key, device, dtype, engine] = build.targets[triples[i]];
      const cell = { op, key, device, dtype, engine, ...outcome(triples[i + 1]) };
      cells.push(withScripts(cell, triples[i + 2]));
    }
    return [op, { schema, cells }];
  };
  return new Map(shard.ops.map(unpack));
}

/** The same, from every shard that holds one of `ops`. */
async function loadOperators(build, ops = OPERATORS) {
  const shards = await Promise.all(
    distinct(ops.map((op) => op.shard)).map((it) => unpackShard(build, it)),
  );
  return new Map(shards.flatMap((shard) => [...shard]));
}

/** The cell behind a mark. One that is absent or was not probed may have none. */
function cellAt(op, place, loaded) {
  const target = TARGETS[targetAt(op, place)];
  const same = (cell) =>
    cell.key === target.key && cell.dtype === target.dtype && cell.engine === target.engine;
  return target && loaded.get(op.name).cells.findLast(same);
}

function absentCell(op, { key, device, dtype, engine }, build) {
  const message = `torch ${build.release} has no operator ${op.name}`;
  return {
    op: op.name,
    key,
    device,
    dtype,
    engine,
    status: "absent",
    evidence: "dispatcher",
    message,
    reason: "no-operator",
    warnings: [],
    checks: [],
    works_with: [],
    under: [],
  };
}

function markOf(cell) {
  if (cell.fallback) return "f";
  if (isAccepted(cell)) return cell.kernel === "own" ? "y" : "Y";
  if (cell.evidence === "dry-run") {
    if (cell.status === "no-kernel") return lacksKernel(cell) ? "x" : "X";
    if (cell.status === "refused") return "z";
    if (cell.status === "inconclusive") return "Q";
  }
  if (methodOf(cell) === "listed") return cell.kernel === "tested" ? "e" : "E";
  if (cell.status === "registered" && cell.kernel === "composite") return "u";
  if (cell.status === "registered" && cell.kernel === "resolved") return "v";
  if (cell.evidence === "declared" && cell.status === "registered") return "d";
  if (cell.evidence === "declared" && cell.status === "no-kernel") return "D";
  const { letter } = [...MARKS.values()].find((mark) => mark.status === cell.status);
  if (cell.evidence === "executed" || !"okrct".includes(letter)) return letter;
  return letter === "k" && cell.evidence === "inferred" ? "I" : letter.toUpperCase();
}

async function loadScript(op, build, number) {
  const { lines, parts, scripts } = await loadShard(build.scripts[op.shard]);
  const text = (part) => parts[part].map((line) => lines[line]).join("\n");
  return scripts[number].map(text).join("\n\n\n");
}

// Names the cause of each difference, and groups them by it, as in compare/causes.py.

function firstLine(text) {
  const line = (text ?? "").trim().split("\n")[0].slice(0, 640).trim().split(/\s+/).join(" ");
  const bare = line.replace(/^\w*(Error|Warning): /, "");
  return bare.length <= 160 ? bare : `${bare.slice(0, 157)}...`;
}

/** Such as " on empty tensors" or " with dim=0". Empty for a check of no kind of input. */
function situation(check, labels = []) {
  const inputs = check === "options" && labels.length ? "" : CATALOG.checks.situations[check];
  const parts = [inputs, labels.length > 0 && `with ${labels.join(" or ")}`];
  return parts.map((part) => (part ? ` ${part}` : "")).join("");
}

function driftCause(op, check, { isRandom, error }) {
  const on = situation(check);
  const isBackward = check === "backward";
  if (isRandom) return `${op.base} gives a random ${isBackward ? "gradient" : "result"}${on}`;
  const where = isBackward ? " in the backward pass" : on || " on ordinary values";
  return `raises${where}: ${firstLine(error)}`;
}

// For a check that is not about a result: what to say if it is wrong, and where the call fails.
const METADATA_WORDS = {
  schema: ["does not keep to its schema", "when its schema is checked"],
  fake: ["has a wrong fake kernel", "in its fake kernel"],
};

function whatHappens({ check, outcome, arguments: labels }) {
  const where = situation(check, labels);
  const isWrong = outcome === "wrong";
  const verb = outcome === "crash" ? "crashes" : "fails";
  if (OF_METADATA.includes(check)) {
    const [wrong, part] = METADATA_WORDS[check];
    return (isWrong ? wrong : `${verb} ${part}`) + where;
  }
  if (check === "backward")
    return (isWrong ? "gives a wrong gradient" : `${verb} in the backward pass`) + where;
  return isWrong ? `gives a wrong result${where}` : verb + (where || " on ordinary values");
}

function checkCause({ op, old, now, newlyFound }, own) {
  // A kernel that breaks on ordinary values breaks on other inputs too, and that is one fault.
  const [before, values] = [resultOf(old, "values"), resultOf(now, "values")];
  const isAlike = before && values?.outcome === own.outcome && !OF_METADATA.includes(own.check);
  const hasTurned = newlyFound ? isNewlyFound : hasStoppedPassing;
  const result = isAlike && hasTurned(before, values) ? values : own;
  if (result.outcome === "fails" && result.message)
    return `${whatHappens(result)}: ${firstLine(result.message)}`;
  return `${op.base} ${whatHappens(result)}`;
}

function removal(op, now, build) {
  if (["no-key", "no-dtype", "no-engine"].includes(now.reason)) return firstLine(now.message);
  const absence = absenceOf(op, build);
  if (absence === "a") return `${op.name} was removed`;
  if (absence === "w") return `${op.base} was removed`;
  const isNamed = /dimname|(^|_)names?(_|$)/i.test(op.overload);
  return isNamed ? "overloads for named tensors were removed" : `${op.base} lost overloads`;
}

function causeOf(difference, build) {
  const { op, kind, why, check, drift, warning, now, newlyFound } = difference;
  const result = check && resultOf(now, check);
  if (newlyFound) return checkCause(difference, result);
  if (drift && kind === "regression") return driftCause(op, check, drift);
  if (drift) return `${why}: ${firstLine(drift.error)}`;
  if (result?.outcome === "skipped" && result.message !== null)
    return `${why}: ${firstLine(result.message)}`;
  if (warning !== undefined) return `${why}: ${firstLine(warning)}`;
  if (kind !== "regression") return why;
  if (result) return checkCause(difference, result);
  if (now.fallback) return `${op.base} falls back to the CPU`;
  if (now.status === "ok") return `${op.base} runs only with other arguments than before`;
  if (now.status === "absent") return removal(op, now, build);
  if (now.status === "no-kernel") return `no kernel for ${now.failed_op || now.op}`;
  if (now.status === "refused") {
    if (!failsInItself(now)) return `refused in ${now.failed_op}`;
    return now.message ? `refused: ${firstLine(now.message)}` : `${now.op} is refused`;
  }
  if (now.status === "inconclusive" && !now.fault && !now.signal) {
    const isFull = MACHINE.out_of_host_memory.test(`${now.exception}: ${now.message}`);
    return isFull ? `${op.base} runs out of memory` : `${op.base} raises ${now.exception}`;
  }
  if (now.status === "timeout" || now.fault === "hang") return `${op.base} hangs`;
  if (now.fault === "memory") return `${op.base} runs out of memory`;
  if (now.fault === "exit") return `${op.base} ends its process`;
  return `${op.base} crashes${now.signal ? ` with ${now.signal}` : ""}`;
}

/** Sorted by the number of overloads, most first. Removals come last, and private ones after. */
function byCause(differences) {
  const alerts = [...groupBy(differences, (it) => it.cause)].map(([cause, members]) => {
    const ops = distinct(members.map((it) => it.op));
    const isPrivate = ops.every((op) => /^_[^_]/.test(op.local));
    return { cause, members, ops, rank: members[0].now.status === "absent" ? 1 + isPrivate : 0 };
  });
  return alerts.sort(
    (a, b) => a.rank - b.rank || b.ops.length - a.ops.length || (a.cause < b.cause ? -1 : 1),
  );
}

// Any two builds compared, by the rules and the causes of compare/. The page has no summaries.
// tests/output/site/test_compare.py checks that both give the same answers.

const UNSUPPORTED = ["no-kernel", "refused", "crash", "timeout", "absent"];
const NO_VERDICT = ["registered", "not-built", "not-applicable", "inconclusive"];

function firstLine(text) {
  const line = (text ?? "").trim().split("\n")[0].slice(0, 640).trim().split(/\s+/).join(" ");
  const bare = line.replace(/^\w*(Error|Warning): /, "");
  return bare.length <= 160 ? bare : `${bare.slice(0, 157)}...`;
}

const MACHINE_FAILED = "the machine failed during a check";
const NO_DEVICE = "not run, for want of the device or of a build for it";
const ACCEPTED_BEFORE = "a dry run accepted it before";
const ACCEPTED_NOW = "a dry run accepts it now";

function lacksDevice(old, now, build, earlier) {
  if (now.status === "not-built") return true;
  if (now.evidence === "declared") return old.evidence !== "declared" && old.status !== "absent";
  if (old.evidence !== "executed") return false;
  if (now.status === "registered" || now.evidence === "inferred") return now.device !== "cpu";
  if (now.status !== "no-kernel" && now.status !== "refused") return false;
  if (!mayHaveNeededGpu(now, earlier)) return false;
  const hasGpu =
    now.device === "cuda" || build.environment.devices.some((it) => it.type === "cuda");
  return (!hasGpu && now.failed_key?.endsWith("CUDA")) || NO_GPU.test(now.message ?? "");
}

function lostKernel(old, now) {
  if (old.kernel === "composite") return false;
  if (now.status !== "no-kernel") return now.status === "absent";
  if (isInferred(now)) return old.kernel === "own";
  return lacksKernel(now);
}

function gainedKernel(old, now) {
  if (now.status !== "registered" || now.kernel === "composite") return false;
  if (old.status !== "no-kernel") return old.status === "absent";
  return isInferred(old) ? now.kernel === "own" : failsInItself(old);
}

const isTurnedDown = (cell, recipe) =>
  UNSUPPORTED.includes(cell.status) || (failedWithoutVerdict(cell) && cell.recipe === recipe);

function lossAcrossMethods(old, now) {
  if (now.evidence === "declared" && old.evidence !== "declared") return null;
  if (now.status === "absent" && isPromising(old))
    return isAccepted(old) ? ACCEPTED_BEFORE : "PyTorch tested it before";
  const isGone = now.status === "absent" || lacksKernel(now);
  const isReplaced = isInferred(now) && old.kernel === "own";
  if (!isReplaced && !(isGone && hasKernel(old))) return null;
  return old.status === "ok" ? "ran before" : "had a kernel of its own before";
}

function finding(cell) {
  const method = methodOf(cell);
  if (method === "listed")
    return isPromising(cell) ? "tested by PyTorch" : "unsupported in PyTorch's tests";
  if (method === "derived") return "derived";
  if (cell.status === "inconclusive") return "without a verdict";
  if (method === "executed") return "executed";
  return isAccepted(cell) ? "accepted in a dry run" : "rejected in a dry run";
}

const bothFindings = (old, now) => `${finding(old)} before, and ${finding(now)} now`;

function acrossMethods(old, now) {
  if (lossAcrossMethods(old, now)) return ["regression", lossAcrossMethods(old, now)];
  if (old.status === "absent" && isPromising(now))
    return ["gain", isAccepted(now) ? ACCEPTED_NOW : "PyTorch tests it now"];
  if (old.status === "no-kernel" && now.status === "ok") return ["gain", "runs now"];
  const isSame = old.status === now.status && (old.failed_op ?? null) === (now.failed_op ?? null);
  if (isSame && now.status !== "registered") return ["change", null];
  if (now.status === "not-built") return ["change", NO_DEVICE];
  if (old.status === "absent" || now.status === "absent") return ["change", mereChange(old, now)];
  return ["change", bothFindings(old, now)];
}

function broke(cell, earlier) {
  if (cell.status !== "inconclusive" || cell.evidence !== "executed") return false;
  if (cell.fault || cell.signal) return true;
  const error = `${cell.exception}: ${cell.message}`;
  return Boolean(cell.exception) && !blamesMachine(error, cell, earlier);
}

function loss(old, now, earlier) {
  if (old.status === "ok" && UNSUPPORTED.includes(now.status)) return "ran before";
  if (old.status === "ok" && broke(now, earlier) && old.recipe === now.recipe)
    return "ran before, with the same inputs";
  if (isAccepted(old) && isTurnedDown(now, old.recipe)) return ACCEPTED_BEFORE;
  if (old.evidence === "dry-run" && lossAcrossMethods(old, now)) return lossAcrossMethods(old, now);
  if (now.status === "crash" && !NO_VERDICT.includes(old.status)) return "did not crash before";
  return old.status === "registered" && lostKernel(old, now)
    ? "had a kernel of its own before"
    : null;
}

function mereChange(old, now) {
  if (now.status === "inconclusive") return "became inconclusive";
  if (now.status === "absent") return "removed, on keys and dtypes where it was not known to run";
  if (old.status === "registered" && ["composite", "resolved"].includes(old.kernel))
    return "was a composite, which proves nothing";
  if (NO_VERDICT.includes(old.status)) return "had no verdict before";
  if (NO_VERDICT.includes(now.status)) return "has no verdict now";
  return old.status === "absent" ? "was absent, and fails" : "fails in another way";
}

function newWarnings(old, now) {
  const wording = (text) =>
    text
      .replace(/\(Triggered internally at .*/s, "")
      .trim()
      .split(/\s+/)
      .join(" ");
  const before = old.warnings.map(wording);
  return now.warnings.map(wording).filter((text) => !before.includes(text));
}

function withinStatus(old, now, earlier) {
  if (old.failed_op && now.failed_op && old.failed_op !== now.failed_op)
    return ["change", "fails in another operator"];
  if (old.kernel && now.kernel && (old.kernel === "own") !== (now.kernel === "own"))
    return ["change", `the kernel was ${old.kernel}, and is ${now.kernel}`];
  // The cells of a release before 1.9 have no warnings, whether or not it warns.
  if (!now.warnings.length || (earlier && isBefore(earlier.release, "1.9"))) return ["change", null];
  const [warning] = newWarnings(old, now);
  if (warning === undefined) return ["change", null];
  return ["change", "new deprecation warning", null, undefined, warning];
}

/** [kind, why, check, drift, warning], where `why` is null if nothing changed. */
function judge(old, now, build, earlier) {
  if (differInKnowledge(old, now)) return acrossMethods(old, now);
  const isLaterCall = now.variant > old.variant && old.recipe === now.recipe;
  const nowFallsBack = now.fallback && !old.fallback;
  if (old.status === "ok" && now.status === "ok" && isLaterCall && !nowFallsBack)
    return ["regression", "ran before with arguments that it fails on now"];
  if (old.status === now.status && Boolean(old.fallback) !== Boolean(now.fallback))
    return now.fallback
      ? ["regression", "ran on the device before"]
      : ["gain", "no longer falls back to the CPU"];
  if (old.status === now.status) return withinStatus(old, now, earlier);
  if (methodOf(now) === "listed") return ["change", bothFindings(old, now)];
  if (lacksDevice(old, now, build, earlier)) return ["change", NO_DEVICE];
  const lost = loss(old, now, earlier);
  if (lost && hasNarrowerCpu(earlier, build) && isProcessorBound(now))
    return ["change", otherProcessor(earlier, build)];
  if (lost) return ["regression", lost];
  if (now.status === "ok" && UNSUPPORTED.includes(old.status)) return ["gain", "runs now"];
  if (isAccepted(now) && isTurnedDown(old, now.recipe)) return ["gain", ACCEPTED_NOW];
  return gainedKernel(old, now)
    ? ["gain", "has a kernel now, not run"]
    : ["change", mereChange(old, now)];
}

function judgeArrival(old, now, build, earlier) {
  if (now.status === "crash") return ["change", "new, and crashes"];
  return ["gain", judge(old, now, build, earlier)[0] === "gain" ? "new operator" : null];
}

const resultOf = (cell, check) => cell.checks.find((it) => it.check === check);

/** {error}, or {isRandom}, if the kernel is why a check that passed before is skipped now. */
function kernelInReason(cell, { check, reason, message }) {
  if (reason === "random" && check !== "empty") return { isRandom: true };
  const values = resultOf(cell, "values");
  const isSound = values && values.reason !== "reference-raised";
  const isOwnReference = reason === "reference-raised" && cell.key === "CPU" && isSound;
  if (reason !== "invalid-input" && !isOwnReference) return null;
  return { error: (message ?? "").split(": ").slice(1).join(": ") };
}

function driftOf(old, now, after) {
  const passed = resultOf(old, after.check).outcome === "passed";
  const isComparable = passed && after.outcome === "skipped" && old.recipe === now.recipe;
  return isComparable ? kernelInReason(now, after) : null;
}

function checkImpact(now, before, after, drift, earlier) {
  if (drift?.isRandom) return ["regression", "was not random before"];
  if (drift && blamesMachine(drift.error, now, earlier)) return ["change", MACHINE_FAILED];
  if (drift) return ["regression", "took these inputs before"];
  if (after.outcome === "skipped") return ["change", "a check is skipped now"];
  if (before.outcome === "skipped") return ["change", "a check was skipped before"];
  if (before.outcome === "passed") return ["regression", "passed the check before"];
  if (after.outcome === "passed") return ["gain", "passes a check now"];
  return ["change", "fails a check in another way"];
}

function dependsOnProcessor(cell, { outcome, reason, message }, drift) {
  if (drift) return !drift.isRandom && processorExplains(cell, firstLine(drift.error));
  if (outcome === "crash") return reason === "illegal-instruction" && runsOnProcessor(cell);
  return processorExplains(cell, outcome === "fails" ? firstLine(message) : "");
}

/** [kind, why, check, drift] for each check that both cells have, and whose outcome differs. */
function judgeChecks(old, now, build, earlier) {
  let isRandom = false;
  return now.checks.flatMap((after) => {
    const before = resultOf(old, after.check);
    if (!before || before.outcome === after.outcome) return [];
    const drift = driftOf(old, now, after);
    // A result that is random for ordinary values is so for other inputs too.
    if (drift?.isRandom && isRandom && after.check !== "backward") return [];
    isRandom ||= drift?.isRandom && after.check === "values";
    const [kind, why] = checkImpact(now, before, after, drift, earlier);
    const isNarrower = kind === "regression" && hasNarrowerCpu(earlier, build);
    if (isNarrower && dependsOnProcessor(now, after, drift))
      return [["change", otherProcessor(earlier, build), after.check, drift]];
    return [[kind, why, after.check, drift]];
  });
}

function driftCause(op, check, { isRandom, error }) {
  const inputs = CATALOG.checks.inputs[check];
  const on = inputs ? ` on ${inputs}` : "";
  const isBackward = check === "backward";
  if (isRandom) return `${op.base} gives a random ${isBackward ? "gradient" : "result"}${on}`;
  const where = isBackward ? " in the backward pass" : on || " on ordinary values";
  return `raises${where}: ${firstLine(error)}`;
}

function checkCause(op, old, now, result) {
  // A kernel that breaks on ordinary values breaks on other inputs too, and that is one fault.
  const values = resultOf(old, "values")?.outcome === "passed" && resultOf(now, "values");
  const { check, outcome, message } = values?.outcome === result.outcome ? values : result;
  const isBackward = check === "backward";
  const inputs = CATALOG.checks.inputs[check];
  const on = inputs ? ` on ${inputs}` : "";
  if (outcome === "wrong")
    return `${op.base} gives a wrong ${isBackward ? "gradient" : "result"}${on}`;
  const where = isBackward ? " in the backward pass" : on || " on ordinary values";
  if (outcome === "crash") return `${op.base} crashes${where}`;
  return message ? `fails${where}: ${firstLine(message)}` : `${op.base} fails${where}`;
}

function removal(op, now, build) {
  if (["no-key", "no-dtype", "no-engine"].includes(now.reason)) return firstLine(now.message);
  const absence = absenceOf(op, build);
  if (absence === "a") return `${op.name} was removed`;
  if (absence === "w") return `${op.base} was removed`;
  const isNamed = /dimname|(^|_)names?(_|$)/i.test(op.overload);
  return isNamed ? "overloads for named tensors were removed" : `${op.base} lost overloads`;
}

function causeOf({ op, kind, why, check, drift, warning, old, now }, build) {
  const result = check && resultOf(now, check);
  if (drift && kind === "regression") return driftCause(op, check, drift);
  if (drift) return `${why}: ${firstLine(drift.error)}`;
  if (result?.outcome === "skipped" && result.message !== null)
    return `${why}: ${firstLine(result.message)}`;
  if (warning !== undefined) return `${why}: ${firstLine(warning)}`;
  if (kind !== "regression") return why;
  if (result) return checkCause(op, old, now, result);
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

/** Prefers the same engine, else pairs the default engines, even if the default changed. */
function counterpart(cell, olds, from, to) {
  const here = olds.filter((old) => old.key === cell.key && old.dtype === cell.dtype);
  const isDefault = !cell.engine || cell.engine === to.engine;
  return (
    here.find((old) => old.engine === cell.engine) ??
    here.find((old) => !old.engine || (isDefault && old.engine === from.engine)) ??
    (cell.engine ? undefined : here[0])
  );
}

/** The keys and dtypes on which a build gave any answer. */
function answeredPlaces(loaded) {
  const places = new Set();
  for (const { cells } of loaded.values()) {
    for (const { status, key, dtype } of cells) {
      if (status !== "not-built" && status !== "not-applicable") places.add(`${key}/${dtype}`);
    }
  }
  return places;
}

const isOnlyDerived = (cell) => methodOf(cell) === "derived" && cell.status !== "absent";

/**
 * Resolves to {compared, differences, uneven}. A difference is {op, kind, why, check, cause, old,
 * now}. `uneven` counts the cells that had a dry run only in the old build, and only in the new.
 */
async function compareBuilds(from, to) {
  const [before, after] = await Promise.all([loadOperators(from), loadOperators(to)]);
  const answered = answeredPlaces(after);
  const differences = [];
  const uneven = { old: 0, now: 0 };
  let compared = 0;
  function consider(op, old, now, rule) {
    const rulings = [rule(old, now, to, from), ...judgeChecks(old, now, to, from)];
    compared += 1;
    uneven.old += old.evidence === "dry-run" && isOnlyDerived(now);
    uneven.now += now.evidence === "dry-run" && isOnlyDerived(old);
    for (const [kind, why, check = null, drift, warning] of rulings) {
      const difference = why && { op, kind, why, check, drift, warning, old, now };
      if (difference) differences.push({ ...difference, cause: causeOf(difference, to) });
    }
  }
  for (const op of OPERATORS) {
    const [olds, nows] = [before, after].map((side) => side.get(op.name)?.cells ?? []);
    for (const now of nows) {
      const old = counterpart(now, olds, from, to);
      if (old) consider(op, old, now, judge);
      else if (!olds.length && lacks(from, op))
        consider(op, absentCell(op, now, from), now, judgeArrival);
    }
    for (const old of !nows.length && lacks(to, op) ? olds : []) {
      if (answered.has(`${old.key}/${old.dtype}`))
        consider(op, old, absentCell(op, old, to), judge);
    }
  }
  return { compared, differences, uneven };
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

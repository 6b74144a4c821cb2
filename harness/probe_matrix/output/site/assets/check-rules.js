// What the checks of two cells differ by, as in compare/check_rules.py.

const MACHINE_FAILED = "the machine failed during a check";

const resultOf = (cell, check) => cell.checks.find((it) => it.check === check);

/** {error}, or {isRandom}, if the kernel is why a check that passed before is skipped now. */
function kernelInReason(cell, { check, reason, message }) {
  if (reason === "random" && check !== "empty") return { isRandom: true };
  const values = resultOf(cell, "values");
  const isSound = values && values.reason !== "reference-raised";
  const isOwnReference = reason === "reference-raised" && cell.key === "CPU" && isSound;
  if (reason !== "invalid-input" && reason !== "documented" && !isOwnReference) return null;
  return { error: (message ?? "").split(": ").slice(1).join(": ") };
}

function driftOf(old, now, after) {
  const before = resultOf(old, after.check);
  if (before.outcome !== "passed" || after.outcome !== "skipped") return null;
  if (old.recipe !== now.recipe || before.edition > after.edition) return null;
  const isNewInput = before.edition < after.edition && after.reason === "documented";
  return isNewInput ? null : kernelInReason(now, after);
}

const hasStoppedPassing = (before, after) =>
  before.outcome === "passed" && hasFailed(after) && couldHaveFound(before, after);
const wasNotLookedFor = (before, after) =>
  hasFailed(after) && !hasFailed(before) && !couldHaveFound(before, after);
const isNewlyFound = (before, after) => isFault(after) && wasNotLookedFor(before, after);

/** Whether nothing differs but the checks themselves, a message or a wrong result's numbers. */
function isTheSameFinding(before, after) {
  if (before.excuse && before.excuse === after.excuse) return true;
  if (before.outcome === after.outcome) {
    const labels = (result) => JSON.stringify(distinct(result.arguments).sort());
    const isAlike = before.edition === after.edition && labels(before) === labels(after);
    return isAlike || !hasFailed(after);
  }
  if (hasFailed(before) || hasFailed(after) || before.edition === after.edition) return false;
  const later = before.edition > after.edition ? before : after;
  return later.outcome === "passed" || later.reason === "not-tried";
}

function checkImpact(now, before, after, drift, earlier) {
  if (drift?.isRandom) return ["regression", "was not random before"];
  if (drift && blamesMachine(drift.error, now, earlier)) return ["change", MACHINE_FAILED];
  if (drift) return ["regression", "took these inputs before"];
  if (wasNotLookedFor(before, after)) return ["change", "the earlier checks did not look for this"];
  if (after.outcome === "skipped") return ["change", "a check is skipped now"];
  if (before.outcome === "skipped") return ["change", "a check was skipped before"];
  if (before.outcome === "passed") return ["regression", "passed the check before"];
  if (after.outcome === "passed" && couldHaveFound(after, before))
    return ["gain", "passes a check now"];
  if (after.outcome === "passed")
    return ["change", "passes older checks, which do not look for the earlier fault"];
  return ["change", "fails a check in another way"];
}

function dependsOnProcessor(cell, { outcome, reason, message }, drift) {
  if (drift) return !drift.isRandom && processorExplains(cell, firstLine(drift.error));
  if (outcome === "crash") return reason === "illegal-instruction" && runsOnProcessor(cell);
  return processorExplains(cell, outcome === "fails" ? firstLine(message) : "");
}

/** [kind, why, check, drift] for each check that both cells have, and whose finding differs. */
function judgeChecks(old, now, build, earlier) {
  let isRandom = false;
  return now.checks.flatMap((after) => {
    const before = resultOf(old, after.check);
    if (!before) return [];
    const drift = driftOf(old, now, after);
    if (!drift && !hasStoppedPassing(before, after) && isTheSameFinding(before, after)) return [];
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

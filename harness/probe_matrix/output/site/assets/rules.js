// Whether two cells' calls differ by a regression, a gain or a change, as in compare/rules.py.

const UNSUPPORTED = ["no-kernel", "refused", "crash", "timeout", "absent"];
const NO_VERDICT = ["registered", "not-built", "not-applicable", "inconclusive"];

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

// What two cells differ by under transforms, as in compare/transform_rules.py and causes.py.

const hasAnswer = (result) => Boolean(result) && result.outcome !== "skipped";

function withinOutcome(before, after, under) {
  if (hasFailed(after)) {
    const isSame = ["reason", "stage", "failed_op"].every((it) => before[it] === after[it]);
    return isSame ? null : ["change", `fails ${under} in another way`];
  }
  if (after.outcome === "skipped" || before.reason === after.reason) return null;
  if (after.reason === "slow-fallback") return ["change", `falls back to a slow loop ${under} now`];
  if (before.reason === "slow-fallback")
    return ["gain", `no longer falls back to a slow loop ${under}`];
  if (after.reason === "values-unchecked")
    return ["change", `its values are no longer checked ${under}`];
  return null;
}

/** [kind, why], or null if nothing differs but a message, or the numbers of a wrong result. */
function judgeTransform(before, after) {
  const under = `under ${after.transform}`;
  const reasons = [before.reason, after.reason];
  if (reasons.some((it) => CATALOG.transforms.unavailable.includes(it))) return null;
  if (before.outcome === after.outcome) return withinOutcome(before, after, under);
  if (after.outcome === "skipped") return ["change", `is skipped ${under} now`];
  if (before.outcome === "skipped") return ["change", `was skipped ${under} before`];
  if (reasons.includes("values-unchecked") && reasons.includes("other-values"))
    return ["change", `has wrong values ${under}, which only one side checked`];
  if (before.outcome === "passed") return ["regression", `passed ${under} before`];
  if (after.outcome !== "passed") return ["change", `fails ${under} in another way`];
  if (after.reason === "slow-fallback") return ["gain", `runs ${under} now, in a slow loop`];
  if (after.reason === "values-unchecked")
    return ["gain", `runs ${under} now, with its values unchecked`];
  return ["gain", `passes ${under} now`];
}

/** A {kind, why, under} for each transform that both cells have, and under which they differ. */
function judgeTransforms(old, now) {
  return now.under.flatMap((after) => {
    const before = resultUnder(old, after.transform);
    const [kind, why] = (before && judgeTransform(before, after)) ?? [];
    return why ? [{ kind, why, under: after.transform }] : [];
  });
}

function transformCause({ op, kind, why, under, now }) {
  const { outcome, reason, stage, failed_op: stopper, message } = resultUnder(now, under);
  if (kind === "gain") return why;
  if (outcome === "skipped" && message) return `${why}: ${firstLine(message)}`;
  if (kind === "change") return why;
  const name = stopper ? baseName(stopper) : op.base;
  if (outcome === "wrong") return `${name} gives a wrong result under ${under}`;
  if (reason === "not-core") return `${name} is not decomposed to Core ATen`;
  if (reason === "graph-break") return `${name} breaks the graph under ${under}`;
  const verb = reason === "hang" ? "hangs" : outcome === "crash" ? "crashes" : "fails";
  const happens = `${verb} under ${under}${stage ? `, ${CATALOG.transforms.stages[stage]}` : ""}`;
  if (stopper) return `${name} ${happens}`;
  return `a call ${happens}: ${firstLine(message)}`.replace(/[: ]+$/, "");
}

/** The transforms under which `one` has an answer and `other` has none, though it runs too. */
function answeredOnlyIn(one, other) {
  if (!one.under.length || other.status !== "ok") return [];
  const isAlone = (it) => hasAnswer(it) && !hasAnswer(resultUnder(other, it.transform));
  return one.under.filter(isAlone).map((it) => it.transform);
}

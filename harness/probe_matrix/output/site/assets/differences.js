// Any two builds compared, by the rules and the causes of compare/. The page has no summaries.
// tests/output/site/test_compare.py checks that both give the same answers.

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

/** That of the checks that made the cell, or 0. A failure's own says only which would find it. */
const editionOf = (cell) => Math.max(0, ...cell.checks.map((it) => (hasFailed(it) ? 0 : it.edition)));

const isOnlyDerived = (cell) => methodOf(cell) === "derived" && cell.status !== "absent";

/**
 * Resolves to {compared, differences, uneven, lessClosely, oneSided}. A difference is {op, kind, why,
 * check, under, cause, old, now, newlyFound}. `uneven` counts the cells that had a dry run only in
 * the old build, and only in the new, and `lessClosely` those that had older checks there.
 * `oneSided` lists, for each cell that has any, the transforms with an answer only there.
 */
async function compareBuilds(from, to) {
  const [before, after] = await Promise.all([loadOperators(from), loadOperators(to)]);
  const answered = answeredPlaces(after);
  const differences = [];
  const uneven = { old: 0, now: 0 };
  const lessClosely = { old: 0, now: 0 };
  const oneSided = { old: [], now: [] };
  let compared = 0;
  function consider(op, old, now, rule) {
    const rulings = [rule(old, now, to, from), ...judgeChecks(old, now, to, from)];
    compared += 1;
    uneven.old += old.evidence === "dry-run" && isOnlyDerived(now);
    uneven.now += now.evidence === "dry-run" && isOnlyDerived(old);
    const [had, has] = [editionOf(old), editionOf(now)];
    lessClosely.old += had > 0 && had < has;
    lessClosely.now += has > 0 && has < had;
    for (const [kind, why, check = null, drift, warning] of rulings) {
      const newlyFound = Boolean(check) && isNewlyFound(resultOf(old, check), resultOf(now, check));
      const difference = why && { op, kind, why, check, drift, warning, old, now, newlyFound };
      if (difference) differences.push({ ...difference, cause: causeOf(difference, to) });
    }
    for (const ruling of judgeTransforms(old, now)) {
      const difference = { ...ruling, op, old, now, check: null, newlyFound: false };
      differences.push({ ...difference, cause: transformCause(difference) });
    }
    const [lost, found] = [answeredOnlyIn(old, now), answeredOnlyIn(now, old)];
    if (lost.length) oneSided.old.push(lost);
    if (found.length) oneSided.now.push(found);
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
  return { compared, differences, uneven, lessClosely, oneSided };
}

// The outcomes of checks, as checks.py wrote them, and how they change the mark of an `ok` cell.
// Cells that fared alike share a scorecard. Its `results` has an {outcome, excuse, edition} by check.

const QUESTIONS = new Map(CATALOG.checks.questions);
const CHECKS = [...QUESTIONS.keys()];
const FAILED = ["wrong", "crash", "fails"]; // Worst first.
const OF_METADATA = ["schema", "fake"]; // These change no result in eager mode.
const CHECKED_BUILDS = BUILDS.filter((build) => build.checked);

const hasRun = (letter) => letter === "o" || letter === "f";

// As in core/outcomes.py, where Note [Editions of the checks] says what an edition is.
const hasFailed = (result) => FAILED.includes(result.outcome);
const isFault = (result) => hasFailed(result) && !result.excuse;
const couldHaveFound = (result, failure) => result.edition >= failure.edition;
const isAnswer = (result) => Boolean(result && (result.outcome !== "skipped" || result.excuse));

function gradeOf(results, faults, isIndependent) {
  const outcomes = faults.map((check) =>
    OF_METADATA.includes(check) ? "fails" : results.get(check).outcome,
  );
  const worst = FAILED.find((outcome) => outcomes.includes(outcome));
  if (worst) return worst;
  if (results.get("values")?.outcome !== "passed") return "";
  return isIndependent ? "right" : "agrees";
}

const scorecardNumbered = remembering((number) => {
  const [letters, editions, isIndependent, agreement, caveats, remarks] = ROWS.scorecards[number];
  const results = new Map();
  CHECKS.forEach((check, i) => {
    const [outcome, excuse] = CATALOG.checks.letters[letters[i]] ?? [];
    if (outcome) results.set(check, { outcome, excuse, edition: Number(editions[i] ?? 1) });
  });
  const faults = [...results.keys()].filter((check) => isFault(results.get(check)));
  const words = (index) => ROWS.words[index];
  return {
    results,
    faults,
    grade: gradeOf(results, faults, isIndependent),
    agreement: words(agreement),
    caveats: caveats.map(words),
    remarks: remarks.map(words),
  };
});
const UNCHECKED = scorecardNumbered(0);

function scorecardAt(op, place) {
  const row = ROWS.scorecard_rows[place.build.rows[2 * op.index + 1]];
  return scorecardNumbered(row[targetAt(op, place)] ?? 0);
}

/** The same for a cell that was loaded from a shard of `build`. */
function scorecardOf(cell, build) {
  if (!cell.checks.length) return UNCHECKED;
  const column = { key: cell.key, dtype: cell.dtype, engine: cell.engine };
  return scorecardAt(OPERATOR_NAMED.get(cell.op), placeOf(column, build));
}

/** The checks that such tensors can have, and that were not made. */
function checksNotMade(op, place) {
  const { results } = scorecardAt(op, place);
  return CATALOG.checks.applicable[targetAt(op, place)].filter((check) => !results.has(check));
}

/** For each check that finds a fault in some release, the edition that finds all of those faults. */
function doubtsOf(op, column) {
  const doubts = new Map();
  for (const build of CHECKED_BUILDS) {
    const { results, faults } = scorecardAt(op, placeOf(column, build));
    for (const check of faults)
      doubts.set(check, Math.max(results.get(check).edition, doubts.get(check) ?? 1));
  }
  return doubts;
}

const NO_DOUBTS = new Map();

/** Whether the check passed without looking for another release's fault. */
function isTooOld({ results }, check, doubts) {
  const result = results.get(check);
  return result?.outcome === "passed" && result.edition < (doubts.get(check) ?? 1);
}

/** What a pass of `values` showed. Only an independent reference earns "right result". */
function valuesWords(scorecard, doubts = NO_DOUBTS) {
  const isRight = scorecard.grade === "right" && !isTooOld(scorecard, "values", doubts);
  return isRight ? "right result" : scorecard.agreement;
}

function scorecardWords(scorecard, doubts) {
  const { results, caveats, remarks, agreement } = scorecard;
  if (caveats.length) return `but ${[...caveats, ...remarks].join("; ")}`;
  if (agreement) return [valuesWords(scorecard, doubts), ...remarks].join("; ");
  const passed = [...results.values()].filter((it) => it.outcome === "passed").length;
  const words = passed ? `${count(passed, "check")} passed, values not checked` : "not checked";
  return [words, ...remarks].join("; ");
}

/**
 * {letter, grade, spoken}: how a cell is drawn and read out. Among releases, pass the `doubts` of
 * the row: a release that was not checked for a fault must not look as if it had been free of it.
 */
function appearance(letter, scorecard, doubts = NO_DOUBTS) {
  const { spoken } = MARKS.get(letter);
  if (!hasRun(letter)) return { letter, grade: "", spoken };
  const open = [...doubts.keys()].filter((check) => !isAnswer(scorecard.results.get(check)));
  const tooOld = [...doubts.keys()].filter((check) => isTooOld(scorecard, check, doubts));
  let words = scorecardWords(scorecard, doubts);
  if (open.length && scorecard.results.size) words += `; not checked: ${open.join(", ")}`;
  if (tooOld.length) words += `; checked less closely: ${tooOld.join(", ")}`;
  const isUnknown = open.length + tooOld.length > 0 && !scorecard.faults.length;
  return { letter, grade: isUnknown ? "unknown" : scorecard.grade, spoken: `${spoken}, ${words}` };
}

const appearanceAt = (op, place, doubts) =>
  appearance(markAt(op, place), scorecardAt(op, place), doubts);

/** Whether a check finds a fault in one of these scorecards, and looks for it in vain in another. */
function checksDiffer(scorecards) {
  const isFreeOf = (result, fault) => result?.outcome === "passed" && couldHaveFound(result, fault);
  return scorecards.some(({ results, faults }) =>
    faults.some((check) =>
      scorecards.some((other) => isFreeOf(other.results.get(check), results.get(check))),
    ),
  );
}

/** Says which of `builds` were not checked, unless all were. */
function uncheckedRemark(builds) {
  const checked = builds.filter((build) => CHECKED_BUILDS.includes(build));
  if (checked.length === builds.length) return "";
  if (!checked.length) return "Not checked: ✓ says only that a call returned.";
  const names = checked.map((build) => build.label).join(", ");
  return `Checks were made only in ${names}, so a fault that they found may be older.`;
}

// The checks of one cell, in its panel.

// By outcome, or by the excuse of a failure that is no fault: its symbol, its look and its word.
const OUTCOMES = new Map([
  ["wrong", ["≠", "wrong solid"]],
  ["crash", ["!", "fatal solid"]],
  ["fails", ["✕", "bad solid"]],
  ["for-inference", ["–", "unchecked solid", "inference"]],
  ["documented", ["–", "unchecked solid"]],
  ["at-limits", ["–", "unchecked solid", "at limits"]],
  ["passed", ["✓", "good solid"]],
  ["skipped", ["–", "neutral dashed"]],
]);

const shownOutcome = (result) => result.excuse ?? result.outcome;

function outcomeChip(result) {
  const [symbol, look, word = shownOutcome(result)] = OUTCOMES.get(shownOutcome(result));
  const parts = [el("b", { "aria-hidden": "true" }, symbol), el("span", {}, word)];
  return el("span", { class: `mark ${look}` }, parts);
}

const shellWord = (text) =>
  /^[\w@%+:,./][\w@%+=:,./-]*$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;

/** `what` is the option that names the check or the transform, with its value. */
function reproCommand(cell, build, what) {
  const { imports = [] } = build.environment;
  // A run of one build, or with the user's own modules, is repeated in the user's interpreter.
  const options = [
    ["--key", cell.key],
    ["--dtype", cell.dtype],
    ["--engine", cell.engine],
    ["--torch", BUILDS.length > 1 && !imports.length && build.release],
    ...imports.map((module) => ["--import", module]),
    what,
  ];
  const given = options
    .filter(([, value]) => value)
    .map(([it, value]) => `${it} ${shellWord(value)}`);
  return ["probe-matrix repro", shellWord(cell.op), ...given].join(" ");
}

async function checkScript(op, build, cell, { check, script }) {
  if (!(script >= 0))
    return note(NO_SCRIPT.get(script) ?? "The script of this check cannot be written here.");
  const code =
    scriptHeading(cell, build, `, check ${check}`) + (await loadScript(op, build, script));
  return codeBlock(code, `the script of ${check}`);
}

const EXCUSES = new Map([
  ["for-inference", "For inference only: the operator has no backward pass."],
  ["documented", "PyTorch documents that the call does not take such an input."],
  ["at-limits", "The result differs only for the largest values of the dtype."],
]);

function differenceNote(difference) {
  if (!difference || difference.largest === null) return undefined;
  const { count: differing, of: all, largest } = difference;
  return note(`Largest difference: ${largest}. Elements that differ: ${figure(differing)} of ${figure(all)}.`);
}

function plainNote({ message, independent }) {
  if (!message) return undefined;
  return note(independent ? `${message} (an independent reference)` : message);
}

function checkItem(op, build, cell, result) {
  const { check, message, excuse } = result;
  const failure = () => [
    excuse && note(EXCUSES.get(excuse)),
    result.arguments.length > 0 && note(`With ${result.arguments.join(", or with ")}:`),
    message && el("pre", { class: "message", tabindex: "0" }, message),
    differenceNote(result.difference),
    codeBlock(reproCommand(cell, build, ["--check", check]), `the command for ${check}`),
    lazyDetails(["Script", el("span", { class: "unseen" }, ` of ${check}`)], () =>
      fillLater(el("div"), checkScript(op, build, cell, result)),
    ),
  ];
  return el(
    "li",
    { "data-check": check },
    outcomeChip(result),
    el("p", { class: "question" }, el("strong", {}, check), " ", QUESTIONS.get(check)),
    el("div", {}, hasFailed(result) ? failure() : plainNote(result)),
  );
}

/** The failed checks come first, and the worst of them at the top. */
function checksSection(op, place, cell) {
  if (!hasRun(markAt(op, place))) return undefined;
  const title = el("h3", {}, "Checks");
  if (!cell.checks.length) {
    const text = "Not checked: its values, its backward pass and other inputs were not tried.";
    return el("section", { id: "checks" }, title, note(text));
  }
  const order = [...OUTCOMES.keys()];
  const results = [...cell.checks].sort(
    (a, b) => order.indexOf(shownOutcome(a)) - order.indexOf(shownOutcome(b)),
  );
  const notMade = checksNotMade(op, place);
  return el(
    "section",
    { id: "checks" },
    title,
    el(
      "ul",
      {},
      results.map((result) => checkItem(op, place.build, cell, result)),
    ),
    notMade.length > 0 && note(`Not checked: ${notMade.join(", ")}.`),
  );
}

// The checks of one cell, in its panel.

// By outcome, or by the excuse of a failure that is no fault. The worst comes first.
const CHECK_WORDS = new Map([
  ["wrong", "Wrong"],
  ["crash", "Crashes"],
  ["fails", "Fails"],
  ["for-inference", "Inference"],
  ["documented", "Documented"],
  ["at-limits", "At limits"],
  ["passed", "Passed"],
  ["skipped", "Skipped"],
]);
const EXCUSES = new Map([
  ["for-inference", "For inference only: the operator has no backward pass."],
  ["documented", "PyTorch documents that the call does not take such an input."],
  ["at-limits", "The result differs only for the largest values of the dtype."],
]);

const shownOutcome = (result) => result.excuse ?? result.outcome;

function checkItem(cell, build, result) {
  const { check, message, excuse, mark, independent } = result;
  const failure = () => [
    excuse && note(EXCUSES.get(excuse)),
    result.arguments.length > 0 && note(`With ${result.arguments.join(", or with ")}:`),
    failureDetails(cell, build, result),
  ];
  return el(
    "li",
    { "data-check": check },
    chip({ mark, word: CHECK_WORDS.get(shownOutcome(result)) }),
    el("p", { class: "question" }, el("strong", {}, check), " ", QUESTIONS.get(check)),
    el(
      "div",
      {},
      hasFailed(result)
        ? failure()
        : message && note(message, independent && " (an independent reference)"),
    ),
  );
}

/** The checks that found no fault are folded away below those that did. */
function checksSection(op, place, cell) {
  if (cell.status !== "ok") return undefined;
  const section = (...content) =>
    el("section", { id: "checks", class: "results" }, el("h3", {}, "Checks"), content);
  if (!cell.checks.length)
    return section(
      note("Not checked: its values, its backward pass and other inputs were not tried."),
    );
  const order = [...CHECK_WORDS.keys()];
  const results = cell.checks.toSorted(
    (a, b) => order.indexOf(shownOutcome(a)) - order.indexOf(shownOutcome(b)),
  );
  const list = (some) =>
    some.length > 0 &&
    el(
      "ul",
      {},
      some.map((it) => checkItem(cell, place.build, it)),
    );
  const others = results.filter((it) => !hasFailed(it));
  const passed = others.filter((it) => it.outcome === "passed").length;
  const summary =
    `${count(passed, "check")} passed` +
    (passed < others.length ? `, ${others.length - passed} skipped` : "");
  const notMade = CHECKS.filter((_, i) => lookAt(op, place).outcomes[i] === CATALOG.not_made);
  return section(
    list(results.filter(hasFailed)),
    others.length > 0 && el("details", {}, el("summary", {}, summary), list(others)),
    notMade.length > 0 && note(`Not checked: ${notMade.join(", ")}.`),
  );
}

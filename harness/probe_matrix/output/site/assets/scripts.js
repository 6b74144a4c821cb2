// The script of a cell, of a failed check or of a failed transform, and the command that prints it.

// By the negative codes in scripts.py. A cell without a call has its own message.
const NO_SCRIPT = new Map([
  [
    -2,
    "This cell was probed with other recipes than the site was built with, so its exact call is not known here.",
  ],
  [-3, "These results do not hold the operator's schema, from which a script is written."],
]);
const NOT_MADE = "This call was not made. Run it on a machine that has the device.";
const NEEDS_A_GPU =
  "This call was made in a dry run, in which no kernel ran. The script needs a GPU.";

const shellWord = (text) =>
  /^[\w@%+:,./][\w@%+=:,./-]*$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;

/** `result` is that of a check or a transform. */
function reproCommand(cell, build, result) {
  const { imports = [] } = build.environment;
  // A run of one build, or with the user's own modules, is repeated in the user's interpreter.
  const options = [
    ["--key", cell.key],
    ["--dtype", cell.dtype],
    ["--engine", cell.engine],
    ["--torch", BUILDS.length > 1 && !imports.length && build.release],
    ...imports.map((module) => ["--import", module]),
    ["--check", result?.check],
    ["--under", result?.transform],
  ];
  const given = options
    .filter(([, value]) => value)
    .map(([it, value]) => `${it} ${shellWord(value)}`);
  return ["probe-matrix repro", shellWord(cell.op), ...given].join(" ");
}

/** That of the cell's own call, or else of the failure `result`. The operator has to be loaded. */
function scriptBlock(cell, build, result) {
  const { script } = result ?? cell;
  if (!(script >= 0))
    return note(NO_SCRIPT.get(script) ?? "No call could be made, so there is no script.");
  const about = result && (result.check ? `check ${result.check}` : `under ${result.transform}`);
  const heading = [
    `${cell.op} on ${columnName(cell)}`,
    `torch ${build.environment.torch}`,
    about,
  ].filter((it) => it);
  // A line break in a name would end the comment, and the rest of the name would be code.
  const comment = `# ${heading.join(", ").replace(/[^\x20-\x7e]/g, "?")}\n`;
  const source = comment + scriptNumbered(OPERATOR_NAMED.get(cell.op), script);
  const what = result ? `the script ${result.check ? `of ${result.check}` : about}` : "the script";
  return [
    cell.evidence !== "executed" && note(cell.evidence === "dry-run" ? NEEDS_A_GPU : NOT_MADE),
    codeBlock(source, what),
  ];
}

function differenceNote(difference) {
  if (!difference || difference.largest === null) return undefined;
  const { count: differing, of: all, largest } = difference;
  return note(
    `Largest difference: ${largest}. Elements that differ: ${figure(differing)} of ${figure(all)}.`,
  );
}

/** The message of a check or a transform that failed, and the ways to see that again. */
function failureDetails(cell, build, result) {
  const name = result.check ?? result.transform;
  const summary = [
    "Script",
    el("span", { class: "unseen" }, ` ${result.check ? "of" : "under"} ${name}`),
  ];
  return [
    result.message && el("pre", { class: "message", tabindex: "0" }, result.message),
    differenceNote(result.difference),
    codeBlock(reproCommand(cell, build, result), `the command for ${name}`),
    lazyDetails(summary, () => scriptBlock(cell, build, result)),
  ];
}

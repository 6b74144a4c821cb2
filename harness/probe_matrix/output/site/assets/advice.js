// Causes and remedies, which explain.js chooses from an error and from the recorded results.

const explainerData = remembering(() => embedded("explainer"));
const operatorNames = remembering(() => new Set(OPERATORS.flatMap(({ name }) => [name, name.split(".")[0]])));
const explainer = remembering(() => createExplainer(explainerData(), (name) => operatorNames().has(name)));

const isOfKind = (error, group) => explainerData().kinds[group].includes(error.kind);

/** The check that asks for what the error says is not supported. */
const checkOfError = (error) => CHECKS.find((check) => check === error.feature);

// The states that only a dry run or PyTorch's tests give, with their letters and their words.
const TRIED = new Map([
  ["accepted", { letters: "yY", verb: "is accepted in a dry run" }],
  ["tested", { letters: "e", verb: "is tested by PyTorch" }],
  ["rejected", { letters: "XzCT", verb: "is rejected in a dry run" }],
  ["unsupported", { letters: "E", verb: "is declared unsupported" }],
]);
const TURNED_DOWN = ["rejected", "unsupported"];

/** A missing kernel is not about one dtype, so where dtypes are told apart, the best one counts. */
function historyFor(error, op, column) {
  const letters = historyOf(op, column);
  if (!isOfKind(error, "kernel")) return letters;
  return letters.map((letter, i) => {
    if (methodOfMark(letter) === "other") return letter;
    const markWith = (dtype) => markAt(op, placeOf({ ...column, dtype }, BUILDS[i]));
    const marks = dtypesOn(column.key).map(markWith);
    return [..."yYegdxKIDuvQXzCTE"].find((it) => marks.includes(it));
  });
}

/** A history without what only those two methods add, as `comparable_states` in availability.py. */
function comparableHistory(letters) {
  const plain = (letter) => (methodOfMark(letter) === "other" ? letter : { y: "g", x: "K" }[letter]);
  const shown = letters.map(plain);
  const isPresent = (letter) => letter && letter !== "a";
  return shown.map((it, i) => it ?? shown.slice(i).find(isPresent) ?? shown.findLast(isPresent) ?? "u");
}

/** How the call fares in each build, as an `Availability`. */
function statesOf(error, op, column, letters = historyFor(error, op, column)) {
  const check = checkOfError(error);
  const doubts = check ? doubtsOf(op, column) : NO_DOUBTS;
  return BUILDS.map((build) => {
    const place = placeOf(column, build);
    const letter = letters[build.index];
    if (letter === "a") return "absent";
    if (check) {
      const scorecard = scorecardAt(op, place);
      const result = scorecard.results.get(check);
      if (!result || isTooOld(scorecard, check, doubts)) return "unknown";
      if (result.outcome === "passed") return "runs";
      return hasFailed(result) || result.excuse === "documented" ? "fails" : "unknown";
    }
    if (hasRun(letter)) return "runs";
    const tried = [...TRIED.keys()].find((state) => TRIED.get(state).letters.includes(letter));
    if (tried) return tried;
    // `registered` says nothing about dtypes, so it does not show that a refusal was fixed.
    if ("gd".includes(letter) && isOfKind(error, "kernel")) return "registered";
    return isFailure(letter) ? "fails" : "unknown";
  });
}

const brokenStates = (error) => (error.kind === "no-operator" ? ["absent"] : ["fails", ...TURNED_DOWN]);
const lastRunStart = (states) => states.findLastIndex((state) => state !== states.at(-1)) + 1;

/** A kernel that is merely registered does not overrule an earlier dry run, or list. */
const lastVerdictAt = (states) => states.findLastIndex((it) => it !== "registered" && it !== "unknown");

/** {state, build} of the last run of `builds`, if it is a good one and a failure came before it. */
function recovery(states, builds, error) {
  const own = builds.map((build) => states[build.index]);
  const first = lastRunStart(own);
  const isGood = ["runs", "accepted", "registered"].includes(own.at(-1));
  const hadFailed = own.slice(0, first).some((it) => brokenStates(error).includes(it));
  return isGood && hadFailed ? { state: own.at(-1), build: builds[first] } : undefined;
}

/** Where a failure ends, if one method shows both the failure and its fix, as `_fix` in recorded.py. */
function fixOf(error, op, column) {
  const states = statesOf(error, op, column);
  if (error.kind !== "no-operator" && TURNED_DOWN.includes(states[lastVerdictAt(states)]))
    return undefined;
  const comparable = comparableHistory(historyFor(error, op, column));
  const fix = recovery(statesOf(error, op, column, comparable), BUILDS, error);
  if (fix || ["fails", "absent"].includes(states.at(-1))) return fix;
  const isTried = (build) => methodOfMark(markAt(op, placeOf(column, build))) === "dry-run";
  return recovery(states, BUILDS.filter(isTried), error);
}

/** Whether a later release helps, in the words of `upgrade_advice` in sentences.py. */
function upgradeAdvice(error, op, column, facts) {
  const states = statesOf(error, op, column);
  const [state, since] = [states.at(-1), BUILDS[lastRunStart(states)].release];
  const newest = BUILDS.at(-1).release;
  if (error.kind === "no-operator" && state === "absent")
    return `${isRemovedLater(error, since) ? "Not to the newest release" : "No"}. It is absent from ${since} on.`;
  if (state === "absent" || isAllocation(op))
    return `It depends on your call. Many lead here, so search for yours in torch ${newest}.`;
  const fixed = facts.runs_from && fixOf(error, op, column).state;
  if (fixed === "accepted") return `Probably. A dry run accepts it from ${facts.runs_from}; no kernel ran.`;
  if (fixed === "runs")
    return `Yes. It runs${error.key ? "" : ` on ${column.key}`} from ${facts.runs_from} to ${newest}.`;
  if (fixed) return `Probably. It has a kernel from ${facts.runs_from}, which was not run.`;
  if (state === "fails") return `No. It still fails on ${newest}, the newest recorded release.`;
  if (state === "rejected")
    return `No. A dry run still rejects it on ${newest}, the newest recorded release.`;
  const at = lastVerdictAt(states);
  if (TRIED.has(states[at])) {
    const said = `${TRIED.get(states[at]).verb} on ${BUILDS[at].release}`;
    const later = at < BUILDS.length - 1 ? ", and later releases were not tried" : "";
    if (TURNED_DOWN.includes(states[at])) return `Probably not. It ${said}${later}.`;
    return `Unknown: it ${said}, so an older release, your build or your arguments may be at fault.`;
  }
  if (state === "unknown") return `Unknown: the record has no verdict on this for ${newest}.`;
  const verb = state === "runs" ? "runs" : "has a kernel (not run)";
  return `Unknown: in the record it ${verb} from ${since}, so an older release, your build or your arguments may be at fault.`;
}

/** Whether the error's release is too old to lack the operator because `removal` removed it. */
const isRemovedLater = (error, removal) =>
  error.kind === "no-operator" && Boolean(error.release) && isBefore(error.release, removal);

/** Hundreds of operators call `empty*`. That it works now does not mean that the caller does. */
const isAllocation = (op) => /^_*empty/.test(op.local);

/** The names of the arguments without a default, as a call of a `quantized::` operator. */
function callOf(op, schema) {
  const inside = /\((.*?)\) -> /s.exec(schema)?.[1] ?? "";
  const required = inside
    .replace(/\[[^\]]*\]/g, "")
    .split(",")
    .filter((it) => !/[=*]/.test(it));
  const names = required.map((it) => it.trim().split(" ").at(-1));
  return `${op.local}(${names.map((name) => (name === "self" || name === "input" ? "qx" : name)).join(", ")})`;
}

async function equivalentFacts(op, place) {
  const other = equivalentOf(op, place);
  // These operators are called through FloatFunctional instead.
  if (!other || Object.hasOwn(explainerData().rules.examples, other.local)) return {};
  const { schema } = (await loadOperators(place.build, [other])).get(other.name);
  const earlier = historyOf(other, place.column).slice(0, place.build.index + 1);
  const since = BUILDS[earlier.findLastIndex((letter) => letter !== "o") + 1];
  return schema ? { equivalent: callOf(other, schema), equivalent_from: since.release } : {};
}

/** `known` is the build in which the error arose, where that is known. */
async function recordedFacts(error, op, place, known) {
  const letters = historyOf(op, place.column);
  const last = letters.findLastIndex((letter) => letter !== "a" && letter !== NOT_PROBED);
  const runsOn = (key) =>
    "ogd".includes(comparableHistory(historyOf(op, columnNamed(key)))[Math.max(last, 0)]);
  const kernels = error.kernel_keys?.length ? error.kernel_keys : [...KEYS.keys()].filter(runsOn);
  const fix = fixOf(error, op, place.column);
  const states = statesOf(error, op, place.column);
  const isRemoved = letters.at(-1) === "a" && last >= 0;
  return {
    runs_from: fix && !(known?.index >= fix.build.index) ? fix.build.release : "",
    last_release: isRemoved && !isRemovedLater(error, BUILDS[last + 1].release) ? BUILDS[last].release : "",
    kernels: kernels.filter((key) => key !== error.key),
    recorded: states[lastVerdictAt(states)] === "runs" ? "runs" : "",
    ...(await equivalentFacts(op, known ? place : placeOf(place.column, BUILDS.at(-1)))),
  };
}

// These four functions are diagnose/transformed.py.
function transformOfError(error) {
  if (error.kind === "no-derivative" && explainer().publicName(error).includes("backward"))
    return error.feature === "forward-mode" ? undefined : "double-backward";
  return explainerData().rules.recorded_under[error.feature];
}

function callsOfError(error) {
  const named = error.op ?? error.function ?? "";
  const [local, namespace = ""] = named.split("::").reverse();
  if (!["", "aten", "prims"].includes(namespace)) return [named];
  const name = local.split(".")[0].replace(/^_+|_(?:backward|forward)$/g, "");
  const { python_calls: listed } = explainerData().rules;
  if (Object.hasOwn(listed, name)) return [listed[name]];
  const dotted = name.replace(/^(linalg|special|fft)_/, "$1.");
  const paths = [`nn.functional.${name}`, dotted, `special.${name}`, `Tensor.${name}`];
  return [...paths.map((path) => `torch.${path}`), named];
}

/** {text, facts, upgrade}: how the error's call fares under its transform, if these results show it. */
async function transformedAdvice(error) {
  const transform = transformOfError(error);
  const calls = transform ? callsOfError(error).map((name) => OPERATOR_NAMED.get(name)) : [];
  for (const op of calls.filter(Boolean)) {
    for (const build of TRANSFORMED_BUILDS.toReversed()) {
      const result = (await loadOperators(build, [op]))
        .get(op.name)
        ?.cells.filter((cell) => cell.key === "CPU" && cell.dtype === "float32")
        .flatMap((cell) => cell.under)
        .find((it) => it.transform === transform && it.outcome !== "skipped");
      if (result) return adviceFromResult(error, op.name, build.release, result);
    }
  }
  return undefined;
}

function adviceFromResult(error, call, release, { transform, outcome, reason, sentence }) {
  const isPlainPass = outcome === "passed" && !reason;
  const isReached = Boolean(error.release) && !isBefore(error.release, release);
  const works = `test call works on ${release}`;
  function upgrade() {
    if (outcome !== "passed" && release === BUILDS.at(-1).release)
      return `No. It still fails on ${release}, the newest recorded release.`;
    if (!isPlainPass) return `Not to ${release}, and later releases were not tried.`;
    if (isReached) return `Unknown: our ${works}, so your arguments or your packages may differ.`;
    return error.release ? `Probably. Our ${works}.` : `Probably, if your release is older: our ${works}.`;
  }
  const exporter = transform === "onnx" ? " and the default exporter" : "";
  return {
    text: `${call} was tried on ${release}, with float32 on the CPU${exporter}. ${sentence}`,
    facts: {
      transformed: outcome === "passed" ? "passes" : "fails",
      works_on: isPlainPass && !isReached ? release : "",
    },
    upgrade: upgrade(),
  };
}

/** The error that a cell stands for, or nothing where no remedy applies. */
function errorOfCell(cell, op, build) {
  const where = {
    op: cell.op,
    key: cell.failed_key ?? cell.key,
    dtype: cell.dtype,
    release: build.release,
  };
  if (cell.status === "absent")
    return lacks(build, op) ? { ...where, kind: "no-operator" } : undefined;
  if (cell.status !== "no-kernel" && cell.status !== "refused") return undefined;
  if (methodOf(cell) === "listed") return { ...where, kind: "dtype", failed_op: cell.failed_op };
  // With a reason, the message is a sentence of ours, and the cell's fields say all that it does.
  const errors = cell.reason ? [] : explainer().findErrors(cell.message ?? "");
  const read = errors[0] ?? { kind: cell.status };
  return { ...read, ...where, failed_op: cell.failed_op ?? cell.op, kernel_keys: cell.kernel_keys };
}

function remedyItem({ id, text, code, untested }) {
  return el(
    "li",
    { "data-remedy": id },
    el("p", {}, prose(text)),
    code && codeBlock(code.trimEnd(), "this remedy"),
    untested && note("Not tested: ", prose(untested)),
  );
}

/** `recordedUpgrade` is what the results say of an upgrade. Without it, the question is left out. */
function adviceOn(error, facts, recordedUpgrade, transformed) {
  const { causes, remedies, notes, upgrade } = explainer().advise(error, { ...facts, ...transformed?.facts });
  const cause = ({ id, text, tell_apart: sign }, i) =>
    el(
      "p",
      { "data-cause": id },
      i > 0 && el("strong", {}, "Or: "),
      prose(text),
      causes.length > 1 && sign && [" This is it if ", prose(sign), "."],
    );
  const [first, ...others] = remedies;
  const list = (items) => el("ul", { class: "remedies" }, items.map(remedyItem));
  return [
    el("h3", {}, "Likely cause"),
    causes.map(cause),
    transformed && [el("h3", {}, "In these results"), el("p", { "data-transformed": "" }, transformed.text)],
    recordedUpgrade && [
      el("h3", {}, "Does an upgrade help?"),
      el("p", { "data-upgrade": "" }, prose(upgrade ?? recordedUpgrade)),
      upgrade && facts.runs_from && note("This one operator's history does not change that."),
    ],
    first && [el("h3", {}, "Remedy"), list([first])],
    others.length > 0 &&
      el("details", {}, el("summary", {}, count(others.length, "other way")), list(others)),
    notes.map((text) => note(prose(text))),
  ];
}

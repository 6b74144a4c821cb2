// The cause and remedies of an error. rulebook.js chooses them, from the error and from what
// answers.py and references.py have worked out of the results.

const operatorNames = remembering(
  () => new Set(OPERATORS.flatMap(({ name }) => [name, name.split(".")[0]])),
);
const explainerFrom = remembering((data) => {
  const references = Object.entries(dataIn(FILES.references)).map(([name, pairs]) => [
    name,
    new Map(pairs),
  ]);
  const parser = createParser(data, (name) => operatorNames().has(name));
  return { data, ...parser, ...createAdviser(data), ...Object.fromEntries(references) };
});
const loadExplainer = () => loadAll([FILES.rules, FILES.references]);
/** Only after `loadExplainer`. */
const explainer = () => explainerFrom(dataIn(FILES.rules));

const isOfKind = (error, group) => explainer().data.kinds[group].includes(error.kind);
const isAboutDtype = (error) => error.kind === "dtype" || error.kind === "refused";
/** The check that asks for what the error says is not supported. */
const checkOfError = (error) => CHECKS.find((check) => check === error.feature);
/** Whether a cell could show such an error. One about a setting or a tensor's state has none. */
const isRecorded = (error) =>
  isOfKind(error, "checked") ? Boolean(checkOfError(error)) : !isOfKind(error, "unrecorded");

/** {op, key, dtype}: where to look an error up. Each may be missing. */
function subjectOf(error) {
  const { kernels, removed, data } = explainer();
  const dtype = error.dtype ?? data.dtype_families[error.feature]?.[1];
  const isOnAnyDevice = checkOfError(error) || (isAboutDtype(error) && error.function);
  const [raising, keyOfKernel] = kernels.get(`${error.kernel} ${error.dtype}`) ?? [];
  const key = error.key ?? keyOfKernel ?? (isOnAnyDevice ? "CPU" : undefined);
  // "No such operator" and the oldest wordings leave the overload out.
  const byBase = (name) => OVERLOADS_OF.get(name)?.[0];
  const bySpelling = () =>
    error.kind === "no-operator" ? undefined : overloadsOf(error.op.replace(/[*?[]/g, ""))[0];
  if (error.op)
    return { op: OPERATOR_NAMED.get(error.op) ?? byBase(error.op) ?? bySpelling(), key, dtype };
  if (!error.function) return { op: OPERATOR_NAMED.get(raising), key, dtype };
  const name = error.function
    .toLowerCase()
    .replace(/^torch\./, "")
    .replaceAll(".", "_");
  // A function's name may have been that of another operator, which is gone.
  const overloads = [`aten::${name}`, `quantized::${name}`].flatMap(
    (it) => OVERLOADS_OF.get(it) ?? [],
  );
  return { op: overloads.find((op) => !removed.has(op.name)), key, dtype };
}

/** As `_questions` in answers.py names it. */
function questionOf(error, { key, dtype }) {
  if (error.kind === "no-operator") return "no-operator";
  if (checkOfError(error)) return `${key} ${error.feature}`;
  if (isAboutDtype(error) && (dtype || error.kind === "dtype")) return `${key} ${dtype}`;
  return isOfKind(error, "kernel") ? `${key} kernel` : key;
}

/** An `ErrorAnswer` of answers.py, with the reply for the error's release. */
function answerTo(op, question, error) {
  if (!op.answers.has(question)) return undefined;
  const [replies, callersIn, runsHere, takesDtype, text] = op.answers.get(question);
  const [major, minor] = error.release?.split(".").map((it) => parseInt(it, 10)) ?? [];
  const isReached = ([from]) =>
    from && (major > from[0] || (major === from[0] && minor >= from[1]));
  const [, [facts, upgrade, isSettled]] = replies.findLast(isReached) ?? replies[0];
  return {
    facts: Object.fromEntries(facts),
    upgrade,
    isSettled,
    callersIn,
    runsHere,
    takesDtype,
    text,
  };
}

/** {facts, upgrade, isSettled}, or nothing if these results cannot show the failure. */
async function lookUp(error) {
  const subject = isRecorded(error) && subjectOf(error);
  if (!subject?.op) return undefined;
  const { op, key, dtype } = subject;
  await loadOperators([op]);
  const answer = answerTo(op, questionOf(error, subject), error) ?? answerTo(op, "unprobed", error);
  if (!answer) return undefined;
  const { data, by_callers: byCallers, equivalents, publicName: nameOf } = explainer();
  const own = error.release && buildNamed(error.release)?.release;
  const isInner = error.op && !checkOfError(error);

  const callers = isInner && answer.callersIn !== null && byCallers.get(`${op.name} ${error.key}`);
  const ofCallers = callers?.[RELEASES.indexOf(own || answer.callersIn)];
  const isAssumed = error.device_assumed || (key && !error.key);
  const scope = isAssumed ? data.assumed_key.replace("{key}", key) : "";

  const namesake = `quantized::${nameOf(error)}`;
  const hasNamesake =
    isInner &&
    error.key === "QuantizedCPU" &&
    namesake !== op.name &&
    !Object.hasOwn(data.rules.examples, nameOf(error));
  const [equivalent = "", since = ""] =
    (hasNamesake && equivalents.get(namesake)?.at(RELEASES.indexOf(own))) || [];

  const ofKernel = (name) => answerTo(op, `${name} kernel`, error);
  const kernels = error.kernel_keys?.length
    ? error.kernel_keys
    : [...KEYS.keys()].filter((it) => ofKernel(it)?.runsHere);
  // Where only the dtype was refused, the key itself is among those that have a kernel.
  const hasKernel = error.dtype && error.kind !== "no-kernel" && ofKernel(key)?.takesDtype;
  const facts = {
    ...answer.facts,
    equivalent,
    equivalent_from: since,
    kernels: kernels.filter((it) => it !== error.key || hasKernel),
  };
  return { facts, upgrade: (ofCallers || answer.upgrade) + scope, isSettled: answer.isSettled };
}

// These two functions are `_transform_of` and `_calls_of` in diagnose/transformed.py.
function transformOfError(error) {
  if (error.kind === "no-derivative" && explainer().publicName(error).includes("backward"))
    return error.feature === "forward-mode" ? undefined : "double-backward";
  return explainer().data.rules.recorded_under[error.feature];
}

function callsOfError(error) {
  const named = error.op ?? error.function ?? "";
  const [local, namespace = ""] = named.split("::").reverse();
  if (!["", "aten", "prims"].includes(namespace)) return [named];
  const name = local.split(".")[0].replace(/^_+|_(?:backward|forward)$/g, "");
  const { python_calls: listed } = explainer().data.rules;
  if (Object.hasOwn(listed, name)) return [listed[name]];
  const dotted = name.replace(/^(linalg|special|fft)_/, "$1.");
  const paths = [`nn.functional.${name}`, dotted, `special.${name}`, `Tensor.${name}`];
  return [...paths.map((path) => `torch.${path}`), named];
}

/** How the error's call fares under its transform, if these results show it. */
async function lookUpTransformed(error) {
  const transform = transformOfError(error);
  const calls = transform
    ? callsOfError(error)
        .map((name) => OPERATOR_NAMED.get(name))
        .filter((it) => it)
    : [];
  await loadOperators(calls);
  return calls.map((op) => answerTo(op, `under ${transform}`, error)).find((answer) => answer);
}

/** The error that a cell stands for, or nothing where no remedy applies. */
function errorOfCell(cell, build) {
  const where = {
    op: cell.op,
    key: cell.failed_key ?? cell.key,
    dtype: cell.dtype,
    release: build.release,
  };
  if (cell.status === "absent")
    return cell.reason === "no-operator" ? { ...where, kind: "no-operator" } : undefined;
  if (cell.status !== "no-kernel" && cell.status !== "refused") return undefined;
  if (cell.status === "refused" && cell.evidence === "declared")
    return { ...where, kind: "dtype", failed_op: cell.failed_op };
  // With a reason, the message is a sentence of ours, and the cell's fields say all that it does.
  const [read = { kind: cell.status }] = cell.reason
    ? []
    : explainer().findErrors(cell.message ?? "");
  return { ...read, ...where, failed_op: cell.failed_op ?? cell.op, kernel_keys: cell.kernel_keys };
}

function remedyItem({ id, text, code: source, untested }) {
  return el(
    "li",
    { "data-remedy": id },
    el("p", {}, prose(text)),
    source && codeBlock(source.trimEnd(), "this remedy"),
    untested && note("Not tested: ", prose(untested)),
  );
}

/** Whether an upgrade helps, by the first source that knows: the cause, the cells, the transforms. */
function upgradeFor(error, ofCause, recorded, transformed) {
  if (ofCause) return ofCause;
  if (transformed && !recorded?.isSettled) return transformed.upgrade;
  const { untested, unknown, unnamed } = explainer().data.upgrades;
  if (!isRecorded(error)) return untested;
  return recorded?.upgrade ?? (error.op || error.function ? unknown : unnamed);
}

/** Only after `loadExplainer`. Results of one release cannot tell of an upgrade, unless asked. */
async function adviceOn(error, asksForUpgrade = RELEASES.length > 1) {
  const [recorded, transformed] = await Promise.all([lookUp(error), lookUpTransformed(error)]);
  const { causes, remedies, notes, upgrade } = explainer().advise(error, {
    ...recorded?.facts,
    ...transformed?.facts,
  });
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
  return el(
    "div",
    { class: "advice" },
    el("h3", {}, "Likely cause"),
    causes.map(cause),
    transformed && [
      el("h3", {}, "In these results"),
      el("p", { "data-transformed": "" }, transformed.text),
    ],
    asksForUpgrade && [
      el("h3", {}, "Does an upgrade help?"),
      el("p", { "data-upgrade": "" }, prose(upgradeFor(error, upgrade, recorded, transformed))),
    ],
    first && [el("h3", {}, "Remedy"), list([first])],
    others.length > 0 &&
      el("details", {}, el("summary", {}, count(others.length, "other way")), list(others)),
    notes.map((text) => note(prose(text))),
  );
}

/** The advice for a cell that fails, and nothing for another. */
async function adviceOnCell(cell, build) {
  if (!["absent", "no-kernel", "refused"].includes(cell?.status)) return undefined;
  await loadExplainer();
  const error = errorOfCell(cell, build);
  return error && adviceOn(error);
}

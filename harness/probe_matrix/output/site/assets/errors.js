// Finds PyTorch's errors in a pasted text, as the package `errors` does. The text is not known when
// the site is built, so this is the one part that has to repeat Python. The patterns come from
// rules.py, and tests/output/site/test_explainer.py checks that both read each text alike.

const compiledPatterns = new Map();
function regex(source, flags = "i") {
  const name = `${flags}/${source}`;
  if (!compiledPatterns.has(name)) compiledPatterns.set(name, new RegExp(source, flags));
  return compiledPatterns.get(name);
}
const entry = (table, name, otherwise) => (Object.hasOwn(table, name) ? table[name] : otherwise);

/** `isOperator` says whether any release has an operator or overload of a name. */
function createParser(data, isOperator) {
  isOperator ??= () => false;
  const { grammar, refusals } = data;
  const TAIL = 8000;
  const LEAD = 4000;
  const IDENTITY = ["kind", "op", "key", "dtype", "kernel", "feature", "function"];
  const LIST_WITHIN = 900;
  const LOOSE_CONTEXT = 60;
  const NEAR = 300;
  const LONGEST_MESSAGE = 700;
  const SHORT_TEXT = 3000;
  const LONGEST_LABEL = 80;
  const LONGEST_FRAME = 500;
  const LABEL_WORD = 10;
  const NAMES = ["op", "function", "kernel", "subclass"];
  const LONGEST_START = 200;
  const LONGEST_STATEMENT = 600;
  const LAST_FRAME = 600;
  const LONGEST_TRACEBACK = 30000;
  const DOUBTFUL = 4;

  const given = (fields = {}) => Object.entries(fields).filter(([, value]) => value);

  function clean(raw) {
    return grammar.cleanups.reduce(
      (text, { when, find, put }) =>
        when.some((sign) => text.includes(sign)) ? text.replace(regex(find, "g"), put) : text,
      raw,
    );
  }

  // These two functions are wraps.py.
  function withWholeOperators(message) {
    return message.replace(regex(grammar.wraps.in_sentence, "gi"), (wrap) => {
      const joined = wrap.replace("\n", "");
      const name = joined.replace(/^torch\.(?:ops\.)?|\.default$/g, "");
      const spellings = [name, name.replace(".", "::"), `aten::${name.toLowerCase().replaceAll(".", "_")}`];
      return spellings.some((it) => isOperator(it)) ? joined : wrap;
    });
  }

  // `spans` are those of the hit's fields, in `text`.
  function withWholeNames(hit, text, spans) {
    const parts = { ...hit.parts };
    const isKnown = (field, op) => field === "op" && isOperator(operatorOf({ ...parts, op }, hit.sentence));
    const at = (sign, index) => {
      const pattern = regex(grammar.wraps[sign], "y");
      pattern.lastIndex = index;
      return pattern.exec(text)?.[0];
    };
    let last = hit.end;
    for (const field of NAMES.filter((name) => name in spans)) {
      const [start, end] = spans[field];
      if (start === hit.start) {
        const before = regex(grammar.wraps.start, "").exec(text.slice(Math.max(0, start - LONGEST_START), start));
        if (before) parts[field] = before.groups.start + parts[field];
      }
      const rest = at("rest", end);
      if (!rest) continue;
      const joined = parts[field] + rest.replace("\n", "");
      if (!isKnown(field, joined)) {
        if (end !== hit.end || !at("likely_rest", end) || isKnown(field, parts[field])) continue;
        parts.is_guessed = true;
      }
      parts[field] = joined;
      last = Math.max(last, end + rest.length);
    }
    return { start: hit.start, end: last, sentence: text.slice(hit.start, last), parts };
  }

  function search(text, wording, from = 0, to = text.length) {
    const hits = [...text.slice(from, to).matchAll(regex(wording.pattern, "dgi"))].map((match) => {
      const start = from + match.index;
      const named = given(match.groups).map(([name, it]) => [name, it.replaceAll("\n", "")]);
      const parts = { ...wording, ...Object.fromEntries(named) };
      const spans = named.map(([name]) => [name, match.indices.groups[name].map((at) => from + at)]);
      const hit = { start, end: start + match[0].length, sentence: match[0], parts };
      return withWholeNames(hit, text, Object.fromEntries(spans));
    });
    const { near, unless, within, after } = wording;
    const has = (sign, { start, end }, reach = NEAR) =>
      regex(sign).test(text.slice(Math.max(0, start - reach), end + reach));
    const follows = ({ start }) => regex(after).test(text.slice(Math.max(0, start - LAST_FRAME), start));
    return hits
      .filter((hit) => (!near || has(near, hit)) && !(unless && has(unless, hit)))
      .filter((hit) => (!within || has(within, hit, LEAD)) && (!after || follows(hit)));
  }

  function withoutOverlaps(hits) {
    const kept = [];
    for (const hit of hits.sort((a, b) => a.start - b.start)) {
      if (!kept.length || hit.start >= kept.at(-1).end) kept.push(hit);
    }
    return kept;
  }

  function readsAsFailure(text, { start, end, sentence }) {
    const before = text.slice(Math.max(0, start - LOOSE_CONTEXT), start).split("\n").at(-1);
    const context = before + sentence + text.slice(end, end + LOOSE_CONTEXT).split("\n")[0];
    const has = (name) => regex(grammar.loose[name]).test(context);
    return has("marked") && (has("failure") || !has("ordinary"));
  }

  // These four functions are refusals.py.
  function messageEnd(text, start, limit) {
    const end = Math.min(limit, start + LONGEST_MESSAGE);
    const ending = regex(refusals.ending, "").exec(text.slice(start + 1, end + LABEL_WORD));
    return ending ? Math.min(end, start + 1 + ending.index + (ending[0][0] !== "\n")) : end;
  }

  function* messages(text) {
    const labels = [...text.matchAll(regex(refusals.label, "gi"))];
    const limits = [...labels.map((label) => label.index), text.length];
    for (let start = 0; text.length <= SHORT_TEXT && start < limits[0]; ) {
      const end = messageEnd(text, start, limits[0]);
      if (!labels.length || (start === 0 && !/^(?:Traceback| ?File)/.test(text))) yield [start, end, "torch"];
      start = end + 1;
    }
    for (const [i, match] of labels.entries()) {
      const start = match.index + match[0].length;
      const label = text.slice(Math.max(0, start - LONGEST_LABEL), start).split("\n").at(-1);
      const speaker = Object.keys(refusals.speakers).find((it) => regex(refusals.speakers[it]).test(label));
      const before = text.slice(Math.max(0, start - LONGEST_FRAME), start);
      const frame = before.includes("File '") ? before.split("File '").at(-1).split("\n")[0] : "";
      const raisedIn = regex(refusals.subclass_code).exec(frame)?.[0];
      yield [start, messageEnd(text, start, limits[i + 1]), speaker ?? "other", raisedIn];
    }
  }

  function ruleFields(rule, text) {
    const matches = rule.all.map((pattern) => regex(pattern).exec(text));
    if (matches.includes(null) || (rule.unless && regex(rule.unless).test(text))) return null;
    let fields = Object.assign({}, ...matches.map((match) => match.groups));
    for (const name of rule.reads ?? []) {
      const found = refusals.readers[name].find(({ find }) => regex(find).test(text));
      if (found) fields = { ...found, ...regex(found.find).exec(text).groups, ...fields };
    }
    return Object.fromEntries(given(fields));
  }

  function readRefusal(message, speaker, raisedIn = "") {
    const unwrapped = (_, a, b) =>
      a && b && refusals.words.includes((a + b).toLowerCase().replace(/\d+$/, "")) ? a + b : `${a} ${b}`;
    let text = message.replace(/(?<!\w)(\w*)\n(\w*)/g, unwrapped).replace(/^[ ']+|[ ']+$/g, "");
    const occurs = (sign) => (text + raisedIn).toLowerCase().replace(/\d/g, "").includes(sign);
    if (speaker === "source" || !refusals.signs.every((any) => any.some(occurs))) return null;
    for (const { find, put } of refusals.tidy) text = text.replace(regex(find, "gi"), put);
    const isForeign = speaker === "other" && !regex(refusals.torch_words).test(text + raisedIn);
    if (isForeign || regex(refusals.foreign).test(text)) return null;
    for (const rule of refusals.rules) {
      const isHeard = speaker !== "warning" || rule.warns;
      const fields = isHeard && regex(rule.raised_in ?? "").test(raisedIn) && ruleFields(rule, text);
      if (fields) return { ...rule, ...fields };
    }
    return null;
  }

  function refusalsIn(text, hits) {
    return [...messages(text)]
      .filter(([start, end]) => !hits.some((hit) => hit.end >= start && hit.start < end))
      .map(([start, end, speaker, raisedIn]) => {
        const sentence = text.slice(start, end);
        const parts = readRefusal(sentence, speaker, raisedIn);
        const mended = parts && readRefusal(withWholeOperators(sentence), speaker, raisedIn);
        return { start, end, sentence, parts: mended ?? parts };
      })
      .filter((hit) => hit.parts);
  }

  // These five functions are chains.py.
  const outermost = (transforms) => grammar.transforms.find((name) => transforms.includes(name)) ?? null;

  function isDoubtful(parts) {
    const { trusted_kinds: kinds, trusted_features: features, keys } = grammar.doubtful;
    if (kinds.includes(parts.kind) || parts.of_transform || features.includes(parts.feature)) return false;
    return parts.all || parts.loose ? parts.key !== "Meta" : regex(keys).test(parts.key ?? "");
  }

  function startsAnotherError(between) {
    const times = (sign) => between.match(regex(grammar.chain[sign], "g"))?.length ?? 0;
    if (times("traceback") > times("link")) return true;
    return !times("link") && !times("inner") && times("label") > 0;
  }

  function explaining(chain) {
    if (!chain.some((hit) => hit.parts.of_transform)) return chain;
    const under = outermost(chain.map((hit) => hit.parts.under));
    const isInBackend = chain.some((hit) => hit.parts.kind === "compiler-failure");
    const mayBeBackendsCall = ({ kind, key, feature }) =>
      isInBackend && grammar.doubtful.kinds_in_backend.includes(kind) && key !== "Meta" && feature !== "subclass";
    const rank = ({ parts }) => (isDoubtful(parts) || mayBeBackendsCall(parts) ? DOUBTFUL : (parts.general ?? 0));
    const lowest = chain.reduce((least, hit) => Math.min(least, rank(hit)), DOUBTFUL);
    const kept = chain.filter((hit) => rank(hit) === lowest).slice(0, lowest ? 1 : undefined);
    return kept.map((hit, i) => ({ ...hit, parts: { ...hit.parts, under, is_quoted: i > 0 } }));
  }

  function innermost(text, hits) {
    const before = ({ start }) => text.slice(Math.max(0, start - LONGEST_STATEMENT), start);
    const isSourceCode = (hit) => hit.parts.of_transform && regex(grammar.source_line, "").test(before(hit));
    const chains = [];
    for (const hit of hits.filter((it) => !isSourceCode(it))) {
      const last = chains.at(-1)?.at(-1);
      if (!last || startsAnotherError(text.slice(last.start, hit.end + 1))) chains.push([]);
      chains.at(-1).push(hit);
    }
    return chains.flatMap(explaining);
  }

  function findHits(text) {
    const squeezed = text.toLowerCase().replace(/[^a-z':]/g, "");
    const likely = grammar.wordings.filter((w) => w.anchors.some((a) => squeezed.includes(a)));
    let hits = withoutOverlaps(likely.filter((w) => !w.loose && !w.general).flatMap((w) => search(text, w)));
    hits = withoutOverlaps([...hits, ...refusalsIn(text, hits)]);
    for (const strength of ["checked", "always", "alone"]) {
      if (hits.length && strength === "alone") break;
      const loose = likely.filter((wording) => wording.loose === strength);
      const found = [0, ...hits.map((hit) => hit.end)]
        .flatMap((from, i) => loose.flatMap((w) => search(text, w, from, hits[i]?.start)))
        .filter((hit) => strength !== "checked" || readsAsFailure(text, hit));
      hits = withoutOverlaps([...hits, ...found]);
    }
    const wrappers = likely.filter((w) => w.general).flatMap((w) => search(text, w));
    return innermost(text, [...hits, ...wrappers].sort((a, b) => a.start - b.start));
  }

  function normaliseKey(text) {
    const name = text.replace(/tensorid$/i, "");
    return entry(data.keys, name.toLowerCase(), name);
  }

  function backends(listed) {
    const names = listed.replaceAll("\n", "").split(",").map((name) => name.trim());
    const noBackend = regex(grammar.lists.no_backend);
    const unknown = names.filter((name) => name.toUpperCase() === "UNKNOWN_TENSOR_TYPE_ID");
    if (unknown.length > 2 || noBackend.test(names[0])) return [];
    const keys = names.filter((name) => name && !name.includes(" ")).map(normaliseKey);
    return [...new Set(keys.filter((key) => !noBackend.test(key)))];
  }

  function kernelKeys(tail) {
    const lines = [...tail.matchAll(regex(grammar.lists.per_key, "g"))].map((m) => m.groups);
    const opening = regex(grammar.lists.opening).exec(tail.slice(0, LIST_WITHIN));
    const rest = opening ? tail.slice(opening.index + opening[0].length) : "";
    const listed = backends(regex(`^(?:${grammar.lists.entries})`).exec(rest)?.[0] ?? "");
    if (!listed.length) return backends(lines.filter((l) => !l.fallback).map((l) => l.key).join());
    return listed.filter((key) => !lines.some((l) => l.fallback && normaliseKey(l.key) === key));
  }

  function operatorOf(parts, sentence) {
    let op = parts.op.replace(/:+/, "::");
    if (!op.includes("::")) op = parts.namespace ? `${parts.namespace}::${op}` : op.replace(".", "::");
    op = (parts.overload ? `${op}.${parts.overload}` : op).replace(/\.default$/i, "");
    op = entry(grammar.operator_names, op, op);
    const namespace = op.split("::")[0];
    const recased = /^(aten|quantized)$/i.test(namespace) && /[A-Z]/.test(namespace);
    if (!recased && /[a-z]/.test(sentence) && /[A-Z]/.test(sentence)) return op;
    const [name, overload] = op.toLowerCase().split(".");
    const words = overload?.split("_").map((word) => entry(grammar.overload_words, word, word));
    return words ? `${name}.${words.join("_")}` : name;
  }

  function subclassKey({ subclass, module = "" }) {
    if (/^torchao/i.test(module)) return `torchao.${subclass}`;
    return entry(grammar.subclass_keys, subclass.toLowerCase(), subclass);
  }

  function readError({ parts, sentence }, tail) {
    const kernel = parts.kernel ?? "";
    const device = /sparse/i.test(kernel) ? null : /(?:^|_)(cpu|cuda|mps|xpu)(?:_|$)/i.exec(kernel);
    const key = parts.key ?? device?.[1];
    const dtype = parts.dtype?.toLowerCase();
    return {
      kind: parts.kind,
      op: parts.op ? operatorOf(parts, sentence) : null,
      key: parts.subclass ? subclassKey(parts) : key ? normaliseKey(key) : null,
      dtype: dtype ? entry(data.dtypes, dtype, dtype) : null,
      kernel: kernel || null,
      kernel_keys: parts.kind === "no-kernel" ? kernelKeys(tail) : [],
      wording: parts.id,
      feature: parts.feature ?? null,
      function: parts.function ?? null,
      wants: parts.wants ?? null,
      device_assumed: assumesCpu(parts.key ?? "", sentence),
      under: parts.under ?? null,
    };
  }

  function assumesCpu(key, sentence) {
    const isOnCpu = key.endsWith("CPU") && key !== "MkldnnCPU";
    return isOnCpu && !regex(grammar.names_cpu).test(sentence.replaceAll("\n", ""));
  }

  // These functions, up to findErrors, are logs.py.
  function leadOf(text, earliest, end) {
    const start = Math.max(earliest, end - LEAD);
    const reach = Math.max(earliest, end - LONGEST_TRACEBACK);
    const opening = reach + text.slice(reach, end).lastIndexOf("Traceback (most recent");
    const goesOn = opening >= reach && opening < start && !regex(grammar.chain.label, "").test(text.slice(opening, start));
    return text.slice(goesOn ? opening : start, end);
  }

  function ownText(lead, rest) {
    const own = lead.slice(Math.max(0, lead.lastIndexOf("Traceback (most recent")));
    return (own + rest.split("Traceback (")[0]).replace(regex(grammar.lists.per_key, "g"), "");
  }

  const occurring = (signs, text) => Object.keys(signs).filter((name) => regex(signs[name]).test(text));

  function inContext(error, hit, own) {
    const under = outermost([error.under, ...occurring(grammar.frames, own)]);
    if (!under || !isDoubtful(hit.parts) || !regex(grammar.tracing).test(own)) return { ...error, under };
    return readError({ parts: { id: "", kind: "not-traceable", feature: "while-tracing", under }, sentence: "" }, "");
  }

  function tracedFrame(tail) {
    const message = tail.split("Traceback (")[0];
    const heading = regex(grammar.user_frames, "").exec(message);
    return heading && frameOf(`${message.slice(heading.index + heading[0].length).split("\n\n")[0]}\n`);
  }

  function frameOf(lead) {
    const frames = [...lead.matchAll(regex(grammar.frame, "gi"))];
    const endOf = (match) => match.index + match[0].length;
    if (!frames.length || /\n[\w.]*(?:Error|Exception)\b.*\n/.test(lead.slice(endOf(frames.at(-1))))) {
      return null;
    }
    const start = lead.lastIndexOf("Traceback ");
    const own = frames.findLast((m) => m.index > start && !regex(grammar.library_file, "").test(m.groups.file));
    if (!own) return null;
    const { file, line, source = null } = own.groups;
    const shown = endOf(own) < lead.length && !source?.includes("Error:");
    return { file, line: Number(line), source: shown ? source : null };
  }

  /** The distinct errors in a text: {kind, op, key, dtype, kernel, kernel_keys, count, ...}. */
  function findErrors(raw) {
    const text = clean(raw);
    const release = regex(grammar.release).exec(text)?.groups.release ?? null;
    const found = new Map();
    findHits(text).forEach((hit, i, hits) => {
      const tail = text.slice(hit.end, Math.min(hits[i + 1]?.start ?? Infinity, hit.end + TAIL));
      const lead = leadOf(text, hits[i - 1]?.end ?? 0, hit.start);
      const [read, own] = [readError(hit, tail), ownText(lead, hit.sentence + tail)];
      const error = inContext(read, hit, own);
      const identity = IDENTITY.map((name) => read[name]).join(" ");
      const first = found.get(identity) ?? { ...error, count: 0, clues: [], frame: null, release };
      if (!first.count || !hit.parts.is_quoted) first.count += 1;
      first.under = outermost([first.under, error.under]);
      const guessed = hit.parts.is_guessed ? ["guessed-name"] : [];
      first.clues = [...new Set([...first.clues, ...occurring(grammar.clues, own), ...guessed])];
      first.frame ??= (error.under && tracedFrame(text.slice(hit.end, hit.end + TAIL))) || frameOf(lead);
      if (!first.kernel_keys.length) first.kernel_keys = error.kernel_keys;
      found.set(identity, first);
    });
    const errors = [...found.values()];
    const keyed = new Set(errors.filter((error) => error.key).map((error) => error.op));
    return errors.filter((error) => error.key || error.kind !== "no-kernel" || !keyed.has(error.op));
  }

  return { findErrors };
}

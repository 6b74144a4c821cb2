// Finds the calls and overloads for a typed name: first those that lookup/names.py gives, and then
// near matches. tests/output/site/test_shipped.py checks that both mean the same by a name.

const ALIASES = new Map(CATALOG.aliases);
const LOWER_ALIASES = new Map(CATALOG.aliases.map(([name, op]) => [name.toLowerCase(), op]));
const METHODS = new Map(CATALOG.methods);
const QUANTIZED_MODULES = [
  "quantized",
  "nnq",
  "nniq",
  "nnqd",
  "qF",
  "QFunctional",
  "FloatFunctional",
];
const SUBMODULES = new Map([
  ["linalg", ["linalg_"]],
  ["fft", ["fft_"]],
  ["special", ["special_"]],
  ["sparse", ["_sparse_", "sparse_"]],
]);

// `ConvTranspose2d` is `conv_transpose2d`, but `relu_` is never `relu`.
const loosely = (base) => base.replace(/([^_:])_(?=[^_])/g, "$1").toLowerCase();
const LOOSE_BASES = new Map(OVERLOADS.map(({ base }) => [loosely(base), base]));
const squeezed = (text) => text.replaceAll("_", "").toLowerCase();
const SEARCHED = OPERATORS.map((op) => ({
  op,
  name: op.name.toLowerCase(),
  local: op.local.toLowerCase(),
  squeezed: squeezed(op.name),
}));

function canonical(text) {
  if (text.includes("::")) return text;
  const dotted =
    /^(?:torch\.)?ops\.([^.]+)\.(.+)$/.exec(text) ??
    /^(aten|quantized|_quantized|torchvision|prims?)\.(.+)$/.exec(text);
  return dotted ? `${dotted[1]}::${dotted[2]}` : `aten::${text}`;
}

/** Matches part by part, as one regular expression could take very long with many stars. */
function matchingGlob(glob, among = OVERLOADS, flags = "gi") {
  // A range that runs backwards holds nothing, and a regular expression would not take it.
  const set = (it) =>
    it.replace("[!", "[^").replace(/(\w)-(\w)/g, (all, a, b) => (a > b ? "" : all));
  const piece = (it) => (it.length > 1 ? set(it) : it === "?" ? "." : `\\${it}`);
  const source = (part) => part.replace(/\[!?(?:\w(?:-\w)?)+\]|[^\w:]/g, piece);
  const parts = glob.split("*").map(source);
  parts[0] = `^${parts[0]}`;
  parts[parts.length - 1] += "$";
  const patterns = parts.map((part) => new RegExp(part, flags));
  const matches = (name) => {
    let from = 0;
    return patterns.every((pattern) => {
      pattern.lastIndex = from;
      const found = pattern.test(name);
      from = pattern.lastIndex;
      return found;
    });
  };
  return among.filter((op) => matches(op.name) || (!op.overload && matches(`${op.name}.default`)));
}

function overloadsOf(guess) {
  if (/[*?[]/.test(guess)) return matchingGlob(guess);
  const [base, overload] = guess.split(".");
  const ops = OVERLOADS_OF.get(base) ?? OVERLOADS_OF.get(LOOSE_BASES.get(loosely(base))) ?? [];
  const wanted = overload === "default" ? "" : overload?.toLowerCase();
  return overload ? ops.filter((op) => op.overload.toLowerCase() === wanted) : ops;
}

/** The Python operator in `+=`, `x[0]` or `a @ b`. `add*` and `conv[12]` are globs. */
function symbolIn(text) {
  const indexing = /^(?:[\w.]*\[(?:[^[\]:, ]*[:, ][^[\]]*)?\]|[a-zA-Z]\[.*\])(\s*=.*)?$/.exec(text);
  if (indexing) return indexing[1] ? "[]=" : "[]";
  const [, left, symbol, right] =
    /^([\w.]*)\s*([-+*/%@&|^~<>=!]{1,3})\s*([\w.]*)$/.exec(text) ?? [];
  if (!ALIASES.has(symbol) || (symbol === "*" && !/^(\*|\w\*\w)$| /.test(text))) return undefined;
  return symbol === "-" && right && !left ? "__neg__" : symbol;
}

function guesses(text) {
  if (text.includes("::") || `.${text}`.includes(".ops.")) {
    return [canonical(text.replace("torchvision.ops.", "torchvision."))];
  }
  const modules = text.split(".");
  const [last, module] = [modules.pop(), modules.at(-1)];
  if (modules.some((name) => QUANTIZED_MODULES.includes(name))) {
    return [canonical(text), `quantized::${last}${modules.includes("dynamic") ? "_dynamic" : ""}`];
  }
  if (SUBMODULES.has(module))
    return SUBMODULES.get(module).map((prefix) => `aten::${prefix}${last}`);
  const place = { F: "functional", functional: "functional", nn: "nn" }[module];
  const first = [ALIASES.get(`${place}.${last}`), canonical(text)];
  const isClass = /^[A-Z]/.test(last);
  if (modules.length === 1 && isClass && !["nn", "torch", "Tensor"].includes(module)) {
    return [...first, ALIASES.get(last)];
  }
  return [
    ...first,
    canonical(text.replace(/^torch\./, "")),
    `aten::${last}`,
    LOWER_ALIASES.get(last.toLowerCase()),
    isClass && `aten::${last.replace(/[123]d$/, "")}`,
    `quantized::${last}`,
    `torchvision::${last}`,
  ];
}

/** The full name of a Python call, if the text begins as one does. */
function inTorch(text) {
  const name = text
    .replace(/^(?:(?:torch\.)?nn\.quantized|nnq)\./, "torch.ao.nn.quantized.")
    .replace(/^F\./, "nn.functional.")
    .replace(/^(nn|Tensor)\./, "torch.$1.");
  return /^torch\.(?!ops\.)/.test(name) && !name.includes("::") ? name : undefined;
}

function callGuesses(text) {
  const name = inTorch(text);
  if (name) return [name, name.replace(/\.([^.]*)$/, "($1)")];
  const operator = canonical(text);
  if (text.includes("::") || OPERATOR_NAMED.has(operator) || OVERLOADS_OF.has(operator)) return [];
  const modules = text.split(".");
  const last = modules.pop();
  if (!modules.length)
    return ["nn.", "nn.functional.", "", "Tensor."].map((it) => `torch.${it}${last}`);
  if (modules.at(-1) === "QFunctional") return [`torch.ao.nn.quantized.QFunctional(${last})`];
  if ([...SUBMODULES.keys(), "functional", "ao"].includes(modules[0]))
    return [`torch.${text}`, `torch.nn.${text}`];
  const others = [...QUANTIZED_MODULES, "torch", "ops", "aten"];
  return modules.some((it) => others.includes(it)) ? [] : [`torch.Tensor.${last}`];
}

/** The Python call of that name, and then its modes. */
function callsNamed(guesses) {
  const named = (it) =>
    OVERLOADS_OF.get(it) ?? (OPERATOR_NAMED.has(it) && [OPERATOR_NAMED.get(it)]);
  return guesses.map(named).find((ops) => ops) ?? [];
}

/** The overloads whose names hold what has been typed so far, best first. */
function partlyNamed(text) {
  const modules = /^(?:torch\.)?(?:(?:ao|nn|functional|F|Tensor|x|ops)\.)*/;
  const typed = text.replace(modules, "").toLowerCase();
  const spelled = typed
    .replace(/^(aten|quantized|torchvision)\./, "$1::")
    .replace(/^(linalg|fft|special|sparse)\./, "$1_");
  const words = spelled.split(/\s+/);
  const loose = squeezed(spelled);
  const ranks = [[], [], [], [], []];
  const inner = `_${spelled}`;
  // Every rank needs the first word, so this one test rules out most names.
  const needed = squeezed(words[0]);
  for (const { op, name, local, squeezed: short } of SEARCHED) {
    if (!short.includes(needed)) continue;
    if (local === spelled) ranks[0].push(op);
    else if (local.startsWith(spelled) || name.startsWith(spelled)) ranks[1].push(op);
    else if (local.includes(inner)) ranks[2].push(op);
    else if (words.every((word) => name.includes(word))) ranks[3].push(op);
    else if (loose.length > 3 && short.includes(loose)) ranks[4].push(op);
  }
  const aliased = [...LOWER_ALIASES].filter(([name]) => typed.length > 2 && name.startsWith(typed));
  const found = [].concat(...ranks, ...aliased.map(([, op]) => overloadsOf(op)));
  const start = inTorch(text)?.toLowerCase();
  const isBegun = (op) => start && op.isCall && op.name.toLowerCase().startsWith(start);
  const calls = found.filter((op) => op.isCall);
  return [...calls.filter(isBegun), ...found.filter((op) => !op.isCall), ...calls];
}

function matchingAnyGlob(text) {
  const calls = inTorch(text) ? OPERATORS.filter((op) => op.isCall) : [];
  const among = (flags) => [
    ...matchingGlob(inTorch(text) ?? "", calls, flags),
    ...matchingGlob(canonical(text.replace(/^torch\./, "")), OVERLOADS, flags),
  ];
  // `nn.[A-Z]*` means the layers, and not `nn.functional`.
  const exact = among("g");
  return exact.length || /\[/.test(text) ? exact : among("gi");
}

/** The number of letters to add, drop, replace or swap, to turn one word into the other. */
function editDistance(a, b) {
  const rows = [Array.from({ length: b.length + 1 }, (_, j) => j)];
  for (let i = 1; i <= a.length; i++) {
    const row = (rows[i] = [i]);
    for (let j = 1; j <= b.length; j++) {
      const isSwap = i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      const replaced = rows[i - 1][j - 1] + (a[i - 1] !== b[j - 1]);
      const swapped = isSwap ? rows[i - 2][j - 2] + 1 : Infinity;
      row[j] = Math.min(rows[i - 1][j] + 1, row[j - 1] + 1, replaced, swapped);
    }
  }
  return rows[a.length][b.length];
}

const LOCAL_NAMES = distinct(OPERATORS.map((op) => op.local));

/** The text with its last word as the nearest name has it, if that is a slip or two away. */
function respelled(text) {
  const [, before, word] = /^((?:\w+(?:\.|::))*)(\w{4,40})$/.exec(text) ?? [];
  if (!word) return undefined;
  const most = word.length < 8 ? 1 : 2;
  const distance = (name) => editDistance(word.toLowerCase(), name.toLowerCase());
  // Of `dropout` and `Dropout`, the one that begins as the word does.
  const near = LOCAL_NAMES.filter((name) => Math.abs(name.length - word.length) <= most)
    .map((name) => [name, distance(name) + (name[0] === word[0] ? 0 : 0.5)])
    .filter(([, edits]) => Math.floor(edits) <= most);
  return near.length ? before + near.sort((a, b) => a[1] - b[1])[0][0] : undefined;
}

/** Puts the modes first that `hints` name, such as `bicubic` or `train`. */
function withModesFirst(ops, hints) {
  const named = (op) => op.isCall && hints.includes(op.overload);
  return [...ops.filter(named), ...ops.filter((op) => !named(op))];
}

function searchExactly(text, hints) {
  const exact = OPERATOR_NAMED.get(text);
  if (exact && !exact.isCall) return { meant: [exact], near: partlyNamed(text) };
  const symbol = symbolIn(text);
  if (symbol) {
    const meant = [...callsNamed([METHODS.get(symbol)]), ...overloadsOf(ALIASES.get(symbol))];
    const isScalar = /[-+*/<>=]\s*[\d.]+$/.test(text);
    return { meant: withModesFirst(meant, isScalar ? ["scalar"] : hints), near: [] };
  }
  if (/[*?[]/.test(text))
    return { meant: [], near: [...matchingAnyGlob(text), ...partlyNamed(text)] };
  if (/\s/.test(text)) return { meant: [], near: partlyNamed(text) };
  const overloads = guesses(text)
    .map((guess) => (guess ? overloadsOf(guess) : []))
    .find((ops) => ops.length);
  const meant = [...(exact ? [exact] : []), ...callsNamed(callGuesses(text)), ...(overloads ?? [])];
  const near = partlyNamed(text);
  // A bare `dropout` is an operator, but with a mode it is the Python calls that have the mode.
  const modes = near.filter((op) => op.isCall && hints.includes(op.overload) && op.local === text);
  return { meant: withModesFirst(distinct([...meant, ...modes]), hints), near };
}

/**
 * {meant, near}: what the name stands for, the Python call first, and other names like it. If only
 * another spelling has any, that is `corrected`.
 */
function search(name, hints = []) {
  const found = searchExactly(name, hints);
  const corrected = !found.meant.length && !found.near.length && respelled(name);
  return corrected ? { ...searchExactly(corrected, hints), corrected } : found;
}

// Reads what is in the search box: a name, perhaps with arguments, and words that are filters, as in
// `F.interpolate(x, mode="bicubic") float16 on mac`.

const LONGEST_QUERY = 300;
const wordsFor = (table) =>
  new Map(
    Object.entries(table).flatMap(([meant, words]) => words.split(" ").map((it) => [it, meant])),
  );
// A device that no result covers is named too, so that the page can say so.
const DEVICE_WORDS = wordsFor({
  CPU: "cpu cpus",
  CUDA: "cuda gpu gpus nvidia cuda:0",
  MPS: "mps mac macos macbook apple metal m1 m2 m3 m4",
  XPU: "xpu intel",
  ROCm: "rocm amd hip",
  XLA: "xla tpu",
});
const KIND_WORDS = wordsFor({
  Quantized: "quantized quantised quantization quant",
  Sparse: "sparse coo",
  SparseCsr: "csr sparsecsr sparse_csr",
  Mkldnn: "mkldnn onednn",
  NestedTensor: "nested nestedtensor",
});
const FILLERS = /^(on|with|in|under|for|and|an?|the|torch|pytorch|tensors?|version|mode|silicon)$/;
const MODES = new Set(OPERATORS.filter((op) => op.isCall && op.overload).map((op) => op.overload));

/** What one word asks for, or nothing if it is no filter. */
function filterIn(typed) {
  const word = typed
    .toLowerCase()
    .replace(/,$/, "")
    .replace(/^torch\./, "");
  const release = /^(?:(?:py)?torch[-=]*|v)?(\d+\.\d+(?:\.\d+)?)(?:\+\w+)?$/.exec(word)?.[1];
  if (release) return { release };
  if (DEVICE_WORDS.has(word)) return { device: DEVICE_WORDS.get(word) };
  if (KIND_WORDS.has(word)) return { kind: KIND_WORDS.get(word) };
  const key = [...KEYS.keys()].find((it) =>
    [it, it.split(".").at(-1)].some((n) => n.toLowerCase() === word),
  );
  if (key) return { key };
  if (Object.hasOwn(CATALOG.dtype_names, word)) return { dtype: CATALOG.dtype_names[word] };
  return transformNamed(word) && { under: transformNamed(word) };
}

/** {hints, words}: the modes that a call's arguments may name, and its dtype and device. */
function readArguments(text) {
  const found = { hints: [], words: [] };
  for (const argument of text.split(",")) {
    const [, name = "", value] = /^\s*(?:(\w+)\s*=)?\s*['"‘“]?(?:torch\.)?([\w:-]*)/.exec(argument);
    const isOff = value === "False" || value === "None";
    if (name === "dtype" || name === "device") found.words.push(value);
    else if (/^train(ing)?$/.test(name)) found.hints.push(isOff ? "eval" : "train");
    else if (!isOff) found.hints.push(value, name.replace(/^is_/, ""));
  }
  return { ...found, hints: found.hints.filter((it) => MODES.has(it)) };
}

/** Splits `before name(arguments) after`. A method after the brackets, as in `.train()`, is a word. */
function withoutArguments(text) {
  const [, before, inside, after = ""] = /^([^(]*\w)\((?:(.*)\)(.*)|.*)$/s.exec(text) ?? [];
  if (!before) return { hints: [], words: [], rest: text };
  const method = /\)\.(\w+)\($/.exec(inside ?? "")?.[1] ?? "";
  const read = readArguments(inside ?? text.slice(before.length + 1));
  return { ...read, rest: `${before} ${method} ${after}` };
}

/** Whether a word that could be a filter is rather the name, as in `half`, `quantized` or `half cuda`. */
function isRatherName(word, isAlone) {
  const lower = word.toLowerCase();
  return SEARCHED.some(({ local, name }) => local === lower || (isAlone && name.includes(lower)));
}

/** {name, hints, filterWords, key, dtype, under, release}. The key may be one that no result has. */
const splitQuery = remembering((query) => {
  const text = query
    .slice(0, LONGEST_QUERY)
    .trim()
    .replace(/^[`'"‘“]+|[`'"’”]+$/g, "");
  if (OPERATOR_NAMED.has(text) || symbolIn(text)) return { name: text, hints: [], filterWords: [] };
  const { hints, words, rest } = withoutArguments(text);
  const all = [...rest.split(/\s+/).filter((it) => it), ...words];
  let names = all.filter(
    (it) => !filterIn(it) && !(all.length > 1 && FILLERS.test(it.toLowerCase())),
  );
  if (!names.length && all.length && isRatherName(all[0], all.length === 1)) names = [all[0]];
  const filterWords = all.filter((it, i) => filterIn(it) && !(i === 0 && names[0] === it));
  const modes = names.slice(1).filter((it) => MODES.has(it));
  const isMode = (it, i) => i > 0 && modes.includes(it) && /\.|^[A-Z]/.test(names[0]);
  const name = names.filter((it, i) => !isMode(it, i)).join(" ");
  return { name, hints: [...hints, ...modes], filterWords, ...filtersIn(filterWords) };
});

function filtersIn(words) {
  const found = words.map(filterIn);
  const { key, device, kind: typedKind, ...others } = Object.assign({}, ...found);
  let kind = found.some((it) => it.kind === "SparseCsr") ? "SparseCsr" : typedKind;
  if (device && CATALOG.quantized_dtypes.includes(others.dtype)) kind ??= "Quantized";
  if (key && !kind && !(device && KEYS.get(key).device !== device.toLowerCase()))
    return { key, ...others };
  // `jagged cuda` is a key that no result has, and must not be answered by the one on the CPU.
  if (key) return { key: [kind, key, device].filter((it) => it).join(" "), ...others };
  return kind || device ? { key: (kind ?? "") + (device ?? "CPU"), ...others } : others;
}

const searchFor = remembering((query) => {
  const { name, hints } = splitQuery(query);
  return name ? search(name, hints) : { meant: [] };
});

const MODULES = new Set([
  ...OPERATORS.flatMap((op) => op.base.split(/\.|::/)),
  ...QUANTIZED_MODULES,
  ...["F", "x", "ops"],
]);

/** The name as the address may show it. What finds nothing may be private, and so are variables. */
function publicName(query) {
  const { name, hints } = splitQuery(query);
  const { meant, near = [] } = searchFor(query);
  const [best] = [...meant, ...near];
  if (!best) return "";
  if (!meant.length && /[*?[]/.test(name)) return name;
  const isExpression = symbolIn(name) && !ALIASES.has(name);
  const hasVariable = name
    .split(/\.|::/)
    .slice(0, -1)
    .some((it) => !MODULES.has(it));
  return isExpression || hasVariable || hints.includes(best.overload) ? best.name : name;
}

function publicQuery(query) {
  const { name, filterWords } = splitQuery(query);
  const shown = publicName(query);
  return name && !shown ? "" : [shown, ...filterWords].join(" ").trim();
}

/** What is in the search box. */
const currentQuery = (route = currentRoute()) => currentMemo().text ?? route.q ?? "";

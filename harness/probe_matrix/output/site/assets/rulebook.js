// Applies the rulebook to an error, as diagnose/facts.py and remedies.py do. The rules come from
// rules.py, and tests/output/site/test_explainer.py checks that both choose alike.

function createAdviser(data) {
  const { rules } = data;

  function publicName({ op, kernel, function: called }) {
    const words = (kernel ?? "").replace(/^_th_/, "").replace(/(?<=[a-z])(?=[A-Z])/g, "_");
    const stem = words.toLowerCase().replace(regex(rules.kernel_suffix), "");
    const name = (op || called?.toLowerCase().split(".").at(-1) || stem).split("::").at(-1).split(".")[0].replace(/^_+|_+$/g, "");
    return entry(rules.public_names, name, name);
  }

  function layoutAndDevice({ key, feature }) {
    const family = entry(rules.subclass_layouts, (key ?? "").split(".")[0]);
    if (family || feature === "subclass") return [family ?? "subclass", ""];
    if (!key) return ["", ""];
    if (rules.unnamed_keys.includes(key)) return ["dense", "unknown"];
    const name = key.replace(/^Autograd/, "");
    const prefixes = Object.keys(data.layouts).filter((prefix) => name.startsWith(prefix));
    const prefix = prefixes.sort((a, b) => b.length - a.length)[0];
    return [data.layouts[prefix], name.slice(prefix.length).toLowerCase()];
  }

  function isInPlace({ op, function: called, clues = [], frame }) {
    const name = op ? op.split("::").at(-1).split(".")[0] : (called ?? "");
    if (clues.includes("initializer") || regex(data.in_place.name, "").test(name)) return true;
    return regex(data.in_place.line, "").test(frame?.source ?? "");
  }

  function factsOf(error) {
    const [namespace = "", localName = ""] = error.op?.split("::") ?? [];
    const [layout, device] = layoutAndDevice(error);
    const name = publicName(error);
    const quantized =
      layout === "quantized" ||
      namespace === "quantized" ||
      error.kind === "no-engine" ||
      data.quantized_dtypes.includes(error.dtype) ||
      /^(q|quantize)_/.test(name);
    return {
      kind: error.kind,
      wording: error.wording ?? "",
      op: error.op ?? "",
      failed_op: error.failed_op ?? error.op ?? "",
      operator: error.op || error.function || (error.kernel ? `the kernel ${error.kernel}` : "this operator"),
      namespace,
      local_name: localName,
      name,
      origin: namespace && (rules.own_namespaces.includes(namespace) ? "torch" : "extension"),
      key: error.key ?? "",
      layout,
      device,
      quantized: quantized ? "yes" : "no",
      dtype: error.dtype ?? "",
      dtype_words: error.dtype ?? entry(data.dtype_families, error.feature, ["this dtype"])[0],
      wants: error.wants ?? "",
      kernel: error.kernel ?? "",
      feature: error.feature ?? "",
      kernels: error.kernel_keys ?? [],
      clues: error.clues ?? [],
      source: error.frame?.source ?? "",
      library: /(?:site|dist)-packages[\\/]+(\w+)/.exec(error.frame?.file ?? "")?.[1] ?? "",
      release: error.release ?? "",
      example: entry(rules.examples, name, rules.examples.other),
      method: name === "add" ? "add" : "mul",
      under: error.under ?? "",
      in_place: isInPlace(error) ? "yes" : "no",
      python_op: error.op ? `torch.ops.${namespace}.${localName}${localName.includes(".") ? "" : ".default"}` : "",
      recorded: "",
      transformed: "",
      works_on: "",
      runs_from: "",
      last_release: "",
      equivalent: "",
      equivalent_from: "",
    };
  }

  function passes({ fact, pattern, negated }, facts) {
    if (fact === "since") {
      const [have, want] = [facts.release, pattern].map((text) => text.split(".").map((n) => parseInt(n, 10)));
      return have[0] > want[0] || (have[0] === want[0] && have[1] >= want[1]);
    }
    return [facts[fact]].flat().some((value) => regex(`^(?:${pattern})$`, "").test(value)) !== negated;
  }

  /**
   * {causes, remedies, notes} for an error from findErrors, or for a cell:
   * {kind: "no-kernel" or "refused", op, failed_op, key, dtype, kernel_keys, release}.
   * `recorded` may add the facts that need results, such as runs_from and works_on.
   */
  function advise(error, recorded = {}) {
    const facts = { ...factsOf(error), ...recorded };
    const holds = (condition) => condition.some((tests) => tests.every((t) => passes(t, facts)));
    const fill = (text) =>
      text.replace(/\$(?:\$|(\w+)|\{(\w+)\})/g, (_, a, b) => ((a ?? b) ? facts[a ?? b] : "$"));
    const likely = rules.causes.find((rule) => holds(rule.when));
    const causes = [likely, ...rules.causes.filter((rule) => rule !== likely && holds(rule.also))];
    const remedies = new Map();
    for (const cause of causes) {
      const own = rules.remedies.filter((rule) => rule.causes.includes(cause.id) && holds(rule.when));
      own.sort((a, b) => holds(b.first) - holds(a.first));
      for (const { id, on_copy: isOnCopy, text, code, language, untested } of own) {
        const warning = isOnCopy && facts.in_place === "yes" ? ` ${rules.in_place_warning}` : "";
        const remedy = { id, cause: cause.id, text: fill(text) + warning, code: fill(code), language, untested };
        if (!remedies.has(id)) remedies.set(id, remedy);
      }
    }
    return {
      causes: causes.map(({ id, summary, text, tell_apart, headline }) => ({
        id,
        summary,
        text: fill(text),
        tell_apart,
        headline: headline && fill(headline),
      })),
      upgrade: likely.upgrade,
      remedies: [...remedies.values()],
      notes: rules.notes.filter((note) => holds(note.when)).map((note) => fill(note.text)),
    };
  }

  return { advise, publicName };
}

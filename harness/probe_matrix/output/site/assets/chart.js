// A small bar chart for each key: the overloads that run in each release.

// The parts of a bar from the bottom up, each with its status word and the words after its count.
const BAR_PARTS = new Map([
  ["ran", { status: "ok", words: "ran" }],
  ["accepted", { status: "accepted", words: "accepted in a dry run" }],
  ["tested", { status: "tested", words: "tested by PyTorch" }],
  ["registered", { status: "registered", words: "registered, not run" }],
]);
const partsOf = (step) => [...BAR_PARTS.keys()].filter((name) => step[name] > 0);
const partText = (step, name) => `${figure(step[name])} ${BAR_PARTS.get(name).words}`;

/** For each step of the timeline: its label, whether it was probed, and what overview.py counted. */
function supportOf(countsByBuild) {
  return TIMELINE.map(({ build, gap }) => {
    const counts = build ? countsByBuild[build.index] : {};
    const parts = [...BAR_PARTS].map(([name, { status }]) => [name, counts[status] ?? 0]);
    return {
      label: build?.label ?? gap,
      probed: counts.answered > 0,
      counts,
      ...Object.fromEntries(parts),
    };
  });
}

function describeStep(step) {
  if (!step.probed) return `${step.label}: not probed`;
  const parts = partsOf(step).map((name) => partText(step, name));
  return `${step.label}: ${parts.join(", ") || "0 ran"}`;
}

function bar(step, top) {
  const part = (name) => {
    const node = el("i", { class: name });
    node.style.height = `${(100 * step[name]) / top}%`;
    return node;
  };
  return el(
    "div",
    { class: step.probed ? "step" : "step unprobed", title: describeStep(step) },
    partsOf(step).reverse().map(part),
  );
}

function plot(steps) {
  const height = (step) => partsOf(step).reduce((sum, name) => sum + step[name], 0);
  const top = Math.max(...steps.map(height));
  const label = steps.map(describeStep).join("; ");
  const ends = [steps[0], steps.at(-1)].map((step) => el("small", {}, step.label));
  return [
    el(
      "div",
      { class: "bars", role: "img", "aria-label": label },
      el("small", {}, figure(top)),
      steps.map((step) => bar(step, top)),
    ),
    el("div", { class: "axis", "aria-hidden": "true" }, ends),
  ];
}

/** How many of the overloads that ran in a release fail a check, as a link to them. */
function checksLine(column, { label, counts }) {
  if (!counts.checked) return note(`Not checked in ${label}`);
  const state = {
    release: label,
    key: column.key,
    dtype: column.dtype,
    engine: "default",
    outcome: "fault",
  };
  const text = `${figure(counts.faulty ?? 0)} failed a check in ${label}`;
  return note(counts.faulty ? el("a", { href: href(state) }, text) : text);
}

function chartCard(column, steps) {
  const last = steps.findLast((step) => step.probed);
  const best = (last && partsOf(last)[0]) ?? "ran";
  const target = BUILDS.length > 1 ? { by: "release", key: column.key } : { key: column.key };
  return el(
    "figure",
    { class: "card chart" },
    el(
      "figcaption",
      {},
      el(
        "span",
        {},
        el("a", { href: href(target) }, column.key),
        el("small", {}, ` ${column.dtype}`),
      ),
      !last && el("small", {}, "not probed, or not in this build"),
      last &&
        el(
          "span",
          {},
          el("strong", { class: best === "ran" ? "runs" : "likely" }, figure(last[best])),
          el(
            "small",
            {},
            ` ${BAR_PARTS.get(best).words}${best === "ran" ? "" : ","} in ${last.label}`,
          ),
        ),
    ),
    steps.length > 1 && plot(steps),
    last?.ran > 0 && checksLine(column, last),
  );
}

function chartTable(series) {
  function text(step) {
    if (!step.probed) return "not probed";
    const unrun = partsOf(step)
      .filter((name) => name !== "ran")
      .map((name) => figure(step[name]) + (name === "registered" ? "" : ` ${name}`));
    return figure(step.ran) + (unrun.length ? ` (${unrun.join(", ")})` : "");
  }
  const rows = TIMELINE.map((_, i) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, series[0].steps[i].label),
      series.map(({ steps }) => el("td", {}, text(steps[i]))),
    ),
  );
  const head = el(
    "tr",
    {},
    el("th", { scope: "col" }, "Release"),
    series.map(({ column }) => el("th", { scope: "col" }, column.key)),
  );
  const caption = el(
    "caption",
    {},
    "Overloads that ran and, in brackets, that did not: accepted in a dry run, tested by PyTorch, or with a kernel of their own",
  );
  return el(
    "div",
    { class: "scroller", tabindex: "0" },
    el(
      "table",
      { class: "numbers" },
      caption,
      el("thead", {}, head),
      el("tbody", {}, rows.reverse()),
    ),
  );
}

async function charts() {
  const counted = await loadData(FILES.charts);
  const series = counted.map(([key, counts]) => ({
    column: usualColumn(key),
    steps: supportOf(counts),
  }));
  const swatch = (name, text) => el("span", {}, el("i", { class: name }), text);
  const isUsed = (name) => series.some(({ steps }) => steps.some((step) => step[name] > 0));
  return [
    BUILDS.length > 1 &&
      el(
        "p",
        { class: "swatches" },
        swatch("ran", "Ran and returned"),
        isUsed("accepted") &&
          swatch("accepted", "Accepted in a dry run, composites too; no kernel ran"),
        isUsed("tested") && swatch("tested", "Listed by PyTorch's own tests, not run"),
        swatch("registered", "Has a kernel of its own, not run; composite kernels are not counted"),
        el("span", {}, "Each chart has its own scale"),
      ),
    el(
      "div",
      { class: "multiples" },
      series.map(({ column, steps }) => chartCard(column, steps)),
    ),
    BUILDS.length > 1 && lazyDetails("The same as a table", () => chartTable(series)),
  ];
}

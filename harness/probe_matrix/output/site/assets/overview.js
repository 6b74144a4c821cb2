// The overview: the charts, and the missing kernels that stop the most overloads.

const overviewControls = {
  key: selectControl("key", "Dispatch key"),
  release: selectControl("release", "Release"),
};

/** For each build, what overview.py ranked: [{kernel, overloads, executed, calls}]. */
const loadBlockers = (key) => loadData(FILES.blockers[[...KEYS.keys()].indexOf(key)]);

function blockerItem({ kernel, overloads, executed }, most, place) {
  function share(number, look) {
    const node = number > 0 && el("i", { class: look });
    if (node) node.style.width = `${(100 * number) / most}%`;
    return node;
  }
  const unrun = overloads.length - executed;
  const name = OPERATOR_NAMED.has(kernel) ? operatorName(OPERATOR_NAMED.get(kernel)) : code(kernel);
  const summary = [
    el("span", { class: "cause" }, name),
    el("span", { class: "meter" }, share(executed, "solid"), share(unrun, "dashed")),
    el(
      "span",
      { class: "extent" },
      count(overloads.length, "overload"),
      unrun > 0 && (executed ? `, ${unrun} not run` : ", not run"),
    ),
  ];
  const link = (number) => el("li", {}, linkTo(OPERATORS[number].name, place));
  return lazyDetails(summary, () => el("ul", { class: "blocked" }, overloads.map(link)));
}

async function blockerReport(place) {
  const { column, build } = place;
  const [counted, ranked] = await Promise.all([loadData(FILES.charts), loadBlockers(column.key)]);
  const where = `${columnName(column)} in ${build.name}`;
  if (!new Map(counted).get(column.key)[build.index].answered)
    return notice(
      `Not probed: ${where} has no result, because the release or its build lacks that key.`,
    );
  const blockers = ranked[build.index].filter((it) => it.overloads.length > 0);
  if (!blockers.length) return note(`No call on ${where} is known to fail for want of a kernel.`);
  const rows = blockers.map(({ kernel, overloads }) => ({
    kernel,
    overloads: overloads.length,
    blocked: overloads.map((it) => OPERATORS[it].name),
  }));
  const json = {
    torch: build.environment.torch,
    key: column.key,
    dtype: column.dtype,
    kernels: rows,
  };
  const name = `torch-${build.label}-${column.key}-missing-kernels`;
  const total = sum(rows.map((row) => row.overloads));
  const stop = total === 1 ? "stops" : "stop";
  const list = el("div", { class: "causes", id: "blockers" });
  return [
    el(
      "div",
      { class: "toolbar" },
      el(
        "p",
        { role: "status" },
        `On ${where}, ${count(total, "overload")} ${stop} at ${count(rows.length, "missing kernel")}.`,
      ),
      downloadButtons(async () => ({
        name,
        json,
        fields: ["kernel", "overloads", "blocked"],
        rows,
      })),
    ),
    list,
    inPortions(list, blockers, (it) => blockerItem(it, rows[0].overloads, place), 15, 100),
  ];
}

function showOverview(route) {
  if (!$("#overview .multiples")) fillLater($("#overview .charts"), charts());
  const ignored = [];
  const choose = chooser(route, ignored);
  const keys = [...KEYS.keys()];
  const key = choose.one("key", keys, KEYS.has("QuantizedCPU") ? "QuantizedCPU" : keys[0]);
  const build = choose.build("release", NEWEST);
  overviewControls.key.update(asOptions(keys), key, null);
  overviewControls.release.update(BUILDS.length > 1 ? RELEASE_OPTIONS : [], build.label, null);
  // A key that no release has must not be answered by the default one.
  const report =
    route.key && !KEYS.has(route.key)
      ? Promise.resolve(notice(`Not probed: these results do not cover ${route.key}.`))
      : blockerReport(placeOf(usualColumn(key), build));
  fillLater(
    $("#overview .report"),
    report.then((content) => [ignoredNotice(ignored), content]),
  );
}

const setUpOverview = () => showControls($("#overview .controls"), Object.values(overviewControls));

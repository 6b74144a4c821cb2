// What the matrix says around its table, so that the table is not taken for more than it shows.

function tally({ filters, ops, places }) {
  const { byRelease, build, changed } = filters;
  const under = filters.under && `under ${filters.under === "all" ? "transforms" : filters.under} `;
  const where = byRelease
    ? `${under}on ${places[0] ? columnName(places[0].column) : filters.key}`
    : `${under}in torch ${build.environment.torch}`;
  const since = byRelease
    ? "between releases"
    : `since ${BUILDS[build.index - 1]?.label ?? "an earlier release"}`;
  if (changed) return `${countSubjects(ops)} ${where} changed ${since}.`;
  const isLacking = (op) => {
    const looks = places.map((place) => eagerLook(op, place)).filter(isProbed);
    return looks.length > 0 && looks.every(isAbsent);
  };
  const present =
    byRelease || !(filters.query || filters.status || OPERATORS.length <= 50)
      ? ops
      : ops.filter((op) => !isLacking(op));
  const lacking = ops.length - present.length;
  return `${countSubjects(present)} ${where}${lacking ? `, and ${figure(lacking)} that it lacks` : ""}.`;
}

const releaseLink = (build, changes) =>
  el("a", { href: href({ ...changes, release: build.label }) }, build.label);

/** What "Likely" rests on, and which releases ran on a real device. `state` is for the links. */
function devicesRemark(places, state) {
  const deviceOf = ({ column }) => KEYS.get(column.key).device;
  const unrun = places.filter(
    (it) =>
      !["cpu", "meta", "lazy"].includes(deviceOf(it)) &&
      !it.build.environment.devices.some((d) => d.type === deviceOf(it)),
  );
  if (!unrun.length) return false;
  const onCuda = unrun.filter((it) => deviceOf(it) === "cuda");
  const sources = [
    onCuda.some((it) => it.build.dry_run) && "a dry run of PyTorch's CUDA code accepts it",
    onCuda.some((it) => !it.build.dry_run) &&
      "the release has a kernel for it, though perhaps not for this dtype",
    onCuda.length < unrun.length && "PyTorch declares or tests it",
  ];
  const withGpu = BUILDS.filter((build) =>
    build.environment.devices.some((it) => it.type === "cuda"),
  );
  return [
    ` “Likely” means that it was not run on the device, but ${sources.filter((it) => it).join(", or ")}.`,
    onCuda.length > 0 &&
      withGpu.length > 0 && [
        " Run on a real GPU: ",
        withCommas(withGpu.map((it) => releaseLink(it, state))),
        ".",
      ],
  ];
}

function checksRemark({ under, byRelease, build }) {
  const builds = byRelease ? BUILDS : [build];
  const checked = builds.filter((it) => it.checked);
  if (under || checked.length === builds.length) return false;
  if (!checked.length) return " Not checked: “Runs” says only that a call returned.";
  return ` Checks were made only in ${rangesOf(checked)}, so a fault that they found may be older.`;
}

/** Without this, a table that has no columns of transforms would hide that others do. */
function transformsRemark({ filters, shown }) {
  const { under, byRelease, name, key, dtype } = filters;
  const tried = buildsUnder(under || "all");
  if (!tried.length) return false;
  if (under) return tried.length < BUILDS.length && ` Probed only in ${rangesOf(tried)}.`;
  if (shown.some((place) => place.column.transform)) return false;
  const kept = buildsUnder("all", key, dtype).length > 0 && {
    key,
    dtype: CATALOG.dtypes.includes(dtype) && dtype,
  };
  const names = TRIED_TRANSFORMS.filter((it) => MAIN_TRANSFORMS.includes(it));
  const link = el(
    "a",
    { href: href({ q: name, under: "all", ...kept }) },
    `see ${tried.at(-1).label}`,
  );
  return [
    ` Under ${(names.length ? names : TRIED_TRANSFORMS).join(", ")}: `,
    !byRelease && "not probed here, ",
    link,
    ".",
  ];
}

function remarksOn(selection, route) {
  const { filters, places, ops } = selection;
  const devices = ops.length > 0 && devicesRemark(places, { ...route, by: "", q: filters.name });
  return [devices, checksRemark(filters), transformsRemark(selection)];
}

/** For a choice of release, key, dtype or transform that has no result at all. */
function notProbedNotice({ filters, places }) {
  const { under, byRelease, build, key, name } = filters;
  if (filters.lacking || places.some(wasProbed)) return false;
  const where =
    (places[0] ? columnWords(places[0].column) : key) +
    (byRelease ? "" : ` in torch ${build.label}`);
  if (!under) return notice(`${where} was not probed.`);
  const what = under === "all" ? "No transform was probed" : `${under} was not probed`;
  const newest = buildsUnder(under).at(-1);
  if (!newest)
    return notice(
      `${what} in these results. A run tries it with `,
      code(`--probe-under=${under}`),
      ".",
    );
  const link = el("a", { href: href({ q: name, under }) }, `torch ${newest.label}`);
  return notice(`${what} on ${where}. See what was, in `, link, ".");
}

function standInNotice({ standIns, ops }) {
  const overloads = [...standIns.keys()];
  const isShown = [...standIns.values()].flat().some((op) => ops.includes(op));
  return (
    isShown &&
    notice(
      "No transform was tried directly on ",
      withCommas(overloads.slice(0, 4).map((op) => code(op.name))),
      overloads.length > 4 && " and others",
      ". The rows of the Python calls that bind or reach an overload answer for it.",
    )
  );
}

/** Without this, a namesake that runs would pass for the answer. */
function bestMatchNotice({ filters, places, ops, best }, route) {
  if (!best || !ops.length) return false;
  if (!ops.includes(best)) {
    const link = el(
      "a",
      { href: href({ q: filters.name, by: route.by, release: route.release, under: route.under }) },
      "Clear the filters",
    );
    return notice("A filter hides the best match, ", code(best.name), ". ", link);
  }
  if (places.some((place) => isProbed(lookAt(best, place)))) return false;
  const link = el("a", { href: callHref(best, filters.build) }, "its page");
  return notice(
    code(best.name),
    " was not probed in these columns. See ",
    link,
    " for where it was.",
  );
}

function noticesOn(selection, route) {
  const { filters, corrected } = selection;
  return [
    ignoredNotice(filters.ignored),
    corrected &&
      notice(
        "Nothing is called ",
        code(splitQuery(filters.query).name),
        ". These are the results for ",
        code(corrected),
        ".",
      ),
    notProbedNotice(selection),
    standInNotice(selection),
    bestMatchNotice(selection, route),
  ];
}

function emptyState({ filters, named }) {
  const empty = (text, label, state) =>
    el("div", { class: "empty" }, el("p", {}, text), el("a", { href: href(state) }, label));
  const under = buildsUnder(filters.under).length > 0 && filters.under;
  if (filters.lacking)
    return empty(
      `Not probed: these results do not cover ${filters.lacking}.`,
      "See what they do cover",
      { q: filters.name, by: "all" },
    );
  if (named)
    return empty("Nothing that was probed passes these filters.", "Clear the filters", {
      q: filters.name,
      under,
    });
  const text = /\S+ \S+ \S+ /.test(filters.query)
    ? "This is neither the name of a call nor an error that this page knows."
    : `No call here is named “${splitQuery(filters.query).name}”. Try a part of its name.`;
  return empty(text, "Show all calls", { under });
}

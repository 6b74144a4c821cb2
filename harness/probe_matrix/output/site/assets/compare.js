// The view that compares two builds: what an upgrade breaks, and then what it gains.

const compareControls = {
  old: selectControl("old", "From"),
  new: selectControl("new", "To"),
  ops: textControl("ops", "Operators", "add, nn.Conv*"),
  key: selectControl("key", "Dispatch key"),
  dtype: selectControl("dtype", "Dtype"),
  under: selectControl("under", "Transform"),
};
// The regressions by their harm. All causes of the first three are shown at once.
const HARMS = [
  ["crash", "Crashes and hangs", Infinity],
  ["wrong", "Wrong results", Infinity],
  ["removal", "Removed", Infinity],
  ["error", "Raises an error now", 25],
];
const OTHER_GROUPS = [
  [
    "newly-found",
    "Newly found faults",
    "unknown",
    "Only the newer checks look for these, so they may have been there before.",
  ],
  [
    "gain",
    "Gains",
    "runs",
    "It runs, is accepted in a dry run, has a kernel, or passes a check or a transform now.",
  ],
  [
    "change",
    "Other changes",
    "unknown",
    "Neither better nor worse, as far as the results can tell.",
  ],
];

function fixedText(differences) {
  const mended = differences.filter((it) => it.mended);
  if (!mended.length) return "";
  const last = BUILDS[Math.max(...mended.map((it) => it.mended.index))].label;
  return mended.length === differences.length ? `fixed in ${last}` : `partly fixed in ${last}`;
}

function differenceRows(differences, to) {
  function draw(same) {
    const [{ op, check, under, was, now, oldMark, newMark, remark }] = same;
    const places = same
      .flatMap((it) => it.columns)
      .map((it) => placeOf({ ...it, transform: under ?? "" }, to));
    const subject = (check && ` ${check} check`) || (under && ` under ${under}`);
    const arrow = el("span", { role: "img", "aria-label": "became" }, "→");
    return el(
      "li",
      {},
      el("span", {}, callLink(op, to), subject && el("small", {}, subject)),
      el(
        "span",
        { class: "move" },
        chip({ mark: oldMark, word: was }),
        arrow,
        chip({ mark: newMark, word: now }),
      ),
      el(
        "span",
        { class: "places" },
        placeLinks(op, places),
        [remark, fixedText(same)].map((it) => it && el("span", { class: "faint" }, ` · ${it}`)),
      ),
    );
  }
  const rows = groupBy(differences, (it) =>
    JSON.stringify([it.op.name, it.check, it.under, it.was, it.now, it.remark, it.mended?.index]),
  );
  const list = el("ul", { class: "differences" });
  return [list, inPortions(list, [...rows.values()], draw, 20, 200)];
}

/** A line for each cause. Those with the most operators come first, and private removals last. */
function causeList(differences, to, shownAtFirst) {
  const causes = [...groupBy(differences, (it) => it.cause)].map(([cause, members]) => {
    const ops = distinct(members.map((it) => it.op));
    return { cause, members, ops, isMinor: members.every((it) => it.isMinor) };
  });
  causes.sort(
    (a, b) => a.isMinor - b.isMinor || b.ops.length - a.ops.length || (a.cause < b.cause ? -1 : 1),
  );
  const successorAt = dataIn(FILES.pairs).fields.indexOf("successor");
  function draw({ cause, members, ops }) {
    const successors = distinct(members.map((it) => it.kept[successorAt]).filter((it) => it));
    const named = successors.length > 0 && [
      " · successor: ",
      withCommas(successors.slice(0, 3).map(code)),
      successors.length > 3 && " and others",
    ];
    const fixed = fixedText(members);
    const summary = [
      el(
        "span",
        { class: "cause" },
        el("span", {}, cause),
        named && el("span", { class: "faint" }, named),
      ),
      fixed && el("span", { class: "fixed" }, fixed),
      el("span", { class: "extent" }, `${countSubjects(ops)}, ${count(sizeOf(members), "result")}`),
    ];
    return lazyDetails(summary, () => differenceRows(members, to));
  }
  const list = el("div", { class: "causes" });
  return [list, inPortions(list, causes, draw, Math.min(shownAtFirst, causes.length), 100)];
}

function regressionsSection(regressions, to) {
  const part = ([harm, title, shownAtFirst]) => {
    const own = regressions.filter((it) => it.harm === harm);
    return (
      own.length > 0 &&
      el(
        "section",
        { "data-harm": harm },
        el("h3", {}, `${title}: ${figure(sizeOf(own))}`),
        causeList(own, to, shownAtFirst),
      )
    );
  };
  const meaning =
    "It worked, was accepted in a dry run, had a kernel, or passed a check or a transform, and no longer does.";
  const body = regressions.length
    ? [el("p", { class: "lede" }, meaning), HARMS.map(part)]
    : note("None, among the cells that were compared.");
  return el("section", { id: "regressions" }, el("h2", {}, "Regressions"), body);
}

function total(title, mark, differences) {
  const where = `in ${countSubjects(distinct(differences.map((it) => it.op)))}`;
  const number = el("strong", {}, figure(sizeOf(differences)));
  return el(
    "li",
    { class: differences.length ? mark : "unknown" },
    el("span", {}, title),
    number,
    differences.length > 0 && el("small", {}, where),
  );
}

function notCompared({ from, to, key, dtype, under, names }, lacking) {
  const what = [names, key && `on ${key}`, dtype && `with ${dtype}`, under && `under ${under}`]
    .filter((it) => it)
    .join(" ");
  if (!lacking?.length)
    return notice(
      `${from.name} and ${to.name} have no cell in common${what && ` ${what}`}, so nothing was compared.`,
    );
  return notice(
    `Not probed ${what} in ${lacking.map((it) => it.name).join(" or ")}, so nothing was compared.`,
  );
}

async function comparison(choice) {
  const { from, to, key, dtype, under, ops } = choice;
  const [whole = 0, gaps = []] =
    new Map((await loadData(FILES.pairs)).pairs).get(`${from.index} ${to.index}`) ?? [];
  const { compared, lacking } =
    key || dtype || under || ops ? await coverageOf(choice) : { compared: whole };
  if (!compared) return notCompared(choice, lacking);
  const [regressions, others] = await Promise.all(
    [FILES.regressions, FILES.other_differences].map((it) => loadDifferences(it, choice)),
  );
  const groups = OTHER_GROUPS.map(([group, ...rest]) => [
    group,
    others.filter((it) => it.group === group),
    ...rest,
  ]).filter(([group, own]) => own.length || group !== "newly-found");
  const section = ([group, own, title, , meaning]) =>
    el(
      "section",
      { id: `${group}s` },
      el("h2", {}, title),
      own.length ? [el("p", { class: "lede" }, meaning), causeList(own, to, 12)] : note("None."),
    );
  const scope = lacking?.length ? ` ${lacking[0].name} has none of them.` : "";
  return [
    el(
      "ul",
      { class: "totals" },
      total("Regressions", "fails", regressions),
      groups.map(([, own, title, mark]) => total(title, mark, own)),
    ),
    el(
      "div",
      { class: "toolbar" },
      el(
        "p",
        { role: "status" },
        `${count(compared, "cell")} compared, from ${from.name} to ${to.name}.${scope}`,
        el(
          "span",
          { class: "note" },
          " A cell counts once for its call, and once for each check or transform.",
        ),
      ),
      downloadButtons(async () =>
        collectDifferences(choice, compared, [...regressions, ...others]),
      ),
    ),
    gaps.length > 0 &&
      el(
        "details",
        { id: "gaps", open: !regressions.length && "" },
        el("summary", {}, `What was not compared (${gaps.length})`),
        el(
          "ul",
          {},
          gaps.map((it) => el("li", {}, it)),
        ),
      ),
    regressionsSection(regressions, to),
    groups.map(section),
  ];
}

function showCompare(route) {
  const report = $("#compare .report");
  if (BUILDS.length === 1)
    return fill(
      report,
      notice(
        `These results hold only ${NEWEST.name}. To compare releases, probe several: `,
        code("--probe-torch=2.6,2.7"),
      ),
    );
  const ignored = [];
  const choose = chooser(route, ignored);
  const second = choose.build("new", NEWEST);
  const first = choose.build("old", BUILDS[second.index - 1] ?? BUILDS[1]);
  const [from, to] = first.index > second.index ? [second, first] : [first, second];
  const names = route.ops?.trim() ?? "";
  const key = choose.one("key", [...KEYS.keys()], "");
  const dtype = choose.one("dtype", CATALOG.dtypes, "");
  const under = choose.one("under", TRANSFORMS, "");
  compareControls.old.update(RELEASE_OPTIONS, first.label, null);
  compareControls.new.update(RELEASE_OPTIONS, second.label, null);
  compareControls.ops.update(route.ops ?? "");
  compareControls.key.update(withAll([...KEYS.keys()]), key);
  compareControls.dtype.update(withAll(CATALOG.dtypes), dtype);
  compareControls.under.update(TRIED_COLUMNS.length || under ? withAll(TRANSFORMS) : [], under);
  const choice = {
    from,
    to,
    key,
    dtype,
    under,
    names,
    ops: names ? operatorsNamed(names) : undefined,
  };
  const swapped =
    from !== first &&
    notice(`${to.name} is the later one, so this shows the way from ${from.name} to it.`);
  const content =
    from === to ? Promise.resolve(notice("Choose two different releases.")) : comparison(choice);
  fillLater(
    report,
    content.then((it) => [ignoredNotice(ignored), swapped, it]),
  );
}

const setUpCompare = () =>
  BUILDS.length > 1 && showControls($("#compare .controls"), Object.values(compareControls));
